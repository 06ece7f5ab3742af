"""With far more columns than rows, an L2 fit lies in the span of the rows, and is solved there.

If X = R Q' for orthonormal Q, the optimum is b = Q c, where c is the optimum for the columns R
(Hastie and Tibshirani, "Efficient quadratic regularization for expression arrays", 2004).
"""

from collections.abc import Callable

import numpy as np
import scipy.linalg

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective
from fastlogreg.penalties import Penalty
from fastlogreg.solvers import costs

NAME = "row space"
_MAX_ROWS = 400  # beyond this, the factoring costs more than the iterations that it saves
_MIN_PIVOT = 1e-6  # of the rows' products, over the greatest: with less, they lose digits

Restore = Callable[[Array], Array]


def _by_products(scaled: Array) -> tuple[Array, Restore] | None:
    """The rows in an orthonormal basis of their span, and the map from it to the columns."""
    products = scaled @ scaled.T
    lower, failed = scipy.linalg.lapack.dpotrf(products, lower=True)
    if failed or not lower.diagonal().min() ** 2 > _MIN_PIVOT * products.diagonal().max():
        return None
    return lower, lambda coef: scaled.T @ scipy.linalg.lapack.dtrtrs(lower, coef, 1, 1)[0]


def _by_reflections(scaled: Array) -> tuple[Array, Restore] | None:
    """The same, many times slower, for rows that are nearly dependent."""
    n_rows, sizes = len(scaled), np.einsum("ij,ij->j", scaled, scaled)
    # Householder's method is accurate for each column's own scale if the largest come first.
    order = np.argsort(-sizes)[: np.count_nonzero(sizes)]
    if order.size < n_rows or not np.isfinite(sizes).all():
        return None
    (reflectors, taus), triangle, rows = scipy.linalg.qr(
        scaled.take(order, axis=1).T, True, mode="raw", pivoting=True, check_finite=False
    )

    def restore(coef: Array) -> Array:
        n_scores = coef.shape[1]
        padded, whole = (
            np.zeros((order.size, n_scores), order="F"),
            np.zeros((sizes.size, n_scores)),
        )
        padded[:n_rows] = coef
        whole[order] = scipy.linalg.lapack.dormqr("L", "N", reflectors, taus, padded, n_scores)[0]
        return whole

    return triangle.T[np.argsort(rows)], restore


def applies(objective: Objective) -> bool:
    return objective.penalty.smooth and objective.source.rows() is not None


def pays(objective: Objective) -> bool:
    source = objective.source
    if source.n_rows > min(_MAX_ROWS, source.n_features / 2):
        return False
    if source.density < costs.MOSTLY_ZERO:
        return False
    n_free = int(np.count_nonzero(objective.penalty.free))
    wide = source.n_features >= 2 * (source.n_rows + n_free)
    return wide and source.local().may_copy(source.n_rows * source.n_features)


def reduce(objective: Objective) -> tuple[Objective, Restore] | None:
    """The same problem with a column for each row, and the map back; None if that fails."""
    source, ridge, n_rows = (
        objective.source.local(),
        objective.penalty.ridge,
        objective.source.n_rows,
    )
    scaled, free = source.values(), ridge == 0
    scaled -= objective.centre
    apart, scale = scaled[:, free], ~free / np.sqrt(ridge + free)
    with np.errstate(all="ignore"):
        scaled *= scale
        found = np.isfinite(apart).all() and (_by_products(scaled) or _by_reflections(scaled))
    if not found:
        return None
    values, to_columns = np.hstack([found[0], apart]), found[1]
    penalty = Penalty(1.0 * (np.arange(values.shape[1]) < n_rows), np.zeros(values.shape[1]))
    small = Objective(source.with_values(values), objective.loss, penalty, objective.fit_intercept)

    def restore(params: Array) -> Array:
        (coef, intercept), whole = small.unpack(params), np.zeros(objective.size)
        objective.coef(whole)[:] = to_columns(coef[:n_rows]) * scale[:, None]
        objective.coef(whole)[free] = coef[n_rows:]
        whole[objective.n_coef :] = intercept[: objective.size - objective.n_coef]
        return whole

    return small, restore
