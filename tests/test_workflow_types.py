"""Declared types, identifiers and codes; and the same predictions from every format."""

import io
from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner

import fastlogreg
from fastlogreg.cli import main
from fastlogreg.cli.arguments import as_options
from fastlogreg.files import delimited, sheets
from fastlogreg.tables.features import Preprocessor
from fastlogreg.tables.overview import column_table
from fastlogreg.workflow.dataset import read_training
from fastlogreg.workflow.options import Reading, Roles
from fastlogreg.workflow.training import train


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def counts(levels, labels=("no", "yes")):
    """At the levels in turn, the second label has the odds 1/3, 3 and 1."""
    sizes = [(30, 10), (10, 30), (20, 20)]
    rows = [
        (level, label)
        for level, row in zip(levels, sizes, strict=False)
        for label, size in zip(labels, row, strict=True)
        for _ in range(size)
    ]
    return pd.DataFrame(rows, columns=["x", "y"])


def fit(source, **options):
    return train(source, fastlogreg.LogisticRegression(C=np.inf), test_size=0, **options).model


def saved(frame, name):
    getattr(frame, "to_" + name.split(".")[1].replace("xlsx", "excel"))(name, index=False)
    return name


def text(content):
    with open("given.csv", "w", encoding="utf-8") as file:
        file.write(content)
    return "given.csv"


def chances(model, source):
    return pytest.approx(model.predict(source).iloc[:, -1].tolist(), abs=1e-3, nan_ok=True)


@pytest.mark.parametrize("parquet", [False, True])
@pytest.mark.parametrize(
    "levels", [["AA", "Aa", "aa"], ["none", "1", "2"], ["control", "case", "NA"], [1, 2, 3]]
)
def test_declared_levels_are_kept_with_the_first_as_the_reference(levels, parquet):
    table = counts(levels, ["control", "case"])
    table["x"] = pd.Categorical(table.x, [*levels, levels[0] * 9])
    table["y"] = pd.Categorical(table.y, ["control", "case"])
    found = fastlogreg.summarize(saved(table, "t.parquet") if parquet else table).table.coef
    expected = {f"x={levels[1]}": np.log(9), f"x={levels[2]}": np.log(3), "intercept": -np.log(3)}
    assert found.to_dict() == pytest.approx(expected)


@pytest.mark.parametrize(
    "levels", [["AA", "Aa", "aa"], ["none", "1", "2"], ["EU", "NA", "EU."], ["1.1", "1.10", "1.2"]]
)
def test_plain_strings_are_not_merged_in_training_or_in_any_format(levels):
    fastlogreg.save(fit(counts(levels)), "model.json")
    new = pd.DataFrame({"x": levels, "other": 1})
    for source in (new, *(saved(new, name) for name in ("n.csv", "n.parquet", "n.xlsx"))):
        assert chances(fastlogreg.load("model.json"), source) == [0.25, 0.75, 0.5]


def test_levels_are_matched_by_the_rule_of_training(caplog):
    table, new = counts(["Red", "Blue"]), pd.DataFrame({"x": pd.Categorical(["RED", "blue "])})
    assert chances(fit(saved(table, "t.csv")), new) == [0.25, 0.75]
    assert "did not occur" not in caplog.text
    fit(table).predict(saved(new, "n.csv"))
    assert "'blue ', 'RED' did not occur" in caplog.text


def test_a_gap_written_as_na_is_a_gap_unless_it_was_a_level():
    assert chances(fit(counts(["a", None])), text("x,z\na,1\nNA,2\n")) == [0.25, 0.75]


def test_strings_may_hold_dates_and_numbers():
    table = pd.DataFrame({"d": ["1970-01-03", None], "n": ["1.5", "?"], "y": [0, 1]})
    features = read_training(table, Reading(), Roles())[2].features
    np.testing.assert_array_equal(features, [[2, 1.5], [np.nan, np.nan]])


def test_a_folder_keeps_declared_levels(tmp_path):
    table = counts(["aa", "AA", "NA"]).astype({"x": pd.CategoricalDtype(["aa", "NA", "AA"])})
    (tmp_path / "parts").mkdir()
    saved(table[:50], "parts/1.parquet")
    saved(table[50:], "parts/2.parquet")
    found = fit("parts").coefficients()[0]["yes"].to_dict()
    assert found == pytest.approx({"x=NA": np.log(3), "x=AA": np.log(9)}, abs=1e-2)


@pytest.mark.parametrize("labels", [(False, True), (-1, 10), (0, 2**62), (0.5, 1.5), ("0", "1")])
def test_labels_keep_their_type(labels):
    fastlogreg.save(fit(counts([0, 1], labels)), "model.json")
    model = fastlogreg.load("model.json")
    found = model.predict(pd.DataFrame({"x": [0, 1]})).prediction.tolist()
    assert [(type(label), label) for label in found] == [(type(label), label) for label in labels]
    found = model.predict(text("x,z\n0,1\n,\n1,5\n")).prediction
    assert found.isna().tolist() == [False, True, False]
    assert found.dropna().tolist() == list(labels)


