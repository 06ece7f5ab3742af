"""What every fitted model does: predict, and keep scikit-learn's contract."""

import functools
import sys
from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

import numpy as np
import scipy.sparse as sp
from scipy.special import log_expit, log_softmax, logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from fastlogreg.estimators.accuracy import shares_right
from fastlogreg.estimators.classes import Data, check_some_weight, narrow, widen
from fastlogreg.estimators.lazy import header, is_dask, with_offset
from fastlogreg.estimators.options import check_option
from fastlogreg.estimators.scores import apply_link, finite_scores, sparse_scores
from fastlogreg.kernels import losses as links
from fastlogreg.kernels.jit import ABSENT, Array
from fastlogreg.kernels.threads import thread_count
from fastlogreg.objective import Objective
from fastlogreg.sources import as_matrix
from fastlogreg.sources.convert import check_length, per_row
from fastlogreg.targets import Reading, as_target

Method = TypeVar("Method", bound=Callable[..., Any])

# The attributes that only some fits set, and that the next fit must therefore remove.
_OCCASIONAL = (
    "feature_names_in_", "needs_offset_", "learning_rate_", "gradient_norms_", "rows_seen_",
    "weight_seen_",
)  # fmt: skip


def lazy_on_dask(method: Method) -> Method:
    """Make a predict method return a Dask array, not yet computed, when X is a Dask collection."""

    @functools.wraps(method)
    def dispatch(self: Any, X: Any, *arguments: Any, **keywords: Any) -> Any:
        if not is_dask(X):
            return method(self, X, *arguments, **keywords)
        from fastlogreg.estimators.lazy_dask import predict

        return predict(self, method.__name__, X, *arguments, **keywords)

    return cast(Method, dispatch)


class _AnyClassifier(ClassifierMixin, BaseEstimator):
    """Has the default tags. Those of scikit-learn's logistic classes describe its own solvers."""


