"""Drawing rows, and copying them."""

from typing import Any

import numpy as np

from fastlogreg.kernels.jit import Array, inline, kernel, share
from fastlogreg.kernels.parallel import parallel_kernel
from fastlogreg.kernels.storage import Columns, deviations, load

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
    block: int, n_blocks: int, X: Any, rows: Array, columns: Array, places: Array, out: Array,
) -> None:  # fmt: skip
    """out = X[rows][:, columns], densely."""
    first, last = share(0, rows.size, block, n_blocks)
    for start in range(first, last, 128):
        stop = min(start + 128, last)
        load(X, rows[start:stop], columns, places, out[start:stop])


@parallel_kernel
def compress(
    block: int, n_blocks: int, X: Any, columns: Array, zeros: Array, counts: Array, indices: Array,
    data: Array, sizes: Array,
) -> None:  # fmt: skip
    """List dense X's values that are not 0, and count each row's.

    A block fills sizes[block] of indices[block] and data[block]; that is -1 if they are too short.
    """
    first, last = share(0, counts.size, block, n_blocks)
    frame, size = Columns(columns, columns, zeros, columns[:0]), 0
    for i in range(first, last):
        if size + columns.size > data.shape[1]:
            size = -1
            break
        counts[i] = deviations(X, i, frame, zeros, indices[block][size:], data[block][size:])
        size += counts[i]
    sizes[block] = size
