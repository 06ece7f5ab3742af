"""`optimality_gap_` is never below the true gap, wherever a fit stops."""

import re

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from oracle import Problem, minimum
from sklearn.exceptions import ConvergenceWarning
from solving import assert_model_proved, objective_of, solve

from fastlogreg import LogisticRegression, SeparationWarning
from fastlogreg.losses import Ordinal
from fastlogreg.solvers.result import Stop

pytestmark = pytest.mark.filterwarnings("error")
KINDS = ["binary", "ovr", "softmax", "ordinal"]


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kind", KINDS)
def test_a_hessian_product_and_its_measures(draw, kind, store):
    X, y = draw(300, 5, 2 if kind == "binary" else 4)
    random = np.random.default_rng(0)
    objective = objective_of(Problem(X, y, kind, weights=random.uniform(1, 3, 300)), store)[1]
    point = objective.evaluate(objective.null[0] + 0.05 * random.normal(size=objective.size))
    direction = 1e-3 * random.normal(size=objective.size)
    expected = objective.hessian(point.params) @ direction
    product = objective.hessian_product(point, direction, objective.source)
    np.testing.assert_allclose(product.vector, expected, atol=1e-12)
    assert product.chi_squared == pytest.approx(direction @ expected, rel=1e-10)
    both = objective.hessian_product(point, direction, objective.source, with_gradient=True)
    np.testing.assert_allclose(both.vector, expected + point.loss_gradient, atol=1e-10)
    anchor = objective.null[0]
    stale = objective.hessian_product(point, direction, objective.source, anchor)
    np.testing.assert_allclose(stale.vector, objective.hessian(anchor) @ direction, atol=1e-12)
    assert stale.chi_squared != pytest.approx(direction @ stale.vector, rel=1e-6)
    if kind == "binary":
        (coef, intercept), (move, shift) = map(objective.unpack, (point.params, direction))
        likelier = 1 / (1 + np.exp(-np.abs(X @ coef + intercept)))
        assert product.change == pytest.approx(np.abs(likelier * (X @ move + shift)).max())


@pytest.mark.parametrize(("C", "l1_ratio"), [(1, 0), (np.inf, 0), (0.1, 1), (0.1, 0.5)])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("hessians", [True, False])
def test_the_bound_holds_after_every_iteration(draw, hessians, kind, C, l1_ratio):
    X, y = draw(1_500, 8, 2 if kind == "binary" else 3, raw=True)
    problem = Problem(X, y, kind, C, l1_ratio)
    least, ratios = minimum(problem), []
    for max_iter in range(9):
        result, value = solve(problem, max_iter=max_iter, method="Newton", hessians=hessians)
        assert value - least <= result.gap <= value * (1 + 1e-9)
        assert result.converged == (result.gap <= problem.allowed(least))
        assert result.stop in (Stop.CONVERGED, Stop.MAX_ITER)
        ratios.append(result.gap / max(value - least, problem.allowed(least)))
    assert min(ratios) < 30  # and it is no mere F >= 0


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_proof_on_dask(draw, l1_ratio):
    X, y = draw(60_000, 8, 3, raw=True)
    model = LogisticRegression(l1_ratio=l1_ratio).fit(da.from_array(X, (7_000, 8)), y)
    assert_model_proved(Problem(X, y, "softmax", l1_ratio=l1_ratio), model)


def test_there_is_no_bound_under_separation():
    with pytest.warns(SeparationWarning):
        model = LogisticRegression(C=np.inf).fit([[0], [0], [1], [1]], [0, 1, 1, 1])
    assert model.optimality_gap_ == np.inf


def test_a_fit_that_stops_short_says_why_and_by_how_much(wine):
    with pytest.warns(ConvergenceWarning, match=r"up to .* above its minimum. Raise `max_iter`"):
        model = LogisticRegression(max_iter=3).fit(*wine)
    problem = Problem(*wine, "softmax")
    assert problem.value_of(model) - minimum(problem) <= model.optimality_gap_


@pytest.mark.parametrize(
    ("shape", "l1_ratio"), [((200, 5), 0), ((20_000, 30), 0), ((600, 320), 1), ((900, 700), 0)]
)
def test_verbose_shows_true_bounds_and_changes_nothing(draw, capsys, shape, l1_ratio):
    X, y = draw(*shape)
    model = LogisticRegression(C=0.05, l1_ratio=l1_ratio)
    quiet = model.fit(X, y).coef_
    np.testing.assert_array_equal(model.set_params(verbose=1).fit(X, y).coef_, quiet)
    printed, least = capsys.readouterr().err, model.cost_history_[-1] * len(y)
    lines = np.array(re.findall(r"F = (\S+) +F - min F <= (\S+)", printed), float)
    assert printed.startswith("method: ")
    assert (lines[:, 0] - least <= 1.01 * lines[:, 1] + 1e-11 * least).all()
    assert lines[-1, 1] < 0.2 * least
    assert f"{model.optimality_gap_:.2e}" in printed.splitlines()[-1]


def test_a_lasso_too_large_to_prove_keeps_an_honest_bound():
    random = np.random.default_rng(0)
    X = sp.random_array((20_000, 6_000), density=0.002, format="csr", rng=random)
    y = X @ (3 * random.normal(size=6_000)) + random.logistic(size=20_000) > 0
    model, close = (LogisticRegression(l1_ratio=1, tol=tol).fit(X, y) for tol in (1e-4, 1e-8))
    value, least = (each.cost_history_[-1] * len(y) for each in (model, close))
    assert np.count_nonzero(model.coef_) > 2_000
    assert value - least <= min(0.005, model.optimality_gap_)


def signal(n_rows, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 4))
    return X, (X @ [2, 1, -1, 0] + random.logistic(size=n_rows) > 0) * 1


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1}, {"C": np.inf}])
@pytest.mark.parametrize("fill", [1e22, 1e30])
def test_a_huge_fill_value_is_not_taken_for_rounding(fill, options):
    X, y = signal(20_000, 0)
    X[0, 0], y[0] = fill, 1  # that row is fitted perfectly, so the others decide
    model = LogisticRegression(**options).fit(X, y)
    others = Problem(X[1:], y[1:], **options)
    assert model.coef_[0, 0] > 0
    assert_model_proved(others, model)


@pytest.mark.parametrize("difference", [1e-8, 1e-9])
def test_free_columns_that_barely_differ_under_l1(difference):
    X, y = signal(50_000, 1)
    X[:, 3] = X[:, 0] + difference * X[:, 3]
    factors = np.array([0, 1, 1, 0])
    model = LogisticRegression(l1_ratio=1, penalty_factor=factors).fit(X, y)
    assert_model_proved(Problem(X, y, l1_ratio=1, factors=factors), model)


def test_ordinal_thresholds_far_apart_overflow_nothing():
    intercept = np.array([900.0, -900.0])
    measures = Ordinal(3).rowless_measures(intercept, intercept, np.array([1.0, 0.0]), np.ones(3))
    assert measures == (0, 0)
