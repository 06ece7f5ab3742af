"""`fastlogreg bench`: race fastlogreg against its reference and its peers."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fastlogreg.cli.messages import plain

if TYPE_CHECKING:
    from rich.table import Table

    from fastlogreg.benchmark.cases import Case
    from fastlogreg.benchmark.race import Result

POSITIVE = click.FloatRange(0, min_open=True)
FILE_WIDTH = 130  # Wide enough that no line of a redirected table wraps.
SHAPE = ("rows", "features", "classes", "seed", "correlation")
SETTINGS = ("C", "multi_class")
READING = ("target", "positive", "tfidf", "svd", "standardise", "float32")


@click.command()
@click.option("--preset", "presets", multiple=True, help="A case, or 'all'.")
@click.option("--list", "list_only", is_flag=True, help="Show the presets and the peers.")
@click.option("--rows", type=click.IntRange(20), help="Rows of synthetic data.")
@click.option("--features", type=click.IntRange(1), help="Its columns.")
@click.option("--classes", type=click.IntRange(2), help="Its classes.")
@click.option("--seed", type=click.IntRange(0), help="Its random seed.  [default: 0]")
@click.option(
    "--correlation",
    type=click.FloatRange(0, 1, max_open=True),
    help="How much its columns have in common.  [default: 0.7]",
)
@click.option(
    "--data",
    "paths",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="Your own file: a table, LIBSVM text or .npz.",
)
@click.option("--target", help="Its column of labels.  [default: the last]")
@click.option("--positive", metavar="LABELS", help="Fit these classes of it against the rest.")
@click.option("--tfidf", is_flag=True, default=None, help="Turn its counts into TF-IDF.")
@click.option("--svd", type=click.IntRange(1), help="Reduce it to this many components.")
@click.option("--standardise", is_flag=True, default=None, help="Scale its columns first.")
@click.option("--float32", is_flag=True, default=None, help="Give it to everyone in float32.")
@click.option("--lasso-path", is_flag=True, help="Fit glmnet's 100 penalties, not one.")
@click.option("-C", "C", type=POSITIVE, help="The inverse of the penalty's strength.")
@click.option(
    "--l1-ratio",
    "l1_ratios",
    multiple=True,
    type=click.FloatRange(0, 1),
    help="0 is L2, and 1 is L1.",
)
@click.option("--multi-class", type=click.Choice(["multinomial", "ovr"]))
@click.option("--peer", "peers", multiple=True, help="Only peers with this in their name.")
@click.option("--no-peers", is_flag=True, help="Time fastlogreg's fits alone.")
@click.option(
    "--time-limit", type=POSITIVE, default=30.0, show_default=True, help="Seconds for a peer's fit."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def bench(
    list_only: bool,
    peers: tuple[str, ...],
    no_peers: bool,
    time_limit: float,
    as_json: bool,
    **options: Any,
) -> None:
    """Race fastlogreg against the NumPy reference and every installed peer.

    --preset, --data, --l1-ratio and --peer may be repeated.

    \b
    Examples:
      fastlogreg bench
      fastlogreg bench --preset tall-raw --preset softmax --peer scikit-learn
      fastlogreg bench --data data/wine.csv
    """
    from rich.console import Console
    from rich.text import Text

    from fastlogreg.benchmark.race import Race, environment

    out, log = Console(markup=False, emoji=False), Console(stderr=True)
    if not out.is_terminal:
        out.width = FILE_WIDTH
    if list_only:
        return out.print(*_catalogue())
    cases = chosen_cases(options)
    results = []
    status = log.status("Starting")

    def progress(message: str) -> None:
        (status.update if log.is_terminal else log.print)(Text(plain(message)))

    try:
        with Race(None if no_peers else peers, time_limit, progress) as race:
            for name, case in cases:
                with status:
                    results.append(race.run(name, case))
                if not as_json:
                    out.print(_table(results[-1]), "")
    finally:  # A race that is interrupted still reports the cases that it finished.
        if results and as_json:
            report = environment() | {"cases": [result.as_json() for result in results]}
            click.echo(json.dumps(report, indent=1))
        elif len(results) > 1:
            out.print(_overview(results))


def chosen_cases(options: dict[str, Any]) -> list[tuple[str, Case]]:
    """The named cases that the command's options describe."""
    from fastlogreg.benchmark import cases, files

    presets, paths, l1_ratios = options["presets"], options["paths"], options["l1_ratios"]
    given = {name: value for name, value in options.items() if value is not None}
    shape, settings, reading = (
        {name: given[name] for name in names if name in given}
        for names in (SHAPE, SETTINGS, READING)
    )
    if options["lasso_path"]:
        if "C" in settings:
            raise click.UsageError("--lasso-path chooses its own values of C; leave out -C.")
        settings |= cases.LASSO_PATH
    if reading and not paths:
        raise click.UsageError(f"--{next(iter(reading))} applies to a file; pass --data FILE.")
    if paths and (presets or shape):
        option = "preset" if presets else next(iter(shape))
        raise click.UsageError(f"--{option} is for built-in data; leave out either it or --data.")
    about = ", ".join(name if v is True else f"{name} {v}" for name, v in reading.items())
    chosen = [
        (Path(path).name, cases.Case(about or "as it is", partial(files.load, path, **reading)))
        for path in paths
    ] or list(cases.select(list(presets or ["default"])).items())
    variants = {f" (l1_ratio {ratio:g})": settings | {"l1_ratio": ratio} for ratio in l1_ratios}
    return [
        (name + ending, case.varied(shape, variant))
        for name, case in chosen
        for ending, variant in (variants or {"": settings}).items()
    ]


