"""A tight solve and a test for separation that share nothing with the package but the reference.

Newton's method from zero, with a log barrier for L1. At every step, QR whitens the columns or, if
they outnumber the rows, reduces them to the span of the rows.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

from fastlogreg import reference


@dataclass
class Problem:
    """Parameters are (features, scores) coefficients, and intercepts (ordinal: -thresholds)."""

    X: np.ndarray
    y: np.ndarray
    kind: str = "binary"
    C: float = 1.0
    l1_ratio: float = 0.0
    weights: np.ndarray | float = 1.0
    factors: np.ndarray | float = 1.0
    offset: np.ndarray | float = 0.0
    fit_intercept: bool = True

    def __post_init__(self):
        n, d = self.X.shape
        weights = np.broadcast_to(self.weights, n)
        used = weights > 0
        self.offset = np.broadcast_to(self.offset, n)[used, None]
        self.X, self.weights = np.asarray(self.X, float)[used], weights[used]
        self.y = np.unique(self.y[used], return_inverse=True)[1]
        self.n_classes = self.y.max() + 1
        if self.n_classes == 2 and self.kind != "ordinal":
            self.kind = "binary"
        self.n_scores = self.n_classes if self.kind in ("softmax", "ovr") else 1
        self.n_cuts = self.n_classes - 1 if self.kind == "ordinal" else self.n_scores
        self.factors = np.broadcast_to(self.factors, d).astype(float)
        self.centre = np.median(self.X, axis=0) * self.fit_intercept
        self.Z = self.X - self.centre

    def losses(self, scores, intercept):
        """Each row's loss, and its derivatives in the scores and in the intercepts."""
        scores = scores + self.offset
        if self.kind == "ordinal":
            losses, by_score, by_cut = reference.ordinal_loss(scores[:, 0], self.y, -intercept)
            return losses, by_score[:, None], -by_cut
        if self.kind == "binary":
            losses, slopes = reference.binary_loss(scores[:, 0] + intercept, self.y)
            return losses, slopes[:, None], slopes[:, None]
        loss = reference.softmax_loss if self.kind == "softmax" else reference.ovr_loss
        losses, slopes = loss(scores + intercept, self.y)
        return losses, slopes, slopes

    def centred(self, coef, intercept):
        """The intercepts for Z. Softmax ignores their mean, which would only cost digits."""
        intercept = intercept + self.centre.astype(np.longdouble) @ coef.astype(np.longdouble)
        return (intercept - intercept.mean() * (self.kind == "softmax")).astype(float)

    def value(self, coef, intercept):
        """F, for parameters in the columns' own units."""
        cancels = (np.abs(self.Z[:99]) @ np.abs(coef)).max(initial=0) > 300
        scores = self.Z @ coef.astype(np.longdouble if cancels else float)
        losses = self.losses(scores.astype(float), self.centred(coef, intercept))[0]
        penalty = reference.penalty(coef, self.C, self.l1_ratio, self.factors[:, None])
        return math.fsum(self.weights * losses) + penalty  # a dot product drifts by 1e-12

    def parameters(self, model):
        """Those of the classes that have weight."""
        if self.kind == "ordinal":
            cuts = model.thresholds_[np.isfinite(model.thresholds_)]
            return model.coef_[:, None], -(np.unique(cuts) if cuts.size > self.n_cuts else cuts)
        kept = np.isfinite(model.intercept_)
        coef, intercept = model.coef_[kept].T, model.intercept_[kept]
        if self.kind == "binary" and intercept.size == 2:
            half = 2 if model.multi_class_ == "ovr" else 1
            return np.diff(coef) / half, np.diff(intercept) / half
        return coef, intercept

    def value_of(self, model):
        return self.value(*self.parameters(model))

    @cached_property
    def null(self):
        if not self.offset.any():  # one row a class says it all
            classes, totals = np.arange(self.n_classes), np.bincount(self.y, self.weights)
            options = {"weights": totals, "fit_intercept": self.fit_intercept}
            return minimum(Problem(np.empty((classes.size, 0)), classes, self.kind, **options))
        bare = Problem(
            self.X[:, :0], self.y, self.kind, weights=self.weights, offset=self.offset[:, 0],
            fit_intercept=self.fit_intercept,
        )  # fmt: skip
        return minimum(bare)

    def allowed(self, least):
        """The accuracy promise."""
        return max(min(1e-6 * least, 0.005, 1e-4 * (self.null - least)), 1e-12 * least)


