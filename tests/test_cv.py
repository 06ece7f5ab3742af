"""Paths and cross-validation."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Problem
from sklearn.metrics import make_scorer, roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold

from fastlogreg import LogisticRegression, LogisticRegressionCV, SeparationWarning, logistic_path

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("shape", [(200, 5, 3), (40_000, 12, 2), (60, 400, 2)])
def test_a_path_is_a_fit_at_each_c(draw, shape, l1_ratio):
    X, y = draw(*shape)
    path = logistic_path(X, y, [10, 0.001, 0.1, 100], l1_ratio=l1_ratio)
    for C, coef, intercept in zip(*path[:3], strict=True):
        problem = Problem(X, y, "softmax", C, l1_ratio)
        plain = problem.value_of(LogisticRegression(C=C, l1_ratio=l1_ratio, tol=1e-8).fit(X, y))
        assert problem.value(coef.T, intercept) - plain <= problem.allowed(plain)


@pytest.mark.parametrize("store", [np.asarray, sp.csc_array])
@pytest.mark.parametrize(
    ("scoring", "multi_class"), [(None, "auto"), (None, "ovr"), ("f1_macro", "auto")]
)
def test_it_agrees_with_a_grid_search(draw, store, scoring, multi_class):
    X, y = draw(240, 6, 3)
    Cs, ratios = [0.03, 0.3, 30], [0, 1]
    ours = LogisticRegressionCV(
        Cs=Cs, l1_ratios=ratios, cv=4, scoring=scoring, multi_class=multi_class
    ).fit(store(X), y)
    search = GridSearchCV(
        LogisticRegression(multi_class=multi_class), {"C": Cs, "l1_ratio": ratios}, cv=4,
        scoring=scoring or "neg_log_loss",
    ).fit(store(X), y)  # fmt: skip
    means = search.cv_results_["mean_test_score"].reshape(3, 2).T
    assert_allclose(ours.scores_.mean(axis=0), means, atol=1e-7)
    assert search.best_params_ == {"C": ours.C_, "l1_ratio": ours.l1_ratio_}
    assert_array_equal(ours.coef_, search.best_estimator_.coef_)
    assert ours.coefs_paths_.shape == (4, 2, 3, 3, 7)
    assert ours.n_iter_.shape == (4, 2, 3)


def test_without_refit_the_best_of_each_fold_are_averaged(draw):
    X, y = draw(200, 4)
    model = LogisticRegressionCV(refit=False, cv=GroupKFold(3)).fit(X, y, groups=np.arange(200) % 7)
    best = model.scores_[:, 0].argmax(axis=1)
    assert_allclose(model.coef_, model.coefs_paths_[np.arange(3), 0, best].mean(axis=0)[:, :-1])
    assert_allclose(model.C_, model.Cs_[best].mean())


def test_score_follows_scoring(draw):
    X, y = draw(200, 4)
    weights = 1 + np.arange(200) % 3
    model = LogisticRegressionCV(Cs=2, scoring="roc_auc").fit(X, y)
    expected = roc_auc_score(y, model.decision_function(X), sample_weight=weights)
    assert_allclose(model.score(X, y, weights), expected)
    for scoring in (None, lambda model, X, y: model.score(X, y)):
        assert model.set_params(scoring=scoring).score(X, y) == (model.predict(X) == y).mean()


@pytest.mark.parametrize("scoring", [None, "accuracy"])
def test_a_class_with_no_weight_is_not_scored(draw, scoring):
    X, y = draw(200, 4, 3)
    model = LogisticRegressionCV(Cs=2, cv=KFold(3), scoring=scoring)
    expected = model.fit(X, y, sample_weight=y < 2).scores_
    assert_allclose(model.set_params(class_weight={2: 0}).fit(X, y).scores_, expected)


def test_a_fold_of_one_class_is_left_out(draw):
    X, y = draw(90, 4)[0], np.arange(90) < 9
    with pytest.warns(UserWarning, match="Fold 0 .* left out"):
        model = LogisticRegressionCV(Cs=2, cv=KFold(3)).fit(X, y)
    assert_array_equal(np.isnan(model.scores_).any(axis=(1, 2)), [True, False, False])
    assert_array_equal(model.coef_, LogisticRegression(C=model.C_).fit(X, y).coef_)


def test_a_scorer_that_takes_no_weights_warns(draw):
    X, y = draw(90, 4)
    scorer = make_scorer(lambda y, predicted: (y == predicted).mean())
    with pytest.warns(UserWarning, match="unweighted"):
        LogisticRegressionCV(Cs=2, scoring=scorer).fit(X, y, np.ones(90))


@pytest.mark.parametrize("refit", [True, False])
def test_a_free_column_that_separates_is_reported(draw, refit):
    X, y = draw(120, 3)
    X[:, 2] = y * (np.arange(120) % 2)
    with pytest.warns(SeparationWarning):
        model = LogisticRegressionCV(Cs=2, penalty_factor=[1, 1, 0], refit=refit).fit(X, y)
    assert not model.converged_
