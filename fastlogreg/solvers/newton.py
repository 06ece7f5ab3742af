"""The one Newton loop: step, search, refresh the preconditioner when it pays, and stop at a proof.

The first preconditioner is cheap. Each later one may cost a share of all that the fit has spent,
so an easy problem never pays for an exact Hessian, and a hard one ends in Newton's method.
"""

import math
from collections.abc import Generator
from typing import Any

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point, evaluate_each
from fastlogreg.solvers import costs
from fastlogreg.solvers.certificate import Certificate
from fastlogreg.solvers.line_search import Step, line_search
from fastlogreg.solvers.model import Model
from fastlogreg.solvers.prover import Prover
from fastlogreg.solvers.proximal import best_shift
from fastlogreg.solvers.result import DEFAULT_TOL, Goal, Result, Stop

_FIRST_PASSES = 3.0  # the first preconditioner may cost this many passes
_SPENT_SHARE = 0.7  # and a later one this share of all that has been spent
_SAFETY_FACTOR = 4.0  # an inexact solve takes its gap to be this many times the predicted decrease
_DAMPING = 0.002  # times the last gain in F, once steps overshoot: see `Loss.damped`
_MAX_IDLE_STEPS = 8  # in a row that lower neither F nor the predicted decrease
_MAX_FAILED_PROOFS = 3  # in which a probability went to 0, before separation is suspected
_PATIENCE = 60_000 * costs.MILLISECOND  # a fit that has cost this much must keep halving its gap


