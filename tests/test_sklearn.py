"""The estimator contract, and scikit-learn's tools."""

import inspect
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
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
    "solver", ["lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"]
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
