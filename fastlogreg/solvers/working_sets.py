"""Wide L1 fits, on the columns that matter."""

from dataclasses import replace

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.driver import descend
from fastlogreg.solvers.result import Goal, Result
from fastlogreg.solvers.screening import Screen, pressure
from fastlogreg.solvers.small import solve_small

_OUTLAY = 2  # passes that a round takes: one to copy its columns, and one to check the rest


def _on_copy(
    objective: Objective, narrow: Objective, at: Array, point: Point, goal: Goal
) -> Result:
    """Solve on a copy of some columns, whose parameters are `at` in the whole."""
    goal = replace(goal, polish=False, outlay=_OUTLAY * objective.pass_cost)
    start = point.params[at]
    result = solve_small(narrow, start, goal) or descend(
        narrow, narrow.penalised(start, point.loss, point.loss_gradient[at]), goal
    )
    params = np.zeros(objective.size)
    params[at] = result.params
    return replace(result, params=params)


def working_sets(objective: Objective, point: Point, goal: Goal) -> Result:
    """Solve on a set of columns, check the rest with one pass, and repeat."""
    screen, history, narrow = Screen(objective.source, goal), [point.value], None
    result, columns = Result(point.params, history, False), screen.columns
    while screen.advance(pressure(objective, point)):
        taken = len(history) - 1
        if columns.size and taken >= goal.max_iter:
            return Result(point.params, history, False, result.gap)
        if not np.array_equal(columns, screen.columns):
            narrow, columns = None, screen.columns  # free the old copy before making the new
            if 2 * columns.size < objective.source.n_features:
                narrow = objective.on_columns(columns)
        gap = screen.rough_gap if screen.rough else goal.rough
        part = replace(goal, max_iter=goal.max_iter - taken, earlier=taken, rough=gap)
        if narrow is not None:
            result = _on_copy(objective, narrow, objective.positions(columns), point, part)
        elif screen.rough and objective.source.sparse:  # few enough may then be left
            result = descend(objective, point, part)
        else:
            result = descend(objective, point, replace(part, rough=goal.rough))
            return replace(result, history=history + result.history[1:])
        history += result.history[1:]
        if result.n_iter:
            point = objective.evaluate(result.params)
        screen.rough &= result.n_iter > 0 and len(history) < goal.max_iter // 2
    return Result(point.params, history, result.converged, result.gap)
