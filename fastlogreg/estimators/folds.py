"""One fold of a cross-validation: row weights over the shared X, and its held-out scores."""

import inspect
import warnings
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing

from fastlogreg.estimators import fitting
from fastlogreg.estimators.data import kept_classes
from fastlogreg.estimators.logistic import LogisticRegression
from fastlogreg.kernels.jit import Array
from fastlogreg.losses import Quadratic
from fastlogreg.sources import MemorySource

_FIRM = 1e-4  # the least variance of any mix of standardised columns, if none is to count as flat
_MOST_GUIDED = 500  # columns: with more, finding that out costs more than a guide saves
_ABSENT_CLASS = -100.0  # the intercept, below the lowest, of a class that a fold never trained on


class Fold:
    """Trains on the classes that its training rows have, and is scored on those classes alone."""

    def __init__(
        self,
        model: Any,
        source: MemorySource,
        classes: Array,
        split: tuple[Array, Array],
        score_weights: Array | None,
    ) -> None:
        self._model, self._classes = model, classes
        train, test = (np.bincount(rows, minlength=source.n_rows).astype(float) for rows in split)
        if source.weights.size:
            train *= source.weights
            test *= source.weights > 0  # a row with no weight may be of no class
        totals = np.bincount(source.labels, train, len(classes))
        self.kept, places = kept_classes(classes, totals, np.arange(len(classes)))
        labels = None
        if self.kept.size < len(classes):
            labels = places[source.labels]
            test *= (totals > 0)[source.labels]
        self._rows, self._weights = np.flatnonzero(test), score_weights
        self._held_out = source.reweighted(
            test if score_weights is None else test * score_weights, labels
        )
        self.loss, self.kind = fitting.choose_loss(model.multi_class, self.kept.size)
        self.objective = fitting.make_objective(
            model, source.reweighted(train, labels), self.loss, 1, 0
        )

    @cached_property
    def firm(self) -> bool:
        """Whether its own rows fix every coefficient, so that it may start from another fold's.

        That fold saw this one's held-out rows, and a flat direction would remember them.
        """
        survey = self.objective.survey
        sample, frame = survey.sample, self.objective.frame()
        if sample is None or survey.rarity or sample.n_features > _MOST_GUIDED:
            return False
        gram = sample.grams(Quadratic(), np.zeros((sample.n_features, 1)), np.zeros(1), frame)[0]
        scale = np.diag(gram) ** -0.5
        return bool(np.linalg.eigvalsh(gram * scale * scale[:, None])[0] > _FIRM)

    def widened(self, coef: Array, intercept: Array) -> Array:
        """(classes or 1, features + 1) coefficients and intercepts for all the classes."""
        both = np.column_stack([coef, intercept])
        if self.kept.size == len(self._classes):
            return both
        if len(both) == 1:
            both = np.vstack([-both, both]) / (1 if self._model.multi_class == "ovr" else 2)
        wide = np.zeros((len(self._classes), both.shape[1]))
        wide[:, -1], wide[self.kept] = both[:, -1].min() + _ABSENT_CLASS, both
        return wide

    def scores(self, fits: list[tuple[Array, Array]], X: Any) -> list[float]:
        """The held-out score of each (coef, intercept); higher is better."""
        scoring, held_out = self._model.scoring, self._held_out
        if not held_out.totals.sum():
            return [np.nan] * len(fits)
        if scoring in (None, "neg_log_loss", "warn"):
            if self.kind != "ovr":  # then the log loss is the loss itself, which a pass gives
                losses: list[float] = []
                for at, (coef, intercept) in enumerate(fits):
                    same = at and all(map(np.array_equal, fits[at], fits[at - 1]))
                    losses.append(
                        losses[-1] if same else held_out.evaluate(self.loss, coef.T, intercept)[0]
                    )
                return [-each / held_out.totals.sum() for each in losses]
            scoring = _neg_log_loss
        if held_out.has_offset:
            raise ValueError("With an offset, folds are scored by log loss: leave scoring unset.")
        scorer, rows = get_scorer(scoring), self._rows
        X, y = _safe_indexing(X, rows), self._classes[self.kept][held_out.labels[rows]]
        extra = {} if self._weights is None else weighting(scorer, self._weights[rows])
        stand_in = LogisticRegression(n_jobs=self._model.n_jobs, threshold=self._model.threshold)
        shared = {"classes_": self._classes[self.kept], "multi_class_": self.kind}
        found = []
        for coef, intercept in fits:
            stand_in._adopt(X, {"coef_": coef, "intercept_": intercept, **shared})
            found.append(scorer(stand_in, X, y, **extra))
        return found


def weighting(scorer: Any, weights: Any) -> dict[str, Any]:
    """The argument that gives a scorer the rows' weights, or a warning if it takes none."""
    names = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters
    if "sample_weight" in names or any(p.kind is p.VAR_KEYWORD for p in names.values()):
        return {"sample_weight": weights}
    warnings.warn("scoring takes no sample_weight, so the scores are unweighted.", stacklevel=2)
    return {}


def _neg_log_loss(model: Any, X: Any, y: Array, sample_weight: Array | None = None) -> float:
    own = model.predict_log_proba(X)[y[:, None] == model.classes_]
    return float(np.average(own, weights=sample_weight))
