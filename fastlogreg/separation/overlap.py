"""A cheap proof that the classes overlap, from the dual point that bounds a fit's gap.

Write a for a margin's gradient and q for the weighted probability of its wrong side, so that the
loss has slopes g = -sum(q a). Along a separating direction v no margin falls, so -g.v is
sum(q |a.v|), and at least sqrt(v'Mv), where M = sum(q^2 a a') over any set of rows. That needs
g' inv(M) g >= 1. At the certificate's dual point g is 0 but for rounding, and a few rows are enough
to show that it is less. The fitted probabilities of a fit with no certificate need more rows.
"""

from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from fastlogreg.coordinates import Coordinates
from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.losses import SCORE
from fastlogreg.losses import Loss, Predict
from fastlogreg.margins import own_class, wrong_side
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.result import DualPoint
from fastlogreg.sources import MemorySource
from fastlogreg.sources.base import Frame, Leverage

_BOUND = 0.25  # anything below 1 is a proof; the rest is room for rounding
_WORST_CONDITION = 1e10  # beyond this, rounding in M may pass for information
_ROWS_A_PARAMETER = 10  # enough for M to have full rank and a fair condition
_GRADIENT_NOISE = 1e-15  # of the sum of a gradient's terms, taken without their signs
_MOST_SHARE = 0.3  # of the rows: a larger sample costs more to copy than it saves
_MOST_VALUES = 1500**2  # in M, which with its Gram matrices and factor then stays under 64 MB


class _SquaredResiduals(Loss):
    """Stands in for a loss, to make Gram matrices that assemble into M as its own do into H.

    With a `hub`, softmax keeps only the margins between that class and each other one. That
    leaves M a block a class, and far cheaper.
    """

    def __init__(self, loss: Loss, hub: int | None = None) -> None:
        self.loss, self.n_scores, self.n_intercepts = loss, loss.n_scores, loss.n_intercepts
        self.hub = hub

    def _pairs(self) -> tuple[Array, ...]:
        if self.hub is None:
            return np.tril_indices(self.n_scores, -1)
        return np.delete(np.arange(self.n_scores), self.hub), np.array([self.hub])

    def n_grams(self, coupled: bool) -> int:
        return self.loss.n_grams(True) if self.hub is None else self.n_scores - 1

    def curvatures(self, predict: Predict, intercept: Array, labels: Array, coupled: bool) -> Array:
        scores = predict(SCORE, np.zeros(self.n_scores)) + intercept[:, None]
        squares = wrong_side(self.loss, scores, labels) ** 2
        if not self.loss.couples_classes:
            return squares
        (one, other), own = self._pairs(), own_class(labels)
        return squares[one] * (own == other[:, None]) + squares[other] * (own == one[:, None])

    def affordable(self, n_columns: int) -> bool:
        """Whether M and its Gram matrices, which are padded, are small enough to form."""
        joint = self.loss.couples_classes and self.hub is None
        whole = ((n_columns + 1) * self.n_scores) ** 2 * joint
        return max(whole, self.n_grams(True) * (n_columns + 17) ** 2 / 2) <= _MOST_VALUES


def _uninflated(sample: Any) -> Any:
    """A sample's rows with their own weights."""
    response = sample.response
    return sample.with_response(response.reweighted(response.weights / response.inflation))


def _grams(
    part: MemorySource, loss: Loss, at: Any, frame: Frame, share: float, leverage: Leverage | None
) -> Array:
    """M's Gram matrices on a share of the rows, which keep their own weights."""
    if share < 1:
        sample = part.sample(int(share * part.n_rows) + 2, leverage)
        part = _uninflated(sample) if sample.n_rows else sample
    if not part.n_rows:
        return np.zeros((loss.n_grams(True), *(frame.columns.size + 1,) * 2))
    if part.response.weights.size:
        part = part.reweighted(part.response.weights**2)
    return part.grams(loss, at[0], at[1], frame)


def _size(gradient: Array, noise: Array, matrix: Array) -> float:
    """g' inv(M) g, and what noise in g may hide of it; infinite if M is too near singular."""
    scale = 1 / np.sqrt(np.diag(matrix))
    factor, failed = dpotrf(matrix * scale * scale[:, None], lower=True, overwrite_a=True)
    if failed:
        return np.inf
    inverse = dtrtri(factor, lower=True, overwrite_c=True)[0]
    inflation = np.einsum("ij,ij->j", inverse, inverse)
    size = np.sum((inverse @ (gradient * scale)) ** 2) + inflation @ (noise * scale) ** 2
    return float(size) if inflation.max() < _WORST_CONDITION else np.inf


def _proves(
    objective: Objective, point: Point, dual: DualPoint, columns: Array, grams: Array,
    hub: int | None = None, basis: Coordinates | None = None,
) -> bool:  # fmt: skip
    loss, at = objective.loss, objective.positions(columns)
    size = np.abs(objective.centre) + objective.survey.moments.max_abs
    noise = objective.per_param(size, 1.0)[at] * (_GRADIENT_NOISE * point.loss)
    blocks = grams if objective.fit_intercept else grams[:, :-1, :-1]
    blocks, gradient = loss.hessians(blocks, hub is None), dual.slopes[at]
    if basis is not None:
        gradient, noise = basis.pulled(gradient), basis.pulled(noise, unsigned=True)
    elif loss.couples_classes:  # one class is held at 0
        kept = np.arange(gradient.size) % loss.n_scores != (hub or 0)
        gradient, noise = gradient[kept], noise[kept]
    if loss.couples_classes and hub is None:
        kept = np.arange(blocks.shape[1]) % loss.n_scores > 0
        blocks = blocks[:, kept][:, :, kept]
    n = len(blocks)
    total = sum(_size(gradient[k::n], noise[k::n], blocks[k]) for k in range(n))
    return total < _BOUND * (1 - dual.change) ** 2  # M is made from the fitted probabilities


def sample_overlaps(objective: Objective, point: Point, dual: DualPoint, columns: Array) -> bool:
    """Try the proof on a few rows."""
    loss, source = objective.loss, objective.source
    share = _ROWS_A_PARAMETER * (columns.size + 1) * loss.n_intercepts / source.n_rows
    share, leverage = (share, objective.survey.leverage) if share < _MOST_SHARE else (1.0, None)
    at, frame = objective.unpack(point.params), objective.frame(columns)
    hubs = [int(source.totals.argmax()), None] if loss.couples_classes else [None]
    sample = objective.survey.sample
    for rows in (_uninflated(sample), source) if sample else (source,):
        taken = share if rows is source else share * source.n_rows / rows.n_rows
        for hub in hubs:
            squared = _SquaredResiduals(loss, hub)
            if squared.affordable(columns.size):
                grams = rows.gather(_grams, squared, at, frame, taken, leverage)
                if _proves(objective, point, dual, columns, grams, hub):
                    return True
    return False


def all_overlap(objective: Objective, point: Point, dual: DualPoint, basis: Coordinates) -> bool:
    """Try the proof on every row, and on a basis that has no collinear columns."""
    loss, at = _SquaredResiduals(objective.loss), objective.unpack(point.params)
    if not (basis.rank and loss.affordable(basis.plain.columns.size)):
        return not basis.rank
    grams = basis.grams(lambda frame: objective.source.gather(_grams, loss, at, frame, 1.0, None))
    return _proves(objective, point, dual, basis.plain.columns, grams, basis=basis)
