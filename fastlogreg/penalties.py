"""The elastic-net penalty R(b) = sum(l1 * |b| + ridge * b**2 / 2), with or without bounds on b.

Zou and Hastie, "Regularization and variable selection via the elastic net" (2005). A penalty has
one strength of each kind for each entry of the vectors that its methods take. A `gradient` is that
of F's smooth part, the loss plus the ridge term.
"""

from collections.abc import Callable

import numpy as np

from fastlogreg.kernels.jit import Array


class Penalty:
    """The ridge penalty, which is smooth. A strength of 0 leaves its parameter unpenalised."""

    smooth = True

    def __init__(self, ridge: Array, l1: Array) -> None:
        self.ridge, self.l1 = ridge, l1

    @staticmethod
    def of(
        C: float, l1_ratio: float, factors: Array, bounds: tuple[Array, Array] | None = None
    ) -> "Penalty":
        """The penalty that an estimator's arguments describe, with one strength a feature."""
        ridge, l1 = factors * ((1 - l1_ratio) / C), factors * (l1_ratio / C)
        if bounds and np.isfinite(bounds).any():
            return Bounded(ridge, l1, *bounds)
        return (ElasticNet if l1_ratio and np.count_nonzero(l1) else Penalty)(ridge, l1)

    def with_strengths(self, ridge: Array, l1: Array) -> "Penalty":
        return (ElasticNet if np.count_nonzero(l1) else Penalty)(ridge, l1)

    def of_columns(self, index: Array) -> "Penalty":
        return self.with_strengths(self.ridge[index], self.l1[index])

    def spread(self, per_param: Callable[[Array, float], Array]) -> "Penalty":
        """The same on a flat vector. `per_param` takes the features' values and the intercepts'."""
        return type(self)(per_param(self.ridge, 0.0), per_param(self.l1, 0.0))

    @property
    def free(self) -> Array:
        """Which parameters go unpenalised."""
        return (self.ridge == 0) & (self.l1 == 0)

    def value_and_gradient(self, params: Array) -> tuple[float, Array]:
        """R, and the gradient of its smooth part."""
        gradient = self.ridge * params
        return 0.5 * float(gradient @ params), gradient

    def subgradient(self, params: Array, gradient: Array) -> Array:
        """The shortest subgradient of F. Its entries are the violations of the KKT conditions."""
        return gradient

    def active(self, params: Array, gradient: Array) -> Array:
        """Which parameters a Newton step may move: all but those that rightly rest at zero."""
        return np.ones(params.size, bool)

    def prox(self, params: Array, step_sizes: Array) -> Array:
        """The proximal operator of R's nonsmooth part, with a step size for each parameter."""
        return params

    def nearest_feasible(self, params: Array) -> Array:
        return params

    def bounds(self, at: Array) -> Array:
        """The lower and the upper bounds of some parameters, as (2, size); or empty, if none."""
        return np.empty((0, 0))

    def at_bound(self, params: Array) -> Array:
        return np.zeros(params.size, bool)

    def unblocked(self, params: Array, gradient: Array) -> Array:
        """The gradient, with 0 where a bound blocks descent."""
        return gradient

    def room(self, params: Array, subgradient: Array) -> tuple[Array, Array]:
        """The moves down and up to the nearest kinks. One at a kink may only leave it downhill."""
        return np.full(params.size, -np.inf), np.full(params.size, np.inf)

    def moved(self, params: Array, direction: Array, length: float = 1.0) -> Array:
        """The end of a step. Beyond a length of 1, a parameter stops at the first kink."""
        return params + direction if length == 1 else params + length * direction

    def slope(
        self, before: Array, params: Array, gradient: Array, direction: Array, extended: bool
    ) -> float:
        """F's derivative along a step from `before`, as it arrives at `params`.

        If the step was `extended` beyond a length of 1, parameters at kinks are no longer moving.
        """
        return float(gradient @ direction)

    def fenchel_young(self, params: Array, slopes: Array) -> tuple[float, float]:
        """R(b) + R*(-v) + b'v, for slopes v of the loss; and a factor that makes v feasible.

        Where there is no ridge, the conjugate R* is infinite unless |v| <= l1. The first figure
        leaves that out, and the second is the greatest factor, up to 1, that brings v within it.
        """
        return self._ridge_term(params, slopes), 0.0 if slopes[self.ridge == 0].any() else 1.0

    def _ridge_term(self, params: Array, slopes: Array) -> float:
        gradient = self.ridge * params + slopes
        step = np.divide(gradient, self.ridge, out=np.zeros(params.size), where=self.ridge > 0)
        return 0.5 * float(gradient @ step)


