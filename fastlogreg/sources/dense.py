"""Dense X, by rows or by columns."""

from collections.abc import Sequence

import numpy as np

from fastlogreg.kernels import storage
from fastlogreg.kernels.jit import Array, frozen
from fastlogreg.sources.matrix import Matrix

_TILE_BYTES = 13_000  # this tile and the next fit in the first-level cache
_LONG_TILE_BYTES = 104_000  # or in the second, which serves if each is read only once
_SEARCH_VALUES = 1 << 20  # values examined at a time in the search for a NaN


def _for_kernels(values: Array) -> Array:
    """Numba has no float16, so the kernels read its bits."""
    return values.view(np.uint16) if values.dtype == np.float16 else values


class _Dense(Matrix):
    def take(self, rows: Array, threads: int) -> Matrix:
        return RowMajor(self.dense(rows, None, threads, self.copy_dtype))

    def first_nonfinite(self) -> tuple[int, int, float] | None:
        step = max(1, _SEARCH_VALUES // max(self.shape[1], 1))
        for start in range(0, self.shape[0], step):
            part = self.dense(np.arange(start, min(start + step, self.shape[0])))
            for row, column in np.argwhere(~np.isfinite(part))[:1]:
                return start + int(row), int(column), part[row, column]
        return None


class RowMajor(_Dense):
    """A two-dimensional array whose rows are each contiguous."""

    def __init__(self, values: Array) -> None:
        self.shape, self.dtype, self.n_entries = values.shape, values.dtype, values.size
        self.view = storage.RowMajor(frozen(_for_kernels(values)))

    def tile_rows(self, n_scores: int, twice: bool = True) -> int:
        room = _TILE_BYTES if twice else _LONG_TILE_BYTES
        fitting = room // (self.dtype.itemsize * max(self.shape[1], 1)) // 8 * 8
        return min(max(fitting, 8 if n_scores == 1 else 64), 256)

    def columns(self, index: Array, threads: int, regardless: int) -> Matrix | None:
        if not self.may_copy(self.shape[0] * index.size, regardless):
            return None
        return RowMajor(self.dense(np.arange(self.shape[0]), index, threads, self.copy_dtype))


class ColumnMajor(_Dense):
    """Contiguous columns of one dtype: the rows of a transposed array, or separate arrays."""

    def __init__(self, owners: Array | Sequence[Array], index: Array | None = None) -> None:
        if isinstance(owners, np.ndarray):
            addresses = owners.ctypes.data + owners.strides[0] * np.arange(len(owners))
        else:
            addresses = np.array([column.ctypes.data for column in owners], np.intp)
        self._owners = owners  # they keep the addresses alive
        self._index = np.arange(len(owners)) if index is None else index
        self.shape, self.dtype = (len(owners[0]), self._index.size), owners[0].dtype
        self.n_entries = self.shape[0] * self.shape[1]
        like = _for_kernels(np.empty(0, self.dtype))
        self.view = storage.ColumnMajor(addresses[self._index], self.shape[0], like)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Addresses mean nothing in another process."""
        return ColumnMajor, ([np.ascontiguousarray(self._owners[j]) for j in self._index.tolist()],)

    def tile_rows(self, n_scores: int, twice: bool = True) -> int:
        return 512 if n_scores == 1 else 256

    def columns(self, index: Array, threads: int, regardless: int) -> Matrix:
        return ColumnMajor(self._owners, self._index[index])
