"""Newton's method, whole, for problems so small that Python would take most of the time.

X is held centred and column by column, with a last column of ones if there are intercepts. The
parameters are flat, as (columns, scores).
"""

import math
from typing import Any

import numpy as np

from fastlogreg.kernels import lasso
from fastlogreg.kernels.jit import Array, embedded, inline, inner, kernel, signed
from fastlogreg.kernels.losses import WEIGHT, WORK_ROWS, residuals
from fastlogreg.kernels.passes import fill
from fastlogreg.kernels.products import gemm_nn, gemm_nt
from fastlogreg.kernels.raw import array_at

# In score: after so short a step only rounding error is left, on a new Hessian and on an old one.
_SETTLED, _SETTLED_IF_STALE = 1e-6, 1e-11
_FRESH = 0.1  # in score: a Hessian is kept while no step moves a row further,
_STEP_COST, _OLDEST = 12, 8  # for a step to every so many parameters, up to a limit
# The duality gap is at most this many times the last step's gain: see `newton`.
_GAP_OVER_GAIN = 2 * math.exp(_FRESH * _OLDEST)
_TINY = 1e-250  # a curvature below this may have underflowed
_SAFE = 0.5  # in score: curvature changes so little over such a step that F must fall
_WEAK_PIVOT = 1e-9  # below this, rounding may hide a direction
_FAR = 1e7  # in score: a centre that adds this much leaves an intercept too few digits
_SHORTEST, _LONGEST = 1e-3, 8  # of a Newton step
_TAIL = 1.2  # on a pure exponential, a step gains 1.26 times what it predicts
_LEFT = 10  # a whole step gains this many times what it leaves, or more
_A_SWEEP = 0.1  # of an inexact solve's gap: what a sweep may still gain, if none is to follow
_PANEL = 3  # rows of a Gram matrix's upper triangle that are formed at a time
_SWEEPS = 3  # of coordinate descent, which finds most of the support for the active set
MOST_STEPS = 30  # a problem that needs more is awkward, or separated
_FAILED = -1, np.inf
_u = np.uintp
_sweep, _pivot = embedded(lasso.sweep), embedded(lasso.pivot)
_hold_or_free = embedded(lasso.hold_or_free)


@inner
def _add_scores(Z: Array, params: Array, scores: Array) -> None:
    by_column = array_at(signed(params.ctypes.data), (len(Z), len(scores)), params)
    # As slices, these have the types that `cholesky` passes, so `gemm_nn` is compiled once.
    gemm_nn(by_column.T[:, :], Z[:, :], scores[:, :], signed(Z.ctypes.data), 0)


@inner
def _products(left: Array, Z: Array, first: int, out: Array) -> None:
    """out[: len(left), first:] = left @ Z[first:].T"""
    for row in range(len(left)):
        for j in range(_u(len(Z))):
            out[row, j] = 0.0
    gemm_nt(left, Z[first:], out[: len(left), first : len(Z)], signed(Z.ctypes.data), 0)


@inner
def _value(
    loss: Any, labels: Array, ridge: Array, l1: Array, params: Array, step: Array, length: float,
    by_row: Array, work: Array, spare: Array,
) -> float:  # fmt: skip
    """F part of the way along a step. by_row is room for residuals, the moves, and the scores."""
    n_scores = by_row.shape[1]
    for k in range(n_scores):
        spare[k] = 0.0
        for i in range(_u(labels.size)):
            by_row[0, k, i] = by_row[2, k, i] + length * by_row[1, k, i]
    here = signed(work.ctypes.data)
    value = residuals(loss, by_row[0], spare[:n_scores], labels, work, spare[n_scores:], here)
    for j in range(params.size):
        moved = params[j] + length * step[j]
        value += 0.5 * ridge[j] * moved * moved + l1[j] * abs(moved)
    return value


