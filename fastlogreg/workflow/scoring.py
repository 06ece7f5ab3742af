"""Predict and score typed rows. The rows may come in parts, whose tallies add up."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastlogreg.files.notices import counted, notice
from fastlogreg.tables.dataset import Dataset, joined_weights
from fastlogreg.tables.encoders import Surprises
from fastlogreg.tables.features import report_surprises
from fastlogreg.tables.matrix import DENSE_WIDTH
from fastlogreg.workflow import metrics
from fastlogreg.workflow.recipe import Recipe

FEATURE_CELLS = 1 << 23  # 64 MB


class Tally(NamedTuple):
    """Sums over some scored rows, and a sample of them for the ROC AUC, which is no sum."""

    n_rows: int
    confusion: np.ndarray
    loss: float
    surprises: Surprises
    sample: Dataset
    probabilities: np.ndarray  # of the sample
    thinned: bool = False  # the sample is not all the rows


@dataclass(frozen=True)
class Scorer:
    estimator: Any
    recipe: Recipe

    @property
    def classes(self) -> list[str]:
        own = getattr(self.estimator, "order_", self.estimator.classes_)
        return [str(label) for label in self.recipe.classes or own]

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The place of each row's predicted class."""
        if self.recipe.threshold is None:
            return probabilities.argmax(axis=1)
        return (probabilities[:, 1] > self.recipe.threshold).astype(np.intp)

    def probabilities_of(self, X: Any) -> np.ndarray:
        """For each row of features, the probabilities in the order of `classes`."""
        columns = {str(label): at for at, label in enumerate(self.estimator.classes_)}
        return self.estimator.predict_proba(X)[:, [columns[label] for label in self.classes]]

    def probabilities(self, data: Dataset, surprises: Surprises | None = None) -> np.ndarray:
        preprocessor = self.recipe.preprocessor
        # A narrow file can make many features, so they are built for a few rows at a time.
        step = 1 + FEATURE_CELLS // (
            DENSE_WIDTH + len(preprocessor.encoders) + len(preprocessor.terms)
        )
        found = np.empty((len(data), len(self.classes)))
        for rows in (slice(at, at + step) for at in range(0, len(data), step)):
            found[rows] = self.probabilities_of(preprocessor.transform(data.take(rows), surprises))
        return found

    def tally(self, data: Dataset) -> Tally:
        surprises: Surprises = Counter()
        probabilities = self.probabilities(data, surprises)
        predicted = self.decide(probabilities)
        confusion = metrics.confusion_matrix(data.y, predicted, data.weights, len(self.classes))
        loss = metrics.log_loss(data.y, probabilities, data.weights) * confusion.sum()
        return Tally(data.table_rows, confusion, loss, surprises, data, probabilities)

    def figures(self, tallies: Sequence[Tally]) -> dict[str, Any]:
        """Every metric. All but the ROC AUC are exact, whatever the size of the samples."""
        report_surprises(sum((tally.surprises for tally in tallies), Counter()))
        samples = [tally.sample for tally in tallies]
        labels = np.concatenate([sample.y for sample in samples])
        if any(tally.thinned for tally in tallies):
            notice(
                f"The ROC AUC and any pictures are of a sample of {counted(len(labels), 'row')}."
            )
        probabilities = np.concatenate([tally.probabilities for tally in tallies])
        label, confusion = self.recipe.positive, _confusion(tallies)
        positive = None if label is None else self.classes.index(label)
        return {
            **accuracy(tallies),
            **metrics.rates(confusion, positive),
            "roc_auc": metrics.roc_auc(labels, probabilities, joined_weights(samples), positive),
            "log_loss": float(sum(tally.loss for tally in tallies) / confusion.sum()),
            "confusion_matrix": confusion.tolist(),
        }


def accuracy(tallies: Sequence[Tally]) -> dict[str, Any]:
    rows = sum(tally.n_rows for tally in tallies)
    return {"rows": rows, **metrics.accuracy(_confusion(tallies))}


def _confusion(tallies: Sequence[Tally]) -> np.ndarray:
    return np.sum([tally.confusion for tally in tallies], axis=0)
