"""The search of a cross-validation: a path of fits on each fold, and their held-out scores."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlogreg.estimators import fitting
from fastlogreg.estimators.classes import Data, sole_class_fit
from fastlogreg.estimators.folds import Fit, Fold, Given
from fastlogreg.estimators.path import walk
from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.threads import serial_blas
from fastlogreg.limits import require_memory
from fastlogreg.sources import MemorySource
from fastlogreg.targets import as_target


class Search:
    """Arrays whose first three axes are (folds, l1_ratios, Cs)."""

    def __init__(self, model: Any, data: Data, n_folds: int, ratios: Array, Cs: Array) -> None:
        self._model, self._data, self._ratios, self._Cs = model, data, ratios, Cs
        shape = n_folds, ratios.size, Cs.size
        each = data.n_scores, data.source.n_features + 1
        n_values = np.prod([*shape, *each], dtype=float)
        require_memory(8 * n_values, "Keeping every fold's coefficients", "Use fewer Cs or folds.")
        self.paths = np.full((*shape, *each), np.nan)  # the last column holds the intercepts
        self.scores, self.n_iter = np.full(shape, np.nan), np.zeros(shape, np.int32)
        self.complete = np.zeros(n_folds, bool)  # whether a fold trained on every class
        self.gaps = np.full(shape, np.nan)  # bounds on F less its minimum
        self._failures: list[tuple[int, float, Warning]] = []  # the fold, the C and the reason
        self._guides: dict[Any, list[Fit]] = {}  # the latest path on each set of classes

    def run(
        self, X: Any, y: Any, splits: list[tuple[Array, Array]], metadata: dict[str, Any]
    ) -> None:
        """Fill the arrays. `metadata` is for the scorer."""
        model, data, source = self._model, self._data, self._data.source
        assert isinstance(source, MemorySource)
        given = None
        if source.response.labels.ndim == 2:  # `class_weight` may have changed the source's
            y = as_target(y)
            given = Given(y, model._reading().encode(y)[1].codes)
        if sp.issparse(X) and (model.scoring is not None or model.multi_class == "ovr"):
            X = X.tocsr()  # its held-out rows will be copied
        with serial_blas(), fitting.progress(model.verbose, "fit") as show:
            for f, split in enumerate(splits):
                train = split[0]
                if not train.size or (
                    source.response.weights.size and not source.response.weights[train].any()
                ):
                    message = f"Fold {f} has no training rows that have weight; it is left out."
                    warnings.warn(message, stacklevel=5)
                    continue
                fold = Fold(model, data, split, metadata, given)
                self.complete[f] = not fold.lacking.size
                if fold.lacking.size and data.multilabel:
                    warnings.warn(
                        f"The labels {fold.lacking[:10].tolist()} never vary in the training rows "
                        f"of fold {f}, so it predicts them with certainty.",
                        stacklevel=5,
                    )
                elif fold.lacking.size:
                    warnings.warn(
                        f"Fold {f} has no training rows of class {fold.lacking.tolist()}, so it "
                        "gives them probability 0. Use stratified or shuffled folds.",
                        stacklevel=5,
                    )
                layout = fold.data.within(data)
                for r in range(self._ratios.size):
                    fits = self._path(X, fold, f, r, show)
                    self.paths[f, r] = [
                        np.column_stack(layout.widen(*fit, model.multi_class)) for fit in fits
                    ]
                    self.scores[f, r] = 0.0 if data.trivial else fold.scores(fits, X)

    def _path(self, X: Any, fold: Fold, f: int, r: int, show: Any) -> list[Fit]:
        if fold.data.trivial:
            self.gaps[f, r] = 0.0
            return [sole_class_fit(fold.data.source)[:2]] * self._Cs.size
        fits: list[Any] = [None] * self._Cs.size
        key = r, fold.data.kept.tobytes()
        guide = self._guides[key] if key in self._guides and fold.firm else None
        Cs, ratio = self._Cs, self._ratios[r]
        if fold.loss.n_scores == 1 and fold.lacking.size and self._model.multi_class != "ovr":
            # C must mean what it does in the refit, which is softmax. On two classes that has the
            # coefficients -w / 2 and w / 2, whose L1 penalty is w's and whose L2 is half of w's.
            scale = ratio + (1 - ratio) / 2
            Cs, ratio = Cs / scale, ratio / scale
        for c, objective, result in walk(self._model, fold.objective, Cs, ratio, guide):
            fits[c] = fitting.own_units(objective, result.params)
            self.n_iter[f, r, c], self.gaps[f, r, c] = result.n_iter, result.gap
            if warning := fitting.verdict(self._model, objective, result, X):
                self._failures.append((f, self._Cs[c], warning))
            if show:
                show(f"of {self.n_iter.size}")
        self._guides[key] = fits
        return fits

    def verdict(self) -> Warning | None:
        """If some fits did not converge, the warning of the first, with its place and the count."""
        if not self._failures:
            return None
        f, C, warning = self._failures[0]
        place = (
            f"{len(self._failures)} of the {self.n_iter.size} fits to folds did not converge. "
            f"The first was in fold {f}, at C = {C:.3g}."
        )
        warning.args = (f"{place} {warning.args[0]}", *warning.args[1:])
        return warning

    def best_overall(self) -> tuple[Array, Array]:
        """The positions of the l1_ratio and the C whose mean score is the best."""
        return _best(self._ranked(self._scored()).mean(axis=0, keepdims=True))

    def within_one_standard_error(self) -> tuple[Array, Array]:
        """The same for the best l1_ratio's least C whose mean is within a standard error of that.

        This is the rule of Breiman et al., "Classification and Regression Trees" (1984).
        """
        r, c = self.best_overall()
        scores = self._ranked(self._scored())[:, r[0]]
        if len(scores) < 2:
            raise ValueError("`rule='1se'` needs the scores of two folds or more; there is one.")
        means, best = scores.mean(axis=0), scores[:, c[0]]
        error = best.std(ddof=1) / np.sqrt(best.size) if np.isfinite(best).all() else 0.0
        near = np.flatnonzero(means >= means[c[0]] - error)
        return r, near[[self._Cs[near].argmin()]]

    def best_by_fold(self) -> tuple[Array, Array]:
        """The positions of the best l1_ratio and C of each of the `averaged_folds`."""
        return _best(self._ranked(self.averaged_folds()))

    def averaged_folds(self) -> Array:
        """The positions of the folds that have a score and every class."""
        folds = self._scored() & self.complete
        if not folds.any():
            raise ValueError(
                "No fold has training rows of every class, so their coefficients cannot be "
                "averaged. Use stratified or shuffled folds, or refit=True."
            )
        return np.flatnonzero(folds)

    def _scored(self) -> Array:
        scored = ~np.isnan(self.scores).all(axis=(1, 2))
        if not scored.any():
            raise ValueError("No fold has a score. Use fewer folds, or another scoring.")
        return scored

    def _ranked(self, folds: Array) -> Array:
        return np.nan_to_num(self.scores[folds], nan=-np.inf, neginf=-np.inf)


def _best(scores: Array) -> tuple[Array, Array]:
    """For each (l1_ratios, Cs) table, where its greatest is. A tie goes to the earlier C."""
    by_C = scores.transpose(0, 2, 1)
    c, r = np.unravel_index(by_C.reshape(len(by_C), -1).argmax(axis=1), by_C.shape[1:])
    return r, c
