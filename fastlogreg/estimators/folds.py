"""One fold of a cross-validation: row weights over the shared X, and its held-out scores."""

import inspect
import warnings
from functools import cached_property
from itertools import compress
from typing import Any, Self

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
        self, model: Any, train: MemorySource, classes: Array, test: Array, weights: Array | None
    ) -> None:
        """`test` is how often each row is held out, and `weights` are those of the scores."""
        self._model, self._classes, self._weights = model, classes, weights
        self.kept, places = kept_classes(classes, train.totals, np.arange(len(classes)))
        if self.kept.size < len(classes):
            test *= (train.totals > 0)[train.labels]
            train = train.reweighted(train.weights, places[train.labels])
        self._test = test
        self._held_out = train.reweighted(test if weights is None else test * weights)
        self.loss, self.kind = fitting.choose_loss(model.multi_class, self.kept.size)
        self.objective = fitting.make_objective(model, train, self.loss, 1, 0)

    @classmethod
    def of(
        cls,
        model: Any,
        source: MemorySource,
        classes: Array,
        split: tuple[Array, Array],
        weights: Array | None,
    ) -> Self | None:
        """None if its training rows are of under two classes."""
        train, test = (np.bincount(rows, minlength=source.n_rows).astype(float) for rows in split)
        if source.weights.size:
            train *= source.weights
            test *= source.weights > 0  # a row with no weight may be of no class
        rows = source.reweighted(train)
        return (
            cls(model, rows, classes, test, weights) if np.count_nonzero(rows.totals) > 1 else None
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

    def _losses(self, fits: list[tuple[Array, Array]]) -> list[float]:
        """The held-out loss of each fit. One that repeats the last is not evaluated again."""
        new = [not (k and all(map(np.array_equal, fits[k], fits[k - 1]))) for k in range(len(fits))]
        distinct = [(coef.T, intercept) for coef, intercept in compress(fits, new)]
        rows = self._held_out
        if self.kind == "binary" and not rows.sparse and rows.n_features <= _MOST_GUIDED:
            found = rows.evaluate_each(distinct)
        else:
            found = [rows.evaluate(self.loss, *fit) for fit in distinct]
        return [found[k][0] for k in np.cumsum(new) - 1]

    def scores(self, fits: list[tuple[Array, Array]], X: Any) -> list[float]:
        """The held-out score of each (coef, intercept); higher is better."""
        scoring, held_out = self._model.scoring, self._held_out
        if not held_out.weight:
            return [np.nan] * len(fits)
        if scoring in (None, "neg_log_loss", "warn"):
            if self.kind != "ovr":  # then the log loss is the loss itself, which a pass gives
                return [-each / held_out.weight for each in self._losses(fits)]
            scoring = _neg_log_loss
        if held_out.has_offset:
            raise ValueError("With an offset, folds are scored by log loss: leave scoring unset.")
        scorer, rows = get_scorer(scoring), np.flatnonzero(self._test)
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
