"""The one model of cost from which every method and preconditioner is chosen.

The unit is a multiply-add in a dense Gram matrix, about 0.05 ns. A source gives the cost of a pass
(`Source.pass_cost`) and of a row in a Gram matrix (`Frame.row_cost`) in the same unit. Costs are
fixed and never measured, so that the same fit always takes the same steps.
"""

from typing import NamedTuple

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.objective import Objective
from fastlogreg.sources import Source

MILLISECOND = 2e7  # whatever costs less is always affordable
MOSTLY_ZERO = 0.2  # below this density, as with words, few columns share their rows
_ARRAY_VALUE = 60  # a value that NumPy makes and reads a few times
_HESSIAN_COPIES = 4  # that are alive while one is assembled and factored
_COMPILED_WORK = 4e6  # an iteration: beyond this, saving Hessians gains more than saving Python


class HessianCost(NamedTuple):
    fixed: float  # scoring the rows, and factoring
    per_row: float
    n_bytes: float

    def total(self, rows: Source) -> float:
        return 1.001 * (self.fixed + self.per_row * rows.n_rows)


def hessian(objective: Objective, rows: Source, columns: Array, coupled: bool) -> HessianCost:
    """A factored Hessian on some columns. Unless `coupled`, softmax gets a block for each class."""
    loss, width = objective.loss, columns.size + 1
    joint = coupled and loss.couples_classes
    n_blocks, size = (1, width * loss.n_scores) if joint else (loss.n_scores, width)
    n_grams, n_values = loss.n_grams(coupled), n_blocks * size**2
    padded_values = n_grams * (width + 16) ** 2
    scoring = 0.6 * objective.pass_cost * rows.n_rows / objective.source.n_rows
    arrays = _ARRAY_VALUE * (n_grams * rows.n_rows + 2 * n_values + padded_values / 4)
    return HessianCost(
        scoring + arrays + n_values * size / 3,
        n_grams * objective.frame(columns).row_cost,
        8.0 * (_HESSIAN_COPIES * n_values + 2 * padded_values),
    )


def modest_hessian(objective: Objective) -> float:
    """A whole Hessian from few rows, if that takes under 50 ms; or else 0.

    Under softmax it saves more steps than the passes that it costs would take.
    """
    rows, width = objective.survey.sample or objective.source, objective.source.n_features
    fixed, per_row, _ = hessian(objective, rows, np.arange(width), coupled=True)
    cost = fixed + per_row * min(rows.n_rows, 15 * (width + 1))
    return cost if cost < 50 * MILLISECOND else 0.0


def hessian_product(objective: Objective, rows: Source) -> float:
    """An iteration of conjugate gradients, which scores each row twice."""
    return (
        1.5 * rows.pass_cost(objective.loss.n_scores)
        + 20 * _ARRAY_VALUE * objective.size
        + MILLISECOND / 5
    )


def sketch(objective: Objective, rows: Source, n_rows: int, rank: int) -> float:
    """Finding `rank` leading directions of the Hessian from `n_rows` rows, and then using them."""
    reading = (rows.pass_cost(1 + rank) - rows.pass_cost(1)) * n_rows / rows.n_rows
    using = rows.n_features * (12 * rank + 10 * _ARRAY_VALUE * objective.loss.n_scores)
    return reading + rank * (using + 30 * rank**2)


def suits_compiled(objective: Objective) -> bool:
    """Whether an iteration of Newton's method is so cheap that Python would take most of its time.

    It may cost more where the general solver has no sample and no zeros with which to save work.
    """
    source, loss, width = objective.source, objective.loss, objective.source.n_features + 1
    n_grams = loss.n_grams(True) + (loss.n_scores if loss.couples_classes else 0)
    forming = n_grams * source.n_rows * (width + 12) ** 2 / 2
    thrifty = objective.survey.sample_rows or source.density < MOSTLY_ZERO
    return max(forming, objective.size**3 / 2) <= _COMPILED_WORK * (1 if thrifty else 4)
