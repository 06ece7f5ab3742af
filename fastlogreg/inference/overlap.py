"""A cheap proof, from a fit's own gradient, that its classes overlap.

Write a for a margin's gradient and q for its weighted doubt, so that the loss has gradient
g = -sum(q a). Along a separating direction v no margin falls, so -g.v = sum(q |a.v|) is at least
sqrt(v'Mv), where M = sum(q^2 a a') over any set of rows. That needs g' inv(M) g >= 1. Near an
optimum g is tiny, and a few rows are enough to show that it is less.
"""

from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from fastlogreg.inference.coordinates import Coordinates
from fastlogreg.inference.margins import doubts
from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.losses import SCORE
from fastlogreg.losses import Loss, Predict
from fastlogreg.objective import Objective, Point
from fastlogreg.sources import MemorySource
from fastlogreg.sources.base import Frame, Rarity

_BOUND = 0.25  # anything below 1 is a proof; the rest is room for rounding
_WORST_CONDITION = 1e10  # beyond this, rounding in M may pass for information
_ROWS_A_PARAMETER = 10  # enough for M to have full rank and a fair condition
_GRADIENT_NOISE = 1e-15  # of the sum of a gradient's terms, taken without their signs
MOST_VALUES = 1500**2  # in M, as in the solver's own Hessians


class _SquaredDoubts(Loss):
    """Stands in for a loss, to make Gram matrices that assemble into M as its own do into H."""

    def __init__(self, loss: Loss) -> None:
        self._loss, self.n_scores, self.n_intercepts = loss, loss.n_scores, loss.n_intercepts

    def n_grams(self, coupled: bool) -> int:
        return self._loss.n_grams(True)

    def curvatures(self, predict: Predict, intercept: Array, labels: Array, coupled: bool) -> Array:
        scores = predict(SCORE, np.zeros(self.n_scores)) + intercept[:, None]
        squares = doubts(self._loss, scores, labels) ** 2
        if not self._loss.couples_classes:
            return squares
        later, earlier = (each[:, None] for each in np.tril_indices(self.n_scores, -1))
        return squares[later[:, 0]] * (labels == earlier) + squares[earlier[:, 0]] * (
            labels == later
        )


def _grams(
    part: MemorySource, loss: Loss, at: Any, frame: Frame, share: float, rarity: Rarity | None
) -> Array:
    """M's Gram matrices on a share of the rows, which keep their own weights."""
    if share < 1 and part.weights.size:
        part = part.take(np.arange(0, part.n_rows, int(1 / share)))
    elif share < 1:
        part = part.sample(int(share * part.n_rows) + 2, rarity)
        part = part.reweighted(np.ones(part.n_rows)) if part.n_rows else part
    if not part.n_rows:
        return np.zeros((loss.n_grams(True), *(frame.columns.size + 1,) * 2))
    if part.weights.size:
        part = part.reweighted(part.weights**2)
    return part.grams(_SquaredDoubts(loss), at[0], at[1], frame)


def _small(gradient: Array, noise: Array, matrix: Array) -> bool:
    """Whether g' inv(M) g is surely below 1."""
    scale = 1 / np.sqrt(np.diag(matrix))
    factor, failed = dpotrf(matrix * scale * scale[:, None], lower=True, overwrite_a=True)
    if failed:
        return False
    inverse = dtrtri(factor, lower=True, overwrite_c=True)[0]
    inflation = np.einsum("ij,ij->j", inverse, inverse)
    size = np.sum((inverse @ (gradient * scale)) ** 2) + inflation @ (noise * scale) ** 2
    return bool(size < _BOUND and inflation.max() < _WORST_CONDITION)


def affordable(loss: Loss, n_columns: int) -> bool:
    """Whether M and its Gram matrices, which are padded, are small enough to form."""
    whole = ((n_columns + 1) * loss.n_scores) ** 2 if loss.couples_classes else 0
    return max(whole, loss.n_grams(True) * (n_columns + 17) ** 2 / 2) <= MOST_VALUES


def _proves(
    objective: Objective, point: Point, columns: Array, grams: Array, basis: Coordinates | None
) -> bool:
    loss, at = objective.loss, objective.positions(columns)
    size = np.abs(objective.centre) + objective.survey.moments.reach
    noise = objective.per_param(size, 1.0)[at] * (_GRADIENT_NOISE * point.loss)
    blocks = loss.hessians(grams if objective.fit_intercept else grams[:, :-1, :-1], True)
    n = len(blocks)
    gradient = point.loss_gradient[at]
    if basis is not None:
        gradient, noise = gradient @ basis.matrix, noise @ np.abs(basis.matrix)
    if loss.couples_classes:  # the first class is held at 0
        kept = np.arange(blocks.shape[1]) % loss.n_scores > 0
        blocks = blocks[:, kept][:, :, kept]
        if basis is None:
            gradient, noise = gradient[kept], noise[kept]
    return all(_small(gradient[k::n], noise[k::n], blocks[k]) for k in range(n))


def sample_overlaps(objective: Objective, point: Point, columns: Array, gap: float) -> bool:
    """Try the proof on a few rows. `gap` estimates how far the point is above the optimum."""
    loss, source = objective.loss, objective.source
    # Where M is a share s of the information, g' inv(M) g is about 2 gap / s.
    share = _ROWS_A_PARAMETER * (columns.size + 1) * loss.n_intercepts / source.n_rows
    share += loss.n_classes / _BOUND * gap * source.n_rows / source.totals.sum()
    share, rarity = (share, objective.survey.rarity) if share < 0.3 else (1.0, None)
    at, frame = objective.unpack(point.params), objective.frame(columns)
    grams = source.gather(_grams, loss, at, frame, share, rarity)
    return _proves(objective, point, columns, grams, None)


def all_overlap(objective: Objective, point: Point, basis: Coordinates) -> bool:
    """Try the proof on every row, and on a basis that has no collinear columns."""
    loss, at = objective.loss, objective.unpack(point.params)
    grams = basis.grams(lambda frame: objective.source.gather(_grams, loss, at, frame, 1.0, None))
    return not basis.rank or _proves(objective, point, basis.plain.columns, grams, basis)
