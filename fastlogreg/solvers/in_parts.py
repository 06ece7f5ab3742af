"""The first passes of a binary fit to tall, tame data, which read the rows in parts.

A Newton step on a sample's Hessian leaves an error in proportion to its own length. Each of the two
methods here cuts that error about eightfold, which saves a pass or half of the sample. They only
find a start: the driver decides when to stop.
"""

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.passes import PARTS
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.curvature import Curvature, Factored, plan
from fastlogreg.solvers.result import Goal
from fastlogreg.sources import MemorySource

_STAGES = (0, 1), (1, 4), (4, 8), (8, PARTS)
_CHECKED = 4  # a step is corrected on one row in this many
_SURPRISE = 10  # times the gain that sampling explains: beyond it, the parts are not alike
_HESSIAN_PASSES = 3  # the most that the sample's Hessian may cost
_LEFT = 8  # times parameters over rows: the share of its gain that a sampled step may seem to leave


def _stream(
    objective: Objective, source: MemorySource, crude: Factored, start: Array, share: float
) -> tuple[Array, Array] | None:
    """One pass, with each part read at the best point that the sample and the earlier parts give.

    Returns the mean of those points, and the gradient there. `share` is the sample's, of the rows.
    """
    params, mean, gradient = start, np.zeros(start.size), np.zeros(start.size)
    noise = objective.size * source.weight / source.n_rows
    for low, high in _STAGES:
        part = (high - low) / PARTS
        sums = source.evaluate(objective.loss, *objective.unpack(params), (low, high))
        own = objective.from_sums(params, sums, part).gradient
        if not own @ crude.solve(own) < _SURPRISE * noise * (1 / share + 1 / part):
            return None
        mean += part * params
        gradient += part * own
        params = (share * start + mean - crude.solve(gradient)) / (share + high / PARTS)
    return mean, gradient


def _corrected(
    objective: Objective, source: MemorySource, hessian: Factored, point: Point, step: Array
) -> Array:
    """The end of a step, moved by how the gradient really changes along it on some of the rows."""
    ends = point.params, point.params + step
    found = source.evaluate_each(list(map(objective.unpack, ends)), (0, PARTS // _CHECKED))
    before, after = (
        objective.from_sums(end, sums, 1 / _CHECKED).gradient
        for end, sums in zip(ends, found, strict=True)
    )
    return ends[1] - hessian.solve(point.gradient + after - before)


@np.errstate(all="ignore")
def start_in_parts(
    objective: Objective, small: Objective, start: Array, goal: Goal
) -> Point | None:
    """A point near the optimum, from the optimum of the sample `small`; None if that fails."""
    source, sample, known = objective.source, small.source, small.memory.curvature
    assert isinstance(source, MemorySource)  # or the survey would not be `ample`
    if known is None or objective.survey.rarity or objective.has_l1 or objective.far:
        return None
    chosen = plan(objective, sample, known.plan.columns, _HESSIAN_PASSES * objective.pass_cost)
    first, share = small.evaluate(start), sample.n_rows / source.n_rows
    crude = Factored(objective, first, known)
    if not (chosen and (read := _stream(objective, source, crude, start, share))):
        return None
    mean, gradient = read
    near = mean - crude.solve(gradient)
    curvature = Curvature(chosen, near, first.loss, chosen.grams(objective, near))
    hessian = Factored(objective, first, curvature)
    point = objective.evaluate(mean - hessian.solve(gradient))
    step = -hessian.solve(point.gradient)
    gain = -float(step @ point.gradient) / 2
    if not gain < objective.size * source.weight / sample.n_rows:  # it is no better than `start`
        return None
    objective.memory.curvature = curvature
    left, allowed = _LEFT * objective.size * gain, goal.allowed(point.value)
    if allowed * chosen.n_rows < left < allowed * source.n_rows:  # only a correction would finish
        further = objective.evaluate(_corrected(objective, source, hessian, point, step))
        return further if further.value < point.value else point
    return point
