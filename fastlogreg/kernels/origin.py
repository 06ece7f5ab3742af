"""The centres of the columns: finding them, and taking them out of the intercepts."""

import numpy as np

from fastlogreg.kernels.elementary import fused
from fastlogreg.kernels.jit import Array, inline, kernel

_u = np.uintp


@inline
def _sorted(a: float, b: float, c: float) -> tuple[float, float, float]:
    low, high = min(a, b), max(a, b)
    return min(low, c), max(low, min(high, c)), max(high, c)


@inline
def _distances(three: tuple[float, ...], centre: float) -> tuple[float, float, float]:
    return _sorted(abs(three[0] - centre), abs(three[1] - centre), abs(three[2] - centre))


@kernel
def find_origin(values: Array, centred: bool, medians: Array, spreads: Array) -> bool:
    """For each column of nine rows, the median and the third largest distance from it.

    Without `centred` the median is taken as 0. Returns False if any value may not be finite.
    """
    finite = True
    for j in range(_u(medians.size)):  # with no inner loop, this vectorises
        a = values[0, j], values[1, j], values[2, j]
        b = values[3, j], values[4, j], values[5, j]
        c = values[6, j], values[7, j], values[8, j]
        finite &= abs(a[0] + a[1] + a[2] + (b[0] + b[1] + b[2]) + (c[0] + c[1] + c[2])) < np.inf
        a, b, c = _sorted(*a), _sorted(*b), _sorted(*c)
        low, high = max(a[0], b[0], c[0]), min(a[2], b[2], c[2])
        median = medians[j] = (
            _sorted(low, _sorted(a[1], b[1], c[1])[1], high)[1] if centred else 0.0
        )
        a, b, c = _distances(a, median), _distances(b, median), _distances(c, median)
        # The three largest come from three, two or one of the sorted threes.
        tops = _sorted(a[2], b[2], c[2])
        spreads[j] = max(tops[0], min(tops[1], max(a[1], b[1], c[1])), max(a[0], b[0], c[0]))
    return finite


@kernel
def uncentre(centre: Array, coef: Array, centred: Array, out: Array) -> None:
    """out = centred - centre @ coef, as if in twice the precision: far columns cancel in it."""
    n_scores = coef.shape[1]
    for k in range(n_scores):
        total = lost = 0.0
        for j in range(_u(centre.size)):
            if centre[j] != 0 and coef[j, k] != 0:
                product = fused(centre[j], coef[j, k], 0.0)  # as a plain one may be fused below
                before, total = total, total + product
                added = total - before
                lost += (before - (total - added)) + (product - added)
                lost += fused(centre[j], coef[j, k], -product)
        for at in range(k, out.size, n_scores):
            out[at] = (centred[at] - total) - lost
