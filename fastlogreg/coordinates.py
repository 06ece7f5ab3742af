"""Coordinates in which the columns are uncorrelated, of unit variance and of full rank."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.limits import require_memory
from fastlogreg.losses import Quadratic
from fastlogreg.objective import Objective
from fastlogreg.sources.base import Frame

Grams = Callable[[Frame], Array]

_WELL_POSED = 1e-5  # a least eigenvalue that leaves a plain Gram matrix eleven good digits
_RESOLVED = 1e-10  # smaller eigenvalues are measured again, on the whitened columns
# A direction is collinear if its variance is below these shares of its columns' variances and of
# their squared centres. The second is the rounding of the values themselves.
COLLINEAR, VALUE_ROUNDING = 1e-22, 1e-29
INVOLVED = 1e-6  # a term's part in a direction counts from here; rounding leaves far less
_SQUARES = 12  # matrices the size of the Hessian that are held at once


def require_room(objective: Objective, job: str) -> None:
    """Refuse at once a job whose Hessian and Gram matrices, which are padded, would not fit."""
    grams = objective.loss.n_grams(True) * (objective.source.n_features + 33.0) ** 2
    require_memory(
        8 * (_SQUARES * float(objective.size) ** 2 + 2 * grams),
        f"{job}, with {objective.size:,} parameters,",
        "Use fewer columns or classes.",
    )


class Coordinates:
    """A basis for some columns, whitened under the weights of `grams` or else of the rows.

    Softmax is written against its first class, so no direction leaves the loss unchanged.
    """

    def __init__(
        self, objective: Objective, columns: Array | None = None, grams: Grams | None = None
    ) -> None:
        self.objective, self.plain = objective, objective.frame(columns)
        grams = grams or self._unweighted
        self._first = grams(self.plain)
        self.weight = self._first[:, -1, -1].sum() + 1e-300
        self._mean = self._first[:, -1, :-1].sum(axis=0) / self.weight * objective.fit_intercept
        squares = np.einsum("kii->i", self._first)[:-1] / self.weight
        variance, rounding = squares - self._mean**2, VALUE_ROUNDING * self.plain.centre**2
        live = variance > 1e-14 * squares + rounding
        self.spread = np.sqrt(np.where(live, variance, 1.0))
        turn, self._well_posed = self._roughly_whitened(live)
        null = np.eye(live.size)[:, ~live]
        if not self._well_posed:
            count = turn.shape[1]
            values, vectors = np.linalg.eigh(grams(self._frame(turn)).sum(axis=0)[:count, :count])
            values, turn = values / self.weight, turn @ vectors
            del vectors
            real = values > (COLLINEAR * variance + rounding) @ turn**2 + 1e-14
            null = np.hstack([null, turn[:, ~real]])
            turn = turn[:, real]
            turn /= np.sqrt(values[real])
        if null.size:  # of the equally good answers, the one with the least standardised length
            null = np.linalg.qr(null * self.spread[:, None])[0]
            turn -= null @ (null.T * self.spread @ turn) / self.spread[:, None]
        self.turn, self.shift, self.rank = turn, -self._mean @ turn, turn.shape[1]
        self._null = null / self.spread[:, None]
        loss = objective.loss
        self.used = np.ones(self.rank * loss.n_scores + objective.size - objective.n_coef, bool)
        if loss.couples_classes:
            self.used[:: loss.n_scores] = False

    def _roughly_whitened(self, live: Array) -> tuple[Array, bool]:
        """A basis from the first Gram matrices alone, and whether they had the digits for it."""
        mean, spread = self._mean[live], self.spread[live]
        correlation = self._first.sum(axis=0)[:-1, :-1][np.ix_(live, live)]
        correlation /= self.weight
        correlation -= np.outer(mean, mean)
        correlation /= np.outer(spread, spread)
        values, vectors = np.linalg.eigh(correlation)
        vectors /= np.sqrt(np.maximum(values, _RESOLVED))
        vectors /= spread[:, None]
        turn = np.zeros((live.size, values.size))
        turn[live] = vectors
        return turn, bool((values > _WELL_POSED).all())

    def _unweighted(self, frame: Frame) -> Array:
        source = self.objective.source
        return source.grams(Quadratic(), np.zeros((source.n_features, 1)), np.zeros(1), frame)

    def _frame(self, turn: Array) -> Frame:
        basis = np.zeros((len(turn) + 1,) * 2)
        basis[:-1, : turn.shape[1]], basis[-1, : turn.shape[1]] = turn, -self._mean @ turn
        basis[-1, -1] = 1.0
        return self.plain._replace(basis=basis)

    def grams(self, grams: Grams, unchanged: bool = False) -> Array:
        """Gram matrices of the whitened columns and 1. `unchanged` says they gave the weights."""
        if not self._well_posed:
            kept = np.append(np.arange(self.rank), -1)
            return grams(self._frame(self.turn))[:, kept[:, None], kept]
        turned = self._first if unchanged else grams(self.plain)
        basis = np.block([[self.turn, np.zeros((len(self.turn), 1))], [self.shift, 1.0]])
        turned = basis.T @ turned
        return turned @ basis

    def hessian(self, params: Array, grams: Array) -> Array:
        """The Hessian of the loss in these coordinates, from what `grams` returned."""
        return self.objective.hessians(params, grams)[0][np.ix_(self.used, self.used)]

    @cached_property
    def matrix(self) -> Array:
        """Turns a step in these coordinates into one in the columns' flat parameters."""
        loss, n_intercepts = self.objective.loss, self.objective.size - self.objective.n_coef
        each = np.eye(loss.n_scores)
        shared = each if loss.n_scores == loss.n_intercepts else np.ones((loss.n_intercepts, 1))
        slopes = np.vstack([np.kron(self.turn, each), np.kron(self.shift, shared)[:n_intercepts]])
        intercepts = np.eye(len(slopes), n_intercepts, n_intercepts - len(slopes))
        return np.hstack([slopes, intercepts])[:, self.used]

    def pulled(self, gradient: Array, unsigned: bool = False) -> Array:
        """gradient @ matrix, without forming it. If `unsigned`, gradient @ abs(matrix)."""
        turn, shift = (abs(self.turn), abs(self.shift)) if unsigned else (self.turn, self.shift)
        n_scores = self.objective.loss.n_scores
        by_coef, by_intercept = np.split(gradient, [len(turn) * n_scores])
        by_score = by_intercept if by_intercept.size == n_scores else by_intercept.sum()
        slopes = turn.T @ by_coef.reshape(-1, n_scores) + shift[:, None] * by_score
        return np.append(slopes, by_intercept)[self.used]

    def whiten(self, params: Array) -> Array:
        """The inverse of `matrix`, for a model of one score, less any collinear part."""
        coef, spread = self.objective.coef(params)[self.plain.columns, 0], self.spread
        both = np.hstack([self.turn, self._null]) * spread[:, None]
        slopes = np.linalg.solve(both, coef * spread)[: self.rank]
        return np.append(slopes, params[self.objective.n_coef :] + self._mean @ coef)

    def row_root(self, root: Array) -> Array:
        """From a root of a binary model's covariance, one that acts on [x - centre, 1]."""
        turned = self.matrix @ root
        return turned if self.objective.fit_intercept else np.vstack([turned, 0 * turned[:1]])

    def collinear(self) -> tuple[Array, bool]:
        """Which columns the others can stand in for, and whether that involves the intercept."""
        columns = (np.abs(self._null) * self.spread[:, None] > INVOLVED).any(axis=1)
        means, null = (self.plain.centre + self._mean)[columns], self._null[columns]
        moved = np.abs(means @ null) > INVOLVED + 1e-12 * (np.abs(means) @ np.abs(null))
        return np.asarray(columns), bool(moved.any())
