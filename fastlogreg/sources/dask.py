"""Rows in Dask chunks. Each verb is `MemorySource`'s own, run on every chunk and merged."""

import copy
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from fastlogreg.kernels.jit import ABSENT, Array
from fastlogreg.labels import Labels
from fastlogreg.losses import Loss
from fastlogreg.response import Response, class_totals, keep_columns, total_weight
from fastlogreg.sources.base import (
    Frame,
    Leverage,
    Moments,
    Multiplication,
    Product,
    Source,
    Tally,
    add_each,
)
from fastlogreg.sources.convert import as_matrix, per_row
from fastlogreg.sources.dask_chunks import Chunks, changed
from fastlogreg.sources.dense import RowMajor
from fastlogreg.sources.memory import MemorySource
from fastlogreg.targets import Kind, Reading, as_target

# The sample has a fortieth of the values, which travel in about the time of a pass; but no less
# than 32 MB, nor more than 64 MB. On 50 columns, each pass then cuts the gap a thousandfold.
_TRAVELLING, _LEAST_VALUES, _MOST_VALUES = 1 / 40, 4_000_000, 8_000_000
_SMALL_RESULTS = 1_000_000  # values, in the gradients of all chunks together
_SAMPLE_ROWS = 400_000  # on narrow data, more would not save a pass
_SAMPLE_SHARE = 4  # of a large chunk, one row in this many at most: no solver asks for more
_SMALL_CHUNK = 500  # rows that may all be taken
# What a pass costs beyond its arithmetic, in the solvers' unit of about 0.05 ns. They are fixed,
# not measured, so that the same fit takes the same steps.
_ROUND_TRIP, _A_TASK, _LOADING_A_VALUE = 4e8, 4e7, 30  # 20 ms, 2 ms, 1.5 ns


class Sample(NamedTuple):
    """Some rows as they travel, weighted up to stand for their chunk."""

    X: Any
    labels: Array
    weights: Array
    offset: Array
    inflation: Array


class Scan(NamedTuple):
    """What the opening pass learns from a chunk. Its labels are places in its own `classes`."""

    kind: Kind
    classes: Array
    counts: Array  # of each class's rows
    totals: Array
    no_labels: Any  # an empty slice of y, which shows its type
    n_entries: int
    sample: Sample | None  # None if no row has weight


def _part(X: Any, labels: Labels, weights: Any, offset: Any) -> MemorySource:
    """A chunk as a source by itself. With no X, it has no columns."""
    index, totals, n_rows = labels.codes, labels.counts, len(labels.codes)
    matrix = RowMajor(np.empty((n_rows, 0))) if X is None else as_matrix(X)
    if matrix.shape[0] != n_rows:
        raise changed()
    if weights is not None:
        weights = per_row("sample_weight", weights, n_rows, signed=False)
        totals = class_totals(index, weights)
    offset = ABSENT if offset is None else per_row("offset", offset, n_rows)
    weights = ABSENT if weights is None else weights
    return MemorySource(matrix, Response.of(index, totals, weights, offset))


def _sample(part: MemorySource, share: float, leverage: Leverage | None = None) -> Sample | None:
    """The chunk's share of the bounded sample. It has a row of every class that has weight."""
    if not part.totals.any():
        return None
    values = min(max(_TRAVELLING * part.n_entries / share, _LEAST_VALUES), _MOST_VALUES)
    budget = min(_SAMPLE_ROWS, values * part.n_rows / max(part.n_entries, 1))
    wanted = min(share * budget, max(part.n_rows / _SAMPLE_SHARE, _SMALL_CHUNK))
    drawn = [part.sample(int(wanted) + 2, leverage)]
    if (missed := np.flatnonzero((part.totals > 0) & (drawn[0].totals == 0))).size:
        weights = part.response.weights_of()
        heaviest = [np.argmax(weights * part.response.shares(each)) for each in missed.tolist()]
        rows, first = np.unique(heaviest, return_index=True)
        drawn.append(part.take(rows, np.maximum(part.totals.flat[missed[first]], weights[rows])))
    return _joined([Sample(_values(each), *each.response[:-1]) for each in drawn])


def _values(part: MemorySource) -> Any:
    """The X of rows that were taken from others, and so are CSR or row-major."""
    matrix: Any = part.matrix
    if matrix.sparse:
        return sp.csr_array(matrix._arrays, shape=matrix.shape)
    return matrix.view[0]


