"""The two meanings of a row's weight.

A frequency says how many times the row was observed. A sampling weight says how many members of a
population the row stands for, though it was observed once. Both give the same coefficients, but
very different standard errors.
"""

from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.sources import MemorySource, Source

WeightType = Literal["frequency", "sampling"]


class Weighting(NamedTuple):
    """What the weights of a fit mean."""

    type: WeightType | None  # None if the rows have no weights
    n_obs: float  # the observations: the sum of frequencies, or else the rows that have weight
    total: float  # of the rows' own weights, without those of their classes
    multipliers: Array | None  # the classes' weights, if the fit has them


def check_weight_type(stated: Any, weighted: bool, weights_argument: str) -> None:
    if stated is None:
        return
    if not isinstance(stated, str) or stated not in get_args(WeightType):
        raise ValueError(f"`weight_type` must be 'frequency' or 'sampling'; got {stated!r}.")
    if not weighted:
        raise ValueError(f"`weight_type` describes weights, so give `{weights_argument}` too.")


def all_whole(weights: Array) -> bool:
    return bool(np.all(weights % 1 == 0))


def resolve_weight_type(stated: WeightType | None, whole: bool) -> WeightType:
    """Unless stated, whole numbers are frequencies, and any others are sampling weights."""
    return stated or ("frequency" if whole else "sampling")


def _has_whole_weights(part: MemorySource) -> bool:
    return all_whole(part.response.weights)


def infer_weight_type(source: Source, cov: str) -> WeightType:
    """The type of a source's weights, where the user has stated none."""
    whole = bool(source.gather(_has_whole_weights, merge=np.logical_and))
    if whole and str(cov).startswith(
        "HC"
    ):  # the usual way to ask other programs for a survey's errors
        raise ValueError(
            f"The weights are whole numbers, and the errors of `cov={cov!r}` depend on what they "
            "mean. Give `weight_type='frequency'` if each counts repeats of its row, or "
            "`weight_type='sampling'` if they are a survey's or inverse probabilities."
        )
    return resolve_weight_type(None, whole)


def _count_rows_with_weight(part: MemorySource) -> int:
    return int(np.count_nonzero(part.response.weights))


def weighting(source: Source, kind: WeightType | None, multipliers: Array | None) -> Weighting:
    """Count the observations of a source whose classes' weights were multiplied by these."""
    total = float(np.sum(source.totals if multipliers is None else source.totals / multipliers))
    n_obs = float(source.gather(_count_rows_with_weight)) if kind == "sampling" else total
    return Weighting(kind, n_obs, total, multipliers)
