"""What a model knows of each row, besides X: its label, its weight and its offset."""

from typing import NamedTuple

import numpy as np

from fastlogreg.kernels.jit import ABSENT, Array, frozen


class Response(NamedTuple):
    """Read-only arrays of one value a row. All but `labels` may be ABSENT, which is empty.

    In a sample, a row's weight is its own times its `inflation`, the inverse of its chance of
    being drawn, so that the sample stands for all the rows (Horvitz and Thompson, 1952).
    """

    labels: Array  # int32 class indices
    weights: Array
    offset: Array
    inflation: Array
    totals: Array  # the weight of each class

    @classmethod
    def of(
        cls,
        labels: Array,
        totals: Array,
        weights: Array = ABSENT,
        offset: Array = ABSENT,
        inflation: Array = ABSENT,
    ) -> "Response":
        return cls(frozen(labels), frozen(weights), frozen(offset), frozen(inflation), totals)

    def weights_of(self, rows: slice | Array = slice(None)) -> Array:
        """The weights of some rows, which are 1 if none were given."""
        return self.weights[rows] if self.weights.size else np.ones(self.labels[rows].size)

    def reweighted(self, weights: Array, labels: Array | None = None) -> "Response":
        """The same rows with other weights and, if given, other class indices."""
        labels = self.labels if labels is None else labels
        totals = np.bincount(labels, weights if weights.size else None).astype(np.float64)
        return Response.of(labels, totals, weights, self.offset)

    def against_rest(self, k: int) -> "Response":
        """The same rows, with class k as 1 and the others as 0."""
        totals = np.array([np.delete(self.totals, k).sum(), self.totals[k]])
        return self._replace(labels=frozen((self.labels == k).astype(np.int32)), totals=totals)

    def sliced(self, rows: slice) -> "Response":
        """A view of a range of rows, as one part of a sum over all: `totals` stay as they are."""
        labels, weights, offset, inflation = (values[rows] for values in self[:-1])
        return Response(labels, weights, offset, inflation, self.totals)

    def take(self, rows: Array, weights: Array | None = None) -> "Response":
        """A copy of some rows, with their own weights or, as a sample, with inflated ones."""
        labels, own = self.labels[rows], self.weights_of(rows)
        inflation = self.inflation[rows] if self.inflation.size else ABSENT
        if weights is None:
            weights = own
        else:
            inflation = weights / own * (inflation if inflation.size else 1.0)
        offset = self.offset[rows] if self.offset.size else ABSENT
        totals = np.bincount(labels, weights, self.totals.size)
        return Response.of(labels, totals, weights, offset, inflation)
