"""The steps of `train` that differ when the rows are in many files, too many to hold at once.

The single-file code learns the types and the preprocessor from a sample of the training rows, and
is then applied to each file.
"""

import os
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec import structs

from fastlogreg.estimators.options import TEXTBOOK
from fastlogreg.files.batches import Batch
from fastlogreg.files.cells import Cells
from fastlogreg.files.columns import COUNTER_NOTE, named_column
from fastlogreg.files.notices import counted, listing, notice
from fastlogreg.workflow import metrics, splitting
from fastlogreg.workflow.dataset import Dataset, Schema, read_training, split_names
from fastlogreg.workflow.features import Preprocessor, report_surprises
from fastlogreg.workflow.model import Model
from fastlogreg.workflow.options import Reading, Roles
from fastlogreg.workflow.partition_reader import Glance, Reader, Tally, sample_rows
from fastlogreg.workflow.partitions import (
    Progress,
    each_file,
    find_files,
    on_file,
    one_thread,
    require_dask,
)


def _joined(parts: Sequence[Dataset], match_case: bool) -> Dataset:
    """One below another. Spellings of a category merge across files as they do within one."""
    columns: dict[Any, Any] = {}
    for name, first in parts[0].features.items():
        pieces = [part.features[name] for part in parts]
        if not isinstance(first.dtype, pd.CategoricalDtype):
            columns[name] = pd.concat(pieces, ignore_index=True)
            continue
        lists = [pa.array(list(piece.cat.categories), pa.string()) for piece in pieces]
        spellings = Cells(str(name), pa.chunked_array(lists), np.arange(0), None, ())
        merged = spellings.categories(match_case)[0]
        places = np.split(merged.codes, np.cumsum([len(each) for each in lists])[:-1])
        codes = [np.append(at, -1)[p.cat.codes] for at, p in zip(places, pieces, strict=True)]
        columns[name] = pd.Categorical.from_codes(np.concatenate(codes), merged.categories)
    labels, weights = np.concatenate([part.y for part in parts]), None
    if any(part.weights is not None for part in parts):
        each = [np.ones(len(part)) if part.weights is None else part.weights for part in parts]
        weights = np.concatenate(each)
    return Dataset(pd.DataFrame(columns, pd.RangeIndex(len(labels))), None, labels, weights)


def _raw_sample(glances: dict[str, Glance]) -> Batch:
    """The files' samples as one table, if the files agree on what they hold."""
    (first_path, first), *_ = glances.items()
    names = first.sample.table.column_names
    for path, (target, sample, *_) in glances.items():
        if odd := sorted(set(names) ^ set(sample.table.column_names)):
            raise ValueError(f"Only one of {first_path} and {path} has {listing(odd)}.")
        if target != first.target:
            raise ValueError(f"{first_path} and {path} end in different columns. Give --target.")
    samples = [glance.sample for glance in glances.values()]
    marks = {sample.decimal for sample in samples} - {None}
    if len(marks) > 1:
        raise ValueError("The files have different decimal marks. Write them all alike.")
    columns = []
    for name in names:
        pieces = [sample.table.select([name]) for sample in samples]
        try:
            columns.append(pa.concat_tables(pieces, promote_options="permissive")[name])
        except pa.ArrowException:  # numbers in one file and text in another: all become text
            columns.append(
                pa.chunked_array(c for s in samples for c in s.cells(name).strings.chunks)
            )
    rows = np.concatenate([sample.rows for sample in samples])
    return Batch(pa.table(columns, names), rows, marks.pop() if marks else None)


