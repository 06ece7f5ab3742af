"""What a kernel can do with a tile of rows, for each way of storing X.

A tile is rows `start` to `stop`; `scores` holds it class by class, as (classes, rows). Dense
storage takes coefficients and gradients as (classes, features), sparse as (features, classes).
Indices are unsigned where it matters, which spares Numba's test for negative ones.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlogreg.kernels.elementary import add_multiple, dot, widen
from fastlogreg.kernels.jit import Array, by_type, inline, inline_by_type, signed, summing
from fastlogreg.kernels.products import TALLEST, Lines, gemm_nn, gemm_nt
from fastlogreg.kernels.raw import array_at, prefetch

_LEAD = 256  # sparse entries are fetched this many ahead
_AHEAD = 4096  # and dense bytes
_u = np.uintp


class Columns(NamedTuple):
    """Some columns of X, as `load` takes them; their centres; and the places of those not at 0."""

    columns: Array
    places: Array
    centre: Array
    centred: Array


@by_type
def add_scores(X: Any, start: int, stop: int, coef: Array, scores: Array, spare: Array) -> None:
    """scores += coef @ tile.T. `spare` has room for one value a class."""


@by_type
def add_gradient(X: Any, start: int, stop: int, scores: Array, into: Array, spare: Array) -> None:
    """into += scores @ tile, once the loss has turned the scores into residuals."""


@by_type
def upcoming(X: Any, start: int, stop: int, fifths: int) -> int:  # type: ignore[empty-body]
    """An address so many fifths of the way into the next tile.

    Memory delivers only while it is being asked, so the scores, the loss and the gradient each
    fetch a part of that tile as they work on this one.
    """


@by_type
def load(X: Any, rows: Array, columns: Array, places: Array, out: Array) -> None:
    """out[i, j] = X[rows[i], columns[j]]. `places` inverts `columns`, with -1 for the rest."""


@by_type
def deviations(  # type: ignore[empty-body]
    X: Any, i: int, frame: Columns, spare: Array, at: Array, values: Array
) -> int:
    """List the places and values, in any order, where row i less the centre is not 0.

    Returns how many there are; one slot more may be written. `spare` is a zero a place, and is
    left so.
    """


@by_type
def add_moments(X: Any, start: int, stop: int, weights: Array, centre: Array, into: Array) -> None:
    """Add each column's weighted deviations from `centre` to `into`.

    Its rows take their sum, their sum of squares, the largest of them on a row that has weight,
    and, from sparse storage, the weight of the rows that it stores. `weights` starts at `start`.
    """


@by_type
def add_distances(X: Any, start: int, stop: int, centre: Array, scale: Array, into: Array) -> None:
    """into[i - start] += sum(scale * (X[i] - centre)**2). If sparse, less that of a zero row."""


# Storage by rows also serves one row at a time.


@inline_by_type
def squared_length(X: Any, i: int) -> float:  # type: ignore[empty-body]
    """The sum of the squares of the values that row i holds."""


@inline_by_type
def lead_to(X: Any, i: int, following: int, later: int) -> int:  # type: ignore[empty-body]
    """How many values lie between row i and the `following` one. Row `later` is to come next."""


@inline_by_type
def row_dot(X: Any, i: int, vector: Array, lead: int) -> float:  # type: ignore[empty-body]
    """Row i times a column vector. It may fetch the values that are `lead` further on."""


@inline_by_type
def add_row(X: Any, i: int, amount: float, vector: Array) -> None:
    """Add a multiple of row i to a column vector."""


@inline
def _listed(count: Any, place: Any, value: float, at: Array, values: Array) -> Any:
    """Write it, and only then count it: a branch would miss."""
    at[count], values[count] = place, value
    return count + _u(value != 0)


@inline
def _tallied(
    total: float, squares: float, max_abs: float, deviation: float, weight: float
) -> tuple[float, float, float]:
    size = abs(deviation) if weight > 0 else 0.0
    max_abs = size if size > max_abs else max_abs
    return total + weight * deviation, squares + weight * deviation * deviation, max_abs


@inline
def _weighted(X: Any, start: int, stop: int, i: int, weights: Array) -> tuple[Array, float]:
    """A tile's i-th row and its weight. Past the end, the last row stands in, with no weight."""
    row = X.values[min(start + i, stop - 1)]
    for ahead in range(0, row.size * row.itemsize, 64):
        prefetch(signed(row.ctypes.data) + _AHEAD + ahead)
    return row, weights[i] if start + i < stop else 0.0


