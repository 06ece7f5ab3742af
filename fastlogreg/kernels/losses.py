"""The losses on a tile of scores, and the links that turn scores into predictions.

`work` is (WORK_ROWS, tile) scratch space, whose row WEIGHT holds the tile's row weights.
`labels` has one of the forms of `fastlogreg.response`. Tests of its `ndim` are settled when a
kernel is compiled, so hard labels pay nothing for the other forms.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlogreg.kernels.elementary import (
    exp_nonpositive,
    log1p_nonnegative,
    logistic,
    row_sum,
    softplus_and_slope,
)
from fastlogreg.kernels.jit import Array, by_type, inline, inner, signed
from fastlogreg.kernels.raw import prefetch

WEIGHT, _LOSS, _A, _B, _C = range(5)
WORK_ROWS = 5
_BURST = 32  # cache lines: about as many as a core can have on order
_u = np.uintp


@by_type
def residuals(  # type: ignore[empty-body]
    loss: Any,
    scores: Array,
    intercept: Array,
    labels: Array,
    work: Array,
    slopes: Array,
    ahead: int,
) -> float:
    """Return the tile's weighted loss, and overwrite its scores with their derivatives.

    The scores lack the intercepts, whose derivatives are added to `slopes`.
    A loss that would leave memory idle may fetch from the address `ahead`.
    """


@inline
def target_of(labels: Array, i: Any, k: int) -> float:
    """Row i's share of class or label k."""
    if labels.ndim == 1:
        return 1.0 if labels[i] == k else 0.0
    return np.float64(labels[i, k])


@inline
def _find_largest(scores: Array, intercept: Array, size: int, largest: Array) -> None:
    for i in range(_u(size)):
        largest[i] = -np.inf
    for k in range(intercept.size):
        shift = intercept[k]
        for i in range(_u(size)):
            score = scores[k, i] + shift
            largest[i] = score if score > largest[i] else largest[i]


@inner
def exponentiate(scores: Array, intercept: Array, size: int, largest: Array) -> None:
    """Replace the scores by exp(score + intercept - largest), noting each row's largest."""
    _find_largest(scores, intercept, size, largest)
    for k in range(intercept.size):
        shift = intercept[k]
        for i in range(_u(size)):
            scores[k, i] = exp_nonpositive(scores[k, i] + shift - largest[i])


@inner
def _fetch(address: int) -> None:
    for line in range(_BURST if address else 0):
        prefetch(address + 64 * line)


class Binary(NamedTuple):
    """The log loss of each row of scores, the k-th for class `first` + k against the rest.

    With a matrix of labels, the scores are those of its last columns. With u the score signed
    towards the side that has the lesser share m of the row, the loss is log(1 + exp(u)) - m u.
    """

    first: int

    def residuals(
        loss,
        scores: Array,
        intercept: Array,
        labels: Array,
        work: Array,
        slopes: Array,
        ahead: int,
    ) -> float:
        total, size = 0.0, len(labels)
        for k in range(intercept.size):
            positive, shift = np.int32(loss.first + k), intercept[k]
            # Two short loops overlap their iterations better than one long one.
            for i in range(_u(size)):
                work[_A, i] = exp_nonpositive(-abs(scores[k, i] + shift))
            _fetch(ahead if k == 0 else 0)
            if labels.ndim == 2:
                column = _u(labels.shape[1] - intercept.size + k)
                for i in range(_u(size)):
                    work[_B, i] = labels[i, column]
            for i in range(_u(size)):
                if labels.ndim == 2:
                    sign = -1.0 if work[_B, i] > 0.5 else 1.0
                else:
                    sign = -1.0 if labels[i] == positive else 1.0
                against, weight = sign * (scores[k, i] + shift), work[WEIGHT, i]
                value, slope = softplus_and_slope(against, work[_A, i])
                if labels.ndim == 2:
                    lesser = min(work[_B, i], 1.0 - work[_B, i])
                    value, slope = value - lesser * against, slope - lesser
                work[_LOSS, i], scores[k, i] = weight * value, sign * weight * slope
            _fetch(ahead + 64 * _BURST if k == 0 else 0)
            total += row_sum(work, _LOSS, size)
            slopes[k] += row_sum(scores, k, size)
        return total


class Rivals(NamedTuple):
    """The binary loss of several models at once, each with a row of scores.

    There are twice as many intercepts, so that the second half of `slopes` can take their losses.
    """

    n_models: int

    def residuals(
        loss,
        scores: Array,
        intercept: Array,
        labels: Array,
        work: Array,
        slopes: Array,
        ahead: int,
    ) -> float:
        for k in range(loss.n_models):
            slopes[loss.n_models + k] += residuals(
                Binary(signed(1)), scores[k:], intercept[k : k + 1], labels, work, slopes[k:], ahead
            )
        return 0.0


@inner
def _soft_cross_entropy(
    scores: Array, intercept: Array, targets: Array, work: Array, slopes: Array
) -> float:
    """Softmax's `residuals` for soft labels t, with each row's likeliest class kept apart.

    With d the scores' distances below the largest, and sum(exp(-d)) = 1 + e, the loss is
    t'd + log(1 + e), in which nothing cancels.
    """
    size = len(targets)
    excess, n_tied, largest, losses = work[_A], work[_B], work[_C], work[_LOSS]
    _find_largest(scores, intercept, size, largest)
    for i in range(_u(size)):
        excess[i], n_tied[i], losses[i] = 0.0, -1.0, 0.0
    for k in range(intercept.size):
        shift = intercept[k]
        for i in range(_u(size)):
            losses[i] += targets[i, k] * (largest[i] - (scores[k, i] + shift))
        for i in range(_u(size)):
            power = exp_nonpositive(scores[k, i] + shift - largest[i])
            scores[k, i] = power
            excess[i] += 0.0 if power == 1.0 else power
            n_tied[i] += 1.0 if power == 1.0 else 0.0
    for i in range(_u(size)):
        excess[i] += n_tied[i]
        losses[i] = work[WEIGHT, i] * (losses[i] + log1p_nonnegative(excess[i]))
        work[_C, i] = work[WEIGHT, i] / (1.0 + excess[i])
    for k in range(intercept.size):
        for i in range(_u(size)):
            share = targets[i, k]
            scores[k, i] = work[_C, i] * (scores[k, i] - share - share * excess[i])
        slopes[k] += row_sum(scores, k, size)
    return row_sum(work, _LOSS, size)


