"""A fitted estimator together with the way from a file's columns to its features."""

import copy
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from msgspec import Struct, structs

from fastlogreg.files.batches import Batch
from fastlogreg.files.columns import Column
from fastlogreg.files.names import named_column
from fastlogreg.files.notices import quoted
from fastlogreg.files.reading import Source, read_batches, read_table
from fastlogreg.workflow import metrics
from fastlogreg.workflow.dataset import Dataset, Schema, split_names
from fastlogreg.workflow.encoders import Number, OneHot, Surprises, Words
from fastlogreg.workflow.features import DENSE_WIDTH, Preprocessor, report_surprises
from fastlogreg.workflow.labels import LabelType, named_level, typed_labels
from fastlogreg.workflow.options import Reading

FEATURE_CELLS = 1 << 23  # 64 MB
_ENCODERS = {"number": Number, "date": Number, "category": OneHot, "text": Words}
_LABEL_TYPES: dict[str, LabelType] = {
    "boolean": "boolean",
    "integer": "integer",
    "floating": "float",
}


class Recipe(Struct, frozen=True, forbid_unknown_fields=True):
    """All of a model but its estimator."""

    schema: Schema
    preprocessor: Preprocessor
    rows: int | None = None  # that it was trained on
    positive: str | None = None
    threshold: float | None = None  # for the second of two classes

    def __post_init__(self) -> None:
        read = [(column.name, _ENCODERS[column.kind]) for column in self.schema.columns]
        if read != [(encoder.column, type(encoder)) for encoder in self.preprocessor.encoders]:
            raise ValueError("The columns and their encoders do not match.")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise ValueError("The threshold must be between 0 and 1.")


