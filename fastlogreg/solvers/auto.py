"""`solver="auto"`: the table that chooses a method, and the point that it starts from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Memory, Objective, Point, evaluate_each
from fastlogreg.penalties import Bounded
from fastlogreg.solvers import by_label, compiled, costs, dual, newton, row_space, working_sets
from fastlogreg.solvers.prover import Prover
from fastlogreg.solvers.result import DEFAULT_TOL, Goal, Result, Stop

_NEWTON = "Newton"
_MAX_START_STEPS = 40  # of a fit that only serves as a start
_OVERFIT_ROWS_PER_PARAMETER = 20  # a sample of no more is easily overfitted


def _only_intercepts(objective: Objective, params: Array) -> tuple[Array, float]:
    """The optimum of an objective whose slopes cannot move, and F there."""
    start = objective.evaluate(params)
    if not objective.fit_intercept:
        return params, start.value
    result = newton.solve(objective, start, Goal(DEFAULT_TOL, 5 * _MAX_START_STEPS, start.value))
    return result.params, result.history[-1]


def null_model(objective: Objective) -> tuple[Array, float]:
    """The best parameters whose slopes are 0, or as near it as their bounds allow; and F there."""
    params, value = objective.null
    slopes = objective.penalty.nearest_feasible(np.zeros(objective.source.n_features))
    if np.count_nonzero(slopes):
        pinned = objective.with_penalty(
            Bounded(objective.penalty.ridge, objective.penalty.l1, slopes, slopes)
        )
        pinned.memory = Memory()
        return _only_intercepts(pinned, pinned.flat_penalty.nearest_feasible(params))
    if not objective.source.has_offset:
        return params, value
    bare = objective.on_columns(np.arange(0))
    assert bare is not None  # no columns take no memory
    intercept, value = _only_intercepts(bare, bare.null[0])
    return np.concatenate([params[: objective.n_coef], intercept]), value


def _sample_start(objective: Objective, goal: Goal) -> Point | None:
    """The optimum of a sample, if there is one and it holds up on all the rows."""
    sample = objective.survey.sample
    if sample is None or not objective.n_coef:
        return None
    # Its rows are weighted up; so is the penalty, or a rare column would be overfitted.
    # Where rows are plenty there is no such risk, and more ridge would only add bias.
    inflation = objective.source.n_rows / sample.n_rows
    risk = min(_OVERFIT_ROWS_PER_PARAMETER * objective.size / sample.n_rows, 1.0)
    ridge, l1 = objective.penalty.ridge * inflation**risk, objective.penalty.l1 * inflation**0.5
    small = objective.on_rows(sample, objective.penalty.with_strengths(ridge, l1))
    # It is solved to its own statistical error; or closer if it has rare columns, which lag.
    error = objective.source.n_features / sample.n_rows
    inexact = error / 10 if objective.survey.leverage else error
    # Beside costly passes the compiled method saves little, and it takes seconds to compile.
    costly = objective.pass_cost > costs.MILLISECOND or goal.method == _NEWTON
    method = _NEWTON if costly and small.penalty.smooth else None
    result = minimise(
        small, DEFAULT_TOL, _MAX_START_STEPS, inexact=inexact, hessians=goal.hessians, method=method
    )
    point = objective.evaluate(result.params)
    # A start that is far worse than its sample thought has met rows of another kind.
    return (
        point if point.value < goal.null_value * (1 + 2 * objective.size / sample.n_rows) else None
    )


def _first_point(objective: Objective, start: Array | None, goal: Goal) -> Point:
    """The start if it beats the intercepts alone, or else a sample's optimum, or else those."""
    if start is not None and (point := objective.evaluate(start)).value <= goal.null_value:
        return point
    return _sample_start(objective, goal) or objective.evaluate(null_model(objective)[0])


