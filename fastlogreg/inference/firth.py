"""Firth's penalised likelihood: its value, its optimum, and the profile of each term."""

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri
from scipy.optimize import brentq
from scipy.special import expit

from fastlogreg import margins
from fastlogreg.coordinates import Coordinates, require_room
from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.losses import SCORE
from fastlogreg.objective import Objective
from fastlogreg.solvers.firth import Penalised, minimise
from fastlogreg.solvers.result import DEFAULT_TOL, Result
from fastlogreg.sources import MemorySource
from fastlogreg.sources.base import Frame

_FIT_GAP = 1e-18  # at the default tol: a billionth of a standard error
_PROFILE_GAP = 1e-12  # a profile needs only the value, whose error this is
_STEPS = 200  # for the fits within a summary; ten are usual
_LIMIT_ERROR = 1e-9  # of an interval's end, in standard errors
_WIDENINGS = 60  # a guard: the penalty makes every interval finite


def _penalty_gradient(
    part: MemorySource, at: tuple[Array, Array], frame: Frame, root: Array
) -> Array:
    """sum(h (p - 1/2) [x - centre, 1]), where h = w p (1 - p) |[x - centre, 1] @ root|^2."""
    total = np.zeros(len(root))
    for rows in margins.slabs(part.n_rows, len(root)):
        scores = part.predict(SCORE, *at, (rows.start, rows.stop))[0]
        values = margins.centred(part, rows, frame)
        pulls = margins.leverages(values, scores, root) * part.response.weights_of(rows)
        pulls *= expit(scores) - 0.5
        total += np.append(pulls @ values, pulls.sum())
    return total


class Firth:
    """The penalised loss, as a function of whitened parameters of full rank."""

    def __init__(self, objective: Objective) -> None:
        require_room(objective, "Firth's method")
        objective.source.moments(objective.centre)  # raises if X has a NaN
        self.objective, self.basis = objective, Coordinates(objective)

    def evaluate(self, whitened: Array) -> Penalised:
        objective, basis = self.objective, self.basis
        params = basis.matrix @ whitened
        at, point = objective.unpack(params), objective.evaluate(params)
        grams = basis.grams(lambda frame: objective.source.grams(objective.loss, *at, frame))
        information = basis.hessian(params, grams)
        factor, failed = dpotrf(information, lower=True)
        if failed:  # every row in some direction is certain
            return Penalised(whitened, np.inf, whitened, information, np.inf, whitened, 0.0)
        root = basis.row_root(dtrtri(factor, lower=True)[0].T)
        pull = objective.source.gather(_penalty_gradient, at, basis.plain, root)
        pull = pull[: objective.size] @ basis.matrix
        diagonal = np.diag(factor)
        value = point.loss - float(np.log(diagonal).sum())
        # Rounding enters through the sum, through scores that cancel, and through weak pivots.
        cancelled = float(np.abs(objective.centre) @ np.abs(at[0][:, 0]))
        noise = objective.noise(point) + whitened.size * (1e-14 + 2e-16 * cancelled)
        noise += 1e-15 * float(np.diag(information) @ diagonal**-2)
        gradient = point.loss_gradient @ basis.matrix + pull
        return Penalised(whitened, value, gradient, information, point.loss, pull, 10 * noise)

    def _null(self) -> Array:
        start = np.zeros(self.basis.used.size)
        start[self.basis.rank :] = self.objective.null[0][self.objective.n_coef :]
        return start

    def fit(self, tol: float = DEFAULT_TOL, max_iter: int = _STEPS) -> tuple[Result, Penalised]:
        """The result, in the objective's own flat parameters, and the point at which it ended."""
        if not self.basis.used.size:
            raise ValueError("Every column of X is 0, and there is no intercept: nothing to fit.")
        gap = _FIT_GAP * (tol / DEFAULT_TOL) ** 2
        with np.errstate(all="ignore"):
            result, point = minimise(self.evaluate, self._null(), gap, max_iter)
        result.params = self.basis.matrix @ result.params
        return result, point

    def _held(self, start: Array, free: Array) -> Penalised:
        with np.errstate(all="ignore"):
            result, point = minimise(self.evaluate, start, _PROFILE_GAP, _STEPS, free)
        return point if result.converged else point._replace(value=np.nan)

    def without_slopes(self) -> float:
        """The least value when every slope is 0, under the penalty of the whole model."""
        return self._held(self._null(), np.eye(self.basis.used.size)[:, self.basis.rank :]).value

    def profile(self, best: Penalised, term: Array, z: float) -> tuple[float, float, float]:
        """For `term` @ params: the ends of its interval, and the statistic that tests it at 0.

        A figure is NaN if a fit that it needs does not converge.
        """
        along = np.linalg.solve(best.information, term)
        error, estimate = float(np.sqrt(term @ along)), float(term @ best.params)
        free = np.linalg.svd(term[None])[2][1:].T
        known = {0.0: (0.0, along / error)}

        def root_statistic(distance: float) -> float:
            """At `distance` standard errors from the estimate, starting from the nearest fit."""
            if distance not in known:
                path = known[min(known, key=lambda other: abs(other - distance))][1]
                point = self._held(best.params + distance * path, free)
                rise = float(np.sqrt(2 * np.maximum(point.value - best.value, 0.0)))
                known[distance] = rise, (point.params - best.params) / distance
            return known[distance][0]

        def limit(side: int) -> float:
            inner, outer = 0.0, side * z
            for _ in range(_WIDENINGS):
                if not root_statistic(outer) < z:
                    break
                inner, outer = outer, outer * min(1.05 * z / (root_statistic(outer) + 1e-9), 2)
            try:
                found = brentq(lambda d: root_statistic(d) - z, inner, outer, xtol=_LIMIT_ERROR)
            except ValueError:
                return np.nan
            return estimate + error * found

        return limit(-1), limit(1), root_statistic(-estimate / error) ** 2
