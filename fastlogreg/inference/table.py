"""`Summary`: a fit's table and figures, and how they print."""

from dataclasses import dataclass, field
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from rich.cells import cell_len

from fastlogreg.inference.weights import Meaning
from fastlogreg.kernels.jit import Array

_COV = {"model": "model-based", "cluster": "cluster-robust"}
_WEIGHTS = {
    None: "",
    "frequency": " by frequency weights",
    "sampling": " with sampling weights",
    "trials": " of counted trials",
}
# The columns that fit in a terminal.
_PRINTED = ["coef", "std_err", "z", "p_value", "ci_low", "ci_high", "odds_ratio"]
_LONGEST_NAME = 60  # a longer name pushes its own row's figures aside, not every row's


def make_table(
    index: pd.Index, coef: Array, std_err: Array, p_value: Array, low: Array, high: Array
) -> pd.DataFrame:
    with np.errstate(all="ignore"):
        columns = {"coef": coef, "std_err": std_err, "z": coef / std_err, "p_value": p_value}
        columns |= {"ci_low": low, "ci_high": high, "odds_ratio": np.exp(coef)}
        columns |= {"odds_ratio_low": np.exp(low), "odds_ratio_high": np.exp(high)}
    return pd.DataFrame(columns, index)


def _visible(name: Any) -> str:
    """Text in which no character can move the cursor or start an escape sequence."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(name))


def _left(texts: list[Any]) -> list[str]:
    """A column of text, padded on the right."""
    cells = list(map(_visible, texts))
    width = min(max(map(cell_len, cells)), _LONGEST_NAME)
    return [cell + " " * (width - cell_len(cell)) for cell in cells]


def _index_columns(index: pd.Index) -> list[list[str]]:
    return [
        _left([name or "", *index.get_level_values(level).tolist()])
        for level, name in enumerate(index.names)
    ]


def _lines(columns: list[list[str]]) -> list[str]:
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]


def _figure(value: float, form: str = "#.4g") -> str:
    return "-" if np.isnan(value) else format(value, form).rstrip(".")


def _p_value(value: float) -> str:
    return "<1e-300" if value < 1e-300 else _figure(value, ".1e" if value < 1e-4 else ".4f")


@dataclass(repr=False, eq=False)
class Summary:
    """A row for each term in `table`, and the figures of the whole fit.

    A figure that does not hold for this fit is NaN, and `notes` says why.
    """

    title: str
    table: pd.DataFrame
    cov: str
    level: float
    weight_type: Meaning | None  # None if the rows have no weights
    n_obs: float  # the rows, counted by their frequencies
    n_params: int  # that the data can tell apart
    log_likelihood: float
    null_log_likelihood: float  # with no slopes
    aic: float
    bic: float
    pseudo_r2: float  # McFadden's
    lr_statistic: float  # tests that every slope is 0
    lr_df: int
    lr_p_value: float
    collinear: list[Any]
    separated: list[Any]
    notes: list[str]
    n_groups: int | None = None  # the clusters
    t_df: int | None = None  # the degrees of freedom, if `z` is referred to Student's t
    notices: list[str] = field(default_factory=list)  # what `summarize` did to the data
    columns: pd.DataFrame | None = None  # the type and the use that it gave each column

    def _heading(self) -> list[str]:
        rows = f"{self.n_obs:,.10g} rows{_WEIGHTS[self.weight_type]}"
        if self.n_groups is not None:
            rows += f" in {self.n_groups:,} clusters"
        errors = _COV.get(self.cov, self.cov)
        if self.cov == "model" and self.weight_type == "sampling":
            errors = "design-based"
        intervals = f"{100 * self.level:.6g}% intervals"
        if self.t_df is not None:
            intervals += f" and p-values from Student's t on {self.t_df:,} df"
        fit = [f"Log-likelihood {_figure(self.log_likelihood, ',.3f')}"]
        if not np.isnan(self.aic):
            fit += [f"AIC {self.aic:,.3f}", f"BIC {self.bic:,.3f}"]
        lines = [
            self.title,
            f"{rows}, {self.n_params:,} parameters; {errors} standard errors; {intervals}",
            ", ".join([*fit, f"McFadden R-squared {_figure(self.pseudo_r2, '.4f')}"]),
        ]
        if not np.isnan(self.lr_statistic):
            lines.append(
                f"Likelihood ratio {self.lr_statistic:,.3f} on {self.lr_df:,} df, "
                f"p-value {_p_value(self.lr_p_value)}"
            )
        return lines

    def _cells(self, name: str) -> list[str]:
        return list(map(_p_value if name == "p_value" else _figure, self.table[name].tolist()))

    def __repr__(self) -> str:
        columns = _index_columns(self.table.index)
        for name in _PRINTED:
            cells = [name, *self._cells(name)]
            width = max(map(len, cells))
            columns.append([cell.rjust(width) for cell in cells])
        blocks = [list(map(_visible, self._heading())), _lines(columns)]
        if self.columns is not None:
            texts = [_left([name, *values]) for name, values in self.columns.items()]
            blocks.append(_lines(_index_columns(self.columns.index) + texts))
        blocks.append(list(map(_visible, self.notes + self.notices)))
        return "\n\n".join("\n".join(lines) for lines in blocks if lines)

    def _repr_html_(self) -> str:
        title, *figures = map(escape, self._heading())
        cells = {name: self._cells(name) for name in self.table.columns}
        tables = pd.DataFrame(cells, self.table.index).to_html(escape=True)
        if self.columns is not None:
            tables += self.columns.to_html(escape=True)
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes + self.notices)
        return f"<div><p><b>{title}</b><br>{'<br>'.join(figures)}</p>{tables}{notes}</div>"
