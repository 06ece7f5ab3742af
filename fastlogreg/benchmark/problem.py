"""What everyone in a race must solve, and the one judge of their answers."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastlogreg import reference
from fastlogreg.reference import Floats

Task = Literal["fit", "cv", "path", "summary", "ordinal", "firth"]
TARGET_GAP = 1e-6  # An answer counts when F is this close to the optimum, relative to it.
GRID = np.logspace(-4, 4, 10)  # scikit-learn's default values of C, for "cv" and "path".
FOLDS = 5
PATH_LENGTH = 100  # glmnet's default


class Solution(NamedTuple):
    """Coefficients, (classes, features), and intercepts, stacked along a path.

    An ordinal model's thresholds take the place of the intercepts.
    """

    coef: Any
    intercept: Any


def solution_of(model: Any) -> Solution:
    """The answer in a fitted estimator or a path."""
    if hasattr(model, "coefs"):
        return Solution(model.coefs, model.intercepts)
    ordinal = hasattr(model, "thresholds_")
    return Solution(model.coef_, model.thresholds_ if ordinal else model.intercept_)


@dataclass(frozen=True)
class Problem:
    """Rows, their targets, and the objective F = sum(loss) + penalty / C.

    `y` holds class numbers from 0; or, as floats, proportions or (rows, classes) probabilities; or,
    under one-vs-rest, (rows, labels) indicators.
    """

    X: Any
    y: NDArray[Any]
    task: Task = "fit"
    C: float = 1.0
    l1_ratio: float = 0.0
    multi_class: str = "multinomial"
    sample_weight: Floats | None = None
    offset: Floats | None = None
    penalty_factor: Floats | None = None
    lower_bounds: float | None = None  # The least value of every coefficient.
    grid: Floats = field(default_factory=GRID.copy)  # The rising values of C of a "cv" or a "path".

    @property
    def n_classes(self) -> int:
        if self.y.ndim == 2:
            return int(self.y.shape[1])
        return 2 if self.has_fractions else int(self.y.max()) + 1

    @property
    def has_fractions(self) -> bool:
        return self.y.dtype.kind == "f"

    def expanded(self) -> "Problem":
        """The same F without fractions: each row once for each class that has a share of it."""
        shares = self.y if self.y.ndim == 2 else np.column_stack([1 - self.y, self.y])
        rows, y = np.nonzero(shares)
        weights = shares[rows, y] * (1 if self.sample_weight is None else self.sample_weight[rows])
        return replace(self, X=self.X[rows], y=y, sample_weight=weights)

    @property
    def loss(self) -> str:
        if self.task == "ordinal":
            return "ordinal"
        return "binary" if self.n_classes == 2 else self.multi_class

    @property
    def penalty(self) -> str:
        return "l2" if self.l1_ratio == 0 else "l1" if self.l1_ratio == 1 else "elasticnet"

    @property
    def is_sparse(self) -> bool:
        return bool(sparse.issparse(self.X))

    @property
    def extras(self) -> set[str]:
        """The optional parts of the objective that are in use."""
        names = ["sample_weight", "offset", "penalty_factor", "lower_bounds"]
        used = {name for name in names if getattr(self, name) is not None}
        return used | {"sample_weight"} if self.has_fractions else used

    def glmnet_grid(self) -> Floats:
        """glmnet's default values of C, from the one at which a coefficient leaves zero."""
        if not self.l1_ratio:
            raise ValueError("A lasso path needs an L1 term; pass --l1-ratio with a value above 0.")
        indicators = self.y[:, None] == np.arange(self.n_classes)
        first = self.l1_ratio / np.abs(self.X.T @ (indicators - indicators.mean(axis=0))).max()
        rows, features = self.X.shape
        return np.geomspace(first, first * (1e2 if rows < features else 1e4), PATH_LENGTH)

    def objective(self, solution: Solution) -> Floats:
        """F at each value of C, from the NumPy reference alone. It is infinite out of bounds."""
        coefs, intercepts = self._stacked(solution)
        factor = 1.0 if self.penalty_factor is None else self.penalty_factor
        losses = np.array([self._loss(*fit) for fit in zip(coefs, intercepts, strict=True)])
        if self.lower_bounds is not None:
            losses[(coefs < self.lower_bounds).any(axis=(1, 2))] = np.inf
        return losses + self._penalties(coefs, factor)

    def intercept_penalty(self, solution: Solution, scaling: float) -> Floats:
        """What a peer adds to each F by making its intercept a column that holds `scaling`."""
        return self._penalties(self._stacked(solution)[1] / scaling, 1.0)

    def gap(self, values: Floats, optimum: Floats) -> tuple[float, int]:
        """How far F is above the optimum, relative to it, and at which value of C.

        A path is as good as its worst fit. Cross-validation returns one model, which must be the
        optimum at some C of the grid.
        """
        excess = np.nan_to_num((values - optimum) / np.abs(optimum), nan=np.inf, posinf=np.inf)
        at = int(excess.argmin() if self.task == "cv" else excess.argmax())
        return float(excess[at]), at

    def _stacked(self, solution: Solution) -> tuple[Floats, Floats]:
        columns = self.n_classes if self.loss in ("multinomial", "ovr") else 1
        coefs = np.asarray(solution.coef, float).reshape(-1, columns, self.X.shape[1])
        return coefs, np.asarray(solution.intercept, float).reshape(len(coefs), -1)

    def _penalties(self, coefs: Floats, factor: Any) -> Floats:
        sizes = np.array([reference.penalty(coef, 1.0, self.l1_ratio, factor) for coef in coefs])
        return sizes / (self.grid if self.task in ("cv", "path") else self.C)

    def _loss(self, coef: Floats, intercept: Floats) -> float:
        if self.task == "firth":
            with_ones = np.column_stack([self.X, np.ones(len(self.y))])
            w = np.append(coef, intercept)
            return reference.firth_loss(with_ones, self.y.astype(np.float64), w)[0]
        scores = self.X @ coef.T
        if self.loss == "ordinal":
            losses = reference.ordinal_loss(scores[:, 0], self.y, intercept)[0]
        elif self.loss == "binary":
            offset = 0.0 if self.offset is None else self.offset
            losses = reference.binary_loss(scores[:, 0] + intercept + offset, self.y)[0]
        elif self.y.ndim == 2 and self.loss == "ovr":
            losses = reference.multilabel_loss(scores + intercept, self.y)[0]
        elif self.y.ndim == 2:
            losses = reference.soft_label_loss(scores + intercept, self.y)[0]
        else:
            loss = reference.ovr_loss if self.loss == "ovr" else reference.softmax_loss
            losses = loss(scores + intercept, self.y)[0]
        if self.sample_weight is not None:
            losses = losses * self.sample_weight
        return float(losses.sum())
