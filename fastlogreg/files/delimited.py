"""Read delimited text. Libraries find the encoding and the dialect, and parse."""

import atexit
import csv
import io
import itertools
import os
import re
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastlogreg.files.batches import Batch, column_names
from fastlogreg.files.header import find_layout
from fastlogreg.files.notices import counted, notice, quoted
from fastlogreg.files.options import Reading
from fastlogreg.files.sheets import HEAD_ROWS, sheet_decimal, sheet_rows

HEAD_BYTES = 1 << 20  # shows the encoding, and is a good size for the parser's blocks
MAX_ROW_BYTES = 64 << 20  # millions of columns; a longer row comes from a stray quotation mark
DIALECT_CHARS = 3000  # the dialect detector takes time in proportion
_MIN_HEAD_ROWS = 12  # show the layout, however long they are
_MIN_BLOCK_ROWS = 16  # each block has a cost for every column, which wide tables must share out
_EXIT_WAIT_SECONDS = 0.25  # Arrow needs a millisecond, unless the machine is very busy

_callbacks: weakref.WeakSet[Callable[..., str]] = weakref.WeakSet()


@atexit.register
def _wait_for_arrow() -> None:
    """Arrow frees a callback on its own thread, which aborts a Python that is shutting down."""
    deadline = time.monotonic() + _EXIT_WAIT_SECONDS
    while _callbacks and time.monotonic() < deadline:
        time.sleep(0.001)


class _Top(NamedTuple):
    """The first rows of a file."""

    rows: list[list[str]]
    lines: list[int]  # for each row, the lines up to its end; a quoted cell may span several
    longest: int  # in characters
    quoted: bool  # the last of these lines begins with a quotation mark


def open_bytes(path: str) -> pa.NativeFile:
    with open(path, "rb") as file:
        gzipped = file.read(2) == b"\x1f\x8b"
    return pa.input_stream(pa.OSFile(os.fsencode(path)), "gzip" if gzipped else None)


def read_head(path: str) -> bytes:
    with open_bytes(path) as stream:
        return stream.read(HEAD_BYTES)


def read_csv(path: str, head: bytes, reading: Reading) -> Iterator[Batch]:
    if len(head) == HEAD_BYTES:  # end on a whole field, and on a whole UTF-16 character
        head = head[: (max(map(head.rfind, b"\n\r,;\t")) + 1) & ~1 or None]
    encoding = reading.encoding or _encoding(head)
    try:
        yield from _parse_csv(path, encoding, reading)
    except LookupError as error:
        raise ValueError(f"`Reading(encoding={encoding!r})` is not a known encoding.") from error
    except (UnicodeError, pa.ArrowInvalid) as error:
        if isinstance(error, pa.ArrowInvalid) and "UTF8" not in str(error):
            raise
        raise ValueError(
            f"The file is not {encoding} text ({error}). Name its encoding, as in "
            "`Reading(encoding='cp1252')`."
        ) from error


def _encoding(head: bytes) -> str:
    from charset_normalizer import from_bytes

    # Legacy code pages cannot be told apart by a few accents, so only the usual one is offered.
    usual = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252"]
    best = from_bytes(head, cp_isolation=usual, threshold=1.0, preemptive_behaviour=False).best()
    if best is None:
        raise ValueError(
            "The file is not Parquet, Excel, or text in UTF-8, UTF-16 or Windows-1252. "
            "If it is text, name its encoding with `Reading(encoding=...)`."
        )
    if best.encoding == "cp1252":
        notice("Read the text as Windows-1252; `Reading(encoding=...)` names another code page.")
    return best.encoding


def _lines(path: str, encoding: str) -> Iterator[str]:
    """The lines of a file. One beyond the limit is cut just above it."""
    with io.TextIOWrapper(io.BufferedReader(open_bytes(path)), encoding, newline="") as text:
        line = text.readline(MAX_ROW_BYTES + 1).removeprefix("\ufeff")
        while line:
            yield line
            line = text.readline(MAX_ROW_BYTES + 1)


def _dialect_sample(path: str, encoding: str) -> list[str]:
    """The starts of the first rows. Quoted text has no say in the dialect, so it is left out."""
    rows: list[str] = []
    pending: list[str] = []
    quotes = size = 0
    for line in _lines(path, encoding):
        pending.append(line)
        quotes, size = quotes + line.count('"'), size + len(line)
        if quotes % 2 == 0:
            rows.append("".join(pending))
            pending = []
        if size > MAX_ROW_BYTES or (size > DIALECT_CHARS and len(rows) >= _MIN_HEAD_ROWS):
            break
    rows.append("".join(pending))
    unquoted = (re.sub(r'"[^"]*("|$)|\0', '"text"', row).rstrip("\r\n") for row in rows)
    return [row[:DIALECT_CHARS] for row in unquoted if row.strip()]


