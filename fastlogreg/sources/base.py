"""The verbs that every source of rows offers."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.losses import Loss
from fastlogreg.response import Response, total_weight

PROBE_ROWS = 9  # enough for a median that an outlier or two cannot move; `find_origin` takes 9
_A_VALUE, _A_PRODUCT = 30, 9  # finding a value that is not 0, and adding a product on its own


@dataclass
class Tally:
    """Reads of all rows, shared by a source and the views made from it."""

    passes: int = 0


class Moments(NamedTuple):
    """Each column's deviations from a centre: weighted sums, and the largest that has weight."""

    weight: float
    sums: Array
    squares: Array
    max_abs: Array


class Leverage(NamedTuple):
    """Leverage scores as if the columns were uncorrelated, scaled to average 1 over the rows.

    A row's is `base` + sum(scale * (row - centre)**2).
    """

    centre: Array
    scale: Array
    base: float


def add_each(one: tuple, other: tuple) -> tuple:
    """Merge the results of `Source.evaluate` on two sets of rows."""
    return tuple(map(operator.add, one, other))


class Product(NamedTuple):
    """The loss's Hessian times a direction, and the measures of `kernels.hessian_product`."""

    coef: Array
    intercept: Array
    chi_squared: float
    change: float

    def merge(self, other: "Product") -> "Product":
        """The same for the rows of both."""
        return Product(
            self.coef + other.coef,
            self.intercept + other.intercept,
            self.chi_squared + other.chi_squared,
            max(self.change, other.change),
        )


class Multiplication(NamedTuple):
    """What to multiply. `coefs` and `intercepts` hold the point, the direction and any anchor."""

    loss: Loss
    coefs: tuple[Array, ...]
    intercepts: Array
    floor: float  # a probability below this is taken to have no curvature
    with_gradient: bool  # whether to add the gradient to the product


class Frame(NamedTuple):
    """The coordinates of a Gram matrix: [X[:, columns] - centre, 1] @ basis. `columns` ascend."""

    columns: Array
    centre: Array
    basis: Array | None = None
    filled: float = np.inf  # about how many of a row's values differ from their centres
    stored: float = np.inf  # and how many it stores

    def _costs(self) -> tuple[float, float]:
        width = self.columns.size + 1
        finding = _A_VALUE * min(2 * self.stored, width)
        by_value = finding + _A_PRODUCT * (min(self.filled, width) + 4) ** 2 / 2
        return width * (0.65 * width + 30), by_value if self.basis is None else np.inf

    @property
    def mostly_zero(self) -> bool:
        """Whether it is quicker to skip the zeros than to multiply whole rows."""
        whole, by_value = self._costs()
        return by_value < whole

    @property
    def row_cost(self) -> float:
        """The time that a row takes in a Gram matrix, in dense multiply-adds."""
        return min(self._costs())


