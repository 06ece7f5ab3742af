"""Read a column of cells as numbers, dates or categories, however they are spelled.

Plain numbers are cast by Arrow. Anything else is worked out once per distinct cell.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastlogreg.files.notices import quoted
from fastlogreg.files.options import DateOrder

GAPS = ("", "na", "n/a", "n.a.", "nan", "nat", "null", "?", "#n/a", "<na>", "\\n")
# Among numbers and dates these are gaps too; among words they may be real values.
NUMBER_GAPS = (*GAPS, "none", "missing", "-", "--", "\u2013", "\u2014", ".")

NUMBER = {
    decimal: rf"^[+-]?((\d+|[1-9]\d{{0,2}}({groups}\d{{2,3}})*{groups}\d{{3}})({point}\d*)?"
    rf"|{point}\d+)([eE][+-]?\d+)?$"
    for decimal, point, groups in ((".", r"\.", "[, ']"), (",", ",", "[. ']"))
}
_CURRENCY = "[$€£¥₹]"
_UNIT = re.compile(
    rf"[-(]?({_CURRENCY}) ?[-\d.,' ]+\)?|[-+]?[\d.,' ]*\d ?([^\d\s.,'()+-]\D{{0,11}})"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY_AND_MONTH = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d{2})\b"
DATE = (
    r"(?i)^(\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/.]\d{1,2}[-/.]\d{4}|\d{1,2}/\d{1,2}/\d{2}"
    rf"|\d{{2}}[-.]\d{{2}}[-.]\d{{2}}|\d{{1,2}}[- ]{_MONTH}[-, ]+\d{{2,4}}"
    rf"|{_MONTH} \d{{1,2}},? \d{{4}})($|,?[ t]\d{{1,2}}:)"
)
_PROBE = 1000  # cells that are enough to tell that a column is not worth parsing in full


def tidy(texts: pa.Array) -> pa.Array:
    """Texts without the differences that a reader would not see: spaces, widths, accents' form."""
    texts = pc.utf8_normalize(texts, "NFKC")
    for pattern, plain in (
        (r"[\s\x00]+", " "),
        ("[\u2010\u2011\u2013\u2212]", "-"),
        ("[\u2018\u2019]", "'"),
        ('^ "(.*)" ?$', r"\1"),  # after a space, a CSV parser leaves the quotes in place
    ):
        texts = pc.replace_substring_regex(texts, pattern, plain)
    return pc.utf8_trim_whitespace(texts)


def category_keys(texts: pa.Array | Sequence[str], match_case: bool) -> list[str]:
    """Spellings of one category share a key: "Male" and "male.", or "1" and "+1.0"."""
    keys = tidy(pa.array(texts, pa.string()))
    keys = pc.replace_substring_regex(keys, r"^\+?(-?\d+)([.,]00?)?$", r"\1")
    keys = pc.replace_substring_regex(keys, r"([^.])\.$", r"\1")
    return (keys if match_case else pc.utf8_lower(keys)).to_pylist()


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def decimal_mark(texts: pa.Array) -> str | None:
    """The mark that most of the unambiguous numbers among these texts use."""
    points, commas = (matches(texts, NUMBER[mark]).sum() for mark in ".,")
    return None if points == commas else "." if points > commas else ","


