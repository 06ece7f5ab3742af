"""Finding separation among many parameters, with products alone.

A fit that has run along a separating direction is all but certain of the margins that it raises.
So take from its parameters whatever moves the other margins, and see whether the rest separates.
"""

from functools import lru_cache

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsqr

from fastlogreg import margins
from fastlogreg.coordinates import Coordinates
from fastlogreg.kernels.jit import ABSENT, Array
from fastlogreg.kernels.losses import SCORE
from fastlogreg.limits import fits_in_memory
from fastlogreg.losses import Loss, Quadratic
from fastlogreg.objective import Objective
from fastlogreg.separation import cone
from fastlogreg.solvers.auto import minimise
from fastlogreg.solvers.result import DEFAULT_TOL, Goal, Result
from fastlogreg.sources import MemorySource

_CERTAIN = (
    0.01  # a margin whose wrong side is likelier than this is never taken for a separated one
)
_REFIT_STEPS = 300  # separated margins are near certainty long before this
_TOLERANCES = (1e-3, 1e-4, 1e-4, 1e-13)  # of each projection: ordinary data needs only one
_SETTLED = 1e-9  # in score: held margins that move less need no further projection
_MOST_STEPS, _MOST_ROUNDS = 1500, 30  # guards, for columns too ill-conditioned to project on
_WORK, _FEWEST_STEPS = 1e11, 200  # all projections take some seconds, or this many steps
_MARGIN_COST, _MARGIN_COPIES = 400, 10  # NumPy's work on a margin in a step, and its live arrays
_ROUNDING = 1e-15  # of the sum of a score's terms, taken without their signs
_TIE = 1e-6  # in score: how far a margin may fall, where separated ones rise by about 10


class _Margins:
    """The margins of rows in memory, as a linear map of standardised parameters."""

    def __init__(self, objective: Objective, columns: Array, basis: Coordinates | None) -> None:
        self.objective, self.part, self.basis = objective, objective.source.local(), basis
        self.frame, self.loss = objective.frame(columns), objective.loss
        moments = objective.survey.moments
        self.scale = np.sqrt(moments.squares[columns] / moments.weight)[:, None] + 1e-300
        self.n_coef = (basis.rank if basis else columns.size) * self.loss.n_scores
        self.size = self.n_coef + objective.size - objective.n_coef
        step_cost = 2 * self.part.pass_cost(self.loss.n_scores)
        step_cost += _MARGIN_COST * self.part.n_rows * self.loss.n_intercepts
        self.steps_left = max(int(_WORK / step_cost), _FEWEST_STEPS)
        self._slab = lru_cache(1)(
            lambda start, stop: margins.centred(self.part, slice(start, stop), self.frame)
        )

    def step(self, vector: Array) -> Array:
        objective, step = self.objective, np.zeros(self.objective.size)
        coef = vector[: self.n_coef].reshape(-1, self.loss.n_scores)
        coef = self.basis.turn @ coef if self.basis else coef / self.scale
        objective.coef(step)[self.frame.columns] = coef
        step[objective.n_coef :] = vector[self.n_coef :]
        return step

    def of(self, step: Array) -> Array:
        rows = slice(0, self.part.n_rows)
        return cone.rises(self.part, self.loss, self.objective.unpack(step), rows)

    def transposed(self, pulls: Array) -> Array:
        part, pulls = self.part, margins.on_scores(self.loss, pulls, self.part.response.labels)
        by_score = pulls if len(pulls) == self.loss.n_scores else pulls.sum(axis=0, keepdims=True)
        if part.sparse or len(by_score) == 1:
            # X'r is the gradient of half the squared score 1, under the weights r.
            bare = part.with_response(part.response.unlabelled()._replace(offset=ABSENT))
            at = Quadratic(), np.zeros((part.n_features, 1)), np.ones(1)
            coef = np.hstack([bare.reweighted(each).evaluate(*at)[1] for each in by_score])
            coef = coef[self.frame.columns] - np.outer(self.frame.centre, by_score.sum(axis=1))
        else:
            slabs = margins.slabs(part.n_rows, self.frame.columns.size)
            coef = np.transpose(sum(by_score[:, s] @ self._slab(s.start, s.stop) for s in slabs))
        coef = self.basis.turn.T @ coef if self.basis else coef / self.scale
        return np.concatenate([coef.ravel(), pulls.sum(axis=1)])[: self.size]

    def holding(self, step: Array, held: Array, tolerance: float) -> Array:
        """The nearest step that leaves the `held` margins where they are."""
        operator = LinearOperator(
            (held.size, self.size),
            lambda vector: (self.of(self.step(vector)) * held).ravel(),
            lambda pulls: self.transposed(pulls.reshape(held.shape) * held),
            dtype=np.float64,
        )
        moved = (self.of(step) * held).ravel()
        if np.abs(moved).max() < _SETTLED:
            return step
        most = min(_MOST_STEPS, self.steps_left)
        fix, _, taken, *_ = lsqr(
            operator, moved, atol=1e-15, btol=tolerance, conlim=0, iter_lim=most
        )
        self.steps_left -= taken
        return step - self.step(fix)


