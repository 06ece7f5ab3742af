"""What is read in place, what is converted, and what is refused."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from fastlogreg import LogisticRegression

pytestmark = pytest.mark.slow


def separate_columns(X):
    return pd.DataFrame({f"x{j}": X[:, j].copy() for j in range(X.shape[1])}, copy=False)


@pytest.mark.parametrize(
    "store",
    [np.asarray, np.asfortranarray, np.float32, pd.DataFrame, separate_columns, sp.csr_array],
)
def test_no_copy_of_x(draw, store):
    X, y = draw(100_000, 60)
    given, expected = store(X), LogisticRegression().fit(X, y).coef_
    LogisticRegression().fit(given, y).predict(given)  # compile first
    tracemalloc.start()
    model = LogisticRegression().fit(given, y)
    model.predict(given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4
    assert model.coef_.dtype == model.intercept_.dtype == np.float64
    assert_allclose(model.coef_, expected, atol=1e-4)


@pytest.mark.parametrize("rows", [200, 6_000])
def test_frames_of_mixed_types(draw, rows):
    X, y = draw(rows, 3)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1] > 0, "c": (9 * X[:, 2]).astype(np.int8)})
    expected = LogisticRegression().fit(frame.to_numpy(float), y).coef_
    for each in (frame, frame.convert_dtypes()):
        assert_allclose(LogisticRegression().fit(each, y).coef_, expected, atol=1e-6)
    with pytest.raises(ValueError, match="not numeric, 'town'"):
        LogisticRegression().fit(frame.assign(town="Leeds"), y)


@pytest.mark.parametrize(
    "pair",
    [
        np.array([False, True]),
        np.array([-1, 1], np.int8),
        np.array([0.5, 2.5]),
        np.array([2**63, 2**63 + 1], np.uint64),
        np.array(["no", "yes please"]),
        np.array([b"n", b"y"]),
        np.array(["a", 1], object),
        np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
        pd.array(["no", "yes"], "string"),
        pd.Categorical(["no", "yes"], ["yes", "unused", "no"]),
    ],
)
def test_labels_come_back_as_given(draw, pair):
    X, y = draw(100, 2)
    model, plain = LogisticRegression().fit(X, pair[y]), LogisticRegression().fit(X, y)
    assert model.predict(X).dtype == np.asarray(pair).dtype
    assert_array_equal(model.predict(X), np.asarray(pair)[plain.predict(X)])
    assert model.score(X, pair[y]) == plain.score(X, y)


@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, sp.csc_array])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("row", [0, 17, 59_999])
def test_nan_and_infinity_are_located(draw, store, value, word, row):
    X, y = draw(60_000, 8)
    model = LogisticRegression().fit(X, y)
    X[row, 5] = value
    for call in (lambda X: model.fit(X, y, np.arange(60_000) != 17), model.predict):
        with pytest.raises(ValueError, match=f"{word} at row {row}, column 5"):
            call(store(X))


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (np.ones((3, 2)), [1, 1, 1], "only one class, 1"),
        (np.ones((0, 2)), [], "0 sample"),
        (np.ones(3), [0, 1, 0], "2D array"),
        (np.ones((3, 2)), [0, 1], r"y has shape \(2,\) but X has 3 rows"),
        (np.ones((3, 2)), [0, np.nan, 1], "at row 1"),
        (np.ones((3, 2)), ["a", "b", None], "at row 2"),
        (np.ones((99, 2)), np.arange(99) / 7, "continuous"),
        (np.ones((5_000, 2)), np.arange(5_000), "identifiers"),
        (np.array([[1e200], [-1e200], [3]]), [0, 1, 1], "too large"),
    ],
)
def test_a_refused_fit_leaves_nothing_behind(X, y, message):
    model = LogisticRegression()
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict([[0, 0]])


def test_a_column_too_small_to_square_is_refused_unless_penalised(draw):
    X, y = draw(120, 3)
    assert LogisticRegression().fit(X * [1e-155, 1, 1], y).converged_
    with pytest.raises(ValueError, match="too small"):
        LogisticRegression(C=np.inf).fit(X * [1e-155, 1, 1], y)


def test_a_failed_refit_keeps_the_old_model(wine):
    model = LogisticRegression().fit(*wine)
    before = dict(vars(model))
    with pytest.raises(ValueError, match="NaN"):
        model.fit(pd.DataFrame({"a": [0, np.nan]}), ["x", "y"])
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())


@pytest.mark.parametrize(
    "options", [{"C": 0}, {"l1_ratio": 2}, {"solver": "adam"}, {"n_jobs": 0}, {"tol": np.nan}]
)
def test_bad_options_are_named(wine, options):
    with pytest.raises(ValueError, match=f"'{next(iter(options))}' parameter must be"):
        LogisticRegression(**options).fit(*wine)


@pytest.mark.parametrize("kind", [sp.csr_matrix, sp.csc_array])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_sparse_in_any_state(draw, kind, l1_ratio):
    X, y = draw(200, 6, 3)
    X[X < 0] = 0
    clean = kind(X)
    order = np.concatenate(
        [
            np.tile(np.arange(a, b)[::-1], 2)
            for a, b in zip(clean.indptr, clean.indptr[1:], strict=False)
        ]
    )
    messy = kind((clean.data[order] / 2, clean.indices[order], 2 * clean.indptr), shape=X.shape)
    messy.data, messy.indices = (
        np.append(messy.data, np.nan),
        np.append(messy.indices, messy.indices[:1]),
    )
    before = messy.data.copy(), messy.indices.copy()
    ours, dense = (LogisticRegression(l1_ratio=l1_ratio).fit(each, y) for each in (messy, X))
    assert_allclose(ours.predict_proba(messy), dense.predict_proba(X), atol=1e-8)
    assert_array_equal((messy.data, messy.indices), before)


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize(
    ("part", "at", "value"),
    [
        ("indices", 3, 10**6),
        ("indices", 3, -1),
        ("indptr", -1, 10**6),
        ("indptr", 2, -5),
        ("indptr", 0, 1),
    ],
)
def test_malformed_sparse_is_refused(wine, kind, part, at, value):
    X, model = kind(wine[0]), LogisticRegression().fit(*wine)
    getattr(X, part)[at] = value
    for call in (model.predict, lambda X: model.fit(X, wine[1])):
        with pytest.raises(ValueError, match="malformed"):
            call(X)


@pytest.mark.parametrize("name", ["coef_", "intercept_", "classes_"])
def test_a_hand_edited_model_is_checked(wine, name):
    model = LogisticRegression().fit(*wine)
    setattr(model, name, getattr(model, name)[..., :2])
    with pytest.raises(ValueError, match=r"features|shape"):
        model.predict_proba(wine[0])


@pytest.mark.parametrize("labels", [["00", "01"], [0.25, 1.5], [1, "a"], [b"a", b"b"]])
def test_class_weight_and_score_match_labels_exactly(draw, labels):
    X, y = draw(100, 3)
    named = [labels[k] for k in y]
    model = LogisticRegression(class_weight={labels[1]: 3}).fit(X, named)
    assert_allclose(model.score(X, named), LogisticRegression().fit(X, y, 1 + 2 * y).score(X, y))
    with pytest.raises(ValueError, match="not in class_weight"):
        LogisticRegression(class_weight={0: 3}).fit(X, named)


def test_score_refuses_labels_that_cannot_be_the_classes(draw):
    X, y = draw(100, 3)
    model = LogisticRegression().fit(X, y.astype(float))
    for wrong, message in [(y[:5], "shape"), (y.astype(str), "same type"), (y * np.nan, "NaN")]:
        with pytest.raises(ValueError, match=message):
            model.score(X, wrong)


def test_coefficients_set_by_hand(draw):
    X, _ = draw(100, 3)
    model = LogisticRegression()
    model.coef_, model.intercept_, model.classes_ = np.ones((1, 3)), 0.0, [0, 1]
    assert_array_equal(model.predict(X), X.sum(axis=1) > 0)
    model.coef_[0, 0] = np.nan
    with pytest.raises(ValueError, match="coef_"):
        model.predict(X)


def test_faults_that_scipy_passes_on_are_refused(draw):
    X, y = draw(20, 300)
    far, ragged, diagonals = sp.lil_array(X), sp.lil_array(X), sp.dia_array(np.eye(20))
    narrow = sp.csr_array(X * (np.arange(300) < 3))
    far.rows[0][-1] = 99_999_999
    ragged.data[-1] *= 2
    diagonals.offsets = np.arange(9)
    narrow.indices = -narrow.indices.astype(np.int8) * 60
    for broken in (far, ragged, diagonals, narrow):
        with pytest.raises(ValueError, match="malformed"):
            LogisticRegression().fit(broken, y)


def test_masked_values_and_missing_dates_are_refused():
    X, y, ones = np.arange(6.0)[:, None], np.arange(6) % 2, np.ones(6)
    hidden, model = np.arange(6) == 4, LogisticRegression()
    dates = np.where(hidden, np.datetime64("NaT", "D"), np.arange(6).astype("M8[D]"))[:, None]
    for arguments in [
        (X, np.ma.array(np.where(hidden, -999, y), mask=hidden)),
        (X, y, np.ma.array(ones, mask=hidden)),
        (X, y, None, np.ma.array(ones, mask=hidden)),
        (list(np.ma.array(X, mask=hidden)), y),
        (dates, y),
        (dates - dates[0], y),
        ([list(row) for row in dates], y),
    ]:
        with pytest.raises(ValueError, match=r"(NaN|nan).* at row 4"):
            model.fit(*arguments)
    model.fit(X, np.ma.array(y), np.ma.array(ones))  # nothing is masked
    with pytest.raises(ValueError, match="at row 4"):
        model.score(X, y, np.ma.array(ones, mask=hidden))


def test_unordered_categories_are_no_quantity():
    codes, y = np.arange(12) % 3, np.arange(12) % 5 < 2
    arrow = pd.arrays.ArrowExtensionArray(pa.array(codes).dictionary_encode())
    for column in (pd.Categorical(codes), pd.Categorical(codes.astype(str)), arrow):
        with pytest.raises(ValueError, match=r"'region'.*get_dummies"):
            LogisticRegression().fit(pd.DataFrame({"region": column}), y)
    for values, ordered in [(codes, True), (codes % 2, False)]:
        frame = pd.DataFrame({"level": pd.Categorical(values, ordered=ordered)})
        expected = LogisticRegression().fit(values[:, None], y).coef_
        assert_allclose(LogisticRegression().fit(frame, y).coef_, expected)


@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, pd.DataFrame])
@pytest.mark.parametrize(("n_classes", "l1_ratio"), [(2, 0), (3, 1)])
def test_float16_is_read_in_place(draw, store, n_classes, l1_ratio):
    X, y = draw(100_000, 61, n_classes)
    X[:5, 0] = 6e-8, -65_504, 0, 1e-5, -0.0
    half, model = store(X.astype(np.float16)), LogisticRegression(l1_ratio=l1_ratio, C=0.1)
    exact = np.asarray(half, np.float64)
    expected = model.fit(exact, y).cost_history_[-1]
    model.fit(half, y).decision_function(half)  # compile first
    tracemalloc.start()
    model.fit(half, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < exact.nbytes / 4
    assert model.cost_history_[-1] == pytest.approx(expected, abs=0.005 / len(y))
    assert_allclose(model.decision_function(half), model.decision_function(exact), atol=1e-9)
    half = np.array(half)
    half[77, 5] = np.inf
    with pytest.raises(ValueError, match="infinity at row 77, column 5"):
        model.fit(half, y)
