"""Weighted Gram matrices, from which all curvature is made."""

import math
from typing import Any

import numpy as np

from fastlogreg.kernels.jit import Array, inner, kernel, share, signed
from fastlogreg.kernels.parallel import parallel_kernel
from fastlogreg.kernels.products import LANES, gemm_nn
from fastlogreg.kernels.sampling import draw
from fastlogreg.kernels.storage import Columns, deviations, load

_u = np.uintp
PANEL = 4 * LANES  # Gram matrices and their tiles are padded to whole panels of columns


@inner
def _add_mostly_zero(
    X: Any, rows: Array, roots: Array, frame: Columns, tile: Array, at: Array, gram: Array
) -> None:
    """Add the products of the values that are not 0, as are most in centred one-hot columns."""
    spare, values = tile[0], tile[1]
    for i in range(rows.size):
        count = _u(deviations(X, rows[i], frame, spare, at, values))
        at[count], values[count] = frame.columns.size, 1.0
        count, weight = count + _u(1), roots[i] * roots[i]
        if count % _u(2):
            gram[frame.columns.size, frame.columns.size] += weight
        for one in range(_u(0), count - _u(1), _u(2)):  # in twos, which halves the short loops
            two = one + _u(1)
            upper, lower = gram[at[one]], gram[at[two]]
            left, right = weight * values[one], weight * values[two]
            upper[at[one]] += left * values[one]
            for other in range(two, count):
                place, value = at[other], values[other]
                upper[place] += left * value
                lower[place] += right * value


@inner
def _add_tile(
    X: Any, rows: Array, roots: Array, frame: Columns, basis: Array, tiles: Array, gram: Array
) -> None:
    width, centre, tile = frame.columns.size, frame.centre, tiles[0, : rows.size]
    here = signed(tiles.ctypes.data)  # there is nothing to fetch ahead
    load(X, rows, frame.columns, frame.places, tile)
    for i in range(rows.size):
        root = roots[i]
        for j in range(_u(width)):
            tile[i, j] = (tile[i, j] - centre[j]) * root
        tile[i, width] = root
    if basis.size:
        turned = tiles[1, : rows.size]
        for i in range(rows.size):
            for j in range(_u(width + 1)):
                turned[i, j] = 0.0
        gemm_nn(tile[:, : width + 1], basis[:, :], turned[:, : width + 1], here, 0)
        tile = turned
    for start in range(0, width + 1, PANEL):  # the lower triangle, a panel at a time
        stop = min(start + PANEL, (width + 2 * LANES) // (2 * LANES) * (2 * LANES))
        end = start + (width + 3 - start) // 3 * 3
        gemm_nn(tile[:, start:end].T, tile[:, start:stop], gram[start:end, start:stop], here, 0)


@inner
def _add_gram(
    X: Any, origin: int, first: int, last: int, weights: Array, leverage: Array, rates: Array,
    frame: Columns, basis: Array, mostly_zero: bool,
    rows: Array, roots: Array, tiles: Array, at: Array, gram: Array,
) -> None:  # fmt: skip
    count, reached, due = 0, np.inf, 0.0
    by_weight, regardless = rates[0], rates[1]
    for i in range(first, last):
        weight = weights[_u(i)]
        chance = leverage[_u(i)] * (by_weight * weight + regardless) if leverage.size else 1.0
        taken, reached, due = draw(origin + i, chance, reached, due)
        if taken and weight > 0:
            rows[count], roots[count] = origin + i, math.sqrt(weight / min(chance, 1.0))
            count += 1
        if count == rows.size or (count and i == last - 1):
            if mostly_zero:
                _add_mostly_zero(X, rows[:count], roots, frame, tiles[0], at, gram)
            else:
                _add_tile(X, rows[:count], roots, frame, basis, tiles, gram)
            count = 0


@parallel_kernel
def add_grams(
    block: int, n_blocks: int, X: Any, origin: int, weights: Array, leverage: Array, rates: Array,
    columns: Array, places: Array, centre: Array, centred: Array, basis: Array, mostly_zero: bool,
    rows: Array, roots: Array, tiles: Array, at: Array, grams: Array,
) -> None:  # fmt: skip
    """Add Z' diag(weights[q]) Z to the lower triangle of grams[q, part], for rows from `origin`.

    Z is [X[:, columns] - centre, 1], times `basis` if there is one. If it is `mostly_zero`,
    a product may go to either triangle. Given `leverage`, row i is kept with a chance of
    leverage[i] * (rates[q, 0] * weights[q, i] + rates[q, 1]), and weighted up to match.
    """
    n_grams, n_parts = grams.shape[0], grams.shape[1]
    for task in range(block, n_grams * n_parts, n_blocks):
        q, part = task // n_parts, task % n_parts
        first, last = share(0, weights.shape[1], part, n_parts)
        _add_gram(
            X, origin, first, last, weights[q], leverage, rates[q],
            Columns(columns, places, centre, centred), basis, mostly_zero,
            rows[block], roots[block], tiles[block], at[block], grams[q, part],
        )  # fmt: skip


@kernel
def _mirror(parts: Array, mostly_zero: bool, out: Array) -> None:
    for q in range(out.shape[0]):
        for i in range(out.shape[1]):
            for j in range(i + 1):
                total = 0.0
                for part in range(parts.shape[1]):
                    total += parts[q, part, i, j]
                    total += parts[q, part, j, i] if mostly_zero and i != j else 0.0
                out[q, i, j] = out[q, j, i] = total


def mirrored(parts: Array, width: int, mostly_zero: bool) -> Array:
    """Whole, unpadded Gram matrices from what `add_grams` wrote."""
    out = np.empty((len(parts), width, width))
    _mirror(parts, mostly_zero, out)
    return out
