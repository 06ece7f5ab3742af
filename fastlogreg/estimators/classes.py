"""The classes of a fit: their weights, their order, and those that have no weight.

A solver sees only the classes that have weight. The others stay in the fitted model, with
probability 0: zero coefficients and an intercept of minus infinity. Likewise, of several labels it
sees only those that vary. One that every row has gets an intercept of plus infinity.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.losses import Loss, MultiLabel, Softmax
from fastlogreg.sources import Source

# Takes the sorted classes and y, and gives the classes' positions in the order to use.
Arrange = Callable[[Array, Any], Array]


class Data(NamedTuple):
    """A training set. The source's class k is `classes[kept[k]]`."""

    source: Source
    classes: Array  # every label of y, sorted
    order: Array  # positions in `classes`, from the lowest class to the highest
    kept: Array  # the part of `order` that has weight
    # With several labels: the intercept that each has if it never varies, and so is not kept.
    certainties: Array | None = None

    @property
    def multilabel(self) -> bool:
        return self.certainties is not None

    @property
    def trivial(self) -> bool:
        """Whether there is nothing to fit, as `sole_class_fit` describes."""
        return self.kept.size == (0 if self.multilabel else 1)

    @property
    def n_scores(self) -> int:
        """The rows of the fitted model's `coef_`."""
        return len(self.classes) if self.multilabel or len(self.classes) > 2 else 1

    def loss(self, multi_class: str) -> Loss:
        if self.multilabel:
            return MultiLabel(self.kept.size)
        return choose_loss(multi_class, self.kept.size)

    def widen(self, coef: Array, intercept: Array, multi_class: str) -> tuple[Array, Array]:
        """From the (scores, features) fit of the kept classes, the same model of all of them."""
        if self.certainties is None:
            return widen(coef, intercept, self.kept, len(self.classes), multi_class == "ovr")
        wide_coef, wide_intercept = (
            np.zeros((self.n_scores, coef.shape[1])),
            self.certainties.copy(),
        )
        wide_coef[self.kept], wide_intercept[self.kept] = coef, intercept
        return wide_coef, wide_intercept

    def narrow(self, coef: Array, intercept: Array, multi_class: str) -> tuple[Array, Array]:
        """The inverse of `widen`."""
        if self.multilabel:
            return coef[self.kept], intercept[self.kept]
        return narrow(coef, intercept, self.kept, multi_class == "ovr")

    def within(self, whole: "Data") -> "Data":
        """These rows, whose classes are those that `whole` keeps, in terms of all its classes."""
        certainties = None
        if whole.certainties is not None:
            certainties = whole.certainties.copy()
            certainties[self.classes] = self.certainties
        kept = whole.kept[self.kept]
        return Data(self.source, whole.classes, whole.order, kept, certainties)


def choose_loss(multi_class: str, n_classes: int) -> Loss:
    if n_classes == 2:
        return Loss(2)
    return Loss(n_classes, one_vs_rest=True) if multi_class == "ovr" else Softmax(n_classes)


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
    if not np.count_nonzero(weights):
        raise ValueError("Every row has zero weight. Give some rows a weight above 0.")


class Selection(NamedTuple):
    """The classes that a solver sees, and their weights."""

    order: Array
    kept: Array
    certainties: Array | None  # these three are as in `Data`
    columns: Array  # the classes of the source: `kept`, unless that is empty
    places: Array  # each class's position among those
    multipliers: Array | None  # of each class's row weights
    totals: Array  # of `columns`, after the multipliers

    def data(self, source: Source, classes: Array) -> Data:
        return Data(source, classes, self.order, self.kept, self.certainties)


def select(
    totals: Array, order: Array | None = None, multipliers: Array | None = None
) -> Selection:
    """Leave out what has no weight in these `response.class_totals`, once they are multiplied."""
    order = np.arange(len(totals)) if order is None else order
    totals = totals if multipliers is None else totals * multipliers
    check_some_weight(totals)
    if totals.ndim == 2:
        kept, certainties = order[totals.all(axis=1)], np.where(totals[:, 1] > 0, np.inf, -np.inf)
    else:
        kept, certainties = order[totals[order] > 0], None
    columns, places = kept if kept.size else order, np.zeros(len(totals), np.int32)
    places[columns] = np.arange(columns.size)
    return Selection(order, kept, certainties, columns, places, multipliers, totals[columns])


def select_for_fit(
    classes: Array, totals: Array, order: Array | None, class_weight: Any, offset: Any
) -> Selection:
    """`select`, once the arguments of a fit are known to suit its classes."""
    check_several(classes)
    if totals.ndim == 2 and offset is not None:
        raise ValueError("offset is for one label of two classes; y has several labels.")
    if class_weight is None:
        return select(totals, order)
    if totals.ndim == 2:
        raise ValueError(
            "`class_weight` would give a row another weight for each of several labels, which "
            "shared passes cannot do. Use `sample_weight` or `threshold`; or, to fit one label at "
            "a time, OneVsRestClassifier(LogisticRegression(class_weight=...))."
        )
    return select(totals, order, class_multipliers(class_weight, classes, totals))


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
    """The fit with no slopes, and its attributes. Its F is 0 if the rows' targets never vary."""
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
    coef, intercept = data.widen(coef, intercept, multi_class)
    if data.multilabel:
        kind = "multilabel"
    elif len(data.classes) == 2:
        kind = "binary"
    else:
        kind = "ovr" if multi_class == "ovr" else "multinomial"
    model = {"coef_": coef, "intercept_": intercept, "classes_": data.classes, "multi_class_": kind}
    return model | {"needs_offset_": True} if data.source.has_offset else model
