"""Read CSV, Parquet, Excel or LIBSVM files, or a DataFrame, as batches of untyped cells."""

import csv
import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from fastlogreg.files.batches import (
    BATCH_BYTES,
    HEAD_ROWS,
    Batch,
    column_names,
    join,
    sheet_decimal,
    sheet_rows,
)
from fastlogreg.files.delimited import HEAD_BYTES, open_bytes, read_csv, read_head
from fastlogreg.files.header import find_layout
from fastlogreg.files.notices import listing, notice, quoted
from fastlogreg.files.options import Reading

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Batch

BATCH_ROWS = 1 << 16  # of Parquet: large enough to hide the cost of a call, and a bound on memory
_LIBSVM = re.compile(
    rb"(\s*#.*\n|\s*[-+]?[\d.]+ *\r?\n)*\s*[-+]?[\d.]+([ \t]+\w+:[-+\w.]+)+\s*(#|\n|$)"
)


def read_table(source: Source, reading: Reading) -> Batch:
    """All the rows of a source."""
    batches = list(read_batches(source, reading))
    if not sum(len(batch.rows) for batch in batches):
        raise ValueError("The file has no rows of data.")
    return join(batches)


def read_batches(source: Source, reading: Reading) -> Iterator[Batch]:
    """At least one batch. The format is told by the content, and "-" is standard input."""
    if isinstance(source, pd.DataFrame | Batch):
        yield source if isinstance(source, Batch) else _from_frame(source, reading)
        return
    with ExitStack() as stack:
        path = _rereadable(os.fspath(source), stack)
        try:
            head = read_head(path)
            if head.startswith(b"PAR1"):
                yield from _read_parquet(path, reading)
            elif head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                yield from _read_excel(path, reading)
            elif _LIBSVM.match(head):
                yield from _read_libsvm(path)
            else:
                yield from read_csv(path, head, reading)
        except (pa.ArrowException, OSError, csv.Error, OverflowError) as error:
            name = "standard input" if source == "-" else source
            raise ValueError(f"Cannot read {name}: {error}") from error


def _rereadable(path: str, stack: ExitStack) -> str:
    """A pipe can be read only once, so it is first copied to a temporary file."""
    if path != "-" and os.path.isfile(path):
        return path
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "input")
    with sys.stdin.buffer if path == "-" else open(path, "rb") as pipe, copy.open("wb") as file:
        shutil.copyfileobj(pipe, file)
    return str(copy)


def _from_frame(frame: pd.DataFrame, reading: Reading) -> Batch:
    arrays = []
    for _, column in frame.items():
        if isinstance(getattr(column.dtype, "categories", None), pd.IntervalIndex):  # from pd.cut
            column = column.cat.rename_categories(str)
        mixed = pd.api.types.infer_dtype(column).startswith("mixed")
        arrays.append(pa.array(column.astype("string") if mixed else column, from_pandas=True))
    table = pa.table(arrays, names=column_names(frame.columns))
    return Batch(table, np.arange(1, len(frame) + 1), reading.decimal or ".")


def _read_parquet(path: str, reading: Reading) -> Iterator[Batch]:
    from pyarrow import parquet

    with parquet.ParquetFile(open_bytes(path), buffer_size=HEAD_BYTES, pre_buffer=False) as file:
        names, done = column_names(file.schema_arrow.names), 0
        empty = [pa.RecordBatch.from_pylist([], file.schema_arrow)]
        for part in file.iter_batches(BATCH_ROWS) if file.metadata.num_rows else empty:
            table = pa.table(part.columns, names=names)
            table.validate(full=True)
            # pandas stores its index last, where the labels are looked for.
            table = table.select(
                sorted(names, key=lambda name: not name.startswith("__index_level"))
            )
            yield Batch(table, done + 1 + np.arange(len(part)), reading.decimal or ".")
            done += len(part)


def _read_excel(path: str, reading: Reading) -> Iterator[Batch]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with open(path, "rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheets = book.sheet_names
        sheet = reading.sheet or next(iter(sheets), "")
        if sheet not in sheets:
            raise ValueError(f"There is no sheet {quoted(sheet)}; choose from {listing(sheets)}.")
        values = book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(
            skip_empty_area=False
        )
    except CalamineError as error:
        raise ValueError(f"Cannot read the file as a workbook: {error}") from error
    if len(sheets) > 1 and not reading.sheet:
        notice(f"Read sheet {quoted(sheet)}; --sheet chooses among {listing(sheets)}.")
    rows = [
        [str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in row]
        for row in values
    ]
    names, start = find_layout(rows[:HEAD_ROWS], reading.header_row)
    columns = [
        pa.array([row[at] or None for row in rows[start:]], pa.string()) for at in range(len(names))
    ]
    table = pa.table(columns, names=column_names(names))
    decimal = reading.decimal or sheet_decimal(rows[start : start + HEAD_ROWS]) or "."
    return sheet_rows([Batch(table, np.arange(start, len(rows)) + 1, decimal)], start)


def _read_libsvm(path: str) -> Iterator[Batch]:
    from sklearn.datasets import load_svmlight_file

    done = 0
    with io.BufferedReader(open_bytes(path)) as stream:
        while lines := stream.readlines(BATCH_BYTES):
            firsts = [line.partition(b"#")[0].split(None, 1)[:1] for line in lines]
            rows = done + 1 + np.flatnonzero([bool(first) for first in firsts])
            done += len(lines)
            try:
                # Columns keep the file's own indices, whether those start at 0 or at 1.
                matrix, _ = load_svmlight_file(
                    io.BytesIO(b"".join(lines)), zero_based=True, n_features=2**31 - 1
                )
            except ValueError as error:
                raise ValueError(f"Cannot read the file as LIBSVM text: {error}") from error
            if (odd := ~np.isfinite(matrix.data)).any():
                row = rows[np.searchsorted(matrix.indptr, odd.argmax(), "right") - 1]
                raise ValueError(f"Row {row} has a value that is not a finite number.")
            labels = pa.array([first[0] for first in firsts if first], pa.string())
            yield Batch(pa.table({"label": labels}), rows, ".", sparse.csr_array(matrix))
