"""Choosing the rows and columns of the Newton step that gives the certificate its dual point.

A whole Hessian, however stale, preconditions the step on every active column, and a sample's rows
are enough to take it. Otherwise a Hessian is formed for the columns that add most to the bound.
"""

import math
from dataclasses import replace

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers import costs
from fastlogreg.solvers.certificate import Certificate, certify, intercept_system
from fastlogreg.solvers.hessian import Hessian, plan, varying
from fastlogreg.solvers.model import Model, factor, newton_system
from fastlogreg.sources import Source

_SPENT_SHARE = 1 / 3  # of what a fit has cost so far may go on one Hessian for its proof
_MAX_PROVED_LASSO = 1000  # active parameters: with more, a pure L1 fit is proved only if cheap
_MAX_ITERATIONS = 20  # of conjugate gradients, on a Hessian that is new


def column_terms(objective: Objective, point: Point) -> Array:
    """Each column's part of the bound if it is not corrected: infinite if it has no ridge."""
    penalty, params, ridge = objective.flat_penalty, point.params, objective.penalty.ridge
    squares = objective.coef(penalty.subgradient(params, point.gradient) ** 2)
    terms = (squares[:, 0] if squares.shape[1] == 1 else squares.sum(axis=1)) / (2 * ridge + 1e-300)
    if not ridge.all():
        terms[objective.by_column(penalty.active(params, point.gradient)) & (ridge == 0)] = np.inf
    return terms


def _worst(terms: Array, most: int, allowed: float) -> tuple[Array, Array]:
    """Up to `most` columns that are worth correcting, the worst first; and for each count of them
    from 0, the sum of the terms that would be left.
    """
    total = terms.sum()
    if not most or total <= allowed / 2:
        return np.arange(0), np.array([total])
    order = np.argpartition(terms, -most)[-most:]
    order = order[np.argsort(-terms[order])]
    left = np.delete(terms, order).sum() + np.append(np.cumsum(terms[order][::-1])[::-1], 0.0)
    if not left[-1] < total / 10:  # further steps of the fit would gain as much for less
        return order[:0], left[:1]
    count = int(np.argmax(left <= max(allowed / 2, 1.5 * left[-1])))
    return order[:count], left[: count + 1]


