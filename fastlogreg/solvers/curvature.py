"""Hessians on a budget: which rows to form them from, and how to solve with them."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dpotrf, dtrtri

from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.lasso import LEAST_PIVOT
from fastlogreg.objective import Objective, Point
from fastlogreg.sources import Source

MAX_VALUES = 1500**2  # in a Hessian; with its Gram matrices and factor, that stays under 64 MB
_FEWEST_ROWS = 8  # a column, in a Gram matrix that is worth factoring
_FAIR_ROWS = 15  # a column, in each of the many Gram matrices of a softmax Hessian
_ENOUGH_ROWS = 1500  # a column: more would not save an iteration
_WEAK_PIVOT = 1e-11  # below this, rounding in the Gram matrix may hide real curvature
_STACKED = 60  # columns: blocks this small are quicker inverted than solved one by one
_LONGEST_MOVE = 100  # in score, for a column whose rows have lost all curvature


@dataclass(frozen=True)
class Plan:
    """How to form a Hessian on some columns, and its cost."""

    source: Source
    columns: Array
    coupled: bool  # False leaves out the curvature between softmax classes
    fraction: float
    cost: float
    exact: bool

    @property
    def n_rows(self) -> float:
        return self.fraction * self.source.n_rows

    def grams(self, objective: Objective, params: Array, basis: Array | None = None) -> Array:
        rarity = objective.survey.rarity if self.fraction < 1 else None
        frame, (coef, intercept) = objective.frame(self.columns, basis), objective.unpack(params)
        return self.source.grams(
            objective.loss, coef, intercept, frame, self.coupled, self.fraction, rarity
        )


def _costs(
    objective: Objective, source: Source, columns: Array, coupled: bool
) -> tuple[float, float, float]:
    """A Hessian's fixed cost, its cost a row, and the fewest rows that make it worth factoring."""
    loss, width = objective.loss, columns.size + 1
    joint = coupled and loss.couples_classes
    n_blocks, size = (1, width * loss.n_scores) if joint else (loss.n_scores, width)
    n_grams = loss.n_grams(coupled)
    if max(n_blocks * size**2, n_grams * (width + 16) ** 2 / 2) > MAX_VALUES:
        return np.inf, 1.0, 1.0
    scoring = objective.pass_cost * source.n_rows / objective.source.n_rows * 0.6
    fixed = scoring + n_grams * source.n_rows * 60 + n_blocks * size**2 * (size / 2 + 150)
    fewest = min(source.n_rows, _FEWEST_ROWS * width / (loss.n_scores / 2 if joint else 1))
    return fixed, n_grams * objective.frame(columns).row_cost, fewest


def fair_price(objective: Objective, source: Source) -> float:
    """The cost of a modest Hessian of all the parameters."""
    fixed, per_row, _ = _costs(objective, source, np.arange(source.n_features), True)
    return fixed + per_row * min(source.n_rows, _FAIR_ROWS * (source.n_features + 1))


def plan(
    objective: Objective,
    source: Source,
    columns: Array,
    allowance: float,
    coupled: bool = True,
    enough: float = np.inf,
) -> Plan | None:
    """The best Hessian from `source` that costs at most `allowance`, if any is worth having.

    It takes no more than `enough` rows a column.
    """
    fixed, per_row, fewest = _costs(objective, source, columns, coupled)
    rows = (allowance - fixed) / per_row
    if rows < fewest:
        return None
    rows = min(rows, (enough if source is objective.source else _ENOUGH_ROWS) * (columns.size + 1))
    fraction = 1.0 if rows > 0.7 * source.n_rows else rows / source.n_rows
    whole = coupled or not objective.loss.couples_classes
    exact = fraction == 1 and source is objective.source and whole
    return Plan(
        source, columns, coupled, fraction, fixed + fraction * source.n_rows * per_row, exact
    )


@dataclass(frozen=True)
class Curvature:
    """Gram matrices as formed at `params`, where the loss was `loss`."""

    plan: Plan
    params: Array
    loss: float
    grams: Array


def floors(objective: Objective, point: Point, columns: Array) -> Array:
    """The least curvature to assume for each parameter; infinite for one that must not move."""
    reach, at = objective.survey.moments.reach, objective.positions(columns)
    scale = np.where(objective.typical > 0, objective.typical, reach)
    least = np.abs(point.gradient[at]) * objective.per_param(scale, 1.0)[at] / _LONGEST_MOVE
    # A constant column's gradient is rounding error, which a weak penalty would magnify.
    least[(objective.per_param(reach, 1.0)[at] == 0) & (point.params[at] == 0)] = np.inf
    return least + 1e-290


