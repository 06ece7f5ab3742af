"""Kernels for L1 fits."""

from typing import Any

import numpy as np
from numba import prange

from fastlogreg.kernels.jit import Array, kernel, parallel_kernel, share

_u = np.uintp


@kernel
def sweep(
    hessian: Array, l1: Array, point: Array, slope: Array, n_sweeps: int, enough: float
) -> bool:
    """Coordinate descent on a quadratic plus sum(l1 * |point|), updating its point and slope.

    Returns True once a sweep gains no more than `enough`.
    """
    size = _u(point.size)
    for _ in range(n_sweeps):
        gained = 0.0
        for j in range(size):
            curvature = hessian[j, j]
            target = point[j] * curvature - slope[j]
            shrunk = abs(target) - l1[j]
            moved = (shrunk if target > 0 else -shrunk) / curvature if shrunk > 0 else 0.0
            change = moved - point[j]
            if change != 0:
                point[j] = moved
                gained += 0.5 * curvature * change * change
                for other in range(size):
                    slope[other] += change * hessian[j, other]
        if gained <= enough:
            return True
    return False


@parallel_kernel
def count_kept(n_blocks: int, X: Any, places: Array, counts: Array) -> None:
    """counts[i] = the entries of sparse row i whose column has a place."""
    for block in prange(n_blocks):
        first, last = share(0, counts.size, np.intp(block), n_blocks)
        for i in range(first, last):
            count = 0
            for entry in range(_u(X.indptr[i]), _u(X.indptr[i + 1])):
                count += places[X.indices[entry]] >= 0
            counts[i] = count


@parallel_kernel
def copy_kept(
    n_blocks: int, X: Any, places: Array, indptr: Array, data: Array, indices: Array
) -> None:
    """Copy those entries, renumbered. Each is written and only then kept: a branch would miss."""
    for block in prange(n_blocks):
        first, last = share(0, indptr.size - 1, np.intp(block), n_blocks)
        entry, kept, end = _u(X.indptr[first]), _u(indptr[first]), _u(indptr[last])
        while kept < end:
            place = places[X.indices[entry]]
            data[kept], indices[kept] = X.data[entry], place
            kept += _u(place >= 0)
            entry += _u(1)
