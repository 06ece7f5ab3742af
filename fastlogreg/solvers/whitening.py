"""Forming a nearly singular Hessian again on whitened columns, by shifted Cholesky QR.

Fukaya, Kannan, Nakatsukasa, Yamamoto and Yanagisawa (2020). A Gram matrix squares the condition
number of X, and so loses directions weaker than 1e-8 of a column's spread. Its Cholesky factor R is
still good enough to whiten the columns, and the Gram matrix of X inv(R) resolves them to 1e-11.
Directions weaker than that are collinear. They get just enough curvature to damp rounding error.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from fastlogreg.coordinates import COLLINEAR, VALUE_ROUNDING
from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.lasso import LEAST_PIVOT
from fastlogreg.objective import Objective
from fastlogreg.solvers.cholesky import WEAK_PIVOT, factorise
from fastlogreg.solvers.hessian import Hessian


class Whitening(NamedTuple):
    """The columns (X - centre - mean) @ transform, their Gram matrices and their ridge matrix."""

    transform: Array  # upper triangular
    mean: Array
    grams: Array
    ridge: Array

    def gradient(self, original: Array, n_scores: int) -> Array:
        """A flat gradient, in the whitened coordinates."""
        by_coef, slopes = np.split(original, [self.mean.size * n_scores])
        total = slopes if slopes.size == n_scores else slopes.sum(keepdims=True)
        centred = by_coef.reshape(-1, n_scores) - self.mean[:, None] * total
        return np.concatenate([(self.transform.T @ centred).ravel(), slopes])

    def step(self, whitened: Array, n_scores: int) -> Array:
        """A flat step, back in the original coordinates."""
        coef, shifts = np.split(whitened, [self.mean.size * n_scores])
        coef = self.transform @ coef.reshape(-1, n_scores)
        return np.concatenate([coef.ravel(), shifts - (self.mean @ coef)[: shifts.size]])

    def roots(self, objective: Objective, hessian: Hessian) -> list[Array]:
        """For each block of the Hessian with its ridge, an R such that it is R'R."""
        blocks, width = hessian.blocks(objective, self.grams), self.mean.size
        each = np.eye(objective.loss.n_scores // len(blocks))
        n_coef, size = width * len(each), blocks.shape[1]
        blocks[:, :n_coef, :n_coef] += np.kron(self.ridge, each)
        inverse = np.eye(size)
        inverse[:n_coef, :n_coef] = np.kron(
            scipy.linalg.solve_triangular(self.transform, np.eye(width), check_finite=False), each
        )
        inverse[n_coef:, :n_coef] = np.kron(self.mean, each)[: size - n_coef]
        return [factorise(block, shift=WEAK_PIVOT / 10).root() @ inverse for block in blocks]


def whiten(objective: Objective, hessian: Hessian, least: Array) -> Whitening | None:
    """None if the columns are not what makes it nearly singular. `least` bounds their curvature."""
    columns, gram = hessian.plan.columns, hessian.grams.mean(axis=0)
    weight, squares = gram[-1, -1] + 1e-300, np.diag(gram)[:-1]
    mean = gram[-1, :-1] / weight if objective.fit_intercept else np.zeros(columns.size)
    covariance = gram[:-1, :-1] - weight * np.outer(mean, mean)
    variance = np.maximum(np.diag(covariance), 10 * LEAST_PIVOT * squares)
    ridge = np.maximum(objective.penalty.ridge[columns], least - variance)
    np.fill_diagonal(covariance, variance + ridge)
    first = factorise(covariance, shift=WEAK_PIVOT / 10)
    if first.least_pivot > 100 * WEAK_PIVOT:
        return None
    transform, basis = first.inverse_root(), np.eye(len(gram))
    basis[:-1, :-1], basis[-1, :-1] = transform, -mean @ transform
    grams = hessian.plan.grams(objective, hessian.params, basis)

    # An outlier adds to a column's variance, but not to the rounding of its other rows.
    typical, far = objective.typical[columns], weight * objective.centre[columns] ** 2
    usual = np.minimum(variance, np.where(typical > 0, 100 * weight * typical**2, np.inf))
    rounding = COLLINEAR * usual + VALUE_ROUNDING * (far + variance)
    whitened, penalty = grams.mean(axis=0)[:-1, :-1], (transform.T * ridge) @ transform
    second = whitened + penalty + (transform.T * rounding) @ transform
    if not np.isfinite(second).all():
        return None
    # Column j of this is what the earlier columns cannot reproduce of column j, at unit length.
    rests = factorise(second).inverse_root()
    sizes = np.einsum("ij,ij->j", rests, whitened @ rests)
    collinear = sizes < rounding @ (transform @ rests) ** 2 + LEAST_PIVOT
    # With more columns than rows, the ridge decides such directions and must not be masked.
    decided = columns.size >= objective.source.n_rows and objective.penalty.ridge[columns].all()
    damping = rounding if decided else WEAK_PIVOT * variance + 10 * COLLINEAR * far
    penalty += np.diag(collinear * (damping @ transform**2))
    return Whitening(transform, mean, grams, penalty)
