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

from fastlogreg.files.columns import Column, named_column
from fastlogreg.files.notices import quoted
from fastlogreg.files.reading import Source, read_batches, read_table
from fastlogreg.workflow import metrics
from fastlogreg.workflow.dataset import Dataset, Schema, split_names
from fastlogreg.workflow.encoders import Number, OneHot, Surprises, Words
from fastlogreg.workflow.features import DENSE_WIDTH, Preprocessor, report_surprises
from fastlogreg.workflow.labels import named_level
from fastlogreg.workflow.options import Reading

FEATURE_CELLS = 1 << 23  # 64 MB
_ENCODERS = {"number": Number, "date": Number, "category": OneHot, "text": Words}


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
        schema = Schema([Column(name, "number") for name in names])
        preprocessor = Preprocessor([Number(name, impute=False) for name in names])
        classes = estimator.classes_
        positive = str(classes[1]) if len(classes) == 2 else None
        threshold = getattr(estimator, "threshold", None) if positive else None
        bare = copy.copy(estimator)
        del bare.feature_names_in_  # they are matched here, and it is given arrays
        return cls(bare, Recipe(schema, preprocessor, None, positive, threshold))

    @property
    def classes(self) -> list[str]:
        return [str(label) for label in self.estimator.classes_]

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

    def probabilities(self, data: Dataset, surprises: Surprises | None = None) -> np.ndarray:
        preprocessor = self.recipe.preprocessor
        # A narrow file can make many features, so they are built for a few rows at a time.
        step = 1 + FEATURE_CELLS // (
            DENSE_WIDTH + len(preprocessor.encoders) + len(preprocessor.terms)
        )
        found = np.empty((len(data), len(self.classes)))
        for rows in (slice(at, at + step) for at in range(0, len(data), step)):
            found[rows] = self.estimator.predict_proba(
                preprocessor.transform(data.take(rows), surprises)
            )
        return found

    def predict_batches(
        self, source: Source, reading: Reading | None = None, keep: Sequence[str] = ()
    ) -> Iterator[pd.DataFrame]:
        """The rows of `predict`, a bounded number at a time."""
        reading = reading or Reading()
        surprises: Surprises = Counter()
        headings = ["prediction", *(f"probability_{label}" for label in self.classes)]
        for batch in read_batches(source, reading):
            names = batch.table.column_names
            kept = [named_column(name, names, "--keep") for name in split_names(keep, names)]
            if clash := set(kept) & set(headings):
                raise ValueError(f"--keep {quoted(min(clash))} is also a column of the output.")
            probabilities = self.probabilities(self.recipe.schema.read(batch, reading), surprises)
            predicted = pd.Categorical.from_codes(self.decide(probabilities), self.classes)
            columns = {name: batch.cells(name).strings.to_pandas() for name in kept}
            columns |= dict(zip(headings, [predicted, *probabilities.T], strict=True))
            yield pd.DataFrame(columns)
        report_surprises(surprises)

    def predict(
        self, source: Source, reading: Reading | None = None, keep: Sequence[str] = ()
    ) -> pd.DataFrame:
        """For each row in order: the kept columns, `prediction`, and a probability per class."""
        table = pd.concat(self.predict_batches(source, reading, keep), ignore_index=True)
        return table.set_axis(source.index) if isinstance(source, pd.DataFrame) else table

    def evaluate(
        self, source: Source, reading: Reading | None = None, target: str | None = None
    ) -> dict[str, Any]:
        """The metrics on a labelled file."""
        schema, reading = self.recipe.schema, reading or Reading()
        batch = read_table(source, reading)
        if target:
            target = named_column(target, batch.table.column_names, "--target")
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
        place = named_level(label, self.classes, self.recipe.schema.match_case, "--positive")
        return replace(self, recipe=structs.replace(self.recipe, positive=self.classes[place]))

    def coefficients(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The coefficients in the columns' own units, and the intercept or ordinal thresholds.

        Each has a column per class; two classes and ordinal models have only one.
        """
        estimator, classes = self.estimator, self.classes
        coef, shift = self.recipe.preprocessor.in_own_units(np.atleast_2d(estimator.coef_))
        if hasattr(estimator, "thresholds_"):
            headings = ["higher"]
            cuts = [f"{low}|{high}" for low, high in itertools.pairwise(classes)]
            constants = pd.DataFrame(estimator.thresholds_ - shift, cuts, headings)
        else:
            headings = classes[-len(coef) :]
            constants = pd.DataFrame([estimator.intercept_ + shift], ["intercept"], headings)
        return pd.DataFrame(coef.T, self.recipe.preprocessor.names, headings), constants
