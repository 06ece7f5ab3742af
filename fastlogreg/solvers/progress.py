"""What `verbose` shows as a fit goes: the method, F, and a proved bound on the gap."""

import numpy as np

from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.model import Model
from fastlogreg.solvers.prover import Prover
from fastlogreg.solvers.result import Goal


class Progress:
    """Reports to the goal's watcher, if it has one. Its proofs cost passes, but change no step."""

    def __init__(self, objective: Objective, goal: Goal) -> None:
        self._objective, self._watch, self._lower, self._count = objective, goal.watch, 0.0, 0

    def prove(self, point: Point, model: Model | None = None) -> None:
        """Try to raise the lower bound on F, by a proof of a tenth of the last gap."""
        if self._watch:
            with np.errstate(all="ignore"):
                prover, wanted = Prover(self._objective), (point.value - self._lower) / 10
                found = prover.certify(point, max(wanted, 1e-12 * point.value), model)
            self._lower = max(self._lower, point.value - found.gap)

    def show(self, method: str, value: float) -> None:
        if self._watch:
            self._watch(method, value, max(value - self._lower, 1e-12 * value))

    def report(self, point: Point, model: Model) -> None:
        """Show an iteration of the Newton loop. After the first ten, every fifth is proved."""
        self._count += 1
        if self._count <= 10 or self._count % 5 == 0:
            self.prove(point, model)
        self.show(model.name, point.value)
