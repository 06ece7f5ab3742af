"""How well probabilities and predictions match the labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn import metrics


def accuracy(
    labels: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None
) -> dict[str, Any]:
    """The number of rows, and the accuracy beside that of always naming the commonest class."""
    sizes = np.bincount(labels, weights)
    return {
        "rows": len(labels),
        "accuracy": float(np.average(labels == predicted, weights=weights)),
        "baseline": float(sizes.max() / sizes.sum()),
    }


def log_loss(labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None) -> float:
    """scikit-learn's figure, without its table of rows by classes."""
    given = np.maximum(probabilities[np.arange(len(labels)), labels], np.finfo(float).eps)
    return float(-np.average(np.log(given), weights=weights))


def score(
    labels: np.ndarray,
    predicted: np.ndarray,
    probabilities: np.ndarray,
    weights: np.ndarray | None,
    classes: Sequence[str],
    positive: int | None,
) -> dict[str, Any]:
    """Every metric. Labels are places in `classes`, and a figure that is undefined is None.

    Precision, recall, false-positive rate, F1 and ROC AUC set the positive class against the rest.
    Without one, they are plain means over the classes that occur.
    """
    every = np.arange(len(classes))
    confusion = metrics.confusion_matrix(labels, predicted, labels=every, sample_weight=weights)
    actual, called, hits = confusion.sum(axis=1), confusion.sum(axis=0), confusion.diagonal()
    others = actual.sum() - actual
    chosen = np.flatnonzero(actual) if positive is None else np.array([positive])
    areas = np.full(len(classes), np.nan)
    for k in chosen[(actual[chosen] > 0) & (np.count_nonzero(actual) > 1)]:
        areas[k] = metrics.roc_auc_score(labels == k, probabilities[:, k], sample_weight=weights)
    with np.errstate(invalid="ignore", divide="ignore"):
        rates = {
            # In a mean, a class that is never predicted counts as 0, as in scikit-learn.
            "precision": np.nan_to_num(hits / called) if positive is None else hits / called,
            "recall": hits / actual,
            "false_positive_rate": (called - hits) / others,
            "f1": 2 * hits / (actual + called),
            "roc_auc": areas,
        }
    means = {name: float(values[chosen].mean()) for name, values in rates.items()}
    return {
        **accuracy(labels, predicted, weights),
        **{name: value if np.isfinite(value) else None for name, value in means.items()},
        "log_loss": log_loss(labels, probabilities, weights),
        "confusion_matrix": confusion.tolist(),
    }
