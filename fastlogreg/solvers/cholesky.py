"""The Cholesky factorisation of a Hessian, scaled to a unit diagonal (van der Sluis, 1969)."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dpotrf, dtrtri

from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.lasso import LEAST_PIVOT

WEAK_PIVOT = 1e-11  # below this, rounding in a Gram matrix may hide real curvature


class Cholesky(NamedTuple):
    """A matrix is inv(S) L L' inv(S), for S = diag(scale). Only the lower triangle of L is set."""

    scale: Array
    lower: Array

    @property
    def least_pivot(self) -> float:
        return float(np.abs(self.lower.diagonal()).min(initial=1.0)) ** 2

    def solve(self, vector: Array) -> Array:
        if not vector.size:
            return vector
        halfway = dtrsv(self.lower, self.scale * vector, lower=1, overwrite_x=1)
        return self.scale * dtrsv(self.lower, halfway, lower=1, trans=1, overwrite_x=1)

    def root(self) -> Array:
        """The upper triangular R for which the matrix is R'R."""
        return np.tril(self.lower).T / self.scale

    def inverse_root(self) -> Array:
        """inv(R)"""
        if not self.scale.size:
            return self.lower
        return np.tril(dtrtri(self.lower, lower=True)[0]).T * self.scale[:, None]


def to_unit_diagonal(matrix: Array, least: Array | float) -> Array:
    """Scale in place, taking the diagonal to be at least `least`, and return the scales."""
    diagonal = np.einsum("ii->i", matrix)
    scale = np.maximum(diagonal, least) ** -0.5
    matrix *= scale
    matrix *= scale[:, None]
    diagonal[:] = 1 + LEAST_PIVOT
    return scale


def factorise(matrix: Array, least: Array | float = 1e-290, shift: float = LEAST_PIVOT) -> Cholesky:
    """Factor in place, with `shift` added to the unit diagonal, or more if that is not enough."""
    matrix = np.ascontiguousarray(matrix)
    scale, diagonal = to_unit_diagonal(matrix, least), np.einsum("ii->i", matrix)
    while shift < 1:
        diagonal[:] = 1 + shift
        lower, failed = dpotrf(matrix.T, lower=True, overwrite_a=True, clean=False)
        if not failed:
            return Cholesky(scale, lower)
        below = np.tril(matrix, -1)  # LAPACK left this triangle alone
        np.add(below, below.T, out=matrix)
        shift *= 30
    raise ValueError("The curvature overflowed. Rescale X or the weights.")


def of_root(root: Array) -> Cholesky:
    """The factorisation of root' root, by QR, which does not square its condition number."""
    scale = 1 / np.linalg.norm(root, axis=0)
    upper = scipy.linalg.qr(root * scale, mode="r", check_finite=False)[0][: scale.size]
    return Cholesky(scale, np.asfortranarray(upper.T))