class Prover:
    """Seeks certificates for one fit. It starts with cheap means, and keeps any that it needed."""

    def __init__(self, objective: Objective, all_rows: bool = False) -> None:
        self._objective, self._all_rows, self.n_failures = objective, all_rows, 0

    def rows(self, model: Model | None) -> Source:
        """The rows whose probabilities the step moves."""
        source = self._objective.source
        if self._all_rows:
            return source
        if model is None and self._objective.pass_cost > costs.MILLISECOND / 4:
            # The step is then mostly for the intercepts
            return source.sample(source.n_rows // 8 + 100)
        return (model and model.whole and self._objective.survey.sample) or source

    def _budget(self, spent: float) -> float:
        return max(_SPENT_SHARE * spent, 2 * self._objective.pass_cost) + costs.MILLISECOND

    def is_too_costly(self, point: Point, model: Model, spent: float) -> bool:
        """Whether this is a nonsmooth fit with no ridge whose proof would add half to its time."""
        objective = self._objective
        if model.whole or objective.penalty.smooth or objective.penalty.ridge.any():
            return False
        if np.count_nonzero(point.params) <= _MAX_PROVED_LASSO or objective.penalty.free.any():
            return False
        used = np.flatnonzero(objective.by_column(point.params != 0))
        return (
            costs.hessian(objective, objective.source, used, True).total(objective.source)
            > spent / 2
        )

    def certify_loosely(self, point: Point, wanted: float, model: Model) -> Certificate:
        """The bound from a step in the intercepts alone. Under pure L1 it is honest, but loose."""
        objective = self._objective
        rows = objective.source if self._all_rows else self.rows(None)
        system = model.system(point, rows, np.arange(objective.size) >= objective.n_coef)
        return certify(objective, point, system, wanted, _MAX_ITERATIONS)

    def _hessian(self, point: Point, rows: Source, columns: Array, budget: float) -> Hessian | None:
        objective = self._objective
        if not objective.penalty.ridge.all():
            columns = varying(objective, point, columns)
        chosen = plan(objective, rows, np.sort(columns), budget)
        return replace(chosen, floored=False).at(objective, point) if chosen else None

    def _on_worst_columns(
        self, point: Point, terms: Array, rows: Source, allowed: float, budget: float,
        regardless: bool,
    ) -> tuple[Hessian | None, float]:  # fmt: skip
        """A Hessian of as many columns as are needed and affordable, and what the others add.

        It is None if the columns with no ridge cost too much; or, unless `regardless`, if the
        others would add too much.
        """
        objective, required = self._objective, np.flatnonzero(terms == np.inf)
        if required.size and np.count_nonzero(point.params) <= _MAX_PROVED_LASSO:
            budget = max(budget, costs.hessian(objective, rows, required, True).total(rows))
        most = max(
            required.size, min(int(budget ** (1 / 3)), max(terms.size // 8, min(terms.size, 60)))
        )
        order, left = _worst(terms, most, allowed)
        count = order.size
        while regardless or left[count] <= allowed:
            hessian = self._hessian(point, rows, order[:count], budget)
            if hessian or count == required.size:
                return hessian, left[count]
            count = max(count * 2 // 3, required.size)
        return None, left[count]

    def _on_model(
        self, point: Point, allowed: float, model: Model, rows: Source, thorough: bool
    ) -> Certificate:
        """The step on all the columns of a whole Hessian: the model's, or a new one."""
        assert model.hessian is not None
        objective, columns = self._objective, model.hessian.plan.columns
        if not objective.penalty.smooth:
            active = objective.flat_penalty.active(point.params, point.gradient)
            columns = np.flatnonzero(objective.by_column(active))
        price = costs.hessian(objective, rows, columns, True).total(rows)
        n_products = price / costs.hessian_product(objective, rows)
        # The model's own Hessian takes one iteration if it is of just these rows, or else one for
        # each thirtyfold fall in the penalty's part of the bound.
        own = model.hessian.plan
        found = Certificate(point.value, math.inf)
        excess = min(column_terms(objective, point).sum() / allowed, 1e9) + 1
        needed = 1 if own.rows is rows and own.fraction == 1 else math.log(excess, 30)
        if needed < 1 + n_products:
            most = 3 + int(min(n_products, 5 * _MAX_ITERATIONS))
            found = certify(objective, point, model.system(point, rows), allowed, most, thorough)
            if found.gap <= allowed or not (found.unfinished or thorough):
                return found
        if (hessian := self._hessian(point, rows, columns, price)) is None:
            return found
        again = self._on_hessian(point, allowed, hessian, thorough)
        return again if again.gap <= found.gap else found

    def _on_hessian(
        self, point: Point, allowed: float, hessian: Hessian, thorough: bool
    ) -> Certificate:
        objective = self._objective
        preconditioner = factor(objective, point, hessian, whiten=self.n_failures > 0 or thorough)
        system = newton_system(objective, point, hessian, preconditioner, hessian.plan.rows)
        return certify(objective, point, system, allowed, _MAX_ITERATIONS, thorough)

    def _attempt(
        self, point: Point, allowed: float, model: Model | None, budget: float, thorough: bool
    ) -> Certificate:
        objective, rows = self._objective, self.rows(model)
        if model is not None and model.whole:
            return self._on_model(point, allowed, model, rows, thorough)
        regardless = thorough or model is None
        terms = column_terms(objective, point)
        if objective.loss.n_intercepts == 1 and terms.sum() <= allowed:
            system = intercept_system(objective, point, rows)
            return certify(objective, point, system, allowed, 2, thorough)
        hessian, left = self._on_worst_columns(point, terms, rows, allowed, budget, regardless)
        if hessian is not None:
            return self._on_hessian(point, allowed, hessian, thorough)
        if model is None or not (left <= allowed or thorough):
            return Certificate(point.value, left)
        free = objective.flat_penalty.active(point.params, point.gradient)
        system = model.system(point, rows, free & (objective.flat_penalty.ridge == 0))
        most = _MAX_ITERATIONS + int(3 * budget / costs.hessian_product(objective, rows))
        return certify(objective, point, system, allowed, most, thorough)

    def certify(
        self, point: Point, allowed: float, model: Model | None, spent: float = 0.0,
        thorough: bool = False,
    ) -> Certificate:  # fmt: skip
        """Seek a bound within `allowed`; or, if `thorough`, the best that is within reach."""
        self._all_rows |= thorough or self.n_failures >= 2
        found = self._attempt(point, allowed, model, self._budget(spent), thorough)
        self.n_failures += 1 if found.dual and found.gap > allowed else 0
        return found
