"""scikit-learn's scorers, as a cross-validation calls them."""

import copy
import inspect
import warnings
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing

from fastlogreg.kernels.jit import Array


def is_default(scoring: Any) -> bool:
    return scoring in (None, "warn")  # the second is scikit-learn's default


def _parameters(scorer: Any) -> Any:
    return inspect.signature(getattr(scorer, "_score_func", scorer)).parameters


def for_classes(scoring: Any, classes: Array) -> Any:
    """The scorer, told of all the classes, which a fold may lack, and of which is the positive.

    As in scikit-learn's class, that is the second, unless the scorer names one.
    """
    scorer = get_scorer(scoring)
    if not hasattr(scorer, "_kwargs"):  # a plain function of (model, X, y)
        return scorer
    known = {"labels": classes} | ({"pos_label": classes[1]} if len(classes) == 2 else {})
    accepted, scorer = _parameters(scorer), copy.copy(scorer)
    scorer._kwargs = {name: known[name] for name in known if name in accepted} | scorer._kwargs
    return scorer


def weighting(scoring: Any, weights: Any) -> dict[str, Any]:
    """The argument that gives a scorer the rows' weights, or a warning if it takes none."""
    if weights is None:
        return {}
    names = _parameters(get_scorer(scoring))
    if "sample_weight" in names or any(p.kind is p.VAR_KEYWORD for p in names.values()):
        return {"sample_weight": weights}
    warnings.warn("scoring takes no sample_weight, so the scores are unweighted.", stacklevel=2)
    return {}


def of_rows(metadata: dict[str, Any], rows: Array, n_rows: int) -> dict[str, Any]:
    """The metadata for some rows: whatever has one value a row is indexed."""
    return {
        name: _safe_indexing(value, rows) if np.shape(value)[:1] == (n_rows,) else value
        for name, value in metadata.items()
    }
