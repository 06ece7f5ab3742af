"""Pictures of a fit. Each function draws on `ax` (the current axes if None) and returns it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import auc, roc_curve

from fastlogreg.reference import sigmoid

try:
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap
except ImportError as error:
    raise ImportError(
        'Plots and reports need matplotlib; install it with: pip install "fastlogreg[plot]"'
    ) from error

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_POINTS = 1500  # More dots than this hide each other, and bloat a vector image.
MAX_LABEL = 32  # Characters; longer names would squeeze the plot out of its figure.
MAX_NAMED = 10  # The colours in the palette, and as many entries as a legend holds legibly.
GUIDE: dict[str, Any] = {"color": "0.6", "linestyle": ":", "linewidth": 1}
VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False}


def plot_cost(history: ArrayLike, ax: Axes | None = None) -> Axes:
    """The cost at each iteration, from an estimator's `cost_history_`."""
    ax = _axes(ax, "Cost over iterations", "iteration", "cost per row")
    costs = np.asarray(history)
    ax.plot(costs, marker="o" if len(costs) <= 40 else None, markersize=4)
    ax.locator_params(axis="x", integer=True)
    return ax


def plot_sigmoid(
    scores: ArrayLike, y: ArrayLike, positive: Any = 1, ax: Axes | None = None
) -> Axes:
    """The sigmoid, with each row at its score: at height 1 if it is `positive`, else at 0."""
    ax = _axes(ax, "Sigmoid and data", "score (log odds)", f"probability of {plain(positive)}")
    scores, hits = np.asarray(scores, dtype=float), np.asarray(y) == positive
    grid = np.linspace(min(scores.min(), -6), max(scores.max(), 6), 400)
    ax.plot(grid, sigmoid(grid), color="0.2")
    ax.axvline(0, **GUIDE)
    shown = _thinned(len(scores))
    colours = np.where(hits[shown], "C1", "C0").tolist()
    ax.scatter(scores[shown], hits[shown], s=18, c=colours, alpha=0.4, linewidths=0)
    return ax


def plot_log_loss(ax: Axes | None = None) -> Axes:
    """What a row costs at each predicted probability, for either label."""
    ax = _axes(ax, "Log loss of one row", "predicted probability of the positive class", "loss")
    p = np.linspace(0.005, 0.995, 199)
    lines = ax.plot(p, -np.log1p(-p), p, -np.log(p))
    _legend(ax, lines, ["negative row: -log(1 - p)", "positive row: -log p"], loc="upper center")
    return ax


def plot_boundary(
    predict: Callable[[Any], ArrayLike],
    X: ArrayLike,
    y: ArrayLike,
    ax: Axes | None = None,
    *,
    classes: Sequence[Any] = (),
) -> Axes:
    """The class that `predict` gives across the plane of X's two columns, under the rows.

    `predict` gets a DataFrame with X's columns if X is one, and otherwise an array. The legend
    lists `classes` first, in that order, and then any other labels, sorted.
    """
    points, y = np.asarray(X, dtype=float), np.asarray(y)
    if points.ndim != 2 or points.shape[1] != 2:
        raise ValueError(
            f"A decision boundary needs two features, and X has shape {points.shape}; "
            "fit a model on two columns and pass those."
        )
    names = list(X.columns) if isinstance(X, pd.DataFrame) else ["x0", "x1"]
    ax = _axes(ax, "Decision boundary", plain(names[0]), plain(names[1]))
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    margin = np.where(high > low, 0.05 * (high - low), 0.5)
    across, up = np.linspace(low - margin, high + margin, 300).T
    grid: Any = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)
    if isinstance(X, pd.DataFrame):
        grid = pd.DataFrame(grid, columns=X.columns)
    predicted = np.asarray(predict(grid))
    codes, found = pd.factorize(np.concatenate([y, predicted]), sort=True)
    legend = pd.Index([*classes, *found]).unique()
    codes = legend.get_indexer(found)[codes]
    colours = [colormaps["tab10"](k % MAX_NAMED) for k in range(len(legend))]
    ax.imshow(
        codes[len(y) :].reshape(len(up), len(across)),
        cmap=ListedColormap(colours),
        vmin=-0.5,
        vmax=len(legend) - 0.5,
        extent=(across[0], across[-1], up[0], up[-1]),
        origin="lower",
        aspect="auto",
        interpolation="nearest",
        alpha=0.2,
    )
    shown = _thinned(len(y))
    groups = [points[shown][codes[shown] == k] for k in range(len(legend))]
    dots = [
        ax.scatter(group[:, 0], group[:, 1], s=14, color=colour, linewidths=0)
        for group, colour in zip(groups, colours, strict=True)
    ]
    _legend(ax, dots, map(plain, legend))
    return ax


