"""Directions under L1: proximal Newton (Lee, Sun and Saunders, 2014).

The step d minimises g'd + d'Hd / 2 + sum(l1 * |b + d|), on the Hessian's columns. Coordinate
descent finds most of the support, and an active set finishes exactly.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.lasso import pivot, sweep
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers import costs
from fastlogreg.solvers.cholesky import WEAK_PIVOT, factorise, of_root, to_unit_diagonal
from fastlogreg.solvers.hessian import Hessian, least_diagonal
from fastlogreg.solvers.line_search import Step
from fastlogreg.solvers.whitening import whiten

_MAX_SWEEPS = 40  # of coordinate descent, and calls of the active set, after which a step stands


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


def _lasso(
    hessian: Array, l1: Array, start: Array, gradient: Array, aim: float
) -> tuple[Array, Array, float]:
    """The subproblem, for a unit diagonal: its minimum, the slope there, and the least pivot."""
    target, slope, size = start.copy(), gradient.copy(), start.size
    sweep(hessian, l1, target, slope, _MAX_SWEEPS, 1e-6 * aim)
    factor, spare = np.empty((size, size)), np.empty(size)
    n_pivots = min(10 + int(10 * costs.MILLISECOND / size**2), 10 * size)  # so that Ctrl-C is seen
    for _ in range(_MAX_SWEEPS):
        signs = np.where(l1 == 0, 1.0, np.sign(target))
        order, used = np.argsort(signs == 0, kind="stable"), int(np.count_nonzero(signs))
        if used:
            support = order[:used]
            factor[:used, :used] = factorise(hessian[support][:, support]).lower.T
        if least := pivot(hessian, l1, target, slope, order, used, factor, signs, spare, n_pivots):
            break
    return target, slope, least


def _lasso_by_qr(
    root: Array, l1: Array, start: Array, gradient: Array, target: Array
) -> tuple[Array, Array]:
    """The active set again from `target`, on a root of a Hessian that is too nearly singular."""
    target, signs = target.copy(), np.where(l1 == 0, 1.0, np.sign(target))

    def slope() -> Array:
        return gradient + (root @ (target - start)) @ root

    for _ in range(_MAX_SWEEPS):
        support = np.flatnonzero(signs)
        move = -of_root(root[:, support]).solve((slope() + l1 * signs)[support])
        shrinks = (l1[support] > 0) & (move * signs[support] < 0)
        lengths = np.where(shrinks, -target[support] / move, np.inf)
        target[support] += lengths.min(initial=1.0) * move
        if lengths.min(initial=1.0) < 1:
            blocking = support[lengths.argmin()]
            target[blocking] = signs[blocking] = 0.0
            if lengths.min() == 0:  # it was let in by rounding
                break
            continue
        excess = np.where(signs == 0, np.abs(slope()) - l1, 0.0)
        if excess.max() <= 0:
            break
        signs[excess.argmax()] = -np.sign(slope()[excess.argmax()])
    return target, slope()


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
        least = least_diagonal(objective, point, columns).reshape(-1, len(matrices))
        self._blocks = []
        for matrix, at, floor in zip(matrices, positions, least.T, strict=True):
            matrix = np.ascontiguousarray(matrix)
            np.fill_diagonal(matrix, np.maximum(matrix.diagonal() + ridge[at], floor))
            self._blocks.append(_Block(matrix, at, np.ones(at.size)))
        self._least = least.reshape(-1)[: columns.size * objective.loss.n_scores]
        self._roots: list[Array] = []
        self._may_whiten = may_whiten and columns.size > 0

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
        slopes, loss = point.gradient, self._objective.loss
        if loss.couples_classes:  # the loss's slopes sum to 0 over classes, but for rounding
            drift = point.loss_gradient.reshape(-1, loss.n_scores).mean(axis=1)
            slopes = slopes - np.repeat(drift, loss.n_scores)
        for k, (matrix, at, scale) in enumerate(self._blocks):
            if not at.size:
                continue
            scale *= to_unit_diagonal(matrix, 1e-290)
            start, gradient = point.params[at] / scale, slopes[at] * scale
            l1 = self._objective.flat_penalty.l1[at] * scale
            target, model, least = _lasso(matrix, l1, start, gradient, aim)
            if least < WEAK_PIVOT and self._may_whiten:
                self._whiten()
            if least < WEAK_PIVOT and self._roots:
                target, model = _lasso_by_qr(self._roots[k] * scale, l1, start, gradient, target)
            move = target - start
            direction[at] = np.where(target == 0, -point.params[at], move * scale)
            growth = np.where(start * target > 0, np.sign(start) * move, abs(target) - abs(start))
            slope += float(gradient @ move + l1 @ growth)
            predicted -= float((gradient + model) @ move / 2 + l1 @ growth)
        return Step(direction, slope, abs(predicted), newton=True)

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
        excess = objective.by_column(np.abs(point.gradient)) - objective.penalty.l1
        moments = objective.survey.moments
        violating = self._outside & (excess > 0) & (moments.max_abs > 0)
        curvature = moments.squares[violating] / moments.weight * point.loss / 3
        return float((excess[violating] ** 2 / curvature).sum() / 2)
