"""How much of each row a prediction gets right, for every kind of target."""

from typing import Any

import numpy as np
import pandas as pd

from fastlogreg.kernels.jit import Array
from fastlogreg.targets import Kind, Reading


def scored_reading(model: Any) -> Reading:
    """How a y is read to score a fitted model, whose classes may themselves be fractions."""
    proportions = np.asarray(model.classes_).tolist() == [0, 1]
    return Reading(one_vs_rest=model._multilabel(), proportions=proportions)


def shares_right(model: Any, y: Any, predicted: Array) -> Array:
    """The share of each row of `as_target(y)` that the model's predictions get right."""
    multilabel, classes = model._multilabel(), np.asarray(model.classes_)
    if (multilabel or y.ndim == 2) and y.shape[1:] != classes.shape:
        raise ValueError(
            f"y has shape {y.shape}, but the fit had {classes.size} "
            f"{'labels' if multilabel else 'classes'}. Give a column for each."
        )
    kind, (labels, codes, _) = scored_reading(model).encode(y)
    if multilabel:
        if kind is not Kind.MULTILABEL:
            raise ValueError("The fit had several labels, so y must hold only 0 and 1.")
        return (codes == predicted).all(axis=1)
    if kind is not Kind.CLASSES:
        return codes[np.arange(len(codes)), pd.Index(classes).get_indexer(predicted)]
    texts = [{isinstance(label, str) for label in each} for each in (labels, model.classes_)]
    if not texts[0] & texts[1]:
        raise ValueError(
            f"y has labels such as {labels[:3].tolist()}, but the fit had "
            f"{classes[:3].tolist()}. Give labels of the same type."
        )
    return labels[codes] == predicted
