"""The product of the loss's Hessian and a vector, in one pass, with no matrix formed.

A move s of a row's scores changes its probabilities p, to first order, into q = p (1 + t). For a
binary score t = (1 - p) s, and under softmax t = s - p's. The product is X' (weight * (q - p)).
In a sample, the row's own weight is smaller by its inflation, and so t is larger by that factor.

The pass also measures how far q is from p, which is what `solvers.certificate` needs.
"""

from typing import Any

import numpy as np

from fastlogreg.kernels.elementary import logistic, row_sum
from fastlogreg.kernels.jit import Array, inline, inner, share, signed
from fastlogreg.kernels.losses import ORDINAL, SOFTMAX, exponentiate
from fastlogreg.kernels.parallel import parallel_kernel
from fastlogreg.kernels.passes import GUARD, fill
from fastlogreg.kernels.raw import array_at
from fastlogreg.kernels.storage import add_gradient, add_scores

# The rows of `work`. The last two are each row's part of the two measures.
_WEIGHT, _INFLATION, _A, _B, _C, _CHI_SQUARED, _CHANGE = range(7)
WORK_ROWS, N_MEASURES = 7, 2
_u = np.uintp


@inline
def _measure(work: Array, i: int, change: float, size: float) -> None:
    """Record a probability's relative change and its chi-squared, before any inflation."""
    work[_CHI_SQUARED, i] += size
    work[_CHANGE, i] = max(work[_CHANGE, i], abs(change))


@inline
def _binary(work: Array, i: int, score: float, move: float, floor: float) -> float:
    """The change of one binary probability."""
    smaller = logistic(-abs(score))
    change = (1.0 - smaller) * move if smaller > floor else 0.0
    _measure(work, i, change, smaller * change * move)
    return smaller * change


@inner
def _independent(
    scores: Array, moves: Array, intercepts: Array, labels: Array, floor: float,
    with_gradient: bool, work: Array, slopes: Array,
) -> None:  # fmt: skip
    for k in range(len(scores)):
        positive = np.int32(k if len(scores) > 1 else 1)
        intercept, shift = intercepts[0, k], intercepts[1, k]
        for i in range(_u(labels.size)):
            moves[k, i] = _binary(work, i, scores[k, i] + intercept, moves[k, i] + shift, floor)
        for i in range(_u(labels.size if with_gradient else 0)):
            sign = -1.0 if labels[i] == positive else 1.0
            moves[k, i] += sign * logistic(sign * (scores[k, i] + intercept))
        for i in range(_u(labels.size)):
            moves[k, i] *= work[_WEIGHT, i]
        slopes[k] += row_sum(moves, k, labels.size)


@inner
def _softmax(
    scores: Array, moves: Array, intercepts: Array, labels: Array, floor: float,
    with_gradient: bool, work: Array, slopes: Array,
) -> None:  # fmt: skip
    size, total, origin, mean = _u(labels.size), work[_A], work[_B], work[_C]
    exponentiate(scores, intercepts[0], labels.size, total)
    for i in range(size):
        total[i] = origin[i] = mean[i] = 0.0
    # Moves are taken relative to the likeliest class's, or s - p's would cancel for that class.
    for k in range(len(scores)):
        for i in range(size):
            moves[k, i] += intercepts[1, k]
            origin[i] = moves[k, i] if scores[k, i] == 1.0 else origin[i]
            scores[k, i] = scores[k, i] if scores[k, i] > floor else 0.0
            total[i] += scores[k, i]
    for i in range(size):
        total[i] = 1.0 / total[i]
    for k in range(len(scores)):
        for i in range(size):
            scores[k, i] *= total[i]
            mean[i] += scores[k, i] * (moves[k, i] - origin[i])
    for k in range(len(scores)):
        for i in range(size):
            p = scores[k, i]
            change = (moves[k, i] - origin[i]) - mean[i] if p > 0 else 0.0
            _measure(work, i, change, p * change * change)
            moves[k, i] = p * change
    for k in range(len(scores) if with_gradient else 0):
        for i in range(size):
            other = 0.0 if labels[i] == k else scores[k, i]
            moves[k, i] += other
            moves[_u(labels[i]), i] -= other
    for k in range(len(scores)):
        for i in range(size):
            moves[k, i] *= work[_WEIGHT, i]
        slopes[k] += row_sum(moves, k, labels.size)


