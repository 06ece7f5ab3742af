"""The commands, from a file to what they print."""

import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import click
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fastlogreg
from fastlogreg.cli import main
from fastlogreg.files import delimited, reading, sheets
from fastlogreg.tables.features import Preprocessor
from fastlogreg.workflow import training

WINE = Path(__file__).parents[1] / "data" / "wine.csv"
SALES = Path(__file__).parent / "fixtures" / "sales.csv"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SALES, "sales.csv")


def run(*args, code=0, input=None):
    result = CliRunner().invoke(main, list(map(str, args)), input, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def facts(*args, **more):
    return json.loads(run(*args, "--json", **more).stdout)


def predictions(*args, **more):
    return pd.read_csv(io.StringIO(run("predict", *args, **more).stdout))


def counts_file(counts, labels=("no", "yes")):
    """One feature, 0 or 1, with so many rows of each class at each."""
    rows = [
        (x, label, n) for x, row in enumerate(counts) for label, n in zip(labels, row, strict=True)
    ]
    folded = pd.DataFrame(rows, columns=["x", "y", "n"])
    folded.to_csv("folded.csv", index=False)
    folded.loc[folded.index.repeat(folded.n), ["x", "y"]].to_csv("counts.csv", index=False)
    return "counts.csv"


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from fastlogreg.cli import main; main(['--help'], standalone_mode=False);"
        "sys.exit(', '.join({'numpy', 'pandas', 'numba', 'sklearn'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("command", main.commands)
def test_each_help_has_an_example(command):
    assert f"fastlogreg {command}" in run(command, "--help").stdout


def test_the_classic_recipe_on_wine():
    recipe = ("train", WINE, "--multi-class", "ovr", "--solver", "gd")
    found = facts(*recipe)
    assert (found["train"]["rows"], found["test"]["rows"]) == (124, 54)
    assert found["train"]["accuracy"] >= 0.99
    assert found["test"]["accuracy"] >= 0.96
    assert found["cost"]["last"] < found["cost"]["first"]
    assert found["gradient"]["last"] < found["gradient"]["first"]
    printed = run(*recipe)
    assert "Warning" not in printed.stderr
    for expected in ("Learning rate", "gradient", "baseline", "Confusion matrix", "proline"):
        assert expected in printed.stdout


def test_coefficients_are_in_the_columns_own_units_and_weights_are_repeats():
    counts_file([(36, 4), (24, 16)])
    everything = ("--target", "y", "--test-size", 0)
    found = facts("train", "counts.csv", *everything, "--penalty", "none")
    assert found["coefficients"] == {"yes": {"x": pytest.approx(np.log(6))}}
    assert found["intercept"] == {"yes": pytest.approx(-np.log(9))}
    repeated = facts("train", "counts.csv", *everything)
    weighted = facts("train", "folded.csv", *everything, "--weight", "n")
    assert weighted["coefficients"]["yes"] == pytest.approx(repeated["coefficients"]["yes"])
    assert weighted["train"]["log_loss"] == pytest.approx(repeated["train"]["log_loss"])


@pytest.mark.parametrize("weights", ["balanced", "yes=3,no=1"])
def test_class_weights_go_by_label(weights):
    file = counts_file([(36, 4), (24, 16)])
    found = facts("train", file, "--test-size", 0, "-C", "inf", "--class-weight", weights)
    assert found["intercept"]["yes"] == pytest.approx(-np.log(3))


def test_the_threshold_and_the_recall_refer_to_the_positive_class():
    file = counts_file([(36, 4), (24, 16)])
    options = ("--test-size", 0, "--positive", "NO", "--threshold", 0.8, "--model", "m.json")
    found = facts("train", file, *options)
    assert (found["positive"], found["train"]["recall"]) == ("no", 0.6)
    table = predictions("m.json", file)
    assert ((table.probability_no > 0.8) == (table.prediction == "no")).all()
    assert facts("evaluate", "m.json", file, "--positive", "yes")["recall"] == 0.8


def test_ordinal_follows_the_given_order():
    file = counts_file([(20, 10, 10), (10, 10, 20)], ["low", "mid", "high"])
    found = facts("train", file, "--ordinal", "low,mid,high", "--test-size", 0, "--model", "m.json")
    assert found["coefficients"]["higher"]["x"] == pytest.approx(np.log(3))
    assert found["thresholds"] == pytest.approx({"low|mid": 0, "mid|high": np.log(3)}, abs=1e-6)
    assert predictions("m.json", file).iloc[0].tolist() == pytest.approx(["low", 0.5, 0.25, 0.25])
    assert "low,mid,high" in run("train", file, "--ordinal", "numeric", code=1).stderr


def test_separation_is_named_and_firth_mends_it():
    file = counts_file([(10, 10), (0, 10)])
    assert "'x'" in run("train", file, "--test-size", 0, "--penalty", "none").stderr
    found = facts("train", file, "--test-size", 0, "--firth")
    assert found["coefficients"]["yes"]["x"] == pytest.approx(np.log(21))


def test_l1_gives_exact_zeros():
    found = facts("train", "sales.csv", "--penalty", "l1", "-C", 0.2)
    assert 0.0 in found["coefficients"]["yes"].values()


def test_cross_validation_learns_the_preprocessing_inside_each_fold(monkeypatch):
    seen = []

    class Watched(Preprocessor):
        @classmethod
        def fit(cls, data, **options):
            seen.append(len(data))
            return Preprocessor.fit(data, **options)

    monkeypatch.setattr(training, "Preprocessor", Watched)
    found = facts("train", "sales.csv", "--cv", 3)
    assert seen == [42, 28, 28, 28]
    assert found["C"] == min(found["cv"], key=lambda tried: tried["log_loss"])["C"]
    assert facts("train", "sales.csv", "-C", found["C"])["coefficients"] == found["coefficients"]


def test_a_degree_bends_the_boundary_and_the_report_shows_it():
    points = np.random.default_rng(0).normal(size=(300, 2))
    ring = np.where(np.hypot(*points.T) > 1.2, "<b>out</b>", "[red]in\x1b[2J")
    pd.DataFrame({"a": points[:, 0], "b": points[:, 1], "y": ring}).to_csv("ring.csv", index=False)
    assert facts("train", "ring.csv", "--degree", 2)["test"]["accuracy"] > 0.9
    printed = run("train", "ring.csv", "--degree", 2, "--cv", 2, "--report", "page.html").stdout
    assert "[red]in\\x1b[2J" in printed
    page = Path("page.html").read_text("utf-8")
    assert "boundary" in page.lower()
    assert "<b>out" not in page


def test_predict_matches_by_name_and_reports_a_new_category():
    trained = run("train", "sales.csv", "--text", "note", "--model", "m.json")
    assert "trained on 42 rows" in trained.stderr
    expected = predictions("m.json", "sales.csv", "--keep", "id")
    assert list(expected) == ["id", "prediction", "probability_no", "probability_yes"]
    other = pd.read_csv("sales.csv").iloc[:, -2::-1].assign(extra="?")
    other.loc[0, "city"] = "Paris"
    text = other.rename(columns=str.upper).to_csv(index=False, sep=";", decimal=",")
    result = run("predict", "m.json", "-", input=text)
    assert "'Paris' did not occur in training" in result.stderr
    found = pd.read_csv(io.StringIO(result.stdout))
    pd.testing.assert_frame_equal(found[1:], expected.iloc[1:, 1:])
    from_python = fastlogreg.load("m.json").predict(pd.read_csv("sales.csv"))
    np.testing.assert_allclose(from_python.probability_yes, expected.probability_yes)


def test_predict_takes_the_types_from_the_model():
    rows = [f"{13 + at}/01/2024,{'007' if at % 3 else 'A1'},{at % 2}" for at in range(12)]
    Path("train.csv").write_text("\n".join(["when,code,y", *rows]))
    run("train", "train.csv", "--categorical", "code", "--test-size", 0, "--model", "m.json")
    day_first = run("predict", "m.json", "-", "--keep", "code", input="when,code\n01/02/2024,007\n")
    iso = run("predict", "m.json", "-", "--keep", "code", input="when,code\n2024-02-01,007\n")
    assert day_first.stdout == iso.stdout
    assert (iso.stdout.splitlines()[1][:4], iso.stderr) == ("007,", "")


@pytest.mark.parametrize("writer", ["to_csv", "to_parquet"])
def test_predict_streams_with_the_same_result(monkeypatch, writer):
    run("train", "sales.csv", "--model", "m.json")
    getattr(pd.read_csv("sales.csv"), writer)("rows", index=False)
    expected = predictions("m.json", "sales.csv", "--keep", "id")
    monkeypatch.setattr(delimited, "HEAD_BYTES", 512)
    monkeypatch.setattr(sheets, "BATCH_BYTES", 512)
    monkeypatch.setattr(reading, "BATCH_ROWS", 7)
    assert len(list(fastlogreg.load("m.json").predict_batches("rows"))) > 3
    run("predict", "m.json", "rows", "--keep", "id", "-o", "out.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected)


def test_evaluate_repeats_the_test_of_train():
    pd.read_csv("sales.csv")[:25].to_csv("test.csv", index=False)
    found = facts("train", "sales.csv", "--test", "test.csv", "--model", "m.json")
    assert (found["train"]["rows"], found["test"]["rows"]) == (60, 25)
    assert found["test"].items() <= facts("evaluate", "m.json", "test.csv").items()


def test_libsvm_labels_are_written_unchanged():
    Path("a.svm").write_text("+1 1:1 5:2\n-1 2:1\n" * 10)
    assert facts("train", "a.svm", "--model", "m.json")["test"]["accuracy"] == 1
    result = run("predict", "m.json", "-", input="0 2:1 9:4\n0 1:1 5:2\n")
    assert [line.split(",")[0] for line in result.stdout.split()] == ["prediction", "-1", "+1"]
    assert "'9'" in result.stderr


def test_columns_without_names_cannot_shift_unnoticed():
    table = pd.read_csv("sales.csv")[["sold", "age", "price", "id"]]
    table.to_csv("bare.csv", index=False, header=False)
    run("train", "bare.csv", "--target", 1, "--model", "m.json")
    shifted = table.iloc[:, 1:].to_csv(index=False, header=False)
    assert "by their places" in run("predict", "m.json", "-", input=shifted, code=1).stderr


def test_summary_agrees_with_statsmodels_and_drops_incomplete_rows():
    from statsmodels.formula.api import logit

    table = pd.read_csv("sales.csv")
    formula = "y ~ age + price + C(city, Treatment('Rome'))"
    expected = logit(formula, table.assign(y=(table.sold == "yes") * 1)).fit(disp=0)
    found = facts("summary", "sales.csv", "--drop", "when,note", "--reference", "city=rome")
    assert any("2 incomplete rows" in notice for notice in found["notices"])
    terms = ["intercept", "city=Oslo", "city=Zürich", "age", "price"]
    printed = pd.DataFrame(found["table"]).set_index("term").loc[terms]
    np.testing.assert_allclose(printed.coef, expected.params, rtol=1e-6)
    np.testing.assert_allclose(printed.std_err, expected.bse, rtol=1e-6)
    assert found["aic"] == pytest.approx(expected.aic)
    summary = fastlogreg.summarize(table, "sold", drop=["when", "note"], reference={"city": "Rome"})
    np.testing.assert_allclose(summary.table.loc[terms].coef, printed.coef)
    assert "city=Oslo" in run("summary", "sales.csv", "--reference", "city=Rome").stdout


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("train sales.csv --target sale", "'sale' is not a column"),
        ("train sales.csv --target price", "continuous"),
        ("train sales.csv --degree 200", "memory"),
        ("train sales.csv --positive maybe", "'no', 'yes'"),
        ("train sales.csv --model ./sales.csv", "already an input"),
        ("train sales.csv --model nowhere/m.json", "folder"),
        ("train sales.csv --weight age", "row 5, column 'age'"),
        ("train sales.csv --target city --threshold 0.3", "two unordered classes"),
        ("train sales.csv --test-size 0.001", "--test-size"),
        ("train sales.csv --firth -C 2", "does not apply"),
        ("train sales.csv --drop sold --target sold", "both"),
        ("predict sales.csv sales.csv", "not a fastlogreg model"),
        ("summary sales.csv --reference city=Paris", "'Paris' is not among"),
    ],
)
def test_a_mistake_gets_one_message(args, message):
    result = run(*args.split(), code=1)
    assert result.stdout == ""
    assert result.stderr.splitlines()[-1].startswith("Error: ")
    assert message in result.stderr.splitlines()[-1]
    assert Path("sales.csv").read_bytes() == SALES.read_bytes()


