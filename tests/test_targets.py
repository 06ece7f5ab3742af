"""Proportions, soft labels and several labels, against the same problems as hard labels."""

import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from scipy.special import expit, softmax
from sklearn import linear_model
from sklearn.metrics import f1_score, log_loss, recall_score
from sklearn.model_selection import KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.utils import get_tags

from fastlogreg import (
    FirthLogisticRegression,
    LogisticRegression,
    LogisticRegressionCV,
    OrdinalLogisticRegression,
    SeparationWarning,
    logistic_path,
    reference,
)
from fastlogreg.estimators.data import training_data
from fastlogreg.objective import Objective
from fastlogreg.penalties import Penalty
from fastlogreg.solvers import auto
from fastlogreg.targets import Reading

STORAGES = {
    "dense": lambda X: X,
    "sparse": sp.csr_array,
    "dask": lambda X: da.from_array(X, chunks=(len(X) // 3 + 1, -1)),
}
storages = pytest.mark.parametrize("store", STORAGES.values(), ids=STORAGES)


def proportions(n=150, d=4):
    random = np.random.default_rng(0)
    X, trials = random.normal(size=(n, d)), random.integers(1, 12, n)
    return X, random.binomial(trials, expit(X @ random.normal(size=d) - 0.5)) / trials, trials


def soft_labels(n=150, d=4, k=3):
    random = np.random.default_rng(1)
    X, trials = random.normal(size=(n, d)), random.integers(1, 6, n)
    counts = random.multinomial(trials, softmax(X @ random.normal(size=(d, k)), axis=1))
    return X, counts / trials[:, None], trials


def several_labels(n=150, d=4, k=3):
    random = np.random.default_rng(2)
    X = random.normal(size=(n, d))
    scores = X @ random.normal(size=(d, k)) - 1 + random.logistic(size=(n, k))
    return X, (scores > 0).astype(int), random.integers(1, 4, n)


TARGETS = {"proportions": proportions, "soft": soft_labels, "several": several_labels}


def expanded(X, y, weights):
    """A row of hard labels for each class of each row."""
    y = np.column_stack([1 - y, y]) if y.ndim == 1 else y
    rows, classes = np.nonzero(y)
    return X[rows], classes, weights[rows] * y[rows, classes]


def peer(**options):
    return linear_model.LogisticRegression(solver="newton-cg", tol=1e-11, **options)


def assert_same_fit(ours, theirs, atol=1e-5):
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=atol)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=atol)


@storages
@pytest.mark.parametrize("make", [proportions, soft_labels])
@pytest.mark.parametrize("class_weight", [None, {0: 3.0, 1: 0.5, 2: 1.0}])
def test_shares_fit_and_score_as_expanded_rows(store, make, class_weight):
    X, y, trials = make()
    before = y.copy()
    ours = LogisticRegression(tol=1e-10, class_weight=class_weight).fit(store(X), y, trials)
    theirs = peer(class_weight=class_weight).fit(*expanded(X, y, trials))
    assert_same_fit(ours, theirs)
    assert ours.converged_
    np.testing.assert_array_equal(ours.classes_, theirs.classes_)
    assert ours.score(store(X), y, trials) == pytest.approx(theirs.score(*expanded(X, y, trials)))
    np.testing.assert_array_equal(y, before)


@pytest.mark.parametrize(
    "options",
    [
        {"l1_ratio": 1, "C": 0.05},
        {"multi_class": "ovr"},
        {"multi_class": "ovr", "solver": "gd", "C": 0.01},
        {"class_weight": "balanced"},
        {"class_weight": {0: 1, 1: 0, 2: 1}},
        {"fit_intercept": False},
    ],
    ids=str,
)
def test_options_act_as_on_expanded_rows(options):
    X, y, trials = soft_labels()
    ours = LogisticRegression(tol=1e-10, **options).fit(X, y, trials)
    hard = LogisticRegression(tol=1e-10, **options).fit(*expanded(X, y, trials))
    np.testing.assert_allclose(ours.predict_proba(X), hard.predict_proba(X), atol=1e-5)