@inner
def _ordinal(
    scores: Array, moves: Array, intercepts: Array, labels: Array, floor: float,
    with_gradient: bool, work: Array, slopes: Array,
) -> None:  # fmt: skip
    """Two binary losses a row, at the cuts above and below its class. One at an end has one."""
    size, last = _u(labels.size), intercepts.shape[1] - 1
    score, move, total = work[_A], work[_B], work[_C]
    for i in range(size):
        total[i] = 0.0
    for side in range(2):
        sign = -1.0 if side else 1.0
        for i in range(size):
            cut = min(max(labels[i] - side, 0), last)
            score[i], move[i] = scores[0, i] + intercepts[0, cut], moves[0, i] + intercepts[1, cut]
            if cut != labels[i] - side:
                score[i] = move[i] = 0.0
        for i in range(size):
            move[i] = _binary(work, i, score[i], move[i], floor)
        for i in range(size if with_gradient else _u(0)):
            move[i] += sign * logistic(sign * score[i])
        for i in range(size):
            if 0 <= labels[i] - side <= last:
                total[i] += work[_WEIGHT, i] * move[i]
                slopes[labels[i] - side] += work[_WEIGHT, i] * move[i]
    for i in range(size):
        moves[0, i] = total[i]


@inner
def _multiply_rows(
    X: Any, kind: int, labels: Array, weights: Array, offset: Array, inflation: Array,
    first: int, last: int, coefs: Array, intercepts: Array, floor: float,
    with_gradient: bool, scratch: Array, gradient: Array, sums: Array,
) -> None:  # fmt: skip
    n_scores, tile = (len(scratch) - WORK_ROWS) // 2, scratch.shape[1]
    scores, moves, work = scratch[:n_scores], scratch[n_scores:-WORK_ROWS], scratch[-WORK_ROWS:]
    chi_squared, change = sums[0], sums[1]
    for start in range(first, last, tile):
        stop = min(start + tile, last)
        for k in range(n_scores):
            fill(scores[k], offset, start, stop, 0.0)
            fill(moves[k], offset[:0], start, stop, 0.0)
        add_scores(X, start, stop, coefs[0], scores, work[_A])
        add_scores(X, start, stop, coefs[1], moves, work[_A])
        fill(work[_WEIGHT], weights, start, stop, 1.0)
        fill(work[_INFLATION], inflation, start, stop, 1.0)
        for i in range(_u(stop - start)):
            work[_CHI_SQUARED, i] = work[_CHANGE, i] = 0.0
        arguments = scores, moves, intercepts, labels[start:stop], floor, with_gradient, work
        if kind == SOFTMAX:
            _softmax(*arguments, sums[N_MEASURES:])
        elif kind == ORDINAL:
            _ordinal(*arguments, sums[N_MEASURES:])
        else:
            _independent(*arguments, sums[N_MEASURES:])
        for i in range(_u(stop - start)):
            if work[_WEIGHT, i] > 0:
                chi_squared += work[_WEIGHT, i] * work[_INFLATION, i] * work[_CHI_SQUARED, i]
                change = max(change, work[_INFLATION, i] * work[_CHANGE, i])
        add_gradient(X, start, stop, moves, gradient, work[_A])
    sums[0], sums[1] = chi_squared, change


@parallel_kernel
def multiply(
    block: int, n_blocks: int, X: Any, kind: int, labels: Array, weights: Array, offset: Array,
    inflation: Array, start: int, stop: int, coefs: Array, intercepts: Array, floor: float,
    with_gradient: bool, scratch: Array, sums: Array,
) -> None:  # fmt: skip
    """The Hessian at (coefs[0], intercepts[0]) times (coefs[1], intercepts[1]).

    If `with_gradient`, the gradient is added. A probability below `floor` is left unchanged.
    Within GUARD unused values at either end, sums[block] holds two measures, then the product's
    entries for the intercepts and for the coefficients. The measures are the weighted sum of
    (q - p)**2 / p and the greatest |t|.
    """
    own = sums[block, GUARD:]
    address = signed(own[N_MEASURES + intercepts.shape[1] :].ctypes.data)
    first, last = share(start, stop, block, n_blocks)
    _multiply_rows(
        X, kind, labels, weights, offset, inflation, first, last, coefs, intercepts, floor,
        with_gradient, scratch[block], array_at(address, coefs[0].shape, sums), own,
    )  # fmt: skip
