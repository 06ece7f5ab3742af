"""The rows of a table as typed features, with any labels and weights."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from fastlogreg.files.batches import Batch
from fastlogreg.files.cells import Cells
from fastlogreg.files.columns import Column, Finding, Kind, Typed, Values, type_column
from fastlogreg.files.names import is_unnamed, named_column, split_names
from fastlogreg.files.notices import listing, notice, quoted
from fastlogreg.files.options import DateOrder, Reading

_KINDS: dict[str | None, Kind] = {"numeric": "number", "categorical": "category", "text": "text"}
_ROLES = {
    "target": Finding("category", "target"),
    "weight": Finding("number", "weights"),
    "trials": Finding("number", "trials"),
    "groups": Finding("category", "clusters"),
    "drop": Finding("not read", "left out, as asked"),
}


@dataclass(frozen=True)
class Dataset:
    features: pd.DataFrame  # floats with NaN at gaps, categoricals and texts
    matrix: sparse.csr_array | None = None  # the features of a LIBSVM file
    labels: np.ndarray | None = None  # places in the list of classes
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    verbatim: frozenset[str] = frozenset()  # the columns whose levels are matched exactly
    findings: Mapping[str, Finding] = field(default_factory=dict)  # of every column, in training
    successes: np.ndarray | None = None  # in place of labels; the weights are then the trials
    origins: np.ndarray | None = None  # the table's row, where one row was made into several

    def __len__(self) -> int:
        return len(self.features)

    @property
    def table_rows(self) -> int:
        """How many rows of the table these stand for."""
        return len(self) if self.origins is None else len(np.unique(self.origins))

    @property
    def y(self) -> np.ndarray:
        assert self.labels is not None
        return self.labels

    def take(self, rows: np.ndarray | slice) -> "Dataset":
        names = ("matrix", "labels", "weights", "groups", "successes", "origins")
        arrays = {name: getattr(self, name) for name in names}
        taken = {name: array[rows] for name, array in arrays.items() if array is not None}
        return replace(self, features=self.features.iloc[rows], **taken)


def joined_weights(parts: Sequence[Dataset]) -> np.ndarray | None:
    """The weights of these rows, one part below another; None if no part has any."""
    if all(part.weights is None for part in parts):
        return None
    return np.concatenate(
        [np.ones(len(part)) if part.weights is None else part.weights for part in parts]
    )


def named_roles(
    arguments: Mapping[str, Sequence[str | None]], names: Sequence[str]
) -> dict[str, str]:
    """For each column that the user named, the argument that named it."""
    given: dict[str, str] = {}
    for argument, wanted in arguments.items():
        for name in split_names(wanted, names):
            column = named_column(name, names, argument)
            first = given.setdefault(column, argument)
            if first != argument and (first, argument) != ("target", "categorical"):
                raise ValueError(f"{quoted(column)} is named by both `{first}` and `{argument}`.")
    return given


def type_columns(
    batch: Batch,
    given: Mapping[str, str],
    reading: Reading,
    match_case: bool,
    keep_rare: bool = False,
) -> tuple[list[Column], Dataset]:
    """Type the columns that `given` has no other role for, and say what was decided."""

    def type_one(name: str) -> Typed:
        if given.get(name) in _ROLES:
            return Typed(_ROLES[given[name]])
        cells = batch.cells(name, reading.missing, reading.not_missing)
        kind = _KINDS.get(given.get(name))
        return type_column(cells, kind, match_case, reading.date_order, keep_rare)

    names = batch.table.column_names
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        typed = dict(zip(names, threads.map(type_one, names), strict=True))
    findings = {name: found.finding for name, found in typed.items()}
    report_findings({name: findings[name] for name in names if given.get(name) not in _ROLES})
    kept = {found.column: found.values for found in typed.values() if found.column}
    return list(kept), replace(_dataset(kept, batch), findings=findings)


def report_findings(findings: Mapping[str, Finding]) -> None:
    alike: dict[str, list[str]] = {}
    for name, finding in findings.items():
        if finding.note and not (finding.type == "empty" and is_unnamed(name)):
            alike.setdefault(finding.note, []).append(name)
    for note, columns in alike.items():
        notice(f"{listing(columns)}: {note}.")


def read_columns(
    columns: Sequence[Column],
    cells: Iterable[Cells],
    batch: Batch,
    match_case: bool,
    date_order: DateOrder | None,
) -> Dataset:
    """Read each column's cells, from this batch, as the type that it had in training."""
    values = {
        column: column.read(each, match_case, date_order)
        for column, each in zip(columns, cells, strict=True)
    }
    return _dataset(values, batch)


def _dataset(values: Mapping[Column, Values | None], batch: Batch) -> Dataset:
    named = {column.name: each for column, each in values.items()}
    frame = pd.DataFrame(named, index=pd.RangeIndex(len(batch.rows)), copy=False)
    verbatim = frozenset(column.name for column in values if column.verbatim)
    return Dataset(frame, batch.matrix, verbatim=verbatim)
