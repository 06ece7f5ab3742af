"""The inference table for a file or a DataFrame: unpenalised, in the columns' own units."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from msgspec import structs

from fastlogreg.files.names import named_column
from fastlogreg.files.notices import collecting, counted, listing, notice, quoted
from fastlogreg.files.reading import Source
from fastlogreg.inference.table import Summary
from fastlogreg.inference.weights import all_whole, check_weight_type
from fastlogreg.limits import require_memory
from fastlogreg.tables.dataset import Dataset
from fastlogreg.tables.encoders import Number, OneHot
from fastlogreg.tables.features import Preprocessor
from fastlogreg.tables.levels import named_level
from fastlogreg.tables.overview import column_table
from fastlogreg.workflow.class_order import name_classes
from fastlogreg.workflow.dataset import read_training
from fastlogreg.workflow.options import Reading, Roles
from fastlogreg.workflow.training import make_estimator, naming_columns
from fastlogreg.workflow.trials import as_outcomes


def summarize(
    source: Source,
    target: str | None = None,
    *,
    firth: bool = False,
    cov: str | None = None,
    level: float = 0.95,
    reading: Reading | None = None,
    **roles: Any,
) -> Summary:
    """Fit the unpenalised model of `target` on the other columns, and return its summary.

    `source` is the path of a file, or a table of pandas, polars or Arrow.
    Nothing is imputed: rows with a gap are left out. `roles` are the fields of `Roles`, such as
    `drop=["id"]`, `reference={"sex": "male"}`, `ordinal=["low", "high"]`, `groups="clinic"`, or
    `weight="w"` and `weight_type="sampling"`. With `trials="n"`, `target` counts successes.
    """
    given = Roles(target=target, **roles)
    if given.text:
        raise ValueError("A summary takes no free text. Leave out `text`, or train a model.")
    check_weight_type(given.weight_type, given.weight is not None, "weight")
    with collecting() as notices:
        summary = _summarize(source, reading or Reading(), given, firth, cov, level)
    return replace(summary, notices=notices)


def _summarize(
    source: Source, reading: Reading, given: Roles, firth: bool, cov: str | None, level: float
) -> Summary:
    estimator = make_estimator(bool(given.ordinal), firth, C=None if firth else np.inf)
    schema, classes, data = read_training(source, reading, given)
    weight_type = given.weight_type
    if schema.weight and data.weights is not None:  # incomplete rows tell the type too
        weight_type = weight_type or (None if all_whole(data.weights) else "sampling")
    if schema.trials and firth:  # Firth's estimator takes only labels
        data, weight_type = as_outcomes(data), "frequency"
    data = _complete(data, given.groups)
    if data.successes is None:
        classes, y = _present_classes(classes, data.y)
    else:
        shares = data.successes / data.weights
        y = np.column_stack([1 - shares, shares])  # proportions, even if each is 0 or 1
    for name, first in given.reference.items():
        column = named_column(name, [*data.features, str(schema.target)], "reference")
        if column != schema.target:
            data = _with_first(data, column, first, given.match_case)
    preprocessor = Preprocessor.fit(data, reference=True, match_case=given.match_case)
    preprocessor.describe(data.features.columns)
    X = _design(data, preprocessor)
    with naming_columns(list(X.columns)):
        estimator.fit(X, y, sample_weight=data.weights)
    if data.successes is None:
        name_classes(estimator, classes)
        y = np.array(classes, object)[y]
    cov = cov or ("cluster" if given.groups else "model")
    summary: Summary = estimator.summary(
        X,
        y,
        sample_weight=data.weights,
        cov=cov,
        groups=data.groups,
        level=level,
        weight_type=weight_type,
    )
    return replace(summary, columns=column_table(data, preprocessor))


def _present_classes(classes: list[str], labels: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The classes that the complete rows have, and each label's place among them."""
    present, places = np.unique(labels, return_inverse=True)
    if len(present) < 2:
        raise ValueError(
            "The complete rows have fewer than two classes. Leave out columns with gaps by `drop`."
        )
    if len(present) < len(classes):
        notice(f"No complete row has the label {listing(np.delete(classes, present).tolist())}.")
    return [classes[at] for at in present], places


def _complete(data: Dataset, groups: str | None) -> Dataset:
    gaps = data.features.isna()
    if data.groups is not None:
        gaps[groups] = data.groups < 0
    incomplete = gaps.any(axis=1).to_numpy()
    if incomplete.all():
        raise ValueError("Every row has a gap. Leave out the columns with gaps by `drop`.")
    if incomplete.any():
        where = listing(list(gaps.columns[gaps.any()]))
        notice(
            f"Left out {counted(incomplete.sum(), 'incomplete row')} of {len(data):,}, "
            f"with gaps in {where}."
        )
    return data.take(np.flatnonzero(~incomplete))


def _with_first(data: Dataset, column: str, first: str, match_case: bool) -> Dataset:
    if not isinstance(data.features[column].dtype, pd.CategoricalDtype):
        raise ValueError(f"`reference` needs categories, and {quoted(column)} is read as numbers.")
    values = data.features[column].cat.remove_unused_categories()
    levels = list(values.cat.categories)
    levels.insert(0, levels.pop(named_level(str(first), levels, match_case, "reference")))
    features = data.features.copy(deep=False)
    features[column] = values.cat.reorder_categories(levels)
    return replace(data, features=features)


def _design(data: Dataset, preprocessor: Preprocessor) -> pd.DataFrame:
    """The preprocessor's features, with the numbers left in their own units."""
    encoders = [
        encoder if isinstance(encoder, OneHot) else Number(encoder.column)
        for encoder in preprocessor.encoders
    ]
    preprocessor = structs.replace(preprocessor, encoders=encoders)
    names = preprocessor.names
    require_memory(
        2 * 8 * len(names) * len(data),
        f"A summary of {len(names):,} terms on {len(data):,} rows",
        "Leave out the columns that have many categories by `drop`.",
    )
    return pd.DataFrame(
        preprocessor.transform(data, sparse_output=False), columns=names, copy=False
    )


def as_dict(summary: Summary) -> dict[str, Any]:
    """A summary as plain data: its figures, and each of its tables as a list of rows."""
    return {
        name: value.reset_index().to_dict("records") if isinstance(value, pd.DataFrame) else value
        for name, value in vars(summary).items()
    }
