"""`OrdinalLogisticRegression`."""

from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import log_expit

from fastlogreg.estimators import fitting
from fastlogreg.estimators.base import lazy_on_dask
from fastlogreg.estimators.classes import Data, sole_class_fit
from fastlogreg.estimators.data import training_data
from fastlogreg.estimators.lazy import with_offset
from fastlogreg.estimators.options import check_options, strength
from fastlogreg.estimators.pairing import check_column_order
from fastlogreg.estimators.summary import SummaryMixin
from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.losses import SCORE
from fastlogreg.losses import Ordinal
from fastlogreg.objective import Objective
from fastlogreg.sources import Source
from fastlogreg.targets import Reading

# What pandas calls labels that have an order of their own.
_ORDERED = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "date", "time")


class OrdinalLogisticRegression(SummaryMixin):
    """Proportional odds: logit P(y <= order_[k]) = thresholds_[k] - x . coef_.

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
    classes_ : array
        The labels, sorted, as are the columns of the predict methods.
    order_ : array
        The same labels, from lowest to highest.
    thresholds_ : rising array of shape (classes - 1,)
        They lie between the classes of `order_`. A class that has no weight lies between two equal
        thresholds, or beyond an infinite one.

    `n_iter_`, `converged_`, `optimality_gap_`, `n_passes_` and `cost_history_` are as in
    `LogisticRegression`.
    """

    order_: Array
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
        if ranks.min() < 0 and classes.tolist() == list(range(len(classes))):
            raise ValueError(
                f"y has the labels 0 to {len(classes) - 1}, which are not in order="
                f"{list(order)[:10]}. VotingClassifier, StackingClassifier, BaggingClassifier and "
                "cross_val_predict renumber the labels before they call fit. With those, give y "
                "as numbers that rise from the lowest class to the highest, and leave order unset."
            )
        if ranks.min() < 0:
            raise ValueError(
                f"y has labels that are not in order: {classes[ranks < 0][:10].tolist()}. "
                "Add them to order, or drop their rows."
            )
        return np.argsort(ranks)

    def _reading(self) -> Reading:
        return Reading(proportions=False, refuser=type(self).__name__)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit to dense or sparse X. Weights act as repeated rows; `offset` adds to x . coef_."""
        check_options(self)
        check_column_order(self, X)
        penalty = strength(self.penalty, self.C, self.l1_ratio)
        data = training_data(
            X,
            y,
            sample_weight,
            offset,
            self.class_weight,
            self.n_jobs,
            self._arrange,
            self._reading(),
        )
        if data.kept.size == 1:
            coef, _, fitted = sole_class_fit(data.source)
            cuts, warning = np.empty(0), None
        else:
            objective = fitting.make_objective(self, data.source, Ordinal(data.kept.size), *penalty)
            start = self._warm_start(objective, data) if self.warm_start else None
            result = fitting.solve(self, objective, start, self.verbose)
            warning = fitting.verdict(self, objective, result, X)
            coef, intercept = fitting.own_units(objective, result.params)
            cuts, fitted = 0.0 - intercept, fitting.describe(objective, result)
        fitted |= {"coef_": coef[0], "thresholds_": _all_thresholds(cuts, data)}
        self._adopt(X, fitted | {"classes_": data.classes, "order_": data.classes[data.order]})
        fitting.warn(warning)
        return self

    def _positions(self) -> Array:
        """Where each class of `order_` is in `classes_`."""
        classes = np.asarray(self._classes()).tolist()
        order = np.asarray(vars(self).get("order_", classes)).tolist()
        places = {label: at for at, label in enumerate(classes)}
        if len(order) != len(classes) or places.keys() != set(order):
            raise ValueError("order_ must hold each label of classes_ once. Fit the model again.")
        return np.array([places[label] for label in order])

    def _edges(self) -> Array:
        """The thresholds, between minus and plus infinity: class k lies from k to k + 1."""
        edges = np.concatenate([[-np.inf], self.thresholds_, [np.inf]])
        if edges.size != len(self._classes()) + 1 or not (edges[1:] >= edges[:-1]).all():
            raise ValueError(
                "thresholds_ must rise, and be one fewer than classes_. Fit the model again."
            )
        return edges

    def _kept(self) -> Array:
        edges = self._edges()
        return self._positions()[edges[1:] > edges[:-1]]

    def _kept_weights(self) -> tuple[Array, Array]:
        return self._weights()[0], -np.unique(self._edges())[1:-1]

    def _as_fitted(self, source: Source) -> tuple[Objective, Array]:
        objective = self._objective(source, Ordinal(self._kept().size))
        return objective, objective.pack(*self._kept_weights())

    def _stored(self) -> tuple[Any, Array]:
        """The score x . coef_ has no intercept: the thresholds are applied to it afterwards."""
        if sp.issparse(self.coef_):
            return sp.csr_array(self.coef_), np.zeros(1)
        return np.asarray(self.coef_, np.float64).reshape(1, -1), np.zeros(1)

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        self.coef_ = super().densify().coef_[0]
        return self

    @lazy_on_dask
    def predict_log_proba(self, X: Any, offset: Any = None) -> Array:
        """The logarithms of the probabilities, which stay finite where those underflow."""
        scores = self._link(SCORE, X, offset)
        kept, cuts = self._kept(), np.unique(self._edges())[1:-1, None]
        # The difference of two cumulative probabilities, as a product that does not cancel.
        logs = np.full((len(self.classes_), scores.size), -np.inf)
        logs[kept] = 0.0
        logs[kept[:-1]] += log_expit(cuts - scores)
        logs[kept[1:]] += log_expit(scores - cuts)
        logs[kept[1:-1]] += np.log(-np.expm1(cuts[:-1] - cuts[1:]))
        return logs.T

    @lazy_on_dask
    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """Probabilities, (rows, classes)."""
        return np.exp(with_offset(self.predict_log_proba, X, offset))

    @lazy_on_dask
    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """For two classes the log odds of `classes_[1]`; for more, each log probability."""
        return super().decision_function(X, offset)

    def _scores(self, X: Any, offset: Any) -> Array:
        logs = with_offset(self.predict_log_proba, X, offset)
        return logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs

    def _all_kept(self) -> bool:
        return self._kept().size == len(self.classes_)


def _all_thresholds(cuts: Array, data: Data) -> Array:
    """The thresholds between all the classes, from those between the classes that have weight."""
    n_kept_below = np.cumsum(np.isin(data.order, data.kept))[:-1]
    return np.concatenate([[-np.inf], cuts, [np.inf]])[n_kept_below]
