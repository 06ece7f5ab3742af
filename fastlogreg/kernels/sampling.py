"""Drawing rows, copying them, and what a few of them say of the columns."""

from typing import Any

import numpy as np
from numba import prange

from fastlogreg.kernels.jit import Array, inline, kernel, parallel_kernel, share, signed
from fastlogreg.kernels.storage import load

_RUN = 4  # rows drawn at even spaces, before a new random start
_u = np.uintp


@inline
def _jitter(count: int) -> float:
    """A repeatable number in [0, 1) that keeps a sample from beating against periodic rows."""
    mixed = np.uint64(count) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.int64(mixed >> np.uint64(11)) * 2.0**-53


@inline
def draw(row: int, chance: float, reached: float, due: float) -> tuple[bool, float, float]:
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
        taken, reached, due = draw(start, chance, reached, due)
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
