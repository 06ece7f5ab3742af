"""Firth's method, against closed forms and a general-purpose minimiser."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import chi2
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastlogreg import FirthLogisticRegression, reference

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning"),
]

X_Q = np.repeat([0.0, 0.0, 1.0], 10)[:, None]
Y_Q = np.repeat([0, 1, 1], 10)


def separated(seed=0, n=40):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(n, 2)), np.arange(n) < 5])
    return X, ((X[:, 0] + rng.logistic(size=n) > 0) | (X[:, 2] > 0)).astype(int)


def least(X, y, held=None):
    """The least penalised loss, and its weights, with some of them held at given values."""
    design, held = np.column_stack([X, np.ones(len(X))]), held or {}
    w = np.zeros(design.shape[1])
    w[list(held)] = list(held.values())
    free = [j for j in range(w.size) if j not in held]

    def objective(values):
        w[free] = values
        value, gradient = reference.firth_loss(design, y, w)
        return value, gradient[free]

    return objective(minimize(objective, w[free], jac=True, tol=1e-11).x)[0], w


@parametrize_with_checks([FirthLogisticRegression()])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_a_two_by_two_table_gains_a_half_in_each_cell():
    model = FirthLogisticRegression().fit(X_Q, Y_Q)
    assert model.converged_
    assert_allclose([model.coef_[0, 0], model.intercept_[0]], [np.log(21), 0], atol=1e-8)
    folded = FirthLogisticRegression().fit([[0], [0], [1], [1]], [0, 1, 1, 0], [10, 10, 10, 0])
    assert_allclose(folded.coef_, model.coef_)


@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, sp.csr_array])
def test_fit_matches_a_general_minimiser(store):
    X, y = separated()
    model = FirthLogisticRegression().fit(store(X), y)
    assert_allclose([*model.coef_[0], *model.intercept_], least(X, y)[1], atol=1e-6)


def test_summary_is_by_profile_likelihood():
    X, y = separated(1)
    summary = FirthLogisticRegression().fit(X, y).summary(X, y, level=0.9)
    best, w = least(X, y)
    for j, row in enumerate(summary.table.itertuples()):
        rises = [2 * (least(X, y, {j: at})[0] - best) for at in (row.ci_low, row.ci_high, 0.0)]
        assert row.ci_low < row.coef < row.ci_high
        assert_allclose(chi2.sf(rises, 1), [0.1, 0.1, row.p_value], rtol=1e-6)
    design = np.column_stack([X, np.ones(len(X))])
    p = expit(design @ w)
    errors = np.sqrt(np.diag(np.linalg.inv((design.T * p * (1 - p)) @ design)))
    assert_allclose(summary.table.std_err, errors, rtol=1e-6)
    assert_allclose(summary.lr_statistic, 2 * (least(X, y, dict.fromkeys(range(3), 0))[0] - best))


def test_units_and_collinear_columns_change_nothing_else():
    X, y = separated(2)
    plain = FirthLogisticRegression().fit(X, y)
    raw = np.column_stack([X[:, 0] * 1e-7, X[:, 1], 1.7e9 + X[:, 2], 3 * X[:, 1]])
    model = FirthLogisticRegression().fit(raw, y)
    assert_allclose(model.predict_proba(raw), plain.predict_proba(X), atol=1e-5)
    ours, wanted = model.summary(raw, y), plain.summary(X, y).table
    assert ours.collinear == ["x1", "x3"]
    assert ours.table.loc[ours.collinear, ["std_err", "p_value", "ci_low"]].isna().all(axis=None)
    assert_allclose(ours.table.p_value[["x0", "x2"]], wanted.p_value[["x0", "x2"]], atol=1e-5)


def test_an_offset_and_a_column_of_ones_move_only_their_own_terms():
    X, y = separated(3)
    plain = FirthLogisticRegression().fit(X, y)
    design = np.column_stack([X, np.ones(len(X))])
    model = FirthLogisticRegression(fit_intercept=False).fit(design, y, offset=X[:, 0])
    wanted = np.append(plain.coef_, plain.intercept_) - [1, 0, 0, 0]
    assert_allclose(model.coef_[0], wanted, atol=1e-7)
    table = model.summary(design, y, offset=X[:, 0]).table
    assert_allclose(table.ci_low + np.eye(4)[0], plain.summary(X, y).table.ci_low, atol=1e-6)


def test_with_more_columns_than_rows_each_row_gains_a_half():
    X = np.random.default_rng(4).normal(size=(8, 20))
    y = np.arange(8) % 2
    assert_allclose(FirthLogisticRegression().fit(X, y).predict_proba(X)[:, 1], 0.25 + y / 2)


def test_refusals():
    X, y = separated()
    model = FirthLogisticRegression().fit(X, y)
    with pytest.raises(ValueError, match="does not apply to Firth"):
        model.summary(X, y, cov="HC0")
    with pytest.raises(ValueError, match="gradient is not near zero"):
        model.summary(X[:30], y[:30])
    with pytest.raises(ValueError, match="Only binary"):
        model.fit(X, np.arange(len(X)) % 3)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not FirthLogisticRegression(max_iter=1).fit(X, y).converged_