def _unseparated(objective: Objective, result: Result) -> tuple[Array, Array]:
    """A fit's parameters, and the margins that it is too unsure of for them to be separated."""
    part, loss = objective.source.local(), objective.loss
    weights = part.response.weights_of(slice(0, part.n_rows))

    def gap(of: Objective, fit: Result) -> float:
        promised = Goal(DEFAULT_TOL, 0, of.null[1]).allowed(fit.history[-1])
        return max(promised, 1e-11 * of.null[1])

    # A separated margin's weighted loss is at most the gap, which says nothing of light rows.
    limit = gap(objective, result)
    if not result.converged or limit > _CERTAIN * weights[weights > 0].min():
        weights = (weights > 0) * 1.0
        even = objective.on_rows(part.reweighted(weights), objective.penalty)
        result = minimise(even, DEFAULT_TOL, _REFIT_STEPS, result.params)
        limit = gap(even, result)
    coef, intercept = objective.unpack(result.params)
    scores = part.predict(SCORE, coef, np.zeros(loss.n_scores)) + intercept[:, None]
    wrong = margins.wrong_side(loss, scores, part.response.labels)
    inert = (margins.signs(loss, part.response.labels) == 0) | (weights == 0)
    inert |= margins.two_sided(loss, part.response.labels)
    return result.params, inert | (wrong * weights > limit) | (wrong > _CERTAIN)


def _extent(part: MemorySource, loss: Loss, along: tuple[Array, Array], tie: float) -> list[Array]:
    """For each slab: its lowest margin, its least that rises, and how many do."""
    found = []
    for rows in margins.slabs(part.n_rows, loss.n_intercepts):
        moved = cone.rises(part, loss, along, rows)
        moved = margins.gains(loss, moved, part.response.labels[rows])
        risen = moved[moved > cone.CLEAR * tie]
        found.append(np.array([moved.min(), risen.min(initial=np.inf), risen.size]))
    return found


def search(
    objective: Objective, result: Result, columns: Array, basis: Coordinates | None
) -> cone.Direction | None:
    """A separating direction in these columns and the intercepts, if the fit has run along one."""
    n_margins = objective.source.local().n_rows * objective.loss.n_intercepts
    if not fits_in_memory(8 * _MARGIN_COPIES * n_margins):
        return None
    params, held = _unseparated(objective, result)
    linear, start = _Margins(objective, columns, basis), np.zeros(objective.size)
    at = objective.positions(columns)
    start[at] = params[at]
    max_abs, step, stage = objective.survey.moments.max_abs, start, 0
    for _ in range(_MOST_ROUNDS):
        if held.all():
            return None
        step = linear.holding(step, held, _TOLERANCES[stage])
        moved, sizes = linear.of(step), np.abs(objective.coef(step)).max(axis=1)
        tie = max(_TIE, _ROUNDING * float(sizes @ (max_abs + np.abs(objective.centre))))
        fallen = ~held & (moved < -max(tie, 10 * np.abs(moved[held]).max(initial=0.0)))
        if moved.max() < 1:
            return None
        held |= fallen
        stage += not fallen.any()
        if stage == len(_TOLERANCES) or linear.steps_left <= 0:
            break
    # What is left of an unfinished projection can still raise the margin of a far outlier.
    if sizes @ np.where(objective.typical > 0, objective.typical, max_abs) < cone.CLEAR * tie:
        return None
    along = objective.unpack(step)
    found = objective.source.gather(_extent, objective.loss, along, tie, merge=list.__add__)
    (lowest, least, _), count = np.min(found, axis=0), int(np.sum(found, axis=0)[2])
    return cone.Direction(step / least, count) if count and lowest >= -tie else None
