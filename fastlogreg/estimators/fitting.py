"""The steps that every penalised estimator's `fit` shares."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fastlogreg.estimators.base import check_offset
from fastlogreg.estimators.options import TEXTBOOK, penalty_factors
from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.threads import serial_blas
from fastlogreg.limits import require_memory
from fastlogreg.losses import Loss, Softmax
from fastlogreg.objective import Objective, Penalty
from fastlogreg.solvers.auto import minimise
from fastlogreg.solvers.result import Result
from fastlogreg.sources import Source

_VECTORS = 32  # copies of the coefficients that a fit holds at once
_TINY_PASS = 1.3e6  # below this, BLAS uses one thread anyway
_QUIET = nullcontext()


def choose_loss(multi_class: str, n_classes: int) -> tuple[Loss, str]:
    """The loss, and its name as `multi_class_` gives it."""
    if n_classes == 2:
        return Loss(2), "binary"
    if multi_class == "ovr":
        return Loss(n_classes, one_vs_rest=True), "ovr"
    return Softmax(n_classes), "multinomial"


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
    penalty = Penalty.of(C, l1_ratio, penalty_factors(model.penalty_factor, source.n_features))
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


def solve(model: Any, objective: Objective, start: Array | None = None, verbose: int = 0) -> Result:
    """Minimise with the estimator's solver."""
    total = objective.source.weight if verbose else 1.0
    blas = serial_blas() if objective.pass_cost > _TINY_PASS else _QUIET
    with blas, progress(verbose, "iteration") as show:
        watch = (lambda value: show(f"cost {value / total:.8g}")) if show else None
        if model.solver not in TEXTBOOK:
            return minimise(objective, model.tol, model.max_iter, start, watch=watch)
        from fastlogreg.solvers.textbook import run_method

        rate, random = (
            vars(model).get("learning_rate", "auto"),
            check_random_state(model.random_state),
        )
        return run_method(
            model.solver, objective, model.tol, model.max_iter, start, rate, random, watch
        )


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
        "cost_history_": np.array(result.history) / objective.source.weight,
        **result.notes,
    }


def verdict(model: Any, objective: Objective, result: Result, X: Any) -> Warning | None:
    """The warning that a fit deserves, if any. A fit that gets one has not converged."""
    if not result.exists and objective.penalty.free.any():
        from fastlogreg.inference import separation

        with serial_blas():
            separated = separation.find(objective, result)
        if separated:
            result.converged = False
            if model.solver not in TEXTBOOK:
                separation.settle(objective, result)
            return separation.warning(separated, X)
    if result.converged:
        return None
    if model.solver in TEXTBOOK:
        remedy = 'Standardise the columns, raise max_iter, or use solver="auto".'
    elif result.n_iter >= model.max_iter:
        remedy = "Raise max_iter."
    else:
        remedy = (
            "Rounding error stopped it: centre the columns, drop collinear ones, remove huge "
            "outliers, or lower C."
        )
    return ConvergenceWarning(
        f"The fit stopped short of the optimum after {result.n_iter} iterations. {remedy}"
    )


def warn(warning: Warning | None) -> None:
    """Issue a warning from `fit`, as if from the line that called it."""
    if warning is not None:
        warnings.warn(warning, stacklevel=3)
