"""Decide what each column holds, once; and read later files by those decisions."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec import Struct

from fastlogreg.files.cells import DATE, NUMBER, Cells, common_unit, matches
from fastlogreg.files.notices import counted, listing, quoted
from fastlogreg.files.options import DateOrder

Kind = Literal["number", "date", "category", "text"]
Values: TypeAlias = np.ndarray | pd.Categorical | pd.Series

FEW_VALUES = 10  # up to this many distinct values never make an identifier
SURELY_COUNTED = 50  # so many whole numbers in a narrow range, none twice, are no measurement
SENTENCE_WORDS = 4
COUNTER_NOTE = "left out as an identifier or row counter (--numeric keeps it)"
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|idx|uuid|key)$|^unnamed: 0$|^__index)|[a-z]I[dD]$")


class Column(Struct, frozen=True, forbid_unknown_fields=True):
    """The type of a column, as the model file keeps it."""

    name: str
    kind: Kind
    unit: str = ""
    date_order: DateOrder | None = None

    def read(self, cells: Cells, match_case: bool, date_order: DateOrder | None = None) -> Values:
        if self.kind == "category":
            return cells.categories(match_case)[0]
        if self.kind == "text":
            return cells.texts()
        if self.kind == "date":
            values, odd = cells.dates(date_order or self.date_order)
        else:
            values, odd = cells.numbers(self.unit)
        if odd.any():
            raise _odd_cell(self, cells, odd)
        return values


class Typed(Struct):
    """A typed column with its values, or with `column` None a reason to leave it out."""

    column: Column | None
    values: Values | None = None
    note: str = ""


def type_column(
    cells: Cells, kind: Kind | None, match_case: bool, date_order: DateOrder | None
) -> Typed:
    """Type a column from its cells, unless the user has given its `kind`."""
    stored = cells.array.type
    if pa.types.is_nested(stored):
        return Typed(None, note="left out, as its cells are lists or records")
    if kind == "category" or (kind is None and pa.types.is_dictionary(stored)):
        return _categories(cells, match_case)
    if kind is not None:
        column = Column(cells.name, kind)
        return Typed(column, column.read(cells, match_case))
    if cells.plain_numbers is not None:
        return _numbers(cells, "", *cells.numbers())
    if cells.plain_dates is not None:
        return _dates(cells, date_order)
    probe, note = cells.probe, ""
    if len(probe) and matches(probe, DATE).mean() >= 0.5:
        return _dates(cells, date_order)
    unit = common_unit(probe)
    if unit or not len(probe) or matches(probe, "|".join(NUMBER.values()) + r"|^\(?\d+[.,]").any():
        values, odd = cells.numbers(unit)
        if _are_slips(cells, odd, ~np.isnan(values)):
            return _numbers(cells, unit, values, odd)
        if np.mean(~np.isnan(values)) > 0.1:
            note = f"it mixes numbers with other text ({cells.where(odd)})"
    typed = _words(cells, match_case)
    typed.note = "; ".join(filter(None, [typed.note, note]))
    return typed


def _are_slips(cells: Cells, odd: np.ndarray, valid: np.ndarray) -> bool:
    """Whether the odd cells are so few, or so alike, that the column is meant to be numbers."""
    odd_kinds, valid_kinds = (np.count_nonzero(np.bincount(cells.codes[m])) for m in (odd, valid))
    if odd.sum() <= valid.sum() / 10 or odd_kinds <= valid_kinds / 10:
        return True
    return bool(odd_kinds <= 3 and odd.sum() < valid.sum())


def _odd_cell(column: Column, cells: Cells, odd: np.ndarray, advice: str = "") -> ValueError:
    others = f", nor are {counted(odd.sum() - 1, 'other cell')}" if odd.sum() > 1 else ""
    wanted = "date" if column.kind == "date" else "percentage" if column.unit == "%" else "number"
    cell = str(cells.array[int(odd.argmax())].as_py()).strip()
    if column.kind == "date" and re.match(r"\d\d?\D\d", cell):
        advice = f"; --date-order says whether the day comes first{advice}"
    elif re.fullmatch(r"[-+\d.,]*[.,]\d+", cell) and wanted == "number":
        advice = f"; --decimal names the decimal mark{advice}"
    return ValueError(
        f"{cells.where(odd)} is not a {wanted}{others}. Correct the file, or pass "
        f"--missing {quoted(cell)} to read that as a gap{advice}."
    )


def _or_categories(cells: Cells) -> str:
    return f"; --categorical {quoted(cells.name)} reads the column as categories"


def _dates(cells: Cells, order: DateOrder | None) -> Typed:
    order = order or (cells.date_order() if cells.plain_dates is None else None)
    column = Column(cells.name, "date", date_order=order)
    values, odd = cells.dates(order)
    if odd.any():
        raise _odd_cell(column, cells, odd, _or_categories(cells))
    first = {"dmy": " (day first)", "mdy": " (month first)", None: ""}[order]
    return Typed(column, values, f"dates{first}, read as days since 1970")


def _numbers(cells: Cells, unit: str, values: np.ndarray, odd: np.ndarray) -> Typed:
    column = Column(cells.name, "number", unit)
    if odd.any():
        raise _odd_cell(column, cells, odd, _or_categories(cells))
    if np.isnan(values).all():
        nameless = re.fullmatch(r"column_\d+", cells.name)
        return Typed(None, note="" if nameless else "left out, as it is empty")
    if is_counter(cells.name, values):
        return Typed(None, note=COUNTER_NOTE)
    if cells.plain_numbers is not None:
        return Typed(column, values)
    largest = int(np.nanargmax(np.abs(values)))
    cell = quoted(cells.array[largest].as_py())
    return Typed(column, values, f"read as numbers, such as {values[largest]:.15g} for {cell}")


def is_counter(name: str, values: np.ndarray) -> bool:
    rows, top = len(values), values[:1000]
    if rows < FEW_VALUES or (top != np.rint(top)).any() or len(pd.unique(top)) <= len(top) / 2:
        return False
    if _ID_NAME.search(name):
        return True
    steps = np.diff(values)
    if 0 <= values[0] <= 1 and (steps == 1).all():
        return True
    if rows < SURELY_COUNTED:
        return False
    if re.fullmatch(r"column_1", name) and (steps > 0).all():  # the index of a filtered frame
        return True
    return bool(np.ptp(values) < 2 * rows) and pd.Index(values).is_unique


def _words(cells: Cells, match_case: bool) -> Typed:
    if len(cells.distinct) <= max(FEW_VALUES, cells.filled / 2):
        return _categories(cells, match_case)
    words = np.mean([len(text.split()) for text in cells.probe.to_pylist()])
    if words >= SENTENCE_WORDS:
        return Typed(
            None, note=f"left out as free text (train --text {quoted(cells.name)} uses its words)"
        )
    return Typed(None, note="left out, as most of its values occur once (--categorical keeps it)")


def _categories(cells: Cells, match_case: bool) -> Typed:
    values, merged = cells.categories(match_case)
    return Typed(Column(cells.name, "category"), values, merged_note(merged))


def merged_note(merged: Sequence[tuple[str, str]]) -> str:
    if not merged:
        return ""
    others = f", and {counted(len(merged) - 1, 'more spelling')} likewise" if merged[1:] else ""
    spelling, name = merged[0]
    cased = any(a.lower() == b.lower() for a, b in merged)
    advice = " (--match-case keeps letter case apart)" if cased else ""
    return f"read {quoted(spelling)} as {quoted(name)}{others}{advice}"


def find_column(name: str, names: Sequence[str]) -> str | None:
    """The one column of that name, in any letter case and with any spacing."""
    if name in names:
        return name
    alike = [other for other in names if _name_key(other) == _name_key(name)]
    return alike[0] if len(alike) == 1 else None


def _name_key(name: str) -> str:
    return re.sub(
        r"[\s_]|(?<=\w)[-.](?=[^\W\d])", "", unicodedata.normalize("NFKC", name)
    ).casefold()


def named_column(name: str, names: Sequence[str], option: str) -> str:
    """The column that an option names, or counts from 1."""
    if found := find_column(name, names):
        return found
    if name.isdecimal() and 1 <= int(name) <= len(names):
        return names[int(name) - 1]
    raise ValueError(f"{option} {quoted(name)} is not a column. The file has {listing(names, 20)}.")
