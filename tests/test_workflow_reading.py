"""A file saved another ordinary way gives the clean result, or a message that names the cause."""

import csv
import gzip
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fastlogreg.files import delimited, reading, sheets
from fastlogreg.workflow.dataset import read_training
from fastlogreg.workflow.options import Reading, Roles

ROWS = 24
CLEAN = pd.DataFrame(
    {
        "amount": np.round(np.linspace(-2500.25, 31000.5, ROWS), 2),
        "age": [np.nan, *(20.5 + np.arange(ROWS - 1) % 7)],
        "city": ["Zürich", "São Paulo", "Oslo, Norway"] * (ROWS // 3),
        "when": pd.date_range("2024-01-05", periods=ROWS, freq="9D"),
        "sold": ["no", "yes"] * (ROWS // 2),
    }
)
CSV = CLEAN.to_csv(index=False, lineterminator="\n")
HEADER, *LINES = CSV.splitlines()


def joined(*lines):
    return "\n".join(lines) + "\n"


def spelled(sep=",", **columns):
    changed = {name: CLEAN[name].map(spell) for name, spell in columns.items()}
    return CLEAN.assign(**changed).to_csv(index=False, sep=sep, decimal="," if sep == ";" else ".")


@pytest.fixture
def read(tmp_path):
    def read(content, roles=None, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_training(path, Reading(**options), roles or Roles())

    return read


def assert_clean(result):
    _, classes, data = result
    amount, age, city, when = (values for _, values in data.features.items())
    np.testing.assert_array_equal(amount, CLEAN.amount)
    np.testing.assert_array_equal(age, CLEAN.age)
    assert list(city) == list(CLEAN.city)
    np.testing.assert_array_equal(when, 19727 + 9 * np.arange(ROWS))
    assert [classes[at] for at in data.labels] == list(CLEAN.sold)


FORMS = {
    "clean": CSV,
    "gzip": gzip.compress(CSV.encode()),
    "byte-order mark": CSV.encode("utf-8-sig"),
    "UTF-16": CSV.encode("utf-16"),
    "Windows": CSV.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CSV.replace("\n", "\r"),
    "tabs": spelled("\t"),
    "decimal commas": spelled(";"),
    "thousands commas": spelled(amount="{:,.2f}".format),
    "thousands points": spelled(";", amount=lambda x: f"{x:,.2f}".translate({44: 46, 46: 44})),
    "thousands spaces": spelled(";", amount=lambda x: f"{x:,.2f}".translate({44: 160, 46: 44})),
    "currency": spelled(amount=lambda x: f"${x:,.2f}"),
    "unit": spelled(amount=lambda x: f"{x} kg"),
    "brackets": spelled(amount=lambda x: f"({-x})" if x < 0 else x),
    "n/a": spelled(age=lambda x: x if x == x else "n/a"),
    "question mark": spelled(age=lambda x: x if x == x else " ?"),
    "stray spaces": spelled(amount=" {} ".format, sold=" {} ".format),
    "day first": spelled(when="{:%d/%m/%Y}".format),
    "month first": spelled(when="{:%m/%d/%y}".format),
    "month names": spelled(when="{:%d %b %Y}".format),
    "time zone": spelled(when="{:%Y-%m-%d}T02:00:00+02:00".format),
    "twelve-hour clock": spelled(when="{:%m/%d/%Y} 12:00 AM".format),
    "letter case": CSV.replace("yes", "YES.", 1).replace("Zürich", "zu\u0308rich", 1),
    "no header": joined(*LINES),
    "title": joined("Sales, 2024", ",,,,", "", HEADER, *LINES),
    "group names": joined("Money,Person,Place,,", HEADER, *LINES),
    "units": joined(HEADER, "EUR,years,,,", *LINES),
    "units as dashes": joined(HEADER, "-,-,-,-,-", *LINES),
    "one unit among dashes": joined(HEADER, "EUR,,-,,-", *LINES),
    "a spreadsheet's error": spelled(age=lambda x: x if x == x else "#DIV/0!"),
    "R's row names": joined(HEADER, *(f"{at},{line}" for at, line in enumerate(LINES, 1))),
    "R's write.table": CLEAN.set_axis(map(str, 7 * np.arange(ROWS) % 29)).to_csv(
        sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC
    ),
    "sums without a label": joined(HEADER, *LINES, f"{CLEAN.amount.sum()},{CLEAN.age.sum()},,,"),
    "totals": joined(HEADER, *LINES, "Total,540,,,"),
    "empty rows": joined(HEADER, *LINES[:3], "", "  ", ",,,,", *LINES[3:], "", ",,,,"),
    "empty columns": joined(*(f",{line},," for line in CSV.splitlines())),
    "separator after the data": joined(HEADER, *(line + "," for line in LINES)),
    "row counter": CLEAN.to_csv(),
    "unlabelled row": joined(HEADER, *LINES, "1.5,30,Rome,2024-01-01,"),
    "Parquet": CLEAN.to_parquet(),
    "Parquet with an index": CLEAN.set_axis(np.arange(ROWS) ** 2).to_parquet(),
    "Parquet with a named index": CLEAN.set_axis(
        pd.Index(np.arange(ROWS) ** 2, name="n")
    ).to_parquet(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(read, form):
    assert_clean(read(FORMS[form]))


def test_a_dataframe_gives_the_clean_result():
    assert_clean(read_training(CLEAN, Reading(), Roles()))


def test_a_workbook_gives_the_clean_result(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="Cover")
        CLEAN.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    assert_clean(read_training(path, Reading(sheet="Data"), Roles()))
    with pytest.raises(ValueError, match="choose from 'Cover', 'Data'"):
        read_training(path, Reading(sheet="Other"), Roles())


@pytest.mark.parametrize("cell", ["about 3", "inf", "1.2.3", '"12,5"'])
def test_an_odd_cell_is_named_by_its_row_in_the_file(read, cell):
    text = joined("Title", "", HEADER, LINES[0], "", " ", f"{cell},1,Oslo,2024-01-01,no", *LINES)
    cell = cell.strip('"')
    with pytest.raises(ValueError, match=re.escape(f"row 7, column 'amount': '{cell}'")):
        read(text)
    assert np.isnan(read(text, missing=[cell])[2].features.amount[1])


def test_row_numbers_hold_across_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "HEAD_BYTES", 512)
    monkeypatch.setattr(sheets, "BATCH_BYTES", 1024)
    lines = [" " if row % 7 == 0 else f"{row},é" for row in range(2, 2000)]
    (path := tmp_path / "long.csv").write_text(joined("row,y", *lines), "utf-8")
    parts = list(reading.read_batches(path, Reading()))
    assert len(parts) > 5
    assert sum(len(batch.rows) for batch in parts) == sum(line != " " for line in lines)
    for batch in parts:
        assert batch.table["row"].to_pylist() == list(map(str, batch.rows))


@pytest.mark.parametrize(
    ("text", "message", "option", "first"),
    [
        ("x;y\n1.234;a\n2.500;b\n", "decimal=','", {"decimal": ","}, 1234),
        ("x,y\n01/02/1970,a\n03/04/1970,b\n", "date_order='dmy'", {"date_order": "dmy"}, 31),
        ("2019,2020,2021,y\n5,1,2,0\n7,3,1,1\n", "header_row=1", {"header_row": 1}, 5),
    ],
)
def test_an_ambiguity_names_the_option_that_settles_it(read, text, message, option, first):
    with pytest.raises(ValueError, match=message):
        read(text)
    assert read(text, **option)[2].features.iloc[0, 0] == first


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (joined(HEADER), "no rows"),
        (joined(HEADER, *LINES, "1,2"), "Row 26 .* 2 fields"),
        ("x,x,y\n1,2,a\n3,4,b\n", "both named 'x'"),
        ("x,y\n13/01/2024,a\n14/01/2024,a\n01/25/2024,b\n", "'01/25/2024' is not a date"),
        ("x,y\n1,a\n2,a\n", "needs two"),
        (CLEAN[["age", "amount"]].to_csv(index=False), "continuous"),
        ("x,y\n" + "1,0\n2,1\n" * 9 + "3,one\n", "row 20, column 'y': 'one'"),
        ("1 1:0.5\n-1 2:nan\n", "Row 2"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_one_column_of_text_is_not_split_and_keeps_its_gaps(tmp_path):
    (path := tmp_path / "one.csv").write_text('text\n"hi, you"\n\nwin; free\nok\nbye\n')
    found = reading.read_table(path, Reading()).table["text"].to_pylist()
    assert found == ["hi, you", None, "win; free", "ok", "bye"]


def test_late_windows_text_asks_for_the_encoding(read, monkeypatch):
    monkeypatch.setattr(delimited, "HEAD_BYTES", 64)
    content = ("x,y\n" + "1,a\n2,b\n" * 20 + "3,é\n").encode("cp1252")
    with pytest.raises(ValueError, match="encoding='cp1252'"):
        read(content)
    assert read(content, encoding="cp1252")[1] == ["a", "b", "é"]


def test_identifiers_and_sentences_are_left_out_unless_asked_for(read, caplog):
    text = CLEAN.assign(
        OrderId=np.arange(ROWS) ** 2,
        code=[f"K{at}" for at in range(ROWS)],
        remark=[f"this is remark number {at}" for at in range(ROWS)],
    ).to_csv(index=False)
    assert_clean(read(text, Roles(target="sold")))
    assert "`text=['remark']`" in caplog.text
    roles = Roles(
        "SOLD", drop=["amount,when"], numeric=["OrderId"], categorical=["code", "age"], text=["8"]
    )
    kinds = {column.name: column.kind for column in read(text, roles)[0].columns}
    assert kinds == {
        "age": "category",
        "city": "category",
        "OrderId": "number",
        "code": "category",
        "remark": "text",
    }


def test_labels_keep_their_spelling_and_may_keep_their_case(read):
    assert read("x,y\n1,+1\n5,-1\n3,1\n2,+1\n")[1] == ["-1", "+1"]
    assert read("x,y\n1,007\n5,None\n3,-\n")[1] == ["-", "007", "None"]
    assert read("x,y\n1,a\n5,A\n", Roles(match_case=True))[1] == ["A", "a"]


def test_libsvm_keeps_the_files_own_indices(read):
    _, classes, data = read("# note\n+1 1:0.5 7:2\n\n-1 3:1e-1 # remark\n-1\n")
    assert classes == ["-1", "+1"]
    assert data.labels.tolist() == [1, 0, 0]
    assert (data.matrix.indices.tolist(), data.matrix.data.tolist()) == ([1, 7, 3], [0.5, 2, 0.1])


INTACT = [
    CSV.encode(),
    *(FORMS[form] for form in ("gzip", "UTF-16", "Parquet")),
    b"+1 1:0.5 7:2\n-1 3:1\n" * 5,
    (Path(__file__).parent / "fixtures" / "sales.xlsx").read_bytes(),
]


@settings(
    max_examples=250, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(
    st.sampled_from(INTACT),
    st.floats(0, 1),
    st.sampled_from([0, 1, 4, 50, 10**6]),
    st.binary(max_size=4),
)
def test_a_damaged_file_gives_rows_or_a_clear_error(read, content, share, cut, patch):
    at = int(share * len(content))
    try:
        _, classes, data = read(content[:at] + patch + content[at + cut :])
    except ValueError as error:
        outcome = type(error)
    else:
        outcome = len(classes) > 1 and len(data.labels) == len(data)
    assert outcome in (True, ValueError)
