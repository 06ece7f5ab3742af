"""Every loss, seen row by row as margins that it wants to be large.

A row has one margin for each intercept: how far its score is on the right side of a cut, or how far
its own class is ahead of another. Those that do not apply to the row are 0. Arrays of margins, and
of scores, are (intercepts, rows).

A row of soft labels has the margins of its leading class. Where the other side of such a margin has
a share of the row too, the margin is *two-sided*: the loss grows without bound either way along it.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit, softmax

from fastlogreg.kernels.jit import Array
from fastlogreg.losses import Loss, Ordinal
from fastlogreg.response import is_soft
from fastlogreg.sources import Rows
from fastlogreg.sources.base import Frame

_SLAB_VALUES = 1 << 18  # 2 MB: a slab and its temporaries stay near the cache


def slabs(n_rows: int, width: int) -> Iterator[slice]:
    """Ranges of rows that hold a bounded number of values."""
    step = 1 + _SLAB_VALUES // width
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def centred(part: Rows, rows: slice | Array, frame: Frame) -> Array:
    """Some rows of the frame's columns, as a dense array, less their centres."""
    index = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
    values = part.values(index, frame.columns)
    values -= frame.centre
    return values


def _targets(loss: Loss, labels: Array) -> Array:
    """From a matrix of labels, the probability that each score should give."""
    return labels.T[-loss.n_intercepts :]


def own_class(labels: Array) -> Array:
    """The class of each row, or the one that has the greatest share of it."""
    return labels if labels.ndim == 1 else labels.argmax(axis=1)


def signs(loss: Loss, labels: Array) -> Array:
    """1 or -1 for the side of each score that a row belongs on; 0 where it has no margin."""
    each = np.arange(loss.n_intercepts)[:, None]
    if isinstance(loss, Ordinal):
        return (labels == each + 1).astype(np.float64) - (labels == each)
    if loss.couples_classes:
        return (own_class(labels) == each) - 1.0
    if labels.ndim == 2:
        return np.where(_targets(loss, labels) > 0.5, 1.0, -1.0)
    return 2.0 * (labels == each + (loss.n_intercepts == 1)) - 1


def two_sided(loss: Loss, labels: Array) -> Array:
    """Which margins a separating direction may neither raise nor lower."""
    if not is_soft(labels):
        return np.zeros((loss.n_intercepts, len(labels)), bool)
    targets = _targets(loss, labels)
    return (targets > 0) & (signs(loss, labels) != 0 if loss.couples_classes else targets < 1)


def gains(loss: Loss, moved: Array, labels: Array) -> Array:
    """Moves of the margins, with that of a two-sided one counted as a fall."""
    return np.where(two_sided(loss, labels), -np.abs(moved), moved) if is_soft(labels) else moved


def margins(loss: Loss, scores: Array, labels: Array) -> Array:
    """The margins of scores that include their intercepts."""
    if loss.couples_classes:
        return scores[own_class(labels), np.arange(len(labels))] - scores
    return signs(loss, labels) * scores


def on_scores(loss: Loss, pulls: Array, labels: Array) -> Array:
    """The transpose of `margins`: what a pull on each margin does to each score."""
    moved = signs(loss, labels) * pulls
    if loss.couples_classes:
        moved[own_class(labels), np.arange(len(labels))] = -moved.sum(axis=0)
    return moved


def wrong_side(loss: Loss, scores: Array, labels: Array) -> Array:
    """The probability of the wrong side of each margin, which is the loss's slope along it.

    For soft labels it is that of the part of the row that is on the margin's own side.
    """
    wrong = (
        softmax(scores, axis=0) if loss.couples_classes else expit(-margins(loss, scores, labels))
    )
    if is_soft(labels):
        targets = _targets(loss, labels)
        wrong *= targets.max(axis=0) if loss.couples_classes else np.maximum(targets, 1 - targets)
    return wrong * (signs(loss, labels) != 0)


def on_params(loss: Loss, values: Array, pulls: Array, fit_intercept: bool) -> Array:
    """For rows of `values` and pulls on their scores, each row's pull on the flat parameters."""
    by_score = pulls if len(pulls) == loss.n_scores else pulls.sum(axis=0, keepdims=True)
    by_coef = (values[:, :, None] * by_score.T[:, None, :]).reshape(len(values), -1)
    return np.hstack([by_coef, pulls.T]) if fit_intercept else by_coef


def residuals(loss: Loss, scores: Array, intercept: Array, labels: Array) -> Array:
    """The derivative of each row's loss in each of its scores."""
    if is_soft(labels):
        fitted = softmax(scores, axis=0) if loss.couples_classes else expit(scores)
        return fitted - _targets(loss, labels)
    pulls = wrong_side(loss, scores, labels)
    if isinstance(loss, Ordinal):  # a class between two cuts also pushes them apart
        steps = np.diff(intercept)
        pulls -= np.concatenate([[0], np.exp(steps) / np.expm1(steps), [0]])[labels]
    return -on_scores(loss, pulls, labels)


def leverages(values: Array, scores: Array, root: Array) -> Array:
    """The hat values of binary rows of weight 1, from `Coordinates.row_root`."""
    turned = values @ root[:-1]
    turned += root[-1]
    return np.einsum("ij,ij->i", turned, turned) * expit(scores) * expit(-scores)
