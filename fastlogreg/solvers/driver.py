"""The loop of `"auto"`: step, search, and buy better curvature once slow steps have cost as much.

Curvature starts cheap. Each rebuild may cost a share of all that the fit has spent, so an easy
problem never pays for an exact Hessian, and a hard one ends in Newton's method.
"""

import math

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.curvature import Curvature, Factored, plan
from fastlogreg.solvers.lbfgs import QuasiNewton, new_pairs
from fastlogreg.solvers.line_search import Step, line_search
from fastlogreg.solvers.proximal import ProximalNewton, pressure, strongest
from fastlogreg.solvers.result import DEFAULT_TOL, Goal, Result
from fastlogreg.solvers.spectral import Spectral

_FIRST_PASSES = 3.0  # the first curvature may cost this many passes
_LATER_PASSES = 5.0  # a later one this many, or
_LATER_SHARE = 0.7  # this share of all that has been spent
_SMALL_COST = 2e7  # about a millisecond: always affordable, and solved to rounding error
_NARROW = 150  # up to this many columns, an L1 model simply takes them all
# The gap is taken as the predicted decrease times one of these, by the kind of curvature.
_DOUBT_EXACT, _DOUBT_SAMPLED, _DOUBT_PARTIAL = 2.0, 4.0, 10.0
_STALE_DRIFT = 3.0  # scores that may have moved this far call for new curvature before a stop
_IDLE_STEPS = 8  # in a row that change F by no more than rounding