@dataclass(frozen=True)
class Model:
    """What `train` makes. Its methods take a path or a DataFrame with the original columns."""

    estimator: Any
    recipe: Recipe

    @classmethod
    def around(cls, estimator: Any) -> "Model":
        """A model that hands named numeric columns to an estimator as they are."""
        if not hasattr(estimator, "feature_names_in_"):
            raise ValueError(
                "This estimator was fitted without column names, so a file cannot be matched to "
                "it. Fit it on a DataFrame, or make the model with `fastlogreg train`."
            )
        names = list(estimator.feature_names_in_)
        classes = getattr(estimator, "order_", estimator.classes_)
        kind = _LABEL_TYPES.get(pd.api.types.infer_dtype(classes), "text")
        schema = Schema([Column(name, "number") for name in names], label_type=kind)
        preprocessor = Preprocessor([Number(name, impute=False) for name in names])
        positive = str(classes[1]) if len(classes) == 2 else None
        threshold = getattr(estimator, "threshold", None) if positive else None
        bare = copy.copy(estimator)
        del bare.feature_names_in_  # they are matched here, and it is given arrays
        return cls(bare, Recipe(schema, preprocessor, None, positive, threshold))

    @property
    def classes(self) -> list[str]:
        """The labels as text, in the model's order: for an ordinal one, from low to high."""
        return [str(label) for label in getattr(self.estimator, "order_", self.estimator.classes_)]

    def about(self) -> dict[str, Any]:
        """What is predicted, and what the metrics refer to."""
        recipe, classes = self.recipe, self.classes
        threshold = 0.5 if recipe.threshold is None else recipe.threshold
        if recipe.positive == classes[0]:
            threshold = 1 - threshold
        return {
            "target": recipe.schema.target,
            "classes": classes,
            "positive": recipe.positive,
            "threshold": threshold if len(classes) == 2 else None,
        }

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The place of each row's predicted class."""
        if self.recipe.threshold is None:
            return probabilities.argmax(axis=1)
        return (probabilities[:, 1] > self.recipe.threshold).astype(np.intp)

    def probabilities_of(self, X: Any) -> np.ndarray:
        """For each row of features, the probabilities in the order of `classes`."""
        estimator = self.estimator
        probabilities = estimator.predict_proba(X)
        if hasattr(estimator, "order_"):
            return probabilities[:, pd.Index(estimator.classes_).get_indexer(estimator.order_)]
        return probabilities

    def probabilities(self, data: Dataset, surprises: Surprises | None = None) -> np.ndarray:
        preprocessor = self.recipe.preprocessor
        # A narrow file can make many features, so they are built for a few rows at a time.
        step = 1 + FEATURE_CELLS // (
            DENSE_WIDTH + len(preprocessor.encoders) + len(preprocessor.terms)
        )
        found = np.empty((len(data), len(self.classes)))
        for rows in (slice(at, at + step) for at in range(0, len(data), step)):
            found[rows] = self.probabilities_of(preprocessor.transform(data.take(rows), surprises))
        return found

    def predict_batches(
        self, source: Source, reading: Reading | None = None, keep: Sequence[str] = ()
    ) -> Iterator[pd.DataFrame]:
        """The lines of `fastlogreg predict`, a bounded number at a time. The labels are text."""
        surprises: Surprises = Counter()
        reading = reading or Reading()
        for batch in read_batches(source, reading):
            yield self._lines(batch, reading, keep, surprises)
        report_surprises(surprises)

    def _lines(
        self, batch: Batch, reading: Reading, keep: Sequence[str], surprises: Surprises
    ) -> pd.DataFrame:
        headings = ["prediction", *(f"probability_{label}" for label in self.classes)]
        names = batch.table.column_names
        kept = [named_column(name, names, "keep") for name in split_names(keep, names)]
        if clash := set(kept) & set(headings):
            raise ValueError(f"In `keep`, {quoted(min(clash))} is also a column of the output.")
        probabilities = self.probabilities(self.recipe.schema.read(batch, reading), surprises)
        predicted = pd.Categorical.from_codes(self.decide(probabilities), self.classes)
        columns = {name: batch.cells(name).strings.to_pandas() for name in kept}
        columns |= dict(zip(headings, [predicted, *probabilities.T], strict=True))
        table = pd.DataFrame(columns)
        if batch.span is None or len(batch.span) == len(table):
            return table
        return table.set_axis(batch.rows).reindex(batch.span).reset_index(drop=True)

    def predict(
        self, source: Source, reading: Reading | None = None, keep: Sequence[str] = ()
    ) -> pd.DataFrame:
        """For each row in order: the kept columns, `prediction`, and a probability per class.

        The labels have the type that they had in training. A skipped row of a sheet is all gaps.
        """
        table = pd.concat(self.predict_batches(source, reading, keep), ignore_index=True)
        if (kind := self.recipe.schema.label_type) != "text":
            labels, codes = typed_labels(self.classes, kind), table["prediction"].cat.codes
            nullable = pd.array(labels).take(codes, allow_fill=True)
            table["prediction"] = nullable if (codes < 0).any() else labels[codes]
        return table.set_axis(source.index) if isinstance(source, pd.DataFrame) else table

    def evaluate(
        self, source: Source, reading: Reading | None = None, target: str | None = None
    ) -> dict[str, Any]:
        """The metrics on a labelled file."""
        schema, reading = self.recipe.schema, reading or Reading()
        batch = read_table(source, reading)
        if target:
            target = named_column(target, batch.table.column_names, "target")
            schema = structs.replace(schema, target=target)
        return self.score(schema.read_labelled(batch, reading, self.classes))

    def score(self, data: Dataset) -> dict[str, Any]:
        surprises: Surprises = Counter()
        probabilities = self.probabilities(data, surprises)
        report_surprises(surprises)
        label = self.recipe.positive
        positive = None if label is None else self.classes.index(label)
        predicted = self.decide(probabilities)
        return metrics.score(data.y, predicted, probabilities, data.weights, self.classes, positive)

    def with_positive(self, label: str) -> "Model":
        """The same predictions, with the metrics referring to another class."""
        place = named_level(label, self.classes, self.recipe.schema.match_case, "positive")
        return replace(self, recipe=structs.replace(self.recipe, positive=self.classes[place]))

    def coefficients(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The coefficients in the columns' own units, and the intercept or ordinal thresholds.

        Each has a column per class; two classes and ordinal models have only one. They give a
        row's score with each gap taken as 0.
        """
        estimator, classes, preprocessor = self.estimator, self.classes, self.recipe.preprocessor
        coef, shift = preprocessor.in_own_units(np.atleast_2d(estimator.coef_))
        if hasattr(estimator, "thresholds_"):
            headings = ["higher"]
            cuts = [f"{low}|{high}" for low, high in itertools.pairwise(classes)]
            constants = pd.DataFrame(estimator.thresholds_ - shift, cuts, headings)
        else:
            headings = classes[-len(coef) :]
            constants = pd.DataFrame([estimator.intercept_ + shift], ["intercept"], headings)
        return preprocessor.with_gaps_as_zero(coef).set_axis(headings, axis=1), constants
