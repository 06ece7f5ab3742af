"""The product of the loss's Hessian and a vector, in one pass, with no matrix formed.

A move s of a row's scores changes its probabilities p, to first order, into q = p + d. For a binary
score d = v (1 - v) s, and under softmax d = v (s - v's). Here v is p; or, for a stale Hessian, the
probabilities at the anchor where that was formed. The product is X' (weight * d). In a sample, the
row's own weight is smaller by its inflation, and so its d is larger by that factor.

The pass also measures how far q is from p, which is what `solvers.certificate` needs.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlogreg.kernels.elementary import logistic, row_sum
from fastlogreg.kernels.jit import Array, by_type, inline, inner, share, signed
from fastlogreg.kernels.losses import WEIGHT, exponentiate, residuals
from fastlogreg.kernels.parallel import parallel_kernel
from fastlogreg.kernels.passes import GUARD, fill
from fastlogreg.kernels.raw import array_at
from fastlogreg.kernels.storage import add_gradient, add_scores

# The coefficients and intercepts of each come in this order. The anchor may be left out.
POINT, DIRECTION, ANCHOR = range(3)
# The rows of `work` after WEIGHT. The last two are each row's part of the two measures.
_INFLATION, _A, _B, _C, _D, _CHI_SQUARED, _CHANGE = range(1, 8)
WORK_ROWS, N_MEASURES = 8, 2
_u = np.uintp


@by_type
def _to_changes(
    form: Any, scores: Array, intercepts: Array, labels: Array, floor: float, work: Array,
    slopes: Array,
) -> None:  # fmt: skip
    """Replace scores[DIRECTION] by the weighted d, and add its sums to `slopes`."""


@inline
def _measure(work: Array, i: int, change: float, p: float, variance: float) -> None:
    """Record a change to the probability p, before any inflation."""
    relative = abs(change) / (p + 1e-300)
    work[_CHI_SQUARED, i] += relative * abs(change) * variance
    work[_CHANGE, i] = max(work[_CHANGE, i], relative)


@inline
def _binary(work: Array, i: int, score: float, move: float, anchor: float, floor: float) -> float:
    """The change of one binary probability, which is measured on the less likely side."""
    p, v = logistic(-abs(score)), logistic(-abs(anchor))
    change = v * (1.0 - v) * move if v > floor else 0.0
    _measure(work, i, change, p, 1.0 / (1.0 - p))
    return change


class Independent(NamedTuple):
    """A binary loss for each score."""

    def _to_changes(
        form, scores: Array, intercepts: Array, labels: Array, floor: float, work: Array,
        slopes: Array,
    ) -> None:  # fmt: skip
        at = ANCHOR if len(intercepts) > ANCHOR else POINT
        for k in range(scores.shape[1]):
            point, move, anchor = scores[POINT, k], scores[DIRECTION, k], scores[at, k]
            here, shift, there = intercepts[POINT, k], intercepts[DIRECTION, k], intercepts[at, k]
            for i in range(_u(len(labels))):
                change = _binary(
                    work, i, point[i] + here, move[i] + shift, anchor[i] + there, floor
                )
                move[i] = work[WEIGHT, i] * change
            slopes[k] += row_sum(scores[DIRECTION], k, len(labels))


@inner
def _to_probabilities(scores: Array, intercept: Array, size: int, total: Array) -> None:
    exponentiate(scores, intercept, size, total)
    for i in range(_u(size)):
        total[i] = 0.0
    for k in range(len(scores)):
        for i in range(_u(size)):
            total[i] += scores[k, i]
    for k in range(len(scores)):
        for i in range(_u(size)):
            scores[k, i] /= total[i]


class Coupled(NamedTuple):
    """Softmax."""

    def _to_changes(
        form, scores: Array, intercepts: Array, labels: Array, floor: float, work: Array,
        slopes: Array,
    ) -> None:  # fmt: skip
        at, size = ANCHOR if len(intercepts) > ANCHOR else POINT, _u(len(labels))
        for each in range(POINT, at + 1, ANCHOR):
            _to_probabilities(scores[each], intercepts[each], len(labels), work[_A])
        p, moves, v = scores[POINT], scores[DIRECTION], scores[at]
        greatest, origin, mean = work[_A], work[_B], work[_C]
        for i in range(size):
            greatest[i] = mean[i] = 0.0
        # Moves are taken relative to the likeliest class's, or s - v's would cancel for that class.
        for k in range(len(moves)):
            shift = intercepts[DIRECTION, k]
            for i in range(size):
                moves[k, i] += shift
                origin[i] = moves[k, i] if v[k, i] > greatest[i] else origin[i]
                greatest[i] = max(greatest[i], v[k, i])
        for k in range(len(moves)):
            for i in range(size):
                mean[i] += v[k, i] * (moves[k, i] - origin[i]) if v[k, i] > floor else 0.0
        for k in range(len(moves)):
            for i in range(size):
                change = v[k, i] * ((moves[k, i] - origin[i]) - mean[i]) if v[k, i] > floor else 0.0
                _measure(work, i, change, p[k, i], 1.0)
                moves[k, i] = work[WEIGHT, i] * change
            slopes[k] += row_sum(moves, k, len(labels))


class TwoCuts(NamedTuple):
    """Ordinal: a binary loss at each of the two cuts beside a row's class, where it exists."""

    def _to_changes(
        form, scores: Array, intercepts: Array, labels: Array, floor: float, work: Array,
        slopes: Array,
    ) -> None:  # fmt: skip
        at, size = ANCHOR if len(intercepts) > ANCHOR else POINT, _u(labels.size)
        point, move, anchor, total = work[_A], work[_B], work[_C], work[_D]
        last = intercepts.shape[1] - 1
        for i in range(size):
            total[i] = 0.0
        for below in range(2):
            for i in range(size):
                cut = min(max(labels[i] - below, 0), last)
                point[i] = scores[POINT, 0, i] + intercepts[POINT, cut]
                anchor[i] = scores[at, 0, i] + intercepts[at, cut]
                moved = scores[DIRECTION, 0, i] + intercepts[DIRECTION, cut]
                move[i] = moved if cut == labels[i] - below else 0.0
            for i in range(size):
                move[i] = work[WEIGHT, i] * _binary(work, i, point[i], move[i], anchor[i], floor)
            for i in range(size):
                total[i] += move[i]
                slopes[min(max(labels[i] - below, 0), last)] += move[i]
        for i in range(size):
            scores[DIRECTION, 0, i] = total[i]