def _hessian(problem, A, scores, intercept):
    """The loss's Hessian in the coefficients of the columns A[k], then the intercepts."""
    w, K, (n, d) = problem.weights, problem.n_scores, A[0].shape
    scores = scores + problem.offset

    def variance(z):
        return reference.sigmoid(z) * reference.sigmoid(-z)

    if problem.kind == "ordinal":
        cuts, hessian = np.eye(problem.n_cuts), 0
        for k in range(problem.n_cuts):
            near = (problem.y == k) | (problem.y == k + 1)
            rows = np.hstack([A[0][near], np.tile(cuts[k], (near.sum(), 1))])
            hessian += (rows.T * (w[near] * variance(scores[near, 0] + intercept[k]))) @ rows
            if k:
                gap, between = intercept[k - 1] - intercept[k], cuts[k - 1] - cuts[k]
                bend = w[problem.y == k].sum() * np.exp(-gap) / np.expm1(-gap) ** 2
                hessian[d:, d:] += bend * np.outer(between, between)
        return hessian
    A, scores = [np.column_stack([each, np.ones(n)]) for each in A], scores + intercept
    hessian = np.zeros((d + 1, K, d + 1, K))
    if problem.kind == "softmax":
        p = np.exp(scores - np.logaddexp.reduce(scores, axis=1)[:, None])
        both = (np.stack(A, axis=2) * (p * np.sqrt(w)[:, None])[:, None]).reshape(n, -1)
        hessian -= (both.T @ both).reshape(hessian.shape)
        own = p * (p @ (1 - np.eye(K)))
    else:
        own = variance(scores)
    for k in range(K):
        hessian[:, k, :, k] = (A[k].T * (w * own[:, k])) @ A[k]
    return hessian.reshape((d + 1) * K, -1)


def _whitened(centred, row_weights, bend):
    """For each class, a basis T for its coefficients, the columns in it, and what it leaves out."""
    (n, d), K = centred.shape, bend.shape[1]
    if d <= 2 * n:
        rooted = np.vstack([centred * np.sqrt(row_weights)[:, None], np.diag(np.sqrt(bend.min(1)))])
        R = np.linalg.qr(rooted, mode="r")
        T = scipy.linalg.solve_triangular(R, np.eye(d)) if d else R
        return [(T, centred @ T, lambda pull: 0.0)] * K
    found = []
    for k in range(K):
        if k and np.array_equal(bend[:, k], bend[:, 0]):
            found.append(found[0])
            continue
        scale = bend[:, k] ** -0.5
        scaled = (centred * scale * np.sqrt(row_weights)[:, None]).T
        # Householder's method keeps each column's own accuracy if the largest come first.
        order = np.argsort(-np.abs(scaled).max(axis=1))
        Q = scipy.linalg.qr(scaled[order], mode="economic", pivoting=True)[0][np.argsort(order)]
        T = scale[:, None] * Q

        def outside(pull, Q=Q, scale=scale):
            rest = scale * pull
            for _ in range(2):
                rest = rest - Q @ (rest @ Q)
            return -scale * rest

        found.append((T, centred @ T, outside))
    return found


def _newton_step(problem, coef, intercept, pull, bend):
    """The step, given the penalty's slope and curvature; and the decrease that it predicts."""
    Z, w, K = problem.Z, problem.weights, coef.shape[1]
    scores = Z @ coef
    _, by_score, by_cut = problem.losses(scores, intercept)
    row_weights = w * np.minimum(np.abs(by_cut).sum(axis=1), 1) + 1e-300
    mean = row_weights @ Z / row_weights.sum() * problem.fit_intercept
    centred = Z - mean
    damping = 1e-23 * (row_weights @ centred**2) + 1e-29 * row_weights.sum() * problem.centre**2
    bend = bend + damping[:, None] + 1e-200
    T, A, outside = zip(*_whitened(centred, row_weights, bend), strict=True)
    hessian, d = _hessian(problem, A, scores, intercept), A[0].shape[1]
    for k in range(K):
        hessian[k : d * K : K, k : d * K : K] += (T[k].T * bend[:, k]) @ T[k]
    by_coef = [(w * by_score[:, k]) @ A[k] + pull[:, k] @ T[k] for k in range(K)]
    gradient = np.concatenate([np.transpose(by_coef).ravel(), w @ by_cut])
    size = d * K + problem.n_cuts * problem.fit_intercept
    scale = 1 / np.sqrt(np.diag(hessian)[:size] + 1e-9 * np.abs(gradient[:size]) + 1e-250)
    system = hessian[:size, :size] * scale * scale[:, None]
    system[np.diag_indices(size)] = 1 + 1e-13
    step = np.zeros(gradient.size)
    step[:size] = -scale * np.linalg.solve(system, scale * gradient[:size])
    moves, decrease = np.zeros(coef.shape), -gradient @ step
    for k in range(K):
        moves[:, k] = outside[k](pull[:, k])
        decrease -= pull[:, k] @ moves[:, k]
        moves[:, k] += T[k] @ step[k : d * K : K]
    return moves, step[d * K :] - mean @ moves, decrease


def _without_copies(problem):
    """The same minimum, with one of each set of equal unpenalised columns.

    Steps would drift along their difference, until rounding made F seem lower than it can be.
    """
    free = np.flatnonzero(problem.factors / problem.C == 0)
    first = {problem.X[:, j].tobytes(): j for j in free[::-1]}
    copies = np.setdiff1d(free, list(first.values()))
    if not copies.size:
        return problem
    X, factors = np.delete(problem.X, copies, axis=1), np.delete(problem.factors, copies)
    return replace(problem, X=X, factors=factors, offset=problem.offset[:, 0])


