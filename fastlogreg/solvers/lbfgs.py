"""Directions for a smooth F: preconditioned L-BFGS.

Nocedal and Wright, "Numerical Optimization" (2006), section 7.2. With an exact Hessian for its
preconditioner and no pairs yet, it is Newton's method.
"""

from fastlogreg.objective import Point
from fastlogreg.solvers.factored import Factored
from fastlogreg.solvers.line_search import Step
from fastlogreg.solvers.low_rank import LowRank
from fastlogreg.solvers.pairs import Pairs


class QuasiNewton:
    """Corrects a preconditioner with the last few steps and their changes of gradient."""

    def __init__(self, preconditioner: Factored | LowRank, pairs: Pairs, whole: bool) -> None:
        """A `whole` preconditioner is the Hessian itself, though it may be sampled or stale."""
        self._preconditioner, self.pairs, self._whole = preconditioner, pairs, whole

    def learn(self, before: Point, after: Point) -> None:
        self.pairs.add(after.params - before.params, after.gradient - before.gradient)

    def step(self, point: Point, aim: float) -> Step:
        # A whole Hessian is right in scale, until curvature fades as the scores grow.
        least_scale = 1.2 if self._whole else 0.0
        direction = -self.pairs.solve(point.gradient, self._preconditioner.solve, least_scale)
        slope = float(point.gradient @ direction)
        if not slope < 0 and self.pairs:
            self.pairs.clear()
            return self.step(point, aim)
        return Step(direction, slope, abs(slope) / 2, newton=self._whole and not self.pairs)
