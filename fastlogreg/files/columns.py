"""Decide what each column holds, once; and read later files by those decisions."""

import re
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, structs

from fastlogreg.files.cells import Categories, Cells
from fastlogreg.files.identifiers import is_counter, is_named_identifier, is_named_measurement
from fastlogreg.files.notices import counted, listing, notice, quoted
from fastlogreg.files.options import DateOrder
from fastlogreg.files.spellings import (
    CURRENCY,
    DATE,
    DURATION,
    GAPS,
    NUMBER,
    common_unit,
    folded,
    matches,
)

Kind = Literal["number", "date", "category", "text"]
Values: TypeAlias = np.ndarray | pd.Categorical | pd.Series

FEW_VALUES = 10  # text with up to this many distinct values is always a category
SENTENCE_WORDS = 4
_LONG_CODE = 4  # digits; nobody pads one measurement among others so far
_NUMBER_LIKE = "|".join([*NUMBER.values(), DURATION, r"^\(?\d+[.,]"])


class Column(Struct, frozen=True, forbid_unknown_fields=True):
    """The type of a column, as the model file keeps it."""

    name: str
    kind: Kind
    unit: str = ""
    date_order: DateOrder | None = None
    verbatim: bool = False  # the levels are matched exactly as they are spelled
    not_missing: tuple[str, ...] = ()  # the levels that are spelled like a gap
    fractions: bool = False  # a workbook's numbers, which its sheet may show as percentages
    largest: float = 0.0  # of the percentages in training, in size

    def read(self, cells: Cells, match_case: bool, date_order: DateOrder | None = None) -> Values:
        if self.kind == "category":
            cells = replace(cells, not_missing=[*cells.not_missing, *self.not_missing])
            return cells.categories_by_rule(match_case, self.verbatim).values
        if self.kind == "text":
            return cells.texts()
        if self.kind == "date":
            values, odd = cells.dates(date_order or self.date_order)
        else:
            values, odd = self._numbers(cells)
        if odd.any():
            raise _odd_cell(self, cells, odd)
        return values

    def _numbers(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """A workbook holds 0.34, 1200 or 1 where a CSV file of it has 34%, $1,200 or TRUE."""
        if self.unit == "%" and cells.origin == "workbook" and cells.plain_numbers is not None:
            return self._stored_percentages(cells)
        values, odd = cells.numbers(self.unit)
        if self.unit or not odd.any():
            return values, odd
        unit = common_unit(cells.probe)
        if re.fullmatch(CURRENCY, unit):
            return cells.numbers(unit)
        if unit == "%":
            if not self.fractions:
                raise ValueError(
                    f"{cells.where(odd)} is not a number as in training, where the column had no "
                    "percent signs and 50% could be 0.5 or 50. Write it as it was then, or train "
                    "and predict from files of one format."
                )
            values, odd = cells.numbers(unit)
            return values / 100, odd
        if set(folded(cells.probe)) <= {"true", "false"}:
            truth = np.array(folded(cells.distinct))[cells.codes] == "true"
            return np.where(odd, truth.astype(float), values), np.zeros(len(odd), bool)
        return values, odd

    def _stored_percentages(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """A workbook stores 34% as 0.34, but a cell may also hold a 34 that was typed in full.

        The two differ by a factor of 100, so a cell is in doubt from 10 times training's largest.
        """
        values, odd = cells.numbers()
        if (doubtful := 100 * np.abs(values) > 10 * self.largest).any():
            value = values[doubtful.argmax()]
            raise ValueError(
                f"{cells.where(doubtful)} is not a percentage like those in training: it could be "
                f"{value:g}% or {100 * value:g}%. Show the column as percentages, and save the "
                "sheet as CSV."
            )
        notice(f"{quoted(cells.name)}: read 0.5 as 50%, which is how a workbook stores it.")
        return 100 * values, odd


def _are_fractions(cells: Cells) -> bool:
    """Whether these are a workbook's numbers, and too small to be percentages typed in full."""
    if cells.origin != "workbook" or cells.plain_numbers is None:
        return False
    sizes = np.abs(cells.plain_numbers[~np.isnan(cells.plain_numbers)])
    if (sizes % 1 == 0).all():  # whole multiples of 100% are seldom meant
        return bool(len(sizes) and sizes.max() <= 1)
    return bool(np.median(sizes) <= 1)


@dataclass(frozen=True)
class Finding:
    """What a column was found to hold, and anything that was decided about it."""

    type: str
    note: str = ""


@dataclass(frozen=True)
class Typed:
    """A column's type and values. Both are None if it is left out."""

    finding: Finding
    column: Column | None = None
    values: Values | None = None


IDENTIFIER = Finding(
    "identifier", "left out as an identifier or row counter (`numeric` or `categorical` keeps it)"
)


def _kept(column: Column, values: Values, note: str = "") -> Typed:
    return Typed(Finding(column.kind, note), column, values)


def type_column(
    cells: Cells, kind: Kind | None, match_case: bool, date_order: DateOrder | None, keep_rare: bool
) -> Typed:
    """Type a column as the user asks, else as its table declares, else from its cells.

    With `keep_rare`, short texts are categories even if most of them occur once.
    """
    if pa.types.is_nested(cells.array.type):
        return Typed(Finding("nested", "left out, as its cells are lists or records"))
    if kind is None and cells.is_bytes:
        return Typed(Finding("bytes", "left out, as its cells are UUIDs or other bytes"))
    if kind == "category" or (kind is None and cells.is_categorical):
        return _categories(cells, match_case)
    if kind is not None:
        column = Column(cells.name, kind, fractions=kind == "number" and _are_fractions(cells))
        return _kept(column, column.read(cells, match_case))
    if is_named_identifier(cells):
        return Typed(IDENTIFIER)
    if cells.is_verbatim and _are_few_words(cells):
        return _categories(cells, match_case)
    if cells.plain_numbers is not None:
        return _numbers(cells, "", *cells.numbers(), match_case, keep_rare)
    probe = cells.probe if cells.plain_dates is None else None
    if probe is None or (len(probe) and matches(probe, DATE).mean() >= 0.5):
        return _dates(cells, date_order)
    unit, mixed = common_unit(probe), ""
    if unit or not len(probe) or matches(probe, _NUMBER_LIKE).any():
        values, odd = cells.numbers(unit)
        if _are_slips(cells, odd, ~np.isnan(values)):
            return _numbers(cells, unit, values, odd, match_case, keep_rare)
        if np.mean(~np.isnan(values)) > 0.1:
            mixed = f"it mixes numbers with other text ({cells.where(odd)})"
    return _with_note(_words(cells, match_case, keep_rare), mixed)


def _with_note(typed: Typed, note: str) -> Typed:
    notes = "; ".join(filter(None, [typed.finding.note, note]))
    return replace(typed, finding=replace(typed.finding, note=notes))


def _are_few_words(cells: Cells) -> bool:
    """Whether there are few values, which are not just as many numbers.

    Examples are "none", "1" and "2", and the versions "1.1" and "1.10".
    """
    if len(cells.distinct) > FEW_VALUES:
        return False
    numbers = pd.to_numeric(pd.Series(cells.distinct.to_pylist()), errors="coerce").dropna()
    if not numbers.is_unique:
        return True
    named = {*GAPS, *folded(cells.missing)}
    return any(not re.search(r"\d", text) for text in set(folded(cells.distinct)) - named)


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
    if column.kind == "date" and re.fullmatch(r"\d{5}([.,]\d+)?", cell):
        advice = f"; a spreadsheet writes such a number unless the cell has a date's format{advice}"
    elif column.kind == "date" and re.match(r"\d\d?\D\d", cell):
        advice = f"; `Reading(date_order=...)` says whether the day comes first{advice}"
    elif re.fullmatch(r"[-+\d.,]*[.,]\d+", cell) and wanted == "number":
        advice = f"; `Reading(decimal=...)` names the decimal mark{advice}"
    return ValueError(
        f"{cells.where(odd)} is not a {wanted}{others}. Correct the table, or pass "
        f"`Reading(missing=[{quoted(cell)}])` to read that as a gap{advice}."
    )


def _or_categories(cells: Cells) -> str:
    return f"; `categorical=[{quoted(cells.name)}]` reads the column as categories"


def _dates(cells: Cells, order: DateOrder | None) -> Typed:
    order = order or (cells.date_order() if cells.plain_dates is None else None)
    column = Column(cells.name, "date", date_order=order)
    values, odd = cells.dates(order)
    if odd.any():
        raise _odd_cell(column, cells, odd, _or_categories(cells))
    first = {"dmy": " (day first)", "mdy": " (month first)", None: ""}[order]
    return _kept(column, values, f"dates{first}, read as days since 1970")


def _numbers(
    cells: Cells, unit: str, values: np.ndarray, odd: np.ndarray, match_case: bool, keep_rare: bool
) -> Typed:
    column = Column(cells.name, "number", unit, fractions=_are_fractions(cells))
    if odd.any():
        raise _odd_cell(column, cells, odd, _or_categories(cells))
    if np.isnan(values).all():
        return Typed(Finding("empty", "left out, as it is empty"))
    # Durations and amounts of money count nothing.
    bare = cells.plain_numbers is not None and not pa.types.is_duration(cells.array.type)
    if bare and is_counter(cells, values):
        return Typed(IDENTIFIER)
    if bare and _are_codes(cells, values):
        note = "taken for codes, as some begin with 0 (`numeric` reads them as numbers)"
        return _with_note(_words(cells, match_case, keep_rare), note)
    if cells.plain_numbers is not None:
        return _kept(column, values)
    largest = int(np.nanargmax(np.abs(values)))
    if unit == "%":
        column = structs.replace(column, largest=float(abs(values[largest])))
    cell = quoted(cells.array[largest].as_py())
    return _kept(column, values, f"read as numbers, such as {values[largest]:.15g} for {cell}")


def _are_codes(cells: Cells, values: np.ndarray) -> bool:
    """Whether these are digits with leading zeros, as postcodes are, and not one stray 07."""
    if not cells.is_text or (values != np.rint(values))[~np.isnan(values)].any():
        return False
    texts = pc.ascii_trim_whitespace(cells.array)
    lengths = pc.binary_length(texts)
    padded = pc.and_(pc.starts_with(texts, "0"), pc.greater(lengths, 1))
    longest = pc.max(lengths.filter(pc.and_(padded, pc.ascii_is_decimal(texts)))).as_py()
    if longest is None:
        return False
    if longest < _LONG_CODE and is_named_measurement(cells.name):
        return False
    return longest >= _LONG_CODE or len(pc.unique(lengths.filter(~np.isnan(values)))) == 1


def _words(cells: Cells, match_case: bool, keep_rare: bool) -> Typed:
    if len(cells.distinct) <= max(FEW_VALUES, cells.filled / 2):
        return _categories(cells, match_case)
    words = np.mean([len(text.split()) for text in cells.probe.to_pylist()])
    if words >= SENTENCE_WORDS:
        advice = f"in training, `text=[{quoted(cells.name)}]` uses its words"
        return Typed(Finding("text", f"left out as free text ({advice})"))
    if keep_rare:
        return _categories(cells, match_case)
    note = "left out, as most of its values occur once (`categorical` keeps it)"
    return Typed(Finding("text", note))


def _categories(cells: Cells, match_case: bool) -> Typed:
    found = cells.categories(match_case)
    column = Column(cells.name, "category", verbatim=cells.is_verbatim, not_missing=found.like_gaps)
    gaps = f"read {as_gaps_note(found.gaps)}" if found.gaps else ""
    return _with_note(_kept(column, found.values, merged_note(found)), gaps)


def as_gaps_note(gaps: list[str]) -> str:
    keeps = f"`Reading(not_missing=[{quoted(gaps[0])}])` keeps it"
    return f"{listing(gaps)} as a gap ({keeps})"


def merged_note(found: Categories) -> str:
    merged = found.merged
    if not merged:
        return ""
    others = f", and {counted(len(merged) - 1, 'more spelling')} likewise" if merged[1:] else ""
    spelling, name = merged[0]
    cased = any(a.lower() == b.lower() for a, b in merged)
    advice = " (`match_case=True` keeps letter case apart)" if cased else ""
    return f"read {quoted(spelling)} as {quoted(name)}{others}{advice}"
