"""Refuse pandas inputs whose indexes show that their rows or columns are in different orders.

Both are paired by position. Two indexes hold the same labels if the sums of their hashes agree,
which can be found a chunk at a time.
"""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from fastlogreg.estimators.lazy import header, is_dask

_PER_COLUMN = ("penalty_factor", "lower_bounds", "upper_bounds")


class _Indexes(NamedTuple):
    """For some rows of several inputs: each index's summed hashes, and the pairs that differ."""

    sums: np.ndarray
    differing: set[tuple[int, int]]


def _compare(*inputs: Any) -> _Indexes:
    indexes = [each.index for each in inputs]
    # A hash depends on the type, but the label 1 is also the label 1.0.
    alike = [index.astype(np.float64) if index.dtype.kind in "iuf" else index for index in indexes]
    sums = [pd.util.hash_pandas_object(index).to_numpy().sum() for index in alike]
    pairs = combinations(range(len(indexes)), 2)
    differing = {(one, other) for one, other in pairs if not indexes[one].equals(indexes[other])}
    return _Indexes(np.array(sums, np.uint64), differing)


def check_row_order(**inputs: Any) -> None:
    """Raise if two of the inputs, named as the user knows them, list the same rows differently."""
    indexed = {
        name: values
        for name, values in inputs.items()
        if isinstance(header(values), pd.Series | pd.DataFrame)
    }
    if not is_dask(inputs["X"]):  # the other inputs are then brought into memory too
        indexed = {
            name: each.compute() if is_dask(each) else each for name, each in indexed.items()
        }
    if len(indexed) < 2:
        return
    if any(map(is_dask, indexed.values())):
        parts = _compare_chunks(inputs["X"], indexed)
    else:
        parts = [_compare(*indexed.values())]
    sums, names = np.sum([part.sums for part in parts], axis=0), list(indexed)
    for one, other in sorted(set().union(*(part.differing for part in parts))):
        if sums[one] == sums[other]:
            first, second = names[one], names[other]
            raise ValueError(
                f"The indexes of {first} and {second} hold the same labels in another order, but "
                f"rows are paired by position. To pair them by label, fit and summarise with "
                f"{second}.loc[{first}.index]; to pair them by position, pass {second}.to_numpy()."
            )


def check_column_order(model: Any, X: Any) -> None:
    """Raise if an argument that has a value for each column lists X's columns in another order."""
    for name in _PER_COLUMN:
        if not isinstance(values := vars(model).get(name), pd.Series):
            continue
        names = BaseEstimator()
        validate_data(names, header(X), skip_check_array=True)
        columns = list(vars(names).get("feature_names_in_", ()))
        if set(values.index) == set(columns) and list(values.index) != columns:
            raise ValueError(
                f"The index of `{name}` holds the columns of X in another order, but they are "
                f"paired by position. To pair them by name, pass {name}.loc[X.columns]; to pair "
                f"them by position, pass {name}.to_numpy()."
            )


def _compare_chunks(X: Any, indexed: dict[str, Any]) -> list[_Indexes]:
    from fastlogreg.sources.dask_chunks import Chunks

    def compare(*blocks: Any) -> _Indexes:
        return _compare(*blocks[-len(indexed) :])  # X comes first, whether it has an index or not

    others = {name: values for name, values in indexed.items() if name != "X"}
    return list(Chunks(X, others).scan(lambda at: compare).values())
