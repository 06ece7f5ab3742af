"""Long rows, and workbooks, Parquet and LIBSVM text as other programs write them."""

import datetime
import uuid

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from openpyxl.chart import BarChart
from pyarrow import parquet

from fastlogreg.files import delimited, reading, sheets
from fastlogreg.files.reading import read_table
from fastlogreg.workflow.dataset import read_training
from fastlogreg.workflow.options import Reading, Roles
from fastlogreg.workflow.partitions import read_file


def typed(path, **options):
    return read_training(path, Reading(**options), Roles())


def text_file(tmp_path, *lines):
    (path := tmp_path / "table.csv").write_text("\n".join(lines) + "\n", "utf-8")
    return path


def test_a_header_may_be_longer_than_the_head_of_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "HEAD_BYTES", 1001)
    names = [f"gène{at}" for at in range(500)]
    rows = [";".join(str(row * at) for at in range(500)) for row in range(3, 6)]
    table = read_table(text_file(tmp_path, ";".join(names), *rows), Reading()).table
    assert table.column_names == names
    assert table["gène499"].to_pylist() == ["1497", "1996", "2495"]


@pytest.mark.parametrize("place", [0, 150])
@pytest.mark.parametrize("size", [200_000, 3_000_000])
def test_a_long_cell_is_read_wherever_it_is(tmp_path, place, size):
    cells = [f"note {at}" for at in range(200)]
    cells[place] = "one, two\n" * (size // 9)
    path = text_file(tmp_path, "note;x", *(f'"{cell}";{at}' for at, cell in enumerate(cells)))
    batch = read_table(path, Reading())
    assert batch.table["note"].to_pylist() == cells
    assert batch.rows.tolist() == list(range(2, 202))


@pytest.mark.parametrize("place", [0, 150])
def test_a_row_past_the_limit_is_named(tmp_path, monkeypatch, place):
    monkeypatch.setattr(delimited, "HEAD_BYTES", 512)
    monkeypatch.setattr(delimited, "MAX_ROW_BYTES", 4096)
    lines = [f"a,{at}" for at in range(200)]
    lines[place] = "a" * 20_000 + ",1"
    with pytest.raises(ValueError, match=f"Row {place + 2} is longer than"):
        read_table(text_file(tmp_path, "note,x", *lines), Reading())


@pytest.mark.parametrize(
    "lines",
    [
        ["pay,y", "52310,50,a", "41200,25,b", "38100,75,a"],  # decimal commas, unquoted
        ["x,y", "1,2,a", "1,3,b", "2,4,a"],
    ],
)
def test_a_field_too_many_is_not_always_a_row_name(tmp_path, lines):
    with pytest.raises(ValueError, match="has 3 fields"):
        read_table(text_file(tmp_path, *lines), Reading())


def test_a_title_one_field_short_is_no_header(tmp_path):
    path = text_file(tmp_path, "Firms", "name,x", "Acme,1", "Bolt,5", "Core,2")
    assert read_table(path, Reading()).table.column_names == ["name", "x"]


@pytest.mark.parametrize("batch_bytes", [256, 1 << 20])
@pytest.mark.parametrize(
    ("last", "skipped"),
    [
        (",900,150", True),
        ("All firms,900,150", True),
        ("Total,900,0.5", True),
        ("Total,,7", True),
        ("Total,2,1", False),
        (",900,1", False),
        ("A,900,150", False),
    ],
)
def test_a_last_row_is_skipped_only_if_it_sums_up(
    tmp_path, monkeypatch, batch_bytes, last, skipped
):
    monkeypatch.setattr(delimited, "HEAD_BYTES", 128)
    monkeypatch.setattr(sheets, "BATCH_BYTES", batch_bytes)
    path = text_file(tmp_path, "firm,x,won", *["A,1,0", "B,5,1"] * 150, last)
    assert len(read_table(path, Reading()).rows) == (300 if skipped else 301)


def workbook(path, rows):
    book = openpyxl.Workbook()
    book.active.append(["lookup", "values"])
    book.active.sheet_state = "hidden"
    book.create_chartsheet("Chart").add_chart(BarChart())
    sheet = book.create_sheet("Data")
    for row in rows:
        sheet.append(row)
    book.active = sheet
    book.save(path)
    return path


def test_the_first_visible_worksheet_is_read_and_its_durations_are_seconds(tmp_path):
    waits = [datetime.timedelta(hours=26), datetime.timedelta(seconds=90), datetime.time(1, 30)]
    path = workbook(tmp_path / "book.xlsx", [("wait", "y"), *zip(waits, "aba", strict=True)])
    assert typed(path)[2].features["wait"].tolist() == [93600, 90, 5400]
    path = text_file(tmp_path, "wait,y", "26:00:00,a", "0 days 00:01:30,b", "-1:30:00,a")
    assert typed(path)[2].features["wait"].tolist() == [93600, 90, -5400]


def test_a_workbooks_numbers_do_not_depend_on_the_decimal_mark_of_its_text(tmp_path):
    rows = [("x", "z", "y"), (1.234, "1,5", "a"), (2.5, "2,25", "b"), (3.125, "1.234,5", "a")]
    features = typed(workbook(tmp_path / "book.xlsx", rows))[2].features
    assert features.to_dict("list") == {"x": [1.234, 2.5, 3.125], "z": [1.5, 2.25, 1234.5]}


def test_far_dates_are_read_from_text_and_from_int96(tmp_path):
    days = [
        datetime.datetime(9999, 12, 31),
        datetime.datetime(1, 1, 1),
        datetime.datetime(1970, 1, 2),
    ]
    path = tmp_path / "spark.parquet"
    table = pa.table({"until": days, "y": list("aba")})
    parquet.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    text = text_file(tmp_path, "until,y", "31/12/9999,a", "01/01/0001,b", "2 Jan 1970,a")
    for source in (path, text):
        assert typed(source)[2].features["until"].tolist() == [2932896, -719162, 1]


def test_an_accented_gap_matches_in_either_form(tmp_path):
    path = text_file(tmp_path, "x,c,y", "1,É vide,a", "e\u0301 vide,u,b", "3,v,a")
    features = typed(path, missing=["é vide"])[2].features
    assert features.isna().to_numpy().tolist() == [[False, True], [True, False], [False, False]]


def test_the_index_of_a_parquet_file_is_never_the_target(tmp_path):
    frame = pd.DataFrame({"shop": list("uvuv"), "x": [1.5, 2, 4, 3], "y": list("abba")})
    frame.set_index("shop").to_parquet(path := tmp_path / "table.parquet")
    schema, _, data = typed(path)
    assert (schema.target, list(data.features)) == ("y", ["shop", "x"])


@pytest.mark.parametrize("kind", [pa.binary(16), pa.binary(), getattr(pa, "uuid", pa.binary)()])
def test_uuids_are_left_out_and_can_be_copied(tmp_path, caplog, kind):
    keys = [uuid.UUID(int=(1 << 127) + at % 2) for at in range(4)]
    columns = {"ref": pa.array([key.bytes for key in keys], kind), "x": [1, 5, 2, 3]}
    parquet.write_table(pa.table(columns | {"y": list("abba")}), path := tmp_path / "t.parquet")
    assert list(typed(path)[2].features) == ["x"]
    assert "'ref': left out" in caplog.text
    assert read_table(path, Reading()).cells("ref").strings.to_pylist() == list(map(str, keys))


def test_a_folders_name_is_decoded(tmp_path):
    (folder := tmp_path / "sale%20year=2026%2F27").mkdir()
    table = read_file(str(text_file(folder, "x,y", "1,a")), Reading()).table
    assert table.to_pylist() == [{"sale year": "2026/27", "x": "1", "y": "a"}]


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_libsvm_labels_may_have_exponents(tmp_path, mark):
    path = text_file(tmp_path, mark + "1.000000e+00 1:0.5", "-1.000000e+00 2:1")
    _, classes, data = typed(path)
    assert [float(classes[at]) for at in data.y] == [1, -1]
    np.testing.assert_array_equal(data.matrix.data, [0.5, 1])


def test_a_libsvm_line_may_be_longer_than_the_head_of_the_file(tmp_path, monkeypatch):
    pairs = " ".join(f"{at}:0.5" for at in range(100, 200))
    monkeypatch.setattr(delimited, "HEAD_BYTES", 404)  # ends within an index
    assert typed(text_file(tmp_path, f"1 {pairs}", f"0 {pairs}"))[2].matrix.sum() == 100


def test_ordered_numbers_keep_their_order_across_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "BATCH_ROWS", 2)
    grades = pd.Categorical([10, 10, 2, 10, 1, 2, 1, None], ordered=True)
    pd.DataFrame({"x": np.arange(8) / 3, "y": grades}).to_parquet(path := tmp_path / "t.parquet")
    assert read_training(path, Reading(), Roles(ordinal=True))[1] == ["1", "2", "10"]


def test_pandas_own_types_are_read():
    table = pd.DataFrame(
        {
            "level": pd.Categorical([2, "none"], ["none", 1, 2]),
            "month": pd.period_range("1970-01", periods=2, freq="M"),
            "day": [None, datetime.date(1970, 1, 3)],
            "zoned": pd.to_datetime(["1970-01-02T03:00+03:00", None]),
            "y": [0, 1],
        }
    )
    features = typed(table)[2].features
    assert list(features.pop("level").cat.categories) == ["none", "2"]
    np.testing.assert_array_equal(features, [[0, np.nan, 1], [31, 2, np.nan]])
