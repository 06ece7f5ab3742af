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
_OF_VARIANCE, _OF_CENTRE = 1e-22, 1e-29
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
        gram, centre = self._first.sum(axis=0), self.plain.centre
        self.weight = gram[-1, -1] + 1e-300
        gram /= self.weight
        self._mean = gram[-1, :-1] * objective.fit_intercept
        covariance = gram[:-1, :-1] - np.outer(self._mean, self._mean)
        variance = np.diag(covariance)
        live = variance > 1e-14 * np.diag(gram)[:-1] + _OF_CENTRE * centre**2
        self.spread = np.sqrt(np.where(live, variance, 1.0))
        correlation = (covariance / self.spread / self.spread[:, None])[np.ix_(live, live)]
        values, vectors = np.linalg.eigh(correlation)
        turn = np.zeros((live.size, values.size))
        turn[live] = vectors / np.sqrt(np.maximum(values, _RESOLVED)) / self.spread[live, None]
        null = np.eye(live.size)[:, ~live]
        self._well_posed = bool((values > _WELL_POSED).all())
        if not self._well_posed:
            again = grams(self._frame(turn)).sum(axis=0)[: values.size, : values.size]
            values, vectors = np.linalg.eigh(again / self.weight)
            turn = turn @ vectors
            real = values > (_OF_VARIANCE * variance + _OF_CENTRE * centre**2) @ turn**2 + 1e-14
            null = np.hstack([null, turn[:, ~real]])
            turn = turn[:, real] / np.sqrt(values[real])
        if null.size:  # of the equally good answers, the one with the least standardised length
            null = np.linalg.qr(null * self.spread[:, None])[0]
            turn -= null @ (null.T * self.spread @ turn) / self.spread[:, None]
        self.turn, self.shift, self.rank = turn, -self._mean @ turn, turn.shape[1]
        self._null = null / self.spread[:, None]
        loss = objective.loss
        self.used = np.ones(self.rank * loss.n_scores + objective.size - objective.n_coef, bool)
        if loss.couples_classes:
            self.used[:: loss.n_scores] = False

    def _unweighted(self, frame: Frame) -> Array:
        source = self.objective.source
        return source.grams(Quadratic(), np.zeros((source.n_features, 1)), np.zeros(1), frame)

    def _frame(self, turn: Array) -> Frame:
        basis = np.zeros((len(turn) + 1,) * 2)
        basis[:, : turn.shape[1]], basis[-1, -1] = np.vstack([turn, -self._mean @ turn]), 1.0
        return self.plain._replace(basis=basis)

    def grams(self, grams: Grams, unchanged: bool = False) -> Array:
        """Gram matrices of the whitened columns and 1. `unchanged` says they gave the weights."""
        frame, kept = self._frame(self.turn), np.append(np.arange(self.rank), -1)
        assert frame.basis is not None
        if not self._well_posed:
            return grams(frame)[:, kept[:, None], kept]
        basis = frame.basis[:, kept]
        return basis.T @ (self._first if unchanged else grams(self.plain)) @ basis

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
