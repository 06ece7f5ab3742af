"""Find texts among the levels of a category."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from fastlogreg.files.notices import listing, quoted
from fastlogreg.files.spellings import category_keys


def places(
    wanted: Sequence[str], levels: Sequence[str], match_case: bool, verbatim: bool = False
) -> np.ndarray:
    """Where each wanted text is among the levels, or -1.

    Unless `verbatim`, a text that is no level is the one level that it spells another way, or else
    the one of the same value, as a workbook's 2134 and 1 are a CSV file's 02134 and TRUE.
    """
    found = _unique_places(wanted, levels)
    if not verbatim and (found < 0).any():
        keys, level_keys = category_keys(wanted, match_case), category_keys(levels, match_case)
        found = np.where(found < 0, _unique_places(keys, level_keys), found)
        by_value = _unique_places(list(map(_value, keys)), list(map(_value, level_keys)))
        found = np.where(found < 0, by_value, found)
    return found


def _unique_places(wanted: Sequence[object], levels: Sequence[object]) -> np.ndarray:
    if wanted == levels and len(set(levels)) == len(levels):  # as on the training rows
        return np.arange(len(levels))
    counts = Counter(levels)
    known = {level: at for at, level in enumerate(levels) if counts[level] == 1}
    return np.array([known.get(item, -1) for item in wanted], np.intp)


def _value(key: str) -> object:
    if re.fullmatch(r"[-+]?\d+(\.\d+)?([eE][-+]?\d{1,3})?", key):
        return Decimal(key)
    return {"false": 0, "true": 1}.get(key.lower(), key)


def named_level(name: object, levels: Sequence[str], match_case: bool, argument: str) -> int:
    (place,) = places([str(name)], levels, match_case)
    if place < 0:
        raise ValueError(f"In `{argument}`, {quoted(name)} is not among {listing(levels, 20)}.")
    return int(place)