@inner
def _form_hessian(
    Z: Array, pulls: Array, weights: Array, coupled: bool, curvature: Array, scaled: Array,
    gram: Array, hessian: Array,
) -> None:  # fmt: skip
    """The Hessian's upper half. A row's pull is its weight times a probability, less 1 if true."""
    n_scores, width = len(pulls), len(Z)
    for k in range(n_scores):
        for other in range(0 if coupled else k, k + 1):
            for i in range(_u(weights.size)):
                weight, one, two = weights[i], pulls[k, i], pulls[other, i]
                own = abs(one) * (weight - abs(one))
                shared = (one + weight if one < 0 else one) * (two + weight if two < 0 else two)
                curvature[i] = (own if k == other else -shared) / (weight + 1e-300)
            for first in range(0, width, _PANEL):
                height = min(_PANEL, width - first)
                for row in range(height):
                    for i in range(_u(weights.size)):
                        scaled[row, i] = Z[first + row, i] * curvature[i]
                _products(scaled[:height], Z, first, gram)
                for row in range(height):
                    a = (first + row) * n_scores
                    for j in range(_u(first), _u(width if n_scores == 1 else 0)):
                        hessian[a, j] = gram[row, j]
                    for j in range(first + row, width if n_scores > 1 else 0):
                        hessian[a + k, _u(j * n_scores + other)] = gram[row, j]
                        hessian[a + other, _u(j * n_scores + k)] = gram[row, j]
    # Shifting all softmax classes alike changes no loss, and no step does it: any curvature serves.
    for first in range(0, len(hessian) if coupled else 0, n_scores):
        mean = 0.0
        for k in range(first, first + n_scores):
            mean += hessian[k, k] / n_scores**2
        for k in range(first, first + n_scores):
            for other in range(first, first + n_scores):
                hessian[k, other] += mean


@inner
def _to_unit_diagonal(hessian: Array, ridge: Array, l1: Array, scale: Array) -> None:
    for j in range(ridge.size):
        diagonal = hessian[j, j] + ridge[j] + _TINY * (l1[j] > 0)
        scale[j] = 1 / math.sqrt(diagonal) if diagonal >= _TINY else np.nan
    for j in range(_u(ridge.size)):
        for other in range(j, _u(ridge.size)):
            hessian[other, j] = hessian[j, other] = hessian[j, other] * scale[j] * scale[other]
        hessian[j, j] = 1.0


@inner
def _find_step(
    l1: Array, params: Array, vectors: Array, squares: Array, order: Array, least: float,
    enough: float,
) -> tuple[float, float]:  # fmt: skip
    """From the gradient in vectors[0] to the step in vectors[1]: its gain, and the least pivot.

    `least` is the last such pivot; or 0, if the Hessian is new and must be factored. Under L1, if
    sweeps come to gain no more than `enough` each, their step is taken with no factoring.
    """
    gradient, step, scale, target = vectors[0], vectors[1], vectors[2], vectors[3]
    slope, strength, signs = vectors[4], vectors[5], vectors[6]
    hessian, factor, no_bounds = squares[0], squares[1], vectors[:0]
    size, used, n_sweeps = params.size, signed(0), signed(0)  # a literal would compile twice
    for j in range(size):
        target[j], slope[j] = params[j] / scale[j], gradient[j] * scale[j]
        strength[j], n_sweeps = l1[j] * scale[j], signed(_SWEEPS) if l1[j] > 0 else n_sweeps
    n_sweeps *= 4 if enough else 1
    if _sweep(hessian, strength, no_bounds, target, slope, n_sweeps, enough) and enough:
        least = 1.0
    else:
        _hold_or_free(strength, no_bounds, target, signs)
        for j in range(size):
            order[used] = j
            used += signs[j] != 0
        if not least:
            least = lasso.cholesky(hessian, order, used, factor)
        state = target, slope, order, used, factor, signs, step
        least = min(least, _pivot(hessian, strength, no_bounds, *state, 5 * size + 1))
    gain = 0.0
    for j in range(size):
        step[j] = target[j] * scale[j] - params[j]
        gain -= (gradient[j] + slope[j] / scale[j]) * step[j] / 2
        gain -= l1[j] * (abs(params[j] + step[j]) - abs(params[j]))
    return gain, least


