"""What kind of target a `y` is, and its labels in the form that `response` describes."""

from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from fastlogreg.kernels.jit import Array
from fastlogreg.labels import Labels, as_vector, encode, in_pandas, missing_label
from fastlogreg.limits import require_memory
from fastlogreg.response import class_totals

_SUM_TOLERANCE = 0.005  # of a row of soft labels, which may have been rounded to three decimals
_GLANCE = 64  # values in which one outside [0, 1] nearly always shows, if there are any


class Kind(Enum):
    """Each value describes its kind in a message."""

    CLASSES = "a class for each row"
    PROPORTIONS = "proportions (fractions between 0 and 1)"
    SOFT = "a matrix (soft labels, or several labels)"
    MULTILABEL = "a matrix of several labels"


def _is_table(y: Any) -> bool:
    if isinstance(y, list | tuple):
        return bool(y) and np.ndim(y[0]) == 1 and any(np.size(row) != 1 for row in y)
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    return len(shape) == 2 and shape[1] > 1


def as_target(y: Any) -> Any:
    """As `as_vector`; but a y of several columns becomes a NumPy matrix of finite numbers."""
    if type(y) is np.ndarray and y.ndim == 1:
        return y
    y = _densified(y) if sp.issparse(y) else in_pandas(y)
    if not _is_table(y):
        return as_vector(y)
    if np.ma.is_masked(y):
        raise missing_label(int(np.argwhere(y.mask)[0, 0]))
    try:
        matrix = np.asarray(y)
        if matrix.dtype.kind not in "biuf":
            matrix = np.where(pd.isna(matrix), np.nan, matrix.astype(object)).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"y has several columns, so it must be a matrix of numbers from 0 to 1 ({error}). "
            "Give one column of classes, or encode lists of labels with MultiLabelBinarizer."
        ) from None
    if matrix.dtype.kind == "f" and not np.isfinite(matrix).all():
        raise missing_label(int(np.argmin(np.isfinite(matrix).all(axis=1))))
    return matrix


def _densified(y: Any) -> Array:
    """Labels of 0 and 1 take a byte each."""
    y = y.tocoo(copy=True)
    y.sum_duplicates()
    y = y.astype(bool) if _all_binary(y.data) else y
    n_bytes = np.prod(y.shape, dtype=float) * y.dtype.itemsize
    require_memory(2 * n_bytes, f"A y of shape {y.shape}", "Fit fewer labels at a time.")
    return y.toarray()


def _all_binary(values: Array) -> bool:
    return values.dtype.kind == "b" or bool(((values == 0) | (values == 1)).all())


def _floats(y: Any) -> Array | None:
    """A vector as NumPy floats, if its type can hold fractions. A Categorical holds classes."""
    if y.dtype.kind == "f":
        return y if isinstance(y, np.ndarray) else y.to_numpy(np.float64, na_value=np.nan)
    if not (isinstance(y, np.ndarray) and y.dtype.kind == "O") or isinstance(y[0], str):
        return None
    fractional = pd.api.types.infer_dtype(y) in ("floating", "mixed-integer-float", "decimal")
    return y.astype(np.float64) if fractional else None


def _are_proportions(y: Any) -> bool:
    values = _floats(y)
    if values is None or (np.abs(values[:_GLANCE] - 0.5) > 0.5).any() or _all_binary(values):
        return False
    return bool(values.min() >= 0 and values.max() <= 1)


def _check_range(values: Array) -> None:
    outside = ~((values >= 0) & (values <= 1))
    if outside.any():
        at = tuple(np.argwhere(outside)[0])
        raise ValueError(
            f"y has {values[at]} at row {at[0]} (counting from 0), but proportions, soft labels "
            "and several labels lie between 0 and 1. Divide counts by their row's total, and give "
            "the totals as `sample_weight`."
        )


def _soft_labels(y: Array, one_vs_rest: bool) -> Array:
    _check_range(y)
    labels = np.ascontiguousarray(y, np.float64)
    sums = labels.sum(axis=1)
    errors = np.abs(sums - 1)
    if errors.max() > _SUM_TOLERANCE:
        row = int(np.argmax(errors > _SUM_TOLERANCE))
        several = "only 0 and 1" if one_vs_rest else "0 and 1, and `multi_class='ovr'`"
        raise ValueError(
            f"y sums to {sums[row]:.6g} at row {row} (counting from 0), but soft labels must sum "
            f"to 1 in each row. For several labels a row, use {several}."
        )
    exact = errors.max() <= labels.shape[1] * np.finfo(np.float64).eps
    return labels if exact else labels / sums[:, None]


def _encode_as(y: Any, kind: Kind, one_vs_rest: bool) -> Labels:
    """The classes of `as_target(y)`, its rows' labels and their `class_totals`.

    The classes of a matrix are the positions of its columns.
    """
    if kind is Kind.CLASSES:
        return encode(y)
    if kind is Kind.MULTILABEL:
        labels = np.ascontiguousarray(y, bool)
    elif kind is Kind.SOFT:
        labels = _soft_labels(y, one_vs_rest)
    else:
        values = np.asarray(y, np.float64)
        _check_range(values)
        labels = np.column_stack([1 - values, values])
    if kind is Kind.SOFT and labels.shape[1] == 2:  # the binary loss reads only the second column
        labels = np.column_stack([1 - labels[:, 1], labels[:, 1]])
    return Labels(np.arange(labels.shape[1]), labels, class_totals(labels))


class Reading(NamedTuple):
    """How an estimator reads `as_target(y)`."""

    one_vs_rest: bool = False  # whether a matrix of 0 and 1 is several labels
    proportions: bool = True  # or else fractions are classes, as any other values are
    refuser: str | None = None  # the name of an estimator that takes only classes
    kind: Kind | None = None  # if that is settled, as it is for each part of a y that was scanned

    def kind_of(self, y: Any) -> Kind:
        if self.kind is not None:
            return self.kind
        if y.ndim == 2:
            return Kind.MULTILABEL if self.one_vs_rest and _all_binary(y) else Kind.SOFT
        return Kind.PROPORTIONS if self.proportions and _are_proportions(y) else Kind.CLASSES

    def check(self, kind: Kind) -> None:
        if self.refuser and kind is not Kind.CLASSES:
            remedy = " If they are classes, pass them as text." if kind is Kind.PROPORTIONS else ""
            raise ValueError(
                f"y holds {kind.value}, but {self.refuser} takes only {Kind.CLASSES.value}. "
                f"Use LogisticRegression.fit.{remedy}"
            )

    def encode(self, y: Any) -> tuple[Kind, Labels]:
        kind = self.kind_of(y)
        if y.ndim == 2:  # proportions may yet turn out to be a part of some other values
            self.check(kind)
        return kind, _encode_as(y, kind, self.one_vs_rest)