def plot_roc(
    y: ArrayLike,
    probabilities: ArrayLike,
    classes: Sequence[Any],
    ax: Axes | None = None,
    *,
    sample_weight: ArrayLike | None = None,
) -> Axes:
    """An ROC curve for each of `classes` against the rest, from its column of `probabilities`."""
    ax = _axes(ax, "ROC", "false-positive rate", "recall")
    ax.plot([0, 1], [0, 1], **GUIDE)
    lines, names = [], []
    for label, hits, p in _against_the_rest(y, probabilities, classes):
        if 0 < hits.sum() < len(hits):
            false_rate, recall, _ = roc_curve(hits, p, sample_weight=sample_weight)
            lines += ax.plot(false_rate, recall)
            names.append(f"{plain(label)} (AUC {auc(false_rate, recall):.3f})")
    _legend(ax, lines, names, loc="lower right")
    return ax


def plot_calibration(
    y: ArrayLike,
    probabilities: ArrayLike,
    classes: Sequence[Any],
    ax: Axes | None = None,
    *,
    bins: int = 10,
    sample_weight: ArrayLike | None = None,
) -> Axes:
    """How often each class occurs against its mean probability, in bins of equal row counts."""
    ax = _axes(ax, "Calibration", "predicted probability", "observed frequency")
    ax.plot([0, 1], [0, 1], **GUIDE)
    lines = []
    for _, hits, p in _against_the_rest(y, probabilities, classes):
        # Bins are cut by value, so that rows with equal probabilities stay together.
        index = np.searchsorted(np.quantile(p, np.linspace(0, 1, bins + 1)[1:-1]), p)
        weights = np.ones(len(p)) if sample_weight is None else np.asarray(sample_weight, float)
        rows = pd.DataFrame({"p": p * weights, "hits": hits * weights, "weight": weights})
        sums = rows.groupby(index).sum()
        means = sums.div(sums["weight"], axis=0)
        lines += ax.plot(means["p"], means["hits"], marker="o", markersize=4)
    _legend(ax, lines, map(plain, classes), loc="upper left")
    return ax


def plot_confusion(matrix: ArrayLike, classes: Sequence[Any], ax: Axes | None = None) -> Axes:
    """A confusion matrix, with a row for each true class and a column for each predicted one."""
    ax = _axes(ax, "Confusion matrix", "predicted", "actual")
    counts, names = np.asarray(matrix), [plain(label) for label in classes]
    ax.imshow(counts, cmap="Blues", vmin=0, aspect="auto", interpolation="nearest")
    crowded: dict[str, Any] = {"rotation": 45, "ha": "right"} if len("".join(names)) > 30 else {}
    ax.set_xticks(range(len(names)), names, **VERBATIM, **crowded)
    ax.set_yticks(range(len(names)), names, **VERBATIM)
    if len(names) <= MAX_NAMED:
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if count > counts.max() / 2 else "black"
            text = f"{count:,.0f}" if count >= 100 else f"{count:.3g}"  # weights may be fractions
            ax.text(column, row, text, ha="center", va="center", color=colour)
    return ax


