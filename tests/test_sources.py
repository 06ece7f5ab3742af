"""The sources' verbs, and the kernels behind them, against NumPy."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Problem
from solving import assert_model_proved

from fastlogreg import LogisticRegression
from fastlogreg.estimators.data import training_data
from fastlogreg.kernels.origin import find_origin, uncentre
from fastlogreg.losses import Loss
from fastlogreg.sources.base import Frame

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error", "ignore:'C' was deprecated")]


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
    assert frame.mostly_zero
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
        source, classes, *_ = training_data(np.zeros((len(labels), 1)), labels)
        assert_array_equal(classes, np.unique(labels))
        assert_array_equal(classes[source.response.labels], labels)
        assert_array_equal(source.totals, np.unique(labels, return_counts=True)[1])


def test_an_empty_list_of_classes_is_refused(draw):
    with pytest.raises(ValueError, match="size 0"):
        LogisticRegression(solver="sgd").partial_fit(*draw(20, 2), classes=[])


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
    assert_model_proved(Problem(X, y), LogisticRegression().fit(X, y))


def test_a_nan_among_one_hot_columns_is_located():
    X, y = one_hot_table()
    X[4_321, 7] = np.nan
    with pytest.raises(ValueError, match="NaN at row 4321, column 'x7'"):
        LogisticRegression().fit(pd.DataFrame(X).add_prefix("x"), y)


def test_intercepts_keep_their_digits_where_far_columns_cancel():
    random, out = np.random.default_rng(0), np.empty(2)
    centre, coef = 1e12 + random.normal(size=30), random.normal(size=(30, 2))
    coef -= coef.mean(axis=0)
    uncentre(centre, coef, np.array([0.25, -3.0]), out)
    pulls = [sum(Fraction(a) * Fraction(b) for a, b in zip(centre, c, strict=True)) for c in coef.T]
    assert_allclose(out, [float(Fraction(0.25) - pulls[0]), float(-3 - pulls[1])], rtol=1e-14)


def test_several_binary_models_share_a_pass(draw):
    X, y = draw(5_003, 7)
    source, random = training_data(X, y).source, np.random.default_rng(0)
    fits = [(random.normal(size=(7, 1)), random.normal(size=1)) for _ in range(4)]
    for fit, shared in zip(fits, source.evaluate_each(fits), strict=True):
        for alone, together in zip(source.evaluate(Loss(2), *fit), shared, strict=True):
            assert_allclose(together, alone, rtol=1e-11)


def test_a_sample_of_a_sample_knows_its_rows_own_weights():
    weights = np.random.default_rng(0).uniform(1, 9, 50_000)
    source = training_data(weights[:, None], np.arange(50_000) % 2, weights).source
    sample = source.sample(5_000).sample(500)
    assert_allclose(sample.response.weights / sample.response.inflation, sample.values()[:, 0])
