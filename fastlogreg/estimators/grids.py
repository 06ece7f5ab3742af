"""The values of C that a path or a cross-validation tries."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from fastlogreg.estimators import fitting
from fastlogreg.estimators.classes import Data
from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.threads import serial_blas
from fastlogreg.objective import Objective
from fastlogreg.solvers.auto import minimise, null_model

_N_AUTO = 100  # as in glmnet
_PLAIN_SPAN = (1e-4, 1e4)  # scikit-learn's; also used where the penalty has no effect
_TALL_RATIO, _WIDE_RATIO = 1e4, 1e2  # glmnet's last C over its first
_INSIDE = 1 - 1e-9  # keeps the first C's coefficients at zero in spite of rounding
_FREE_TOL, _FREE_MAX_ITER = 1e-10, 200  # the gradient's error is the root of F's
_RIDGE_SHRINKAGE = 10  # the first ridge is this many times the loss's greatest curvature
_LOG_ODDS_VARIANCE = 1e4  # the last ridge, as a Gaussian prior, allows log odds of about 100


def is_auto(Cs: Any) -> bool:
    return isinstance(Cs, str) and Cs == "auto"


def given_grid(Cs: Any) -> Array:
    """The values given, or that many from 1e-4 to 1e4, evenly spaced in logarithm."""
    if isinstance(Cs, Integral):
        first, last = np.log10(_PLAIN_SPAN)
        values = np.logspace(first, last, max(int(Cs), 0))
    else:
        values = np.array([] if isinstance(Cs, str) else Cs, float)
    if values.ndim != 1 or not values.size or not (values > 0).all():
        raise ValueError(f"Cs must be 'auto', a count or a list of values above 0; got {Cs!r}.")
    return values


def grid_from_data(model: Any, data: Data, l1_ratios: Iterable[float]) -> Array:
    """100 values, evenly spaced in logarithm, that cover the useful span of every l1_ratio."""
    spans = []
    if not data.trivial:
        loss = data.loss(model.multi_class)
        # Under this penalty, each column's L1 strength is its penalty factor.
        objective = fitting.make_objective(model, data.source, loss, 1.0, 1.0)
        ratios = np.array(list(l1_ratios))
        with serial_blas():
            if ratios.any() and (slope := _steepest_slope(objective)):
                wide = data.source.n_rows < data.source.n_features
                firsts = _INSIDE * ratios[ratios > 0] / slope
                spans += [firsts.min(), firsts.max() * (_WIDE_RATIO if wide else _TALL_RATIO)]
            if not ratios.all():
                spans += _ridge_span(objective)
    return np.geomspace(min(spans or _PLAIN_SPAN), max(spans or _PLAIN_SPAN), _N_AUTO)


def _steepest_slope(objective: Objective) -> float:
    """The greatest |gradient| / factor of a penalised coefficient, where all those are zero.

    They stay at zero for as long as l1_ratio / C is at least this: Friedman, Hastie and Tibshirani,
    "Regularization paths for generalized linear models via coordinate descent" (2010).
    """
    factors, free = objective.penalty.l1, objective.penalty.l1 == 0
    if free.all():
        return 0.0
    if free.any():
        # By Cauchy-Schwarz no slope can pass this bound, so only the free columns are fitted.
        moments = objective.source.moments(objective.centre)
        bound = np.where(free, 0.0, 1 + 2 * np.sqrt(moments.weight * moments.squares))
        held = objective.with_penalty(objective.penalty.with_strengths(np.zeros(free.size), bound))
        params = minimise(held, _FREE_TOL, _FREE_MAX_ITER).params
    else:
        params = null_model(objective)[0]
    gradient = objective.flat_penalty.unblocked(params, objective.evaluate(params).loss_gradient)
    slopes = objective.by_column(np.abs(gradient))
    return float((slopes[~free] / factors[~free]).max())


def _ridge_span(objective: Objective) -> list[float]:
    """From a C that shrinks every direction tenfold, to one that hardly limits the log odds."""
    moments, factors = objective.source.moments(objective.centre), objective.penalty.l1
    variances = moments.squares / moments.weight
    if objective.fit_intercept:
        variances = variances - (moments.sums / moments.weight) ** 2
    used = (factors > 0) & (variances > 1e-12 * moments.squares / moments.weight)
    if not used.any():
        return []
    variances = variances[used] / factors[used]
    curvature = moments.weight * variances.sum() / 4  # bounds the trace of a score's Hessian
    # The lower quartile stands for all the columns, so that those in large units do not decide.
    total = variances.size * np.quantile(variances, 0.25)
    return [1 / (_RIDGE_SHRINKAGE * curvature), _LOG_ODDS_VARIANCE / total]
