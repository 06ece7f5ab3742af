"""A preconditioner for when the Hessian is too costly: a diagonal plus a few leading directions.

The directions are a randomised Nystrom approximation (Frangella, Tropp and Udell, 2023) of the
columns' covariance, weighted by curvature. All classes share it, each scaled by its own total.
"""

import copy
from collections.abc import Callable

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.losses import Quadratic
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers import costs
from fastlogreg.solvers.hessian import least_curvatures, pulled_to_zero
from fastlogreg.sources import Rows

_MAX_VALUES = 2_000_000  # in the directions, and in the sample from which they are found
_MIN_RANK = 8  # fewer directions do not repay their pass
_ROWS_PER_DIRECTION = 24  # in that sample
_DIAGONAL_SHARE = 0.04  # of a column's variance, where the rest would mislead: see its two uses
_NEARLY_FITTED = 0.3  # of the null loss: below this, few rows have any curvature


class LowRank:
    """(class curvature) x (diagonal + V V') + ridge, with the intercepts eliminated exactly."""

    def __init__(
        self, objective: Objective, point: Point, rows: Rows, budget: float, damping: float
    ) -> None:
        self._objective, loss, penalty = objective, objective.loss, objective.penalty
        mostly_zero = rows.density < costs.MOSTLY_ZERO
        weighted, totals = rows.curvature_weighted(
            loss.damped(damping), *objective.unpack(point.params)
        )
        weight, sums, squares, self.max_abs = weighted.moments(objective.centre)
        self._mean = sums / weight if objective.fit_intercept else np.zeros(sums.size)
        variance = np.maximum(squares - sums * self._mean, 1e-14 * squares)
        self._shares = totals / weight if totals.size == loss.n_scores else np.ones(1)
        rowless = loss.rowless(point.params[objective.n_coef :], objective.source.totals)
        self._cuts = rowless and np.linalg.inv(np.diag(totals) + rowless[2])
        self._totals, self.cost = totals, 2 * objective.pass_cost
        # Under L1, directions do not pay on words, nor where each class uses columns of its own.
        self._leading = None
        if penalty.smooth or not (mostly_zero or loss.n_scores > 1):
            # Beyond the first few, further directions gain little.
            share = max(budget / 5, min(budget, self.cost + costs.MILLISECOND))
            self._leading = self._directions(weighted, variance, share)
        if self._leading is not None:  # under L1 some variance stays, as no ridge may bound a step
            left = variance - np.einsum("jr,jr->j", self._leading, self._leading)
            variance = np.maximum(left, (1e-12 if penalty.smooth else _DIAGONAL_SHARE) * variance)
        # Most directions then have the ridge's curvature alone, and a diagonal would spread them.
        nearly_fitted = point.loss < _NEARLY_FITTED * objective.null[1]
        if mostly_zero and nearly_fitted and penalty.smooth and penalty.ridge.all():
            variance = _DIAGONAL_SHARE * variance
        diagonal = variance[:, None] * self._shares + penalty.ridge[:, None]
        varies = (self.max_abs > 0) | pulled_to_zero(objective, point)
        if self._leading is None:
            least = objective.coef(least_curvatures(objective, point))
            self._inverse = varies[:, None] / np.maximum(diagonal, least)
            return
        # Each class's diagonal is taken as a multiple of the mean one.
        mean = diagonal.mean(axis=1) + 1e-290
        self._multiples = np.exp(np.log((diagonal + 1e-290) / mean[:, None]).mean(axis=0))
        self._inverse = (varies / mean)[:, None] / self._multiples
        self._invert(self._leading)

    @property
    def has_directions(self) -> bool:
        return self._leading is not None

    def _invert(self, leading: Array) -> None:
        """Woodbury's identity."""
        shares, multiples = self._shares, self._multiples
        scaled = leading * (self._inverse[:, :1] * multiples[0])
        values, vectors = np.linalg.eigh(leading.T @ scaled)
        self._rotated = scaled @ vectors
        self._shrink = shares / (multiples * (multiples + shares * np.maximum(values, 0)[:, None]))

    def _directions(self, weighted: Rows, variance: Array, budget: float) -> Array | None:
        """V, such that V V' is most of the covariance: the rows themselves, or a sketch."""
        objective, n_rows, width = self._objective, weighted.n_rows, weighted.n_features

        def n_sampled(rank: int) -> int:
            wanted = min(_ROWS_PER_DIRECTION * rank, _MAX_VALUES // width)
            pays = weighted.density >= costs.MOSTLY_ZERO and 2 * rank <= wanted <= n_rows / 2
            return wanted if pays else n_rows

        def cost(rank: int) -> float:
            return costs.sketch(objective, weighted, n_sampled(rank), rank)

        rank, fewest = min(width, n_rows, _MAX_VALUES // max(width, 1)), min(_MIN_RANK, n_rows)
        while rank >= fewest and cost(rank) > budget:
            rank = rank * 3 // 4
        if rank < fewest:
            return None
        self.cost += cost(rank)
        mean = objective.centre + self._mean
        if rank == n_rows:
            return (weighted.values() - mean).T * np.sqrt(weighted.response.weights)
        if n_sampled(rank) < n_rows:
            weighted = weighted.sample(n_sampled(rank))
        cumulative = np.cumsum(weighted.response.weights)
        quantiles = (np.arange(rank) + 0.5) / rank * cumulative[-1]
        rows = np.unique(np.searchsorted(cumulative, quantiles))
        scale = variance + objective.penalty.ridge
        probes = ((weighted.values(rows) - mean) * ((scale > 0) / (scale + 1e-290))).T
        _, images, slopes = weighted.evaluate(Quadratic(rows.size), probes, -mean @ probes)
        images = images - mean[:, None] * slopes
        values, vectors = np.linalg.eigh(probes.T @ images)
        kept = values > 1e-10 * values[-1]
        return images @ (vectors[:, kept] / np.sqrt(values[kept])) if kept.any() else None

    def among(self, free: Array) -> Callable[[Array], Array]:
        """`solve` for the parameters that are marked free, with the others held still."""
        other = copy.copy(self)
        other._inverse = self._inverse * self._objective.coef(free)
        if self._leading is not None:  # the classes then have the same free columns
            other._invert(self._leading)
        return other.solve

    def multiply(self, move: Array) -> Array:
        """V V' times a move of one score's parameters."""
        assert self._leading is not None
        change, n_coef = np.zeros(move.size), self._objective.n_coef
        change[:n_coef] = self._leading @ (move[:n_coef] @ self._leading)
        return change

    def step_sizes(self) -> Array:
        """The inverse of the diagonal alone."""
        n_intercepts = self._objective.size - self._objective.n_coef
        return np.concatenate([self._inverse.ravel(), 1 / self._totals[:n_intercepts]])

    def recentre(self, step: Array, change: Array) -> None:
        """Move a step's intercepts so that a change to its coefficients shifts no mean score."""
        if self._objective.fit_intercept:
            step[self._objective.n_coef :] -= self._mean @ self._objective.coef(change)

    def solve(self, gradient: Array) -> Array:
        objective, step = self._objective, np.empty_like(gradient)
        coef, slopes = objective.coef(gradient), gradient[objective.n_coef :]
        moves, shifts = objective.coef(step), step[objective.n_coef :]
        if slopes.size:
            total = slopes if self._cuts is None else slopes.sum()
            coef = np.subtract(coef, np.multiply(self._mean[:, None], total, out=moves), out=moves)
            shifts[:] = slopes / self._totals if self._cuts is None else self._cuts @ slopes
        along = None if self._leading is None else self._shrink * (self._rotated.T @ coef)
        np.multiply(coef, self._inverse, out=moves)
        if along is not None:
            moves -= self._rotated @ along
        if objective.loss.couples_classes and objective.penalty.smooth:
            moves -= (moves @ np.full(moves.shape[1], 1 / moves.shape[1]))[:, None]
        self.recentre(step, step)
        return step
