"""Read CSV, Parquet, Excel or LIBSVM files, or a table in memory, as batches of rows."""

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
import pyarrow as pa
from scipy import sparse

from fastlogreg.files.batches import BATCH_BYTES, Batch, join
from fastlogreg.files.delimited import HEAD_BYTES, open_bytes, read_csv, read_head
from fastlogreg.files.frames import Frame, from_frame
from fastlogreg.files.options import Reading
from fastlogreg.files.workbook import read_workbook

Source: TypeAlias = str | os.PathLike[str] | Frame | Batch

BATCH_ROWS = 1 << 16  # of Parquet: large enough to hide the cost of a call, and a bound on memory
_LABEL = rb"[-+]?[\d.]+([eE][-+]?\d+)?"
_PAIR = rb"[ \t]+\w+:[-+\w.]+"
# After any comments and bare labels, a label with pairs. A long line need not end within the head.
_LIBSVM = re.compile(
    rb"(\s*#.*\n|\s*%(label)b *\r?\n)*\s*%(label)b((%(pair)b){20}|(%(pair)b)+\s*(#|\n|$))"
    % {b"label": _LABEL, b"pair": _PAIR}
)


def read_table(source: Source, reading: Reading) -> Batch:
    """All the rows of a source, but for a row of totals."""
    batch = join(list(read_batches(source, reading))).without_totals()
    if not len(batch.rows):
        raise ValueError("The file has no rows of data.")
    return batch


def read_batches(source: Source, reading: Reading) -> Iterator[Batch]:
    """At least one batch. The format is told by the content, and "-" is standard input."""
    if not isinstance(source, str | os.PathLike):
        yield source if isinstance(source, Batch) else from_frame(source, reading)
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


def _read_parquet(path: str, reading: Reading) -> Iterator[Batch]:
    from pyarrow import parquet

    with parquet.ParquetFile(
        open_bytes(path),
        buffer_size=HEAD_BYTES,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",  # nanoseconds overflow beyond the year 2262
    ) as file:
        done, empty = 0, [pa.RecordBatch.from_pylist([], file.schema_arrow)]
        for part in file.iter_batches(BATCH_ROWS) if file.metadata.num_rows else empty:
            part.validate(full=True)
            table = pa.table(part).replace_schema_metadata(file.schema_arrow.metadata)
            yield from_frame(table, reading, first_row=done + 1)
            done += len(part)


def _read_libsvm(path: str) -> Iterator[Batch]:
    from sklearn.datasets import load_svmlight_file

    done, spanned = 0, 0
    spellings: dict[float, bytes] = {}  # a label is a number, and keeps its first spelling
    with io.BufferedReader(open_bytes(path)) as stream:
        while lines := stream.readlines(BATCH_BYTES):
            lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
            firsts = [line.partition(b"#")[0].split(None, 1)[:1] for line in lines]
            rows = done + 1 + np.flatnonzero([bool(first) for first in firsts])
            done += len(lines)
            try:
                # Columns keep the file's own indices, whether those start at 0 or at 1.
                matrix, values = load_svmlight_file(
                    io.BytesIO(b"".join(lines)), zero_based=True, n_features=2**31 - 1
                )
            except ValueError as error:
                raise ValueError(f"Cannot read the file as LIBSVM text: {error}") from error
            if (odd := ~np.isfinite(matrix.data)).any():
                row = rows[np.searchsorted(matrix.indptr, odd.argmax(), "right") - 1]
                raise ValueError(f"Row {row} has a value that is not a finite number.")
            written = (first[0] for first in firsts if first)
            labels = pa.array(map(spellings.setdefault, values.tolist(), written), pa.string())
            # Comments above the first row are like a header. Any later line counts as a row.
            start = spanned + 1 if spanned or not len(rows) else int(rows[0])
            spanned = int(rows.max(initial=spanned))
            table, span = pa.table({"label": labels}), range(start, spanned + 1)
            yield Batch(table, rows, ".", sparse.csr_array(matrix), span=span)