class Softmax(NamedTuple):
    """The cross-entropy, with the true class kept apart so that near-certain rows stay accurate."""

    n_classes: int

    def residuals(
        loss,
        scores: Array,
        intercept: Array,
        labels: Array,
        work: Array,
        slopes: Array,
        ahead: int,
    ) -> float:
        if labels.ndim == 2:
            return _soft_cross_entropy(scores, intercept, labels, work, slopes)
        size = labels.size
        own, others, largest, losses = work[_A], work[_B], work[_C], work[_LOSS]
        for i in range(_u(size)):
            losses[i] = scores[_u(labels[i]), i] + intercept[_u(labels[i])]
        exponentiate(scores, intercept, size, largest)
        for i in range(_u(size)):
            own[i] = scores[_u(labels[i]), i]
            scores[_u(labels[i]), i] = others[i] = 0.0
        for k in range(intercept.size):
            for i in range(_u(size)):
                others[i] += scores[k, i]
        for i in range(_u(size)):
            excess = abs(others[i] + (own[i] - 1.0))
            losses[i] = work[WEIGHT, i] * (largest[i] - losses[i] + log1p_nonnegative(excess))
        for i in range(_u(size)):
            own[i] = work[WEIGHT, i] / (own[i] + others[i])
        for i in range(_u(size)):
            scores[_u(labels[i]), i] = -others[i]
        for k in range(intercept.size):
            for i in range(_u(size)):
                scores[k, i] *= own[i]
            slopes[k] += row_sum(scores, k, size)
        return row_sum(work, _LOSS, size)


class Ordinal(NamedTuple):
    """Proportional odds, with logit P(y > k) = score + intercept[k].

    A row's loss is a binary loss at each of its two cuts, plus a term in the distance between
    them. That term needs no row, so `fastlogreg.losses` adds it.
    """

    n_cuts: int

    def residuals(
        loss,
        scores: Array,
        intercept: Array,
        labels: Array,
        work: Array,
        slopes: Array,
        ahead: int,
    ) -> float:
        size = labels.size
        above, below = work[_A], work[_B]
        for i in range(_u(size)):
            above[i] = scores[0, i] + intercept[min(labels[i], loss.n_cuts - 1)]
            below[i] = -scores[0, i] - intercept[max(labels[i] - 1, 0)]
        for i in range(_u(size)):
            weight = work[WEIGHT, i] if labels[i] < loss.n_cuts else 0.0
            value, slope = softplus_and_slope(above[i], exp_nonpositive(-abs(above[i])))
            work[_LOSS, i], above[i] = weight * value, weight * slope
        total = row_sum(work, _LOSS, size)
        for i in range(_u(size)):
            weight = work[WEIGHT, i] if labels[i] > 0 else 0.0
            value, slope = softplus_and_slope(below[i], exp_nonpositive(-abs(below[i])))
            work[_LOSS, i], below[i] = weight * value, weight * slope
        for i in range(_u(size)):
            scores[0, i] = above[i] - below[i]
            slopes[min(labels[i], loss.n_cuts - 1)] += above[i]
            slopes[max(labels[i] - 1, 0)] -= below[i]
        return total + row_sum(work, _LOSS, size)


class Quadratic(NamedTuple):
    """Half the squared score, whose gradient is X'WX times the coefficients. It has no value."""

    n_scores: int

    def residuals(
        loss,
        scores: Array,
        intercept: Array,
        labels: Array,
        work: Array,
        slopes: Array,
        ahead: int,
    ) -> float:
        for k in range(intercept.size):
            for i in range(_u(len(labels))):
                scores[k, i] = work[WEIGHT, i] * (scores[k, i] + intercept[k])
            slopes[k] += row_sum(scores, k, len(labels))
        return 0.0


# The score itself; its logistic; that and its complement, as two rows; their product; softmax.
SCORE, PROBABILITY, BOTH, VARIANCE, SOFTMAX = range(5)


@inner
def link(
    kind: int, scores: Array, intercept: Array, size: int, work: Array, out: Array, start: int
) -> None:
    """Write a tile's predictions, class by class, into the columns of `out` from `start`."""
    if kind == SOFTMAX:
        totals = work[_A]
        exponentiate(scores, intercept, size, work[_B])
        for i in range(_u(size)):
            totals[i] = 0.0
        for k in range(intercept.size):
            for i in range(_u(size)):
                totals[i] += scores[k, i]
    for k in range(out.shape[0]):
        target = out[k, start : start + size]
        row = 0 if kind == BOTH else k
        score, shift = scores[row], intercept[row]
        if kind == SCORE:
            for i in range(_u(size)):
                target[i] = score[i] + shift
        elif kind == SOFTMAX:
            for i in range(_u(size)):
                target[i] = score[i] / work[_A, i]
        else:
            sign = -1.0 if kind == BOTH and k == 0 else 1.0
            for i in range(_u(size)):
                z = score[i] + shift
                p = logistic(-abs(z) if kind == VARIANCE else sign * z)
                target[i] = p * (1.0 - p) if kind == VARIANCE else p
