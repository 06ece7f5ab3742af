"""The methods that "auto" keeps for one kind of data, each against an independent solve."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Problem, minimum
from sklearn import linear_model

from fastlogreg import LogisticRegression, LogisticRegressionCV, SeparationWarning
from fastlogreg.benchmark.synthetic import Synthetic
from fastlogreg.estimators.data import training_data
from fastlogreg.kernels.origin import find_origin
from fastlogreg.losses import Loss
from fastlogreg.solvers import auto, curvature, dual, small
from fastlogreg.solvers.lbfgs import QuasiNewton
from fastlogreg.solvers.pairs import Pairs
from fastlogreg.solvers.result import Goal
from fastlogreg.sources.base import Frame

pytestmark = pytest.mark.filterwarnings("error", "ignore:'C' was deprecated")


@pytest.fixture
def without_descent(monkeypatch):
    """The general solver would hide a special one that gave up."""
    monkeypatch.setattr(auto, "descend", lambda *_: pytest.fail("it fell back on `descend`"))


def fitted(X, y, kind, extra, **options):
    random = np.random.default_rng(1)
    weights = random.integers(0, 4, len(y)) * 1.0 if extra == "weights" else None
    options["fit_intercept"] = extra != "no intercept"
    model = LogisticRegression(multi_class="ovr" if kind == "ovr" else "auto", **options)
    problem = Problem(
        X.toarray() if sp.issparse(X) else X, y, kind, model.C, model.l1_ratio,
        1.0 if weights is None else weights, fit_intercept=model.fit_intercept,
    )  # fmt: skip
    return model.fit(X, y, weights), problem


@pytest.mark.parametrize("extra", [None, "weights", "no intercept"])
@pytest.mark.parametrize(
    ("kind", "l1_ratio"), [("binary", 0), ("binary", 1), ("ovr", 0.5), ("softmax", 0)]
)
def test_small_problems_reach_rounding_error(draw, without_descent, kind, l1_ratio, extra):
    X, y = draw(200, 14, 2 if kind == "binary" else 3, raw=extra != "no intercept")
    model, problem = fitted(X, y, kind, extra, l1_ratio=l1_ratio)
    value = problem.value_of(model)
    assert value <= minimum(problem) * (1 + 1e-12)
    assert_allclose(model.cost_history_[-1] * problem.weights.sum(), value, rtol=1e-10)


def test_a_small_fit_does_not_vouch_for_a_quasi_separated_optimum(draw):
    X, y = draw(200, 3)
    X[:, 0] = 0
    X[np.flatnonzero(y)[:2], 0] = 1
    with pytest.warns(SeparationWarning):
        LogisticRegression(C=np.inf).fit(X, y)


@pytest.mark.parametrize("extra", [None, "weights", "no intercept"])
@pytest.mark.parametrize("kind", ["binary", "ovr", "softmax"])
def test_text_is_solved_in_the_dual(without_descent, kind, extra):
    X, y = Synthetic(700, 500, 2 if kind == "binary" else 3, text=True)()
    order = np.argsort(y, kind="stable")
    model, problem = fitted(X[order], y[order], kind, extra)
    value = problem.value_of(model)
    least = minimum(problem)
    assert value - least <= problem.allowed(least)


@pytest.mark.parametrize(("sparse", "threads"), [(True, 1), (True, 2), (False, 2)])
def test_the_dual_bounds_the_gap_at_every_epoch(sparse, threads):
    X, y = Synthetic(3_000, 600, text=True)()
    dense = X.toarray() + (0 if sparse else 3)
    X = X if sparse else dense
    offset = np.random.default_rng(0).normal(size=len(y))
    source = training_data(X, y, offset=offset, n_jobs=threads).source
    objective = auto.Objective(source, Loss(2), auto.Penalty.of(1, 0, np.ones(600)))
    least = minimum(Problem(dense, y, offset=offset))
    ascent = dual._Ascent(objective, source, 1.0)
    for _ in range(15):
        ascent.epoch()
        point, bound = ascent.checked()
        assert point.value - least <= bound + 1e-10
    assert bound < Goal(1e-4, 1, 2 * least).allowed(least)


def test_wide_sparse_rows_with_no_values():
    model = LogisticRegression().fit(sp.csr_array((2_000, 1_600)), np.arange(2_000) % 4 == 0)
    assert not model.coef_.any()
    assert_allclose(model.intercept_, -np.log(3))


def test_raw_word_counts():
    X, y = Synthetic(1_500, 4_000, text=True)()
    X.data = np.ceil(np.random.default_rng(0).pareto(1.5, X.nnz))
    model, problem = fitted(X, y, "binary", None)
    theirs = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10).fit(X, y)
    assert problem.value_of(model) <= problem.value_of(theirs) * (1 + 1e-6)


def shuffled_halves(X):
    """CSR in which each value is stored as two halves, in no order."""
    rows, columns = np.tile(np.nonzero(X), 2)
    order = np.lexsort([np.random.default_rng(0).uniform(size=rows.size), rows])
    indptr = np.append(0, np.bincount(rows).cumsum())
    return sp.csr_array((X[rows, columns][order] / 2, columns[order], indptr), X.shape)


@pytest.mark.parametrize("storage", [np.asarray, np.asfortranarray, sp.csr_array, shuffled_halves])
def test_a_gram_matrix_that_skips_zeros(storage):
    random = np.random.default_rng(0)
    X = np.hstack([np.eye(70)[random.integers(70, size=300)], random.normal(size=(300, 3))])
    X[::7, 71], X[::5, 72] = 0, 3
    weights, centre = random.uniform(size=300), np.append(np.zeros(70), [1.0, 2.0, 3.0])
    source = training_data(storage(X), np.arange(300) % 2, weights).source
    frame = Frame(np.arange(73), centre, filled=4)
    assert frame.hollow
    Z = np.column_stack([X - centre, np.ones(300)])
    found = source.grams(Loss(2), np.zeros((73, 1)), np.zeros(1), frame)[0]
    assert_allclose(found, (Z.T * weights / 4) @ Z, atol=1e-12)


@pytest.mark.parametrize("share", [0.02, 0.0625, 0.45])
def test_a_sample_weighs_each_class_fairly(share):
    y = np.random.default_rng(0).uniform(size=400_000) < 0.4
    sample = training_data(np.zeros((len(y), 1)), y).source.sample(int(share * len(y)))
    assert_allclose(sample.totals, np.bincount(y), rtol=4 / (share * len(y)) ** 0.5)


@pytest.mark.parametrize("pair", [(-1, 1), (1.5, -2.5), (0.0, 3.0), ("b", "a"), (True, False)])
def test_two_labels_of_any_type_and_a_late_third(pair):
    y = np.array(pair)[np.random.default_rng(0).integers(2, size=9_000)]
    for labels in (y, np.append(y, y[:1].astype(float) + 9 if y.dtype.kind != "U" else "c")):
        source, classes = training_data(np.zeros((len(labels), 1)), labels)
        assert_array_equal(classes, np.unique(labels))
        assert_array_equal(classes[source.labels], labels)
        assert_array_equal(source.totals, np.unique(labels, return_counts=True)[1])


def test_an_empty_list_of_classes_is_refused(draw):
    with pytest.raises(ValueError, match="size 0"):
        LogisticRegression(solver="sgd").partial_fit(*draw(20, 2), classes=[])


@pytest.mark.parametrize("flaw", [None, "rare levels", "twins but in one fold"])
def test_no_fold_learns_from_another(draw, flaw):
    X, y = draw(30_000, 20)
    if flaw == "rare levels":
        X[:, 5:] = np.eye(30_000, 15)[np.random.default_rng(0).permutation(30_000)]
    elif flaw:
        X[:20_000, 0] = X[:20_000, 1]
    folds = [(np.setdiff1d(range(30_000), test), test) for test in np.arange(30_000).reshape(3, -1)]
    model = LogisticRegressionCV(Cs=[0.01, 1, 1e4], cv=folds).fit(X, y)
    for path, (train, _) in zip(model.coefs_paths_[:, 0, :, 0], folds, strict=True):
        theirs = linear_model.LogisticRegression(C=1e4, solver="newton-cholesky", tol=1e-10)
        expected = theirs.fit(X[train], y[train]).coef_[0]
        unseen = ~X[train].any(axis=0)
        assert_array_equal(path[-1, :-1][unseen], 0)
        common = slice(5 if flaw == "rare levels" else 20)
        assert_allclose(path[-1, common], expected[common], atol=3e-3)


def test_the_origin_of_nine_rows():
    values = np.random.default_rng(0).integers(-4, 5, (9, 5_000)) ** 3 / 2
    for centred in (True, False):
        medians, spreads = np.empty((2, 5_000))
        find_origin(values, centred, medians, spreads)
        assert_array_equal(medians, np.median(values, axis=0) * centred)
        assert_array_equal(spreads, np.sort(np.abs(values - medians), axis=0)[-3])


def one_hot_table(n_rows=6_000):
    random = np.random.default_rng(0)
    parts = [np.eye(levels)[random.zipf(1.5, n_rows) % levels] for levels in (4, 30, 60)]
    X = np.hstack([*parts, random.lognormal(size=(n_rows, 2))])
    return X, (X @ random.normal(size=X.shape[1]) / 2 > random.logistic(size=n_rows)).astype(int)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("storage", [np.asarray, np.asfortranarray, np.float32])
def test_one_hot_columns_are_read_from_an_exact_sparse_copy(storage, threads):
    X, y = one_hot_table()
    source = training_data(storage(X), y, n_jobs=threads).source
    assert source.sparse
    assert source.n_entries == np.count_nonzero(X)
    assert_array_equal(source.matrix.dense(np.arange(len(X))), storage(X))


@pytest.mark.parametrize("flaw", [None, "a far column", "full rows that the probe misses"])
def test_a_fit_to_one_hot_columns(flaw):
    X, y = one_hot_table()
    if flaw == "a far column":
        X = np.column_stack([X[:, :-1], np.zeros((len(X), 100)), X[:, -1] + 1e9])
    elif flaw:
        X[100:500] = np.random.default_rng(0).uniform(size=(400, X.shape[1]))
    assert training_data(X, y).source.sparse == (flaw != "full rows that the probe misses")
    model, problem = fitted(X, y, "binary", None)
    least = minimum(problem)
    assert problem.value_of(model) - least <= problem.allowed(least)


def test_a_nan_among_one_hot_columns_is_located():
    X, y = one_hot_table()
    X[4_321, 7] = np.nan
    with pytest.raises(ValueError, match="NaN at row 4321, column 'x7'"):
        LogisticRegression().fit(pd.DataFrame(X).add_prefix("x"), y)


@pytest.mark.parametrize("free", [None, [True, False, True, True, False, True]])
def test_pairs_give_the_bfgs_inverse(monkeypatch, free):
    monkeypatch.setattr("fastlogreg.solvers.pairs._SKEW", 0)  # none is made conjugate
    random, pairs, kept = np.random.default_rng(0), Pairs(6, 3), []
    for _ in range(5):  # more than it holds
        moved = random.uniform(1, 2, 6) * random.choice([-1, 1], 6)
        kept.append((moved, moved * random.uniform(1, 9, 6)))
        pairs.add(*map(np.copy, kept[-1]))
    mask = np.array(free or [True] * 6)
    kept = [(moved * mask, change * mask) for moved, change in kept[-3:]]
    inverse = np.diag(mask * np.dot(*kept[-1]) / np.dot(kept[-1][1], kept[-1][1]))
    for moved, change in kept:
        turn = np.eye(6) - np.outer(moved, change) / (moved @ change)
        inverse = turn @ inverse @ turn.T + np.outer(moved, moved) / (moved @ change)
    gradient = random.normal(size=6)
    pairs = pairs.among(mask) if free else pairs
    assert_allclose(
        mask * pairs.solve(gradient * mask, lambda v: v * mask), inverse @ gradient, atol=1e-12
    )


@pytest.mark.parametrize("extra", [None, "weights", "no intercept"])
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_wide_l1_without_a_hessian(monkeypatch, l1_ratio, extra):
    monkeypatch.setattr(curvature, "MAX_VALUES", 0)
    monkeypatch.setattr(small, "_MOST_WORK", 0)
    X, y = Synthetic(300, 400, informative=0.1)()
    model, problem = fitted(X, y, "binary", extra, l1_ratio=l1_ratio, C=0.3)
    least = minimum(problem)
    assert problem.value_of(model) - least <= problem.allowed(least)


def test_an_elastic_net_on_columns_that_are_nearly_one():
    random = np.random.default_rng(10)
    X = random.normal(size=(300, 600)) + 5 * random.normal(size=(300, 1))
    model, problem = fitted(X, random.integers(0, 2, 300), "binary", None, l1_ratio=0.5)
    least = minimum(problem)
    assert problem.value_of(model) - least <= problem.allowed(least)


def test_an_orthant_step_never_goes_uphill(monkeypatch):
    monkeypatch.setattr(curvature, "MAX_VALUES", 0)
    monkeypatch.setattr(small, "_MOST_WORK", 0)
    monkeypatch.setattr(QuasiNewton, "_choose", lambda _, params, gradient, free: (gradient, 0))
    X, y = Synthetic(300, 20, correlation=0.1)()
    model, problem = fitted(X, y, "binary", None, l1_ratio=0.5, C=0.3)
    least = minimum(problem)
    assert problem.value_of(model) - least <= problem.allowed(least)


def test_a_huge_value_is_located_from_within_a_working_set():
    X, y = Synthetic(200, 1_000)()
    X[7, 777] = 1e200
    with pytest.raises(ValueError, match="in column 777"):
        LogisticRegression(l1_ratio=1, C=0.2).fit(X, y)


@pytest.mark.parametrize("twins", [False, True])
def test_few_rows_are_solved_in_their_span(twins):
    X, y = Synthetic(40, 200)()
    if twins:  # the rows' products are then singular
        X[1] = X[0]
    factors = np.append(0, np.ones(199))
    model = LogisticRegression(penalty_factor=factors).fit(X, y)
    residuals = model.predict_proba(X)[:, 1] - y
    assert model.n_passes_ == 1
    assert_allclose(residuals @ X + factors * model.coef_[0], 0, atol=1e-8)


@pytest.mark.parametrize(("l1_ratio", "outlier"), [(0, 1e6), (0.5, 1e7)])
def test_an_outlier_hides_no_class_from_a_wide_softmax(monkeypatch, l1_ratio, outlier):
    monkeypatch.setattr(curvature, "MAX_VALUES", 0)
    monkeypatch.setattr(small, "_MOST_WORK", 0)
    random = np.random.default_rng(0)
    X = random.normal(size=(1_200, 40))
    y = (X[:, :3] + random.gumbel(size=(1_200, 3))).argmax(axis=1)
    X[0, 0], y[0] = outlier, 2
    model, problem = fitted(X, y, "softmax", None, l1_ratio=l1_ratio, C=0.05)
    least = minimum(problem)
    assert problem.value_of(model) - least <= problem.allowed(least)


def test_a_wide_elastic_net_keeps_to_its_memory():
    random, shape = np.random.default_rng(0), (20_000, 600_000)
    columns, indptr = random.integers(shape[1], size=1_200_000), np.arange(0, 1_200_001, 60)
    X, y = sp.csr_array((np.ones(1_200_000), columns, indptr), shape), np.arange(20_000) % 2
    model = LogisticRegression(C=10, l1_ratio=0.02)
    model.fit(X, y)  # compiling takes memory too
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 * model.coef_.nbytes + 64e6