@inner
def _score(
    X: Any, offset: Array, start: int, stop: int, coef: Array, out: Array, spare: Array
) -> None:
    for k in range(len(out)):
        fill(out[k], offset, start, stop, 0.0)
    add_scores(X, start, stop, coef, out, spare)


@parallel_kernel
def multiply(
    block: int, n_blocks: int, X: Any, form: Any, loss: Any, labels: Array, weights: Array,
    offset: Array, inflation: Array, start: int, stop: int, coefs: Array, intercepts: Array,
    floor: float, with_gradient: bool, scratch: Array, sums: Array,
) -> None:  # fmt: skip
    """The Hessian times the direction; plus the gradient of `loss`, if `with_gradient`.

    A probability below `floor` has no curvature. Within GUARD unused values at either end,
    sums[block] holds two measures, then the product's entries for the intercepts and for the
    coefficients. The measures are the weighted sum of d**2 / p, and the greatest |d| / p.
    """
    own, room, tile = sums[block, GUARD:], scratch[block], scratch.shape[2]
    slopes, work = own[N_MEASURES:], room[-WORK_ROWS:]
    product = array_at(signed(slopes[intercepts.shape[1] :].ctypes.data), coefs[0].shape, sums)
    shape = len(coefs), (len(room) - WORK_ROWS) // len(coefs), tile
    scores, (first, last) = (
        array_at(signed(room.ctypes.data), shape, room),
        share(start, stop, block, n_blocks),
    )
    chi_squared, change = own[0], own[1]
    for low in range(first, last, tile):
        high = min(low + tile, last)
        for k in range(len(coefs)):
            _score(
                X,
                offset[:0] if k == DIRECTION else offset,
                low,
                high,
                coefs[k],
                scores[k],
                work[_A],
            )
        fill(work[WEIGHT], weights, low, high, 1.0)
        fill(work[_INFLATION], inflation, low, high, 1.0)
        for i in range(_u(high - low)):
            work[_CHI_SQUARED, i] = work[_CHANGE, i] = 0.0
        _to_changes(form, scores, intercepts, labels[low:high], floor, work, slopes)
        for i in range(_u(high - low)):
            if work[WEIGHT, i] > 0:
                chi_squared += work[WEIGHT, i] * work[_INFLATION, i] * work[_CHI_SQUARED, i]
                change = max(change, work[_INFLATION, i] * work[_CHANGE, i])
        if with_gradient:
            _score(X, offset, low, high, coefs[POINT], scores[POINT], work[_A])
            residuals(
                loss, scores[POINT], intercepts[POINT], labels[low:high], work, slopes, signed(0)
            )
            for k in range(shape[1]):
                for i in range(_u(high - low)):
                    scores[DIRECTION, k, i] += scores[POINT, k, i]
        add_gradient(X, low, high, scores[DIRECTION], product, work[_A])
    own[0], own[1] = chi_squared, change
