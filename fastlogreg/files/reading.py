"""Read CSV, Parquet, Excel or LIBSVM files, or a DataFrame, as batches of rows."""

import codecs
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
import pyarrow.compute as pc
from scipy import sparse

from fastlogreg.files.batches import BATCH_BYTES, Batch, column_names, join
from fastlogreg.files.delimited import HEAD_BYTES, open_bytes, read_csv, read_head
from fastlogreg.files.options import Reading
from fastlogreg.files.workbook import read_workbook

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Batch

BATCH_ROWS = 1 << 16  # of Parquet: large enough to hide the cost of a call, and a bound on memory
_LABEL = rb"[-+]?[\d.]+([eE][-+]?\d+)?"
_PAIR = rb"[ \t]+\w+:[-+\w.]+"
# After any comments and bare labels, a label with pairs. A long line need not end within the head.
_LIBSVM = re.compile(
    rb"(\s*#.*\n|\s*%(label)b *\r?\n)*\s*%(label)b((%(pair)b){20}|(%(pair)b)+\s*(#|\n|$))"
    % {b"label": _LABEL, b"pair": _PAIR}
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
                yield from read_workbook(path, reading)
            elif _LIBSVM.match(head.removeprefix(codecs.BOM_UTF8)):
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
    arrays = [_from_series(column) for _, column in frame.items()]
    table = pa.table(arrays, names=column_names(frame.columns))
    return Batch(table, np.arange(1, len(frame) + 1), reading.decimal or ".", origin="typed")


def _from_series(column: pd.Series) -> pa.Array:
    """Arrow has no intervals, as `pd.cut` makes, and no mixed types: those become text."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        if column.cat.categories.inferred_type.startswith(("mixed", "interval", "period")):
            column = column.cat.rename_categories(str)
    elif isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    elif pd.api.types.infer_dtype(column).startswith("mixed"):
        column = column.astype("string")
    return _plain(pa.array(column, from_pandas=True))


def _plain(array: pa.Array) -> pa.Array:
    """The same values, in a type that Arrow's functions all take."""
    if isinstance(array.type, pa.BaseExtensionType):  # such as a UUID
        array = array.cast(array.type.storage_type)
    return array.cast(pa.large_string()) if pa.types.is_string_view(array.type) else array


def _read_parquet(path: str, reading: Reading) -> Iterator[Batch]:
    from pyarrow import parquet

    with parquet.ParquetFile(
        open_bytes(path),
        buffer_size=HEAD_BYTES,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",  # nanoseconds overflow beyond the year 2262
    ) as file:
        schema, done = file.schema_arrow, 0
        names, written = column_names(schema.names), schema.pandas_metadata or {}
        index = tuple(
            name
            for name, stored in zip(names, schema.names, strict=True)
            if stored in written.get("index_columns", ()) or stored.startswith("__index_level_")
        )
        categoricals = {
            column.get("field_name"): bool((column.get("metadata") or {}).get("ordered"))
            for column in written.get("columns", ())
            if column.get("pandas_type") == "categorical"
        }
        empty = [pa.RecordBatch.from_pylist([], schema)]
        for part in file.iter_batches(BATCH_ROWS) if file.metadata.num_rows else empty:
            part.validate(full=True)
            columns = [
                _as_categorical(column, categoricals[name]) if name in categoricals else column
                for name, column in zip(schema.names, map(_plain, part.columns), strict=True)
            ]
            # pandas stores its index last, and shows it first.
            table = pa.table(columns, names=names)
            table = table.select(sorted(names, key=lambda name: name not in index))
            rows = done + 1 + np.arange(len(part))
            yield Batch(table, rows, reading.decimal or ".", origin="typed", index=index)
            done += len(part)


def _as_categorical(array: pa.Array, ordered: bool) -> pa.Array:
    """Parquet keeps the levels only of text. Those of other categoricals are found, and sorted."""
    if pa.types.is_dictionary(array.type) or pa.types.is_null(array.type):
        return array
    levels = pc.unique(array).drop_null().sort()
    return pa.DictionaryArray.from_arrays(pc.index_in(array, levels), levels, ordered=ordered)


def _read_libsvm(path: str) -> Iterator[Batch]:
    from sklearn.datasets import load_svmlight_file

    done = 0
    with io.BufferedReader(open_bytes(path)) as stream:
        while lines := stream.readlines(BATCH_BYTES):
            lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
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