@threadpool_limits.wrap(1)  # on matrices this small, more threads only wait for each other
def minimum(problem):
    """The least F found for float64 parameters."""
    problem = _without_copies(problem)
    coef, intercept = np.zeros((problem.X.shape[1], problem.n_scores)), np.zeros(problem.n_cuts)
    if problem.kind == "ordinal":
        intercept = np.linspace(1, -1, problem.n_cuts)
    l1 = problem.factors[:, None] * problem.l1_ratio / problem.C
    ridge = problem.factors[:, None] * (1 - problem.l1_ratio) / problem.C

    def smoothed(coef, intercept):
        root = np.sqrt(1 + (l1 * coef / barrier) ** 2)
        penalty = barrier * (root - 1 - np.log((1 + root) / 2)) + ridge * coef**2 / 2
        value = problem.weights @ problem.losses(problem.Z @ coef, intercept)[0] + penalty.sum()
        return value if np.isfinite(value) else np.inf

    with np.errstate(all="ignore"):
        least = problem.value(coef, intercept - problem.centre @ coef)
        finest = max(1e-14 * least, min(1e-9 * least, 1e-5)) / max(coef.size, 1)
        barrier = least * 1e-3
        for _ in range(500):
            root = np.sqrt(1 + (l1 * coef / barrier) ** 2)
            slope = l1**2 / (barrier * (1 + root))
            moves, shifts, decrease = _newton_step(
                problem, coef, intercept, (slope + ridge) * coef, slope / root + ridge
            )
            before, length = smoothed(coef, intercept), 1.0
            after = smoothed(coef + moves, intercept + shifts)
            while after > before - 1e-3 * length * decrease + 1e-15 * before and length > 1e-18:
                length /= 4
                after = smoothed(coef + length * moves, intercept + length * shifts)
            while length >= 1 and after < before - 0.55 * decrease:  # on an exponential tail
                further = smoothed(coef + 2 * length * moves, intercept + 2 * length * shifts)
                if not further < after or length > 1e9:
                    break
                length, after = 2 * length, further
            if after <= before * (1 + 1e-15):
                coef, intercept = coef + length * moves, intercept + length * shifts
            shift = problem.centre.astype(np.longdouble) @ coef.astype(np.longdouble)
            least = min(least, problem.value(coef, (intercept - shift).astype(float)))
            stuck = before - after <= 1e-15 * before
            finest = min(finest, max(1e-14 * least, min(1e-9 * least, 1e-5)) / max(coef.size, 1))
            if l1.any() and barrier > finest:
                barrier /= 30 if stuck or decrease < barrier else 1
            elif stuck or least < 1e-40:
                break
    return least


def _margins(problem, A):
    """A sparse row for each way in which a row of data could be put on the wrong side."""
    y, n, K = problem.y, len(A), problem.n_classes
    if problem.kind == "ordinal":
        cuts = np.eye(K - 1)
        above, below = y > 0, y < K - 1
        sides = np.hstack([A[above], cuts[y[above] - 1]]), -np.hstack([A[below], cuts[y[below]]])
        return sp.csr_array(np.vstack(sides))
    A = sp.csr_array(np.column_stack([A, np.ones((n, int(problem.fit_intercept)))]))
    if problem.kind == "binary":
        return sp.diags_array(2.0 * y - 1) @ A
    if problem.kind == "ovr":
        return sp.block_diag([sp.diags_array(2.0 * (y == k) - 1) @ A for k in range(K)], "csr")
    own = sp.hstack([sp.diags_array(1.0 * (y == k)) @ A for k in range(K)], "csr")
    return sp.vstack([own - sp.kron(np.eye(1, K, k), A, "csr") for k in range(K)], "csr")


def separated(problem):
    """Whether F has no minimum, by linear programming on ever more rows. None if undecided."""
    A = problem.Z[:, (problem.factors / problem.C == 0) & problem.Z.any(axis=0)]
    if not A.size:
        return False
    A = A / [np.median(np.abs(column[column != 0])) for column in A.T]
    lengths = np.sqrt(1 + (A**2).sum(axis=1))
    _, sizes, turn = np.linalg.svd(A / lengths[:, None], full_matrices=False)
    real = sizes > 1e-11 * sizes[0]
    margins = _margins(problem, A @ (turn[real].T * (sizes[0] / sizes[real])))
    norms = np.sqrt((margins * margins).sum(axis=1))
    margins = sp.diags_array(1 / norms[norms > 0]) @ margins[norms > 0]
    rows = np.unique(np.random.default_rng(0).integers(margins.shape[0], size=4000))
    for _ in range(40):
        found = scipy.optimize.linprog(
            -margins.sum(axis=0), -margins[rows], np.zeros(rows.size), bounds=(-1, 1),
            options={"time_limit": 10, "primal_feasibility_tolerance": 1e-10},
        )  # fmt: skip
        if found.status:
            return None
        each = margins @ found.x
        wrong = np.setdiff1d(np.flatnonzero(each < -1e-10), rows)
        if not wrong.size:
            return bool(each.max() > 1e-4) if not 1e-7 < each.max() < 1e-3 else None
        rows = np.union1d(rows, wrong[np.argsort(each[wrong])[:2000]])
    return None
