"""A rough round of an L1 fit on a sample of the rows, which spares a copy of whole columns.

A linear term makes the sample's loss and gradient agree with those of all the rows at the start.
What the sample gets wrong is then only curvature.
"""

from dataclasses import replace

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.driver import descend
from fastlogreg.solvers.result import Goal
from fastlogreg.sources import MemorySource

_ROWS_A_COLUMN, _FEWEST_ROWS = 20, 2500
_MOST_ROWS = 0.4  # of all: beyond this, reading the rest costs less than the errors do
_GAP = 4e-4  # of F
_MOST_STEPS = 8  # the tilted problem may have no minimum


class _Tilted(Objective):
    tilt: tuple[Array, float] | None = None

    def completed(self, params: Array, value: float, gradient: Array) -> Point:
        if self.tilt:
            value, gradient = value + self.tilt[0] @ params + self.tilt[1], gradient + self.tilt[0]
        return super().completed(params, float(value), gradient)


def on_sample(objective: Objective, columns: Array, point: Point, goal: Goal) -> Point | None:
    """A lower point on these columns, or `point` if that is near enough; None if the rows do not
    suit a sample.
    """
    source, n_rows = objective.source, max(_ROWS_A_COLUMN * columns.size, _FEWEST_ROWS)
    if not isinstance(source, MemorySource) or source.sparse or n_rows > _MOST_ROWS * source.n_rows:
        return None
    if not source.matrix.may_copy(n_rows * columns.size):
        return None
    rows = source.sample(n_rows, columns=columns)
    penalty, origin = objective.of_columns(columns)
    small = _Tilted(rows, objective.loss, penalty, objective.fit_intercept, origin)
    small.survey.sample_rows = 0
    if not rows.totals.all() or small.survey.rarity:
        return None
    at = objective.positions(columns)
    start = small.penalised(point.params[at], point.loss, point.loss_gradient[at])
    own = small.evaluate(start.params.copy())
    slopes = start.loss_gradient - own.loss_gradient
    small.tilt = slopes, start.loss - own.loss - float(slopes @ start.params)
    part = replace(goal, max_iter=_MOST_STEPS, rough=max(goal.rough, _GAP), watch=None)
    result = descend(small, start, part)
    if not result.n_iter:
        return point
    params = np.zeros(objective.size)
    params[at] = result.params
    moved = objective.evaluate(params)
    return moved if moved.value < point.value else None
