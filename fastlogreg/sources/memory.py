"""Rows in memory: the source that runs the kernels. Other sources are made of these."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastlogreg.kernels import gram, passes, sampling
from fastlogreg.kernels.jit import ABSENT, Array, aligned, fenced, frozen
from fastlogreg.kernels.losses import SCORE
from fastlogreg.losses import Loss, Rivals
from fastlogreg.sources.base import PROBE_ROWS, Frame, Moments, Rarity, Source, Tally
from fastlogreg.sources.dense import RowMajor
from fastlogreg.sources.matrix import COPY_BYTES, Matrix

_GOLDEN = (5**0.5 - 1) / 2  # its multiples scatter evenly, and follow no period
_PROBE_AT = np.arange(1, PROBE_ROWS + 1) * _GOLDEN % 1
_ROW_WEIGHTS = 1 << 20  # curvature weights held at a time
_GRAM_TILE_VALUES = 24_000  # within the second-level cache
_REGARDLESS = 0.25  # of a thinned Gram matrix's rows, the part drawn whatever their curvature
_EVEN_CLASSES = 0.25  # of a sample, the part that is shared equally among the classes
_CENTRED_VALUES = 1 << 18  # copied at a time, within the last-level cache
_ALL = 0, passes.PARTS
# A copy of few columns may also take what their Hessians leave, at so many bytes a pair.
_WITH_CURVATURE, _A_PAIR = 46 << 20, 32
_NO_BASIS = np.empty((0, 0))


class MemorySource(Source):
    """A `Matrix` with int32 class indices and, optionally, row weights and offsets."""

    def __init__(
        self,
        matrix: Matrix,
        labels: Array,
        totals: Array,
        weights: Array = ABSENT,
        offset: Array = ABSENT,
        threads: int = 1,
    ) -> None:
        self.labels, self.weights, self.offset = frozen(labels), frozen(weights), frozen(offset)
        self.totals, self.threads, self.has_offset = totals, threads, bool(offset.size)
        self.tally = Tally()
        self.known_finite = False
        self._set_matrix(matrix)

    def _set_matrix(self, matrix: Matrix) -> None:
        self.matrix, self.n_entries, self.sparse = matrix, matrix.n_entries, matrix.sparse
        self.n_rows, self.n_features = matrix.shape
        self._rarities: tuple[Rarity, Array] | None = None
        self._numbers: Any = range(self.n_features)  # of its columns, in the caller's X
        self._probed: tuple[Array, Array] | None = None

    def with_matrix(self, matrix: Matrix) -> "MemorySource":
        """The same labels, weights and offsets on another X."""
        other = copy.copy(self)
        other._set_matrix(matrix)
        return other

    def against_rest(self, k: int) -> "MemorySource":
        """The same rows, with class k as 1 and the others as 0."""
        other = copy.copy(self)
        other.labels = frozen((self.labels == k).astype(np.int32))
        other.totals = np.array([np.delete(self.totals, k).sum(), self.totals[k]])
        return other

    def reweighted(self, weights: Array, labels: Array | None = None) -> Self:
        """The same rows with other weights and, if given, other class indices."""
        other = copy.copy(self)
        other.weights, other.labels = (
            frozen(weights),
            frozen(self.labels if labels is None else labels),
        )
        other._probed = None
        other.totals = np.bincount(other.labels, weights if weights.size else None) * 1.0
        return other

    def gather(self, job: Callable[..., Any], *arguments: Any, merge: Any = np.add) -> Any:
        return job(self, *arguments)

    def local(self) -> "MemorySource":
        return self

    def explain_nonfinite(self) -> None:
        self.matrix.explain_nonfinite()

    def check_finite(self) -> None:
        """Look for NaN once, after which passes skip the rows that have no weight."""
        self.predict(SCORE, np.zeros((self.n_features, 1)), np.zeros(1))
        self.known_finite = True

    def n_sums(self, work: int, size: int) -> int:
        """Blocks to use where each has `size` sums of its own, which its rows must repay."""
        return self.matrix.n_blocks(min(self.threads, 1 + work // (8 * size + 1)), work)

    def evaluate(
        self, loss: Loss, coef: Array, intercept: Array, parts: tuple[int, int] = _ALL
    ) -> tuple[float, Array, Array]:
        """As for any source; or on a range of the PARTS into which the rows are dealt."""
        self.tally.passes += parts[1] == passes.PARTS
        matrix = self.matrix
        work, laid_out = matrix.work(loss.n_scores), matrix.for_kernel(coef)
        n_blocks = self.n_sums(work, coef.size)
        scratch = matrix.scratch(n_blocks, loss.n_scores)
        sums = np.zeros((n_blocks, 1 + intercept.size + coef.size + 2 * passes.GUARD))
        for start, stop in matrix.slabs(work):
            passes.evaluate(
                n_blocks, matrix.view, loss.tile, self.labels, self.weights, self.offset,
                self.known_finite, start, stop, *parts, laid_out, intercept, scratch, sums,
            )  # fmt: skip
        total = sums[0]
        for block in range(1, n_blocks):
            total += sums[block]
        total = total[passes.GUARD : -passes.GUARD]
        gradient = total[1 + intercept.size :].reshape(laid_out.shape)
        return float(total[0]), gradient if self.sparse else gradient.T, total[1:][: intercept.size]

    def evaluate_each(
        self, fits: list[tuple[Array, Array]], parts: tuple[int, int] = _ALL
    ) -> list[tuple[float, Array, Array]]:
        """`evaluate` for each binary (coef, intercept), in one pass."""
        coefs, intercepts = zip(*fits, strict=True)
        loss = Rivals(len(fits))
        _, gradient, slopes = self.evaluate(
            loss, np.hstack(coefs), np.concatenate(2 * intercepts), parts
        )
        return [
            (value, gradient[:, k : k + 1], slopes[k : k + 1])
            for k, value in enumerate(slopes[len(fits) :].tolist())
        ]

    def evaluate_centred(self, loss: Loss, coef: Array, intercept: Array, centre: Array) -> Array:
        """`evaluate` on X - centre, as one vector. Slower, but no large mean cancels in it."""
        self.tally.passes += 1
        total = np.zeros(1 + coef.size + intercept.size)
        for start, stop in self.matrix.slabs(0, _CENTRED_VALUES // self.n_features + 1):
            values, rows = (
                self.matrix.dense(np.arange(start, stop), None, self.threads),
                slice(start, stop),
            )
            values -= centre
            part = MemorySource(
                RowMajor(values), self.labels[rows], self.totals, self.weights[rows],
                self.offset[rows], self.threads,
            )  # fmt: skip
            value, gradient, slopes = part.evaluate(loss, coef, intercept)
            total += np.concatenate([[value], gradient.ravel(), slopes])
        return total

    def predict(
        self, link: int, coef: Array, intercept: Array, rows: tuple[int, int] | None = None
    ) -> Array:
        """A link of kernels.losses on the scores of a range of rows, as (scores, rows)."""
        self.tally.passes += rows is None or rows[1] == self.n_rows
        return self.matrix.predict(link, coef, intercept, self.offset, self.threads, rows)

    def curvatures(
        self, loss: Loss, coef: Array, intercept: Array, coupled: bool, start: int, stop: int
    ) -> Array:
        """The weights of a range of rows in each of the loss's Gram matrices."""
        uniform = not (self.has_offset or coef.any())  # then the first row speaks for all

        def predict(link: int, shift: Array) -> Array:
            if uniform:
                return np.repeat(
                    self.matrix.predict(link, coef, shift, rows=(0, 1)), stop - start, 1
                )
            return self.matrix.predict(link, coef, shift, self.offset, self.threads, (start, stop))

        weights = loss.curvatures(predict, intercept, self.labels[start:stop], coupled)
        if self.weights.size:
            weights *= self.weights[start:stop]
        return weights

    def curved(self, loss: Loss, coef: Array, intercept: Array, even: float) -> tuple[Self, Array]:
        """The rows weighted by their curvature over all intercepts, and each intercept's total.

        The share `even` of the curvature is spread over the rows by their weights.
        """
        self.tally.passes += self.has_offset or bool(coef.any())
        by_row, totals = np.empty(self.n_rows), np.zeros(intercept.size)
        longest = _ROW_WEIGHTS // intercept.size + 1
        for start, stop in self.matrix.slabs(self.matrix.work(loss.n_scores), longest):
            weights = self.curvatures(loss, coef, intercept, False, start, stop)
            by_row[start:stop] = weights.sum(axis=0)
            totals += weights.sum(axis=1)
        if even:
            given = self.weights if self.weights.size else np.ones(self.n_rows)
            by_row += even * (given * (by_row.sum() / (given.sum() + 1e-300)) - by_row)
        by_row += 1e-200 * (self.weights > 0 if self.weights.size else 1)  # no row drops out
        curved = self.reweighted(by_row)
        curved.offset, curved.has_offset = ABSENT, False  # the weights now account for it
        return curved, totals + 1e-200

    def grams(
        self,
        loss: Loss,
        coef: Array,
        intercept: Array,
        frame: Frame,
        coupled: bool = True,
        fraction: float = 1.0,
        rarity: Rarity | None = None,
    ) -> Array:
        self.tally.passes += 1
        matrix, n_grams, width = self.matrix, loss.n_grams(coupled), frame.columns.size + 1
        work = n_grams * self.n_rows * (fraction * frame.row_cost + 8)
        n_blocks = matrix.n_blocks(self.threads, work)
        padded = (width + 2) // gram.PANEL * gram.PANEL + gram.PANEL
        n_parts = (
            1 if n_grams >= 3 * n_blocks else min(n_blocks, 1 + (1 << 22) // (n_grams * padded**2))
        )
        grams = np.zeros((n_grams, n_parts, padded, padded))
        tile = min(max(_GRAM_TILE_VALUES // padded, 48), 128, self.n_rows + 1)
        buffers = (
            fenced(n_blocks, tile, dtype=np.intp),
            fenced(n_blocks, tile),
            aligned((n_blocks, 1 + (frame.basis is not None), tile, padded + 8)),
            fenced(n_blocks, width + 32, dtype=np.uint32),
        )
        basis = _NO_BASIS if frame.basis is None else np.ascontiguousarray(frame.basis)
        places, rates = matrix.places(frame.columns), np.zeros((n_grams, 2))
        longest = _ROW_WEIGHTS // n_grams + 1
        for start, stop in matrix.slabs(work + matrix.work(loss.n_scores), longest):
            weights = self.curvatures(loss, coef, intercept, coupled, start, stop)
            rare = ABSENT
            if fraction < 1:
                rare = (
                    np.ones(stop - start) if rarity is None else self.rarities(rarity)[start:stop]
                )
                kept = fraction * (stop - start)
                rates[:, 0] = (1 - _REGARDLESS) * kept / (weights @ rare + 1e-200)
                rates[:, 1] = _REGARDLESS * fraction
            gram.add_grams(
                n_blocks, matrix.view, start, weights, frozen(rare), rates, frame.columns, places,
                frame.centre, np.flatnonzero(frame.centre), basis, frame.hollow, *buffers, grams,
            )  # fmt: skip
        return gram.mirrored(grams, width, frame.hollow)

    def moments(self, centre: Array) -> Moments:
        self.tally.passes += 1
        n_blocks = self.matrix.n_blocks(self.threads, self.matrix.work())
        parts, scratch = np.zeros((n_blocks, 4, self.n_features)), np.empty((n_blocks, 1024))
        if self.sparse:  # an entry then touches one cache line, not four
            parts = parts.reshape(n_blocks, -1, 4).transpose(0, 2, 1)
        passes.moments(
            n_blocks, self.matrix.view, self.n_rows, self.weights, centre, scratch, parts
        )
        weight = float(self.weights.sum()) if self.weights.size else float(self.n_rows)
        (sums, squares, _, stored), reach = parts.sum(axis=0), parts[:, 2].max(axis=0)
        if self.sparse:
            off = np.flatnonzero(centre)
            zeros = np.where(stored[off] < weight * (1 - 1e-11), weight - stored[off], 0.0)
            sums[off] -= zeros * centre[off]
            squares[off] += zeros * centre[off] ** 2
            reach[off] = np.maximum(reach[off], np.abs(centre[off]) * (zeros > 0))
        if not np.isfinite(squares).all():
            self.explain_nonfinite()
            raise ValueError(
                f"X has values too large to square (above about 1e150) in column "
                f"{self._numbers[np.argmin(np.isfinite(squares))]}. Rescale that column."
            )
        return Moments(weight, sums, squares, reach)

    def rarities(self, rarity: Rarity) -> Array:
        """Each row's rarity, which is kept for the next call."""
        if self._rarities is None or self._rarities[0] is not rarity:
            self.tally.passes += 1
            centre, scale, base = rarity
            each = np.full(self.n_rows, base + (scale @ centre**2 if self.sparse else 0.0))
            n_blocks = self.matrix.n_blocks(self.threads, self.matrix.work())
            passes.distances(n_blocks, self.matrix.view, 1024, centre, scale, each)
            self._rarities = rarity, np.clip(each, base, self.n_rows, out=each)
        return self._rarities[1]

    def probe(self) -> tuple[Array, Array]:
        if self._probed is not None:
            return self._probed
        rows = (_PROBE_AT * self.n_rows).astype(np.intp)
        if self.weights.size and not self.weights[rows].all():
            used = np.flatnonzero(self.weights)
            rows = used[(_PROBE_AT * used.size).astype(np.intp)]
        columns = self.matrix.used_columns(rows)
        self._probed = columns, self.matrix.dense(rows, columns)
        return self._probed

    def sample(
        self, n_rows: int, rarity: Rarity | None = None, columns: Array | None = None
    ) -> "MemorySource":
        present, extra = self.totals > 0, ABSENT
        if rarity is not None:
            n_rows, rare = n_rows // 2, self.rarities(rarity)
            extra = rare * (n_rows / rare.sum())
        even = _EVEN_CLASSES / present.sum() / np.where(present, self.totals, 1)
        rates = n_rows * ((1 - _EVEN_CLASSES) / self.totals.sum() + even)
        if self.weights.size:  # so that a few huge weights do not crowd out every other row
            extra = (extra if extra.size else 0.0) + np.full(
                self.n_rows, 0.1 * n_rows / self.n_rows
            )
        rows, weights = np.empty(3 * n_rows + 16, np.intp), np.empty(3 * n_rows + 16)
        count = sampling.pick_rows(self.labels, rates, self.weights, frozen(extra), rows, weights)
        return self.take(rows[:count], weights[:count], columns)

    def take(
        self, rows: Array, weights: Array | None = None, columns: Array | None = None
    ) -> "MemorySource":
        """A copy of some rows, with their own weights or these; or of some columns of them."""
        if weights is None:
            weights = self.weights[rows] if self.weights.size else np.ones(rows.size)
        labels, offset = self.labels[rows], self.offset[rows] if self.has_offset else ABSENT
        totals = np.bincount(labels, weights, self.totals.size)
        if columns is None:
            matrix = self.matrix.take(rows, self.threads)
        else:
            matrix = RowMajor(self.matrix.dense(rows, columns, self.threads, self.matrix.dtype))
        part = MemorySource(matrix, labels, totals, weights, offset, self.threads)
        part._numbers = self._numbers if columns is None else columns
        return part

    def with_values(self, values: Array) -> "MemorySource":
        """As `with_matrix`, for values whose passes are counted apart."""
        other = self.with_matrix(RowMajor(np.ascontiguousarray(values)))
        other.tally = Tally()
        return other

    def columns(self, index: Array) -> "MemorySource | None":
        if not index.size:
            return self.with_values(np.empty((self.n_rows, 0)))
        n_params = index.size * (self.totals.size if self.totals.size > 2 else 1)
        room = max(COPY_BYTES, _WITH_CURVATURE - _A_PAIR * n_params**2)
        if not (matrix := self.matrix.columns(index, self.threads, room)):
            return None
        narrow = self.with_matrix(matrix)
        narrow._numbers = index
        return narrow
