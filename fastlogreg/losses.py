"""Each loss, as the layers above the kernels see it.

Coefficients are (features, n_scores) and there are `n_intercepts` intercepts. Curvature is always
a few Gram matrices of [X, 1]: a loss says how to weight the rows of each, and how to assemble them.
"""

import copy
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.special import softmax, xlogy

from fastlogreg.kernels import hessian_product
from fastlogreg.kernels import losses as tiles
from fastlogreg.kernels.jit import Array

# Takes a link and the intercepts, and gives the predictions of some rows as (scores, rows).
Predict = Callable[[int, Array], Array]


class Loss:
    """The binary loss on `n_scores` columns; the other losses override what differs."""

    tile: Any
    form: Any = hessian_product.Independent()
    couples_classes = False  # whether the classes' coefficients share a Hessian
    damping = 0.0

    def __init__(self, n_classes: int, one_vs_rest: bool = False) -> None:
        self.n_classes = n_classes
        self.n_scores = self.n_intercepts = n_classes if one_vs_rest else 1
        self.tile = tiles.Binary(0 if one_vs_rest else 1)

    def damped(self, damping: float) -> Self:
        """The same loss, whose Gram matrices add damping / (1 + |z|)**2 for each margin z.

        A row that is fitted well has no curvature to warn a step that its margin is about to change
        sign. This term is a log barrier's, and so keeps a step from changing any margin by much of
        itself, as in affine scaling (Dikin, 1967).
        """
        other = copy.copy(self)
        other.damping = damping
        return other

    def _barrier(self, margins: Array) -> Array:
        return self.damping / (1 + np.abs(margins)) ** 2

    def null(self, totals: Array) -> tuple[Array, float]:
        """The best intercepts alone, and their loss, from each class's total weight."""
        each = totals.tolist()
        odds, value = [], 0.0
        for one in each[-self.n_scores :]:
            rest = math.fsum([*each, -one])  # exactly, or a class that dwarfs them would leave none
            odds.append(math.log(one / rest))
            value += one * math.log1p(rest / one) + rest * math.log1p(one / rest)
        return np.array(odds), value

    def at_zero(self, totals: Array) -> float:
        """The loss when every score is 0."""
        return float(totals.sum() * self.n_scores * np.log(2))

    def rowless(self, intercept: Array, totals: Array) -> tuple[float, Array, Array] | None:
        """The value, gradient and Hessian of any term in the intercepts alone."""
        return None

    def rowless_measures(
        self, intercept: Array, anchor: Array, shift: Array, totals: Array
    ) -> tuple[float, float]:
        """That term's part in the two measures of `kernels.hessian_product`."""
        return 0.0, 0.0

    def n_grams(self, coupled: bool) -> int:
        """Without `coupled`, curvature between classes is left out."""
        return self.n_intercepts

    def curvatures(self, predict: Predict, intercept: Array, labels: Array, coupled: bool) -> Array:
        """The weight of each row in each Gram matrix."""
        weights = predict(tiles.VARIANCE, intercept)
        return weights + self._barrier(predict(tiles.SCORE, intercept)) if self.damping else weights

    def hessians(self, grams: Array, coupled: bool) -> Array:
        """The Hessian's diagonal blocks: one in all, or one a class. Each has intercepts last."""
        return grams.copy()


class MultiLabel(Loss):
    """The sum of a binary loss for each label. Its `totals` have a row for each label."""

    def __init__(self, n_labels: int) -> None:
        super().__init__(n_labels, one_vs_rest=True)
        self.n_classes = 2

    def null(self, totals: Array) -> tuple[Array, float]:
        intercepts, values = zip(*map(Loss(2).null, totals), strict=True)
        return np.concatenate(intercepts), math.fsum(values)

    def at_zero(self, totals: Array) -> float:
        return Loss(2).at_zero(totals)