def to_unit_diagonal(hessian: Array, least: Array | float) -> Array:
    """Scale in place, taking the diagonal to be at least `least`, and return the scales."""
    diagonal = hessian.reshape(-1)[:: len(hessian) + 1]
    scale = np.maximum(diagonal, least) ** -0.5
    hessian *= scale
    hessian *= scale[:, None]
    diagonal[:] = 1 + LEAST_PIVOT  # so that a singular Hessian still factors
    return scale


def factorise(hessian: Array, least: Array | float = 1e-290) -> tuple[Array, Array, float]:
    """Scale and factor, in place: the scales, the lower factor, and its least pivot."""
    hessian = np.ascontiguousarray(hessian)
    scale, diagonal = to_unit_diagonal(hessian, least), hessian.reshape(-1)[:: len(hessian) + 1]
    jitter = LEAST_PIVOT
    while True:
        factor, failed = dpotrf(hessian.T, lower=True, overwrite_a=True, clean=False)
        if not failed:
            return scale, factor, float(diagonal.min()) ** 2
        if jitter > 1:
            raise ValueError("The curvature overflowed. Rescale X or the weights.")
        below = np.tril(hessian, -1)  # LAPACK left this triangle alone
        np.add(below, below.T, out=hessian)
        jitter *= 30
        diagonal[:] = 1 + jitter


def solve(factored: tuple[Array, Array, float], vector: Array) -> Array:
    scale, factor, _ = factored
    halfway = dtrsv(factor, scale * vector, lower=1, overwrite_x=1)
    return scale * dtrsv(factor, halfway, lower=1, trans=1, overwrite_x=1)


