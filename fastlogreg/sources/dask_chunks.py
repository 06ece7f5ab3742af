"""Dask collections as aligned chunks of rows, and the graph that runs a job on each chunk.

Whichever scheduler Dask has in force runs that graph: local threads, or a `distributed.Client`.
"""

import re
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import chain
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse as sp
from dask._task_spec import Alias, Task, TaskRef, convert_legacy_graph
from dask.base import get_scheduler

from fastlogreg.kernels.threads import serial_blas, thread_count
from fastlogreg.sources.convert import check_length
from fastlogreg.sources.dask_graph import needed, shuffles, take_private
from fastlogreg.sources.dask_workers import Home, batches, fetching, this_home

_FAN_IN = 16  # results merged by one task: few tasks, and few results in memory at once

Job = Callable[..., Any]  # takes one chunk of each input


class _Input(NamedTuple):
    """For each block of rows, the keys of its blocks of columns; and its length, if known."""

    keys: list[list[Any]]
    sizes: list[int] | None


class _Fault(NamedTuple):
    """A job's ValueError. It travels as a value, so that the first chunk's is the one raised."""

    chunk: int
    message: str

    def error(self, sizes: Sequence[int] | None) -> ValueError:
        """The error, with its row counted from the top of the data where that can be known."""

        def place(row: re.Match[str]) -> str:
            if sizes is None:
                return f"{row[0]} of chunk {self.chunk}"
            return f"at row {int(row[1]) + sum(sizes[: self.chunk])}"

        return ValueError(re.sub(r"at row (\d+)", place, self.message, count=1))


def _length(block: Any) -> int:
    return int(block.shape[0])


def _joined(blocks: Sequence[Any], axis: int) -> Any:
    """NumPy's plain `concatenate` would drop a mask, and with it the sign of a missing value."""
    if sp.issparse(blocks[0]):
        return (sp.hstack if axis else sp.vstack)(blocks, format="csr")
    join = np.ma.concatenate if any(map(np.ma.is_masked, blocks)) else np.concatenate
    return join(blocks, axis)


def _side_by_side(*blocks: Any) -> Any:
    if type(blocks[0]).__module__.startswith("sparse"):  # the `sparse` package's arrays
        blocks = tuple(block.asformat("coo").tocsr() for block in blocks)
    return blocks[0] if len(blocks) == 1 else _joined(blocks, axis=1)


def _cut(spans: list[slice], *blocks: Any) -> Any:
    pieces = [getattr(block, "iloc", block)[at] for block, at in zip(blocks, spans, strict=True)]
    return pd.concat(pieces) if hasattr(pieces[0], "iloc") else _joined(pieces, axis=0)


def _attempt(job: Job, chunk: int, *blocks: Any) -> Any:
    try:
        with serial_blas():  # Dask already runs a task on every core
            return job(*blocks)
    except ValueError as error:
        return _Fault(chunk, str(error))


def _if_aligned(job: Job, chunk: int, *blocks: Any) -> tuple[int, Any, Home | None] | None:
    """The chunk's length, the job's result and where it ran; None if the lengths differ."""
    lengths = {_length(block) for block in blocks if getattr(block, "ndim", 0)}
    if len(lengths) > 1:
        return None
    (length,) = lengths
    return length, _attempt(job, chunk, *blocks) if length else None, this_home()


def _or_raise(job: Job, chunk: int, sizes: list[int] | None, *blocks: Any) -> Any:
    if isinstance(result := _attempt(job, chunk, *blocks), _Fault):
        raise result.error(sizes)
    return result


def _merged(merge: Callable[[Any, Any], Any], *results: Any) -> Any:
    return next((each for each in results if isinstance(each, _Fault)), None) or reduce(
        merge, results
    )


def _name(kind: str) -> str:
    return f"fastlogreg_{kind}-{uuid.uuid4().hex}"


