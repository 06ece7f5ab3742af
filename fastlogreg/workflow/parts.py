"""The rows of a training run, in parts that are each split and scored by themselves.

One table is one part, which is read once and kept. The files of a folder are parts that are read
anew for every step, and of which only a sample is kept.
"""

import math
import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fastlogreg.estimators.lazy import for_workers
from fastlogreg.estimators.options import TEXTBOOK
from fastlogreg.files.notices import counted, notice
from fastlogreg.files.reading import Source
from fastlogreg.inference.weights import all_whole
from fastlogreg.tables.dataset import Dataset
from fastlogreg.tables.features import Preprocessor
from fastlogreg.workflow import partition_reader, scoring
from fastlogreg.workflow.dataset import Schema, read_training
from fastlogreg.workflow.output import same_file
from fastlogreg.workflow.partition_reader import Job, Reader, sample_rows
from fastlogreg.workflow.partition_sample import joined, type_sample
from fastlogreg.workflow.partitions import (
    Progress,
    each_file,
    find_files,
    inputs,
    is_partitioned,
    on_file,
    read_file,
    require_dask,
)
from fastlogreg.workflow.scoring import Scorer
from fastlogreg.workflow.trials import as_outcomes


class Parts(ABC):
    """Call `read`, then `hold_out`, and then `arrays` and `score`."""

    is_sampled: bool  # whether `read` and `hold_out` return a sample, and not every row
    whole_weights: bool
    n_train: int
    n_test: int

    def __init__(self, reader: Reader, test: Source | None, progress: Progress) -> None:
        self._reader, self._progress = reader, progress
        self._test_paths = find_files(test) if is_partitioned(test) else []
        self._test_table = None if self._test_paths else test
        self._test_rows: Dataset | None = None

    def read(self) -> tuple[Schema, list[str], Dataset]:
        """The schema, the classes and the typed rows."""
        self._schema, self._classes, self._typed = self._read()
        return self._schema, self._classes, self._typed

    def hold_out(self, divide: bool) -> Dataset:
        """Set the test rows aside, and return the training rows."""
        self._reader = replace(self._reader, split=replace(self._reader.split, divide=divide))
        data = self._hold_out()
        self._reader.split.require_enough(self.n_train, self.n_test)
        return data

    def narrow(self, schema: Schema) -> None:
        """From now on, read only this schema's columns. A fault in a test table shows here."""
        self._schema = schema
        if self._test_table is not None:
            reading = self._reader.reading
            self._test_rows = schema.read_labelled(self._test_table, reading, self._classes)

    def score(self, scorer: Scorer) -> tuple[dict[str, Any], dict[str, Any] | None, Dataset]:
        """The metrics of the training rows and of any test rows, and the rows behind the last."""
        tested = bool(self.n_test or self._test_paths or self._test_table is not None)
        rate = math.inf
        if self.is_sampled or self._test_paths:
            # The length of a test file is not known yet, so a training part's stands in for it.
            n_listed = self.n_train / len(self) * len(self._test_paths)
            n_shown = self.n_test or n_listed or self.n_train
            rate = sample_rows(len(self._schema.columns)) / n_shown
        rates, seed = (0.0, rate) if tested else (rate, 0.0), self._reader.split.seed
        here = partial(partition_reader.tally, scorer, rates, seed)
        serial = replace(scorer, estimator=for_workers(scorer.estimator))
        there = partial(partition_reader.tally, serial, rates, seed)
        found = [*self._each(there if self.is_sampled else here, "Scoring")]
        if self._test_paths:
            found += self._each_file(there, [(path, None) for path in self._test_paths], "Testing")
        if self._test_rows is not None:
            found.append([None, scorer.tally(self._test_rows)])
        train, test = ([tally for tally in side if tally] for side in zip(*found, strict=True))
        samples = [tally.sample for tally in test or train]
        shown = samples[0] if len(samples) == 1 else joined(samples, self._schema.match_case)
        if not test:
            return scorer.figures(train), None, shown
        return scoring.accuracy(train), scorer.figures(test), shown

    def _each_file(self, job: Job, files: Sequence[tuple[Any, ...]], title: str) -> Iterable[Any]:
        visit = partial(self._reader.visit, job, self._schema, self._classes)
        return each_file(visit, files, title, self._progress, quiet=True)

    @abstractmethod
    def arrays(self, preprocessor: Preprocessor) -> tuple[Any, Any, Any]:
        """X, y and any weights of the training rows."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _read(self) -> tuple[Schema, list[str], Dataset]: ...

    @abstractmethod
    def _hold_out(self) -> Dataset: ...

    @abstractmethod
    def _each(self, job: Job, title: str) -> Iterable[Any]:
        """The job's result on each part."""


