"""A file's rows as typed features, labels and weights."""

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec import Struct
from scipy import sparse

from fastlogreg.files.batches import Batch
from fastlogreg.files.cells import Cells
from fastlogreg.files.columns import Column, Finding, Kind, Typed, type_column
from fastlogreg.files.names import find_column, find_columns, named_column
from fastlogreg.files.notices import counted, listing, notice, quoted
from fastlogreg.files.reading import Source, read_table
from fastlogreg.workflow.labels import (
    LabelType,
    known_labels,
    label_type,
    learn_classes,
    read_labels,
    refuse_quantity,
)
from fastlogreg.workflow.options import Reading, Roles

_KINDS: dict[str | None, Kind] = {"numeric": "number", "categorical": "category", "text": "text"}
_ROLES = {
    "target": Finding("category", "target"),
    "weight": Finding("number", "weights"),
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

    def __len__(self) -> int:
        return len(self.features)

    @property
    def y(self) -> np.ndarray:
        assert self.labels is not None
        return self.labels

    def take(self, rows: np.ndarray | slice) -> "Dataset":
        arrays = {name: getattr(self, name) for name in ("matrix", "labels", "weights", "groups")}
        taken = {name: array[rows] for name, array in arrays.items() if array is not None}
        return replace(self, features=self.features.iloc[rows], **taken)


class Schema(Struct, frozen=True, forbid_unknown_fields=True):
    """The columns that a model reads, and their types."""

    columns: list[Column]
    target: str | None = None
    weight: str | None = None
    missing: list[str] = []
    match_case: bool = False
    unnamed_width: int | None = None  # the number of columns, if the file had no header
    label_type: LabelType = "text"
    verbatim_labels: bool = False

    def read(self, batch: Batch, reading: Reading) -> Dataset:
        """The features of another file. Columns are matched by name, and no type is guessed."""
        names = batch.table.column_names
        found = find_columns((column.name for column in self.columns), names)
        if absent := [name for name, match in found.items() if match is None]:
            raise ValueError(
                f"The file lacks {listing(absent)}, which the model needs. It has {listing(names)}."
            )
        if self.unnamed_width and len(names) < self.unnamed_width - (self.target not in names):
            raise ValueError(
                f"The model knows its {self.unnamed_width} columns only by their places, but this "
                f"file has {len(names)}. Keep them all; the labels, {self.target}, may be empty."
            )
        values = {
            column.name: column.read(
                self._cells(batch, str(found[column.name]), reading),
                self.match_case,
                reading.date_order,
            )
            for column in self.columns
        }
        return Dataset(_frame(values, len(batch.rows)), batch.matrix, verbatim=self.verbatim)

    @property
    def verbatim(self) -> frozenset[str]:
        return frozenset(column.name for column in self.columns if column.verbatim)

    def read_labelled(self, source: Source, reading: Reading, classes: Sequence[str]) -> Dataset:
        """The rows of another file that have a label."""
        batch = read_table(source, reading)
        names = batch.table.column_names
        target = self.target and find_column(self.target, names)
        if not target:
            wanted = f"no column {quoted(self.target)} of" if self.target else "unnamed"
            raise ValueError(f"The file has {wanted} labels. Name their column with `target`.")
        cells = replace(self._cells(batch, target, reading), not_missing=classes)
        labels = read_labels(
            target, cells.categories_by_rule(self.match_case, self.verbatim_labels)
        )
        batch, labels = batch.take(labels.notna()), labels[labels.notna()]
        codes = known_labels(
            batch.cells(target), labels, classes, self.match_case, self.verbatim_labels
        )
        weights = None
        if self.weight and (weight := find_column(self.weight, names)):
            weights = _weights(self._cells(batch, weight, reading))
        elif self.weight:
            notice(f"The file has no column {quoted(self.weight)}, so its rows weigh the same.")
        return replace(self.read(batch, reading), labels=codes, weights=weights)

    def _cells(self, batch: Batch, name: str, reading: Reading) -> Cells:
        return batch.cells(name, [*self.missing, *reading.missing], reading.not_missing)


def read_training(
    source: Source, reading: Reading, roles: Roles
) -> tuple[Schema, list[str], Dataset]:
    """Type a labelled file. Returns its schema, its classes and its rows."""
    batch = read_table(source, reading)
    names = batch.table.column_names
    if len(names) == 1 and batch.matrix is None:
        raise ValueError(
            f"The file has one column, {quoted(names[0])}, so there is nothing to predict it from. "
            "If it should have more, pass `Reading(delimiter=...)`."
        )
    given = _given_roles(names, roles)
    weight, groups = (
        next((name for name in given if given[name] == role), None) for role in ("weight", "groups")
    )
    target = find_target(batch, roles)
    given[target] = "target"
    if roles.target is None and batch.matrix is None:
        notice(f"The target is the last column, {quoted(target)}; `target` names another.")
    labels = read_labels(target, _cells(batch, target, reading).categories(roles.match_case))
    batch, labels = batch.take(labels.notna()), labels[labels.notna()]
    weights = _weights(_cells(batch, weight, reading)) if weight else None
    if weights is not None and not weights.all():
        notice(f"Left out {counted(np.sum(weights == 0), 'row')} of weight 0.")
        batch, labels, weights = batch.take(weights > 0), labels[weights > 0], weights[weights > 0]
    label_cells = _cells(batch, target, reading)
    classes, codes = _classes(label_cells, labels, names, roles)
    typed = _type_features(batch, given, reading, roles.match_case)
    kept = {found.column: found.values for found in typed.values() if found.column}
    schema = Schema(
        list(kept),
        target,
        weight,
        list(reading.missing),
        roles.match_case,
        len(names) - _empty_tail(batch) if all(map(_is_unnamed, names)) else None,
        label_type(label_cells, classes),
        label_cells.is_verbatim,
    )
    frame = _frame({column.name: values for column, values in kept.items()}, len(codes))
    clusters = _cells(batch, groups, reading).categories(True).values.codes if groups else None
    findings = {
        name: typed[name].finding if name in typed else _ROLES[given[name]] for name in names
    }
    data = Dataset(frame, batch.matrix, codes, weights, clusters, schema.verbatim, findings)
    return schema, classes, data


def _cells(batch: Batch, name: str, reading: Reading) -> Cells:
    return batch.cells(name, reading.missing, reading.not_missing)


def _classes(
    cells: Cells, labels: pd.Categorical, names: Sequence[str], roles: Roles
) -> tuple[list[str], np.ndarray]:
    references = {
        named_column(name, names, "reference"): level for name, level in roles.reference.items()
    }
    listed = (
        named_column(name, names, "categorical") for name in split_names(roles.categorical, names)
    )
    if not (cells.is_categorical or cells.name in listed):
        refuse_quantity(cells, labels)
    return learn_classes(cells, labels, roles, references.get(cells.name))


def _type_features(
    batch: Batch, given: Mapping[str, str], reading: Reading, match_case: bool
) -> dict[str, Typed]:
    """Type the columns that have no other role, and say what was decided."""

    def type_one(name: str) -> Typed:
        kind = _KINDS.get(given.get(name))
        return type_column(_cells(batch, name, reading), kind, match_case, reading.date_order)

    names = [name for name in batch.table.column_names if given.get(name) not in _ROLES]
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        typed = dict(zip(names, threads.map(type_one, names), strict=True))
    alike: dict[str, list[str]] = {}
    for name, found in typed.items():
        if found.finding.note and not (found.finding.type == "empty" and _is_unnamed(name)):
            alike.setdefault(found.finding.note, []).append(name)
    for note, columns in alike.items():
        notice(f"{listing(columns)}: {note}.")
    return typed


def _given_roles(names: Sequence[str], roles: Roles) -> dict[str, str]:
    """For each column that the user named, the argument that named it."""
    arguments = {
        "target": [roles.target],
        "weight": [roles.weight],
        "groups": [roles.groups],
        "drop": roles.drop,
        "numeric": roles.numeric,
        "categorical": roles.categorical,
        "text": roles.text,
    }
    given: dict[str, str] = {}
    for argument, wanted in arguments.items():
        for name in split_names(wanted, names):
            column = named_column(name, names, argument)
            first = given.setdefault(column, argument)
            if first != argument and (first, argument) != ("target", "categorical"):
                raise ValueError(f"{quoted(column)} is named by both `{first}` and `{argument}`.")
    for name in roles.reference:  # only categories have a reference level
        given.setdefault(named_column(name, names, "reference"), "categorical")
    return given


def split_names(wanted: Sequence[str | None], names: Sequence[str]) -> list[str]:
    """Options take lists such as "a,b", unless a column has that very name."""
    given = [wanted] if isinstance(wanted, str) else [item for item in wanted if item is not None]
    lists = ([item] if find_column(item, names) else item.split(",") for item in map(str, given))
    return [name.strip() for items in lists for name in items]


def _is_unnamed(name: str) -> bool:
    return bool(re.fullmatch(r"column_\d+", name))


def _empty_tail(batch: Batch) -> int:
    """How many columns at the right have neither a name nor a value."""
    names = batch.table.column_names
    for count, name in enumerate(reversed(names)):
        if not _is_unnamed(name) or len(batch.cells(name).categories(True).values.categories):
            return count
    raise ValueError("The file has no values.")


def find_target(batch: Batch, roles: Roles) -> str:
    """The column that `target` names, or else the last one that is no index and has no role."""
    names = batch.table.column_names
    given = _given_roles(names, roles)
    for name in given:
        if given[name] == "target":
            return name
    for name in reversed(names[: len(names) - _empty_tail(batch)]):
        if given.get(name, "categorical") == "categorical" and name not in batch.index:
            return name
    raise ValueError("No column is left for the labels. Name it with `target`.")


def _weights(cells: Cells) -> np.ndarray:
    weights, odd = cells.numbers()
    if (odd := odd | ~(weights >= 0)).any():
        raise ValueError(f"{cells.where(odd)} is not a weight; each must be a number, 0 or more.")
    if not weights.any():
        raise ValueError(f"Every weight in {quoted(cells.name)} is 0.")
    return weights


def _frame(values: dict[str, object], rows: int) -> pd.DataFrame:
    return pd.DataFrame(values, index=pd.RangeIndex(rows), copy=False)
