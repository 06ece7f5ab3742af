"""From what a user passes to `fit` to a source of rows and its classes."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastlogreg.estimators.lazy import is_dask
from fastlogreg.kernels.jit import ABSENT, Array
from fastlogreg.kernels.threads import thread_count
from fastlogreg.labels import Labels, as_vector, check_classes, encode
from fastlogreg.sources import MemorySource, Source, as_matrix
from fastlogreg.sources.convert import check_length, per_row
from fastlogreg.sources.hollow import compressed
from fastlogreg.sources.matrix import Matrix

# Takes the sorted classes and y, and gives the classes' positions in the order to use.
Arrange = Callable[[Array, Any], Array]


class Data(NamedTuple):
    """A class that has no weight is absent, as it would be from repeated rows."""

    source: Source
    classes: Array


def class_multipliers(class_weight: Any, classes: Array, totals: Array) -> Array:
    """What each class's row weights are multiplied by."""
    if not isinstance(class_weight, Mapping):  # "balanced"
        present = totals > 0
        return present * totals.sum() / (present.sum() * np.where(present, totals, 1))
    absent = classes[[label not in class_weight for label in classes]].tolist()
    if absent and len(classes) - len(absent) < len(class_weight):  # a key is likely misspelt
        raise ValueError(
            f"The classes, {absent[:10]}, are not in class_weight, whose keys are "
            f"{list(class_weight)[:10]}. Write each key as y has it."
        )
    given = np.array([class_weight.get(label, 1) for label in classes], np.float64)
    if not (np.isfinite(given) & (given >= 0)).all():
        raise ValueError(f"class_weight must hold finite weights, 0 or more; got {class_weight}.")
    return given


def kept_classes(classes: Array, totals: Array, order: Array) -> tuple[Array, Array]:
    """Of the classes in `order`, those that have weight; and each class's place among them."""
    kept = order[totals[order] > 0]
    if not kept.size:
        raise ValueError("Every row has zero weight. Give some rows a weight above 0.")
    if kept.size == 1:
        raise ValueError(
            f"y has only one class, {classes[kept].tolist()[0]!r}"
            f"{' among the rows that have weight' if len(classes) > 1 else ''}. "
            "A fit needs samples of at least 2 classes."
        )
    places = np.zeros(len(classes), np.int32)
    places[kept] = np.arange(kept.size)
    return kept, places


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
    if arrange or len(classes) < 2 or 0 in totals.tolist():
        order = arrange(classes, y) if arrange else np.arange(len(classes))
        kept, places = kept_classes(classes, totals, order)
        classes, totals, index = classes[kept], totals[kept], places[index]
    offsets = ABSENT if offset is None else per_row("offset", offset, n_rows)
    source = MemorySource(matrix, index, totals, weights, offsets, thread_count(n_jobs))
    return Data(compressed(source), classes)
