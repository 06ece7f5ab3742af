"""The subproblem of proximal Newton: minimise g'd + d'Hd / 2 + sum(l1 * |b + d|), within bounds.

Coordinate descent finds most of the support, and an active set finishes exactly.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, qr_delete, qr_insert

from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.lasso import hold_or_free, pivot, segment_end, sweep, worst_violator
from fastlogreg.solvers import costs
from fastlogreg.solvers.cholesky import Cholesky, factorise

_MAX_SWEEPS = 40  # of coordinate descent, and calls of the active set, after which a step stands


class Lasso(NamedTuple):
    """In units in which H has a unit diagonal. `bounds` is as in `kernels.lasso`."""

    start: Array
    gradient: Array
    l1: Array
    bounds: Array

    def _signs(self, target: Array) -> Array:
        signs = np.empty(target.size)
        hold_or_free(self.l1, self.bounds, target, signs)
        return signs

    def growth(self, target: Array) -> float:
        """The rise of the L1 term, without cancellation where no sign changes."""
        start, same_sign = self.start, self.start * target > 0
        each = np.where(same_sign, np.sign(start) * (target - start), abs(target) - abs(start))
        return float(self.l1 @ each)

    def solve(self, hessian: Array, aim: float) -> tuple[Array, Array, float]:
        """The minimum b + d, the quadratic's slope there, and the least pivot of its support."""
        (start, gradient, l1, bounds), size = self, self.start.size
        target, slope = start.copy(), gradient.copy()
        sweep(hessian, l1, bounds, target, slope, _MAX_SWEEPS, 1e-6 * aim)
        factor, spare = np.empty((size, size)), np.empty(size)
        most = min(10 + int(10 * costs.MILLISECOND / size**2), 10 * size)  # so that Ctrl-C is seen
        for _ in range(_MAX_SWEEPS):
            signs = self._signs(target)
            order, used = np.argsort(signs == 0, kind="stable"), int(np.count_nonzero(signs))
            if used:
                support = order[:used]
                factor[:used, :used] = factorise(hessian[support][:, support]).lower.T
            state = target, slope, order, used, factor, signs, spare
            if least := pivot(hessian, l1, bounds, *state, most):
                break
        return target, slope, least

    def refine(self, root: Array, target: Array) -> tuple[Array, Array]:
        """The active set again, by QR on a root of an H that is too nearly singular to use itself.

        It starts from `target`, unless rounding has made that worse than no step at all.
        """
        start, gradient, l1, bounds = self

        def slope() -> Array:
            return gradient + (root @ (target - start)) @ root

        rise = (gradient + slope()) @ (target - start) / 2 + self.growth(target)
        target = (target if rise < 0 else start).copy()
        signs = self._signs(target)
        support = np.flatnonzero(signs)
        q, r = qr(root[:, support], check_finite=False)
        for _ in range(_MAX_SWEEPS + start.size // 4):
            factor = Cholesky(np.ones(support.size), r[: support.size].T)
            move = -factor.solve((slope() + l1 * signs)[support])
            place, length, end = segment_end(l1, bounds, target, signs, support, move)
            target[support] += length * move
            if place >= 0:
                target[support[place]], signs[support[place]] = end, 0.0
                if length == 0:  # it was let in by rounding
                    break
                q, r = qr_delete(q, r, place, which="col", overwrite_qr=True, check_finite=False)
                support = np.delete(support, place)
            elif (added := worst_violator(l1, bounds, target, slope(), signs)) >= 0:
                q, r = qr_insert(q, r, root[:, added], support.size, "col", check_finite=False)
                support = np.append(support, added)
            else:
                break
        return target, slope()
