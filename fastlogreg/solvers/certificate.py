"""A proof of how far F can be above its minimum: the Fenchel duality gap.

Let p be the fitted probabilities, w the weights, and R the penalty, with conjugate R*. For any
other probabilities q, the loss has slopes v = X' w (q - y), and

    F(b) - min F  <=  sum(w KL(q || p))  +  [ R(b) + R*(-v) + b'v ]

(Boyd and Vandenberghe, "Convex Optimization", 2004, chapter 5). The bracket is finite only if v is
0 for the intercepts and the unpenalised columns. With q = p it is also loose by the condition
number. So q is p, moved to first order by a Newton step that cancels the gradient on some columns,
using some rows. If no probability changes by more than a share c < 1 of itself, then

    sum(w KL(q || p))  <=  sum(w (q - p)**2 / p) / (2 (1 - c))

Conjugate gradients find that step, and each of their passes measures v, c and the sum. So a sampled
or stale preconditioner can only cost iterations. It is trusted only to price the errors in v that
are within rounding or collinearity.

Where v is too large for an L1 term, the dual point is scaled by a factor f, which adds at most
(1 - f) F, as in Fercoq, Gramfort and Salmon, "Mind the duality gap" (2015).
"""

import copy
import math
from typing import NamedTuple

import numpy as np

from fastlogreg.coordinates import COLLINEAR, VALUE_ROUNDING
from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.conjugate_gradients import Iteration, System, iterations
from fastlogreg.solvers.result import DualPoint
from fastlogreg.sources import Source

_ITERATIONS_BEFORE_ROUNDING = 6  # a residual that lasts so long may be rounding error


class Certificate(NamedTuple):
    gap: float  # the bound, which is at most F itself
    attainable: float  # about what the bound would be, had the Newton equation been solved exactly
    dual: DualPoint | None = None
    unfinished: bool = False  # whether a new Hessian might yet prove this point


def bracket(objective: Objective, point: Point, slopes: Array) -> float:
    """The penalty's part of the bound, for these slopes of the loss."""
    value, factor = objective.flat_penalty.fenchel_young(point.params, slopes)
    return value + (1 - factor) * point.value


class _Search:
    """The probabilities q so far, known by their slopes v and by their distance from p."""

    def __init__(self, objective: Objective, point: Point, system: System, allowed: float) -> None:
        self.objective, self.point, self.system, self.allowed = objective, point, system, allowed
        self.step, self.slopes = np.zeros(objective.size), point.loss_gradient
        self.distance = self.change = 0.0  # the first is the root of the chi-squared sum
        self.tolerances = self._tolerances(np.zeros(objective.source.n_features))
        self.measured_columns = False

    def _tolerances(self, by_column: Array) -> Array:
        objective = self.objective
        if not objective.far:  # a pass then sums the values as they are
            by_column = by_column + math.sqrt(VALUE_ROUNDING) * np.abs(objective.centre)
        return objective.per_param(by_column, math.sqrt(COLLINEAR)) * self.point.loss

    def measure_columns(self) -> None:
        """Find the error below which a column's slope cannot be told from its target.

        A factored Hessian shows what so small an error can gain in every direction that is not
        collinear, so it allows as much as collinearity does. Otherwise, only rounding is allowed.
        """
        objective, at = self.objective, self.objective.unpack(self.point.params)
        moments = self.system.rows.curvature_moments(objective.loss, *at, objective.centre)
        share = COLLINEAR if self.system.factored else VALUE_ROUNDING
        # An outlier adds to a column's spread, but not to the rounding of its other rows.
        usual = np.where(objective.typical > 0, 10 * objective.typical, np.inf)
        spread = np.minimum(np.sqrt(moments.squares / moments.weight), usual)
        mean = np.abs(moments.sums) / moments.weight
        self.tolerances = self._tolerances(share**0.5 * spread + VALUE_ROUNDING**0.5 * mean)
        self.measured_columns = True

    def add(self, iteration: Iteration) -> None:
        """Extend the step. The triangle inequality bounds its two measures."""
        length, direction, product, _ = iteration
        self.step = self.step + length * direction
        self.slopes = self.slopes + length * product.vector
        self.distance += length * math.sqrt(abs(product.chi_squared))
        self.change += length * product.change

    def measure_step(self) -> None:
        """Find the two measures exactly, in one more pass."""
        rows, anchor = self.system.rows, self.system.anchor
        measured = self.objective.hessian_product(self.point, self.step, rows, anchor)
        self.distance, self.change = math.sqrt(abs(measured.chi_squared)), measured.change

    def inflation(self) -> float:
        """About how many rows each of the step's rows stands for."""
        return self.objective.source.n_rows / self.system.rows.n_rows

    def divergence(self) -> float:
        if not self.change < 0.99:  # nearer 1, rounding may hide a probability that reaches 0
            return math.inf
        return self.distance * self.distance / (2 * (1 - self.change))

    def residual(self) -> Array:
        """What is left of the Newton equation, and the other parameters' KKT violations."""
        penalty, params = self.objective.flat_penalty, self.point.params
        return penalty.subgradient(params, self.slopes + penalty.ridge * (params + self.step))

    def error(self, residual: Array) -> Array:
        """The part of the residual that is within the tolerances."""
        return np.minimum(np.maximum(residual, -self.tolerances), self.tolerances)

    def solved_bracket(self, residual: Array) -> float:
        """The bracket as it would be, were the Newton equation solved exactly."""
        removed = np.where(self.system.free, residual, self.error(residual))
        return bracket(self.objective, self.point, self.slopes - removed)

    def bound(self, residual: Array, wanted: float) -> float:
        """The bound, with the error in the slopes charged by what it could gain; or F, if it is
        not below `wanted`.
        """
        objective, point, error = self.objective, self.point, self.error(residual)
        main = self.divergence() + bracket(objective, point, self.slopes - error)
        if not main < wanted:
            return point.value
        curved = abs(float(error @ self.system.precondition(error * self.system.free))) / 2
        # Along collinear columns only the penalty changes, and it can at most vanish.
        penalised = np.abs(np.where(objective.flat_penalty.free, 0.0, error))
        flat = min(2 * float(penalised @ np.abs(point.params)), abs(point.value - point.loss))
        root = math.sqrt(main) + math.sqrt(curved)
        return root * root + flat + objective.rounding(point.params, point.value, self.allowed)

    def with_intercept_solved(self, residual: Array) -> "_Search | None":
        """The search after a step in the one intercept alone, if that step completes the proof.

        The intercept's slope must vanish, which takes many iterations on all the parameters.
        """
        objective, point = self.objective, self.point
        if objective.size - objective.n_coef != 1 or not objective.penalty.ridge.all():
            return None
        rest = bracket(objective, point, np.append(self.slopes[:-1], 0.0))
        if not self.divergence() + rest < 0.8 * self.allowed:
            return None
        alone = intercept_system(objective, point, self.system.rows, self.system.anchor)
        other = copy.copy(self)
        if iteration := next(iterations(objective, point, alone, residual), None):
            other.add(iteration)
        return other if other.bound(other.residual(), self.allowed) <= self.allowed else None