@storages
@pytest.mark.parametrize("k", [2, 4])
def test_several_labels_fit_as_one_vs_rest(store, k):
    X, Y, weights = several_labels(k=k)
    ours = LogisticRegression(multi_class="ovr", tol=1e-10)
    ours.fit(store(X), sp.csr_matrix(Y) if k == 4 else Y, weights)
    theirs = OneVsRestClassifier(peer()).fit(X.repeat(weights, 0), Y.repeat(weights, 0))
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)
    np.testing.assert_allclose(np.exp(ours.predict_log_proba(X)), ours.predict_proba(X))
    np.testing.assert_array_equal(ours.predict(store(X)), theirs.predict(X))
    assert ours.score(store(X), Y, weights) == pytest.approx(theirs.score(X, Y, weights))
    assert get_tags(ours).classifier_tags.multi_label
    ours.set_params(threshold=0.2)
    np.testing.assert_array_equal(ours.predict(X), ours.predict_proba(X) > 0.2)


@storages
@pytest.mark.parametrize("n_varying", [0, 1, 2])
def test_a_label_that_never_varies_is_certain(store, n_varying):
    X, Y, _ = several_labels(k=4)
    Y[:, n_varying:] = 0
    Y[:, 3] = 1
    model = LogisticRegression(multi_class="ovr", tol=1e-10, warm_start=True)
    found = model.fit(store(X), Y).fit(store(X), Y).predict_proba(X)
    np.testing.assert_array_equal(found[:, n_varying:], Y[:, n_varying:])
    for k in range(n_varying):
        np.testing.assert_allclose(found[:, k], peer().fit(X, Y[:, k]).predict_proba(X)[:, 1], 1e-4)


def objective_of(target, X, y, weights, l1_ratio=0.0):
    multi_class = "ovr" if target == "several" else "auto"
    data = training_data(X, y, weights, reading=Reading(one_vs_rest=target == "several"))
    penalty = Penalty.of(0.1, l1_ratio, np.ones(X.shape[1]))
    return Objective(data.source, data.loss(multi_class), penalty)


@pytest.mark.parametrize("size", [0.0, 1.0, 300.0])
@pytest.mark.parametrize("target", TARGETS)
def test_passes_match_the_reference(target, size):
    X, y, weights = TARGETS[target]()
    objective = objective_of(target, X, y, weights)
    params = size * np.random.default_rng(0).normal(size=objective.size)
    coef, intercept = objective.unpack(params)
    formula = reference.soft_label_loss if target == "soft" else reference.multilabel_loss
    losses, slopes = formula(X @ coef + intercept, y.reshape(len(y), -1))
    value, by_coef, by_intercept = objective.source.evaluate(objective.loss, coef, intercept)
    assert value == pytest.approx(weights @ losses, rel=1e-12)
    np.testing.assert_allclose(by_coef, (X.T * weights) @ slopes, atol=1e-10)
    np.testing.assert_allclose(by_intercept, weights @ slopes, atol=1e-10)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("method", "l1_ratio"),
    [("Newton", 0.0), ("Newton", 1.0), (auto.dual.NAME, 0.0), (auto.working_sets.NAME, 1.0)],
)
def test_the_certificate_bounds_the_gap(target, method, l1_ratio):
    X, y, weights = TARGETS[target](n=12_000, d=20)
    X, weights = (X / 10, weights / 10) if method == auto.dual.NAME else (X, weights)
    found = auto.minimise(objective_of(target, X, y, weights, l1_ratio), 1e-4, 500, method=method)
    if target == "several":
        each = [objective_of("hard", X, column, weights, l1_ratio) for column in y.T]
    else:
        each = [objective_of("hard", *expanded(X, y, weights), l1_ratio)]
    least = sum(auto.minimise(objective, 1e-10, 500).history[-1] for objective in each)
    assert found.converged
    assert -1e-11 * least <= found.history[-1] - least <= found.gap <= 1e-6 * least


@pytest.mark.parametrize("units", [1.0, np.geomspace(1e-2, 1e3, 30)], ids=["standard", "raw"])
def test_labels_that_share_passes_need_few(units):
    X, Y, weights = several_labels(n=6000, d=30, k=12)
    X, Y[40:, 0] = (X + 3) * units, 0  # one label is rare
    objective = objective_of("several", X, Y, weights)
    assert auto.by_label.applies(objective)
    found = auto.minimise(objective, 1e-4, 1, method=auto.by_label.NAME)
    each = [objective_of("hard", X, column, weights) for column in Y.T]
    least = sum(auto.minimise(objective, 1e-10, 500).history[-1] for objective in each)
    assert found.converged
    assert -1e-11 * least <= found.history[-1] - least <= found.gap <= 1e-6 * least
    assert objective.source.tally.passes < 30
    again = auto.minimise(objective, 1e-4, 1, found.params, method=auto.by_label.NAME)
    np.testing.assert_allclose(again.params, found.params, atol=1e-9)