class _Model:
    """The present source of directions, and what is known of its worth."""

    def __init__(
        self, objective: Objective, point: Point, allowance: float, before: "_Model | None"
    ) -> None:
        self.allowance, self.steps, self.spent = allowance, 0, 0.0
        first = before is None
        source = (objective.survey.sample if first else None) or objective.source
        curvature = self._curvature(objective, point, source, first)
        self.exact = curvature is not None and curvature.plan.exact
        self.stepper: QuasiNewton | ProximalNewton
        pairs = new_pairs(objective.size)
        if before is not None and not before.stepper.whole:
            pairs = before.stepper.pairs  # type: ignore[union-attr]
        if curvature is None:
            spectral = Spectral(objective, point, source.local(), allowance)
            self.stepper = QuasiNewton(objective, spectral, pairs)
            self.cost, self.params, reach = spectral.cost, point.params, spectral.reach
        else:
            if objective.has_l1:
                self.stepper = ProximalNewton(objective, point, curvature)
            else:
                factored = Factored(objective, point, curvature)
                if factored.whole:
                    pairs.clear()
                self.stepper = QuasiNewton(objective, factored, pairs)
            self.cost, self.params = curvature.plan.cost, curvature.params
            reach = objective.survey.moments.reach
        self.reach = objective.per_param(reach, 1.0)
        self.outlier = float(
            (reach / np.where(objective.typical > 0, objective.typical, np.inf)).max(initial=1.0)
        )

    def _curvature(
        self, objective: Objective, point: Point, source: object, first: bool
    ) -> Curvature | None:
        columns = np.arange(objective.source.n_features)
        known = objective.memory.curvature
        if first and known is not None and known.plan.columns.size == columns.size:
            if known.plan.coupled or not objective.has_l1:
                return known
        if objective.has_l1 and columns.size > _NARROW:
            pressures = pressure(objective, point)
            used, wanting = int(np.isinf(pressures).sum()), int((pressures > 1).sum())
            columns = strongest(pressures, min(wanting + wanting // 8 + 10, 2 * used + 60))
        chosen = plan(objective, source, columns, self.allowance)  # type: ignore[arg-type]
        if chosen is None and objective.loss.couples_classes and not objective.has_l1:
            chosen = plan(objective, source, columns, self.allowance, coupled=False)  # type: ignore[arg-type]
        if chosen is None:
            return None
        objective.memory.curvature = None  # free it first
        objective.memory.curvature = Curvature(
            chosen, point.params, chosen.grams(objective, point.params)
        )
        return objective.memory.curvature

    def drift(self, params: Array) -> float:
        """The most that one parameter has moved any score since the curvature was formed."""
        return float((np.abs(params - self.params) * self.reach).max())


class _Descent:
    def __init__(self, objective: Objective, start: Point, goal: Goal) -> None:
        self.objective, self.goal, self.point = objective, goal, start
        self.history, self.predictions, self.spent = [start.value], [math.inf], 0.0
        self.model = _Model(
            objective, start, _FIRST_PASSES * objective.pass_cost + _SMALL_COST, None
        )
        small = self.model.exact and self.model.cost + objective.pass_cost < _SMALL_COST
        self.polish = small and goal.tol <= DEFAULT_TOL and not goal.rough

    def allowance(self) -> float:
        passes = _LATER_PASSES * self.objective.pass_cost + _SMALL_COST
        return max(passes, _LATER_SHARE * self.spent, self.model.allowance)

    def rebuild(self, allowance: float) -> Step:
        self.spent += self.model.cost
        self.model = _Model(self.objective, self.point, allowance, self.model)
        return self.model.stepper.step(self.point)

    def aim(self) -> float:
        """The gap at which to stop, which may be less than the promise allows."""
        value = self.point.value
        allowed = self.goal.allowed(value)
        if self.goal.rough:
            return allowed
        # While a far outlier holds the curvature, the predicted decrease understates the gap.
        aim = min(allowed, math.sqrt(value * allowed) / (4 * self.model.outlier))
        if self.polish:
            aim = min(aim, 1e-19 * value)
        return min(aim, max(self.goal.tol * 1e-2, 1e-19) * value)

    def gap(self, step: Step, aim: float) -> tuple[float, bool]:
        """A cautious estimate of F less its minimum, and whether stale curvature inflates it."""
        model, history = self.model, self.history
        whole = model.stepper.whole
        doubt = _DOUBT_EXACT if model.exact else _DOUBT_SAMPLED if whole else _DOUBT_PARTIAL
        gap = doubt * step.predicted
        if gap > aim:
            return gap, False
        gap = max(gap, doubt * model.stepper.unexplored(self.point))
        drift = model.drift(self.point.params)
        if whole:  # a row's curvature falls by at most a factor of e for each unit of score
            return gap * math.exp(min(drift, 50)), drift > _STALE_DRIFT
        # Partial curvature can miss flat directions, so F must also have stopped falling.
        window = 2 + len(history) // 6
        gap = max(gap, history[-window] - history[-1] if len(history) >= window else math.inf)
        stale = gap <= aim and drift > 2 * _STALE_DRIFT
        return math.inf if stale else gap, stale

    def too_slow(self, step: Step, aim: float) -> bool:
        """Whether new curvature would cost less than the steps that it would save."""
        model, each = self.model, self.objective.pass_cost
        price = model.cost if model.exact else self.allowance()
        if model.spent < (0.3 if model.stepper.whole else 0.7) * price or not model.steps:
            return False
        back = min(model.steps, 1 + model.steps // 2)
        rate = ((step.predicted + 1e-300) / (self.predictions[-back] + 1e-300)) ** (1 / back)
        if rate >= 0.999:
            return True
        steps_left = math.log(max(_DOUBT_SAMPLED * step.predicted / (aim + 1e-300), 1)) / -math.log(
            rate + 1e-300
        )
        return rate > 0.03 and 0.6 * (steps_left - 1) * each > price

    def propose(self) -> tuple[Step, float, bool]:
        """The next step, the gap, and whether it is small enough to stop."""
        step, aim = self.model.stepper.step(self.point), self.aim()
        gap, stale = self.gap(step, aim)
        if self.model.stepper.outgrown(self.point, step, gap <= aim) or (stale and gap > aim):
            step = self.rebuild(max(self.model.allowance, _LATER_SHARE * self.spent))
        elif gap > aim and self.too_slow(step, aim):
            step = self.rebuild(self.allowance())
        else:
            return step, gap, gap <= aim
        gap = self.gap(step, aim)[0]
        if gap <= aim and self.model.stepper.outgrown(self.point, step, True):
            gap = math.inf
        return step, gap, gap <= aim

    def run(self) -> Result:
        objective, goal, idle, retries = self.objective, self.goal, 0, 0
        # With no penalty, F falls for ever on separated data.
        floor = (1e-13 if objective.penalty.free.all() else 1e-250) * goal.null_value
        while True:
            step, gap, done = self.propose()
            if done or len(self.history) > goal.max_iter or self.point.value <= floor:
                break
            passes = objective.source.tally.passes
            point = line_search(objective, self.point, step) if step.slope < 0 else None
            spent = (objective.source.tally.passes - passes) * objective.pass_cost
            self.spent += spent
            self.model.spent += spent
            if point is not None:
                stuck = self.point.value - point.value <= 1e-15 * point.value
                idle = idle + 1 if stuck and step.predicted > 0.5 * min(self.predictions) else 0
                self.model.stepper.learn(self.point, point)
                self.model.steps += 1
                self.predictions.append(step.predicted)
                self.point = point
                self.history.append(point.value)
                if goal.watch:
                    goal.watch(point.value)
            if point is None or idle > _IDLE_STEPS:
                fresh, allowed = (
                    self.model.params is self.point.params,
                    goal.allowed(self.point.value),
                )
                if not self.model.stepper.whole:  # F has stopped falling, and cannot be made to
                    gap = _DOUBT_PARTIAL * step.predicted
                else:
                    gap = self.gap(step, allowed)[0]
                    if self.model.stepper.outgrown(self.point, step, True):
                        gap = math.inf
                if gap <= allowed or (fresh and self.model.exact) or retries == 6:
                    break
                idle, retries = 0, retries + 1
                self.rebuild(4 * self.allowance())
        objective.memory.point, allowed = self.point, goal.allowed(self.point.value)
        if not done and len(self.history) > goal.max_iter:
            gap = self.gap(step, allowed)[0]
            if self.model.stepper.outgrown(self.point, step, True):
                gap = math.inf
        return Result(self.point.params, self.history, gap <= allowed, gap)


def descend(objective: Objective, start: Point, goal: Goal) -> Result:
    """Minimise from a point that has been evaluated."""
    with np.errstate(all="ignore"):
        return _Descent(objective, start, goal).run()
