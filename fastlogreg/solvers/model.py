"""The curvature that a fit has bought so far, and the directions that it gives."""

from collections.abc import Callable

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.curvature import Curvature, Factored, plan
from fastlogreg.solvers.lbfgs import QuasiNewton
from fastlogreg.solvers.pairs import Pairs
from fastlogreg.solvers.proximal import ProximalNewton
from fastlogreg.solvers.screening import pressure, strongest
from fastlogreg.solvers.spectral import Spectral
from fastlogreg.sources import MemorySource, Source

_AMPLE = 100  # rows a column: such a sample's Hessian cuts the gap fiftyfold a step
_CLOSE = 500  # and with this many tame rows, it is within a tenth of the exact one
_FAR_MORE = 3  # times the sample's rows, for which it pays to read all the others
_MOVED = 1.0  # in score: curvature is then more out of date than it is short of rows
_MOST_RENEWALS = 3  # after which the sample itself is at fault
_NARROW = 150  # up to this many columns, an L1 model simply takes them all
_MOST = 0.5  # and so it does if it needs this share of them: it would soon outgrow fewer
_SKETCH_SHARE = 0.2  # of an allowance: beyond the first few, further directions gain little
_SKETCH_STEPS, _FADED = 10, 0.6  # after so many, a sketch is renewed if the loss is down to this
_PAIRS_BESIDE_A_HESSIAN = 6  # more correct it no better
_TINY = 1e-130  # the curvature of a column this small underflows; only a penalty makes that moot
_TOGETHER = 0.6  # no row is at the far end of every column: their joint reach is about this


def model_columns(objective: Objective, point: Point) -> Array:
    """The columns that a Hessian must cover: under L1, those in use and those next in line."""
    if not objective.has_l1 or objective.source.n_features <= _NARROW:
        return np.arange(objective.source.n_features)
    pressures = pressure(objective, point)
    used, wanting = int(np.isinf(pressures).sum()), int((pressures > 1).sum())
    count = wanting + wanting // 8 + 10
    # Dense columns are correlated, so most that want to enter will not once a few have.
    if not objective.source.sparse:
        count = min(count, 2 * used + 60)
        count = pressures.size if count > _MOST * pressures.size else count
    return strongest(pressures, count)


def _curvature(
    objective: Objective, point: Point, source: Source, allowance: float, first: bool
) -> Curvature | None:
    memory = objective.memory
    if first and (known := memory.curvature):
        complete = known.plan.columns.size == objective.source.n_features
        if complete and (known.plan.coupled or not objective.has_l1):
            return known
    columns = model_columns(objective, point)
    # At a sample's start, curvature is soon more out of date than it is short of rows.
    early = first and isinstance(source, MemorySource) and objective.survey.sample is not None
    chosen = plan(objective, source, columns, allowance, enough=_AMPLE if early else np.inf)
    if chosen is None and objective.loss.couples_classes and not objective.has_l1:
        chosen = plan(objective, source, columns, allowance, coupled=False)
    memory.curvature = None  # free the old before forming the new
    if chosen is not None:
        if source is objective.source:  # any row may then hold curvature, and lose it as it moves
            objective.survey.read_all()
        memory.curvature = Curvature(
            chosen, point.params, point.loss, chosen.grams(objective, point.params)
        )
    return memory.curvature


def _refuse_tiny(columns: Array) -> None:
    if columns.size:
        raise ValueError(
            f"X has an unpenalised column whose values are too small to square (below {_TINY:g}). "
            "Rescale that column."
        )


def _ample(sample: Source) -> bool:
    return sample.n_rows >= _AMPLE * (sample.n_features + 1)


def _rows(objective: Objective, point: Point, allowance: float, before: "Model | None") -> Source:
    """The rows to form curvature from: the sample, for as long as that serves."""
    sample, source = objective.survey.sample, objective.source
    if sample is None or (before and not before.renewable(point)):
        return source
    if not _ample(sample) and objective.survey.rarity:  # it is too thin for the rare columns
        whole = plan(objective, source, model_columns(objective, point), allowance)
        if whole and whole.n_rows > _FAR_MORE * sample.n_rows:
            return source
    return sample


class Model:
    """The best curvature within `allowance`."""

    def __init__(
        self, objective: Objective, point: Point, allowance: float, before: "Model | None" = None
    ) -> None:
        self.allowance, self.steps, self.spent = allowance, 0, 0.0
        source = _rows(objective, point, allowance, before)
        self.n_sampled: int = (source is not objective.source) * (
            1 + (before.n_sampled if before else 0)
        )
        pairs = None
        if before:
            if isinstance(before.stepper, QuasiNewton) and not before.whole:
                pairs = before.stepper.pairs
            del before.stepper, before.forgone  # free them first
        curvature = _curvature(objective, point, source, allowance, first=not before)
        self.exact = curvature is not None and curvature.plan.exact
        self.sketched = curvature is None
        self.forgone: Callable[[Array], float] = lambda gradient: 0.0
        self.stepper: QuasiNewton | ProximalNewton
        if curvature is None:
            budget = max(_SKETCH_SHARE * allowance, min(allowance, 2 * objective.pass_cost + 2e7))
            spectral = Spectral(objective, point, source.local(), budget)
            self.stepper = QuasiNewton(objective, spectral, pairs)
            self.cost, self.params, reach = spectral.cost, point.params, spectral.reach
        else:
            if objective.has_l1:
                self.stepper = ProximalNewton(objective, point, curvature)
            else:
                factored = Factored(objective, point, curvature)
                self.forgone = factored.forgone
                if factored.whole:
                    pairs = Pairs(objective.size, _PAIRS_BESIDE_A_HESSIAN)
                self.stepper = QuasiNewton(objective, factored, pairs)
            self.cost, self.params = curvature.plan.cost, curvature.params
            reach = objective.survey.moments.reach
        if reach.min(initial=1.0) < _TINY:
            _refuse_tiny(np.flatnonzero((reach > 0) & (reach < _TINY) & objective.penalty.free))
        self.whole: bool = self.stepper.whole  # whether it models every direction
        self.loss = curvature.loss if curvature else point.loss
        self.close = self.exact or bool(
            curvature
            and self.whole
            and objective.survey.rarity is None
            and curvature.plan.n_rows >= _CLOSE * (curvature.plan.columns.size + 1)
        )
        self._reach, self._objective = objective.per_param(reach, 1.0), objective

    def renewable(self, point: Point) -> bool:
        """Whether the sample would do again: it is ample, and the scores have since moved."""
        sample = self._objective.survey.sample
        return (
            sample is not None
            and self.whole
            and 0 < self.n_sampled <= _MOST_RENEWALS
            and _ample(sample)
            and self.shift(point.params - self.params) > _MOVED
        )

    def faded(self, point: Point) -> bool:
        """Whether this is a sketch of rows that have since lost much of their curvature."""
        aged = self.sketched and self.steps >= _SKETCH_STEPS and not self._objective.has_l1
        return aged and point.loss < _FADED * self.loss

    def shift(self, change: Array) -> float:
        """About the most that a change of the parameters moves any row's score.

        Partial curvature is never trusted in directions that many columns share, so there only
        each column's own move counts.
        """
        each = np.abs(change)
        each *= self._reach
        largest = float(each.max())
        if not self.whole:
            return largest
        by_coef = self._objective.coef(each)
        return max(largest, _TOGETHER * float((by_coef * by_coef).sum(axis=0).max()) ** 0.5)
