"""Coordinate ascent on the dual of an L2 fit to sparse rows.

Each row has its own estimate of its residuals, and the coefficients are -C X'(weight * residuals).
A step moves one row's estimate towards what the coefficients give, and them to match.
"""

from typing import Any

import numpy as np
from numba import prange

from fastlogreg.kernels.elementary import exp_nonpositive, logistic
from fastlogreg.kernels.jit import Array, inline, inner, parallel_kernel, share, signed
from fastlogreg.kernels.lasso import dot
from fastlogreg.kernels.raw import array_at, prefetch
from fastlogreg.kernels.storage import add_gradient, add_scores, sparse_dot

# The rows of a block's state, each of one value a class. The last has the gain, then the longest
# row's squared length.
INTERCEPT, _SCORE, _SPARE, _BOUND, NOTES = range(5)
_u = np.uintp


@inline
def _following(row: int, stride: int, n_rows: int) -> int:
    return row + stride - (n_rows if row + stride >= n_rows else 0)


@inline
def _to_probabilities(scores: Array, coupled: bool) -> None:
    if not coupled:
        for k in range(_u(scores.size)):
            scores[k] = logistic(scores[k])
        return
    largest, total = -np.inf, 0.0
    for k in range(_u(scores.size)):
        largest = max(largest, scores[k])
    for k in range(_u(scores.size)):
        scores[k] = exp_nonpositive(scores[k] - largest)
    for k in range(_u(scores.size)):
        total += scores[k]
    for k in range(_u(scores.size)):
        scores[k] /= total


@inner
def _ascend_rows(
    X: Any, first_class: int, coupled: bool, labels: Array, weights: Array, offset: Array,
    C: float, bias: float, row: int, stride: int, count: int, duals: Array, coef: Array,
    state: Array,
) -> None:  # fmt: skip
    n_rows, n_scores = duals.shape
    intercept, scores, bounds = state[INTERCEPT], state[_SCORE, :n_scores], state[_BOUND]
    column = array_at(signed(scores.ctypes.data), (n_scores, 1), scores)
    gain, longest, soon = 0.0, 0.0, _following(row, stride, n_rows)
    later = _following(soon, stride, n_rows)
    for _ in range(count):
        i, row, soon, later = row, soon, later, _following(later, stride, n_rows)
        prefetch(signed(X.indptr.ctypes.data) + later * X.indptr.itemsize)
        prefetch(signed(labels.ctypes.data) + soon * labels.itemsize)
        prefetch(signed(duals.ctypes.data) + soon * duals.strides[0])
        weight, label = weights[_u(i)] if weights.size else 1.0, labels[_u(i)] - first_class
        if weight == 0:
            continue
        for k in range(_u(n_scores)):
            scores[k] = intercept[k] + (offset[_u(i)] if offset.size else 0.0)
        if n_scores == 1:
            scores[0] += sparse_dot(X, i, coef, signed(X.indptr[soon]) - signed(X.indptr[i]))
        else:
            add_scores(X, i, i + 1, coef, column, state[_SPARE])
        values = X.data[signed(X.indptr[i]) : signed(X.indptr[i + 1])]
        length = dot(values, values)
        longest, reach = max(longest, length), C * weight * (length + bias)
        _to_probabilities(scores, coupled)
        # The most curvature that the loss has between the old probability and the new.
        most = 0.0
        for k in range(n_scores):
            new, old = scores[k], duals[_u(i), k] + (k == label)
            middle = min(max(0.5, min(new, old)), max(new, old))
            scores[k], bounds[k] = new - old, middle * (1 - middle) + 1e-200
            most = max(most, 2 * bounds[k])
        for k in range(n_scores):
            change = scores[k] / (1 + reach * (most if coupled else bounds[k]))
            gain += weight * change * scores[k] / (2 * bounds[k])
            duals[_u(i), k] += change
            scores[k] = -C * weight * change
            intercept[k] += bias * scores[k]
        add_gradient(X, i, i + 1, column, coef, state[_SPARE])
    state[NOTES, 0] += gain
    state[NOTES, 1] = max(state[NOTES, 1], longest)


@parallel_kernel
def ascend(
    n_blocks: int, X: Any, first_class: int, coupled: bool, labels: Array, weights: Array,
    offset: Array, C: float, bias: float, origin: int, stride: int, start: int, stop: int,
    duals: Array, coefs: Array, states: Array,
) -> None:  # fmt: skip
    """Steps `start` to `stop` of an epoch, in which step t is on row (origin + t * stride) % rows.

    Each block works on its own copy of the coefficients, as if every block made the same changes.
    The mean of the copies is then safe. The intercepts act as a column of squared value `bias`.
    """
    for block in prange(n_blocks):
        first, last = share(start, stop, signed(block), n_blocks)
        _ascend_rows(
            X, first_class, coupled, labels, weights, offset, C * n_blocks, bias,
            (origin + first * stride) % labels.size, stride, last - first, duals, coefs[block],
            states[block],
        )  # fmt: skip
