"""A preconditioner for when the Hessian is too large: a diagonal plus a few strong directions.

All classes share one covariance of the columns, each scaled by its own total curvature.
"""

import copy
from collections.abc import Callable

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.losses import Quadratic
from fastlogreg.objective import Objective, Point
from fastlogreg.sources import MemorySource

_MAX_VALUES = 2_000_000  # in the matrix of directions, of which a few are alive at once
# Below this share of the null loss, few sparse rows have any curvature, and most directions have
# the penalty's alone. A full diagonal would spread those apart, so it is made fainter.
_NEARLY_FITTED, _FAINTER = 0.3, 0.05
_EVEN = 0.3  # of the curvature under L1 is spread over all rows: fitted ones may regain theirs
_LEFT = 0.03  # of a variance stays on the diagonal under L1, where no ridge may bound a step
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
        curved, totals = source.curved(
            loss, *objective.unpack(point.params), _EVEN * objective.has_l1
        )
        weight, sums, squares, self.reach = curved.moments(objective.centre)
        self._mean = sums / weight * objective.fit_intercept
        variance = np.maximum(squares - sums * self._mean, 1e-14 * squares)
        shares = totals / weight if totals.size == loss.n_scores else np.ones(1)
        rowless = loss.rowless(point.params[objective.n_coef :], objective.source.totals)
        self._cuts = rowless and np.linalg.inv(np.diag(totals) + rowless[2])
        self._totals = totals
        self.cost = 2 * objective.pass_cost
        live = (self.reach > 0) | objective.coef(point.params).any(axis=1)
        # Under L1 they do not pay on words, nor where each class uses columns of its own.
        plain = objective.has_l1 and (source.sparse or loss.n_scores > 1)
        strong = None if plain else self._directions(curved, variance, allowance)
        if strong is not None:
            left = _LEFT if objective.has_l1 else 1e-12
            variance = np.maximum(variance - np.einsum("jr,jr->j", strong, strong), left * variance)
        # A column whose rows have lost all curvature must not take an endless step.
        least = np.abs(objective.coef(point.gradient)) * (1e-6 * self.reach[:, None]) + 1e-290
        ridged = source.sparse and ridge.all() and not objective.has_l1
        if ridged and point.loss < _NEARLY_FITTED * objective.null[1]:
            variance = _FAINTER * variance
        diagonal = variance[:, None] * shares + ridge[:, None]
        self._strong, self._shares, self.has_directions = strong, shares, strong is not None
        if strong is None:
            self._inverse = live[:, None] / np.maximum(diagonal, least)
            return
        # Each class's diagonal is taken as a multiple of the mean one.
        mean = diagonal.mean(axis=1) + 1e-290
        self._multiples = np.exp(np.log((diagonal + 1e-290) / mean[:, None]).mean(axis=0))
        self._inverse = (live / mean)[:, None] / self._multiples
        self._invert(strong)

    def _invert(self, strong: Array) -> None:
        """Woodbury's identity."""
        shares, multiples = self._shares, self._multiples
        scaled = strong * (self._inverse[:, :1] * multiples[0])
        values, vectors = np.linalg.eigh(strong.T @ scaled)
        self._turned = scaled @ vectors
        self._shrink = shares / (multiples * (multiples + shares * np.maximum(values, 0)[:, None]))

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

    def among(self, free: Array) -> Callable[[Array], Array]:
        """`solve` for the parameters that are marked free, with the others held still."""
        other = copy.copy(self)
        other._inverse = self._inverse * self._objective.coef(free)
        if self._strong is not None:  # there is then one score
            other._invert(self._strong)
        return other.solve

    def push(self, move: Array) -> Array | None:
        """How a move changes the gradient through the strong directions, if there are any."""
        if self._strong is None:
            return None
        change, n_coef = np.zeros(move.size), self._objective.n_coef
        change[:n_coef] = self._strong @ (move[:n_coef] @ self._strong)
        return change

    def singly(self, gradient: Array) -> Array:
        """`solve` on the diagonal alone, which keeps the sign of each slope."""
        objective = self._objective
        moves = (objective.coef(gradient) * self._inverse).ravel()
        shifts = gradient[objective.n_coef :] / self._totals[: objective.size - objective.n_coef]
        return np.concatenate([moves, shifts])

    def balance(self, step: Array, change: Array) -> None:
        """Move a vector's intercepts so that a change to its coefficients shifts no mean score."""
        if self._objective.fit_intercept:
            step[self._objective.n_coef :] -= self._mean @ self._objective.coef(change)

    def solve(self, gradient: Array) -> Array:
        objective, step = self._objective, np.empty_like(gradient)
        coef, slopes = objective.coef(gradient), gradient[objective.n_coef :]
        moves, shifts = objective.coef(step), step[objective.n_coef :]
        if slopes.size:
            pull = slopes if self._cuts is None else slopes.sum()
            coef = np.subtract(coef, np.multiply(self._mean[:, None], pull, out=moves), out=moves)
            shifts[:] = slopes / self._totals if self._cuts is None else self._cuts @ slopes
        along = None if self._strong is None else self._shrink * (self._turned.T @ coef)
        np.multiply(coef, self._inverse, out=moves)
        if along is not None:
            moves -= self._turned @ along
        if objective.loss.couples_classes and not objective.has_l1:
            moves -= (moves @ np.full(moves.shape[1], 1 / moves.shape[1]))[:, None]
        self.balance(step, step)
        return step
