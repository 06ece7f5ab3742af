"""Weighted Gram matrices, from which all curvature is made, and the sampling that thins them."""

import math
from typing import Any

import numpy as np
from numba import prange

from fastlogreg.kernels.jit import Array, inline, inner, kernel, parallel_kernel, share, signed
from fastlogreg.kernels.products import LANES, combine
from fastlogreg.kernels.storage import load

_u = np.uintp
_RUN = 4  # rows drawn at even spaces, before a new random start
PANEL = 4 * LANES  # Gram matrices and their tiles are padded to whole panels of columns


@inline
def _jitter(count: int) -> float:
    """A repeatable number in [0, 1) that keeps a sample from beating against periodic rows."""
    mixed = np.uint64(count) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.int64(mixed >> np.uint64(11)) * 2.0**-53


@inline
def _draw(row: int, chance: float, reached: float, due: float) -> tuple[bool, float, float]:
    """Whether to take a row, and the next `reached` and `due`. The first `reached` is infinity.

    A row is taken each time the summed chances pass a whole number, from a random start.
    """
    if chance >= 1:
        return True, reached, due
    if reached > _RUN:
        reached, due = 0.0, _jitter(row + 1)
    reached += chance
    return reached > due, reached, due + (reached > due)


@kernel
def pick_rows(
    labels: Array, class_rates: Array, weights: Array, extra: Array, rows: Array, boosted: Array
) -> int:
    """Draw row i with chance class_rates[labels[i]] * weights[i] + extra[i], evenly spread.

    Writes the rows, and their weights over their chances, and returns how many there are.
    """
    count, reached, due, stride = 0, np.inf, 0.0, labels.size
    for rate in class_rates:  # where all chances are small, only one row in a stretch is tried
        stride = 1 if weights.size or extra.size else min(stride, int(1 / max(rate, 1e-9)))
    stride = max(stride, 1)
    for start in range(0, labels.size, stride):
        length = min(stride, labels.size - start)
        i = _u(start + int(_jitter(~start) * length) if stride > 1 else start)
        weight = weights[i] if weights.size else 1.0
        chance = length * class_rates[_u(labels[i])] * weight + (extra[i] if extra.size else 0.0)
        taken, reached, due = _draw(start, chance, reached, due)
        if taken and weight > 0 and count < rows.size:
            rows[count], boosted[count] = i, length * weight / min(chance, 1.0)
            count += 1
    return count


@parallel_kernel
def take_rows(
    n_blocks: int, X: Any, rows: Array, columns: Array, places: Array, out: Array
) -> None:
    """out = X[rows][:, columns], densely."""
    for block in prange(n_blocks):
        first, last = share(0, rows.size, signed(block), n_blocks)
        for start in range(first, last, 128):
            stop = min(start + 128, last)
            load(X, rows[start:stop], columns, places, out[start:stop])


@kernel
def find_origin(values: Array, columns: Array, centred: bool, origin: Array) -> None:
    """For each of `columns`, the median of a few rows, and their third largest distance from it.

    Without `centred` the median is left at 0. `values` is overwritten.
    """
    n_rows, width = values.shape
    for stage in range(0 if centred else 1, 2):
        for row in range(n_rows if stage else 0):
            for j in range(_u(width)):
                values[row, j] = abs(values[row, j] - origin[0, _u(columns[j])])
        wanted = n_rows - 3 if stage else n_rows // 2
        for last in range(n_rows - 1, wanted - 1, -1):  # a bubble sort of all columns at once
            for row in range(last):
                lower, upper = values[row], values[row + 1]
                for j in range(_u(width)):
                    one, other = lower[j], upper[j]
                    lower[j], upper[j] = (one, other) if one < other else (other, one)
        for j in range(_u(width)):
            origin[stage, _u(columns[j])] = values[wanted, j]


@inner
def _add_hollow(tile: Array, width: int, at: Array, gram: Array) -> None:
    """Add the products of the values that are not 0, as are most in centred one-hot columns."""
    for i in range(_u(len(tile))):
        count = _u(0)
        for j in range(_u(width)):
            at[count] = j
            count += _u(tile[i, j] != 0)
        for one in range(count):
            tile[i, one] = tile[i, _u(at[one])]
        for one in range(count):
            value, row = tile[i, one], _u(at[one])
            for other in range(one, count):
                gram[row, _u(at[other])] += value * tile[i, other]


