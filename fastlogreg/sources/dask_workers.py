"""What a fit can gain from knowing a cluster's workers. With no cluster, nothing."""

import sys
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple


class Home(NamedTuple):
    """A worker that holds all its data in memory."""

    address: str
    n_threads: int


def this_home() -> Home | None:
    """The worker that runs this task, unless it has had to move data to disk."""
    if not (distributed := sys.modules.get("distributed")):
        return None
    try:
        worker = distributed.get_worker()
    except ValueError:  # a local thread
        return None
    spilled = len(getattr(worker.data, "slow", ()))
    return None if spilled else Home(worker.address, worker.state.nthreads)


def batches(homes: Mapping[int, Home | None]) -> list[list[int]]:
    """The chunks that can share a task: a batch for each thread of the worker that holds them."""
    held = defaultdict(list)
    for chunk, home in homes.items():
        held[home].append(chunk)
    counts = {
        home: min(home.n_threads, len(held[home])) if home else len(held[home]) for home in held
    }
    return [held[home][first::count] for home, count in counts.items() for first in range(count)]


def fetching(get: Any) -> dict[str, Any]:
    """Options of a scheduler's `get`: results from this machine need no detour through it."""
    distributed = sys.modules.get("distributed")
    cluster = getattr(getattr(get, "__self__", None), "cluster", None)
    return {"direct": True} if distributed and isinstance(cluster, distributed.LocalCluster) else {}