def test_the_commands_need_no_extra():
    script = (
        "import sys; sys.modules.update(matplotlib=None, dask=None, distributed=None)\n"
        "from fastlogreg.cli import main\n"
        "for line in ('train sales.csv --model m.json', 'predict m.json sales.csv',\n"
        "             'evaluate m.json sales.csv', 'summary sales.csv'):\n"
        "    main(line.split(), standalone_mode=False)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("line", "code", "advice"),
    [
        ("train --max-iter 1", 0, "Raise --max-iter."),
        ("train --solver gd --max-iter 2", 0, "Raise --max-iter, or use --solver auto."),
        ("train --solver gd --learning-rate 1e4", 1, "at --learning-rate 10000"),
        ("train --solver cg --penalty l1", 1, "--solver cg takes"),
        ("train --solver other", 2, "'--solver'"),
        ("train --firth", 1, "--firth needs two classes, and there are 3."),
        ("train --model -", 1, "needs a file name"),
        ("summary", 0, "For two classes, use --firth."),
        ("summary --cov cluster", 1, "--cov cluster and --groups go together"),
    ],
)
def test_advice_names_options(line, code, advice):
    assert advice in run(*line.split(), WINE, code=code).output


@pytest.fixture
def drawn(monkeypatch):
    """The axes of each picture of the report, by title."""
    figure, axes = pytest.importorskip("matplotlib.figure"), {}

    def draw(picture):
        ax = figure.Figure().add_subplot()
        picture(ax=ax)
        axes[ax.get_title()] = ax
        return ""

    monkeypatch.setattr("fastlogreg.workflow.report._image", draw)
    return axes