class Chunks:
    """X and other inputs of one value a row, matched by position and cut at X's boundaries.

    The others may be Dask collections, in memory, single numbers or None.
    """

    def __init__(self, X: Any, others: Mapping[str, Any], n_jobs: int | None = None) -> None:
        if X.ndim != 2:
            raise ValueError(f"X must have rows and columns; this one has {X.ndim} dimensions.")
        self._get = get_scheduler(collections=[X])
        self._options = {} if n_jobs is None else {"num_workers": thread_count(n_jobs)}
        self._options |= fetching(self._get)
        self._homes: dict[int, Home | None] = {}  # of the chunks, if workers hold them ready
        self._given: dict[Any, Any] = {}  # it also keeps the futures of persisted data alive
        self._inputs = {"X": self._blocks(X)}
        for name, values in others.items():
            if dask.is_dask_collection(values) and not values.ndim:
                values = values.compute()
            self._inputs[name] = self._blocks(values) if dask.is_dask_collection(values) else values
        self.sizes = self._inputs["X"].sizes
        self._align(trusting=True)

    def _blocks(self, values: Any) -> _Input:
        # Optimising would load twice what X and y share, and may regroup a frame's partitions.
        blocks = values.to_delayed(optimize_graph=False)
        if isinstance(values, da.Array):
            keys = [[block.key for block in row] for row in blocks.reshape(len(blocks), -1)]
            self._given.update(values.__dask_graph__())
            return _Input(keys, None if np.isnan(values.shape[0]) else list(values.chunks[0]))
        self._given.update(blocks[0].__dask_graph__())
        return _Input([[block.key] for block in blocks], None)

    def _align(self, trusting: bool) -> None:
        """Settle how each chunk is made. Blocks of unknown length may be trusted to match X's."""
        n_chunks = len(self._inputs["X"].keys)
        for name, each in self._inputs.items():
            if not isinstance(each, _Input) and np.ndim(each):
                self._inputs[name] = self._from_memory(name, each)
        inputs = [each for each in self._inputs.values() if isinstance(each, _Input)]
        if not trusting or any(len(each.keys) != n_chunks for each in inputs):
            self._measure()
        columns = [self._nodes(name, n_chunks) for name in self._inputs]
        self._rows = list(zip(*columns, strict=True))
        self._graph = convert_legacy_graph(self._given)
        self._check_same_order()
        self._plans: dict[bool, tuple[dict[Any, Any], list[Any]]] = {}

    def _shuffles(self, name: str) -> set[Any]:
        return shuffles(self._graph, list(chain(*self._inputs[name].keys)))

    def _check_same_order(self) -> None:
        """Inputs that go through one shuffle, in one computation, are reordered alike."""
        names = [name for name, each in self._inputs.items() if isinstance(each, _Input)]
        for name in names[1:]:
            if self._shuffles(name) != self._shuffles("X"):
                raise _reordered(
                    f"the rows of X and {name}", f"take both X and {name} from the result"
                )

    def _from_memory(self, name: str, values: Any) -> _Input:
        """Hand the values to Dask once, in X's chunks, so that they do not travel at each pass."""
        self._measure()
        assert self.sizes is not None
        values = pd.Series(values, copy=False) if hasattr(values, "categories") else values
        values = values if isinstance(values, pd.Series) else np.asanyarray(values)
        check_length(name, values.shape[:1], sum(self.sizes))
        stops, key = np.cumsum(self.sizes), _name(name)
        pieces = {
            (key, at): getattr(values, "iloc", values)[stop - size : stop]
            for at, (size, stop) in enumerate(zip(self.sizes, stops, strict=True))
        }
        # An array serves as a handle on the pieces, whatever their type.
        held = da.Array(pieces, key, (tuple(self.sizes),), meta=np.empty(0))
        return self._blocks(held.persist(optimize_graph=False))

    def _measure(self) -> None:
        """Learn the lengths that are not known, in one pass."""
        name, tasks = _name("length"), {}
        for label, each in self._inputs.items():
            if isinstance(each, _Input) and each.sizes is None:
                for at, keys in enumerate(each.keys):
                    tasks[name, label, at] = Task((name, label, at), _length, TaskRef(keys[0]))
        if tasks:
            graph = needed(convert_legacy_graph(self._given) | tasks, list(tasks))
            found = defaultdict(list)
            for (_, label, _), size in zip(tasks, self._run(graph, list(tasks)), strict=True):
                found[label].append(size)
            for label, sizes in found.items():
                self._inputs[label] = self._inputs[label]._replace(sizes=sizes)
        self.sizes = self._inputs["X"].sizes

    def _nodes(self, name: str, n_chunks: int) -> list[Any]:
        """What stands for one input in each chunk's task."""
        each = self._inputs[name]
        if not isinstance(each, _Input):
            return [each] * n_chunks
        blocks = [Task(None, _side_by_side, *map(TaskRef, keys)) for keys in each.keys]
        if self.sizes is None or each.sizes in (None, self.sizes):
            return blocks
        check_length(name, (sum(each.sizes),), sum(self.sizes))
        edges, nodes = np.cumsum([0, *each.sizes]), []
        for size, stop in zip(self.sizes, np.cumsum(self.sizes), strict=True):
            start = stop - size
            first = min(np.searchsorted(edges, start, "right"), len(blocks)) - 1
            met = [first, *range(first + 1, np.searchsorted(edges, stop))]
            spans = [slice(max(start - edges[at], 0), stop - edges[at]) for at in met]
            nodes.append(Task(None, _cut, spans, *(blocks[at] for at in met)))
        return nodes

    def _plan(self, with_X: bool) -> tuple[dict[Any, Any], list[Any]]:
        """The tasks that chunks share, and for each chunk one node that does all the rest.

        A chunk is then loaded and used within one task: it never waits in memory, or travels.
        """
        if with_X not in self._plans:
            name = _name("chunk")
            ends = {
                (name, at): Task((name, at), _tuple, X if with_X else None, *rest)
                for at, (X, *rest) in enumerate(self._rows)
            }
            graph = needed(self._graph | ends, list(ends))
            users = defaultdict(set)
            for key, node in graph.items():
                for used in node.dependencies:
                    users[used].add(key)
            nodes = [Task.fuse(*take_private(graph, users, key), key=key) for key in ends]
            self._plans[with_X] = graph, nodes
        return self._plans[with_X]

    def _tasks(self, jobs: Mapping[int, Job], kind: str, with_X: bool = True) -> tuple[dict, list]:
        shared, nodes = self._plan(with_X)
        name = _name(kind)
        tasks = {(name, at): Task((name, at), _apply, job, nodes[at]) for at, job in jobs.items()}
        return shared | tasks, list(tasks)

    def _run(self, graph: dict[Any, Any], keys: list[Any]) -> Any:
        return self._get(graph, keys, **self._options)

    def __len__(self) -> int:
        return len(self._rows)

    def _persisted(self) -> bool:
        """Whether every block of X is a future, which no task has to make."""
        nodes = (self._graph.get(key) for keys in self._inputs["X"].keys for key in keys)
        return all(node is None or isinstance(node, Alias) for node in nodes)

    def scan(self, job: Callable[[int], Job]) -> dict[int, Any]:
        """The result of `job(chunk)` on each chunk that has rows. It learns `sizes`."""
        for last in (False, True):
            jobs = {at: partial(_if_aligned, job(at), at) for at in range(len(self))}
            found = self._run(*self._tasks(jobs, "scan"))
            if all(found):
                break
            if last:
                raise changed()
            self._align(trusting=False)
        self.sizes = [size for size, *_ in found]
        results = {at: result for at, (size, result, _) in enumerate(found) if size}
        if self._persisted():
            self._homes = {at: found[at][2] for at in results}
        for result in results.values():
            if isinstance(result, _Fault):
                raise result.error(self.sizes)
        return results

    def reduce(self, jobs: Mapping[int, Job], merge: Any, with_X: bool = True) -> Any:
        """Run a job on each of these chunks, and merge the results in a tree of fixed shape."""
        attempts: dict[int, Job] = {at: partial(_attempt, job, at) for at, job in jobs.items()}
        graph, keys = self._tasks(attempts, "pass", with_X)
        while len(keys) > _FAN_IN:
            name, groups = _name("merge"), range(0, len(keys), _FAN_IN)
            for at in groups:
                parts = map(TaskRef, keys[at : at + _FAN_IN])
                graph[name, at] = Task((name, at), _merged, merge, *parts)
            keys = [(name, at) for at in groups]
        return self._settled(merge, self._run(graph, keys))

    def reduce_small(self, jobs: Mapping[int, Job], merge: Any, with_X: bool = True) -> Any:
        """As `reduce`, for results so small that all may come here to be merged, in order.

        The chunks that a worker holds then share its tasks, which spares the scheduler.
        """
        if not self._homes:
            return self.reduce(jobs, merge, with_X)
        (shared, nodes), name = self._plan(with_X), _name("pass")
        groups, tasks = batches(self._homes), {}
        for at, group in enumerate(groups):
            parts = (Task(None, _apply, partial(_attempt, jobs[c], c), nodes[c]) for c in group)
            tasks[name, at] = Task((name, at), _tuple, *parts)
        found = self._run(shared | tasks, list(tasks))
        results = dict(zip(chain(*groups), chain(*found), strict=True))
        return self._settled(merge, [results[at] for at in jobs])

    def _settled(self, merge: Any, results: Sequence[Any]) -> Any:
        if isinstance(result := _merged(merge, *results), _Fault):
            raise result.error(self.sizes)
        return result

    def lazy(self, job: Job, like: np.ndarray) -> da.Array:
        """The job's results one below another, not yet computed. Their rows are as in `like`."""
        if self._shuffles("X"):
            raise _reordered("the predictions and their rows", "take X from the result")
        if sum(isinstance(each, _Input) for each in self._inputs.values()) > 1:
            self._align(trusting=False)
        name, across = _name("predict"), (0,) * (like.ndim - 1)
        tasks = {}
        for at, blocks in enumerate(self._rows):
            key = (name, at, *across)
            tasks[key] = Task(key, partial(_or_raise, job, at, self.sizes), *blocks)
        rows = tuple(self.sizes or [np.nan] * len(self))
        chunks = (rows, *((width,) for width in like.shape[1:]))
        return da.Array(self._given | tasks, name, chunks, meta=like[:0])


def changed() -> ValueError:
    return ValueError(
        "The data changed between two reads. Seed whatever in it is random, or persist() it."
    )


def _reordered(what: str, then: str) -> ValueError:
    return ValueError(
        "Dask's shuffle, which merge, set_index and sort_values use, orders the rows anew in each "
        f"computation, so {what} would not match. Call persist() on the shuffled table, and {then}."
    )


def _tuple(*blocks: Any) -> tuple[Any, ...]:
    return blocks


def _apply(job: Job, blocks: tuple[Any, ...]) -> Any:
    return job(*blocks)
