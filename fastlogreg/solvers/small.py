"""Small problems, handed whole to a compiled Newton's method."""

import numpy as np

from fastlogreg.kernels import newton
from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.losses import WORK_ROWS
from fastlogreg.losses import Ordinal
from fastlogreg.objective import Objective
from fastlogreg.solvers.result import Goal, Result
from fastlogreg.sources import MemorySource

_MOST_WORK = 4e6  # multiply-adds an iteration: beyond this, thrift with Hessians beats compiling
_UNSAMPLED = 4  # or this many times as much, on dense rows that are too few to sample
_MOST_STEPS = 30  # a problem that needs more is awkward, or separated


def solve_small(objective: Objective, start: Array, goal: Goal) -> Result | None:
    """The optimum; None if the problem is not small, or is awkward enough to need `descend`."""
    source, loss, size = objective.source, objective.loss, objective.size
    n_rows, n_scores, coupled = source.n_rows, loss.n_scores, loss.couples_classes
    width = size // n_scores
    grams = (loss.n_grams(True) + n_scores * coupled) * n_rows * (width + 12) ** 2 / 2
    most = _MOST_WORK * (1 if source.sparse or objective.survey.sample_rows else _UNSAMPLED)
    if (
        grams + size**3 / 6 > most
        or not isinstance(source, MemorySource)
        or isinstance(loss, Ordinal)
        or (coupled and objective.has_l1)
    ):
        return None
    params, history = start.copy(), np.empty(min(goal.max_iter, _MOST_STEPS) + 1)
    n_iter = newton.newton(
        source.matrix.dense(np.arange(n_rows)), objective.centre, loss.tile, coupled, source.labels,
        source.weights, source.offset, objective.ridge, objective.l1, goal.rough, params, history,
        np.empty((width, n_rows)), np.zeros((3, n_scores, n_rows)),
        np.empty((WORK_ROWS + newton.PANEL, n_rows)), np.empty((newton.PANEL + n_scores, width)),
        np.zeros((newton.VECTORS, size)), np.zeros((2, size, size)), np.empty(size, np.intp),
    )  # fmt: skip
    if n_iter < 0:
        return None
    source.tally.passes += n_iter + 1
    values = history[: n_iter + 1].tolist()
    for value in values[1:] if goal.watch else ():
        goal.watch(value)  # type: ignore[misc]
    return Result(params, values, True, goal.rough * values[-1], exists=not goal.rough)