class Partitioned:
    """Training files, and perhaps test files."""

    def __init__(
        self,
        source: Any,
        test: Any,
        reading: Reading,
        roles: Roles,
        test_size: float,
        seed: int,
        progress: Progress,
    ) -> None:
        require_dask("Training on a folder or a glob")
        self._reader = Reader(reading, roles, test_size if test is None else 0, seed)
        self._paths, self._progress = find_files(source), progress
        self._test_paths = [] if test is None else find_files(test)
        trained = set(map(os.path.realpath, self._paths))
        if both := [path for path in self._test_paths if os.path.realpath(path) in trained]:
            raise ValueError(f"{both[0]} is among both the training and the test files.")

    def check(self, estimator: Any, cv: int | None) -> None:
        """Refuse, before any file is read, what needs all the rows in memory."""
        solver, family = getattr(estimator, "solver", "auto"), type(estimator).__name__
        for option, asked, remedy in (
            ("`cv`", cv or hasattr(estimator, "Cs"), "Choose C on one file, and give it as `C`."),
            ("`firth=True`", family.startswith("Firth"), "Its correction vanishes on many rows."),
            (f"`solver={solver!r}`", solver in TEXTBOOK, "Use the default solver."),
        ):
            if asked:
                raise ValueError(f"{option} needs one file, not a folder or a glob. {remedy}")

    def read(self) -> tuple[Schema, list[str], Dataset]:
        """The schema, the classes, and a sample of training rows that declares every category."""
        reader, paths = self._reader, self._paths
        files = [(path, place, len(paths)) for place, path in enumerate(paths)]
        found = list(each_file(reader.glance, files, "Sampling", self._progress))
        if unused := sum(glance.n_unused for glance in found if glance):
            notice(f"Left out {counted(unused, 'row')} with no label or of weight 0.")
        used = {place: glance for place, glance in enumerate(found) if glance and glance.n_train}
        if not used:
            raise ValueError("No file has a row with a label.")
        self._files = [(paths[place], place) for place in used]
        self.n_rows = sum(glance.n_train for glance in used.values())
        self.whole_weights = all(glance.whole_weights for glance in used.values())
        raw = _raw_sample({paths[place]: glance for place, glance in used.items()})
        schema, classes, typed = read_training(raw, reader.reading, reader.roles)
        schema = self._without_counters(schema, raw, list(used.values()))
        if schema.weight and reader.test_size:
            typed = replace(typed, features=typed.features[[c.name for c in schema.columns]])
            divide = splitting.should_divide(reader.roles.weight_type, self.whole_weights, typed)
            reader = self._reader = replace(reader, divide=divide)
        rate = sample_rows(len(schema.columns)) / self.n_rows
        job = partial(reader.sample, schema, classes, rate)
        samples = each_file(job, self._files, "Listing categories", self._progress, quiet=True)
        parts, self._sizes, test_sizes = zip(*samples, strict=True)
        self.n_rows, self._n_test = sum(self._sizes), sum(test_sizes)
        return schema, classes, _joined(parts, reader.roles.match_case)

    def _without_counters(self, schema: Schema, raw: Batch, glances: list[Glance]) -> Schema:
        """A sample hides a row counter, which shows as a run of its own in each file."""
        names = raw.table.column_names
        wanted = split_names(self._reader.roles.numeric, names)
        numbers = {column.name for column in schema.columns if column.kind == "number"}
        counters = []
        for name in sorted(numbers - {named_column(name, names, "--numeric") for name in wanted}):
            runs = [(g.counters[name], g.n_train) for g in glances if name in g.counters]
            apart = all(low[1] < high[0] for low, high in pairwise(sorted(run for run, _ in runs)))
            if apart and sum(size for _, size in runs) > 0.9 * self.n_rows:  # a file may be short
                counters.append(name)
        if counters:
            notice(f"{listing(counters)}: {COUNTER_NOTE}.")
        return structs.replace(
            schema, columns=[c for c in schema.columns if c.name not in counters]
        )

    def arrays(
        self, schema: Schema, classes: Sequence[str], preprocessor: Preprocessor
    ) -> tuple[Any, Any, Any]:
        """X, y and any weights as Dask arrays, of which each chunk is a file's training rows."""
        import dask.array as da

        read = partial(self._reader.features, (schema, classes, preprocessor))
        name, rows = f"read-{uuid.uuid4().hex}", tuple(self._sizes)
        files = {
            (name, at): (partial(on_file, read, *file),) for at, file in enumerate(self._files)
        }

        def array(item: int, *widths: int) -> Any:
            across = (0,) * len(widths)
            graph = {(f"{name}-{item}", key[1], *across): (_item, key, item) for key in files}
            chunks, meta = (rows, *zip(widths)), np.empty((0, *across))
            return da.Array(files | graph, f"{name}-{item}", chunks, meta=meta)

        return array(0, len(preprocessor.names)), array(1), array(2) if schema.weight else None

    def score(self, model: Model) -> tuple[dict[str, Any], dict[str, Any] | None, Dataset]:
        """The metrics of the training rows and of any test rows, and a sample of the last."""
        files = [*self._files, *((path, None) for path in self._test_paths)]
        # The length of a test file is not known yet, so a training file's stands in for it.
        n_shown = self._n_test or np.mean(self._sizes) * (len(self._test_paths) or len(files))
        rate = sample_rows(len(model.recipe.schema.columns)) / n_shown
        rates = (0.0, rate) if self._n_test or self._test_paths else (rate, 0.0)
        job = partial(self._reader.tally, one_thread(model), rates)
        found = list(each_file(job, files, "Scoring", self._progress, quiet=True))
        train, test = ([part for part in side if part] for side in zip(*found, strict=True))
        shown = _joined([part.sample for part in test or train], model.recipe.schema.match_case)
        if not test:
            return _figures(model, train, shown), None, shown
        return _figures(model, train), _figures(model, test, shown), shown


def _item(read: tuple[tuple[Any, ...], list[str]], item: int) -> Any:
    return read[0][item]


def _figures(model: Model, parts: list[Tally], sample: Dataset | None = None) -> dict[str, Any]:
    """The accuracy; or every metric, given a sample for the ROC AUC. The others are exact."""
    n, confusion = len(model.classes), np.sum([part.confusion for part in parts], axis=0)
    labels, predicted = np.divmod(np.arange(n * n), n)  # each cell is one weighted row
    rows = {"rows": sum(part.n_rows for part in parts)}
    if sample is None:
        return metrics.accuracy(labels, predicted, confusion) | rows
    report_surprises(sum((part.surprises for part in parts), Counter()))
    if len(sample) < rows["rows"]:
        notice(f"The ROC AUC and any pictures are of a sample of {counted(len(sample), 'row')}.")
    positive = None if model.recipe.positive is None else model.classes.index(model.recipe.positive)
    score = partial(metrics.score, classes=model.classes, positive=positive)
    chances = model.probabilities(sample)
    area = score(sample.y, model.decide(chances), chances, sample.weights)["roc_auc"]
    loss = float(sum(part.loss for part in parts) / confusion.sum())
    exact = score(labels, predicted, np.full((n * n, n), 1 / n), confusion)
    return exact | rows | {"roc_auc": area, "log_loss": loss}
