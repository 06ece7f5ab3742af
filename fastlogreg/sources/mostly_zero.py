"""Dense X that is mostly 0, as one-hot columns are: a sparse copy is quicker to read."""

import numpy as np

from fastlogreg.kernels import sampling
from fastlogreg.sources.matrix import Matrix
from fastlogreg.sources.memory import MemorySource
from fastlogreg.sources.sparse import Compressed

_FEWEST_VALUES = 500_000  # in a smaller X, passes are the lesser part of a fit
_FEWEST_ROWS = 500  # and a shorter one is solved in the span of its rows, or on a few columns
_LEAST_SPARSITY = (
    6  # with under one value in this many other than 0, sparse passes are twice as quick
)
_ROOM = 1.5  # times the values that a few rows suggest
_SPARE_BYTES = 16 << 20  # less than for other copies, as this one lasts for the whole fit


def _copy(matrix: Matrix, room: int, threads: int) -> Matrix | None:
    """None if a block of rows has more than its share of `room` values."""
    (n_rows, width), n_blocks = matrix.shape, matrix.n_blocks(threads, matrix.work())
    room = room // n_blocks + width
    indices, data = np.empty(n_blocks * room, np.int32), np.empty(n_blocks * room)
    indptr, sizes = np.zeros(n_rows + 1, np.int32), np.empty(n_blocks, np.intp)
    sampling.compress(
        n_blocks, matrix.view, matrix.every_column, np.zeros(width), indptr[1:],
        indices.view(np.uint32).reshape(n_blocks, -1), data.reshape(n_blocks, -1), sizes,
    )  # fmt: skip
    if sizes.min() < 0:
        return None
    end = sizes[0]
    for block, count in enumerate(sizes[1:], 1):  # close the gaps
        for part in (data, indices):
            part[end : end + count] = part[block * room :][:count]
        end += count
    copy = Compressed(data[:end], indices[:end], np.cumsum(indptr, out=indptr), width)
    copy.names = matrix.names
    return copy


def compressed(source: MemorySource) -> MemorySource:
    """The same rows on a sparse copy of X, if that pays and is small; or else `source`."""
    matrix = source.matrix
    if source.sparse or source.n_entries < _FEWEST_VALUES or source.n_rows < _FEWEST_ROWS:
        return source
    probed = source.probe()[1]
    expected = (np.count_nonzero(probed) / len(probed) + 1) * source.n_rows
    room = int(_ROOM * expected)
    small = room < 2**30 and matrix.may_copy(room * 12 / matrix.dtype.itemsize, _SPARE_BYTES)
    if _LEAST_SPARSITY * expected > source.n_entries or not small:
        return source
    source.tally.passes += 1
    if copy := _copy(matrix, room, source.threads):
        source = source.with_matrix(copy)
        source.given_dense = True
    return source
