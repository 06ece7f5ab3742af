"""One fold of a cross-validation: row weights over the shared X, and its held-out scores."""

from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from fastlogreg.estimators import fitting, scoring
from fastlogreg.estimators.classes import Data, kept_classes, linear_model
from fastlogreg.estimators.logistic import LogisticRegression
from fastlogreg.kernels.jit import Array
from fastlogreg.losses import Quadratic
from fastlogreg.sources import MemorySource

_FIRM = 1e-4  # the least variance of any mix of standardised columns, if none is to count as flat
_MOST_GUIDED = 500  # columns: with more, finding that out costs more than a guide saves
# The log loss of a row whose class has probability 0, which scikit-learn's metric clips.
_CLIPPED_LOSS = -np.log(np.finfo(np.float64).eps)
_FAR = 1e30  # stands for an infinite intercept, since metrics refuse infinite scores

Fit = tuple[Array, Array]  # (scores, features) coefficients, and intercepts


class Fold:
    """Trains on the classes that its training rows have, and gives the others probability 0."""

    def __init__(
        self,
        model: Any,
        source: MemorySource,
        classes: Array,
        split: tuple[Array, Array],
        metadata: dict[str, Any],
    ) -> None:
        """`classes` are the source's, and `metadata` is for the scorer."""
        self._model, self._source, self._metadata = model, source, metadata
        train, test = (np.bincount(rows, minlength=source.n_rows).astype(float) for rows in split)
        if source.response.weights.size:
            train *= source.response.weights
            test[source.response.weights == 0] = 0  # such a row may be of none of the classes
        self._test = test * metadata.get("sample_weight", 1)
        rows, every = source.reweighted(train), np.arange(len(classes))
        kept, places = kept_classes(np.bincount(source.response.labels, train, len(classes)), every)
        seen = self._test
        if kept.size < len(classes):
            rows = rows.reweighted(train, places[source.response.labels])
            seen = np.where(np.isin(source.response.labels, kept), seen, 0.0)
        self._held_out = rows.reweighted(seen)  # the rows of the classes that it trains on
        self.data = Data(rows, classes, every, kept)
        if kept.size > 1:
            self.loss, self.kind = fitting.choose_loss(model.multi_class, kept.size)
            self.objective = fitting.make_objective(model, rows, self.loss, 1, 0)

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
            total = self._test.sum()
            unseen = total - self._held_out.weight if self.lacking.size else 0.0
            return [-(loss + unseen * _CLIPPED_LOSS) / total for loss in self._losses(fits, X)]
        if self._source.has_offset:
            raise ValueError("With an offset, folds are scored by log loss: leave scoring unset.")
        scorer, rows = scoring.for_classes(chosen, self.data.classes), np.flatnonzero(self._test)
        X, y = _safe_indexing(X, rows), self.data.classes[self._source.response.labels[rows]]
        metadata = scoring.of_rows(self._metadata, rows, self._source.n_rows)
        return [scorer(self._as_model(fit, X), X, y, **metadata) for fit in fits]

    @property
    def lacking(self) -> Array:
        """The classes that have no training rows here."""
        return np.delete(self.data.classes, self.data.kept)

    def _as_model(self, fit: Fit, X: Any) -> LogisticRegression:
        model = LogisticRegression(n_jobs=self._model.n_jobs, threshold=self._model.threshold)
        model._adopt(X, linear_model(self.data, *fit, self._model.multi_class))
        model.intercept_ = model.intercept_.clip(-_FAR, _FAR)
        return model

    def _losses(self, fits: list[Fit], X: Any) -> list[float]:
        """Each fit's summed log loss on the held-out rows of the classes that it knows."""
        rows = self._held_out
        if self.data.kept.size == 1 or not rows.weight:
            return [0.0] * len(fits)
        if self.kind == "ovr":  # its objective is not the log loss of its probabilities
            at = np.flatnonzero(rows.response.weights)
            X, own = _safe_indexing(X, at), (np.arange(at.size), self._source.response.labels[at])
            logs = (self._as_model(fit, X).predict_log_proba(X)[own] for fit in fits)
            return [-float(rows.response.weights[at] @ each) for each in logs]
        # A fit that repeats the last is not evaluated again.
        new = [not (k and all(map(np.array_equal, fits[k], fits[k - 1]))) for k in range(len(fits))]
        distinct = [(coef.T, intercept) for coef, intercept in compress(fits, new)]
        if self.kind == "binary" and not rows.sparse and rows.n_features <= _MOST_GUIDED:
            found = rows.evaluate_each(distinct)
        else:
            found = [rows.evaluate(self.loss, *fit) for fit in distinct]
        return [found[k][0] for k in np.cumsum(new) - 1]
