"""Read CSV, Parquet, Excel or LIBSVM files, or a DataFrame, as batches of untyped cells."""

import csv
import io
import itertools
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from scipy import sparse

from fastlogreg.workflow.cells import Cells, decimal_mark, tidy
from fastlogreg.workflow.header import find_layout
from fastlogreg.workflow.notices import counted, listing, notice, quoted
from fastlogreg.workflow.options import Reading

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame

HEAD_BYTES = 1 << 20  # shows the encoding, and holds the header of a very wide table
HEAD_ROWS = 100  # shows the header and the decimal mark
DIALECT_CHARS = 3000  # the dialect detector takes time in proportion
BATCH_BYTES = 16 << 20  # large enough to hide the cost of a call, and a bound on memory
BATCH_ROWS = 1 << 16  # the same for Parquet

_LIBSVM = re.compile(
    rb"(\s*#.*\n|\s*[-+]?[\d.]+ *\r?\n)*\s*[-+]?[\d.]+([ \t]+\w+:[-+\w.]+)+\s*(#|\n|$)"
)
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a file."""

    table: pa.Table
    rows: np.ndarray  # their numbers in the file, as a spreadsheet would show them
    decimal: str | None = "."  # None where the file does not show it
    matrix: sparse.csr_array | None = None  # LIBSVM features, beside a table of labels

    def cells(self, name: str, missing: Sequence[str] = ()) -> Cells:
        return Cells(name, self.table[name], self.rows, self.decimal, missing)

    def take(self, keep: np.ndarray) -> "Batch":
        """The rows where the mask is true."""
        if keep.all():
            return self
        matrix = None if self.matrix is None else self.matrix[keep]
        return Batch(self.table.filter(keep), self.rows[keep], self.decimal, matrix)


def read_table(source: Source, reading: Reading) -> Batch:
    """All the rows of a source."""
    batches = list(read_batches(source, reading))
    if not sum(len(batch.rows) for batch in batches):
        raise ValueError("The file has no rows of data.")
    return _join(batches)


def read_batches(source: Source, reading: Reading) -> Iterator[Batch]:
    """At least one batch. The format is told by the content, and "-" is standard input."""
    if isinstance(source, pd.DataFrame):
        yield _from_frame(source, reading)
        return
    with ExitStack() as stack:
        path = _rereadable(os.fspath(source), stack)
        try:
            with _open(path) as stream:
                head = stream.read(HEAD_BYTES)
            if head.startswith(b"PAR1"):
                yield from _read_parquet(path, reading)
            elif head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                yield _without_total(_read_excel(path, reading))
            elif _LIBSVM.match(head):
                yield from _read_libsvm(path)
            else:
                yield from _read_csv(path, head, reading)
        except (pa.ArrowException, OSError, csv.Error, OverflowError) as error:
            name = "standard input" if source == "-" else source
            raise ValueError(f"Cannot read {name}: {error}") from error


def _rereadable(path: str, stack: ExitStack) -> str:
    """A pipe can be read only once, so it is first copied to a temporary file."""
    if os.path.isfile(path):
        return path
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "input")
    with sys.stdin.buffer if path == "-" else open(path, "rb") as pipe, copy.open("wb") as file:
        shutil.copyfileobj(pipe, file)
    return str(copy)


def _open(path: str) -> pa.NativeFile:
    with open(path, "rb") as file:
        gzipped = file.read(2) == b"\x1f\x8b"
    return pa.input_stream(pa.OSFile(os.fsencode(path)), "gzip" if gzipped else None)


def _join(batches: Sequence[Batch]) -> Batch:
    matrices = [batch.matrix for batch in batches if batch.matrix is not None]
    return replace(
        batches[0],
        table=pa.concat_tables(batch.table for batch in batches),
        rows=np.concatenate([batch.rows for batch in batches]),
        matrix=sparse.vstack(matrices, format="csr") if matrices else None,
    )


def _names(given: Iterable[object]) -> list[str]:
    names = [" ".join(str(name).split()) or f"column_{at}" for at, name in enumerate(given, 1)]
    twice = pd.Index(names).duplicated()
    if twice.any():
        name = names[twice.argmax()]
        raise ValueError(
            f"Columns {names.index(name) + 1} and {twice.argmax() + 1} are both named "
            f"{quoted(name)}. Rename one, or pass --header-row if those are not the names."
        )
    return names


def _from_frame(frame: pd.DataFrame, reading: Reading) -> Batch:
    arrays = []
    for _, column in frame.items():
        mixed = pd.api.types.infer_dtype(column).startswith("mixed")
        arrays.append(pa.array(column.astype("string") if mixed else column, from_pandas=True))
    table = pa.table(arrays, names=_names(frame.columns))
    return Batch(table, np.arange(1, len(frame) + 1), reading.decimal or ".")


def _read_parquet(path: str, reading: Reading) -> Iterator[Batch]:
    from pyarrow import parquet

    with parquet.ParquetFile(_open(path), buffer_size=HEAD_BYTES, pre_buffer=False) as file:
        names, done = _names(file.schema_arrow.names), 0
        empty = [pa.RecordBatch.from_pylist([], file.schema_arrow)]
        for part in file.iter_batches(BATCH_ROWS) if file.metadata.num_rows else empty:
            table = pa.table(part.columns, names=names)
            table.validate(full=True)
            yield Batch(table, done + 1 + np.arange(len(part)), reading.decimal or ".")
            done += len(part)


def _read_excel(path: str, reading: Reading) -> Batch:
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
    table = pa.table(columns, names=_names(names))
    decimal = reading.decimal or _decimal(rows[start : start + HEAD_ROWS]) or "."
    return _without_empty_rows(Batch(table, np.arange(start, len(rows)) + 1, decimal))


def _read_libsvm(path: str) -> Iterator[Batch]:
    from sklearn.datasets import load_svmlight_file

    done = 0
    with io.BufferedReader(_open(path)) as stream:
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


def _read_csv(path: str, head: bytes, reading: Reading) -> Iterator[Batch]:
    if len(head) == HEAD_BYTES:  # end on a whole line, and on a whole UTF-16 character
        head = head[: (max(head.rfind(b"\n"), head.rfind(b"\r")) + 1) & ~1 or None]
    encoding = reading.encoding or _encoding(head)
    try:
        text = head.decode(encoding).removeprefix("\ufeff")
        yield from _parse_csv(path, text, encoding, reading)
    except LookupError as error:
        raise ValueError(f"--encoding {encoding} is not a known encoding.") from error
    except (UnicodeError, pa.ArrowInvalid) as error:
        if isinstance(error, pa.ArrowInvalid) and "UTF8" not in str(error):
            raise
        raise ValueError(
            f"The file is not {encoding} text ({error}). Name its --encoding, such as cp1252."
        ) from error


def _encoding(head: bytes) -> str:
    from charset_normalizer import from_bytes

    # Legacy code pages cannot be told apart by a few accents, so only the usual one is offered.
    usual = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252"]
    best = from_bytes(head, cp_isolation=usual, threshold=1.0, preemptive_behaviour=False).best()
    if best is None:
        raise ValueError(
            "The file is not Parquet, Excel, or text in UTF-8, UTF-16 or Windows-1252. "
            "If it is text, name its encoding with --encoding."
        )
    if best.encoding == "cp1252":
        notice("Read the text as Windows-1252; --encoding names another code page.")
    return best.encoding


def _delimiter(text: str) -> str:
    from clevercsv import Detector

    lines = [line for line in text[: 100 * DIALECT_CHARS].splitlines() if line.strip()]
    ends = itertools.accumulate(map(len, lines))
    sample = "\n".join(lines[: max(8, sum(end < DIALECT_CHARS for end in ends))])
    # Quoted text has no say in the choice, and a quote that the sample cuts open would mislead.
    sample = re.sub(r'"[^"]*("|$)|\0', "text", sample)
    dialect = Detector().detect(sample, delimiters=[",", ";", "\t", "|"]) if sample else None
    return (dialect and dialect.delimiter) or ","


def _decimal(rows: Sequence[Sequence[str]]) -> str | None:
    mark = decimal_mark(tidy(pa.array([cell for row in rows for cell in row], pa.string())))
    if mark == ",":
        notice("Read the comma as the decimal mark; --decimal . says otherwise.")
    return mark


def _parse_csv(path: str, text: str, encoding: str, reading: Reading) -> Iterator[Batch]:
    delimiter = reading.delimiter or _delimiter(text)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    top = [(row, reader.line_num) for row in itertools.islice(reader, HEAD_ROWS)]
    rows = [row for row, _ in top]
    given, start = find_layout(rows, reading.header_row)
    names = _names(given)
    decimal = reading.decimal or _decimal(rows[start:]) or ("." if delimiter == "," else None)
    schema = pa.schema(dict.fromkeys(names, pa.string()))
    pending = [Batch(schema.empty_table(), np.arange(0), decimal)]
    if start < len(rows):
        lines = top[start - 1][1] if start else 0
        size, done = 0, start
        for part, blank in _csv_blocks(path, schema, encoding, delimiter, lines):
            span = done + 1 + np.arange(len(part) + len(blank))
            numbers = np.setdiff1d(span, np.add(blank, start - lines), True)[: len(part)]
            done = numbers[-1] if len(part) else done
            batch = _without_empty_rows(Batch(pa.table(part), numbers, decimal))
            if size > BATCH_BYTES and len(batch.rows):
                yield _join(pending)
                pending, size = [], 0
            pending.append(batch)
            size += part.nbytes
    yield _without_total(_join(pending))


def _csv_blocks(
    path: str, schema: pa.Schema, encoding: str, delimiter: str, skip: int
) -> Iterator[tuple[pa.RecordBatch, list[int]]]:
    """Blocks of text cells, with the numbers of the blank lines that the parser has dropped."""
    blank: list[int] = []
    ragged: list[pyarrow.csv.InvalidRow] = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f" \t\x1a{delimiter}"):
            ragged.append(row)
            return "error"
        blank.append(row.number)
        return "skip"

    try:
        with pyarrow.csv.open_csv(
            _open(path),
            pyarrow.csv.ReadOptions(
                column_names=schema.names,
                skip_rows=skip,
                encoding=encoding,
                block_size=HEAD_BYTES,
                use_threads=False,  # threads would lose the numbers of the rows
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=schema, null_values=[""], strings_can_be_null=True
            ),
        ) as blocks:
            for block in blocks:
                yield block, blank
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        row = ragged[0]
        raise ValueError(
            f"Row {row.number} ({quoted(row.text)}) has {counted(row.actual_columns, 'field')} "
            f"where the table has {row.expected_columns}, split at {delimiter!r}. "
            "Mend or delete that row, or pass --delimiter or --header-row."
        ) from error


def _without_empty_rows(batch: Batch) -> Batch:
    if batch.table.num_columns == 1:  # there, an empty row is a gap
        return batch
    empty = np.ones(len(batch.rows), bool)
    for column in batch.table.columns:
        blank = pc.fill_null(pc.utf8_is_space(column), True)
        empty &= blank.to_numpy(zero_copy_only=False)
        if not empty.any():
            break
    return batch.take(~empty)


def _without_total(batch: Batch) -> Batch:
    """Spreadsheets often end in a row of sums, which would be a huge outlier."""
    for column in batch.table.columns if len(batch.rows) > 1 else ():
        if cell := (column[-1].as_py() or "").strip():
            if _TOTAL.fullmatch(cell) and pc.index(column, column[-1]).as_py() == len(column) - 1:
                notice(f"Skipped row {batch.rows[-1]}, which holds totals.")
                return batch.take(batch.rows != batch.rows[-1])
            break
    return batch
