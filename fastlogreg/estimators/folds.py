"""One fold of a cross-validation: row weights over the shared X, and its held-out scores."""

from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing

from fastlogreg.estimators import fitting, scoring
from fastlogreg.estimators.classes import Data, Selection, linear_model, select
from fastlogreg.estimators.logistic import LogisticRegression
from fastlogreg.kernels.jit import Array
from fastlogreg.losses import Quadratic
from fastlogreg.response import class_totals, keep_columns
from fastlogreg.sources import MemorySource

_FIRM = 1e-4  # the least variance of any mix of standardised columns, if none is to count as flat
_MOST_GUIDED = 500  # columns: with more, finding that out costs more than a guide saves
# The log loss of a row whose class has probability 0, which scikit-learn's metric clips.
_CLIPPED_LOSS = -np.log(np.finfo(np.float64).eps)

Fit = tuple[Array, Array]  # (scores, features) coefficients, and intercepts


class Given(NamedTuple):
    """A y that is not hard labels: as the user gave it, and as a matrix of all its classes."""

    y: Array
    labels: Array


def _of_classes(labels: Array, weights: Array, chosen: Selection) -> tuple[Array, Array]:
    """The labels among the chosen classes, and the weight that each row has in those."""
    if labels.ndim == 2:
        return keep_columns(labels, weights, chosen.columns)
    if chosen.kept.size == chosen.order.size:
        return labels, weights
    return chosen.places[labels], np.where(np.isin(labels, chosen.kept), weights, 0.0)


class Fold:
    """Trains on the classes that its training rows have, and gives the others probability 0."""

    def __init__(
        self,
        model: Any,
        whole: Data,
        split: tuple[Array, Array],
        metadata: dict[str, Any],
        given: Given | None,
    ) -> None:
        """`metadata` is for the scorer."""
        source = whole.source
        assert isinstance(source, MemorySource)
        self._model, self._whole, self._source = model, whole, source
        self._metadata, self._given = metadata, given
        train, test = (np.bincount(rows, minlength=source.n_rows).astype(float) for rows in split)
        if source.response.weights.size:
            train *= source.response.weights
            test[source.response.weights == 0] = 0  # such a row may be of none of the classes
        labels, self._test = source.response.labels, test * metadata.get("sample_weight", 1)
        self._labels = labels  # of the source's classes, as they are scored
        if given is not None and not whole.multilabel:
            self._labels, self._test = keep_columns(given.labels, self._test, whole.kept)
        classes = whole.classes if whole.multilabel and whole.trivial else whole.classes[whole.kept]
        chosen = select(class_totals(labels, train, len(classes)))
        labels, train = _of_classes(labels, train, chosen)
        self.data = chosen.data(source.reweighted(train, labels), classes)
        labels, seen = _of_classes(self._labels, self._test, chosen)
        self._held_out = source.reweighted(seen, labels)  # only the classes that it trains on
        if not self.data.trivial:
            self.loss = self.data.loss(model.multi_class)
            self.objective = fitting.make_objective(model, self.data.source, self.loss, 1, 0)

    @cached_property
    def firm(self) -> bool:
        """Whether its own rows fix every coefficient, so that it may start from another fold's.

        That fold saw this one's held-out rows, and a flat direction would remember them.
        """
        survey = self.objective.survey
        sample, frame = survey.sample, self.objective.frame()
        if sample is None or survey.leverage or sample.n_features > _MOST_GUIDED:
            return False
        gram = sample.grams(Quadratic(), np.zeros((sample.n_features, 1)), np.zeros(1), frame)[0]
        scale = np.diag(gram) ** -0.5
        return bool(np.linalg.eigvalsh(gram * scale * scale[:, None])[0] > _FIRM)

    def scores(self, fits: list[Fit], X: Any) -> list[float]:
        """The held-out score of each fit; higher is better."""
        if not self._test.any():
            return [np.nan] * len(fits)
        chosen = self._model.scoring
        if scoring.is_default(chosen) or chosen == "neg_log_loss":
            total, unseen = self._test.sum(), self._unseen() if self.lacking.size else 0.0
            return [-(loss + unseen * _CLIPPED_LOSS) / total for loss in self._losses(fits, X)]
        if self._source.has_offset:
            raise ValueError("With an offset, folds are scored by log loss: leave scoring unset.")
        rows = np.flatnonzero(self._test)
        X, metadata = (
            _safe_indexing(X, rows),
            scoring.of_rows(self._metadata, rows, self._test.size),
        )
        if self._given is None:
            scorer, y = scoring.for_classes(chosen, self.data.classes), self._labels[rows]
            y = self.data.classes[y]
            return [scorer(self._as_model(self.data, fit, X), X, y, **metadata) for fit in fits]
        data, y = self.data.within(self._whole), self._given.y[rows]
        scorer = (
            get_scorer(chosen) if data.multilabel else scoring.for_classes(chosen, data.classes)
        )
        return [scoring.rate(scorer, self._as_model(data, fit, X), X, y, metadata) for fit in fits]

    def _unseen(self) -> float:
        """The weight of the held-out labels to which the fold gives probability 0."""
        if self.data.certainties is None:
            return float(self._test.sum() - self._held_out.weight)
        totals = class_totals(self._labels, self._test)
        wrong = np.where(self.data.certainties > 0, totals[:, 0], totals[:, 1])
        return float(np.delete(wrong, self.data.kept).sum())

    @property
    def lacking(self) -> Array:
        """The classes that have no training rows here, or the labels that vary only elsewhere."""
        if self._whole.trivial:
            return self.data.classes[:0]
        return np.delete(self.data.classes, self.data.kept)

    def _as_model(self, data: Data, fit: Fit, X: Any) -> LogisticRegression:
        model = LogisticRegression(n_jobs=self._model.n_jobs, threshold=self._model.threshold)
        model._adopt(X, linear_model(data, *fit, self._model.multi_class))
        return model

    def _losses(self, fits: list[Fit], X: Any) -> list[float]:
        """Each fit's summed log loss on the held-out rows of the classes that it knows."""
        rows = self._held_out
        if self.data.trivial or not rows.weight:
            return [0.0] * len(fits)
        if self._model.multi_class == "ovr" and self.loss.n_classes > 2:
            return self._one_vs_rest_losses(fits, X)
        # A fit that repeats the last is not evaluated again.
        new = [not (k and all(map(np.array_equal, fits[k], fits[k - 1]))) for k in range(len(fits))]
        distinct = [(coef.T, intercept) for coef, intercept in compress(fits, new)]
        if self.loss.n_scores == 1 and not rows.sparse and rows.n_features <= _MOST_GUIDED:
            found = rows.evaluate_each(distinct)
        else:
            found = [rows.evaluate(self.loss, *fit) for fit in distinct]
        return [found[k][0] for k in np.cumsum(new) - 1]

    def _one_vs_rest_losses(self, fits: list[Fit], X: Any) -> list[float]:
        """Its objective is not the log loss of its probabilities, which are scaled to sum to 1."""
        at = np.flatnonzero(self._held_out.response.weights)
        X, response = _safe_indexing(X, at), self._held_out.response.take(at)
        rows, response = response.expanded()
        own = rows, self.data.kept[response.labels]
        logs = (self._as_model(self.data, fit, X).predict_log_proba(X)[own] for fit in fits)
        return [-float(response.weights @ each) for each in logs]
