"""A fitted estimator together with the way from a file's columns to its features."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from msgspec import structs

from fastlogreg.files.batches import Batch
from fastlogreg.files.names import find_column, named_column, split_names
from fastlogreg.files.notices import collecting, notice, quoted
from fastlogreg.files.reading import Source, read_batches, read_table
from fastlogreg.files.sheets import total_label
from fastlogreg.tables.encoders import OneHot, Surprises
from fastlogreg.tables.features import report_surprises
from fastlogreg.tables.levels import named_level, places
from fastlogreg.workflow.class_order import reordered
from fastlogreg.workflow.labels import typed_labels
from fastlogreg.workflow.options import Reading
from fastlogreg.workflow.recipe import Recipe, is_multilabel
from fastlogreg.workflow.scoring import Scorer


@dataclass(frozen=True)
class Model:
    """What `train` makes: an estimator, and the way from a table's columns to its features.

    A `source` is the path of a file, or a table of pandas, polars or Arrow, with the original
    columns. They are matched by name. `reading` says how a file is written.
    """

    estimator: Any
    recipe: Recipe

    @property
    def _scorer(self) -> Scorer:
        return Scorer(self.estimator, self.recipe)

    @property
    def classes(self) -> list[str]:
        """The labels as text, in the model's order: for an ordinal one, from low to high."""
        return self._scorer.classes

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

    def predict(
        self, source: Source, reading: Reading | None = None, keep: Sequence[str] = ()
    ) -> pd.DataFrame:
        """For each row of `source`: the kept columns, `prediction`, and a probability per class.

        The labels have the type that they had in training. A skipped row of a sheet is all gaps.
        A model of several labels has a column `prediction_LABEL`, of 0 and 1, for each.
        """
        table = pd.concat(self.predict_batches(source, reading, keep), ignore_index=True)
        if (kind := self.recipe.schema.label_type) != "text" and not is_multilabel(self.estimator):
            labels, codes = (
                typed_labels(self.classes, kind),
                table["prediction"].cat.codes.to_numpy(),
            )
            nullable = pd.array(labels).take(codes, allow_fill=True)
            table["prediction"] = nullable if (codes < 0).any() else labels[codes]
        return table.set_axis(source.index) if isinstance(source, pd.DataFrame) else table

    def probabilities(self, source: Source, reading: Reading | None = None) -> np.ndarray:
        """An array with a row for each row of `source`, and a column for each of `classes`."""
        return self.predict(source, reading).iloc[:, -len(self.classes) :].to_numpy()

    def predict_batches(
        self, source: Source, reading: Reading | None = None, keep: Sequence[str] = ()
    ) -> Iterator[pd.DataFrame]:
        """The rows of `predict` for `source`, a bounded number at a time. The labels are text."""
        surprises: Surprises = Counter()
        reading = reading or Reading()
        for batch in read_batches(source, reading):
            if batch.totals and self._can_be_data(batch.take(batch.rows == batch.totals), reading):
                notice(f"Row {batch.totals} may hold totals. It is predicted like any other.")
            else:
                batch = batch.without_totals()
            yield self._lines(batch, reading, keep, surprises)
        report_surprises(surprises)

    def _can_be_data(self, row: Batch, reading: Reading) -> bool:
        """Whether the model can score a row that seems to hold totals, and knows any "Total" in it.

        Figures may equal the sums by chance, and a needless prediction is better than a lost one.
        """
        if (label := total_label(row)) and not self._is_level(row, label):
            return False
        try:
            with collecting(hold=True):
                self._scorer.probabilities(self.recipe.schema.read(row, reading), Counter())
        except ValueError:
            return False
        return True

    def _is_level(self, row: Batch, name: str) -> bool:
        cell, match_case = row.table[name].to_pylist(), self.recipe.schema.match_case
        return any(
            places(cell, list(filter(None, encoder.levels)), match_case, encoder.verbatim)[0] >= 0
            for encoder in self.recipe.preprocessor.encoders
            if isinstance(encoder, OneHot)
            and find_column(encoder.column, row.table.column_names) == name
        )

    def _lines(
        self, batch: Batch, reading: Reading, keep: Sequence[str], surprises: Surprises
    ) -> pd.DataFrame:
        names = batch.table.column_names
        kept = [named_column(name, names, "keep") for name in split_names(keep, names)]
        found = self._scorer.probabilities(self.recipe.schema.read(batch, reading), surprises)
        results = self._predictions(found)
        results |= {f"probability_{label}": found[:, k] for k, label in enumerate(self.classes)}
        if clash := set(kept) & set(results):
            raise ValueError(f"In `keep`, {quoted(min(clash))} is also a column of the output.")
        columns = {name: batch.cells(name).strings.to_pandas() for name in kept}
        table = pd.DataFrame(columns | results)
        if batch.span is None or len(batch.span) == len(table):
            return table
        return table.set_axis(batch.rows).reindex(batch.span).reset_index(drop=True)

    def _predictions(self, probabilities: np.ndarray) -> dict[str, Any]:
        if not is_multilabel(self.estimator):
            codes = self._scorer.decide(probabilities)
            return {"prediction": pd.Categorical.from_codes(codes, self.classes)}
        threshold = getattr(self.estimator, "threshold", None)
        present = probabilities > (0.5 if threshold is None else threshold)
        return {
            f"prediction_{label}": pd.array(present[:, k], "Int64")
            for k, label in enumerate(self.classes)
        }

    def evaluate(
        self, source: Source, reading: Reading | None = None, target: str | None = None
    ) -> dict[str, Any]:
        """Every metric on `source`, whose labels are in `target`, or where training had them."""
        if is_multilabel(self.estimator):
            raise ValueError(
                "This model gives each row several labels, and `target` is one column. Score its "
                "predictions with sklearn.metrics."
            )
        schema, reading = self.recipe.schema, reading or Reading()
        batch = read_table(source, reading)
        if target:
            target = named_column(target, batch.table.column_names, "target")
            schema = structs.replace(schema, target=target)
        tally = self._scorer.tally(schema.read_labelled(batch, reading, self.classes))
        return self._scorer.figures([tally])

    def score(
        self, source: Source, reading: Reading | None = None, target: str | None = None
    ) -> float:
        """The accuracy on `source`, as `evaluate` finds it."""
        return float(self.evaluate(source, reading, target)["accuracy"])

    def with_positive(self, label: object) -> "Model":
        """The same predictions, with the metrics referring to the class `label`."""
        place = named_level(label, self.classes, self.recipe.schema.match_case, "positive")
        return replace(self, recipe=structs.replace(self.recipe, positive=self.classes[place]))

    def coefficients(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The coefficients in the columns' own units, and the intercept or ordinal thresholds.

        Each has a column per class; two classes and ordinal models have only one. They give a
        row's score with each gap taken as 0.
        """
        classes, preprocessor = self.classes, self.recipe.preprocessor
        estimator = reordered(self.estimator, classes)
        coef, shift = preprocessor.in_own_units(np.atleast_2d(estimator.coef_))
        if hasattr(estimator, "thresholds_"):
            headings = ["higher"]
            cuts = [f"{low}|{high}" for low, high in itertools.pairwise(classes)]
            constants = pd.DataFrame(estimator.thresholds_ - shift, cuts, headings)
        else:
            headings = classes[-len(coef) :]
            constants = pd.DataFrame([estimator.intercept_ + shift], ["intercept"], headings)
        return preprocessor.with_gaps_as_zero(coef).set_axis(headings, axis=1), constants
