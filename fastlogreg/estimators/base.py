"""What every fitted model does: predict, and keep scikit-learn's contract."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from scipy.special import log_expit, log_softmax, logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import validate_data

from fastlogreg.estimators.lazy import header, is_dask, lazy_on_dask
from fastlogreg.estimators.options import check_option
from fastlogreg.kernels import losses as links
from fastlogreg.kernels.jit import ABSENT, Array
from fastlogreg.kernels.threads import thread_count
from fastlogreg.labels import as_vector, encode
from fastlogreg.sources import as_matrix
from fastlogreg.sources.convert import check_length, per_row


class LinearClassifier(ClassifierMixin, BaseEstimator):
    """Predictions from `coef_`, `intercept_`, `classes_` and `multi_class_`."""

    coef_: Array
    intercept_: Array
    classes_: Array
    n_iter_: Array
    converged_: bool
    n_passes_: int
    cost_history_: Array
    multi_class_: str
    n_features_in_: int
    n_jobs: int | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _adopt(self, X: Any, fitted: dict[str, Any]) -> None:
        """Replace all fitted state at once, so that a failed fit leaves the old model whole."""
        if type(X) is not np.ndarray and not sp.issparse(X):
            names = BaseEstimator()
            validate_data(names, header(X), skip_check_array=True)
            fitted = {**vars(names), **fitted}
        for name in [name for name in vars(self) if name[-1] == "_"]:
            delattr(self, name)
        self.__dict__.update(fitted)

    def _check_fitted(self) -> None:
        if "coef_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _weights(self) -> tuple[Array, Array]:
        """The (features, scores) coefficients and the intercepts, whose shapes agree."""
        coef = self.coef_.toarray() if sp.issparse(self.coef_) else self.coef_  # type: ignore[attr-defined]
        coef, intercept = (
            np.asarray(coef, np.float64),
            np.array(self.intercept_, np.float64, ndmin=1),
        )
        n_classes = len(vars(self).get("classes_", coef))
        if coef.ndim != 2 or not intercept.shape == coef.shape[:1] == (
            n_classes if n_classes > 2 else 1,
        ):
            raise ValueError(
                f"coef_ has shape {coef.shape} and intercept_ {intercept.shape}; they must be "
                "(classes, features) and (classes,), with one row for two classes. "
                "Fit or load the model again."
            )
        return coef.T, intercept

    def _link(self, link: int, X: Any, offset: Any) -> Array:
        """A link of kernels.losses on the scores of X, as (scores, rows)."""
        self._check_fitted()
        if type(X) is not np.ndarray or "feature_names_in_" in vars(self):
            validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)
        matrix, (coef, intercept) = as_matrix(X), self._weights()
        if matrix.shape[1] != len(coef):
            raise ValueError(
                f"X has {matrix.shape[1]} features, but {type(self).__name__} is expecting "
                f"{len(coef)} features as input."
            )
        if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
            raise ValueError("coef_ or intercept_ has NaN or infinity. Fit the model again.")
        if offset is None:
            offset = ABSENT
        else:
            check_offset(intercept.size)
            offset = per_row("offset", offset, matrix.shape[0])
        return matrix.predict(link, coef, intercept, offset, thread_count(self.n_jobs))

    def _one_vs_rest(self) -> bool:
        return vars(self).get("multi_class_") == "ovr"

    def _binary(self) -> bool:
        return len(vars(self).get("classes_", ())) == 2

    @lazy_on_dask
    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """The scores: (rows,) for two classes, where it is the log odds, or (rows, classes)."""
        scores = self._link(links.SCORE, X, offset)
        return scores[0] if len(scores) == 1 else scores.T

    @lazy_on_dask
    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """Probabilities, (rows, classes). Those of one-vs-rest are scaled to sum to 1."""
        if self._one_vs_rest():
            each = self._link(links.PROBABILITY, X, offset)
            totals = each.sum(axis=0)
            if totals.min() < 1e-290:
                return np.exp(self.predict_log_proba(X, offset))
            each /= totals
            return each.T
        return self._link(links.BOTH if self._binary() else links.SOFTMAX, X, offset).T

    @lazy_on_dask
    def predict_log_proba(self, X: Any, offset: Any = None) -> Array:
        """Their logarithms, which stay finite where a probability underflows."""
        scores = self.decision_function(X, offset)
        if scores.ndim == 1:
            return log_expit(np.column_stack([-scores, scores]))
        return log_softmax(log_expit(scores) if self._one_vs_rest() else scores, axis=1)

    @lazy_on_dask
    def predict(self, X: Any, offset: Any = None) -> Array:
        """The likeliest class; of two, the second where its probability is above `threshold`."""
        scores = self.decision_function(X, offset)
        if scores.ndim == 2:
            return np.take(self.classes_, scores.argmax(axis=1))
        threshold = vars(self).get("threshold", 0.5)
        check_option("threshold", threshold)
        return np.take(self.classes_, scores > logit(threshold))

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The accuracy of `predict`."""
        if is_dask(X):
            from fastlogreg.estimators import lazy_dask

            return lazy_dask.score(self, X, y, sample_weight, offset)
        predicted, y = self.predict(X, offset), as_vector(y)
        check_length("y", (len(y),), len(predicted))
        labels, index, _ = encode(y)
        texts = [{isinstance(label, str) for label in each} for each in (labels, self.classes_)]
        if not texts[0] & texts[1]:
            raise ValueError(
                f"y has labels such as {labels[:3].tolist()}, but the fit had "
                f"{np.asarray(self.classes_)[:3].tolist()}. Give labels of the same type."
            )
        right = labels[index] == predicted  # the metric would refuse labels such as 2.5
        return float(accuracy_score(right, np.ones_like(right), sample_weight=sample_weight))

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


def check_offset(n_scores: int) -> None:
    if n_scores > 1:
        raise ValueError(f"offset is for models of two classes; this one has {n_scores}.")
