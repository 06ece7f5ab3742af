"""Fits along a grid of C, each started from the last."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastlogreg.estimators import fitting
from fastlogreg.estimators.data import training_data
from fastlogreg.estimators.logistic import LogisticRegression
from fastlogreg.estimators.options import check_options, penalty_factors, strength
from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Penalty
from fastlogreg.solvers.result import Result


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


def walk(
    model: Any,
    objective: Objective,
    Cs: Array,
    l1_ratio: float | None,
    guide: list[tuple[Array, Array]] | None = None,
) -> Iterator[tuple[int, Objective, Result]]:
    """Solve at each C, from the smallest. Each fit reuses the last one's pass and curvature.

    A `guide` is the (coef, intercept) at each C on similar rows. Starts then move as it did.
    """
    factors, start = penalty_factors(model.penalty_factor, objective.source.n_features), None
    before = np.zeros(objective.size)
    for at in np.argsort(Cs):
        here = objective.with_penalty(
            Penalty.of(*strength(model.penalty, Cs[at], l1_ratio), factors)
        )
        if guide and not here.penalty.free.any():  # with no optimum, a start is never forgotten
            theirs = objective.pack(guide[at][0].T, guide[at][1])
            if start is None or (theirs != before).any():
                start = np.where(
                    theirs == 0, 0.0, theirs if start is None else start + theirs - before
                )
            before = theirs
        result = fitting.solve(model, here, start)
        start = result.params
        yield int(at), here, result


def logistic_path(
    X: Any, y: Any, Cs: Any = 10, *, sample_weight: Any = None, offset: Any = None, **options: Any
) -> Path:
    """The coefficients at each of `Cs`, in the order given. `options` are LogisticRegression's."""
    if "C" in options or "alpha" in options:
        raise ValueError("logistic_path takes Cs, not C or alpha.")
    model, Cs = LogisticRegression(**options), grid(Cs)
    check_options(model)
    source, classes = training_data(X, y, sample_weight, offset, model.class_weight, model.n_jobs)
    loss, _ = fitting.choose_loss(model.multi_class, len(classes))
    objective = fitting.make_objective(model, source, loss, 1.0, 0.0)
    coefs = np.empty((Cs.size, loss.n_scores, source.n_features))
    intercepts = np.empty((Cs.size, loss.n_scores))
    with fitting.progress(model.verbose, "fit") as show:
        for at, here, result in walk(model, objective, Cs, model.l1_ratio):
            fitting.warn(fitting.verdict(model, here, result, X))
            coefs[at], intercepts[at] = fitting.own_units(here, result.params)
            if show:
                show(f"C = {Cs[at]:.3g}")
    return Path(Cs, coefs, intercepts, classes)
