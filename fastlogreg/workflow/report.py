"""One self-contained HTML page about a fit: figures, notices, pictures and coefficients."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from html import escape
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.metrics import confusion_matrix

from fastlogreg.workflow import plots
from fastlogreg.workflow.metrics import for_people, heading

Picture = Callable[..., Any]
MAX_TABLE_ROWS = 200  # A text model has tens of thousands of terms, which nobody scrolls through.
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;
       max-width: 1200px; margin: 1.5rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; margin: 0 } h1 + p { color: #566070; margin-top: 0 }
h2 { font-size: 1.1rem; margin: 1.4rem 0 .4rem }
.table { overflow-x: auto; overflow-wrap: normal }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .8rem; text-align: right; border-bottom: 1px solid #dde2e9 }
th:first-child { text-align: left; padding-left: 0 } tbody th { font-weight: normal }
.pictures { display: grid; gap: 1rem; margin-top: 1.4rem;
            grid-template-columns: repeat(auto-fill, minmax(min(340px, 100%), 1fr)) }
img { width: 100% }
"""


def render_report(
    model: Any,
    feature_names: Sequence[Any],
    X: Any,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    positive: Any = None,
    metrics: Mapping[str, Any] | None = None,
    coefficients: pd.DataFrame | None = None,
    notices: Sequence[str] = (),
    title: str = "Logistic regression",
    boundary: tuple[Callable[[Any], ArrayLike], Any] | None = None,
) -> str:
    """The report on a fitted `model`, with pictures of the rows `X` and their labels `y`.

    `sample_weight` counts in the confusion matrix, the ROC and the calibration.
    `positive` is the class that a two-class model's curves refer to (the second by default).
    `metrics` maps names to numbers, or row sets such as "train" and "test" to such mappings.
    `coefficients` is shown as it is, with its index naming the terms. `boundary` is for a model on
    features derived from two columns: a function from such columns to labels, and X's own two.
    """
    y, classes = np.asarray(y), _ordered_classes(model)
    about = f"{type(model).__name__}: {len(classes)} classes, {len(feature_names):,} features."
    about += f" The pictures show {len(y):,} rows."
    if len(classes) == 2:
        positive = classes[1] if positive is None else positive
        if positive not in classes:
            raise ValueError(f"positive={positive!r} is no class of the model; use model.classes_.")
        about += f" The positive class is {positive}."
    parts = [f"<h1>{escape(title)}</h1>", f"<p>{escape(about)}</p>"]
    if metrics:
        parts += ["<h2>Metrics</h2>", _table(_metric_rows(metrics))]
    if notices:
        parts += ["<h2>Notices</h2><ul>", *(f"<li>{escape(n)}</li>" for n in notices), "</ul>"]
    if boundary is None and X.shape[1] == 2:
        boundary = _plane(model, X, feature_names)
    pictures = [*_row_pictures(model, X, y, sample_weight, positive)]
    pictures += _model_pictures(model, feature_names)
    if boundary is not None:
        pictures.insert(0, partial(plots.plot_boundary, *boundary, y, classes=classes))
    parts += ['<div class="pictures">', *map(_image, pictures), "</div>"]
    if coefficients is not None:
        parts += ["<h2>Coefficients</h2>", _coefficient_table(coefficients)]
    head = (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{STYLE}</style></head><body>"
    )
    return "\n".join([head, *parts, "</body></html>\n"])


def _ordered_classes(model: Any) -> list[Any]:
    """An ordinal model's classes from lowest to highest, or any other's as it lists them."""
    return list(getattr(model, "order_", model.classes_))


def _row_pictures(
    model: Any, X: Any, y: np.ndarray, weights: Any, positive: Any
) -> Iterator[Picture]:
    classes = _ordered_classes(model)
    probabilities = model.predict_proba(X)[:, pd.Index(model.classes_).get_indexer(classes)]
    labels = pd.Index(classes).append(pd.Index(y)).unique()
    places = labels.get_indexer(y), labels.get_indexer(model.predict(X))
    counts = confusion_matrix(*places, labels=np.arange(len(labels)), sample_weight=weights)
    yield partial(plots.plot_confusion, counts, list(labels))
    if len(classes) == 2:
        k = classes.index(positive)
        probabilities, classes = probabilities[:, k], [positive]
    if len(set(y)) > 1:
        yield partial(plots.plot_roc, y, probabilities, classes, sample_weight=weights)
    yield partial(plots.plot_calibration, y, probabilities, classes, sample_weight=weights)
    if len(classes) == 1 and not hasattr(model, "thresholds_"):
        scores = model.decision_function(X) * (1 if k else -1)
        if np.isfinite(scores).all():  # they are infinite if one class had no weight
            yield partial(plots.plot_sigmoid, scores, y, positive)
        yield plots.plot_log_loss


