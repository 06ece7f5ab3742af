"""Automatic grids of C, and the estimators along a path."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Problem
from sklearn.exceptions import ConvergenceWarning

from fastlogreg import LogisticRegression, logistic_path

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(("shape", "ratio"), [((100, 4), 1e4), ((30, 50), 1e2)])
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_the_lasso_grid_is_glmnets(draw, shape, ratio, store):
    X, y = draw(*shape)
    path = logistic_path(store(X), y, "auto", penalty="l1")
    first = 1 / np.abs(X.T @ (y - y.mean())).max()
    assert_allclose(path.Cs, np.geomspace(first, first * ratio, 100))
    assert not path.coefs[0].any()
    assert path.coefs[1].any()


ROWS = np.arange(150)


@pytest.mark.parametrize(
    ("n_classes", "arguments"),
    [
        (2, {"sample_weight": ROWS % 4, "offset": np.sin(ROWS), "l1_ratio": 0.3}),
        (2, {"penalty_factor": [0, 2, 0.5, 0], "offset": np.sin(ROWS)}),
        (2, {"fit_intercept": False, "class_weight": {0: 3}}),
        (3, {"penalty_factor": [1, 0, 3, 1]}),
        (3, {"multi_class": "ovr", "class_weight": "balanced"}),
    ],
)
def test_a_coefficient_leaves_zero_just_after_the_first_c(draw, n_classes, arguments):
    X, y = draw(150, 4, n_classes)
    X, arguments = X * [1, 30, 1, 0.1] + 5, {"l1_ratio": 1} | arguments
    penalised = np.flatnonzero(arguments.get("penalty_factor", np.ones(4)))
    path = logistic_path(X, y, "auto", **arguments)
    assert not path.coefs[0][:, penalised].any()
    after = logistic_path(X, y, [path.Cs[0] * 1.001], tol=1e-10, **arguments)
    assert after.coefs[0][:, penalised].any()


def test_dask_has_the_same_grid(draw):
    da = pytest.importorskip("dask.array")
    from fastlogreg.estimators.data import training_data
    from fastlogreg.estimators.grids import grid_from_data

    X, y = draw(150, 4)
    model = LogisticRegression(penalty_factor=[0, 1, 2, 1])
    lazy = training_data(da.from_array(X, (50, 4)), da.from_array(y, 50))
    for ratio in (0, 1):
        expected = grid_from_data(model, training_data(X, y), [ratio])
        assert_allclose(grid_from_data(model, lazy, [ratio]), expected, rtol=1e-5)


def test_the_ridge_grid_follows_the_units_and_spans_the_fits(draw):
    X, y = draw(200, 4)
    path, scaled = logistic_path(X, y, "auto"), logistic_path(X * 1000 + 7, y, "auto")
    assert_allclose(scaled.Cs * 1e6, path.Cs)
    free = LogisticRegression(C=np.inf).fit(X, y).coef_
    assert np.linalg.norm(path.coefs[0]) < 0.1 * np.linalg.norm(free)
    assert_allclose(path.coefs[-1], free, atol=1e-3)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_columns_that_say_nothing_get_the_plain_grid(l1_ratio):
    path = logistic_path(np.ones((10, 2)), np.arange(10) % 3 == 0, "auto", l1_ratio=l1_ratio)
    assert_allclose(path.Cs, np.logspace(-4, 4, 100))


def test_an_unknown_grid_is_refused(draw):
    with pytest.raises(ValueError, match="Cs must be 'auto', a count"):
        logistic_path(*draw(20, 2), "automatic")


@pytest.mark.parametrize("multi_class", ["auto", "ovr"])
def test_a_model_of_a_path_is_a_whole_estimator(draw, multi_class):
    X, y = draw(120, 3, 3)
    X, y = pd.DataFrame(X, columns=["a", "b", "c"]), np.take(["x", "y", "z"], y)
    arguments = {"l1_ratio": 0.5, "multi_class": multi_class}
    path = pickle.loads(pickle.dumps(logistic_path(X, y, [5, 0.2, 1], **arguments)))
    model, plain = path.model(1), LogisticRegression(C=0.2, **arguments).fit(X, y)
    assert model.get_params() == plain.get_params()
    assert vars(model).keys() == vars(plain).keys()
    assert_array_equal(model.feature_names_in_, ["a", "b", "c"])
    assert_allclose(model.predict_proba(X), plain.predict_proba(X), atol=1e-4)
    assert model.converged_
    assert model.optimality_gap_ == path.optimality_gaps[1] < 1e-4
    model.coef_[:] = 0
    Cs, coefs, _, _ = path
    assert coefs[1].any()
    assert Cs[-1] == path.model(-1).C


def test_the_bounds_of_fits_that_stop_short_are_true(draw):
    X, y = draw(120, 4)
    with pytest.warns(ConvergenceWarning):
        path = logistic_path(X, y, [100, 1], max_iter=1)
    for i, C in enumerate(path.Cs):
        problem, model = Problem(X, y, "binary", C), path.model(i)
        best = problem.value_of(LogisticRegression(C=C, tol=1e-8).fit(X, y))
        assert not model.converged_
        assert 0 < problem.value_of(model) - best <= path.optimality_gaps[i]