def _in_row_space(objective: Objective, start: Array | None, goal: Goal) -> Result | None:
    if not (reduced := row_space.reduce(objective)):
        return None
    small, restore = reduced
    result = minimise(small, goal.tol / 100, goal.max_iter, inexact=goal.inexact, watch=goal.watch)
    point = objective.evaluate(_admissible(objective, restore(result.params)))
    allowed = goal.allowed(point.value)
    with np.errstate(all="ignore"):
        found = Prover(objective, all_rows=True).certify(point, allowed, None)
    stop = Stop.CONVERGED if found.gap <= allowed else Stop.ROUNDING
    return Result(point.params, result.history, stop, found.gap, dual=found.dual)


def _by_working_sets(objective: Objective, start: Array | None, goal: Goal) -> Result:
    return working_sets.solve(objective, _first_point(objective, start, goal), goal)


def _by_newton(objective: Objective, start: Array | None, goal: Goal) -> Result:
    return newton.solve(objective, _first_point(objective, start, goal), goal)


def _always(objective: Objective) -> bool:
    return True


class Route(NamedTuple):
    """A method, the problems that it can solve, and those on which it is likely the quickest."""

    name: str
    applies: Callable[[Objective], bool]
    pays: Callable[[Objective], bool]
    solve: Callable[[Objective, Array | None, Goal], Result | None]
    last: bool  # whether it uses every means. If not, the next route goes on from where it stopped


ROUTES = (
    Route(dual.NAME, dual.applies, dual.pays, dual.solve, False),
    Route(by_label.NAME, by_label.applies, by_label.pays, by_label.solve, False),
    Route(row_space.NAME, row_space.applies, row_space.pays, _in_row_space, False),
    Route(compiled.NAME, compiled.applies, compiled.pays, compiled.solve, False),
    Route(working_sets.NAME, working_sets.applies, working_sets.pays, _by_working_sets, True),
    Route(_NEWTON, _always, _always, _by_newton, True),
)


def _admissible(objective: Objective, params: Array) -> Array:
    """The start, within any bounds. Under softmax with no L1 term its classes are made to sum to
    0, as the optimum's do, since steps keep those sums.
    """
    if not (objective.loss.couples_classes and objective.penalty.smooth):
        return objective.flat_penalty.nearest_feasible(params)
    by_class = params.reshape(-1, objective.loss.n_scores)
    shifts = by_class.mean(axis=1, keepdims=True)
    uneven = (np.abs(shifts) > 1e-12 * np.abs(by_class).max(axis=1, keepdims=True)).any()
    return (by_class - shifts).ravel() if uneven else params


def minimise(
    objective: Objective, tol: float, max_iter: int, start: Array | None = None, **options: Any
) -> Result:
    """Reach the optimum to the accuracy promised. `options` are further fields of `Goal`."""
    null, null_value = null_model(objective)
    goal, history = Goal(tol, max_iter, null_value, **options), list[float]()
    if not objective.size:
        return Result(null, [null_value], Stop.CONVERGED, 0.0, exists=True)
    for route in ROUTES:
        chosen = route.pays(objective) if goal.method is None else route.name == goal.method
        if not ((chosen and route.applies(objective)) or route is ROUTES[-1]):
            continue
        start = None if start is None else _admissible(objective, start)
        if result := route.solve(objective, start, goal):
            n_iter, result = result.n_iter, result.following(history)
            if result.converged or route.last:
                result.route = route.name
                return result
            goal, start, history = goal.after(n_iter), result.params, result.history
    raise AssertionError("The last route takes every problem.")


def minimise_together(
    objectives: list[Objective], starts: list[Array], tol: float, max_iter: int
) -> list[Result] | None:
    """Solve one loss under several penalties in shared passes, from starts that are close.

    None if the loss or the starts do not suit that.
    """
    first = objectives[0]
    if first.loss.n_scores > 1 or (working_sets.applies(first) and working_sets.pays(first)):
        return None
    goal = Goal(tol, max_iter, null_model(first)[1])
    points = evaluate_each(objectives, list(map(_admissible, objectives, starts)))
    if not all(point.value < 1.001 * goal.null_value for point in points):
        return None
    return newton.solve_together(objectives, points, goal)
