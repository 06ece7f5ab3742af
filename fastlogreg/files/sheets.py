"""The tidying that CSV files and workbooks both need: empty rows, and a last row of totals."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from fastlogreg.files.batches import BATCH_BYTES, Batch, join
from fastlogreg.files.cells import Cells
from fastlogreg.files.header import Layout
from fastlogreg.files.notices import counted, notice
from fastlogreg.files.spellings import common_unit, decimal_mark, is_figure, tidy

HEAD_ROWS = 100  # shows the header and the decimal mark
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)
_COLUMNS_SUMMED = 30  # are enough to know a row of totals, however wide the table
_MIN_ADDENDS = 3  # that are not 0; fewer often add up to the next row by chance
_SUM_ROUNDING = 1e-3  # relative; a sheet sums the exact values, and shows rounded ones

Blocks = Callable[[], Iterable[Batch]]  # reads the rows below the header, each time it is called


def sheet_decimal(rows: Sequence[Sequence[str]]) -> str | None:
    mark = decimal_mark(tidy([cell for row in rows for cell in row]))
    if mark == ",":
        notice("Read the comma as the decimal mark; `Reading(decimal='.')` says otherwise.")
    return mark


def sheet_rows(blocks: Blocks, layout: Layout) -> Iterator[Batch]:
    """The rows of data, in batches of a useful size.

    Their spans run from the row below the header to the last row that is not empty. A row of
    totals is only marked, since training and prediction need different degrees of certainty.
    """
    pending: list[Batch] = []
    size, kept, spanned, last = 0, 0, layout.header_end, layout.start
    for block in blocks():
        filled = _filled_rows(block)
        if filled.any():
            if size > BATCH_BYTES and last > spanned:
                batch = join(pending)
                end = int(batch.rows[-1])
                yield replace(batch, span=range(spanned + 1, end + 1))
                pending, size, spanned = [], 0, end
            last = int(block.rows[filled][-1])
        if block.table.num_columns > 1:  # in a single column, an empty row is a gap
            block = block.take(filled)
        pending.append(block)
        size, kept = size + block.table.nbytes, kept + len(block.rows)
    if layout.start + kept < last:
        notice(f"Skipped {counted(last - layout.start - kept, 'empty row')} within the table.")
    batch = join(pending)
    batch = batch.take(batch.rows <= last)
    has_totals = _ends_in_totals(batch, blocks if spanned > layout.header_end else None)
    yield replace(batch, span=range(spanned + 1, last + 1), totals=last if has_totals else None)


def total_label(batch: Batch) -> str | None:
    """The column in which the last row begins with a word such as "Total", if it does."""
    for name in batch.table.column_names[:_COLUMNS_SUMMED]:
        if cell := (batch.table[name][-1].as_py() or "").strip():
            return name if _TOTAL.fullmatch(cell) else None
    return None


def _filled_rows(batch: Batch) -> np.ndarray:
    filled = np.zeros(len(batch.rows), bool)
    for column in batch.table.columns:
        blank = pc.fill_null(pc.utf8_is_space(column), True)
        filled |= ~blank.to_numpy(zero_copy_only=False)
        if filled.all():
            break
    return filled


@dataclass
class _Above:
    """What a column holds above its last cell."""

    rows: int = 0
    empty: int = 0
    numbers: int = 0
    addends: int = 0  # numbers that are not 0
    total: float = 0.0
    largest: float = 0.0  # in size
    whole: bool = True
    has_last_cell: bool = False

    def add(self, cells: Cells, last_cell: str) -> None:
        values = _numbers(cells)
        values = values[np.isfinite(values)]
        self.rows += len(cells.array)
        self.empty += cells.array.null_count
        self.numbers += len(values)
        self.addends += int(np.count_nonzero(values))
        self.total += values.sum()
        self.largest = np.abs(values).max(initial=self.largest)
        self.whole &= bool((values % 1 == 0).all())
        self.has_last_cell |= pc.index(cells.array, last_cell).as_py() >= 0

    def adds_up_to(self, figure: float) -> bool:
        return bool(abs(figure - self.total) <= (0 if self.whole else _SUM_ROUNDING * abs(figure)))

    def is_dwarfed_by(self, figure: float) -> bool:
        return self.addends >= _MIN_ADDENDS and abs(figure) > 2 * self.largest


def _numbers(cells: Cells) -> np.ndarray:
    with suppress(ValueError):  # an unknown decimal mark is reported when the column is typed
        return cells.numbers("" if cells.plain_numbers is not None else common_unit(cells.probe))[0]
    return np.full(len(cells.array), np.nan)


def _ends_in_totals(batch: Batch, whole_sheet: Blocks | None) -> bool:
    """Whether the last row sums up the others. `whole_sheet` is None if the batch is all of it.

    "Total" may be a category or a firm, so the word alone does not decide.
    """
    if batch.table.num_columns < 2 or not len(batch.rows):
        return False
    names = batch.table.column_names[:_COLUMNS_SUMMED]
    last = {name: batch.table[name][-1].as_py() or "" for name in names}
    filled = [name for name in names if last[name].strip()]
    words = [name for name in filled if not is_figure(last[name].strip())]
    label = total_label(batch)
    if label is None and len(words) > 1:
        return False
    if any(pc.index(batch.table[name], last[name]).as_py() < len(batch.rows) - 1 for name in words):
        return False  # a category of its column, so this is a row of data
    figures = {name: _numbers(batch.cells(name))[-1] for name in filled if name not in words}

    def tally(parts: Iterable[Batch]) -> dict[str, _Above]:
        found = {name: _Above() for name in (names if label else figures)}
        for part in parts:
            part = replace(part, table=part.table.select(list(found)))
            part = part.take(part.rows < batch.rows[-1])
            for name, column in found.items():
                column.add(part.cells(name), last[name])
        return found

    if not (label or figures):
        return False
    above = tally([batch])
    if whole_sheet is not None:  # reading it again is slow, so the row must first stand out
        if not (label or any(abs(figures[name]) > 2 * above[name].largest for name in figures)):
            return False
        above = tally(whole_sheet())
    sums = [name for name, figure in figures.items() if above[name].adds_up_to(figure)]
    if label is None:
        # One sum beside a new word, or in a full row, may be chance.
        enough = len(sums) > 1 or (not words and len(filled) < len(names))
        telling = any(above[name].addends >= _MIN_ADDENDS for name in sums)
        return len(sums) == len(figures) and enough and telling
    return not above[label].has_last_cell and (
        any(above[name].addends > 1 for name in sums)
        or any(above[name].is_dwarfed_by(figure) for name, figure in figures.items())
        or above[label].numbers > above[label].rows / 2
        or any(not above[name].empty for name in names if name not in filled)
    )
