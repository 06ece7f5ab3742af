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
from fastlogreg.penalties import Penalty
from fastlogreg.sources import Source
from fastlogreg.sources.base import Frame, Multiplication
from fastlogreg.sources.survey import Survey

_FAR = 3e4  # a centre this many spreads from zero costs plain passes too many digits
_NEAR = 30  # and one this near never does
_NEGLIGIBLE = 1e-18  # of the mean loss: a probability this small has no curvature worth counting
_DENSE_ENOUGH = 30  # zeros a stored value, beyond which centred passes would take too long


class Point(NamedTuple):
    """F at `params`. The gradient leaves out the L1 term."""

    params: Array
    value: float
    gradient: Array
    loss: float
    loss_gradient: Array


class HessianProduct(NamedTuple):
    """The loss's Hessian times a direction, and how far that moves the probabilities p, to q."""

    vector: Array
    chi_squared: float  # sum(weight * (q - p)**2 / p)
    change: float  # the greatest |q / p - 1|


@dataclass
class Memory:
    """What one fit leaves for the next on the same rows under another penalty."""

    point: Point | None = None
    hessian: Any = None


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
        self.survey = Survey(source, self.centre, self.size)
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
        """`penalty` has a strength a feature, and `flat_penalty` one a parameter."""
        self.penalty = penalty
        self.flat_penalty = penalty.spread(self.per_param)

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
        penalty = self.penalty.of_columns(index)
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
            max_abs = self.survey.moments.max_abs
            spread = np.where(spread > 0, spread, np.where(max_abs > 0, max_abs, np.inf))
        # Large weights raise F and not the gap that is allowed, so they need more digits.
        far = max(_FAR / max(source.weight / source.n_rows / 100, 1), _NEAR)
        return bool((np.abs(self.centre) > far * spread).any())

    def _for_source(self, params: Array) -> tuple[Array, Array]:
        """Coefficients and intercepts: of the centred columns if `far`, or else of X itself."""
        if self.far:
            return self.coef(params), params[self.n_coef :].copy()
        return self.unpack(params)

    def _flat_gradient(self, by_coef: Array, slopes: Array) -> Array:
        """The transpose of `_for_source`."""
        gradient = np.empty(self.size)
        if self.fit_intercept and not self.far:
            total = slopes if slopes.size == self.loss.n_scores else slopes.sum(keepdims=True)
            np.subtract(by_coef, self.centre[:, None] * total, out=self.coef(gradient))
        else:
            self.coef(gradient)[:] = by_coef
        gradient[self.n_coef :] = slopes[: self.size - self.n_coef]
        return gradient

    def from_sums(self, params: Array, sums: tuple[float, Array, Array]) -> Point:
        """The point at which a source's `evaluate` found these."""
        return self.completed(params, sums[0], self._flat_gradient(*sums[1:]))

    def evaluate(self, params: Array) -> Point:
        """F and its gradient, in one pass."""
        known = self.memory.point
        if known is not None and known.params is params:
            return self.penalised(params, known.loss, known.loss_gradient)
        centre = self.centre if self.far else None
        sums = self.source.evaluate(self.loss, *self._for_source(params), centre)
        self.memory.point = self.from_sums(params, sums)
        return self.memory.point

    def hessian_product(
        self, point: Point, direction: Array, rows: Source, anchor: Array | None = None,
        with_gradient: bool = False,
    ) -> HessianProduct:  # fmt: skip
        """The product in one pass over `rows`, which are the source or a sample of it.

        The Hessian is that at the parameters `anchor`, or else at the point. If `with_gradient`,
        the gradient of the loss at the point is added.
        """
        vectors = [point.params, direction, *([] if anchor is None else [anchor])]
        coefs, intercepts = zip(*map(self._for_source, vectors), strict=True)
        floor = _NEGLIGIBLE * point.loss / self.source.weight
        job = Multiplication(self.loss, coefs, np.array(intercepts), floor, with_gradient)
        found = rows.hessian_product(job, self.centre if self.far else None)
        vector, totals = self._flat_gradient(found.coef, found.intercept), self.source.totals
        here, shift = point.params[self.n_coef :], direction[self.n_coef :]
        there = here if anchor is None else anchor[self.n_coef :]
        if rowless := self.loss.rowless(there, totals):
            vector[self.n_coef :] += rowless[2] @ shift
        if with_gradient and (rowless := self.loss.rowless(here, totals)):
            vector[self.n_coef :] += rowless[1]
        chi_squared, change = self.loss.rowless_measures(here, there, shift, totals)
        return HessianProduct(vector, found.chi_squared + chi_squared, max(found.change, change))

    def completed(self, params: Array, value: float, gradient: Array) -> Point:
        """The point at which the rows have this loss and gradient."""
        if rowless := self.loss.rowless(params[self.n_coef :], self.source.totals):
            value += rowless[0]
            gradient[self.n_coef :] += rowless[1]
        if self.memory.point is None and not (np.isfinite(value) and np.isfinite(gradient).all()):
            self.source.explain_nonfinite()
        return self.penalised(params, value, gradient)

    def penalised(self, params: Array, loss: float, loss_gradient: Array) -> Point:
        """The point at which the loss alone has this value and gradient."""
        value, gradient = self.flat_penalty.value_and_gradient(params)
        gradient += loss_gradient
        return Point(params, loss + value, gradient, loss, loss_gradient)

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
        """The rounding error in the score of a row whose values are of these sizes."""
        return 1.1e-16 * max((values @ np.abs(self.coef(params))).tolist())

    @property
    def _sizes(self) -> Array:
        """The usual size of each column's values."""
        return self.typical + np.abs(self.centre)

    def noise(self, point: Point) -> float:
        """How far rounding may have moved F: in its sum, and in scores that cancel."""
        sizes = self.typical if self.far else self._sizes
        return abs(point.value) * (1e-14 + 2 * self._cancelled(point.params, sizes))

    def rounding(self, params: Array, value: float, allowed: float) -> float:
        """What rounding may add to a bound on the gap, at a point where F is `value`.

        An error e in the scores, as they are summed or as the intercepts are written in the
        columns' own units, moves the probabilities by a divergence of at most F e**2. The
        bound also covers the larger error in a float64 evaluation of F, within a part of `allowed`.
        """
        error = self._cancelled(params, self._sizes)
        rise = min(2 * value * error, allowed / 8) + 1e-14 * value
        if error > 1e-12 and self.far:
            (coef, intercept), exact = self.unpack(params), params[self.n_coef :]
            errors = (intercept + self.centre.astype(np.longdouble) @ coef - exact).astype(float)
            error *= float(np.finfo(np.longdouble).eps) / 1.1e-16
            error += self._cancelled(params, self.typical) + float(np.abs(errors).max())
            if self.loss.couples_classes:  # they are rounded again when they are centred on 0
                error += float(np.spacing(np.abs(intercept).max()))
            if rowless := self.loss.rowless(exact, self.source.totals):
                rise += float(errors @ rowless[2] @ errors)  # close thresholds feel it most
                rise += 0.0 if (np.diff(intercept) < 0).all() else np.inf  # two have merged
        return rise + value * error * error

    @cached_property
    def pass_cost(self) -> float:
        """The time of a pass and of a solver's work on its vectors: see `solvers.costs`."""
        return self.source.pass_cost(self.loss.n_scores) + 600 * self.size


def evaluate_each(objectives: Sequence[Objective], params: Sequence[Array]) -> list[Point]:
    """A point of each objective, in one pass. Several must be binary, and on the same rows."""
    first, rows = objectives[0], objectives[0].source.rows()
    if len(params) == 1 or first.far or rows is None:
        return list(map(Objective.evaluate, objectives, params))
    found = rows.evaluate_each([first.unpack(each) for each in params])
    return [
        objective.from_sums(each, sums)
        for objective, each, sums in zip(objectives, params, found, strict=True)
    ]
