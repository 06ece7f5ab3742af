"""Columns in which a few values are huge.

Such a row fits perfectly once its column's coefficient has barely left zero. Its curvature then
holds that coefficient still, and hides from all but a whole Hessian that it is free to go further.
Under softmax it also ties the classes together, so closely that rounding can hide the same.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.lbfgs import steepest
from fastlogreg.solvers.line_search import Step, line_search
from fastlogreg.solvers.result import Goal, Result
from fastlogreg.sources import MemorySource
from fastlogreg.sources.base import Rarity

Solver = Callable[[Objective, Point, Goal], Result]
_HUGE, _VAST = 3e3, 1e6  # times a column's usual deviation
_NARROW = 100  # columns: with fewer, Newton steps leave such rows behind, unless sparse under L1
_FEW, _ONE_IN = 100, 10  # more rows than a few must be vast to count, and one in ten at most
_SHORT = 1000  # times the least gain that is worth a search
_MOST_TRIES = 4  # at finding the rows that may stay aside
_MOST_ROUNDS, _A_ROUND = 60, 12  # of searches along single coefficients, and searches in each


def _wild_columns(objective: Objective, all_rows: bool = False) -> tuple[Array, Array]:
    """The columns that hold a huge value, in a sample or `all_rows`, and their usual deviations."""
    source, usual = objective.source, objective.typical
    if not usual.all():  # a column that is mostly one value is taken to be like the others
        probed, values = source.probe()
        sizes = np.abs(values - objective.centre[probed])
        usual = np.where(usual > 0, usual, np.median(sizes[sizes > 0]) if sizes.any() else np.inf)
    if isinstance(source, MemorySource) and source.matrix.within(_HUGE / 2 * usual.min(initial=1)):
        return np.arange(0), np.empty(0)
    if all_rows:
        objective.survey.read_all()
    columns = np.flatnonzero(objective.survey.moments.reach > _HUGE * usual)
    return columns, usual[columns]


def _each_alone(
    objective: Objective, point: Point, columns: Array, usual: Array, least: float
) -> Point:
    """Search along the coefficients whose slopes promise most, and `least`, from the other rows."""
    source, n_scores = objective.source, objective.loss.n_scores
    filled = source.n_entries / (source.n_rows * source.n_features)
    curvatures = usual**2 * (filled * point.loss / n_scores) + objective.penalty.ridge[columns]
    promise = objective.coef(steepest(objective, point))[columns] ** 2 / curvatures[:, None]
    for at in np.argsort(-promise, axis=None)[:_A_ROUND]:
        place, k = divmod(at, n_scores)
        gradient, direction = steepest(objective, point), np.zeros(objective.size)
        moves = objective.coef(direction)[columns[place]]
        moves[k] = -objective.coef(gradient)[columns[place], k] / curvatures[place]
        if objective.loss.couples_classes and not objective.has_l1:
            moves -= moves.mean()
        slope = float(gradient @ direction)
        if -slope > least:
            step = Step(direction, slope, -slope / 2, stretch_above=0.3)
            point = line_search(objective, point, step) or point
    return point


def _greatest(part: MemorySource, rarity: Rarity) -> float:
    return float(part.rarities(rarity).max(initial=0))


def _blind(objective: Objective) -> bool:
    """Whether a row is so far out, in so many columns, that L1 steps lose the others' curvature."""
    reach, typical = objective.survey.moments.reach, objective.typical
    vast = (typical > 0) & (reach > _VAST * typical)
    if not objective.has_l1 or vast.sum() <= _A_ROUND:
        return False
    rarity = Rarity(objective.centre, vast / (reach + ~vast) ** 2, 0.0)
    return bool(objective.source.gather(_greatest, rarity, merge=np.maximum) > _A_ROUND)


def _searched(solve: Solver, objective: Objective, result: Result, goal: Goal) -> Result:
    """Go on from a result for as long as one coefficient of a wild column can still lower F."""
    # Only without L1 is a Hessian that such rows have made nearly singular formed again.
    trusted = result.whole and (objective.source.n_features < _NARROW or not objective.has_l1)
    if goal.rough or not result.converged or (trusted and not objective.loss.couples_classes):
        return result
    columns, usual = _wild_columns(objective, all_rows=not result.whole)
    if not columns.size:
        return result
    first, complete = result.history[-1], columns.size * objective.loss.n_scores <= _A_ROUND
    for _ in range(_MOST_ROUNDS):
        point = objective.evaluate(result.params)
        least = 0.01 * goal.allowed(point.value)
        lower = _each_alone(objective, point, columns, usual, least)
        if not point.value - lower.value > max(least, objective.noise(point)):
            # A search of only some proves nothing if the solver was caught short, or cannot see.
            if (
                complete
                or trusted
                or (first - point.value < _SHORT * least and not _blind(objective))
            ):
                return result
            break
        if (left := goal.max_iter - result.n_iter - 1) < 0:
            break
        later = solve(objective, lower, replace(goal, max_iter=left))
        result = replace(later, history=result.history + later.history)
    return replace(result, converged=False, gap=np.inf)


def _wild_rows(objective: Objective, source: MemorySource) -> Array:
    """The rows that have weight and a huge value, if they are few."""
    columns, usual = _wild_columns(objective)
    if not columns.size:
        return columns
    scale, most = np.zeros(source.n_features), source.n_rows // _ONE_IN
    for size, limit in (_HUGE, min(_FEW, most)), (_VAST, most):
        scale[columns] = (size * usual) ** -2
        wild = source.rarities(Rarity(objective.centre, scale, 0.0)) > 1
        rows = np.flatnonzero(wild & (source.weights > 0) if source.weights.size else wild)
        if rows.size <= limit:
            return rows
    return rows[:0]


def _rows_aside(solve: Solver, objective: Objective, point: Point, goal: Goal) -> Result | None:
    """The optimum without some wild rows, if it fits those perfectly: it is then that of all."""
    source = objective.source
    narrow = source.n_features < _NARROW and not (source.sparse and objective.has_l1)
    if narrow or not isinstance(source, MemorySource):
        return None
    rows = _wild_rows(objective, source)
    for _ in range(_MOST_TRIES):
        if not rows.size:
            break
        weights = source.weights.copy() if source.weights.size else np.ones(source.n_rows)
        weights[rows] = 0
        rest = source.reweighted(weights)
        if rest.totals.size < source.totals.size or not rest.totals.all():
            break
        mild = objective.on_rows(rest, objective.penalty)
        result = _searched(solve, mild, solve(mild, mild.evaluate(point.params), goal), goal)
        whole = objective.evaluate(result.params)
        rise = whole.value - result.history[-1]
        if result.converged and result.gap + rise <= goal.allowed(whole.value):
            return replace(result, history=[point.value, *result.history[1:-1], whole.value])
        if rows.size > _FEW or not result.converged:
            break
        found = objective.unpack(result.params)
        losses = [source.take(row).evaluate(objective.loss, *found)[0] for row in rows[:, None]]
        fitted = np.array(losses) < 1e-13 * result.history[-1]
        rows = rows[:0] if fitted.all() else rows[fitted]
    return None


@np.errstate(all="ignore")
def past_outliers(solve: Solver, objective: Objective, point: Point, goal: Goal) -> Result:
    """Solve, so that no huge value holds a coefficient back."""
    return _rows_aside(solve, objective, point, goal) or _searched(
        solve, objective, solve(objective, point, goal), goal
    )
