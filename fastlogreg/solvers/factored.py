"""A factored Hessian, as a preconditioner: one matrix, or a block for each class."""

from collections.abc import Callable

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers.cholesky import WEAK_PIVOT, factorise
from fastlogreg.solvers.hessian import Hessian
from fastlogreg.solvers.whitening import Whitening, whiten

_MAX_STACKED_COLUMNS = 60  # blocks this small are quicker inverted than solved one by one


class Factored:
    """Solves with the Hessian plus the ridge, for the parameters of its columns."""

    def __init__(self, objective: Objective, point: Point, hessian: Hessian) -> None:
        columns, n_scores = hessian.plan.columns, objective.loss.n_scores
        self._objective, self._at = objective, objective.positions(columns)
        self._whitening: Whitening | None = None
        least = hessian.least_diagonal(objective, point)
        self._factor(hessian.blocks(objective), np.diag(objective.penalty.ridge[columns]), least)
        if columns.size and min(block.least_pivot for block in self._blocks) < WEAK_PIVOT:
            by_column = least[: columns.size * n_scores].reshape(-1, n_scores).min(axis=1)
            if whitening := whiten(objective, hessian, by_column):
                blocks = hessian.blocks(objective, whitening.grams)
                self._factor(blocks, whitening.ridge, np.full(least.size, 1e-30))
                self._whitening = whitening

    def _factor(self, blocks: Array, ridge: Array, least: Array) -> None:
        n_scores, width = self._objective.loss.n_scores, len(ridge)
        if len(blocks) == n_scores:
            blocks[:, :width, :width] += ridge
        else:
            # Shifting every class alike changes no probability. Steps are kept clear of such
            # shifts, so the penalty there is swapped for a term that keeps the matrix regular.
            n_rows = blocks.shape[1] // n_scores
            square = blocks.reshape(n_rows, n_scores, n_rows, n_scores)
            centring = np.eye(n_scores) - 1 / n_scores
            for k in range(n_scores):
                square[:width, k, :width] += ridge[:, :, None] * centring[k]
            own = np.einsum("jkjl->jkl", square)
            diagonal = np.einsum("jkk->jk", own)
            own += diagonal[:, :, None] * (diagonal / (diagonal.sum(1)[:, None] + 1e-300))[:, None]
        floors = least.reshape(-1, len(blocks)).T
        self._blocks = [factorise(*pair) for pair in zip(blocks, floors, strict=True)]
        self._inverse_roots = None
        if len(blocks) > 1 and width < _MAX_STACKED_COLUMNS:  # one call then serves all the classes
            self._inverse_roots = np.array([block.inverse_root().T for block in self._blocks])

    def _solve_blocks(self, vector: Array) -> Array:
        if len(self._blocks) == 1:
            return self._blocks[0].solve(vector)
        parts = vector.reshape(-1, len(self._blocks)).T
        if self._inverse_roots is None:
            pairs = zip(self._blocks, parts, strict=True)
            return np.array([block.solve(part) for block, part in pairs]).T.ravel()
        halfway = self._inverse_roots @ parts[:, :, None].copy()
        return (halfway.transpose(0, 2, 1) @ self._inverse_roots)[:, 0].T.ravel()

    def among(self, free: Array) -> Callable[[Array], Array]:
        """A preconditioner for the parameters that are marked free."""
        if np.count_nonzero(free) == self._at.size:
            return self.solve
        return lambda gradient: self.solve(gradient) * free

    def solve(self, gradient: Array) -> Array:
        loss, whitening = self._objective.loss, self._whitening
        complete = self._at.size == gradient.size
        step = gradient if complete else gradient[self._at]
        if whitening is None:
            step = self._solve_blocks(step)
        else:
            step = self._solve_blocks(whitening.gradient(step, loss.n_scores))
            step = whitening.step(step, loss.n_scores)
        if loss.couples_classes:
            by_class = step.reshape(-1, loss.n_scores)
            by_class -= by_class.mean(axis=1, keepdims=True)
        if complete:
            return step
        whole = np.zeros(gradient.size)
        whole[self._at] = step
        return whole
