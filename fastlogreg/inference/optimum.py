"""The exact optimum of an unpenalised fit, and the inverse of the information there."""

from typing import NamedTuple

import numpy as np

from fastlogreg.coordinates import Coordinates, Grams
from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point
from fastlogreg.separation.search import find
from fastlogreg.solvers.line_search import Step, line_search
from fastlogreg.solvers.result import DEFAULT_TOL, Goal, Result, Stop

_EXACT = 1e-21  # of the null loss: a gap that leaves about ten digits
_SETTLED = 1e-16  # of it: a step that gains less changes the curvature by under a part in 1e8
_SAFETY_FACTOR = 10  # a fit is of other data if it is this many times further off than it promised
_SHORT = 1e-6  # of the null loss: with no optimum, no promise says how far short a fit stops
_CERTAINTY = 40.0  # separated margins are raised by this, which leaves them certain in float64
_FLAT = 1e-11  # of the rows' weight: less curvature is rounding, in a separated direction
_CHORD_STEPS, _HESSIANS = 8, 40  # guards: three steps and two Hessians are usual


class NotAnOptimum(ValueError):
    """The gradient of the fit is not near zero on these rows."""


class Optimum(NamedTuple):
    """`root` @ `root`.T is the inverse information, in the coordinates of `basis`."""

    params: Array
    loss: float
    basis: Coordinates
    root: Array
    unbounded: Array  # directions that separation leaves without curvature, as columns
    separated: Array  # the columns that a separation warning would name


def allowed_gap(value: float, null_value: float, tol: float) -> float:
    """How far above the optimum a fit at `tol` can be, if it was fitted to these rows."""
    promised = Goal(max(tol, DEFAULT_TOL), 0, null_value).allowed(value)
    return _SAFETY_FACTOR * max(promised, 1e-11 * null_value)


def inverse_root(hessian: Array, flat: float | None = None) -> tuple[Array, Array]:
    """A root of the inverse, and the directions left out for curvature of `flat` or less."""
    scale = np.ones(len(hessian)) if flat else 1 / np.sqrt(np.diag(hessian) + 1e-300)
    values, vectors = np.linalg.eigh(hessian * scale * scale[:, None])
    vectors, curved = vectors * scale[:, None], values > (flat or 1e-14)
    lost = vectors[:, ~curved]
    return vectors[:, curved] / np.sqrt(values[curved]), np.linalg.qr(lost)[0]


def _curvature(objective: Objective, params: Array) -> Grams:
    return lambda frame: objective.source.grams(objective.loss, *objective.unpack(params), frame)


def _chord(objective: Objective, point: Point, root: Array, least: float) -> tuple[Point, float]:
    """Newton steps on one Hessian while they converge fast, and the first one's expected gain."""
    gains = [np.inf]
    for _ in range(_CHORD_STEPS):
        whitened = point.gradient @ root
        gains.append(float(whitened @ whitened) / 2)
        if not least < gains[-1] < gains[-2] / 10:
            break
        step = Step(-root @ whitened, -2 * gains[-1], gains[-1], newton=True)
        point = line_search(objective, point, step) or point
    return point, gains[1]


def polish(objective: Objective, params: Array, null_value: float, tol: float) -> Optimum:
    """Carry a fit to the optimum or, under separation, to the limit that its other terms have."""
    point = fitted = objective.evaluate(params)
    slack = allowed_gap(point.value, null_value, tol)
    lowest = fitted.value - slack - _SAFETY_FACTOR * objective.noise(fitted)
    if not lowest <= null_value:
        raise NotAnOptimum
    found = find(objective, Result(params, [point.value], Stop.CONVERGED))
    if found:
        lowest -= _SHORT * null_value
        point = objective.evaluate(params + _CERTAINTY * found.step)
    basis = Coordinates(objective, None, None if found else _curvature(objective, params))
    before, flat = np.inf, _FLAT * basis.weight if found else None
    for count in range(_HESSIANS):
        grams = basis.grams(_curvature(objective, point.params), not (count or found))
        root, unbounded = inverse_root(basis.hessian(point.params, grams), flat)
        point, gain = _chord(objective, point, basis.matrix @ root, _EXACT * null_value)
        if point.value < lowest:
            raise NotAnOptimum
        if gain <= _SETTLED * null_value or before / 2 < gain <= objective.noise(point):
            separated = found.columns if found else np.arange(0)
            return Optimum(point.params, point.loss, basis, root, unbounded, separated)
        before = gain
    raise ValueError(
        "Rounding error hides the exact optimum. Centre the columns, drop nearly collinear ones, "
        "or use a penalty."
    )
