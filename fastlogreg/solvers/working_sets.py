"""Wide L1 fits, on the columns that matter."""

from dataclasses import replace

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.driver import descend
from fastlogreg.solvers.outliers import past_outliers
from fastlogreg.solvers.result import Goal, Result
from fastlogreg.solvers.screening import LOOSE, Screen, pressure
from fastlogreg.solvers.small import solve_small
from fastlogreg.solvers.tilted import on_sample

_OUTLAY = 2  # passes that a round takes: one to copy its columns, and one to check the rest


def _on_copy(whole: Objective, narrow: Objective, at: Array, point: Point, goal: Goal) -> Result:
    """Solve on a copy of some columns, whose parameters are `at` in the whole."""
    goal, start = replace(goal, polish=False, outlay=_OUTLAY * whole.pass_cost), point.params[at]
    result = solve_small(narrow, start, goal) or past_outliers(
        descend, narrow, narrow.penalised(start, point.loss, point.loss_gradient[at]), goal
    )
    params = np.zeros(whole.size)
    params[at] = result.params
    return replace(result, params=params)


def _sampled_rounds(
    objective: Objective, screen: Screen, point: Point, goal: Goal
) -> tuple[Point, list[float]]:
    """The first rough rounds, for as long as a sample serves: the last point, and F at each."""
    history = [point.value]
    while screen.rough and len(history) < goal.max_iter // 2:
        if not (moved := on_sample(objective, screen.columns, point, goal)):
            break
        screen.rough = moved is not point
        if screen.rough:
            point = moved
            history.append(point.value)
            if goal.watch:
                goal.watch(point.value)
        screen.advance(pressure(objective, point), LOOSE)
    return point, history


def working_sets(objective: Objective, point: Point, goal: Goal) -> Result:
    """Solve on a set of columns, check the rest with one pass, and repeat."""
    screen, narrow, columns = Screen(objective.source, goal), None, np.arange(0)
    screen.advance(pressure(objective, point))
    point, history = _sampled_rounds(objective, screen, point, goal)
    while True:
        if not np.array_equal(columns, screen.columns):
            narrow, columns = None, screen.columns  # free the old copy before making the new
            if 2 * columns.size < objective.source.n_features:
                narrow = objective.on_columns(columns)
        taken, gap = len(history) - 1, screen.rough_gap if screen.rough else goal.rough
        part = replace(goal, max_iter=goal.max_iter - taken, earlier=taken, rough=gap)
        if narrow is not None:
            result = _on_copy(objective, narrow, objective.positions(columns), point, part)
        elif screen.rough and objective.source.sparse:  # few enough may then be left
            result = past_outliers(descend, objective, point, part)
        else:
            result = past_outliers(descend, objective, point, replace(part, rough=goal.rough))
            return replace(result, history=history + result.history[1:])
        history += result.history[1:]
        if result.n_iter:
            point = objective.evaluate(result.params)
        screen.rough &= result.n_iter > 0 and len(history) < goal.max_iter // 2
        more = screen.advance(pressure(objective, point))
        if not more or len(history) > goal.max_iter:
            return Result(point.params, history, result.converged and not more, result.gap)
