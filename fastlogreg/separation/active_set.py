"""Projecting a vector on a cone, in short steps that Ctrl-C can stop."""

import numpy as np
from scipy.linalg import qr_delete, qr_insert, solve_triangular

from fastlogreg.kernels.jit import Array

TIE = 1e-9  # classes that overlap by less than this share of a column's spread only touch
_BINDS = TIE / 10  # a margin that falls further is held up, which leaves room within a tie
_SHORTLIST = 40  # falling margins that are tried before the whole set is looked at again
_MOST_LISTS = 1000  # a guard against cycling: a hundred shortlists are many


class Projection:
    """Projects on the cone A v >= 0 by Lawson and Hanson's active set, kept between calls.

    An extra coordinate s eases the cone to A v + TIE s >= 0, so that the rounding between tied
    margins cannot pass for overlap. The projection is read from an orthogonal factor: as a sum of
    rows times their multipliers, which may be huge, it would cancel.
    """

    def __init__(self, size: int) -> None:
        self.q, self.r = np.eye(size + 1, order="F"), np.empty((size + 1, 0), order="F")
        self.held, self.multipliers = np.empty(0, np.intp), np.empty(0)

    def _settle(self, target: Array) -> Array:
        """The projection with the held margins level, once those that would rise are let go."""
        while True:
            count, turned = self.held.size, target @ self.q
            wished = solve_triangular(self.r[:count], -turned[:count], check_finite=False)
            loose = np.flatnonzero(wished <= 0)
            if not loose.size:
                self.multipliers = wished
                return self.q[:, count:] @ turned[count:]
            now = self.multipliers
            shares = now[loose] / (now[loose] - wished[loose] + 1e-300)
            first = loose[shares.argmin()]
            self.multipliers = np.delete(np.maximum(now + shares.min() * (wished - now), 0), first)
            self.held = np.delete(self.held, first)
            self.q, self.r = qr_delete(
                self.q, self.r, first, which="col", overwrite_qr=True, check_finite=False
            )

    def _hold(self, index: int, eased: Array) -> None:
        self.q, self.r = qr_insert(
            self.q, self.r, eased.copy(), self.held.size, "col", overwrite_qru=True,
            check_finite=False,
        )  # fmt: skip
        self.held, self.multipliers = np.append(self.held, index), np.append(self.multipliers, 0.0)

    def of(self, target: Array, A: Array) -> Array:
        """The projection of `target`. A may have gained rows since the last call."""
        target = np.append(target, 0.0)
        point = self._settle(target)
        for _ in range(_MOST_LISTS):
            moved = A @ point[:-1]
            moved[self.held] = np.inf
            listed, before = np.argsort(moved)[:_SHORTLIST], point
            listed = listed[np.isfinite(moved[listed])]
            eased = np.column_stack([A[listed], np.full(listed.size, TIE)])
            for _ in listed:
                moved = eased @ point
                lowest = moved.argmin()
                if moved[lowest] >= -_BINDS * np.linalg.norm(point):
                    break
                self._hold(listed[lowest], eased[lowest])
                point, eased[lowest] = self._settle(target), 0
            if point is before:
                break
        return point[:-1]

    def levelled(self, direction: Array, A: Array) -> Array:
        """A projection without what the easing let in, unless it needs that to keep its ties."""
        _, sizes, binding = np.linalg.svd(A[self.held], full_matrices=False)
        binding = binding[sizes > TIE]
        level = direction - (binding @ direction) @ binding
        length = np.linalg.norm(level)
        kept = 2 * length > np.linalg.norm(direction) and (A @ level).min() >= -TIE * length
        return level if kept else direction
