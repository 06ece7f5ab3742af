"""`partial_fit`: stochastic gradient descent on one chunk of a stream."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from fastlogreg.estimators import fitting
from fastlogreg.estimators.classes import (
    Data,
    check_several,
    check_some_weight,
    class_multipliers,
    linear_model,
    select,
    sole_class_fit,
)
from fastlogreg.estimators.data import labelled_rows
from fastlogreg.kernels.jit import ABSENT, Array
from fastlogreg.kernels.threads import thread_count
from fastlogreg.labels import as_vector, encode
from fastlogreg.response import Response
from fastlogreg.solvers.textbook import safe_rate, sgd_epoch
from fastlogreg.sources import MemorySource
from fastlogreg.sources.convert import per_row
from fastlogreg.targets import Reading

_STEADY_ROWS = 3_000  # after this many rows, the rate falls as one over their square root


def _classes(model: Any, classes: Any) -> Array:
    known = vars(model).get("classes_")
    if classes is None:
        if known is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return known
    given = encode(as_vector(classes)).classes
    check_several(given)
    if known is not None and not np.array_equal(known, given):
        raise ValueError(f"classes={given} is not the same as on the last call: {known}.")
    return given


def _chunk(model: Any, X: Any, y: Any, classes: Array, sample_weight: Any, offset: Any) -> Data:
    reading = Reading(proportions=classes.tolist() == [0, 1], refuser="partial_fit")
    matrix, _, (seen, index, _) = labelled_rows(X, y, reading)
    n_rows = matrix.shape[0]
    places = pd.Index(classes).get_indexer(seen).astype(np.int32)
    if places.min() < 0:
        raise ValueError(f"y has labels that are not in classes: {seen[places < 0]}.")
    index = places[index]
    weights = per_row(
        "sample_weight", 1 if sample_weight is None else sample_weight, n_rows, signed=False
    )
    if isinstance(model.class_weight, str):
        raise ValueError("A stream's class totals are unknown: give class_weight as a dict.")
    # A class that this chunk lacks may come later. Only `class_weight` leaves one out for good.
    multipliers = class_multipliers(model.class_weight or {}, classes, ABSENT)
    weights = weights * multipliers[index]
    check_some_weight(weights)
    chosen = select(multipliers)
    index = chosen.places[index]
    totals = np.bincount(index, weights, chosen.kept.size)
    offsets = ABSENT if offset is None else per_row("offset", offset, n_rows)
    response = Response.of(index, totals, weights, offsets)
    return chosen.data(MemorySource(matrix, response, thread_count(model.n_jobs)), classes)


def learn_chunk(
    model: Any, X: Any, y: Any, classes: Any, sample_weight: Any, offset: Any
) -> dict[str, Any]:
    """The model's fitted attributes after one more chunk."""
    old, classes = vars(model), _classes(model, classes)
    if old.get("multi_class_") == "multilabel":
        raise ValueError("partial_fit cannot go on from a fit to several labels. Use fit.")
    if "coef_" in old:
        model.decision_function(X)  # raises if the columns have changed
    data = _chunk(model, X, y, classes, sample_weight, offset)
    names = {name: old[name] for name in ["feature_names_in_"] if name in old}
    if data.trivial:
        coef, intercept, fitted = sole_class_fit(data.source)
        return names | fitted | linear_model(data, coef, intercept, model.multi_class)
    source, loss = data.source, data.loss(model.multi_class)
    objective = fitting.make_objective(model, source, loss, *model._strength()).uncentred()
    if not objective.penalty.smooth:
        raise ValueError(
            'partial_fit takes an L2 penalty or none, with no bounds. Use fit with solver="auto".'
        )
    params = np.zeros(objective.size)
    if "coef_" in old:
        coef, intercept = model._weights()
        # A class that had no weight in `fit` may have some now, so its intercept starts afresh.
        intercept = np.where(np.isinf(intercept), 0.0, intercept)
        coef, intercept = data.narrow(coef.T, intercept, model.multi_class)
        params = objective.pack(coef.T, intercept)
    history = list(old.get("cost_history_", ()))
    weight, rows = source.weight, old.get("rows_seen_", 0)
    total = old.get("weight_seen_", 0.0) + weight
    rate = model.learning_rate
    if isinstance(rate, str):
        rate = min(safe_rate(objective), old.get("learning_rate_", np.inf))
    # A chunk smaller than a mini-batch takes a smaller step, or its noise would swamp the model.
    damped = rate * min(1, source.n_rows / 32) / np.sqrt(1 + rows / _STEADY_ROWS)
    params = sgd_epoch(objective, params, damped, total, check_random_state(model.random_state))
    point = objective.evaluate(params)
    if not np.isfinite(point.value):
        raise ValueError(f"Gradient descent diverges at learning_rate={rate:g}. Lower the rate.")
    history.append(point.loss / weight + (point.value - point.loss) / total)
    coef, intercept = fitting.own_units(objective, params)
    linear = linear_model(data, coef, intercept, model.multi_class)
    return {
        **names,
        **linear,
        "n_features_in_": source.n_features,
        "n_iter_": np.array([len(history)], np.int32),
        "n_passes_": source.tally.passes,
        "converged_": False,
        "cost_history_": np.array(history),
        "learning_rate_": float(rate),
        "rows_seen_": rows + source.n_rows,
        "weight_seen_": total,
    }
