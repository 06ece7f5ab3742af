"""Bounds on the coefficients, against SciPy's bounded optimiser."""

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse as sp
from oracle import Problem
from solving import objective_of

from fastlogreg import LogisticRegression, LogisticRegressionCV, SeparationWarning, logistic_path
from fastlogreg.estimators import fitting

pytestmark = pytest.mark.filterwarnings("error")


def bounded_minimum(problem, lower, upper):
    """L-BFGS-B, with each coefficient split into its positive and negative parts."""
    d, K = problem.X.shape[1], problem.n_scores
    l1, ridge = problem.l1_ratio / problem.C, (1 - problem.l1_ratio) / problem.C

    def value_and_gradient(flat):
        (up, down), intercept = flat[:-K].reshape(2, d, K), flat[-K:]
        losses, slopes, _ = problem.losses(problem.Z @ (up - down), intercept)
        gradient = problem.Z.T @ slopes + ridge * (up - down)
        value = losses.sum() + l1 * (up + down).sum() + ridge * ((up - down) ** 2).sum() / 2
        return value, np.append([l1 + gradient, l1 - gradient], slopes.sum(axis=0))

    least, most = (
        np.repeat(np.maximum(each, 0), K) for each in ([*lower, *-upper], [*upper, *-lower])
    )
    box = scipy.optimize.Bounds(np.append(least, [-np.inf] * K), np.append(most, [np.inf] * K))
    options = {"ftol": 1e-16, "gtol": 1e-10, "maxiter": 20_000, "maxcor": 40}
    start = np.append(least, np.zeros(K))
    return scipy.optimize.minimize(
        value_and_gradient, start, jac=True, bounds=box, options=options
    ).fun


def some_bounds(d):
    """Signs, boxes that hold zero or do not, a fixed value, and none."""
    lower = np.resize([0, -np.inf, -0.1, 0.3, -0.7, -np.inf, 0.1], d)
    return lower, np.resize([np.inf, 0, 0.1, 0.9, -0.2, np.inf, 0.1], d)


@pytest.mark.parametrize(("C", "l1_ratio"), [(1, 0), (np.inf, 0), (0.1, 1), (0.1, 0.5)])
@pytest.mark.parametrize("kind", ["binary", "ovr"])
@pytest.mark.parametrize(
    ("shape", "options"),
    [((400, 14), {}), ((400, 14), {"hessians": False}), ((500, 63), {"method": "working sets"})],
)
def test_the_bounded_optimum_is_proved(draw, shape, options, kind, C, l1_ratio):
    X, y = draw(*shape, 2 if kind == "binary" else 3)
    problem, (lower, upper) = Problem(X, y, kind, C, l1_ratio), some_bounds(shape[1])
    model, objective = objective_of(problem, lower_bounds=lower, upper_bounds=upper)
    result = fitting.solve(model, objective, **options)
    coef, intercept = objective.unpack(result.params)
    value, least = problem.value(coef, intercept), bounded_minimum(problem, lower, upper)
    assert value - least <= result.gap <= 1e-6 * least
    for bound, side in (lower, 1), (upper, -1):
        room = side * (coef - bound[:, None])
        assert (room == 0).any()
        assert ((room == 0) | (room > 1e-9)).all()


def test_signs_on_raw_tall_and_on_sparse_wide_data(draw):
    X, y = draw(60_000, 12, raw=True)
    model = LogisticRegression(lower_bounds=0).fit(X, y)
    used = model.coef_[0] > 0
    assert 0 < used.sum() < 12
    assert (model.coef_[0, ~used] == 0).all()
    plain = LogisticRegression().fit(X[:, used], y)
    assert model.cost_history_[-1] == pytest.approx(plain.cost_history_[-1], abs=0.005 / len(y))
    X = sp.random_array((900, 1_700), density=0.02, format="csr", rng=0)
    problem = Problem(X.toarray(), y[:900])
    model = LogisticRegression(upper_bounds=0).fit(X, y[:900])
    least = bounded_minimum(problem, np.full(1_700, -np.inf), np.zeros(1_700))
    assert problem.value_of(model) - least <= model.optimality_gap_ <= 1e-6 * least


def test_a_bound_can_give_separated_data_an_optimum():
    X, y = np.repeat([[0.0], [0], [1]], 10, axis=0), np.repeat([0, 1, 1], 10)
    assert LogisticRegression(C=np.inf, upper_bounds=40).fit(X, y).converged_
    assert LogisticRegression(C=np.inf, upper_bounds=3).fit(X, y).coef_ == 3
    with pytest.warns(SeparationWarning):
        LogisticRegression(C=np.inf, lower_bounds=0).fit(X, y)


