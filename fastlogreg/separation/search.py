"""Finding separation (Albert and Anderson, 1984), and fits that may meet it.

The certificate nearly always proves that there is none. Otherwise a search runs, within limits on
its time and memory, and any direction that it finds is checked on every row.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastlogreg.coordinates import INVOLVED, Coordinates
from fastlogreg.errors import SeparationWarning
from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Memory, Objective
from fastlogreg.separation import overlap
from fastlogreg.solvers.auto import minimise
from fastlogreg.solvers.result import DEFAULT_TOL, DualPoint, Result, Stop

_QUICK, _AFFORDABLE = 100, 500  # parameters for which the exact search takes under 1 s, and 10 s
_BY_CLASS = 4 * _AFFORDABLE**2  # classes times the square of one's parameters: as long again
_MOST_CLASSES = 200  # that are searched one by one, starting with those that the fit moved most
_WHITENED = 1000  # columns: beyond this, their eigenvectors cost more than they save
_FEW_COLUMNS = (1, 2, 3, 4, 6, 9)  # counts to try, when a direction may use more than it needs
_PERFECT = 1e-11  # of the null loss: a fit below this predicts every row
_FAINT_RIDGE = 1e-15  # a row, on standardised columns: its optimum is still perfect
_SETTLE_COST, _SETTLE_STEPS = 1e9, 100  # a second fit may take some tens of milliseconds
_NAMED = 10  # columns in a message


class Separation(NamedTuple):
    """`step` raises each separated margin by 1 or more. `columns` are enough to separate them.

    If they are too many to name, the strongest come first.
    """

    step: Array
    columns: Array


def find(objective: Objective, result: Result) -> Separation | None:
    """The separation in the unpenalised columns, if there is any, given a fit to them."""
    penalty = objective.flat_penalty
    held = objective.coef(penalty.at_bound(result.params)).all(axis=1)
    columns = np.flatnonzero(
        objective.penalty.free & (objective.survey.moments.max_abs > 0) & ~held
    )
    bounds = penalty.bounds(np.arange(objective.size))
    while (found := _find_among(objective, result, columns)) and bounds.size:
        # A direction that heads for a bound must do without that column.
        heading = np.where(found.step < 0, *bounds)
        sizes = np.abs(objective.coef(found.step)) * np.sqrt(_squares(objective))[:, None]
        blocked = objective.coef(np.isfinite(heading)) & (sizes > INVOLVED * sizes.max())
        if not blocked.any():
            break
        columns = np.setdiff1d(columns, np.flatnonzero(blocked.any(axis=1)))
    return found


def _find_among(objective: Objective, result: Result, columns: Array) -> Separation | None:
    if not columns.size:
        return None
    basis = None
    with np.errstate(all="ignore"):
        # The proofs read the fitted probabilities twice, so rounding must leave those alone.
        accurate = objective.rounding(result.params, 1.0, np.inf) < 1e-3
        if accurate and columns.size < objective.source.n_rows:
            point = objective.evaluate(result.params)
            dual = result.dual
            if dual is None or not dual.change < 1:
                dual = DualPoint(np.zeros(objective.size), point.loss_gradient, 0.0)
            if result.converged and overlap.sample_overlaps(objective, point, dual, columns):
                return None
            basis = Coordinates(objective, columns) if columns.size <= _WHITENED else None
            if basis and overlap.all_overlap(objective, point, dual, basis):
                return None
        return _search(objective, result, columns, basis)


def _squares(objective: Objective) -> Array:
    """Each column's weighted sum of squares, about its mean if there is an intercept."""
    weight, sums, squares, _ = objective.survey.moments
    return np.maximum(squares - objective.fit_intercept * sums**2 / weight, 0)


def _reach(objective: Objective, result: Result) -> Array:
    """How far each coefficient can move a score."""
    return np.abs(objective.coef(result.params)) * objective.survey.moments.max_abs[:, None]


def _strongest(objective: Objective, result: Result, columns: Array) -> Array:
    """The columns that can move the fit's scores furthest: as many as make a quick search."""
    reach = _reach(objective, result).max(axis=1)
    count = max(_QUICK - objective.loss.n_intercepts, 0) // objective.loss.n_scores
    return np.sort(columns[np.argsort(-reach[columns], kind="stable")[:count]])


