"""The target column: its classes, their order, and which of them is positive."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from fastlogreg.files.cells import Categories, Cells
from fastlogreg.files.columns import as_gaps_note, merged_note
from fastlogreg.files.notices import counted, listing, notice, quoted
from fastlogreg.files.spellings import category_keys
from fastlogreg.workflow.options import Roles

LabelType = Literal["text", "boolean", "integer", "float"]

MANY_CLASSES = 20  # beyond this, numbers that are not a plain numbering are a quantity


def read_labels(name: str, found: Categories) -> pd.Categorical:
    """The labels of the column of that name, with a notice of any that are lacking or merged."""
    labels = found.values
    gaps = int(labels.isna().sum())
    if gaps == len(labels):
        raise ValueError(f"{quoted(name)} holds no labels. Name their column with `target`.")
    if found.merged:
        notice(f"{quoted(name)}: {merged_note(found)}.")
    if gaps:
        spelled = f", reading {as_gaps_note(found.gaps)}" if found.gaps else ""
        notice(f"Left out {counted(gaps, 'row')} with no label in {quoted(name)}{spelled}.")
    return labels


def label_type(cells: Cells, classes: Sequence[str]) -> LabelType:
    """The declared type of the labels. In a text file, plain whole numbers are integers."""
    stored = cells.value_type
    if pa.types.is_boolean(stored):
        return "boolean"
    if pa.types.is_floating(stored):
        return "float"
    whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", label) for label in classes)
    return "integer" if whole and not cells.is_verbatim else "text"


def typed_labels(classes: Sequence[str], kind: LabelType) -> np.ndarray:
    """The classes as values of their type."""
    if kind == "boolean":
        return np.array([label.lower() == "true" for label in classes])
    return np.array(classes, object).astype({"integer": np.int64, "float": float}.get(kind, object))


def _as_numbers(classes: Sequence[str]) -> np.ndarray:
    return pd.to_numeric(pd.Index(classes).str.replace(",", "."), errors="coerce").to_numpy(float)


def refuse_quantity(cells: Cells, labels: pd.Categorical) -> None:
    """Stop at once if the labels are measurements or identifiers, or numbers with a slip."""
    counts = np.bincount(labels.codes, minlength=len(labels.categories))
    numbers = _as_numbers(labels.categories)
    words = np.isnan(numbers)
    advice = f"or pass `categorical=[{quoted(cells.name)}]` if each value is a class"
    scattered = len(counts) > len(labels) / 2
    if words.any():
        quantity = scattered and len(counts) > MANY_CLASSES
    elif len(counts) > MANY_CLASSES:
        quantity = np.ptp(numbers) != len(counts) - 1 or counts.min() == 1
    else:
        quantity = scattered and len(counts) > 2 and (numbers % 1 != 0).any()
    if quantity:
        raise ValueError(
            f"The target {quoted(cells.name)} has {len(counts):,} distinct values in "
            f"{len(labels):,} rows, so it is {'an identifier' if words.any() else 'continuous'}, "
            f"and logistic regression needs classes. Name another column with `target`, {advice}."
        )
    if 0 < counts[words].sum() <= max(1, len(labels) / 100) and (~words).sum() > 1:
        raise ValueError(
            f"{cells.where(words[labels.codes])} is not a number, unlike the other labels. "
            f"Correct it, pass `Reading(missing=...)` to leave such rows out, {advice}."
        )


def places(
    wanted: Sequence[str], levels: Sequence[str], match_case: bool, verbatim: bool = False
) -> np.ndarray:
    """Where each wanted text is among the levels, or -1.

    Unless `verbatim`, a text that is no level is the one level that it spells another way, or else
    the one of the same value, as a workbook's 2134 and 1 are a CSV file's 02134 and TRUE.
    """
    found = _unique_places(wanted, levels)
    if not verbatim and (found < 0).any():
        keys, level_keys = category_keys(wanted, match_case), category_keys(levels, match_case)
        found = np.where(found < 0, _unique_places(keys, level_keys), found)
        by_value = _unique_places(list(map(_value, keys)), list(map(_value, level_keys)))
        found = np.where(found < 0, by_value, found)
    return found


def _unique_places(wanted: Sequence[object], levels: Sequence[object]) -> np.ndarray:
    counts = Counter(levels)
    known = {level: at for at, level in enumerate(levels) if counts[level] == 1}
    return np.array([known.get(item, -1) for item in wanted], np.intp)


def _value(key: str) -> object:
    if re.fullmatch(r"[-+]?\d+(\.\d+)?([eE][-+]?\d{1,3})?", key):
        return Decimal(key)
    return {"false": 0, "true": 1}.get(key.lower(), key)


def named_level(name: object, levels: Sequence[str], match_case: bool, argument: str) -> int:
    (place,) = places([str(name)], levels, match_case)
    if place < 0:
        raise ValueError(f"In `{argument}`, {quoted(name)} is not among {listing(levels, 20)}.")
    return int(place)


def learn_classes(
    cells: Cells, labels: pd.Categorical, roles: Roles, reference: str | None
) -> tuple[list[str], np.ndarray]:
    """The classes in the model's order, and the place of each row's label among them.

    Ordinal classes run from low to high. Otherwise the reference is first, and the positive one of
    two is second.
    """
    labels = labels.remove_unused_categories()
    classes = list(labels.categories)
    if len(classes) < 2:
        raise ValueError(
            f"Every label in {quoted(cells.name)} is {quoted(classes[0])}, but a model needs two "
            "classes. Name another column with `target`."
        )
    if (single := (np.bincount(labels.codes) == 1)[labels.codes]).any():
        notice(f"{cells.where(single)} is the only label of its class. Is it a slip?")
    order = list(range(len(classes)))
    positive = None
    if roles.positive is not None:
        positive = named_level(roles.positive, classes, roles.match_case, "positive")
    if roles.ordinal:
        order = _ordinal_order(cells, labels, roles)
    elif reference is not None:
        order.insert(0, order.pop(named_level(reference, classes, roles.match_case, "reference")))
    elif positive == 0 and len(classes) == 2:
        order.reverse()
    return [classes[at] for at in order], np.argsort(order)[labels.codes]


def _ordinal_order(cells: Cells, labels: pd.Categorical, roles: Roles) -> list[int]:
    classes = list(labels.categories)
    if isinstance(roles.ordinal, bool):
        if getattr(cells.array.type, "ordered", False):
            return list(range(len(classes)))
        if np.isnan(numbers := _as_numbers(classes)).any():
            raise ValueError(
                f"The labels {listing(classes)} have no order of their own. List them from low "
                "to high, as in `ordinal=['low', 'mid', 'high']`."
            )
        return np.argsort(numbers).tolist()
    levels = [str(level) for level in roles.ordinal]
    found = places(levels, classes, roles.match_case)
    order = found[found >= 0].tolist()
    if len(set(order)) < len(order):
        raise ValueError("`ordinal` lists a label twice.")
    if (unlisted := ~np.isin(labels.codes, order)).any():
        raise ValueError(f"{cells.where(unlisted)} is not listed in `ordinal`; list every label.")
    if absent := [level for level, place in zip(levels, found, strict=True) if place < 0]:
        notice(f"No row has the label {listing(absent)}, so the model leaves it out.")
    return order


def known_labels(
    cells: Cells, labels: pd.Categorical, classes: Sequence[str], match_case: bool, verbatim: bool
) -> np.ndarray:
    """The place of each label among a model's classes."""
    codes = places(list(labels.categories), classes, match_case, verbatim)[labels.codes]
    if (codes < 0).any():
        raise ValueError(
            f"{cells.where(codes < 0)} is not one of the model's classes, {listing(classes)}. "
            "Correct it, or pass it to `Reading(missing=...)` to leave such rows out."
        )
    return codes
