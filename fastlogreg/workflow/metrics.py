"""How well probabilities and predictions match the labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn import metrics

_HEADINGS = {
    "baseline": "majority-class baseline",
    "false_positive_rate": "false-positive rate",
    "f1": "F1",
    "roc_auc": "ROC AUC",
}


def heading(key: str) -> str:
    """A metric's name for people."""
    return _HEADINGS.get(key, key.replace("_", " "))


def for_people(figures: Mapping[str, Any]) -> dict[str, Any]:
    """The figures of a table of metrics. The total weight is news only if it is not the rows'."""
    hidden = {"confusion_matrix"}
    if figures.get("total_weight") == figures.get("rows"):
        hidden.add("total_weight")
    return {key: value for key, value in figures.items() if key not in hidden}


def accuracy(
    labels: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None
) -> dict[str, Any]:
    """The rows, their weight, and the accuracy beside that of naming the commonest class."""
    sizes = np.bincount(labels, weights)
    return {
        "rows": len(labels),
        "total_weight": float(sizes.sum()),
        "accuracy": float(metrics.accuracy_score(labels, predicted, sample_weight=weights)),
        "baseline": float(sizes.max() / sizes.sum()),
    }


def log_loss(labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None) -> float:
    """Only each row's own class counts, which spares scikit-learn a table of rows by classes."""
    given = probabilities[np.arange(len(labels)), labels]
    hits = np.ones(len(labels), bool)
    return float(metrics.log_loss(hits, given, sample_weight=weights, labels=[False, True]))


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
    # Each cell of the matrix stands for its rows. In a mean, a class never predicted counts as 0.
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        *confusion.nonzero(),
        labels=every,
        average=None,
        sample_weight=confusion[confusion.nonzero()],
        zero_division=0 if positive is None else np.nan,
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        rates = {
            "precision": precision,
            "recall": recall,
            "false_positive_rate": (called - hits) / others,
            "f1": f1,
            "roc_auc": areas,
        }
    means = {name: float(values[chosen].mean()) for name, values in rates.items()}
    return {
        **accuracy(labels, predicted, weights),
        **{name: value if np.isfinite(value) else None for name, value in means.items()},
        "log_loss": log_loss(labels, probabilities, weights),
        "confusion_matrix": confusion.tolist(),
    }
