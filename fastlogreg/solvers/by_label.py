"""L2 fits of several labels: an L-BFGS for each label, in shared passes.

The labels are independent problems, and one L-BFGS over them all would learn the curvature of only
one direction in each step. Here each has its own pairs and step length, and leaves the passes once
it has converged.

All share one preconditioner, the columns' covariance S. For Gaussian rows, a label's Hessian is its
mean curvature times S, except in the plane of its own score and intercept (Erdogdu, "Newton-Stein
method", 2015). The curvature in that plane is measured on a sample. The start is the ridge
regression's direction, which is the linear discriminant's, scaled on the same sample.

Arrays of parameters are (features + 1, labels), in a basis in which S and the ridge are diagonal.
"""

import numpy as np
from scipy.special import expit

from fastlogreg.kernels.jit import Array
from fastlogreg.losses import MultiLabel, Quadratic
from fastlogreg.objective import Objective
from fastlogreg.solvers import costs
from fastlogreg.solvers.prover import Prover
from fastlogreg.solvers.result import Goal, Result, Stop

NAME = "L-BFGS for each label"
_MAX_COVARIANCE_PASSES = 6  # its eigenvectors may cost this much, as it saves some twenty passes
_EIGEN_COST = 12  # times the cube of the columns
_COVARIANCE_ROWS = 40  # for each column: the error is then below that of the Gaussian model
_SAMPLE_ROWS = 4000  # enough for three moments of a label's curvature
_MIN_ROWS_PER_COLUMN = 5  # with fewer, labels are nearly separable and the model is poor
_SCALING_STEPS = 8  # of Newton's method in two parameters
_MAX_SCORE_STEP = 2.0  # standard deviations of a score, by which one such step may move it
_OVERSHOOT = 0.9  # a step that ends on this share of its first slope, reversed, is taken back
_MAX_PAIRS = 10
_MAX_STEPS = 50  # by then Newton's method is the quicker way on


def applies(objective: Objective) -> bool:
    source, penalty = objective.source, objective.penalty
    if not isinstance(objective.loss, MultiLabel) or source.rows() is None or objective.far:
        return False
    return penalty.smooth and bool(penalty.ridge.all()) and objective.fit_intercept


def pays(objective: Objective) -> bool:
    source = objective.source
    cheap = _EIGEN_COST * source.n_features**3 < _MAX_COVARIANCE_PASSES * objective.pass_cost
    tall = source.n_rows >= _MIN_ROWS_PER_COLUMN * source.n_features
    worthwhile = objective.pass_cost > costs.MILLISECOND
    return cheap and tall and worthwhile and source.density >= costs.MOSTLY_ZERO


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("jk,jk->k", left, right)


def _moments(objective: Objective) -> tuple[Array, Array]:
    """The mean and the covariance of the centred columns, from some of the rows."""
    source, width = objective.source, objective.source.n_features
    fraction = min(_COVARIANCE_ROWS * width / source.n_rows, 1.0)
    at = Quadratic(), np.zeros((width, 1)), np.zeros(1), objective.frame()
    gram = source.grams(*at, True, fraction, objective.survey.leverage)[0]
    mean = gram[-1, :-1] / gram[-1, -1]
    return mean, gram[:-1, :-1] / gram[-1, -1] - np.outer(mean, mean)


class _Labels:
    """F for any subset of the labels, in the diagonal coordinates."""

    def __init__(self, objective: Objective, mean: Array, covariance: Array) -> None:
        self._objective, self._rows = objective, objective.source.local()
        width, scale = mean.size, objective.penalty.ridge**-0.5
        variances, vectors = np.linalg.eigh(covariance * scale * scale[:, None])
        self.basis = np.eye(width + 1)
        self.basis[:-1, :-1] = scale[:, None] * vectors
        self.basis[-1, :-1] = -mean @ self.basis[:-1, :-1]
        self._variances = np.append(np.maximum(variances, 0.0), 1.0)[:, None]
        self._ridge = np.append(np.ones(width), 0.0)[:, None]
        self._sample = self._rows.sample(_SAMPLE_ROWS)
        self._weights, self.weight = self._sample.response.weights_of(), self._rows.weight

    def gradient(self, params: Array, labels: Array) -> tuple[Array, float]:
        """The gradient and the value of these labels' part of F, in one pass."""
        whole, rows = self._objective, self._rows
        part = Objective(
            rows.with_response(rows.response.of_labels(labels)), MultiLabel(labels.size),
            whole.penalty, True, (whole.centre, whole.typical),
        )  # fmt: skip
        part.far = whole.far
        point = part.evaluate((self.basis @ params).ravel())
        return self.basis.T @ point.gradient.reshape(params.shape), point.value

    def diagonal(self, curvature: Array) -> Array:
        """The Hessians of labels whose rows have these total curvatures, were those even."""
        return curvature * self._variances + self._ridge

    def _scores(self, params: Array) -> Array:
        """The sample's scores, without the intercepts, as (labels, rows)."""
        own = self.basis[:, :-1] @ params[:-1]
        scores = self._sample.scores(own[:-1], slice(0, self._sample.n_rows))
        return scores + (own[-1] - self._objective.centre @ own[:-1])[:, None]

    def _plane(self, scores: Array, fitted: Array) -> tuple[Array, Array, Array]:
        """Each label's total curvature, and the mean and sum of squares of its scores under it."""
        curvatures = (fitted * (1 - fitted) + 1e-12) * self._weights
        total = curvatures.sum(axis=1)
        mean = _dots(curvatures.T, scores.T) / total
        return total, mean, _dots(curvatures.T, (scores.T - mean) ** 2)

    def scaled(self, params: Array) -> Array:
        """The multiple of each label's coefficients, and the intercept, that suit the sample."""
        scores, lengths = self._scores(params), _dots(params[:-1], params[:-1])
        multiple, intercept = np.zeros(len(scores)), params[-1].copy()
        spread = np.sqrt(scores**2 @ self._weights / self.weight) + 1e-300
        for _ in range(_SCALING_STEPS):
            fitted = expit(multiple[:, None] * scores + intercept[:, None])
            residuals = (fitted - self._sample.response.labels.T) * self._weights
            total, mean, squares = self._plane(scores, fitted)
            shift = residuals.sum(axis=1) / total
            slope = _dots(residuals.T, scores.T - mean) + multiple * lengths
            move = slope / (squares + lengths + 1e-300)
            length = 1 / np.maximum((np.abs(move) * spread + np.abs(shift)) / _MAX_SCORE_STEP, 1)
            multiple -= length * move
            intercept -= length * (shift - mean * move)
        return np.vstack([multiple * params[:-1], intercept])

    def precondition(self, params: Array, gradient: Array) -> Array:
        """About the inverse Hessian at `params`, times `gradient`."""
        scores, coef = self._scores(params), params[:-1]
        total, mean, squares = self._plane(scores, expit(scores + params[-1][:, None]))
        diagonal = self.diagonal(total)[:-1]
        along = _dots(coef, gradient[:-1])
        measured = (along - mean * gradient[-1]) / (squares + _dots(coef, coef) + 1e-300)
        assumed = along / (_dots(coef, diagonal * coef) + 1e-300)
        moves = gradient[:-1] / diagonal + (measured - assumed) * coef
        return np.vstack([moves, gradient[-1] / total - mean * measured])


