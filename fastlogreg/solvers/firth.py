"""Newton's method for a loss with Firth's penalty, whose own Hessian is too costly to form.

The curvature is the information plus an estimate of the penalty's, learned from the steps so far.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from fastlogreg.kernels.jit import Array
from fastlogreg.solvers.result import Result, Stop

_LONGEST_STEP = 3.0  # the penalty is not convex, and longer steps can leave the nearest valley
_MAX_TRIES = 30  # each shortens the step to a third
_STALL = 0.9  # within rounding, a step that leaves this much of the gap is the last
_IDLE_STEPS = 8  # that together gain no more than rounding: there is no point in more
_SKIP_UPDATE = 1e-6  # a rank-one update whose denominator is a smaller share than this is unstable


class Penalised(NamedTuple):
    """The loss less half the log determinant of the information, at `params`."""

    params: Array
    value: float
    gradient: Array
    information: Array
    loss: float
    penalty_gradient: Array
    noise: float  # how far rounding may have moved the value


def _newton(curvature: Array, gradient: Array, free: Array) -> Array | None:
    """The step within the span of `free`; None unless the curvature there is positive."""
    _, step, failed = dposv(free.T @ curvature @ free, free.T @ gradient, lower=True)
    return None if failed else -free @ step


def _lower(evaluate: Callable[[Array], Penalised], at: Penalised, step: Array) -> Penalised | None:
    step = step * min(1.0, (_LONGEST_STEP + np.abs(at.params).max() / 2) / np.abs(step).max())
    for _ in range(_MAX_TRIES):
        point, slope = evaluate(at.params + step), at.gradient @ step
        change = point.value - at.value
        if change <= 1e-4 * slope or (change <= at.noise and point.gradient @ step <= -slope / 2):
            return point
        step = step / 3
    return None


def minimise(
    evaluate: Callable[[Array], Penalised],
    start: Array,
    gap: float,
    max_iter: int,
    free: Array | None = None,
) -> tuple[Result, Penalised]:
    """Descend until within `gap` of a minimum, or of rounding, along the columns of `free` alone.

    Parameters must be whitened, so that a step of 1 moves a typical score by about 1.
    """
    free = np.eye(start.size) if free is None else free
    point, learned = evaluate(start), np.zeros((start.size,) * 2)
    history, predicted = [point.value], 0.0
    while free.size:
        stalled = _STALL * predicted or np.inf
        step = _newton(point.information + learned, point.gradient, free)
        if step is None:
            learned[:] = 0.0
            step = _newton(point.information, point.gradient, free)
        if step is None or not np.isfinite(point.value):
            return Result(point.params, history, Stop.ROUNDING), point
        predicted = float(-point.gradient @ step) / 2
        if predicted <= gap or stalled <= predicted <= point.noise or len(history) > max_iter:
            break
        idle = len(history) > _IDLE_STEPS and history[-_IDLE_STEPS] - point.value <= point.noise
        lower = None if idle else _lower(evaluate, point, step)
        if lower is None:
            break
        moved = lower.params - point.params
        missed = lower.penalty_gradient - point.penalty_gradient - learned @ moved
        if abs(missed @ moved) > _SKIP_UPDATE * np.linalg.norm(missed) * np.linalg.norm(moved):
            learned += np.outer(missed, missed) / (missed @ moved)
        point = lower
        history.append(point.value)
    short = Stop.MAX_ITER if len(history) > max_iter else Stop.ROUNDING
    stop = Stop.CONVERGED if predicted <= max(gap, point.noise) else short
    return Result(point.params, history, stop), point