def _search(
    objective: Objective, result: Result, columns: Array, basis: Coordinates | None
) -> Separation | None:
    from fastlogreg.separation import cone, projection  # SciPy's solvers are slow to import

    size = objective.positions(columns).size
    found = projection.search(objective, result, columns, basis) if size > _QUICK else None
    each = size // objective.loss.n_scores
    if found is None and each <= _AFFORDABLE and each * size <= _BY_CLASS:
        moved = _reach(objective, result)[columns].max(axis=0)
        classes = np.sort(np.argsort(-moved)[:_MOST_CLASSES]) if size > _AFFORDABLE else None
        found = cone.search(objective, columns, classes)
    if found is None and size > _AFFORDABLE:
        strongest = _strongest(objective, result, columns)
        found = cone.search(objective, strongest) if strongest.size else None
    if found is None:
        return None
    coef = objective.coef(found.step)
    if objective.loss.couples_classes:
        coef = coef - coef.mean(axis=1, keepdims=True)
    reach = np.abs(coef).max(axis=1) * np.sqrt(_squares(objective))
    ranked = np.argsort(-reach, kind="stable")[: (reach > INVOLVED * reach.max()).sum()]
    for count in _FEW_COLUMNS:
        few = np.sort(ranked[:count])
        if count >= ranked.size or objective.positions(few).size > _QUICK:
            break
        if (fewer := cone.search(objective, few)) and fewer.n_risen >= found.n_risen:
            return Separation(found.step, few)
    return Separation(found.step, np.sort(ranked) if ranked.size <= _NAMED else ranked)


def _settle(objective: Objective, result: Result) -> None:
    """Make a small, perfect fit repeatable: of all perfect fits, take the widest margin's.

    Where a solver stops on the way to infinity depends on rounding, so that weights and repeated
    rows, say, would predict new rows differently.
    """
    perfect = _PERFECT * objective.null[1]
    if result.history[-1] > perfect or objective.pass_cost * objective.size > _SETTLE_COST:
        return
    ridge = objective.penalty.ridge + _FAINT_RIDGE * _squares(objective)
    faint = objective.with_penalty(objective.penalty.with_strengths(ridge, objective.penalty.l1))
    faint.memory = Memory()
    again = minimise(faint, DEFAULT_TOL, _SETTLE_STEPS)
    if again.converged and objective.evaluate(again.params).value <= perfect:
        result.params = again.params


def mark(objective: Objective, result: Result) -> bool:
    """Whether the classes are separated. If so, the result says that it has no optimum."""
    if result.exists or not objective.penalty.free.any() or not (found := find(objective, result)):
        return False
    result.stop, result.gap, result.separated = Stop.UNBOUNDED, np.inf, found.columns
    return True


def resolve(
    objective: Objective, result: Result, tol: float, max_iter: int, **options: Any
) -> Result:
    """Settle a result of `minimise`: mark it if it is separated, or else finish it."""
    if mark(objective, result):
        _settle(objective, result)
    elif result.stop is Stop.UNBOUNDED:
        left = max_iter - result.n_iter
        rest = minimise(objective, tol, left, result.params, exists=True, **options)
        result = rest.following(result.history)
        mark(objective, result)  # a search along the fit's direction may only now succeed
    return result


def listed(names: Sequence[Any]) -> str:
    """Names as quoted text, with control characters escaped, and no more than a line's worth."""
    rest = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(map(repr, names[:_NAMED])) + rest


def warning(separated: Array, X: Any) -> SeparationWarning:
    """The warning, with the names of X's columns if it has any."""
    columns = separated.tolist()
    names = list(X.columns[columns]) if hasattr(getattr(X, "columns", None), "tolist") else columns
    subject = "Column {} separates" if len(columns) == 1 else "Columns {} separate"
    return SeparationWarning(
        f"{subject.format(listed(names))} the classes: some rows can be predicted perfectly, so "
        "the unpenalised fit has no optimum, and those coefficients only show where it stopped. "
        "Use a penalty (a finite C, with a penalty_factor above 0) or, for two classes, "
        "FirthLogisticRegression.",
        columns,
    )
