"""Dates as days since 1 January 1970, in UTC where a zone is given."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from fastlogreg.files.options import DateOrder
from fastlogreg.files.spellings import DATE, matches

DAY_AND_MONTH = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d{2})\b"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def stored_days(moments: pa.ChunkedArray) -> np.ndarray:
    """The days of Arrow's dates or timestamps, with NaN at nulls."""
    return _since_epoch(moments.to_numpy())


def spelled_days(texts: pa.Array, order: DateOrder | None) -> np.ndarray:
    """The days of tidied texts, with NaN at those that are no date."""
    shaped = matches(texts, DATE)
    year_first = r"\3-\2-\1" if order == "dmy" else r"\3-\1-\2"
    texts = pc.replace_substring_regex(texts, DAY_AND_MONTH, f"~{year_first}")
    # Years of two digits run from 1969 to 2068, as in POSIX.
    for short, full in ((r"^~(69|[7-9]\d)-", r"19\1-"), (r"^~(\d\d)-", r"20\1-"), ("^~", "")):
        texts = pc.replace_substring_regex(texts, short, full)
    series = texts.to_pandas().where(shaped)
    moments = pd.to_datetime(series, format="ISO8601", errors="coerce", utc=True, cache=False)
    days = _since_epoch(moments.dt.tz_localize(None).to_numpy())
    # Month names, twelve-hour clocks and the years that pandas 2 cannot hold need the slow parser.
    # It is given no month over 12, because it would swap that with the day.
    rest = shaped & np.isnan(days) & ~matches(texts, r"^\d{4}\D(1[3-9]|[2-9]\d)")
    days[rest] = [_parse(text) for text in series[rest]]
    return days


def _since_epoch(moments: np.ndarray) -> np.ndarray:
    return (moments - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")


def _parse(text: str) -> float:
    try:
        moment = parser.parse(text, tzinfos=_offset)
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) / timedelta(days=1)
    except (ValueError, OverflowError):
        return np.nan


def _offset(name: str | None, seconds: int | None) -> int:
    """A zone's distance from UTC. A name such as CST stands for several, so it is refused."""
    if name and seconds is None:
        raise ValueError(f"The time zone {name} is ambiguous.")
    return seconds or 0
