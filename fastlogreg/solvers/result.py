"""What every solver is asked for, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field

from fastlogreg.kernels.jit import Array

DEFAULT_TOL = 1e-4


@dataclass(frozen=True)
class Goal:
    """The accuracy promise, and the limit on the effort spent to keep it."""

    tol: float
    max_iter: int
    null_value: float  # F with the intercepts alone
    rough: float = 0.0  # if set, a gap of this share of F will do
    watch: Callable[[float], None] | None = None  # told F after each iteration
    polish: bool = True  # whether a small problem is solved to rounding error
    outlay: float = 0.0  # the cost of a round on a working set, which its curvature may match
    earlier: int = 0  # iterations already taken, on other working sets

    def allowed(self, value: float) -> float:
        """How far F may be above its minimum, when F is about `value`."""
        promised = min(1e-6 * value, 0.005, 1e-4 * (self.null_value - value))
        return max(promised * self.tol / DEFAULT_TOL, max(1e-12, self.rough) * value)


@dataclass
class Result:
    """Where a solver stopped. `history` has F at the start and after each iteration."""

    params: Array
    history: list[float]
    converged: bool
    gap: float = float("inf")  # the solver's estimate of F less its minimum
    notes: dict[str, object] = field(default_factory=dict)  # further fitted attributes
    whole: bool = True  # False if it stopped on curvature that does not model every direction
    exists: bool = False  # whether it proved that there is an optimum, and so no separation

    @property
    def n_iter(self) -> int:
        return len(self.history) - 1
