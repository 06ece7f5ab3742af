"""Checking `lower_bounds` and `upper_bounds`."""

from typing import Any

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.sources.convert import check_length


def _one_side(name: str, given: Any, unbounded: float, n_features: int) -> Array:
    try:
        values = np.ma.array(unbounded if given is None else given, np.float64).filled(np.nan)
    except (TypeError, ValueError):
        raise ValueError(
            f"`{name}` must be a number, or a list with one for each column; got {given!r}."
        ) from None
    values = np.full(n_features, values) if values.ndim == 0 else np.array(values)
    check_length(name, values.shape, n_features, "column")
    if (wrong := np.isnan(values) | (values == -unbounded)).any():
        raise ValueError(
            f"`{name}` has {values[wrong][0]} at column {wrong.argmax()}. "
            f"Write {unbounded} for a column that has no such bound."
        )
    return values


def coefficient_bounds(lower: Any, upper: Any, n_features: int) -> tuple[Array, Array] | None:
    """One lower and one upper bound a feature; None if neither was given."""
    if lower is None and upper is None:
        return None
    lower = _one_side("lower_bounds", lower, -np.inf, n_features)
    upper = _one_side("upper_bounds", upper, np.inf, n_features)
    if (crossed := lower > upper).any():
        at = int(crossed.argmax())
        raise ValueError(
            f"`lower_bounds` is above `upper_bounds` at column {at}: {lower[at]} > {upper[at]}. "
            "Swap them, or mend one."
        )
    return lower, upper
