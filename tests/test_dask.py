"""Fits on Dask collections give the in-memory answer, on local threads and on a cluster."""

import collections
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from distributed import Client, LocalCluster, get_task_stream
from threadpoolctl import threadpool_info

import fastlogreg
from fastlogreg import LogisticRegression
from fastlogreg.benchmark.problem import Problem, solution_of
from fastlogreg.benchmark.synthetic import Synthetic
from fastlogreg.estimators.data import training_data
from fastlogreg.sources import dask as dask_source

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "error::sklearn.exceptions.ConvergenceWarning", "error:.*feature names"
    ),
]

UNEVEN = (0, 1, 2500, 0, 499, 3000, 0)


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as started:
        yield started


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        connected.wait_for_workers(2)
        yield connected


@pytest.fixture(params=["threads", "cluster"])
def anywhere(request):
    if request.param == "cluster":
        request.getfixturevalue("client")


def chunked(values, sizes=UNEVEN, known=True, load=lambda block: block):
    stops = np.cumsum(sizes)
    pieces = [values[stop - size : stop] for size, stop in zip(sizes, stops, strict=True)]
    name = f"load-{uuid.uuid4().hex}"
    across = (0,) * (values.ndim - 1)
    graph = {(name, at, *across): (load, piece) for at, piece in enumerate(pieces)}
    rows = tuple(sizes) if known else (np.nan,) * len(sizes)
    return da.Array(graph, name, (rows, *zip(values.shape[1:])), meta=values[:0])


def assert_optimal(model, X, y, weights=None, offset=None):
    """F, by the NumPy reference, is as low as that of a tight fit in memory."""
    tight = type(model)(**model.get_params() | {"tol": 1e-7})
    tight.fit(X, y, sample_weight=weights, **({} if offset is None else {"offset": offset}))
    assert model.converged_
    assert model.classes_.tolist() == tight.classes_.tolist()
    index = pd.Index(getattr(model, "order_", model.classes_)).get_indexer(np.asarray(y))
    weights = (np.ones(len(index)) if weights is None else weights) * (index >= 0)
    if getattr(model, "class_weight", None) == "balanced":
        totals = np.bincount(index, weights)
        weights = weights * (totals.mean() / totals)[index]
    task = "ordinal" if hasattr(model, "thresholds_") else "fit"
    kind = "ovr" if getattr(model, "multi_class", "") == "ovr" else "multinomial"
    X = X.to_numpy() if isinstance(X, pd.DataFrame) else X
    problem = Problem(X, index.clip(0), task, model.C, model.l1_ratio, kind, weights, offset)
    ours, best = (problem.objective(solution_of(fit))[0] for fit in (model, tight))
    assert ours - best <= min(1e-6 * best, 0.005)


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (2, {}),
        (2, {"l1_ratio": 1.0, "C": 0.02}),
        (2, {"class_weight": "balanced", "fit_intercept": False}),
        (4, {}),
        (4, {"multi_class": "ovr"}),
        (3, {"l1_ratio": 0.5, "C": 0.1}),
    ],
)
def test_every_model_on_rows_sorted_by_class(anywhere, classes, options):
    X, y = Synthetic(6000, 8, classes, raw=True)()
    order = np.argsort(y, kind="stable")
    X, y = X[order], y[order]
    model = LogisticRegression(**options).fit(chunked(X, known=False), chunked(y, known=False))
    assert_optimal(model, X, y)


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("others", ["same", "shifted", "other", "memory"])
def test_inputs_are_matched_by_position(client, known, others):
    X, y = Synthetic(6000, 5)()
    rng = np.random.default_rng(1)
    weights, offset = rng.exponential(size=6000), rng.normal(size=6000)
    weights[2501:3000] = 0  # a whole chunk
    sizes = {"same": UNEVEN, "shifted": UNEVEN[::-1], "other": (0, 4000, 1, 1999)}.get(others)
    given = [chunked(each, sizes, known) if sizes else each for each in (y, weights, offset)]
    lazy = chunked(X, known=known)
    model = LogisticRegression().fit(lazy, *given)
    assert_optimal(model, X, y, weights, offset)
    assert model.score(lazy, *given) == pytest.approx(model.score(X, y, weights, offset))
    expected = model.predict_proba(X, offset)
    np.testing.assert_allclose(model.predict_proba(lazy, given[2]).compute(), expected)