def common_unit(texts: pa.Array) -> str:
    """The currency sign or unit that most of these texts carry beside a number, or ""."""
    found = (_UNIT.fullmatch(text) for text in texts.to_pylist())
    units = Counter(match[1] or match[2] for match in found if match)
    return next((unit for unit, count in units.items() if count > len(texts) / 2), "")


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

    def where(self, mask: np.ndarray) -> str:
        """Names the first cell of the mask."""
        at = int(np.argmax(mask))
        return f"row {self.rows[at]}, column {quoted(self.name)}: {quoted(self.array[at].as_py())}"

    @property
    def is_text(self) -> bool:
        kind = self.array.type
        return pa.types.is_string(kind) or pa.types.is_large_string(kind)

    @property
    def strings(self) -> pa.ChunkedArray:
        if pa.types.is_nested(self.array.type):
            raise ValueError(
                f"Column {quoted(self.name)} holds lists or records, not single values."
            )
        return pc.fill_null(self.array.cast(pa.string()), "")

    @cached_property
    def _encoded(self) -> list[pa.DictionaryArray]:
        """The chunks share one dictionary."""
        return pc.dictionary_encode(self.strings).chunks or [
            pa.array([], pa.string()).dictionary_encode()
        ]

    @cached_property
    def codes(self) -> np.ndarray:
        """For each cell, its place in `distinct`."""
        return np.concatenate([chunk.indices.to_numpy() for chunk in self._encoded])

    @property
    def distinct(self) -> pa.Array:
        return self._encoded[-1].dictionary

    @cached_property
    def probe(self) -> pa.Array:
        """A few of the distinct cells, tidied, without gaps."""
        texts = tidy(self.distinct[:: len(self.distinct) // _PROBE + 1])
        return texts.filter(~self._is_gap(texts, NUMBER_GAPS))

    @property
    def filled(self) -> int:
        """How many cells are not gaps."""
        gap = self._is_gap(pc.ascii_trim_whitespace(self.distinct), GAPS)
        return int(np.count_nonzero(~gap[self.codes]))

    def _is_gap(self, texts: pa.Array, gaps: Sequence[str]) -> np.ndarray:
        spellings = pa.array([*gaps, *(gap.strip().lower() for gap in self.missing)])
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
                    "separator. Name the decimal mark with --decimal . or --decimal ,"
                )
            decimal = "."
        valid = matches(texts, NUMBER[decimal]) & allowed
        digits = pc.replace_substring_regex(texts, rf"^\+|[^-+\deE{decimal}]", "")
        digits = pc.if_else(valid, pc.replace_substring(digits, ",", "."), None)
        values = digits.cast(pa.float64()).to_numpy(zero_copy_only=False)
        return values[self.codes], (~valid & ~gap)[self.codes]

    def date_order(self) -> DateOrder | None:
        """Whether the day or the month comes first, where the cells have both before the year."""
        texts = tidy(self.distinct)
        numeric = matches(texts, _DAY_AND_MONTH) & matches(texts, DATE)
        if not numeric.any():
            return None
        day_first, month_first = (
            (numeric & matches(texts, rf"^{skip}(1[3-9]|[23]\d)\D")).sum()
            for skip in ("", r"\d+\D")
        )
        if day_first == month_first:
            raise ValueError(
                f"{self.where(numeric[self.codes])} could have the day or the month first. "
                "Say which with --date-order dmy or --date-order mdy."
            )
        return "dmy" if day_first > month_first else "mdy"

    @cached_property
    def plain_dates(self) -> np.ndarray | None:
        """The cells as days, if they are stored as dates or Arrow can cast every one of them."""
        if pa.types.is_timestamp(self.array.type) or pa.types.is_date(self.array.type):
            return _days(self.array.to_pandas(date_as_object=False))
        for zone in (None, "UTC") if self.is_text and not self.missing else ():
            with suppress(pa.ArrowInvalid):
                self.array[:_PROBE].cast(pa.timestamp("us", zone))
                return _days(self.array.cast(pa.timestamp("us", zone)).to_pandas())
        return None

    def dates(self, order: DateOrder | None) -> tuple[np.ndarray, np.ndarray]:
        """Days since 1 January 1970, in UTC where a zone is given."""
        if self.plain_dates is not None:
            return self.plain_dates, np.zeros(len(self.array), bool)
        texts = tidy(self.distinct)
        gap = self._is_gap(texts, NUMBER_GAPS)
        shaped = matches(texts, DATE)
        year_first = r"\3-\2-\1" if (order or self.date_order()) == "dmy" else r"\3-\1-\2"
        texts = pc.replace_substring_regex(texts, _DAY_AND_MONTH, f"~{year_first}")
        # Years of two digits run from 1969 to 2068, as in POSIX.
        for short, full in ((r"^~(69|[7-9]\d)-", r"19\1-"), (r"^~(\d\d)-", r"20\1-"), ("^~", "")):
            texts = pc.replace_substring_regex(texts, short, full)
        series = texts.to_pandas().where(shaped)
        days = _days(series, "ISO8601")
        # Month names and twelve-hour clocks need the slow parser, which is given no month over 12
        # because it would swap that with the day.
        rest = shaped & np.isnan(days) & ~matches(texts, r"^\d{4}\D(1[3-9]|[2-9]\d)")
        days[rest] = _days(series[rest], "mixed")
        return days[self.codes], (np.isnan(days) & ~gap)[self.codes]

    def categories(self, match_case: bool) -> tuple[pd.Categorical, list[tuple[str, str]]]:
        """The categories, each in its commonest spelling; and the spellings that were merged."""
        spellings = pc.utf8_trim_whitespace(self.distinct).to_pylist()
        keys = category_keys(self.distinct, match_case)
        counts = np.bincount(self.codes, minlength=len(keys))
        filled = np.flatnonzero(~self._is_gap(tidy(self.distinct), GAPS))
        names: dict[str, str] = {}
        for at in filled[np.argsort(-counts[filled], kind="stable")]:
            names.setdefault(keys[at], spellings[at])
        ordered = sorted(names)
        if pa.types.is_dictionary(self.array.type) and self.array.type.ordered:
            given = self.array.combine_chunks().dictionary.cast(pa.string())
            ordered = [
                key for key in dict.fromkeys(category_keys(given, match_case)) if key in names
            ]
        elif all(re.fullmatch(r"-?\d+(\.\d+)?", key) for key in ordered):
            ordered.sort(key=float)
        places = np.full(len(keys), -1, np.int32)
        places[filled] = pd.Index(ordered).get_indexer([keys[at] for at in filled])
        merged = [(spellings[at], names[keys[at]]) for at in filled]
        values = pd.Categorical.from_codes(places[self.codes], [names[key] for key in ordered])
        return values, [(spelling, name) for spelling, name in merged if spelling != name]

    def texts(self) -> pd.Series:
        return self.strings.to_pandas().map(partial(unicodedata.normalize, "NFKC"))


def _days(values: pd.Series, form: str | None = None) -> np.ndarray:
    moments = pd.to_datetime(
        values, format=form, errors="coerce", utc=True, cache=False
    ).dt.tz_localize(None)
    return (moments.to_numpy() - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
