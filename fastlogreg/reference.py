"""The textbook formulas in pure NumPy, against which the kernels are tested.

Nothing here imports from the package or checks its input. In the first four functions X carries
its own bias column. Each loss takes scores and returns, row by row, the loss and its derivatives.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]


def sigmoid(z: ArrayLike) -> Floats:
    """1 / (1 + exp(-z)), without overflow."""
    z = np.asarray(z, dtype=np.float64)
    small = np.exp(-np.abs(z))
    return np.where(z >= 0, 1.0, small) / (1.0 + small)


def cost(X: ArrayLike, y: ArrayLike, w: ArrayLike) -> float:
    """The mean cross-entropy of the weights `w` on labels `y` between 0 and 1."""
    scores = np.asarray(X, dtype=np.float64) @ np.asarray(w, dtype=np.float64)
    losses = binary_loss(scores, y)[0]
    return float(np.sum(losses / len(losses)))


def gradient_step(X: ArrayLike, y: ArrayLike, w: ArrayLike, learning_rate: float) -> Floats:
    """The weights after one step of gradient descent on `cost`."""
    X, w = np.asarray(X, dtype=np.float64), np.asarray(w, dtype=np.float64)
    return w - learning_rate * (X.T @ (sigmoid(X @ w) - np.asarray(y))) / len(X)


def train_ovr(X: ArrayLike, y: ArrayLike, learning_rate: float, n_iter: int) -> Floats:
    """A row of weights for each class, in sorted order, by gradient descent from zero."""
    X, y = np.asarray(X, dtype=np.float64), np.asarray(y)
    classes = np.unique(y)
    weights = np.zeros((len(classes), X.shape[1]))
    for k, label in enumerate(classes):
        is_class = (y == label).astype(np.float64)
        for _ in range(n_iter):
            weights[k] = gradient_step(X, is_class, weights[k], learning_rate)
    return weights


def binary_loss(scores: Floats, y: ArrayLike) -> tuple[Floats, Floats]:
    """The log loss of each score for a label or a proportion y, and its derivative."""
    y = np.asarray(y, dtype=np.float64)
    losses = y * np.logaddexp(0, -scores) + (1 - y) * np.logaddexp(0, scores)
    return losses, (1 - y) * sigmoid(scores) - y * sigmoid(-scores)


def multilabel_loss(scores: Floats, y: ArrayLike) -> tuple[Floats, Floats]:
    """The binary losses of (rows, labels) scores and targets, summed in each row; derivatives."""
    losses, derivatives = binary_loss(scores, y)
    return losses.sum(axis=1), derivatives


def ovr_loss(scores: Floats, class_index: NDArray[np.integer]) -> tuple[Floats, Floats]:
    """One-vs-rest on (rows, classes) scores: each row's loss summed over classes; derivatives."""
    return multilabel_loss(scores, class_index[:, None] == np.arange(scores.shape[1]))


def softmax_loss(scores: Floats, class_index: NDArray[np.integer]) -> tuple[Floats, Floats]:
    """The cross-entropy of each row of (rows, classes) scores, and its derivatives."""
    rows = np.arange(len(scores))
    margins = scores - scores[rows, class_index][:, None]
    losses = np.logaddexp.reduce(margins, axis=1)
    derivatives = np.exp(margins - losses[:, None])
    derivatives[rows, class_index] = np.expm1(-losses)
    return losses, derivatives


def soft_label_loss(scores: Floats, y: Floats) -> tuple[Floats, Floats]:
    """The cross-entropy of softmax against (rows, classes) probabilities y, and its derivatives."""
    logs = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
    return -(y * logs).sum(axis=1), np.exp(logs) - y


def ordinal_loss(
    scores: Floats, class_index: NDArray[np.integer], thresholds: Floats
) -> tuple[Floats, Floats, Floats]:
    """Proportional odds: each row's loss, and its derivatives in the score and the thresholds."""
    edges = np.concatenate([[-np.inf], thresholds, [np.inf]])
    upper, lower = edges[class_index + 1] - scores, edges[class_index] - scores
    # sigmoid(upper) - sigmoid(lower), as a product that does not cancel in the tails.
    gap = -np.expm1(-np.diff(edges))[class_index]
    losses = np.logaddexp(0, -upper) + np.logaddexp(0, lower) - np.log(gap)
    by_edge = np.zeros((len(scores), len(edges)))
    rows = np.arange(len(scores))
    by_edge[rows, class_index + 1] = -sigmoid(-upper) - (1 - gap) / gap
    by_edge[rows, class_index] = sigmoid(lower) + (1 - gap) / gap
    return losses, sigmoid(-upper) - sigmoid(lower), by_edge[:, 1:-1]


def firth_loss(X: Floats, y: Floats, w: Floats) -> tuple[float, Floats]:
    """The summed log loss less half the log determinant of X'WX, and its gradient in `w`."""
    scores = X @ w
    losses, residuals = binary_loss(scores, y)
    variance = sigmoid(scores) * sigmoid(-scores)
    information = X.T @ (variance[:, None] * X)
    leverage = variance * np.sum(X * np.linalg.solve(information, X.T).T, axis=1)
    value = losses.sum() - np.linalg.slogdet(information)[1] / 2
    return float(value), X.T @ (residuals + leverage * (sigmoid(scores) - 0.5))


def penalty(
    coef: Floats, C: float, l1_ratio: float = 0.0, penalty_factor: ArrayLike = 1.0
) -> float:
    """The elastic-net term that F adds to the summed loss."""
    each = l1_ratio * np.abs(coef) + (1 - l1_ratio) * coef**2 / 2
    return float(np.sum(np.asarray(penalty_factor) * each) / C)