@inner
def _well_conditioned(centre: Array, params: Array, n_scores: int, least: float) -> bool:
    far = 0.0
    for j in range(centre.size * n_scores):
        far += abs(params[j] * centre[j // n_scores])
    return least > _WEAK_PIVOT and far < _FAR


def room_for(n_rows: int, size: int, n_scores: int) -> Array:
    """Scratch space for `newton` on this many parameters."""
    by_row = 3 * n_scores + size // n_scores + WORK_ROWS + _PANEL
    return np.empty(by_row * n_rows + (2 * size + _PANEL + n_scores + 8) * size + 2 * n_scores)


@inline
def _end(array: Array) -> int:
    return signed(array.ctypes.data) + array.size * array.itemsize


@kernel
def newton(
    X: Array, centre: Array, loss: Any, n_scores: int, coupled: bool, labels: Array, weights: Array,
    offset: Array, ridge: Array, l1: Array, inexact: float, params: Array, history: Array,
    room: Array,
) -> tuple[int, float]:  # fmt: skip
    """Minimise in place, noting F in `history`. Returns the iterations and a bound on the gap.

    It stops at a Newton step that moves no row's score, on every row and column. The probabilities
    at the end of that step are a feasible dual point, as in `solvers.certificate`, and their
    duality gap is at most the step's gain times twice the drift of a stale Hessian. That also
    proves that the optimum exists. If `inexact` is set, it may stop with no bound once about that
    share of F is left. The iterations are -1 if the problem needs the general solver.
    """
    (n_rows, n_columns), size = X.shape, params.size
    by_row = array_at(signed(room.ctypes.data), (3, n_scores, n_rows), room)
    Z = array_at(_end(by_row), (size // n_scores, n_rows), room)
    work = array_at(_end(Z), (WORK_ROWS, n_rows), room)
    scaled = array_at(_end(work), (_PANEL, n_rows), room)
    gram = array_at(_end(scaled), (_PANEL + n_scores, len(Z)), room)
    squares = array_at(_end(gram), (2, size, size), room)
    vectors = array_at(_end(squares), (7, size), room)
    spare = array_at(_end(vectors), (2 * n_scores,), room)
    order = array_at(_end(spare), (size,), labels)
    gradient, step = vectors[0], vectors[1]
    fill(step, offset[:0], 0, size, 0.0)
    for j in range(size if n_scores > 1 else 0):  # one-vs-rest writes nothing between classes
        fill(squares[0, j], offset[:0], 0, size, 0.0)
    for j in range(len(Z)):
        for i in range(_u(n_rows)):
            Z[j, i] = X[i, j] - centre[j] if j < n_columns else 1.0
    fill(work[WEIGHT], weights, 0, n_rows, 1.0)
    for k in range(n_scores):
        fill(by_row[2, k], offset, 0, n_rows, 0.0)
        fill(by_row[1, k], offset[:0], 0, n_rows, 0.0)
    _add_scores(Z, params, by_row[2])
    value = _value(loss, labels, ridge, l1, params, step, 0.0, by_row, work, spare)
    age, least, oldest = 0, 0.0, min(params.size // _STEP_COST - 1, _OLDEST)
    for strength in l1:  # under L1 each step factors anew, and so costs as much as a Hessian
        oldest = 0 if strength > 0 else oldest
    for iteration in range(history.size - 1):
        history[iteration] = value
        _products(by_row[0], Z, 0, gram)
        for j in range(params.size):
            gradient[j] = gram[j % n_scores, j // n_scores] + ridge[j] * params[j]
        if not age:
            _form_hessian(Z, by_row[0], work[WEIGHT], coupled, work[-1], scaled, gram, squares[0])
            _to_unit_diagonal(squares[0], ridge, l1, vectors[2])
        enough = _A_SWEEP * inexact * value
        gain, least = _find_step(l1, params, vectors, squares, order, least * (age > 0), enough)
        if not abs(gain) + value < np.inf:
            return _FAILED
        for k in range(n_scores):
            fill(by_row[1, k], offset[:0], 0, n_rows, 0.0)
        _add_scores(Z, step, by_row[1])
        moving = unsettled = stale = unsafe = False
        settled = _SETTLED_IF_STALE if age else _SETTLED
        for k in range(n_scores):
            for i in range(_u(n_rows)):
                move = abs(by_row[1, k, i]) if work[WEIGHT, i] > 0 else 0.0
                moving, unsettled = moving | (move > _SETTLED**2), unsettled | (move > settled)
                stale, unsafe = stale | (move > _FRESH), unsafe | (move > _SAFE)
        if not unsettled:
            last = moving or gain > 1e-20 * value
            for j in range(params.size):
                params[j] += step[j] if last else 0.0
            history[iteration + 1] = value - max(gain, 0.0)
            if not _well_conditioned(centre, params, n_scores, least):
                return _FAILED
            return iteration + last, _GAP_OVER_GAIN * abs(gain)
        # On a loss's exponential tail a step gains more than it predicts: try a longer one.
        length, best, lowest = 1.0, 0.0, value
        while length > _SHORTEST:
            trial = _value(loss, labels, ridge, l1, params, step, length, by_row, work, spare)
            if length == best or not unsafe:
                break
            if trial < min(lowest, value - 0.1 * min(length, 1.0) * gain):
                if not (1 <= length < _LONGEST and value - trial > _TAIL * gain):
                    break
                length, best, lowest = 2 * length, length, trial
            else:
                length = best if best else length / 2
        if length <= _SHORTEST:
            return _FAILED
        kept = not stale and age < oldest
        value, age = trial, age + 1 if kept else 0
        for j in range(params.size):
            params[j] += length * step[j]
        for k in range(n_scores):
            for i in range(_u(n_rows)):
                by_row[2, k, i] += length * by_row[1, k, i]
        if length == 1 and 0 < gain < _LEFT * inexact * value:
            history[iteration + 1] = value
            if not _well_conditioned(centre, params, n_scores, least):
                return _FAILED
            return iteration + 1, np.inf
    return _FAILED
