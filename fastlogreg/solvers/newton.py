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
from fastlogreg.solvers.line_search import Step, line_search
from fastlogreg.solvers.model import Model
from fastlogreg.solvers.progress import Progress
from fastlogreg.solvers.proximal import best_shift
from fastlogreg.solvers.result import Goal, Result, Stop
from fastlogreg.solvers.stopping import Stopping

_FIRST_PASSES = 3.0  # the first preconditioner may cost this many passes,
_SPENT_SHARE = 0.7  # and a later one twice as many, or this share of all that has been spent
_DAMPING = 0.002  # times the last model's gain in F, once steps overshoot: see `Loss.damped`
_MAX_IDLE_STEPS = 8  # in a row that lower neither F nor the predicted decrease
_PATIENCE = 60_000 * costs.MILLISECOND  # a fit that has cost this much must keep halving its steps


class _Fit:
    """The state of one minimisation. `spent` is its cost so far, in the unit of `costs`."""

    def __init__(self, objective: Objective, start: Point, goal: Goal, setup_cost: float) -> None:
        self.objective, self.goal, self.point = objective, goal, start
        self.history, self.spent = [start.value], 0.0
        budget = _FIRST_PASSES * objective.pass_cost + costs.MILLISECOND + setup_cost
        if objective.loss.couples_classes and not goal.inexact:
            budget = max(budget, costs.modest_hessian(objective))
        self.model = Model(objective, start, budget, goal.hessians)
        if self.model.is_stale_sample(start):  # it was left by the last fit on a path
            self.refresh(budget)
        self.stopping = Stopping(objective, goal, self.model, all_rows=setup_cost > 0)
        self.progress = Progress(objective, goal)

    def budget(self) -> float:
        passes = 2 * _FIRST_PASSES * self.objective.pass_cost + costs.MILLISECOND
        return max(passes, _SPENT_SHARE * self.spent, self.model.budget)

    def refresh(self, budget: float, may_damp: bool = True) -> None:
        old, source, damping = self.model, self.objective.source, 0.0
        if may_damp and not self.goal.inexact and (old.damping or old.n_overshoots >= 2):
            gain = max(self.history[-1 - len(old.predictions)] - self.point.value, 0.0)
            damping = _DAMPING * gain * source.n_rows / source.weight
        self.spent += old.cost
        self.model = Model(self.objective, self.point, budget, self.goal.hessians, old, damping)

    def propose(self) -> tuple[Step, float]:
        """The next step, from a new preconditioner if that is due; and the aim for its decrease."""
        aim = self.stopping.aim(self.point, self.model)
        step = self.model.stepper.step(self.point, aim)
        if self.model.is_worth_replacing(self.point, step, aim, self.budget()):
            self.refresh(self.budget())
            aim = self.stopping.aim(self.point, self.model)
            step = self.model.stepper.step(self.point, aim)
        return step, aim

    def attempt(self, step: Step, otherwise: Stop | None = None) -> Result | None:
        """As `Stopping.attempt`, here."""
        objective, stopping = self.objective, self.stopping
        if objective.loss.couples_classes and not objective.penalty.smooth:
            self.point = best_shift(objective, self.point)
            self.history[-1] = self.point.value
        passes, n_infeasible = objective.source.tally.passes, stopping.n_infeasible
        result = stopping.attempt(self.point, self.model, step, self.history, self.spent, otherwise)
        self.spent += (objective.source.tally.passes - passes) * objective.pass_cost
        self.model.unproved = True
        repeated = stopping.prover.n_failures > 2
        self.model.inadequate |= repeated or stopping.n_infeasible > n_infeasible
        return result

    def advance(self, step: Step, end: Point) -> bool:
        """Search along the step, whose `end` has been evaluated. False if nothing is better."""
        objective, passes = self.objective, self.objective.source.tally.passes
        point = line_search(objective, self.point, step, end)
        cost = (1 + objective.source.tally.passes - passes) * objective.pass_cost
        self.spent += cost
        self.model.spent += cost
        if point is None:
            return False
        self.model.learn(self.point, step, end, point)
        self.point = point
        self.history.append(point.value)
        self.progress.report(point, self.model)
        return True

    def recover(self, step: Step, was_idle: bool) -> Result | None:
        """When steps no longer help: the result, or None if there is a stronger model to try."""
        model = self.model
        result = self.attempt(step, Stop.ROUNDING if model.exact else Stop.MEMORY)
        assert result is not None
        exhausted = model.strongest and (was_idle or model.params is self.point.params)
        if (
            result.stop in (Stop.CONVERGED, Stop.OUTGROWN)
            or exhausted
            or (not model.exact and model.budget > _PATIENCE)
        ):
            return result
        model.inadequate = True
        self.refresh(model.budget if model.exact else 4 * self.budget(), may_damp=False)
        return None

    def run(self) -> Generator[Array, Point, Result]:
        """Yields where each step ends, and is sent that point: several fits can so share a pass."""
        goal, penalty, free = self.goal, self.objective.flat_penalty, self.objective.penalty.free
        may_separate = free.any() and not goal.exists
        # On separated data F falls for ever.
        floor = ((1e-13 if free.all() else 1e-30) if may_separate else 1e-250) * goal.null_value
        lowest, least_predicted, spent_by_then, idle = self.point.value, math.inf, 0.0, 0
        stepping = 0.0
        while self.point.value > floor and not (may_separate and self.stopping.n_infeasible >= 3):
            step, aim = self.propose()
            if step.predicted <= aim and (result := self.attempt(step)):
                return result
            stepping += step.cost
            spent = self.spent + stepping
            if len(self.history) > goal.max_iter or spent > 2 * spent_by_then + _PATIENCE:
                reason = Stop.MAX_ITER if len(self.history) > goal.max_iter else Stop.SLOW
                result = self.attempt(step, reason)
                assert result is not None
                return result
            hopeful = idle <= _MAX_IDLE_STEPS and step.slope < 0
            end = penalty.moved(self.point.params, step.direction)
            if not (hopeful and self.advance(step, (yield end))):
                if result := self.recover(step, idle > 0):
                    return result
                idle = 0
            elif step.predicted < least_predicted / 2:
                least_predicted, spent_by_then, idle = step.predicted, spent, 0
            else:
                idle = 0 if self.point.value < lowest * (1 - 1e-15) else idle + 1
            lowest = min(lowest, self.point.value)
        return Result(self.point.params, self.history, Stop.UNBOUNDED, self.point.value)


def solve_together(
    objectives: list[Objective], starts: list[Point], goal: Goal, setup_cost: float = 0.0
) -> list[Result]:
    """Minimise objectives that `evaluate_each` takes, in the same passes."""
    with np.errstate(all="ignore"):
        fits = [_Fit(*each, goal, setup_cost) for each in zip(objectives, starts, strict=True)]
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


def solve(objective: Objective, start: Point, goal: Goal, setup_cost: float = 0.0) -> Result:
    """Minimise from a point that has been evaluated.

    If the objective is on a working set, `setup_cost` is what it cost to set up, which the first
    preconditioner may match. Its proof then moves all the rows, so that it can be extended.
    """
    return solve_together([objective], [start], goal, setup_cost)[0]
