"""F = loss + penalty over a source, as a function of one flat vector.

The vector is the (features, scores) coefficients, then any intercepts. Those are the intercepts of
*centred* columns, so that a column far from zero costs the solvers no precision.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.origin import find_origin, uncentre
from fastlogreg.losses import Loss
from fastlogreg.sources import MemorySource, Source
from fastlogreg.sources.base import Frame
from fastlogreg.sources.survey import Survey

_FAR = 3e4  # a centre this many spreads from zero costs plain passes too many digits
_NEAR = 30  # and one this near never does
_DENSE_ENOUGH = 30  # zeros a stored value, beyond which centred passes would take too long


class Penalty(NamedTuple):
    """sum(l1 * |w| + ridge * w**2 / 2), with one strength of each kind a feature."""

    ridge: Array
    l1: Array

    @classmethod
    def of(cls, C: float, l1_ratio: float, factors: Array) -> "Penalty":
        return cls(factors * ((1 - l1_ratio) / C), factors * (l1_ratio / C))

    @property
    def free(self) -> Array:
        """Which features go unpenalised."""
        return (self.ridge == 0) & (self.l1 == 0)


class Point(NamedTuple):
    """F at `params`. The gradient leaves out the L1 term."""

    params: Array
    value: float
    gradient: Array
    loss: float
    loss_gradient: Array


@dataclass
class Memory:
    """What one fit leaves for the next on the same rows under another penalty."""

    point: Point | None = None
    curvature: Any = None


class Objective:
    """A loss, a penalty and a source."""

    def __init__(
        self,
        source: Source,
        loss: Loss,
        penalty: Penalty,
        fit_intercept: bool = True,
        origin: tuple[Array, Array] | None = None,
    ) -> None:
        """`origin` is each column's centre and typical deviation, if these are already settled."""
        self.source, self.loss, self.fit_intercept = source, loss, fit_intercept
        self.n_coef = source.n_features * loss.n_scores
        self.size = self.n_coef + loss.n_intercepts * fit_intercept
        self.centre, self.typical = origin or self._origin()
        self._set_penalty(penalty)
        plain = loss.n_classes == 2 and not self.has_l1
        self.survey = Survey(source, self.centre, self.size, plain)
        self.memory = Memory()

    def _origin(self) -> tuple[Array, Array]:
        """Medians of a few rows. A typical deviation is 0 where they do not show one."""
        (columns, values), n_features = self.source.probe(), self.source.n_features
        origin = np.empty((2, columns.size))
        if not find_origin(values, self.fit_intercept, origin[0], origin[1]):
            self.source.explain_nonfinite()
        if columns.size < n_features:
            origin, found = np.zeros((2, n_features)), origin
            origin[:, columns] = found
        return origin[0], origin[1]

    def _set_penalty(self, penalty: Penalty) -> None:
        self.penalty, self.has_l1 = penalty, bool(np.count_nonzero(penalty.l1))
        self.ridge, self.l1 = self.per_param(penalty.ridge), self.per_param(penalty.l1)

    def per_param(self, per_feature: Array, intercept: float = 0.0) -> Array:
        """One value a feature, spread over the flat vector."""
        spread, n_scores = np.empty(self.size), self.loss.n_scores
        spread[: self.n_coef] = per_feature if n_scores == 1 else per_feature.repeat(n_scores)
        spread[self.n_coef :] = intercept
        return spread

    def with_penalty(self, penalty: Penalty) -> "Objective":
        """The same rows and loss, sharing all that has been learned about them."""
        other = copy.copy(self)
        other._set_penalty(penalty)
        return other

    def on_rows(self, source: Source, penalty: Penalty) -> "Objective":
        """The same parameters on other rows."""
        origin = self.centre, self.typical
        return Objective(source, self.loss, penalty, self.fit_intercept, origin)

    def uncentred(self) -> "Objective":
        """The same function, with the intercepts of the columns as they are."""
        origin = np.zeros_like(self.centre), self.typical
        return Objective(self.source, self.loss, self.penalty, self.fit_intercept, origin)

    def on_columns(self, index: Array) -> "Objective | None":
        """The same, with every other column's coefficients at 0; None if that costs too much."""
        source = self.source.columns(index)
        if source is None:
            return None
        penalty, origin = self.of_columns(index)
        return Objective(source, self.loss, penalty, self.fit_intercept, origin)

    def of_columns(self, index: Array) -> tuple[Penalty, tuple[Array, Array]]:
        """Their penalty and their origin."""
        penalty = Penalty(self.penalty.ridge[index], self.penalty.l1[index])
        return penalty, (self.centre[index], self.typical[index])

    def positions(self, columns: Array) -> Array:
        """Where these columns' coefficients, and then the intercepts, are in the flat vector."""
        if (n_scores := self.loss.n_scores) > 1:
            columns = (columns[:, None] * n_scores + np.arange(n_scores)).ravel()
        return np.concatenate([columns, np.arange(self.n_coef, self.size)])

    def by_column(self, vector: Array) -> Array:
        """The greatest of each column's entries in a flat vector."""
        return vector[: self.n_coef] if self.loss.n_scores == 1 else self.coef(vector).max(axis=1)

    def coef(self, params: Array) -> Array:
        """A (features, scores) view of the flat vector."""
        return params[: self.n_coef].reshape(-1, self.loss.n_scores)

    def unpack(self, params: Array) -> tuple[Array, Array]:
        """The coefficients and intercepts, in the columns' own units."""
        coef, intercept = self.coef(params), np.zeros(self.loss.n_intercepts)
        if self.fit_intercept:
            uncentre(self.centre, coef, params[self.n_coef :], intercept)
        return coef, intercept

    def pack(self, coef: Array, intercept: Array) -> Array:
        """The inverse of `unpack`."""
        centred = intercept + self.centre @ coef
        return np.concatenate([coef.ravel(), centred[: self.size - self.n_coef]])

    @cached_property
    def far(self) -> bool:
        """Whether a column is so far from zero, for its spread, that passes must centre it."""
        source, spread = self.source, self.typical
        cells = source.n_rows * source.n_features
        if cells > _DENSE_ENOUGH * source.n_entries and not source.given_dense:
            return False
        if not spread.all() and self.centre[spread == 0].any():
            reach = self.survey.moments.reach
            spread = np.where(spread > 0, spread, np.where(reach > 0, reach, np.inf))
        # Large weights raise F and not the gap that is allowed, so they need more digits.
        far = max(_FAR / max(source.weight / source.n_rows / 100, 1), _NEAR)
        return bool((np.abs(self.centre) > far * spread).any())

    def from_sums(
        self, params: Array, sums: tuple[float, Array, Array], share: float = 1.0
    ) -> Point:
        """The point at which a source's `evaluate` found these, on this share of the rows."""
        (value, by_coef, slopes), gradient = sums, np.empty(self.size)
        if self.fit_intercept:
            pull = slopes if slopes.size == self.loss.n_scores else slopes.sum(keepdims=True)
            np.subtract(by_coef, self.centre[:, None] * pull, out=self.coef(gradient))
            gradient[self.n_coef :] = slopes
        else:
            self.coef(gradient)[:] = by_coef
        if share < 1:
            value, gradient = value / share, gradient / share
        return self.completed(params, value, gradient)

    def _far_loss(self, params: Array) -> tuple[float, Array]:
        arguments = self.loss, self.coef(params), params[self.n_coef :].copy(), self.centre
        total = self.source.gather(MemorySource.evaluate_centred, *arguments)
        return float(total[0]), total[1:]

    def evaluate(self, params: Array) -> Point:
        """F and its gradient, in one pass."""
        known = self.memory.point
        if known is not None and known.params is params:
            return self.penalised(params, known.loss, known.loss_gradient)
        if self.far:
            self.memory.point = self.completed(params, *self._far_loss(params))
        else:
            found = self.source.evaluate(self.loss, *self.unpack(params))
            self.memory.point = self.from_sums(params, found)
        return self.memory.point

    def completed(self, params: Array, value: float, gradient: Array) -> Point:
        """The point at which the rows have this loss and gradient."""
        if rowless := self.loss.rowless(params[self.n_coef :], self.source.totals):
            value += rowless[0]
            gradient[self.n_coef :] += rowless[1]
        if self.memory.point is None and not np.isfinite(value + gradient.sum()):
            self.source.explain_nonfinite()
        return self.penalised(params, value, gradient)

    def penalised(self, params: Array, loss: float, loss_gradient: Array) -> Point:
        """The point at which the loss alone has this value and gradient."""
        pull = self.ridge * params
        value = loss + 0.5 * float(pull @ params)
        if self.has_l1:
            value += float(self.l1 @ np.abs(params))
        pull += loss_gradient
        return Point(params, value, pull, loss, loss_gradient)

    @cached_property
    def _filled(self) -> float:
        columns, values = self.source.probe()
        return np.count_nonzero(values != self.centre[columns]) / len(values)

    def frame(self, columns: Array | None = None, basis: Array | None = None) -> Frame:
        """Centred coordinates for `grams`."""
        columns = np.arange(self.source.n_features) if columns is None else columns
        stored = self.source.n_entries / self.source.n_rows
        return Frame(columns, self.centre[columns], basis, self._filled, stored)

    def hessians(self, params: Array, grams: Array, coupled: bool = True) -> Array:
        """The loss's Hessian from its Gram matrices, as (blocks, size, size).

        With more than one block, block k has the parameters params.reshape(-1, blocks)[:, k].
        """
        hessians = self.loss.hessians(grams if self.fit_intercept else grams[:, :-1, :-1], coupled)
        if rowless := self.loss.rowless(params[self.n_coef :], self.source.totals):
            n_cuts = self.loss.n_intercepts
            hessians[0, -n_cuts:, -n_cuts:] += rowless[2]
        return hessians

    def hessian(self, params: Array) -> Array:
        """The exact Hessian of the loss, as one matrix."""
        grams = self.source.grams(self.loss, *self.unpack(params), self.frame())
        blocks, whole = self.hessians(params, grams), np.zeros((self.size, self.size))
        for k, block in enumerate(blocks):
            whole[k :: len(blocks), k :: len(blocks)] = block
        return whole

    @cached_property
    def null(self) -> tuple[Array, float]:
        """The parameters and the value of the best intercepts alone, leaving any offset aside."""
        params = np.zeros(self.size)
        if not self.fit_intercept:
            return params, self.loss.at_zero(self.source.totals)
        params[self.n_coef :], value = self.loss.null(self.source.totals)
        return params, value

    def _cancelled(self, params: Array, values: Array) -> float:
        """The rounding error in the score of a row of these values."""
        return 1.1e-16 * float((np.abs(values) @ np.abs(self.coef(params))).max())

    def noise(self, point: Point) -> float:
        """How far rounding may have moved F: in its sum, and in scores that cancel."""
        sizes = self.typical if self.far else self.typical + np.abs(self.centre)
        return abs(point.value) * (1e-14 + 2 * self._cancelled(point.params, sizes))

    def unpacking_loss(self, point: Point) -> float:
        """How much F may rise when the intercepts are rounded in the columns' own units."""
        cancelled = self._cancelled(point.params, self.centre)
        if not self.far:
            return point.loss * cancelled**2
        (coef, intercept), exact = self.unpack(point.params), point.params[self.n_coef :]
        errors = (intercept + self.centre.astype(np.longdouble) @ coef - exact).astype(np.float64)
        unseen = cancelled * float(np.finfo(np.longdouble).eps) / 1.1e-16
        if self.loss.couples_classes:  # they are rounded again when they are centred on 0
            unseen += float(np.spacing(np.abs(intercept).max()))
        rise = point.loss * (float(np.abs(errors).max()) + unseen) ** 2
        if rowless := self.loss.rowless(exact, self.source.totals):  # close thresholds feel it most
            rise += float(errors @ rowless[2] @ errors)
        return rise

    @cached_property
    def pass_cost(self) -> float:
        """An iteration's time in the solvers' unit of cost, a multiply-add of a Gram matrix."""
        source, n_scores = self.source, self.loss.n_scores
        per_entry = 25 + 8 * n_scores if source.sparse else 7 + 2 * n_scores
        rows = source.n_entries * per_entry + source.n_rows * n_scores * 60
        return rows + 600 * self.size + source.latency


def evaluate_each(objectives: Sequence[Objective], params: Sequence[Array]) -> list[Point]:
    """A point of each objective, in one pass. Several must be binary, and on the same rows."""
    first, source = objectives[0], objectives[0].source
    if len(params) == 1 or first.far or not isinstance(source, MemorySource):
        return list(map(Objective.evaluate, objectives, params))
    found = source.evaluate_each([first.unpack(each) for each in params])
    return [
        objective.from_sums(each, sums)
        for objective, each, sums in zip(objectives, params, found, strict=True)
    ]
