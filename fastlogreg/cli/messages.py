"""Notices and warnings on standard error, as plain text."""

import io
import logging
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import click

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# The library's advice, and the same in terms of options.
_AS_OPTIONS = {
    r"(?<=aise )max_iter": "--max-iter",
    r'\bsolver="(\w+)"': r"--solver \1",
    r"\bat learning_rate=": "at --learning-rate ",
    r"\bcov='(\w+)'": r"--cov \1",
    r"\b(and|Leave cov and) groups (go|unset)": r"\1 --groups \2",
    r"(?<=Leave )cov(?= and)": "--cov",
    r"Use FirthLogisticRegression or a penalty": "For two classes, use --firth",
    r"^Only binary .* y has (\d+) classes: .*": r"--firth needs two classes, and there are \1.",
    r"Standardise the columns, raise (\S+),": r"Raise \1,",  # `train` has standardised them
    r", or standardise the columns": "",
}


def in_options(message: object) -> str:
    for pattern, option in _AS_OPTIONS.items():
        message = re.sub(pattern, option, str(message))
    return str(message)


def plain(text: object) -> str:
    """Text from a file, with its control characters spelled out so that no terminal obeys them."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(text))


class _Notices(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.shown: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if text not in self.shown:
            click.echo(plain(text), err=True)
            if record.levelno >= logging.WARNING:  # news of compiling is not about the data
                self.shown.append(text)


@contextmanager
def showing_notices() -> Iterator[list[str]]:
    """Show the library's log and its warnings, a line each, and collect them."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # results are UTF-8 in any locale
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    logger, handler = logging.getLogger("fastlogreg"), _Notices()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: logger.warning(
                "Warning: %s", in_options(message)
            )
            yield handler.shown
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
