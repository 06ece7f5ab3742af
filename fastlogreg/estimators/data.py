"""From what a user passes to `fit` to a source of rows and its classes."""

from typing import Any

import numpy as np

from fastlogreg.estimators.classes import (
    Arrange,
    Data,
    check_several,
    class_multipliers,
    kept_classes,
)
from fastlogreg.estimators.lazy import is_dask
from fastlogreg.kernels.jit import ABSENT
from fastlogreg.kernels.threads import thread_count
from fastlogreg.labels import Labels, as_vector, check_classes, encode
from fastlogreg.response import Response
from fastlogreg.sources import MemorySource, as_matrix
from fastlogreg.sources.convert import check_length, per_row
from fastlogreg.sources.matrix import Matrix
from fastlogreg.sources.mostly_zero import compressed

__all__ = ["Data", "labelled_rows", "training_data"]


def labelled_rows(X: Any, y: Any) -> tuple[Matrix, Any, Labels]:
    """X as a matrix, y as a vector, and y encoded, once y is known to hold a class for each row."""
    matrix, y = as_matrix(X), as_vector(y)
    n_rows = matrix.shape[0]
    check_length("y", (len(y),), n_rows)
    labels = encode(y)
    check_classes(labels.classes, n_rows)
    return matrix, y, labels


def training_data(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    offset: Any = None,
    class_weight: Any = None,
    n_jobs: int | None = None,
    arrange: Arrange | None = None,
) -> Data:
    """Check and encode a training set. X is read in place where it can be; nothing is changed."""
    if is_dask(X):
        from fastlogreg.estimators import lazy_dask

        return lazy_dask.training_data(X, y, sample_weight, offset, class_weight, n_jobs, arrange)
    matrix, y, (classes, index, totals) = labelled_rows(X, y)
    n_rows = matrix.shape[0]
    weights = ABSENT
    if sample_weight is not None:
        weights = per_row("sample_weight", sample_weight, n_rows, signed=False)
        totals = np.bincount(index, weights)
    if class_weight is not None:
        multipliers = class_multipliers(class_weight, classes, totals)
        totals = totals * multipliers
        weights = multipliers[index] * (weights if weights.size else 1)
    order = kept = arrange(classes, y) if arrange else np.arange(len(classes))
    check_several(classes)
    if arrange or 0 in totals.tolist():
        kept, places = kept_classes(totals, order)
        totals, index = totals[kept], places[index]
    offsets = ABSENT if offset is None else per_row("offset", offset, n_rows)
    source = MemorySource(
        matrix, Response.of(index, totals, weights, offsets), thread_count(n_jobs)
    )
    return Data(compressed(source), classes, order, kept)
