"""Notices say what was done to the user's data. They are log records on "fastlogreg"."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

_logger = logging.getLogger("fastlogreg.workflow")
# The open collections, innermost first, each with whether it holds its notices back.
_collections: ContextVar[tuple[tuple[list[str], bool], ...]] = ContextVar("notices", default=())


def notice(text: str) -> None:
    """Log a warning, so that a Python user who has configured no logging still sees it."""
    for collection, holds in _collections.get():
        collection.append(text)
        if holds:
            return
    _logger.warning(text)


@contextmanager
def collecting(hold: bool = False) -> Iterator[list[str]]:
    """Record this thread's notices. With `hold`, they go nowhere else."""
    collection: list[str] = []
    token = _collections.set(((collection, hold), *_collections.get()))
    try:
        yield collection
    finally:
        _collections.reset(token)


def listing(items: Sequence[object], most: int = 8) -> str:
    """The first few items, quoted, for a message."""
    shown = ", ".join(quoted(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def quoted(item: object, most: int = 60) -> str:
    """A cell or a name for a message: in quotes, on one line, and short."""
    text = str(item)
    return repr(text if len(text) <= most else text[:most] + "...")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
