"""X in memory, whatever its storage: what the kernels are handed, and how work is divided."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fastlogreg.kernels import passes, sampling
from fastlogreg.kernels.jit import ABSENT, Array, fenced, frozen
from fastlogreg.kernels.losses import BOTH, WORK_ROWS

_THREAD_WORK = 150_000  # multiply-adds that repay waking a thread
_CALL_WORK = 1_000_000_000  # multiply-adds a call: Ctrl-C is only seen between calls
_LOSS_WORK = 30  # a score's exponential and logarithm, in multiply-adds
COPY_BYTES, _COPY_SHARE = 28 << 20, 12  # a copy of a part of X may take this, plus a twelfth of X


class Matrix(ABC):
    """A matrix of floats that the kernels read in place."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    n_entries: int
    view: Any  # one of the NamedTuples in kernels.storage
    sparse = False
    names: Sequence[Any] | None = None  # column names, for error messages

    @abstractmethod
    def tile_rows(self, n_scores: int, twice: bool = True) -> int:
        """How many rows a pass takes at a time, if it reads each tile `twice`, or only once."""

    @abstractmethod
    def take(self, rows: Array, threads: int) -> "Matrix":
        """A copy of some rows."""

    @abstractmethod
    def columns(self, index: Array, threads: int, regardless: int) -> "Matrix | None":
        """Some ascending columns; None if they need a copy that `may_copy` refuses."""

    @abstractmethod
    def first_nonfinite(self) -> tuple[int, int, float] | None:
        """The row, column and value of a NaN or an infinity."""

    @cached_property
    def every_column(self) -> Array:
        return np.arange(self.shape[1])

    @property
    def copy_dtype(self) -> np.dtype[Any]:
        """The type of a copy of a part of X. Kernels can read float16, but not write it."""
        return np.promote_types(self.dtype, np.float32)

    def used_columns(self, rows: Array) -> Array:
        """The columns in which these rows may be other than zero."""
        return self.every_column

    def for_kernel(self, coef: Array) -> Array:
        """(features, scores) in the layout that this storage's kernels take."""
        return np.ascontiguousarray(coef if self.sparse else coef.T)

    def from_kernel(self, laid_out: Array) -> Array:
        """The inverse of `for_kernel`, as a view."""
        return laid_out if self.sparse else laid_out.T

    def may_copy(self, n_entries: float, regardless: int = COPY_BYTES) -> bool:
        size = self.copy_dtype.itemsize + 4 * self.sparse
        return n_entries * size <= regardless + self.n_entries * size // _COPY_SHARE

    def work(self, n_scores: int = 1) -> int:
        """About how many multiply-adds a pass is worth."""
        return self.n_entries * (n_scores + 1) * (1 + self.sparse) + (
            self.shape[0] * n_scores * _LOSS_WORK
        )

    def n_blocks(self, threads: int, work: float) -> int:
        return max(1, min(threads, int(work // _THREAD_WORK)))

    def n_summing_blocks(self, threads: int, work: int, size: int) -> int:
        """Blocks to use where each has `size` sums of its own, which its rows must repay."""
        return self.n_blocks(min(threads, 1 + work // (8 * size + 1)), work)

    def slabs(self, work: float, longest: int | None = None) -> list[tuple[int, int]]:
        """Ranges of rows, each a fraction of a second's share of `work`."""
        n_rows = self.shape[0]
        step = max(1, min(int(n_rows * _CALL_WORK / max(work, 1)), longest or n_rows))
        return [(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]

    def scratch(
        self, n_blocks: int, n_scores: int, twice: bool = True, spare: int = WORK_ROWS
    ) -> Array:
        """For each block, a tile of each score and of `spare` more rows."""
        tile = min(self.tile_rows(n_scores, twice), self.shape[0])
        tile = max(tile, n_scores if self.sparse else 1)
        return fenced(n_blocks, n_scores + spare, tile)

    def places(self, columns: Array) -> Array:
        """For each column, its place among `columns`, or -1. Dense storage has no use for it."""
        return columns

    def dense(
        self, rows: Array, columns: Array | None = None, threads: int = 1, dtype: Any = np.float64
    ) -> Array:
        """X[rows][:, columns] as a new array. `columns` ascend."""
        columns = self.every_column if columns is None else columns
        out = np.empty((rows.size, columns.size), dtype)
        n_blocks = self.n_blocks(threads, 8 * out.size)
        sampling.take_rows(n_blocks, self.view, rows, columns, self.places(columns), out)
        return out

    def predict(
        self,
        link: int,
        coef: Array,
        intercept: Array,
        offset: Array = ABSENT,
        threads: int = 1,
        rows: tuple[int, int] | None = None,
    ) -> Array:
        """A link of kernels.losses applied to the scores, as (scores, rows)."""
        n_scores = intercept.size
        work = self.work(n_scores)
        n_blocks = self.n_blocks(threads, work)
        scratch, laid_out = self.scratch(n_blocks, n_scores, False), frozen(self.for_kernel(coef))
        first, last = rows or (0, self.shape[0])
        out = np.empty((2 if link == BOTH else n_scores, last - first))
        for start, stop in [(first, last)] if rows or work < _CALL_WORK else self.slabs(work):
            passes.predict(
                n_blocks, self.view, link, offset, start, stop, laid_out, frozen(intercept),
                scratch, out, first,
            )  # fmt: skip
            if sum(scratch[:, 0, 0].tolist()) * 0 != 0:
                self.explain_nonfinite()
        return out

    def explain_nonfinite(self, first_row: int = 0) -> None:
        """Raise a ValueError that says where X has a NaN or an infinity, if it has one."""
        if found := self.first_nonfinite():
            row, column, value = found
            name = column if self.names is None else repr(self.names[column])
            raise ValueError(
                f"X contains {'NaN' if np.isnan(value) else 'infinity'} at row {first_row + row}, "
                f"column {name} (counting from 0). Drop that row or fill the value in, for "
                "example with sklearn.impute.SimpleImputer."
            )
