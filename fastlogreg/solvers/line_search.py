"""How far to go along a direction. The first try is nearly always taken."""

from typing import NamedTuple

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point

_ARMIJO = 1e-4  # of the decrease that the slope promises, the part that must be delivered
_MAX_TRIES = 40  # each shrinks the step 2 to 1,000 times


class Step(NamedTuple):
    """A direction, F's slope along it, and the decrease that the local model predicts."""

    direction: Array
    slope: float
    predicted: float
    orthant: bool = False  # whether a coefficient under L1 stops at zero rather than cross it
    stretch_above: float = np.inf  # go further while this much of the slope remains


def _try(objective: Objective, start: Point, step: Step, length: float) -> tuple[Point, float]:
    params = start.params + length * step.direction
    if step.orthant:
        params[(params * start.params < 0) & (objective.l1 > 0)] = 0.0
    elif length > 1 and objective.has_l1:
        params[(params * (start.params + step.direction) <= 0) & (objective.l1 > 0)] = 0.0
    point = objective.evaluate(params)
    if not objective.has_l1:
        return point, float(point.gradient @ step.direction)
    moving = np.where(params == 0, 0.0, step.direction) if step.orthant or length > 1 else step.direction
    side = np.sign(np.where(params == 0, start.params, params))
    return point, float((point.gradient + objective.l1 * side) @ moving)


def line_search(objective: Objective, start: Point, step: Step) -> Point | None:
    """A point that is lower or, where rounding hides the change in F, flatter; or None."""
    length, noise = 1.0, None
    for _ in range(_MAX_TRIES):
        point, slope = _try(objective, start, step, length)
        change = point.value - start.value
        if not np.isfinite(change + slope):
            length *= 0.2
            continue
        if change <= _ARMIJO * length * step.slope:
            break
        noise = objective.noise(start) if noise is None else noise
        if change <= noise and slope <= -0.8 * step.slope:
            return point
        if slope <= 0:
            if change <= noise or -length * step.slope <= noise:
                return None
            length *= 0.5
            continue
        # The secant suits a parabola; where the tangents cross suits a loss that has gone linear.
        secant = step.slope / (step.slope - slope)
        crossing = (change / length - slope) / (step.slope - slope)
        length *= max(min(secant, 2 * crossing, 0.5), 1e-3)
    else:
        return None
    # On a loss's exponential tail, each Newton step gains only a factor of e.
    while length >= 1 and slope < step.stretch_above * step.slope and length < 1e12:
        length *= 2.5
        further, slope = _try(objective, start, step, length)
        if not further.value < point.value:
            break
        point = further
    return point
