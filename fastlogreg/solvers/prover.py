"""Choosing the rows and columns of the Newton step that gives the certificate its dual point.

A whole Hessian, however stale, preconditions the step on every active column, and a sample's rows
are enough to take it. Otherwise a Hessian is formed for the columns that add most to the bound.
"""

import math

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective, Point
from fastlogreg.solvers import costs
from fastlogreg.solvers.certificate import Certificate, certify
from fastlogreg.solvers.hessian import Hessian, plan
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
    count = int(np.argmax(left <= max(allowed / 2, 1.5 * left[-1])))
    return order[:count], left[: count + 1]


class Prover:
    """Seeks certificates for one fit. It starts with cheap means, and keeps any that it needed."""

    def __init__(self, objective: Objective, all_rows: bool = False) -> None:
        self._objective, self._all_rows, self._n_failures = objective, all_rows, 0
        self.too_dear = False  # whether this is a pure L1 fit with too many parameters to prove

    def rows(self, model: Model | None) -> Source:
        """The rows whose probabilities the step moves."""
        source, survey = self._objective.source, self._objective.survey
        if self._all_rows:
            return source
        if model is None:  # the step is then mostly for the intercepts
            return source.sample(source.n_rows // 8 + 100)
        if model.whole and model.rows is source and not survey.leverage:
            return survey.sample or source
        return model.rows if model.whole else source

    def _hessian(self, point: Point, rows: Source, columns: Array, budget: float) -> Hessian | None:
        objective = self._objective
        chosen = plan(objective, rows, np.sort(columns), budget)
        return chosen.at(objective, point) if chosen else None

    def _on_worst_columns(
        self, point: Point, rows: Source, allowed: float, budget: float, regardless: bool
    ) -> tuple[Hessian | None, float]:
        """A Hessian of as many columns as are needed and affordable, and what the others add.

        It is None if the columns with no ridge cost too much; or, unless `regardless`, if the
        others would add too much.
        """
        objective, terms = self._objective, column_terms(self._objective, point)
        required = np.flatnonzero(terms == np.inf)
        if required.size and not objective.penalty.smooth:
            cost = costs.hessian(objective, rows, required, coupled=True).total(rows)
            large = int(np.count_nonzero(point.params)) > _MAX_PROVED_LASSO
            self.too_dear = large and cost > 1.5 * budget and not objective.penalty.ridge.any()
            budget = budget if large else max(budget, cost)
        most = min(terms.size, max(required.size, int(budget ** (1 / 3))))
        order, left = _worst(terms, most, allowed)
        count = order.size
        while regardless or left[count] <= allowed:
            hessian = self._hessian(point, rows, order[:count], budget)
            if hessian or count == required.size:
                return hessian, left[count]
            count = max(count * 2 // 3, required.size)
        return None, left[count]

    def _attempt(
        self, point: Point, allowed: float, model: Model | None, budget: float, thorough: bool
    ) -> Certificate:
        objective, rows = self._objective, self.rows(model)
        product_cost = 1.5 * objective.pass_cost * rows.n_rows / objective.source.n_rows
        found = Certificate(point.value, math.inf)
        if model is not None and model.whole:
            assert model.hessian is not None
            # Iterate until that has cost as much as a new Hessian would.
            price = costs.hessian(objective, rows, model.hessian.plan.columns, True).total(rows)
            most = 2 + int(min(price / product_cost, 5 * _MAX_ITERATIONS))
            found = certify(objective, point, model.system(point, rows), allowed, most, thorough)
            if found.gap <= allowed or not (found.unfinished or thorough):
                return found
            budget = max(budget, price)
        regardless = thorough or model is None
        hessian, left = self._on_worst_columns(point, rows, allowed, budget, regardless)
        if hessian is not None:
            preconditioner = factor(objective, point, hessian, whiten=True)
            system = newton_system(objective, point, hessian, preconditioner, rows)
            most = _MAX_ITERATIONS
        elif model is not None and (left <= allowed or thorough):
            free = objective.flat_penalty.active(point.params, point.gradient)
            free &= objective.flat_penalty.ridge == 0
            most = _MAX_ITERATIONS + int(3 * budget / product_cost)
            if self.too_dear:  # the intercepts alone give a loose bound, but an honest one
                free[: objective.n_coef] &= objective.flat_penalty.free[: objective.n_coef]
                most, thorough = 2 * int(np.count_nonzero(free) ** 0.5) + 1, True
            system = model.system(point, rows, free)
        else:
            return found._replace(attainable=min(left, found.attainable))
        again = certify(objective, point, system, allowed, most, thorough)
        return again if again.gap <= found.gap else found

    def certify(
        self, point: Point, allowed: float, model: Model | None, spent: float = 0.0,
        thorough: bool = False,
    ) -> Certificate:  # fmt: skip
        """Seek a bound within `allowed`; or, if `thorough`, the best that is within reach."""
        self._all_rows |= thorough or self._n_failures >= 2
        budget = max(_SPENT_SHARE * spent, 2 * self._objective.pass_cost) + costs.MILLISECOND
        found = self._attempt(point, allowed, model, budget, thorough)
        self._n_failures += 0 if found.gap <= allowed else 1
        return found
