"""One contract for every loss on every storage: value, gradient and Hessian."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from oracle import Problem

from fastlogreg.losses import Loss, Ordinal, Softmax
from fastlogreg.objective import Objective
from fastlogreg.penalties import Penalty
from fastlogreg.response import Response
from fastlogreg.sources import MemorySource, as_matrix

pytestmark = pytest.mark.slow

LOSSES = {
    "binary": lambda: Loss(2),
    "ovr": lambda: Loss(5, one_vs_rest=True),
    "softmax": lambda: Softmax(4),
    "ordinal": lambda: Ordinal(4),
}


def fenced(X, order):
    """A view whose neighbours in memory are NaN, which any stray read would spread."""
    frame = np.full((X.shape[0] + 40, X.shape[1] + 40), np.nan, order=order)
    frame[20:-20, 20:-20] = X
    return frame[20:-20, 20:-20]


STORAGE = {
    "rows": lambda X: fenced(X, "C"),
    "columns": lambda X: fenced(X, "F"),
    "csr": sp.csr_array,
}


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("kind", LOSSES)
def test_value_gradient_and_hessian(kind, storage):
    for rows, columns in [(7, 1), (33, 3), (130, 17), (301, 35), (67, 70)]:
        random, loss = np.random.default_rng(rows), LOSSES[kind]()
        X = (random.normal(size=(rows, columns)) + 1) * (random.uniform(size=(rows, columns)) < 0.8)
        y = (np.arange(rows) % loss.n_classes).astype(np.int32)
        weights, offset = random.uniform(0.1, 2, rows), random.normal(size=rows)
        source = MemorySource(
            as_matrix(STORAGE[storage](X)), Response.of(y, np.bincount(y, weights), weights, offset)
        )
        objective = Objective(source, loss, Penalty.of(np.inf, 0, np.ones(columns))).uncentred()
        coef = random.normal(size=(columns, loss.n_scores)) / 3
        intercept = np.linspace(1, -1, loss.n_intercepts)
        point = objective.evaluate(objective.pack(coef, intercept))
        losses, by_score, by_cut = Problem(X, y, kind, offset=offset).losses(X @ coef, intercept)
        gradient = np.append(X.T @ (weights[:, None] * by_score), weights @ by_cut)
        assert_allclose(point.value, weights @ losses, rtol=1e-13)
        assert_allclose(point.gradient, gradient, rtol=1e-10, atol=1e-12)
        nudge = 1e-5 * random.normal(size=objective.size)
        after, before = (objective.evaluate(point.params + sign * nudge) for sign in (1, -1))
        change = (after.gradient - before.gradient) / 2
        assert_allclose(
            objective.hessian(point.params) @ nudge, change, atol=1e-7 * abs(change).max()
        )


@pytest.mark.parametrize("storage", ["rows", "columns"])
def test_every_height_of_block(storage):
    random = np.random.default_rng(0)
    X = random.normal(size=(301, 77))
    for n_classes in range(3, 15):
        y = (np.arange(len(X)) % n_classes).astype(np.int32)
        source = MemorySource(as_matrix(STORAGE[storage](X)), Response.of(y, np.bincount(y) * 1.0))
        coef, intercept = random.normal(size=(77, n_classes)) / 9, np.zeros(n_classes)
        value, gradient, _ = source.evaluate(Softmax(n_classes), coef, intercept)
        losses, by_score, _ = Problem(X, y, "softmax").losses(X @ coef, intercept)
        assert_allclose(value, losses.sum(), rtol=1e-13)
        assert_allclose(gradient, X.T @ by_score, rtol=1e-10, atol=1e-12)


def test_softmax_is_accurate_where_it_is_nearly_certain():
    y = np.arange(3, dtype=np.int32)
    source = MemorySource(as_matrix(np.eye(3)), Response.of(y, np.ones(3)))
    value, gradient, _ = source.evaluate(Softmax(3), 200 * np.eye(3), np.zeros(3))
    assert_allclose(value, 6 * np.exp(-200), rtol=1e-13)
    assert_allclose(np.diag(gradient), -2 * np.exp(-200), rtol=1e-13)
