"""Encode and fit a raw DataFrame, against glum on the same DataFrame.

    python bench/dataframe.py [--rows 300000] [--repeats 3] [--solver auto]

The table has six categoricals of up to 4,000 levels, and four numbers in raw units. Both sides
minimise one objective: the log loss with an L2 penalty, at C = 1, on an indicator for every level
and on the standardised numbers. glum takes the categoricals as they are, and its penalty on each
number is multiplied by that number's variance. It runs at the loosest tolerance that comes within
1e-6 of the optimum. A time is the best of the repeats, after one run to warm up.
"""

import argparse
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor
from sklearn.compose import make_column_transformer
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fastlogreg import LogisticRegression, TableEncoder

LEVELS = {f"c{at}": count for at, count in enumerate([5, 20, 100, 500, 1500, 4000])}
SCALES = {f"x{at}": 10.0**at for at in range(4)}
ALLOWED_GAP = 1e-6  # relative to the least objective


def make_table(rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(0)
    columns, scores = {}, np.zeros(rows)
    for name, count in LEVELS.items():
        codes = (count * rng.random(rows) ** 2).astype(int)  # some levels are much commoner
        scores += rng.normal(0, 0.5, count)[codes]
        levels = [f"level {code}" for code in range(count)]
        columns[name] = pd.Categorical.from_codes(codes, levels).remove_unused_categories()
    for name, scale in SCALES.items():
        values = rng.normal(size=rows)
        scores += rng.normal(0, 0.5) * values
        columns[name] = (values + 3) * scale
    return pd.DataFrame(columns), (scores + rng.logistic(size=rows) > 0).astype(int)


def fit_ours(table: pd.DataFrame, y: np.ndarray, **options: Any) -> Any:
    return make_pipeline(TableEncoder(), LogisticRegression(**options)).fit(table, y)


def fit_ours_on_one_hot(table: pd.DataFrame, y: np.ndarray) -> Any:
    encoder = make_column_transformer(
        (OneHotEncoder(), list(LEVELS)), (StandardScaler(), list(SCALES))
    )
    return make_pipeline(encoder, LogisticRegression()).fit(table, y)


def fit_glum(table: pd.DataFrame, y: np.ndarray, solver: str, tol: float) -> Any:
    model = GeneralizedLinearRegressor(
        family="binomial",
        alpha=1 / len(y),
        l1_ratio=0,
        P2=glum_penalty(table),
        gradient_tol=tol,
        solver=solver,
        max_iter=1000,
    )
    return model.fit(table, y)


def glum_penalty(table: pd.DataFrame) -> np.ndarray:
    n_levels = sum(len(table[name].cat.categories) for name in LEVELS)
    return np.r_[np.ones(n_levels), table[list(SCALES)].var(ddof=0)]


def objective(model: Any, table: pd.DataFrame, y: np.ndarray) -> float:
    if isinstance(model, GeneralizedLinearRegressor):
        chances, squares = model.predict(table), glum_penalty(table) * model.coef_**2
    else:
        chances, squares = model.predict_proba(table)[:, 1], model[-1].coef_ ** 2
    return log_loss(y, chances, normalize=False) + squares.sum() / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=300_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--solver", default="auto", help="glum's, such as lbfgs")
    given = parser.parse_args()
    table, y = make_table(given.rows)
    least = objective(fit_ours(table, y, tol=1e-8), table, y)

    def gap(fit: Callable[..., Any]) -> float:
        return objective(fit(table, y), table, y) / least - 1

    def seconds(run: Callable[..., Any]) -> float:
        return min(timeit.repeat(partial(run, table, y), number=1, repeat=given.repeats))

    for tol in 10.0 ** -np.arange(2, 9):
        if gap(glum := partial(fit_glum, solver=given.solver, tol=tol)) <= ALLOWED_GAP:
            break
    entries = {
        f"glum, {given.solver}, gradient_tol={tol:g}": glum,
        "OneHotEncoder and fastlogreg": fit_ours_on_one_hot,
        "TableEncoder and fastlogreg": fit_ours,
    }
    results = pd.DataFrame(
        [(gap(fit), seconds(fit)) for fit in entries.values()], entries, ["gap", "seconds"]
    )
    results["times as fast as glum"] = results.seconds.iloc[0] / results.seconds
    print(results.to_string(float_format="{:.3g}".format))
    print(f"TableEncoder alone: {seconds(TableEncoder().fit_transform):.3g} seconds")


if __name__ == "__main__":
    main()
