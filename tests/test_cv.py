"""Paths and cross-validation."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Problem
from sklearn import config_context, linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score, f1_score, make_scorer, roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import make_pipeline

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


@pytest.mark.parametrize(
    ("scoring", "score"), [(None, 0.3 * np.log(2.0**-52)), ("accuracy", 0.7), ("roc_auc", 0.5)]
)
def test_a_fold_of_one_class_always_predicts_it(draw, scoring, score):
    X, y = draw(90, 4)[0], np.arange(90) < 9
    y[-1], rows = True, np.arange(90)
    splits = [(rows[30:-1], rows[:30]), (rows[::2], rows[1::2])]
    with pytest.warns(UserWarning, match=r"Fold 0 has no training rows of class \[True\]"):
        model = LogisticRegressionCV(Cs=2, cv=splits, scoring=scoring).fit(X, y)
    assert_allclose(model.scores_[0], score)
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


def both(X, y, labels, **arguments):
    """Our search on `labels`, and scikit-learn's on `y`, which numbers them from 0."""
    arguments |= {"Cs": [0.01, 1], "l1_ratios": [0], "use_legacy_attributes": False, "tol": 1e-10}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs = linear_model.LogisticRegressionCV(max_iter=10_000, **arguments).fit(X, y)
        return LogisticRegressionCV(**arguments).fit(X, labels), theirs


@pytest.mark.parametrize("labels", [[1, 2], ["no", "yes"]])
@pytest.mark.parametrize("scoring", ["f1", "precision", "jaccard", "neg_brier_score"])
def test_the_second_class_is_the_positive_one(draw, labels, scoring):
    X, y = draw(150, 3)
    ours, theirs = both(X, y, np.take(labels, y), scoring=scoring)
    assert_allclose(ours.scores_, theirs.scores_, atol=1e-6)


def test_a_scorer_may_name_its_own_positive_class(draw):
    X, y = draw(150, 3)
    named = LogisticRegressionCV(scoring=make_scorer(f1_score, pos_label=0), cv=KFold(3)).fit(X, y)
    flipped = LogisticRegressionCV(scoring="f1", cv=KFold(3)).fit(X, 1 - y)
    assert_allclose(named.scores_, flipped.scores_)


@pytest.mark.parametrize("scoring", ["neg_brier_score", "accuracy", "f1_macro"])
@pytest.mark.parametrize("n_folds", [3, 5])
def test_sorted_labels_in_plain_folds(draw, scoring, n_folds):
    if scoring == "neg_brier_score":
        pytest.importorskip("sklearn", "1.9", reason="scikit-learn's own class fails on this")
    X, y = draw(90, 3)[0], np.repeat([0, 1, 2], 30)
    ours, theirs = both(X + y[:, None], y, y, scoring=scoring, cv=KFold(n_folds))
    assert_allclose(ours.scores_, theirs.scores_, atol=1e-5)


@pytest.mark.parametrize("cv", [None, 3, GroupKFold(3)])
@pytest.mark.parametrize("routing", [False, True])
def test_groups_stay_whole(cv, routing):
    groups = np.repeat(np.arange(20), 6)[np.random.default_rng(0).permutation(120)]
    X, y = np.eye(20)[groups], groups % 2  # only a group that is split can be predicted
    model = LogisticRegressionCV(Cs=[100], cv=cv, scoring="roc_auc")
    with config_context(enable_metadata_routing=routing):
        name = "groups" if routing else "logisticregressioncv__groups"
        make_pipeline(model).fit(X, y, **{name: groups})
    assert_allclose(model.scores_, 0.5)


def test_a_row_of_no_group_is_refused(draw):
    groups = np.arange(60) % 10
    for gaps in (np.ma.masked_equal(groups, 0), np.where(groups, groups, np.nan)):
        with pytest.raises(ValueError, match="groups has missing"):
            LogisticRegressionCV().fit(*draw(60, 2), groups=gaps)


def test_routed_weights_reach_the_fit_and_the_scorer(draw):
    X, y = draw(120, 3)
    weights = 1 + np.arange(120) % 3
    expected = LogisticRegressionCV(Cs=2).fit(X, y, weights)
    with config_context(enable_metadata_routing=True):
        model = LogisticRegressionCV(Cs=2).set_fit_request(sample_weight=True)
        pipeline = make_pipeline(model).fit(X, y, sample_weight=weights)
        assert pipeline.score(X, y, sample_weight=weights) == expected.score(X, y, weights)
        assert_array_equal(model.scores_, expected.scores_)
        scorer = make_scorer(accuracy_score).set_score_request(sample_weight="rating")
        routed = LogisticRegressionCV(Cs=2, scoring=scorer).fit(X, y, rating=y)
    recall = LogisticRegressionCV(Cs=2, scoring="recall").fit(X, y)
    assert_allclose(routed.scores_, recall.scores_)


