"""Choosing the columns on which an L1 fit works next.

A column's KKT ratio is its steepest slope over its L1 strength. Above 1, a coefficient of zero
violates the KKT conditions. Columns in use, and those with no L1 penalty, have an infinite ratio.
"""

import numpy as np

from fastlogreg.kernels.jit import Array, inline, kernel, signed
from fastlogreg.kernels.raw import array_at

# Ratios are ranked in grades, 32 to a doubling, from a sixteenth up. Infinity has the last.
GRADES = 2048
_SHIFT, _LOWEST = 47, 1019 * 32
_INFINITY = 2047 << 52
_u = np.uintp


@inline
def _grade(bits: int) -> int:
    """Positive numbers order as their bits do. One is taken off, to put 1.0 below all above it."""
    return min(max(((bits - 1) >> _SHIFT) - _LOWEST, 0), GRADES - 2) + (bits >= _INFINITY)


@kernel
def greatest(ratios: Array, tally: Array, chosen: Array) -> None:
    """Fill `chosen` with the columns of greatest ratio, ascending. `tally` has GRADES slots."""
    bits = array_at(signed(ratios.ctypes.data), (ratios.size,), chosen)
    for grade in range(GRADES):
        tally[grade] = 0
    for j in range(_u(bits.size)):
        tally[_u(_grade(bits[j]))] += 1
    last, room, count = GRADES - 1, chosen.size, 0
    while tally[last] < room:
        last, room = last - 1, room - tally[last]
    for j in range(_u(bits.size)):
        grade = _grade(bits[j])
        if grade > last or (grade == last and room):
            chosen[count] = j
            count, room = count + 1, room - (grade == last)
