"""Fits along a grid of C, each started from the last."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastlogreg.estimators import fitting
from fastlogreg.estimators.classes import Data, linear_model, sole_class_fit
from fastlogreg.estimators.data import training_data
from fastlogreg.estimators.grids import given_grid, grid_from_data, is_auto
from fastlogreg.estimators.logistic import LogisticRegression
from fastlogreg.estimators.options import TUNED, check_options, strength
from fastlogreg.estimators.pairing import check_column_order
from fastlogreg.kernels.jit import Array
from fastlogreg.limits import require_memory
from fastlogreg.objective import Objective
from fastlogreg.solvers.auto import minimise_together
from fastlogreg.solvers.result import Result

_TOGETHER = 12  # fits that share a pass: with more, each costs no less


class _Arrays(NamedTuple):
    Cs: Array
    coefs: Array
    intercepts: Array
    classes: Array


class Path(_Arrays):
    """The fits along a grid of C. As a tuple, it is (Cs, coefs, intercepts, classes).

    `coefs` is (Cs, classes or 1, features), and `intercepts` is (Cs, classes or 1).
    """

    _template: LogisticRegression  # has the arguments, and the names of the features
    _attributes: list[dict[str, Any]]  # of each fit, but for its coefficients and intercepts

    @property
    def optimality_gaps(self) -> Array:
        """At each C, a proved upper bound on F less its minimum."""
        return np.array([fitted["optimality_gap_"] for fitted in self._attributes])

    def model(self, i: int) -> LogisticRegression:
        """The fitted estimator at `Cs[i]`. It shares nothing with the path."""
        model = copy.copy(self._template).set_params(C=float(self.Cs[i]))
        vars(model).update(self._attributes[i], coef_=self.coefs[i], intercept_=self.intercepts[i])
        return copy.deepcopy(model)


def _side_by_side(model: Any, path: list[Objective], guide: list[Array]) -> dict[int, Result]:
    """The fits at which the guide moved, if they can share their passes."""
    moves = [
        k
        for k, here in enumerate(path)
        if not (here.penalty.free.any() or (k and np.array_equal(guide[k], guide[k - 1])))
    ]
    solved: dict[int, Result] = {}
    for first in range(0, len(moves), _TOGETHER):
        group = moves[first:][:_TOGETHER]
        objectives, starts = [path[k] for k in group], [guide[k] for k in group]
        if not (results := minimise_together(objectives, starts, model.tol, model.max_iter)):
            break
        solved.update(zip(group, results, strict=True))
    return solved


def walk(
    model: Any,
    objective: Objective,
    Cs: Array,
    l1_ratio: float | None,
    guide: list[tuple[Array, Array]] | None = None,
) -> Iterator[tuple[int, Objective, Result]]:
    """Solve at each C, from the smallest. Each fit reuses the last one's pass and curvature.

    A `guide` is the (coef, intercept) at each C on similar rows. Binary fits then start from it,
    and share their passes; other starts move as it did.
    """
    width, start = objective.source.n_features, None
    order = np.argsort(Cs).tolist()
    penalties = (
        fitting.make_penalty(model, *strength(model.penalty, Cs[at], l1_ratio), width)
        for at in order
    )
    path: Iterable[Objective] = map(objective.with_penalty, penalties)
    theirs = [objective.pack(guide[at][0].T, guide[at][1]) for at in order] if guide else []
    solved: dict[int, Result] = {}
    if guide and model.solver in TUNED:
        solved = _side_by_side(model, path := list(path), theirs)
    for k, (at, here) in enumerate(zip(order, path, strict=True)):
        if guide and not here.penalty.free.any():  # with no optimum, a start is never forgotten
            if start is None:
                start = theirs[k]
            elif not np.array_equal(theirs[k], theirs[k - 1]):
                start = np.where(theirs[k] == 0, 0.0, start + theirs[k] - theirs[k - 1])
        result = solved.pop(k, None) or fitting.solve(model, here, start)
        start = result.params
        yield at, here, result


def _fits(
    model: LogisticRegression, X: Any, data: Data, Cs: Array
) -> Iterator[tuple[int, dict[str, Any], Warning | None]]:
    """The position of each C, the attributes of the fit there, and any warning that it deserves."""
    if data.trivial:
        coef, intercept, fitted = sole_class_fit(data.source)
        for at in range(Cs.size):
            yield at, fitted | linear_model(data, coef, intercept, model.multi_class), None
        return
    fitting.check_bounds(model, data)
    loss = data.loss(model.multi_class)
    objective, earlier_passes = fitting.make_objective(model, data.source, loss, 1.0, 0.0), 0
    for at, here, result in walk(model, objective, Cs, model.l1_ratio):
        fitted = fitting.describe(here, result)
        fitted |= linear_model(data, *fitting.own_units(here, result.params), model.multi_class)
        fitted["n_passes_"] -= earlier_passes
        earlier_passes += fitted["n_passes_"]
        if model.solver == "sgd":  # `partial_fit` goes on from here
            fitted |= {"rows_seen_": data.source.n_rows, "weight_seen_": data.source.weight}
        yield at, fitted, fitting.verdict(model, here, result, X)


def logistic_path(
    X: Any, y: Any, Cs: Any = 10, *, sample_weight: Any = None, offset: Any = None, **options: Any
) -> Path:
    """The fit at each of `Cs`, in the order given. `options` are LogisticRegression's.

    `Cs` is a list, or how many to try from 1e-4 to 1e4, or "auto" for 100 that suit the data.
    """
    if "C" in options or "alpha" in options:
        raise ValueError("logistic_path takes Cs, not C or alpha.")
    model = LogisticRegression(**options)
    check_options(model)
    check_column_order(model, X)
    Cs = None if is_auto(Cs) else given_grid(Cs)
    data = training_data(
        X, y, sample_weight, offset, model.class_weight, model.n_jobs, reading=model._reading()
    )
    if Cs is None:
        Cs = grid_from_data(model, data, [strength(model.penalty, 1.0, model.l1_ratio)[1]])
    shape = Cs.size, data.n_scores, data.source.n_features
    require_memory(8 * np.prod(shape, dtype=float), "Keeping the coefficients", "Use fewer Cs.")
    path = Path(Cs, np.empty(shape), np.empty(shape[:2]), data.classes)
    path._template, path._attributes = model, [{}] * Cs.size
    with fitting.progress(model.verbose, "fit") as show:
        for at, fitted, warning in _fits(model, X, data, Cs):
            fitting.warn(warning)
            path.coefs[at], path.intercepts[at] = fitted.pop("coef_"), fitted.pop("intercept_")
            path._attributes[at] = fitted
            if show:
                show(f"C = {Cs[at]:.3g}")
    model._adopt(X, {})
    return path
