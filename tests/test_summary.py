"""`summary`, against statsmodels, closed forms and the textbook sandwich."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit
from statsmodels.tools.numdiff import approx_fprime, approx_hess

from fastlogreg import (
    LogisticRegression,
    LogisticRegressionCV,
    OrdinalLogisticRegression,
    SeparationWarning,
    reference,
)

X_A = np.repeat([0.0, 1.0], 40)[:, None]
Y_A = np.repeat([0, 1, 0, 1], [30, 10, 10, 30])
COLUMNS = [
    "coef",
    "std_err",
    "z",
    "p_value",
    "ci_low",
    "ci_high",
    "odds_ratio",
    "odds_ratio_low",
    "odds_ratio_high",
]
FIGURES = ["log_likelihood", "aic", "bic", "pseudo_r2", "lr_statistic", "lr_p_value", "n_obs"]


def unpenalised(kind="binary", **options):
    if kind == "ordinal":
        return OrdinalLogisticRegression(**options)
    return LogisticRegression(C=np.inf, **options)


def summarise(X, y, weights=None, kind="binary", **options):
    return unpenalised(kind).fit(X, y, weights).summary(X, y, weights, **options)


def draw(kind="binary", seed=0, n=300, d=3):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    latent = X @ np.linspace(-1, 0.5, d) + rng.logistic(size=n)
    return X, np.digitize(latent, [0.3] if kind == "binary" else [-0.5, 1.0])


def assert_same(ours, theirs):
    columns = [theirs.params, theirs.bse, theirs.tvalues, theirs.pvalues]
    for name, wanted in zip(COLUMNS, columns, strict=False):
        assert_allclose(ours.table[name], np.asarray(wanted).T.ravel(), rtol=1e-7)
    assert_allclose(
        [getattr(ours, name) for name in FIGURES],
        [
            getattr(theirs, n)
            for n in ["llf", "aic", "bic", "prsquared", "llr", "llr_pvalue", "nobs"]
        ],
        rtol=1e-6,
    )


def test_binary_matches_statsmodels():
    data = sm.datasets.spector.load_pandas()
    theirs = sm.Logit(data.endog, sm.add_constant(data.exog, prepend=False)).fit(disp=False)
    ours = summarise(data.exog, data.endog, level=0.9)
    assert_same(ours, theirs)
    assert list(ours.table.columns) == COLUMNS
    assert list(ours.table.index) == ["GPA", "TUCE", "PSI", "intercept"]
    wanted = np.column_stack([theirs.params, theirs.conf_int(0.1)])
    assert_allclose(ours.table[["coef", "ci_low", "ci_high"]], wanted)
    assert_allclose(ours.table[COLUMNS[-3:]], np.exp(wanted))


def test_softmax_matches_statsmodels():
    data = sm.datasets.anes96.load_pandas()
    theirs = sm.MNLogit(data.endog, sm.add_constant(data.exog, prepend=False)).fit(disp=False)
    ours = summarise(data.exog, data.endog)
    assert_same(ours, theirs)
    assert ours.table.index[0] == (1, "logpopul")
    assert ours.table.index[-1] == (6, "intercept")


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_offset_and_loose_fits_reach_the_exact_optimum(fit_intercept):
    X, y = draw(n=30_000, d=40)
    offset = np.random.default_rng(1).normal(size=len(y)) / 2
    design = sm.add_constant(X, prepend=False) if fit_intercept else X
    theirs = sm.Logit(y, design, offset=offset).fit(disp=False)
    model = unpenalised(tol=0.1, fit_intercept=fit_intercept).fit(X, y, offset=offset)
    before, ours = model.coef_.copy(), model.summary(X, y, offset=offset)
    assert_allclose(ours.table.coef, theirs.params, atol=1e-9)
    assert_allclose(ours.table.std_err, theirs.bse, rtol=1e-7)
    null = sm.Logit(y, np.ones(len(y)), offset=offset)
    wanted = null.fit(disp=False).llf if fit_intercept else null.loglike([0.0])
    assert_allclose(ours.null_log_likelihood, wanted)
    assert ours.lr_df == 40
    assert (model.coef_ == before).all()


def row_losses(kind, X, y, terms):
    if kind == "ordinal":
        return reference.ordinal_loss(X @ terms[:3], y, terms[3:])[0]
    scores = sm.add_constant(X, prepend=False) @ terms.reshape(-1, 4).T
    return reference.softmax_loss(np.column_stack([np.zeros(len(y)), scores]), y)[0]


@pytest.mark.parametrize("kind", ["binary", "softmax", "ordinal"])
@pytest.mark.parametrize("cov", ["HC0", "HC1", "cluster"])
@pytest.mark.parametrize("class_weight", [None, {0: 3.0}])
def test_sandwiches_match_numerical_derivatives(kind, cov, class_weight):
    X, y = draw(kind)
    groups = np.arange(len(y)) % 17 if cov == "cluster" else None
    model = unpenalised(kind, class_weight=class_weight).fit(X, y)
    table = model.summary(X, y, cov=cov, groups=groups).table
    weights, terms = np.where(y == 0, 3 if class_weight else 1, 1), table.coef.to_numpy()
    scores = approx_fprime(terms, lambda t: weights * row_losses(kind, X, y, t), centered=True)
    bread = np.linalg.inv(approx_hess(terms, lambda t: weights @ row_losses(kind, X, y, t)))
    factor = {"HC0": 1, "HC1": len(y) / (len(y) - terms.size), "cluster": 17 / 16}[cov]
    if groups is not None:
        scores = pd.DataFrame(scores).groupby(groups).sum().to_numpy()
    assert_allclose(
        table.std_err**2, factor * np.diag(bread @ scores.T @ scores @ bread), rtol=1e-4
    )


@pytest.mark.parametrize("cov", ["HC2", "HC3"])
def test_leverage_sandwiches_are_those_of_the_last_least_squares_step(cov):
    X, y = draw(n=60)
    table, design = summarise(X, y, cov=cov).table, sm.add_constant(X, prepend=False)
    scores = design @ table.coef.to_numpy()
    p = expit(scores)
    root = np.sqrt(p * (1 - p))
    theirs = sm.OLS(root * scores + (y - p) / root, root[:, None] * design).fit(cov_type=cov)
    assert_allclose(table.std_err, theirs.bse, rtol=1e-8)


@pytest.mark.parametrize(
    ("kind", "cov"),
    [(k, c) for k in ("binary", "softmax", "ordinal") for c in ("model", "HC1", "cluster")]
    + [("binary", "HC3")],
)
def test_weights_are_repeated_rows_in_any_storage(kind, cov):
    X, y = draw(kind, n=120)
    counts = np.random.default_rng(2).integers(0, 4, len(y))
    rows, groups = np.repeat(np.arange(len(y)), counts), np.arange(len(y)).astype(str)
    given = (groups, groups[rows]) if cov == "cluster" else (None, None)
    ours = summarise(
        sp.csr_array(X), y, counts, kind, cov=cov, groups=given[0], weight_type="frequency"
    )
    repeated = summarise(X[rows], y[rows], None, kind, cov=cov, groups=given[1])
    assert_allclose(ours.table, repeated.table, rtol=1e-6)
    assert_allclose(*([getattr(each, name) for name in FIGURES] for each in (ours, repeated)))


@pytest.mark.parametrize("cov", ["model", "HC3"])
def test_raw_units(cov):
    rng = np.random.default_rng(3)
    t, u = rng.integers(-10, 11, (2, 2000)).astype(float)
    y = rng.random(2000) < expit(t / 10 - t**2 / 100 + u / 10)
    tame = summarise(np.column_stack([t**2, t**3, u, t]), y, cov=cov).table
    year = t + 2000
    raw = summarise(np.column_stack([year**2, year**3, (u + 1e10) / 2**30, year]), y, cov=cov)
    assert not raw.collinear
    assert_allclose(raw.table.z[["x1", "x2"]], tame.z[["x1", "x2"]], rtol=1e-5)


@pytest.mark.parametrize("kind", ["binary", "ordinal"])
def test_duplicate_columns_are_named_and_get_no_error(kind):
    X = pd.DataFrame({"a": X_A[:, 0], "b": X_A[:, 0]})
    model = unpenalised(kind).fit(X, Y_A)
    summary = model.summary(X, Y_A)
    assert_allclose(model.predict_proba(X)[[0, -1], 1], [0.25, 0.75])
    assert summary.collinear == ["a", "b"]
    assert "'a', 'b'" in str(summary)
    assert_allclose(summary.table.std_err, [np.nan, np.nan, 0.3651484], rtol=1e-6)
    assert (summary.n_params, summary.lr_df) == (2, 1)


@pytest.mark.parametrize("kind", ["binary", "softmax"])
def test_a_full_set_of_dummies_involves_the_intercept(kind):
    X, y = draw(kind)
    dummies = np.eye(3)[np.arange(len(y)) % 3]
    summary = summarise(np.column_stack([X, dummies, np.zeros(len(y))]), y)
    assert summary.collinear == ["x3", "x4", "x5", "x6", "intercept"]
    wanted = summarise(np.column_stack([X, dummies[:, 1:]]), y)
    table = summary.table.dropna()
    assert len(table) == 3 * y.max()
    assert_allclose(table, wanted.table.loc[table.index], rtol=1e-7)
    assert_allclose(summary.aic, wanted.aic)


@pytest.mark.parametrize("kind", ["binary", "softmax", "ordinal"])
@pytest.mark.parametrize("cov", ["model", "HC0"])
def test_under_separation_the_other_terms_are_those_of_the_other_rows(kind, cov):
    X, y = draw(kind)
    flag = np.arange(len(y)) < 6
    y[flag] = y.max()
    with pytest.warns(SeparationWarning):
        summary = summarise(np.column_stack([X, flag]), y, kind=kind, cov=cov)
    wanted = summarise(X[~flag], y[~flag], kind=kind, cov=cov).table
    assert summary.separated == ["x3"]
    assert list(summary.table.dropna().index) == list(wanted.index)
    assert_allclose(summary.table.dropna(), wanted, rtol=1e-6)


def test_complete_separation_leaves_no_p_value():
    X = draw()[0]
    with pytest.warns(SeparationWarning):
        summary = summarise(X, X[:, 0] > 0)
    assert summary.table.p_value.isna().all()
    assert_allclose(summary.log_likelihood, 0, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"C": 1.0}, {}, r"C=np\.inf"),
        ({"C": np.inf, "multi_class": "ovr"}, {}, "One-vs-rest"),
        ({"C": np.inf, "class_weight": "balanced"}, {}, "class_weight.*HC0"),
        ({"C": np.inf}, {"cov": "HC2"}, "leverage"),
        ({"C": np.inf}, {"cov": "robust"}, "`cov` must be"),
        ({"C": np.inf}, {"cov": "cluster"}, "groups"),
        ({"C": np.inf}, {"groups": np.arange(300)}, "groups"),
        ({"C": np.inf}, {"cov": "cluster", "groups": np.zeros(300)}, "2 groups"),
        ({"C": np.inf}, {"cov": "cluster", "groups": [1, 2]}, "inconsistent"),
        ({"C": np.inf}, {"cov": "cluster", "groups": [1, 2, None] * 100}, "row 2"),
        ({"C": np.inf}, {"level": 95}, "level"),
        ({"C": np.inf}, {"sample_weight": np.arange(300)}, "gradient is not near zero"),
    ],
)
def test_refused_requests(options, arguments, message):
    X, y = draw("softmax")
    with pytest.raises(ValueError, match=message):
        LogisticRegression(**options).fit(X, y).summary(X, y, **arguments)


def test_other_rows_are_refused():
    X, y = draw()
    model = unpenalised().fit(X, y)
    for rows, labels, message in [
        (X[1:], y[1:], "gradient is not near zero"),
        (X, X @ model.coef_[0] > 0, "gradient is not near zero"),
        (X, 1 - y, "gradient is not near zero"),
        (X, y + 1, "classes"),
        (X[:, :2], y, "features"),
        (np.where(X[77, 1] == X, np.nan, X), y, "NaN at row 77"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.summary(rows, labels)


def test_cross_validated_fits():
    X, y = draw()
    with pytest.raises(ValueError, match=r"C=np\.inf"):
        LogisticRegressionCV(Cs=2).fit(X, y).summary(X, y)
    table = LogisticRegressionCV(Cs=[np.inf]).fit(X, y).summary(X, y).table
    assert_allclose(table, summarise(X, y).table)


def test_a_summary_too_wide_for_memory_is_refused():
    X = sp.hstack([sp.csr_array(X_A), sp.csr_array((80, 300_000))])
    with pytest.raises(ValueError, match="GB of memory"):
        summarise(X, Y_A)


def test_names_stay_text():
    X = pd.DataFrame({"<script>\x1b[2J\n": X_A[:, 0], "<b>": X_A[:, 0]})
    summary = summarise(X, np.array(["<i>", "\x07"])[Y_A])
    assert all(line.isprintable() for line in str(summary).split("\n"))
    assert r"<script>\x1b[2J\n" in str(summary)
    page = summary._repr_html_()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert "<i>" not in page


@pytest.mark.parametrize(
    ("kind", "cov", "truth"),
    [
        ("binary", "model", [-1, -0.25, 0.5, -0.3]),
        ("binary", "HC3", [-1, -0.25, 0.5, -0.3]),
        ("ordinal", "model", [-1, -0.25, 0.5, -0.5, 1.0]),
    ],
)
def test_intervals_cover_as_often_as_they_say(kind, cov, truth):
    tables = [summarise(*draw(kind, seed), kind=kind, cov=cov).table for seed in range(400)]
    covered = np.mean([(table.ci_low < truth) & (truth < table.ci_high) for table in tables])
    assert 0.935 < covered < 0.965  # nearly three standard errors either way


def test_a_separated_term_has_no_odds_ratio():
    X, y = X_A[30:], np.repeat([0, 1], [5, 45])
    with pytest.warns(SeparationWarning):
        table = LogisticRegression(C=np.inf).fit(X, y).summary(X, y).table
    assert_allclose(table["odds_ratio"], [np.nan, 1])


@pytest.mark.parametrize("kind", ["binary", "softmax"])
@pytest.mark.parametrize("n_dummies", [1, 3])
def test_a_constant_among_the_columns_is_the_null_models_intercept(kind, n_dummies):
    X, y = draw(kind)
    X = np.column_stack([X, np.eye(n_dummies)[np.arange(len(y)) % n_dummies]])
    ours = unpenalised(fit_intercept=False).fit(X, y).summary(X, y)
    assert_same(ours, sm.MNLogit(y, X).fit(disp=False))
    assert "constant column" in ours.notes[0]