def test_dask_chunks_that_look_like_another_kind():
    X, y, trials = proportions()
    y[:60] = y[:60].round()
    lazy = STORAGES["dask"](X)
    model = LogisticRegression(tol=1e-10)
    assert_same_fit(
        model.fit(lazy, da.from_array(y, 40), trials), peer().fit(*expanded(X, y, trials))
    )
    ratings = np.r_[np.tile([0.5, 1.0], 30), np.tile([0.5, 1.0, 1.5], 30)]
    assert model.fit(lazy, ratings).classes_.tolist() == [0.5, 1.0, 1.5]
    assert model.score(X[:2], [0.5, 0.5]) == np.mean(model.predict(X[:2]) == 0.5)
    X, Y, trials = soft_labels()
    Y[:60] = np.eye(3)[Y[:60].argmax(axis=1)]
    model.set_params(multi_class="ovr").fit(STORAGES["dask"](X), da.from_array(Y, (40, 2)))
    assert_same_fit(model, LogisticRegression(multi_class="ovr", tol=1e-10).fit(X, Y))


def test_sparse_labels_in_other_chunks_than_x():
    X, Y, _ = several_labels()
    lazy = da.from_array(Y, (40, -1)).map_blocks(sp.csr_matrix)
    found = LogisticRegression(multi_class="ovr", tol=1e-10).fit(STORAGES["dask"](X), lazy)
    assert_same_fit(found, LogisticRegression(multi_class="ovr", tol=1e-10).fit(X, Y))


@pytest.mark.parametrize(
    ("convert", "classes"),
    [
        (list, [0, 1]),
        (lambda y: y.astype(np.float32), [0, 1]),
        (lambda y: y.astype(object), [0, 1]),
        (lambda y: pd.Series(y, dtype="Float64"), [0, 1]),
        (lambda y: y.astype(str), ["0.25", "0.75"]),
        (pd.Categorical, [0.25, 0.75]),
    ],
)
def test_which_values_are_proportions(convert, classes):
    y = convert(np.array([0.25, 0.75]))
    model = LogisticRegression(C=np.inf if classes == [0, 1] else 1).fit([[0.0], [1.0]], y, 40)
    assert model.classes_.tolist() == classes
    if classes == [0, 1]:
        np.testing.assert_allclose([*model.intercept_, *model.coef_[0]], np.log([1 / 3, 9]))


@storages
@pytest.mark.parametrize("cov", ["model", "HC0", "HC1", "HC3"])
def test_summary_of_proportions_is_the_binomial_glm(store, cov):
    X, y, trials = proportions()
    offset, Z = np.linspace(-1, 1, len(y)), sm.add_constant(X, prepend=False)
    counts = np.column_stack([y * trials, (1 - y) * trials]).round()
    glm = sm.GLM(counts, Z, sm.families.Binomial(), offset=offset).fit(tol=1e-13)
    model = LogisticRegression(C=np.inf).fit(store(X), y, trials, offset)
    summary = model.summary(store(X), y, trials, offset, cov=cov)
    bread, p = glm.cov_params(), glm.fittedvalues
    hat = trials * p * (1 - p) * np.sum(Z @ bread * Z, axis=1)
    factor = {"HC1": len(y) / (len(y) - 5), "HC3": (1 - hat) ** -2}.get(cov, 1)
    meat = Z.T * (factor * (trials * (y - p)) ** 2) @ Z
    covariance = bread if cov == "model" else bread @ meat @ bread
    np.testing.assert_allclose(summary.table["coef"], glm.params, 1e-7)
    np.testing.assert_allclose(summary.table["std_err"], np.sqrt(np.diag(covariance)), 1e-6)
    assert (summary.log_likelihood, summary.aic) == pytest.approx((glm.llf, glm.aic))
    assert summary.lr_statistic == pytest.approx(glm.null_deviance - glm.deviance)
    assert (summary.n_obs, summary.weight_type, summary.notes) == (len(y), "trials", [])
    assert "150 rows of counted trials" in str(summary)


