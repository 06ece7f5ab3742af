"""`fastlogreg train`"""

import importlib.util
import math
import os
from dataclasses import replace
from typing import Any

import click

from fastlogreg.cli import options
from fastlogreg.cli.options import Range

_POSITIVE = Range(0, min_open=True)
_SETTINGS = (
    "C",
    "penalty",
    "l1_ratio",
    "class_weight",
    "multi_class",
    "solver",
    "learning_rate",
    "max_iter",
    "tol",
)


def _class_weight(ctx: click.Context, param: click.Parameter, items: tuple[str, ...]) -> Any:
    if items in ((), ("balanced",)):
        return items[0] if items else None
    try:
        pairs = [part.rsplit("=", 1) for item in items for part in item.split(",")]
        return {label: float(weight) for label, weight in pairs}
    except ValueError:
        raise click.BadParameter('write "balanced", or a list such as yes=5,no=1.') from None


@click.command()
@click.argument("file", type=options.FILES)
@click.option("--model", type=options.OUT, metavar="OUT", help="Save the model here.")
@click.option("--report", type=options.OUT, metavar="OUT.html", help="Write a page with pictures.")
@options.as_json
@options.roles
@options.text
@click.option("--degree", type=click.IntRange(1), default=1, help="Add products of the numbers.")
@click.option("--test", type=options.FILES, help="Test on this file, and train on all of FILE.")
@click.option(
    "--test-size",
    type=Range(0, 1, max_open=True),
    help="The share of each class to test on; 0 trains on all. [default: 0.3]",
)
@click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Of the shuffle. [default: 0]"
)
@click.option("-C", "C", type=_POSITIVE, help="Inverse strength of the penalty. [default: 1]")
@click.option(
    "--cv",
    type=click.IntRange(2),
    metavar="[FOLDS]",
    is_flag=False,
    flag_value=5,
    help="Choose C by cross-validation. [default: 5 folds]",
)
@click.option(
    "--penalty", type=click.Choice(["l2", "l1", "elasticnet", "none"]), help="[default: l2]"
)
@click.option(
    "--l1-ratio", type=Range(0, 1), help="The share of L1 in an elastic net. [default: 0.5]"
)
@click.option(
    "--class-weight",
    multiple=True,
    metavar="balanced|LABEL=W,...",
    callback=_class_weight,
    help="Weigh the classes.",
)
@click.option(
    "--threshold", type=Range(0, 1), help="Predict the positive class above this. [default: 0.5]"
)
@click.option(
    "--multi-class", type=click.Choice(["auto", "multinomial", "ovr"]), help="[default: auto]"
)
@click.option(
    "--solver",
    type=click.Choice(["auto", "gd", "sgd", "cg", "bfgs", "newton"]),
    help="[default: auto]",
)
@click.option("--learning-rate", type=_POSITIVE, help="For gd and sgd. [default: a safe one]")
@click.option("--max-iter", type=click.IntRange(1), help="The most steps to take.")
@click.option(
    "--tol", type=_POSITIVE, help="Scales the allowed gap to the optimum. [default: 1e-4]"
)
@options.scheduler
@options.reading
@click.pass_obj
def train(
    notices: list[str],
    file: str,
    model: str | None,
    report: str | None,
    as_json: bool,
    scheduler: str | None,
    **given: Any,
) -> None:
    """Train on a labelled file, and test on rows held out from it.

    FILE is CSV, TSV, Parquet, Excel or LIBSVM text, or - for standard input. It may also be a
    folder, or a glob in quotes, of Parquet or CSV files that together need not fit in memory.

    \b
    Examples:
      fastlogreg train data/wine.csv
      fastlogreg train titanic.csv --target Survived --cv --model titanic.json
    """
    settings = _settings(given)
    if given["test"] and given["test_size"] is not None:
        raise click.UsageError("Give either --test or --test-size.")
    if report and not importlib.util.find_spec("matplotlib"):
        raise click.ClickException('--report needs matplotlib: pip install "fastlogreg[plot]"')

    from fastlogreg.cli import printing
    from fastlogreg.files.notices import counted, notice
    from fastlogreg.workflow import modelfile, output, partitions, training
    from fastlogreg.workflow.options import Reading, Roles

    output.check_outputs([model, report], partitions.inputs(file, given["test"]))
    roles, reading = options.take(Roles, given), options.take(Reading, given)
    estimator = training.make_estimator(bool(roles.ordinal), given.pop("firth"), **settings)
    rest = {name: value for name, value in given.items() if value is not None}
    if partitions.is_partitioned(file) and hasattr(estimator, "verbose"):
        estimator.verbose = 1  # each iteration reads every file
    with partitions.connected(scheduler, file):
        result = training.train(
            file, estimator, roles=roles, reading=reading, progress=printing.progress, **rest
        )
    if hasattr(estimator, "verbose"):
        result.model.estimator.verbose = 0
    if model:
        modelfile.save(result.model, model)
        held_out = (
            "; --test-size 0 trains on every row" if result.test and not given["test"] else ""
        )
        notice(f"Saved {model}, trained on {counted(result.train['rows'], 'row')}{held_out}.")
    if report:
        page = result.report(notices, title=f"Logistic regression on {os.path.basename(file)}")
        with output.atomic_write(report) as out:
            out.write(page)
        notice(f"Wrote {report}.")
    result = replace(result, columns=printing.with_options(result.columns))
    if as_json:
        printing.json(result.as_dict() | {"notices": notices})
    else:
        printing.training(result)


def _settings(given: dict[str, Any]) -> dict[str, Any]:
    """Move the estimator's arguments out of the options, and refuse those that conflict."""
    settings = {name: given.pop(name) for name in _SETTINGS}
    penalty, chosen = settings.pop("penalty"), settings["C"] is not None or given["cv"]
    if given["cv"] and settings["C"] is not None:
        raise click.UsageError("--cv chooses C, so give either --cv or -C.")
    if penalty == "none" and chosen:
        raise click.UsageError("--penalty none leaves no C to give or to choose.")
    if penalty not in (None, "elasticnet") and settings["l1_ratio"] is not None:
        raise click.UsageError("--l1-ratio goes with --penalty elasticnet.")
    if settings["learning_rate"] and settings["solver"] not in ("gd", "sgd"):
        raise click.UsageError("--learning-rate goes with --solver gd or --solver sgd.")
    if penalty and given["firth"]:
        raise click.UsageError("--penalty does not apply to --firth.")
    if penalty == "none":
        settings["C"] = math.inf
    elif penalty or settings["l1_ratio"] is not None:
        if settings["l1_ratio"] is None:
            settings["l1_ratio"] = {"l2": 0.0, "elasticnet": 0.5, "l1": 1.0}[penalty]
        settings["C"] = settings["C"] or 1.0  # an ordinal model has none by default
    return settings
