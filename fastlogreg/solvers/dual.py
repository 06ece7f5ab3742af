"""Many short sparse rows under L2, as in TF-IDF text: solve the dual, a row at a time.

An epoch costs about a pass, and gains as much as three or four steps of L-BFGS. The dual's value
is also a floor under F, which proves when to stop.
"""

import math

import numpy as np
from scipy.special import entr

from fastlogreg.kernels import dual
from fastlogreg.kernels.jit import Array
from fastlogreg.losses import Ordinal
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.result import Goal
from fastlogreg.sources import MemorySource

_FEWEST_COLUMNS = 500  # with fewer, a Hessian is cheap and does better
_MOST_REACH = 20  # C * weight * a row's squared length: the epochs needed grow in step with it
_BIAS = 0.03  # of that length: more would jolt the intercepts, and less would hold them back
# Neighbouring rows are read in runs, as each jump costs as much as a short row. Long runs would
# keep too much of one order, which slows the ascent.
_RUN_VALUES, _LONGEST_RUN = 270, 8
_SLOW = 0.75  # an epoch that gains this share of the last one's gain does no better than L-BFGS
_MOST_EPOCHS = 60


class _Ascent:
    def __init__(self, objective: Objective, source: MemorySource, length: float) -> None:
        self.objective, self.source, n_scores = objective, source, objective.loss.n_scores
        self.C, self.bias = 1 / objective.penalty.ridge[0], _BIAS * length * objective.fit_intercept
        self.work = source.matrix.work(n_scores)
        n_blocks = source.n_sums(self.work, objective.n_coef)
        self.duals = np.zeros((source.n_rows, n_scores + 1))
        self.coefs = np.zeros((n_blocks, source.n_features, n_scores))
        self.states = np.zeros((n_blocks, dual.NOTES + 1, n_scores + 16))
        self.intercept, self.slopes = objective.unpack(objective.null[0])[1], np.zeros(n_scores)
        self.run = min(1 + _RUN_VALUES * source.n_rows // source.n_entries, _LONGEST_RUN)
        self.random = np.random.default_rng(0)

    def epoch(self) -> float:
        """Visit each row once, in a new order. Returns about how much the dual rose."""
        source, loss, states = self.source, self.objective.loss, self.states
        source.tally.passes += 1
        n_runs = -(-source.n_rows // self.run)
        origin, stride = (int(share * n_runs) for share in self.random.uniform(0.1, 0.9, 2))
        while math.gcd(stride, n_runs) != 1:
            stride += 1
        intercepts = states[:, dual.INTERCEPT, : loss.n_scores]
        intercepts[:] = self.intercept - self.C * self.bias * self.slopes
        states[:, dual.NOTES, 0] = 0
        for start, stop in source.matrix.slabs(self.work):
            dual.ascend(
                len(states), source.matrix.view, int(loss.n_scores == 1), loss.couples_classes,
                source.labels, source.weights, source.offset, self.C, self.bias, self.run, origin,
                stride, -(-start // self.run), -(-stop // self.run), self.duals, self.coefs, states,
            )  # fmt: skip
        for copy in self.coefs[1:]:
            self.coefs[0] += copy
        self.coefs[0] /= len(states)
        self.coefs[1:] = self.coefs[0]
        if self.bias:  # a free intercept needs residuals that sum to 0: this drives them there
            before, self.intercept = self.intercept, intercepts.mean(axis=0)
            self.slopes = (before - self.intercept) / (self.C * self.bias)
        return float(states[:, dual.NOTES, 0].sum())

    def _total(self, by_row: Array) -> Array:
        weights = self.source.weights
        return weights @ by_row if weights.size else by_row.sum(axis=0)

    def checked(self) -> tuple[Point, float]:
        """The point that has been reached, and a bound on its gap."""
        objective, source, coef = self.objective, self.source, self.coefs[0]
        point = objective.evaluate(objective.pack(coef, self.intercept))
        duals, lengths = self.duals[:, :-1], self.duals[:, -1]
        sizes = np.minimum(np.abs(duals), 1.0)
        rests = 1 - sizes
        if objective.loss.couples_classes:
            entropy = entr(np.where(duals < 0, rests, sizes))
        else:
            entropy = entr(sizes) + entr(rests)
        if source.has_offset:
            entropy += duals * source.offset[:, None]
        slopes = self._total(duals) * objective.fit_intercept
        floor = self._total(entropy).sum() - np.vdot(coef, coef) / (2 * self.C)
        gap = max(point.value - floor - slopes @ self.intercept, 0.0)
        # That floor is out by the slopes times the intercepts' error, which the gap itself limits.
        freedom = 1 / self._total(sizes * rests) + self.C * lengths.max()
        doubt = float(slopes**2 @ freedom) / 2
        return point, (math.sqrt(doubt) + math.sqrt(doubt + gap)) ** 2


def solve_dual(objective: Objective, goal: Goal) -> tuple[Point, float] | None:
    """A point and a bound on its gap; None if the problem is not of the kind that this suits."""
    source, ridge = objective.source, objective.penalty.ridge
    if not (
        isinstance(source, MemorySource)
        and source.sparse
        and source.n_features >= _FEWEST_COLUMNS
        and goal.max_iter
        and not (objective.has_l1 or isinstance(objective.loss, Ordinal))
        and 0 < ridge.min() == ridge.max()
        and source.matrix.may_copy(3 * source.n_rows * (objective.loss.n_scores - 1))
    ):
        return None
    length = float((source.probe()[1] ** 2).sum(axis=1).mean())
    if not 0 < length * source.weight / source.n_rows < _MOST_REACH * ridge[0]:
        return None
    ascent, last, doubt, best = _Ascent(objective, source, length), math.inf, 1.5, math.inf
    allowed = goal.allowed(goal.null_value / 2)
    with np.errstate(all="ignore"):
        for epoch in range(_MOST_EPOCHS):
            gain = ascent.epoch()
            if not gain < (_SLOW * last if epoch > 2 else math.inf):
                break
            # What is left is about the next epoch's gain.
            left, last = gain * (gain / last if epoch else 1), gain
            if doubt * left < allowed:
                point, gap = ascent.checked()
                if gap <= (allowed := goal.allowed(point.value)) or not gap < _SLOW * best:
                    return point, gap
                doubt, best = gap / left, gap
        return ascent.checked() if math.isfinite(gain) else None
