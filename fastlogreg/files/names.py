"""Find a column by its name, as another file or a user spells it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from fastlogreg.files.notices import listing, quoted


def find_columns(wanted: Iterable[str], names: Sequence[str]) -> dict[str, str | None]:
    """For each wanted name, the one column of that name in any letter case and with any spacing."""
    exact = set(names)
    found = {name: name if name in exact else None for name in wanted}
    if None in found.values():
        alike = defaultdict(list)
        for name in names:
            alike[_key(name)].append(name)
        for name in found:
            if found[name] is None and len(candidates := alike[_key(name)]) == 1:
                found[name] = candidates[0]
    return found


def find_column(name: str, names: Sequence[str]) -> str | None:
    return find_columns([name], names)[name]


def _key(name: str) -> str:
    composed = unicodedata.normalize("NFKC", name)
    return re.sub(r"[\s_]|(?<=\w)[-.](?=[^\W\d])", "", composed).casefold()


def named_column(name: str, names: Sequence[str], argument: str) -> str:
    """The column that an argument names, or counts from 1."""
    if found := find_column(name, names):
        return found
    if name.isdecimal() and 1 <= int(name) <= len(names):
        return names[int(name) - 1]
    raise ValueError(
        f"In `{argument}`, {quoted(name)} is not a column. The table has {listing(names, 20)}."
    )


def split_names(wanted: Sequence[str | None], names: Sequence[str]) -> list[str]:
    """Options take lists such as "a,b", unless a column has that very name."""
    given = [wanted] if isinstance(wanted, str) else [item for item in wanted if item is not None]
    lists = ([item] if find_column(item, names) else item.split(",") for item in map(str, given))
    return [name.strip() for items in lists for name in items]


def is_unnamed(name: str) -> bool:
    return bool(re.fullmatch(r"column_\d+", name))