def _joined(samples: list[Sample]) -> Sample:
    if len(samples) == 1:
        return samples[0]
    blocks, *rest = zip(*samples, strict=True)
    if any(map(sp.issparse, blocks)):
        return Sample(sp.vstack(list(map(sp.csr_array, blocks))), *map(np.concatenate, rest))
    return Sample(np.concatenate(blocks), *map(np.concatenate, rest))


def _scan(reading: Reading, share: float, X: Any, y: Any, weights: Any, offset: Any) -> Scan:
    y = as_target(y)
    kind, labels = reading.encode(y)
    part = _part(X, labels, weights, offset)
    return Scan(
        kind, labels.classes, labels.counts, part.totals, y[:0].copy(), part.n_entries,
        _sample(part, share),
    )  # fmt: skip


def scan(chunks: Chunks, reading: Reading) -> dict[int, Scan]:
    """Read X, y, the weights and the offset once. Chunks of unknown size share equally."""
    sizes = np.array(chunks.sizes or [1] * len(chunks))
    scans = chunks.scan(lambda at: partial(_scan, reading, sizes[at] / max(sizes.sum(), 1)))
    if not scans:
        raise ValueError("X has no rows: every chunk is empty.")
    return scans


@dataclass(frozen=True)
class Coding:
    """How a chunk's own classes become those of the whole fit."""

    classes: dict[Any, int]  # a number for every class that occurs
    places: Array  # of each among the fit's classes
    multipliers: Array | None  # of each one's row weights
    kept: Array  # the numbers of the fit's classes
    reading: Reading  # whose kind is settled

    def apply(self, classes: Array, labels: Array, weights: Array) -> tuple[Array, Array]:
        if labels.ndim == 2:
            return keep_columns(labels, weights, self.kept, self.multipliers)
        found = np.array([self.classes.get(label, -1) for label in classes.tolist()])
        if found.min() < 0:
            raise changed()
        if self.multipliers is not None:
            weights = self.multipliers[found][labels] * (weights if weights.size else 1)
        places = self.places[found]
        same = np.array_equal(places, np.arange(places.size))
        return labels if same else places[labels], weights

    def run(self, job: Callable[..., Any], arguments: tuple, n_rows: int, *blocks: Any) -> Any:
        """Run a job on a chunk, as one part of the whole."""
        X, y, weights, offset = blocks
        classes = (own := self.reading.encode(as_target(y))[1]).classes
        part = _part(X, own, weights, offset)
        if part.n_rows != n_rows:
            raise changed()
        labels, weights = self.apply(classes, part.response.labels, part.response.weights)
        if labels.ndim == 2:
            totals = class_totals(labels, weights)
        else:  # they are recoded as if each class were one row
            each = self.apply(classes, np.arange(len(classes)), part.totals)
            totals = class_totals(*each, self.kept.size)
        response = Response.of(labels, totals, weights, part.response.offset)
        return job(MemorySource(part.matrix, response), *arguments)


def _add_moments(one: Moments, other: Moments) -> Moments:
    return Moments(*add_each(one[:3], other[:3]), np.maximum(one.max_abs, other.max_abs))  # type: ignore[call-arg]


def _resample(part: MemorySource, n_rows: int, leverage: Leverage) -> list[Sample]:
    sample = _sample(part, part.n_rows / n_rows, leverage)
    return [] if sample is None else [sample]


def _curvature_moments(part: MemorySource, at: tuple[Loss, Array, Array], centre: Array) -> Moments:
    return part.curvature_weighted(*at)[0].moments(centre)


class _StandIn(MemorySource):
    """A sample in place of all the rows. Weighted by curvature, it takes its moments from them.

    A column that is zero in the sample would otherwise look constant, and never move.
    """

    whole: Source
    _weighted_at: tuple[Loss, Array, Array] | None = None

    def curvature_weighted(self, loss: Loss, coef: Array, intercept: Array) -> tuple[Self, Array]:
        rows, totals = super().curvature_weighted(loss, coef, intercept)
        rows._weighted_at = loss, coef, intercept
        return rows, totals

    def moments(self, centre: Array) -> Moments:
        if self._weighted_at is None:
            return super().moments(centre)
        return self.whole.gather(_curvature_moments, self._weighted_at, centre, merge=_add_moments)


