"""The ways in which gaps, numbers, dates and categories are spelled."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_SPREADSHEET_ERRORS = (
    *("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"),
    *("#getting_data", "#blocked!", "#unknown!", "#field!", "#connect!", "#busy!", "#python!"),
    *("#error!", "#nv", "#wert!", "#bezug!", "#zahl!"),  # of Google Sheets, and of German Excel
    *(f"err:{code}" for code in range(501, 541)),  # of LibreOffice
)
GAPS = ("", "na", "n/a", "n.a.", "nan", "nat", "null", "?", "<na>", "\\n", *_SPREADSHEET_ERRORS)
# Among numbers and dates these are gaps too; among words they may be real values.
NUMBER_GAPS = (*GAPS, "none", "missing", "-", "--", "\u2013", "\u2014", ".")

NUMBER = {
    decimal: rf"^[+-]?((\d+|[1-9]\d{{0,2}}({groups}\d{{2,3}})*{groups}\d{{3}})({point}\d*)?"
    rf"|{point}\d+)([eE][+-]?\d+)?$"
    for decimal, point, groups in ((".", r"\.", "[, ']"), (",", ",", "[. ']"))
}
# As a spreadsheet writes one, 26:00:00, or as Python and pandas do, "1 day, 2:00:00".
DURATION = r"^(?:(-?\d+) days?,? \+?)?(-?)(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)$"
CURRENCY = "[$€£¥₹]"
_UNIT = re.compile(
    rf"[-(]?({CURRENCY}) ?[-\d.,' ]+\)?|[-+]?[\d.,' ]*\d ?([^\d\s.,'()+-]\D{{0,11}})"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = (
    r"(?i)^(\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/.]\d{1,2}[-/.]\d{4}|\d{1,2}/\d{1,2}/\d{2}"
    rf"|\d{{2}}[-.]\d{{2}}[-.]\d{{2}}|\d{{1,2}}[- ]{_MONTH}[-, ]+\d{{2,4}}"
    rf"|{_MONTH} \d{{1,2}},? \d{{4}})($|,?[ t]\d{{1,2}}:)"
)
_FIGURE = re.compile(r"[-+\u2212($€£¥]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[-)%€]?")


def is_figure(cell: str) -> bool:
    """Whether a cell looks like a number, with either decimal mark."""
    return bool(_FIGURE.fullmatch(cell))


def tidy(texts: pa.Array | Sequence[str]) -> pa.Array:
    """Texts without the differences that a reader would not see: spaces, widths, accents' form."""
    tidied = pa.array(texts, pa.string())
    if not pc.all(pc.string_is_ascii(tidied)).as_py():
        # Arrow's own utf8_normalize leaves accents decomposed, up to version 25.
        composed = [unicodedata.normalize("NFKC", text) for text in tidied.to_pylist()]
        tidied = pa.array(composed, pa.string())
    for pattern, plain in (
        (r"[\s\x00]+", " "),
        ("[\u2010\u2011\u2013\u2212]", "-"),
        ("[\u2018\u2019]", "'"),
        ('^ "(.*)" ?$', r"\1"),  # after a space, a CSV parser leaves the quotes in place
    ):
        tidied = pc.replace_substring_regex(tidied, pattern, plain)
    return pc.utf8_trim_whitespace(tidied)


def folded(texts: pa.Array | Sequence[str]) -> list[str]:
    """Texts as they are compared with the spellings of a gap."""
    return pc.utf8_lower(tidy(texts)).to_pylist() if len(texts) else []


def spelled_like_gaps(levels: Sequence[str]) -> list[str]:
    return [level for level, key in zip(levels, folded(levels), strict=True) if key in GAPS]


def category_keys(texts: pa.Array | Sequence[str], match_case: bool) -> list[str]:
    """Spellings of one category share a key: "Male" and "male.", or "1" and "+1.0"."""
    keys = pc.replace_substring_regex(tidy(texts), r"^\+?(-?\d+)([.,]00?)?$", r"\1")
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


def seconds(duration: str) -> float:
    """The length of a text that matches `DURATION`."""
    ((days, sign, hours, minutes, rest),) = re.findall(DURATION, duration)
    clock = 3600 * int(hours) + 60 * int(minutes) + float(rest.replace(",", "."))
    return 86400 * int(days or 0) + (-clock if sign else clock)
