"""The local model of F from which a fit takes its steps: the best that a budget can buy.

In order of cost, the preconditioner is a diagonal with a few leading directions, a Hessian block
for each softmax class, or the whole Hessian: from a sample, from thinned rows, or exact.
"""

import math
from dataclasses import replace

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers import costs, screening
from fastlogreg.solvers.conjugate_gradients import System
from fastlogreg.solvers.factored import Factored
from fastlogreg.solvers.hessian import Hessian, Plan, plan, varying
from fastlogreg.solvers.lbfgs import QuasiNewton
from fastlogreg.solvers.line_search import Step
from fastlogreg.solvers.low_rank import LowRank
from fastlogreg.solvers.orthant import OrthantWise
from fastlogreg.solvers.pairs import Pairs
from fastlogreg.solvers.proximal import ProximalNewton
from fastlogreg.sources import Source

_AMPLE_ROWS_PER_COLUMN = 100  # such a sample's Hessian cuts the gap fiftyfold a step
_STALE_LOSS = 0.003  # a loss that has moved by this share has moved the scores by about 0.1
_MIN_COLUMN_SIZE = 1e-130  # the curvature of a smaller column underflows


def factor(
    objective: Objective, point: Point, hessian: Hessian, whiten: bool
) -> Factored | ProximalNewton:
    """A Hessian as a preconditioner. Under L1, where whitening is costly, it is only on request."""
    if objective.penalty.smooth:
        return Factored(objective, point, hessian)
    return ProximalNewton(objective, point, hessian, whiten)


def newton_system(
    objective: Objective, point: Point, hessian: Hessian, factored: Factored | ProximalNewton,
    rows: Source, free: Array | None = None,
) -> System:  # fmt: skip
    """The Newton equation on `rows`, for the parameters of the Hessian's columns that are marked
    `free`, or else active.
    """
    covered = np.zeros(objective.size, bool)
    covered[objective.positions(hessian.plan.columns)] = True
    if free is None:
        free = objective.flat_penalty.active(point.params, point.gradient)
    solve = factored.among(free & covered)
    chosen = hessian.plan
    whole = chosen.coupled or not objective.loss.couples_classes
    accurate = whole and (isinstance(factored, Factored) or factored.whitens)
    if not (whole and chosen.rows is rows) or chosen.damping:
        return System(rows, free & covered, solve, accurate)
    anchor = None if hessian.params is point.params else hessian.params
    return System(rows, free & covered, solve, accurate, chosen.fraction == 1, anchor)


