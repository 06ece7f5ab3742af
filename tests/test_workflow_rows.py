"""No row of a file is lost on the way to its prediction, and labels come back as they went in."""

from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss

import fastlogreg
from fastlogreg.files import reading
from fastlogreg.workflow.options import Reading
from fastlogreg.workflow.training import train


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fit(source):
    return train(source, test_size=0).model


def written(content):
    with open("given.txt", "w", encoding="utf-8") as file:
        file.write(content)
    return "given.txt"


def workbook(*cells):
    book = openpyxl.Workbook()
    for cell in ("x", *cells):
        book.active.append([cell])
    book.save("given.xlsx")
    return "given.xlsx"


@pytest.fixture
def model():
    return fit(pd.DataFrame({"x": [0, 1, 3, 4, 1, 5], "y": list("aabbab")}))


@pytest.mark.parametrize("rows", ["1,0\n1,1\n0,1\n1,1\n3,3", "a,1\nb,2\nc,4\n,7"])
def test_a_last_row_that_equals_the_sums_is_predicted(model, rows, caplog):
    path = written(f"z,x\n{rows}\n")
    expected = model.probabilities(pd.read_csv(path))
    np.testing.assert_array_equal(model.probabilities(path), expected)
    assert "may hold totals" in caplog.text


@pytest.mark.parametrize(
    "rows", ["z,x,n\na,1,1\nb,2,1\nTotal,3,2", "x,n,m\n1,1,2\n2,1,2\n2,1,2\nAll,3,6"]
)
def test_totals_that_say_so_or_cannot_be_read_are_skipped(model, rows):
    skipped = model.predict(written(rows))["prediction"].isna().tolist()
    assert skipped == [False] * (rows.count("\n") - 1) + [True]


@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A", "#REF!"])
def test_a_workbooks_last_row_of_errors_is_a_row_of_gaps(model, error):
    expected = model.probabilities(pd.DataFrame({"x": [1, 2, np.nan]}))
    np.testing.assert_array_equal(model.probabilities(workbook(1, 2, error)), expected)


@pytest.mark.parametrize("batch_bytes", [1, 1 << 20])
def test_each_line_of_libsvm_text_has_its_line(monkeypatch, batch_bytes):
    model = fit(written("1 1:1\n0 2:1\n" * 5))
    monkeypatch.setattr(reading, "BATCH_BYTES", batch_bytes)
    found = model.predict(written("# about\n1 1:1\n\n# more\n0 2:1\n\n1 1:1\n\n\n"))
    assert found["prediction"].fillna(-1).tolist() == [1, -1, -1, 0, -1, 1]


@pytest.mark.parametrize(
    ("first", "second", "labels"),
    [
        (["1.000000e+01", "10"], ["2.000000e+00"] * 2, [10.0, 2.0]),
        (["+1", "1"], ["-1", "-1.0"], [1, -1]),
    ],
)
def test_libsvm_labels_are_numbers(first, second, labels):
    lines = [f"{a} 1:1\n{b} 2:1\n" for a, b in zip(first, second, strict=True)]
    model = fit(path := written("".join(lines * 3)))
    assert [float(label) for label in model.classes] == sorted(labels)
    assert model.predict(path)["prediction"].tolist() == labels * 6


@pytest.mark.parametrize(
    ("spelled", "labels"),
    [
        (["0.0", "1.0"], [0.0, 1.0]),
        ([str(2**62), str(2**62 + 1)], [2**62, 2**62 + 1]),
        (["2.1", "2.10"], ["2.1", "2.10"]),
        (["01", "02"], ["01", "02"]),
    ],
)
def test_labels_in_text_are_numbers_if_nothing_is_lost(spelled, labels):
    path = written("x,y\n" + f"0.5,{spelled[0]}\n9.5,{spelled[1]}\n" * 5)
    found = fit(path).predict(path)["prediction"].tolist()
    assert list(map(repr, found)) == list(map(repr, labels * 5))


@pytest.mark.parametrize(
    "labels",
    [
        np.array([2**62, 2**62 + 1]),
        np.array([1, 2**63 + 1], np.uint64),
        [date(2024, 1, 1), date(2025, 6, 30)],
        pd.to_datetime(["2024-01-01 00:00", "2025-06-30 12:30"]),
        pd.to_datetime(["2024-01-01", "2025-06-30"]).tz_localize("Europe/Paris"),
    ],
    ids=["int64", "uint64", "dates", "times", "zoned"],
)
def test_declared_labels_come_back(labels):
    table = pd.concat([pd.DataFrame({"x": [0.5, 9.5], "y": labels})] * 5, ignore_index=True)
    fastlogreg.save(fit(table), "model.json")
    assert fastlogreg.load("model.json").predict(table)["prediction"].tolist() == list(table["y"])


@pytest.mark.parametrize("stored", [[1.2], [1.92, 3, 0.5], [2, 4]])
def test_a_workbooks_percentage_does_not_depend_on_the_other_rows(stored):
    model = fit(written("x,y\n" + "100%,a\n150%,a\n300%,b\n400%,b\n" * 3))
    shown = pd.DataFrame({"x": [f"{value:.0%}" for value in stored]})
    np.testing.assert_allclose(model.probabilities(workbook(*stored)), model.probabilities(shown))
    with pytest.raises(ValueError, match="could be 150% or 15000%"):
        model.predict(workbook(0.5, 0.7, 150))


@pytest.mark.parametrize(
    ("levels", "estimator"),
    [
        (["control", "case"], fastlogreg.LogisticRegression(threshold=0.3, lower_bounds=0)),
        (["control", "case"], fastlogreg.LogisticRegressionCV(Cs=[0.1], cv=2)),
        (["control", "case"], fastlogreg.FirthLogisticRegression()),
        (["none", "bad", "mild"], fastlogreg.LogisticRegression(class_weight={"none": 2})),
        (["none", "bad", "mild"], fastlogreg.LogisticRegressionCV(Cs=[0.1], cv=2)),
    ],
)
def test_the_estimator_inside_has_sorted_classes(levels, estimator):
    codes = np.arange(90) % len(levels)
    x = codes + np.random.default_rng(0).normal(size=90)
    table = pd.DataFrame({"x": x, "y": pd.Categorical.from_codes(codes, levels)})
    fastlogreg.save(train(table, estimator, test_size=0).model, "model.json")
    model = fastlogreg.load("model.json")
    inside, recipe, y = model.estimator, model.recipe, table["y"].to_numpy(object)
    X = recipe.preprocessor.transform(recipe.schema.read_labelled(table, Reading(), levels))
    assert (model.classes, list(inside.classes_)) == (levels, sorted(levels))
    assert log_loss(y, inside.predict_proba(X)) == pytest.approx(model.evaluate(table)["log_loss"])
    assert list(inside.predict(X)) == list(model.predict(table)["prediction"])
    assert model.coefficients()[0].loc["x", levels[-1]] > 0
    again = clone(inside).fit(X, y)
    for name in {"coef_", "intercept_", "coefs_paths_"} & set(vars(inside)):
        np.testing.assert_allclose(getattr(inside, name), getattr(again, name), atol=5e-3)