SHUFFLED = np.random.default_rng(0).permutation(60)


@pytest.mark.parametrize(
    ("name", "values", "kept"),
    [
        ("customer_id", SHUFFLED // 3, False),
        ("PatientID", [f"P{at // 3}" for at in SHUFFLED], False),
        ("id_client", 1000 * (SHUFFLED // 6), False),
        ("subject", np.arange(60) // 3 + 1, False),
        ("n", np.arange(60) + 892, False),
        ("n", np.delete(np.arange(63), [5, 9, 40]), False),
        ("", SHUFFLED * 7, False),
        *((name, SHUFFLED // 3, False) for name in ("CUSTOMERID", "IDNumber", "id1", "patient_no")),
        *((name, SHUFFLED // 3, False) for name in ("account_number", "Customer #", "store_key")),
        *((name, SHUFFLED // 5, True) for name in ("music_key", "id_verified_days", "lipid")),
        ("age", [f"{at + 5:02}" for at in SHUFFLED], True),
        ("age", SHUFFLED + 18, True),
        ("age", np.arange(60) + 18, True),
        ("score", SHUFFLED + 1, True),
        ("price_index", SHUFFLED + 90, True),
        ("grade", np.arange(60) // 12 + 1, True),
        ("has_id", SHUFFLED % 2, True),
        ("paid", SHUFFLED // 3, True),
    ],
)
def test_identifiers_are_known_by_name_or_by_counting_the_rows(caplog, name, values, kept):
    path = saved(pd.DataFrame({name: values, "x": SHUFFLED / 7, "y": SHUFFLED % 2}), "t.csv")
    assert read_training(path, Reading(), Roles())[2].features.shape[1] == (2 if kept else 1)
    assert ("left out as an identifier" in caplog.text) != kept


def test_declared_floats_are_no_row_counter():
    table = pd.DataFrame({"distance": np.arange(60.0), "n": np.arange(60), "y": SHUFFLED % 2})
    assert list(read_training(table, Reading(), Roles())[2].features) == ["distance"]


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.xlsx"])
@pytest.mark.parametrize("marker", ["9999-12-31", "31/12/9999"])
def test_a_date_may_mark_a_gap(name, marker):
    path = saved(counts([date(1970, 1, 3), date(9999, 12, 31)]), name)
    days = read_training(path, Reading(missing=[marker]), Roles())[2].features.x
    np.testing.assert_array_equal(days, [2] * 40 + [np.nan] * 40)


@pytest.mark.parametrize("footer", ["a,40\n,\nSource: sales,", "Total,40\nAverage,0.5"])
def test_a_row_of_totals_above_a_footer_is_no_class(footer):
    with pytest.raises(ValueError, match=r"row 82, .* the sum of the other labels"):
        fit(text(counts("ab", (0, 1)).to_csv(index=False) + footer))


@pytest.mark.parametrize("end", ["", "\n"])
def test_a_quotation_mark_that_is_never_closed_is_an_error(end):
    model, rows = fit(counts("ab")), 'x,note\na,z\na,"open\nb,z\nb,z'
    with pytest.raises(ValueError, match=r"Row 3, column 'note'.* never closed"):
        model.predict(text(rows + end))
    assert len(model.predict(text(f'{rows}"{end}'))) == 2


@pytest.mark.parametrize("error", ["#SPILL!", "#ERROR!", "Err:502", "#WERT!"])
def test_the_errors_of_other_spreadsheets_are_gaps(error):
    data = read_training(text(f"x,y\n1,a\n{error},b\n3,b\n"), Reading(), Roles())[2]
    np.testing.assert_array_equal(data.features.x, [1, np.nan, 3])


def test_alpha_is_the_inverse_of_c():
    model = train(counts("ab"), fastlogreg.LogisticRegression(alpha=0), test_size=0).model
    assert model.coefficients()[0].yes.to_dict() == {"x=b": pytest.approx(np.log(9), 1e-3)}
    chosen = train(counts("ab"), fastlogreg.LogisticRegression(alpha=2), cv=2)
    assert chosen.cv == train(counts("ab"), cv=2).cv


def test_digits_with_leading_zeros_are_codes_in_every_format():
    model = fit(saved(counts(["00501", "02134", "94110"]), "t.csv"))
    assert model.recipe.preprocessor.names == ["x=02134", "x=94110"]
    assert chances(model, pd.DataFrame({"x": [501, 2134, 94110]})) == [0.25, 0.75, 0.5]
    assert fit(saved(counts(["5", "07", "12"]), "t.csv")).recipe.preprocessor.names == ["x"]


def test_na_can_be_kept_as_a_label_and_a_level(caplog):
    path = saved(counts(["EU", "NA"], ["APAC", "NA"]), "t.csv")
    with pytest.raises(ValueError, match="needs two"):
        fit(path)
    assert "40 rows with no label in 'y', reading 'NA' as a gap" in caplog.text
    assert "`Reading(not_missing=['NA'])`" in caplog.text
    model = fit(path, reading=Reading(not_missing=["NA"]))
    assert model.coefficients()[0].to_dict() == {"NA": {"x=NA": pytest.approx(np.log(9), 1e-3)}}
    assert model.evaluate(path)["accuracy"] == 0.75


def test_every_column_is_in_the_table():
    table = counts(["a", "b"]).assign(id=np.arange(80), same=1, none=None, w=2, n=0.5, z=1)
    table.loc[3, "n"] = 2
    data = read_training(table, Reading(), Roles("y", weight="w", drop=["z"]))[2]
    found = column_table(data.take(np.arange(50)), Preprocessor.fit(data))
    assert [(name, kind, use[:8]) for name, kind, use in found.itertuples()] == [
        ("x", "category", "feature;"),
        ("y", "category", "target"),
        ("id", "identifier", "left out"),
        ("same", "number", "left out"),
        ("none", "empty", "left out"),
        ("w", "number", "weights"),
        ("n", "number", "feature"),
        ("z", "not read", "left out"),
    ]


@pytest.mark.parametrize(
    ("stored", "shown", "style"),
    [([0.05, 0.34], ["5%", "34%"], "0%"), ([0, 1], ["FALSE", "TRUE"], "General")],
)
def test_a_sheet_predicts_the_same_in_either_format(stored, shown, style):
    book = openpyxl.load_workbook(saved(counts(stored), "t.xlsx"))
    for cell in book.active["A"]:
        cell.number_format = style
    book.save("t.xlsx")
    paths = "t.xlsx", saved(counts(shown), "t.csv")
    for trained_on in paths:
        for path in paths:
            assert chances(fit(trained_on), path) == [0.25] * 40 + [0.75] * 40


def test_a_percentage_is_not_guessed_from_a_bare_number():
    with pytest.raises(ValueError, match="is not a percentage"):
        fit(saved(counts(["5%", "34%"]), "t.csv")).predict(saved(counts([5, 34]), "t.xlsx"))
    with pytest.raises(ValueError, match="is not a number"):
        fit("t.xlsx").predict("t.csv")
    with pytest.raises(ValueError, match="is not a percentage"):
        fit("t.csv").predict(saved(pd.DataFrame({"x": [1, 1, 30]}), "t.xlsx"))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x,n\nTotal,3\n,\n\nPartial,5\n,\n\n", [0.75, None, None, 0.25]),
        ("x,n\n,\nPartial,3\nPartial,18\nTotal,2\n", [None, 0.25, 0.25, 0.75]),
        ("Claims\n\nx,n,m\n-,kg,m\nPartial,3,1\nPartial,4,2\n", [None, 0.25, 0.25]),
        (
            "x,n,m\nPartial,3,1\nTotal,4,0\nPartial,5,1\n\nOther,12,2\n",
            [0.25, 0.75, 0.25, None, 0.25],
        ),
        ("x,n\nPartial,3\nPartial,4\nTotal,7\n", [0.25, 0.25, 0.75]),
        ("x,n\nPartial,3\nPartial,4\nSum,7\n", [0.25, 0.25, None]),
        ("x\nPartial\nTotal\n\n\n", [0.25, 0.75]),
        ("x,n\n" + "Partial,1\n,\n,\n" * 200 + "Total,2\n", [0.25, None, None] * 200 + [0.75]),
    ],
    ids=range(8),
)
def test_predict_writes_a_line_for_each_row(monkeypatch, content, expected):
    fastlogreg.save(model := fit(saved(counts(["Partial", "Total"]), "t.csv")), "model.json")
    monkeypatch.setattr(delimited, "HEAD_BYTES", 128)
    monkeypatch.setattr(sheets, "BATCH_BYTES", 128)
    assert chances(model, text(content)) == np.array(expected, float).tolist()
    printed = CliRunner().invoke(main, ["predict", "model.json", "given.csv"]).stdout
    assert [line == ",," for line in printed.splitlines()[1:]] == [p is None for p in expected]
    np.testing.assert_allclose(
        pd.read_csv(io.StringIO(printed)).iloc[:, -1], np.array(expected, float), atol=1e-3
    )


def test_python_is_told_the_argument_and_the_command_line_the_option():
    path = text("x,y\n1,a\n2,b\nn.d.,a\n4,b\n")
    with pytest.raises(ValueError, match=r"`Reading\(missing=\['n.d.'\]\)`") as caught:
        fit(path)
    assert "--" not in str(caught.value)
    printed = CliRunner().invoke(main, ["train", path]).stderr
    assert "pass --missing n.d. to" in printed
    assert "`" not in printed


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("`C` or `test_size=0`", "-C or --test-size 0"),
        ("`drop=['unit (kg)', 'b']`", "--drop 'unit (kg),b'"),
        ("`Reading(sheet=...)`, `match_case=True`", "--sheet, --match-case"),
        ("column '`age`' in `fastlogreg train`", "column '`age`' in `fastlogreg train`"),
    ],
)
def test_arguments_become_options(written, shown):
    assert as_options(written, main) == shown
