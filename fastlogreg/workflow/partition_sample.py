"""Put the samples of many files together, so that one table stands for them all."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec import structs

from fastlogreg.files.batches import Batch
from fastlogreg.files.cells import Cells
from fastlogreg.files.columns import IDENTIFIER
from fastlogreg.files.names import named_column, split_names
from fastlogreg.files.notices import listing, notice
from fastlogreg.tables.dataset import Dataset, joined_weights
from fastlogreg.workflow.dataset import Schema, read_training
from fastlogreg.workflow.options import Reading, Roles
from fastlogreg.workflow.partition_reader import Glance


def type_sample(
    glances: dict[str, Glance], reading: Reading, roles: Roles
) -> tuple[Schema, list[str], Dataset]:
    """What `read_training` finds in the files' samples, which are given by path."""
    raw = _raw_sample(glances)
    schema, classes, data = read_training(raw, reading, roles)
    names = raw.table.column_names
    wanted = {named_column(name, names, "numeric") for name in split_names(roles.numeric, names)}
    counters = [
        column.name
        for column in schema.columns
        if column.kind == "number"
        and column.name not in wanted
        and _counts_rows(column.name, list(glances.values()))
    ]
    if counters:
        notice(f"{listing(counters)}: {IDENTIFIER.note}.")
    columns = [column for column in schema.columns if column.name not in counters]
    findings = {**data.findings, **dict.fromkeys(counters, IDENTIFIER)}
    data = replace(data, features=data.features.drop(columns=counters), findings=findings)
    return structs.replace(schema, columns=columns), classes, data


def _counts_rows(name: str, glances: Sequence[Glance]) -> bool:
    """A sample hides a row counter, which shows as a run of its own in each file."""
    counting = [glance for glance in glances if name in glance.counters]
    runs = sorted(glance.counters[name] for glance in counting)
    apart = all(low[1] < high[0] for low, high in pairwise(runs))
    counted_rows, all_rows = (
        sum(glance.n_train for glance in each) for each in (counting, glances)
    )
    return apart and counted_rows > 0.9 * all_rows  # a file may be too short to show it


def _raw_sample(glances: dict[str, Glance]) -> Batch:
    """The files' samples as one table, if the files agree on what they hold."""
    (first_path, first), *_ = glances.items()
    names = first.sample.table.column_names
    for path, glance in glances.items():
        if odd := sorted(set(names) ^ set(glance.sample.table.column_names)):
            raise ValueError(f"Only one of {first_path} and {path} has {listing(odd)}.")
        if glance.target != first.target:
            raise ValueError(f"{first_path} and {path} end in different columns. Give `target`.")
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
    origins = {sample.origin for sample in samples}
    return Batch(
        pa.table(columns, names),
        np.concatenate([sample.rows for sample in samples]),
        marks.pop() if marks else None,
        origin=origins.pop() if len(origins) == 1 else "text",
        index=first.sample.index,
    )


def joined(parts: Sequence[Dataset], match_case: bool, like: Dataset | None = None) -> Dataset:
    """One below another. Spellings of a category merge across files as they do within one.

    `like` is the typed sample, which gives the order of declared levels and what was found.
    """
    verbatim, columns = parts[0].verbatim, {}
    for name, first in parts[0].features.items():
        pieces = [part.features[name] for part in parts]
        if isinstance(first.dtype, pd.CategoricalDtype):
            order = [] if like is None else list(like.features[name].cat.categories)
            columns[name] = _joined_categories(pieces, match_case, name in verbatim, order)
        else:
            columns[name] = pd.concat(pieces, ignore_index=True)
    labels = np.concatenate([part.y for part in parts])
    return Dataset(
        pd.DataFrame(columns, pd.RangeIndex(len(labels))),
        labels=labels,
        weights=joined_weights(parts),
        verbatim=verbatim,
        findings={} if like is None else like.findings,
    )


def _joined_categories(
    pieces: Sequence[pd.Series], match_case: bool, verbatim: bool, order: Sequence[str]
) -> pd.Categorical:
    lists = [list(piece.cat.categories) for piece in pieces]
    levels = pa.chunked_array(lists, pa.string())
    cells = Cells("", levels, np.arange(0), None, (), not_missing=levels.to_pylist())
    merged = cells.categories_by_rule(match_case, verbatim).values
    if present := set(merged.categories):
        known = [level for level in order if level in present]
        merged = merged.reorder_categories(known) if len(known) == len(present) else merged
    places = np.split(merged.codes, np.cumsum([len(each) for each in lists])[:-1])
    codes = [np.append(at, -1)[piece.cat.codes] for at, piece in zip(places, pieces, strict=True)]
    return pd.Categorical.from_codes(np.concatenate(codes), merged.categories)
