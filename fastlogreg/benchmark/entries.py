"""The calls that are timed in this process. In each list the first is the one being measured."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression as SklearnLogisticRegression

import fastlogreg
from fastlogreg import reference
from fastlogreg.benchmark.peers import SKLEARN
from fastlogreg.benchmark.problem import FOLDS, Problem, Solution, solution_of
from fastlogreg.estimators.data import training_data
from fastlogreg.losses import Loss

OURS = "fastlogreg"
TIGHT_TOL = 1e-7  # Our promise at this tolerance is a thousandth of the gap that counts.
LEARNING_RATE = 0.1
TRAINING_ROWS = 2000  # Enough to give a model whose predictions can be timed.
SOLVERS = ["auto", "newton", "bfgs", "cg", "gd", "sgd"]
# The same problem as a user might hand it over.
FORMS: dict[str, Callable[[Any, Any], dict[str, Any]]] = {
    "C order": lambda X, y: {},
    "Fortran order": lambda X, y: {"X": np.asfortranarray(X)},
    "DataFrame": lambda X, y: {"X": pd.DataFrame(X).add_prefix("x")},
    "float32": lambda X, y: {"X": X.astype(np.float32)},
    "weights": lambda X, y: {"sample_weight": np.ones(len(y))},
    "text labels": lambda X, y: {"y": pd.Series(y).map("class {:04}".format)},
}


class Entry(NamedTuple):
    """A call to time. If it `solves` the problem, its result is judged against the optimum."""

    name: str
    run: Callable[[], Any]
    library: str = OURS
    solves: bool = False
    bytes_read: int = 0


def solve(problem: Problem, **params: Any) -> Any:
    """fastlogreg's answer, at its defaults but for `params`, as a user would ask for it."""
    X, y = problem.X, problem.y
    if problem.task == "firth":
        return fastlogreg.FirthLogisticRegression(**params).fit(X, y)
    if problem.task == "ordinal":
        return fastlogreg.OrdinalLogisticRegression(C=problem.C, **params).fit(X, y)
    params["multi_class"] = "ovr" if problem.multi_class == "ovr" else "auto"
    params["lower_bounds"] = problem.lower_bounds
    if problem.task == "path":
        return fastlogreg.logistic_path(X, y, Cs=problem.grid, l1_ratio=problem.l1_ratio, **params)
    if problem.task == "cv":
        params |= {"Cs": problem.grid, "cv": FOLDS, "l1_ratios": [problem.l1_ratio]}
        return fastlogreg.LogisticRegressionCV(**params).fit(X, y)
    params |= {"C": problem.C, "l1_ratio": problem.l1_ratio}
    model = fastlogreg.LogisticRegression(penalty_factor=problem.penalty_factor, **params)
    model.fit(X, y, sample_weight=problem.sample_weight, offset=problem.offset)
    if problem.task == "summary":
        str(model.summary(X, y))
    return model


def tight_solution(problem: Problem) -> Solution:
    """Our best estimate of the optimum, at every value of C that the problem has."""
    task = "path" if problem.task == "cv" else problem.task
    return solution_of(solve(replace(problem, task=task), tol=TIGHT_TOL))


def default_fit(problem: Problem) -> list[Entry]:
    return [Entry(OURS, partial(solve, problem), solves=True)]


def solvers(problem: Problem) -> list[Entry]:
    return [
        Entry(name, partial(solve, problem, solver=name, random_state=0), solves=True)
        for name in SOLVERS
    ]


def layouts(problem: Problem) -> list[Entry]:
    return [
        Entry(name, partial(solve, replace(problem, **form(problem.X, problem.y))), solves=True)
        for name, form in FORMS.items()
    ]


def predict_proba(problem: Problem, rows: int | None = None) -> list[Entry]:
    X, y = problem.X[:TRAINING_ROWS], problem.y[:TRAINING_ROWS]
    models = {OURS: fastlogreg.LogisticRegression(), SKLEARN: SklearnLogisticRegression()}
    return [
        Entry(name, partial(model.fit(X, y).predict_proba, problem.X[:rows]), name)
        for name, model in models.items()
    ]


def function(problem: Problem, name: str, steps: int = 1) -> list[Entry]:
    """One of the four kernel functions and its reference twin, on the same arguments."""
    X = problem.X
    X = np.column_stack([np.ones(len(X)), (X - X.mean(axis=0)) / X.std(axis=0)])
    w = np.random.default_rng(0).normal(size=X.shape[1]) / np.sqrt(X.shape[1])
    y = (problem.y == 1).astype(float)
    arguments = {
        "sigmoid": (X @ w,),
        "cost": (X, y, w),
        "gradient_step": (X, y, w, LEARNING_RATE),
        "train_ovr": (X, problem.y, LEARNING_RATE, steps),
    }[name]
    homes = {OURS: fastlogreg, "reference": reference}
    return [Entry(by, partial(getattr(home, name), *arguments), by) for by, home in homes.items()]


def one_pass(problem: Problem) -> list[Entry]:
    """A pass for the loss and its gradient, and plain reads of the same bytes on all cores."""
    X, flat = problem.X, problem.X.ravel()
    w = np.full(X.shape[1], 1 / X.shape[1])
    source = training_data(X, problem.y == 1).source
    parts = np.array_split(flat, joblib.cpu_count())

    def threaded_max() -> float:
        with ThreadPoolExecutor(len(parts)) as pool:
            return float(max(pool.map(np.max, parts)))

    reads: dict[str, Callable[[], Any]] = {
        "read: x . x": partial(np.dot, flat, flat),
        "read: X @ w": partial(np.matmul, X, w),
        "read: max(x)": threaded_max,
    }
    return [
        Entry(
            "one pass",
            partial(source.evaluate, Loss(2), w[:, None], np.zeros(1)),
            bytes_read=X.nbytes,
        ),
        *(Entry(name, read, "NumPy", bytes_read=X.nbytes) for name, read in reads.items()),
    ]
