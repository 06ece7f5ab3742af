"""From whatever a user passes as X to a `Matrix`, copying only what cannot be read in place."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils import check_array

from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.products import READS_FLOAT16
from fastlogreg.labels import in_pandas
from fastlogreg.sources.dense import ColumnMajor, RowMajor
from fastlogreg.sources.matrix import Matrix
from fastlogreg.sources.sparse import Compressed

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32), np.dtype(np.float16))
_TALL_FRAME = 5_000  # from this many rows, fetching a frame's columns beats copying them
_NAT = float(np.iinfo(np.int64).min)  # what NumPy makes of NaT, the missing date or duration


def as_matrix(X: Any) -> Matrix:
    """Check X's shape and type. NaN and infinity are left for the first pass to reveal."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype in _FLOATS:
        return _from_array(X)
    if sp.issparse(X):
        if X.ndim != 2 or 0 in X.shape or X.dtype.kind == "c":
            check_array(X, accept_sparse=True)
        return Compressed.of(X)
    X = in_pandas(X)
    if isinstance(X, pd.DataFrame) and X.size:
        matrix = _from_frame(X)
        matrix.names = X.columns
        return matrix
    return _from_anything(X)


def as_floats(X: Any) -> Any:
    """X as a NumPy or SciPy array of floats, with NaN for each missing value."""
    if isinstance(X, list | tuple) and any(map(np.ma.is_masked, X)):
        X = np.ma.array(X)
    checked = check_array(_unmasked(X), accept_sparse=True, dtype=_FLOATS, ensure_all_finite=False)
    return checked if sp.issparse(checked) else _without_nat(np.asarray(checked), X)


def _from_anything(X: Any) -> Matrix:
    floats = as_floats(X)
    return Compressed.of(floats) if sp.issparse(floats) else _from_array(floats)


def _unmasked(values: Any) -> Any:
    """A masked value is missing, whatever number lies under the mask. So are NaT and NA objects."""
    if type(values) is np.ndarray and values.dtype.kind == "O":
        return np.where(pd.isna(values), np.nan, values)
    return values.astype(np.float64).filled(np.nan) if np.ma.is_masked(values) else values


def _without_nat(floats: Array, given: Any) -> Array:
    """`floats`, made from `given`, with NaN for each NaT."""
    if getattr(getattr(given, "dtype", None), "kind", "O") not in "mMO":
        return floats
    gaps = floats == _NAT
    return np.where(gaps, np.nan, floats) if gaps.any() else floats


def _from_array(X: Array) -> Matrix:
    if X.dtype == np.float16 and not READS_FLOAT16:
        X = X.astype(np.float32)
    if X.flags.c_contiguous and X.flags.aligned:
        return RowMajor(X)
    if X.flags.aligned and X.strides[0] == X.itemsize:
        return ColumnMajor(X.T)
    if X.flags.aligned and X.strides[1] == X.itemsize:
        return RowMajor(X)
    return RowMajor(np.array(X, order="C"))


def _from_frame(frame: Any) -> Matrix:
    dtypes = set(frame.dtypes.to_numpy())
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes):
        return _from_other_frame(frame)
    dtype = next(iter(dtypes)) if len(dtypes) == 1 and dtypes <= set(_FLOATS) else _FLOATS[0]
    dtype = dtype if READS_FLOAT16 else np.promote_types(dtype, np.float32)
    if len(frame) >= _TALL_FRAME:
        # A frame may keep each column apart, and `to_numpy` would then copy them all.
        columns = [column.to_numpy() for _, column in frame.items()]
        if len(dtypes) > 1 or any(column.flags.c_contiguous for column in columns):
            return ColumnMajor([np.require(column, dtype, ("C", "A")) for column in columns])
    return _from_array(frame.to_numpy(dtype))


def _from_other_frame(frame: Any) -> Matrix:
    """Nullable, sparse, categorical or text columns."""
    for name, column in frame.items():
        if (count := _unordered_categories(column)) > 2:
            raise ValueError(
                f"X has a categorical column, {name!r}, whose {count} categories have no order, so "
                "that one slope would be meaningless. Encode it, for example with "
                "TableEncoder or pandas.get_dummies; or if it is a quantity, use astype(float)."
            )
        try:
            if column.dtype.kind in "mM":
                raise TypeError("it holds dates or durations")
            if column.dtype.kind not in "fiubc":
                column.to_numpy(np.float64, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"X has a column that is not numeric, {name!r} ({error}). Encode it, for example "
                "with fastlogreg.TableEncoder or pandas.get_dummies, or drop it."
            ) from None
    return _from_anything(frame)


def _unordered_categories(column: Any) -> int:
    """How many categories a column declares, in pandas' type or Arrow's; 0 if they are ordered."""
    declared = getattr(column.dtype, "pyarrow_dtype", column.dtype)
    if getattr(declared, "ordered", True):
        return 0
    return len(declared.categories) if hasattr(declared, "categories") else column.nunique()


def check_length(name: str, shape: tuple[int, ...], size: int, each: str = "row") -> None:
    if shape != (size,):
        raise ValueError(
            f"{name} has shape {shape} but X has {size} {each}s; these are inconsistent. "
            f"Give one value for each {each}."
        )


def per_row(name: str, values: Any, size: int, each: str = "row", signed: bool = True) -> Array:
    """One finite float64 for each row (or column) of X. A single number stands for all."""
    array = _without_nat(np.asarray(_unmasked(values), np.float64), values)
    if array.ndim == 0:
        array = np.full(size, array)
    check_length(name, array.shape, size, each)
    least = array.min()
    if not (np.isfinite(least) and np.isfinite(array.max())):
        at = int(np.argmin(np.isfinite(array)))
        raise ValueError(f"{name} has {array[at]} at {each} {at}; its values must be finite.")
    if least < 0 and not signed:
        raise ValueError(
            f"{name} has a negative value ({least} at {each} {np.argmin(array)}); "
            "its values must be 0 or more."
        )
    return np.ascontiguousarray(array)