class _Descent:
    """The state of L-BFGS for the labels that are still `active`."""

    def __init__(self, labels: _Labels, params: Array) -> None:
        self._labels, self.params, self.active = labels, params, np.arange(params.shape[1])
        self._gradient, self.first_value = labels.gradient(params, self.active)
        self._lengths = np.ones(self.active.size)
        self._pairs: list[tuple[Array, Array]] = []

    def retire(self, allowed: float) -> None:
        """Leave out the labels whose duality gap, half the squared gradient, is this small."""
        going = _dots(self._gradient, self._gradient) / 2 > allowed
        self.active, self._gradient = self.active[going], self._gradient[:, going]
        self._lengths = self._lengths[going]
        self._pairs = [(move[:, going], change[:, going]) for move, change in self._pairs]

    def _direction(self, params: Array) -> Array:
        """The two loops of L-BFGS (Nocedal and Wright, 2006, algorithm 7.4), label by label."""
        vector, amounts = self._gradient.copy(), []
        inverses = [1 / np.maximum(_dots(*pair), 1e-290) for pair in self._pairs]
        for (move, change), inverse in zip(self._pairs[::-1], inverses[::-1], strict=True):
            amounts.append(inverse * _dots(move, vector))
            vector -= amounts[-1] * change
        vector = self._labels.precondition(params, vector)
        for (move, change), inverse in zip(self._pairs, inverses, strict=True):
            vector += (amounts.pop() - inverse * _dots(change, vector)) * move
        return -vector

    def step(self) -> None:
        params = self.params[:, self.active]
        move = self._lengths * self._direction(params)
        gradient, _ = self._labels.gradient(params + move, self.active)
        taken = _dots(gradient, move) < -_OVERSHOOT * _dots(self._gradient, move)
        self._pairs = [*self._pairs[1 - _MAX_PAIRS :], (move, gradient - self._gradient)]
        self.params[:, self.active] = np.where(taken, params + move, params)
        self._gradient = np.where(taken, gradient, self._gradient)
        self._lengths = np.where(taken, 1.0, self._lengths / 2)


def _discriminant(objective: Objective, labels: _Labels) -> Array:
    """A Newton step from the intercepts alone, where the curvature is even; and then scaled."""
    null = objective.evaluate(objective.null[0])
    params, gradient = np.reshape([null.params, null.gradient], (2, -1, objective.loss.n_scores))
    curvature = labels.weight * expit(params[-1]) * expit(-params[-1])
    return labels.scaled(params - labels.basis.T @ gradient / labels.diagonal(curvature))


@np.errstate(all="ignore")
def solve(objective: Objective, start: Array | None, goal: Goal) -> Result | None:
    """The optimum, or the point at which steps stopped paying. All of them are one iteration."""
    if not goal.max_iter:
        return None
    mean, covariance = _moments(objective)
    if not np.isfinite(covariance / objective.penalty.ridge).all():
        return None
    labels, n_labels = _Labels(objective, mean, covariance), objective.loss.n_scores
    if start is None:
        descent = _Descent(labels, _discriminant(objective, labels))
    else:
        descent = _Descent(labels, np.linalg.solve(labels.basis, start.reshape(-1, n_labels)))
    # F will yet fall, and with it the gap that is allowed.
    allowed = min(goal.allowed(descent.first_value), goal.allowed(descent.first_value / 2))
    for _ in range(_MAX_STEPS):
        descent.retire(allowed / n_labels)
        if not descent.active.size:
            break
        descent.step()
    point = objective.evaluate((labels.basis @ descent.params).ravel())
    if not point.value <= goal.null_value:
        return None
    history, allowed = [goal.null_value, point.value], goal.allowed(point.value)
    found = Prover(objective).certify(point, allowed, None)
    if goal.watch:
        goal.watch(NAME, point.value, found.gap)
    stop = Stop.CONVERGED if found.gap <= allowed else Stop.SLOW
    return Result(point.params, history, stop, found.gap)
