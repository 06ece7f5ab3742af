"""Which columns an L1 fit solves on, round by round."""

import numpy as np

from fastlogreg.kernels import screening
from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.result import Goal
from fastlogreg.sources import Source

# A set is changing while this many times as many columns want in as are in use; or, after a round
# whose steps were only approximate, this many.
_CHANGING, LOOSE = 1.2, 1.6
_FIRST_COLUMNS = 60
_ROUGH_GAP = 2e-3  # of F, while it is changing: any further out, idle columns seem to want in
_SPARSE_GAP = 1e-2  # but in sparse data, the first set is nearly as dear as all the columns


def pressure(objective: Objective, point: Point) -> Array:
    """Each column's pressure, as `kernels.screening` defines it."""
    l1 = objective.penalty.l1
    ratio = objective.by_column(np.abs(point.gradient)) / (l1 + 1e-150)
    np.putmask(ratio, (l1 == 0) | objective.by_column(point.params != 0), np.inf)
    return ratio


def strongest(pressures: Array, count: int) -> Array:
    """The `count` columns under most pressure, ascending."""
    chosen = np.empty(min(count, pressures.size), np.int64)
    screening.strongest(pressures, np.empty(screening.GRADES, np.int32), chosen)
    return chosen


class Screen:
    """The working set. Rounds are `rough` while it is changing, and then exact."""

    def __init__(self, source: Source, goal: Goal) -> None:
        self.first = 0 if source.sparse else _FIRST_COLUMNS
        self.rough_gap = max(goal.rough, _SPARSE_GAP if source.sparse else _ROUGH_GAP)
        self.columns, self.rough, self._exact = np.empty(0, np.int64), True, False

    def advance(self, pressures: Array, changing: float = _CHANGING) -> bool:
        """Choose the next set. False if the last was solved exactly, and is enough."""
        room, size = np.empty(pressures.size, np.int64), self.columns.size
        room[:size], tally = self.columns, np.empty(screening.GRADES, np.int32)
        size, self.rough = screening.next_set(
            pressures, tally, room, size, self.first, changing, self.rough, self._exact
        )
        self.columns, self._exact = room[:size].copy(), not self.rough
        return size > 0
