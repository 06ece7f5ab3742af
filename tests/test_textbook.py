"""The textbook solvers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Problem, minimum
from sklearn.exceptions import ConvergenceWarning

from fastlogreg import LogisticRegression, reference

pytestmark = pytest.mark.filterwarnings("error")
SOLVERS = ["gd", "sgd", "cg", "bfgs", "newton"]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kind", ["binary", "softmax", "ovr"])
def test_each_reaches_the_optimum(wine, solver, kind):
    X, y = wine[0], wine[1] % (2 if kind == "binary" else 3)
    weights = 1 + np.arange(178) % 3
    model = LogisticRegression(
        solver=solver, multi_class="ovr" if kind == "ovr" else "auto", random_state=0
    )
    problem = Problem(X, y, kind, weights=weights)
    value = problem.value_of(model.fit(X, y, weights))
    assert value <= minimum(problem) * (1 + (1e-3 if solver == "sgd" else 1e-6))
    assert_allclose(model.cost_history_[-1], value / weights.sum())
    assert (np.diff(model.cost_history_) <= 1e-15).all()


def test_gd_is_the_plain_recipe(wine):
    X, y = wine
    model = LogisticRegression(
        C=1e300, solver="gd", multi_class="ovr", learning_rate=0.1, max_iter=120
    )
    with pytest.warns(ConvergenceWarning):
        model.fit(X, y)
    weights = reference.train_ovr(np.column_stack([X, np.ones(178)]), y, 0.1, 120)
    assert_allclose(np.column_stack([model.coef_, model.intercept_]), weights, rtol=1e-10)
    assert_allclose(model.cost_history_[0], 3 * np.log(2))
    assert len(model.cost_history_) == len(model.gradient_norms_) == 121


@pytest.mark.parametrize(("solver", "multi_class"), [("gd", "ovr"), ("gd", "auto")])
def test_a_rate_that_diverges(wine, solver, multi_class):
    with pytest.raises(ValueError, match="diverges at `learning_rate=1000`"):
        LogisticRegression(solver=solver, multi_class=multi_class, learning_rate=1e3).fit(*wine)


@pytest.mark.parametrize("solver", SOLVERS)
def test_l1_is_refused(wine, solver):
    with pytest.raises(ValueError, match="solver='auto'"):
        LogisticRegression("l1", solver=solver).fit(*wine)


def test_sgd_is_seeded(wine):
    first, again, other = (
        LogisticRegression(solver="sgd", random_state=seed).fit(*wine).coef_ for seed in (1, 1, 2)
    )
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize("classes", [2, 4])
def test_a_stream_nears_the_optimum(draw, classes):
    X, y = draw(30_000, 5, classes)
    model = LogisticRegression(solver="sgd", random_state=0)
    for rows in np.array_split(np.arange(30_000), 60):
        model.partial_fit(X[rows], y[rows], classes=range(classes))
    problem = Problem(X, y, "softmax")
    assert problem.value_of(model) < 1.01 * minimum(problem)
    with pytest.raises(ValueError, match="not in classes"):
        model.partial_fit(X[:2], [0, 9])
    assert not hasattr(LogisticRegression(), "partial_fit")


def test_a_stream_goes_on_from_a_fit(wine):
    X, y = pd.DataFrame(wine[0]).add_prefix("x"), wine[1]
    model = LogisticRegression(solver="sgd", random_state=0).fit(X, y)
    model.partial_fit(X[:2], y[:2])  # of one class
    assert model.weight_seen_ == 180
    with pytest.warns(UserWarning, match="feature names"):
        model.partial_fit(wine[0], y)
    assert_array_equal(model.feature_names_in_, X.columns)
