"""The elastic-net penalty R(b) = sum(l1 * |b| + ridge * b**2 / 2), and its smooth special case.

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
    def with_strengths(ridge: Array, l1: Array) -> "Penalty":
        return (ElasticNet if np.count_nonzero(l1) else Penalty)(ridge, l1)

    @staticmethod
    def of(C: float, l1_ratio: float, factors: Array) -> "Penalty":
        """The penalty that an estimator's arguments describe, with one strength a feature."""
        return Penalty.with_strengths(factors * ((1 - l1_ratio) / C), factors * (l1_ratio / C))

    def mapped(self, function: Callable[[Array], Array]) -> "Penalty":
        """The penalty whose strengths of both kinds are a function of these."""
        return Penalty.with_strengths(function(self.ridge), function(self.l1))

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

    def stop_at_kinks(self, params: Array, further: Array) -> Array:
        """`further`, but with each parameter stopped at any kink on its way there from `params`."""
        return further

    def slope(self, before: Array, params: Array, gradient: Array, direction: Array) -> float:
        """F's derivative along a direction, as a line from `before` arrives at `params`."""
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

    def stop_at_kinks(self, params: Array, further: Array) -> Array:
        return np.where((params * further <= 0) & (self.l1 > 0), 0.0, further)

    def slope(self, before: Array, params: Array, gradient: Array, direction: Array) -> float:
        side = np.sign(np.where(params == 0, before, params))
        return float((gradient + self.l1 * side) @ direction)

    def fenchel_young(self, params: Array, slopes: Array) -> tuple[float, float]:
        absorbed = self._absorbed(slopes)
        excess = slopes - absorbed
        l1_term = float((self.l1 + np.sign(params) * absorbed) @ np.abs(params))
        outside = np.flatnonzero((self.ridge == 0) & (excess != 0))
        factor = (self.l1[outside] / np.abs(slopes[outside])).min(initial=1.0)
        return l1_term + self._ridge_term(params, excess), float(factor)
