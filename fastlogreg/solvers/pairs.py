"""The memory of L-BFGS."""

import copy
from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import daxpy, dtrsv

from fastlogreg.kernels.jit import Array

_SKEW = 0.005  # two pairs that disagree by more are not from one parabola
_PAIR_VALUES = 400_000  # pairs are kept up to this size, as they cost time at every iteration
_STRETCH = 20_000  # parameters copied at a time
_INSIDE = 0.1  # a pair with less of its curvature among the free parameters says little of them


class Pairs:
    """The last few steps, and their changes of gradient."""

    def __init__(self, size: int, most: int = 20) -> None:
        length = min(max(_PAIR_VALUES // size, 6), most)
        self._values, self._products = np.empty((2, length, size)), np.empty((length, length))
        self._order: list[int] = []  # the rows that are in use, from the oldest

    def __len__(self) -> int:
        return len(self._order)

    def clear(self) -> None:
        self._order.clear()

    def add(self, moved: Array, change: Array) -> None:
        order, curvature = self._order, float(moved @ change)
        if order and curvature > 1e-290:
            # Made conjugate to the last, a pair is what exact line searches would have given.
            last_moved, last_change = self._values[:, order[-1]]
            last = float(self._products[order[-1], order[-1]])
            one, other = float(moved @ last_change), float(last_moved @ change)
            left, skew = curvature - one / last * other, one - other
            if skew / last * skew < _SKEW * left and left > 1e-3 * curvature:
                daxpy(last_moved, moved, a=-one / last)
                daxpy(last_change, change, a=-one / last)
                curvature = left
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
        for start in range(0, at.size if count else 0, _STRETCH):
            moves, changes = (
                part[:count].take(at[start:][:_STRETCH], axis=1) for part in self._values
            )
            other._products += moves @ changes.T
        inside, whole = other._products.diagonal().tolist(), self._products.diagonal().tolist()
        other._order = [row for row in self._order if inside[row] > _INSIDE * whole[row]]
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