def test_without_refit_the_mean_is_of_the_values_given(draw):
    X, y = draw(80, 8, seed=1)
    alphas = np.logspace(2, -2, 9)
    model = LogisticRegressionCV(alphas=alphas, refit=False).fit(X, y)
    chosen = alphas[model.scores_[:, 0].argmax(axis=1)]
    assert len(set(chosen)) > 1
    assert_allclose([model.alpha_, model.C_], [chosen.mean(), 1 / chosen.mean()])


def test_the_one_standard_error_rule_picks_the_least_c_near_the_best(draw):
    X, y = draw(150, 8)
    Cs = np.random.default_rng(0).permutation(np.logspace(-2, 1, 16))
    best = LogisticRegressionCV(Cs=Cs).fit(X, y)
    scores = best.scores_[:, 0]
    top = scores[:, Cs == best.C_]
    expected = Cs[scores.mean(axis=0) >= top.mean() - top.std(ddof=1) / 5**0.5].min()
    assert Cs.min() < expected < best.C_
    model = LogisticRegressionCV(Cs=Cs, rule="1se").fit(X, y)
    assert expected == model.C_
    assert_array_equal(model.coef_, LogisticRegression(C=expected).fit(X, y).coef_)
    model.set_params(refit=False).fit(X, y)
    assert_allclose(model.coef_, model.coefs_paths_[:, 0, Cs == expected].mean(axis=0)[0, :, :-1])
    with pytest.raises(ValueError, match="two folds"):
        model.set_params(cv=[(np.arange(100), np.arange(100, 150))]).fit(X, y)
    with pytest.raises(ValueError, match="'best', '1se'"):
        model.set_params(rule="min").fit(X, y)


def test_an_automatic_grid_covers_every_l1_ratio(draw):
    X, y = draw(80, 3)
    model = LogisticRegressionCV(Cs="auto", l1_ratios=[0.5, 1], cv=2).fit(X, y)
    first = 1 / np.abs(X.T @ (y - y.mean())).max()
    assert_allclose(model.Cs_, np.geomspace(first / 2, first * 1e4, 100))
    assert model.optimality_gaps_.shape == model.scores_.shape == (2, 2, 100)
    plain = model.to_sklearn()
    grid = "alphas_" if hasattr(plain, "alphas_") else "Cs_"  # scikit-learn 1.10 deprecates Cs_
    assert_array_equal(getattr(plain, grid), getattr(model, grid))
    by_alpha = LogisticRegressionCV(alphas="auto", l1_ratios=[0.5, 1], cv=2).fit(X, y)
    assert by_alpha.C_ == model.C_


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_each_fit_to_a_fold_has_a_true_bound(draw, l1_ratio):
    X, y = draw(120, 4)
    model = LogisticRegressionCV(Cs=[0.1, 10], l1_ratios=[l1_ratio], cv=KFold(2), max_iter=1)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model.fit(X, y)
    for (f, _, c), gap in np.ndenumerate(model.optimality_gaps_):
        rows, C = list(KFold(2).split(X))[f][0], model.Cs_[c]
        problem, fit = Problem(X[rows], y[rows], "binary", C, l1_ratio), model.coefs_paths_[f, 0, c]
        best = LogisticRegression(C=C, l1_ratio=l1_ratio, tol=1e-8).fit(X[rows], y[rows])
        assert problem.value(fit[:, :-1].T, fit[:, -1]) - problem.value_of(best) <= gap < np.inf


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_bound_without_refit_is_that_of_the_averaged_coefficients(draw, n_classes):
    X, y = draw(90, 4, n_classes)
    model = LogisticRegressionCV(Cs=5, refit=False).fit(X, y)
    problem = Problem(X, y, "softmax", model.C_)
    best = LogisticRegression(C=model.C_, tol=1e-8).fit(X, y)
    gap = problem.value_of(model) - problem.value_of(best)
    assert 1e-4 < gap <= model.optimality_gap_ < gap + 1e-4


def test_separation_in_a_fold_alone_is_named(draw):
    X, y = draw(120, 3)
    X[:, 2] = y * (np.arange(120) % 2)
    X[np.argmin(y), 2] = 1  # the one row that prevents separation, which the first fold holds out
    with pytest.warns(SeparationWarning, match=r"2 of the 10 .* fold 0, .* Column 2") as caught:
        model = LogisticRegressionCV(Cs=2, penalty_factor=[1, 1, 0]).fit(X, y)
    assert caught[0].message.columns == [2]
    assert not model.converged_
    assert model.optimality_gap_ < 1e-4
    assert_array_equal(np.isinf(model.optimality_gaps_).any(axis=(1, 2)), np.arange(5) == 0)
