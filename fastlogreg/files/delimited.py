"""Read delimited text. Libraries find the encoding and the dialect, and parse."""

import csv
import io
import itertools
import os
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastlogreg.files.batches import HEAD_ROWS, Batch, column_names, sheet_decimal, sheet_rows
from fastlogreg.files.header import find_layout
from fastlogreg.files.notices import counted, notice, quoted
from fastlogreg.files.options import Reading

HEAD_BYTES = 1 << 20  # shows the encoding, and holds the header of a very wide table
DIALECT_CHARS = 3000  # the dialect detector takes time in proportion


def open_bytes(path: str) -> pa.NativeFile:
    with open(path, "rb") as file:
        gzipped = file.read(2) == b"\x1f\x8b"
    return pa.input_stream(pa.OSFile(os.fsencode(path)), "gzip" if gzipped else None)


def read_head(path: str) -> bytes:
    with open_bytes(path) as stream:
        return stream.read(HEAD_BYTES)


def read_csv(path: str, head: bytes, reading: Reading) -> Iterator[Batch]:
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
    lines = [line for line in text[: 100 * DIALECT_CHARS].splitlines() if line.strip()]
    ends = itertools.accumulate(map(len, lines))
    sample = "\n".join(lines[: max(12, sum(end < DIALECT_CHARS for end in ends))])
    # Quoted text has no say in the choice, and a quote that the sample cuts open would mislead.
    sample = re.sub(r'"[^"]*("|$)|\0', "text", sample)
    lines = sample.split("\n")
    lower = lines[len(lines) // 2 :]  # below any title
    usual = [mark for mark in ",;\t|" if 2 * sum(mark in line for line in lower) > len(lower)]
    if len(usual) < 2:
        return usual[0] if usual else ","
    from clevercsv import Detector  # slow to import, and needed only where there is a choice

    dialect = Detector().detect(sample, delimiters=usual)
    return (dialect and dialect.delimiter) or ","


def _parse_csv(path: str, text: str, encoding: str, reading: Reading) -> Iterator[Batch]:
    delimiter = reading.delimiter or _delimiter(text)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    top = [(row, reader.line_num) for row in itertools.islice(reader, HEAD_ROWS)]
    rows = [row for row, _ in top]
    given, start = find_layout(rows, reading.header_row)
    names = column_names(given)
    decimal = reading.decimal or sheet_decimal(rows[start:]) or ("." if delimiter == "," else None)
    schema = pa.schema(dict.fromkeys(names, pa.string()))
    lines = top[start - 1][1] if start else 0

    def blocks() -> Iterator[Batch]:
        yield Batch(schema.empty_table(), np.arange(0), decimal)
        done, warned = start, False
        for part, blank in (
            _csv_blocks(path, schema, encoding, delimiter, lines) if rows[start:] else ()
        ):
            span = done + 1 + np.arange(len(part) + len(blank))
            numbers = np.setdiff1d(span, np.add(blank, start - lines), True)[: len(part)]
            done = numbers.max(initial=done)
            warned = warned or _warn_of_open_quote(part, numbers, delimiter)
            yield Batch(pa.table(part), numbers, decimal)

    return sheet_rows(blocks(), start)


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
            open_bytes(path),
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
