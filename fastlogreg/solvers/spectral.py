"""A preconditioner for when the Hessian is too large: a diagonal plus a few strong directions.

All classes share one covariance of the columns, each scaled by its own total curvature.
"""

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.losses import Quadratic
from fastlogreg.objective import Objective, Point
from fastlogreg.sources import MemorySource

_MAX_VALUES = 2_000_000  # in the matrix of directions, of which a few are alive at once
# Below this share of the null loss, few sparse rows have any curvature, and most directions have
# the penalty's alone. A full diagonal would spread those apart, so it is made fainter.
_NEARLY_FITTED, _FAINTER = 0.3, 0.05
_LEAST_RANK = 8  # fewer directions do not repay their pass
_ROWS_A_DIRECTION = 24  # in the sample from which dense directions are found
_SAMPLE_VALUES = 3_000_000  # and its greatest size


class Spectral:
    """(class curvature) x (diagonal + V V') + penalty, with the intercepts eliminated exactly."""

    whole = False

    def __init__(
        self, objective: Objective, point: Point, source: MemorySource, allowance: float
    ) -> None:
        self._objective, loss, ridge = objective, objective.loss, objective.penalty.ridge
        curved, totals = source.curved(loss, *objective.unpack(point.params))
        weight, sums, squares, self.reach = curved.moments(objective.centre)
        self._mean = sums / weight * objective.fit_intercept
        variance = np.maximum(squares - sums * self._mean, 1e-14 * squares)
        shares = totals / weight if totals.size == loss.n_scores else np.ones(1)
        rowless = loss.rowless(point.params[objective.n_coef :], objective.source.totals)
        self._cuts = rowless and np.linalg.inv(np.diag(totals) + rowless[2])
        self._totals = totals
        self.cost = 2 * objective.pass_cost
        live = (self.reach > 0) | objective.coef(point.params).any(axis=1)
        strong = None if objective.has_l1 else self._directions(curved, variance, allowance)
        if strong is not None:
            variance = np.maximum(
                variance - np.einsum("jr,jr->j", strong, strong), 1e-12 * variance
            )
        # A column whose rows have lost all curvature must not take an endless step.
        least = np.abs(objective.coef(point.gradient)) * (1e-6 * self.reach[:, None]) + 1e-290
        ridged = source.sparse and ridge.all() and not objective.has_l1
        if ridged and point.loss < _NEARLY_FITTED * objective.null[1]:
            variance = _FAINTER * variance
        diagonal = variance[:, None] * shares + ridge[:, None]
        if strong is None:
            self._inverse, self._strong = live[:, None] / np.maximum(diagonal, least), None
            return
        # Woodbury's identity, with each class's diagonal taken as a multiple of the mean one.
        mean = diagonal.mean(axis=1) + 1e-290
        multiples = np.exp(np.log((diagonal + 1e-290) / mean[:, None]).mean(axis=0))
        root = live / np.sqrt(mean)
        strong *= root[:, None]
        values, vectors = np.linalg.eigh(strong.T @ strong)
        self._strong = (strong @ vectors) * root[:, None]
        self._shrink = shares / (multiples * (multiples + shares * np.maximum(values, 0)[:, None]))
        self._inverse = root[:, None] ** 2 / multiples

    def _directions(self, curved: MemorySource, variance: Array, allowance: float) -> Array | None:
        """V, such that V V' is most of the covariance: the rows themselves, or a Nystrom sketch."""
        objective, (n_rows, width) = self._objective, curved.matrix.shape
        per_row = curved.n_entries / n_rows * (8 if curved.sparse else 2.5)

        def sampled(rank: int) -> int:
            wanted = min(
                _ROWS_A_DIRECTION * rank, int(_SAMPLE_VALUES * n_rows / (curved.n_entries + 1))
            )
            return n_rows if curved.sparse or 2 * wanted > n_rows or wanted < 2 * rank else wanted

        def cost(rank: int) -> float:
            using = width * (12 * rank + 600 * objective.loss.n_scores)
            return rank * (sampled(rank) * per_row + using + 30 * rank**2)

        rank = min(width, n_rows, _MAX_VALUES // max(width, 1))
        while rank >= min(_LEAST_RANK, n_rows) and cost(rank) > allowance:
            rank = rank * 3 // 4
        if rank < min(_LEAST_RANK, n_rows):
            return None
        self.cost += cost(rank)
        mean = objective.centre + self._mean
        if rank == n_rows:
            return (curved.matrix.dense(np.arange(rank)) - mean).T * np.sqrt(curved.weights)
        if sampled(rank) < n_rows:
            curved = curved.sample(sampled(rank))
        spread = np.cumsum(curved.weights)
        rows = np.unique(np.searchsorted(spread, (np.arange(rank) + 0.5) / rank * spread[-1]))
        scale = variance + objective.penalty.ridge
        probes = ((curved.matrix.dense(rows) - mean) * ((scale > 0) / (scale + 1e-290))).T
        _, images, slopes = curved.evaluate(Quadratic(rows.size), probes, -mean @ probes)
        images = images - mean[:, None] * slopes
        values, vectors = np.linalg.eigh(probes.T @ images)
        kept = values > 1e-10 * values[-1]
        return images @ (vectors[:, kept] / np.sqrt(values[kept])) if kept.any() else None

    def solve(self, gradient: Array, free: Array | None = None) -> Array:
        """`free` marks the parameters that may move."""
        objective, step = self._objective, np.empty_like(gradient)
        coef, slopes = objective.coef(gradient), gradient[objective.n_coef :]
        if slopes.size:
            coef = coef - self._mean[:, None] * (slopes if self._cuts is None else slopes.sum())
        moves = np.multiply(coef, self._inverse, out=objective.coef(step))
        if self._strong is not None:
            moves -= self._strong @ (self._shrink * (self._strong.T @ coef))
        if free is not None:
            moves *= objective.coef(free)
        elif objective.loss.couples_classes:
            moves -= (moves @ np.full(moves.shape[1], 1 / moves.shape[1]))[:, None]
        if slopes.size:
            alone = slopes / self._totals if self._cuts is None else self._cuts @ slopes
            step[objective.n_coef :] = alone - self._mean @ moves
        return step