@inner
def _add_tile(
    X: Any, rows: Array, roots: Array, columns: Array, places: Array, centre: Array, basis: Array,
    hollow: bool, tiles: Array, at: Array, gram: Array,
) -> None:  # fmt: skip
    width, tile = columns.size, tiles[0, : rows.size]
    here = signed(tiles.ctypes.data)  # there is nothing to fetch ahead
    load(X, rows, columns, places, tile)
    for i in range(rows.size):
        root = roots[i]
        for j in range(_u(width)):
            tile[i, j] = (tile[i, j] - centre[j]) * root
        tile[i, width] = root
    if hollow:
        _add_hollow(tile, width + 1, at, gram)
        return
    if basis.size:
        turned = tiles[1, : rows.size]
        for i in range(rows.size):
            for j in range(_u(width + 1)):
                turned[i, j] = 0.0
        combine(tile[:, : width + 1], basis[:, :], turned[:, : width + 1], here, 0)
        tile = turned
    for start in range(0, width + 1, PANEL):  # the upper triangle, a panel at a time
        stop = min(start + PANEL, (width + 2 * LANES) // (2 * LANES) * (2 * LANES))
        height = (min(stop, width + 1) + 2) // 3 * 3
        combine(tile[:, :height].T, tile[:, start:stop], gram[:height, start:stop], here, 0)


@inner
def _add_gram(
    X: Any, origin: int, first: int, last: int, weights: Array, rarity: Array, rates: Array,
    columns: Array, places: Array, centre: Array, basis: Array, hollow: bool,
    rows: Array, roots: Array, tiles: Array, at: Array, gram: Array,
) -> None:  # fmt: skip
    count, reached, due = 0, np.inf, 0.0
    by_weight, regardless = rates[0], rates[1]
    for i in range(first, last):
        weight = weights[_u(i)]
        chance = rarity[_u(i)] * (by_weight * weight + regardless) if rarity.size else 1.0
        taken, reached, due = _draw(origin + i, chance, reached, due)
        if taken and weight > 0:
            rows[count], roots[count] = origin + i, math.sqrt(weight / min(chance, 1.0))
            count += 1
        if count == rows.size or (count and i == last - 1):
            _add_tile(
                X, rows[:count], roots, columns, places, centre, basis, hollow, tiles, at, gram
            )
            count = 0


@parallel_kernel
def add_grams(
    n_blocks: int, X: Any, origin: int, weights: Array, rarity: Array, rates: Array,
    columns: Array, places: Array, centre: Array, basis: Array, hollow: bool,
    rows: Array, roots: Array, tiles: Array, at: Array, grams: Array,
) -> None:  # fmt: skip
    """Add Z' diag(weights[q]) Z to the upper triangle of grams[q, part], for rows from `origin`.

    Z is [X[:, columns] - centre, 1], times `basis` if there is one; `hollow` if it is mostly 0.
    Given `rarity`, row i is kept with
    chance rarity[i] * (rates[q, 0] * weights[q, i] + rates[q, 1]), and weighted up to match.
    """
    n_grams, n_parts = grams.shape[0], grams.shape[1]
    for block in prange(n_blocks):
        for task in range(signed(block), n_grams * n_parts, n_blocks):
            q, part = task // n_parts, task % n_parts
            first, last = share(0, weights.shape[1], part, n_parts)
            _add_gram(
                X, origin, first, last, weights[q], rarity, rates[q], columns, places, centre,
                basis, hollow, rows[block], roots[block], tiles[block], at[block], grams[q, part],
            )  # fmt: skip


@kernel
def _mirror(parts: Array, out: Array) -> None:
    for q in range(out.shape[0]):
        for i in range(out.shape[1]):
            for j in range(i, out.shape[1]):
                total = 0.0
                for part in range(parts.shape[1]):
                    total += parts[q, part, i, j]
                out[q, i, j] = out[q, j, i] = total


def mirrored(parts: Array, width: int) -> Array:
    """Whole, unpadded Gram matrices from what `add_grams` wrote."""
    out = np.empty((len(parts), width, width))
    _mirror(parts, out)
    return out
