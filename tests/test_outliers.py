"""Huge values, such as codes for missing ones, and raw numbers beside one-hot columns."""

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import Problem, minimum
from solving import assert_model_proved, assert_proved, solve

from fastlogreg import LogisticRegression

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error")]


def table(n_classes, sparse=False):
    random = np.random.default_rng(0)
    X = random.normal(size=(400, 60))
    if sparse:
        X = np.abs(X) * (random.uniform(size=X.shape) < 0.15)
    latent = 2 * X[:, :3].sum(axis=1) + random.logistic(size=len(X))
    return X, np.searchsorted(np.quantile(latent, np.arange(1, n_classes) / n_classes), latent)


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kind", ["binary", "ovr", "softmax", "ordinal"])
def test_a_huge_value_holds_no_coefficient_at_zero(kind, store, l1_ratio):
    X, y = table(2 if kind == "binary" else 3, store is sp.csr_array)
    X[np.flatnonzero(y == y.max())[:3], 0] = 1e11
    problem = Problem(X, y, kind, 0.3, l1_ratio)
    # Under softmax and L1 such rows tie the classes together, which only a Hessian can see.
    hessians = kind == "softmax" and l1_ratio > 0
    result, value = solve(problem, store, method="Newton", hessians=hessians)
    assert_proved(problem, value, result.gap)


@pytest.mark.parametrize("n_huge", [1, 60])
def test_one_outlier_rightly_pins_its_column_and_the_others_do_not(n_huge):
    X, y = table(2)
    rows, pinning = np.flatnonzero(y)[:n_huge], np.flatnonzero(y == 0)[0]
    kept = np.delete(np.arange(len(y)), [*rows, pinning])
    least = minimum(Problem(np.delete(X[kept], 1, axis=1), y[kept], C=0.3))
    X[rows, 0] = X[pinning, 1] = 1e11
    problem = Problem(X, y, C=0.3)
    value = solve(problem, method="Newton", hessians=False)[1]
    assert abs(value - least) <= problem.allowed(least)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_rows_that_are_huge_throughout(l1_ratio):
    X, y = table(2)
    X[:20] *= 1e9
    model = LogisticRegression(C=0.3, l1_ratio=l1_ratio).fit(X, y)
    assert_model_proved(Problem(X, y, C=0.3, l1_ratio=l1_ratio), model)


@pytest.mark.parametrize("share", [0.001, 0.01])
def test_codes_for_missing_values_in_many_columns(share):
    random = np.random.default_rng(1)
    X = random.normal(size=(2_000, 300)) + random.normal(size=(2_000, 1))
    y = X[:, :20] @ random.normal(size=20) / 2 + random.logistic(size=2_000) > 0
    X[:, :30][random.random((2_000, 30)) < share] = 9_999_999
    assert_model_proved(Problem(X, y), LogisticRegression().fit(X, y))


def test_many_rows_of_one_huge_value():
    random = np.random.default_rng(3)
    X = (random.uniform(size=(3_000, 200)) < 0.05) * 1.0
    y = 3 * X[:, :20].sum(axis=1) + random.logistic(size=3_000) > 3
    rows, model = np.flatnonzero(y)[:150], LogisticRegression(C=0.3, l1_ratio=1, max_iter=300)
    expected = model.fit(np.delete(X, rows, axis=0), np.delete(y, rows)).coef_[0, 0]
    X[rows, 0] = 99_999_999
    assert model.fit(X, y).coef_[0, 0] == pytest.approx(expected, rel=1e-2)


@pytest.mark.parametrize(("classes", "C", "l1_ratio"), [(2, 1e4, 0), (5, 1, 0), (5, 1, 0.5)])
def test_one_hot_columns_beside_skewed_amounts(classes, C, l1_ratio):
    random, n = np.random.default_rng(2), 1_500 if classes == 2 else 300
    hot = np.hstack([np.eye(k)[random.zipf(1.3, n) % k] for k in (5, 400 if classes == 2 else 50)])
    amounts = random.lognormal(10, 3, (n, 8)).round() * (random.uniform(size=(n, 8)) < 0.3)
    scores = hot @ random.normal(size=(hot.shape[1], classes)) + random.gumbel(size=(n, classes))
    X, y = np.hstack([hot, amounts]), scores.argmax(axis=1)
    model = LogisticRegression(C=C, l1_ratio=l1_ratio).fit(sp.csr_array(X), y)
    assert_model_proved(Problem(X, y, "softmax", C, l1_ratio), model)


def test_a_huge_value_where_no_hessian_is_affordable():
    random = np.random.default_rng(0)
    X = sp.random_array((3_000, 30_000), density=0.001, format="lil", rng=random)
    X[:, 0] = signal = random.normal(size=(3_000, 1))
    y = 2 * signal[:, 0] + random.logistic(size=3_000) > 0
    rows = np.flatnonzero(y)[:5]
    kept = np.delete(np.arange(3_000), rows)
    expected = LogisticRegression().fit(X.tocsr()[kept], y[kept]).cost_history_[-1] * kept.size
    X[rows, 0] = 99_999_999_999
    found = LogisticRegression().fit(X.tocsr(), y).cost_history_[-1] * 3_000
    assert found == pytest.approx(expected, rel=1e-6)
