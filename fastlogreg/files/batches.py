"""Rows as they come from a file."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from fastlogreg.files.cells import Cells, Origin
from fastlogreg.files.notices import notice, quoted

BATCH_BYTES = 16 << 20  # large enough to hide the cost of a call, and a bound on memory


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a file."""

    table: pa.Table
    rows: np.ndarray  # their numbers in the file, as a spreadsheet would show them
    decimal: str | None = "."  # None where the file does not show it
    matrix: sparse.csr_array | None = None  # LIBSVM features, beside a table of labels
    origin: Origin = "text"
    index: tuple[str, ...] = ()  # the columns that hold pandas' index or R's row names
    span: range | None = None  # the numbers of these rows and of the skipped ones among them
    totals: int | None = None  # the number of a last row that seems to sum up the others

    def cells(
        self, name: str, missing: Sequence[str] = (), not_missing: Sequence[str] = ()
    ) -> Cells:
        return Cells(
            name,
            self.table[name],
            self.rows,
            self.decimal,
            missing,
            not_missing,
            self.origin,
            name in self.index,
        )

    def take(self, keep: np.ndarray) -> "Batch":
        """The rows where the mask is true."""
        if keep.all():
            return self
        matrix = None if self.matrix is None else self.matrix[keep]
        return replace(self, table=self.table.filter(keep), rows=self.rows[keep], matrix=matrix)

    def without_totals(self) -> "Batch":
        if self.totals is None:
            return self
        notice(f"Skipped row {self.totals}, which holds totals.")
        return replace(self.take(self.rows != self.totals), totals=None)


def join(batches: Sequence[Batch]) -> Batch:
    matrices = [batch.matrix for batch in batches if batch.matrix is not None]
    first, last = batches[0].span, batches[-1].span
    return replace(
        batches[0],
        table=pa.concat_tables(batch.table for batch in batches),
        rows=np.concatenate([batch.rows for batch in batches]),
        matrix=sparse.vstack(matrices, format="csr") if matrices else None,
        span=None if first is None or last is None else range(first.start, last.stop),
        totals=batches[-1].totals,
    )


def column_names(given: Iterable[object]) -> list[str]:
    names = [" ".join(str(name).split()) or f"column_{at}" for at, name in enumerate(given, 1)]
    twice = pd.Index(names).duplicated()
    if twice.any():
        name = names[twice.argmax()]
        raise ValueError(
            f"Columns {names.index(name) + 1} and {twice.argmax() + 1} are both named "
            f"{quoted(name)}. Rename one, or pass `Reading(header_row=...)` if those are not "
            "the names."
        )
    return names
