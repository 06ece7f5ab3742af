"""`fastlogreg predict` and `fastlogreg evaluate`: the commands that use a saved model."""

import sys
from contextlib import nullcontext
from typing import Any

import click

from fastlogreg.cli import options


@click.command()
@click.argument("model", type=options.MODEL)
@click.argument("file", type=options.FILES)
@click.option("-o", "--output", type=options.OUT, metavar="OUT", help="[default: standard output]")
@options.keep
@options.scheduler
@options.reading
def predict(
    model: str,
    file: str,
    output: str | None,
    keep: tuple[str, ...],
    scheduler: str | None,
    **given: Any,
) -> None:
    """Write CSV with a prediction and the probabilities for each row.

    Columns are matched by name, and those that the model does not use are ignored. FILE may be a
    folder, or a glob in quotes, whose files are taken in the order of their names.

    \b
    Example:
      fastlogreg predict titanic.json passengers.csv --keep PassengerId -o predictions.csv
    """
    from fastlogreg.cli.printing import progress
    from fastlogreg.files.notices import notice
    from fastlogreg.workflow import partitions
    from fastlogreg.workflow.modelfile import load_model
    from fastlogreg.workflow.options import Reading
    from fastlogreg.workflow.output import atomic_write, check_outputs, write_csv

    output = None if output == "-" else output
    check_outputs([output], [model, *partitions.inputs(file)])
    if output and output.lower().endswith((".parquet", ".parq", ".pq", ".xlsx", ".gz")):
        notice(f"{output} will hold plain CSV, whatever its name.")
    loaded, reading = load_model(model), Reading(**given)
    if partitions.is_partitioned(file):
        tables = partitions.predict_files(loaded, file, reading, keep, progress)
    else:
        tables = loaded.predict_batches(file, reading, keep)
    with (
        partitions.connected(scheduler, file),
        atomic_write(output) if output else nullcontext(sys.stdout) as out,
    ):
        write_csv(tables, out)


@click.command()
@click.argument("model", type=options.MODEL)
@click.argument("file", type=options.FILE)
@click.option("--target", metavar="COLUMN", help="The labels. [default: as in training]")
@click.option("--positive", metavar="LABEL", help="The class to detect. [default: as in training]")
@options.as_json
@options.reading
@click.pass_obj
def evaluate(
    notices: list[str],
    model: str,
    file: str,
    target: str | None,
    positive: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Score a saved model on a labelled file.

    \b
    Example:
      fastlogreg evaluate titanic.json more-passengers.csv
    """
    from fastlogreg.cli import printing
    from fastlogreg.workflow.modelfile import load_model
    from fastlogreg.workflow.options import Reading

    loaded = load_model(model)
    loaded = loaded if positive is None else loaded.with_positive(positive)
    metrics = loaded.evaluate(file, Reading(**given), target)
    if as_json:
        printing.json(loaded.about() | metrics | {"notices": notices})
    else:
        printing.classes(loaded)
        printing.metrics({"": metrics}, loaded.classes)