class Softmax(Loss):
    """Its Hessian is a sum over pairs of classes, which never cancels as p - p**2 would."""

    form = hessian_product.Coupled()
    couples_classes = True

    def __init__(self, n_classes: int) -> None:
        self.n_classes = self.n_scores = self.n_intercepts = n_classes
        self.tile = tiles.Softmax(n_classes)

    def null(self, totals: Array) -> tuple[Array, float]:
        logs = np.log(totals)
        return logs - logs.mean(), float(-xlogy(totals, totals / totals.sum()).sum())

    def at_zero(self, totals: Array) -> float:
        return float(totals.sum() * np.log(self.n_classes))

    def n_grams(self, coupled: bool) -> int:
        return self.n_classes * (self.n_classes - 1) // 2 if coupled else self.n_classes

    def curvatures(self, predict: Predict, intercept: Array, labels: Array, coupled: bool) -> Array:
        if self.damping:
            scores = predict(tiles.SCORE, intercept)
            margins = scores.max(axis=0) - scores
            p = softmax(scores, axis=0) + np.where(margins > 0, self._barrier(margins), 0.0)
        else:
            p = predict(tiles.SOFTMAX, intercept)
        if not coupled:
            p *= (p.sum(axis=0) if self.damping else 1.0) * (1 + 4e-16) - p
            return p
        pairs, start = np.empty((self.n_grams(True), p.shape[1])), 0
        for k in range(1, self.n_classes):
            np.multiply(p[:k], p[k], out=pairs[start : start + k])
            start += k
        return pairs

    def hessians(self, grams: Array, coupled: bool) -> Array:
        if not coupled:
            return grams.copy()
        n, width = self.n_classes, grams.shape[1]
        hessian, each = np.zeros((width, n, width, n)), np.arange(n)
        later, earlier = np.nonzero(each[:, None] > each)
        hessian[:, later, :, earlier] = hessian[:, earlier, :, later] = -grams
        hessian[:, each, :, each] = -np.moveaxis(hessian.sum(axis=1), 2, 0)
        return hessian.reshape(1, width * n, width * n)


class Ordinal(Loss):
    """Proportional odds. The intercepts are the thresholds negated, so they must decrease."""

    form = hessian_product.TwoCuts()

    def __init__(self, n_classes: int) -> None:
        self.n_classes, self.n_scores, self.n_intercepts = n_classes, 1, n_classes - 1
        self.tile = tiles.Ordinal(n_classes - 1)
        self._spacing = -np.diff(np.eye(n_classes - 1), axis=0)  # from the intercepts to their gaps

    def null(self, totals: Array) -> tuple[Array, float]:
        above, below = np.cumsum(totals[::-1])[-2::-1], np.cumsum(totals)[:-1]
        return np.log(above / below), float(-xlogy(totals, totals / totals.sum()).sum())

    def rowless(self, intercept: Array, totals: Array) -> tuple[float, Array, Array]:
        """-log(1 - exp(-gap)) for each row of a class between two cuts; infinite if they cross."""
        spacing, inner = self._spacing, totals[1:-1]
        gaps = spacing @ intercept
        if not gaps.min(initial=1.0) > 0:
            return np.inf, np.zeros(intercept.size), np.eye(intercept.size)
        odds = np.exp(-gaps) / -np.expm1(-gaps)
        hessian = (spacing.T * (inner * odds * (1 + odds))) @ spacing
        return float(inner @ np.log1p(odds)), -(inner * odds) @ spacing, hessian

    def rowless_measures(
        self, intercept: Array, anchor: Array, shift: Array, totals: Array
    ) -> tuple[float, float]:
        """The dual variable t = 1 / (exp(gap) - 1) changes by t (1 + t) for each unit of gap."""
        gaps = -np.diff([intercept, anchor])
        here, there = np.exp(-gaps) / -np.expm1(-gaps)
        change = np.abs(np.diff(shift)) * there * (1 + there)
        relative = change / (here + 1e-300)
        return float(totals[1:-1] @ (relative * change / (1 + here))), float(
            relative.max(initial=0)
        )

    def curvatures(self, predict: Predict, intercept: Array, labels: Array, coupled: bool) -> Array:
        scores = predict(tiles.SCORE, np.zeros(1))[0]
        weights = np.zeros((intercept.size, scores.size))
        for cut, shift in enumerate(intercept):
            rows = np.flatnonzero((labels == cut) | (labels == cut + 1))
            small = np.exp(-np.abs(scores[rows] + shift))
            weights[cut, rows] = small / (1 + small) ** 2
            if self.damping:
                weights[cut, rows] += self._barrier(scores[rows] + shift)
        return weights

    def hessians(self, grams: Array, coupled: bool) -> Array:
        border = grams[:, -1, :-1]
        top = np.hstack([grams[:, :-1, :-1].sum(axis=0), border.T])
        return np.vstack([top, np.hstack([border, np.diag(grams[:, -1, -1])])])[None]


class Rivals(Loss):
    """Several binary models of the same labels, which share a pass."""

    def __init__(self, n_models: int) -> None:
        self.n_scores, self.n_intercepts, self.tile = n_models, 2 * n_models, tiles.Rivals(n_models)


class Quadratic(Loss):
    """Half the squared score: its gradient multiplies by X'WX, and its Gram matrix is X'WX."""

    def __init__(self, n_scores: int = 1) -> None:
        self.n_scores = self.n_intercepts = n_scores
        self.tile = tiles.Quadratic(n_scores)

    def curvatures(self, predict: Predict, intercept: Array, labels: Array, coupled: bool) -> Array:
        return np.ones((1, len(labels)))
