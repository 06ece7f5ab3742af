"""The passes over rows: each thread takes a block, a cache-sized tile at a time.

`scratch[block]` is (scores + WORK_ROWS, tile), with the tile at least as long as the scores are
many. Every output has a slot for each block, which the caller sums.
"""

from typing import Any

import numpy as np

from fastlogreg.kernels.elementary import logistic, row_sum
from fastlogreg.kernels.jit import Array, inner, kernel, share, signed
from fastlogreg.kernels.losses import WEIGHT, WORK_ROWS, Binary, link, residuals
from fastlogreg.kernels.parallel import parallel_kernel
from fastlogreg.kernels.raw import array_at
from fastlogreg.kernels.storage import (
    add_distances,
    add_gradient,
    add_moments,
    add_scores,
    upcoming,
)

GUARD = 16  # values around a block's sums: threads that share a cache line take turns at it
_STRIPES = 20  # a block: enough to share any fold evenly
_u = np.uintp


@inner
def fill(target: Array, values: Array, start: int, stop: int, default: float) -> None:
    """Copy values[start:stop], or the default if there are none."""
    if values.size:
        part = values[start:stop]
        for i in range(_u(stop - start)):
            target[i] = part[i]
    else:
        for i in range(_u(stop - start)):
            target[i] = default


@inner
def _score_tile(X: Any, offset: Array, start: int, stop: int, coef: Array, scratch: Array) -> None:
    n_scores = scratch.shape[0] - WORK_ROWS
    for k in range(n_scores):
        fill(scratch[k], offset, start, stop, 0.0)
    add_scores(X, start, stop, coef, scratch[:n_scores], scratch[-1])


@inner
def _evaluate_rows(
    X: Any, loss: Any, labels: Array, weights: Array, offset: Array, skip: bool,
    first: int, last: int, coef: Array, intercept: Array,
    scratch: Array, gradient: Array, slopes: Array,
) -> float:  # fmt: skip
    scores, work = scratch[:-WORK_ROWS], scratch[-WORK_ROWS:]
    total, tile = 0.0, scratch.shape[1]
    for start in range(first, last, tile):
        stop = min(start + tile, last)
        fill(work[WEIGHT], weights, start, stop, 1.0)
        if skip and row_sum(work, WEIGHT, stop - start) == 0:
            continue
        _score_tile(X, offset, start, stop, coef, scratch)
        ahead = upcoming(X, start, stop, 2)
        total += residuals(loss, scores, intercept, labels[start:stop], work, slopes, ahead)
        add_gradient(X, start, stop, scores, gradient, work[-1])
    return total


@parallel_kernel
def evaluate(
    block: int, n_blocks: int, X: Any, loss: Any, labels: Array, weights: Array, offset: Array,
    skip: bool, start: int, stop: int, coef: Array, intercept: Array, scratch: Array, sums: Array,
) -> None:  # fmt: skip
    """Loss and gradient in one read; sums[block] is GUARD unused values, the loss, the slopes of
    the intercepts and of the coefficients, and GUARD more.

    With `skip`, tiles that have no weight are not read, and so not checked for NaN. Blocks then
    take turns at stripes of rows, as a fold's weight may all lie in one part.
    """
    n_stripes = n_blocks * (_STRIPES if skip else 1)
    own = sums[block, GUARD:]
    gradient = array_at(signed(own[1 + intercept.size :].ctypes.data), coef.shape, sums)
    for stripe in range(block, n_stripes, n_blocks):
        first, last = share(start, stop, stripe, n_stripes)
        own[0] += _evaluate_rows(
            X, loss, labels, weights, offset, skip, first, last, coef, intercept,
            scratch[block], gradient, own[1:],
        )  # fmt: skip


@inner
def _predict_rows(
    X: Any, kind: int, offset: Array, first: int, last: int, coef: Array, intercept: Array,
    scratch: Array, out: Array, origin: int,
) -> None:  # fmt: skip
    scores, work = scratch[:-WORK_ROWS], scratch[-WORK_ROWS:]
    total, tile = 0.0, scratch.shape[1]
    for start in range(first, last, tile):
        stop = min(start + tile, last)
        _score_tile(X, offset, start, stop, coef, scratch)
        total += row_sum(scores, 0, stop - start)
        link(kind, scores, intercept, stop - start, work, out, start - origin)
    scratch[0, 0] = total