def plot_coefficients(
    coef: ArrayLike,
    names: Sequence[Any],
    classes: Sequence[Any] = (),
    ax: Axes | None = None,
    *,
    top: int = 15,
) -> Axes:
    """Bars for the `top` features by absolute coefficient; `classes` names the rows of `coef`."""
    coef = np.atleast_2d(np.asarray(coef, dtype=float))
    shown = _largest(coef, top)
    title = "Coefficients" + (f": the largest {top} of {len(names):,}" if len(names) > top else "")
    ax = _axes(ax, title, "coefficient", "")
    height, places = 0.8 / len(coef), np.arange(len(shown))
    bars = [
        ax.barh(places - 0.4 + (k + 0.5) * height, row[shown], height) for k, row in enumerate(coef)
    ]
    ax.axvline(0, **GUIDE)
    ax.set_yticks(places, [plain(names[j]) for j in shown], **VERBATIM)
    ax.invert_yaxis()
    if len(classes) == len(coef) > 1:
        _legend(ax, bars, map(plain, classes))
    return ax


def plot_path(
    Cs: ArrayLike,
    coefs: ArrayLike,
    names: Sequence[Any],
    ax: Axes | None = None,
    *,
    chosen: float | None = None,
) -> Axes:
    """The largest of one class's coefficients, (values of C, features), along a grid of C."""
    coefs = np.asarray(coefs, dtype=float)
    if coefs.ndim == 3 and coefs.shape[1] == 1:
        coefs = coefs[:, 0]
    if coefs.ndim != 2:
        raise ValueError(
            f"coefs has shape {coefs.shape}, not (values of C, features); "
            "pass one class's path, such as coefs[:, 0]."
        )
    ax = _axes(ax, "Regularisation path", "C (the penalty weakens to the right)", "coefficient")
    shown = _largest(coefs, MAX_NAMED)
    lines = ax.semilogx(np.asarray(Cs), coefs[:, shown])
    if chosen is not None:
        ax.axvline(chosen, **GUIDE)
    _legend(ax, lines, [plain(names[j]) for j in shown])
    return ax


def _axes(ax: Axes | None, title: str, across: str, up: str) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.gca()
    ax.set_title(title, **VERBATIM)
    ax.set_xlabel(across, **VERBATIM)
    ax.set_ylabel(up, **VERBATIM)
    return ax


def plain(label: Any) -> str:
    """A name on one short line, free of the control characters that SVG cannot hold."""
    text = "".join(c if c.isprintable() else " " for c in str(label))
    return text if len(text) <= MAX_LABEL else text[: MAX_LABEL - 1] + "…"


def _legend(ax: Axes, handles: Sequence[Any], names: Iterable[str], loc: Any = "best") -> None:
    if not 0 < len(handles) <= MAX_NAMED:
        return
    # Names go in afterwards, as matplotlib drops entries that start with an underscore.
    legend = ax.legend(handles, ["-"] * len(handles), loc=loc, fontsize="small")
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **VERBATIM)


def _thinned(n_rows: int) -> NDArray[np.intp]:
    return np.random.default_rng(0).choice(n_rows, min(n_rows, MAX_POINTS), replace=False)


def _largest(coef: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    return np.argsort(-np.abs(coef).max(axis=0), kind="stable")[:count]


def _against_the_rest(
    y: ArrayLike, probabilities: ArrayLike, classes: Sequence[Any]
) -> list[tuple[Any, NDArray[np.bool_], NDArray[np.float64]]]:
    y = np.asarray(y)
    columns = np.asarray(probabilities, dtype=float).reshape(len(y), -1).T
    if len(columns) != len(classes):
        raise ValueError(
            f"probabilities has {len(columns)} columns for {len(classes)} classes; "
            "pass one column for each class to draw."
        )
    return [(label, y == label, p) for label, p in zip(classes, columns, strict=True)]
