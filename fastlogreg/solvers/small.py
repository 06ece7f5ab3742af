"""Small problems, handed whole to a compiled Newton's method."""

import numpy as np

from fastlogreg.kernels import newton
from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.rounds import rounds
from fastlogreg.kernels.screening import GRADES
from fastlogreg.losses import Ordinal
from fastlogreg.objective import Objective
from fastlogreg.solvers.result import Goal, Result
from fastlogreg.solvers.screening import LOOSE, Screen
from fastlogreg.sources import MemorySource

_MOST_WORK = 4e6  # multiply-adds an iteration: beyond this, thrift with Hessians beats compiling
_UNSAMPLED = 4  # or this many times as much, on dense rows that are too few to sample
_SHORT = 1000  # with more rows, a working set soon outgrows the compiled method
_ONE_CALL = 1e8  # values: all the passes are in one call, which Ctrl-C must wait for
_MOST_IN_ALL = 100  # steps, over all working sets


def _most_columns(objective: Objective) -> int:
    """How many of its columns the compiled method suits."""
    source, loss = objective.source, objective.loss
    if isinstance(loss, Ordinal) or (loss.couples_classes and objective.has_l1):
        return -1
    work = _MOST_WORK * (1 if source.sparse or objective.survey.sample_rows else _UNSAMPLED)
    n_grams = loss.n_grams(True) + loss.n_scores * loss.couples_classes
    to_form = (2 * work / (n_grams * source.n_rows)) ** 0.5 - 12
    return int(min(to_form, (2 * work) ** (1 / 3) / loss.n_scores)) - 1


def _result(params: Array, history: Array, goal: Goal, converged: bool) -> Result:
    values = history.tolist()
    for value in values[1:] if goal.watch else ():
        goal.watch(value)  # type: ignore[misc]
    exists = converged and not goal.rough
    return Result(params, values, converged, goal.rough * values[-1], exists=exists)


def solve_small(objective: Objective, start: Array, goal: Goal) -> Result | None:
    """The optimum; None if the problem is not small, or is awkward enough to need `descend`."""
    source, loss = objective.source, objective.loss
    if not isinstance(source, MemorySource) or source.n_features > _most_columns(objective):
        return None
    params, history = start.copy(), np.empty(min(goal.max_iter, newton.MOST_STEPS) + 1)
    n_iter = newton.newton(
        source.matrix.dense(np.arange(source.n_rows)), objective.centre, loss.tile, loss.n_scores,
        loss.couples_classes, source.labels, source.weights, source.offset, objective.ridge,
        objective.l1, goal.rough, params, history,
        newton.room_for(source.n_rows, objective.size, loss.n_scores),
    )  # fmt: skip
    if n_iter < 0:
        return None
    source.tally.passes += n_iter + 1
    return _result(params, history[: n_iter + 1], goal, True)


def solve_short(objective: Objective, start: Array, goal: Goal) -> Result | None:
    """A binary L1 fit to a few dense rows, for as long as its working sets are small and sound.

    None if that takes no step.
    """
    source = objective.source
    if not isinstance(source, MemorySource) or source.sparse or source.n_rows >= _SHORT:
        return None
    most = _most_columns(objective)
    if objective.loss.n_scores > 1 or most < 0 or source.n_entries > _ONE_CALL:
        return None
    matrix, (n_rows, width), screen = source.matrix, source.matrix.shape, Screen(source, goal)
    params, history = start.copy(), np.empty(min(goal.max_iter, _MOST_IN_ALL) + 1)
    n_blocks, outcome = source.n_sums(matrix.n_entries, width), np.zeros(3, np.intp)
    rounds(
        n_blocks, matrix.view, matrix.tile_rows(1), np.arange(n_rows), source.labels,
        source.weights, source.offset, objective.centre, objective.ridge, objective.l1,
        screen.first, most, LOOSE, screen.rough_gap, goal.rough, params, history,
        np.empty(width, np.int64), np.empty(GRADES, np.int32), np.empty((n_blocks, 1, width)),
        np.empty((n_rows + 4) * (most + 1)), newton.room_for(n_rows, most + 1, 1), outcome,
    )  # fmt: skip
    n_iter, passes, converged = outcome.tolist()
    source.tally.passes += passes
    if not (n_iter or converged):
        return None
    return _result(params, history[: n_iter + 1], goal, bool(converged))
