"""Small inputs with exact answers, for faults that logistic regression libraries tend to have."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy import log
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from fastlogreg import LogisticRegression, LogisticRegressionCV

pytestmark = pytest.mark.filterwarnings("error")


def folded(at_0, at_1):
    """A row for each x and class, with its count as the weight."""
    n = len(at_0)
    return (
        np.repeat([[0.0], [1.0]], n, axis=0),
        np.tile(np.arange(n), 2),
        np.array(at_0 + at_1, float),
    )


def repeated(X, y, counts):
    return np.repeat(X, counts.astype(int), axis=0), np.repeat(y, counts.astype(int))


A4, B4 = folded([30, 10], [10, 30]), folded([36, 4], [24, 16])
A, B, M = repeated(*A4), repeated(*B4), repeated(*folded([20, 10, 10], [5, 10, 25]))
A_L2, B_L2 = (1.7536104, -0.8768052), (1.3272349, -1.8731222)
ENDS = np.array([[0.0], [1.0]])
storages = pytest.mark.parametrize("store", [np.asarray, sp.csr_array])


def assert_line(model, line):
    assert_allclose([model.coef_[0, 0], model.intercept_[0]], line, atol=1e-7)


@storages
@pytest.mark.parametrize(("shift", "scale", "C"), [(1.7e9, 86400, 1), (0, 1e-6, np.inf)])
def test_column_units(store, shift, scale, C):
    model = LogisticRegression(C=C).fit(store(shift + scale * A[0]), A[1])
    assert_allclose(model.predict_proba(shift + scale * ENDS)[:, 1], [0.25, 0.75], atol=1e-8)


@pytest.mark.parametrize("solver", ["gd", "sgd", "cg", "bfgs", "newton"])
def test_textbook_solvers_are_right_on_raw_units_or_warn(solver, recwarn):
    model = LogisticRegression(solver=solver, max_iter=200).fit(1.7e9 + 86400 * A[0], A[1])
    right = np.allclose(model.predict_proba(1.7e9 + 86400 * ENDS)[:, 1], [0.25, 0.75], atol=1e-3)
    assert model.converged_ == right
    assert [each.category for each in recwarn] == [ConvergenceWarning] * (not right)


def test_log_probabilities_do_not_overflow():
    model = LogisticRegression(C=np.inf).fit(*A)
    assert_allclose(
        model.predict_log_proba([[20], [400]])[:, 0], [-42.8458793, -877.7912186], atol=1e-6
    )


def test_softmax():
    model = LogisticRegression(C=np.inf).fit(*M)
    assert_allclose(model.predict_proba(ENDS), [[0.5, 0.25, 0.25], [0.125, 0.25, 0.625]], atol=1e-9)


@storages
def test_weights_are_repeats(store):
    assert_line(LogisticRegression().fit(store(B4[0]), *B4[1:]), B_L2)


@pytest.mark.parametrize(
    ("scoring", "right"), [("accuracy", 0.65), (None, -0.6721964), ("neg_log_loss", -0.6721964)]
)
def test_weights_in_fold_scores(scoring, right):
    both = [np.concatenate(pair) for pair in zip(A4, B4, strict=True)]
    model = LogisticRegressionCV(Cs=[1e8], cv=[(np.arange(4), np.arange(4, 8))], scoring=scoring)
    assert_allclose(model.fit(*both).scores_, right, atol=1e-7)


def test_balanced_classes():
    model = LogisticRegression(C=np.inf, class_weight="balanced").fit(*B4)
    assert_line(model, (log(6), -log(3)))


def test_negative_weight():
    with pytest.raises(ValueError, match=r"sample_weight has a negative value \(-4.0 at row 1\)"):
        LogisticRegression().fit(*B4[:2], B4[2] * [1, -1, 1, 1])


@pytest.mark.parametrize("C", [1e-6, 1e-2, 1, 1e6])
def test_free_intercept(C):
    model = LogisticRegression(C=C).fit(*B)
    assert_allclose(model.predict_proba(B[0])[:, 1].mean(), 0.25, atol=1e-9)
    assert C > 1e-6 or abs(model.intercept_[0] + 1.09861) < 1e-5


@storages
def test_l1_with_and_without_slopes(store):
    model = LogisticRegression(penalty="l1", C=0.01).fit(store(B[0]), B[1])
    assert model.coef_[0, 0] == 0
    assert_line(model, (0, -log(3)))
    assert_line(model.set_params(C=1).fit(store(B[0]), B[1]), (log(4.2), -log(7)))


def test_warm_start_across_shapes():
    warm = LogisticRegression(warm_start=True)
    for X, y in (M, A, (np.column_stack([A[0], np.arange(80) % 3]), A[1])):
        assert_allclose(warm.fit(X, y).coef_, LogisticRegression().fit(X, y).coef_, atol=1e-8)


@pytest.mark.parametrize("scoring", [None, "accuracy"])
def test_class_missing_from_a_fold(scoring):
    X, y = np.vstack([M[0], [[1.0]]]), np.append(M[1], 3)
    with pytest.warns(UserWarning, match="least populated|no training rows of class"):
        model = LogisticRegressionCV(cv=3, scoring=scoring).fit(X, y)
    assert model.classes_.tolist() == [0, 1, 2, 3]
    assert np.isfinite(model.scores_).all()
    assert_array_equal(model.coef_, LogisticRegression(C=model.C_).fit(X, y).coef_)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_64_bit_indices(l1_ratio):
    X = sp.csr_array(A[0])
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    sparse, dense = (LogisticRegression(l1_ratio=l1_ratio).fit(each, A[1]) for each in (X, A[0]))
    assert_allclose(sparse.coef_, dense.coef_, atol=1e-9)


def test_the_callers_arrays_are_unchanged():
    given = [each.copy() for each in B4]
    LogisticRegression(class_weight={0: 2, 1: 3}).fit(*given)
    for after, before in zip(given, B4, strict=True):
        assert_array_equal(after, before)


def test_read_only_input(tmp_path):
    np.save(tmp_path / "X.npy", A[0])
    flagged = A[0].copy()
    flagged.setflags(write=False)
    for X in (flagged, pd.DataFrame(A[0]), np.load(tmp_path / "X.npy", mmap_mode="r")):
        assert_line(LogisticRegression().fit(X, A[1]), A_L2)


def test_column_order():
    frame = pd.DataFrame({"a": A[0][:, 0], "b": np.arange(80.0)})
    with pytest.raises(ValueError, match="same order"):
        LogisticRegression().fit(frame, A[1]).predict(frame[["b", "a"]])
