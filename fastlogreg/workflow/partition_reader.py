"""What training does with one part of a table: read it, sample it, encode it and score it.

A file is split by itself, and the same way at every read.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fastlogreg.files.batches import Batch
from fastlogreg.files.identifiers import is_counter
from fastlogreg.files.names import find_column, named_column
from fastlogreg.inference.weights import all_whole
from fastlogreg.tables.dataset import Dataset
from fastlogreg.tables.features import Preprocessor
from fastlogreg.workflow import splitting
from fastlogreg.workflow.dataset import Schema, find_target
from fastlogreg.workflow.options import Reading, Roles
from fastlogreg.workflow.partitions import read_file
from fastlogreg.workflow.scoring import Scorer, Tally
from fastlogreg.workflow.splitting import Split

SAMPLE_ROWS = 200_000  # means, spreads and the ROC AUC are then right to about 0.2%
SAMPLE_CELLS = 5_000_000  # a wide table's sample has fewer rows, to bound its memory
_MOST_CLASSES = 5_000  # in a file; beyond that, the sample need only show that y is no label


# Takes a part's training rows, its test rows and its place among the parts.
Job = Callable[[Dataset, Dataset, int], Any]


class Glance(NamedTuple):
    """What the first read learns from a file, before any column has a type."""

    target: str
    sample: Batch
    n_train: int
    n_unused: int
    whole_weights: bool
    counters: dict[str, tuple[float, float]]  # columns that look like row counters; their ranges


def _first_rows(codes: np.ndarray, count: int | np.ndarray = 1) -> np.ndarray:
    """A mask of the first few rows of each code."""
    return pd.Series(codes).groupby(codes).cumcount().to_numpy() < count


@dataclass(frozen=True)
class Reader:
    """What a worker needs to read a file. A file's `place` seeds its split."""

    reading: Reading
    roles: Roles
    split: Split

    def _weights(self, batch: Batch) -> np.ndarray:
        for argument in ("weight", "trials"):
            if given := getattr(self.roles, argument):
                name = named_column(given, batch.table.column_names, argument)
                return batch.cells(name, self.reading.missing).numbers()[0]
        return np.ones(len(batch.rows))

    def _labelled(
        self, batch: Batch, target: str, place: int
    ) -> tuple[Batch, np.ndarray, np.ndarray]:
        """The rows that have a label and a weight, their labels, and which are held out whole."""
        labels = batch.cells(target, self.reading.missing, self.reading.not_missing)
        codes = labels.categories(self.roles.match_case).values.codes
        used = (codes >= 0) & (self._weights(batch) != 0)
        return batch.take(used), codes[used], self.split.held_rows(codes[used], place)

    def glance(self, path: str, place: int, n_files: int) -> Glance | None:
        whole = read_file(path, self.reading).without_totals()
        if not len(whole.rows):
            return None
        target, counters = find_target(whole, self.roles), {}
        for name in whole.table.column_names:
            cells = whole.cells(name)
            values = cells.plain_numbers
            if values is not None and is_counter(cells, values):
                counters[name] = values.min(), values.max()
        batch, codes, held = self._labelled(whole, target, place)
        whole_weights = all_whole(self._weights(batch))
        batch, codes = batch.take(~held), codes[~held]
        rate = sample_rows(batch.table.num_columns) / n_files / max(len(codes), 1)
        shown = _chosen(len(codes), rate, self.split.seed, place)
        if codes.max(initial=0) < _MOST_CLASSES:
            shown |= _first_rows(codes, 2)
        for column in batch.table.columns:  # so that a column of few values is not taken for empty
            if (first := pc.index(column.is_valid(), True).as_py()) >= 0:
                shown[first] = True
        sample = batch.take(shown)
        sample = replace(sample, rows=np.array([f"{row} of {path}" for row in sample.rows], object))
        n_unused = len(whole.rows) - len(held)
        return Glance(target, sample, len(codes), n_unused, whole_weights, counters)

    def visit(
        self, job: Job, schema: Schema, classes: Sequence[str], path: str, place: int | None
    ) -> Any:
        """The job's result on a file's training and test rows. A test file's `place` is None."""
        batch = read_file(path, self.reading).without_totals()
        if place is None:
            empty = Dataset(pd.DataFrame())
            rows = schema.read_labelled(batch, self.reading, classes) if len(batch.rows) else empty
            return job(empty, rows, 0)
        target = str(find_column(str(schema.target), batch.table.column_names))
        batch, _, held = self._labelled(batch, target, place)
        data = schema.read_labelled(batch, self.reading, classes)
        if self.split.divide or not self.split.test_size:
            return job(*self.split.apply(data, place), place)
        # These are the rows that `glance` left out, before the classes had an order.
        return job(*splitting.separate(data, held, divide=False), place)


class Sample(NamedTuple):
    """Some of a part's training rows, and how many it has."""

    rows: Dataset
    length: int
    n_train: int  # rows of the table, of which one with trials may have made two
    n_test: int


def sample(rate: float, seed: int, train: Dataset, test: Dataset, place: int) -> Sample:
    """Training rows at this rate, with every category declared, and each gap and extreme."""
    features, telling = train.features.copy(deep=False), np.zeros(len(train), bool)
    for name, values in features.items():
        gaps = values.isna().to_numpy()
        telling[gaps.argmax()] |= gaps.any()
        if isinstance(values.dtype, pd.CategoricalDtype):
            features[name] = values.cat.remove_unused_categories()
        elif pd.api.types.is_float_dtype(values) and not gaps.all():
            telling[[np.nanargmin(values), np.nanargmax(values)]] = True
    rows, _ = _thinned(replace(train, features=features), rate, seed, place, telling)
    return Sample(rows, len(train), train.table_rows, test.table_rows)


def encode(
    preprocessor: Preprocessor, train: Dataset, test: Dataset, place: int
) -> tuple[Any, np.ndarray, np.ndarray | None]:
    """X, y and any weights of the training rows."""
    return preprocessor.transform(train), train.y, train.weights


def tally(
    scorer: Scorer, rates: tuple[float, float], seed: int, train: Dataset, test: Dataset, place: int
) -> list[Tally | None]:
    """The tallies of the training rows and of the test rows, each sampled at its own rate."""

    def of(part: Dataset, rate: float) -> Tally:
        whole = scorer.tally(part)
        if rate >= 1:
            return whole
        shown, rows = _thinned(part, rate, seed, place, _first_rows(part.y))
        thinned = len(shown) < len(part)
        return whole._replace(
            sample=shown, probabilities=whole.probabilities[rows], thinned=thinned
        )

    sides = zip((train, test), rates, strict=True)
    return [of(part, rate) if len(part) else None for part, rate in sides]


def _chosen(n_rows: int, rate: float, seed: int, place: int) -> np.ndarray:
    return np.random.default_rng([seed, place, 2]).random(n_rows) < rate


def _thinned(
    data: Dataset, rate: float, seed: int, place: int, certain: np.ndarray
) -> tuple[Dataset, np.ndarray]:
    """The `certain` rows and others at this rate, weighted up to stand for the rest; and which."""
    rows = np.flatnonzero(certain | _chosen(len(data), rate, seed, place))
    kept = data.take(rows)
    if not 0 < rate < 1:
        return kept, rows
    boost = np.where(certain[rows], 1, 1 / rate)
    return replace(kept, weights=boost if kept.weights is None else boost * kept.weights), rows


def sample_rows(n_columns: int) -> float:
    return min(SAMPLE_ROWS, SAMPLE_CELLS / max(n_columns, 1))
