"""Minimising a quadratic plus an L1 penalty."""

import math

import numpy as np

from fastlogreg.kernels.elementary import add_multiple, dot
from fastlogreg.kernels.jit import Array, inner, kernel, signed
from fastlogreg.kernels.products import gemm_nn

LEAST_PIVOT = 1e-14  # of a unit diagonal: any less is rounding error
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


@inner
def _solve_transposed(factor: Array, vector: Array) -> None:
    size = vector.size
    for i in range(size):
        vector[i] /= factor[i, i]
        add_multiple(vector[i + 1 :], -vector[i], factor[i, i + 1 : size])


@inner
def cholesky(hessian: Array, order: Array, size: int, factor: Array) -> float:
    """The factor that `pivot` takes, and its least pivot. One lost to rounding is made tiny."""
    least = 1.0
    for i in range(size):
        row = factor[i, i:size]
        for j in range(_u(row.size)):
            row[j] = hessian[_u(order[i]), _u(order[_u(i) + j])]
        for j in range(_u(i)):
            factor[i, j] = -factor[j, i]
        here = signed(factor.ctypes.data)
        gemm_nn(factor[i : i + 1, :i], factor[:i, i:size], factor[i : i + 1, i:size], here, 0)
        least, root = min(least, row[0]), math.sqrt(max(row[0], LEAST_PIVOT))
        for j in range(_u(row.size)):
            row[j] *= 1 / root
        row[0] = root
    return least


@inner
def _drop(factor: Array, order: Array, size: int, place: int) -> None:
    """Remove a column from the triangular factor, and rotate it back into shape."""
    for row in range(size):
        for column in range(max(place, row - 1), size - 1):
            factor[row, _u(column)] = factor[row, _u(column + 1)]
    for row in range(place, size - 1):
        order[row] = order[row + 1]
        upper, lower = factor[row, row : size - 1], factor[row + 1, row : size - 1]
        length = math.sqrt(upper[0] ** 2 + lower[0] ** 2)
        cos, sin = upper[0] / length, lower[0] / length
        for i in range(_u(upper.size)):
            upper[i], lower[i] = cos * upper[i] + sin * lower[i], cos * lower[i] - sin * upper[i]


@kernel
def pivot(
    hessian: Array, l1: Array, point: Array, slope: Array, order: Array, size: int, factor: Array,
    signs: Array, spare: Array, n_pivots: int,
) -> float:  # fmt: skip
    """The problem of `sweep`, exactly, by an active set (Osborne, Presnell and Turlach, 2000).

    Returns the least pivot of the final support, or 0 if it did not finish.
    The Hessian has a unit diagonal. `factor` is the upper Cholesky factor of its part on the
    support, which is order[:size]. Unlike sweeps, this is not slowed by collinear columns.
    """
    added = -1
    for _ in range(n_pivots):
        move = spare[:size]
        for i in range(size):
            move[i] = -slope[order[i]] - l1[order[i]] * signs[order[i]]
        _solve_transposed(factor, move)
        for i in range(size - 1, -1, -1):
            move[i] = (move[i] - dot(factor[i, i + 1 : size], move[i + 1 :])) / factor[i, i]
        length, blocking = 1.0, -1
        for i in range(size):
            j = order[i]
            if l1[j] > 0 and move[i] * signs[j] < 0 and -point[j] / move[i] < length:
                length, blocking = -point[j] / move[i], i
        for i in range(size):
            change = -point[order[i]] if i == blocking else length * move[i]
            point[order[i]] += change
            add_multiple(slope, change, hessian[order[i]])
        if blocking >= 0:
            # One that leaves as soon as it enters was let in by rounding: a kept sign bars it.
            signs[order[blocking]] *= order[blocking] == added and length == 0
            _drop(factor, order, size, blocking)
            size, added = size - 1, -1
            continue
        added, worst = -1, 0.0
        for j in range(point.size):
            excess = abs(slope[j]) - l1[j] * (1 + 1e-10)
            if signs[j] == 0 and excess > worst:
                added, worst = j, excess
        if added < 0:
            least = 1.0
            for i in range(size):
                least = min(least, factor[i, i] ** 2)
            return least
        for i in range(size):
            move[i] = hessian[added, order[i]]
        _solve_transposed(factor, move)
        for i in range(size):
            factor[i, size] = move[i]
        factor[size, size] = math.sqrt(max(hessian[added, added] - dot(move, move), LEAST_PIVOT))
        order[size], signs[added] = added, -1.0 if slope[added] > 0 else 1.0
        size += 1
    return 0.0
