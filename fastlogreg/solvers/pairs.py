"""The memory of L-BFGS, in the compact form of Byrd, Nocedal and Schnabel (1994)."""

import copy
from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import daxpy, dtrsv

from fastlogreg.kernels.jit import Array

_MAX_ASYMMETRY = 0.005  # two pairs that disagree by more are not from one quadratic
_MAX_VALUES = 400_000  # in the steps that are kept, as they cost time at every iteration
_MIN_PAIRS = 6  # and more would correct a Hessian no better


class Pairs:
    """The last few steps, and their changes of gradient."""

    def __init__(self, size: int, beside_hessian: bool) -> None:
        length = min(max(_MAX_VALUES // size, _MIN_PAIRS), _MIN_PAIRS if beside_hessian else 20)
        self._values, self._products = np.empty((2, length, size)), np.empty((length, length))
        self._order: list[int] = []  # the rows that are in use, from the oldest

    def __len__(self) -> int:
        return len(self._order)

    def clear(self) -> None:
        self._order.clear()

    def _made_conjugate(self, moved: Array, change: Array) -> float:
        """Make a pair conjugate to the last, in place, as exact line searches would have left it.

        Returns its curvature. It is left alone unless both seem to come from one quadratic.
        """
        curvature = float(moved @ change)
        if not (self._order and curvature > 1e-290):
            return curvature
        row = self._order[-1]
        (last_moved, last_change), last = self._values[:, row], float(self._products[row, row])
        one, other = float(moved @ last_change), float(last_moved @ change)
        left, asymmetry = curvature - one / last * other, one - other
        if not (asymmetry / last * asymmetry < _MAX_ASYMMETRY * left and left > 1e-3 * curvature):
            return curvature
        daxpy(last_moved, moved, a=-one / last)
        daxpy(last_change, change, a=-one / last)
        return left

    def add(self, moved: Array, change: Array) -> None:
        order, curvature = self._order, self._made_conjugate(moved, change)
        if curvature > 1e-290:
            row = order.pop(0) if len(order) == len(self._products) else len(order)
            order.append(row)
            self._values[0, row], self._values[1, row] = moved, change
            self._products[: len(order), row] = self._values[0, : len(order)] @ change
            self._products[row, row] = curvature

    def among(self, free: Array) -> "Pairs":
        """What they say of the `free` parameters, for vectors that are 0 elsewhere."""
        other, at, count = copy.copy(self), np.flatnonzero(free), len(self)
        other._products = np.zeros((count, count))
        stretch = _MAX_VALUES // 20  # parameters that are copied at a time
        for start in range(0, at.size if count else 0, stretch):
            moves, changes = (
                part[:count].take(at[start:][:stretch], axis=1) for part in self._values
            )
            other._products += moves @ changes.T
        inside, whole = other._products.diagonal().tolist(), self._products.diagonal().tolist()
        # A pair with little of its curvature among the free parameters says little of them.
        other._order = [row for row in self._order if inside[row] > whole[row] / 10]
        return other

    def solve(self, gradient: Array, guess: Callable[[Array], Array], least: float = 0.0) -> Array:
        """Correct `guess`, an inverse Hessian that is rescaled only by factors above `least`.

        These are the two loops of L-BFGS, as triangular solves.
        """
        if not self._order:
            return guess(gradient)
        order, weights = np.array(self._order), np.zeros(max(self._order) + 1)
        moves, changes = self._values[:, : weights.size]
        upper = self._products.take(order, axis=0).take(order, axis=1)
        amounts = weights[order] = dtrsv(upper, (moves @ gradient)[order])
        change = changes[order[-1]]
        scale = upper[-1, -1] / max(float(change @ guess(change)), 1e-290)
        step = guess(gradient - weights @ changes)
        if scale > least:
            step *= scale
        weights[order] = dtrsv(upper, upper.diagonal() * amounts - (changes @ step)[order], trans=1)
        step += weights @ moves
        return step
