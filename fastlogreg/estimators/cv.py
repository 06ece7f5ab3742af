"""`LogisticRegressionCV`."""

import copy
from functools import cached_property
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn import config_context, get_config
from sklearn import linear_model as sklearn_linear
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, StratifiedKFold, check_cv
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing

from fastlogreg.estimators import callbacks, fitting, scoring
from fastlogreg.estimators.classes import Data
from fastlogreg.estimators.data import training_data
from fastlogreg.estimators.export import plain_copy
from fastlogreg.estimators.grids import given_grid, grid_from_data, is_auto
from fastlogreg.estimators.logistic import LogisticRegression
from fastlogreg.estimators.options import (
    check_option,
    check_options,
    inverse_strength,
    is_unset,
    strength,
)
from fastlogreg.estimators.pairing import check_column_order
from fastlogreg.estimators.search import Search
from fastlogreg.kernels.jit import Array
from fastlogreg.labels import encode
from fastlogreg.response import Response
from fastlogreg.sources import MemorySource
from fastlogreg.sources.convert import per_row
from fastlogreg.targets import as_target

_N_CS = 10  # the default of both Cs and alphas


def _ranked_strata(response: Response, n_folds: int) -> Array:
    """For a matrix of labels: strata of `n_folds` rows with like targets, one for each fold."""
    order = np.lexsort((response.labels[:, -1], response.strata()[0]))
    n_strata = max(order.size // max(n_folds, 1), 1)
    return np.argsort(order) * n_strata // order.size


class LogisticRegressionCV(LogisticRegression, sklearn_linear.LogisticRegressionCV):
    """Logistic regression with C and l1_ratio chosen by cross-validation.

    Parameters
    ----------
    Cs : int, list of float or "auto"
        The values to try, or how many to try from 1e-4 to 1e4. "auto" is 100 that suit the data.
    alphas : int, list of float or "auto"
        The same, as 1 / C. Set one or the other.
    l1_ratios : list of float
        The values to try; by default 0 alone. An explicit `penalty` overrides them.
    cv : int, splitter or list of (train, test)
        By default, five stratified folds. If `fit` is given `groups`, they keep groups whole.
    scoring : str or callable
        By default the log loss, negated. Scores are weighted by `sample_weight`.
    refit : bool
        Fit all the rows at the best values; or else average each fold's best coefficients.
    rule : "best" or "1se"
        Choose the best mean score; or the least C within a standard error of that.

    The other arguments are those of `LogisticRegression`.

    Attributes
    ----------
    C_, alpha_, l1_ratio_ : float
    Cs_, alphas_, l1_ratios_ : arrays
    scores_, n_iter_, optimality_gaps_ : arrays of shape (folds, l1_ratios, Cs)
    coefs_paths_ : array of shape (folds, l1_ratios, Cs, classes or 1, features + intercept)
    converged_ : bool
        Whether every fit, to the folds and to all the rows, converged. If not, `fit` warned.

    The other attributes are those of `LogisticRegression`.
    """

    # These are not used here, but routed to the splitter and the scorer.
    __metadata_request__fit: ClassVar = {"groups": UNUSED}
    __metadata_request__score: ClassVar = {"sample_weight": UNUSED}

    def __init__(
        self,
        *,
        Cs: Any = 10,
        alphas: Any = 10,
        l1_ratios: Any = None,
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str | None = "auto",
        scoring: Any = None,
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int = 10_000,
        class_weight: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        multi_class: str = "auto",
        random_state: Any = None,
        use_legacy_attributes: bool = False,
        penalty_factor: Any = None,
        threshold: float = 0.5,
        rule: str = "best",
        lower_bounds: Any = None,
        upper_bounds: Any = None,
    ) -> None:
        self.Cs = Cs
        self.alphas = alphas
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.penalty = penalty
        self.scoring = scoring
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.refit = refit
        self.intercept_scaling = intercept_scaling
        self.multi_class = multi_class
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes
        self.penalty_factor = penalty_factor
        self.threshold = threshold
        self.rule = rule
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds

    # `fit` sets these four. They are cached properties so that a stored value hides them, and so
    # that they hide scikit-learn's properties of the same names, which cannot be set.
    @cached_property
    def C_(self) -> float:
        raise NotFittedError("C_ is set by fit.")

    @cached_property
    def Cs_(self) -> Array:
        raise NotFittedError("Cs_ is set by fit.")

    @cached_property
    def alpha_(self) -> float:
        return 1 / self.C_

    @cached_property
    def alphas_(self) -> Array:
        return 1 / self.Cs_

    def _grid(self, data: Data, ratios: Array) -> tuple[Array, Array]:
        """The Cs to try, and their alphas. Whichever were given are kept exactly."""
        alphas = _N_CS if is_auto(self.alphas) and is_unset(self.Cs, _N_CS) else self.alphas
        if is_auto(alphas):
            raise ValueError("Set either Cs or alphas, but not both.")
        Cs = inverse_strength(self.Cs, alphas, _N_CS, "Cs or alphas")
        auto = is_auto(Cs) or is_auto(self.alphas)
        Cs = grid_from_data(self, data, ratios) if auto else given_grid(Cs)
        return Cs, np.array(self.alphas, np.float64) if np.ndim(self.alphas) else 1 / Cs

    def _ratios(self) -> Array:
        unset = self.l1_ratios is None or (
            isinstance(self.l1_ratios, str) and self.l1_ratios == "warn"
        )
        given = [None] if unset else np.atleast_1d(self.l1_ratios).tolist()
        if not given:
            raise ValueError("l1_ratios is empty. Give values from 0 to 1, or None.")
        for ratio in given:
            check_option("l1_ratio", ratio)
        return np.array(list(dict.fromkeys(strength(self.penalty, 1, ratio)[1] for ratio in given)))

    def _splits(self, X: Any, y: Any, data: Data, metadata: dict[str, Any]) -> list[Any]:
        assert isinstance(data.source, MemorySource)
        response, groups = data.source.response, metadata.get("groups")
        if groups is not None and (np.ma.is_masked(groups) or np.any(pd.isna(groups))):
            raise ValueError("groups has missing values. Give each row a group, or drop it.")
        rows, n_folds = np.arange(data.source.n_rows), 5 if self.cv is None else self.cv
        if not isinstance(n_folds, Integral):
            splitter = check_cv(self.cv)
        elif response.labels.ndim == 2:
            X = y = _ranked_strata(response, int(n_folds))
            splitter = StratifiedKFold(n_folds) if groups is None else GroupKFold(n_folds)
        else:
            if data.kept.size < len(data.classes):  # a class of no weight must not move the folds
                rows = rows[np.isin(encode(as_target(y)).codes, data.kept)]
                metadata = scoring.of_rows(metadata, rows, data.source.n_rows)
            X = y = response.labels[rows]
            splitter = (StratifiedKFold if groups is None else StratifiedGroupKFold)(n_folds)
        return [(rows[train], rows[test]) for train, test in splitter.split(X, y, **metadata)]

    def _get_scorer(self) -> Any:
        """The scorer of `score`. By default it is the accuracy, and takes the weights."""
        if not scoring.is_default(self.scoring):
            return get_scorer(self.scoring)
        with config_context(enable_metadata_routing=True):
            return get_scorer("accuracy").set_score_request(sample_weight=True)

    def get_metadata_routing(self) -> MetadataRouter:
        """Where metadata goes: to this estimator, its splitter and its scorer."""
        splitting = MethodMapping().add(caller="fit", callee="split")
        rating = (
            MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
        )
        splitter = self.cv if hasattr(self.cv, "split") else StratifiedGroupKFold()
        router = MetadataRouter(owner=self).add_self_request(self)
        router.add(splitter=splitter, method_mapping=splitting)
        return router.add(scorer=self._get_scorer(), method_mapping=rating)

    def _route(self, method: str, **given: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The metadata for the splitter, and that for the scorer."""
        given = {name: value for name, value in given.items() if value is not None}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, method, **given)
            return dict(routed["splitter"].get("split", {})), dict(routed["scorer"]["score"])
        weights = given.pop("sample_weight", None)
        if unknown := given.keys() - ({"groups"} if method == "fit" else set()):
            raise ValueError(
                f"Passing {sorted(unknown)} to {method} is only supported if "
                "enable_metadata_routing=True. Set that with sklearn.set_config."
            )
        return given, scoring.weighting(self._get_scorer(), weights)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        groups: Any = None,
        **params: Any,
    ) -> Self:
        """Search, then refit. `groups` goes to the splitter; `params` need metadata routing."""
        metadata = params | {"groups": groups}
        fitting.warn(callbacks.run(self, self._search, X, y, sample_weight, offset, metadata))
        return self

    def _search(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, metadata: dict[str, Any]
    ) -> Warning | None:
        check_options(self)
        check_column_order(self, X)
        ratios = self._ratios()
        data = training_data(
            X, y, sample_weight, offset, self.class_weight, self.n_jobs, reading=self._reading()
        )
        if not isinstance(data.source, MemorySource):
            raise ValueError("Cross-validation needs data in memory. Use logistic_path on a split.")
        data.source.check_finite()
        Cs, alphas = self._grid(data, ratios)
        to_splitter, to_scorer = self._route("fit", sample_weight=sample_weight, **metadata)
        if "sample_weight" in to_scorer:
            weights = to_scorer["sample_weight"]
            to_scorer["sample_weight"] = per_row("sample_weight", weights, data.source.n_rows)
        splits = self._splits(X, y, data, to_splitter)
        search = Search(self, data, len(splits), ratios, Cs)
        search.run(X, y, splits, to_scorer)
        if self.rule == "1se":
            r, c = search.within_one_standard_error()
        else:
            r, c = search.best_overall() if self.refit else search.best_by_fold()
        C, alpha, ratio = (float(each.mean()) for each in (Cs[c], alphas[c], ratios[r]))
        if not self.refit and not is_unset(self.Cs, _N_CS):  # the mean is of whichever was given
            alpha = 1 / C
        elif not self.refit and not is_unset(self.alphas, _N_CS):
            C = 1 / alpha if alpha else np.inf
        # Without `refit`, a fit to all the rows still shows whether they are separated.
        penalty = strength(self.penalty, C, ratio)
        fitted, warning = self._solve(X, data, penalty)
        if not self.refit:
            fits = search.paths[search.averaged_folds(), r, c]
            # Rounding could take a mean off a bound on which every fold rests.
            mean = fits.mean(axis=0).clip(fits.min(axis=0), fits.max(axis=0))
            averaged = {"coef_": mean[:, :-1].copy(), "intercept_": mean[:, -1].copy()}
            fitted["optimality_gap_"] += self._excess(data, penalty, averaged, fitted)
            fitted |= averaged
        warning = warning or search.verdict()
        fitted["converged_"] = warning is None
        fitted |= {"C_": C, "alpha_": alpha, "l1_ratio_": ratio}
        fitted |= {"Cs_": Cs, "alphas_": alphas, "l1_ratios_": ratios}
        fitted |= {"scores_": search.scores, "n_iter_": search.n_iter}
        fitted["optimality_gaps_"] = search.gaps
        fitted["coefs_paths_"] = search.paths if self.fit_intercept else search.paths[..., :-1]
        self._adopt(X, fitted)
        return warning

    def _excess(
        self, data: Data, penalty: tuple[float, float], one: dict[str, Any], other: dict[str, Any]
    ) -> float:
        """A bound on how far F, on all the rows, is greater for one model than for the other."""
        if data.trivial:
            return 0.0
        loss = data.loss(self.multi_class)
        objective, points = fitting.make_objective(self, data.source, loss, *penalty), []
        for fit in (one, other):
            coef, intercept = data.narrow(fit["coef_"], fit["intercept_"], self.multi_class)
            points.append(objective.evaluate(objective.pack(coef.T, intercept)))
        return max(points[0].value - points[1].value, 0.0) + sum(map(objective.noise, points))

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, **params: Any
    ) -> float:
        """The score by `scoring` if that was given, as in scikit-learn; or else the accuracy."""
        _, metadata = self._route("score", sample_weight=sample_weight, **params)
        if scoring.is_default(self.scoring):
            return super().score(X, y, sample_weight, offset)
        if offset is not None:
            raise ValueError("A scorer takes no offset. Score predict_proba(X, offset) yourself.")
        plain = copy.copy(self)
        plain.scoring = None  # a scorer may itself call `score`
        return scoring.rate(self._get_scorer(), plain, X, y, metadata)

    def to_sklearn(self) -> Any:
        """The same fit as scikit-learn's own `LogisticRegressionCV`. See `LogisticRegression`."""
        self._check_fitted()
        ratios = self._ratios()
        arguments: dict[str, Any] = {"Cs": self.Cs_, "alphas": self.alphas_, "l1_ratios": ratios}
        if not scoring.is_default(self.scoring):
            arguments["scoring"] = self.scoring
        arguments["use_legacy_attributes"] = False
        return plain_copy(self, sklearn_linear.LogisticRegressionCV, arguments, bool(ratios.any()))
