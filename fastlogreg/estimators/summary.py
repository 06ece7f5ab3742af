"""`summary`, for the estimators that have one."""

from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import validate_data

from fastlogreg.estimators import fitting
from fastlogreg.estimators.base import LinearClassifier
from fastlogreg.estimators.classes import Data, choose_loss
from fastlogreg.estimators.data import training_data
from fastlogreg.estimators.lazy import header, is_dask
from fastlogreg.estimators.options import check_options, inverse_strength, strength
from fastlogreg.estimators.pairing import check_row_order
from fastlogreg.inference import weights
from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.threads import serial_blas
from fastlogreg.objective import Objective
from fastlogreg.penalties import Penalty
from fastlogreg.sources import Source
from fastlogreg.sources.convert import check_length

if TYPE_CHECKING:
    from fastlogreg.inference.covariance import Grouped
    from fastlogreg.inference.summary import Request
    from fastlogreg.inference.table import Summary


def _grouped(
    source: Source, X: Any, y: Any, weight: Any, offset: Any, groups: Any, n_jobs: int | None
) -> "Grouped":
    """The source's `gather`, for jobs that also take the groups of their rows."""
    if not (is_dask(X) and is_dask(groups)):
        groups = groups.compute() if is_dask(groups) else groups
        check_length("groups", np.shape(groups), source.n_rows)
        groups = pd.Series(groups)  # NumPy would turn a NaN among text into "nan"
    if is_dask(X):
        from fastlogreg.estimators import lazy_dask

        return lazy_dask.grouped(source, X, y, weight, offset, groups, n_jobs)
    return lambda job, *arguments, merge: source.gather(job, groups, *arguments, merge=merge)


def _without_bounds(objective: Objective, params: Array, names: list[str]) -> Objective:
    """The same with no bounds, which change nothing unless the fit rests on one."""
    resting = objective.by_column(objective.flat_penalty.at_bound(params))
    if resting.any():
        raise ValueError(
            f"The coefficient of {names[resting.argmax()]!r} rests on a bound, where standard "
            "errors do not hold. Fit again without that bound, or without that column."
        )
    ridge, l1 = objective.penalty.ridge, objective.penalty.l1
    return objective.with_penalty(Penalty(ridge, l1))


def _check_inference(
    objective: Objective, weighting: weights.Weighting, cov: str, groups: Any
) -> None:
    """Refuse standard errors that do not hold for this fit."""
    from fastlogreg.inference.covariance import check_kind

    if not objective.penalty.free.all():
        raise ValueError(
            "Wald p-values do not hold for a penalised fit. Fit again with C=np.inf "
            "(for cross-validation, with LogisticRegression)."
        )
    check_kind(cov, objective.loss, groups)
    if weighting.multipliers is not None and cov == "model" and weighting.type != "sampling":
        raise ValueError(
            "Model-based standard errors do not hold after class_weight. "
            "Ask for robust ones, such as `cov='HC0'`."
        )


