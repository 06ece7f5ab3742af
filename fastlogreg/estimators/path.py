"""Fits along a grid of C, each started from the last."""

from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastlogreg.estimators import fitting
from fastlogreg.estimators.classes import sole_class_fit, widen
from fastlogreg.estimators.data import training_data
from fastlogreg.estimators.logistic import LogisticRegression
from fastlogreg.estimators.options import TUNED, check_options, penalty_factors, strength
from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective
from fastlogreg.penalties import Penalty
from fastlogreg.solvers.auto import minimise_together
from fastlogreg.solvers.result import Result

_TOGETHER = 12  # fits that share a pass: with more, each costs no less


class Path(NamedTuple):
    """`coefs` is (Cs, classes or 1, features), and `intercepts` is (Cs, classes or 1)."""

    Cs: Array
    coefs: Array
    intercepts: Array
    classes: Array


def grid(Cs: Any) -> Array:
    """The values given, or that many from 1e-4 to 1e4, evenly spaced in logarithm."""
    values = (
        np.logspace(-4, 4, max(int(Cs), 0)) if isinstance(Cs, Integral) else np.array(Cs, float)
    )
    if values.ndim != 1 or not values.size or not (values > 0).all():
        raise ValueError(f"Cs must be a count or a list of values above 0; got {Cs!r}.")
    return values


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
    factors, start = penalty_factors(model.penalty_factor, objective.source.n_features), None
    order = np.argsort(Cs).tolist()
    penalties = (Penalty.of(*strength(model.penalty, Cs[at], l1_ratio), factors) for at in order)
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


def logistic_path(
    X: Any, y: Any, Cs: Any = 10, *, sample_weight: Any = None, offset: Any = None, **options: Any
) -> Path:
    """The coefficients at each of `Cs`, in the order given. `options` are LogisticRegression's."""
    if "C" in options or "alpha" in options:
        raise ValueError("logistic_path takes Cs, not C or alpha.")
    model, Cs = LogisticRegression(**options), grid(Cs)
    check_options(model)
    source, classes, _, kept = training_data(
        X, y, sample_weight, offset, model.class_weight, model.n_jobs
    )
    n_scores = len(classes) if len(classes) > 2 else 1
    coefs, intercepts = (
        np.empty((Cs.size, n_scores, source.n_features)),
        np.empty((Cs.size, n_scores)),
    )
    layout = kept, len(classes), model.multi_class == "ovr"
    if kept.size == 1:
        coef, intercept, _ = sole_class_fit(source)
        coefs[:], intercepts[:] = widen(coef, intercept, *layout)
        return Path(Cs, coefs, intercepts, classes)
    loss, _ = fitting.choose_loss(model.multi_class, kept.size)
    objective = fitting.make_objective(model, source, loss, 1.0, 0.0)
    with fitting.progress(model.verbose, "fit") as show:
        for at, here, result in walk(model, objective, Cs, model.l1_ratio):
            fitting.warn(fitting.verdict(model, here, result, X))
            coef, intercept = fitting.own_units(here, result.params)
            coefs[at], intercepts[at] = widen(coef, intercept, *layout)
            if show:
                show(f"C = {Cs[at]:.3g}")
    return Path(Cs, coefs, intercepts, classes)
