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
_MARGIN, _SPARSE_MARGIN = 1.25, 1.6  # and this many times those that want in: rare words are cheap
_ROUGH_GAP = 2e-3  # of F, while it is changing: any further out, idle columns seem to want in
_SPARSE_GAP = 1e-2  # but in sparse data, the first set is nearly as dear as all the columns
_OUTLAY = 2  # passes that a round takes: one to copy its columns, and one to check the rest


def working_sets(objective: Objective, point: Point, goal: Goal) -> Result:
    """Solve on a set of columns, check the rest with one pass, and repeat."""
    history, columns, result, rough = [point.value], np.arange(0), None, True
    sparse, narrow = objective.source.sparse, None
    short = objective.source.n_rows < _SHORT
    while True:
        pressures = pressure(objective, point)
        wanting = pressures > 1
        used, n_wanting = int(np.count_nonzero(pressures == np.inf)), int(np.count_nonzero(wanting))
        n_outside = n_wanting - int(np.count_nonzero(wanting[columns]))
        left = goal.max_iter + 1 - len(history)
        if result is not None and (not left or not (rough or n_outside)):
            done = result.converged and not (rough or n_outside)
            return Result(point.params, history, done, result.gap)
        count = int((_SPARSE_MARGIN if sparse and used else _MARGIN) * n_wanting) + 20
        if not sparse:
            count = min(count, max(_GROWTH * used, _FIRST_COLUMNS * (1 + short)))
        if result is not None and not rough:  # never shrink again, so that this ends
            pressures[columns], count = np.inf, columns.size + n_outside + 10
        before, columns = columns, strongest(pressures, count)
        rough = rough and n_wanting > 1.2 * used + 10 and len(history) < goal.max_iter // 2
        del pressures
        if not np.array_equal(before, columns):
            narrow = None  # free the old copy before making the new
            narrow = objective.on_columns(columns) if 2 * count < wanting.size else None
        gap = max(goal.rough, rough * (_SPARSE_GAP if sparse else _ROUGH_GAP))
        part = replace(goal, max_iter=left, earlier=len(history) - 1, rough=gap)
        if narrow is not None:
            at, outlay = objective.positions(columns), _OUTLAY * objective.pass_cost
            part, start = replace(part, polish=False, outlay=outlay), point.params[at]
            result = solve_small(narrow, start, part) or descend(
                narrow, narrow.penalised(start, point.loss, point.loss_gradient[at]), part
            )
            params = np.zeros(objective.size)
            params[at] = result.params
        elif rough and sparse:  # once it is roughly solved, few enough may be left
            result = descend(objective, point, part)
            params = result.params
        else:
            result = descend(objective, point, replace(part, rough=goal.rough))
            return replace(result, history=history + result.history[1:])
        history += result.history[1:]
        if result.n_iter:
            point = objective.evaluate(params)
        if rough and not result.n_iter:
            rough, result = False, None