def _delimiter(path: str, encoding: str) -> str:
    lines = _dialect_sample(path, encoding)
    if lines and re.fullmatch(r'"text"( "text")+( "?t?e?x?t?)?', lines[0]):
        return " "  # the default of R's write.table
    lines = [line.replace('"', "") for line in lines]
    lower = lines[len(lines) // 2 :]  # below any title
    usual = [mark for mark in ",;\t|" if 2 * sum(mark in line for line in lower) > len(lower)]
    if len(usual) < 2:
        return usual[0] if usual else ","
    from clevercsv import Detector  # slow to import, and needed only where there is a choice

    dialect = Detector().detect("\n".join(lines), delimiters=usual)
    return (dialect and dialect.delimiter) or ","


def _too_long(row: int) -> ValueError:
    return ValueError(
        f"Row {row} is longer than {MAX_ROW_BYTES >> 20} MB, the most that is read. Look there "
        "for a quotation mark that is never closed, or save the table as Parquet."
    )


def _read_top(path: str, encoding: str, delimiter: str) -> _Top:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    rows: list[list[str]] = []
    ends: list[int] = []
    sizes, quoted = [0], False

    def lines() -> Iterator[str]:
        nonlocal quoted
        for line in _lines(path, encoding):
            sizes[-1] += len(line)
            if sizes[-1] > MAX_ROW_BYTES:
                raise _too_long(len(sizes))
            quoted = line.startswith('"') if line.strip() else quoted
            yield line

    reader = csv.reader(lines(), delimiter=delimiter)
    for row in itertools.islice(reader, HEAD_ROWS):
        rows.append(row)
        ends.append(reader.line_num)
        sizes.append(0)
        if len(rows) >= _MIN_HEAD_ROWS and sum(sizes) > HEAD_BYTES:
            break
    return _Top(rows, ends, max(sizes), quoted)


def _parse_csv(path: str, encoding: str, reading: Reading) -> Iterator[Batch]:
    delimiter = reading.delimiter or _delimiter(path, encoding)
    top = _read_top(path, encoding, delimiter)
    layout = find_layout(top.rows, reading.header_row, delimiter == "," and not top.quoted)
    names, start = column_names(layout.names), layout.start
    decimal = reading.decimal or sheet_decimal(top.rows[start:])
    decimal = decimal or ("." if delimiter == "," else None)
    schema = pa.schema(dict.fromkeys(names, pa.string()))
    index = tuple(names[:1]) if layout.has_row_names else ()
    lines = top.lines[start - 1] if start else 0

    def blocks_of(size: int) -> Iterator[Batch]:
        done, warned, last_cell = start, False, ""
        for part, blank in _csv_blocks(path, schema, encoding, delimiter, lines, size):
            span = done + 1 + np.arange(len(part) + len(blank))
            numbers = np.setdiff1d(span, np.add(blank, start - lines), True)[: len(part)]
            done = numbers.max(initial=done)
            warned = warned or _warn_of_open_quote(part, numbers, delimiter)
            last_cell = (part.columns[-1][-1].as_py() or "") if len(part) else last_cell
            yield Batch(pa.table(part), numbers, decimal, index=index)
        if re.search(r"[\r\n]\s*\S", last_cell) and not _ends_in_quote(path, encoding):
            raise ValueError(
                f"Row {done}, column {quoted(names[-1])}: {quoted(last_cell)} opens a quotation "
                "mark that is never closed, which hides every later row. Mend that cell."
            )

    def blocks() -> Iterator[Batch]:
        """A row must fit in a block, so at a longer one the file is read again in larger blocks."""
        done, size = start, max(HEAD_BYTES, min(_MIN_BLOCK_ROWS * top.longest, MAX_ROW_BYTES))
        while top.rows[start:]:
            try:
                for block in blocks_of(size):
                    yield block.take(block.rows > done)
                    done = block.rows.max(initial=done)
                break
            except pa.ArrowInvalid as error:
                if "straddl" not in str(error):  # Arrow's word for a row that spans three blocks
                    raise
                if size >= MAX_ROW_BYTES:
                    raise _too_long(done + 1) from error
                size = min(8 * size, MAX_ROW_BYTES)
        if done == start:
            yield Batch(schema.empty_table(), np.arange(0), decimal, index=index)

    return sheet_rows(blocks, layout)


def _ends_in_quote(path: str, encoding: str) -> bool:
    """Arrow lets the end of the file close a quoted cell, so the file itself is asked."""
    filled = filter(None, (line.rstrip(" \t\r\n\x1a") for line in _lines(path, encoding)))
    return deque(filled, maxlen=1)[0].endswith('"')


def _warn_of_open_quote(part: pa.RecordBatch, numbers: np.ndarray, delimiter: str) -> bool:
    """A stray quote makes one valid cell of all the rows up to the next quote."""
    for name, column in zip(part.column_names, part.columns, strict=True):
        data = column.buffers()[2]
        if data is None or b"\n" not in data.to_pybytes():  # far quicker than a search by cell
            continue
        wide = pc.greater_equal(pc.count_substring(column, delimiter), part.num_columns - 1)
        at = pc.index(pc.and_(wide, pc.match_substring(column, "\n")), True).as_py()
        if at >= 0:
            notice(
                f"Row {numbers[at]}, column {quoted(name)}: {quoted(column[at].as_py())} is one "
                "cell of several lines. If those are rows, mend the quotation mark that opens it."
            )
            return True
    return False


def _csv_blocks(
    path: str, schema: pa.Schema, encoding: str, delimiter: str, skip: int, size: int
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

    _callbacks.add(on_ragged)
    try:
        with pyarrow.csv.open_csv(
            open_bytes(path),
            pyarrow.csv.ReadOptions(
                column_names=schema.names,
                skip_rows=skip,
                encoding=encoding,
                block_size=size,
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
            "Mend or delete that row, or pass `Reading(delimiter=...)` or "
            "`Reading(header_row=...)`."
        ) from error