def test_summary_of_soft_labels_has_the_errors_of_expanded_rows():
    X, y, trials = soft_labels()
    ours = LogisticRegression(C=np.inf).fit(X, y, trials).summary(X, y, trials)
    rows = expanded(X, y, trials)
    hard = LogisticRegression(C=np.inf).fit(*rows).summary(*rows, weight_type="frequency")
    pd.testing.assert_frame_equal(ours.table, hard.table, rtol=1e-6)
    assert "quasi-likelihood" in LogisticRegression(C=np.inf).fit(X, y).summary(X, y).notes[0]


@storages
@pytest.mark.parametrize("target", TARGETS)
def test_a_path_is_its_single_fits(store, target):
    X, y, weights = TARGETS[target]()
    options = {"multi_class": "ovr" if target == "several" else "auto", "l1_ratio": 1, "tol": 1e-10}
    path = logistic_path(store(X), y, [0.03, 0.3], sample_weight=weights, **options)
    for at, C in enumerate(path.Cs):
        single = LogisticRegression(C=C, **options).fit(X, y, weights)
        assert_same_fit(path.model(at), single)
        np.testing.assert_array_equal(path.model(at).predict(X), single.predict(X))


@pytest.mark.parametrize("scoring", [None, "recall_macro"])
@pytest.mark.parametrize(
    ("make", "options"),
    [
        (proportions, {}),
        (proportions, {"class_weight": {0: 1, 1: 4}}),
        (soft_labels, {}),
        (soft_labels, {"multi_class": "ovr"}),
    ],
)
def test_folds_are_scored_as_expanded_rows(make, options, scoring):
    X, y, trials = make()
    Cs, options = [0.01, 1], options | {"tol": 1e-10}
    search = LogisticRegressionCV(Cs=Cs, cv=KFold(2), scoring=scoring, **options).fit(X, y, trials)
    for fold, (train, test) in enumerate(KFold(2).split(X)):
        rows, classes, weights = expanded(X[test], y[test], trials[test])
        for at, C in enumerate(Cs):
            model = LogisticRegression(C=C, **options).fit(X[train], y[train], trials[train])
            expected = -log_loss(classes, model.predict_proba(rows), sample_weight=weights)
            if scoring:
                predicted = model.predict(rows)
                expected = recall_score(classes, predicted, average="macro", sample_weight=weights)
            assert search.scores_[fold, 0, at] == pytest.approx(expected, 1e-5)
    assert search.score(X, y, trials) == pytest.approx(search.score(*expanded(X, y, trials)))


@pytest.mark.parametrize("scoring", [None, "f1_micro"])
def test_folds_of_several_labels_of_which_some_never_vary(scoring):
    X, Y, _ = several_labels(k=4)
    Y[:, 0], Y[:, 2] = 1, np.arange(len(Y)) < 2
    search = LogisticRegressionCV(
        Cs=[1], cv=KFold(2), scoring=scoring, multi_class="ovr", tol=1e-10
    )
    with pytest.warns(UserWarning, match=r"labels \[2\] never vary in the training rows of fold 0"):
        search.fit(X, sp.csr_array(Y))
    for fold, (train, test) in enumerate(KFold(2).split(X)):
        model = LogisticRegression(multi_class="ovr", tol=1e-10).fit(X[train], Y[train])
        p = model.predict_proba(X[test])
        expected = -sum(log_loss(Y[test, k], p[:, k], labels=[0, 1]) for k in range(4))
        if scoring:
            expected = f1_score(Y[test], model.predict(X[test]), average="micro")
        assert search.scores_[fold, 0, 0] == pytest.approx(expected, 1e-5)
        np.testing.assert_allclose(search.coefs_paths_[fold, 0, 0, :, -1], model.intercept_, 1e-4)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("target", TARGETS)
def test_default_folds_share_out_sorted_targets(target, grouped):
    X, y, _ = TARGETS[target]()
    order = np.argsort(y.reshape(len(y), -1)[:, -1], kind="stable")
    X, y, means = X[order], y[order], []

    def note_mean(model, X, y):
        means.append(y.reshape(len(y), -1)[:, -1].mean())
        return model.score(X, y)

    options = {"multi_class": "ovr" if target == "several" else "auto", "refit": grouped}
    search = LogisticRegressionCV(Cs=[1], scoring=note_mean, **options)
    search.fit(X, y, groups=np.arange(len(y)) % 10 if grouped else None)
    assert len(means) == 5
    assert np.ptp(means) < 0.15


