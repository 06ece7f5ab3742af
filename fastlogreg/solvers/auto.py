"""`solver="auto"`: choose a method, and a point to start it from."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.losses import Loss
from fastlogreg.objective import Objective, Penalty, Point, evaluate_each
from fastlogreg.solvers.driver import descend, descend_together
from fastlogreg.solvers.dual import solve_dual
from fastlogreg.solvers.in_parts import start_in_parts
from fastlogreg.solvers.outliers import past_outliers
from fastlogreg.solvers.result import DEFAULT_TOL, Goal, Result
from fastlogreg.solvers.row_space import in_row_space
from fastlogreg.solvers.small import solve_short, solve_small
from fastlogreg.solvers.working_sets import working_sets
from fastlogreg.sources import MemorySource

# Of a sample's own statistical error: solving it further gains nothing. It is solved more closely
# if it has rare columns, which converge last, or if the first pass is to build on its optimum.
_SAMPLE_GAP, _CLOSER = 1.0, 0.1
_SAMPLE_STEPS = 40
_THIN = 20  # rows a parameter: a sample of no more is easily overfitted
_WEIGHT_STEP = 100  # the largest weights come in by this factor at a time
_FEW_ROWS = 2  # a parameter: so few heavy rows can be fitted perfectly
_SHARED_STEPS = 300  # of one-vs-rest, which seldom needs a third as many
_WIDE = 300  # from this many columns, an L1 fit sets the idle ones aside
_POOR = 1.001  # times F with the intercepts alone: a start that is worse is given up
_ROUGH_GAP = 1e-2  # of F, while the weights are still capped


def _is_wide(objective: Objective) -> bool:
    return objective.has_l1 and objective.source.n_features >= _WIDE


def null_model(objective: Objective) -> tuple[Array, float]:
    """The best parameters that have no slopes, and F there."""
    params, value = objective.null
    if not objective.source.has_offset:
        return params, value
    bare = objective.on_columns(np.arange(0))
    assert bare is not None  # no columns take no memory
    start = bare.evaluate(bare.null[0])
    if not bare.size:
        return params, start.value
    result = descend(bare, start, Goal(DEFAULT_TOL, 200, start.value))
    return np.concatenate([params[: objective.n_coef], result.params]), result.history[-1]


def _capped_start(objective: Objective) -> Point | None:
    """Where a few weights dwarf the rest, the answer with those lowered.

    Otherwise the first steps serve those rows alone, and throw the others so far out that they
    have no curvature left to guide the way back.
    """
    source = objective.source
    if not isinstance(source, MemorySource) or not source.weights.size:
        return None
    cap = source.weights.max() / _WEIGHT_STEP
    heavy = source.weights > cap
    if heavy.sum() > _FEW_ROWS * objective.size or cap < np.median(
        source.weights[source.weights > 0]
    ):
        return None
    milder = objective.on_rows(
        source.reweighted(np.minimum(source.weights, cap)), objective.penalty
    )
    return objective.evaluate(minimise(milder, DEFAULT_TOL, _SAMPLE_STEPS, rough=_ROUGH_GAP).params)


def _sample_start(objective: Objective, null: Array, goal: Goal) -> Point:
    null_value = goal.null_value
    if (point := _capped_start(objective)) and point.value < null_value:
        return point
    sample = objective.survey.sample
    if sample is not None and objective.n_coef:
        # Its rows are weighted up; so is the penalty, or a rare column would be overfitted.
        # Where rows are plenty there is no such risk, and more ridge would only add bias.
        boost = objective.source.n_rows / sample.n_rows
        risk = min(_THIN * objective.size / sample.n_rows, 1.0)
        ridge, l1 = objective.penalty
        small = objective.on_rows(sample, Penalty(ridge * boost**risk, l1 * boost**0.5))
        share = _CLOSER if objective.survey.rarity or objective.survey.ample else _SAMPLE_GAP
        rough = share * objective.source.n_features / sample.n_rows
        params = minimise(small, DEFAULT_TOL, _SAMPLE_STEPS, rough=rough).params
        point = start_in_parts(objective, small, params, goal) if objective.survey.ample else None
        # A start that is far worse than its sample thought has met rows of another kind.
        point = point or objective.evaluate(params)
        if point.value < null_value * (1 + 2 * objective.size / sample.n_rows):
            return point
    return objective.evaluate(null)


def _one_vs_rest(objective: Objective, point: Point, goal: Goal) -> Result:
    """All classes in the same passes; but if that crawls, as they share a step's length, singly."""
    source, n_scores = objective.source, objective.loss.n_scores
    if not isinstance(source, MemorySource) or goal.max_iter <= _SHARED_STEPS:
        return descend(objective, point, goal)
    result = descend(objective, point, replace(goal, max_iter=_SHARED_STEPS))
    if result.converged or result.n_iter < _SHARED_STEPS:
        return result
    params, gap = result.params.reshape(-1, n_scores).copy(), 0.0
    for k in range(n_scores):
        rows, origin = source.against_rest(k), (objective.centre, objective.typical)
        alone = Objective(rows, Loss(2), objective.penalty, objective.fit_intercept, origin)
        left = goal.max_iter - _SHARED_STEPS
        own = minimise(alone, goal.tol / n_scores, left, params[:, k].copy(), goal.rough)
        params[:, k], gap = own.params, gap + own.gap
    point = objective.evaluate(params.ravel())
    done = gap <= goal.allowed(point.value)
    return Result(point.params, [*result.history, point.value], done, gap)


