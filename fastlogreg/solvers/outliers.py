"""Softmax on a column that one huge value dominates.

That row's curvature ties the classes together, and can hide from a preconditioner, or from
rounding, that one of them is free to move away. Trying each class alone shows it.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.lbfgs import steepest
from fastlogreg.solvers.line_search import Step, line_search
from fastlogreg.solvers.result import Goal, Result

Solver = Callable[[Objective, Point, Goal], Result]
_HUGE = 1e4  # times a typical deviation
_DOMINANT = 0.1  # of the column's sum of squares
_MOST_ROUNDS = 60


def _dominated(objective: Objective) -> Array:
    source, typical = objective.source, objective.typical
    if not objective.loss.couples_classes or not typical.any():
        return np.arange(0)
    weight, _, squares, reach = objective.survey.moments
    dominant = reach**2 * (weight / source.n_rows) > _DOMINANT * squares
    return np.flatnonzero(dominant & (typical > 0) & (reach > _HUGE * typical))


def _each_alone(objective: Objective, point: Point, columns: Array, least: float) -> Point:
    """Search along each coefficient whose slope promises at least `least` from the other rows."""
    n_scores = objective.loss.n_scores
    for j in columns:
        curvature = objective.typical[j] ** 2 * point.loss / n_scores + objective.penalty.ridge[j]
        for k in range(n_scores):
            gradient, direction = steepest(objective, point), np.zeros(objective.size)
            moves = objective.coef(direction)[j]
            moves[k] = -objective.coef(gradient)[j, k] / curvature
            if not objective.has_l1:
                moves -= moves.mean()
            slope = float(gradient @ direction)
            if -slope > least:
                step = Step(direction, slope, -slope / 2, stretch_above=0.3)
                point = line_search(objective, point, step) or point
    return point


def past_outliers(solve: Solver, objective: Objective, point: Point, goal: Goal) -> Result:
    """Solve, and go on for as long as a class alone can still lower F."""
    result = solve(objective, point, goal)
    if goal.rough or not result.converged or not (columns := _dominated(objective)).size:
        return result
    for _ in range(_MOST_ROUNDS):
        point = objective.evaluate(result.params)
        least = 0.01 * goal.allowed(point.value)
        with np.errstate(all="ignore"):
            lower = _each_alone(objective, point, columns, least)
        if not point.value - lower.value > max(least, objective.noise(point)):
            return result
        if (left := goal.max_iter - result.n_iter - 1) < 0:
            break
        later = solve(objective, lower, replace(goal, max_iter=left))
        result = replace(later, history=result.history + later.history)
    return replace(result, converged=False)
