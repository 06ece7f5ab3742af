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
from typing import Any

import numpy as np

from fastlogreg.estimators.options import TEXTBOOK
from fastlogreg.files.notices import counted, notice
from fastlogreg.workflow import metrics, splitting
from fastlogreg.workflow.dataset import Dataset, Schema
from fastlogreg.workflow.features import Preprocessor, report_surprises
from fastlogreg.workflow.model import Model
from fastlogreg.workflow.options import Reading, Roles
from fastlogreg.workflow.partition_reader import Reader, Tally, sample_rows
from fastlogreg.workflow.partition_sample import joined, type_sample
from fastlogreg.workflow.partitions import (
    Progress,
    each_file,
    find_files,
    on_file,
    one_thread,
    require_dask,
)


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
        glances = {paths[place]: glance for place, glance in used.items()}
        schema, classes, typed = type_sample(glances, reader.reading, reader.roles)
        if schema.weight and reader.test_size:
            divide = splitting.should_divide(reader.roles.weight_type, self.whole_weights, typed)
            reader = self._reader = replace(reader, divide=divide)
        rate = sample_rows(len(schema.columns)) / self.n_rows
        job = partial(reader.sample, schema, classes, rate)
        samples = each_file(job, self._files, "Listing categories", self._progress, quiet=True)
        parts, self._sizes, test_sizes = zip(*samples, strict=True)
        self.n_rows, self._n_test = sum(self._sizes), sum(test_sizes)
        return schema, classes, joined(parts, reader.roles.match_case, typed)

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
        shown = joined([part.sample for part in test or train], model.recipe.schema.match_case)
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
