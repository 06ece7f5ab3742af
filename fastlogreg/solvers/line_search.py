"""The one line search: the strong Wolfe conditions, by bracketing and interpolation.

Nocedal and Wright, "Numerical Optimization" (2006), section 3.5. Where rounding hides the change in
F, the slope alone decides, as in Hager and Zhang (2005). The first try is nearly always taken.
"""

import math
from typing import NamedTuple

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point

_ARMIJO = 1e-4  # of the decrease that the slope promises, the part that must be delivered
_CURVATURE = 0.7  # a shortened step should leave no more than this much of the slope
_MAX_TRIES = 40  # of which half may go on flattening the slope, once some decrease is in hand


class Step(NamedTuple):
    """A direction, F's slope along it, and the decrease that the local model predicts."""

    direction: Array
    slope: float
    predicted: float
    newton: bool = False  # whether the model has the true curvature, and so should leave no slope
    projected: bool = False  # whether it was cut short at kinks, so that any decrease will do
    cost: float = 0.0  # of finding it, where that can be far more than a pass


class _Trial(NamedTuple):
    length: float
    point: Point
    slope: float


def _trial(objective: Objective, start: Point, step: Step, length: float, point: Point) -> _Trial:
    slope = objective.flat_penalty.slope(
        start.params, point.params, point.gradient, step.direction, length > 1
    )
    return _Trial(length, point, slope)


def _try(objective: Objective, start: Point, step: Step, length: float) -> _Trial:
    params = objective.flat_penalty.moved(start.params, step.direction, length)
    return _trial(objective, start, step, length, objective.evaluate(params))


def _between(low: _Trial, high: _Trial, noise: float, from_above: bool) -> float:
    """Where the minimum probably is."""
    width, rise = high.length - low.length, high.point.value - low.point.value
    if not np.isfinite(rise + high.slope) or high.slope <= 0:
        return low.length + 0.3 * width
    steepening = high.slope - low.slope
    crossing = (high.slope - rise / width) / steepening  # of the two tangents
    if (from_above and abs(crossing - 0.5) < 0.15) or steepening * width < 10 * noise:
        share = -low.slope / steepening  # a parabola, whose tangents cross midway
    else:
        # Nearly two straight lines, as where a row that was fitted perfectly gives way. Close to
        # the corner the rise is exponential, so the two guesses take turns.
        foot = 1 - (1 - crossing) * math.log(steepening / -low.slope)
        share = foot if from_above and 0 < foot < crossing else crossing
    return low.length + width * min(max(share, 1e-6), 1 - 1e-9)


def line_search(
    objective: Objective, start: Point, step: Step, end: Point | None = None
) -> Point | None:
    """A point that is lower or, where rounding hides the change in F, flatter; or None.

    `end` is the point at the end of the step, if that is known.
    """
    trial = _trial(objective, start, step, 1.0, end) if end else _try(objective, start, step, 1.0)
    if trial.point.value - start.value <= _ARMIJO * step.slope:
        # On a loss's exponential tail, each Newton step gains only a factor of e.
        while trial.slope < (0.3 if step.newton else 0.8) * step.slope and trial.length < 1e12:
            further = _try(objective, start, step, 2.5 * trial.length)
            if not further.point.value < trial.point.value:
                break
            trial = further
        return trial.point
    noise, refinements, widths = objective.noise(start), 0, [np.inf, np.inf]
    low, high, best = _Trial(0.0, start, step.slope), trial, start
    for _ in range(_MAX_TRIES):
        change = trial.point.value - start.value
        lower = change <= _ARMIJO * trial.length * step.slope
        flat = abs(trial.slope) <= -_CURVATURE * step.slope
        if (lower and step.projected) or (flat and change <= noise):
            return trial.point
        if lower and trial.point.value < best.value:
            best = trial.point
        if trial.slope < 0 and change <= noise:
            if trial.length == 1:
                return trial.point
            low = trial
        else:
            high = trial
        # Stopping short of a steep rise would leave the next Hessian blind to it.
        refinements += best is not start
        if refinements > _MAX_TRIES / 2 or high.length - low.length < 1e-14 * high.length:
            break
        widths.append(high.length - low.length)
        length = _between(low, high, noise, trial is high)
        if widths[-1] > 0.5 * widths[-3]:  # the guesses are creeping up on one end
            length = low.length + widths[-1] / 2
        trial = _try(objective, start, step, length)
    return None if best is start else best