@summing
def _distance(row: Array, centre: Array, scale: Array) -> float:
    total = 0.0
    for j in range(_u(centre.size)):
        deviation = widen(row[j]) - centre[j]
        total += scale[j] * deviation * deviation
    return total


@inline
def _pace(values: Array, n_scores: int) -> int:
    """The bytes a step at which one product fetches two fifths of a tile."""
    rounds = n_scores // TALLEST + (n_scores % TALLEST + 2) // 3  # how often it reads each value
    return 13 * values.itemsize // (2 * rounds) + 1


class RowMajor(NamedTuple):
    """Dense, with each row contiguous."""

    values: Array

    def add_scores(X, start: int, stop: int, coef: Array, scores: Array, spare: Array) -> None:
        cursor, pace = upcoming(X, start, stop, 0), _pace(X.values, len(scores))
        gemm_nt(coef, X.values[start:stop], scores[:, : stop - start], cursor, pace)

    def add_gradient(X, start: int, stop: int, scores: Array, into: Array, spare: Array) -> None:
        cursor, pace = upcoming(X, start, stop, 3), _pace(X.values, len(scores))
        gemm_nn(scores[:, : stop - start], X.values[start:stop], into, cursor, pace)

    def upcoming(X, start: int, stop: int, fifths: int) -> int:
        row = stop + (stop - start) * fifths // 5
        return signed(X.values.ctypes.data) + row * X.values.strides[0] + _AHEAD

    def squared_length(X, i: int) -> float:
        return dot(X.values[_u(i)], X.values[_u(i)])

    def lead_to(X, i: int, following: int, later: int) -> int:
        return 0  # the hardware follows a dense row well enough

    def row_dot(X, i: int, vector: Array, lead: int) -> float:
        return dot(X.values[_u(i)], array_at(signed(vector.ctypes.data), (vector.size,), vector))

    def add_row(X, i: int, amount: float, vector: Array) -> None:
        flat = array_at(signed(vector.ctypes.data), (vector.size,), vector)
        add_multiple(flat, amount, X.values[_u(i)])

    def load(X, rows: Array, columns: Array, places: Array, out: Array) -> None:
        for i in range(rows.size):
            row = X.values[rows[i]]
            later = signed(X.values[rows[min(i + 3, rows.size - 1)]].ctypes.data)
            if columns.size == row.size:
                for ahead in range(0, min(row.size * row.itemsize, 2048), 64):
                    prefetch(later + ahead)
                for j in range(_u(columns.size)):
                    out[i, j] = widen(row[j])
            else:
                for j in range(_u(columns.size)):
                    prefetch(later + columns[j] * row.itemsize)
                    out[i, j] = widen(row[_u(columns[j])])

    def deviations(X, i: int, frame: Columns, spare: Array, at: Array, values: Array) -> int:
        row, count = X.values[i], _u(0)
        for ahead in range(0, row.size * row.itemsize, 64):
            prefetch(signed(row.ctypes.data) + _AHEAD + ahead)
        for j in range(_u(frame.columns.size)):
            value = row[j] if frame.columns.size == row.size else row[_u(frame.columns[j])]
            count = _listed(count, j, widen(value) - frame.centre[j], at, values)
        return signed(count)

    def add_moments(X, start: int, stop: int, weights: Array, centre: Array, into: Array) -> None:
        for i in range(0, stop - start, 4):  # four rows share each update of the sums
            (a, p), (b, q) = (
                _weighted(X, start, stop, i, weights),
                _weighted(X, start, stop, i + 1, weights),
            )
            (c, r), (d, s) = (
                _weighted(X, start, stop, i + 2, weights),
                _weighted(X, start, stop, i + 3, weights),
            )
            for j in range(_u(centre.size)):
                sums = _tallied(into[0, j], into[1, j], into[2, j], widen(a[j]) - centre[j], p)
                sums = _tallied(sums[0], sums[1], sums[2], widen(b[j]) - centre[j], q)
                sums = _tallied(sums[0], sums[1], sums[2], widen(c[j]) - centre[j], r)
                sums = _tallied(sums[0], sums[1], sums[2], widen(d[j]) - centre[j], s)
                into[0, j], into[1, j], into[2, j] = sums

    def add_distances(X, start: int, stop: int, centre: Array, scale: Array, into: Array) -> None:
        for i in range(stop - start):
            into[i] += _distance(X.values[start + i], centre, scale)


