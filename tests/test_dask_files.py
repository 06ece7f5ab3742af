"""`train` and `predict` on a folder or glob give what they give on the same rows in one file."""

import io
import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from distributed import LocalCluster

from fastlogreg.cli import main
from fastlogreg.workflow import partition_reader
from fastlogreg.workflow.splitting import Split
from fastlogreg.workflow.training import train

pytestmark = pytest.mark.slow


def run(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def trained(*arguments):
    return json.loads(run("train", *arguments, "--json").stdout)


@pytest.fixture(scope="module")
def table():
    """Sorted by label. One row alone has a gap, one a rare town, and one a flag."""
    rng, n = np.random.default_rng(0), 3000
    age, town = rng.normal(40, 12, n).round(1), rng.choice(["Ayr", "Bath", "Cork"], n)
    score = (age - 40) / 10 + (town == "Bath") + rng.logistic(size=n)
    frame = pd.DataFrame({"age": age, "town": town, "flag": 0.0, "w": rng.integers(0, 4, n)})
    frame["level"] = np.array(["low", "mid", "high"])[np.digitize(score, [-1, 1])]
    frame["label"] = np.where(score + rng.logistic(size=n) > 0.5, "yes", "no")
    frame = frame.sort_values("label", kind="stable", ignore_index=True)
    frame.loc[[700, 1500, 2900], "w"] = 1
    frame.loc[700, "age"], frame.loc[1500, "town"], frame.loc[2900, "flag"] = np.nan, "Deal", 1
    frame.loc[2950:, "town"] = frame.loc[2950:, "town"].str.upper()
    frame.insert(0, "row", np.arange(n) + 5)
    return frame


def written(frame, folder, kind="csv"):
    """Uneven files, one of them empty, whose names sort rightly only as numbers."""
    folder.mkdir()
    (folder / "_SUCCESS").touch()
    edges = [0, 600, 600, 1900, 2950, len(frame)]
    for name, start, stop in zip((1, 2, 9, 10, 11), edges, edges[1:], strict=False):
        getattr(frame[start:stop], f"to_{kind}")(folder / f"part-{name}.{kind}", index=False)
    return folder


@pytest.fixture
def folder(table, tmp_path):
    return written(table, tmp_path / "parts")


@pytest.fixture
def whole(table, tmp_path):
    table.to_csv(tmp_path / "whole.csv", index=False)
    return tmp_path / "whole.csv"


def assert_same(found, expected):
    assert found["classes"] == expected["classes"]
    assert found["cost"]["last"] == pytest.approx(expected["cost"]["last"], rel=1e-6)
    names = [pd.DataFrame(each["coefficients"]).index.tolist() for each in (found, expected)]
    assert names[0] == names[1]
    for side in ("train", "test"):
        assert (found[side] or {}).keys() == (expected[side] or {}).keys()
        for name, value in (expected[side] or {}).items():
            np.testing.assert_allclose(found[side][name], value, rtol=1e-3, err_msg=name)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("csv", "--drop level,w"),
        ("parquet", "--drop level --weight w --positive no --threshold 0.4 --degree 2"),
        ("parquet", "--target level --drop w --class-weight balanced --penalty l1"),
        ("csv", "--target level --ordinal low,mid,high -C 1"),
    ],
)
def test_a_folder_gives_the_model_of_one_file(table, tmp_path, kind, options):
    getattr(table, f"to_{kind}")(whole := tmp_path / f"whole.{kind}", index=False)
    folder, options = written(table, tmp_path / "parts", kind), options.split()
    found = trained(folder, "--test-size", 0, *options)
    assert_same(found, trained(whole, "--test-size", 0, *options))
    assert any("'row': left out" in text for text in found["notices"])


def test_test_files(table, folder, tmp_path):
    table[:2950].to_csv(tmp_path / "train.csv", index=False)
    table[::7].to_csv(tmp_path / "test.csv", index=False)
    (folder / "part-11.csv").unlink()
    options = "--test", tmp_path / "test.csv", "--drop", "level"
    assert_same(trained(folder / "*.csv", *options), trained(tmp_path / "train.csv", *options))


def test_a_small_sample_still_finds_every_category_gap_and_column(monkeypatch, folder, whole):
    exact = train(whole, test_size=0)
    monkeypatch.setattr(partition_reader, "SAMPLE_ROWS", 300)
    found = train(folder, test_size=0)
    assert found.model.recipe.preprocessor.names == exact.model.recipe.preprocessor.names
    assert {"town=Deal", "age missing", "flag"} < set(found.model.recipe.preprocessor.names)
    assert len(found.shown) < 400
    # Every figure but the ROC AUC is still that of all the rows.
    scored = found.model.evaluate(whole)
    assert found.train.pop("roc_auc") == pytest.approx(scored.pop("roc_auc"), abs=0.06)
    assert found.train.pop("confusion_matrix") == scored.pop("confusion_matrix")
    assert found.train == pytest.approx(scored)


