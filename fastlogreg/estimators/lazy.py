"""Telling Dask input from other input, at no cost to those who have none."""

import copy
from collections.abc import Callable
from typing import Any


def is_dask(X: Any) -> bool:
    return type(X).__module__.startswith("dask")


def header(X: Any) -> Any:
    """X, or for a Dask collection an empty stand-in in which scikit-learn finds any names."""
    return X._meta if is_dask(X) else X


def with_offset(method: Callable[..., Any], X: Any, offset: Any) -> Any:
    """Call a predict method, which a subclass may have overridden with one that takes X alone."""
    return method(X) if offset is None else method(X, offset)


def for_workers(model: Any) -> Any:
    """The model as it is now, on one thread: there is already a task on every core."""
    model._check_fitted()
    serial = copy.copy(model)
    serial.n_jobs = 1
    return serial
