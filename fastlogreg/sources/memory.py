"""Rows in memory: the source that runs the kernels. Other sources are made of these."""

import copy
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, Self

import numpy as np

from fastlogreg.kernels import gram, hessian_product, passes, sampling
from fastlogreg.kernels.jit import ABSENT, Array, aligned, fenced, frozen
from fastlogreg.kernels.losses import SCORE
from fastlogreg.losses import Loss, Rivals
from fastlogreg.response import Response
from fastlogreg.sources.base import (
    PROBE_ROWS,
    DualAscent,
    Frame,
    Leverage,
    Moments,
    Multiplication,
    Product,
    Rows,
    Tally,
    add_each,
)
from fastlogreg.sources.dense import RowMajor
from fastlogreg.sources.dual_ascent import RowAscent
from fastlogreg.sources.matrix import COPY_BYTES, Matrix

_GOLDEN = (5**0.5 - 1) / 2  # its multiples scatter evenly, and follow no period
_PROBE_AT = np.arange(1, PROBE_ROWS + 1) * _GOLDEN % 1
_ROW_WEIGHTS = 1 << 20  # curvature weights held at a time
_GRAM_TILE_VALUES = 24_000  # within the second-level cache
_REGARDLESS = 0.25  # of a thinned Gram matrix's rows, the part drawn whatever their curvature
_EVEN_CLASSES = 0.25  # of a sample, the part that is shared equally among the classes
_CENTRED_VALUES = 1 << 18  # copied at a time, within the last-level cache
# A copy of few columns may also take what their Hessians leave, at so many bytes a pair.
_WITH_CURVATURE, _A_PAIR = 46 << 20, 32
_NO_BASIS = np.empty((0, 0))


def _summed(sums: Array) -> Array:
    """Add up the blocks' sums, in place, and leave out their guards."""
    total = sums[0]
    for block in range(1, len(sums)):
        total += sums[block]
    return total[passes.GUARD : -passes.GUARD]


