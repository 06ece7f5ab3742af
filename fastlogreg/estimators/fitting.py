"""The steps that every penalised estimator's `fit` shares."""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import count
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fastlogreg.estimators.base import check_offset
from fastlogreg.estimators.bounds import coefficient_bounds
from fastlogreg.estimators.classes import Data
from fastlogreg.estimators.options import TEXTBOOK, penalty_factors
from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.threads import serial_blas
from fastlogreg.limits import require_memory
from fastlogreg.losses import Loss
from fastlogreg.objective import Objective
from fastlogreg.penalties import Bounded, Penalty
from fastlogreg.solvers.auto import minimise
from fastlogreg.solvers.result import Result, Stop, Watch
from fastlogreg.sources import Source

_VECTORS = 64  # copies of the coefficients that a fit holds at once
_TINY_PASS = 1.3e6  # below this, BLAS uses one thread anyway
_QUIET = nullcontext()
_REASONS = {
    Stop.MAX_ITER: "Raise `max_iter`.",
    Stop.UNBOUNDED: "F is too near 0 for float64. Lower `C`.",
    Stop.ROUNDING: "Rounding error stopped Newton's method: centre the columns that are far from "
    "zero, drop nearly collinear ones, remove huge outliers, or lower `C`.",
    Stop.MEMORY: "Cheap steps no longer help, and the exact Hessian is too large to factor here. "
    "Standardise the columns, lower `C`, or use fewer columns or classes.",
    Stop.SLOW: "It was gaining too slowly to finish. Standardise the columns, or lower `C`.",
}


def make_penalty(model: Any, C: float, l1_ratio: float, n_features: int) -> Penalty:
    """The penalty that an estimator's arguments describe, at these strengths."""
    bounds = coefficient_bounds(
        vars(model).get("lower_bounds"), vars(model).get("upper_bounds"), n_features
    )
    return Penalty.of(C, l1_ratio, penalty_factors(model.penalty_factor, n_features), bounds)


def check_bounds(model: Any, data: Data) -> None:
    """Refuse bounds where a binary fit w would stand for more classes, as the rows -w and w."""
    mirrored = not data.multilabel and data.kept.size == 2 < len(data.classes)
    if mirrored and isinstance(make_penalty(model, 1.0, 0.0, data.source.n_features), Bounded):
        raise ValueError(
            f"Only two of the {len(data.classes)} classes have weight, so their coefficients have "
            "opposite signs, and the same bounds cannot apply to both. Leave out the rows of the "
            "other classes, and fit a binary model."
        )


def make_objective(model: Any, source: Source, loss: Loss, C: float, l1_ratio: float) -> Objective:
    """The objective that an estimator's arguments describe."""
    if source.has_offset:
        check_offset(loss.n_scores)
    if vars(model).get("threshold", 0.5) != 0.5 and loss.n_classes > 2:
        raise ValueError(f"threshold is for models of two classes; y has {loss.n_classes}.")
    require_memory(
        8 * _VECTORS * source.n_features * loss.n_scores,
        f"A fit of {source.n_features:,} columns and {loss.n_classes:,} classes",
        "Use fewer columns or classes.",
    )
    penalty = make_penalty(model, C, l1_ratio, source.n_features)
    if loss.couples_classes and isinstance(penalty, Bounded):
        raise ValueError(
            "Bounds have no meaning under softmax, where only the differences between classes "
            "count. Use `multi_class='ovr'`, or leave out `lower_bounds` and `upper_bounds`."
        )
    return Objective(source, loss, penalty, bool(vars(model).get("fit_intercept", True)))


def progress(verbose: int, title: str) -> AbstractContextManager[Callable[[str], None] | None]:
    """If `verbose`, a line on standard error, and a function that advances it with a remark."""
    return _progress_line(title) if verbose else _QUIET