def intercept_system(
    objective: Objective, point: Point, rows: Source, anchor: Array | None = None
) -> System:
    """The Newton equation in one intercept, which one iteration solves on any preconditioner."""
    free = np.arange(objective.size) >= objective.n_coef
    return System(rows, free, lambda slopes: slopes * (4 / point.loss), anchor=anchor)


def certify(
    objective: Objective, point: Point, system: System, allowed: float, most: int,
    thorough: bool = False,
) -> Certificate:  # fmt: skip
    """Seek a bound within `allowed`, in at most `most` iterations on this Newton equation.

    Unless `thorough`, it gives up as soon as it is clear that the point is not good enough.
    """
    search, gained = _Search(objective, point, system, allowed), 0.0
    if thorough or objective.penalty.free.any():
        search.measure_columns()
    steps = iterations(objective, point, system, search.residual())
    best, wanted = Certificate(point.value, math.inf), point.value if thorough else allowed
    # Only a fit with no intercepts, or one that is solved to rounding error, can do without a step.
    for count in range(0 if thorough or not objective.fit_intercept else 1, most + 1):
        if iteration := next(steps, None) if count else None:
            search.add(iteration)
            gained += iteration.gain
        last = count == most or (count > 0 and iteration is None)
        if (last or count >= _ITERATIONS_BEFORE_ROUNDING) and not search.measured_columns:
            search.measure_columns()
        residual = search.residual()
        gap = search.bound(residual, wanted)
        if gap > allowed and count and (finished := search.with_intercept_solved(residual)):
            search, gap = finished, finished.bound(finished.residual(), wanted)
        solved = 0.0 if gap <= allowed else search.solved_bracket(residual)
        # The step's gain is a floor under the divergence, which no further iteration lowers.
        if count > 1 and gained + solved <= allowed < search.divergence() + solved:
            search.measure_step()
            gap = search.bound(residual, wanted)
        promising = search.divergence() + solved <= allowed
        if gap <= best.gap:
            dual = DualPoint(search.step, search.slopes, search.change, system.anchor)
            best = Certificate(gap, solved + search.distance * search.distance / 2, dual)
        if gap <= allowed or last or (count and not (promising or thorough)):
            break
    stale = system.anchor is not None and gained * search.inflation() + solved <= allowed / 2
    return best._replace(unfinished=promising or stale)