def is_separated(X, y, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = LogisticRegression(C=np.inf, **options).fit(X, y)
    assert [each.category for each in caught] == ([] if model.converged_ else [SeparationWarning])
    return not model.converged_


@storages
@pytest.mark.parametrize(
    ("y", "separated"),
    [
        ([0, 0, 0.5, 1, 1], True),  # the one row that is on both sides can sit on the boundary
        ([0, 0.1, 0.9, 1, 1], False),
        ([0.1, 0.2, 0.7, 0.8, 0.9], False),
        ([[1, 0, 0], [0.6, 0.4, 0], [0.4, 0.6, 0], [0, 0.5, 0.5], [0, 0, 1]], True),
        ([[1, 0, 0], [0.6, 0.4, 0], [0.3, 0.6, 0.1], [0, 0.3, 0.7], [0, 0, 1]], False),
    ],
)
def test_a_fraction_has_margins_on_both_sides(store, y, separated):
    assert is_separated(store(np.arange(5.0)[:, None]), np.array(y)) == separated


@pytest.mark.parametrize("d", [4, 120])
@pytest.mark.parametrize("target", TARGETS)
def test_a_rare_column_separates_only_if_its_rows_are_certain(target, d):
    X, y, _ = TARGETS[target](n=2500, d=d)
    X, y = X + np.random.default_rng(3).normal(size=X.shape), y.astype(float)
    X[:, 0] = np.arange(len(X)) < 4
    options = {"multi_class": "ovr"} if target == "several" else {}
    y[:4] = {"proportions": 1, "soft": [0.5, 0.5, 0], "several": 1}[target]
    assert is_separated(X, y, **options)
    y[0] = {"proportions": 0.99, "soft": [0.5, 0.49, 0.01], "several": 0}[target]
    assert not is_separated(X, y, **options)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (LogisticRegression(), [[1, 1], [0, 1], [1, 0]], "sums to 2 at row 0.*multi_class='ovr'"),
        (LogisticRegression(multi_class="ovr"), [[1, 0], [0.5, 1], [1, 0]], "only 0 and 1"),
        (LogisticRegression(), [[1, 0], [2, -1], [1, 0]], "y has 2 at row 1"),
        (LogisticRegression(), [[1, 0], [0, 1], [np.nan, 0]], "missing label at row 2"),
        (LogisticRegression(), [0.5, np.nan, 0.2], "missing label at row 1"),
        (LogisticRegression(), [["a", "b"]] * 3, "MultiLabelBinarizer"),
        (LogisticRegression(), [[1], [0, 2], []], "MultiLabelBinarizer"),
        (LogisticRegression(multi_class="ovr", class_weight="balanced"), np.eye(3), "several"),
        (FirthLogisticRegression(), [0.5, 0.5, 0.2], "proportions.*FirthLogisticRegression"),
        (OrdinalLogisticRegression(), np.eye(3), "matrix.*OrdinalLogisticRegression"),
    ],
)
def test_bad_targets_are_refused(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.arange(3.0)[:, None], y)


def test_what_several_labels_cannot_do():
    X, Y, _ = several_labels()
    model = LogisticRegression(multi_class="ovr", solver="sgd", random_state=0)
    with pytest.raises(ValueError, match="partial_fit takes only a class"):
        model.partial_fit(X, Y, [0, 1])
    model.set_params(solver="auto").fit(X, Y)
    for refused in (
        lambda: model.summary(X, Y),
        model.to_sklearn,
        lambda: model.fit(X, Y, None, 1),
    ):
        with pytest.raises(ValueError, match=r"(?i)several"):
            refused()


def test_many_classes_of_two_rows_fit_and_identifiers_do_not():
    random = np.random.default_rng(0)
    y = np.arange(2002) // 2
    X = random.normal(size=(1001, 8))[y] + 0.01 * random.normal(size=(2002, 8))
    model = LogisticRegression(tol=1e-8).fit(X, y)
    assert model.converged_
    slopes = X.T @ reference.softmax_loss(model.decision_function(X), y)[1] + model.coef_.T
    assert np.abs(slopes).max() < 0.02
    for store in STORAGES.values():
        with pytest.raises(ValueError, match="most with a single row"):
            LogisticRegression().fit(store(X), np.minimum(np.arange(2002), 1100))
