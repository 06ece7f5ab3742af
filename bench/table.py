"""Race the rows of bench/rows.py, and write the table, the chart and the README's headline."""

import json
import platform
import statistics
import textwrap
import time
import traceback
from pathlib import Path
from typing import Any

import chart
import click
from cpuinfo import get_cpu_info
from llvmlite.binding import get_host_cpu_name
from rows import ROWS, Row

from fastlogreg.benchmark.cases import Case
from fastlogreg.benchmark.peers import PEERS
from fastlogreg.benchmark.race import Race, environment
from fastlogreg.cli.bench import bench, chosen_cases, time_text

BEGIN, END = "<!-- begin: written by bench/table.py -->", "<!-- end: written by bench/table.py -->"
PAGES = TABLE_PAGE, HEADLINE_PAGE = "docs/performance.md", "README.md"
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)

Record = dict[str, Any]  # a race's result, as `fastlogreg bench --json` gives it


def case_of(row: Row, data: Path | None) -> Case:
    words = row.options.split()
    if words[0] == "--data":
        if data is None or not (data / words[1]).exists():
            raise click.UsageError(f"The row {row.name} needs --data, a folder with {words[1]}.")
        words[1] = str(data / words[1])
    ((_, case),) = chosen_cases(bench.make_context("bench", words).params)
    return case


def ratio_of(record: Record) -> dict[str, Any] | None:
    """The lead over the fastest peer. There is none if our own answer was not accurate."""
    return record["ratios"].get("fastest") if record["outcomes"][0]["accurate"] else None


def ratio_text(ratio: dict[str, Any]) -> str:
    value = ratio["ratio"]
    return ("> " if ratio["at_least"] else "") + f"{value:.{1 if value >= 1 else 2}f}"


def table_line(row: Row, record: Record) -> str:
    shape, (ours, *peers), ratio = record["shape"], record["outcomes"], ratio_of(record)
    size = "{rows:,} x {features:,}".format_map(shape)
    size += f", {shape['classes']} classes" if shape["classes"] > 2 else ""
    fastest = ratio["peer"] if ratio else ""
    others = [
        peer["name"] + (" (failed)" if peer["note"].startswith("failed") else "")
        for peer in peers
        if peer["name"] != fastest
    ]
    missing = "no peer was accurate" if ours["accurate"] else "ours was not accurate"
    cells = [
        row.work + ("" if row.headline else " \\*"), f"`{row.name}`", size,
        time_text(ours["seconds"]), f"{ours['passes']:.0f}" if ours["passes"] else "", fastest,
        ratio_text(ratio) if ratio else missing, ", ".join(others),
    ]  # fmt: skip
    return f"| {' | '.join(cells)} |"


def replace_marked(page: Path, text: str) -> None:
    before, _, rest = page.read_text().partition(BEGIN)
    page.write_text(f"{before}{BEGIN}\n\n{text}\n\n{END}{rest.partition(END)[2]}")


