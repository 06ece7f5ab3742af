"""The loop of `"auto"`: step, search, and buy better curvature once slow steps have cost as much.

Curvature starts cheap. Each rebuild may cost a share of all that the fit has spent, so an easy
problem never pays for an exact Hessian, and a hard one ends in Newton's method.
"""

import math
from collections.abc import Generator
from typing import Any

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point, evaluate_each
from fastlogreg.solvers.curvature import MAX_VALUES, fair_price, plan
from fastlogreg.solvers.lbfgs import ridge_bound
from fastlogreg.solvers.line_search import Step, line_search
from fastlogreg.solvers.model import Model, model_columns
from fastlogreg.solvers.proximal import best_shift
from fastlogreg.solvers.result import DEFAULT_TOL, Goal, Result

_FIRST_PASSES = 3.0  # the first curvature may cost this many passes
_LATER_PASSES = 5.0  # a later one this many, or
_LATER_SHARE = 0.7  # this share of all that has been spent
_SMALL_COST = 2e7  # about a millisecond: always affordable, and solved to rounding error
_CHECK_PRICE = 1e9  # always worth paying for a whole Hessian, to confirm a stop
_HOLLOW = 5  # or a fifth of that, where under a fifth of X is stored: its passes are so quick
# The gap is taken as the predicted decrease times one of these, by the kind of curvature.
_DOUBT_EXACT, _DOUBT_SAMPLED, _DOUBT_PARTIAL = 2.0, 4.0, 10.0
# An L1 fit that needs over this many iterations has nearly flat valleys, as along rare words that
# share their rows. The doubt then grows with the square of the count, up to a limit.
_BRISK, _DOUBT_SLOW = 28, 100.0
_MANY_STEPS = 12  # a whole Hessian that needs more is no better than a partial one
_STALE_SHIFT = 3.0  # scores that have moved this far call for new curvature before a stop
_DEAREST = 2.0  # or up to this many times as far, if it is dear
_LONG_STEP = 0.4  # in score: a step this long is not yet where F is a parabola
_IDLE_STEPS = 8  # in a row that lower neither F nor the predicted decrease
_CRAWLING = 500  # iterations: Newton steps that need more are blind to some direction
_PATIENCE = 4e11  # some tens of seconds: a crawl that has cost this much is given up
_RETRIES = 6  # with ever better curvature, after steps have stopped helping


