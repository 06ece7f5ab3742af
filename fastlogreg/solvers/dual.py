"""L2 fits that are solved in the dual, a row at a time: TF-IDF text, and a few long dense rows.

On text an epoch costs about a pass, and gains as much as three or four steps of L-BFGS. On dense
rows it gains as much as one, and spares that step's Python. The dual's value is also a floor under
F, which proves when to stop.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from fastlogreg.kernels import dual
from fastlogreg.kernels.jit import Array, aligned
from fastlogreg.losses import Ordinal
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.lbfgs import ridge_bound
from fastlogreg.solvers.result import Goal, Result
from fastlogreg.sources import MemorySource
from fastlogreg.sources.dense import RowMajor

_FEWEST_COLUMNS = 500  # with fewer, a Hessian is cheap and does better
_MOST_REACH = 20  # C * weight * a row's squared length: the epochs needed grow in step with it
_CLOSE = 100  # a start this many times the allowed gap away is not worth giving up
# The intercepts act as a column that holds this share of that length: more would jolt them.
_BIAS, _MOST_BIAS = 0.03, 0.3
_GRIP = 80  # C * total weight * that column's squared value: with less, they settle slowly
# Neighbouring rows are read in runs, as each jump costs as much as a short row. Long runs would
# keep too much of one order, which slows the ascent.
_RUN_VALUES, _LONGEST_RUN = 270, 8
# Dense rows are copied. Fewer of them are quicker solved in their span, and shorter ones by Newton.
_DENSE_VALUES, _FEWEST_ROWS, _SHORTEST_ROW = 1_000_000, 160, 200
_LONG = 1.5  # columns a row: such rows are so nearly independent that they may reach much further,
_LONG_REACH = 1e5  # but not so far that a residual is lost beside its label


class _Patience(NamedTuple):
    """When to leave the rest to L-BFGS."""

    slow: float  # if each epoch gains this share of what the last one did,
    span: int  # over this many epochs;
    stall: float  # if a check's bound is this many times the last one's;
    most: int  # or after this many epochs


_SPARSE = _Patience(0.75, 1, 0.75, 60)
_DENSE = _Patience(0.88, 5, 2.0, 120)  # a few rows gain unevenly, and their epochs are cheap


class _Ascent:
    def __init__(self, objective: Objective, source: MemorySource, length: float) -> None:
        self.objective, self.source, n_scores = objective, source, objective.loss.n_scores
        self.C = 1 / objective.penalty.ridge[0]
        bias = min(max(_BIAS * length, _GRIP / (self.C * source.weight)), _MOST_BIAS * length)
        self.bias = bias * objective.fit_intercept
        self.work = source.matrix.work(n_scores)
        if source.sparse:
            self.rows, self.mean = source.matrix, np.zeros(source.n_features)
            n_blocks = source.n_sums(self.work, objective.n_coef)
        else:  # what rows share slows the ascent, and so does sharing them among threads
            values = source.matrix.dense(np.arange(source.n_rows))
            self.mean = self._total(values) / source.weight * objective.fit_intercept
            values -= self.mean
            self.rows, n_blocks = RowMajor(values), 1
        self.duals = np.zeros((source.n_rows, n_scores + 1))
        self.coefs = aligned((n_blocks, source.n_features, n_scores))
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
                len(states), self.rows.view, int(loss.n_scores == 1), loss.couples_classes,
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
        point = objective.evaluate(objective.pack(coef, self.intercept - self.mean @ coef))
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


def _most_reach(objective: Objective, source: MemorySource) -> float:
    """Up to what reach the ascent pays; 0 if it never does on data of this shape."""
    n_scores, (n_rows, width) = objective.loss.n_scores, source.matrix.shape
    if source.sparse:
        room = source.matrix.may_copy(3 * n_rows * (n_scores - 1))
        return _MOST_REACH if room and width >= _FEWEST_COLUMNS else 0
    sized = n_rows >= _FEWEST_ROWS and width >= _SHORTEST_ROW and source.n_entries <= _DENSE_VALUES
    if n_scores > 1 or not sized or objective.far:
        return 0
    return _LONG_REACH if width >= _LONG * n_rows else _MOST_REACH


def solve_dual(objective: Objective, goal: Goal, start: Array | None) -> Result | Point | None:
    """The optimum; or a point short of it; or None if the problem is not of a kind that suits."""
    source, ridge = objective.source, objective.penalty.ridge
    if not (
        isinstance(source, MemorySource)
        and (most := _most_reach(objective, source))
        and goal.max_iter
        and not (objective.has_l1 or isinstance(objective.loss, Ordinal))
        and 0 < ridge.min() == ridge.max()
    ):
        return None
    probed = source.probe()[1] if source.sparse else source.probe()[1] - objective.centre
    with np.errstate(all="ignore"):
        length = float((probed**2).sum(axis=1).mean())
        if not 0 < length * source.weight / source.n_rows < most * ridge[0]:
            return None
        warm = None if start is None else objective.evaluate(start)
        if warm and ridge_bound(objective, warm) < _CLOSE * goal.allowed(warm.value):
            return None
        point, gap = _climb(_Ascent(objective, source, length), goal)
    if point is None or not gap <= goal.allowed(point.value):
        return point
    if goal.watch:
        goal.watch(point.value)
    return Result(point.params, [goal.null_value, point.value], True, gap)


def _climb(ascent: _Ascent, goal: Goal) -> tuple[Point | None, float]:
    """Run epochs for as long as they pay: the point reached, and a bound on its gap."""
    sparse = ascent.source.sparse
    slow, span, stall, most = _SPARSE if sparse else _DENSE
    gains, doubt, best = [], 1.5, math.inf
    allowed = goal.allowed(goal.null_value / 2)
    for epoch in range(most):
        gains.append(gain := ascent.epoch())
        if not gain < (slow**span * gains[-1 - span] if epoch > 1 + span else math.inf):
            break
        # What is left is about the next epoch's gain.
        left = gain * (gain / gains[-2] if epoch and sparse else 1)
        if doubt * left < allowed:
            point, gap = ascent.checked()
            if gap <= (allowed := goal.allowed(point.value)) or not gap < stall * best:
                return point, gap
            doubt, best = gap / left, gap
    return ascent.checked() if math.isfinite(gain) else (None, math.inf)
