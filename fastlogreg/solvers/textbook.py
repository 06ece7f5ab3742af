"""The textbook methods, on the columns as they are, from zero or from a warm start.

None of them can tell how far it is from the optimum. So once one slows down, `"auto"` finds the
least F, and that decides when to stop and whether to warn. The coefficients are the method's own.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize

from fastlogreg.kernels.jit import Array
from fastlogreg.limits import require_memory
from fastlogreg.losses import Loss, Ordinal, Quadratic
from fastlogreg.objective import Objective
from fastlogreg.solvers.auto import minimise, null_model
from fastlogreg.solvers.result import DEFAULT_TOL, Goal, Result, Stop, Watch
from fastlogreg.sources.trainer import ClassTrainer

_SGD_GAP = 5e-4  # of F: noisy steps get no closer in reasonable time
_CHEAP_PASS = 3e6  # with passes this cheap, go on to rounding error
_BATCH_ROWS = 32  # at least; a large data set takes _BATCHES larger ones
_BATCHES = 200
_CHECK_EVERY = 50  # steps of the one-vs-rest trainer


class _Run:
    """One fit by a textbook method: its plain objective, its record, and the test for stopping."""

    def __init__(self, name: str, objective: Objective, goal: Goal, start: Array | None) -> None:
        self.name, self._centred, self.goal = name, objective, goal
        self._lower: float | None = None
        self.plain = objective.uncentred()
        self.warm = start is not None
        params = np.zeros(objective.size) if start is None else start
        if start is None and objective.loss.n_intercepts != objective.loss.n_scores:
            params = objective.null[0]  # ordinal thresholds must start in order
        self.start = self.plain.evaluate(self.plain.pack(*objective.unpack(params)))
        self.history, self.notes = [self.start.value], dict[str, object]()

    def centred(self, params: Array) -> Array:
        return self._centred.pack(*self.plain.unpack(params))

    def gap(self) -> float:
        """How far F is above the least that "auto" finds."""
        if self._lower is None:
            best = minimise(self._centred, DEFAULT_TOL / 100, 10_000)
            self._least, self._lower = best.history[-1], max(best.history[-1] - best.gap, 0.0)
        return max(self.history[-1] - self._least, 0.0)

    def finished(self, *values: float) -> bool:
        """Record some iterations, and say whether to stop."""
        self.history += values
        goal, value = self.goal, self.history[-1]
        if goal.watch:
            goal.watch(self.name, value, value - (self._lower or 0.0))
        aim = goal.allowed(value)
        cheap = self.plain.pass_cost < _CHEAP_PASS
        if cheap and goal.tol <= DEFAULT_TOL and not goal.inexact:
            aim = 1e-13 * value
        slow = self.history[-2] - value <= 10 * aim
        return len(self.history) > goal.max_iter or (slow and self.gap() <= aim)

    def result(self, params: Array) -> Result:
        value = self.history[-1]
        stop = Stop.CONVERGED if self.gap() <= self.goal.allowed(value) else Stop.SLOW
        gap = max(value - (self._lower or 0.0), 0.0) + self.plain.noise(
            self.start._replace(params=params)
        )
        return Result(self.centred(params), self.history, stop, gap, notes=self.notes)


def safe_rate(objective: Objective) -> float:
    """The inverse of the greatest curvature that F per row can have: descent cannot diverge."""
    source, loss = objective.source, objective.loss
    vector = np.random.default_rng(0).uniform(0.5, 1.5, source.n_features + 1)
    for _ in range(12):  # the power method
        vector[-1] *= objective.fit_intercept
        vector /= np.linalg.norm(vector) + 1e-300
        _, coef, slope = source.evaluate(Quadratic(), vector[:-1, None].copy(), vector[-1:].copy())
        vector = np.append(coef, slope * objective.fit_intercept)
    steepest = float(np.linalg.norm(vector)) * (0.25 if type(loss) is Loss else 0.5)
    if isinstance(loss, Ordinal):
        between = loss.rowless(loss.null(source.totals)[0], source.totals)[2]
        steepest += 2 * np.abs(between).sum(axis=1).max()
    return float(source.weight / (steepest + objective.penalty.ridge.max() + 1e-300))


def _rate(run: _Run, learning_rate: float | str) -> float:
    rate = safe_rate(run.plain) if isinstance(learning_rate, str) else float(learning_rate)
    run.notes["learning_rate_"] = rate
    return rate


def _check_descent(run: _Run, rate: float) -> None:
    if not run.history[-1] <= run.history[0] * (1 + 1e-9):
        total = run.plain.source.weight
        raise ValueError(
            f"Gradient descent diverges at `learning_rate={rate:g}`: the cost rose from "
            f"{run.history[0] / total:.4g} to {run.history[-1] / total:.4g}. Lower the rate (the "
            f"default here is {safe_rate(run.plain):.3g}), or standardise the columns."
        )


def _gradient_descent(run: _Run, learning_rate: float | str, seed: Any) -> Array:
    objective, rate, point = run.plain, _rate(run, learning_rate), run.start
    source, loss, total = objective.source.local(), objective.loss, objective.source.weight
    norms, done = [float(np.linalg.norm(point.gradient))], not run.goal.max_iter
    hard_labels = source.response.labels.ndim == 1
    if type(loss) is Loss and loss.n_scores > 1 and hard_labels and not (run.warm or done):
        ridge = objective.penalty.ridge
        trainer = ClassTrainer(source, loss.n_scores, rate / total, ridge, objective.fit_intercept)
        while not done:
            record = trainer.advance(min(_CHECK_EVERY, run.goal.max_iter + 1 - len(run.history)))
            point = objective.evaluate(objective.pack(*trainer.weights()))
            norms += [*np.sqrt(record[1:, 1]), float(np.linalg.norm(point.gradient))]
            done = run.finished(*record[1:, 0], point.value)
            _check_descent(run, rate)
    while not done:
        point = objective.evaluate(point.params - rate / total * point.gradient)
        norms.append(float(np.linalg.norm(point.gradient)))
        done = run.finished(point.value)
        if done or len(norms) % _CHECK_EVERY == 1 or not np.isfinite(point.value):
            _check_descent(run, rate)
    run.notes["gradient_norms_"] = np.array(norms) / total
    return point.params


def sgd_epoch(
    objective: Objective, params: Array, rate: float, total: float, random: np.random.RandomState
) -> Array:
    """One pass in shuffled mini-batches, on F per row for data whose weight in all is `total`."""
    source = objective.source.local()
    n_batches = min(max(source.n_rows // _BATCH_ROWS, 1), _BATCHES)
    ridge = objective.penalty.ridge * (source.weight / total / n_batches)
    penalty = objective.penalty.with_strengths(ridge, objective.penalty.l1)
    origin, step = (objective.centre, objective.typical), rate * n_batches / source.weight
    for rows in np.array_split(random.permutation(source.n_rows), n_batches):
        batch = Objective(
            source.take(rows), objective.loss, penalty, objective.fit_intercept, origin
        )
        params = params - step * batch.evaluate(params).gradient
    source.tally.passes += 1
    return params


def _stochastic(run: _Run, learning_rate: float | str, seed: Any) -> Array:
    objective, point = run.plain, run.start
    rate = highest = _rate(run, learning_rate)
    done = not run.goal.max_iter
    while not done:
        params = sgd_epoch(objective, point.params, rate, objective.source.weight, seed)
        after = objective.evaluate(params)
        # An epoch that does not help is undone and halves the rate; one that does raises it.
        point, rate = (
            (after, min(1.1 * rate, highest)) if after.value < point.value else (point, rate / 2)
        )
        done = run.finished(point.value) or rate < 1e-12 * highest
    return point.params


def _scipy(method: str) -> Callable[[_Run, float | str, Any], Array]:
    def solve(run: _Run, learning_rate: float | str, seed: Any) -> Array:
        objective, total = run.plain, run.plain.source.weight
        if method != "CG":
            job = f"A {objective.size:,} x {objective.size:,} Hessian"
            require_memory(48 * objective.size**2, job, "Use `solver='auto'`.")

        def value_and_gradient(params: Array) -> tuple[float, Array]:
            point = objective.evaluate(params.copy())
            return point.value / total, point.gradient / total

        def hessian(params: Array) -> Array:
            return (objective.hessian(params) + np.diag(objective.flat_penalty.ridge)) / total

        def record(intermediate_result: Any) -> None:
            if run.finished(intermediate_result.fun * total):
                raise StopIteration

        if not (run.goal.max_iter and run.start.gradient.any()):
            return run.start.params
        found = scipy.optimize.minimize(
            value_and_gradient, run.start.params, method=method, jac=True, callback=record,
            hess=hessian if method == "trust-exact" else None,
            options={"gtol": 1e-13, "maxiter": run.goal.max_iter},
        )  # fmt: skip
        run.history[-1] = found.fun * total
        return found.x

    return solve


METHODS = {
    "gd": _gradient_descent,
    "sgd": _stochastic,
    "cg": _scipy("CG"),
    "bfgs": _scipy("BFGS"),
    "newton": _scipy("trust-exact"),
}


def run_method(
    name: str,
    objective: Objective,
    tol: float,
    max_iter: int,
    start: Array | None,
    learning_rate: float | str,
    random: np.random.RandomState,
    watch: Watch | None,
) -> Result:
    """Minimise by one of METHODS."""
    if not objective.penalty.smooth or objective.source.rows() is None:
        raise ValueError(
            f"`solver='{name}'` takes an L2 penalty or none, with no bounds, on data in memory. "
            "Use `solver='auto'`."
        )
    inexact = _SGD_GAP * min(tol / DEFAULT_TOL, 100) if name == "sgd" else 0.0
    run = _Run(
        name, objective, Goal(tol, max_iter, null_model(objective)[1], inexact, watch), start
    )
    with np.errstate(all="ignore"):
        return run.result(METHODS[name](run, learning_rate, random))
