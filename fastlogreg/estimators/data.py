"""From what a user passes to `fit` to a source of rows and its classes."""

from typing import Any

from fastlogreg.estimators.classes import Arrange, Data, select_for_fit
from fastlogreg.estimators.lazy import is_dask
from fastlogreg.kernels.jit import ABSENT
from fastlogreg.kernels.threads import thread_count
from fastlogreg.labels import Labels, check_classes
from fastlogreg.response import Response, class_totals, keep_columns
from fastlogreg.sources import MemorySource, as_matrix
from fastlogreg.sources.convert import check_length, per_row
from fastlogreg.sources.matrix import Matrix
from fastlogreg.sources.mostly_zero import compressed
from fastlogreg.targets import Kind, Reading, as_target

__all__ = ["Data", "labelled_rows", "training_data"]

_ANY_TARGET = Reading()


def labelled_rows(X: Any, y: Any, reading: Reading) -> tuple[Matrix, Any, Labels]:
    """X as a matrix, y as an array, and y encoded, once y is known to have a target a row."""
    matrix, y = as_matrix(X), as_target(y)
    check_length("y", (len(y),), matrix.shape[0])
    kind, labels = reading.encode(y)
    reading.check(kind)
    if kind is Kind.CLASSES:
        check_classes(labels.classes, labels.counts)
    return matrix, y, labels


def training_data(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    offset: Any = None,
    class_weight: Any = None,
    n_jobs: int | None = None,
    arrange: Arrange | None = None,
    reading: Reading = _ANY_TARGET,
) -> Data:
    """Check and encode a training set. X is read in place where it can be; nothing is changed."""
    if is_dask(X):
        from fastlogreg.estimators import lazy_dask

        return lazy_dask.training_data(
            X, y, sample_weight, offset, class_weight, n_jobs, arrange, reading
        )
    matrix, y, (classes, labels, totals) = labelled_rows(X, y, reading)
    n_rows = matrix.shape[0]
    weights = ABSENT
    if sample_weight is not None:
        weights = per_row("sample_weight", sample_weight, n_rows, signed=False)
        totals = class_totals(labels, weights)
    order = arrange(classes, y) if arrange else None
    chosen = select_for_fit(classes, totals, order, class_weight, offset)
    if labels.ndim == 2:
        labels, weights = keep_columns(labels, weights, chosen.columns, chosen.multipliers)
    else:
        if chosen.multipliers is not None:
            weights = chosen.multipliers[labels] * (weights if weights.size else 1)
        if arrange or chosen.kept.size < len(classes):
            labels = chosen.places[labels]
    offsets = ABSENT if offset is None else per_row("offset", offset, n_rows)
    source = MemorySource(
        matrix, Response.of(labels, chosen.totals, weights, offsets), thread_count(n_jobs)
    )
    return chosen.data(compressed(source), classes)
