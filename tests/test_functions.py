"""The four functions against their NumPy twins."""

import inspect

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

import fastlogreg
from fastlogreg import reference

LAYOUTS = [np.ascontiguousarray, np.asfortranarray, lambda X: np.repeat(X, 2, axis=1)[:, ::2]]


@pytest.mark.parametrize("name", ["sigmoid", "cost", "gradient_step", "train_ovr"])
def test_twins_have_the_same_parameters(name):
    ours, twin = (inspect.signature(getattr(home, name)) for home in (fastlogreg, reference))
    assert list(ours.parameters) == list(twin.parameters)


@settings(max_examples=120)
@given(
    st.integers(1, 700),
    st.integers(1, 80),
    st.integers(1, 8),
    st.sampled_from([np.float64, np.float32, np.int16]),
    st.sampled_from(LAYOUTS),
)
def test_twins_agree(rows, columns, classes, dtype, layout):
    random = np.random.default_rng([rows, columns])
    X = layout((2 * random.normal(size=(rows, columns))).astype(dtype))
    y, w = random.integers(classes, size=rows), random.normal(size=columns)
    assert_allclose(fastlogreg.cost(X, y % 2, w), reference.cost(X, y % 2, w), rtol=1e-12)
    for name, arguments in [("gradient_step", (y % 2, w, 0.3)), ("train_ovr", (y, 0.02, 7))]:
        ours, twin = (getattr(home, name)(X, *arguments) for home in (fastlogreg, reference))
        assert_allclose(ours, twin, rtol=1e-11, atol=1e-13)


def test_train_ovr_takes_sparse_rows_text_labels_and_many_calls(wine):
    X, y = wine
    names = np.array(["c", "a", "b"])[y]
    ours = fastlogreg.train_ovr(sp.csr_array(X), names, 0.1, 25_000)
    assert_allclose(ours, reference.train_ovr(X, names, 0.1, 25_000), rtol=1e-9)


def test_sigmoid_is_within_four_ulps():
    z = np.concatenate([np.linspace(-707, 40, 200_001), np.geomspace(1e-300, 1, 999)])
    assert (np.abs(fastlogreg.sigmoid(z) - expit(z)) <= 4 * np.spacing(expit(z))).all()


def test_sigmoid_keeps_shape_and_limits():
    assert fastlogreg.sigmoid(0) == 0.5
    assert fastlogreg.sigmoid(np.zeros((2, 3, 4)).T).shape == (4, 3, 2)
    extremes = fastlogreg.sigmoid([-np.inf, -1e308, 1e308, np.inf, np.nan])
    np.testing.assert_array_equal(extremes, [0, 0, 1, 1, np.nan])


@pytest.mark.parametrize("score", [*np.linspace(-700, 700, 29), -0.88, 0.88, 1e-20, 1e308])
def test_cost_is_accurate_for_any_finite_score(score):
    ours = fastlogreg.cost(np.ones((5, 1)), np.zeros(5), [score])
    assert_allclose(ours, np.logaddexp(0, score), rtol=1e-15)


@pytest.mark.parametrize(
    ("y", "w", "message"),
    [
        ([0, 1], [0, 0], "y has shape"),
        ([0, 1, 0], [0], "w has shape"),
        ([0, 1, 0], [[0], [0]], "w has shape"),
        ([0, 2, 0], [0, 0], "2 at row 1"),
        ([0, 1, 0], [0, np.nan], "nan at column 1"),
    ],
)
def test_mismatches_are_refused(y, w, message):
    with pytest.raises(ValueError, match=message):
        fastlogreg.gradient_step(np.ones((3, 2)), y, w, 0.1)


def test_train_ovr_refuses_bad_input():
    with pytest.raises(ValueError, match="y has shape"):
        fastlogreg.train_ovr(np.ones((3, 2)), [0, 1], 0.1, 1)
    with pytest.raises(ValueError, match="NaN at row 1, column 0"):
        fastlogreg.train_ovr([[1.0], [np.nan]], [0, 1], 0.1, 1)
    with pytest.raises(ValueError, match="n_iter"):
        fastlogreg.train_ovr([[1.0], [2.0]], [0, 1], 0.1, -1)
