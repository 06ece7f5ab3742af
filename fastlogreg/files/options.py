"""The choices that a user can make about reading a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

DateOrder = Literal["dmy", "mdy"]


@dataclass(frozen=True)
class Reading:
    """How a file is written. Whatever is None is found from the file."""

    delimiter: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    header_row: int | None = None  # counted from 1; 0 says that there is none
    sheet: str | None = None
    date_order: DateOrder | None = None
    missing: Sequence[str] = ()  # further spellings of a gap
    not_missing: Sequence[str] = ()  # categories or labels that are spelled like a gap
