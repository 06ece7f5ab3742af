"""`summary`, for the estimators that have one."""

from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import validate_data

from fastlogreg.estimators import fitting
from fastlogreg.estimators.base import LinearClassifier
from fastlogreg.estimators.data import Data, training_data
from fastlogreg.estimators.lazy import header, is_dask
from fastlogreg.estimators.options import check_options, inverse_strength, strength
from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.threads import serial_blas
from fastlogreg.objective import Objective
from fastlogreg.sources import Source
from fastlogreg.sources.convert import check_length

if TYPE_CHECKING:
    from fastlogreg.inference.covariance import Grouped
    from fastlogreg.inference.summary import Request
    from fastlogreg.inference.table import Summary


def _grouped(
    source: Source, X: Any, y: Any, weights: Any, offset: Any, groups: Any, n_jobs: int | None
) -> "Grouped":
    """The source's `gather`, for jobs that also take the groups of their rows."""
    if not (is_dask(X) and is_dask(groups)):
        groups = groups.compute() if is_dask(groups) else groups
        check_length("groups", np.shape(groups), source.n_rows)
        groups = pd.Series(groups)  # NumPy would turn a NaN among text into "nan"
    if is_dask(X):
        from fastlogreg.estimators import lazy_dask

        return lazy_dask.grouped(source, X, y, weights, offset, groups, n_jobs)
    return lambda job, *arguments, merge: source.gather(job, groups, *arguments, merge=merge)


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
    ) -> "Summary":
        """Coefficients, standard errors, p-values and intervals at the exact optimum.

        X, y, `sample_weight` and `offset` must be those of the fit, which must be unpenalised.
        `cov` is "model", "HC0" to "HC3" or, with a label a row in `groups`, "cluster".
        """
        from fastlogreg.inference import covariance, optimum, summary

        self._check_fitted()
        check_options(self)
        if not (isinstance(level, Real) and 0 < level < 1):
            raise ValueError(f"level must be between 0 and 1, such as 0.95; got {level!r}.")
        validate_data(self, header(X), reset=False, skip_check_array=True, ensure_2d=False)
        source, multipliers = self._rows(X, y, sample_weight, offset)
        objective, params = self._as_fitted(source)
        if not objective.penalty.free.all():
            raise ValueError(
                "Wald p-values do not hold for a penalised fit. Fit again with C=np.inf "
                "(for cross-validation, with LogisticRegression)."
            )
        covariance.check_kind(cov, objective.loss, groups)
        if multipliers is not None and cov == "model":
            raise ValueError(
                "Model-based standard errors do not hold after class_weight. "
                "Ask for robust ones, such as cov='HC0'."
            )
        if groups is not None:
            groups = _grouped(source, X, y, sample_weight, offset, groups, self.n_jobs)
        names = vars(self).get("feature_names_in_", [f"x{j}" for j in range(source.n_features)])
        request = summary.Request(
            objective, params, self.get_params()["tol"], list(names), self.classes_.tolist(),
            multipliers, cov, groups, float(level),
        )  # fmt: skip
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

    def _rows(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> tuple[Source, Array | None]:
        """The rows as `fit` saw them, and what `class_weight` multiplied each class's weight by."""

        def read(class_weight: Any) -> Data:
            return training_data(X, y, sample_weight, offset, class_weight, self.n_jobs, arrange)

        def arrange(classes: Array, y: Any) -> Array:
            return np.argsort(pd.Index(self.classes_).get_indexer(classes))

        class_weight = vars(self).get("class_weight")
        source, classes = read(class_weight)
        if source.n_features != self.n_features_in_:
            raise ValueError(
                f"X has {source.n_features} features, but the fit had {self.n_features_in_}. "
                "Pass the rows that it was fitted to."
            )
        if classes.tolist() != self.classes_.tolist():
            raise ValueError(
                f"y has the classes {classes[:10].tolist()}, but the fit had "
                f"{self.classes_[:10].tolist()}. Pass the rows and weights that it was fitted to."
            )
        if class_weight is None:
            return source, None
        plain = read(None)
        return source, source.totals / plain.source.totals[
            pd.Index(plain.classes).get_indexer(classes)
        ]

    def _objective(self, source: Source, loss: Any) -> Objective:
        state = vars(self)
        C, l1_ratio = (state.get(f"{name}_", state.get(name)) for name in ("C", "l1_ratio"))
        C = inverse_strength(C, state.get("alpha", 1.0))
        return fitting.make_objective(self, source, loss, *strength(state["penalty"], C, l1_ratio))

    def _as_fitted(self, source: Source) -> tuple[Objective, Array]:
        """The objective that the fit minimised, on these rows, and its parameters."""
        if self._one_vs_rest():
            raise ValueError(
                "One-vs-rest has no joint likelihood to summarise. Fit with "
                "multi_class='multinomial', or fit each class as a binary model."
            )
        objective = self._objective(source, fitting.choose_loss("auto", len(self.classes_))[0])
        return objective, objective.pack(*self._weights())

    def _summarise(self, request: "Request") -> "Summary":
        from fastlogreg.inference.summary import wald

        return wald(request)
