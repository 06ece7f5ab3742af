"""The type of the weights, few clusters, and the pairing of rows, in `summary`."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit
from statsmodels.tools.numdiff import approx_fprime, approx_hess
from test_summary import X_A, Y_A, draw, row_losses, summarise, unpenalised

from fastlogreg import FirthLogisticRegression

WEIGHTS_A = np.tile([500, 1500], 40)


def survey():
    """Sixty rows, three classes and weights from 1 to 4 in halves."""
    i = np.arange(60)
    X = pd.DataFrame({"a": i * 7 % 11 / 5, "b": i * 5 % 13 / 4})
    k = (i * i + i // 3 + (X.a > 1).to_numpy()) % 3
    return X, np.where((X.a > 1.5) & (k == 0) & (i % 2 == 0), 2, k), 1 + i * 3 % 7 / 2


def test_sampling_weights_get_the_table_of_svyglm():
    X, k, weights = survey()
    summary = summarise(X, k == 2, weights)
    # From R's survey 4.5: svyglm(y ~ a + b, svydesign(~1, weights = ~w), family = quasibinomial())
    wanted = [
        [0.8517051712, 0.4725512828, 0.07677764159, -0.09456245033, 1.79797279268],
        [-0.5178692287, 0.3069095935, 0.09699836400, -1.13244508891, 0.09670663146],
        [-0.5758865816, 0.6707202677, 0.39415250437, -1.91898075048, 0.76720758738],
    ]
    columns = ["coef", "std_err", "p_value", "ci_low", "ci_high"]
    assert_allclose(summary.table[columns], wanted, rtol=1e-7)
    assert (summary.weight_type, summary.n_obs, summary.t_df) == ("sampling", 60, 57)
    assert np.isnan([summary.aic, summary.bic, summary.lr_statistic, summary.lr_p_value]).all()
    assert "60 rows with sampling weights" in str(summary)
    clustered = summarise(X, k == 2, weights, cov="cluster", groups=np.arange(60) % 6)
    assert_allclose(clustered.table.std_err, [0.4952686518, 0.3343737001, 0.5884278632], rtol=1e-7)


def test_ordinal_sampling_weights_get_the_errors_of_svyolr():
    table = summarise(*survey(), kind="ordinal").table
    assert_allclose(table.coef, [0.8044183704, -0.5490094923, -1.1397543907, 0.4979425156], 1e-6)
    # svyolr's Hessian is by finite differences.
    assert_allclose(table.std_err, [0.3532659786, 0.3002612869, 0.7144463588, 0.6758630883], 1e-5)


def test_whole_weights_are_frequencies_unless_stated():
    counted = summarise(X_A, Y_A, WEIGHTS_A)
    assert (counted.weight_type, counted.n_obs) == ("frequency", 80_000)
    assert "frequency weights" in str(counted)
    assert_allclose(counted.table.std_err["x0"], np.sqrt(4 / 15_000))
    sampled = summarise(X_A, Y_A, WEIGHTS_A, weight_type="sampling")
    assert_allclose(sampled.table.std_err["x0"], 0.5809929, rtol=1e-7)
    halves = summarise(X_A, Y_A, WEIGHTS_A / 1000, weight_type="frequency")
    assert_allclose(halves.table.std_err["x0"], np.sqrt(4 / 15))
    assert summarise(X_A, Y_A).weight_type is None


@pytest.mark.parametrize("kind", ["binary", "softmax", "ordinal"])
@pytest.mark.parametrize(("cov", "lost"), [("model", 1), ("HC0", 0), ("HC1", None)])
@pytest.mark.parametrize("class_weight", [None, {0: 3.0}])
def test_sampling_sandwiches_match_numerical_derivatives(kind, cov, lost, class_weight):
    X, y = draw(kind)
    given = np.random.default_rng(1).uniform(1, 9, len(y))
    model = unpenalised(kind, class_weight=class_weight).fit(X, y, given)
    table = model.summary(X, y, given, cov=cov).table
    weights, terms = given * np.where(y == 0, 3 if class_weight else 1, 1), table.coef.to_numpy()
    scores = approx_fprime(terms, lambda t: weights * row_losses(kind, X, y, t), centered=True)
    bread = np.linalg.inv(approx_hess(terms, lambda t: weights @ row_losses(kind, X, y, t)))
    factor = len(y) / (len(y) - (terms.size if lost is None else lost))
    wanted = factor * np.diag(bread @ scores.T @ scores @ bread)
    assert_allclose(table.std_err**2, wanted, rtol=1e-4)


@pytest.mark.parametrize("cov", ["HC2", "HC3"])
def test_a_sampled_row_has_the_leverage_of_its_whole_weight(cov):
    X, y = draw(n=60)
    weights = np.random.default_rng(1).uniform(1, 9, 60)
    table, design = summarise(X, y, weights, cov=cov).table, sm.add_constant(X, prepend=False)
    scores = design @ table.coef.to_numpy()
    p = expit(scores)
    root = np.sqrt(weights * p * (1 - p))
    working = scores + (y - p) / (p * (1 - p))
    theirs = sm.OLS(root * working, root[:, None] * design).fit(cov_type=cov)
    assert_allclose(table.std_err, theirs.bse, rtol=1e-8)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_neither_the_scale_of_sampling_weights_nor_rows_of_none_matter(scale):
    X, k, weights = survey()
    wanted = summarise(X, k, weights)
    more = sp.csr_array(np.vstack([X, X[:9]])), np.r_[k, k[9:18]], np.r_[weights * scale, [0] * 9]
    found = summarise(*more, weight_type="sampling")
    assert_allclose(found.table, wanted.table, rtol=1e-7)
    assert_allclose(found.log_likelihood, wanted.log_likelihood)


def test_one_fractional_weight_in_any_chunk_makes_sampling_weights():
    da = pytest.importorskip("dask.array")
    X, y = draw("softmax")
    weights = np.r_[np.arange(299) % 4, 2.5]
    model = unpenalised().fit(X, y, weights)
    found = model.summary(da.from_array(X, (70, 3)), y, da.from_array(weights, 110))
    assert (found.weight_type, found.n_obs) == ("sampling", 225)
    assert_allclose(found.table, model.summary(X, y, weights).table, rtol=1e-6)


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        *((WEIGHTS_A, {"cov": f"HC{k}"}, "weight_type='sampling'") for k in range(4)),
        (WEIGHTS_A, {"weight_type": "survey"}, "`weight_type` must be"),
        (None, {"weight_type": "sampling"}, "give `sample_weight` too"),
    ],
)
def test_refused_weights(weights, options, message):
    with pytest.raises(ValueError, match=message):
        summarise(X_A, Y_A, weights, **options)


def test_firth_refuses_sampling_weights():
    model = FirthLogisticRegression().fit(X_A, Y_A, WEIGHTS_A / 1000)
    with pytest.raises(ValueError, match="weight_type='frequency'"):
        model.summary(X_A, Y_A, WEIGHTS_A / 1000)
    assert model.summary(X_A, Y_A, WEIGHTS_A / 1000, weight_type="frequency").n_obs == 80


def test_clusters_get_students_t():
    X, y = draw()
    groups = np.arange(len(y)) % 3
    summary = summarise(X, y, cov="cluster", groups=groups)
    table = summary.table
    # With two degrees of freedom, the distribution and its quantiles have closed forms.
    assert_allclose(table.p_value, 1 - table.z.abs() / np.sqrt(2 + table.z**2))
    assert_allclose(table.ci_high - table.coef, 0.95 * np.sqrt(2 / (1 - 0.95**2)) * table.std_err)
    assert (summary.n_groups, summary.t_df) == (3, 2)
    assert "in 3 clusters" in str(summary)
    assert np.isnan(summary.lr_p_value)


@pytest.mark.parametrize("name", ["y", "sample_weight", "offset", "groups"])
@pytest.mark.parametrize("lazy", [False, True])
def test_indexes_in_another_order_are_refused(name, lazy):
    X, y = draw()
    X = pd.DataFrame(X, columns=list("abc"))
    given = {"y": y, "sample_weight": 1, "offset": 0.0, "groups": np.arange(300) % 40}
    given = {key: pd.Series(values, X.index) for key, values in given.items()}
    model = unpenalised().fit(X, y)
    if lazy:
        X = pytest.importorskip("dask.dataframe").from_pandas(X, npartitions=3)
    wanted = model.summary(X, cov="cluster", **given).table
    with pytest.raises(ValueError, match=rf"X and {name} .* {name}\.to_numpy\(\)"):
        model.summary(X, cov="cluster", **given | {name: given[name][::-1]})
    relabelled = given | {name: given[name].set_axis(np.arange(300) + 7)}
    assert_allclose(model.summary(X, cov="cluster", **relabelled).table, wanted)


@pytest.mark.parametrize("kind", ["softmax", "ordinal"])
@pytest.mark.parametrize("n_classes", [3, 4])
@pytest.mark.parametrize("weightless", [0, 1, 2])
@pytest.mark.parametrize("by_class", [False, True])
def test_a_class_of_no_weight_is_left_out(kind, n_classes, weightless, by_class):
    X, y = draw(kind)
    y[:20] = n_classes - 1
    kept = y != weightless
    model = unpenalised(kind, class_weight={weightless: 0} if by_class else None)
    weights = None if by_class else kept * 1.0
    found = model.fit(X, y, weights).summary(
        X, y, weights, cov="HC1", weight_type=None if by_class else "frequency"
    )
    wanted = summarise(X[kept], y[kept], kind=kind, cov="HC1")
    pd.testing.assert_frame_equal(found.table, wanted.table, rtol=1e-6)
    assert (found.title, found.n_obs, found.separated) == (wanted.title, kept.sum(), [])
    assert "no weight" in found.notes[0]


@pytest.mark.parametrize("kind", ["binary", "softmax", "ordinal"])
def test_a_sole_class_has_no_terms(kind):
    X, y = draw(kind)
    summary = summarise(X, y, (y == 1) * 1.0, kind)
    assert (len(summary.table), summary.n_obs) == (0, np.sum(y == 1))
    assert "Only 1 has weight" in str(summary)
    assert "Only 1 has weight" in summary._repr_html_()


def test_an_ordinal_summary_follows_the_order():
    y = np.repeat(["low", "mid", "high"] * 2, [20, 10, 10, 10, 10, 20])
    summary = unpenalised("ordinal", order=["low", "mid", "high"]).fit(X_A, y).summary(X_A, y)
    assert "'low' < 'mid' < 'high'" in summary.title
    wanted = {"x0": np.log(3), "low|mid": 0, "mid|high": np.log(3)}
    assert summary.table.coef.to_dict() == pytest.approx(wanted, abs=1e-8)
