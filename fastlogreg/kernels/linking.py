"""Compiling an inner function only as far as its callers need.

Numba optimises each function and makes machine code for it, then does both again inside every
caller. For kernels four calls deep, that is most of the compile time. An inner function is never
run by itself, so it stops at LLVM's intermediate code; the outermost kernel does the rest.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _LinkOnlyLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        """With no machine code, there is no environment to fill in."""
        return SimpleNamespace(set_env=lambda name, env: None) if self._finalized else self._codegen


class LinkOnly(Compiler):
    """A `pipeline_class` for functions that only other kernels call."""

    def __init__(self, typing_context: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing_context, target, _LinkOnlyLibrary(target.codegen(), "inner"), *rest)
