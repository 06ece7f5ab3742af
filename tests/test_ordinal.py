"""The proportional-odds model, against closed forms and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.ensemble import VotingClassifier
from sklearn.metrics import get_scorer
from sklearn.utils.estimator_checks import parametrize_with_checks
from statsmodels.miscmodels.ordinal_model import OrderedModel

from fastlogreg import LogisticRegression, OrdinalLogisticRegression, reference

LEVELS = ["low", "mid", "high"]
X_O = np.repeat([0.0, 1.0], 40)[:, None]
Y_O = np.repeat(LEVELS * 2, [20, 10, 10, 10, 10, 20])


def draw(seed, n=400, d=3, cuts=(-1.0, 0.0, 0.4, 2.0)):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    return X, np.digitize(X @ rng.normal(size=d) + rng.logistic(size=n), cuts)


@pytest.mark.filterwarnings("ignore::fastlogreg.SeparationWarning")
@parametrize_with_checks(
    [OrdinalLogisticRegression(), OrdinalLogisticRegression(C=1.0)],
    expected_failed_checks=lambda _: {"check_classifiers_classes": "text labels have no order"},
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("order", "y", "classes"),
    [
        (LEVELS, Y_O, LEVELS),
        (["none", *LEVELS], list(Y_O), LEVELS),
        (None, pd.Categorical(Y_O, LEVELS, ordered=True), LEVELS),
        (None, pd.Series(pd.Categorical(Y_O, [*LEVELS, "unused"], ordered=True)), LEVELS),
        (LEVELS, pd.Categorical(Y_O, LEVELS[::-1], ordered=True), LEVELS),
        (None, pd.Series(Y_O).map({"low": -2.5, "mid": 9, "high": 10}), [-2.5, 9, 10]),
    ],
)
def test_closed_form_under_each_kind_of_order(order, y, classes):
    model = OrdinalLogisticRegression(order).fit(X_O, y)
    assert model.order_.tolist() == classes
    assert model.classes_.tolist() == sorted(classes)
    assert_allclose(model.coef_, [np.log(3)], atol=1e-8)
    assert_allclose(model.thresholds_, [0, np.log(3)], atol=1e-8)
    probabilities = pd.DataFrame(model.predict_proba([[0], [1]]), columns=model.classes_)
    assert_allclose(probabilities[classes], [[0.5, 0.25, 0.25], [0.25, 0.25, 0.5]])
    assert model.predict([[0], [1]]).tolist() == classes[::2]


@pytest.mark.parametrize(
    ("order", "y", "message"),
    [
        (None, Y_O, "no order"),
        (None, pd.Categorical(Y_O), "no order"),
        (["low", "high"], Y_O, "not in order.*mid"),
        (["low", "low", "mid", "high"], Y_O, "each label once"),
        ("low,mid,high", Y_O, "each label once"),
        (set(LEVELS), Y_O, "each label once"),
    ],
)
def test_labels_without_a_usable_order_are_refused(order, y, message):
    with pytest.raises(ValueError, match=message):
        OrdinalLogisticRegression(order).fit(X_O, y)


def test_scorers_find_each_class_in_its_column():
    y = pd.Categorical(Y_O, LEVELS, ordered=True)
    model = OrdinalLogisticRegression().fit(X_O, y)
    assert_allclose(get_scorer("neg_log_loss")(model, X_O, y), -1.0397208, atol=1e-7)
    ends = Y_O != "mid"  # the higher of these two sorts first
    model = OrdinalLogisticRegression(LEVELS).fit(X_O[ends], Y_O[ends])
    assert_allclose(get_scorer("roc_auc")(model, X_O[ends], Y_O[ends]), 2 / 3)
    assert model.predict([[0], [1]]).tolist() == ["low", "high"]


def test_labels_that_an_ensemble_renumbered_are_explained():
    vote = VotingClassifier([("ordinal", OrdinalLogisticRegression(LEVELS))])
    with pytest.raises(ValueError, match=r"renumber.*leave order unset"):
        vote.fit(X_O, Y_O)


def test_fit_and_summary_match_statsmodels():
    X, y = draw(0)
    theirs = OrderedModel(y, X, distr="logit").fit(method="newton", disp=False)
    model = OrdinalLogisticRegression().fit(X, y)
    summary = model.summary(X, y)
    cuts = theirs.model.transform_threshold_params(theirs.params)[1:-1]
    assert_allclose(summary.table.coef, [*theirs.params[:3], *cuts], atol=1e-6)
    assert_allclose(summary.table.std_err[:4], theirs.bse[:4], rtol=1e-5)
    assert_allclose(model.predict_proba(X), theirs.predict(X), atol=1e-6)
    assert_allclose(
        [summary.log_likelihood, summary.aic, summary.bic, summary.lr_statistic, summary.lr_df],
        [theirs.llf, theirs.aic, theirs.bic, theirs.llr, 3],
    )
    assert list(summary.table.index[3:]) == ["0|1", "1|2", "2|3", "3|4"]


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_penalised_weighted_fit_is_stationary(l1_ratio, store):
    X, y = draw(1, d=6)
    weights, offset = np.random.default_rng(2).uniform(0, 2, (2, len(y)))
    model = OrdinalLogisticRegression(C=0.03, l1_ratio=l1_ratio).fit(store(X), y, weights, offset)
    _, by_score, by_cut = reference.ordinal_loss(X @ model.coef_ + offset, y, model.thresholds_)
    pull = -0.03 * (weights * by_score) @ X - (1 - l1_ratio) * model.coef_
    wanted = np.where(model.coef_, np.sign(model.coef_), np.clip(pull / (l1_ratio or 1), -1, 1))
    assert_allclose(pull, l1_ratio * wanted, atol=1e-6)
    assert_allclose(weights @ by_cut, 0, atol=1e-6)


def test_two_classes_are_the_binary_model():
    X, y = draw(3, cuts=[0.5])
    ours, binary = OrdinalLogisticRegression().fit(X, y), LogisticRegression(C=np.inf).fit(X, y)
    assert_allclose(ours.decision_function(X), binary.decision_function(X), atol=1e-8)


def test_thresholds_rise_around_a_class_of_one_row():
    X, y = draw(4, n=3000, cuts=[0.0])
    y *= 2
    y[0] = 1
    model = OrdinalLogisticRegression().fit(X, y)
    assert model.converged_
    assert 0 < np.diff(model.thresholds_)[0] < 0.01


def test_log_probabilities_stay_finite_far_out():
    model = OrdinalLogisticRegression(LEVELS).fit(X_O, Y_O)
    far = -1000 * np.log(3)
    assert_allclose(model.predict_log_proba([[1000]]), [[0, far, far + np.log(2)]], rtol=1e-8)


def test_warm_start_and_sparse_coefficients():
    model = OrdinalLogisticRegression(warm_start=True)
    for X, y in [draw(5), draw(6), draw(7, d=4), draw(8, d=4, cuts=[0, 1])]:
        fresh = OrdinalLogisticRegression().fit(X, y)
        assert_allclose(model.fit(X, y).coef_, fresh.coef_, atol=1e-8)
    assert_allclose(model.sparsify().predict_proba(X), fresh.predict_proba(X), atol=1e-8)
    assert model.densify().coef_.shape == (4,)


def test_a_frame_of_one_column_keeps_its_order():
    y = pd.DataFrame({"y": pd.Categorical(Y_O, LEVELS, ordered=True)})
    with pytest.warns(UserWarning, match="column-vector"):
        assert OrdinalLogisticRegression().fit(X_O, y).order_.tolist() == LEVELS
