"""Proximal Newton directions under an L1 penalty, on the columns that matter."""

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.lasso import LEAST_PIVOT, pivot, sweep
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.curvature import Curvature, factorise, floors, to_unit_diagonal
from fastlogreg.solvers.line_search import Step

_SWEEPS = 40  # of coordinate descent, which quickly finds most of the support
_PIVOT_WORK = 2e8  # multiply-adds a call: Ctrl-C is only seen between calls
# A step along nearly collinear columns meets a least curvature that is only rounding. The true
# one, which decides the gain, is taken to be up to 1e5 times less.
_HIDDEN = LEAST_PIVOT * 1e5 / 2
_CALLS = 50  # after which a step is taken as it stands


def best_shift(objective: Objective, point: Point) -> Point:
    """Shift each column's softmax coefficients alike, to where their penalty is least.

    The loss ignores such shifts, and beside a large loss the steps can hardly see them.
    """
    coef, (ridge, l1), n = objective.coef(point.params), objective.penalty, objective.loss.n_scores
    used = np.flatnonzero(coef.any(axis=1) & (l1 > 0))
    # The minimum is the median of the coefficients and the stationary points between them.
    pulls = (
        (l1[used] / np.maximum(ridge[used], 1e-200 * l1[used]))[:, None]
        * (n - 2 * np.arange(n + 1))
        / n
    )
    means = coef[used].mean(axis=1, keepdims=True) * (ridge[used] > 0)[:, None]
    params = point.params.copy()
    objective.coef(params)[used] -= np.median(np.hstack([coef[used], means + pulls]), axis=1)[
        :, None
    ]
    shifted = objective.penalised(params, point.loss, point.loss_gradient)
    return shifted if shifted.value < point.value * (1 - 1e-14) else point


def _lasso(
    hessian: Array, l1: Array, start: Array, gradient: Array, aim: float
) -> tuple[Array, Array]:
    """The minimum of a quadratic with a unit diagonal plus the L1 term, and the slope there."""
    target, slope, size = start.copy(), gradient.copy(), start.size
    sweep(hessian, l1, target, slope, _SWEEPS, 1e-6 * aim)
    factor, spare = np.empty((size, size)), np.empty(size)
    for _ in range(_CALLS):
        signs = np.where(l1 == 0, 1.0, np.sign(target))
        order, used = np.argsort(signs == 0, kind="stable"), int(np.count_nonzero(signs))
        if used:
            support = order[:used]
            factor[:used, :used] = factorise(hessian[support][:, support])[1].T
        n_pivots = min(10 + int(_PIVOT_WORK / size**2), 10 * size)
        if pivot(hessian, l1, target, slope, order, used, factor, signs, spare, n_pivots):
            break
    return target, slope


class ProximalNewton:
    """Minimises a quadratic model plus the L1 term. The model learns from each step by BFGS."""

    whole = True

    def __init__(self, objective: Objective, point: Point, curvature: Curvature) -> None:
        self._objective, columns = objective, curvature.plan.columns
        self._outside = np.ones(objective.source.n_features, bool)
        self._outside[columns] = False
        hessians = objective.hessians(curvature.params, curvature.grams)
        self._at = objective.positions(columns).reshape(-1, len(hessians)).T
        least = floors(objective, point, columns).reshape(-1, len(hessians)).T
        self._blocks = []
        for hessian, at, floor in zip(hessians, self._at, least, strict=True):
            live = np.isfinite(floor)
            hessian = np.ascontiguousarray(hessian if live.all() else hessian[np.ix_(live, live)])
            diagonal = np.einsum("ii->i", hessian)
            diagonal[:] = np.maximum(diagonal + objective.ridge[at[live]], floor[live])
            self._blocks.append((hessian, at[live], np.ones(live.sum())))

    def learn(self, before: Point, after: Point) -> None:
        for hessian, at, scale in self._blocks:
            moved = (after.params[at] - before.params[at]) / scale
            change, expected = (after.gradient[at] - before.gradient[at]) * scale, hessian @ moved
            found, assumed = float(moved @ change), float(moved @ expected)
            if found > 1e-3 * assumed > 1e-13 * before.value:
                both = np.stack([change, expected])
                hessian += (both.T / [found, -assumed]) @ both

    def step(self, point: Point, aim: float) -> Step:
        direction, slope, predicted = np.zeros(point.params.size), 0.0, 0.0
        self._stride = 0.0  # the step's squared length, on a unit diagonal
        slopes, loss = point.gradient, self._objective.loss
        if loss.couples_classes:  # the loss's slopes sum to 0 over classes, but for rounding
            drift = point.loss_gradient.reshape(-1, loss.n_scores).mean(axis=1)
            slopes = slopes - np.repeat(drift, loss.n_scores)
        for hessian, at, scale in self._blocks:
            if not at.size:
                continue
            scale *= to_unit_diagonal(hessian, 1e-290)
            start, gradient = point.params[at] / scale, slopes[at] * scale
            l1 = self._objective.l1[at] * scale
            target, model = _lasso(hessian, l1, start, gradient, aim)
            move = target - start
            self._stride += float(move @ move)
            direction[at] = np.where(target == 0, -point.params[at], move * scale)
            growth = np.where(start * target > 0, np.sign(start) * move, abs(target) - abs(start))
            slope += float(gradient @ move + l1 @ growth)
            predicted -= float((gradient + model) @ move / 2 + l1 @ growth)
        return Step(direction, slope, abs(predicted), stretch_above=0.3)

    def unexplored(self, point: Point) -> float:
        """What the last step might have gained, had the Hessian's rounding not held it back."""
        return _HIDDEN * self._stride

    def outgrown(self, point: Point, step: Step, finishing: bool) -> bool:
        """Whether columns outside the model now matter: any, when the fit would otherwise end."""
        objective = self._objective
        if not self._outside.any():
            return False
        excess = objective.by_column(np.abs(point.gradient)) - objective.penalty.l1
        moments = objective.survey.moments
        wanting = self._outside & (excess > 0) & (moments.reach > 0)
        if finishing or not wanting.any():
            return bool(wanting.any())
        curvature = moments.squares[wanting] / moments.weight * point.loss / 3
        return bool((excess[wanting] ** 2 / curvature).sum() / 2 > step.predicted)