@contextmanager
def _progress_line(title: str) -> Iterator[Callable[[str], None]]:
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    columns = SpinnerColumn(), f"{title} {{task.completed}}", "{task.description}"
    with Progress(*columns, TimeElapsedColumn(), console=Console(stderr=True)) as display:
        task = display.add_task("", total=None)
        yield lambda remark: display.update(task, advance=1, description=remark)


def _logger(start: float) -> Watch:
    """Prints a line for each iteration on standard error, under the name of its method."""
    iterations, methods = count(1), [""]

    def log(method: str, value: float, bound: float) -> None:
        if method != methods[-1]:
            methods.append(method)
            print(f"method: {method}", file=sys.stderr)
        figures = f"F = {value:<18.12g} F - min F <= {bound:<9.2e}"
        seconds = time.perf_counter() - start
        print(f"  iteration {next(iterations):>4}  {figures} {seconds:8.3f} s", file=sys.stderr)

    return log


def solve(
    model: Any, objective: Objective, start: Array | None = None, verbose: int = 0, **options: Any
) -> Result:
    """Minimise with the estimator's solver. `options` are further fields of the solver's `Goal`."""
    tol, max_iter, watch = model.tol, model.max_iter, None
    if verbose:
        watch = _logger(time.perf_counter())
    with serial_blas() if objective.pass_cost > _TINY_PASS else _QUIET:
        if model.solver in TEXTBOOK:
            from fastlogreg.solvers.textbook import run_method

            rate = vars(model).get("learning_rate", "auto")
            random = check_random_state(model.random_state)
            result = run_method(model.solver, objective, tol, max_iter, start, rate, random, watch)
        else:
            result = minimise(objective, tol, max_iter, start, watch=watch, **options)
    if not result.exists and objective.penalty.free.any():
        from fastlogreg.separation import search

        with serial_blas():
            if model.solver in TEXTBOOK:
                search.mark(objective, result)
            else:
                result = search.resolve(objective, result, tol, max_iter, watch=watch, **options)
    if verbose:
        outcome = "converged" if result.converged else "not converged"
        print(
            f"{outcome} by {result.route or model.solver}: F - min F <= {result.gap:.2e}",
            file=sys.stderr,
        )
    return result


def own_units(objective: Objective, params: Array) -> tuple[Array, Array]:
    """(scores, features) coefficients and intercepts. Softmax's free ones are centred on 0."""
    coef, intercept = objective.unpack(params)
    coef = np.ascontiguousarray(coef.T + 0.0)  # a copy, with no negative zeros
    if objective.loss.couples_classes:
        free = objective.penalty.free
        if free.any():
            coef[:, free] -= coef[:, free].mean(axis=0)
        intercept = intercept - intercept.mean()
    return coef, intercept


def describe(objective: Objective, result: Result) -> dict[str, Any]:
    """The fitted attributes that say how the fit went."""
    return {
        "n_features_in_": objective.source.n_features,
        "n_iter_": np.array([result.n_iter], np.int32),
        "n_passes_": int(objective.source.tally.passes),
        "converged_": bool(result.converged),
        "optimality_gap_": float(result.gap),
        "cost_history_": np.array(result.history) / objective.source.weight,
        **result.notes,
    }


def verdict(model: Any, objective: Objective, result: Result, X: Any) -> Warning | None:
    """The warning that a fit deserves, if any. A fit that gets one has not converged."""
    if result.converged:
        return None
    if result.separated is not None:
        from fastlogreg.separation import search

        return search.warning(result.separated, X)
    if model.solver in TEXTBOOK:
        reason = "Standardise the columns, raise `max_iter`, or use `solver='auto'`."
    else:
        reason = f"F may be up to {result.gap:.2g} above its minimum. {_REASONS[result.stop]}"
    return ConvergenceWarning(
        f"The fit stopped short of the optimum after {result.n_iter} iterations. {reason}"
    )


def warn(warning: Warning | None) -> None:
    """Issue a warning from `fit`, as if from the line that called it."""
    if warning is not None:
        warnings.warn(warning, stacklevel=3)