class _Descent:
    def __init__(self, objective: Objective, start: Point, goal: Goal) -> None:
        self.objective, self.goal, self.point = objective, goal, start
        self.history, self.predictions, self.spent = [start.value], [math.inf], 0.0
        self.newton_steps = 0
        source, allowance = objective.source, _FIRST_PASSES * objective.pass_cost + _SMALL_COST
        allowance += goal.outlay
        hollow = _HOLLOW * source.n_entries < source.n_rows * source.n_features
        self.check_price = _CHECK_PRICE / _HOLLOW**hollow
        if objective.loss.couples_classes and not goal.rough:
            # Blocks would only put off the whole Hessian that has the last word.
            price = fair_price(objective, objective.survey.sample or source)
            allowance = max(allowance, price if price < self.check_price else 0.0)
        self.model = Model(objective, start, allowance)
        if self.model.renewable(start):  # it was left by the last fit on a path
            self.rebuild(allowance)
        small = self.model.exact and self.model.cost + objective.pass_cost < _SMALL_COST
        self.polish = small and goal.polish and goal.tol <= DEFAULT_TOL and not goal.rough

    def allowance(self) -> float:
        passes = _LATER_PASSES * self.objective.pass_cost + _SMALL_COST
        return max(passes, _LATER_SHARE * self.spent, self.model.allowance)

    def rebuild(self, allowance: float) -> None:
        self.spent += self.model.cost
        self.model = Model(self.objective, self.point, allowance, self.model)

    def affords_hessian(self, price: float, whole: bool) -> bool:
        objective = self.objective
        if np.count_nonzero(self.point.params) ** 2 > MAX_VALUES * objective.loss.n_scores**2:
            return False  # which is quicker seen than by ranking the columns
        columns = model_columns(objective, self.point)
        return bool(plan(objective, objective.source, columns, price, whole or objective.has_l1))

    def aim(self) -> float:
        """The gap at which to stop, which may be less than the promise allows."""
        value = self.point.value
        if self.goal.rough:
            return self.goal.allowed(value)
        share = 0.0 if self.polish else self.goal.tol * 1e-2
        return min(self.goal.allowed(value), max(share, 1e-19) * value)

    def fall(self) -> float:
        """How far F has fallen lately; or, if the falls shrink slowly, twice what is to come."""
        history, window = self.history, 3 + len(self.history) // 8
        if len(history) <= window:
            return math.inf
        last = history[-1 - window] - history[-1]
        before = history[max(-1 - 2 * window, -len(history))] - history[-1 - window]
        return last * max(1.0, 2 * last / max(before - last, 0.2 * last, 1e-300))

    def gap(self, step: Step, aim: float, stuck: bool = False) -> tuple[float, float]:
        """A cautious estimate of F less its minimum; and, if only new curvature can show that it
        is below `aim`, what to spend on that.
        """
        model, point = self.model, self.point
        doubt = _DOUBT_EXACT if model.close else _DOUBT_SAMPLED if model.whole else _DOUBT_PARTIAL
        doubt = _DOUBT_PARTIAL if model.steps > _MANY_STEPS else doubt
        gap = doubt * step.predicted
        renewal = max(model.allowance, _LATER_SHARE * self.spent)
        if model.stepper.outgrown(point, step, gap <= aim):
            return math.inf, renewal
        if gap > aim or self.goal.rough:
            return gap, 0.0
        # A row's curvature falls by at most a factor of e for each unit that its score moves.
        shift = model.shift(point.params - model.params)
        if model.whole:  # many columns may move together, unseen; but the loss then shows it
            shift = max(shift, math.log(model.loss + 1e-300) - math.log(point.loss + 1e-300))
        fade = math.exp(min(shift, 50)) if model.whole else 1.0
        # A step or two more can outweigh that, and may cost less than new curvature.
        dearness = min(max(model.cost / self.objective.pass_cost / 2, 1.0), _DEAREST)
        renew = renewal if model.whole and shift > _STALE_SHIFT * dearness else 0.0
        # While a far outlier holds the curvature, long steps predict almost no decrease.
        length = model.shift(step.direction)
        negligible = min(1e-13 * point.value, 1e-5 * self.goal.allowed(point.value))
        negligible = max(negligible, 1e-3 * aim * stuck)
        if gap * fade > negligible and length * fade > _LONG_STEP:
            return math.inf, renew if length < _LONG_STEP else 0.0
        fall = self.fall()
        if model.whole:
            gap = max(gap, doubt * model.stepper.unexplored(point)) * fade
            if self.newton_steps > _CRAWLING:
                gap = max(gap, _DOUBT_PARTIAL * fall)
            return gap, renew if gap > aim else 0.0
        if (bound := ridge_bound(self.objective, point)) <= aim:
            return bound, 0.0
        # Partial curvature can miss flat directions. F must also have stopped falling, and a whole
        # Hessian has the last word where one is affordable.
        gap = gap if stuck else max(gap, fall)
        if self.objective.has_l1 and not stuck:
            taken = len(self.history) + self.goal.earlier
            gap *= min(max((taken / _BRISK) ** 2, 1.0), _DOUBT_SLOW)
        if gap > aim:
            return gap, 0.0
        price = max(0.5 * self.spent, self.check_price)
        if self.affords_hessian(price, whole=True):
            return math.inf, price
        return (math.inf, renewal) if shift > 2 * _STALE_SHIFT else (gap, 0.0)

    def too_slow(self, step: Step, aim: float) -> bool:
        """Whether new curvature would cost less than the steps that it would save."""
        model = self.model
        price = model.cost if model.exact or model.renewable(self.point) else self.allowance()
        if not model.steps or model.spent < (0.3 if model.whole else 0.7) * price:
            return False
        back = min(model.steps, 1 + model.steps // 2)
        rate = ((step.predicted + 1e-300) / (self.predictions[-back] + 1e-300)) ** (1 / back)
        searching = model.spent > 3 * model.steps * self.objective.pass_cost
        stalled = rate >= 0.999 or (model.spent > 2 * price and (model.steps > 12 or searching))
        if not stalled:
            to_go = math.log(max(_DOUBT_SAMPLED * step.predicted / (aim + 1e-300), 1))
            steps_left = to_go / -math.log(rate + 1e-300)
            repaid = rate > 0.03 and 0.6 * (steps_left - 1) * self.objective.pass_cost > price
            if not repaid:
                return False
        # Another sketch would be little better.
        return not model.sketched or model.spent >= 3 * price or self.affords_hessian(price, False)

    def propose(self, aim: float) -> tuple[Step, float]:
        """The next step and the gap, on new curvature if that is due."""
        step = self.model.stepper.step(self.point, aim)
        gap, price = self.gap(step, aim)
        if not price and self.model.faded(self.point):
            price = self.model.allowance
        if gap > aim and (price or self.too_slow(step, aim)):
            self.rebuild(price or self.allowance())
            step = self.model.stepper.step(self.point, aim)
            gap = self.gap(step, aim)[0]
        return step, gap

    def advance(self, step: Step, whole: Point) -> bool:
        """Search along the step, which ends at `whole`. False if no better point was found."""
        objective, tally = self.objective, self.objective.source.tally
        passes = tally.passes
        point = line_search(objective, self.point, step, whole)
        spent = (1 + tally.passes - passes) * objective.pass_cost
        self.spent += spent
        self.model.spent += spent
        if point is None:
            return False
        self.model.stepper.learn(self.point, point)
        self.model.steps += 1
        self.newton_steps += self.model.whole
        self.predictions.append(step.predicted)
        self.point = point
        self.history.append(point.value)
        if self.goal.watch:
            self.goal.watch(point.value)
        return True

    def run(self) -> Generator[Array, Point, Result]:
        """Yields where each step ends, and is sent that point: several fits can so share a pass."""
        objective, goal, idle, retries = self.objective, self.goal, 0, 0
        # On separated data F falls for ever, unless every column is penalised.
        free = objective.penalty.free
        floor = (1e-13 if free.all() else 1e-30 if free.any() else 1e-250) * goal.null_value
        lowest, least_predicted = self.point.value, math.inf
        while True:
            aim = self.aim()
            step, gap = self.propose(aim)
            if gap <= aim or self.point.value <= floor:
                break
            hopeless = self.newton_steps > _CRAWLING and self.spent > _PATIENCE
            if len(self.history) > goal.max_iter or hopeless:
                gap = self.gap(step, goal.allowed(self.point.value))[0]
                break
            hopeful = idle <= _IDLE_STEPS and step.slope < 0
            if hopeful and self.advance(step, (yield self.point.params + step.direction)):
                value = self.point.value
                helped = value < lowest * (1 - 1e-15) or step.predicted < 0.5 * least_predicted
                lowest, least_predicted = min(lowest, value), min(least_predicted, step.predicted)
                idle = 0 if helped else idle + 1
                continue
            if self.model.exact and self.model.params is not self.point.params:
                self.rebuild(self.model.allowance)
                step, idle = self.model.stepper.step(self.point, aim), 1
            gap = self.gap(step, goal.allowed(self.point.value), stuck=True)[0]
            final = self.model.exact and self.model.params is self.point.params and not idle
            if gap <= goal.allowed(self.point.value) or final or retries == _RETRIES:
                break
            idle, retries = 0, retries + 1
            self.rebuild(4 * self.allowance())
        if objective.has_l1 and objective.loss.couples_classes:
            self.point = best_shift(objective, self.point)
            self.history[-1] = self.point.value
        gap += objective.unpacking_loss(self.point) + self.model.forgone(self.point.gradient)
        done = gap <= goal.allowed(self.point.value)
        return Result(self.point.params, self.history, done, gap, whole=self.model.whole)


def descend_together(objectives: list[Objective], starts: list[Point], goal: Goal) -> list[Result]:
    """Minimise objectives that `evaluate_each` takes, in the same passes."""
    with np.errstate(all="ignore"):
        descents = [_Descent(*each, goal) for each in zip(objectives, starts, strict=True)]
        runs = [descent.run() for descent in descents]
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
                objectives[-1].memory.point = descents[-1].point
                return [results[k] for k in range(len(runs))]
            found = evaluate_each([objectives[k] for k in asked], list(asked.values()))
            points = dict(zip(asked, found, strict=True))
            del found


def descend(objective: Objective, start: Point, goal: Goal) -> Result:
    """Minimise from a point that has been evaluated."""
    return descend_together([objective], [start], goal)[0]
