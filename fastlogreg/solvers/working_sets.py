"""Wide L1 fits by working sets (Johnson and Guestrin, 2015; Massias, Gramfort and Salmon, 2018).

Each round solves on a copy of some columns, and then checks the others in one pass. Rounds are
inexact while the set is changing. The last is proved on its own columns; if its dual point is also
feasible for the others, that proves the whole fit.
"""

from dataclasses import replace

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers import compiled, costs, newton, screening
from fastlogreg.solvers.result import Goal, Result, Stop
from fastlogreg.solvers.subsample import solve_on_sample

NAME = "working sets"
_MIN_COLUMNS = 300  # with fewer, a Hessian on the columns that matter saves as much
_CHANGING = 1.4  # a set is changing while this many times as many columns are wanted as are used
_INEXACT_GAP = 2e-3  # of F: any further out, columns that will stay at zero seem to be violators


def applies(objective: Objective) -> bool:
    return not objective.penalty.smooth


def pays(objective: Objective) -> bool:
    return objective.source.n_features >= _MIN_COLUMNS


def _solve_copy(whole: Objective, narrow: Objective, at: Array, point: Point, goal: Goal) -> Result:
    """Solve on a copy of some columns, whose parameters are `at` in the whole."""
    goal, start, result = replace(goal, polish=False), point.params[at], None
    if goal.hessians and compiled.applies(narrow) and compiled.pays(narrow):
        result = compiled.solve(narrow, start, goal)
    if result is None:  # a round takes two passes: one to copy its columns, one to check the rest
        first = narrow.penalised(start, point.loss, point.loss_gradient[at])
        result = newton.solve(narrow, first, goal, outlay=2 * whole.pass_cost)

    def widened(values: Array) -> Array:
        spread = np.zeros(whole.size)
        spread[at] = values
        return spread

    dual = result.dual and result.dual._replace(step=widened(result.dual.step))
    return replace(result, params=widened(result.params), dual=dual)


def _dual_slopes(objective: Objective, point: Point, result: Result) -> Array:
    """The slopes of every column at the dual point that proved a round."""
    if result.dual is None:
        return objective.evaluate(result.params).loss_gradient
    at = point._replace(params=result.params, loss=result.history[-1])
    return objective.hessian_product(at, result.dual.step, objective.source, True).vector


def solve(objective: Objective, point: Point, goal: Goal) -> Result:
    """Solve on a set of columns, check the rest, and repeat."""
    source, history, columns, narrow = objective.source, [point.value], np.arange(0), None
    mostly_zero = source.density < costs.MOSTLY_ZERO
    # The first set of words is nearly as dear as all of them.
    inexact_gap = max(goal.inexact, _INEXACT_GAP * (5 if mostly_zero else 1))
    changing, sampling, was_exact = True, not mostly_zero, False
    ratios = screening.kkt_ratios(objective, point.params, point.gradient)
    while True:
        if was_exact:  # from now on the set only grows, so that this ends
            ratios[columns] = np.inf
            wanted = screening.greatest(ratios, screening.counts(ratios)[1] + 10)
        else:
            wanted = screening.greatest(ratios, screening.set_size(objective, ratios))
        used, violating = screening.counts(ratios)
        changing &= violating > _CHANGING * used + 10 and len(history) <= goal.max_iter // 2
        left = replace(
            goal.after(len(history) - 1), inexact=inexact_gap if changing else goal.inexact
        )
        moved = solve_on_sample(objective, wanted, point, left) if sampling and changing else None
        if moved is not None:
            changing = moved is not point
            point = moved
            history += [point.value] if changing else []
            ratios = screening.kkt_ratios(objective, point.params, point.gradient)
            continue
        sampling = False
        if not np.array_equal(columns, wanted):
            narrow, columns = None, wanted  # free the old copy before making the new
            if 2 * columns.size < source.n_features:
                narrow = objective.on_columns(columns)
        if narrow is not None:
            result = _solve_copy(objective, narrow, objective.positions(columns), point, left)
        elif changing and mostly_zero:  # few enough may then be left
            result = newton.solve(objective, point, left)
        else:
            left = replace(left, inexact=goal.inexact)
            return newton.solve(objective, point, left).following(history)
        history += result.history[1:]
        was_exact, changing = not changing, changing and result.n_iter > 0
        if not was_exact:
            point = objective.evaluate(result.params) if result.n_iter else point
            ratios = screening.kkt_ratios(objective, point.params, point.gradient)
            continue
        slopes = _dual_slopes(objective, point, result)
        ratios = screening.kkt_ratios(objective, result.params, slopes)
        ratios[columns] = 0.0
        if ratios.max() <= 1:
            dual = result.dual and result.dual._replace(slopes=slopes)
            return replace(result, history=history, dual=dual)
        point = objective.evaluate(result.params)
        if result.stop not in (Stop.CONVERGED, Stop.ROUNDING) or len(history) > goal.max_iter:
            return newton.solve(objective, point, goal.after(len(history) - 1)).following(history)