class Factored:
    """A preconditioner: the factored Hessian, whole or a block a class."""

    def __init__(self, objective: Objective, point: Point, curvature: Curvature) -> None:
        self._objective, self._plan = objective, curvature.plan
        self._basis: Array | None = None
        self._blurred = np.empty((curvature.plan.columns.size, 0))
        loss, plan = objective.loss, curvature.plan
        self.whole = plan.coupled or not loss.couples_classes
        least = floors(objective, point, plan.columns)
        self._factor(curvature.params, curvature.grams, np.diag(objective.penalty.ridge), least)
        if min(pivot for *_, pivot in self._blocks) < _WEAK_PIVOT:
            self._change_basis(curvature, np.isinf(objective.coef(least).min(axis=1)))

    def _factor(self, params: Array, grams: Array, ridge: Array, least: Array) -> None:
        objective, n = self._objective, self._objective.loss.n_scores
        hessians, d = objective.hessians(params, grams, self._plan.coupled), len(ridge)
        if len(hessians) == n:
            hessians[:, :d, :d] += ridge
        else:
            # Shifting every class alike changes no probability. Steps are kept clear of such
            # shifts, so the penalty there is swapped for a term that keeps the matrix regular.
            square = hessians.reshape(-1, n, hessians.shape[1] // n, n)
            across = np.eye(n) - 1 / n
            for k in range(n):
                square[:d, k, :d] += ridge[:, :, None] * across[k]
            own = np.einsum("jkjl->jkl", square)
            diagonal = np.einsum("jkk->jk", own)
            own += diagonal[:, :, None] * (diagonal / (diagonal.sum(1)[:, None] + 1e-300))[:, None]
        floor = least.reshape(-1, len(hessians)).T
        self._blocks = [factorise(*pair) for pair in zip(hessians, floor, strict=True)]
        self._roots = None
        if len(hessians) > 1 and d < _STACKED:  # one call then serves all the classes
            self._roots = np.array(
                [np.tril(dtrtri(f, lower=True)[0]) * s for s, f, _ in self._blocks]
            )

    def _change_basis(self, curvature: Curvature, fixed: Array) -> None:
        """Form the Hessian again on whitened columns, which resolves near collinearity to 1e-11.

        Directions that are collinear even so get just enough curvature to damp rounding error.
        """
        objective, gram = self._objective, curvature.grams.mean(axis=0)
        ridge, weight = objective.penalty.ridge, gram[-1, -1] + 1e-300
        mean = gram[-1, :-1] / weight * objective.fit_intercept
        covariance = gram[:-1, :-1] - weight * np.outer(mean, mean)
        variance = np.maximum(np.diag(covariance), 1e-13 * np.diag(gram)[:-1])
        live = ~fixed & (variance + ridge > 1e-280)
        scale = live / np.sqrt(variance + ridge + ~live)
        correlation = (covariance + np.diag(ridge)) * scale * scale[:, None] + np.diag(~live)
        values, vectors = np.linalg.eigh(correlation)
        weak = np.flatnonzero(values < 100 * _WEAK_PIVOT)
        if not weak.size or (~live & ~fixed).any():
            return
        turn = scale[:, None] * vectors / np.sqrt(np.maximum(values, _WEAK_PIVOT))
        basis = np.eye(len(gram))
        basis[:-1, :-1], basis[-1, :-1] = turn, -mean @ turn
        grams = self._plan.grams(objective, curvature.params, basis)
        # Rounding leaves a trace of the strong directions in the weak ones: take it out.
        spin, strong = np.eye(len(gram)), np.flatnonzero(values >= 100 * _WEAK_PIVOT)
        overlaps = grams.mean(axis=0)[:-1, :-1] + (turn.T * ridge) @ turn
        spin[np.ix_(strong, weak)] = -overlaps[np.ix_(strong, weak)]
        found, among = np.linalg.eigh(spin[:, weak].T @ grams.mean(axis=0) @ spin[:, weak])
        spin[:, weak] = spin[:, weak] @ among
        self._basis, grams = basis @ spin, spin.T @ grams @ spin
        turn = self._basis[:-1, :-1]
        far, squares = weight * objective.centre**2, turn[:, weak] ** 2
        usual = np.where(objective.typical > 0, 100 * weight * objective.typical**2, np.inf)
        rounding = 1e-22 * np.minimum(variance, usual) + 1e-29 * (far + variance)  # outliers aside
        collinear = found < rounding @ squares + 1e-14 * found.max()
        damping = np.zeros(len(turn))
        # With more columns than rows, the penalty decides such directions and must not be masked.
        share = _WEAK_PIVOT if len(turn) < objective.source.n_rows or not ridge.all() else 1e-24
        damping[weak] = collinear * ((share * variance + 1e-21 * far) @ squares)
        penalty = (turn.T * ridge) @ turn + np.diag(damping)
        spread = np.maximum(np.diag(gram)[:-1] - gram[-1, :-1] ** 2 / weight, 1e-16 * variance)
        blurred = weak[collinear & (found > 1e-22 * spread @ squares)]
        stiffness = grams.mean(axis=0)[blurred, blurred] + ridge @ turn[:, blurred] ** 2
        self._blurred = turn[:, blurred] / np.sqrt(stiffness)
        self._factor(curvature.params, grams, penalty, np.full(objective.size, 1e-30))

    def forgone(self, gradient: Array) -> float:
        """What F might gain between columns so far from zero that their rounding hides how they
        differ. No step goes that way, as it may fit nothing but the rounding.
        """
        return float(np.square(self._blurred.T @ self._objective.coef(gradient)).sum()) / 2

    def solve(self, gradient: Array) -> Array:
        objective, basis = self._objective, self._basis
        if basis is not None:
            coef, slopes = objective.coef(gradient), gradient[objective.n_coef :]
            pull = slopes if slopes.size == coef.shape[1] else slopes.sum(keepdims=True)
            turned = basis[:-1, :-1].T @ coef + basis[-1, :-1, None] * pull
            gradient = np.concatenate([turned.ravel(), slopes])
        if len(self._blocks) == 1:
            step = solve(self._blocks[0], gradient)
        elif self._roots is not None:
            halfway = self._roots @ gradient.reshape(-1, len(self._blocks)).T[:, :, None].copy()
            step = (halfway.transpose(0, 2, 1) @ self._roots)[:, 0].T.ravel()
        else:
            parts = gradient.reshape(-1, len(self._blocks)).T
            step = np.array(list(map(solve, self._blocks, parts))).T.ravel()
        if basis is not None:
            coef = objective.coef(step)
            step[objective.n_coef :] += (basis[-1, :-1] @ coef)[: objective.size - objective.n_coef]
            coef[:] = basis[:-1, :-1] @ coef
        if objective.loss.couples_classes:
            by_class = step.reshape(-1, objective.loss.n_scores)
            by_class -= by_class.mean(axis=1, keepdims=True)
        return step
