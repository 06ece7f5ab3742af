"""`LogisticRegression`."""

import math
import warnings
from typing import Any, Self

from sklearn import linear_model as sklearn_linear
from sklearn.utils.metaestimators import available_if

from fastlogreg.estimators import callbacks, fitting
from fastlogreg.estimators.classes import Data, linear_model, sole_class_fit
from fastlogreg.estimators.data import training_data
from fastlogreg.estimators.export import convert_to_onnx, plain_copy
from fastlogreg.estimators.options import TEXTBOOK, check_options, inverse_strength, strength
from fastlogreg.estimators.pairing import check_column_order
from fastlogreg.estimators.stream import learn_chunk
from fastlogreg.estimators.summary import SummaryMixin


def _streams(model: "LogisticRegression") -> bool:
    if model.solver != "sgd" or isinstance(model, sklearn_linear.LogisticRegressionCV):
        raise AttributeError('partial_fit needs LogisticRegression(solver="sgd").')
    return True


def _has_callbacks(model: "LogisticRegression") -> bool:
    return hasattr(sklearn_linear.LogisticRegression, "set_callbacks")


class LogisticRegression(SummaryMixin, sklearn_linear.LogisticRegression):
    """Logistic regression that reaches the optimum on raw data; a subclass of scikit-learn's.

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
        "auto" is softmax. Two classes always give the binary model. With "ovr", y may be a matrix
        of 0 and 1 that gives each row any number of labels.
    n_jobs : int or None
        Threads. None is every core.
    learning_rate : "auto" or float
        For "gd" and "sgd". "auto" is a rate that cannot diverge.
    penalty_factor : array of shape (features,)
        Multiplies each feature's penalty; 0 leaves it free.
    lower_bounds, upper_bounds : float or array of shape (features,)
        Limits on the coefficients of a binary or one-vs-rest model. None or infinity is no limit.
    threshold : float
        With two classes, `predict` gives the second where its probability is above this; with
        several labels, it gives each label whose probability is.
    fit_intercept, max_iter, warm_start, verbose, random_state
        As in scikit-learn. Only "sgd" is random.
    dual, intercept_scaling
        Accepted, and without effect.

    Attributes
    ----------
    coef_, intercept_, classes_, n_iter_, n_features_in_, feature_names_in_
        As in scikit-learn; the first two are always float64. A class that has no weight has
        zero coefficients and an intercept of minus infinity.
    converged_ : bool
        Whether the accuracy promise was kept. If not, `fit` warned.
    optimality_gap_ : float
        A proved upper bound on F less its minimum; infinite if there is no minimum.
    n_passes_ : int
        Reads of all the rows.
    cost_history_ : array
        F per row at the start and after each iteration.
    multi_class_ : "binary", "multinomial", "ovr" or "multilabel"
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
        lower_bounds: Any = None,
        upper_bounds: Any = None,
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
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self._reading().one_vs_rest
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit to dense or sparse X. Weights act as repeated rows; `offset` adds to the log odds.

        y is a class for each row; or a proportion from 0 to 1, with the trials as `sample_weight`;
        or soft labels, (rows, classes), whose rows sum to 1; or, with `multi_class="ovr"`, a dense
        or sparse matrix of 0 and 1 that has a column for each of several labels.
        """
        fitting.warn(callbacks.run(self, self._fit, X, y, sample_weight, offset))
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Warning | None:
        check_options(self)
        check_column_order(self, X)
        penalty = self._strength()
        data = training_data(
            X, y, sample_weight, offset, self.class_weight, self.n_jobs, reading=self._reading()
        )
        fitted, warning = self._solve(X, data, penalty, self.warm_start, self.verbose)
        if self.solver == "sgd":  # `partial_fit` goes on from here
            fitted |= {"rows_seen_": data.source.n_rows, "weight_seen_": data.source.weight}
        self._adopt(X, fitted)
        return warning

    def _solve(
        self, X: Any, data: Data, penalty: tuple[float, float], warm: bool = False, verbose: int = 0
    ) -> tuple[dict[str, Any], Warning | None]:
        """The attributes of the fit at this C and l1_ratio, and any warning that it deserves."""
        if data.trivial:
            coef, intercept, fitted = sole_class_fit(data.source)
            return fitted | linear_model(data, coef, intercept, self.multi_class), None
        fitting.check_bounds(self, data)
        loss = data.loss(self.multi_class)
        objective = fitting.make_objective(self, data.source, loss, *penalty)
        start = self._warm_start(objective, data) if warm else None
        result = fitting.solve(self, objective, start, verbose)
        warning = fitting.verdict(self, objective, result, X)
        model = linear_model(data, *fitting.own_units(objective, result.params), self.multi_class)
        return fitting.describe(objective, result) | model, warning

    def _strength(self) -> tuple[float, float]:
        return strength(self.penalty, inverse_strength(self.C, self.alpha), self.l1_ratio)

    def _validate_params(self) -> None:
        """scikit-learn's own check would refuse the arguments and values that are added here."""
        check_options(self)

    @property
    def solver_(self) -> str:
        self._check_fitted()
        return self.solver if self.solver in TEXTBOOK else "auto"

    def to_sklearn(self) -> Any:
        """The same fit as scikit-learn's own class, for tools that look up the exact type.

        That class has no threshold, offset or one-vs-rest, so a model that uses one is refused.
        """
        C, l1_ratio = self._strength()
        l1_ratio = l1_ratio if math.inf > C else 0.0
        arguments = {"C": C, "alpha": 1 / C, "l1_ratio": l1_ratio}
        return plain_copy(self, sklearn_linear.LogisticRegression, arguments, l1_ratio > 0)

    def onnx_converter(self) -> Any:
        """skl2onnx's hook. Its own converter reads `solver` as old releases of scikit-learn did."""
        return convert_to_onnx

    @available_if(_has_callbacks)
    def set_callbacks(self, *callbacks: Any) -> Self:
        """Have scikit-learn's callbacks called as each `fit` begins and ends."""
        if callbacks:
            warnings.warn(
                "Callbacks are called as the fit begins and ends, and not at each iteration, so "
                "they cannot stop it. For its progress, use verbose or cost_history_.",
                stacklevel=2,
            )
        return super(sklearn_linear.LogisticRegression, self).set_callbacks(*callbacks)

    @available_if(_streams)
    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> Self:
        """Take one shuffled pass over more rows. The first call must list all the `classes`.

        The penalty is that of a fit to every row seen so far, whose weight is `weight_seen_`.
        """
        check_options(self)
        check_column_order(self, X)
        self._adopt(X, learn_chunk(self, X, y, classes, sample_weight, offset))
        return self
