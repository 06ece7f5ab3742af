"""A model lists its reference class first, while an estimator's `classes_` is sorted.

An estimator is fitted on the places of the classes in the model's order, then named and sorted.
"""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd


def name_classes(estimator: Any, classes: Sequence[str]) -> None:
    """Give their labels to the classes of an estimator that was fitted on their places."""
    estimator.classes_ = np.array(classes, object)
    if hasattr(estimator, "order_"):
        estimator.order_, estimator.classes_ = estimator.classes_, np.sort(estimator.classes_)
    if isinstance(weights := getattr(estimator, "class_weight", None), dict):
        estimator.class_weight = {classes[place]: weight for place, weight in weights.items()}


def reordered(estimator: Any, classes: Sequence[str]) -> Any:
    """A copy of the estimator whose `classes_` is in this order, with the same fit.

    An ordinal estimator is copied as it is, since its coefficients follow `order_`.
    """
    order = pd.Index([str(label) for label in estimator.classes_]).get_indexer(classes)
    result = copy.copy(estimator)
    if hasattr(estimator, "order_") or (np.diff(order) > 0).all():
        return result
    result.classes_ = estimator.classes_[order]
    for name, axis in (("coef_", 0), ("intercept_", 0), ("coefs_paths_", 3)):
        if (array := vars(estimator).get(name)) is not None:
            # Two classes share one row, which is the log odds of the second.
            setattr(result, name, 0.0 - array if len(order) == 2 else array.take(order, axis))
    if len(order) == 2 and getattr(estimator, "threshold", None) is not None:
        result.threshold = 1 - estimator.threshold
    if len(order) == 2 and hasattr(estimator, "lower_bounds"):
        result.lower_bounds = _negated(estimator.upper_bounds)
        result.upper_bounds = _negated(estimator.lower_bounds)
    return result


def _negated(bounds: Any) -> Any:
    return None if bounds is None else np.negative(bounds).tolist()
