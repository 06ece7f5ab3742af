"""Rows as they come from a file, and the tidying that every kind of sheet needs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fastlogreg.files.cells import Cells, decimal_mark, tidy
from fastlogreg.files.notices import counted, notice, quoted

HEAD_ROWS = 100  # shows the header and the decimal mark
BATCH_BYTES = 16 << 20  # large enough to hide the cost of a call, and a bound on memory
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


def join(batches: Sequence[Batch]) -> Batch:
    matrices = [batch.matrix for batch in batches if batch.matrix is not None]
    return replace(
        batches[0],
        table=pa.concat_tables(batch.table for batch in batches),
        rows=np.concatenate([batch.rows for batch in batches]),
        matrix=sparse.vstack(matrices, format="csr") if matrices else None,
    )


def column_names(given: Iterable[object]) -> list[str]:
    names = [" ".join(str(name).split()) or f"column_{at}" for at, name in enumerate(given, 1)]
    twice = pd.Index(names).duplicated()
    if twice.any():
        name = names[twice.argmax()]
        raise ValueError(
            f"Columns {names.index(name) + 1} and {twice.argmax() + 1} are both named "
            f"{quoted(name)}. Rename one, or pass --header-row if those are not the names."
        )
    return names


def sheet_decimal(rows: Sequence[Sequence[str]]) -> str | None:
    mark = decimal_mark(tidy(pa.array([cell for row in rows for cell in row], pa.string())))
    if mark == ",":
        notice("Read the comma as the decimal mark; --decimal . says otherwise.")
    return mark


def sheet_rows(blocks: Iterable[Batch], start: int) -> Iterator[Batch]:
    """The blocks below row `start`, without empty rows or totals, in batches of a useful size."""
    pending: list[Batch] = []
    size, kept, last = 0, 0, start
    for block in map(_without_empty_rows, blocks):
        if len(block.rows):
            if size > BATCH_BYTES:
                yield join(pending)
                pending, size = [], 0
            kept, last = kept + len(block.rows), block.rows[-1]
        pending.append(block)
        size += block.table.nbytes
    if start + kept < last:
        notice(f"Skipped {counted(last - start - kept, 'empty row')} within the table.")
    yield _without_total(join(pending))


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
    for column in batch.table.columns if min(batch.table.shape) > 1 else ():
        if cell := (column[-1].as_py() or "").strip():
            if _TOTAL.fullmatch(cell) and pc.index(column, column[-1]).as_py() == len(column) - 1:
                notice(f"Skipped row {batch.rows[-1]}, which holds totals.")
                return batch.take(batch.rows != batch.rows[-1])
            break
    return batch
