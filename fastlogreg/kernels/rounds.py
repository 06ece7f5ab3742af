"""A binary L1 fit to a few dense rows of many columns, whole: rounds of `newton` on working sets.

Python's work on vectors as long as a row would take longer than the passes.
"""

from typing import Any

import numpy as np
from numba import prange

from fastlogreg.kernels import newton, screening
from fastlogreg.kernels.jit import Array, embedded, inner, parallel_kernel, share, signed
from fastlogreg.kernels.losses import Binary
from fastlogreg.kernels.raw import array_at
from fastlogreg.kernels.storage import add_gradient, load

_u = np.uintp
_flag: Any = np.bool_  # a callee that is passed a literal is compiled once more for it
_newton, _next_set = embedded(newton.newton), embedded(screening.next_set)


@inner
def _solve(
    X: Any, rows: Array, columns: Array, labels: Array, weights: Array, offset: Array,
    centre: Array, ridge: Array, l1: Array, gap: float, params: Array, history: Array,
    values: Array, room: Array,
) -> int:  # fmt: skip
    """`newton` on a copy of these columns. `params` changes only if that succeeds."""
    size, n_columns = columns.size + params.size - centre.size, columns.size
    own = array_at(signed(values.ctypes.data), (4, size), values)
    copy = array_at(signed(values[own.size :].ctypes.data), (rows.size, n_columns), values)
    load(X, rows, columns, columns, copy)
    for k in range(size):
        j = columns[k] if k < n_columns else centre.size
        own[0, k], own[1, k], own[2, k] = ridge[j], l1[j], params[j]
        own[3, k] = centre[j] if k < n_columns else 0.0
    n_iter = _newton(
        copy, own[3, :n_columns], Binary(signed(1)), signed(1), _flag(False), labels, weights,
        offset, own[0], own[1], gap, own[2], history, room,
    )  # fmt: skip
    for k in range(size if n_iter >= 0 else 0):
        params[columns[k] if k < n_columns else centre.size] = own[2, k]
    return n_iter


@inner
def _project(X: Any, residuals: Array, first: int, last: int, tile: int, into: Array) -> None:
    for j in range(_u(into.size)):
        into[0, j] = 0.0
    for start in range(first, last, tile):
        stop = min(start + tile, last)
        part = array_at(signed(residuals[start:].ctypes.data), (1, stop - start), residuals)
        add_gradient(X, start, stop, part, into, part[0])


@inner
def _press(slopes: Array, residuals: Array, centre: Array, l1: Array, params: Array) -> bool:
    """Turn the blocks' slopes into pressures, in slopes[0, 0]. False if one is not finite."""
    pull, blur, finite, total = 0.0, 0.0, True, slopes[0, 0]
    for residual in residuals:  # a column whose slope rounding may hide is let in
        pull, blur = pull + residual, blur + 1e-15 * abs(residual)
    for block in range(1, len(slopes)):
        for j in range(_u(total.size)):
            total[j] += slopes[block, 0, j]
    for j in range(_u(total.size)):
        slope = abs(total[j] - pull * centre[j]) + blur * abs(centre[j])
        finite &= slope < np.inf
        total[j] = np.inf if (params[j] != 0) | (l1[j] == 0) else slope / l1[j]
    return finite


@parallel_kernel
def rounds(
    n_blocks: int, X: Any, tile: int, rows: Array, labels: Array, weights: Array, offset: Array,
    centre: Array, ridge: Array, l1: Array, first: int, most: int, changing: float,
    rough_gap: float, last_gap: float, params: Array, history: Array,
    columns: Array, tally: Array, slopes: Array, values: Array, room: Array, outcome: Array,
) -> None:  # fmt: skip
    """Minimise in place, on at most `most` columns at a time, noting F in `history`.

    `outcome` takes the iterations, the passes, and 1 if the optimum was reached.
    """
    size, rough, exact, opening = signed(0), _flag(True), _flag(False), True
    for j in range(centre.size):
        columns[size] = j
        size += params[j] != 0
    residuals = room[: rows.size]
    while size <= most:
        n_iter = _solve(
            X, rows, columns[:size], labels, weights, offset, centre, ridge, l1,
            rough_gap if rough else last_gap, params,
            history[outcome[0] :][: newton.MOST_STEPS + 1], values, room,
        )  # fmt: skip
        if n_iter < 0:
            break
        for block in prange(n_blocks):
            start, stop = share(0, rows.size, signed(block), n_blocks)
            _project(X, residuals, start, stop, tile, slopes[block])
        outcome[0] += n_iter
        outcome[1] += n_iter + 2
        if not _press(slopes, residuals, centre, l1, params):
            break
        rough, opening = rough and (n_iter > 0 or opening), False
        size, rough = _next_set(slopes[0, 0], tally, columns, size, first, changing, rough, exact)
        if not size:
            outcome[2] = 1
            break
        exact = not rough
