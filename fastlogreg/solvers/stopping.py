"""The stopping rule: when a proof is worth seeking, and whether it is good enough."""

import math

from fastlogreg.objective import Objective, Point
from fastlogreg.solvers import costs
from fastlogreg.solvers.certificate import Certificate
from fastlogreg.solvers.line_search import Step
from fastlogreg.solvers.model import Model
from fastlogreg.solvers.prover import Prover
from fastlogreg.solvers.result import DEFAULT_TOL, Goal, Result, Stop

_SAFETY_FACTOR = 4.0  # with no proof, the gap is taken to be this many times a step's prediction
_MAX_UNPROVED_GAP = 0.05  # of F: a looser bound shows KKT violations, whatever the estimate says


def estimate(history: list[float], step: Step) -> float:
    """The gap of a nonsmooth fit with no ridge that is too large to prove, from F's last falls.

    A fit that takes many steps has nearly flat valleys, as along rare words that share their rows,
    so the safety factor grows with the count.
    """
    window = 3 + len(history) // 8
    if len(history) <= window:
        return math.inf
    last = history[-1 - window] - history[-1]
    before = history[max(-1 - 2 * window, -len(history))] - history[-1 - window]
    # The rest of a geometric series, twice over, if the falls shrink slowly.
    to_come = last * max(1.0, 2 * last / max(before - last, last / 5, 1e-300))
    safety = min(max((len(history) / 20) ** 2, 1), 100)
    return safety * max(_SAFETY_FACTOR * step.predicted, to_come)


class Stopping:
    """One fit's attempts at a proof, and the greatest lower bound on F that they have given."""

    def __init__(self, objective: Objective, goal: Goal, model: Model, all_rows: bool) -> None:
        self._objective, self._goal, self.prover = objective, goal, Prover(objective, all_rows)
        small = model.exact and model.cost + objective.pass_cost < costs.MILLISECOND
        self._polish = small and goal.polish and goal.tol <= DEFAULT_TOL
        self._lower = 0.0
        self._failed_at = self._retry_below = math.inf  # F and the prediction for the next attempt
        self.n_infeasible = 0  # attempts whose Newton step took some probability to about 0

    def aim(self, point: Point, model: Model) -> float:
        """The predicted decrease at which to seek a proof or, if none is needed, to stop."""
        allowed = self._goal.allowed(point.value)
        if self._goal.inexact:
            return allowed / (_SAFETY_FACTOR / 2 if model.exact else _SAFETY_FACTOR)
        if self._failed_at - point.value > allowed:  # the last failure was no near miss
            self._retry_below = math.inf
        # A small problem, or a very small `tol`, goes on below the least gap that is promised.
        share = 0.0 if self._polish else self._goal.tol * 1e-2
        wanted = min(allowed, max(share, 1e-19) * point.value)
        if model.whole:  # the bound is the gap times the rows that a sampled row stands for
            looseness = 1.2 * self._objective.source.n_rows / self.prover.rows(model).n_rows
        else:  # the prediction is too low, and under L1 a failed proof is costly
            looseness = _SAFETY_FACTOR ** (1 if self._objective.penalty.smooth else 1.7)
        return min(wanted / looseness, self._retry_below)

    def attempt(
        self, point: Point, model: Model, step: Step, history: list[float], spent: float,
        otherwise: Stop | None = None,
    ) -> Result | None:  # fmt: skip
        """The result, if the point is good enough. If not, None; or a result that stops for the
        reason `otherwise`, with the best bound within reach.
        """
        allowed = self._goal.allowed(point.value)
        if self._goal.inexact:
            return Result(point.params, history, otherwise or Stop.CONVERGED)
        if self._goal.outgrown and not model.whole and self._goal.outgrown(point.params):
            return Result(point.params, history, Stop.OUTGROWN)
        # Without a Hessian one step's prediction is erratic, so F must also have stopped falling.
        falling = history[-1 - len(history) // 6] - history[-1] > allowed
        if falling and not (model.whole or otherwise):
            return None
        if self.prover.is_too_costly(point, model, spent):
            estimated = estimate(history, step) <= allowed
            if not (estimated or otherwise):
                return None
            wanted = _MAX_UNPROVED_GAP * point.value
            found = self.prover.certify_loosely(point, wanted, model)
            good_enough = estimated and found.gap <= wanted
        else:
            found = self.prover.certify(point, allowed, model, spent, otherwise is not None)
            good_enough = False
        # On a working set, only this proof's dual point will be checked against the other columns.
        gap = found.gap if self._goal.outgrown else min(found.gap, self.bound(point))
        self._lower = point.value - gap
        if gap <= allowed or good_enough:
            return Result(point.params, history, Stop.CONVERGED, gap, dual=found.dual)
        self._postpone(point, step, found, allowed)
        on_all_rows = self.prover.rows(model) is self._objective.source
        self.n_infeasible += 1 if on_all_rows and found.dual and found.dual.change > 0.5 else 0
        if otherwise is None:
            return None
        gap += self._objective.rounding(point.params, point.value, math.inf)  # in case it is F
        return Result(point.params, history, otherwise, gap, dual=found.dual)

    def _postpone(self, point: Point, step: Step, found: Certificate, allowed: float) -> None:
        change = found.dual.change if found.dual else 0.0
        shortfall = max(found.attainable / allowed, 4 * change * change)
        self._failed_at = point.value
        self._retry_below = step.predicted / min(max(shortfall, 1.5), 1e3)

    def bound(self, point: Point) -> float:
        """What the earlier proofs say of this point. F itself is always a bound, as F >= 0."""
        rounding = self._objective.noise(point) if self._lower else 0.0
        return min(point.value - self._lower + 2 * rounding, point.value)
