"""`LogisticRegression`."""

from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from fastlogreg.estimators import fitting
from fastlogreg.estimators.data import training_data
from fastlogreg.estimators.options import check_options, inverse_strength, strength
from fastlogreg.estimators.summary import SummaryMixin
from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective


def _streams(model: "LogisticRegression") -> bool:
    if model.solver != "sgd":
        raise AttributeError('partial_fit needs solver="sgd".')
    return True


class LogisticRegression(SummaryMixin):
    """Logistic regression that reaches the optimum on raw data; a drop-in for scikit-learn's.

    It minimises F = sum(weight * log loss) + penalty / C, with a free intercept.

    Parameters
    ----------
    penalty : "auto", "l1", "l2", "elasticnet" or None
        "auto" follows `l1_ratio` and `C`; any other value overrides them.
    C : float
        The inverse of the penalty's strength. `np.inf` is unpenalised.
    alpha : float
        1 / C, as scikit-learn spells it from version 1.10. Set one or the other.
    l1_ratio : float
        0 is L2, 1 is L1, and between them is the elastic net.
    tol : float
        Scales how far F may be above its minimum: at the default, 1e-6 of it at most.
    class_weight : None, "balanced" or dict
        Multiplies the weights of each class's rows.
    solver : str
        "auto", as are all of scikit-learn's names; or "gd", "sgd", "cg", "bfgs" or "newton".
    multi_class : "auto", "multinomial" or "ovr"
        "auto" is softmax. Two classes always give the binary model.
    n_jobs : int or None
        Threads. None is every core.
    learning_rate : "auto" or float
        For "gd" and "sgd". "auto" is a rate that cannot diverge.
    penalty_factor : array of shape (features,)
        Multiplies each feature's penalty; 0 leaves it free.
    threshold : float
        With two classes, `predict` gives the second where its probability is above this.
    fit_intercept, max_iter, warm_start, verbose, random_state
        As in scikit-learn. Only "sgd" is random.
    dual, intercept_scaling
        Accepted, and without effect.

    Attributes
    ----------
    coef_, intercept_, classes_, n_iter_, n_features_in_, feature_names_in_
        As in scikit-learn; the first two are always float64.
    converged_ : bool
        Whether the accuracy promise was kept. If not, `fit` warned.
    n_passes_ : int
        Reads of all the rows.
    cost_history_ : array
        F per row at the start and after each iteration.
    multi_class_ : "binary", "multinomial" or "ovr"
    learning_rate_, gradient_norms_
        After "gd": the rate, and the gradient's length beside each cost.
    """

    def __init__(
        self,
        penalty: str | None = "auto",
        *,
        C: float = 1.0,
        alpha: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "auto",
        max_iter: int = 10_000,
        multi_class: str = "auto",
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        learning_rate: float | str = "auto",
        penalty_factor: Any = None,
        threshold: float = 0.5,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.multi_class = multi_class
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.learning_rate = learning_rate
        self.penalty_factor = penalty_factor
        self.threshold = threshold

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit to dense or sparse X. Weights act as repeated rows; `offset` adds to the log odds."""
        check_options(self)
        source, classes = training_data(X, y, sample_weight, offset, self.class_weight, self.n_jobs)
        loss, kind = fitting.choose_loss(self.multi_class, len(classes))
        C, l1_ratio = strength(self.penalty, inverse_strength(self.C, self.alpha), self.l1_ratio)
        objective = fitting.make_objective(self, source, loss, C, l1_ratio)
        start = self._previous(objective, classes) if self.warm_start else None
        result = fitting.solve(self, objective, start, self.verbose)
        warning = fitting.verdict(self, objective, result, X)
        coef, intercept = fitting.own_units(objective, result.params)
        model = {"coef_": coef, "intercept_": intercept, "classes_": classes, "multi_class_": kind}
        if self.solver == "sgd":  # `partial_fit` goes on from here
            model |= {"rows_seen_": source.n_rows, "weight_seen_": source.weight}
        self._adopt(X, model | fitting.describe(objective, result))
        fitting.warn(warning)
        return self

    def _previous(self, objective: Objective, classes: Array) -> Array | None:
        """The last fit's parameters, if they suit this one."""
        if "coef_" not in vars(self) or not np.array_equal(
            getattr(self, "classes_", classes), classes
        ):
            return None
        coef, intercept = self._weights()
        suits = coef.shape == (objective.source.n_features, objective.loss.n_scores)
        return objective.pack(coef, intercept) if suits else None

    @available_if(_streams)
    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> Self:
        """Take one shuffled pass over more rows. The first call must list all the `classes`.

        The penalty is that of a fit to every row seen so far, whose weight is `weight_seen_`.
        """
        from fastlogreg.estimators.stream import learn_chunk

        check_options(self)
        self._adopt(X, learn_chunk(self, X, y, classes, sample_weight, offset))
        return self