@parallel_kernel
def predict(
    block: int, n_blocks: int, X: Any, kind: int, offset: Array, start: int, stop: int, coef: Array,
    intercept: Array, scratch: Array, out: Array, origin: int,
) -> None:  # fmt: skip
    """Predictions for row i in out[:, i - origin]. scratch[block, 0, 0] is finite if X was."""
    first, last = share(start, stop, block, n_blocks)
    _predict_rows(X, kind, offset, first, last, coef, intercept, scratch[block], out, origin)


@parallel_kernel
def moments(
    block: int, n_blocks: int, X: Any, n_rows: int, weights: Array, centre: Array, scratch: Array,
    into: Array,
) -> None:  # fmt: skip
    """Column moments, as `storage.add_moments` describes them, in into[block]."""
    tile = scratch.shape[1]
    first, last = share(0, n_rows, block, n_blocks)
    for start in range(first, last, tile):
        stop = min(start + tile, last)
        fill(scratch[block], weights, start, stop, 1.0)
        add_moments(X, start, stop, scratch[block], centre, into[block])


@parallel_kernel
def distances(
    block: int, n_blocks: int, X: Any, tile: int, centre: Array, scale: Array, into: Array,
) -> None:  # fmt: skip
    """Add each row's scaled squared distance from `centre` to `into`."""
    first, last = share(0, into.size, block, n_blocks)
    for start in range(first, last, tile):
        stop = min(start + tile, last)
        add_distances(X, start, stop, centre, scale, into[start:stop])


@inner
def _descend_classes(
    X: Any, labels: Array, weights: Array, first_class: int, n_classes: int, rate: float,
    ridge: Array, fit_intercept: bool, by_feature: bool, state: Array, scratch: Array,
    record: Array,
) -> None:  # fmt: skip
    size = n_classes * ridge.size
    shape = (ridge.size, n_classes) if by_feature else (n_classes, ridge.size)
    coef = array_at(state[0].ctypes.data, shape, state)
    gradient = array_at(state[1].ctypes.data, shape, state)
    intercept, slopes = state[0, size : size + n_classes], state[1, size : size + n_classes]
    for step in range(record.shape[0]):
        for i in range(_u(size + n_classes)):
            state[1, i] = 0.0
        value = _evaluate_rows(
            X, Binary(first_class), labels, weights, weights[:0], False, 0, labels.size,
            coef, intercept, scratch[: n_classes + WORK_ROWS], gradient, slopes,
        )  # fmt: skip
        squares = 0.0
        for row in range(shape[0]):
            for column in range(shape[1]):
                pull = ridge[row if by_feature else column] * coef[row, column]
                slope = gradient[row, column] + pull
                value += 0.5 * pull * coef[row, column]
                squares += slope * slope
                coef[row, column] -= rate * slope
        for k in range(n_classes if fit_intercept else 0):
            squares += slopes[k] * slopes[k]
            intercept[k] -= rate * slopes[k]
        record[step, 0], record[step, 1] = value, squares


@parallel_kernel
def descend(
    block: int, n_blocks: int, X: Any, labels: Array, weights: Array, bounds: Array, rate: float,
    ridge: Array, fit_intercept: bool, by_feature: bool, state: Array, scratch: Array,
    record: Array,
) -> None:  # fmt: skip
    """Train one classifier a class by gradient descent, with the `prange` over classes.

    A block has classes bounds[block] to bounds[block + 1], which share each read of X.
    state[block, 0] is their coefficients, feature by feature or class by class, then intercepts;
    state[block, 1] is room for the gradient. It takes as many steps as record[block] has rows, and
    notes there F and the squared gradient before each.
    """
    first, last = bounds[block], bounds[block + 1]
    _descend_classes(
        X, labels, weights, first, last - first, rate, ridge, fit_intercept, by_feature,
        state[block], scratch[block], record[block],
    )  # fmt: skip


@kernel
def sigmoid(z: Array, out: Array) -> None:
    """out = 1 / (1 + exp(-z))"""
    for i in range(_u(z.size)):
        out[i] = logistic(z[i])