def test_the_report_weighs_rows_as_the_metrics_do(drawn):
    counts_file([[30, 10], [5, 20]])
    found = facts("train", "folded.csv", "--weight=n", "--test-size=0", "--report=r.html")["train"]
    assert drawn["Confusion matrix"].images[0].get_array().tolist() == found["confusion_matrix"]
    assert f"{found['roc_auc']:.3f}" in drawn["ROC"].get_legend().get_texts()[0].get_text()
    assert drawn["Calibration"].lines[1].get_ydata() == pytest.approx([10 / 40, 20 / 25])


def test_a_dash_is_standard_input_even_beside_a_file_of_that_name():
    shutil.copy(WINE, "-")
    assert facts("train", "-", input=SALES.read_bytes())["target"] == "sold"


def test_testing_on_the_training_file_is_pointed_out():
    assert "names the training file" in run("train", "sales.csv", "--test", "./sales.csv").stderr


def test_evaluate_takes_the_targets_number():
    run("train", WINE, "--model", "m.json")
    assert facts("evaluate", "m.json", WINE, "--target", 14)["rows"] == 178


def test_features_of_the_same_name_keep_their_own_weights():
    table = {"a": [1, None, 3, 2, None, 5], "a missing": [2, 1, 1, 4, 3, 1], "y": [0, 1] * 3}
    found = training.train(pd.DataFrame(table), test_size=0).as_dict()["coefficients"]["1"]
    assert list(found) == ["a", "a missing", "a missing (2)"]


