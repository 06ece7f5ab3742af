"""Pruning a Dask graph, and finding the tasks that can be fused or that shuffle rows."""

from collections.abc import Mapping
from typing import Any

from dask._task_spec import DataNode, GraphNode

_MOST_FUSED = 64  # tasks; a chunk that takes more is a computation that Dask should spread out


def needed(graph: dict[Any, GraphNode], keys: list[Any]) -> dict[Any, GraphNode]:
    """The part of the graph that these keys need. Futures are keys that it does not hold."""
    found = {}
    while keys:
        key = keys.pop()
        if key in graph and key not in found:
            found[key] = graph[key]
            keys.extend(graph[key].dependencies)
    return found


def shuffles(graph: dict[Any, GraphNode], keys: list[Any]) -> set[Any]:
    """A key for each shuffle that these keys need, whose rows come in no repeatable order.

    A shuffle on disk has one store, and one between workers has one barrier. A shuffle by
    tasks is repeatable, and so is the rechunking of an array, which has a barrier of another kind.
    """
    found = set()
    for key, node in needed(graph, keys).items():
        name = key[0] if isinstance(key, tuple) else key
        between_workers = type(getattr(node, "spec", None)).__name__ == "DataFrameShuffleSpec"
        if between_workers or str(name).startswith("zpartd-"):
            found.add(key)
    return found


def take_private(graph: dict[Any, Any], users: Mapping[Any, set[Any]], end: Any) -> list[Any]:
    """Remove from the graph the task `end`, and the tasks that serve nothing else."""
    private = {end: graph[end]}
    waiting = list(graph[end].dependencies)
    while waiting and len(private) <= _MOST_FUSED:
        key = waiting.pop()
        loads = key in graph and not isinstance(graph[key], DataNode)
        if loads and key not in private and users[key] <= private.keys():
            private[key] = graph[key]
            waiting.extend(graph[key].dependencies)
    return [graph.pop(key).substitute({}, key=key) for key in ([end] if waiting else private)]
