"""Know an identifier by its name, or by its counting the rows. Its range shows nothing."""

import re

import numpy as np
import pyarrow as pa

from fastlogreg.files.cells import Cells

MIN_COUNT_FROM_ONE = 10  # rows; a shorter 1, 2, 3, ... may be a dose or a grade
MIN_COUNT_WITH_REPEATS = 20  # distinct values; a file may be sorted by a small count
MIN_COUNT_FROM_ANYWHERE = 50  # rows; so long a run without a tie is no measurement

_ENTITY = (
    "(customer|cust|client|user|patient|subject|person|member|account|acct|employee|emp|student"
    "|passenger|respondent|participant|household|order|invoice|transaction|session|record|case"
    "|loan|policy|application|product|item|store)"
)
_IDENTIFIER = re.compile(
    r"(.* )?(id|uuid|guid)( no| nr| number| \d+)?|id \w+|index level \d+"
    rf"|(.* )?{_ENTITY} ?(id|no|nr|number|key)"
)
# These also name measurements, such as a musical key, so their values must not repeat much.
_ROW_LABEL = re.compile(
    r"index|idx|(.+ )?key|id .+|unnamed 0|row ?names?|row( no| number| index| idx)?"
)
# These rise in steps of one in any file that is sorted by them.
_MEASUREMENT = re.compile(r"(.* )?(age|year|month|week|day|hour|time|dose)s?( .*)?")


def _words(name: str) -> str:
    """A name in lower case, with its words apart: "customerID" gives "customer id"."""
    apart = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[^\W\d])(?=\d)", " ", name)
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"#$", " no", apart))).lower()


def is_named_measurement(name: str) -> bool:
    return bool(_MEASUREMENT.fullmatch(_words(name)))


def is_named_identifier(cells: Cells) -> bool:
    """Whether the name, or the column's place in the file, says that it identifies something."""
    words = _words(cells.name)
    always = _IDENTIFIER.fullmatch(words)
    if not (always or cells.is_index or _ROW_LABEL.fullmatch(words)):
        return False
    numbers = cells.plain_numbers
    if numbers is not None and not _are_whole(numbers[~np.isnan(numbers)]):
        return False
    if cells.plain_dates is not None and not always:
        return False
    if not always:
        return len(cells.distinct) > max(2, len(cells.array) / 2)
    return len(cells.probe) > 2  # has_id, with two values, is a flag


def is_counter(cells: Cells, values: np.ndarray) -> bool:
    """Whether the values count the rows, or runs of rows, as 1, 1, 1, 2, 2, 3, ... does."""
    if pa.types.is_floating(cells.value_type) or is_named_measurement(cells.name):
        return False
    if len(values) < MIN_COUNT_FROM_ONE:
        return False
    steps = np.diff(values if values[0] < values[-1] else values[::-1])
    if not ((steps >= 0).all() and steps.any() and _are_whole(values)):
        return False
    from_one = min(values[0], values[-1]) in (0, 1)
    if not steps.all():
        distinct = 1 + np.count_nonzero(steps)
        return bool(from_one and steps.max() == 1 and distinct >= MIN_COUNT_WITH_REPEATS)
    # Deleted rows leave holes in a count, so only most of its steps need be 1.
    long_enough = from_one or len(values) >= MIN_COUNT_FROM_ANYWHERE
    return bool(long_enough and np.median(steps) == 1)


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == np.rint(values)).all())
