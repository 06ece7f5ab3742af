"""Subsampled Hessians on a budget (Roosta-Khorasani and Mahoney, 2019).

The Hessian of the loss is assembled from Gram matrices [X, 1]' diag(u) [X, 1]. Each may be formed
on some columns, and from a share of the rows that are drawn by their curvature u and leverage.
"""

from dataclasses import dataclass

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.limits import fits_in_memory
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers import costs
from fastlogreg.sources import Source

_MIN_ROWS_PER_COLUMN = 8  # in a Gram matrix that is worth factoring
_MAX_SCORE_MOVE = 100  # of a step along a column whose rows have lost all curvature


@dataclass(frozen=True)
class Plan:
    """How to form a Hessian on some columns, and its cost."""

    rows: Source
    columns: Array
    coupled: bool  # False leaves out the curvature between softmax classes
    fraction: float  # of the rows, in each Gram matrix
    cost: float
    floored: bool = True  # as in `least_curvatures`
    damping: float = 0.0  # as in `Loss.damped`

    def grams(self, objective: Objective, params: Array, basis: Array | None = None) -> Array:
        leverage = objective.survey.leverage if self.fraction < 1 else None
        frame, (coef, intercept) = objective.frame(self.columns, basis), objective.unpack(params)
        loss = objective.loss.damped(self.damping) if self.damping else objective.loss
        return self.rows.grams(loss, coef, intercept, frame, self.coupled, self.fraction, leverage)

    def at(self, objective: Objective, point: Point) -> "Hessian":
        return Hessian(self, point.params, point.loss, self.grams(objective, point.params))


@dataclass(frozen=True)
class Hessian:
    """Gram matrices as formed at `params`, where the loss was `loss`."""

    plan: Plan
    params: Array
    loss: float
    grams: Array

    def least_diagonal(self, objective: Objective, point: Point) -> Array:
        """`least_curvatures`, for the parameters of its columns."""
        max_abs = objective.survey.moments.max_abs if self.plan.floored else None
        return least_curvatures(objective, point, max_abs)[objective.positions(self.plan.columns)]

    def blocks(self, objective: Objective, grams: Array | None = None) -> Array:
        """The loss's Hessian as `Objective.hessians` lays it out, from these or other grams."""
        grams = self.grams if grams is None else grams
        return objective.hessians(self.params, grams, self.plan.coupled)


def plan(
    objective: Objective,
    rows: Source,
    columns: Array,
    budget: float,
    coupled: bool = True,
    rows_per_column: float = np.inf,
) -> Plan | None:
    """The best Hessian within `budget` and the free memory, if any is worth having."""
    fixed, per_row, n_bytes = costs.hessian(objective, rows, columns, coupled)
    loss, width = objective.loss, columns.size + 1
    # Each class has a Gram matrix for each other class, and those pool their rows.
    pooled = loss.n_scores / 2 if coupled and loss.couples_classes else 1
    n_rows = (budget - fixed) / per_row
    if n_rows < min(rows.n_rows, _MIN_ROWS_PER_COLUMN * width / pooled):
        return None
    if not fits_in_memory(n_bytes):
        return None
    fraction = min(n_rows, rows_per_column * width) / rows.n_rows
    fraction = 1.0 if fraction > 0.7 else fraction
    return Plan(rows, columns, coupled, fraction, fixed + fraction * rows.n_rows * per_row)


def pulled_to_zero(objective: Objective, point: Point) -> Array:
    """Which columns the penalty gives a slope. No other constant column has reason to move."""
    penalised = objective.penalty.ridge + objective.penalty.l1 > 0
    return penalised & objective.coef(point.params).any(axis=1)


def varying(objective: Objective, point: Point, columns: Array) -> Array:
    """These columns, less the constant ones whose slope is only rounding error."""
    max_abs = objective.survey.moments.max_abs
    if max_abs.all():
        return columns
    return columns[((max_abs > 0) | pulled_to_zero(objective, point))[columns]]


def least_curvatures(objective: Objective, point: Point, max_abs: Array | None = None) -> Array:
    """The least curvature to assume for each parameter, so that no step is endless.

    Given the columns' greatest deviations, a rare column's step is kept to a modest move of the
    scores. That suits only a fit's first steps, as it holds back a column that has an outlier.
    """
    typical = objective.typical
    scale = np.where(typical > 0, typical, 1e-14 if max_abs is None else max_abs)
    return np.abs(point.gradient) * objective.per_param(scale, 1.0) / _MAX_SCORE_MOVE + 1e-290