class Source(ABC):
    """Rows with their labels, weights and offsets. Coefficients are (features, scores)."""

    n_rows: int
    n_features: int
    n_entries: int  # stored values
    sparse: bool
    has_offset: bool
    totals: Array  # as `response.class_totals` gives them; none is zero
    tally: Tally
    given_dense = False  # whether the caller's X is, though a sparse copy of it may be read
    latency = 1e6  # the fixed cost of a pass, in multiply-adds that would fit in the time

    @property
    def weight(self) -> float:
        return total_weight(self.totals)

    @property
    def density(self) -> float:
        """The share of X's values that a pass reads."""
        return self.n_entries / max(self.n_rows * self.n_features, 1)

    def pass_cost(self, n_scores: int) -> float:
        """The time of one `evaluate`, in the unit of `solvers.costs`."""
        per_entry = 25 + 8 * n_scores if self.sparse else 7 + 2 * n_scores
        return self.n_entries * per_entry + self.n_rows * n_scores * 60 + self.latency

    @abstractmethod
    def gather(self, job: Callable[..., Any], *arguments: Any, merge: Any = np.add) -> Any:
        """Run job(part, *arguments) on each `MemorySource` part, and merge results two by two."""

    @abstractmethod
    def evaluate(
        self, loss: Loss, coef: Array, intercept: Array, centre: Array | None = None
    ) -> tuple[float, Array, Array]:
        """The summed loss, and its gradients in the coefficients and the intercepts.

        Given a `centre`, the columns are X - centre. That is slower, but no large mean cancels.
        """

    @abstractmethod
    def hessian_product(self, job: Multiplication, centre: Array | None = None) -> Product:
        """[X, 1]' D [X, 1] v, for the rows' curvatures D. `centre` is as in `evaluate`."""

    @abstractmethod
    def grams(
        self,
        loss: Loss,
        coef: Array,
        intercept: Array,
        frame: Frame,
        coupled: bool = True,
        fraction: float = 1.0,
        leverage: Leverage | None = None,
    ) -> Array:
        """Z' diag(u) Z, for the frame's columns Z and each of the loss's row weights u.

        Each is estimated from about `fraction` of the rows.
        """

    @abstractmethod
    def moments(self, centre: Array) -> Moments:
        """The weighted moments of the columns about `centre`."""

    def curvature_moments(
        self, loss: Loss, coef: Array, intercept: Array, centre: Array
    ) -> Moments:
        """The same, with each row weighted by its curvature."""
        return self.local().curvature_weighted(loss, coef, intercept)[0].moments(centre)

    @abstractmethod
    def probe(self) -> tuple[Array, Array]:
        """Some columns, and their values in PROBE_ROWS scattered rows; the others are 0 there."""

    @abstractmethod
    def sample(self, n_rows: int, leverage: Leverage | None = None) -> "Rows":
        """At most about `n_rows` rows of every class, weighted up to stand for all the rows."""

    @abstractmethod
    def columns(self, index: Array) -> "Source | None":
        """The same rows with only these ascending columns; None if that takes too much memory."""

    def rows(self) -> "Rows | None":
        """Access to single rows, if this source can give it."""
        return None

    @abstractmethod
    def local(self) -> "Rows":
        """All the rows if they are in memory, or else a sample that stands for them."""

    @abstractmethod
    def explain_nonfinite(self) -> None:
        """Raise a ValueError that says where X has a NaN or an infinity, if it has one."""


class Rows(Source):
    """A source whose single rows can be read cheaply, in any order."""

    response: Response

    def rows(self) -> Self:
        return self

    def local(self) -> Self:
        return self

    @abstractmethod
    def values(self, rows: Array | None = None, columns: Array | None = None) -> Array:
        """A dense float64 copy of some rows and ascending columns, or of all."""

    @abstractmethod
    def scores(self, coef: Array, rows: slice) -> Array:
        """X @ coef for a range of rows, as (scores, rows), with no intercept and no offset."""

    @abstractmethod
    def predict(
        self, link: int, coef: Array, intercept: Array, rows: tuple[int, int] | None = None
    ) -> Array:
        """A link of kernels.losses on the scores of a range of rows, as (scores, rows)."""

    @abstractmethod
    def may_copy(self, n_values: float) -> bool:
        """Whether a copy of this many of X's values is within the fit's memory."""

    @abstractmethod
    def with_values(self, values: Array) -> "Rows":
        """The same response on these dense columns, whose passes are counted apart."""

    @abstractmethod
    def with_response(self, response: Response) -> Self:
        """The same X with another response."""

    def reweighted(self, weights: Array, labels: Array | None = None) -> Self:
        """The same rows with other weights and, if given, other labels."""
        return self.with_response(self.response.reweighted(weights, labels))

    @abstractmethod
    def take(
        self, rows: Array, weights: Array | None = None, columns: Array | None = None
    ) -> "Rows":
        """A copy of some rows, as `Response.take` weights them; or of some columns of them."""

    @abstractmethod
    def sample(
        self, n_rows: int, leverage: Leverage | None = None, columns: Array | None = None
    ) -> "Rows":
        """As for any source, but it may keep only some columns."""

    @abstractmethod
    def evaluate_each(self, fits: list[tuple[Array, Array]]) -> list[tuple[float, Array, Array]]:
        """`evaluate` for each binary (coef, intercept), in one pass."""

    @abstractmethod
    def curvature_weighted(self, loss: Loss, coef: Array, intercept: Array) -> tuple[Self, Array]:
        """The rows weighted by their curvature over all intercepts, and each intercept's total."""

    @abstractmethod
    def dual_ascent(self, loss: Loss, C: float, bias: float, centred: bool) -> "DualAscent":
        """The state of coordinate ascent on the dual, which visits one row at a time."""


class DualAscent(ABC):
    """Coordinate ascent on the dual of an L2 fit, as `kernels.dual` describes it."""

    @abstractmethod
    def epoch(self, intercept: Array) -> tuple[float, Array]:
        """Visit each row once, from these intercepts: about the dual's rise, and the new ones."""

    @abstractmethod
    def solution(self, intercept: Array) -> tuple[Array, Array]:
        """The coefficients, and these intercepts in the columns' own units."""
