"""The textbook's four functions, as checked wrappers over the kernels.

X carries its own bias column. `fastlogreg.reference` has a pure-NumPy twin of each.
"""

from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastlogreg.kernels import passes
from fastlogreg.kernels.jit import Array, frozen
from fastlogreg.kernels.threads import thread_count
from fastlogreg.labels import as_vector, encode
from fastlogreg.losses import Loss
from fastlogreg.response import Response
from fastlogreg.sources import MemorySource, as_matrix
from fastlogreg.sources.convert import check_length, per_row
from fastlogreg.sources.trainer import ClassTrainer


def sigmoid(z: ArrayLike) -> Any:
    """1 / (1 + exp(-z)) in float64, in the shape of `z`."""
    values = np.asarray(z, np.float64, order="C")
    out = np.empty(values.shape)
    passes.sigmoid(frozen(values.ravel()), out.ravel())
    return out[()]


def _mean_loss(X: ArrayLike, y: ArrayLike, w: ArrayLike) -> tuple[float, Array, Array]:
    """The mean loss, its gradient, and `w` as checked."""
    matrix, labels = as_matrix(X), np.asarray(as_vector(y))
    n_rows, n_features = matrix.shape
    check_length("y", labels.shape, n_rows)
    wrong = (labels != 0) & (labels != 1)
    if wrong.any():
        row = int(np.argmax(wrong))
        raise ValueError(f"y must hold 0 and 1 only, but has {labels[row]} at row {row}.")
    coef = per_row("w", np.atleast_1d(w), n_features, "column")
    response = Response.of(labels.astype(np.int32), np.ones(2))
    source = MemorySource(matrix, response, thread_count(None))
    value, gradient, _ = source.evaluate(Loss(2), coef[:, None].copy(), np.zeros(1))
    if not np.isfinite(
        value + gradient.sum()
    ):  # bad input, or a sum that only the mean keeps finite
        source.explain_nonfinite()
        source = source.reweighted(np.full(n_rows, 1 / n_rows))
        value, gradient, _ = source.evaluate(Loss(2), coef[:, None].copy(), np.zeros(1))
        n_rows = 1
    return value / n_rows, gradient[:, 0] / n_rows, coef


def _check_rate(learning_rate: float) -> None:
    if not (isinstance(learning_rate, Real) and 0 <= learning_rate < np.inf):
        raise ValueError(
            f"learning_rate must be a finite number, 0 or more; got {learning_rate!r}."
        )


def cost(X: ArrayLike, y: ArrayLike, w: ArrayLike) -> float:
    """The mean cross-entropy of the weights `w` on labels `y` of 0 and 1."""
    return _mean_loss(X, y, w)[0]


def gradient_step(X: ArrayLike, y: ArrayLike, w: ArrayLike, learning_rate: float) -> Array:
    """The weights after one step of gradient descent on `cost`. `w` is left as it is."""
    _check_rate(learning_rate)
    _, gradient, coef = _mean_loss(X, y, w)
    return coef - learning_rate * gradient


def train_ovr(X: ArrayLike, y: ArrayLike, learning_rate: float, n_iter: int) -> Array:
    """A row of weights for each class, in sorted order, by gradient descent from zero."""
    _check_rate(learning_rate)
    if not isinstance(n_iter, Integral) or n_iter < 0:
        raise ValueError(f"n_iter must be a whole number, 0 or more; got {n_iter!r}.")
    matrix, y = as_matrix(X), as_vector(y)
    check_length("y", (len(y),), matrix.shape[0])
    classes, index, counts = encode(y)
    source = MemorySource(matrix, Response.of(index, counts), thread_count(None))
    rate, ridge = learning_rate / len(y), np.zeros(matrix.shape[1])
    trainer = ClassTrainer(source, len(classes), rate, ridge, fit_intercept=False)
    while n_iter:
        n_iter -= len(trainer.advance(n_iter))
    return trainer.weights()[0].T.copy()
