"""Directions under L1 or bounds where no Hessian is affordable: L-BFGS within an orthant.

Andrew and Gao, "Scalable training of L1-regularized log-linear models" (2007), with the step
chosen again for the parameters that stay free, as in two-metric projection (Bertsekas, 1982).
"""

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.line_search import Step
from fastlogreg.solvers.low_rank import LowRank
from fastlogreg.solvers.pairs import Pairs

_MAX_SLOPE_LOST = 0.05  # a direction that loses less at kinks is not worth choosing again
_MAX_CHOICES = 8  # among correlated columns, where each choice may stop more of them


class OrthantWise:
    """L-BFGS on the parameters that are free to move, each of which stops at a kink."""

    def __init__(self, objective: Objective, preconditioner: LowRank, pairs: Pairs) -> None:
        self._penalty, self._preconditioner = objective.flat_penalty, preconditioner
        self.pairs = pairs

    def learn(self, before: Point, after: Point) -> None:
        self.pairs.add(after.params - before.params, after.gradient - before.gradient)

    def _choose(
        self, gradient: Array, room: tuple[Array, Array], free: Array, fixed: Array
    ) -> tuple[Array, float]:
        """Move the `free` parameters, and the others by `fixed`. One that would leave its `room`
        stops at that kink, and is from then on fixed there.

        Returns the direction, and the share of its slope that was lost that way.
        """
        preconditioner, slopes = self._preconditioner, gradient
        if preconditioner.has_directions:  # the free columns must make up for the fixed ones
            slopes = gradient + preconditioner.multiply(fixed)
        wanted = self.pairs.among(free).solve(slopes * free, preconditioner.among(free))
        wanted *= -1.0 * free
        direction = np.minimum(np.maximum(wanted, room[0]), room[1])
        cut = wanted - direction
        stopped = cut != 0
        free &= ~stopped
        lost = np.abs(gradient[stopped]) @ np.abs(cut[stopped])
        if preconditioner.has_directions:
            lost += cut @ preconditioner.multiply(cut)
        share = lost / (1e-300 + abs(gradient @ wanted))
        direction += fixed
        fixed[stopped] = direction[stopped]
        preconditioner.recentre(direction, fixed)
        return direction, share

    def step(self, point: Point, aim: float) -> Step:
        params, penalty = point.params, self._penalty
        gradient = penalty.subgradient(params, point.gradient)
        free, fixed = penalty.active(params, point.gradient), np.zeros(params.size)
        room = penalty.room(params, gradient)
        for _ in range(_MAX_CHOICES if self._preconditioner.has_directions else 2):
            direction, lost = self._choose(gradient, room, free, fixed)
            if lost < _MAX_SLOPE_LOST:
                break
        if not gradient @ direction < 0:
            if self.pairs:
                self.pairs.clear()
                return self.step(point, aim)
            sizes = self._preconditioner.step_sizes()  # a proximal gradient step cannot go uphill
            direction = penalty.prox(params - sizes * point.gradient, sizes) - params
        slope = float(gradient @ direction)
        return Step(direction, slope, abs(slope) / 2, projected=True)
