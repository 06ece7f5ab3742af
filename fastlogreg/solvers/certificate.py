"""A proof of how far F can be above its minimum: the Fenchel duality gap.

Let p be the fitted probabilities, w the weights, and R the penalty, with conjugate R*. For any
other probabilities q, the loss has slopes v = X' w (q - y), and

    F(b) - min F  <=  sum(w KL(q || p))  +  [ R(b) + R*(-v) + b'v ]

(Boyd and Vandenberghe, "Convex Optimization", 2004, chapter 5). The bracket is finite only if v is
0 for the intercepts and the unpenalised columns. With q = p it is also loose by the condition
number. So q is p, moved to first order by a Newton step that cancels the gradient on some columns,
using some rows. If no probability changes by more than a share c < 1 of itself, then

    sum(w KL(q || p))  <=  sum(w (q - p)**2 / p) / (2 (1 - c))

Conjugate gradients find that step, and each of their passes measures v, c and the sum. So nothing
about the preconditioner is trusted: a sampled or stale one can only cost iterations.

Where v is too large for an L1 term, the dual point is scaled by a factor f, which adds at most
(1 - f) F, as in Fercoq, Gramfort and Salmon, "Mind the duality gap" (2015).
"""

import math
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastlogreg.coordinates import COLLINEAR, VALUE_ROUNDING
from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.conjugate_gradients import System, iterations
from fastlogreg.solvers.result import DualPoint


class Certificate(NamedTuple):
    gap: float  # the bound, which is at most F itself
    attainable: float  # about what the bound would be, had the Newton equation been solved exactly
    dual: DualPoint | None = None
    unfinished: bool = False  # whether it ran out of iterations on a point that may be good enough


def bracket(objective: Objective, point: Point, slopes: Array) -> float:
    """The penalty's part of the bound, for these slopes of the loss."""
    value, factor = objective.flat_penalty.fenchel_young(point.params, slopes)
    return value + (1 - factor) * point.value


class _Search:
    """The probabilities q, known by their slopes v and by their distance from p."""

    def __init__(self, objective: Objective, point: Point, system: System) -> None:
        self.objective, self.point, self.system = objective, point, system
        self.step, self.slopes = np.zeros(objective.size), point.loss_gradient.copy()
        self.distance = self.change = 0.0  # the first is the root of the chi-squared sum

    def divergence(self) -> float:
        return self.distance**2 / (2 * (1 - self.change)) if self.change < 1 else math.inf

    def residual(self) -> Array:
        """What is left of the Newton equation."""
        penalty, params = self.objective.flat_penalty, self.point.params
        gradient = self.slopes + penalty.ridge * (params + self.step)
        return penalty.subgradient(params, gradient) * self.system.free

    @cached_property
    def column_scales(self) -> Array:
        """The size of the values that are summed into each column's slope."""
        objective, at = self.objective, self.objective.unpack(self.point.params)
        moments = self.system.rows.curvature_moments(objective.loss, *at, objective.centre)
        return np.sqrt(moments.squares / moments.weight)

    def tolerances(self, columns: bool) -> Array:
        """The error below which a slope cannot be told from its target: for the intercepts, and
        for the `columns` too if that is set.

        A factored Hessian shows what so small an error can gain in every direction that is not
        collinear, so it allows as much as collinearity does. Otherwise, only rounding is allowed.
        """
        objective, errors = self.objective, np.zeros(self.objective.source.n_features)
        if columns:
            errors = self.column_scales * math.sqrt(
                COLLINEAR if self.system.factored else VALUE_ROUNDING
            )
            errors += 0.0 if objective.far else math.sqrt(VALUE_ROUNDING) * np.abs(objective.centre)
        return objective.per_param(errors, math.sqrt(COLLINEAR)) * self.point.loss

    def bound(self, residual: Array, tolerances: Array) -> float:
        """The bound, with as much of the residual as `tolerances` allow charged as error."""
        objective, point = self.objective, self.point
        error = np.minimum(np.maximum(residual, -tolerances), tolerances)
        main = self.divergence() + bracket(objective, point, self.slopes - error)
        if not main < point.value:
            return point.value
        curved = abs(float(error @ self.system.precondition(error))) / 2
        # Along collinear columns only the penalty changes, and it is at most what it is now.
        penalised = ~objective.flat_penalty.free
        flat = 2 * float(np.abs(error * penalised) @ np.abs(point.params))
        return (
            (math.sqrt(main) + math.sqrt(curved)) ** 2
            + flat
            + objective.rounding(point.params, point.value)
        )

    def frozen(self) -> DualPoint:
        return DualPoint(self.step.copy(), self.slopes.copy(), self.change)


def certify(
    objective: Objective, point: Point, system: System, allowed: float, most: int,
    thorough: bool = False,
) -> Certificate:  # fmt: skip
    """Seek a bound within `allowed`, in at most `most` iterations on this Newton equation.

    Unless `thorough`, it gives up as soon as it is clear that the point is not good enough.
    """
    dual, has_free = _Search(objective, point, system), bool(objective.penalty.free.any())
    residual, best = dual.residual(), Certificate(point.value, math.inf)
    steps = islice(iterations(objective, point, system, residual), most)
    energy, count = 0.0, 0
    while True:
        # The step's own size is a floor under the divergence, which no further iteration lowers.
        exact = bracket(objective, point, dual.slopes - residual)
        attainable = exact + max(energy, dual.distance**2 / 2)
        if count > 1 and energy + exact <= allowed < dual.divergence() + exact:
            measured = objective.hessian_product(point, dual.step, system.rows)
            dual.distance, dual.change = math.sqrt(measured.chi_squared), measured.change
            attainable = exact + dual.distance**2 / 2
        promising = dual.divergence() + exact <= allowed
        gap = point.value
        if promising or thorough:
            gap = dual.bound(residual, dual.tolerances(columns=has_free or count > 3))
        if gap <= best.gap:
            best = Certificate(gap, attainable, dual.frozen())
        if gap <= allowed or not (promising or thorough or not count):
            return best
        if (iteration := next(steps, None)) is None:
            gap = dual.bound(residual, dual.tolerances(columns=True)) if promising else gap
            best = best._replace(gap=gap, dual=dual.frozen()) if gap < best.gap else best
            return best._replace(unfinished=promising)
        length, direction, product, gain, _ = iteration
        dual.step += length * direction
        dual.slopes += length * product.vector
        dual.distance += length * math.sqrt(product.chi_squared)  # by the triangle inequality
        dual.change += length * product.change
        energy, count = energy + gain, count + 1
        residual = dual.residual()