def publish(results: dict[str, Any], root: Path) -> None:
    """Write what has been raced so far."""
    records, machine = results["rows"], results["machine"]
    raced = [(row, records[row.name]) for row in ROWS if row.name in records]
    leads = [(row, ratio) for row, record in raced if row.headline and (ratio := ratio_of(record))]
    n_runs = len({record["run"] for _, record in raced})
    where = f"{'one run' if n_runs == 1 else f'{n_runs} runs'} on {machine['cores']} cores"
    where += f" of {machine['processor']}"
    headline = f"No fit or path has a ratio yet, in {where}."
    if leads:
        mean = statistics.geometric_mean(ratio["ratio"] for _, ratio in leads)
        worst, least = min(leads, key=lambda lead: lead[1]["ratio"])
        headline = (
            f"Over {len(leads)} fits and paths, fastlogreg is **{mean:.1f} times** as fast as the "
            f"fastest peer raced, in the geometric mean. The worst ratio is "
            f"**{ratio_text(least)}** ({worst.work}). The figures are from {where}."
        )
        bars = [(row.work, ratio["ratio"], ratio_text(ratio)) for row, ratio in leads]
        chart.draw(bars, root / "docs/speed.png")
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    notes = (
        f"Rows marked \\* are left out of the mean. A ratio with `>` is of peers that had not "
        f"finished in {results['time_limit']:g} s, and counts in the mean as it stands. "
        f"Python {machine['python']}, {versions}."
    )
    if skipped := [f"`{row.name}`" for row in ROWS if row.name not in records]:
        notes += f" Not raced: {', '.join(skipped)}."
    headings = ["Work", "Row", "Data", "Time", "Passes", "Fastest peer", "Ratio", "Also raced"]
    lines = [f"| {' | '.join(headings)} |", "| --- " * len(headings) + "|"]
    lines += [table_line(row, record) for row, record in raced]
    headline, notes = (
        textwrap.fill(text.replace("> ", "over "), 100, break_on_hyphens=False)
        for text in (headline, notes)
    )
    replace_marked(root / TABLE_PAGE, "\n\n".join([headline, "\n".join(lines), notes]))
    replace_marked(root / HEADLINE_PAGE, headline)


def check_ready(rows: list[Row], root: Path) -> None:
    """Refuse at once a run that would lack a leader, or have nowhere to write."""
    for name in PAGES:
        if END not in (root / name).read_text().partition(BEGIN)[2]:
            raise click.UsageError(f"{name} needs the lines {BEGIN} and then {END}.")
    for row in rows:
        for peer in (PEERS[name] for name in row.leaders if not PEERS[name].installed):
            remedy = f"set {peer.server.variable}" if peer.server else "install the extra `peers`"
            raise click.UsageError(f"The row {row.name} needs {peer.name}: {remedy}.")


@click.command(help=__doc__)
@click.argument(
    "names", nargs=-1, type=click.Choice([row.name for row in ROWS]), metavar="[ROW]..."
)
@click.option("--data", type=FOLDER, help="The folder of public data.")
@click.option("--resume", is_flag=True, help="Keep the last results; race the named or the rest.")
@click.option("--time-limit", default=10.0, show_default=True, help="Seconds for a peer's fit.")
@click.option("--root", type=FOLDER, default=Path(__file__).parents[1], help="Where to write.")
def main(
    names: tuple[str, ...], data: Path | None, resume: bool, time_limit: float, root: Path
) -> None:
    saved, run = root / ".benchmarks/table.json", time.time()
    processor = f"{get_cpu_info()['brand_raw']} ({get_host_cpu_name()})"
    machine = environment() | {"processor": processor, "python": platform.python_version()}
    results: dict[str, Any] = {"machine": machine, "time_limit": time_limit, "rows": {}}
    if resume and saved.exists():
        earlier = json.loads(saved.read_text())
        if earlier | {"rows": {}} != results:
            raise click.UsageError("The last run had another machine, peers or --time-limit.")
        results = earlier
    wanted = names or [row.name for row in ROWS if row.name not in results["rows"]]
    rows = [row for row in ROWS if row.name in wanted]
    check_ready(rows, root)
    cases = [case_of(row, data) for row in rows]
    saved.parent.mkdir(exist_ok=True)
    failed = []
    with Race(time_limit=time_limit) as race:
        for row, case in zip(rows, cases, strict=True):
            start = time.time()
            try:
                record = race.run(row.name, case, row.leaders).as_json() | {"run": run}
            except Exception:  # the other rows need not be lost
                traceback.print_exc()
                failed.append(row.name)
                continue
            results["rows"][row.name] = record
            saved.write_text(json.dumps(results, indent=1))
            publish(results, root)
            click.echo(f"{table_line(row, record)} raced in {time.time() - start:.0f} s")
    if not rows:
        publish(results, root)
    if failed:
        raise click.ClickException(f"These rows failed, as shown above: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
