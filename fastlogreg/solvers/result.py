"""What every solver is asked for, and what it returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

from fastlogreg.kernels.jit import Array

DEFAULT_TOL = 1e-4

# Is told the method's name, F, and a bound on F less its minimum, after each iteration.
Watch = Callable[[str, float, float], None]


class Stop(Enum):
    """Why a solver stopped."""

    CONVERGED = auto()
    MAX_ITER = auto()
    UNBOUNDED = auto()  # the coefficients keep growing, as they do under separation
    ROUNDING = auto()  # Newton's method on the exact Hessian gains nothing in float64
    MEMORY = auto()  # cheaper methods gain nothing, and the exact Hessian does not fit
    OUTGROWN = auto()  # its working set needs more columns
    SLOW = auto()  # it was still gaining, but too slowly to finish


class Goal(NamedTuple):
    """The accuracy promise, and the means that may be used to keep it."""

    tol: float
    max_iter: int
    null_value: float  # F with the intercepts alone
    inexact: float = 0.0  # if set, an estimated gap of this share of F will do, with no proof
    watch: Watch | None = None
    polish: bool = True  # whether a small problem is solved to rounding error
    exists: bool = False  # whether separation has been ruled out
    outgrown: Callable[[Array], bool] | None = None  # if this holds, a costly proof would be wasted
    method: str | None = None  # the one route to try before Newton's method, whatever it costs
    hessians: bool = True  # False leaves only the methods that step with no Hessian matrix

    def allowed(self, value: float) -> float:
        """How far F may be above its minimum, when F is about `value`."""
        promised = min(value / (1e6 + 1), 0.005, 1e-4 * (self.null_value - value))
        return max(promised * self.tol / DEFAULT_TOL, max(1e-12, self.inexact) * value)

    def after(self, n_iter: int) -> "Goal":
        """What is left once some iterations have been taken."""
        return self._replace(max_iter=self.max_iter - n_iter) if n_iter else self


class DualPoint(NamedTuple):
    """The probabilities q behind a bound: see `solvers.certificate`."""

    step: Array  # the Newton step that moved them from the fitted ones
    slopes: Array  # of the loss, with q in place of the fitted probabilities
    change: float  # the greatest relative change of a probability; from 1, there is no bound
    anchor: Array | None = None  # where the step's Hessian was taken, if not at the fit


@dataclass
class Result:
    """Where a solver stopped. `history` has F at the start and after each iteration."""

    params: Array
    history: list[float]
    stop: Stop
    gap: float = math.inf  # an upper bound on F less its minimum
    exists: bool = False  # whether it proved that there is an optimum, and so no separation
    dual: DualPoint | None = None  # behind the bound, unless the fitted probabilities served
    separated: Array | None = None  # columns that separate the classes, once they are found
    route: str = ""  # the name of the method that finished it
    notes: dict[str, object] = field(default_factory=dict)  # further fitted attributes

    @property
    def converged(self) -> bool:
        return self.stop is Stop.CONVERGED

    @property
    def n_iter(self) -> int:
        return len(self.history) - 1

    def following(self, history: list[float]) -> "Result":
        """This result, as the continuation of an earlier one's history."""
        return replace(self, history=history + self.history[1:]) if history else self
