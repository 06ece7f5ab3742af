"""The options that several commands share."""

import glob
import math
from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])
Options = TypeVar("Options")

FILE = click.Path(exists=True, dir_okay=False, allow_dash=True)
MODEL = click.Path(exists=True, dir_okay=False)
OUT = click.Path(dir_okay=False)


class _Files(click.Path):
    """A file, a folder, or a glob, whose matches are looked for later."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return value if glob.escape(value) != value else super().convert(value, param, ctx)


FILES = _Files(exists=True, allow_dash=True)


class Range(click.FloatRange):
    """click's own range lets NaN through."""

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        number = super().convert(value, param, ctx)
        return self.fail("nan is not a number.", param, ctx) if math.isnan(number) else number


def _all(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def take(kind: type[Options], given: dict[str, Any]) -> Options:
    """Move the fields of a dataclass out of the command's options."""
    names = [field.name for field in fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: given.pop(name) for name in names if name in given})


def pairs(ctx: click.Context, param: click.Parameter, items: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in item for item in items):
        raise click.BadParameter(f"write it as {param.metavar}.")
    return dict(item.split("=", 1) for item in items)


def _delimiter(ctx: click.Context, param: click.Parameter, text: str | None) -> str | None:
    text = "\t" if text in ("tab", "\\t") else text
    if text is not None and not (len(text) == 1 and text.isascii() and text not in '"\r\n'):
        raise click.BadParameter("it must be one character, or the word tab.")
    return text


def _levels(ctx: click.Context, param: click.Parameter, text: str | None) -> list[str] | bool:
    return text == "numeric" if text in (None, "numeric") else str(text).split(",")


def _columns(name: str, help: str) -> Callable[[Any], Any]:
    return click.option(name, metavar="COLUMNS", multiple=True, help=help)


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
text = _columns("--text", "Free text, to use as TF-IDF.")
keep = _columns("--keep", "Copy these columns to the output.")
scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="A Dask cluster, for a folder or a glob of files."
)

roles = _all(
    click.option("--target", metavar="COLUMN", help="The labels. [default: the last column]"),
    click.option(
        "--positive", metavar="LABEL", help="The class to detect. [default: the later of two]"
    ),
    click.option("--weight", metavar="COLUMN", help="How much each row counts."),
    click.option(
        "--weight-type",
        type=click.Choice(["frequency", "sampling"]),
        help="Repeats of a row, or a survey's weights. [default: frequency, for whole numbers]",
    ),
    click.option(
        "--trials", metavar="COLUMN", help="Each row's trials; the target counts its successes."
    ),
    _columns("--drop", "Leave these out. Repeat the option, or list them as a,b."),
    _columns("--categorical", "Read these as categories."),
    _columns("--numeric", "Read these as numbers, even if they look like identifiers."),
    click.option("--match-case", is_flag=True, help='Keep "a" and "A" as two categories.'),
    click.option(
        "--ordinal",
        metavar="LOW,...,HIGH",
        callback=_levels,
        help='Fit ordered classes. List them, or say "numeric".',
    ),
    click.option("--firth", is_flag=True, help="Firth's correction, for separated or small data."),
)

reading = _all(
    click.option("--missing", metavar="TEXT", multiple=True, help="One more spelling of a gap."),
    click.option(
        "--not-missing",
        metavar="TEXT",
        multiple=True,
        help="A category that looks like a gap, such as NA.",
    ),
    click.option(
        "--header-row",
        type=click.IntRange(0),
        metavar="N",
        help="The row with the names; 0 for none. [default: found]",
    ),
    click.option("--delimiter", metavar="CHAR", callback=_delimiter, help="[default: found]"),
    click.option("--decimal", type=click.Choice([".", ","]), help="[default: found]"),
    click.option("--date-order", type=click.Choice(["dmy", "mdy"]), help="[default: found]"),
    click.option("--encoding", metavar="NAME", help="[default: found]"),
    click.option("--sheet", metavar="NAME", help="Of a workbook. [default: the first visible one]"),
)
