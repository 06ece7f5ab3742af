"""Draw docs/speed.png from the first table of docs/performance.md: python bench/chart.py"""

from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"

lines = (DOCS / "performance.md").read_text().splitlines()
rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.count("|") == 8]
# Single fits, on which some peer finished.
fits = [
    (work, ratio)
    for work, preset, _, passes, peer, ratio, _ in rows[2:]
    if passes and ">" not in ratio and "statsmodels" not in peer and not preset.startswith("`cv")
]
ratios = [float(ratio) for _, ratio in fits]

figure = Figure(figsize=(7.5, 6), layout="constrained")
ax = figure.subplots()
colours = ["#2b6cb0" if ratio >= 1 else "#c05621" for ratio in ratios]
bars = ax.barh([work for work, _ in fits], [ratio - 1 for ratio in ratios], left=1, color=colours)
ax.bar_label(bars, [f"{ratio}x" for _, ratio in fits], padding=3)
ax.axvline(1, color="black", linewidth=0.8)
ax.set(xscale="log", xlim=(0.8, 50), xlabel="Times as fast as the fastest peer raced")
ax.set_xticks([1, 2, 5, 10, 20], ["1", "2", "5", "10", "20"])
ax.minorticks_off()
ax.invert_yaxis()
ax.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "speed.png", dpi=100)
