"""scikit-learn's scorers, as a cross-validation calls them."""

import copy
import inspect
import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing

from fastlogreg.estimators.accuracy import scored_reading
from fastlogreg.estimators.lazy import is_dask
from fastlogreg.kernels.jit import Array
from fastlogreg.response import expand
from fastlogreg.targets import Kind, as_target


def is_default(scoring: Any) -> bool:
    return scoring in (None, "warn")  # the second is scikit-learn's default


def _parameters(scorer: Any) -> Any:
    return inspect.signature(getattr(scorer, "_score_func", scorer)).parameters


def _takes_weights(scorer: Any) -> bool:
    names = _parameters(scorer)
    return "sample_weight" in names or any(p.kind is p.VAR_KEYWORD for p in names.values())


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
    if _takes_weights(get_scorer(scoring)):
        return {"sample_weight": weights}
    warnings.warn("scoring takes no sample_weight, so the scores are unweighted.", stacklevel=2)
    return {}


def rate(scorer: Any, model: Any, X: Any, y: Any, metadata: dict[str, Any]) -> float:
    """The scorer's figure. A metric needs hard labels, so it gets a row for each share of a row.

    A plain function of (model, X, y), or a metric that takes no weights, gets y as it is.
    """
    if hasattr(scorer, "_kwargs") and _takes_weights(scorer) and not is_dask(X):
        kind, (_, labels, _) = scored_reading(model).encode(as_target(y))
        if kind in (Kind.PROPORTIONS, Kind.SOFT):
            rows, classes, shares = expand(labels)
            metadata = of_rows(metadata, rows, len(labels))
            metadata["sample_weight"] = shares * np.asarray(metadata.get("sample_weight", 1.0))
            X, y = _safe_indexing(X.tocsr() if sp.issparse(X) else X, rows), model.classes_[classes]
    return float(scorer(model, X, y, **metadata))


def of_rows(metadata: dict[str, Any], rows: Array, n_rows: int) -> dict[str, Any]:
    """The metadata for some rows: whatever has one value a row is indexed."""
    return {
        name: _safe_indexing(value, rows) if np.shape(value)[:1] == (n_rows,) else value
        for name, value in metadata.items()
    }
