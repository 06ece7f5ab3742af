"""Preconditioned L-BFGS directions, orthant-wise under an L1 penalty."""

from typing import Any

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.line_search import Step
from fastlogreg.solvers.pairs import Pairs

_SLIGHT = 0.05  # of its slope: a direction that loses less at zeros is not worth choosing again
_MOST_CHOICES = 8  # among correlated columns, where each choice may stop more of them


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

    def __init__(self, objective: Objective, preconditioner: Any, pairs: Pairs | None) -> None:
        self._objective, self._preconditioner = objective, preconditioner
        self.pairs = Pairs(objective.size) if pairs is None else pairs
        self.whole: bool = preconditioner.whole

    def learn(self, before: Point, after: Point) -> None:
        self.pairs.add(after.params - before.params, after.gradient - before.gradient)

    def _crossing(self, params: Array, gradient: Array, move: Array) -> Array:
        """Which penalised parameters this move would take past zero, or out of it the wrong way."""
        rising = np.where(params == 0, gradient < 0, params > 0)
        return ((move > -params) != rising) & (self._objective.l1 > 0)

    def _choose(self, params: Array, gradient: Array, free: Array) -> tuple[Array, float]:
        """Move the `free` parameters, but stop any penalised one at zero, and mark it not free.

        Returns the direction, and how much of its slope that cost.
        """
        preconditioner = self._preconditioner
        # Where columns are correlated, the free ones must make up for those that go to zero.
        pushed = preconditioner.push(np.where(free, 0.0, -params))
        slopes = (gradient if pushed is None else gradient + pushed) * free
        wanted = self.pairs.among(free).solve(slopes, preconditioner.among(free))
        del slopes
        wanted *= -1.0 * free
        stopped = self._crossing(params, gradient, wanted) & free
        free &= ~stopped
        lost = np.abs(gradient[stopped]) @ np.abs(params[stopped] + wanted[stopped])
        if pushed is not None:
            cut = (params + wanted) * stopped
            lost += cut @ preconditioner.push(cut)
        share, direction = lost / (1e-300 + abs(gradient @ wanted)), np.where(free, wanted, -params)
        preconditioner.balance(direction, np.subtract(direction, wanted, out=wanted))
        return direction, share

    def _in_orthant(self, params: Array, gradient: Array) -> Array:
        free = (params != 0) | (gradient != 0) | (self._objective.l1 == 0)
        for _ in range(_MOST_CHOICES if self._preconditioner.has_directions else 2):
            direction = None  # free the last one first
            direction, lost = self._choose(params, gradient, free)
            if lost < _SLIGHT:
                break
        assert direction is not None
        if gradient @ direction < 0 or self.pairs:
            return direction
        direction = -self._preconditioner.singly(gradient)  # which cannot go uphill
        return np.where(self._crossing(params, gradient, direction), -params, direction)

    def step(self, point: Point, aim: float) -> Step:
        gradient = point.gradient
        if self._objective.has_l1:
            gradient = steepest(self._objective, point)
            direction = self._in_orthant(point.params, gradient)
        else:
            # A whole Hessian is right in scale, until curvature fades as the scores grow.
            least = 1.2 if self.whole else 0.0
            direction = -self.pairs.solve(gradient, self._preconditioner.solve, least)
        slope = float(gradient @ direction)
        if not slope < 0 and self.pairs:
            self.pairs.clear()
            return self.step(point, aim)
        stretch_above = 0.3 if self.whole and not self.pairs else 0.8
        return Step(direction, slope, abs(slope) / 2, self._objective.has_l1, stretch_above)

    def unexplored(self, point: Point) -> float:
        """A second opinion on the gap, which no misleading pair can sway."""
        if not (self.whole and self.pairs):
            return 0.0
        return float(point.gradient @ self._preconditioner.solve(point.gradient)) / 2

    def outgrown(self, point: Point, step: Step, finishing: bool) -> bool:
        return False