def test_paths_folds_and_warm_starts_keep_to_the_bounds(draw):
    X, y = draw(3_000, 8)
    assert logistic_path(X, y, 4, l1_ratio=1, lower_bounds=0).coefs.min() == 0
    assert logistic_path(X, y, "auto", l1_ratio=1, lower_bounds=0).coefs.min() == 0
    search = LogisticRegressionCV(Cs=3, upper_bounds=0.01).fit(X, y)
    assert search.coefs_paths_[..., :-1].max() == search.coef_.max() == 0.01
    model = LogisticRegression(warm_start=True).fit(X, y)
    assert model.set_params(lower_bounds=0).fit(X, y).coef_.min() == 0


def test_the_mean_of_the_folds_meets_a_bound_exactly(draw):
    X, y = draw(300, 3)
    search = LogisticRegressionCV(Cs=2, cv=7, refit=False, lower_bounds=0.1, upper_bounds=0.1)
    np.testing.assert_array_equal(search.fit(X, y).coef_, 0.1)


def test_an_unpenalised_constant_column_stays_at_its_bound(draw):
    X, y = draw(400, 5)
    model = LogisticRegression(C=np.inf, lower_bounds=0.1)
    expected = model.fit(X, y).coef_[0]
    model.fit(np.column_stack([X, np.ones(400)]), y)
    np.testing.assert_allclose(model.coef_[0], [*expected, 0.1], rtol=1e-4)


def test_a_stream_refuses_bounds(draw):
    with pytest.raises(ValueError, match="no bounds"):
        LogisticRegression(solver="sgd", lower_bounds=0).partial_fit(*draw(90, 3), classes=[0, 1])


@pytest.mark.parametrize("name", ["lower_bounds", "upper_bounds", "penalty_factor"])
def test_a_series_that_lists_the_columns_in_another_order_is_refused(draw, name):
    X, y = draw(90, 3)
    table, values = pd.DataFrame(X, columns=list("abc")), pd.Series({"c": 0.1, "a": 1, "b": 2})
    for fit in (
        LogisticRegression(**{name: values}).fit,
        LogisticRegressionCV(**{name: values}).fit,
        lambda X, y: logistic_path(X, y, **{name: values}),
    ):
        with pytest.raises(ValueError, match=f"`{name}` holds the columns of X in another order"):
            fit(table, y)
    by_name = LogisticRegression(**{name: values.loc[table.columns]}).fit(table, y)
    expected = LogisticRegression(**{name: [1, 2, 0.1]}).fit(X, y)
    np.testing.assert_allclose(by_name.coef_, expected.coef_, atol=1e-6)


def test_a_summary_refuses_only_a_fit_that_rests_on_a_bound(draw):
    X, y = draw(500, 4)
    plain = LogisticRegression(C=np.inf).fit(X, y).summary(X, y).table
    loose = LogisticRegression(C=np.inf, lower_bounds=-50, upper_bounds=50).fit(X, y)
    np.testing.assert_allclose(loose.summary(X, y).table, plain, rtol=1e-6)
    with pytest.raises(ValueError, match=r"'x\d' rests on a bound"):
        LogisticRegression(C=np.inf, lower_bounds=5).fit(X, y).summary(X, y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lower_bounds": 1, "upper_bounds": 0}, "above `upper_bounds` at column 0"),
        ({"lower_bounds": [0, 0]}, "one value for each column"),
        ({"upper_bounds": [0, np.nan, 1]}, "nan at column 1"),
        ({"upper_bounds": np.ma.array([0, 0, 1], mask=[0, 1, 0])}, "nan at column 1"),
        ({"lower_bounds": 0, "class_weight": {1: 0}}, "Only two of the 3"),
        ({"lower_bounds": 0, "class_weight": {1: 0}, "multi_class": "auto"}, "Only two of the 3"),
        ({"lower_bounds": np.inf}, "Write -inf"),
        ({"lower_bounds": "positive"}, "must be a number"),
        ({"lower_bounds": 0, "multi_class": "auto"}, "multi_class='ovr'"),
        ({"lower_bounds": 0, "solver": "gd"}, "no bounds"),
    ],
)
def test_bad_bounds_are_refused(draw, arguments, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(**{"multi_class": "ovr"} | arguments).fit(*draw(90, 3, 3))
