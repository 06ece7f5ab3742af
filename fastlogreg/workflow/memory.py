"""How much memory this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path


def available_memory() -> float:
    """In bytes: the least of the machine's memory, a container's limit and `ulimit -v`."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError, ImportError):  # Windows has neither
        import resource

        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)
