"""Preconditioned L-BFGS directions, orthant-wise under an L1 penalty."""

from collections import deque
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg.blas import daxpy

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.line_search import Step

Pairs = deque[tuple[Array, Array, float]]
_SKEW = 0.005  # two pairs that disagree by more are not from one parabola
_PAIR_VALUES = 400_000  # pairs are kept up to this size, as they cost time at every iteration


def new_pairs(size: int) -> Pairs:
    return deque(maxlen=min(max(_PAIR_VALUES // size, 6), 20))


def steepest(objective: Objective, point: Point) -> Array:
    """The shortest subgradient of F."""
    gradient, l1 = point.gradient, objective.l1
    at_zero = gradient - np.clip(gradient, -l1, l1)
    return np.where(point.params == 0, at_zero, gradient + np.copysign(l1, point.params))


def ridge_bound(objective: Objective, point: Point) -> float:
    """A bound on the gap that needs only an L2 penalty on every column; else infinity."""
    if not objective.penalty.ridge.all():
        return np.inf
    gradient = steepest(objective, point) if objective.has_l1 else point.gradient
    coef, slopes = gradient[: objective.n_coef], gradient[objective.n_coef :]
    by_ridge = float(coef @ (coef / objective.ridge[: objective.n_coef])) / 2
    # The intercepts have no penalty, but are nearly always solved far better than this.
    return 1.5 * by_ridge + 100 * float(slopes @ slopes) / point.loss * objective.loss.n_classes


class QuasiNewton:
    """Corrects a preconditioner with the last few steps and their changes of gradient."""

    def __init__(self, objective: Objective, preconditioner: Any, pairs: Pairs) -> None:
        self._objective, self._preconditioner, self.pairs = objective, preconditioner, pairs
        self.whole: bool = preconditioner.whole

    def learn(self, before: Point, after: Point) -> None:
        moved, change = after.params - before.params, after.gradient - before.gradient
        curvature = float(moved @ change)
        if self.pairs and curvature > 1e-290:
            # Made conjugate to the last, a pair is what exact line searches would have given.
            last_moved, last_change, last = self.pairs[-1]
            one, other = float(moved @ last_change), float(last_moved @ change)
            left, skew = curvature - one / last * other, one - other
            if skew / last * skew < _SKEW * left and left > 1e-3 * curvature:
                daxpy(last_moved, moved, a=-one / last)
                daxpy(last_change, change, a=-one / last)
                curvature = left
        if curvature > 1e-290:
            self.pairs.append((moved, change, curvature))

    def _two_loops(self, gradient: Array, solve: Any, free: Array | None) -> Array:
        if not self.pairs:
            return solve(gradient)
        rest, amounts = gradient.copy(), []
        for moved, change, curvature in reversed(self.pairs):
            amounts.append(float(moved @ rest) / curvature)
            daxpy(change, rest, a=-amounts[-1])
        step = solve(rest)
        _, change, curvature = self.pairs[-1]
        scale = curvature / max(float(change @ solve(change)), 1e-290)
        # A whole Hessian is right in scale, until curvature fades as the scores grow.
        if not self.whole or scale > 1.2:
            step *= scale
        for (moved, change, curvature), amount in zip(self.pairs, reversed(amounts), strict=True):
            daxpy(moved, step, a=amount - float(change @ step) / curvature)
        return step if free is None else step * free

    def step(self, point: Point, aim: float) -> Step:
        objective, solve = self._objective, self._preconditioner.solve
        gradient, free = point.gradient, None
        if objective.has_l1:
            gradient = steepest(objective, point)
            free = (point.params != 0) | (gradient != 0) | (objective.l1 == 0)
            solve = partial(solve, free=free)
        direction = -self._two_loops(gradient, solve, free)
        if free is not None:
            direction[(point.params == 0) & (direction * gradient > 0) & (objective.l1 > 0)] = 0.0
        slope = float(gradient @ direction)
        if not slope < 0 and self.pairs:
            self.pairs.clear()
            return self.step(point, aim)
        stretch_above = 0.3 if self.whole and not self.pairs else 0.8
        return Step(direction, slope, -slope / 2, free is not None, stretch_above)

    def unexplored(self, point: Point) -> float:
        """A second opinion on the gap, which no misleading pair can sway."""
        if not (self.whole and self.pairs):
            return 0.0
        return float(point.gradient @ self._preconditioner.solve(point.gradient)) / 2

    def outgrown(self, point: Point, step: Step, finishing: bool) -> bool:
        return False
