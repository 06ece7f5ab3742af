"""LogisticRegression against scikit-learn and an independent solve."""

import numpy as np
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Problem, minimum
from sklearn import linear_model
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.multiclass import OneVsRestClassifier

from fastlogreg import LogisticRegression

pytestmark = pytest.mark.filterwarnings("error", "ignore:'C' was deprecated")


def tight(**options):
    return linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-13, **options)


def assert_promise_kept(model, problem):
    value = problem.value_of(model)
    least = min(value, minimum(problem))
    assert model.converged_
    assert value - least <= problem.allowed(least)
    assert_allclose(model.cost_history_[-1] * problem.weights.sum(), value, rtol=1e-9)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "options", [{}, {"fit_intercept": False}, {"class_weight": "balanced", "C": 0.01}]
)
def test_raw_wine_is_solved_to_rounding_error(classes, options):
    X, y = load_wine(return_X_y=True)
    ours, theirs = (
        LogisticRegression(**options).fit(X, y % classes),
        tight(**options).fit(X, y % classes),
    )
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-8)
    for method in ("decision_function", "predict_proba", "predict_log_proba", "predict"):
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-6)


def test_one_vs_rest(wine):
    ours, theirs = (
        LogisticRegression(multi_class="ovr").fit(*wine),
        OneVsRestClassifier(tight()).fit(*wine),
    )
    assert_allclose(ours.predict_proba(wine[0]), theirs.predict_proba(wine[0]), atol=1e-8)
    ours.intercept_ -= 5_000  # every class underflows
    assert_allclose(ours.predict_proba(wine[0]).sum(axis=1), 1)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("binary", (60_000, 20, 2)),
        ("softmax", (15_000, 12, 5)),
        ("ovr", (15_000, 12, 5)),
        ("binary", (50, 400, 2)),
    ],
)
def test_the_promise_on_raw_units(draw, kind, shape, l1_ratio):
    X, y = draw(*shape, raw=True)
    model = LogisticRegression(l1_ratio=l1_ratio, multi_class="ovr" if kind == "ovr" else "auto")
    assert_promise_kept(model.fit(X, y), Problem(X, y, kind, l1_ratio=l1_ratio))


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_promise_where_the_hessian_is_too_large(l1_ratio):
    random = np.random.default_rng(0)
    X = sp.random_array((900, 1_700), density=0.02, format="csr", random_state=0)
    y = X @ random.normal(size=1_700) + random.logistic(size=900) > 0
    model = LogisticRegression(C=3, l1_ratio=l1_ratio).fit(X, y)
    theirs = linear_model.LogisticRegression(
        C=3, l1_ratio=l1_ratio, solver="saga" if l1_ratio else "newton-cg", tol=1e-8,
        max_iter=100_000, random_state=0,
    ).fit(X, y)  # fmt: skip
    problem = Problem(X.toarray(), y, C=3, l1_ratio=l1_ratio)
    assert problem.value_of(model) <= problem.value_of(theirs) * (1 + 1e-6)


def test_a_tall_fit_takes_few_passes_and_tol_scales_the_gap(draw):
    X, y = draw(200_000, 20, raw=True)
    loose, usual, close = (LogisticRegression(tol=tol).fit(X, y) for tol in (10, 1e-4, 1e-9))
    assert loose.n_passes_ < usual.n_passes_ < close.n_passes_
    assert usual.n_passes_ <= 6


@pytest.mark.parametrize("multi_class", ["auto", "ovr"])
def test_l1_zeros_are_exact_and_in_the_right_places(wine, multi_class):
    theirs = linear_model.LogisticRegression(
        l1_ratio=1, C=0.1, solver="saga", tol=1e-10, max_iter=10**6, random_state=0
    )
    if multi_class == "ovr":
        coef = np.vstack(
            [each.coef_ for each in OneVsRestClassifier(theirs).fit(*wine).estimators_]
        )
    else:
        coef = theirs.fit(*wine).coef_
    ours = LogisticRegression("l1", C=0.1, multi_class=multi_class).fit(*wine)
    assert_array_equal(ours.coef_ == 0, coef == 0)
    assert_allclose(ours.coef_, coef, atol=1e-6)


def test_penalty_factor_is_a_change_of_units(draw):
    X, y = draw(300, 4)
    factors = np.array([0.5, 1, 4, 9])
    ours = LogisticRegression(C=0.1, penalty_factor=factors).fit(X, y)
    assert_allclose(
        ours.coef_, tight(C=0.1).fit(X / factors**0.5, y).coef_ / factors**0.5, atol=1e-9
    )
    free = LogisticRegression("l1", C=1e-6, penalty_factor=[0, 1, 1, 1]).fit(X, y)
    assert_allclose(
        free.coef_[0], [tight(C=np.inf).fit(X[:, :1], y).coef_[0, 0], 0, 0, 0], atol=1e-9
    )


def test_offset(draw):
    X, y = draw(300, 3)
    offset = np.random.default_rng(1).normal(size=300)
    ours = LogisticRegression(penalty=None).fit(X, y, offset=offset)
    theirs = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(), offset=offset).fit(tol=1e-13)
    assert_allclose(ours.predict_proba(X, offset=offset)[:, 1], theirs.mu, atol=1e-9)
    with pytest.raises(ValueError, match="two classes"):
        LogisticRegression().fit(X, np.arange(300) % 3, offset=offset)


def test_threshold(draw):
    X, y = draw(300, 3)
    model = LogisticRegression(threshold=0.2).fit(X, y)
    assert_array_equal(model.predict(X), model.predict_proba(X)[:, 1] > 0.2)
    with pytest.raises(ValueError, match="two classes"):
        model.fit(X, np.arange(300) % 3)


def test_falling_short_warns(wine):
    with pytest.warns(ConvergenceWarning, match="Raise `max_iter`"):
        model = LogisticRegression(max_iter=2).fit(*wine)
    assert not model.converged_
    assert len(model.cost_history_) == model.n_iter_[0] + 1 == 3


def test_warm_start_resumes(wine):
    model = LogisticRegression(warm_start=True).fit(*wine)
    assert model.fit(*wine).n_iter_[0] == 0


def test_verbose_reports_on_standard_error(wine, capsys):
    LogisticRegression(verbose=1).fit(*wine)
    printed = capsys.readouterr()
    assert "iteration" in printed.err
    assert not printed.out
