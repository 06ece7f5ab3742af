"""From labels of any type to sorted classes and an int32 index a row."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import column_or_1d

from fastlogreg.kernels.jit import UNSIGNED, Array, frozen
from fastlogreg.kernels.labels import SLOT_BITS, number_labels, number_two, renumber

_MANY_CLASSES = 1_000  # above this, classes that mostly have one row each are taken for identifiers
_ROWS_A_FRACTION = 4  # labels such as 2.5 are classes if each has this many rows on average
_MOST_FRACTIONS = 50  # and there are no more of them than this


class Labels(NamedTuple):
    classes: Array
    codes: Array
    counts: Array


def in_pandas(values: Any) -> Any:
    """An Arrow or polars table or column as pandas', which keeps its categories and their order."""
    return values.to_pandas() if hasattr(type(values), "to_pandas") else values


def as_vector(y: Any) -> Any:
    """One label a row, as a NumPy or pandas array."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    if type(y) is np.ndarray and y.ndim == 1:
        return y
    if np.ma.is_masked(y):
        raise missing_label(int(np.argwhere(y.mask)[0, 0]))
    y = in_pandas(y)
    if isinstance(y, pd.DataFrame):
        column_or_1d(np.empty(y.shape, bool), warn=True)
        y = y.iloc[:, 0]  # with its own dtype, which may hold an order
    if isinstance(y, pd.Series | pd.Index):
        return y.to_numpy() if isinstance(y.dtype, np.dtype) else y.array
    if isinstance(y, pd.api.extensions.ExtensionArray):
        return y
    if (
        isinstance(y, list | tuple)
        and len(set(map(type, y))) > 1
        and any(type(v) is str for v in y)
    ):
        return np.array(y, dtype=object)  # NumPy would turn the others into text
    return column_or_1d(y, warn=True)


def _number(y: Any) -> tuple[Array, Array, Array]:
    """Distinct values in any order, perhaps with repeats; a code a row; a count a value."""
    if isinstance(y, pd.Categorical) and y.codes.min() >= 0:
        used, codes, counts = _number(y.codes)
        return np.asarray(y.categories)[used], codes, counts
    if isinstance(y, np.ndarray) and y.dtype.kind in "biufUSmM" and y.itemsize:
        word = next(size for size in UNSIGNED if y.itemsize % size == 0)
        words = np.ascontiguousarray(y).view(UNSIGNED[word]).reshape(len(y), -1)
        slots, codes = np.full(1 << SLOT_BITS, -1, np.int32), np.empty(len(y), np.int32)
        firsts, counts = np.zeros((2, 1 << SLOT_BITS - 2), np.intp)
        if (found := number_labels(frozen(words), slots, firsts, counts, codes)) >= 0:
            return y[firsts[:found]], codes, counts[:found]
    codes, values = pd.factorize(y)
    if codes.min() < 0:
        raise missing_label(int(np.argmin(codes)))
    return np.asarray(values), codes.astype(np.int32), np.bincount(codes)


def missing_label(row: int) -> ValueError:
    return ValueError(
        f"y contains NaN, infinity or a missing label at row {row} (counting from 0). "
        "Drop the rows that have no label."
    )


def check_classes(classes: Array, counts: Array) -> None:
    """Refuse labels that look like measurements or identifiers, given each class's rows."""
    if len(classes) <= 2:
        return
    n_rows = int(counts.sum())
    many = len(classes) > min(_MOST_FRACTIONS, max(2, n_rows / _ROWS_A_FRACTION))
    floats = many and pd.api.types.infer_dtype(classes) in ("floating", "mixed-integer-float")
    if floats and (classes % 1 != 0).any():
        raise ValueError(
            f"Unknown label type: continuous. y has {len(classes):,} distinct values, not all "
            "whole numbers. Bin them into classes, scale proportions to lie between 0 and 1, or "
            "use a regression model."
        )
    if len(classes) > _MANY_CLASSES and np.count_nonzero(counts == 1) > len(classes) / 2:
        raise ValueError(
            f"y has {len(classes):,} classes in {n_rows:,} rows, most with a single row, so it "
            "looks like a column of identifiers or measurements. Check that it is the label."
        )


def encode(y: Any) -> Labels:
    """Number the rows of `as_vector(y)` by their class. Classes keep the labels' own type."""
    if type(y) is np.ndarray and y.dtype.kind in "biufUS" and y.itemsize in UNSIGNED and y.size:
        codes = np.empty(y.size, np.int32)
        *rows, count = number_two(frozen(np.ascontiguousarray(y).view(UNSIGNED[y.itemsize])), codes)
        classes, counts = y.take(rows), np.array([y.size - count, count], np.float64)
        one, other = classes.tolist()
        if count and (y.dtype.kind != "f" or math.isfinite(one + other)) and one != other:
            if one < other:
                return Labels(classes, codes, counts)
            return Labels(
                classes[::-1].copy(), np.subtract(1, codes, out=codes), counts[::-1].copy()
            )
    values, codes, counts = _number(y)
    kind = values.dtype.kind
    if kind == "c":
        raise ValueError("Complex data not supported: y must hold class labels.")
    if kind in "fmM" and not np.isfinite(values).all():
        raise missing_label(int(np.argmin(np.isfinite(values)[codes])))
    try:
        order = np.argsort(values, kind="stable")
    except TypeError:  # labels of several types
        order = np.argsort([repr(value) for value in values])
    ranked = values[order]
    new = np.ones(len(values), bool)
    new[1:] = ranked[1:] != ranked[:-1]  # 0.0 and -0.0 are one class
    ranks = np.empty(len(values), np.int32)
    ranks[order] = np.cumsum(new) - 1
    if (ranks != np.arange(len(ranks))).any():
        renumber(codes, ranks)
    return Labels(ranked[new], codes, np.bincount(ranks, counts))
