"""A class of no weight stays in `classes_` with probability 0; the others are fitted without it."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier

from fastlogreg import (
    FirthLogisticRegression,
    LogisticRegression,
    LogisticRegressionCV,
    OrdinalLogisticRegression,
    logistic_path,
)

pytestmark = pytest.mark.filterwarnings("error")
MODELS = [
    LogisticRegression(),
    LogisticRegression(C=np.inf, fit_intercept=False),
    LogisticRegression(multi_class="ovr", l1_ratio=1),
    LogisticRegression(class_weight="balanced"),
    LogisticRegressionCV(Cs=3, cv=3),
    LogisticRegressionCV(Cs=3, cv=3, refit=False, scoring="f1_macro"),
    OrdinalLogisticRegression(),
]
STORES = [np.asarray, sp.csr_array, lambda X: da.from_array(X, (100, -1))]


@pytest.mark.parametrize("gone", [[0], [2], [3], [0, 1], [1, 2]])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_the_others_get_the_fit_without_its_rows(draw, model, gone):
    X, y = draw(240, 3, 4)
    stays = ~np.isin(y, gone)
    model, without = clone(model).fit(X, y, stays), clone(model).fit(X[stays], y[stays])
    assert model.classes_.tolist() == [0, 1, 2, 3]
    probabilities = model.predict_proba(X)
    assert not probabilities[:, gone].any()
    assert_allclose(probabilities[:, without.classes_], without.predict_proba(X), atol=1e-6)
    assert_allclose(np.exp(model.predict_log_proba(X)), probabilities, atol=1e-12)
    assert_array_equal(model.predict(X), without.predict(X))
    assert_allclose(model.sparsify().predict_proba(X), probabilities, atol=1e-12)
    if hasattr(model, "intercept_"):
        assert np.isneginf(model.intercept_[gone]).all()
        assert not model.densify().coef_[gone].any()


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("model", [*MODELS, FirthLogisticRegression()], ids=repr)
def test_a_sole_class_is_always_predicted(draw, model, n_classes, store):
    X, y = draw(200, 3, n_classes)
    if store is STORES[2] and hasattr(model, "Cs"):
        store = np.asfortranarray  # cross-validation takes no Dask input
    for left in range(n_classes):
        fitted = clone(model).fit(store(X), y, y == left)
        assert fitted.converged_
        assert_array_equal(fitted.predict_proba(X), np.eye(n_classes)[[left] * 200])
        assert_array_equal(np.asarray(fitted.predict(store(X))), left)


@pytest.mark.parametrize("threshold", [0, 1])
@pytest.mark.parametrize("left", [0, 1])
def test_no_threshold_chooses_a_class_of_no_weight(draw, left, threshold):
    X, y = draw(50, 2)
    assert_array_equal(
        LogisticRegression(threshold=threshold).fit(X, y, y == left).predict(X), left
    )


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(threshold=0.2),
        LogisticRegression(threshold=0.2, multi_class="ovr"),
        FirthLogisticRegression(threshold=0.2),
    ],
)
def test_two_classes_left_take_an_offset_and_a_threshold(draw, model):
    X, y = draw(200, 3, 3)
    offset, stays = np.sin(np.arange(200)), y != 1
    binary = clone(model).fit(X[stays], y[stays], offset=offset[stays])
    model.fit(X, y, stays, offset)
    assert_allclose(model.predict_proba(X, offset)[:, ::2], binary.predict_proba(X, offset), 1e-6)
    assert_array_equal(model.predict(X, offset), binary.predict(X, offset))


@pytest.mark.parametrize("store", STORES)
def test_paths_and_class_weights(draw, store):
    X, y = draw(300, 3, 4)
    path = logistic_path(store(X), y, [0.1, 10], class_weight={1: 0}, tol=1e-8)
    without = logistic_path(X[y != 1], y[y != 1], [0.1, 10])
    assert path.classes.tolist() == [0, 1, 2, 3]
    assert_allclose(path.coefs, np.insert(without.coefs, 1, 0, axis=1), atol=1e-4)
    assert_allclose(path.intercepts, np.insert(without.intercepts, 1, -np.inf, axis=1), atol=1e-4)
    sole = logistic_path(store(X), y > 0, 2, class_weight={False: 0})
    assert_array_equal(sole.intercepts, [[np.inf]] * 2)


@pytest.mark.parametrize("model", [LogisticRegression(), OrdinalLogisticRegression()])
def test_warm_starts_as_classes_lose_and_regain_weight(draw, model):
    X, y = draw(200, 3, 4)
    warm = clone(model).set_params(warm_start=True)
    for weights in (y != 0, y != 0, y != 1, y > 1, y > 1, y == 2, y == 2, None):
        expected = model.fit(X, y, weights).predict_proba(X)
        assert_allclose(warm.fit(X, y, weights).predict_proba(X), expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_stream_can_go_on_to_learn_the_class(draw):
    X, y = draw(300, 3, 3)
    model = LogisticRegression(solver="sgd", random_state=0).fit(X, y, y != 2)
    assert model.partial_fit(X, y).predict_proba(X)[:, 2].mean() > 0.1


def test_bad_input_is_still_refused():
    X = np.array([[0.0], [np.nan], [2.0]])
    with pytest.raises(ValueError, match="NaN at row 1"):
        LogisticRegression().fit(X, [0, 0, 1], [1, 1, 0])
    with pytest.raises(ValueError, match="zero weight"):
        LogisticRegression(class_weight="balanced").fit(X[::2], [0, 1], [0, 0])
    with pytest.raises(ValueError, match="only one class"):
        LogisticRegression().fit(X[::2], [1, 1])


@pytest.mark.parametrize("counts", [[25, 20, 35, 2], [97, 3]])
def test_bagging_draws_that_miss_a_class(counts):
    y = np.repeat(np.arange(len(counts)), counts)
    X = np.random.default_rng(0).normal(size=(y.size, 1))
    bag = BaggingClassifier(LogisticRegression(), 60, oob_score=True, random_state=0).fit(X, y)
    rare = np.array([each.predict_proba(X)[:, -1].max() for each in bag.estimators_])
    drawn = [(y[rows] == y[-1]).any() for rows in bag.estimators_samples_]
    assert not all(drawn)
    assert_array_equal(rare > 0, drawn)
    assert_allclose(bag.oob_decision_function_.sum(axis=1), 1)