@summing
def _column_moments(column: Array, weights: Array, centre: float) -> tuple[float, float, float]:
    total = squares = 0.0
    largest: Any = 0  # as bits, which order as the sizes do: an integer maximum vectorises
    for i in range(_u(column.size)):
        deviation = widen(column[i]) - centre
        total += weights[i] * deviation
        squares += weights[i] * deviation * deviation
        size = np.float64(abs(deviation) if weights[i] > 0 else 0.0)
        largest = max(largest, size.view(np.int64))
    return total, squares, np.int64(largest).view(np.float64)


class ColumnMajor(NamedTuple):
    """Dense, with each column contiguous and anywhere in memory, as in a DataFrame."""

    addresses: Array
    n_rows: int
    like: Array

    def upcoming(X, start: int, stop: int, fifths: int) -> int:
        return X.addresses[0] + stop * X.like.itemsize

    def add_scores(X, start: int, stop: int, coef: Array, scores: Array, spare: Array) -> None:
        ahead = (stop - start) // 2 * X.like.itemsize
        gemm_nn(coef, Lines(X.addresses, start, X.like), scores[:, : stop - start], ahead, 0)

    def add_gradient(X, start: int, stop: int, scores: Array, into: Array, spare: Array) -> None:
        ahead = (stop - start) * X.like.itemsize
        gemm_nt(scores[:, : stop - start], Lines(X.addresses, start, X.like), into, ahead, 0)

    def load(X, rows: Array, columns: Array, places: Array, out: Array) -> None:
        for j in range(columns.size):
            column = array_at(X.addresses[columns[j]], (X.n_rows,), X.like)
            for i in range(_u(rows.size)):
                out[i, j] = widen(column[_u(rows[i])])

    def deviations(X, i: int, frame: Columns, spare: Array, at: Array, values: Array) -> int:
        count = _u(0)
        for j in range(_u(frame.columns.size)):
            column = array_at(X.addresses[_u(frame.columns[j])], (X.n_rows,), X.like)
            count = _listed(count, j, widen(column[_u(i)]) - frame.centre[j], at, values)
        return signed(count)

    def add_moments(X, start: int, stop: int, weights: Array, centre: Array, into: Array) -> None:
        for j in range(centre.size):
            column = array_at(X.addresses[j], (X.n_rows,), X.like)[start:stop]
            total, squares, largest = _column_moments(column, weights, centre[j])
            into[0, j] += total
            into[1, j] += squares
            into[2, j] = max(into[2, j], largest)

    def add_distances(X, start: int, stop: int, centre: Array, scale: Array, into: Array) -> None:
        for j in range(centre.size):
            column = array_at(X.addresses[j], (X.n_rows,), X.like)[start:stop]
            middle, factor = centre[j], scale[j]
            for i in range(_u(column.size)):
                deviation = widen(column[i]) - middle
                into[i] += factor * deviation * deviation


@inline
def _span(X: Any, i: int) -> tuple[Any, Any]:
    """Where a sparse row's entries start and stop."""
    return _u(X.indptr[_u(i)]), _u(X.indptr[_u(i + 1)])


