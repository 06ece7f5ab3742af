"""Sparse X, as checked CSR. The caller's arrays are read, never sorted or changed."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlogreg.kernels import indices as kernels
from fastlogreg.kernels import storage
from fastlogreg.kernels.jit import UNSIGNED, Array, frozen
from fastlogreg.sources.matrix import Matrix

_FEW_COLUMNS = 1000  # so few are quicker taken whole than searched


def _unsigned(indices: Array) -> Array:
    return indices.view(UNSIGNED[indices.itemsize])


def _malformed(X: Any, fault: str) -> ValueError:
    return ValueError(f"X is a malformed {X.format.upper()} matrix: {fault}. Build it again.")


def _check_lines(X: Any, indptr: Array, indices: Array, n_values: int, limit: int) -> None:
    """Each line's entries must be among `n_values`, and have indices below `limit`."""
    if not all(each.dtype.kind in "iu" and each.dtype.isnative for each in (indptr, indices)):
        raise _malformed(X, "its indices are not native whole numbers")
    falls, end, least, greatest = kernels.extremes(indptr, indices)
    if falls:
        raise _malformed(X, "indptr does not rise from 0")
    if not 0 <= end <= min(n_values, indices.size):
        raise _malformed(X, "indptr points past the end of data or indices")
    if least < 0 or not 0 <= greatest < limit:
        raise _malformed(X, f"it has an index that is not from 0 to {limit - 1}")


def _check(X: Any) -> None:
    """SciPy lets its arrays be set to anything, and neither it nor a kernel checks them."""
    if X.format in ("csr", "csc"):
        n_lines, limit = X.shape if X.format == "csr" else X.shape[::-1]
        if X.indptr.shape != (n_lines + 1,) or X.data.ndim != 1 or X.indices.ndim != 1:
            raise _malformed(X, f"it needs vectors of data, indices and {n_lines + 1} pointers")
        _check_lines(X, X.indptr, X.indices, X.data.size, limit)
    elif X.format == "coo":
        for indices, limit in zip((X.row, X.col), X.shape, strict=True):
            _check_lines(X, np.array([0, indices.size]), indices.ravel(), indices.size, limit)
    elif X.format == "bsr":
        X.copy().check_format(full_check=True)
    elif X.format == "lil":
        if len(X.rows) != X.shape[0] or list(map(len, X.rows)) != list(map(len, X.data)):
            raise _malformed(X, "rows and data do not have the same lengths")
        if not all(0 <= min(row) <= max(row) < X.shape[1] for row in X.rows if row):
            raise _malformed(X, f"it has an index that is not from 0 to {X.shape[1] - 1}")
    elif X.format == "dia" and (X.data.ndim != 2 or X.offsets.shape != X.data.shape[:1]):
        raise _malformed(X, "it does not have one offset for each row of data")


class Compressed(Matrix):
    """CSR, with float values and with indices of one type that are known to be in range."""

    sparse = True

    def __init__(self, data: Array, indices: Array, indptr: Array, n_columns: int) -> None:
        self.shape, self.dtype, self.n_entries = (indptr.size - 1, n_columns), data.dtype, data.size
        self._arrays = data, indices, indptr
        self.view = storage.Compressed(*map(frozen, (data, _unsigned(indices), _unsigned(indptr))))

    @classmethod
    def of(cls, X: Any) -> "Compressed":
        """Any SciPy sparse matrix or array. Only what the kernels cannot read is converted."""
        _check(X)
        X = X.tocsr()
        size = X.indptr[-1]
        wide = max(X.indices.itemsize, X.indptr.itemsize) > 4 or X.indptr.dtype.kind == "u"
        index = np.int64 if wide else np.int32
        return cls(
            np.ascontiguousarray(
                X.data[:size], np.float32 if X.dtype == np.float32 else np.float64
            ),
            np.ascontiguousarray(X.indices[:size], index),
            np.ascontiguousarray(X.indptr, index),
            X.shape[1],
        )

    def tile_rows(self, n_scores: int, twice: bool = True) -> int:
        return 64

    def take(self, rows: Array, threads: int) -> Matrix:
        part = sp.csr_array(self._arrays, shape=self.shape)[rows]
        index = self._arrays[1].dtype
        indices, indptr = (each.astype(index, copy=False) for each in (part.indices, part.indptr))
        return Compressed(part.data, indices, indptr, self.shape[1])

    def columns(self, index: Array, threads: int, regardless: int) -> Matrix | None:
        places, n_blocks = self.places(index).astype(np.int32), self.n_blocks(threads, self.work())
        indptr = np.zeros(self.shape[0] + 1, self._arrays[2].dtype)
        kernels.count_kept(n_blocks, self.view, places, indptr[1:])
        size = int(np.cumsum(indptr, out=indptr)[-1])
        if not self.may_copy(size, regardless):
            return None
        data, indices = np.empty(size, self.dtype), np.empty(size, indptr.dtype)
        kernels.copy_kept(n_blocks, self.view, places, indptr, data, indices)
        return Compressed(data, indices, indptr, index.size)

    def places(self, columns: Array) -> Array:
        if columns is self.every_column:
            return columns
        places = np.full(self.shape[1], -1)
        places[columns] = np.arange(columns.size)
        return places

    def used_columns(self, rows: Array) -> Array:
        if self.shape[1] <= _FEW_COLUMNS:
            return self.every_column
        _, indices, indptr = self._arrays
        used = [indices[indptr[row] : indptr[row + 1]] for row in rows]
        return np.unique(np.concatenate(used)).astype(np.intp)

    def first_nonfinite(self) -> tuple[int, int, float] | None:
        data, indices, indptr = self._arrays
        for entry in np.flatnonzero(~np.isfinite(data))[:1]:
            return int(np.searchsorted(indptr, entry, "right")) - 1, indices[entry], data[entry]
        return None