class MemorySource(Rows):
    """A `Matrix` and the `Response` of its rows."""

    def __init__(self, matrix: Matrix, response: Response, threads: int = 1) -> None:
        self.threads, self.tally, self.known_finite = threads, Tally(), False
        self._set_response(response)
        self._set_matrix(matrix)

    def _set_response(self, response: Response) -> None:
        self.response, self.totals = response, response.totals
        self.has_offset = bool(response.offset.size)
        self._stratified: tuple[Array, Array] | None = None
        self._probed: tuple[Array, Array] | None = None

    def _set_matrix(self, matrix: Matrix) -> None:
        self.matrix, self.n_entries, self.sparse = matrix, matrix.n_entries, matrix.sparse
        self.n_rows, self.n_features = matrix.shape
        self._leverages: tuple[Leverage, Array] | None = None
        self._numbers: Any = range(self.n_features)  # of its columns, in the caller's X
        self._probed = None

    def with_matrix(self, matrix: Matrix) -> "MemorySource":
        """The same response on another X."""
        other = copy.copy(self)
        other._set_matrix(matrix)
        return other

    def with_response(self, response: Response) -> Self:
        other = copy.copy(self)
        other._set_response(response)
        return other

    def values(self, rows: Array | None = None, columns: Array | None = None) -> Array:
        return self.matrix.dense(np.arange(self.n_rows) if rows is None else rows, columns)

    def scores(self, coef: Array, rows: slice) -> Array:
        intercept, span = np.zeros(coef.shape[1]), (rows.start, rows.stop)
        return self.matrix.predict(SCORE, coef, intercept, threads=self.threads, rows=span)

    def may_copy(self, n_values: float) -> bool:
        return self.matrix.may_copy(n_values)

    def dual_ascent(self, loss: Loss, C: float, bias: float, centred: bool) -> DualAscent:
        return RowAscent(
            self.matrix, self.response, self.threads, self.tally, loss, C, bias, centred
        )

    def gather(self, job: Callable[..., Any], *arguments: Any, merge: Any = np.add) -> Any:
        return job(self, *arguments)

    def explain_nonfinite(self) -> None:
        self.matrix.explain_nonfinite()

    def check_finite(self) -> None:
        """Look for NaN once, after which passes skip the rows that have no weight."""
        self.predict(SCORE, np.zeros((self.n_features, 1)), np.zeros(1))
        self.known_finite = True

    def _centred_parts(self, centre: Array) -> Iterator["MemorySource"]:
        """Copies of X - centre, a range of rows at a time."""
        for start, stop in self.matrix.slabs(0, _CENTRED_VALUES // self.n_features + 1):
            values = self.matrix.dense(np.arange(start, stop), None, self.threads)
            values -= centre
            response = self.response.sliced(slice(start, stop))
            yield MemorySource(RowMajor(values), response, self.threads)

    def evaluate(
        self, loss: Loss, coef: Array, intercept: Array, centre: Array | None = None
    ) -> tuple[float, Array, Array]:
        self.tally.passes += 1
        if centre is not None:
            parts = self._centred_parts(centre)
            return reduce(add_each, (part.evaluate(loss, coef, intercept) for part in parts))
        matrix, (labels, weights, offset, *_) = self.matrix, self.response
        work, laid_out = matrix.work(loss.n_scores), matrix.for_kernel(coef)
        n_blocks = matrix.n_summing_blocks(self.threads, work, coef.size)
        scratch = matrix.scratch(n_blocks, loss.n_scores)
        sums = np.zeros((n_blocks, 1 + intercept.size + coef.size + 2 * passes.GUARD))
        for start, stop in matrix.slabs(work):
            passes.evaluate(
                n_blocks, matrix.view, loss.tile, labels, weights, offset, self.known_finite,
                start, stop, laid_out, intercept, scratch, sums,
            )  # fmt: skip
        total = _summed(sums)
        gradient = matrix.from_kernel(total[1 + intercept.size :].reshape(laid_out.shape))
        return float(total[0]), gradient, total[1:][: intercept.size]

    def evaluate_each(self, fits: list[tuple[Array, Array]]) -> list[tuple[float, Array, Array]]:
        coefs, intercepts = zip(*fits, strict=True)
        loss = Rivals(len(fits))
        _, gradient, slopes = self.evaluate(loss, np.hstack(coefs), np.concatenate(2 * intercepts))
        return [
            (value, gradient[:, k : k + 1], slopes[k : k + 1])
            for k, value in enumerate(slopes[len(fits) :].tolist())
        ]

    def hessian_product(self, job: Multiplication, centre: Array | None = None) -> Product:
        self.tally.passes += 1
        if centre is not None:
            parts = self._centred_parts(centre)
            return reduce(Product.merge, (part.hessian_product(job) for part in parts))
        matrix, n_scores, n_measures = self.matrix, job.loss.n_scores, hessian_product.N_MEASURES
        coefs = np.array([matrix.for_kernel(coef) for coef in job.coefs])
        work, first_coef = 2 * matrix.work(n_scores), n_measures + job.loss.n_intercepts
        n_blocks = matrix.n_summing_blocks(self.threads, work, coefs[0].size)
        spare = (len(coefs) - 1) * n_scores + hessian_product.WORK_ROWS
        scratch = matrix.scratch(n_blocks, n_scores, spare=spare)
        sums = np.zeros((n_blocks, first_coef + coefs[0].size + 2 * passes.GUARD))
        measures = sums[:, passes.GUARD :][:, :n_measures]
        for start, stop in matrix.slabs(work):
            hessian_product.multiply(
                n_blocks, matrix.view, job.loss.form, job.loss.tile, *self.response[:-1], start,
                stop, coefs, job.intercepts, job.floor, job.with_gradient, scratch, sums,
            )  # fmt: skip
        chi_squared, change = measures.T.tolist()
        total = _summed(sums)
        by_coef = matrix.from_kernel(total[first_coef:].reshape(coefs.shape[1:]))
        by_intercept = total[n_measures:first_coef]
        return Product(by_coef, by_intercept, sum(chi_squared), max(change))

    def predict(
        self, link: int, coef: Array, intercept: Array, rows: tuple[int, int] | None = None
    ) -> Array:
        self.tally.passes += rows is None or rows[1] == self.n_rows
        return self.matrix.predict(link, coef, intercept, self.response.offset, self.threads, rows)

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
            return self.matrix.predict(
                link, coef, shift, self.response.offset, self.threads, (start, stop)
            )

        weights = loss.curvatures(predict, intercept, self.response.labels[start:stop], coupled)
        if self.response.weights.size:
            weights *= self.response.weights[start:stop]
        return weights

    def curvature_weighted(self, loss: Loss, coef: Array, intercept: Array) -> tuple[Self, Array]:
        self.tally.passes += self.has_offset or bool(coef.any())
        by_row, totals = np.empty(self.n_rows), np.zeros(intercept.size)
        longest = _ROW_WEIGHTS // intercept.size + 1
        for start, stop in self.matrix.slabs(self.matrix.work(loss.n_scores), longest):
            weights = self.curvatures(loss, coef, intercept, False, start, stop)
            by_row[start:stop] = weights.sum(axis=0)
            totals += weights.sum(axis=1)
        by_row += 1e-200 * (
            self.response.weights > 0 if self.response.weights.size else 1
        )  # no row drops out
        # The offset is now in the weights, and the labels serve only to stratify samples.
        response = self.response.reweighted(by_row, self._strata()[0])._replace(offset=ABSENT)
        return self.with_response(response), totals + 1e-200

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
                    np.ones(stop - start)
                    if leverage is None
                    else self.leverages(leverage)[start:stop]
                )
                kept = fraction * (stop - start)
                rates[:, 0] = (1 - _REGARDLESS) * kept / (weights @ rare + 1e-200)
                rates[:, 1] = _REGARDLESS * fraction
            gram.add_grams(
                n_blocks, matrix.view, start, weights, frozen(rare), rates, frame.columns, places,
                frame.centre, np.flatnonzero(frame.centre), basis, frame.mostly_zero, *buffers,
                grams,
            )  # fmt: skip
        return gram.mirrored(grams, width, frame.mostly_zero)

    def moments(self, centre: Array) -> Moments:
        self.tally.passes += 1
        n_blocks = self.matrix.n_blocks(self.threads, self.matrix.work())
        parts, scratch = np.zeros((n_blocks, 4, self.n_features)), np.empty((n_blocks, 1024))
        if self.sparse:  # an entry then touches one cache line, not four
            parts = parts.reshape(n_blocks, -1, 4).transpose(0, 2, 1)
        passes.moments(
            n_blocks, self.matrix.view, self.n_rows, self.response.weights, centre, scratch, parts
        )
        weight = (
            float(self.response.weights.sum()) if self.response.weights.size else float(self.n_rows)
        )
        (sums, squares, _, stored), max_abs = parts.sum(axis=0), parts[:, 2].max(axis=0)
        if self.sparse:
            off = np.flatnonzero(centre)
            zeros = np.where(stored[off] < weight * (1 - 1e-11), weight - stored[off], 0.0)
            sums[off] -= zeros * centre[off]
            squares[off] += zeros * centre[off] ** 2
            max_abs[off] = np.maximum(max_abs[off], np.abs(centre[off]) * (zeros > 0))
        if not np.isfinite(squares).all():
            self.explain_nonfinite()
            raise ValueError(
                f"X has values too large to square (above about 1e150) in column "
                f"{self._numbers[np.argmin(np.isfinite(squares))]}. Rescale that column."
            )
        return Moments(weight, sums, squares, max_abs)

    def leverages(self, leverage: Leverage) -> Array:
        """Each row's leverage, which is kept for the next call."""
        if self._leverages is None or self._leverages[0] is not leverage:
            self.tally.passes += 1
            centre, scale, base = leverage
            each = np.full(self.n_rows, base + (scale @ centre**2 if self.sparse else 0.0))
            n_blocks = self.matrix.n_blocks(self.threads, self.matrix.work())
            passes.distances(n_blocks, self.matrix.view, 1024, centre, scale, each)
            self._leverages = leverage, np.clip(each, base, self.n_rows, out=each)
        return self._leverages[1]

    def probe(self) -> tuple[Array, Array]:
        if self._probed is not None:
            return self._probed
        rows = (_PROBE_AT * self.n_rows).astype(np.intp)
        if self.response.weights.size and not self.response.weights[rows].all():
            used = np.flatnonzero(self.response.weights)
            rows = used[(_PROBE_AT * used.size).astype(np.intp)]
        columns = self.matrix.used_columns(rows)
        self._probed = columns, self.matrix.dense(rows, columns)
        return self._probed

    def _strata(self) -> tuple[Array, Array]:
        self._stratified = self._stratified or self.response.strata()
        return self._stratified

    def sample(
        self, n_rows: int, leverage: Leverage | None = None, columns: Array | None = None
    ) -> "MemorySource":
        strata, totals = self._strata()
        present, extra = totals > 0, ABSENT
        if leverage is not None:
            n_rows, rare = n_rows // 2, self.leverages(leverage)
            extra = rare * (n_rows / rare.sum())
        even = _EVEN_CLASSES / present.sum() / np.where(present, totals, 1)
        rates = n_rows * ((1 - _EVEN_CLASSES) / totals.sum() + even)
        if (
            self.response.weights.size
        ):  # so that a few huge weights do not crowd out every other row
            extra = (extra if extra.size else 0.0) + np.full(
                self.n_rows, 0.1 * n_rows / self.n_rows
            )
        rows, weights = np.empty(3 * n_rows + 16, np.intp), np.empty(3 * n_rows + 16)
        count = sampling.pick_rows(
            strata, rates, self.response.weights, frozen(extra), rows, weights
        )
        return self.take(rows[:count], weights[:count], columns)

    def take(
        self, rows: Array, weights: Array | None = None, columns: Array | None = None
    ) -> "MemorySource":
        if columns is None:
            matrix = self.matrix.take(rows, self.threads)
        else:
            matrix = RowMajor(
                self.matrix.dense(rows, columns, self.threads, self.matrix.copy_dtype)
            )
        part = MemorySource(matrix, self.response.take(rows, weights), self.threads)
        part._numbers = self._numbers if columns is None else columns
        return part

    def with_values(self, values: Array) -> "MemorySource":
        other = self.with_matrix(RowMajor(np.ascontiguousarray(values)))
        other.tally = Tally()
        return other

    def columns(self, index: Array) -> "MemorySource | None":
        if not index.size:
            return self.with_values(np.empty((self.n_rows, 0)))
        n_params = index.size * (len(self.totals) if self.totals.size > 2 else 1)
        room = max(COPY_BYTES, _WITH_CURVATURE - _A_PAIR * n_params**2)
        if not (matrix := self.matrix.columns(index, self.threads, room)):
            return None
        narrow = self.with_matrix(matrix)
        narrow._numbers = index
        return narrow