class Table(Parts):
    """One part, in memory."""

    is_sampled = False

    def __init__(
        self, source: Source, reader: Reader, test: Source | None, progress: Progress
    ) -> None:
        super().__init__(reader, test, progress)
        self._source = source

    def __len__(self) -> int:
        return 1

    def _read(self) -> tuple[Schema, list[str], Dataset]:
        schema, classes, data = read_training(
            self._source, self._reader.reading, self._reader.roles
        )
        self.whole_weights = data.weights is None or all_whole(data.weights)
        return schema, classes, as_outcomes(data)

    def _hold_out(self) -> Dataset:
        self._train, self._test = self._reader.split.apply(self._typed, 0)
        self.n_train, self.n_test = self._train.table_rows, self._test.table_rows
        self._typed = Dataset(pd.DataFrame())  # the two sides hold copies of its rows
        return self._train

    def _each(self, job: Job, title: str) -> Iterable[Any]:
        return [job(self._train, self._test, 0)]

    def arrays(self, preprocessor: Preprocessor) -> tuple[Any, Any, Any]:
        return partition_reader.encode(preprocessor, self._train, self._test, 0)


class Folder(Parts):
    """Files that need not fit in memory together."""

    is_sampled = True

    def __init__(
        self, paths: list[str], reader: Reader, test: Source | None, progress: Progress
    ) -> None:
        require_dask("Training on a folder or a glob")
        super().__init__(reader, test, progress)
        self._paths = paths

    def __len__(self) -> int:
        return len(self._files)

    def _read(self) -> tuple[Schema, list[str], Dataset]:
        reader, paths = self._reader, self._paths
        files = [(path, place, len(paths)) for place, path in enumerate(paths)]
        found = list(each_file(reader.glance, files, "Sampling", self._progress))
        if unused := sum(glance.n_unused for glance in found if glance):
            notice(f"Left out {counted(unused, 'row')} with no label or of weight 0.")
        used = {place: glance for place, glance in enumerate(found) if glance and glance.n_train}
        if not used:
            raise ValueError("No file has a row with a label.")
        self._files = [(paths[place], place) for place in used]
        self.n_train = sum(glance.n_train for glance in used.values())
        self.whole_weights = all(glance.whole_weights for glance in used.values())
        glances = {paths[place]: glance for place, glance in used.items()}
        return type_sample(glances, reader.reading, reader.roles)

    def _hold_out(self) -> Dataset:
        rate = sample_rows(len(self._schema.columns)) / self.n_train
        job = partial(partition_reader.sample, rate, self._reader.split.seed)
        parts, self._lengths, trained, tested = zip(
            *self._each(job, "Listing categories"), strict=True
        )
        self.n_train, self.n_test = sum(trained), sum(tested)
        return joined(parts, self._schema.match_case, self._typed)

    def _each(self, job: Job, title: str) -> Iterable[Any]:
        return self._each_file(job, self._files, title)

    def arrays(self, preprocessor: Preprocessor) -> tuple[Any, Any, Any]:
        """Dask arrays, of which each chunk is a file's training rows."""
        import dask.array as da

        job = partial(partition_reader.encode, preprocessor)
        read = partial(self._reader.visit, job, self._schema, self._classes)
        name, rows = f"read-{uuid.uuid4().hex}", tuple(self._lengths)
        files = {
            (name, at): (partial(on_file, read, *file),) for at, file in enumerate(self._files)
        }

        def array(item: int, *widths: int) -> Any:
            across = (0,) * len(widths)
            graph = {(f"{name}-{item}", key[1], *across): (_item, key, item) for key in files}
            chunks, meta = (rows, *zip(widths)), np.empty((0, *across))
            return da.Array(files | graph, f"{name}-{item}", chunks, meta=meta)

        weighted = self._schema.weight or self._schema.trials
        return array(0, preprocessor.width), array(1), array(2) if weighted else None


def _item(read: tuple[tuple[Any, ...], list[str]], item: int) -> Any:
    return read[0][item]


def find_parts(source: Source, test: Source | None, reader: Reader, progress: Progress) -> Parts:
    """The parts of a table, a file, a folder or a glob. A folder of one file is that file."""
    paths = find_files(source) if is_partitioned(source) else []
    _compare_files(source, paths, test)
    if len(paths) > 1:
        return Folder(paths, reader, test, progress)
    if paths:
        source = read_file(paths[0], reader.reading).without_totals()
    return Table(source, reader, test, progress)


def _compare_files(source: Source, paths: list[str], test: Source | None) -> None:
    if not (isinstance(source, str | os.PathLike) and isinstance(test, str | os.PathLike)):
        return
    if paths or is_partitioned(test):
        trained = {os.path.realpath(path) for path in paths or [os.fspath(source)]}
        if both := [path for path in inputs(test) if os.path.realpath(path) in trained]:
            raise ValueError(f"{both[0]} is among both the training and the test files.")
    elif same_file(str(source), str(test)):
        notice("`test` names the training file, so its figures are not those of new rows.")


def refuse_in_memory_methods(estimator: Any, cv: int | None) -> None:
    """Refuse, before a folder is read, what needs all the rows in memory."""
    solver, family = getattr(estimator, "solver", "auto"), type(estimator).__name__
    for option, asked, remedy in (
        ("`cv`", cv or hasattr(estimator, "Cs"), "Choose C on one file, and give it as `C`."),
        ("`firth=True`", family.startswith("Firth"), "Its correction vanishes on many rows."),
        (f"`solver={solver!r}`", solver in TEXTBOOK, "Use the default solver."),
    ):
        if asked:
            raise ValueError(f"{option} needs one file, not a folder or a glob. {remedy}")