class _Fit:
    def __init__(self, objective: Objective, start: Point, goal: Goal, outlay: float) -> None:
        self.objective, self.goal, self.point = objective, goal, start
        self.history, self.predictions, self.spent = [start.value], [math.inf], 0.0
        self.misled, self.n_blocked = False, 0
        budget = _FIRST_PASSES * objective.pass_cost + costs.MILLISECOND + outlay
        self.model = Model(objective, start, budget, goal.hessians)
        if self.model.is_stale_sample(start):  # it was left by the last fit on a path
            self.refresh(budget)
        small = self.model.exact and self.model.cost + objective.pass_cost < costs.MILLISECOND
        self.polish = small and goal.polish and goal.tol <= DEFAULT_TOL and not goal.inexact
        self.prover = Prover(objective, all_rows=outlay > 0)
        self.lower = 0.0  # the greatest lower bound on F so far
        self.retry_below, self.failed_at, self.n_unbounded = math.inf, math.inf, 0

    def budget(self) -> float:
        passes = 2 * _FIRST_PASSES * self.objective.pass_cost + costs.MILLISECOND
        return max(passes, _SPENT_SHARE * self.spent, self.model.budget)

    def refresh(self, budget: float) -> None:
        self.spent += self.model.cost
        self.misled = False
        model, source, damping = self.model, self.objective.source, 0.0
        if model.damping or self.n_blocked >= 2:
            recent = self.history[-1 - model.n_steps] - self.history[-1]
            damping = _DAMPING * max(recent, 0) * source.n_rows / source.weight
        self.n_blocked = 0
        self.model = Model(self.objective, self.point, budget, self.goal.hessians, model, damping)

    def aim(self) -> float:
        """The predicted decrease at which to stop, or to seek a proof."""
        value, goal = self.point.value, self.goal
        if goal.inexact:
            return goal.allowed(value) / _SAFETY_FACTOR
        if self.failed_at - value > goal.allowed(value):  # the failure was no near miss
            self.retry_below = math.inf
        share = 0.0 if self.polish else goal.tol * 1e-2
        wanted = min(goal.allowed(value), max(share, 1e-19) * value)
        if self.model.whole:  # the bound is the gap times the rows that a sampled row stands for
            looseness = 1.2 * self.objective.source.n_rows / self.prover.rows(self.model).n_rows
        else:  # the prediction is too low, and a proof under L1 is dear
            looseness = _SAFETY_FACTOR * (1 if self.objective.penalty.smooth else 2.5)
        return min(wanted / looseness, self.retry_below)

    def too_slow(self, step: Step, aim: float) -> bool:
        """Whether a new preconditioner would cost less than the steps that it would save."""
        model, point = self.model, self.point
        sketched = model.hessian is None
        if sketched and model.n_steps >= 10 and point.loss < 0.6 * model.loss:
            return self.objective.penalty.smooth  # its rows have since lost much of their curvature
        price = model.price(point, self.budget())
        if not model.n_steps or model.spent < (0.3 if model.whole else 0.7) * price:
            return False
        back = 1 + model.n_steps // 2
        rate = ((step.predicted + 1e-300) / (self.predictions[-back] + 1e-300)) ** (1 / back)
        if rate < 1 and not self.misled:
            steps_left = math.log(step.predicted / (aim + 1e-300)) / -math.log(rate + 1e-300)
            if (steps_left - 2.5) * model.spent / model.n_steps < (
                1.2 if model.whole else 1.7
            ) * price:
                return False
        # Another sketch would be little better than this one.
        if sketched and not self.misled and model.spent < 3 * model.budget:
            return model.plan(point, self.objective.source, price) is not None
        return True

    def propose(self, aim: float) -> Step:
        """The next step, from a new preconditioner if that is due."""
        step = self.model.stepper.step(self.point, aim)
        outgrown = self.model.outside_gain(self.point) > step.predicted
        if outgrown or (step.predicted > aim and self.too_slow(step, aim)):
            self.refresh(self.budget())
            step = self.model.stepper.step(self.point, aim)
        return step

    def prove(self, thorough: bool = False) -> Certificate:
        point, tally = self.point, self.objective.source.tally
        if self.objective.loss.couples_classes and not self.objective.penalty.smooth:
            self.point = point = best_shift(self.objective, point)
            self.history[-1] = point.value
        passes, allowed = tally.passes, self.goal.allowed(point.value)
        found = self.prover.certify(point, allowed, self.model, self.spent, thorough)
        self.spent += (tally.passes - passes) * self.objective.pass_cost
        self.lower = max(self.lower, point.value - found.gap)
        return found

    def accepts(self, found: Certificate, step: Step) -> bool:
        allowed = self.goal.allowed(self.point.value)
        if found.gap <= allowed:
            return True
        return (
            self.prover.too_dear
            and found.gap < 0.05 * self.point.value
            and self.estimate(step) <= allowed
        )

    def estimate(self, step: Step) -> float:
        """The gap of a pure L1 fit that is too large to prove, from how F has lately fallen."""
        history, window = self.history, 3 + len(self.history) // 8
        if len(history) <= window:
            return math.inf
        last = history[-1 - window] - history[-1]
        before = history[max(-1 - 2 * window, -len(history))] - history[-1 - window]
        to_come = last * max(1.0, 2 * last / max(before - last, 0.2 * last, 1e-300))
        return max(10 * step.predicted, to_come) * min(max((len(history) / 20) ** 2, 1), 100)

    def postpone(self, found: Certificate, step: Step) -> None:
        """After a failed proof, choose how much smaller a step must be before the next."""
        change = found.dual.change if found.dual else 0.0
        shortfall = max(found.attainable / self.goal.allowed(self.point.value), (2 * change) ** 2)
        self.retry_below = step.predicted / min(max(shortfall, 1.5), 1e3)
        self.failed_at = self.point.value
        self.n_unbounded += change > 0.5
        self.misled |= change > 0.5

    def advance(self, step: Step, whole: Point, passes: int) -> bool:
        """Search along the step, which ends at `whole`. False if no better point was found."""
        objective, tally = self.objective, self.objective.source.tally
        before = tally.passes
        point = line_search(objective, self.point, step, whole)
        spent = (passes + tally.passes - before) * objective.pass_cost
        self.spent += spent
        self.model.spent += spent
        if point is None:
            return False
        self.n_blocked += whole.value > self.point.value + step.predicted
        self.model.stepper.learn(self.point, point)
        self.model.n_steps += 1
        self.predictions.append(step.predicted)
        self.point = point
        self.history.append(point.value)
        if self.goal.watch:
            self.goal.watch(self.model.name, point.value, point.value - self.lower)
        return True

    def result(self, stop: Stop, found: Certificate | None = None) -> Result:
        if found is None:
            return Result(self.point.params, self.history, stop)
        gap = min(found.gap, self.point.value - self.lower + self.objective.noise(self.point))
        return Result(self.point.params, self.history, stop, gap, dual=found.dual)

    def finish(self, stop: Stop, step: Step) -> Result:
        """The result where no more steps can be taken, which may yet be provably good enough."""
        if self.goal.inexact:
            return self.result(stop)
        found = self.prove(thorough=True)
        return self.result(Stop.CONVERGED if self.accepts(found, step) else stop, found)

    def run(self) -> Generator[Array, Point, Result]:
        """Yields where each step ends, and is sent that point: several fits can so share a pass."""
        objective, goal, idle = self.objective, self.goal, 0
        free = objective.penalty.free
        may_separate = free.any() and not goal.exists
        # On separated data F falls for ever.
        floor = ((1e-13 if free.all() else 1e-30) if may_separate else 1e-250) * goal.null_value
        lowest, least_predicted, halved_at = self.point.value, math.inf, 0.0
        while self.point.value > floor:
            aim = self.aim()
            step = self.propose(aim)
            if step.predicted <= aim:
                if goal.inexact:
                    return self.result(Stop.CONVERGED)
                if self.accepts(found := self.prove(), step):
                    return self.result(Stop.CONVERGED, found)
                self.postpone(found, step)
                if may_separate and self.n_unbounded >= _MAX_FAILED_PROOFS:
                    break
                if self.model.outside_gain(self.point):
                    self.refresh(self.budget())
                step = (
                    self.model.stepper.step(self.point, self.aim())
                    if not self.model.n_steps
                    else step
                )
            if len(self.history) > goal.max_iter:
                return self.finish(Stop.MAX_ITER, step)
            if self.spent > 2 * halved_at + _PATIENCE:
                return self.finish(Stop.SLOW, step)
            hopeful = idle <= _MAX_IDLE_STEPS and step.slope < 0
            if hopeful and self.advance(step, (yield self.point.params + step.direction), 1):
                value = self.point.value
                if step.predicted < 0.5 * least_predicted:
                    least_predicted, halved_at, idle = step.predicted, self.spent, 0
                else:
                    idle = 0 if value < lowest * (1 - 1e-15) else idle + 1
                lowest = min(lowest, value)
                continue
            fresh = self.model.params is self.point.params
            result = self.finish(Stop.ROUNDING if self.model.exact else Stop.MEMORY, step)
            if result.converged or (self.model.exact and (fresh or idle)):
                return result
            if not self.model.exact and self.model.budget > _PATIENCE:
                return result
            self.refresh(self.model.budget if self.model.exact else 4 * self.budget())
            idle = 0
        return self.result(Stop.UNBOUNDED)


def solve_together(
    objectives: list[Objective], starts: list[Point], goal: Goal, outlay: float = 0.0
) -> list[Result]:
    """Minimise objectives that `evaluate_each` takes, in the same passes."""
    with np.errstate(all="ignore"):
        fits = [_Fit(*each, goal, outlay) for each in zip(objectives, starts, strict=True)]
        runs = [fit.run() for fit in fits]
        points: dict[int, Any] = dict.fromkeys(range(len(runs)))
        results = {}
        while True:
            asked = {}
            for k in list(points):
                try:
                    asked[k] = runs[k].send(points.pop(k))
                except StopIteration as stop:
                    results[k] = stop.value
            if not asked:
                objectives[-1].memory.point = fits[-1].point
                return [results[k] for k in range(len(runs))]
            found = evaluate_each([objectives[k] for k in asked], list(asked.values()))
            points = dict(zip(asked, found, strict=True))
            del found


def solve(objective: Objective, start: Point, goal: Goal, outlay: float = 0.0) -> Result:
    """Minimise from a point that has been evaluated.

    If the objective is on a working set, `outlay` is what it cost to set up, which the first
    preconditioner may match.
    """
    return solve_together([objective], [start], goal, outlay)[0]
