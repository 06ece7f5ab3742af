"""Refusing, before it starts, a job that cannot fit in memory."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

_ALWAYS_FITS = 200 << 20
_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class _Layout(NamedTuple):
    """Where one version of Linux's control groups keeps its figures."""

    controller: str  # as /proc/self/cgroup lists it, and its folder
    limit: str
    held: tuple[str, ...]  # the lines of memory.stat that cannot be dropped, as file pages can


_LAYOUTS = (
    _Layout("", "memory.max", ("anon", "shmem")),
    _Layout("memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")),
)


def _groups(layout: _Layout) -> Iterator[Path]:
    """The folders of this process's control group and its ancestors: any may hold the limit."""
    own = PurePosixPath()
    with suppress(OSError):
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if layout.controller in controllers.split(","):
                own = PurePosixPath(path.lstrip("/"))
    return (_CGROUPS / layout.controller / each for each in (own, *own.parents))


def _room_in_groups(own_bytes: int) -> Iterator[int]:
    for layout in _LAYOUTS:
        for folder in _groups(layout):
            try:
                limit = int((folder / layout.limit).read_text())
            except (OSError, ValueError):  # no such limit, or "max"
                continue
            held = own_bytes
            with suppress(OSError):
                figures = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                held = max(held, sum(int(figures.get(name, 0)) for name in layout.held))
            yield limit - held


def available_memory() -> int:
    """Bytes that this process could still take, under any container or address-space limit."""
    process = psutil.Process()
    used, room = process.memory_info(), [psutil.virtual_memory().available]
    if hasattr(psutil, "RLIMIT_AS"):
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            room.append(cap - used.vms)
    # The resident size counts the pages of mapped files, which the system drops when it must.
    room.extend(_room_in_groups(used.rss - getattr(used, "shared", 0)))
    return max(0, min(room))


def fits_in_memory(n_bytes: float) -> bool:
    return n_bytes <= _ALWAYS_FITS or n_bytes <= available_memory()


def require_memory(n_bytes: float, job: str, remedy: str) -> None:
    """Raise a ValueError that names the job and the remedy, unless `n_bytes` are free."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (free := available_memory()):
        raise ValueError(
            f"{job} needs about {n_bytes / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is "
            f"free. {remedy}"
        )
