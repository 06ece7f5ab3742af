"""The meanings of a row's weight.

A frequency says how many times the row was observed. A sampling weight says how many members of a
population the row stands for, though it was observed once. Both give the same coefficients, but
very different standard errors.

The weight of a proportion, or of a row of soft labels, is its number of trials. As in R's binomial
`glm`, the likelihood counts every trial, and robust errors take the row as one observation.
"""

from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from scipy.special import gammaln

from fastlogreg.kernels.jit import Array
from fastlogreg.margins import slabs
from fastlogreg.response import is_soft
from fastlogreg.sources import MemorySource, Source

WeightType = Literal["frequency", "sampling"]
Meaning = WeightType | Literal["trials"]

_WHOLE = 1e-3  # a count this near a whole number is one, as in R
_SINGLE_ROUNDING = 2e-7  # of a proportion that was stored as float32


class Weighting(NamedTuple):
    """What the weights of a fit mean."""

    type: Meaning | None  # None if the rows have no weights
    n_obs: float  # the observations: the sum of frequencies, or else the rows that have weight
    total: float  # of the rows' own weights, without those of their classes
    multipliers: Array | None  # the classes' weights, if the fit has them

    @property
    def row_is_unit(self) -> bool:
        """Whether a row is one observation, whatever its weight."""
        return self.type in ("sampling", "trials")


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


def has_soft_labels(source: Source) -> bool:
    return is_soft(source.local().response.labels)


def infer_weight_type(source: Source, cov: str) -> Meaning:
    """The type of a source's weights, where the user has stated none."""
    if has_soft_labels(source):
        return "trials"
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


def weighting(source: Source, kind: Meaning | None, multipliers: Array | None) -> Weighting:
    """Count the observations of a source whose classes' weights were multiplied by these."""
    total = float(np.sum(source.totals if multipliers is None else source.totals / multipliers))
    found = Weighting(kind, total, total, multipliers)
    if found.row_is_unit:
        return found._replace(n_obs=float(source.gather(_count_rows_with_weight)))
    return found


class Counts(NamedTuple):
    """What the counts of the classes in each row's trials add to a summary."""

    log_coefficient: float = 0.0  # the logarithms of the rows' multinomial coefficients, summed
    whole: bool = True  # whether every count is a whole number


def _counts(part: MemorySource, weights_are_trials: bool) -> Array:
    """The log coefficient of some rows, and how many of their counts are fractions."""
    found = np.zeros(2)
    for rows in slabs(part.n_rows, len(part.totals)):
        weights = part.response.weights_of(rows)
        trials, repeats = (weights, 1.0) if weights_are_trials else (np.sign(weights), weights)
        counts = trials[:, None] * part.response.labels[rows]
        logs = gammaln(trials + 1) - gammaln(counts + 1).sum(axis=1)
        fractions = np.abs(counts - np.round(counts)) > _WHOLE + _SINGLE_ROUNDING * trials[:, None]
        found += np.sum(repeats * logs), np.count_nonzero(fractions)
    return found


def counts(source: Source, weighting: Weighting) -> Counts:
    """Hard labels have coefficients of 1, and a weighted likelihood has none."""
    weighted = weighting.type == "sampling" or weighting.multipliers is not None
    if weighted or not has_soft_labels(source):
        return Counts()
    log_coefficient, n_fractions = source.gather(_counts, weighting.type == "trials")
    return Counts(float(log_coefficient), not n_fractions)
