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
from fastlogreg.solvers.progress import Progress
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


def _copy_columns(
    objective: Objective, ratios: Array, size: int, needed: int
) -> tuple[Array, Objective | None]:
    """A working set of this size, or else of the size that is needed; and the objective on a copy
    of it, unless that would take too much memory or gain too little.
    """
    for count in sorted({size, min(size, needed)}, reverse=True):
        columns = screening.greatest(ratios, count)
        if 2 * count < ratios.size and (narrow := objective.on_columns(columns)):
            return columns, narrow
    return columns, None


def _is_changing(ratios: Array) -> bool:
    used, wanted = screening.counts(ratios)
    return wanted > _CHANGING * used + 10


def _solve_copy(whole: Objective, narrow: Objective, at: Array, point: Point, goal: Goal) -> Result:
    """Solve on a copy of some columns, whose parameters are `at` in the whole."""

    def widened(values: Array) -> Array:
        spread = np.zeros(whole.size)
        spread[at] = values
        return spread

    def outgrown(params: Array) -> bool:
        """Whether other columns violate the KKT conditions."""
        here = whole.evaluate(widened(params))
        violations = whole.flat_penalty.subgradient(here.params, here.gradient)
        return bool(np.delete(violations, at).any())

    goal, start, result = goal._replace(polish=False, outgrown=outgrown), point.params[at], None
    if goal.hessians and compiled.applies(narrow) and compiled.pays(narrow):
        result = compiled.solve(narrow, start, goal)
    if result is None:  # a round takes two passes: one to copy its columns, one to check the rest
        first = narrow.penalised(start, point.loss, point.loss_gradient[at])
        result = newton.solve(narrow, first, goal, setup_cost=2 * whole.pass_cost)
    result.params = widened(result.params)
    if dual := result.dual:
        anchor = None if dual.anchor is None else widened(dual.anchor)
        result.dual = dual._replace(step=widened(dual.step), anchor=anchor)
    return result


def _evaluated(objective: Objective, params: Array) -> Point:
    """The point at these parameters, with no pass if it was the last to be evaluated."""
    known = objective.memory.point
    return objective.evaluate(
        known.params if known and np.array_equal(known.params, params) else params
    )


def _dual_slopes(objective: Objective, point: Point, result: Result) -> Array:
    """The slopes of every column at the dual point that proved a round."""
    if result.dual is None:
        return _evaluated(objective, result.params).loss_gradient
    step, _, _, anchor = result.dual
    at = point._replace(params=result.params, loss=result.history[-1])
    return objective.hessian_product(at, step, objective.source, anchor, with_gradient=True).vector


def _sampled_rounds(
    objective: Objective, point: Point, goal: Goal, progress: Progress
) -> tuple[Point, list[float], bool]:
    """The first rounds, for as long as a sample serves: their last point, F at each, and whether
    the set is still changing.
    """
    history = [point.value]
    while objective.source.density >= costs.MOSTLY_ZERO and len(history) <= goal.max_iter // 2:
        ratios = screening.kkt_ratios(objective, point.params, point.gradient)
        if not _is_changing(ratios):
            break
        columns = screening.greatest(ratios, screening.set_size(objective, ratios))
        if (moved := solve_on_sample(objective, columns, point, goal)) is None:
            break
        if moved is point:
            return point, history, False
        point = moved
        history.append(point.value)
        progress.show(f"{NAME}, on a sample", point.value)
    return point, history, True


def solve(objective: Objective, point: Point, goal: Goal) -> Result:
    """Solve on a set of columns, check the rest, and repeat."""
    mostly_zero, progress = objective.source.density < costs.MOSTLY_ZERO, Progress(objective, goal)
    # The first set of words is nearly as costly as all of them.
    inexact = max(goal.inexact, _INEXACT_GAP * (5 if mostly_zero else 1))
    point, history, changing = _sampled_rounds(
        objective, point, goal._replace(inexact=inexact), progress
    )
    ratios = screening.kkt_ratios(objective, point.params, point.gradient)
    columns, narrow, was_exact = np.arange(0), None, False
    # A bound on a working set is none on the whole fit.
    watch = goal.watch and (lambda method, value, _: progress.show(f"{NAME}, {method}", value))
    while True:
        if was_exact:  # from now on the set only grows, so that this ends
            ratios[columns] = np.inf
        needed = screening.counts(ratios)[1] + 10
        size = needed if was_exact else screening.set_size(objective, ratios)
        if size != columns.size or not np.array_equal(columns, screening.greatest(ratios, size)):
            narrow = None  # free the old copy before making the new
            columns, narrow = _copy_columns(objective, ratios, size, needed)
        changing &= _is_changing(ratios) and len(history) <= goal.max_iter // 2
        left = goal.after(len(history) - 1)
        part = left._replace(inexact=inexact if changing else goal.inexact, watch=watch)
        if narrow is not None:
            result = _solve_copy(objective, narrow, objective.positions(columns), point, part)
        elif changing and mostly_zero:  # few enough may then be left
            result = newton.solve(objective, point, part)
        else:
            return newton.solve(objective, point, left).following(history)
        history += result.history[1:]
        was_exact, changing = not changing, changing and result.n_iter > 0
        if was_exact and result.stop is not Stop.OUTGROWN:
            slopes = _dual_slopes(objective, point, result)
            ratios = screening.kkt_ratios(objective, result.params, slopes)
            ratios[columns] = 0.0
            if ratios.max() <= 1:
                dual = result.dual and result.dual._replace(slopes=slopes)
                return replace(result, history=history, dual=dual)
            point = _evaluated(objective, result.params)
            if result.stop not in (Stop.CONVERGED, Stop.ROUNDING):
                left = goal.after(len(history) - 1)
                return newton.solve(objective, point, left).following(history)
        else:
            point = _evaluated(objective, result.params)
            ratios = screening.kkt_ratios(objective, point.params, point.gradient)
        progress.prove(point)
