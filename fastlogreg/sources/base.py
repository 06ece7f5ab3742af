"""The verbs that every source of rows offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.losses import Loss

if TYPE_CHECKING:
    from fastlogreg.sources.memory import MemorySource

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
    reach: Array


class Rarity(NamedTuple):
    """A row's rarity is `base` + sum(scale * (row - centre)**2), which averages 1 over the rows."""

    centre: Array
    scale: Array
    base: float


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
    def hollow(self) -> bool:
        """Whether it is quicker to skip the zeros than to multiply whole rows."""
        whole, by_value = self._costs()
        return by_value < whole

    @property
    def row_cost(self) -> float:
        """The time that a row takes in a Gram matrix, in dense multiply-adds."""
        return min(self._costs())


class Source(ABC):
    """Rows with their class indices, weights and offsets. Coefficients are (features, scores)."""

    n_rows: int
    n_features: int
    n_entries: int  # stored values
    sparse: bool
    has_offset: bool
    totals: Array  # the weight of each class; none is zero
    tally: Tally
    given_dense = False  # whether the caller's X is, though a sparse copy of it may be read
    latency = 1e6  # the fixed cost of a pass, in multiply-adds that would fit in the time

    @property
    def weight(self) -> float:
        return float(sum(self.totals.tolist()))

    @abstractmethod
    def gather(self, job: Callable[..., Any], *arguments: Any, merge: Any = np.add) -> Any:
        """Run job(part, *arguments) on each `MemorySource` part, and merge results two by two."""

    @abstractmethod
    def evaluate(self, loss: Loss, coef: Array, intercept: Array) -> tuple[float, Array, Array]:
        """The summed loss, and its gradients in the coefficients and the intercepts."""

    @abstractmethod
    def grams(
        self,
        loss: Loss,
        coef: Array,
        intercept: Array,
        frame: Frame,
        coupled: bool = True,
        fraction: float = 1.0,
        rarity: Rarity | None = None,
    ) -> Array:
        """The loss's Gram matrices. Each is estimated from about `fraction` of the rows."""

    @abstractmethod
    def moments(self, centre: Array) -> Moments:
        """The weighted moments of the columns about `centre`."""

    @abstractmethod
    def probe(self) -> tuple[Array, Array]:
        """Some columns, and their values in PROBE_ROWS scattered rows; the others are 0 there."""

    @abstractmethod
    def sample(self, n_rows: int, rarity: Rarity | None = None) -> "MemorySource":
        """At most about `n_rows` rows of every class, weighted up to stand for all the rows."""

    @abstractmethod
    def columns(self, index: Array) -> "Source | None":
        """The same rows with only these ascending columns; None if that takes too much memory."""

    def at_hand(self) -> "MemorySource | None":
        """If a pass is dear: some rows that are in memory already, each with its own weight."""
        return None

    @abstractmethod
    def local(self) -> "MemorySource":
        """All the rows if they are in memory, or else a sample that stands for them."""

    @abstractmethod
    def explain_nonfinite(self) -> None:
        """Raise a ValueError that says where X has a NaN or an infinity, if it has one."""
