"""Notices say what was done to the user's data. They are log records on "fastlogreg"."""

import logging
from collections.abc import Sequence

# Warnings, so that a Python user who has configured no logging still sees them.
notice = logging.getLogger("fastlogreg.workflow").warning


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
