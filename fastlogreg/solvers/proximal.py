"""Directions under L1 or bounds: proximal Newton (Lee, Sun and Saunders, 2014).

Each step minimises a quadratic model plus the penalty's nonsmooth part, on the Hessian's columns.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.cholesky import WEAK_PIVOT, factorise, of_root, to_unit_diagonal
from fastlogreg.solvers.hessian import Hessian
from fastlogreg.solvers.lasso import Lasso
from fastlogreg.solvers.line_search import Step
from fastlogreg.solvers.whitening import whiten


def best_shift(objective: Objective, point: Point) -> Point:
    """Shift each column's softmax coefficients alike, to where their penalty is least.

    The loss ignores such shifts, and beside a large loss the steps can hardly see them.
    """
    coef, n_scores = objective.coef(point.params), objective.loss.n_scores
    used = np.flatnonzero(coef.any(axis=1) & (objective.penalty.l1 > 0))
    coef, ridge, l1 = coef[used], objective.penalty.ridge[used], objective.penalty.l1[used]
    # The minimum is the median of the coefficients and the stationary points between them.
    imbalance = (n_scores - 2 * np.arange(n_scores + 1)) / n_scores
    stationary = np.outer(l1 / np.maximum(ridge, 1e-200 * l1), imbalance)
    stationary += np.where(ridge > 0, coef.mean(axis=1), 0.0)[:, None]
    params = point.params.copy()
    objective.coef(params)[used] -= np.median(np.hstack([coef, stationary]), axis=1)[:, None]
    shifted = objective.penalised(params, point.loss, point.loss_gradient)
    return shifted if shifted.value < point.value * (1 - 1e-14) else point


class _Block(NamedTuple):
    """The Hessian of the parameters `at` is matrix / outer(scale, scale)."""

    matrix: Array
    at: Array
    scale: Array


class ProximalNewton:
    """Minimises a quadratic model plus the L1 term. The model learns from each step by BFGS."""

    def __init__(
        self, objective: Objective, point: Point, hessian: Hessian, may_whiten: bool
    ) -> None:
        self._objective, self._hessian, columns = objective, hessian, hessian.plan.columns
        self._outside = np.ones(objective.source.n_features, bool)
        self._outside[columns] = False
        matrices, ridge = hessian.blocks(objective), objective.flat_penalty.ridge
        positions = objective.positions(columns).reshape(-1, len(matrices)).T
        least = hessian.least_diagonal(objective, point).reshape(-1, len(matrices))
        self._blocks = []
        for matrix, at, floor in zip(matrices, positions, least.T, strict=True):
            matrix = np.ascontiguousarray(matrix)
            np.fill_diagonal(matrix, np.maximum(matrix.diagonal() + ridge[at], floor))
            self._blocks.append(_Block(matrix, at, np.ones(at.size)))
        self._least = least.reshape(-1)[: columns.size * objective.loss.n_scores]
        self._roots: list[Array] = []
        self._may_whiten = may_whiten and columns.size > 0

    def as_formed(self, point: Point) -> "ProximalNewton":
        """The same, without what it has learnt."""
        other = ProximalNewton(self._objective, point, self._hessian, self._may_whiten)
        other._roots = self._roots
        return other

    @property
    def whitens(self) -> bool:
        """Whether its solves keep the curvature along nearly collinear columns."""
        return self._may_whiten or bool(self._roots)

    def _whiten(self) -> None:
        """Find roots of the blocks, in which weak directions keep their digits."""
        self._may_whiten, n_scores = False, self._objective.loss.n_scores
        least = self._least.reshape(-1, n_scores).min(axis=1)
        if whitening := whiten(self._objective, self._hessian, least):
            self._roots = whitening.roots(self._objective, self._hessian)

    def learn(self, before: Point, after: Point) -> None:
        for matrix, at, scale in self._blocks:
            moved = (after.params[at] - before.params[at]) / scale
            change, expected = (after.gradient[at] - before.gradient[at]) * scale, matrix @ moved
            found, assumed = float(moved @ change), float(moved @ expected)
            if found > 1e-3 * assumed > 1e-13 * before.value:
                both = np.stack([change, expected])
                matrix += (both.T / [found, -assumed]) @ both

    def step(self, point: Point, aim: float) -> Step:
        direction, slope, predicted = np.zeros(point.params.size), 0.0, 0.0
        slopes, loss, penalty = point.gradient, self._objective.loss, self._objective.flat_penalty
        if loss.couples_classes:  # the loss's slopes sum to 0 over classes, but for rounding
            drift = point.loss_gradient.reshape(-1, loss.n_scores).mean(axis=1)
            slopes = slopes - np.repeat(drift, loss.n_scores)
        for k, (matrix, at, scale) in enumerate(self._blocks):
            if not at.size:
                continue
            scale *= to_unit_diagonal(matrix, 1e-290)
            params, bounds = point.params[at], penalty.bounds(at)
            lasso = Lasso(
                params / scale,
                slopes[at] * scale,
                penalty.l1[at] * scale,
                bounds / scale if bounds.size else bounds,
            )
            target, model, least = lasso.solve(matrix, aim)
            if least < WEAK_PIVOT and self._may_whiten:
                self._whiten()
            if least < WEAK_PIVOT and self._roots:
                target, model = lasso.refine(self._roots[k] * scale, target)
            move, growth = target - lasso.start, lasso.growth(target)
            # A parameter that ends at a kink must do so exactly, in its own units too.
            moves = np.where(target == 0, -params, move * scale)
            for bound, scaled in zip(bounds, lasso.bounds, strict=True) if bounds.size else ():
                moves = np.where(target == scaled, bound - params, moves)
            direction[at] = moves
            slope += float(lasso.gradient @ move) + growth
            predicted -= float((lasso.gradient + model) @ move) / 2 + growth
        # A step factors each block; with roots, it also updates a QR factor at each pivot.
        cost = sum(block.at.size**3 for block in self._blocks) * (50 if self._roots else 1)
        return Step(direction, slope, abs(predicted), newton=True, cost=cost)

    def among(self, free: Array) -> Callable[[Array], Array]:
        """A solve with the Hessian of the parameters that are marked free."""
        factors = []
        for k, (matrix, at, scale) in enumerate(self._blocks):
            kept = np.flatnonzero(free[at])
            factor = factorise(matrix[kept][:, kept])
            factor = factor._replace(scale=factor.scale * scale[kept])
            if factor.least_pivot < WEAK_PIVOT and self._may_whiten:
                self._whiten()
            if factor.least_pivot < WEAK_PIVOT and self._roots:
                factor = of_root(self._roots[k][:, kept])
            factors.append((at[kept], factor))

        def solve(gradient: Array) -> Array:
            step = np.zeros(gradient.size)
            for at, factor in factors:
                step[at] = factor.solve(gradient[at])
            return step

        return solve

    def outside_gain(self, point: Point) -> float:
        """About what F would gain from the columns that the Hessian leaves out."""
        objective = self._objective
        if not self._outside.any():
            return 0.0
        violations = objective.flat_penalty.subgradient(point.params, point.gradient)
        excess = objective.by_column(np.abs(violations))
        moments = objective.survey.moments
        violating = self._outside & (excess > 0) & (moments.max_abs > 0)
        curvature = moments.squares[violating] / moments.weight * point.loss / 3
        return float((excess[violating] ** 2 / curvature).sum() / 2)
