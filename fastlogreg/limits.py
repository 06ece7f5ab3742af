"""Refusing, before it starts, a job that cannot fit in memory."""

import psutil

_ALWAYS_FITS = 200 << 20
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_memory() -> int:
    """Bytes that this process could still take, under any container or address-space limit."""
    process = psutil.Process()
    used, room = process.memory_info(), [psutil.virtual_memory().available]
    if hasattr(psutil, "RLIMIT_AS"):
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            room.append(cap - used.vms)
    for path in _CONTAINER_LIMITS:
        try:
            with open(path) as file:
                room.append(int(file.read()) - used.rss)
        except (OSError, ValueError):  # no such limit, or "max"
            continue
    return max(0, min(room))


def require_memory(n_bytes: float, job: str, remedy: str) -> None:
    """Raise a ValueError that names the job and the remedy, unless `n_bytes` are free."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (free := available_memory()):
        raise ValueError(
            f"{job} needs about {n_bytes / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is "
            f"free. {remedy}"
        )
