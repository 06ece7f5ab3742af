"""The estimator contract, and scikit-learn's tools."""

import inspect
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastlogreg
from fastlogreg import LogisticRegression, LogisticRegressionCV


@parametrize_with_checks(
    [
        LogisticRegression(),
        LogisticRegression(l1_ratio=0.5, multi_class="ovr"),
        LogisticRegressionCV(Cs=3, cv=3),
    ]
)
def test_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["LogisticRegression", "LogisticRegressionCV"])
def test_scikit_learns_defaults_are_accepted(wine, name):
    theirs = inspect.signature(getattr(linear_model, name)).parameters
    model = getattr(fastlogreg, name)(**{key: each.default for key, each in theirs.items()})
    assert model.fit(*wine).score(*wine) > 0.98


@pytest.mark.parametrize(
    "solver",
    [
        "lbfgs",
        "liblinear",
        "newton-cd",
        "newton-cd-gram",
        "newton-cg",
        "newton-cholesky",
        "saga",
        "sag",
    ],
)
@pytest.mark.parametrize(
    ("spelled", "meant"),
    [
        ({"penalty": "l1", "l1_ratio": 0.2}, {"l1_ratio": 1}),
        ({"penalty": "l2", "l1_ratio": 0.2, "dual": True, "intercept_scaling": 9}, {}),
        ({"penalty": "elasticnet", "l1_ratio": 0.2}, {"l1_ratio": 0.2}),
        ({"penalty": None, "C": 0.1}, {"C": np.inf}),
    ],
)
def test_every_spelling_runs_the_one_solver(draw, solver, spelled, meant):
    X, y = draw(200, 3)
    ours = LogisticRegression(solver=solver, **spelled).fit(X, y)
    assert_array_equal(ours.coef_, LogisticRegression(**meant).fit(X, y).coef_)


def test_alpha_is_the_inverse_of_c(draw):
    X, y = draw(200, 3)
    for alpha, C in [(4, 0.25), (0, np.inf)]:
        ours, same = LogisticRegression(alpha=alpha), LogisticRegression(C=C)
        assert_array_equal(ours.fit(X, y).coef_, same.fit(X, y).coef_)
    assert ours.summary(X, y).aic == same.summary(X, y).aic
    search = LogisticRegressionCV(alphas=[1e4, 2]).fit(X, y)
    assert (search.alpha_, search.C_, search.alphas_.tolist()) == (2, 0.5, [1e4, 2])
    with pytest.raises(ValueError, match="not both"):
        LogisticRegression(C=2, alpha=2).fit(X, y)


def test_meta_estimators_and_pickle(wine):
    pipeline = make_pipeline(SelectFromModel(LogisticRegression("l1", C=0.1)), LogisticRegression())
    search = GridSearchCV(pipeline, {"logisticregression__C": [1e-4, 1]}).fit(*wine)
    assert search.best_params_ == {"logisticregression__C": 1}
    assert search.best_estimator_[0].get_support().sum() < 13
    calibrated = CalibratedClassifierCV(LogisticRegression()).fit(*wine)
    copy = pickle.loads(pickle.dumps(calibrated))
    assert_array_equal(copy.predict_proba(wine[0]), calibrated.predict_proba(wine[0]))


def test_sparsify(wine):
    model = LogisticRegression("l1").fit(*wine)
    before = model.predict_proba(wine[0])
    assert_allclose(model.sparsify().predict_proba(wine[0]), before)
    assert type(model.densify().coef_) is np.ndarray


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_sparse_coefficients_predict_in_little_memory(store):
    model, columns = LogisticRegression(), np.arange(50) * 4_000 + 7
    model.coef_ = sp.csr_array((np.ones(50), columns, np.arange(51)), shape=(50, 200_000))
    model.intercept_, model.classes_ = np.zeros(50), np.arange(50)
    row = np.zeros((1, 200_000))
    row[0, [3, columns[9], 199_999]] = 5, np.log(49), 5
    row = store(row)
    model.predict_proba(row)
    tracemalloc.start()
    probabilities = model.predict_proba(row)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6
    assert_allclose(probabilities[0, 9], 0.5)
    with pytest.raises(ValueError, match="NaN"):
        model.predict(row * np.nan)


@pytest.mark.parametrize("coef", [[[np.log(9)]], [np.log(9)]])
def test_coefficients_set_by_hand(coef):
    model = LogisticRegression()
    model.coef_, model.intercept_ = np.array(coef), -np.log(3)
    assert_allclose(model.predict_proba([[0], [1]]), [[0.75, 0.25], [0.25, 0.75]])
    with pytest.raises(ValueError, match="classes_"):
        model.predict([[0]])
    model.classes_ = ["no", "yes"]
    assert model.predict([[0], [1]]).tolist() == ["no", "yes"]


def test_a_subclass_keeps_its_attributes(wine):
    class Counting(LogisticRegression):
        def fit(self, X, y):
            self.rows_ = len(X)
            return super().fit(X, y)

    assert Counting().fit(*wine).rows_ == 178


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(C=0.3, class_weight="balanced"),
        LogisticRegression("l1", alpha=2),
        LogisticRegression(None),
        LogisticRegressionCV(Cs=[0.1, 1], cv=3, scoring="neg_log_loss"),
    ],
    ids=repr,
)
def test_to_sklearn_is_the_plain_class_with_the_same_fit(draw, model, n_classes):
    X, y = draw(200, 3, n_classes)
    plain, theirs = model.fit(X, y).to_sklearn(), getattr(linear_model, type(model).__name__)
    assert isinstance(model, theirs)
    assert type(plain) is theirs
    assert_allclose(plain.predict_proba(X), model.predict_proba(X), atol=1e-12)
    assert not np.shares_memory(plain.coef_, model.coef_)
    again = clone(plain).set_params(tol=1e-8).fit(X, y)  # its arguments state the same problem
    assert_allclose(again.predict_proba(X), model.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("multi_class", ["auto", "ovr"])
def test_to_sklearn_with_a_class_of_no_weight(draw, multi_class):
    X, y = draw(200, 3, 3)
    model = LogisticRegression(multi_class=multi_class).fit(X, y, y > 0)
    assert_allclose(model.to_sklearn().predict_proba(X), model.predict_proba(X), atol=1e-12)


def test_to_sklearn_refuses_what_would_predict_otherwise(draw):
    X, y = draw(100, 3, 3)
    for model, cause in [
        (LogisticRegression(), "not fitted"),
        (LogisticRegression(multi_class="ovr").fit(X, y), "one-vs-rest"),
        (LogisticRegression(threshold=0.3).fit(X, y > 0), "threshold"),
        (LogisticRegression().fit(X, y > 0, offset=X[:, 0]), "offset"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.to_sklearn()
    assert_array_equal(model.fit(X, y).to_sklearn().predict(X), model.predict(X))


@pytest.mark.parametrize("model", [LogisticRegression(), LogisticRegressionCV(Cs=2)])
def test_callbacks_are_called(wine, model):
    recording = pytest.importorskip("sklearn.callback._testing.callbacks")
    recorder = recording.RecordingCallback()
    with pytest.warns(UserWarning, match="not at each iteration"):
        model.set_callbacks(recorder)
    model.fit(*wine, np.ones(178))
    hooks = [each["name"] for each in recorder.record]
    assert hooks == ["setup", "on_fit_task_begin", "on_fit_task_end", "teardown"]