def test_chunks_along_columns_and_persisted_data(anywhere):
    X, y = Synthetic(6000, 7)()
    X = X.astype(np.float32)
    lazy, labels = dask.persist(da.from_array(X, (1000, 3)), da.from_array(y, 700))
    model = LogisticRegression().fit(lazy, labels)
    assert_optimal(model, X, y)
    predicted = model.predict(lazy)
    del lazy
    np.testing.assert_array_equal(predicted.compute(), model.predict(X))


def test_a_class_in_one_row_of_one_chunk_and_a_class_with_no_weight():
    X, y = Synthetic(60_000, 4, 3)()
    y = np.array(["a", "b", "c"], object)[y]
    y[41_234] = "rare"
    weights = (y != "a").astype(float)
    model = LogisticRegression().fit(da.from_array(X, (500, 4)), chunked(y, (60_000,)), weights)
    assert model.classes_.tolist() == ["a", "b", "c", "rare"]
    assert model.intercept_[0] == -np.inf
    model.classes_, model.coef_, model.intercept_ = (
        each[1:] for each in (model.classes_, model.coef_, model.intercept_)
    )
    X, y, weights = X[y != "a"], y[y != "a"], None
    assert_optimal(model, X, y, weights)


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_sparse_blocks_with_columns_that_the_sample_misses(l1_ratio):
    X, y = Synthetic(6000, 20_000, text=True)()
    model = LogisticRegression(C=10, l1_ratio=l1_ratio).fit(chunked(X), chunked(y))
    assert_optimal(model, X, y)
    np.testing.assert_allclose(
        model.decision_function(chunked(X)).compute(), model.decision_function(X)
    )


