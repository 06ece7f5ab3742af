"""Minimising a quadratic plus sum(l1 * |point|), within bounds.

`bounds` is (2, size), the lower and the upper; or it is empty, if there are none. A variable
is held at a kink, which is a bound or a penalised zero; or else it is free on a segment between
kinks. `signs` is 0 for a held variable, and otherwise the sign of its L1 term on its segment.
"""

import math

import numpy as np

from fastlogreg.kernels.elementary import add_multiple, dot
from fastlogreg.kernels.jit import Array, embedded, inline, inner, kernel, signed
from fastlogreg.kernels.products import gemm_nn

LEAST_PIVOT = 1e-14  # of a unit diagonal: any less is rounding error
_u = np.uintp


@inline
def _limits(bounds: Array, j: int) -> tuple[float, float]:
    return (bounds[0, j], bounds[1, j]) if bounds.size else (-np.inf, np.inf)


@kernel
def hold_or_free(l1: Array, bounds: Array, point: Array, signs: Array) -> None:
    """Set the signs of a point."""
    for j in range(point.size):
        lower, upper = _limits(bounds, j)
        held = point[j] <= lower or point[j] >= upper or (point[j] == 0 and l1[j] > 0)
        signs[j] = 0.0 if held else -1.0 if point[j] < 0 else 1.0


@kernel
def segment_end(
    l1: Array, bounds: Array, point: Array, signs: Array, support: Array, move: Array
) -> tuple[int, float, float]:
    """The first kink that a move of the support meets: its place there, or -1 if there is none;
    the share of the move that reaches it; and its value.
    """
    place, length, reached = -1, 1.0, 0.0
    for i in range(move.size):
        j = support[i]
        lower, upper = _limits(bounds, j)
        if l1[j] > 0:
            lower, upper = (max(lower, 0.0), upper) if signs[j] > 0 else (lower, min(upper, 0.0))
        end = lower if move[i] < 0 else upper
        if move[i] != 0 and (end - point[j]) / move[i] < length:
            place, length, reached = i, (end - point[j]) / move[i], end
    return place, length, reached


@kernel
def worst_violator(l1: Array, bounds: Array, point: Array, slope: Array, signs: Array) -> int:
    """Free the held variable that gains most steeply by moving, and return it; or -1."""
    worst, steepest, sign = -1, 0.0, 0.0
    for j in range(point.size):
        lower, upper = _limits(bounds, j)
        way = -1.0 if slope[j] + l1[j] * np.sign(point[j]) > 0 else 1.0
        side = way if point[j] == 0 else np.sign(point[j])
        gain = -way * (slope[j] + l1[j] * side) - 1e-10 * l1[j]
        blocked = point[j] <= lower if way < 0 else point[j] >= upper
        if signs[j] == 0 and not blocked and gain > steepest:
            worst, steepest, sign = j, gain, side
    if worst >= 0:
        signs[worst] = sign
    return worst


_segment_end, _worst_violator = embedded(segment_end), embedded(worst_violator)


@kernel
def sweep(
    hessian: Array, l1: Array, bounds: Array, point: Array, slope: Array, n_sweeps: int,
    enough: float,
) -> bool:  # fmt: skip
    """Coordinate descent (Friedman, Hastie and Tibshirani, 2010), updating the point and slope.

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
            lower, upper = _limits(bounds, j)
            moved = min(max(moved, lower), upper)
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
    hessian: Array, l1: Array, bounds: Array, point: Array, slope: Array, order: Array, size: int,
    factor: Array, signs: Array, spare: Array, n_pivots: int,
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
        blocking, length, end = _segment_end(l1, bounds, point, signs, order, move)
        for i in range(size):
            j = order[i]
            change = end - point[j] if i == blocking else length * move[i]
            point[j] = end if i == blocking else point[j] + change
            add_multiple(slope, change, hessian[j])
        if blocking >= 0:
            # One that leaves as soon as it enters was let in by rounding: a kept sign bars it.
            signs[order[blocking]] *= order[blocking] == added and length == 0
            _drop(factor, order, size, blocking)
            size, added = size - 1, -1
            continue
        added = _worst_violator(l1, bounds, point, slope, signs)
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
        order[size] = added
        size += 1
    return 0.0
