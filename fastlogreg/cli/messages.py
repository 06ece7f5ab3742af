"""Notices and warnings on standard error, as plain text."""

import io
import logging
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import click

from fastlogreg.cli.arguments import as_options

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# The estimators' advice, and the same for someone who runs a command.
_AS_OPTIONS = {
    r"Use FirthLogisticRegression or a penalty": "For two classes, use --firth",
    r"^Only binary .* y has (\d+) classes: .*": r"--firth needs two classes, and there are \1.",
    r"Standardise the columns, raise (\S+),": r"Raise \1,",  # `train` has standardised them
    r", or standardise the columns": "",
}


def in_options(message: object, program: click.Group) -> str:
    """The library's message, with options in place of Python's arguments."""
    text = as_options(str(message), program)
    for pattern, option in _AS_OPTIONS.items():
        text = re.sub(pattern, option, text)
    return text


def plain(text: object) -> str:
    """Text from a file, with its control characters spelled out so that no terminal obeys them."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(text))


def worded(message: object) -> str:
    """`in_options`, for the program whose command is running."""
    program = click.get_current_context().find_root().command
    assert isinstance(program, click.Group)
    return in_options(message, program)


class _Notices(logging.Handler):
    def __init__(self, program: click.Group) -> None:
        super().__init__()
        self._program = program
        self.shown: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        text = in_options(record.getMessage(), self._program)
        if text not in self.shown:
            click.echo(plain(text), err=True)
            if record.levelno >= logging.WARNING:
                self.shown.append(text)


@contextmanager
def showing_notices(program: click.Group) -> Iterator[list[str]]:
    """Show the library's log and its warnings, a line each, and collect them."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # results are UTF-8 in any locale
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    logger, handler = logging.getLogger("fastlogreg"), _Notices(program)
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: logger.warning("Warning: %s", message)
            yield handler.shown
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
