"""Telling Dask input from other input, at no cost to those who have none."""

import copy
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


def is_dask(X: Any) -> bool:
    return type(X).__module__.startswith("dask")


def header(X: Any) -> Any:
    """X, or for a Dask collection an empty stand-in in which scikit-learn finds any names."""
    return X._meta if is_dask(X) else X


def for_workers(model: Any) -> Any:
    """The model as it is now, on one thread: there is already a task on every core."""
    model._check_fitted()
    serial = copy.copy(model)
    serial.n_jobs = 1
    return serial


def lazy_on_dask(method: Method) -> Method:
    """Make a predict method return a Dask array, not yet computed, when X is a Dask collection."""

    @functools.wraps(method)
    def dispatch(self: Any, X: Any, *arguments: Any, **keywords: Any) -> Any:
        if not is_dask(X):
            return method(self, X, *arguments, **keywords)
        from fastlogreg.estimators.lazy_dask import predict

        return predict(self, method.__name__, X, *arguments, **keywords)

    return cast(Method, dispatch)
