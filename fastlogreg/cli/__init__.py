"""The `fastlogreg` command. Each command imports its machinery only when it runs."""

from typing import Any

import click

from fastlogreg import __version__
from fastlogreg.cli.apply import evaluate, predict
from fastlogreg.cli.bench import bench
from fastlogreg.cli.messages import in_options, plain, showing_notices
from fastlogreg.cli.summary import summary
from fastlogreg.cli.train import train


class _Group(click.Group):
    """Turns a user's mistake into one message and a non-zero exit."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with showing_notices(self) as ctx.obj:
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects
        except (ValueError, OSError, ImportError) as error:
            raise click.ClickException(plain(in_options(error, self))) from error
        except MemoryError as error:
            raise click.ClickException(
                f"There is not enough memory. {plain(in_options(error, self))}"
            ) from error


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Logistic regression, from a file to a model, a report and predictions.

    \b
    Example:
      fastlogreg train data/wine.csv --model wine.json
      fastlogreg predict wine.json data/wine.csv
    """


@main.command()
def warmup() -> None:
    """Compile the kernels now, so that later runs start at once.

    \b
    Example, in a Dockerfile:
      RUN fastlogreg warmup
    """
    from fastlogreg.estimators.warmup import warmup

    warmup()
    click.echo("The kernels are compiled.", err=True)


for command in (train, predict, evaluate, summary, bench):
    main.add_command(command)
