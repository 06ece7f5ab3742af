"""With far more columns than rows, an L2 fit lies in the span of the rows: solve it there."""

from collections.abc import Callable

import numpy as np
import scipy.linalg

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Penalty
from fastlogreg.sources import MemorySource

_MAX_VALUES = 2_500_000  # of X, which is copied and factored
_MAX_ROWS = 400  # beyond this, the factoring costs more than the iterations that it saves


def in_row_space(objective: Objective) -> tuple[Objective, Callable[[Array], Array]] | None:
    """The same problem with a column for each row, and the map back; None where it does not pay."""
    source, ridge = objective.source, objective.penalty.ridge
    n_rows = source.n_rows
    if (
        not isinstance(source, MemorySource)
        or source.sparse
        or objective.has_l1
        or n_rows > _MAX_ROWS
        or source.n_entries > _MAX_VALUES
        or source.n_features < 2 * (n_rows + ridge.size - np.count_nonzero(ridge))
    ):
        return None
    centred, free = source.matrix.dense(np.arange(n_rows)), ridge == 0
    centred -= objective.centre
    sizes = np.einsum("ij,ij->j", centred, centred)
    if not np.isfinite(sizes).all():
        return None
    # Householder's method is accurate for each column's own scale if the largest come first.
    order = np.flatnonzero(~free & (sizes > 0))
    order = order[np.argsort(-sizes[order] / ridge[order])]
    if order.size < n_rows:
        return None
    roots = np.sqrt(ridge[order])
    (reflectors, taus), triangle, rows = scipy.linalg.qr(
        (centred.take(order, axis=1) / roots).T, True, mode="raw", pivoting=True, check_finite=False
    )
    values = np.hstack([triangle.T[np.argsort(rows)], centred[:, free]])
    penalty = Penalty(1.0 * (np.arange(values.shape[1]) < n_rows), np.zeros(values.shape[1]))
    small = Objective(source.with_values(values), objective.loss, penalty, objective.fit_intercept)

    def restore(params: Array) -> Array:
        (coef, intercept), whole = small.unpack(params), np.zeros(objective.size)
        padded = np.zeros((order.size, coef.shape[1]), order="F")
        padded[:n_rows] = coef[:n_rows]
        turned = scipy.linalg.lapack.dormqr("L", "N", reflectors, taus, padded, coef.shape[1])[0]
        objective.coef(whole)[order] = turned / roots[:, None]
        objective.coef(whole)[free] = coef[n_rows:]
        whole[objective.n_coef :] = intercept[: objective.size - objective.n_coef]
        return whole

    return small, restore
