"""Read a column of cells as numbers, dates or categories, however they are spelled.

Plain numbers are cast by Arrow. Anything else is worked out once per distinct cell.
"""

import re
import unicodedata
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastlogreg.files.dates import DAY_AND_MONTH, spelled_days, stored_days
from fastlogreg.files.notices import quoted
from fastlogreg.files.options import DateOrder
from fastlogreg.files.spellings import (
    DATE,
    DURATION,
    GAPS,
    NUMBER,
    NUMBER_GAPS,
    category_keys,
    decimal_mark,
    folded,
    matches,
    seconds,
    tidy,
)

# A DataFrame and a Parquet file are typed: they declare each column's type, and have real gaps.
Origin = Literal["text", "workbook", "typed"]

_PROBE = 1000  # cells that are enough to tell that a column is not worth parsing in full


class Categories(NamedTuple):
    values: pd.Categorical
    merged: list[tuple[str, str]]  # each rarer spelling, and the one that it was read as
    gaps: list[str]  # the texts that were read as gaps, though the user did not name them
    like_gaps: tuple[str, ...]  # the levels that are spelled like a gap


@dataclass
class Cells:
    """One column as it was read, and what is needed to name a cell of it in a message.

    `numbers` and `dates` return the values, NaN at gaps, and a mask of the cells that are neither
    a value nor a gap.
    """

    name: str
    array: pa.ChunkedArray
    rows: np.ndarray
    decimal: str | None
    missing: Sequence[str]
    not_missing: Sequence[str] = ()  # categories that are spelled like a gap
    origin: Origin = "text"
    is_index: bool = False

    def where(self, mask: np.ndarray) -> str:
        """Names the first cell of the mask."""
        at = int(np.argmax(mask))
        return f"row {self.rows[at]}, column {quoted(self.name)}: {quoted(self.array[at].as_py())}"

    @property
    def is_text(self) -> bool:
        return _is_text(self.array.type)

    @property
    def is_categorical(self) -> bool:
        return pa.types.is_dictionary(self.array.type)

    @property
    def value_type(self) -> pa.DataType:
        return self.array.type.value_type if self.is_categorical else self.array.type

    @property
    def is_verbatim(self) -> bool:
        """Whether these are the strings of a typed table, whose every spelling is meant."""
        return self.origin == "typed" and (_is_text(self.value_type) or self._is_text_as_bytes)

    @cached_property
    def _is_text_as_bytes(self) -> bool:
        """Some writers of Parquet leave their strings unmarked."""
        if pa.types.is_binary(self.value_type) or pa.types.is_large_binary(self.value_type):
            with suppress(pa.ArrowInvalid):
                self.array.cast(pa.string())
                return True
        return False

    @property
    def is_bytes(self) -> bool:
        """Whether the cells are UUIDs, or other bytes that are no text."""
        kinds = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary)
        return any(is_kind(self.value_type) for is_kind in kinds) and not self._is_text_as_bytes

    @property
    def strings(self) -> pa.ChunkedArray:
        if pa.types.is_nested(self.array.type):
            raise ValueError(
                f"Column {quoted(self.name)} holds lists or records, not single values."
            )
        if self.is_bytes:
            return pa.chunked_array([list(map(_as_text, self.array.to_pylist()))], pa.string())
        return pc.fill_null(self.array.cast(pa.string()), "")

    @cached_property
    def _encoded(self) -> tuple[np.ndarray, pa.Array, np.ndarray]:
        if not len(self.array):
            return np.zeros(0, np.int32), pa.array([], pa.string()), np.zeros(0, np.intp)
        if self.is_categorical and not self.is_bytes:
            return _used_levels(self.array.unify_dictionaries().combine_chunks())
        if pa.types.is_boolean(self.array.type):
            return _used_levels(self.array.combine_chunks().dictionary_encode())
        chunks = pc.dictionary_encode(self.strings).chunks  # which share one dictionary
        codes = np.concatenate([chunk.indices.to_numpy() for chunk in chunks])
        return codes, chunks[-1].dictionary, np.bincount(codes)

    @property
    def codes(self) -> np.ndarray:
        """For each cell, its place in `distinct`."""
        return self._encoded[0]

    @property
    def distinct(self) -> pa.Array:
        """Each text that occurs. A null is the empty text."""
        return self._encoded[1]

    @property
    def counts(self) -> np.ndarray:
        """How many cells hold each of `distinct`."""
        return self._encoded[2]

    @cached_property
    def probe(self) -> pa.Array:
        """A few of the distinct cells, tidied, without gaps."""
        texts = tidy(self.distinct[:: len(self.distinct) // _PROBE + 1])
        return texts.filter(~self._is_gap(texts, NUMBER_GAPS))

    @property
    def filled(self) -> int:
        """How many cells are not gaps."""
        gap = self._is_gap(pc.ascii_trim_whitespace(self.distinct), GAPS)
        return int(self.counts[~gap].sum())

    def _is_gap(self, texts: pa.Array, gaps: Sequence[str]) -> np.ndarray:
        spellings = pa.array([*gaps, *folded(self.missing)], pa.string())
        return pc.is_in(pc.utf8_lower(texts), spellings).to_numpy(zero_copy_only=False)

    @cached_property
    def plain_numbers(self) -> np.ndarray | None:
        """The cells as numbers, if Arrow can cast every one of them."""
        if self.is_text:
            for prepare in (self._with_point, self._without_gaps):
                with suppress(pa.ArrowInvalid):
                    prepare(self.array[:_PROBE]).cast(pa.float64())  # a failing cast is slow
                    return prepare(self.array).cast(pa.float64()).to_numpy()
            return None
        if pa.types.is_duration(self.array.type):  # in seconds, whatever the stored unit
            return self.array.to_numpy() / np.timedelta64(1, "s")
        kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
        if any(is_kind(self.array.type) for is_kind in kinds):
            return self.array.cast(pa.float64(), safe=False).to_numpy()
        return None

    def _with_point(self, texts: pa.ChunkedArray) -> pa.ChunkedArray:
        if self.decimal != ".":  # a point may group thousands: make the cast refuse it
            texts = pc.replace_substring(texts, ".", " ")
        return pc.replace_substring(texts, ",", ".") if self.decimal == "," else texts

    def _without_gaps(self, texts: pa.ChunkedArray) -> pa.ChunkedArray:
        texts = pc.ascii_trim_whitespace(texts)
        gaps = pc.is_in(pc.ascii_lower(texts), pa.array(NUMBER_GAPS))
        return self._with_point(pc.if_else(gaps, None, texts))

    def numbers(self, unit: str = "") -> tuple[np.ndarray, np.ndarray]:
        values = None if unit == "%" else self.plain_numbers
        if values is None:
            values, odd = self._spelled_numbers(unit)
        else:
            odd = np.zeros(len(values), bool)
        if self.missing:
            codes = pd.to_numeric(pd.Series(self.missing), errors="coerce")
            values = np.where(np.isin(values, codes), np.nan, values)
        return values, odd | np.isinf(values)

    def _spelled_numbers(self, unit: str) -> tuple[np.ndarray, np.ndarray]:
        texts = tidy(self.distinct)
        gap = self._is_gap(texts, NUMBER_GAPS)
        # A bare number among percentages could mean either 0.5% or 50%.
        allowed = matches(texts, "%") if unit == "%" else True
        if unit:
            texts = pc.utf8_trim_whitespace(pc.replace_substring(texts, unit, ""))
        texts = pc.replace_substring_regex(texts, r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2")
        decimal = self.decimal or decimal_mark(texts)
        if decimal is None:
            either = matches(texts, r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$")
            if either.any():
                raise ValueError(
                    f"{self.where(either[self.codes])} has either a decimal mark or a thousands "
                    "separator. Name the decimal mark with `Reading(decimal='.')` or "
                    "`Reading(decimal=',')`"
                )
            decimal = "."
        valid = matches(texts, NUMBER[decimal]) & allowed
        digits = pc.replace_substring_regex(texts, rf"^\+|[^-+\deE{decimal}]", "")
        digits = pc.if_else(valid, pc.replace_substring(digits, ",", "."), None)
        values = np.array(digits.cast(pa.float64()))
        if not unit:
            durations = matches(texts, DURATION)
            values[durations] = [seconds(text) for text in texts.filter(durations).to_pylist()]
        return values[self.codes], (np.isnan(values) & ~gap)[self.codes]

    def date_order(self) -> DateOrder | None:
        """Whether the day or the month comes first, where the cells have both before the year."""
        texts = tidy(self.distinct)
        numeric = matches(texts, DAY_AND_MONTH) & matches(texts, DATE)
        if not numeric.any():
            return None
        day_first, month_first = (
            (numeric & matches(texts, rf"^{skip}(1[3-9]|[23]\d)\D")).sum()
            for skip in ("", r"\d+\D")
        )
        if day_first == month_first:
            raise ValueError(
                f"{self.where(numeric[self.codes])} could have the day or the month first. "
                "Say which with `Reading(date_order='dmy')` or `Reading(date_order='mdy')`."
            )
        return "dmy" if day_first > month_first else "mdy"

    @cached_property
    def plain_dates(self) -> np.ndarray | None:
        """The cells as days, if they are stored as dates or Arrow can cast every one of them."""
        if pa.types.is_timestamp(self.array.type) or pa.types.is_date(self.array.type):
            return stored_days(self.array)
        for zone in (None, "UTC") if self.is_text and not self.missing else ():
            with suppress(pa.ArrowInvalid):
                self.array[:_PROBE].cast(pa.timestamp("us", zone))
                return stored_days(self.array.cast(pa.timestamp("us", zone)))
        return None

    def dates(self, order: DateOrder | None) -> tuple[np.ndarray, np.ndarray]:
        """Days since 1 January 1970, in UTC where a zone is given."""
        if self.plain_dates is not None:
            return self._without_named_days(self.plain_dates, order), np.zeros(
                len(self.array), bool
            )
        texts, order = tidy(self.distinct), order or self.date_order()
        gap = self._is_gap(texts, NUMBER_GAPS)
        days = np.where(gap, np.nan, spelled_days(texts, order))
        odd = np.isnan(days) & ~gap
        return self._without_named_days(days, order)[self.codes], odd[self.codes]

    def _without_named_days(self, days: np.ndarray, order: DateOrder | None) -> np.ndarray:
        """A date in `missing`, such as 9999-12-31, is a gap in any spelling and at any hour."""
        if not self.missing:
            return days
        named, *others = (spelled_days(tidy(self.missing), each) for each in (order, "dmy", "mdy"))
        for other in others:  # 31/12/9999 can be read in only one way
            named = np.where(np.isnan(named), other, named)
        return np.where(np.isin(days, named) | np.isin(np.floor(days), named), np.nan, days)

    def categories(self, match_case: bool) -> Categories:
        """The categories that training sees. A typed table's strings are taken as they are."""
        return self._categories(match_case, self.is_verbatim, ("",) if self.is_verbatim else GAPS)

    def categories_by_rule(self, match_case: bool, verbatim: bool) -> Categories:
        """The categories by the rule that a model was trained with, whatever the format."""
        return self._categories(match_case, verbatim, GAPS)

    def _categories(self, match_case: bool, verbatim: bool, gaps: Sequence[str]) -> Categories:
        """Each category has its commonest spelling. They are in the declared order, or sorted."""
        if verbatim:
            spellings = keys = self.distinct.to_pylist()
        else:
            spellings = pc.utf8_trim_whitespace(self.distinct).to_pylist()
            keys = category_keys(self.distinct, match_case)
        tidied, kept = tidy(self.distinct), set(folded(self.not_missing)) - {""}
        gap = self._is_gap(tidied, [spelling for spelling in gaps if spelling not in kept])
        filled = np.flatnonzero(~gap)
        names: dict[str, str] = {}
        for at in filled[np.argsort(-self.counts[filled], kind="stable")].tolist():
            names.setdefault(keys[at], spellings[at])
        if self.is_categorical and not self.is_bytes:
            declared = self.declared_levels
            declared = declared if verbatim else category_keys(declared, match_case)
            ordered = [key for key in dict.fromkeys(declared) if key in names]
        elif all(re.fullmatch(r"[-+]?\d+(\.\d+)?([eE][-+]\d+)?", key) for key in names):
            ordered = sorted(names, key=lambda key: (float(key), key))
        else:
            ordered = sorted(names, key=lambda key: (key.lower(), key) if verbatim else (key,))
        places = np.full(len(keys), -1, np.min_scalar_type(-len(keys) - 1))
        place_of = {key: place for place, key in enumerate(ordered)}
        places[filled] = [place_of[keys[at]] for at in filled.tolist()]
        respelled = [] if verbatim else filled.tolist()
        merged = [(spellings[at], names[keys[at]]) for at in respelled]
        like_gap = self._is_gap(tidied, GAPS)
        return Categories(
            pd.Categorical.from_codes(places.take(self.codes), [names[key] for key in ordered]),
            [(spelling, name) for spelling, name in merged if spelling != name],
            tidied.filter(gap & ~self._is_gap(tidied, [""])).to_pylist(),
            tuple(dict.fromkeys(names[keys[at]] for at in np.flatnonzero(like_gap & ~gap))),
        )

    @property
    def declared_levels(self) -> list[str]:
        """The levels of a categorical in their order, whether any cell has them or not."""
        lists = [chunk.dictionary for chunk in self.array.chunks]
        levels = pc.unique(pa.chunked_array(lists, self.value_type)).drop_null()
        # Parquet declares only levels of text. The others were found, in each batch by itself.
        if not _is_text(self.value_type) and any(each != lists[0] for each in lists):
            levels = levels.sort()
        return levels.cast(pa.string()).to_pylist()

    def texts(self) -> pd.Series:
        return self.strings.to_pandas().map(partial(unicodedata.normalize, "NFKC"))


def _used_levels(array: pa.DictionaryArray) -> tuple[np.ndarray, pa.Array, np.ndarray]:
    """The codes, texts and counts of the levels that occur, without spelling out every cell."""
    levels = pa.concat_arrays([array.dictionary.cast(pa.string()), pa.array([""])]).fill_null("")
    codes = array.indices.cast(pa.int64()).fill_null(len(levels) - 1).to_numpy()
    counts = np.bincount(codes, minlength=len(levels))
    used = np.flatnonzero(counts)
    merged = levels.take(used).dictionary_encode()
    if len(merged.dictionary) == len(used) == used[-1] + 1:  # the codes are right as they are
        return codes, merged.dictionary, counts[used]
    places = np.zeros(len(levels), np.intp)
    places[used] = merged.indices.to_numpy()
    sizes = np.bincount(places[used], counts[used]).astype(np.intp)
    return places.take(codes), merged.dictionary, sizes


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _as_text(cell: bytes | None) -> str:
    if cell is None:
        return ""
    return str(uuid.UUID(bytes=cell)) if len(cell) == 16 else cell.hex()
