"""Huge values in wide data, where no whole Hessian has the last word."""

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import Problem, minimum
from sklearn.exceptions import ConvergenceWarning

from fastlogreg import LogisticRegression, OrdinalLogisticRegression
from fastlogreg.solvers import curvature, small

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def as_if_wide(monkeypatch):
    monkeypatch.setattr(curvature, "MAX_VALUES", 0)
    monkeypatch.setattr(small, "_MOST_WORK", 0)


def table(n_classes, sparse=False):
    random = np.random.default_rng(0)
    X = random.normal(size=(400, 110))
    if sparse:
        X = np.abs(X) * (random.uniform(size=X.shape) < 0.15)
    latent = 2 * X[:, :3].sum(axis=1) + random.logistic(size=len(X))
    return X, np.searchsorted(np.quantile(latent, np.arange(1, n_classes) / n_classes), latent)


def estimator(kind, l1_ratio):
    if kind == "ordinal":
        return OrdinalLogisticRegression(C=0.3, l1_ratio=l1_ratio)
    multi_class = "ovr" if kind == "ovr" else "auto"
    return LogisticRegression(C=0.3, l1_ratio=l1_ratio, multi_class=multi_class)


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kind", ["binary", "ovr", "softmax", "ordinal"])
def test_a_huge_value_holds_no_coefficient_at_zero(kind, storage, l1_ratio):
    X, y = table(2 if kind == "binary" else 3, storage is sp.csr_array)
    rows = np.flatnonzero(y == y.max())[:3]
    others = np.delete(X, rows, axis=0), np.delete(y, rows)
    X[rows, 0] = 1e11
    model = estimator(kind, l1_ratio).fit(storage(X), y)
    problem = Problem(X, y, kind, 0.3, l1_ratio)
    rival = problem.value_of(estimator(kind, l1_ratio).fit(*others))
    assert problem.value_of(model) - rival <= problem.allowed(rival)


@pytest.mark.parametrize("n_huge", [1, 60])
def test_one_outlier_rightly_pins_its_column_and_the_others_do_not(n_huge):
    X, y = table(2)
    rows, pinning = np.flatnonzero(y)[:n_huge], np.flatnonzero(y == 0)[0]
    kept = np.delete(np.arange(len(y)), [*rows, pinning])
    least = minimum(Problem(np.delete(X[kept], 1, axis=1), y[kept], C=0.3))
    X[rows, 0] = X[pinning, 1] = 1e11
    problem = Problem(X, y, C=0.3)
    value = problem.value_of(estimator("binary", 0).fit(X, y))
    assert abs(value - least) <= problem.allowed(least)


def test_rows_that_are_huge_throughout_are_not_vouched_for():
    X, y = table(2)
    X[:20] *= 1e12
    with pytest.warns(ConvergenceWarning):
        estimator("binary", 1).set_params(max_iter=300).fit(X, y)


def test_a_huge_value_in_each_of_many_columns_is_no_cause_for_alarm(monkeypatch):
    monkeypatch.undo()
    random = np.random.default_rng(2)
    X = random.normal(size=(3_000, 300))
    y = X[:, :3].sum(axis=1) + random.logistic(size=3_000) > 0
    X[random.choice(3_000, 20, replace=False), np.arange(20)] = 99_999_999
    assert LogisticRegression(C=0.1, l1_ratio=1).fit(X, y).converged_


def test_many_rows_of_one_huge_value(monkeypatch):
    monkeypatch.undo()
    random = np.random.default_rng(3)
    X = (random.uniform(size=(3_000, 200)) < 0.05) * 1.0
    y = 3 * X[:, :20].sum(axis=1) + random.logistic(size=3_000) > 3
    rows, model = np.flatnonzero(y)[:150], LogisticRegression(C=0.3, l1_ratio=1, max_iter=300)
    expected = model.fit(np.delete(X, rows, axis=0), np.delete(y, rows)).coef_[0, 0]
    X[rows, 0] = 99_999_999
    assert model.fit(X, y).coef_[0, 0] == pytest.approx(expected, rel=1e-2)


def test_a_warm_start_is_kept_where_the_dual_gives_up(monkeypatch):
    monkeypatch.undo()
    random = np.random.default_rng(0)
    X = random.normal(size=(500, 800)) + random.normal(size=(500, 8)) @ random.normal(size=(8, 800))
    y = X @ random.normal(size=800) / 10 + random.logistic(size=500) > 0
    model = LogisticRegression(max_iter=5, warm_start=True)
    with pytest.warns(ConvergenceWarning):
        costs = [model.fit(X, y).cost_history_[-1] for _ in range(20)]
    assert costs[-1] == pytest.approx(LogisticRegression().fit(X, y).cost_history_[-1], rel=2e-6)
