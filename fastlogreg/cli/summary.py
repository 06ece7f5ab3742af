"""`fastlogreg summary`"""

import sys
from typing import Any

import click

from fastlogreg.cli import options
from fastlogreg.cli.messages import plain, worded


@click.command()
@click.argument("file", type=options.FILE)
@options.as_json
@options.roles
@click.option(
    "--reference",
    metavar="COLUMN=LEVEL",
    multiple=True,
    callback=options.pairs,
    help="The level that the others are compared with. [default: the first]",
)
@click.option(
    "--cov",
    type=click.Choice(["model", "HC0", "HC1", "HC2", "HC3", "cluster"]),
    help="The kind of standard error. [default: model; cluster with --groups]",
)
@click.option("--groups", metavar="COLUMN", help="The clusters, for robust standard errors.")
@click.option(
    "--level",
    type=options.Range(0, 1, min_open=True, max_open=True),
    default=0.95,
    help="Of the intervals. [default: 0.95]",
)
@options.reading
@click.pass_obj
def summary(notices: list[str], file: str, as_json: bool, **given: Any) -> None:
    """Print coefficients, standard errors, p-values and odds ratios.

    The fit is unpenalised, on every complete row, in the columns' own units.

    \b
    Example:
      fastlogreg summary titanic.csv --target Survived --reference Sex=male
    """
    from fastlogreg.cli import printing
    from fastlogreg.workflow.options import Reading
    from fastlogreg.workflow.summary import as_dict, summarize

    reading = options.take(Reading, given)
    result = summarize(file, reading=reading, **given)
    result.notes, result.notices = list(map(worded, result.notes)), notices
    result.columns = printing.with_options(result.columns)
    if as_json:
        printing.json(as_dict(result))
        return
    if sys.stdout.isatty() and sys.stderr.isatty():  # the notices are on the screen already
        result.notices = []
    click.echo("\n".join(map(plain, str(result).split("\n"))))
