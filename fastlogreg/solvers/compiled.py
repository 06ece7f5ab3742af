"""Small problems, handed whole to the compiled Newton's method of `kernels.newton`."""

import math

import numpy as np

from fastlogreg.kernels import newton
from fastlogreg.kernels.jit import Array
from fastlogreg.losses import MultiLabel, Ordinal
from fastlogreg.objective import Objective
from fastlogreg.penalties import Bounded
from fastlogreg.response import is_soft
from fastlogreg.solvers import costs
from fastlogreg.solvers.result import Goal, Result, Stop

NAME = "compiled Newton"
_MAX_SOFT_CLASSES = 5  # a soft row is repeated for each class, which with more costs too much


def applies(objective: Objective) -> bool:
    loss = objective.loss
    if isinstance(loss, Ordinal | MultiLabel) or isinstance(objective.penalty, Bounded):
        return False
    softmax_lasso = loss.couples_classes and not objective.penalty.smooth
    return not (objective.source.rows() is None or softmax_lasso)


def pays(objective: Objective) -> bool:
    soft = is_soft(objective.source.local().response.labels)
    if soft and objective.loss.n_classes > _MAX_SOFT_CLASSES:
        return False
    return costs.suits_compiled(objective)


def solve(objective: Objective, start: Array | None, goal: Goal) -> Result | None:
    """The optimum; None if the problem is awkward enough to need the general solver."""
    rows, loss, penalty = objective.source.rows(), objective.loss, objective.flat_penalty
    assert rows is not None
    params = (objective.null[0] if start is None else start).copy()
    history = np.empty(min(goal.max_iter, newton.MOST_STEPS) + 1)
    # The kernel reads each probability from its row's residual, which needs hard labels.
    index, response = rows.response.expanded()
    n_iter, gap = newton.newton(
        rows.values(index), objective.centre, loss.tile, loss.n_scores, loss.couples_classes,
        *response[:3], penalty.ridge, penalty.l1, goal.inexact, params, history,
        newton.room_for(len(response.labels), objective.size, loss.n_scores),
    )  # fmt: skip
    if n_iter < 0:
        return None
    rows.tally.passes += n_iter + 1
    values = history[: n_iter + 1].tolist()
    if not goal.inexact:
        allowed = goal.allowed(values[-1])
        gap += objective.rounding(params, values[-1], allowed)
        if not gap <= allowed:
            return None
    if goal.watch:
        for value in values[1:]:
            goal.watch(NAME, value, min(max(value - values[-1], 0.0) + gap, value))
    return Result(params, values, Stop.CONVERGED, gap, exists=math.isfinite(gap))
