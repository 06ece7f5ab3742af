"""The classes of a fit: their weights, their order, and those that have no weight.

A solver sees only the classes that have weight. The others stay in the fitted model, with
probability 0: zero coefficients and an intercept of minus infinity.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.sources import Source

# Takes the sorted classes and y, and gives the classes' positions in the order to use.
Arrange = Callable[[Array, Any], Array]


class Data(NamedTuple):
    """A training set. The source's class k is `classes[kept[k]]`."""

    source: Source
    classes: Array  # every label of y, sorted
    order: Array  # positions in `classes`, from the lowest class to the highest
    kept: Array  # the part of `order` that has weight


def class_multipliers(class_weight: Any, classes: Array, totals: Array) -> Array:
    """What each class's row weights are multiplied by."""
    if not isinstance(class_weight, Mapping):  # "balanced"
        even = totals.sum() / max(np.count_nonzero(totals), 1)
        return np.divide(even, totals, out=np.zeros(totals.size), where=totals > 0)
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


def check_several(classes: Array) -> None:
    if len(classes) == 1:
        raise ValueError(
            f"y has only one class, {classes.tolist()[0]!r}. "
            "A fit needs samples of at least 2 classes."
        )


def check_some_weight(weights: Array) -> None:
    if not weights.any():
        raise ValueError("Every row has zero weight. Give some rows a weight above 0.")


def kept_classes(totals: Array, order: Array) -> tuple[Array, Array]:
    """Of the classes in `order`, those that have weight; and each class's place among them."""
    check_some_weight(totals)
    kept = order[totals[order] > 0]
    places = np.zeros(totals.size, np.int32)
    places[kept] = np.arange(kept.size)
    return kept, places


def widen(
    coef: Array, intercept: Array, kept: Array, n_classes: int, one_vs_rest: bool
) -> tuple[Array, Array]:
    """From the (scores, features) fit of the `kept` classes, the same model of all the classes."""
    if kept.size == n_classes:
        return coef, intercept
    if n_classes == 2:  # the one score is the log odds of the second class
        return coef, np.array([np.inf if kept[0] == 1 else -np.inf])
    if kept.size == 2:
        shares = np.array([-1.0, 1.0] if one_vs_rest else [-0.5, 0.5])
        coef, intercept = shares[:, None] * coef + 0.0, shares * intercept + 0.0
    wide_coef, wide_intercept = np.zeros((n_classes, coef.shape[1])), np.full(n_classes, -np.inf)
    wide_coef[kept], wide_intercept[kept] = coef, intercept
    return wide_coef, wide_intercept


def narrow(coef: Array, intercept: Array, kept: Array, one_vs_rest: bool) -> tuple[Array, Array]:
    """The inverse of `widen`, where two classes or more are kept."""
    if intercept.size == 1:
        return coef, intercept
    coef, intercept = coef[kept], intercept[kept]
    if kept.size > 2:
        return coef, intercept
    if one_vs_rest:
        return coef[1:], intercept[1:]
    return np.diff(coef, axis=0), np.diff(intercept)


def sole_class_fit(source: Source) -> tuple[Array, Array, dict[str, Any]]:
    """If one class has all the weight, F is 0 with no slopes: that fit, and its attributes."""
    source.explain_nonfinite()
    attributes = {
        "n_features_in_": source.n_features,
        "n_iter_": np.zeros(1, np.int32),
        "n_passes_": int(source.tally.passes),
        "converged_": True,
        "optimality_gap_": 0.0,
        "cost_history_": np.zeros(1),
    }
    return np.zeros((1, source.n_features)), np.zeros(1), attributes


def linear_model(data: Data, coef: Array, intercept: Array, multi_class: str) -> dict[str, Any]:
    """The attributes that predict, from the (scores, features) fit of the kept classes."""
    n_classes, one_vs_rest = len(data.classes), multi_class == "ovr"
    coef, intercept = widen(coef, intercept, data.kept, n_classes, one_vs_rest)
    kind = "binary" if n_classes == 2 else "ovr" if one_vs_rest else "multinomial"
    model = {"coef_": coef, "intercept_": intercept, "classes_": data.classes, "multi_class_": kind}
    return model | {"needs_offset_": True} if data.source.has_offset else model
