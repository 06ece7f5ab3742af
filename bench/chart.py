"""The README's chart, which bench/table.py draws from its results."""

from pathlib import Path

from matplotlib.figure import Figure


def draw(bars: list[tuple[str, float, str]], path: Path) -> None:
    """Each bar is a name, a ratio and the ratio as text."""
    names, ratios, labels = zip(*bars, strict=True)
    figure = Figure(figsize=(7.5, 1 + 0.21 * len(bars)), layout="constrained")
    ax = figure.subplots()
    colours = ["#2b6cb0" if ratio >= 1 else "#c05621" for ratio in ratios]
    drawn = ax.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
    ax.bar_label(drawn, [f"{label}x" for label in labels], padding=3)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set(xscale="log", xlabel="Times as fast as the fastest peer raced")
    ticks = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100]
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.set(xlim=(0.6 * min(*ratios, 1.5), 1.8 * max(*ratios, 1)), ylim=(len(bars) - 0.4, -0.6))
    ax.minorticks_off()
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