def _new_table(*headings: str, text: tuple[int, ...] = (0,), **options: Any) -> Table:
    from rich import box
    from rich.table import Table

    style: dict[str, Any] = {"title_justify": "left", "caption_justify": "left", "pad_edge": False}
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, **style, **options)
    for at, heading in enumerate(headings):
        table.add_column(heading, justify="left" if at in text else "right", overflow="fold")
    return table


def _catalogue() -> tuple[Table, Table]:
    from fastlogreg.benchmark.cases import CASES, GROUPS
    from fastlogreg.benchmark.peers import PEERS
    from fastlogreg.benchmark.synthetic import Synthetic

    presets = _new_table("preset", "what", "data", text=(0, 1))
    for name, case in CASES.items():
        data = case.data
        size = f"{data.rows:,} x {data.features:,}" if isinstance(data, Synthetic) else "Wine"
        presets.add_row(name, case.about, size)
    for name, members in GROUPS.items():
        presets.add_row(name, "every case" if name == "all" else ", ".join(members))
    peers = _new_table("peer", "installed", text=(0, 1), caption='pip install "fastlogreg[peers]"')
    for name, peer in PEERS.items():
        missing = f"set {peer.server.variable}" if peer.server else "no"
        peers.add_row(name, "yes" if peer.installed else missing)
    return presets, peers


def _table(result: Result) -> Table:
    shape, ours = result.shape, result.outcomes[0].seconds or 1.0
    title = plain(f"{result.name}: {result.about}") + "\n"
    title += "{rows:,} x {features:,}, {classes} classes".format_map(shape)
    if shape["C"] and result.outcomes[0].gap is not None:
        title += f", {shape['loss']}, C={shape['C']:g}, l1_ratio={shape['l1_ratio']:g}"
    headings = ["", "time", "ratio", "gap", "tol", "passes", "note"]
    table = _new_table(*headings, text=(0, 6), title=title, min_width=72)
    for one in result.outcomes:
        notes = [one.note, "short of the optimum" if one.seconds and not one.accurate else ""]
        if one.compile_seconds:
            notes.append(f"compile or load {time_text(one.compile_seconds)}")
        table.add_row(
            one.name,
            f"> {time_text(one.slower_than)}" if one.slower_than else time_text(one.seconds),
            f"{_figure(one.seconds / ours)}x" if one.seconds else "",
            "" if one.gap is None or one.slower_than else f"{one.gap:.0e}",
            f"{one.tol:.0e}" if one.tol else "",
            f"{one.passes:.4g}" if one.passes else "",
            "; ".join(filter(None, notes)),
        )
    table.caption = "\n".join(f"{k}: {_ratio(ratio)}" for k, ratio in result.ratios().items())
    return table


def _overview(results: list[Result]) -> Table:
    headings = ["case", "time", "gap", "against the fastest", "against scikit-learn"]
    table = _new_table(*headings, text=(0, 3, 4))
    for result in results:
        ours, ratios = result.outcomes[0], map(_ratio, result.ratios().values())
        gap = "" if ours.gap is None else f"{ours.gap:.0e}" + ("" if ours.accurate else " (short)")
        table.add_row(plain(result.name), time_text(ours.seconds), gap, *ratios)
    return table


def _ratio(ratio: dict[str, Any]) -> str:
    if ratio["at_least"]:
        return f"over {_figure(ratio['ratio'])}x (none finished)"
    return f"{_figure(ratio['ratio'])}x ({ratio['peer']})"


def _figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:#.3g}".rstrip(".")


def time_text(seconds: float | None) -> str:
    if seconds is None:
        return ""
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{_figure(seconds * scale)} {unit}"
