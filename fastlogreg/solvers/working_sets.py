"""Wide L1 fits, on the columns that matter."""

from dataclasses import replace

import numpy as np

from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.driver import descend
from fastlogreg.solvers.proximal import pressure, strongest
from fastlogreg.solvers.result import Goal, Result
from fastlogreg.solvers.small import solve_small

_FIRST_COLUMNS = 30  # of dense data; in sparse data the first few would hold most of the entries
_SHORT = 1000  # with fewer rows, twice as many cost less than another round
_GROWTH = 3  # a working set is at most this many times the columns in use
_ROUGH_GAP = 1e-2  # of F, while the working set is still changing


def working_sets(objective: Objective, point: Point, goal: Goal) -> Result:
    """Solve on a set of columns, check the rest with one pass, and repeat."""
    history, columns, result, rough = [point.value], np.arange(0), None, True
    narrow, first = None, _FIRST_COLUMNS * (2 if objective.source.n_rows < _SHORT else 1)
    while True:
        pressures = pressure(objective, point)
        wanting = pressures > 1
        used, n_wanting = int(np.isinf(pressures).sum()), int(wanting.sum())
        wanting[columns] = False
        left = goal.max_iter + 1 - len(history)
        if result is not None and (not left or not (rough or wanting.any())):
            done = result.converged and not (rough or wanting.any())
            return Result(point.params, history, done, result.gap)
        later = replace(goal, max_iter=left, earlier=len(history) - 1)
        count = n_wanting + n_wanting // 4 + 20
        if not objective.source.sparse:
            count = min(count, max(_GROWTH * used, first))
        if result is not None and not rough:  # never shrink again, so that this ends
            pressures[columns], count = np.inf, columns.size + int(wanting.sum()) + 10
        before, columns = columns, strongest(pressures, count)
        rough = rough and n_wanting > 1.2 * used + 10 and len(history) < goal.max_iter // 2
        if not np.array_equal(before, columns):
            narrow = None  # free the old copy before making the new
            narrow = objective.on_columns(columns) if 2 * count < pressures.size else None
        if narrow is None:
            result = descend(objective, point, later)
            return replace(result, history=history + result.history[1:])
        at = objective.positions(columns)
        part = replace(later, rough=max(goal.rough, _ROUGH_GAP * rough), polish=False)
        result = solve_small(narrow, point.params[at], part) or descend(
            narrow, narrow.penalised(point.params[at], point.loss, point.loss_gradient[at]), part
        )
        history += result.history[1:]
        if result.n_iter:
            params = np.zeros(objective.size)
            params[at] = result.params
            point = objective.evaluate(params)
        elif rough:
            rough, result = False, None
