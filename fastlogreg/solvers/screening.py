"""Which columns an L1 fit works on: those in use, and the worst violators of the KKT conditions."""

import numpy as np

from fastlogreg.kernels import screening
from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective
from fastlogreg.solvers import costs

FIRST_COLUMNS = 60  # of a dense set: few enough for the compiled method
_MAX_GROWTH = 3  # dense columns are correlated, so most violations end once a few columns enter
_MARGIN = 1.25  # times the columns in use or in violation, as some more will soon be


def kkt_ratios(objective: Objective, params: Array, gradient: Array) -> Array:
    """Each column's KKT ratio, as `kernels.screening` defines it."""
    l1 = objective.penalty.l1
    slopes = objective.flat_penalty.unblocked(params, gradient)
    ratios = objective.by_column(np.abs(slopes)) / (l1 + 1e-150)
    np.putmask(ratios, (l1 == 0) | objective.by_column(params != 0), np.inf)
    return ratios


def greatest(ratios: Array, count: int) -> Array:
    """The `count` columns of greatest ratio, ascending."""
    chosen = np.empty(min(count, ratios.size), np.int64)
    screening.greatest(ratios, np.empty(screening.GRADES, np.int32), chosen)
    return chosen


def counts(ratios: Array) -> tuple[int, int]:
    """How many columns are in use, and how many are in use or in violation."""
    return int(np.count_nonzero(ratios == np.inf)), int(np.count_nonzero(ratios > 1))


def set_size(objective: Objective, ratios: Array) -> int:
    """How many columns the next steps are likely to use."""
    used, wanted = counts(ratios)
    if objective.source.density >= costs.MOSTLY_ZERO:
        return min(int(_MARGIN * wanted) + 20, max(_MAX_GROWTH * used, FIRST_COLUMNS))
    # Most words that first violate never enter. Later, rare ones cost less than another round.
    return int(wanted * (2 if used else 1 / _MARGIN)) + 20
