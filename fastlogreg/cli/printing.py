"""Results on standard output: tables for people, JSON for scripts."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import click
import msgspec
import numpy as np
import pandas as pd
from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from fastlogreg.cli.messages import plain, worded
from fastlogreg.files.notices import listing
from fastlogreg.workflow.metrics import for_people, heading
from fastlogreg.workflow.model import Model
from fastlogreg.workflow.training import Training

MOST_TERMS = 60  # a screen or two; --json has them all
MOST_COLUMNS = 200  # beyond this, columns that are treated alike share a line
MOST_CLASSES = 30  # a wider confusion matrix cannot be read
_DIGITS, _FLOAT_DIGITS = 5, 17  # of a printed weight, at least and at most
_COUNTS = ("rows", "total_weight")
_SHARES = ("accuracy", "baseline", "precision", "recall", "false_positive_rate")


def json(result: Mapping[str, Any]) -> None:
    """NaN and infinity, which JSON lacks, become null."""
    encoded = msgspec.json.encode(result, enc_hook=lambda value: value.tolist())
    click.echo(msgspec.json.format(encoded, indent=2).decode())


def progress(items: Sequence[Any], title: str) -> Iterator[Any]:
    """A bar on a terminal, and elsewhere a line. Standard output is left alone."""
    from rich.progress import Progress

    if not sys.stderr.isatty():
        click.echo(f"{title}: {len(items):,} to go...", err=True)
        yield from items
        return
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        yield from bar.track(items, description=title)


def with_options(columns: pd.DataFrame) -> pd.DataFrame:
    """The table of columns, with options in place of Python's arguments."""
    uses = {use: worded(use) for use in columns["use"].unique()}
    return columns.assign(use=columns["use"].map(uses))


def _columns(columns: pd.DataFrame) -> None:
    rows = [(name, cells) for name, *cells in columns.itertuples()]
    if len(rows) > MOST_COLUMNS:
        alike = columns.groupby(["type", "use"], sort=False)
        rows = [(listing(list(group.index), 3), list(cells)) for cells, group in alike]
    _table("Columns", ["column", "type", "use"], rows, justify="left")


def training(result: Training) -> None:
    facts = result.as_dict()
    _columns(result.columns)
    click.echo()
    classes(result.model)
    state = "converged" if facts["converged"] else "did not converge"
    penalty = f", C = {facts['C']:g}" if facts["C"] is not None else ""
    click.echo(f"Model: {facts['model']}{penalty}; {state} in {facts['iterations']:,} steps")
    if trials := result.model.recipe.schema.trials:
        click.echo(plain(f"Successes among the trials in {trials}; the metrics count trials"))
    elif result.weight_type:
        column = result.model.recipe.schema.weight
        click.echo(plain(f"Rows weighted by {column}, as {result.weight_type} weights"))
    for title, key in (("Cost per row", "cost"), ("Size of the gradient", "gradient")):
        if key in facts:
            click.echo(f"{title}: first {facts[key]['first']:.4g}, last {facts[key]['last']:.4g}")
    if "learning_rate" in facts:
        click.echo(f"Learning rate: {facts['learning_rate']:.4g}")
    if result.cv:
        losses = {f"{C:g}": [f"{loss:.4f}"] for C, loss in result.cv.items()}
        _table("Cross-validation", ["C", "log loss"], losses.items())
    scored = {"train": result.train} | ({"test": result.test} if result.test else {})
    metrics(scored, result.model.classes)
    _coefficients(result.model)


def classes(model: Model) -> None:
    about = model.about()
    names = (" < " if hasattr(model.estimator, "thresholds_") else ", ").join(about["classes"])
    click.echo(plain(f"Target: {about['target']} ({names})"))
    if about["positive"] is None:
        click.echo("Positive class: none, so rates are means over the classes (see --positive)")
    else:
        cut = f", threshold {about['threshold']:g}" if about["threshold"] is not None else ""
        click.echo(plain(f"Positive class: {about['positive']}{cut}"))


def metrics(scored: Mapping[str, Mapping[str, Any]], labels: Sequence[str]) -> None:
    name, full = list(scored.items())[-1]
    rows = [
        (heading(key), [_figure(key, each) for each in scored.values()]) for key in for_people(full)
    ]
    _table("Metrics", ["", *(each or "file" for each in scored)], rows)
    if len(labels) <= MOST_CLASSES:
        counts = [[f"{count:,.10g}" for count in row] for row in full["confusion_matrix"]]
        title = f"Confusion matrix ({name})" if name else "Confusion matrix"
        _table(title, ["true \\ predicted", *labels], zip(labels, counts, strict=True))


def _figure(key: str, figures: Mapping[str, Any]) -> str:
    if figures.get(key) is None:
        return "undefined" if key in figures else ""
    return format(figures[key], ",.10g" if key in _COUNTS else ".1%" if key in _SHARES else ".4f")


def _coefficients(model: Model) -> None:
    terms, constants = model.coefficients()
    title = "Weights, in the columns' own units"
    if len(terms) > MOST_TERMS:
        title += f": the strongest {MOST_TERMS} of {len(terms):,} (--json has all)"
        # Own units do not compare, so the terms are ranked on the scale that they were fitted on.
        strength = np.abs(np.atleast_2d(model.estimator.coef_)).max(axis=0)
        terms = terms.iloc[strength.argsort()[::-1][:MOST_TERMS]]
    # A large constant cancels against the terms, which takes that many more digits from a score.
    largest = np.abs(np.nan_to_num(constants.to_numpy(), neginf=0, posinf=0)).max()
    digits = min(_DIGITS + int(np.log10(max(largest, 1))), _FLOAT_DIGITS)
    rows = (
        (name, [f"{value + 0.0:.{digits}g}" for value in row])
        for name, *row in [*constants.itertuples(), *terms.itertuples()]
    )
    _table(title, ["", *terms.columns], rows)


def _table(
    title: str,
    headings: Sequence[str],
    rows: Iterable[tuple[str, Sequence[str]]],
    justify: JustifyMethod = "right",
) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for at, text in enumerate(headings):
        table.add_column(Text(plain(text)), justify=justify if at else "left")
    for name, cells in rows:
        table.add_row(*(Text(plain(cell)) for cell in (name, *cells)))
    click.secho(f"\n{title}", bold=True)
    # As wide as it needs to be: a figure that is cut short is worse than a long line.
    console = Console(width=100_000, highlight=False)
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))
