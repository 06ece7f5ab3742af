"""Solving an oracle's `Problem` by a chosen method, and judging the answer by the oracle."""

import numpy as np
from oracle import minimum

from fastlogreg import LogisticRegression
from fastlogreg.estimators import fitting
from fastlogreg.estimators.data import training_data
from fastlogreg.losses import Loss, Ordinal, Softmax


def objective_of(problem, store=np.asarray, **arguments):
    """The estimator that describes a problem, and its objective."""
    model = LogisticRegression(fit_intercept=problem.fit_intercept, penalty_factor=problem.factors)
    vars(model).update(arguments)
    weights = None if (problem.weights == 1).all() else problem.weights
    offset = problem.offset[:, 0] if problem.offset.any() else None
    source = training_data(store(problem.X), problem.y, weights, offset).source
    n = int(problem.n_classes)
    loss = {"binary": Loss(2), "ovr": Loss(n, True), "softmax": Softmax(n), "ordinal": Ordinal(n)}
    return model, fitting.make_objective(
        model, source, loss[problem.kind], problem.C, problem.l1_ratio
    )


def solve(problem, store=np.asarray, max_iter=10_000, **options):
    """The solver's result, and the oracle's value of F there. `options` are those of its `Goal`."""
    model, objective = objective_of(problem, store, max_iter=max_iter)
    result = fitting.solve(model, objective, **options)
    return result, problem.value(*objective.unpack(result.params))


def assert_proved(problem, value, gap):
    """The true gap is within the bound, and the bound within the promise."""
    least = min(minimum(problem), value)
    assert value - least <= gap <= problem.allowed(least)


def assert_model_proved(problem, model):
    assert_proved(problem, problem.value_of(model), model.optimality_gap_)


def assert_solved_by(route, problem, store=np.asarray, **options):
    result, value = solve(problem, store, method=route, **options)
    assert_proved(problem, value, result.gap)
    assert result.route == route
    np.testing.assert_allclose(result.history[-1], value, rtol=1e-9)
    return result


def extras(extra, n_rows, n_columns):
    """The arguments of a `Problem` that has weights, an offset, no intercept or free columns."""
    random = np.random.default_rng(1)
    return {
        None: {},
        "weights": {"weights": random.integers(0, 4, n_rows) * 1.0},
        "offset": {"offset": random.normal(size=n_rows)},
        "no intercept": {"fit_intercept": False},
        "free columns": {"factors": (np.arange(n_columns) >= 2) * 1.0},
    }[extra]