def _model_pictures(model: Any, names: Sequence[Any]) -> Iterator[Picture]:
    classes, ordinal = _ordered_classes(model), hasattr(model, "thresholds_")

    def coefficients(ax: Any) -> None:
        plots.plot_coefficients(model.coef_, names, classes, ax)
        towards = f" (for {plots.plain(classes[-1])})" if len(classes) == 2 or ordinal else ""
        ax.set_xlabel(f"coefficient on the model's scale{towards}")

    def path(ax: Any) -> None:
        # coefs_paths_ is (folds, l1_ratios, Cs, classes, features and intercept).
        ratios = list(np.ravel(getattr(model, "l1_ratios_", [])))
        row = ratios.index(model.l1_ratio_) if len(ratios) > 1 else 0
        coefs = np.mean(model.coefs_paths_[:, row, :, 0, : len(names)], axis=0)
        plots.plot_path(model.Cs_, coefs, names, ax, chosen=model.C_)
        if len(classes) > 2 and not ordinal:
            ax.set_ylabel(f"coefficient for {plots.plain(classes[0])}")

    yield coefficients
    if len(getattr(model, "cost_history_", ())) > 1:
        yield partial(plots.plot_cost, model.cost_history_)
    if np.ndim(getattr(model, "coefs_paths_", ())) == 5:
        yield path


def _plane(model: Any, X: Any, names: Sequence[Any]) -> tuple[Callable[[Any], Any], pd.DataFrame]:
    if isinstance(X, pd.DataFrame):
        return model.predict, X
    points = pd.DataFrame(X.toarray() if hasattr(X, "toarray") else X, columns=list(names))
    return lambda grid: model.predict(grid.to_numpy()), points


def _image(draw: Picture) -> str:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    # Text stays text in the SVG, so the browser finds the glyphs that matplotlib's font lacks.
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "fastlogreg", "font.size": 10}
    svg = io.BytesIO()
    with rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(5, 3.8), layout="constrained")
        ax = figure.add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
        draw(ax=ax)
        figure.savefig(svg, format="svg", metadata={"Date": None})
    data = base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{escape(ax.get_title())}" src="data:image/svg+xml;base64,{data}">'


def _metric_rows(metrics: Mapping[str, Any]) -> pd.DataFrame:
    nested = {name: value for name, value in metrics.items() if isinstance(value, Mapping)}
    rows = {
        name: {
            heading(key): value
            for key, value in for_people(values).items()
            if value is None or isinstance(value, Real)
        }
        for name, values in (nested or {"": metrics}).items()
    }
    return pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)


def _coefficient_table(table: pd.DataFrame) -> str:
    if len(table) <= MAX_TABLE_ROWS:
        return _table(table)
    size = table.select_dtypes("number").abs().max(axis=1).to_numpy()
    largest = table.iloc[np.argsort(-size, kind="stable")[:MAX_TABLE_ROWS]]
    return f"<p>The largest {MAX_TABLE_ROWS} of {len(table):,} terms.</p>{_table(largest)}"


def _table(table: pd.DataFrame) -> str:
    head = "".join(f"<th>{escape(str(name))}</th>" for name in ["", *table.columns])
    body = "".join(
        f"<tr><th>{escape(str(name))}</th>{''.join(f'<td>{_cell(c)}</td>' for c in cells)}</tr>\n"
        for name, *cells in table.itertuples(name=None)
    )
    return (
        f'<div class="table"><table><thead><tr>{head}</tr></thead>'
        f"<tbody>{body}</tbody></table></div>"
    )


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "&ndash;"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real) and 1e3 <= abs(float(value)) < 1e12:  # no exponent is needed
        return f"{value:,.0f}"
    return f"{value:#.4g}" if isinstance(value, Real) else escape(str(value))
