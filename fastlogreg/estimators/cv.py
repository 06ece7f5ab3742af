"""`LogisticRegressionCV`."""

import copy
import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import get_scorer
from sklearn.model_selection import StratifiedKFold, check_cv

from fastlogreg.estimators import fitting
from fastlogreg.estimators.data import training_data
from fastlogreg.estimators.folds import Fold, weighting
from fastlogreg.estimators.options import check_option, check_options, inverse_strength, strength
from fastlogreg.estimators.path import grid, walk
from fastlogreg.estimators.summary import SummaryMixin
from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.threads import serial_blas
from fastlogreg.limits import require_memory
from fastlogreg.sources import MemorySource
from fastlogreg.sources.convert import per_row


class LogisticRegressionCV(SummaryMixin):
    """Logistic regression with C and l1_ratio chosen by cross-validation.

    Parameters
    ----------
    Cs : int or list of float
        The values to try, or how many to try from 1e-4 to 1e4.
    alphas : int or list of float
        The same, as 1 / C. Set one or the other.
    l1_ratios : list of float
        The values to try; by default 0 alone. An explicit `penalty` overrides them.
    cv : int, splitter or list of (train, test)
        By default, five stratified folds.
    scoring : str or callable
        By default the log loss, negated. Scores are weighted by `sample_weight`.
    refit : bool
        Fit all the rows at the best values; or else average each fold's best coefficients.

    The other arguments are those of `LogisticRegression`.

    Attributes
    ----------
    C_, alpha_, l1_ratio_ : float
    Cs_, alphas_, l1_ratios_ : arrays
    scores_, n_iter_ : arrays of shape (folds, l1_ratios, Cs)
    coefs_paths_ : array of shape (folds, l1_ratios, Cs, classes or 1, features + intercept)

    The other attributes are those of `LogisticRegression`.
    """

    C_: float
    Cs_: Array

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

    @property
    def alpha_(self) -> float:
        return 1 / self.C_

    @property
    def alphas_(self) -> Array:
        return 1 / self.Cs_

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

    def _splits(self, X: Any, y: Any, labels: Array, groups: Any) -> list[tuple[Array, Array]]:
        if self.cv is None or isinstance(self.cv, Integral):
            return list(StratifiedKFold(5 if self.cv is None else self.cv).split(labels, labels))
        rows = np.arange(labels.size)
        return [(rows[train], rows[test]) for train, test in check_cv(self.cv).split(X, y, groups)]

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, groups: Any = None
    ) -> Self:
        """Search, then refit. `groups` goes to the splitter."""
        check_options(self)
        Cs = grid(inverse_strength(self.Cs, self.alphas, 10, "Cs or alphas"))
        ratios = self._ratios()
        source, classes = training_data(X, y, sample_weight, offset, self.class_weight, self.n_jobs)
        if not isinstance(source, MemorySource):
            raise ValueError("Cross-validation needs data in memory. Use logistic_path on a split.")
        loss, kind = fitting.choose_loss(self.multi_class, len(classes))
        source.check_finite()
        splits = self._splits(X, y, source.labels, groups)
        shape = (len(splits), ratios.size, Cs.size)
        n_values = np.prod(shape) * loss.n_scores * (source.n_features + 1.0)
        require_memory(8 * n_values, "Keeping every fold's coefficients", "Use fewer Cs or folds.")
        paths = np.full((*shape, loss.n_scores, source.n_features + 1), np.nan)
        scores, n_iter, short = np.full(shape, np.nan), np.zeros(shape, np.int32), 0
        weights = (
            None
            if sample_weight is None
            else per_row("sample_weight", sample_weight, source.n_rows)
        )
        rows = X.tocsr() if sp.issparse(X) and self.scoring is not None else X
        guides: dict[Any, Any] = {}  # the latest path on each set of classes
        with serial_blas(), fitting.progress(self.verbose, "fit") as show:
            for f, split in enumerate(splits):
                fold = Fold.of(self, source, classes, split, weights)
                if fold is None:
                    message = f"Fold {f} has training rows of under two classes; it is left out."
                    warnings.warn(message, stacklevel=2)
                    continue
                if fold.kept.size < len(classes):
                    warnings.warn(
                        f"Fold {f} has no training rows of class "
                        f"{np.delete(classes, fold.kept).tolist()}; it is scored without them.",
                        stacklevel=2,
                    )
                for r, ratio in enumerate(ratios):
                    fits: list[Any] = [None] * Cs.size
                    key = r, fold.kept.tobytes()
                    guide = guides[key] if key in guides and fold.firm else None
                    for c, objective, result in walk(self, fold.objective, Cs, ratio, guide):
                        fits[c] = fitting.own_units(objective, result.params)
                        paths[f, r, c], n_iter[f, r, c] = fold.widened(*fits[c]), result.n_iter
                        short += not result.converged
                        if show:
                            show(f"of {n_iter.size}")
                    scores[f, r], guides[key] = fold.scores(fits, rows), fits
        usable = ~np.isnan(scores).all(axis=(1, 2))
        if not usable.any():
            raise ValueError("No fold has a score. Use fewer folds, or another scoring.")
        ranked = np.nan_to_num(scores[usable], nan=-np.inf, neginf=-np.inf)
        if self.refit:
            r, c = np.unravel_index(ranked.mean(axis=0).argmax(), shape[1:])
            C, ratio = float(Cs[c]), float(ratios[r])
            objective = fitting.make_objective(
                self, source, loss, *strength(self.penalty, C, ratio)
            )
            result = fitting.solve(self, objective)
            warning = fitting.verdict(self, objective, result, X)
            coef, intercept = fitting.own_units(objective, result.params)
            fitted = fitting.describe(objective, result)
        else:
            r, c = np.unravel_index(ranked.reshape(len(ranked), -1).argmax(axis=1), shape[1:])
            C, ratio = float(Cs[c].mean()), float(ratios[r].mean())
            mean = paths[np.flatnonzero(usable), r, c].mean(axis=0)
            coef, intercept, warning = mean[:, :-1].copy(), mean[:, -1].copy(), None
            fitted = fitting.describe(objective, result)
            whole = fitting.make_objective(self, source, loss, *strength(self.penalty, C, ratio))
            if whole.penalty.free.any():  # folds are not checked for separation
                warning = fitting.verdict(self, whole, fitting.solve(self, whole), X)
            fitted["converged_"] = not short and warning is None
        if short and warning is None:
            warning = ConvergenceWarning(
                f"{short} of the {n_iter.size} fits to folds stopped short of the optimum. "
                "Raise max_iter, or leave out the largest values of C."
            )
        fitted |= {
            "coef_": coef,
            "intercept_": intercept,
            "classes_": classes,
            "multi_class_": kind,
        }
        fitted |= {"C_": C, "l1_ratio_": ratio, "Cs_": Cs, "l1_ratios_": ratios, "scores_": scores}
        paths = paths if self.fit_intercept else paths[..., :-1]
        self._adopt(X, fitted | {"coefs_paths_": paths, "n_iter_": n_iter})
        fitting.warn(warning)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The score by `scoring` if that was given, as in scikit-learn; or else the accuracy."""
        if self.scoring in (None, "warn"):
            return super().score(X, y, sample_weight, offset)
        if offset is not None:
            raise ValueError("A scorer takes no offset. Score predict_proba(X, offset) yourself.")
        scorer = get_scorer(self.scoring)
        extra = {} if sample_weight is None else weighting(scorer, sample_weight)
        plain = copy.copy(self)
        plain.scoring = None  # a scorer may itself call `score`
        return float(scorer(plain, X, y, **extra))
