"""The one rule by which fastlogreg and its peers are timed."""

import time
from collections.abc import Callable
from typing import Any

REPEATS = 3
GRACE = 0.1  # Seconds of hiccup in a single run, which must not count against a peer.
SHORTEST_SERIES = 0.25  # Seconds. Quick calls repeat until they fill this, to see past the noise.
LONGEST_SERIES = 2.0  # Seconds. Slow calls vary little, so they stop repeating after this.


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds that one call takes, and what it returns."""
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def best_time(run: Callable[[], tuple[float, Any]], first: float) -> float:
    """The least time of a short series of `timed` calls, the first of which took `first`."""
    best, spent, count = first, first, 1
    while spent < SHORTEST_SERIES or (count < REPEATS and spent < LONGEST_SERIES):
        seconds = run()[0]
        best, spent, count = min(best, seconds), spent + seconds, count + 1
    return best


def settle() -> None:
    """Wait, a second at most, for this process's BLAS and OpenMP threads to stop spinning."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.002:
            return
