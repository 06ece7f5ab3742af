"""How each peer is given our objective, and how its answer is read back."""

import ctypes
import os
import threading
from typing import Any, NamedTuple

import joblib
import numpy as np
from scipy import sparse

from fastlogreg.benchmark.problem import FOLDS, Problem, Solution, solution_of

MAX_ITER = 100_000  # Only its tolerance, or the clock, stops a peer.
_ROWS_LOCK = threading.Lock()  # One-vs-rest threads share LIBLINEAR's copy of the rows.


class Settings(NamedTuple):
    """One run's tolerance, the value of an intercept column, and the threads it may use."""

    tol: float
    scaling: float = 1.0
    threads: int = joblib.cpu_count()


def sklearn(problem: Problem, X: Any, run: Settings, **params: Any) -> Solution:
    from sklearn.linear_model import LogisticRegression, LogisticRegressionCV

    params |= {"tol": run.tol, "intercept_scaling": run.scaling}
    params |= {"max_iter": MAX_ITER, "random_state": 0}
    if problem.task == "cv":
        params |= {"scoring": "neg_log_loss", "use_legacy_attributes": False, "n_jobs": run.threads}
        search = LogisticRegressionCV(
            Cs=problem.grid, cv=FOLDS, l1_ratios=[problem.l1_ratio], **params
        )
        with joblib.parallel_config(backend="threading"):
            return solution_of(search.fit(X, problem.y))
    model = LogisticRegression(l1_ratio=problem.l1_ratio, warm_start=True, **params)
    path = []
    for model.C in problem.grid if problem.task == "path" else [problem.C]:
        model.fit(X, problem.y, problem.sample_weight)
        path.append(Solution(model.coef_.copy(), model.intercept_.copy()))
    return stack(path)


def intelex(problem: Problem, X: Any, run: Settings, solver: str) -> Solution:
    from sklearnex.linear_model import LogisticRegression

    os.environ["SKLEARNEX_PREVIEW"] = "1"  # Without it, newton-cg falls back to scikit-learn's.
    model = LogisticRegression(
        C=problem.C, solver=solver, tol=run.tol, max_iter=MAX_ITER, n_jobs=run.threads
    )
    return solution_of(model.fit(X, problem.y))


def glum(problem: Problem, X: Any, run: Settings, solver: str) -> Solution:
    from glum import GeneralizedLinearRegressor

    factor = "identity" if problem.penalty_factor is None else problem.penalty_factor
    model = GeneralizedLinearRegressor(
        family="binomial",
        alpha=_alpha(problem),
        l1_ratio=problem.l1_ratio,
        P1=factor,
        P2=factor,
        lower_bounds=problem.lower_bounds,
        solver=solver,
        gradient_tol=run.tol,
        max_iter=MAX_ITER,
    )
    return solution_of(model.fit(X, problem.y, problem.sample_weight, problem.offset))


def skglm(problem: Problem, X: Any, run: Settings) -> Solution:
    from skglm import SparseLogisticRegression

    model = SparseLogisticRegression(_alpha(problem), problem.l1_ratio, run.tol, MAX_ITER)
    return solution_of(model.fit(X, problem.y))


def liblinear_rows(X: Any) -> Any:
    from liblinear.liblinear import problem

    return problem(np.zeros(X.shape[0]), sparse.csr_matrix(X), bias=1)


def liblinear(problem: Problem, rows: Any, run: Settings, dual: bool) -> Solution:
    from liblinear.liblinearutil import parameter, train

    # The primal solvers can leave the intercept free (-R); the dual one cannot.
    solver = f"-s 7 -B {run.scaling}" if dual else f"-s {6 if problem.l1_ratio else 0} -B 1 -R"
    with _ROWS_LOCK:
        if rows.bias != run.scaling:
            rows.set_bias(-1)  # One bias cannot be changed to another directly.
            rows.set_bias(run.scaling)
    labelled, y = type(rows).from_buffer_copy(rows), problem.y.astype(float)
    labelled.y = y.ctypes.data_as(ctypes.POINTER(ctypes.c_double))
    model = train(labelled, parameter(f"{solver} -c {problem.C} -e {run.tol} -q"))
    w = np.ctypeslib.as_array(model.w, (problem.X.shape[1] + 1,))
    w = w * (1 if model.get_labels()[0] == 1 else -1)
    return Solution(w[:-1], w[-1] * run.scaling)


def snapml(problem: Problem, X: Any, run: Settings, dual: bool) -> Solution:
    from snapml import LogisticRegression

    model = LogisticRegression(
        regularizer=1 / problem.C,
        penalty=problem.penalty,
        dual=dual,
        tol=run.tol,
        max_iter=MAX_ITER,
        fit_intercept=dual,
        intercept_scaling=run.scaling,
        n_jobs=run.threads,
    ).fit(X, problem.y)
    return Solution(model.model_[:, :-1], model.model_[:, -1] * run.scaling)


def cyanure(problem: Problem, X: Any, run: Settings) -> Solution:
    from cyanure.estimators import LogisticRegression

    l1, l2 = _alpha(problem) * problem.l1_ratio, _alpha(problem) * (1 - problem.l1_ratio)
    model = LogisticRegression(
        penalty=problem.penalty,
        lambda_1=l1 or l2,
        lambda_2=l2 if l1 else 0,
        multi_class="ovr" if problem.loss == "ovr" else "auto",
        tol=run.tol,
        duality_gap_interval=3,  # It can stop only at these checks; the default is 10 epochs.
        max_iter=MAX_ITER,
        n_threads=run.threads,
    ).fit(X, problem.y)
    return Solution(model.coef_.T, model.intercept_)


def logit(problem: Problem, X: Any, run: Settings) -> Solution:
    from statsmodels.discrete.discrete_model import Logit

    result = Logit(problem.y, X).fit(tol=run.tol, maxiter=MAX_ITER, disp=False)
    result.summary()
    return Solution(result.params[:-1], result.params[-1])


def ordered(problem: Problem, X: Any, run: Settings, method: str) -> Solution:
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    model = OrderedModel(problem.y, X, distr="logit")
    stop = {"gtol": run.tol} if method == "bfgs" else {"pgtol": run.tol, "factr": 10}
    # Our fit computes no covariance, so this one is spared its numerical Hessian.
    fit = model.fit(method=method, maxiter=MAX_ITER, disp=False, skip_hessian=True, **stop)
    return Solution(fit.params[: X.shape[1]], model.transform_threshold_params(fit.params)[1:-1])


def _alpha(problem: Problem) -> float:
    """The strength that gives F to a library that penalises the mean loss."""
    total = len(problem.y) if problem.sample_weight is None else problem.sample_weight.sum()
    return 1 / (problem.C * total)


def stack(solutions: list[Solution]) -> Solution:
    return Solution(*(np.array(part) for part in zip(*solutions, strict=True)))
