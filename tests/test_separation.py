"""Separation is reported where a linear program finds it, and nowhere else."""

import pickle
import tracemalloc
import warnings

import awkward
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog, nnls

from fastlogreg import LogisticRegression, OrdinalLogisticRegression, SeparationWarning
from fastlogreg.separation import projection
from fastlogreg.separation.active_set import Projection

pytestmark = pytest.mark.slow

X_Q = np.repeat([0.0, 0.0, 1.0], 10)[:, None]
Y_Q = np.repeat([0, 1, 1], 10)


def named(X, y, weights=None, kind="auto", **options):
    """The columns that a fit's warning names; none if it gives no such warning."""
    options = {"C": np.inf, **options}
    if kind == "ordinal":
        model = OrdinalLogisticRegression(**options)
    else:
        model = LogisticRegression(multi_class=kind, **options)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.fit(X, y, weights)
    found = [each.message.columns for each in caught if each.category is SeparationWarning]
    assert not (found and model.converged_)
    return found[0] if found else []


def draw(n, d, n_classes=2, seed=0, strength=1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    scores = X @ rng.normal(size=(d, n_classes)) * (strength / np.sqrt(d))
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def separable(X, y, kind):
    """Stiemke's alternative: an optimum exists if positive multipliers cancel every margin."""
    y = np.unique(y, return_inverse=True)[1]
    if kind == "ovr":
        return any(separable(X, y == k, "auto") for k in range(y.max() + 1))
    each, rows = np.eye(y.max() + 1), []
    for x, k in zip(X, y, strict=True):
        if kind == "ordinal":
            rows += [np.append(x, each[k - 1])] * int(k > 0)
            rows += [-np.append(x, each[k])] * int(k < y.max())
        else:
            rows += [np.kron(np.append(x, 1), each[k] - other) for other in each]
    A = np.transpose(rows)
    status = linprog(np.zeros(len(rows)), A_eq=A, b_eq=np.zeros(len(A)), bounds=(1, None)).status
    assert status in (0, 2)
    return status == 2


@pytest.mark.parametrize("kind", ["auto", "ovr", "ordinal"])
def test_awkward_problems_agree_with_a_linear_program(kind):
    verdicts = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        n, d = rng.choice([15, 40, 150]), rng.integers(1, 6)
        X, y = draw(n, d, rng.integers(2, 5), seed, rng.choice([1, 3, 10]))
        X = np.where(rng.random(d) < 0.5, X.round(), (64 * X).round() / 64)
        X[3:, 0] *= rng.random() < 0.7
        X = np.column_stack([X, X[:, -1]]) if rng.random() < 0.3 else X
        weights = 10 ** rng.uniform(0, rng.choice([0, 9]), n) * (rng.random(n) < 0.9)
        means = np.round(10 ** rng.uniform(0, 9, X.shape[1])) * (rng.random() < 0.3)
        raw = (X + means) * 2.0 ** rng.integers(-26, 27, X.shape[1])
        raw = sp.csr_array(raw) if seed % 4 == 0 else raw
        if np.ptp(y[weights > 0]):
            verdicts.append(separable(X[weights > 0], y[weights > 0], kind))
            assert bool(named(raw, y, weights, kind, max_iter=200)) == verdicts[-1], seed
    assert 5 < sum(verdicts) < 55


@pytest.mark.parametrize("solver", ["auto", "gd", "sgd", "cg", "bfgs", "newton"])
def test_every_solver_reports_it(solver):
    assert named(X_Q, Y_Q, solver=solver, max_iter=20, random_state=0) == [0]
    assert named(X_Q, np.arange(30) % 2, solver=solver, max_iter=2, random_state=0) == []


def test_the_warning_names_columns_and_remedies_and_pickles():
    X = pd.DataFrame({"noise": np.arange(30) % 3, "dose\x1b": X_Q[:, 0]})
    with pytest.warns(SeparationWarning, match=r"'dose\\x1b' separates.*penalty.*Firth") as caught:
        LogisticRegression(C=np.inf).fit(X, Y_Q)
    copy = pickle.loads(pickle.dumps(caught[0].message))
    assert (copy.columns, str(copy)) == ([1], str(caught[0].message))
    assert caught[0].filename == __file__


def test_only_unpenalised_columns_and_weighted_rows_count():
    X = np.column_stack([np.arange(30) % 3, X_Q])
    assert named(X, Y_Q, C=1e6) == []
    assert named(X, Y_Q, C=1.0, penalty_factor=[0, 1]) == []
    assert named(X, Y_Q, C=1.0, penalty_factor=[1, 0]) == [1]
    X, y = np.vstack([X, [1, 1]]), np.append(Y_Q, 0)
    assert named(X, y, np.append(np.ones(30), 1e-9)) == []
    assert named(X, y, np.append(np.ones(30), 0)) == [1]


def test_three_rows_in_a_million():
    X, y = draw(1_000_000, 3)
    rows = [17, 400_001, 999_998]
    X[:, 1] = 0
    X[rows, 1], y[rows] = 1, 1
    assert named(X, y) == [1]
    y[rows[1]] = 0
    assert named(X, y) == []


@pytest.mark.parametrize("n", [300, 30_000])
def test_only_the_columns_that_are_needed_are_named(n):
    X, y = draw(n, 8)
    assert named(X, X[:, 5] > 0.3) == [5]
    assert named(X, X[:, 2] + X[:, 6] > 0) == [2, 6]
    total = X[:, 2].round() - X[:, 6].round()
    X[:, [2, 6]] = X[:, [2, 6]].round() * [0.1, 0.7] + [0.3, 1e3]
    assert named(X, np.where(total == 0, y, total > 0)) == [2, 6]


def test_strong_data_and_outliers_are_not_separation():
    x = np.linspace(-1, 1, 2000)
    X, y = np.append(x, [-1e-6, 1e-6])[:, None], np.append(x > 0, [True, False])
    assert named(X, y) == []
    X, y = draw(500, 3, strength=10)
    X[0] *= 1e9
    assert named(X, y) == []
    X, y = draw(50_000, 5, strength=300)
    assert named(X, y) == []


def test_more_columns_than_rows():
    X, y = draw(60, 2000)
    assert named(X, y)
    assert named(np.vstack([X, X]), np.append(y, 1 - y)) == []


def test_one_rare_word_among_thousands():
    rng = np.random.default_rng(0)
    X = sp.random_array((15_000, 2_500), density=0.004, rng=rng, format="csr")
    y = rng.random(15_000) < 1 / (1 + np.exp(-X @ rng.normal(size=2_500)))
    word = np.isin(np.arange(15_000), np.flatnonzero(y)[:3])
    assert named(X, y) == []
    assert named(sp.hstack([X, sp.csr_array(word[:, None] * 1.0)]), y) == [2_500]


def test_one_class_among_hundreds():
    X, y = draw(6_000, 2, 200)
    assert named(X, y) == []
    X[y == 7, 1] += 20
    assert 1 in named(X, y)


def test_an_ordinary_fit_reads_no_rows_for_the_check():
    X, y = draw(200_000, 10)
    free, faint = (LogisticRegression(C=C).fit(X, y) for C in (np.inf, 1e12))
    assert free.converged_
    assert free.n_passes_ == faint.n_passes_


def test_ties_among_float32_columns_far_from_zero_without_an_intercept():
    assert awkward.judge(4461)[0] == "separated"


def test_the_stepwise_projection_agrees_with_scipy_as_rows_and_targets_change():
    rng = np.random.default_rng(0)
    A, stepwise = rng.normal(size=(300, 30)) + 0.3, Projection(30)
    for n in (5, 60, 60, 300):
        target = rng.normal(size=30) + 0.5
        expected = target + nnls(A[:n].T, -target)[0] @ A[:n]
        np.testing.assert_allclose(stepwise.of(target, A[:n]), expected, atol=1e-9)


@pytest.mark.parametrize("kind", ["auto", "ovr"])
def test_many_parameters_are_searched_a_class_at_a_time(kind, monkeypatch):
    monkeypatch.setattr(projection, "search", lambda *_: None)
    X, y = draw(4_000, 20, 30)
    assert named(X, y, kind=kind, max_iter=1) == []
    X[y == 7] += 3
    assert named(X, y, kind=kind, max_iter=1)


def test_the_strongest_of_many_columns_are_searched_exactly(monkeypatch):
    monkeypatch.setattr(projection, "search", lambda *_: None)
    X, y = draw(3_000, 520)
    X[:, 1] = np.isin(np.arange(3_000), np.flatnonzero(y)[:3])
    assert named(X, y) == [1]


def test_whitening_a_thousand_columns_stays_within_the_memory_bound():
    X, y = draw(4_000, 1_000)
    X[:, 1] = X[:, 0]
    named(X[:, :20], y)  # compiling is not part of the bound
    tracemalloc.start()
    try:
        assert named(X, y) == []
        assert tracemalloc.get_traced_memory()[1] < 64e6
    finally:
        tracemalloc.stop()
