"""Finding, in few runs, the loosest tolerance at which a peer reaches the optimum."""

from collections.abc import Callable
from math import ceil, log10
from typing import NamedTuple

from fastlogreg.benchmark.problem import TARGET_GAP

# Half-decades from 100 down to 1e-14. The gap goes as the tolerance squared: a tenth a rung.
TOLERANCES = [float(f"{10 ** (2 - rung / 2):.0e}") for rung in range(33)]
FIRST_TOL = 1e-2
STRIDE = 4  # The most rungs to skip on the strength of one gap.
MAX_CUT_OFFS = 2  # Each costs a whole time limit.


class Run(NamedTuple):
    seconds: float
    gap: float


def climb(
    attempt: Callable[[float], Run | None], to_beat: float, first: float = FIRST_TOL
) -> tuple[float | None, bool]:
    """The loosest passing tolerance, if there is one, and whether time stopped the search.

    `attempt` runs the peer at a tolerance, and returns None if it was cut off. The search keeps a
    bracket: `loose` is a rung that fails, and `tight` one that passes or is too slow.
    """
    loose, tight, rung = -1, len(TOLERANCES), TOLERANCES.index(first)
    passing, cut_offs, step, last_gap = None, 0, 1, float("inf")
    while tight - loose > 1 and cut_offs < MAX_CUT_OFFS:
        run = attempt(TOLERANCES[rung])
        if run is None:
            tight, cut_offs, step = rung, cut_offs + 1, STRIDE
        elif run.gap <= TARGET_GAP:
            tight, passing = rung, TOLERANCES[rung]
            step = STRIDE if run.gap < TARGET_GAP / 100 else 1
        else:
            loose, needed = rung, ceil(log10(min(run.gap, 1.0) / TARGET_GAP))
            hopeless = run.seconds > to_beat or (cut_offs and rung + needed > tight)
            if passing is None and hopeless:
                return None, True
            # A gap that has stopped falling may be a floor, so the bottom is sought quickly.
            stalled = run.gap > last_gap / 2
            step = min(max(needed, 2 * step if stalled else 1), STRIDE * (1 + stalled))
            last_gap = run.gap
        if loose < 0:
            rung = max(tight - step, 0)
        elif tight == len(TOLERANCES):
            rung = min(loose + step, tight - 1)
        else:
            rung = (loose + tight) // 2
    return passing, cut_offs > 0
