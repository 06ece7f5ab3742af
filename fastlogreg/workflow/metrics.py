"""How well probabilities and predictions match the labels."""

from collections.abc import Mapping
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


def confusion_matrix(
    labels: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None, n_classes: int
) -> np.ndarray:
    """A row for each true class. Labels are places in the list of classes."""
    cells = np.bincount(labels.astype(np.intp) * n_classes + predicted, weights, n_classes**2)
    return cells.reshape(n_classes, n_classes)


def accuracy(confusion: np.ndarray) -> dict[str, float]:
    """The rows' weight, and the accuracy beside that of naming the commonest class."""
    total = float(confusion.sum())
    return {
        "total_weight": total,
        "accuracy": float(confusion.trace()) / total,
        "baseline": float(confusion.sum(axis=1).max()) / total,
    }


def log_loss(labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None) -> float:
    """Only each row's own class counts, which spares scikit-learn a table of rows by classes."""
    given = probabilities[np.arange(len(labels)), labels]
    hits = np.ones(len(labels), bool)
    return float(metrics.log_loss(hits, given, sample_weight=weights, labels=[False, True]))


def rates(confusion: np.ndarray, positive: int | None) -> dict[str, float | None]:
    """Precision, recall, false-positive rate and F1 of the positive class against the rest.

    Without one, they are plain means over the classes that occur. An undefined figure is None.
    """
    actual, called, hits = confusion.sum(axis=1), confusion.sum(axis=0), confusion.diagonal()
    # Each cell of the matrix stands for its rows. In a mean, a class never predicted counts as 0.
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        *confusion.nonzero(),
        labels=np.arange(len(confusion)),
        average=None,
        sample_weight=confusion[confusion.nonzero()],
        zero_division=0 if positive is None else np.nan,
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        false_rate = (called - hits) / (actual.sum() - actual)
    found = {"precision": precision, "recall": recall, "false_positive_rate": false_rate, "f1": f1}
    chosen = np.flatnonzero(actual) if positive is None else [positive]
    means = {name: float(values[chosen].mean()) for name, values in found.items()}
    return {name: value if np.isfinite(value) else None for name, value in means.items()}


def roc_auc(
    labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None, positive: int | None
) -> float | None:
    """Of the positive class against the rest, or else the mean over the classes that occur."""
    present = np.flatnonzero(np.bincount(labels, weights)).tolist()
    if len(present) < 2 or positive not in [None, *present]:
        return None
    areas = [
        metrics.roc_auc_score(labels == k, probabilities[:, k], sample_weight=weights)
        for k in (present if positive is None else [positive])
    ]
    return float(np.mean(areas))