def _columns(objective: Objective, point: Point) -> Array:
    """The columns that a Hessian must cover: under L1, those in use and those next in line."""
    width = objective.source.n_features
    if not objective.penalty.smooth:
        ratios = screening.kkt_ratios(objective, point.params, point.gradient)
        wanted = screening.counts(ratios)[1]
        count = min(wanted + wanted // 8 + 10, screening.set_size(objective, ratios))
        if max(2 * count, 2.5 * screening.FIRST_COLUMNS) < width:  # or it would soon outgrow them
            return screening.greatest(ratios, count)
    return np.arange(width)


def _refuse_tiny(objective: Objective, max_abs: Array) -> None:
    if ((max_abs > 0) & (max_abs < _MIN_COLUMN_SIZE) & objective.penalty.free).any():
        raise ValueError(
            "X has an unpenalised column whose values are too small to square (below "
            f"{_MIN_COLUMN_SIZE:g}). Rescale that column."
        )


def _is_ample(sample: Source) -> bool:
    return sample.n_rows >= _AMPLE_ROWS_PER_COLUMN * (sample.n_features + 1)


class Model:
    """The best preconditioner within `budget`, and the method that steps with it."""

    def __init__(
        self, objective: Objective, point: Point, budget: float, hessians: bool,
        previous: "Model | None" = None, damping: float = 0.0,
    ) -> None:  # fmt: skip
        self.objective, self.budget, self._hessians = objective, budget, hessians
        self.params, self.loss, self.spent = point.params, point.loss, 0.0
        self.predictions: list[float] = []  # of the decrease, by each of its steps
        self.n_overshoots = 0
        self.unproved = False  # whether a proof has failed
        self.inadequate = False  # whether proofs have failed badly or often, or steps have stalled
        self.number: int = 1 + (previous.number if previous else 0)
        self.damping = damping
        self.rows = self._choose_rows(point, previous)
        pairs = previous.release() if previous else None
        self.hessian = self._hessian(point)
        self.preconditioner: Factored | LowRank | ProximalNewton
        self.strongest = False  # whether no other model could step any better from this point
        self.whole = self.exact = False  # whether it is the Hessian itself; and of all the rows
        if self.hessian is None:
            self.preconditioner = LowRank(objective, point, self.rows.local(), budget, damping)
            _refuse_tiny(objective, self.preconditioner.max_abs)
            self.cost, curvature = self.preconditioner.cost, "a low-rank preconditioner"
        else:
            chosen = self.hessian.plan
            self.cost, self.params, self.loss = chosen.cost, self.hessian.params, self.hessian.loss
            self.whole = chosen.coupled or not objective.loss.couples_classes
            self.exact = self.whole and chosen.fraction == 1 and chosen.rows is objective.source
            whiten = bool(previous and previous.exact and (previous.inadequate or self.number > 5))
            self.preconditioner = factor(objective, point, self.hessian, whiten)
            self.strongest = self.exact and not damping and (whiten or objective.penalty.smooth)
            curvature = "a Hessian" if self.whole else "a Hessian for each class"
        pairs = Pairs(objective.size, self.whole) if self.whole or pairs is None else pairs
        self.stepper: QuasiNewton | OrthantWise | ProximalNewton
        if isinstance(self.preconditioner, ProximalNewton):
            self.stepper, method = self.preconditioner, "proximal Newton"
        elif isinstance(self.preconditioner, LowRank) and not objective.penalty.smooth:
            self.stepper = OrthantWise(objective, self.preconditioner, pairs)
            method = "orthant-wise L-BFGS"
        else:
            self.stepper, method = QuasiNewton(self.preconditioner, pairs, self.whole), "L-BFGS"
        self.name = f"{method} on {curvature}"

    def release(self) -> Pairs | None:
        """Free the matrices, before the next model forms its own. The pairs may serve that one."""
        stepper = self.stepper
        del self.stepper, self.preconditioner, self.hessian
        return None if self.whole or isinstance(stepper, ProximalNewton) else stepper.pairs

    def _choose_rows(self, point: Point, previous: "Model | None") -> Source:
        """The rows to form curvature from: the sample, for as long as that serves."""
        objective = self.objective
        sample, source = objective.survey.sample, objective.source
        if sample is None or (previous and not previous.is_stale_sample(point)):
            return source
        if objective.survey.leverage and not _is_ample(sample):  # too few for the rare columns
            thinned = self.plan(point, source, self.budget)
            if thinned and thinned.fraction * source.n_rows > 3 * sample.n_rows:
                return source
        return sample

    def plan(
        self, point: Point, rows: Source, budget: float, rows_per_column: float = np.inf
    ) -> Plan | None:
        """The best Hessian within a budget, or else its blocks, if either is affordable."""
        if not self._hessians:
            return None
        objective, columns = self.objective, _columns(self.objective, point)
        chosen = plan(objective, rows, columns, budget, rows_per_column=rows_per_column)
        if chosen is None and objective.loss.couples_classes and objective.penalty.smooth:
            return plan(objective, rows, columns, budget, coupled=False)
        return chosen

    def _hessian(self, point: Point) -> Hessian | None:
        objective, memory, first = self.objective, self.objective.memory, self.number == 1
        known = memory.hessian if first else None  # from the last fit on a path
        complete = known and known.plan.columns.size == objective.source.n_features
        if complete and known and (known.plan.coupled or objective.penalty.smooth):
            self.rows = known.plan.rows
            return known
        memory.hessian = known = None  # free the old before forming the new
        # At a sample's start, a Hessian is soon more out of date than it is short of rows.
        early = first and self.rows is objective.source and objective.survey.sample is not None
        enough = _AMPLE_ROWS_PER_COLUMN if early else np.inf
        if chosen := self.plan(point, self.rows, self.budget, enough):
            _refuse_tiny(objective, objective.survey.moments.max_abs)
            columns = varying(objective, point, chosen.columns)
            memory.hessian = replace(
                chosen, columns=columns, damping=self.damping, floored=self.number < 4
            ).at(objective, point)
        return memory.hessian

    def is_stale_sample(self, point: Point) -> bool:
        """Whether the sample would do again: it is ample, and the scores have since moved.

        A fit that has needed several Hessians has a sample that misleads it.
        """
        sampled = self.whole and self.rows is not self.objective.source and _is_ample(self.rows)
        return sampled and self.number < 4 and abs(point.loss / self.loss - 1) > _STALE_LOSS

    def learn(self, before: Point, step: Step, end: Point, after: Point) -> None:
        """Take note of a step whose line search began at `end` and settled on `after`."""
        self.stepper.learn(before, after)
        self.predictions.append(step.predicted)
        self.n_overshoots += 1 if end.value > before.value + step.predicted else 0

    def _price(self, point: Point, budget: float) -> float:
        """What the next model would cost."""
        if self.exact or self.is_stale_sample(point):
            return self.cost
        if self.whole and self.hessian is not None:
            source = self.objective.source
            exact = costs.hessian(self.objective, source, self.hessian.plan.columns, True)
            return min(budget, exact.total(source))
        return budget

    def _steps_left(self, step: Step, aim: float) -> float:
        """Until the predicted decrease is down to `aim`, at its recent rate."""
        back = 1 + len(self.predictions) // 2
        rate = math.log((self.predictions[-back] + 1e-300) / (step.predicted + 1e-300)) / back
        if self.inadequate or not rate > 0:
            return math.inf
        return math.log(step.predicted / (aim + 1e-300)) / rate

    def is_worth_replacing(self, point: Point, step: Step, aim: float, budget: float) -> bool:
        """Whether a new model would cost less than the steps that it would save."""
        if isinstance(self.stepper, ProximalNewton):
            inside_gain = 0.0 if self.unproved else max(step.predicted, aim)
            if self.stepper.outside_gain(point) > inside_gain:
                return True
        n_steps, sketched = len(self.predictions), self.hessian is None
        if not n_steps or not step.predicted > aim:
            return False
        faded = n_steps >= 10 and point.loss < 0.6 * self.loss
        if sketched and faded and self.objective.penalty.smooth:
            return True  # its rows have since lost much of their curvature
        # A whole Hessian is replaced sooner, as the next is sure to finish in a few steps.
        price, reluctance = self._price(point, budget), 1.0 if self.whole else 2.0
        saving = (self._steps_left(step, aim) - 2.5) * self.spent / n_steps
        if self.spent < reluctance * price / 3 or saving < reluctance * price:
            return False
        if sketched and not self.inadequate and self.spent < 3 * self.budget:
            return self.plan(point, self.objective.source, price) is not None  # no other is better
        return True

    def system(self, point: Point, rows: Source, free: Array | None = None) -> System:
        """The Newton equation on `rows`, for the parameters that are marked `free`, or active."""
        objective, preconditioner = self.objective, self.preconditioner
        if not isinstance(preconditioner, LowRank):
            assert self.hessian is not None
            if isinstance(preconditioner, ProximalNewton):  # its matrix has learnt from its steps
                preconditioner = preconditioner.as_formed(point)
            return newton_system(objective, point, self.hessian, preconditioner, rows, free)
        if free is None:
            free = objective.flat_penalty.active(point.params, point.gradient)
        return System(rows, free, preconditioner.among(free))