def test_intervals_are_categories():
    table = pd.DataFrame({"x": pd.cut(np.arange(12), [-1, 5, 11]), "y": [0, 1, 1] * 4})
    assert list(fastlogreg.summarize(table).table.index) == ["x=(5, 11]", "intercept"]


@pytest.mark.parametrize("text", ["a,b,c\n-,-,red\n1,2,blue\n3,4,blue\n", "a\nfree\nok\nTotal\n"])
def test_rows_of_data_are_not_taken_for_units_or_totals(text):
    Path("t.csv").write_text(text)
    assert len(reading.read_table("t.csv", reading.Reading()).rows) == 3


def test_a_quote_that_swallows_rows_is_pointed_out(caplog):
    Path("t.csv").write_text('y,text\n1,fine\n0,"open\n1,lost\n0,shut"\n1,fine\n')
    reading.read_table("t.csv", reading.Reading())
    assert "Row 3, column 'text'" in caplog.text


def test_a_summary_holds_and_prints_what_was_left_out():
    summary = fastlogreg.summarize(pd.read_csv("sales.csv"), "sold", drop=["when", "note"])
    assert any("2 incomplete rows" in notice for notice in summary.notices)
    assert "2 incomplete rows" in str(summary)
    assert "2 incomplete rows" in summary._repr_html_()
    assert "2 incomplete rows" in run("summary", "sales.csv", "--drop", "when,note").stdout


