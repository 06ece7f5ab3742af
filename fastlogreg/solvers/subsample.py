"""An inexact round of an L1 fit on a gradient-corrected subsample, which spares a copy of columns.

A linear term makes the sample's loss and gradient agree with those of all the rows at the start, as
in SVRG (Johnson and Zhang, 2013). What the sample gets wrong is then only curvature.
"""

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers import newton
from fastlogreg.solvers.result import Goal

_ROWS_PER_COLUMN = 20  # and at least as many as 125 columns would get
_MAX_SHARE = 0.4  # of the rows: beyond this, reading the rest costs less than the errors do
_MAX_STEPS = 8  # the corrected problem may have no minimum


class _Corrected(Objective):
    linear_term: tuple[Array, float] | None = None

    def completed(self, params: Array, value: float, gradient: Array) -> Point:
        if self.linear_term:
            slopes, constant = self.linear_term
            value, gradient = value + float(slopes @ params) + constant, gradient + slopes
        return super().completed(params, value, gradient)


def solve_on_sample(objective: Objective, columns: Array, point: Point, goal: Goal) -> Point | None:
    """A lower point on these columns, or `point` if that is near enough; None if the rows do not
    suit a sample.
    """
    rows, n_rows = objective.source.rows(), _ROWS_PER_COLUMN * max(columns.size, 125)
    if (
        rows is None
        or n_rows > _MAX_SHARE * rows.n_rows
        or not rows.may_copy(n_rows * columns.size)
    ):
        return None
    sample = rows.sample(n_rows, columns=columns)
    penalty, origin = objective.of_columns(columns)
    small = _Corrected(sample, objective.loss, penalty, objective.fit_intercept, origin)
    small.survey.sample_rows = 0
    if not sample.totals.all() or small.survey.leverage:
        return None
    at = objective.positions(columns)
    start = small.penalised(point.params[at], point.loss, point.loss_gradient[at])
    own = small.evaluate(start.params.copy())
    slopes = start.loss_gradient - own.loss_gradient
    small.linear_term = slopes, start.loss - own.loss - float(slopes @ start.params)
    part = goal._replace(max_iter=_MAX_STEPS, inexact=goal.inexact / 5, watch=None)
    result = newton.solve(small, start, part)
    if not result.n_iter:
        return point
    params = np.zeros(objective.size)
    params[at] = result.params
    moved = objective.evaluate(params)
    return moved if moved.value < point.value else None