class Compressed(NamedTuple):
    """CSR with unsigned indices, which may be unsorted or repeated."""

    data: Array
    indices: Array
    indptr: Array

    def upcoming(X, start: int, stop: int, fifths: int) -> int:
        return signed(X.data.ctypes.data) + signed(X.indptr[stop]) * X.data.itemsize

    def squared_length(X, i: int) -> float:
        values = X.data[signed(X.indptr[i]) : signed(X.indptr[i + 1])]
        return dot(values, values)

    def lead_to(X, i: int, following: int, later: int) -> int:
        prefetch(signed(X.indptr.ctypes.data) + later * X.indptr.itemsize)
        return signed(X.indptr[following]) - signed(X.indptr[i])

    def row_dot(X, i: int, vector: Array, lead: int) -> float:
        entry, stop = _span(X, i)
        flat = array_at(signed(vector.ctypes.data), (vector.size,), vector)
        a = b = c = d = 0.0  # four sums hide each other's latency; gathers would be slower
        while entry + _u(3) < stop:
            a += X.data[entry] * flat[X.indices[entry]]
            b += X.data[entry + _u(1)] * flat[X.indices[entry + _u(1)]]
            c += X.data[entry + _u(2)] * flat[X.indices[entry + _u(2)]]
            d += X.data[entry + _u(3)] * flat[X.indices[entry + _u(3)]]
            prefetch(signed(X.data.ctypes.data) + (signed(entry) + lead) * X.data.itemsize)
            prefetch(signed(X.indices.ctypes.data) + (signed(entry) + lead) * X.indices.itemsize)
            entry += _u(4)
        for step in range(_u(3)):  # a fixed count, or the compiler would prepare for a long loop
            if entry + step < stop:
                a += X.data[entry + step] * flat[X.indices[entry + step]]
        return (a + b) + (c + d)

    def add_row(X, i: int, amount: float, vector: Array) -> None:
        entry, stop = _span(X, i)
        flat = array_at(signed(vector.ctypes.data), (vector.size,), vector)
        while entry + _u(3) < stop:
            for step in range(_u(4)):
                flat[X.indices[entry + step]] += amount * X.data[entry + step]
            entry += _u(4)
        for step in range(_u(3)):
            if entry + step < stop:
                flat[X.indices[entry + step]] += amount * X.data[entry + step]

    def add_scores(X, start: int, stop: int, coef: Array, scores: Array, spare: Array) -> None:
        n_scores = _u(coef.shape[1])
        if n_scores == 1:
            for i in range(start, stop):
                scores[0, _u(i - start)] += row_dot(X, i, coef, _LEAD)
            return
        for i in range(start, stop):
            for k in range(n_scores):
                spare[k] = 0.0
            for entry in range(*_span(X, i)):
                value, j = X.data[entry], X.indices[entry]
                for k in range(n_scores):
                    spare[k] += value * coef[j, k]
            for k in range(n_scores):
                scores[k, i - start] += spare[k]

    def add_gradient(X, start: int, stop: int, scores: Array, into: Array, spare: Array) -> None:
        n_scores = _u(into.shape[1])
        if n_scores == 1:
            for i in range(start, stop):
                add_row(X, i, scores[0, _u(i - start)], into)
            return
        for i in range(start, stop):
            for k in range(n_scores):
                spare[k] = scores[k, i - start]
            for entry in range(*_span(X, i)):
                value, j = X.data[entry], X.indices[entry]
                for k in range(n_scores):
                    into[j, k] += value * spare[k]

    def load(X, rows: Array, columns: Array, places: Array, out: Array) -> None:
        for i in range(rows.size):
            for j in range(_u(columns.size)):
                out[i, j] = 0.0
            for entry in range(*_span(X, rows[i])):
                place = places[X.indices[entry]]
                if place >= 0:
                    out[i, place] += X.data[entry]

    def deviations(X, i: int, frame: Columns, spare: Array, at: Array, values: Array) -> int:
        count, entries = _u(0), range(*_span(X, i))
        for entry in entries:
            place = frame.places[X.indices[entry]]
            if place >= 0:
                spare[_u(place)] += X.data[entry]
        for k in range(frame.centred.size):
            place = frame.centred[k]
            count = _listed(count, place, spare[_u(place)] - frame.centre[_u(place)], at, values)
            spare[_u(place)] = 0.0
        for entry in entries:
            place = frame.places[X.indices[entry]]
            if place >= 0:
                count = _listed(count, place, spare[_u(place)], at, values)
                spare[_u(place)] = 0.0
        return signed(count)

    def add_moments(X, start: int, stop: int, weights: Array, centre: Array, into: Array) -> None:
        for i in range(start, stop):
            weight = weights[i - start]
            for entry in range(*_span(X, i)):
                j = X.indices[entry]
                into[0, j], into[1, j], into[2, j] = _tallied(
                    into[0, j], into[1, j], into[2, j], X.data[entry] - centre[j], weight
                )
                into[3, j] += weight

    def add_distances(X, start: int, stop: int, centre: Array, scale: Array, into: Array) -> None:
        for i in range(start, stop):
            total = 0.0
            for entry in range(*_span(X, i)):
                value, j = X.data[entry], X.indices[entry]
                total += scale[j] * value * (value - 2.0 * centre[j])
            into[i - start] += total
