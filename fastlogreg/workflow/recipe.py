"""All of a model but its estimator: how a table is read, encoded and decided on."""

from typing import Any

import pandas as pd
from msgspec import Struct

from fastlogreg.files.columns import Column
from fastlogreg.tables.encoders import Number, OneHot, Words
from fastlogreg.tables.features import Preprocessor
from fastlogreg.tables.transformer import TableEncoder
from fastlogreg.workflow.dataset import Schema
from fastlogreg.workflow.labels import LabelType

_ENCODERS = {"number": Number, "date": Number, "category": OneHot, "text": Words}
_LABEL_TYPES: dict[str, LabelType] = {
    "boolean": "boolean",
    "integer": "integer",
    "floating": "float",
    "date": "date",
    "datetime": "timestamp",
    "datetime64": "timestamp",
}


class Recipe(Struct, frozen=True, forbid_unknown_fields=True):
    """All of a model but its estimator."""

    schema: Schema
    preprocessor: Preprocessor
    rows: int | None = None  # that it was trained on
    positive: str | None = None
    threshold: float | None = None  # for the second of two classes
    classes: list[str] = []  # in the model's order; if empty, the order is the estimator's

    def __post_init__(self) -> None:
        read = [(column.name, _ENCODERS[column.kind]) for column in self.schema.columns]
        if read != [(encoder.column, type(encoder)) for encoder in self.preprocessor.encoders]:
            raise ValueError("The columns and their encoders do not match.")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise ValueError("The threshold must be between 0 and 1.")


def is_multilabel(estimator: Any) -> bool:
    return getattr(estimator, "multi_class_", None) == "multilabel"


def recipe_for(estimator: Any, encoder: TableEncoder | None) -> Recipe:
    """The recipe of an estimator fitted in Python: behind this encoder, or on named numbers."""
    if encoder is None:
        names, missing = list(estimator.feature_names_in_), []
        columns = [Column(name, "number") for name in names]
        preprocessor = Preprocessor([Number(name, impute=False) for name in names])
    else:
        preprocessor, missing = encoder.preprocessor_, list(encoder.reading().missing)
        columns = encoder.types_
    classes = getattr(estimator, "order_", estimator.classes_)
    kind = _LABEL_TYPES.get(pd.api.types.infer_dtype(classes), "text")
    schema = Schema(columns, missing=missing, label_type=kind)
    if len(classes) > 2 or is_multilabel(estimator):
        return Recipe(schema, preprocessor)
    return Recipe(
        schema, preprocessor, None, str(classes[1]), getattr(estimator, "threshold", None)
    )
