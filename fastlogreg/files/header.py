"""Find the column names, and the first row of data, in the top rows of a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastlogreg.files.notices import counted, notice, quoted
from fastlogreg.files.spellings import DATE, DURATION, NUMBER_GAPS, is_figure

Rows = Sequence[Sequence[str]]
_DASHES = re.compile("[-\u2013\u2014]+")


class Layout(NamedTuple):
    names: list[str]  # "" for a column without one
    start: int  # index of the first row of data
    header_end: int  # index of the first row below the header, which may hold units

    @property
    def has_row_names(self) -> bool:
        """pandas and R write a header that names every column but that of the row names."""
        return len(self.names) > 1 and not self.names[0] and any(self.names)


class _Evidence(NamedTuple):
    """What the cells of a row say about it, given the rows below."""

    words: int  # above a column of numbers: a sign of a header
    strangers: int  # words that their column of a few categories lacks: a weaker sign
    numbers: int  # and dates: a sign of data
    repeats: int  # words that recur in their column: a weaker sign


def find_layout(raw: Rows, header_row: int | None, may_split_numbers: bool = False) -> Layout:
    """With `may_split_numbers`, a field too many in each row may come from a decimal comma."""
    rows = [[cell.strip() for cell in row] for row in raw]
    filled = [at for at, row in enumerate(rows) if any(row)]
    if not filled:
        raise ValueError("The file is empty.")
    first = filled[0] if header_row is None else header_row - 1
    if first in filled and _omits_row_names(rows[first], rows[first + 1 :], may_split_numbers):
        notice("The header is one field short, so the first column holds row names, as R writes.")
        return Layout(["", *rows[first]], first + 1, first + 1)
    if header_row is None:
        top, has_header = _find_top(rows, filled)
    elif header_row > len(rows):
        raise ValueError(f"`Reading(header_row={header_row})` is beyond the top {len(rows)} rows.")
    else:
        top, has_header = (header_row - 1, True) if header_row else (filled[0], False)
    if filled[0] < top:
        skipped = sum(at < top for at in filled)
        notice(f"Skipped {counted(skipped, 'row')} above the table, which starts at row {top + 1}.")
    if not has_header:
        if header_row is None:
            notice(
                "The file has no header, so its columns are column_1, column_2, ... "
                f"(`Reading(header_row={top + 1})` says that it has one)."
            )
        return Layout([""] * len(rows[top]), top, top)
    names, start = rows[top], top + 1
    if start < len(rows) and _is_units(rows[start], rows[start + 1 :]):
        notice(f"Skipped row {start + 1}, which holds units and no values.")
        start += 1
    # A separator may end each row of data but not the header, or the reverse.
    below = [row for row in rows[start:] if any(row)]
    width = _usual_width(below) if below else len(names)
    if not any(names[width:]) and not any(any(row[len(names) :]) for row in below):
        names = (names + [""] * width)[:width]
    return Layout(names, start, top + 1)


def _omits_row_names(header: Sequence[str], below: Rows, may_split_numbers: bool) -> bool:
    """Whether this is a header from R's write.table, and not a title above a header."""
    below = [row for row in below if any(row)]
    if not below or any(len(row) != len(header) + 1 for row in below):
        return False
    labels = [row[0] for row in below]
    if not all(header) or len(set(labels)) < len(labels) or not any(row[-1] for row in below):
        return False
    if any(map(is_figure, labels)):
        if not all(label.isdecimal() for label in labels):
            return False
        if may_split_numbers and labels != [str(at + 1) for at in range(len(labels))]:
            return False
    words, strangers, numbers, repeats = _weigh(below[0], below[1:])
    names_are_values = _weigh(["", *header], below).numbers == len(header)
    return not words and numbers + repeats > strangers and not names_are_values


def _usual_width(rows: Rows) -> int:
    return Counter(len(row) for row in reversed(rows)).most_common(1)[0][0]


def _find_top(rows: Rows, filled: list[int]) -> tuple[int, bool]:
    """The first row of the table, and whether it is a header."""
    sizes = {at: sum(map(bool, rows[at])) for at in filled}
    usual = np.percentile(list(sizes.values()), 75, method="higher")
    # Titles and export details fill at most half of a row; a row of data may too, with numbers.
    top = next(at for at in filled if sizes[at] > usual / 2 or _is_sparse_data(rows[at]))
    for below in filled[filled.index(top) + 1 :]:
        wider = len(set(rows[below]) - {""}) - len(set(rows[top]) - {""})
        words, _, numbers, repeats = _weigh(rows[below], rows[below + 1 :])
        if numbers or repeats or not words or wider < (0 if below > top + 1 else 1):
            break
        top = below  # the row above held group names or export details
    whole = [int(cell) for cell in rows[top] if re.fullmatch(r"\d{1,9}", cell)]
    steps = set(np.diff(whole))
    numbered = len(whole) >= max(3, sizes[top] - 2) and len(steps) == 1 and min(steps) > 0
    words, strangers, numbers, repeats = _weigh(rows[top], rows[top + 1 :])
    if not numbers:
        return top, bool(words) or strangers >= repeats
    if words > numbers + repeats or (numbered and whole[:2] == [0, 1]):
        return top, True
    if words or numbered or (strangers and not repeats):
        raise ValueError(
            f"Row {top + 1} ({quoted(', '.join(rows[top]))}) could be column names or data. "
            f"Pass `Reading(header_row={top + 1})` if it is names, or `Reading(header_row=0)` if "
            "there are none."
        )
    return top, False


def _is_value(cell: str) -> bool:
    return is_figure(cell) or bool(re.match(DATE, cell) or re.match(DURATION, cell))


def _is_sparse_data(row: Sequence[str]) -> bool:
    cells = [cell for cell in row if cell]
    return len(cells) > 1 and all(map(_is_value, cells))


def _weigh(row: Sequence[str], below: Rows) -> _Evidence:
    words = strangers = numbers = repeats = 0
    for at, cell in enumerate(row):
        if cell.lower() in NUMBER_GAPS:
            continue
        column = [other[at] for other in below if at < len(other)]
        if _is_value(cell):
            numbers += 1
            continue
        # A few cells are enough to see numbers, and a sheet may have thousands of columns.
        few = [other for other in column if other.lower() not in NUMBER_GAPS][:20]
        few = few[1:] if len(few) > 2 and not _is_value(few[0]) else few  # it may be a unit
        if sum(map(_is_value, few)) > 0.8 * len(few):
            words += 1
        elif cell in column:
            repeats += 1
        elif 5 * len(set(column)) < len(column):
            strangers += 1
    return _Evidence(words, strangers, numbers, repeats)


def _is_units(row: Sequence[str], below: Rows) -> bool:
    """A dash may say "no unit". But beside a category, dashes are gaps in a row of data."""
    dashes = sum(bool(_DASHES.fullmatch(cell)) for cell in row)
    rest = ["" if _DASHES.fullmatch(cell) else cell for cell in row]
    if not any(rest):
        return dashes >= 2
    found = _weigh(rest, below)
    return found.words >= 1 and found.words + dashes >= 2 and not found.numbers + found.repeats