def test_frames(anywhere, tmp_path):
    X, y = Synthetic(6000, 4, 3, raw=True)()
    table = pd.DataFrame(X, columns=list("abcd")).assign(kind=np.array(["x", "y", "z"])[y])
    table["d"] = table["d"].astype(int)
    dd.from_pandas(table, npartitions=6).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    table = table[table.index // 1000 != 2]
    frame = frame.map_partitions(lambda part: part[part.index // 1000 != 2])  # an empty partition
    features, rows = frame[list("abcd")], table[list("abcd")]
    model = LogisticRegression().fit(features, frame["kind"])
    assert model.feature_names_in_.tolist() == list("abcd")
    assert_optimal(model, rows, table["kind"])
    for name in ("predict", "predict_proba", "predict_log_proba", "decision_function"):
        lazy = getattr(model, name)(features)
        assert lazy.numblocks[0] == frame.npartitions
        expected = getattr(model, name)(rows)
        assert lazy.dtype == expected.dtype
        assert lazy.compute().ravel().tolist() == pytest.approx(expected.ravel().tolist())
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[list("bacd")])


def test_y_as_a_column_warns_once():
    X, y = Synthetic(6000, 3)()
    for column in (chunked(y[:, None], known=False), dd.from_dask_array(chunked(y[:, None]))):
        with pytest.warns(UserWarning, match="column-vector") as caught:
            model = LogisticRegression().fit(chunked(X), column)
        assert len(caught) == 1
        assert_optimal(model, X, y)


def test_ordinal_keeps_the_order_of_a_categorical(anywhere):
    X, y = Synthetic(6000, 4, 3, ordered=True)()
    order = np.argsort(y, kind="stable")
    levels = pd.Categorical.from_codes(y[order], ["low", "mid", "high"], ordered=True)
    rows = pd.DataFrame(X[order], columns=list("abcd"))
    frame = dd.from_pandas(rows.assign(level=levels), npartitions=5)
    features, y = frame[list("abcd")], frame["level"].cat.as_unknown()
    for labels in (y, levels):
        model = fastlogreg.OrdinalLogisticRegression().fit(features, labels)
        assert model.order_.tolist() == ["low", "mid", "high"]
        assert_optimal(model, rows, levels)
    lazy = model.predict_proba(features)
    np.testing.assert_allclose(lazy.compute(), model.predict_proba(rows))
    assert model.predict(features).compute().tolist() == model.predict(rows).tolist()


@pytest.mark.parametrize(
    ("family", "classes", "cov"),
    [
        ("", 2, "model"),
        ("", 2, "HC3"),
        ("", 3, "HC1"),
        ("Ordinal", 3, "HC0"),
    ],
)
def test_summary(client, family, classes, cov):
    X, y = Synthetic(6000, 3, classes, raw=True, ordered=family == "Ordinal")()
    weights = np.random.default_rng(0).integers(0, 3, 6000)
    model = getattr(fastlogreg, f"{family}LogisticRegression")()
    model.set_params(**({} if family else {"C": np.inf}))
    rows = pd.DataFrame(X, columns=list("abc"))
    lazy = dd.from_pandas(rows, npartitions=3), chunked(y), chunked(weights)
    options = {"cov": cov, "weight_type": "frequency"}
    found = model.fit(*lazy).summary(*lazy, **options)
    expected = model.fit(rows, y, weights).summary(rows, y, weights, **options)
    pd.testing.assert_frame_equal(found.table, expected.table, rtol=1e-5)


def test_firth():
    X, y = Synthetic(6000, 3, raw=True)()
    found = fastlogreg.FirthLogisticRegression().fit(chunked(X), chunked(y))
    expected = fastlogreg.FirthLogisticRegression().fit(X, y)
    tables = found.summary(chunked(X), chunked(y)).table, expected.summary(X, y).table
    pd.testing.assert_frame_equal(*tables, rtol=1e-5)


@pytest.mark.parametrize("given", ["same", "shifted", "other", "memory", "series"])
def test_clustered_errors_match_statsmodels(anywhere, given):
    X, y = Synthetic(6000, 3)()
    codes = np.arange(6000) // 70 % 50  # clusters span chunks, and no chunk has them all
    names = np.char.add("clinic ", codes.astype(str))
    groups = {
        "same": chunked(codes, known=False),
        "shifted": chunked(names, UNEVEN[::-1], known=False),
        "other": chunked(codes, (0, 4000, 1, 1999)),
        "memory": names.tolist(),
        "series": dd.from_pandas(pd.Series(names), npartitions=4).astype("category"),
    }[given]
    theirs = sm.Logit(y, sm.add_constant(X, prepend=False)).fit(
        disp=False, cov_type="cluster", cov_kwds={"groups": codes}
    )
    model = LogisticRegression(C=np.inf).fit(X, y)
    for rows in [(chunked(X, known=False), chunked(y, known=False)), (X, y)]:
        found = model.summary(*rows, cov="cluster", groups=groups).table.std_err
        np.testing.assert_allclose(found * np.sqrt(5999 / 5996), theirs.bse, rtol=1e-6)


@pytest.mark.parametrize("family", ["", "Ordinal"])
def test_clustered_errors_with_weights_over_many_chunks(family):
    X, y = Synthetic(6000, 3, 3, raw=True, ordered=bool(family))()
    order = np.argsort(y, kind="stable")
    X, y, rng = X[order], y[order], np.random.default_rng(0)
    groups = rng.integers(0, 30, 6000)
    weights = rng.integers(0, 3, 6000) * (groups > 4)  # five clusters have no weight
    weights[300:450] = 0  # nor has a whole chunk
    model = getattr(fastlogreg, f"{family}LogisticRegression")(C=np.inf, class_weight="balanced")
    expected = model.fit(X, y, weights).summary(X, y, weights, cov="cluster", groups=groups)
    found = model.summary(da.from_array(X, (150, 3)), y, weights, cov="cluster", groups=groups)
    pd.testing.assert_frame_equal(found.table, expected.table, rtol=1e-6)


def test_unusable_groups_are_refused():
    X, y = Synthetic(6000, 3)()
    model, codes = LogisticRegression(C=np.inf).fit(X, y), np.arange(6000) // 50
    for groups, message in [
        (chunked(np.where(np.arange(6000) == 4321, np.nan, codes)), "missing value at row 4321"),
        ([*["a", "b"] * 2999, "c", np.nan], "missing value at row 5999"),
        (chunked(codes[1:], (5999,), known=False), "inconsistent"),
        (7, "inconsistent"),
        (chunked(X), "one column"),
        (chunked(0 * codes), "2 groups"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.summary(chunked(X), y, cov="cluster", groups=groups)


@pytest.mark.parametrize("width", [4, 120])
def test_separation_by_a_column_that_three_rows_have(width):
    X, y = Synthetic(6000, width)()
    X[:, 2] = 0
    X[np.flatnonzero(y)[-3:], 2] = 1
    with pytest.warns(fastlogreg.SeparationWarning, match="Column 2 separates"):
        model = LogisticRegression(C=np.inf).fit(chunked(X), chunked(y))
    assert not model.converged_


def counting(loads):
    def load(block):
        loads[block.ctypes.data] += 1
        return block

    return load


@pytest.mark.parametrize("kind", ["plain", "sorted", "rare column"])
def test_no_chunk_is_loaded_more_than_eight_times(monkeypatch, kind):
    # The sample is then as small a share of the rows as it is of twenty million.
    monkeypatch.setattr(dask_source, "_SAMPLE_ROWS", 20_000)
    X, y = Synthetic(1_000_000, 8, raw=True)()
    table = np.column_stack([X, y])
    if kind == "sorted":
        table = table[np.argsort(y, kind="stable")]
    if kind == "rare column":
        table[:, 0] = np.arange(len(y)) % 20_011 == 0
    loads = collections.Counter()
    lazy = chunked(table, (50_000,) * 20, load=counting(loads))
    model = LogisticRegression().fit(lazy[:, :-1], lazy[:, -1])
    assert len(loads) == 20
    assert set(loads.values()) == {model.n_passes_}
    assert model.n_passes_ <= 8
    assert_optimal(model, table[:, :-1], table[:, -1])


def test_a_frame_is_read_once_a_pass():
    X, y = Synthetic(6000, 3)()
    loads = collections.Counter()
    lazy = chunked(np.column_stack([X, y]), (2000,) * 3, load=counting(loads))
    frame = dd.from_dask_array(lazy, list("abcy"))
    model = LogisticRegression(C=np.inf).fit(frame[list("abc")], frame["y"])
    assert list(loads.values()) == [model.n_passes_] * 3


def test_the_sample_is_bounded(monkeypatch):
    monkeypatch.setattr(dask_source, "_MOST_VALUES", 4000)
    X, y = Synthetic(100_000, 4)()
    source = training_data(da.from_array(X, (5000, 4)), y).source
    sample = source.sample(source.n_rows)
    assert 900 < sample.n_rows < 1100
    np.testing.assert_allclose(np.bincount(*sample.response[:2]), np.bincount(y))


def test_predictions_load_nothing_until_computed():
    X, y = Synthetic(6000, 3)()
    loads = collections.Counter()
    model, lazy = LogisticRegression().fit(X, y), chunked(X, load=counting(loads))
    assert model.predict_proba(lazy).shape == (6000, 2)
    model.fit(pd.DataFrame(X, columns=list("abc")), y)
    assert model.predict(dd.from_dask_array(lazy, list("abc"))).ndim == 1
    assert not loads


def test_the_scheduler_does_not_change_a_bit(client):
    X, y = Synthetic(6000, 6, 3)()
    lazy = da.from_array(X, (150, 6))
    on_cluster = LogisticRegression().fit(lazy, y)
    with dask.config.set(scheduler="synchronous"):
        np.testing.assert_array_equal(LogisticRegression().fit(lazy, y).coef_, on_cluster.coef_)


def test_each_task_takes_one_thread(client):
    def threads(part):
        blas = [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]
        return [(os.getpid(), part.threads, *blas)]

    X, y = Synthetic(6000, 3)()
    source = training_data(chunked(X), y).source
    found = source.gather(threads, merge=lambda one, other: one + other)
    assert len(found) == 4
    assert all(pid != os.getpid() and set(counts) == {1} for pid, *counts in found)


def test_chunks_that_workers_hold_share_tasks_and_need_no_pass_to_prove_overlap(client):
    X, y = Synthetic(60_000, 8)()
    held = dask.persist(chunked(X, (5_000,) * 12), chunked(y, (5_000,) * 12))
    with get_task_stream() as stream:
        model = LogisticRegression(C=np.inf).fit(*held)
    passes = [task for task in stream.data if "fastlogreg_pass" in str(task["key"])]
    assert_optimal(model, X, y)
    assert 0 < len(passes) <= 2 * (model.n_passes_ - 1)


def test_a_weight_that_is_a_dask_scalar():
    X, y = Synthetic(6000, 3)()
    model = LogisticRegression().fit(chunked(X), y, da.ones(3).sum())
    assert_optimal(model, X, y, np.full(6000, 3.0))


def test_a_killed_worker_costs_time_not_the_answer(client, tmp_path):
    X, y = Synthetic(6000, 6)()
    folder, tester = str(tmp_path), os.getpid()

    def load(block):
        """The worker that loads the first chunk for the third time dies on the spot."""
        if block[0, 0] == X[0, 0] and os.getpid() != tester:
            Path(folder, uuid.uuid4().hex).touch()
            if len(os.listdir(folder)) == 3:
                os.kill(os.getpid(), signal.SIGKILL)
        return block

    calm = LogisticRegression().fit(chunked(X, (500,) * 12), y)
    before = set(client.run(os.getpid).values())
    model = LogisticRegression().fit(chunked(X, (500,) * 12, load=load), y)
    client.wait_for_workers(2)
    assert len(before - set(client.run(os.getpid).values())) == 1
    np.testing.assert_array_equal(model.coef_, calm.coef_)


@pytest.mark.parametrize(
    ("spoilt", "value", "message"),
    [
        ("X", np.nan, "X contains NaN at row 4321, column 0"),
        ("X", np.inf, "X contains infinity at row 4321, column 0"),
        ("y", np.nan, "missing label at row 4321 "),
        ("sample_weight", -4.0, r"negative value \(-4.0 at row 4321\)"),
        ("offset", np.nan, "offset has nan at row 4321"),
    ],
)
def test_errors_say_where(client, spoilt, value, message):
    X, y = Synthetic(6000, 3)()
    given = {"X": X, "y": y * 1.0, "sample_weight": np.ones(6000), "offset": np.zeros(6000)}
    given[spoilt][4321] = value
    model = LogisticRegression()
    with pytest.raises(ValueError, match=message):
        model.fit(**{name: chunked(each, known=False) for name, each in given.items()})
    assert not hasattr(model, "coef_")


def test_errors_in_predictions_say_where():
    X, y = Synthetic(6000, 3)()
    model = LogisticRegression().fit(X, y)
    X[4321, 1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 4321, column 1"):
        model.predict(chunked(X)).compute()
    with pytest.raises(ValueError, match="NaN at row 1321 of chunk 5, column 1"):
        model.predict(chunked(X, known=False)).compute()
    with pytest.raises(ValueError, match="X has 2 features"):
        model.predict(chunked(X[:, :2]))


def test_refusals():
    X, y = Synthetic(6000, 3)()
    rng = np.random.default_rng(0)
    shrinking = chunked(
        np.column_stack([X, y]), known=False, load=lambda rows: rows[rng.random(len(rows)) < 0.9]
    )
    for model, arguments, message in [
        (LogisticRegression(), (chunked(X), y[1:]), "inconsistent"),
        (LogisticRegression(), (chunked(X, known=False), chunked(y[1:], (5999,))), "inconsistent"),
        (LogisticRegression(), (chunked(X), None), "y is None"),
        (LogisticRegression(), (chunked(X), chunked(0 * y)), "only one class"),
        (LogisticRegression(), (chunked(X), chunked(X[:, 0])), "continuous"),
        (LogisticRegression(), (chunked(X[:0], (0, 0)), y[:0]), "no rows"),
        (LogisticRegression(), (chunked(y), y), "rows and columns"),
        (LogisticRegression(), (shrinking[:, :-1], shrinking[:, -1]), "changed between two reads"),
        (LogisticRegression(solver="gd"), (chunked(X), y), "in memory"),
        (fastlogreg.LogisticRegressionCV(), (chunked(X), y), "in memory"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)


def test_a_fit_in_memory_does_not_import_dask():
    code = (
        "import sys, numpy, fastlogreg; X = numpy.eye(4);"
        "fastlogreg.LogisticRegression().fit(X, [0, 1, 0, 1]).predict(X);"
        "sys.exit('dask' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("reorder", ["shuffle", "set_index", "merge"])
def test_rows_that_a_shuffle_reorders_are_never_mismatched(anywhere, draw, reorder):
    X, y = draw(2000, 1)
    frame = pd.DataFrame({"x": X[:, 0], "y": y, "k": np.arange(2000) * 7 % 50})
    table, keys = dd.from_pandas(frame, 4), dd.from_pandas(pd.DataFrame({"k": range(50)}), 4)
    if reorder == "merge":
        table = table.merge(keys, on="k", broadcast=False)
    else:
        table = getattr(table, reorder)("k")
    expected = LogisticRegression().fit(X, y).coef_
    model = LogisticRegression(tol=1e-8).fit(table[["x"]], table.y)
    np.testing.assert_allclose(model.coef_, expected, 1e-5)
    for mismatched in [
        lambda: model.fit(table[["x"]], table.y.compute()),
        lambda: model.fit(table[["x"]].to_dask_array(), table.y.to_dask_array()),
        lambda: model.fit(table[["x"]].persist(), table.y),
        lambda: model.score(table[["x"]], table.y, np.arange(2000)),
        lambda: model.predict(table[["x"]]),
    ]:
        with pytest.raises(ValueError, match=r"persist\(\)"):
            mismatched()
    table = table.persist()
    np.testing.assert_allclose(model.fit(table[["x"]], table.y.compute()).coef_, expected, 1e-5)


def test_a_rechunked_array_keeps_its_order(client, draw):
    X, y = draw(2000, 4)
    by_rows = da.from_array(X, (-1, 1)).rechunk((500, -1), method="p2p")
    assert_optimal(LogisticRegression().fit(by_rows, y), X, y)


def test_masked_values_are_missing_however_the_chunks_are_cut(draw):
    X, y = draw(100, 2)
    masked = np.ma.array(y, mask=np.arange(100) == 70)
    for labels in (masked, da.from_array(masked, 30, asarray=False)):
        with pytest.raises(ValueError, match="row 70"):
            LogisticRegression().fit(da.from_array(X, (50, 2)), labels)
    with pytest.raises(ValueError, match="row 70"):
        LogisticRegression().fit(da.ma.masked_equal(da.from_array(X, (50, 1)), X[70, 1]), y)
