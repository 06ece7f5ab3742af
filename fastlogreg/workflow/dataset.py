"""A file's rows as typed features, labels and weights."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec import Struct
from scipy import sparse

from fastlogreg.files.batches import Batch
from fastlogreg.files.cells import Cells
from fastlogreg.files.columns import Column, Kind, find_column, named_column, type_column
from fastlogreg.files.notices import counted, listing, notice, quoted
from fastlogreg.files.reading import Source, read_table
from fastlogreg.workflow.labels import known_labels, learn_classes, read_labels, refuse_quantity
from fastlogreg.workflow.options import Reading, Roles


@dataclass(frozen=True)
class Dataset:
    features: pd.DataFrame  # floats with NaN at gaps, categoricals and texts
    matrix: sparse.csr_array | None = None  # the features of a LIBSVM file
    labels: np.ndarray | None = None  # places in the list of classes
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.features)

    @property
    def y(self) -> np.ndarray:
        assert self.labels is not None
        return self.labels

    def take(self, rows: np.ndarray | slice) -> "Dataset":
        rest = (self.matrix, self.labels, self.weights, self.groups)
        return Dataset(self.features.iloc[rows], *(None if a is None else a[rows] for a in rest))


class Schema(Struct, frozen=True, forbid_unknown_fields=True):
    """The columns that a model reads, and their types."""

    columns: list[Column]
    target: str | None = None
    weight: str | None = None
    missing: list[str] = []
    match_case: bool = False
    unnamed_width: int | None = None  # the number of columns, if the file had no header

    def read(self, batch: Batch, reading: Reading) -> Dataset:
        """The features of another file. Columns are matched by name, and no type is guessed."""
        names = batch.table.column_names
        found = {column.name: find_column(column.name, names) for column in self.columns}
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
        return Dataset(_frame(values, len(batch.rows)), batch.matrix)

    def read_labelled(self, source: Source, reading: Reading, classes: Sequence[str]) -> Dataset:
        """The rows of another file that have a label."""
        batch = read_table(source, reading)
        names = batch.table.column_names
        target = self.target and find_column(self.target, names)
        if not target:
            wanted = f"no column {quoted(self.target)} of" if self.target else "unnamed"
            raise ValueError(f"The file has {wanted} labels. Name their column with --target.")
        labels = read_labels(self._cells(batch, target, reading), self.match_case)
        batch, labels = batch.take(labels.notna()), labels[labels.notna()]
        codes = known_labels(batch.cells(target), labels, classes, self.match_case)
        weights = None
        if self.weight and (weight := find_column(self.weight, names)):
            weights = _weights(self._cells(batch, weight, reading))
        elif self.weight:
            notice(f"The file has no column {quoted(self.weight)}, so its rows weigh the same.")
        return replace(self.read(batch, reading), labels=codes, weights=weights)

    def _cells(self, batch: Batch, name: str, reading: Reading) -> Cells:
        return batch.cells(name, [*self.missing, *reading.missing])


def read_training(
    source: Source, reading: Reading, roles: Roles
) -> tuple[Schema, list[str], Dataset]:
    """Type a labelled file. Returns its schema, its classes and its rows."""
    batch = read_table(source, reading)
    names = batch.table.column_names
    if len(names) == 1 and batch.matrix is None:
        raise ValueError(
            f"The file has one column, {quoted(names[0])}, so there is nothing to predict it from. "
            "If it should have more, pass --delimiter."
        )
    given = _given_roles(names, roles)
    weight, groups = (
        next((name for name in given if given[name] == role), None)
        for role in ("--weight", "--groups")
    )
    target = find_target(batch, roles)
    if roles.target is None and batch.matrix is None:
        notice(f"The target is the last column, {quoted(target)}; --target names another.")
    labels = read_labels(batch.cells(target, reading.missing), roles.match_case)
    batch, labels = batch.take(labels.notna()), labels[labels.notna()]
    weights = _weights(batch.cells(weight, reading.missing)) if weight else None
    if weights is not None and not weights.all():
        notice(f"Left out {counted(np.sum(weights == 0), 'row')} of weight 0.")
        batch, labels, weights = batch.take(weights > 0), labels[weights > 0], weights[weights > 0]
    reference = next(
        (v for k, v in roles.reference.items() if named_column(k, names, "--reference") == target),
        None,
    )
    if target not in (named_column(n, names, "") for n in split_names(roles.categorical, names)):
        refuse_quantity(batch.cells(target), labels)
    classes, codes = learn_classes(batch.cells(target), labels, roles, reference)
    kinds: dict[str | None, Kind] = {
        "--numeric": "number",
        "--categorical": "category",
        "--text": "text",
    }
    features = [name for name in names if name != target and given.get(name, "--text") in kinds]
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        typed = list(
            threads.map(
                lambda name: type_column(
                    batch.cells(name, reading.missing),
                    kinds.get(given.get(name)),
                    roles.match_case,
                    reading.date_order,
                ),
                features,
            )
        )
    for note in dict.fromkeys(found.note for found in typed if found.note):
        alike = [name for name, found in zip(features, typed, strict=True) if found.note == note]
        notice(f"{listing(alike)}: {note}.")
    kept = {found.column: found.values for found in typed if found.column}
    unnamed = all(map(_is_unnamed, names))
    width = len(names) - _empty_tail(batch) if unnamed else None
    schema = Schema(list(kept), target, weight, list(reading.missing), roles.match_case, width)
    frame = _frame({column.name: values for column, values in kept.items()}, len(codes))
    clusters = batch.cells(groups, reading.missing).categories(True)[0].codes if groups else None
    return schema, classes, Dataset(frame, batch.matrix, codes, weights, clusters)


def _given_roles(names: Sequence[str], roles: Roles) -> dict[str, str]:
    """For each column that the user named, the option that named it."""
    options = {
        "--target": [roles.target],
        "--weight": [roles.weight],
        "--groups": [roles.groups],
        "--drop": roles.drop,
        "--numeric": roles.numeric,
        "--categorical": roles.categorical,
        "--text": roles.text,
    }
    given: dict[str, str] = {}
    for option, wanted in options.items():
        for name in split_names([name for name in wanted if name is not None], names):
            column = named_column(name, names, option)
            first = given.setdefault(column, option)
            if first != option and (first, option) != ("--target", "--categorical"):
                raise ValueError(f"{quoted(column)} is named by both {first} and {option}.")
    for name in roles.reference:  # only categories have a reference level
        given.setdefault(named_column(name, names, "--reference"), "--categorical")
    return given


def split_names(wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    """Options take lists such as "a,b", unless a column has that very name."""
    lists = ([item] if find_column(item, names) else item.split(",") for item in wanted)
    return [name.strip() for items in lists for name in items]


def _is_unnamed(name: str) -> bool:
    return bool(re.fullmatch(r"column_\d+", name))


def _empty_tail(batch: Batch) -> int:
    """How many columns at the right have neither a name nor a value."""
    names = batch.table.column_names
    for count, name in enumerate(reversed(names)):
        if not _is_unnamed(name) or len(batch.cells(name).categories(True)[0].categories):
            return count
    raise ValueError("The file has no values.")


def find_target(batch: Batch, roles: Roles) -> str:
    """The column that --target names, or else the last one that has no other role."""
    names = batch.table.column_names
    given = _given_roles(names, roles)
    for name in given:
        if given[name] == "--target":
            return name
    for name in reversed(names[: len(names) - _empty_tail(batch)]):
        if given.get(name, "--categorical") == "--categorical":
            return name
    raise ValueError("No column is left for the labels. Name it with --target.")


def _weights(cells: Cells) -> np.ndarray:
    weights, odd = cells.numbers()
    if (odd := odd | ~(weights >= 0)).any():
        raise ValueError(f"{cells.where(odd)} is not a weight; each must be a number, 0 or more.")
    if not weights.any():
        raise ValueError(f"Every weight in {quoted(cells.name)} is 0.")
    return weights


def _frame(values: dict[str, object], rows: int) -> pd.DataFrame:
    return pd.DataFrame(values, index=pd.RangeIndex(rows), copy=False)
