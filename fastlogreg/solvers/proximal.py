"""Proximal Newton directions under an L1 penalty, on the columns that matter."""

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.lasso import sweep
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.curvature import Curvature, factorise, floors, solve
from fastlogreg.solvers.line_search import Step

_SWEEPS = 30  # of coordinate descent, after which a Cholesky solve is the quicker way on
_ROUNDS = 60  # of the two together


def pressure(objective: Objective, point: Point) -> Array:
    """Each column's steepest slope over its L1 strength: above 1, it wants to leave zero.

    Columns in use, and those that have no L1 penalty, get infinity.
    """
    l1 = objective.penalty.l1
    ratio = np.abs(objective.coef(point.gradient)).max(axis=1) / np.maximum(l1, 1e-150)
    ratio[(l1 == 0) | objective.coef(point.params).any(axis=1)] = np.inf
    return ratio


def strongest(pressures: Array, count: int) -> Array:
    """The `count` columns under most pressure, ascending."""
    if count >= pressures.size:
        return np.arange(pressures.size)
    return np.sort(np.argpartition(pressures, -count)[-count:])


def _solve_on_support(hessian: Array, l1: Array, point: Array, slope: Array) -> bool:
    """Move towards the minimum for the present signs. True if it was reached."""
    support = np.flatnonzero((point != 0) | (l1 == 0))
    if not support.size:
        return True
    rows, start, strength = hessian[support], point[support], l1[support]
    block = rows[:, support]
    move = -solve(factorise(block.copy()), slope[support] + strength * np.sign(start))
    crossing = (start * (start + move) < 0) & (strength > 0)
    if crossing.any():
        # Stop such coefficients at zero, shortening the move until that gains, as at the first.
        lengths = np.where(crossing, -start / np.where(crossing, move, 1), np.inf)
        length, shortest = 1.0, lengths.min()
        while True:
            stopped = np.where(lengths <= length, -start, length * move)
            gain = stopped @ (slope[support] + 0.5 * (block @ stopped))
            if length == shortest or gain + strength @ (abs(start + stopped) - abs(start)) < 0:
                break
            length = max(min(length / 3, np.median(lengths[lengths <= length])), shortest)
        move = stopped
    point[support] += move
    slope += move @ rows
    return not crossing.any()


def _lasso(
    hessian: Array, l1: Array, start: Array, gradient: Array, aim: float
) -> tuple[Array, float, float]:
    """The move that minimises the model, F's slope along it, and the model's gain.

    It is exact if the gain is near `aim`, as the gain then decides when the fit stops.
    """
    target, model, settled, gain = start.copy(), gradient.copy(), False, 0.0
    for _ in range(_ROUNDS):
        signs = np.sign(target)
        sweep(hessian, l1, target, model, _SWEEPS, 1e-6 * aim)
        done = settled and np.array_equal(signs, np.sign(target))
        if not done:
            settled = _solve_on_support(hessian, l1, target, model)
            done = settled and bool((np.abs(model) <= l1)[target == 0].all())
        move, before = target - start, gain
        growth = np.where(start * target > 0, np.sign(start) * move, abs(target) - abs(start))
        shrinkage = float(l1 @ growth)
        gain = -float((gradient + model) @ move) / 2 - shrinkage
        if done or (gain > 100 * aim and gain - before < 0.01 * gain):
            break
    return move, float(gradient @ move) + shrinkage, abs(gain)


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
            hessian = hessian if live.all() else hessian[np.ix_(live, live)]
            diagonal = np.einsum("ii->i", hessian)
            diagonal[:] = np.maximum(diagonal + objective.ridge[at[live]], floor[live]) * (
                1 + 1e-13
            )
            self._blocks.append((hessian, at[live]))

    def learn(self, before: Point, after: Point) -> None:
        for hessian, at in self._blocks:
            moved = after.params[at] - before.params[at]
            change, expected = after.gradient[at] - before.gradient[at], hessian @ moved
            found, assumed = float(moved @ change), float(moved @ expected)
            if found > 1e-3 * assumed > 1e-13 * before.value:
                both = np.stack([change, expected])
                hessian += (both.T / [found, -assumed]) @ both

    def step(self, point: Point, aim: float) -> Step:
        direction, slope, predicted = np.zeros(point.params.size), 0.0, 0.0
        for hessian, at in self._blocks:
            start, gradient = point.params[at], point.gradient[at]
            direction[at], along, gain = _lasso(hessian, self._objective.l1[at], start, gradient, aim)
            slope, predicted = slope + along, predicted + gain
        return Step(direction, slope, predicted, stretch_above=0.3)

    def bound(self, point: Point) -> float:
        return np.inf

    def unexplored(self, point: Point) -> float:
        return 0.0

    def outgrown(self, point: Point, step: Step, finishing: bool) -> bool:
        """Whether columns outside the model now matter: any, when the fit would otherwise end."""
        objective = self._objective
        excess = np.abs(objective.coef(point.gradient)).max(axis=1) - objective.penalty.l1
        moments = objective.survey.moments
        wanting = self._outside & (excess > 0) & (moments.reach > 0)
        if finishing or not wanting.any():
            return bool(wanting.any())
        curvature = moments.squares[wanting] / moments.weight * point.loss / 3
        return bool((excess[wanting] ** 2 / curvature).sum() / 2 > step.predicted)
