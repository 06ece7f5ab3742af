"""Put the features of several columns side by side, as a dense or a CSR matrix."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

# A sparse entry costs about as much as this many dense ones.
SPARSE_COST = 4
# Mostly-zero features stay dense, which is quicker to fit, up to this width and this many cells.
DENSE_WIDTH, DENSE_CELLS = 200, 1 << 25
_BLOCK_ENTRIES = 1 << 17  # so many stay in a core's cache while they are transposed
_MIN_BLOCK_ROWS = 1024  # fewer would not hide the cost of a call


class Indicators(NamedTuple):
    """Features of which at most one is 1 in each row."""

    places: np.ndarray  # which one, or -1 for none
    width: int


Piece: TypeAlias = np.ndarray | Indicators | sparse.csr_array  # an array is one feature


def is_sparse_better(rows: int, width: int, entries_per_row: int) -> bool:
    mostly_zero = width > SPARSE_COST * entries_per_row
    return mostly_zero and (width > DENSE_WIDTH or rows * width > DENSE_CELLS)


def as_dense(pieces: Iterable[Piece], rows: int, width: int) -> np.ndarray:
    matrix, at = np.zeros((rows, width), order="F"), 0
    for piece in pieces:
        if isinstance(piece, np.ndarray):
            matrix[:, at] = piece
        elif isinstance(piece, Indicators):
            marked = np.flatnonzero(piece.places >= 0)
            matrix[marked, at + piece.places[marked]] = 1
        else:
            matrix[:, at : at + _width(piece)] = piece.toarray()
        at += _width(piece)
    return matrix


def as_sparse(pieces: Iterable[Piece], rows: int) -> sparse.csr_array:
    blocks: list[sparse.csr_array] = []
    for are_sparse, group in itertools.groupby(pieces, sparse.issparse):
        run = list(group)
        blocks += run if are_sparse else [_interleaved(run, rows)]
    return blocks[0] if len(blocks) == 1 else sparse.hstack(blocks, format="csr")


def _width(piece: Piece) -> int:
    if isinstance(piece, Indicators):
        return piece.width
    return 1 if isinstance(piece, np.ndarray) else int(piece.shape[1])


def _interleaved(pieces: Sequence[np.ndarray | Indicators], rows: int) -> sparse.csr_array:
    """Each piece has one entry a row, so CSR's arrays are tables of rows by pieces."""
    count = len(pieces)
    *starts, width = itertools.accumulate(map(_width, pieces), initial=0)
    index_type = sparse.get_index_dtype(maxval=max(rows * count, width))
    data, indices = np.empty((rows, count)), np.empty((rows, count), index_type)
    step = max(_BLOCK_ENTRIES // count, _MIN_BLOCK_ROWS)
    for first in range(0, rows, step):
        block, size = slice(first, first + step), min(step, rows - first)
        values, columns = np.empty((count, size)), np.empty((count, size), index_type)
        for at, (piece, start) in enumerate(zip(pieces, starts, strict=True)):
            if isinstance(piece, Indicators):
                values[at] = piece.places[block] >= 0
                columns[at] = start + piece.places[block].clip(0)
            else:
                values[at], columns[at] = piece[block], start
        data[block], indices[block] = values.T, columns.T
    row_starts = np.arange(0, rows * count + 1, count, dtype=index_type)
    matrix = sparse.csr_array((data.ravel(), indices.ravel(), row_starts), shape=(rows, width))
    matrix.eliminate_zeros()
    return matrix
