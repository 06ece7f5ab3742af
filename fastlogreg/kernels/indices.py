"""The indices of a sparse matrix: checking them, and keeping those of some columns."""

from typing import Any

import numpy as np

from fastlogreg.kernels.jit import Array, kernel, share, signed
from fastlogreg.kernels.parallel import parallel_kernel

_u = np.uintp


@kernel
def extremes(indptr: Array, indices: Array) -> tuple[int, int, int, int]:
    """How often indptr fails to rise from 0, and its end; and the least and greatest index."""
    falls, end = signed(indptr[0] != 0), signed(indptr[-1])
    for i in range(_u(indptr.size - 1)):
        falls += indptr[i + _u(1)] < indptr[i]
    used = indices[: max(end, 0)]
    if not used.size:
        return falls, end, 0, 0
    least = greatest = used[0]
    for i in range(_u(used.size)):
        least, greatest = min(least, used[i]), max(greatest, used[i])
    return falls, end, signed(least), signed(greatest)


@parallel_kernel
def count_kept(block: int, n_blocks: int, X: Any, places: Array, counts: Array) -> None:
    """counts[i] = the entries of sparse row i whose column has a place."""
    first, last = share(0, counts.size, block, n_blocks)
    for i in range(first, last):
        count = 0
        for entry in range(_u(X.indptr[i]), _u(X.indptr[i + 1])):
            count += places[X.indices[entry]] >= 0
        counts[i] = count


@parallel_kernel
def copy_kept(
    block: int, n_blocks: int, X: Any, places: Array, indptr: Array, data: Array, indices: Array,
) -> None:  # fmt: skip
    """Copy those entries, renumbered. Each is written and only then kept: a branch would miss."""
    first, last = share(0, indptr.size - 1, block, n_blocks)
    entry, kept, end = _u(X.indptr[first]), _u(indptr[first]), _u(indptr[last])
    while kept < end:
        place = places[X.indices[entry]]
        data[kept], indices[kept] = X.data[entry], place
        kept += _u(place >= 0)
        entry += _u(1)
