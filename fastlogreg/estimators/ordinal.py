"""`OrdinalLogisticRegression`."""

from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import log_expit

from fastlogreg.estimators import fitting
from fastlogreg.estimators.data import training_data
from fastlogreg.estimators.lazy import lazy_on_dask
from fastlogreg.estimators.options import check_options, strength
from fastlogreg.estimators.summary import SummaryMixin
from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.losses import SCORE
from fastlogreg.losses import Ordinal
from fastlogreg.objective import Objective
from fastlogreg.sources import Source

# What pandas calls labels that have an order of their own.
_ORDERED = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "date", "time")


class OrdinalLogisticRegression(SummaryMixin):
    """Proportional odds: logit P(y <= classes_[k]) = thresholds_[k] - x . coef_.

    Parameters
    ----------
    order : list
        The labels from lowest to highest. Numbers and ordered categoricals need none.
    C : float
        The inverse of the penalty's strength. The default is unpenalised; thresholds always are.

    The other arguments are those of `LogisticRegression`.

    Attributes
    ----------
    coef_ : array of shape (features,)
        A positive coefficient favours the higher classes.
    thresholds_ : rising array of shape (classes - 1,)
    classes_ : array, from lowest to highest

    `n_iter_`, `converged_`, `n_passes_` and `cost_history_` are as in `LogisticRegression`.
    """

    thresholds_: Array

    def __init__(
        self,
        order: Any = None,
        *,
        C: float = np.inf,
        penalty: str | None = "auto",
        l1_ratio: float | None = 0.0,
        penalty_factor: Any = None,
        class_weight: Any = None,
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int = 10_000,
        warm_start: bool = False,
        verbose: int = 0,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.order = order
        self.C = C
        self.penalty = penalty
        self.l1_ratio = l1_ratio
        self.penalty_factor = penalty_factor
        self.class_weight = class_weight
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # on classes that lie in no order
        return tags

    def _arrange(self, classes: Array, y: Any) -> Array:
        order, dtype = self.order, getattr(y, "dtype", None)
        if order is None and isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
            order = dtype.categories
        if order is None:
            if len(classes) > 1 and not pd.api.types.infer_dtype(classes).startswith(_ORDERED):
                raise ValueError(
                    f"The labels {classes[:10].tolist()} have no order of their own. Give "
                    "order=[lowest, ..., highest], or make y an ordered categorical."
                )
            return np.arange(len(classes))
        if np.ndim(order) != 1 or not pd.Index(order).is_unique:
            raise ValueError(f"order must list each label once, lowest first; got {order!r}.")
        ranks = pd.Index(order).get_indexer(classes)
        if ranks.min() < 0:
            raise ValueError(
                f"y has labels that are not in order: {classes[ranks < 0][:10].tolist()}. "
                "Add them to order, or drop their rows."
            )
        return np.argsort(ranks)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit to dense or sparse X. Weights act as repeated rows; `offset` adds to x . coef_."""
        check_options(self)
        source, classes = training_data(
            X, y, sample_weight, offset, self.class_weight, self.n_jobs, self._arrange
        )
        C, l1_ratio = strength(self.penalty, self.C, self.l1_ratio)
        objective = fitting.make_objective(self, source, Ordinal(len(classes)), C, l1_ratio)
        start = self._previous(objective, classes) if self.warm_start else None
        result = fitting.solve(self, objective, start, self.verbose)
        warning = fitting.verdict(self, objective, result, X)
        coef, intercept = fitting.own_units(objective, result.params)
        model = {"coef_": coef[0], "thresholds_": 0.0 - intercept, "classes_": classes}
        self._adopt(X, model | fitting.describe(objective, result))
        fitting.warn(warning)
        return self

    def _previous(self, objective: Objective, classes: Array) -> Array | None:
        """The last fit's parameters, if they suit this one."""
        if "coef_" not in vars(self) or not np.array_equal(self.classes_, classes):
            return None
        coef = self._weights()[0]
        suits = len(coef) == objective.source.n_features
        return objective.pack(coef, -self.thresholds_) if suits else None

    def _as_fitted(self, source: Source) -> tuple[Objective, Array]:
        objective = self._objective(source, Ordinal(len(self.classes_)))
        return objective, objective.pack(self._weights()[0], -self.thresholds_)

    def _weights(self) -> tuple[Array, Array]:
        """The score x . coef_ has no intercept: the thresholds are applied to it afterwards."""
        coef = self.coef_.toarray() if sp.issparse(self.coef_) else self.coef_  # type: ignore[attr-defined]
        return np.asarray(coef, np.float64).reshape(-1, 1), np.zeros(1)

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        self.coef_ = super().densify().coef_[0]
        return self

    @lazy_on_dask
    def predict_log_proba(self, X: Any, offset: Any = None) -> Array:
        """The logarithms of the probabilities, which stay finite where those underflow."""
        scores = self._link(SCORE, X, offset)
        cuts = np.asarray(self.thresholds_, np.float64)[:, None]
        if len(cuts) != len(self.classes_) - 1 or not (cuts[1:] >= cuts[:-1]).all():
            raise ValueError(
                "thresholds_ must rise, and be one fewer than classes_. Fit the model again."
            )
        # The difference of two cumulative probabilities, as a product that does not cancel.
        logs = np.zeros((len(cuts) + 1, scores.size))
        logs[:-1] += log_expit(cuts - scores)
        logs[1:] += log_expit(scores - cuts)
        with np.errstate(divide="ignore"):
            logs[1:-1] += np.log(-np.expm1(cuts[:-1] - cuts[1:]))
        return logs.T

    @lazy_on_dask
    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """Probabilities, (rows, classes)."""
        return np.exp(self.predict_log_proba(X, offset))

    @lazy_on_dask
    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """For two classes the log odds, (rows,); for more, each class's log probability."""
        logs = self.predict_log_proba(X, offset)
        return logs[:, 1] - logs[:, 0] if self._binary() else logs
