"""The curvature that a fit has bought so far, and the directions that it gives."""

from collections import deque

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.curvature import Curvature, Factored, plan
from fastlogreg.solvers.lbfgs import QuasiNewton, new_pairs
from fastlogreg.solvers.proximal import ProximalNewton, pressure, strongest
from fastlogreg.solvers.spectral import Spectral
from fastlogreg.sources import Source

_NARROW = 150  # up to this many columns, an L1 model simply takes them all
_SKETCH_SHARE = 0.2  # of an allowance: beyond the first few, further directions gain little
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
    return strongest(pressures, count if objective.source.sparse else min(count, 2 * used + 60))


def _curvature(
    objective: Objective, point: Point, source: Source, allowance: float, reuse: bool
) -> Curvature | None:
    memory = objective.memory
    if reuse and (known := memory.curvature):
        complete = known.plan.columns.size == objective.source.n_features
        if complete and (known.plan.coupled or not objective.has_l1):
            return known
    columns = model_columns(objective, point)
    chosen = plan(objective, source, columns, allowance)
    if chosen is None and objective.loss.couples_classes and not objective.has_l1:
        chosen = plan(objective, source, columns, allowance, coupled=False)
    memory.curvature = None  # free the old before forming the new
    if chosen is not None:
        memory.curvature = Curvature(chosen, point.params, chosen.grams(objective, point.params))
    return memory.curvature


def _refuse_tiny(columns: Array) -> None:
    if columns.size:
        raise ValueError(
            f"X has an unpenalised column whose values are too small to square (below {_TINY:g}). "
            "Rescale that column."
        )


class Model:
    """The best curvature within `allowance`. The first of a fit comes from its sample."""

    def __init__(
        self, objective: Objective, point: Point, allowance: float, before: "Model | None" = None
    ) -> None:
        self.allowance, self.steps, self.spent = allowance, 0, 0.0
        source = (None if before else objective.survey.sample) or objective.source
        pairs = new_pairs(objective.size)
        if before:
            if isinstance(before.stepper, QuasiNewton) and not before.whole:
                pairs = before.stepper.pairs
            del before.stepper  # free it first
        curvature = _curvature(objective, point, source, allowance, reuse=not before)
        self.exact = curvature is not None and curvature.plan.exact
        self.sketched = curvature is None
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
                if factored.whole:
                    pairs = deque(maxlen=_PAIRS_BESIDE_A_HESSIAN)
                self.stepper = QuasiNewton(objective, factored, pairs)
            self.cost, self.params = curvature.plan.cost, curvature.params
            reach = objective.survey.moments.reach
        if reach.min(initial=1.0) < _TINY:
            _refuse_tiny(np.flatnonzero((reach > 0) & (reach < _TINY) & objective.penalty.free))
        self.whole: bool = self.stepper.whole  # whether it models every direction
        self._reach, self._objective = objective.per_param(reach, 1.0), objective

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
