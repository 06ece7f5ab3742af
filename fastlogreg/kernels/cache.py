"""Compiled kernels on disk.

Numba's own cache misses changes to a callee in another file, and its index can be corrupted by
processes that start together. Here each compiled signature is one self-contained file, written
atomically, checksummed, and named after everything that its machine code depends on.
"""

import contextlib
import hashlib
import os
import pickle
import sys
import uuid
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import compiler, serialize
from numba.core.caching import NullCache

_HERE = Path(__file__).parent
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@cache
def _build_id() -> str:
    versions = (numba.__version__, llvmlite.__version__, np.__version__, sys.version)
    digest = hashlib.sha256(repr((versions, numba.config.BOUNDSCHECK)).encode())
    for source in sorted(_HERE.glob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def folders() -> list[Path]:
    """Where kernels are looked for. They are saved in the first that can be written."""
    if numba.config.CACHE_DIR:
        roots = [numba.config.CACHE_DIR]
    else:
        user = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        roots = [_HERE / "__pycache__", *([user] if os.path.isabs(user) else [])]
    return [Path(root, "fastlogreg", _build_id()) for root in roots]


@cache
def _announce() -> None:
    """Say so once, on standard error: a silent wait of some seconds would look like a hang."""
    if sys.stderr is not None:
        print("fastlogreg: Compiling kernels; later runs reuse them.", file=sys.stderr, flush=True)


class DiskCache(NullCache):
    """The cache of one kernel. When the disk fails it, the kernel is simply compiled again."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _file_name(self, sig: Any, codegen: Any) -> str:
        argument_types = getattr(sig, "args", sig)  # a C function has a whole signature
        key = repr((tuple(map(str, argument_types)), codegen.magic_tuple()))
        return f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        name = self._file_name(sig, target_context.codegen())
        for folder in folders():
            with contextlib.suppress(OSError):
                stored = (folder / name).read_bytes()
                checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
                if checksum == hashlib.sha256(name.encode() + payload).digest():
                    return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))
        _announce()
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:
            return
        name = self._file_name(sig, cres.codegen)
        payload = serialize.dumps(cres._reduce())
        for folder in folders():
            draft = folder / f"{uuid.uuid4().hex}.tmp"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(hashlib.sha256(name.encode() + payload).digest() + payload)
                draft.replace(folder / name)
                return
            except OSError:
                with contextlib.suppress(OSError):
                    draft.unlink()
