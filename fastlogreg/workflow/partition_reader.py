"""What training does with one file of many: split it, sample it, encode it and score it.

A file is split by itself, and the same way at every read.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fastlogreg.files.batches import Batch
from fastlogreg.files.identifiers import is_counter
from fastlogreg.files.names import find_column, named_column
from fastlogreg.inference.weights import all_whole
from fastlogreg.workflow import metrics, splitting
from fastlogreg.workflow.dataset import Dataset, Schema, find_target
from fastlogreg.workflow.encoders import Surprises
from fastlogreg.workflow.features import Preprocessor
from fastlogreg.workflow.model import Model
from fastlogreg.workflow.options import Reading, Roles
from fastlogreg.workflow.partitions import read_file

SAMPLE_ROWS = 200_000  # means, spreads and the ROC AUC are then right to about 0.2%
SAMPLE_CELLS = 5_000_000  # a wide table's sample has fewer rows, to bound its memory
_MOST_CLASSES = 5_000  # in a file; beyond that, the sample need only show that y is no label


class Glance(NamedTuple):
    """What the first read learns from a file, before any column has a type."""

    target: str
    sample: Batch
    n_train: int
    n_unused: int
    whole_weights: bool
    counters: dict[str, tuple[float, float]]  # columns that look like row counters; their ranges


class Tally(NamedTuple):
    """Sums over some scored rows, and a sample of them."""

    n_rows: int
    confusion: np.ndarray  # flattened
    loss: float
    surprises: Surprises
    sample: Dataset


def _first_rows(codes: np.ndarray, count: int | np.ndarray = 1) -> np.ndarray:
    """A mask of the first few rows of each code."""
    return pd.Series(codes).groupby(codes).cumcount().to_numpy() < count


@dataclass(frozen=True)
class Reader:
    """What a worker needs to read a file. A file's `place` seeds its split."""

    reading: Reading
    roles: Roles
    test_size: float
    seed: int
    divide: bool = False  # whether a row's weight is divided between training and testing

    def _weights(self, batch: Batch) -> np.ndarray:
        if not self.roles.weight:
            return np.ones(len(batch.rows))
        name = named_column(self.roles.weight, batch.table.column_names, "weight")
        return batch.cells(name, self.reading.missing).numbers()[0]

    def _quotas(self, sizes: np.ndarray, place: int) -> np.ndarray:
        """A share of each class, rounded at random so that small files add up; never all of it."""
        rounding = np.random.default_rng([self.seed, place, 1]).random(len(sizes))
        return np.clip(np.floor(sizes * self.test_size + rounding), 0, np.maximum(sizes - 1, 0))

    def split(self, batch: Batch, target: str, place: int) -> tuple[Batch, np.ndarray, np.ndarray]:
        """The rows that have a label and a weight, their labels, and which are held out."""
        labels = batch.cells(target, self.reading.missing, self.reading.not_missing)
        codes = labels.categories(self.roles.match_case).values.codes
        used = (codes >= 0) & (self._weights(batch) != 0)
        codes = codes[used]
        order = np.random.default_rng([self.seed, place]).permutation(len(codes))
        quotas, held = self._quotas(np.bincount(codes), place), np.empty(len(codes), bool)
        held[order] = _first_rows(codes[order], quotas[codes[order]])
        return batch.take(used), codes, held

    def chosen(self, n_rows: int, rate: float, place: int) -> np.ndarray:
        return np.random.default_rng([self.seed, place, 2]).random(n_rows) < rate

    def glance(self, path: str, place: int, n_files: int) -> Glance | None:
        whole = read_file(path, self.reading)
        if not len(whole.rows):
            return None
        target, counters = find_target(whole, self.roles), {}
        for name in whole.table.column_names:
            values = whole.cells(name).plain_numbers
            if values is not None and is_counter(name, values):
                counters[name] = values.min(), values.max()
        batch, codes, held = self.split(whole, target, place)
        whole_weights = all_whole(self._weights(batch))
        batch, codes = batch.take(~held), codes[~held]
        rate = sample_rows(batch.table.num_columns) / n_files / max(len(codes), 1)
        shown = self.chosen(len(codes), rate, place)
        if codes.max(initial=0) < _MOST_CLASSES:
            shown |= _first_rows(codes, 2)
        for column in batch.table.columns:  # so that a column of few values is not taken for empty
            if (first := pc.index(column.is_valid(), True).as_py()) >= 0:
                shown[first] = True
        sample = batch.take(shown)
        sample = replace(sample, rows=np.array([f"{row} of {path}" for row in sample.rows], object))
        n_unused = len(whole.rows) - len(held)
        return Glance(target, sample, len(codes), n_unused, whole_weights, counters)

    def typed(
        self, schema: Schema, classes: Sequence[str], path: str, place: int | None
    ) -> tuple[Dataset, Dataset]:
        """A file's training rows and its test rows. A test file's `place` is None."""
        batch = read_file(path, self.reading)
        if place is None:
            empty = Dataset(pd.DataFrame())
            if not len(batch.rows):
                return empty, empty
            return empty, schema.read_labelled(batch, self.reading, classes)
        target = str(find_column(str(schema.target), batch.table.column_names))
        batch, _, held = self.split(batch, target, place)
        data = schema.read_labelled(batch, self.reading, classes)
        if self.divide:
            counts = splitting.observations(data)
            quotas = self._quotas(np.bincount(data.y, counts), place)
            held = splitting.draw(counts, data.y, quotas, np.random.default_rng([self.seed, place]))
        return splitting.separate(data, held, self.divide)

    def sample(
        self, schema: Schema, classes: Sequence[str], rate: float, path: str, place: int
    ) -> tuple[Dataset, int, int]:
        """Training rows at this rate, with every category declared, and each gap and extreme.

        Also how many training rows and test rows the file has.
        """
        data, held_out = self.typed(schema, classes, path, place)
        features, telling = data.features.copy(deep=False), np.zeros(len(data), bool)
        for name, values in features.items():
            gaps = values.isna().to_numpy()
            telling[gaps.argmax()] |= gaps.any()
            if isinstance(values.dtype, pd.CategoricalDtype):
                features[name] = values.cat.remove_unused_categories()
            elif pd.api.types.is_float_dtype(values) and not gaps.all():
                telling[[np.nanargmin(values), np.nanargmax(values)]] = True
        sample = self.thinned(replace(data, features=features), rate, place, telling)
        return sample, len(data), len(held_out)

    def features(
        self, model: tuple[Schema, Sequence[str], Preprocessor], path: str, place: int
    ) -> tuple[Any, np.ndarray, np.ndarray | None]:
        data, _ = self.typed(*model[:2], path, place)
        return model[2].transform(data), data.y, data.weights

    def tally(
        self, model: Model, rates: tuple[float, float], path: str, place: int | None
    ) -> list[Tally | None]:
        """The sums of the training rows and of the test rows, each sampled at its own rate."""
        n = len(model.classes)
        found: list[Tally | None] = [None, None]
        for side, part in enumerate(self.typed(model.recipe.schema, model.classes, path, place)):
            if not len(part):
                continue
            surprises: Surprises = Counter()
            probabilities = model.probabilities(part, surprises)
            cells = np.bincount(part.y * n + model.decide(probabilities), part.weights, n * n)
            loss = metrics.log_loss(part.y, probabilities, part.weights) * cells.sum()
            sample = self.thinned(part, rates[side], place or 0, _first_rows(part.y))
            found[side] = Tally(len(part), cells, loss, surprises, sample)
        return found

    def thinned(self, data: Dataset, rate: float, place: int, certain: np.ndarray) -> Dataset:
        """The `certain` rows, and others at this rate, weighted up to stand for the rest."""
        rows = np.flatnonzero(certain | self.chosen(len(data), rate, place))
        sample = data.take(rows)
        if not 0 < rate < 1:
            return sample
        boost = np.where(certain[rows], 1, 1 / rate)
        return replace(sample, weights=boost if sample.weights is None else boost * sample.weights)


def sample_rows(n_columns: int) -> float:
    return min(SAMPLE_ROWS, SAMPLE_CELLS / max(n_columns, 1))