class SummaryMixin(LinearClassifier):
    """Standard errors and tests, from the rows that a model was fitted to."""

    def summary(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        cov: str = "model",
        groups: Any = None,
        level: float = 0.95,
        weight_type: weights.WeightType | None = None,
    ) -> "Summary":
        """Coefficients, standard errors, p-values and intervals at the exact optimum.

        X, y, `sample_weight` and `offset` must be those of the fit, which must be unpenalised.
        `cov` is "model", "HC0" to "HC3" or, with a label a row in `groups`, "cluster".
        `weight_type` is "frequency" if a weight counts repeats of its row, or "sampling" for a
        survey's weights. Unstated, whole numbers are frequencies and others sampling weights;
        but those of proportions or soft labels are their trials.
        """
        from fastlogreg.inference import optimum, summary

        self._check_fitted()
        check_options(self)
        if self._multilabel():
            raise ValueError(
                "Several labels have no joint likelihood to summarise. Fit each column of y as a "
                "binary model."
            )
        if not (isinstance(level, Real) and 0 < level < 1):
            raise ValueError(f"`level` must be between 0 and 1, such as 0.95; got {level!r}.")
        validate_data(self, header(X), reset=False, skip_check_array=True, ensure_2d=False)
        weights.check_weight_type(weight_type, sample_weight is not None, "sample_weight")
        check_row_order(X=X, y=y, sample_weight=sample_weight, offset=offset, groups=groups)
        source, plain, multipliers = self._rows(X, y, sample_weight, offset)
        meaning: weights.Meaning | None = weight_type
        if sample_weight is not None and weight_type is None:
            meaning = weights.infer_weight_type(plain, cov)
        weighting = weights.weighting(source, meaning, multipliers)
        classes = self.classes_[self._kept()].tolist()
        weightless = np.delete(self.classes_, self._kept()).tolist()
        if len(classes) == 1:
            return summary.of_sole_class(classes[0], weightless, weighting, cov, float(level))
        objective, params = self._as_fitted(source)
        names = vars(self).get("feature_names_in_", [f"x{j}" for j in range(source.n_features)])
        objective = _without_bounds(objective, params, list(names))
        _check_inference(objective, weighting, cov, groups)
        if groups is not None:
            groups = _grouped(source, X, y, sample_weight, offset, groups, self.n_jobs)
        request = summary.Request(
            objective=objective,
            params=params,
            tol=self.get_params()["tol"],
            features=list(names),
            classes=classes,
            weightless=weightless,
            weighting=weighting,
            cov=cov,
            groups=groups,
            level=float(level),
        )
        try:
            with serial_blas():
                return self._summarise(request)
        except optimum.NotAnOptimum:
            remedy = "Pass the same X, y, sample_weight and offset as to fit"
            if not vars(self).get("converged_", True):
                remedy += "; and as the fit did not converge, see its warning"
            elif vars(self).get("solver") == "sgd":
                remedy += '; and as solver="sgd" stops near the optimum, fit with solver="auto"'
            raise ValueError(
                f"The fit's gradient is not near zero on these rows. {remedy}."
            ) from None

    def _rows(
        self, X: Any, y: Any, sample_weight: Any, offset: Any
    ) -> tuple[Source, Source, Array | None]:
        """The rows as `fit` saw them, the same without `class_weight`, and its multipliers."""

        def read(class_weight: Any) -> Data:
            return training_data(
                X, y, sample_weight, offset, class_weight, self.n_jobs, arrange, self._reading()
            )

        def arrange(classes: Array, y: Any) -> Array:
            return np.argsort(pd.Index(fitted).get_indexer(classes))

        fitted, class_weight = self.classes_[self._kept()], vars(self).get("class_weight")
        data = read(class_weight)
        if data.multilabel:
            raise ValueError("y has several labels, but the fit had one. Pass the y of the fit.")
        source, classes = data.source, data.classes[data.kept]
        if source.n_features != self.n_features_in_:
            raise ValueError(
                f"X has {source.n_features} features, but the fit had {self.n_features_in_}. "
                "Pass the rows that it was fitted to."
            )
        if classes.tolist() != fitted.tolist():
            raise ValueError(
                f"The classes that have weight are {classes[:10].tolist()}, but the fit had "
                f"{fitted[:10].tolist()}. Pass the rows and weights that it was fitted to."
            )
        if class_weight is None:
            return source, source, None
        plain = read(None)
        plain_totals = plain.source.totals[pd.Index(plain.kept).get_indexer(data.kept)]
        return source, plain.source, source.totals / plain_totals

    def _objective(self, source: Source, loss: Any) -> Objective:
        state = vars(self)
        C, l1_ratio = (state.get(f"{name}_", state.get(name)) for name in ("C", "l1_ratio"))
        C = inverse_strength(C, state.get("alpha", 1.0))
        return fitting.make_objective(self, source, loss, *strength(state["penalty"], C, l1_ratio))

    def _as_fitted(self, source: Source) -> tuple[Objective, Array]:
        """The objective that the fit minimised, on these rows, and its parameters."""
        n_classes = self._kept().size
        if self._one_vs_rest() and n_classes > 2:
            raise ValueError(
                "One-vs-rest has no joint likelihood to summarise. Fit with "
                "multi_class='multinomial', or fit each class as a binary model."
            )
        objective = self._objective(source, choose_loss("auto", n_classes))
        return objective, objective.pack(*self._kept_weights())

    def _summarise(self, request: "Request") -> "Summary":
        from fastlogreg.inference.summary import wald

        return wald(request)