class ElasticNet(Penalty):
    """A penalty with an L1 term, which has a kink at zero."""

    smooth = False

    def value_and_gradient(self, params: Array) -> tuple[float, Array]:
        value, gradient = super().value_and_gradient(params)
        return value + float(self.l1 @ np.abs(params)), gradient

    def _absorbed(self, slopes: Array) -> Array:
        """The part of the slopes that the L1 term can cancel at zero."""
        return np.minimum(np.maximum(slopes, -self.l1), self.l1)

    def subgradient(self, params: Array, gradient: Array) -> Array:
        at_zero = gradient - self._absorbed(gradient)
        return np.where(params == 0, at_zero, gradient + np.copysign(self.l1, params))

    def active(self, params: Array, gradient: Array) -> Array:
        return (params != 0) | (np.abs(gradient) >= self.l1)

    def prox(self, params: Array, step_sizes: Array) -> Array:
        return np.sign(params) * np.maximum(np.abs(params) - step_sizes * self.l1, 0)

    def _at_kink(self, params: Array) -> Array:
        return (params == 0) & (self.l1 > 0)

    def room(self, params: Array, subgradient: Array) -> tuple[Array, Array]:
        side = np.where(params == 0, -subgradient, params) * (self.l1 > 0)
        return np.where(side > 0, -params, -np.inf), np.where(side < 0, -params, np.inf)

    def moved(self, params: Array, direction: Array, length: float = 1.0) -> Array:
        further = super().moved(params, direction, length)
        if length > 1:
            further[((params + direction) * further <= 0) & (self.l1 > 0)] = 0.0
        return further

    def slope(
        self, before: Array, params: Array, gradient: Array, direction: Array, extended: bool
    ) -> float:
        side = np.sign(np.where(params == 0, before, params))
        moving = np.where(self._at_kink(params), 0.0, direction) if extended else direction
        return float((gradient + self.l1 * side) @ moving)

    def fenchel_young(self, params: Array, slopes: Array) -> tuple[float, float]:
        absorbed = self._absorbed(slopes)
        excess = slopes - absorbed
        l1_term = float((self.l1 + np.sign(params) * absorbed) @ np.abs(params))
        outside = np.flatnonzero((self.ridge == 0) & (excess != 0))
        factor = (self.l1[outside] / np.abs(slopes[outside])).min(initial=1.0)
        return l1_term + self._ridge_term(params, excess), float(factor)


class Bounded(ElasticNet):
    """A penalty that is infinite outside `lower` and `upper`, which are further kinks."""

    def __init__(self, ridge: Array, l1: Array, lower: Array, upper: Array) -> None:
        super().__init__(ridge, l1)
        self.lower, self.upper = lower, upper

    def with_strengths(self, ridge: Array, l1: Array) -> Penalty:
        return Bounded(ridge, l1, self.lower, self.upper)

    def of_columns(self, index: Array) -> Penalty:
        return Bounded(self.ridge[index], self.l1[index], self.lower[index], self.upper[index])

    def spread(self, per_param: Callable[[Array, float], Array]) -> Penalty:
        strengths = per_param(self.ridge, 0.0), per_param(self.l1, 0.0)
        return Bounded(*strengths, per_param(self.lower, -np.inf), per_param(self.upper, np.inf))

    @property
    def free(self) -> Array:
        """Which parameters can grow without limit at no cost."""
        return super().free & (np.isinf(self.lower) | np.isinf(self.upper))

    def nearest_feasible(self, params: Array) -> Array:
        return np.minimum(np.maximum(params, self.lower), self.upper)

    def bounds(self, at: Array) -> Array:
        return np.array([self.lower[at], self.upper[at]])

    def at_bound(self, params: Array) -> Array:
        return (params <= self.lower) | (params >= self.upper)

    def unblocked(self, params: Array, gradient: Array) -> Array:
        blocked = np.where(gradient > 0, params <= self.lower, params >= self.upper)
        return np.where(blocked, 0.0, gradient)

    def subgradient(self, params: Array, gradient: Array) -> Array:
        return self.unblocked(params, super().subgradient(params, gradient))

    def active(self, params: Array, gradient: Array) -> Array:
        return ~self._at_kink(params) | (self.subgradient(params, gradient) != 0)

    def prox(self, params: Array, step_sizes: Array) -> Array:
        return self.nearest_feasible(super().prox(params, step_sizes))

    def _at_kink(self, params: Array) -> Array:
        return super()._at_kink(params) | self.at_bound(params)

    def room(self, params: Array, subgradient: Array) -> tuple[Array, Array]:
        down, up = super().room(params, subgradient)
        return np.maximum(down, self.lower - params), np.minimum(up, self.upper - params)

    def moved(self, params: Array, direction: Array, length: float = 1.0) -> Array:
        further = self.nearest_feasible(super().moved(params, direction, length))
        for bound in (self.lower, self.upper) if length >= 1 else ():  # rounding may fall short
            further = np.where(direction == bound - params, bound, further)
        return further

    def fenchel_young(self, params: Array, slopes: Array) -> tuple[float, float]:
        """It is h(b) - min h, for h(b) = R(b) + b'v."""
        excess = slopes - self._absorbed(slopes)
        with np.errstate(all="ignore"):
            best = self.nearest_feasible(np.where(excess == 0, 0.0, -excess / self.ridge))
        outside = np.isinf(best)
        factor = (self.l1[outside] / np.abs(slopes[outside])).min(initial=1.0)
        best = self.nearest_feasible(np.where(outside, 0.0, best))
        slopes = np.where(outside, slopes - excess, slopes)
        terms = (slopes + self.ridge * (params + best) / 2) * (params - best)
        terms += self.l1 * (np.abs(params) - np.abs(best))
        return float(np.abs(terms).sum()), float(factor)
