"""L2 fits by stochastic dual coordinate ascent (Shalev-Shwartz and Zhang, 2013).

It serves TF-IDF text, and a few long dense rows. On text an epoch costs about a pass, and gains as
much as three or four steps of L-BFGS. On dense rows it gains as much as one, and spares that step's
Python. The free intercepts are found by the method of multipliers.
"""

import math

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.losses import Ordinal
from fastlogreg.objective import Objective
from fastlogreg.solvers import costs
from fastlogreg.solvers.prover import Prover, column_terms
from fastlogreg.solvers.result import Goal, Result, Stop

NAME = "dual coordinate ascent"
_MIN_COLUMNS = 200  # with fewer values in a dense row, a Hessian is cheap and does better
_MAX_DENSE_VALUES = 1_000_000  # dense rows are copied, and read by one thread
# The epochs needed grow with C * weight * a row's squared length; but hardly, if dense rows are so
# long that they are nearly independent.
_MAX_CONDITION, _MAX_CONDITION_IF_INDEPENDENT = 20.0, 1e5
_INTERCEPT_SHARE = 0.03  # the intercepts act as a column with this share of a row's squared length
_MAX_EPOCHS = 120  # and it gives up sooner, once it is clear that it would need more


def applies(objective: Objective) -> bool:
    ridge = objective.penalty.ridge
    if objective.source.rows() is None or isinstance(objective.loss, Ordinal):
        return False
    return objective.penalty.smooth and ridge.size > 0 and 0 < ridge.min() == ridge.max()


def _squared_length(objective: Objective) -> float:
    """Of a typical row. Rows that are mostly zero are not centred."""
    source, (columns, values) = objective.source, objective.source.probe()
    if source.density >= costs.MOSTLY_ZERO:
        values = values - objective.centre[columns]
    with np.errstate(all="ignore"):
        return float((values**2).sum(axis=1).mean())


def pays(objective: Objective) -> bool:
    rows, n_scores, most = objective.source.local(), objective.loss.n_scores, _MAX_CONDITION
    if rows.density < costs.MOSTLY_ZERO:
        duals = 3 * rows.n_rows * (n_scores - 1)
        sized = rows.n_features >= 2.5 * _MIN_COLUMNS and rows.may_copy(duals)
        # Solving for a row's dual variable costs as much as reading some 60 of its values. With
        # shorter rows, as in a one-hot table, an epoch costs several passes.
        most *= min(rows.n_entries / rows.n_rows / 60, 1.0)
    else:
        sized = min(rows.n_features, 1.25 * rows.n_rows) >= _MIN_COLUMNS and n_scores == 1
        sized = sized and rows.n_entries <= _MAX_DENSE_VALUES and not objective.far
        most = _MAX_CONDITION_IF_INDEPENDENT if rows.n_features >= 1.5 * rows.n_rows else most
    weight = rows.weight / rows.n_rows
    return sized and 0 < _squared_length(objective) * weight < most * objective.penalty.ridge[0]


@np.errstate(all="ignore")
def solve(objective: Objective, start: Array | None, goal: Goal) -> Result | None:
    """The optimum, or the point at which epochs stopped paying. All of them are one iteration."""
    rows, C = objective.source.local(), 1 / objective.penalty.ridge[0]
    warm = None if start is None else objective.evaluate(start)
    if not goal.max_iter:
        return None
    if warm and column_terms(objective, warm).sum() < 100 * goal.allowed(warm.value):
        return None  # the ascent cannot use a start, and this one is too good to give up
    # With few rows or a small C, the intercepts need a longer column to settle in time.
    length = _squared_length(objective)
    bias = min(
        max(_INTERCEPT_SHARE * length, 80 / (C * rows.weight)), 10 * _INTERCEPT_SHARE * length
    )
    bias = bias if objective.fit_intercept else 0.0
    ascent = rows.dual_ascent(objective.loss, C, bias, objective.fit_intercept)
    intercept = before = objective.unpack(objective.null[0])[1]
    prover, gains, point = Prover(objective), [], None
    # The proof starts from the fitted probabilities, and so is looser than the dual's own gap.
    aim = goal.allowed(goal.null_value / 2) / (2 + C * length * rows.weight / rows.n_rows)
    for epoch in range(_MAX_EPOCHS):
        gain, reached = ascent.epoch(2 * intercept - before)
        if not math.isfinite(gain):
            return None
        before, intercept, point = intercept, reached, None
        gains.append(gain)
        back = (epoch + 1) // 2
        rate = (gain / (gains[-1 - back] + 1e-300)) ** (1 / back) if epoch else 1.0
        left = gain * rate / max(1 - rate, 0.1)  # the gains to come, as a geometric series
        if left <= aim:
            point = objective.evaluate(objective.pack(*ascent.solution(intercept)))
            allowed = goal.allowed(point.value)
            found = prover.certify(point, allowed, None)
            if found.gap <= allowed:
                if goal.watch:
                    goal.watch(NAME, point.value, found.gap)
                return Result(
                    point.params, [goal.null_value, point.value], Stop.CONVERGED, found.gap
                )
            aim = left * min(allowed / found.attainable, 1.0) / 3
        elif epoch > 5 and gain * rate ** (_MAX_EPOCHS - epoch) > aim:
            break
    point = point or objective.evaluate(objective.pack(*ascent.solution(intercept)))
    if not point.value < min(goal.null_value, warm.value if warm else math.inf):
        return None
    return Result(point.params, [goal.null_value, point.value], Stop.SLOW)