def test_a_glob_stays_one_argument_on_windows(monkeypatch):
    from fastlogreg.cli import __main__ as program

    monkeypatch.setattr(click.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(program, "gc", Mock())
    monkeypatch.setattr(sys, "argv", ["fastlogreg", "train", "*.csv"])
    monkeypatch.setattr(main.commands["train"], "callback", command := Mock())
    shutil.copy(SALES, "more.csv")
    with pytest.raises(SystemExit, match="0"):
        program.run()
    assert command.call_args.kwargs["file"] == "*.csv"


@pytest.mark.parametrize(
    ("options", "argument", "line", "option"),
    [
        ({"test_size": 0.001}, "`test_size`", "--test-size 0.001", "Change --test-size"),
        ({"cv": 50}, "`cv=50`", "--cv 50", "--cv 50 needs"),
    ],
)
def test_an_error_names_the_argument_or_the_option(options, argument, line, option):
    with pytest.raises(ValueError, match=argument):
        training.train("sales.csv", **options)
    assert option in run("train", "sales.csv", *line.split(), code=1).stderr


def test_the_printed_weights_have_the_digits_to_reproduce_a_score():
    table = pd.read_csv(counts_file([(30, 10), (10, 30)]))
    table.assign(x=table.x + 1_000_000).to_csv("far.csv", index=False)
    lines = run("train", "far.csv", "--test-size", 0, "--penalty", "none").stdout.splitlines()
    intercept, slope = (float(line.split()[-1]) for line in lines[-2:])
    assert intercept + slope * 1_000_000 == pytest.approx(-np.log(3), abs=1e-3)


@pytest.mark.parametrize("command", ["train", "summary"])
def test_every_column_is_listed_with_its_type_and_use(command):
    table = pd.read_csv("sales.csv").assign(same=1)
    table["city"] = table.city.replace("Oslo", "[/b]Oslo")
    table.to_csv("t.csv", index=False)
    line = (command, "t.csv", "--target", "sold", "--drop", "note", "--firth")
    found = pd.DataFrame(facts(*line)["columns"]).set_index("column")
    assert list(found.index) == list(table.columns)
    types = {"id": "identifier", "price": "number", "city": "category", "when": "date"}
    assert found.type[list(types)].to_dict() == types
    assert list(found.index[found.use.str.startswith("left out")]) == ["id", "note", "same"]
    assert "--numeric" in found.use["id"]
    printed = [" ".join(text.split()) for text in run(*line).stdout.splitlines()]
    assert all(" ".join(row) in printed for row in found.itertuples())


def test_columns_that_are_treated_alike_share_a_line_of_a_wide_table():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 250))).add_prefix("g")
    table.assign(y=[0, 1] * 6).to_csv("wide.csv", index=False)
    assert "'g0', 'g1', 'g2' and 247 more" in run("train", "wide.csv").stdout


def test_every_table_and_picture_of_an_ordinal_model_follows_the_order(drawn):
    order = ["low", "mid", "high"]
    file = counts_file([(30, 6, 4), (5, 10, 25)], order)
    line = ("train", file, "--ordinal", ",".join(order), "--test-size", 0)
    found = facts(*line, "--model", "m.json", "--report", "r.html")
    confusion = [[30, 0, 5], [6, 0, 10], [4, 0, 25]]
    assert (found["classes"], found["train"]["confusion_matrix"]) == (order, confusion)
    assert found["train"].items() <= facts("evaluate", "m.json", file).items()
    assert facts(*line[:-2], "--test", file)["train"]["accuracy"] == 55 / 80
    assert drawn["Confusion matrix"].images[0].get_array().tolist() == confusion
    assert [text.get_text() for text in drawn["Confusion matrix"].get_yticklabels()] == order
    area = (30 / 35 + 35 / 45) / 2  # of "low", from one feature of two values
    assert drawn["ROC"].get_legend().get_texts()[0].get_text() == f"low (AUC {area:.3f})"
    terms = [row["term"] for row in facts("summary", *line[1:-2])["table"]]
    assert terms == ["x", "low|mid", "mid|high"]


@pytest.mark.parametrize("options", [(), ("--ordinal", "a,b,c"), ("--cv", 2)])
def test_a_class_of_no_weight_is_never_predicted(options, drawn):
    file = counts_file([(20, 10, 10), (5, 10, 25)], "abc")
    run("train", file, "--class-weight", "a=0", *options, "--model", "m.json", "--report", "r.html")
    assert (predictions("m.json", file).probability_a == 0).all()
