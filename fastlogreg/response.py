"""What a model knows of each row, besides X: its target, its weight and its offset.

The rows' targets, `labels`, take one of three forms:

- hard labels: an int32 class index a row;
- soft labels: float64 (rows, classes), whose rows sum to 1. A proportion y is the row (1 - y, y).
  Such a row has the loss of one row for each class, with its weight shared among them;
- several labels: bool (rows, labels), with a column for each binary problem.
"""

from typing import NamedTuple

import numpy as np

from fastlogreg.kernels.jit import ABSENT, Array, frozen


def is_soft(labels: Array) -> bool:
    return labels.dtype == np.float64


def is_multilabel(labels: Array) -> bool:
    return labels.dtype == np.bool_


def class_totals(labels: Array, weights: Array = ABSENT, n_classes: int = 0) -> Array:
    """The weight of each class. With several labels, that of each one's 0 and 1, as (labels, 2)."""
    if labels.ndim == 1:
        return np.bincount(labels, weights if weights.size else None, n_classes).astype(np.float64)
    weights = weights if weights.size else np.ones(len(labels))
    if is_soft(labels):
        return weights @ labels
    # Unlike a product, einsum makes no float64 copy of the labels.
    return np.column_stack([np.einsum("i,ik->k", weights, each) for each in (~labels, labels)])


def total_weight(totals: Array) -> float:
    """The weight of the rows that have these `class_totals`."""
    return float(sum((totals if totals.ndim == 1 else totals[0]).tolist()))


def keep_columns(
    labels: Array, weights: Array, kept: Array, multipliers: Array | None = None
) -> tuple[Array, Array]:
    """A matrix of labels with only the `kept` columns, and the weights that its rows then have.

    Each class's part of a soft row's weight is multiplied by that class's entry in `multipliers`.
    """
    if multipliers is None and kept.size == labels.shape[1]:
        return labels, weights
    labels = labels.take(kept, axis=1)
    if is_multilabel(labels):
        return labels, weights
    if multipliers is not None:
        labels *= multipliers[kept]
    sums = labels.sum(axis=1)
    labels /= np.where(sums > 0, sums, 1.0)[:, None]
    return labels, sums * weights if weights.size else sums


def expand(labels: Array) -> tuple[Array, Array, Array]:
    """Soft labels as hard ones: for each share above 0, its row, its class and its size."""
    rows, classes = np.nonzero(labels)
    return rows, classes.astype(np.int32), labels[rows, classes]


class Response(NamedTuple):
    """Read-only arrays of one entry a row. All but `labels` may be ABSENT, which is empty.

    In a sample, a row's weight is its own times its `inflation`, the inverse of its chance of
    being drawn, so that the sample stands for all the rows (Horvitz and Thompson, 1952).
    """

    labels: Array
    weights: Array
    offset: Array
    inflation: Array
    totals: Array  # as `class_totals` gives them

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
        return self.weights[rows] if self.weights.size else np.ones(len(self.labels[rows]))

    def reweighted(self, weights: Array, labels: Array | None = None) -> "Response":
        """The same rows with other weights and, if given, other labels."""
        labels = self.labels if labels is None else labels
        return Response.of(labels, class_totals(labels, weights), weights, self.offset)

    def unlabelled(self) -> "Response":
        """The same rows as of one class, for a pass that does not depend on the targets."""
        labels = frozen(np.zeros(len(self.labels), np.int32))
        return self._replace(labels=labels, totals=np.array([total_weight(self.totals)]))

    def against_rest(self, k: int) -> "Response":
        """The same rows, with class or label k as 1 and the others as 0."""
        if is_multilabel(self.labels):
            labels = self.labels[:, k].astype(np.int32)
            return self._replace(labels=frozen(labels), totals=self.totals[k])
        if is_soft(self.labels):
            labels = np.column_stack([1 - self.labels[:, k], self.labels[:, k]])
        else:
            labels = (self.labels == k).astype(np.int32)
        totals = np.array([np.delete(self.totals, k).sum(), self.totals[k]])
        return self._replace(labels=frozen(labels), totals=totals)

    def of_labels(self, columns: Array) -> "Response":
        """The same rows with only some of their several labels."""
        labels, _ = keep_columns(self.labels, self.weights, columns)
        return self._replace(labels=frozen(labels), totals=self.totals[columns])

    def shares(self, outcome: int) -> Array:
        """The part of each row's weight that counts towards `totals.flat[outcome]`."""
        if is_multilabel(self.labels):
            label, value = divmod(outcome, 2)
            return (self.labels[:, label] == value).astype(np.float64)
        if is_soft(self.labels):
            return self.labels[:, outcome]
        return (self.labels == outcome).astype(np.float64)

    def strata(self) -> tuple[Array, Array]:
        """A class for each row by which to stratify a sample, and the weight of each such class.

        It is the class to whose total the row adds most. With several labels, it is the rarest
        label that the row has, or one further class if it has none.
        """
        if self.labels.ndim == 1:
            return self.labels, self.totals
        if is_soft(self.labels):
            strata = (self.labels / np.where(self.totals > 0, self.totals, 1.0)).argmax(axis=1)
        else:
            by_rarity = self.labels.take(np.argsort(self.totals[:, 1]), axis=1)
            strata = np.where(by_rarity.any(axis=1), by_rarity.argmax(axis=1), len(self.totals))
        return frozen(strata.astype(np.int32)), class_totals(strata, self.weights)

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
        totals = class_totals(labels, weights, len(self.totals))
        return Response.of(labels, totals, weights, offset, inflation)

    def expanded(self) -> tuple[Array, "Response"]:
        """Soft labels as hard ones that have the same loss, and the row that each comes from."""
        if not is_soft(self.labels):
            return np.arange(len(self.labels)), self
        rows, classes, shares = expand(self.labels)
        offset = self.offset[rows] if self.offset.size else ABSENT
        return rows, Response.of(classes, self.totals, self.weights_of(rows) * shares, offset)
