"""`FirthLogisticRegression`."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastlogreg.estimators import fitting
from fastlogreg.estimators.classes import linear_model, sole_class_fit
from fastlogreg.estimators.data import training_data
from fastlogreg.estimators.options import check_options
from fastlogreg.estimators.summary import SummaryMixin
from fastlogreg.inference.firth import Firth
from fastlogreg.kernels.threads import serial_blas
from fastlogreg.losses import Loss
from fastlogreg.objective import Objective
from fastlogreg.penalties import Penalty
from fastlogreg.sources import Source
from fastlogreg.targets import Reading

if TYPE_CHECKING:
    from fastlogreg.inference.summary import Request
    from fastlogreg.inference.table import Summary


class FirthLogisticRegression(SummaryMixin):
    """Binary logistic regression with Firth's bias reduction: finite even under separation.

    It minimises sum(weight * log loss) - log det(X'WX) / 2, on a full-rank basis of the columns
    and the intercept. Its `summary` has profile-likelihood intervals and penalised
    likelihood-ratio p-values.

    Parameters
    ----------
    tol : float
        Scales how far the estimates may be from the optimum: at the default, about a billionth
        of a standard error.
    fit_intercept, max_iter, n_jobs, threshold
        As in `LogisticRegression`, whose attributes this also has.
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        tol: float = 1e-4,
        max_iter: int = 1_000,
        n_jobs: int | None = None,
        threshold: float = 0.5,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.threshold = threshold

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit to dense or sparse X. Weights act as repeated rows; `offset` adds to the log odds."""
        check_options(self)
        data = training_data(X, y, sample_weight, offset, None, self.n_jobs, None, self._reading())
        if data.kept.size > 2:
            raise ValueError(
                f"Only binary classification is supported. y has {data.kept.size} classes: use "
                "LogisticRegression, whose penalty also keeps the estimates finite."
            )
        if data.kept.size == 1:
            coef, intercept, fitted = sole_class_fit(data.source)
        else:
            objective = self._objective(data.source, Loss(2))
            with serial_blas():
                result = Firth(objective).fit(self.tol, self.max_iter)[0]
            coef, intercept = fitting.own_units(objective, result.params)
            fitted = fitting.describe(objective, result)
        del fitted["optimality_gap_"]  # the penalty is not convex, so duality gives no bound
        self._adopt(X, fitted | linear_model(data, coef, intercept, "auto"))
        if not self.converged_:
            fitting.warn(
                ConvergenceWarning(
                    f"The fit stopped short of the optimum after {self.n_iter_[0]} iterations. "
                    "Raise `max_iter`, or look for extreme values in X."
                )
            )
        return self

    def _reading(self) -> Reading:
        return Reading(refuser=type(self).__name__)

    def _objective(self, source: Source, loss: Any) -> Objective:
        unpenalised = Penalty.of(np.inf, 0.0, np.ones(source.n_features))
        return Objective(source, loss, unpenalised, bool(self.fit_intercept))

    def _summarise(self, request: "Request") -> "Summary":
        from fastlogreg.inference.summary import profiled

        if request.cov != "model":
            raise ValueError(
                f"`cov={request.cov!r}` does not apply to Firth's method, whose intervals and "
                "tests come from the penalised likelihood. Leave `cov` and `groups` unset."
            )
        return profiled(request)