class DaskSource(Source):
    """Chunks that are loaded again at each pass, and the sample that the opening scan drew."""

    def __init__(
        self, chunks: Chunks, scans: dict[int, Scan], coding: Coding, totals: Array, threads: int
    ) -> None:
        assert chunks.sizes is not None
        self._chunks, self._coding, self._threads = chunks, coding, threads
        self._sizes = {at: chunks.sizes[at] for at in scans}
        self.totals, self.tally = totals, Tally(passes=1)
        self.n_rows = sum(chunks.sizes)
        self.n_entries = sum(each.n_entries for each in scans.values())
        samples = []
        for each in scans.values():
            if (sample := each.sample) is not None:
                labels, weights = coding.apply(each.classes, sample.labels, sample.weights)
                samples.append(sample._replace(labels=labels, weights=weights))
        self._opening = self._in_memory(samples)
        self.n_features, self.sparse = self._opening.n_features, self._opening.sparse
        self.has_offset = self._opening.has_offset
        self.latency = _ROUND_TRIP + _A_TASK * len(scans) + _LOADING_A_VALUE * self.n_entries

    def _in_memory(self, samples: list[Sample]) -> MemorySource:
        """The samples as one source, with the true weight: of each class, for hard labels."""
        X, labels, weights, offset, inflation = _joined(samples)
        totals = class_totals(labels, weights, len(self.totals))
        if labels.ndim == 1:
            scale, totals = (self.totals / totals)[labels], self.totals
        else:
            scale = np.array(self.weight / total_weight(totals))
            totals *= scale
        response = Response.of(labels, totals, weights * scale, offset, inflation * scale)
        return MemorySource(as_matrix(X), response, self._threads)

    def _jobs(self, job: Callable[..., Any], *arguments: Any) -> dict[int, Callable[..., Any]]:
        self.tally.passes += 1
        return {at: partial(self._coding.run, job, arguments, n) for at, n in self._sizes.items()}

    def gather(self, job: Callable[..., Any], *arguments: Any, merge: Any = np.add) -> Any:
        return self._chunks.reduce(self._jobs(job, *arguments), merge, self.n_features > 0)

    def _gather_gradients(self, size: int, job: Any, *arguments: Any, merge: Any) -> Any:
        """As `gather`, for results of `size` values."""
        jobs, chunks = self._jobs(job, *arguments), self._chunks
        reduce = chunks.reduce_small if size * len(jobs) < _SMALL_RESULTS else chunks.reduce
        return reduce(jobs, merge, self.n_features > 0)

    def evaluate(
        self, loss: Loss, coef: Array, intercept: Array, centre: Array | None = None
    ) -> tuple[float, Array, Array]:
        arguments = loss, coef, intercept, centre
        return self._gather_gradients(coef.size, MemorySource.evaluate, *arguments, merge=add_each)

    def hessian_product(self, job: Multiplication, centre: Array | None = None) -> Product:
        return self._gather_gradients(
            job.coefs[0].size, MemorySource.hessian_product, job, centre, merge=Product.merge
        )

    def grams(
        self,
        loss: Loss,
        coef: Array,
        intercept: Array,
        frame: Frame,
        coupled: bool = True,
        fraction: float = 1.0,
        leverage: Leverage | None = None,
    ) -> Array:
        arguments = loss, coef, intercept, frame, coupled, fraction, leverage
        return self.gather(MemorySource.grams, *arguments)

    def moments(self, centre: Array) -> Moments:
        return self.gather(MemorySource.moments, centre, merge=_add_moments)

    def probe(self) -> tuple[Array, Array]:
        return self._opening.probe()

    def sample(self, n_rows: int, leverage: Leverage | None = None) -> MemorySource:
        """The opening sample, or a part of it. Favouring rare rows takes a pass."""
        drawn = self._opening
        if leverage is not None:
            drawn = self._in_memory(
                self.gather(_resample, self.n_rows, leverage, merge=operator.add)
            )
        return drawn if drawn.n_rows <= _SAMPLE_SHARE * n_rows else drawn.sample(n_rows, leverage)

    def columns(self, index: Array) -> "DaskSource | None":
        """A pass on some columns would still load whole chunks, so only none at all is a gain."""
        if index.size:
            return None
        other = copy.copy(self)
        other._opening = self._opening.columns(index)  # type: ignore[assignment]
        other.n_features, other.n_entries, other.sparse, other.tally = 0, 0, False, Tally()
        return other

    def local(self) -> MemorySource:
        rows = self._opening
        stand_in = _StandIn(rows.matrix, rows.response, rows.threads)
        stand_in.whole = self
        return stand_in

    def explain_nonfinite(self) -> None:
        self.gather(MemorySource.explain_nonfinite, merge=lambda one, other: None)
