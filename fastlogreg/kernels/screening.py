"""Choosing the columns on which an L1 fit works next.

A column's pressure is its steepest slope over its L1 strength: above 1, it wants to leave zero.
Columns in use, and those that have no L1 penalty, have infinite pressure.
"""

import numpy as np

from fastlogreg.kernels.jit import Array, embedded, inline, kernel, signed
from fastlogreg.kernels.raw import array_at

# Pressures are ranked in grades, 32 to a doubling, from a sixteenth up. Infinity has the last.
GRADES = 2048
_SHIFT, _LOWEST = 47, 1019 * 32
_GROWTH = 3  # a working set is at most this many times the columns in use
_MARGIN = 1.25  # and this many times those that want in.
# Most words that first want in never enter; later, rare words are cheaper than another round.
_SPARSE_MARGINS = 0.8, 2.0
_INFINITY = 2047 << 52
_u = np.uintp


@inline
def _grade(bits: int) -> int:
    """Positive numbers order as their bits do. One is taken off, to put 1.0 below all above it."""
    return min(max(((bits - 1) >> _SHIFT) - _LOWEST, 0), GRADES - 2) + (bits >= _INFINITY)


@kernel
def strongest(pressures: Array, tally: Array, chosen: Array) -> None:
    """Fill `chosen` with the columns under most pressure, ascending. `tally` has GRADES slots."""
    bits = array_at(signed(pressures.ctypes.data), (pressures.size,), chosen)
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


_strongest = embedded(strongest)


@kernel
def next_set(
    pressures: Array, tally: Array, columns: Array, size: int, first: int, changing: float,
    rough: bool, exact: bool,
) -> tuple[int, bool]:  # fmt: skip
    """Replace the set in columns[:size]. Returns its new size, and whether its round is `rough`.

    Rounds are rough while the columns that want in are `changing` times those in use. If the last
    was `exact`, the set only grows, so that this ends, and the size is 0 once no other column wants
    in. A set of dense columns starts with `first`; that is 0 for sparse ones, whose first few would
    hold most of the entries.
    """
    for j in columns[: size if exact else 0]:
        pressures[j] = np.inf
    used = wanting = 0
    for j in range(_u(pressures.size)):
        used += pressures[j] == np.inf
        wanting += pressures[j] > 1
    if exact and wanting == size:
        return 0, False
    margin = _MARGIN if first else _SPARSE_MARGINS[1] if used else _SPARSE_MARGINS[0]
    size = wanting + 10 if exact else int(margin * wanting) + 20
    if first and not exact:
        size = min(size, max(_GROWTH * used, first))
    size = min(size, pressures.size)
    _strongest(pressures, tally, columns[:size])
    return size, rough and wanting > changing * used + 10