def _balanced(objective: Objective, start: Array | None) -> Array | None:
    """The start; under softmax without L1, with classes that sum to 0, as steps keep those sums."""
    if start is None or not objective.loss.couples_classes or objective.has_l1:
        return start
    by_class = start.reshape(-1, objective.loss.n_scores)
    shifts = by_class.mean(axis=1, keepdims=True)
    uneven = (np.abs(shifts) > 1e-12 * np.abs(by_class).max(axis=1, keepdims=True)).any()
    return (by_class - shifts).ravel() if uneven else start


def minimise(
    objective: Objective,
    tol: float,
    max_iter: int,
    start: Array | None = None,
    rough: float = 0.0,
    watch: Callable[[float], None] | None = None,
) -> Result:
    """Reach the optimum to the accuracy promised, from `start` if that beats the intercepts."""
    null, null_value = null_model(objective)
    goal = Goal(tol, max_iter, null_value, rough, watch)
    if not objective.size:
        return Result(null, [null_value], True, 0.0)
    start = _balanced(objective, start)
    if isinstance(found := solve_dual(objective, goal, start), Result):
        return found
    if reduced := in_row_space(objective):
        result = minimise(reduced[0], tol, max_iter, rough=rough, watch=watch)
        point = objective.evaluate(reduced[1](result.params))
        slack = goal.allowed(point.value) - result.gap + objective.noise(point)
        if point.value - result.history[-1] <= slack or not result.converged:
            return replace(result, params=point.params)
        start = _balanced(objective, point.params)
    if small := solve_small(objective, null if start is None else start, goal):
        return small
    wide = _is_wide(objective)
    if wide and (short := solve_short(objective, null if start is None else start, goal)):
        if short.converged:
            return short
        left = replace(goal, max_iter=max_iter - short.n_iter)
        rest = working_sets(objective, objective.evaluate(short.params), left)
        return replace(rest, history=short.history + rest.history[1:])
    starts = found, None if start is None else objective.evaluate(start)
    warm = min(filter(None, starts), key=lambda point: point.value, default=None)
    point = warm if warm and warm.value <= null_value else _sample_start(objective, null, goal)
    if wide:
        return working_sets(objective, point, goal)
    if objective.loss.n_scores > 1 and not objective.loss.couples_classes:
        return past_outliers(_one_vs_rest, objective, point, goal)
    return past_outliers(descend, objective, point, goal)


def minimise_together(
    objectives: list[Objective], starts: list[Array], tol: float, max_iter: int
) -> list[Result] | None:
    """Solve one loss under several penalties in shared passes, from starts that are close.

    None if the loss or the starts do not suit that.
    """
    first = objectives[0]
    if first.loss.n_scores > 1 or _is_wide(first):
        return None
    goal = Goal(tol, max_iter, null_model(first)[1])
    points = evaluate_each(objectives, starts)
    if not all(point.value < _POOR * goal.null_value for point in points):
        return None
    return descend_together(objectives, points, goal)
