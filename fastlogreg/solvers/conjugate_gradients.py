"""Preconditioned conjugate gradients (Hestenes and Stiefel, 1952) on the Newton equation.

It solves (H + ridge) d = -g for some of the parameters, where H is the Hessian of the loss on some
rows and g the shortest subgradient of F. Each iteration is one pass over those rows.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import HessianProduct, Objective, Point
from fastlogreg.sources import Source


class System(NamedTuple):
    """Which Newton equation to solve, and with what preconditioner."""

    rows: Source
    free: Array  # marks the parameters that may move
    precondition: Callable[[Array], Array]
    factored: bool = False  # whether that is a factored Hessian, which sees every direction
    exact: bool = False  # whether it inverts H itself
    anchor: Array | None = None  # the parameters at which H is taken, if not at the point


class Iteration(NamedTuple):
    """The solution so far is the sum of `length` * `direction` over the iterations."""

    length: float
    direction: Array
    product: HessianProduct  # of `direction`
    gain: float  # how much further the quadratic model fell


def iterations(
    objective: Objective, point: Point, system: System, gradient: Array
) -> Iterator[Iteration]:
    """Iterate for as long as the caller wants, and rounding allows.

    With an exact Hessian this is iterative refinement, which unlike conjugate gradients is not led
    astray by rounding error in the directions that have no curvature.
    """
    ridge, residual = objective.flat_penalty.ridge, -gradient * system.free
    direction = system.precondition(residual)
    size = float(residual @ direction)
    while size > 0:
        product = objective.hessian_product(point, direction, system.rows, system.anchor)
        image = (product.vector + ridge * direction) * system.free
        curvature = float(direction @ image)
        if not (system.exact or curvature > 0) or not np.isfinite(curvature):
            return
        length = 1.0 if system.exact else size / curvature
        residual = residual - length * image
        yield Iteration(length, direction, product, length * length * curvature / 2)
        preconditioned = system.precondition(residual)
        before, size = size, float(residual @ preconditioned)
        direction = preconditioned + (0.0 if system.exact else size / before) * direction
