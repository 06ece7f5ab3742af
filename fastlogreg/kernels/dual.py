"""Coordinate ascent on the dual of an L2 fit.

Each row has its own estimate of its residuals, and the coefficients are -C X'(weight * residuals).
A step moves one row's estimate towards what the coefficients give, and them to match.
"""

from typing import Any

import numpy as np

from fastlogreg.kernels.elementary import exp_nonpositive, logistic
from fastlogreg.kernels.jit import Array, inline, inner, share, signed
from fastlogreg.kernels.losses import target_of
from fastlogreg.kernels.parallel import parallel_kernel
from fastlogreg.kernels.raw import array_at, prefetch
from fastlogreg.kernels.storage import (
    add_gradient,
    add_row,
    add_scores,
    lead_to,
    row_dot,
    squared_length,
)

# The rows of a block's state, each of one value a class. The last starts with the gain.
INTERCEPT, _SCORE, _SPARE, _BOUND, NOTES = range(5)
_u = np.uintp


@inline
def _following(run: int, stride: int, n_runs: int) -> int:
    return run + stride - (n_runs if run + stride >= n_runs else 0)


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


@inline
def _ascend_row(
    n_scores: int, X: Any, i: int, lead: int, labels: Array, first_class: int, coupled: bool,
    rate: float, offset: float, bias: float, dual: Array, coef: Array, state: Array,
) -> float:  # fmt: skip
    """One step, where `rate` is C times the row's weight. Returns its gain, for a weight of 1."""
    intercept, scores, bounds = state[INTERCEPT], state[_SCORE, :n_scores], state[_BOUND]
    column = array_at(signed(scores.ctypes.data), (n_scores, 1), scores)
    for k in range(_u(n_scores)):
        scores[k] = intercept[k] + offset
    if n_scores == 1:
        scores[0] += row_dot(X, i, coef, lead)
    else:
        add_scores(X, i, i + 1, coef, column, state[_SPARE])
    if dual[_u(n_scores)] == 0:
        dual[_u(n_scores)] = squared_length(X, i)
    reach, most, gain = rate * (dual[_u(n_scores)] + bias), 0.0, 0.0
    _to_probabilities(scores, coupled and n_scores > 1)
    for k in range(n_scores):  # the most curvature between the old probability and the new
        new, old = scores[k], dual[k] + target_of(labels, _u(i), first_class + k)
        middle = min(max(0.5, min(new, old)), max(new, old))
        scores[k], bounds[k] = new - old, middle * (1 - middle) + 1e-200
        most = max(most, 2 * bounds[k])
    for k in range(n_scores):
        change = scores[k] / (1 + reach * (most if coupled else bounds[k]))
        gain += change * scores[k] / (2 * bounds[k])
        dual[k] += change
        scores[k] = -rate * change
        intercept[k] += bias * scores[k]
    if n_scores == 1:
        add_row(X, i, scores[0], coef)
    else:
        add_gradient(X, i, i + 1, column, coef, state[_SPARE])
    return gain


@inner
def _ascend_runs(
    X: Any, first_class: int, coupled: bool, labels: Array, weights: Array, offset: Array,
    C: float, bias: float, length: int, run: int, stride: int, count: int,
    duals: Array, coef: Array, state: Array,
) -> None:  # fmt: skip
    n_runs, gain = -(-len(labels) // length), 0.0
    run %= n_runs
    for _ in range(count):
        first, run = run * length, _following(run, stride, n_runs)
        later = _following(run, stride, n_runs) * length
        prefetch(signed(labels.ctypes.data) + later * labels.strides[0])
        prefetch(signed(duals.ctypes.data) + later * duals.strides[0])
        lead = lead_to(X, first, run * length, later)
        for i in range(first, min(first + length, len(labels))):
            weight = weights[_u(i)] if weights.size else 1.0
            row = (
                X, i, lead, labels, first_class, coupled, C * weight,
                offset[_u(i)] if offset.size else 0.0, bias, duals[_u(i)], coef, state,
            )  # fmt: skip
            if weight > 0 and coef.shape[1] == 1:  # a constant takes the loops over classes away
                gain += weight * _ascend_row(signed(1), *row)
            elif weight > 0:
                gain += weight * _ascend_row(coef.shape[1], *row)
    state[NOTES, 0] += gain


@parallel_kernel
def ascend(
    block: int, n_blocks: int, X: Any, first_class: int, coupled: bool, labels: Array,
    weights: Array, offset: Array, C: float, bias: float, length: int, origin: int, stride: int,
    start: int, stop: int, duals: Array, coefs: Array, states: Array,
) -> None:  # fmt: skip
    """Steps `start` to `stop` of an epoch. Step t is on run (origin + t * stride) of `length` rows.

    `duals` has each row's residuals, and then its squared length, or 0 if that is not yet known.
    Each block works on its own copy of the coefficients, as if every block made the same changes;
    the mean of the copies is then safe. The intercepts act as a column of squared value `bias`.
    """
    first, last = share(start, stop, block, n_blocks)
    _ascend_runs(
        X, first_class, coupled, labels, weights, offset, C * n_blocks, bias, length,
        origin + first * stride, stride, last - first, duals, coefs[block], states[block],
    )  # fmt: skip