class LinearClassifier(ClassifierMixin, BaseEstimator):
    """Predictions from `coef_`, `intercept_`, `classes_` and `multi_class_`."""

    coef_: Array
    intercept_: Array
    classes_: Array
    n_iter_: Array
    converged_: bool
    optimality_gap_: float
    n_passes_: int
    cost_history_: Array
    multi_class_: str
    n_features_in_: int
    n_jobs: int | None

    def __sklearn_tags__(self) -> Any:
        tags = _AnyClassifier().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "coef_" in vars(self)

    def _adopt(self, X: Any, fitted: dict[str, Any]) -> None:
        """Replace all fitted state at once, so that a failed fit leaves the old model whole."""
        if type(X) is not np.ndarray and not sp.issparse(X):
            names = BaseEstimator()
            validate_data(names, header(X), skip_check_array=True)
            fitted = {**vars(names), **fitted}
        for name in _OCCASIONAL:
            self.__dict__.pop(name, None)
        self.__dict__.update(fitted)

    def _check_fitted(self) -> None:
        if "coef_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _classes(self) -> Array:
        if "classes_" not in vars(self):
            raise NotFittedError(
                f"This {type(self).__name__} has coef_ but no classes_. Set classes_ to the "
                "sorted labels, or call fit."
            )
        return self.classes_

    def _stored(self) -> tuple[Any, Array]:
        """The (scores, features) coefficients, dense or CSR, and as many intercepts."""
        coef: Any = self.coef_
        if type(coef) is not np.ndarray and sp.issparse(coef):
            coef = coef.tocsr()
        else:
            coef = np.array(coef, np.float64, copy=None, ndmin=2)
        intercept = np.array(self.intercept_, np.float64)
        if not intercept.ndim:
            intercept = np.full(coef.shape[0], intercept)
        n_classes = len(self.classes_) if "classes_" in vars(self) else coef.shape[0]
        n_scores = n_classes if n_classes > 2 or self._multilabel() else 1
        if coef.ndim != 2 or not intercept.shape == coef.shape[:1] == (n_scores,):
            raise ValueError(
                f"coef_ has shape {coef.shape} and intercept_ {intercept.shape}; they must be "
                "(classes, features) and (classes,), with one row for two classes. "
                "Fit or load the model again."
            )
        return coef, intercept

    def _weights(self) -> tuple[Array, Array]:
        """The dense (features, scores) coefficients, and the intercepts."""
        coef, intercept = self._stored()
        return (coef.toarray().astype(np.float64) if sp.issparse(coef) else coef).T, intercept

    def _kept(self) -> Array:
        """The positions in `classes_` of the classes that had weight, in the solver's order."""
        intercept = self._stored()[1]
        if self._multilabel():
            return np.flatnonzero(np.isfinite(intercept))
        if intercept.size == 1:
            intercept = np.append(-intercept, intercept)
        return np.flatnonzero(intercept != -np.inf)

    def _kept_weights(self) -> tuple[Array, Array]:
        """What `Objective.pack` takes: the fit as a solver of the kept classes gave it."""
        coef, intercept = self._weights()
        if self._multilabel():
            return coef[:, self._kept()], intercept[self._kept()]
        coef, intercept = narrow(coef.T, intercept, self._kept(), self._one_vs_rest())
        return coef.T, intercept

    def _warm_start(self, objective: Objective, data: Data) -> Array | None:
        """The last fit's parameters, if they suit this one."""
        classes = vars(self).get("classes_", data.classes)
        if "coef_" not in vars(self) or not np.array_equal(classes, data.classes):
            return None
        if self._multilabel() != data.multilabel or not np.array_equal(self._kept(), data.kept):
            return None
        coef, intercept = self._kept_weights()
        suits = coef.shape == (objective.source.n_features, objective.loss.n_scores)
        return objective.pack(coef, intercept) if suits else None

    def _link(self, link: int, X: Any, offset: Any) -> Array:
        """A link of kernels.losses on the scores of X, as (scores, rows).

        With one score, either link to probabilities gives those of both classes.
        """
        self._check_fitted()
        if type(X) is not np.ndarray or "feature_names_in_" in vars(self):
            validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)
        matrix, (coef, intercept) = as_matrix(X), self._stored()
        if matrix.shape[1] != coef.shape[1]:
            raise ValueError(
                f"X has {matrix.shape[1]} features, but {type(self).__name__} is expecting "
                f"{coef.shape[1]} features as input."
            )
        if intercept.size == 1 and link != links.SCORE:
            link = links.BOTH
        if offset is not None and self._multilabel():
            raise ValueError("offset is for one label of two classes; this model has several.")
        offset = ABSENT if offset is None else per_row("offset", offset, matrix.shape[0])
        threads, dense = thread_count(self.n_jobs), type(coef) is np.ndarray
        if dense and np.isfinite(coef).all() and np.isfinite(intercept).all():
            if offset.size:
                check_offset(intercept.size)
            return matrix.predict(link, coef.T, intercept, offset, threads)
        _check_parameters(coef if dense else coef.data, intercept, self._multilabel())
        if dense:
            scores = matrix.predict(links.SCORE, coef.T, np.zeros(intercept.size), ABSENT, threads)
        else:
            scores = sparse_scores(X, coef)
        scores += intercept[:, None]
        if offset.size:
            scores += self._offset_shares(intercept.size)[:, None] * offset
        return apply_link(link, scores)

    def _offset_shares(self, n_scores: int) -> Array:
        """How far each score moves as the log odds of the two kept classes rise by 1."""
        if n_scores == 1:
            return np.ones(1)
        kept = self._kept()
        check_offset(kept.size if kept.size > 2 else 1)
        return widen(np.ones((1, 1)), np.zeros(1), kept, n_scores, self._one_vs_rest())[0][:, 0]

    def _one_vs_rest(self) -> bool:
        state = vars(self)  # a model that was set by hand has only the argument
        return state.get("multi_class_", state.get("multi_class")) == "ovr"

    def _multilabel(self) -> bool:
        return vars(self).get("multi_class_") == "multilabel"

    def _reading(self) -> Reading:
        """How `fit` reads y."""
        multi_class = vars(self).get("multi_class")
        return Reading(one_vs_rest=isinstance(multi_class, str) and multi_class == "ovr")

    @lazy_on_dask
    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """The scores: (rows,) for two classes, where it is the log odds, or (rows, classes).

        They are finite. That of a class of no weight is so low that its probability is exactly 0.
        """
        scores = self._scores(X, offset)
        return scores if self._all_kept() else finite_scores(scores)

    def _scores(self, X: Any, offset: Any) -> Array:
        """As `decision_function`, but infinite for the classes that had no weight."""
        scores = self._link(links.SCORE, X, offset)
        return scores[0] if len(scores) == 1 else scores.T

    def _all_kept(self) -> bool:
        return bool(np.isfinite(self.intercept_).all())

    def _decisions(self, X: Any, offset: Any) -> Array:
        """The scores from which to predict: a subclass's own, unless some must be infinite."""
        self._check_fitted()
        if self._all_kept():
            return with_offset(self.decision_function, X, offset)
        return self._scores(X, offset)

    @lazy_on_dask
    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """Probabilities, (rows, classes). Those of one-vs-rest are scaled to sum to 1.

        With several labels, each column is that label's own probability.
        """
        if self._multilabel():
            return self._link(links.PROBABILITY, X, offset).T
        if self._one_vs_rest():
            each = self._link(links.PROBABILITY, X, offset)
            totals = each.sum(axis=0)
            if totals.min() < 1e-290:
                return np.exp(with_offset(self.predict_log_proba, X, offset))
            each /= totals
            return each.T
        return self._link(links.SOFTMAX, X, offset).T

    @lazy_on_dask
    def predict_log_proba(self, X: Any, offset: Any = None) -> Array:
        """Their logarithms, which stay finite where a probability underflows."""
        scores = self._decisions(X, offset)
        if self._multilabel():
            return log_expit(scores)
        if scores.ndim == 1:
            return log_expit(np.column_stack([-scores, scores]))
        return log_softmax(log_expit(scores) if self._one_vs_rest() else scores, axis=1)

    @lazy_on_dask
    def predict(self, X: Any, offset: Any = None) -> Array:
        """The likeliest class; of two, the second where its probability is above `threshold`.

        With several labels, a matrix that is 1 for each whose probability is above `threshold`.
        """
        scores, classes = self._decisions(X, offset), self._classes()
        threshold = vars(self).get("threshold", 0.5)
        if scores.ndim == 2 and not self._multilabel():
            if threshold == 0.5 or (kept := self._kept()).size != 2:
                return np.take(classes, scores.argmax(axis=1))
            logs = with_offset(self.predict_log_proba, X, offset)[:, kept]
            scores, classes = logs[:, 1] - logs[:, 0], np.take(classes, kept)
        check_option("threshold", threshold)
        # Infinite log odds are those of the only class that had weight, which is always predicted.
        above = scores > min(logit(threshold), sys.float_info.max)
        return above.astype(int) if self._multilabel() else np.take(classes, above)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The accuracy of `predict`.

        Of a proportion or a soft label, the share of the predicted class is right. A row of
        several labels is right only if all of them are.
        """
        if is_dask(X):
            from fastlogreg.estimators import lazy_dask

            return lazy_dask.score(self, X, y, sample_weight, offset)
        predicted, y = with_offset(self.predict, X, offset), as_target(y)
        check_length("y", (len(y),), len(predicted))
        if sample_weight is not None:
            sample_weight = per_row("sample_weight", sample_weight, len(y))
            check_some_weight(sample_weight)
        return float(np.average(shares_right(self, y, predicted), weights=sample_weight))

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix."""
        self._check_fitted()
        self.coef_ = sp.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        self._check_fitted()
        self.coef_ = self._weights()[0].T
        return self


def _check_parameters(coefficients: Array, intercept: Array, multilabel: bool) -> None:
    """An intercept may be infinite only so as to give some classes probability 0."""
    meaningful = multilabel or intercept.size == 1 or np.isfinite(intercept.max())
    if not (meaningful and np.isfinite(coefficients).all()) or np.isnan(intercept).any():
        raise ValueError("coef_ or intercept_ has NaN or infinity. Fit the model again.")


def check_offset(n_scores: int) -> None:
    if n_scores > 1:
        raise ValueError(f"offset is for models of two classes; this one has {n_scores}.")
