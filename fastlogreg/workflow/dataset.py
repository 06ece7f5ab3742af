"""A file's rows as typed features, labels and weights."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from msgspec import Struct, structs

from fastlogreg.files.batches import Batch
from fastlogreg.files.cells import Cells
from fastlogreg.files.columns import Column, Finding
from fastlogreg.files.names import find_column, find_columns, is_unnamed, named_column, split_names
from fastlogreg.files.notices import counted, listing, notice, quoted
from fastlogreg.files.reading import Source, read_table
from fastlogreg.tables.dataset import Dataset, named_roles, read_columns, type_columns
from fastlogreg.workflow.labels import (
    LabelType,
    known_labels,
    label_type,
    learn_classes,
    read_labels,
    refuse_proportions,
    refuse_quantity,
)
from fastlogreg.workflow.options import Reading, Roles
from fastlogreg.workflow.trials import OUTCOMES, as_outcomes, read_trials, require_both_outcomes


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
    trials: str | None = None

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
        cells = (self._cells(batch, str(found[column.name]), reading) for column in self.columns)
        return read_columns(self.columns, cells, batch, self.match_case, reading.date_order)

    def read_labelled(self, source: Source, reading: Reading, classes: Sequence[str]) -> Dataset:
        """The rows of another file that have a label."""
        batch = read_table(source, reading)
        names = batch.table.column_names
        target = self.target and find_column(self.target, names)
        if not target:
            wanted = f"no column {quoted(self.target)} of" if self.target else "unnamed"
            raise ValueError(f"The file has {wanted} labels. Name their column with `target`.")
        if self.trials:
            return self._read_outcomes(batch, target, self.trials, reading)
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

    def _read_outcomes(self, batch: Batch, target: str, trials: str, reading: Reading) -> Dataset:
        if not (found := find_column(trials, batch.table.column_names)):
            raise ValueError(f"The file has no column {quoted(trials)} of trials.")
        batch, successes, totals = read_trials(
            batch, self._cells(batch, target, reading), self._cells(batch, found, reading)
        )
        return as_outcomes(replace(self.read(batch, reading), successes=successes, weights=totals))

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
    weight, trials, groups = (
        next((name for name in given if given[name] == role), None)
        for role in ("weight", "trials", "groups")
    )
    target = find_target(batch, roles)
    given[target] = "target"
    if roles.target is None and batch.matrix is None:
        notice(f"The target is the last column, {quoted(target)}; `target` names another.")
    schema = Schema([], target, weight, list(reading.missing), roles.match_case, trials=trials)
    codes = successes = None
    weights: np.ndarray | None
    if trials:
        counts = _cells(batch, target, reading), _cells(batch, trials, reading)
        batch, successes, weights = read_trials(batch, *counts)
        require_both_outcomes(successes, weights)
        schema, classes = structs.replace(schema, label_type="integer"), list(OUTCOMES)
    else:
        batch, labels, weights = _labelled_rows(batch, target, weight, reading, roles.match_case)
        cells = _cells(batch, target, reading)
        classes, codes = _classes(cells, labels, names, roles)
        kind = label_type(cells, classes)
        schema = structs.replace(schema, label_type=kind, verbatim_labels=cells.is_verbatim)
    columns, data = type_columns(batch, given, reading, roles.match_case)
    width = len(names) - _empty_tail(batch) if all(map(is_unnamed, names)) else None
    clusters = _cells(batch, groups, reading).categories(True).values.codes if groups else None
    data = replace(data, labels=codes, weights=weights, groups=clusters, successes=successes)
    if trials:
        data = replace(data, findings={**data.findings, target: Finding("number", "successes")})
    return structs.replace(schema, columns=columns, unnamed_width=width), classes, data


def _labelled_rows(
    batch: Batch, target: str, weight: str | None, reading: Reading, match_case: bool
) -> tuple[Batch, pd.Categorical, np.ndarray | None]:
    labels = read_labels(target, _cells(batch, target, reading).categories(match_case))
    batch, labels = batch.take(labels.notna()), labels[labels.notna()]
    weights = _weights(_cells(batch, weight, reading)) if weight else None
    if weights is None or weights.all():
        return batch, labels, weights
    notice(f"Left out {counted(np.sum(weights == 0), 'row')} of weight 0.")
    return batch.take(weights > 0), labels[weights > 0], weights[weights > 0]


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
        if not roles.ordinal:
            refuse_proportions(cells, labels)
        if isinstance(roles.ordinal, bool):  # labels that the user has listed are classes
            refuse_quantity(cells, labels)
    return learn_classes(cells, labels, roles, references.get(cells.name))


def _given_roles(names: Sequence[str], roles: Roles) -> dict[str, str]:
    """For each column that the user named, the argument that named it."""
    arguments = {
        "target": [roles.target],
        "weight": [roles.weight],
        "trials": [roles.trials],
        "groups": [roles.groups],
        "drop": roles.drop,
        "numeric": roles.numeric,
        "categorical": roles.categorical,
        "text": roles.text,
    }
    given = named_roles(arguments, names)
    for name in roles.reference:  # only categories have a reference level
        given.setdefault(named_column(name, names, "reference"), "categorical")
    return given


def _empty_tail(batch: Batch) -> int:
    """How many columns at the right have neither a name nor a value."""
    names = batch.table.column_names
    for count, name in enumerate(reversed(names)):
        if not is_unnamed(name) or len(batch.cells(name).categories(True).values.categories):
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