def test_held_out_rows_teach_the_model_nothing(table, tmp_path):
    table = table.assign(key=np.random.default_rng(1).random(len(table)))
    table = table[["key", "age", "town", "label"]]
    first = train(written(table, tmp_path / "first", "parquet"))
    held = table["key"].isin(first.shown.features["key"])
    assert held.groupby(table["label"]).mean().to_numpy() == pytest.approx(0.3, abs=0.003)
    assert (first.train["rows"], first.test["rows"]) == ((~held).sum(), held.sum())
    table.loc[held, ["age", "town"]] = 1e6, "Nowhere"
    second = train(written(table, tmp_path / "second", "parquet"))
    assert second.model.recipe == first.model.recipe
    np.testing.assert_array_equal(second.model.estimator.coef_, first.model.estimator.coef_)


def test_a_file_of_no_bytes_is_skipped(folder, whole):
    (folder / "part-3.csv").touch()
    found = trained(folder, "--test-size", 0)
    assert found["notices"].count("Skipped 'part-3.csv': empty.") == 1
    assert_same(found, trained(whole, "--test-size", 0))


def test_predictions_named_as_parquet_come_with_a_notice(folder, tmp_path):
    trained(folder, "--model", model := tmp_path / "model.json")
    assert "plain CSV" in run("predict", model, folder, "-o", tmp_path / "out.parquet").stderr
    assert len(pd.read_csv(tmp_path / "out.parquet")) == 3000


def test_folders_named_for_a_column(table, whole, tmp_path):
    frame = dd.from_pandas(table[["age", "flag", "label"]], npartitions=2)
    frame.to_parquet(tmp_path / "hive", partition_on="label")
    options = "--target", "label", "--test-size", 0
    expected = trained(whole, *options, "--drop", "town,w,level")
    assert_same(trained(tmp_path / "hive", *options), expected)


def test_train_and_predict_on_a_cluster(folder, whole, tmp_path):
    model, page = tmp_path / "model.json", tmp_path / "report.html"
    local = trained(folder)
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        scheduler, done = ("--scheduler", cluster.scheduler_address), cluster.scheduler
        found = trained(folder, *scheduler, "--model", model, "--report", page)
        assert found | {"notices": found["notices"][:-2]} == local
        after_training = done.n_tasks
        remote = run("predict", model, folder, "--keep", "row", *scheduler)
        assert done.n_tasks >= after_training + 5 > 25
    assert page.exists()
    assert "Predicting" in remote.stderr
    expected = pd.read_csv(io.StringIO(run("predict", model, whole, "--keep", "row").stdout))
    for result in (remote, run("predict", model, folder / "part-*", "--keep", "row")):
        pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(result.stdout)), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--cv 3", "--cv needs one file"),
        ("--firth", "--firth needs one file"),
        ("--solver gd", "--solver gd needs one file"),
        ("--test {}/part-1.csv", "among both the training and the test files"),
        ("--model {}/part-1.csv", "already an input"),
        ("--test {}/*.parquet", "There is no Parquet or CSV file"),
    ],
)
def test_refusals(folder, options, message):
    options = [option.format(folder) for option in options.split()]
    assert message in run("train", folder, *options, code=1).stderr


@pytest.mark.parametrize("sample_rows", [50, 200_000])
def test_errors_name_the_file(monkeypatch, table, tmp_path, sample_rows):
    monkeypatch.setattr(partition_reader, "SAMPLE_ROWS", sample_rows)
    spoilt = table.astype({"age": object})
    spoilt.loc[1000, "age"] = "4o"
    folder = written(spoilt, tmp_path / "parts")
    message = run("train", folder, code=1).stderr
    assert all(part in message for part in ("part-9.csv", "row 402", "'age'", "'4o'"))
    table[:50].drop(columns="town").to_csv(folder / "part-9.csv", index=False)
    assert "part-9.csv has 'town'" in run("train", folder, code=1).stderr


@pytest.mark.parametrize("options", ["--drop level,w --cv 2", "--drop level --weight w --seed 3"])
def test_one_file_is_a_folder_of_one(monkeypatch, whole, options):
    monkeypatch.setattr("fastlogreg.workflow.partitions.find_spec", lambda name: None)  # no Dask
    assert trained(whole.parent, *options.split()) == trained(whole, *options.split())


def test_a_file_is_split_alike_alone_and_first_in_a_folder(table, tmp_path):
    table = table.assign(key=np.random.default_rng(1).random(len(table)))[["key", "age", "label"]]
    table[::2].to_csv(tmp_path / "0.csv", index=False)
    table[1::2].to_csv(tmp_path / "1.csv", index=False)
    alone, both = (train(each).shown.features["key"] for each in (tmp_path / "0.csv", tmp_path))
    assert alone.tolist() == both[: len(alone)].tolist()


def test_tiny_files_hold_out_their_share_between_them():
    held = [Split(0.3, 0).held_rows(np.array([0, 0, 1, 1]), place) for place in range(200)]
    assert np.mean(held) == pytest.approx(0.3, abs=0.02)
