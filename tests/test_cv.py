"""Paths and cross-validation."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Problem
from sklearn.model_selection import GridSearchCV, GroupKFold

from fastlogreg import LogisticRegression, LogisticRegressionCV, logistic_path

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
