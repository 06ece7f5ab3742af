"""The target column: its classes, their order, and which of them is positive."""

import re
from collections.abc import Callable, Sequence
from datetime import date
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from fastlogreg.files.cells import Categories, Cells
from fastlogreg.files.columns import as_gaps_note, merged_note
from fastlogreg.files.notices import counted, listing, notice, quoted
from fastlogreg.tables.levels import named_level, places
from fastlogreg.workflow.options import Roles

LabelType = Literal["text", "boolean", "integer", "float", "date", "timestamp"]

MANY_CLASSES = 20  # beyond this, numbers that are not a plain numbering are a quantity
_MIN_ADDENDS = 5  # fewer labels may add up to another by chance
_INTEGER = r"[-+]?(0|[1-9]\d*)"  # a leading zero makes a code
_FLOAT = rf"{_INTEGER}(\.\d+)?([eE][-+]\d+)?"
_DECLARED: dict[LabelType, Callable[[pa.DataType], bool]] = {
    "boolean": pa.types.is_boolean,
    "integer": pa.types.is_integer,
    "float": pa.types.is_floating,
    "date": pa.types.is_date,
    "timestamp": pa.types.is_timestamp,
}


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
    """The declared type of the labels. In a text file, plain and distinct numbers are numbers."""
    for kind, is_kind in _DECLARED.items():
        if is_kind(cells.value_type):
            return kind
    if cells.is_verbatim:
        return "text"
    if all(re.fullmatch(_INTEGER, label) for label in classes):
        return "integer" if len(set(map(int, classes))) == len(classes) else "text"
    if cells.decimal == "." and all(re.fullmatch(_FLOAT, label) for label in classes):
        return "float" if len(set(map(float, classes))) == len(classes) else "text"
    return "text"


def typed_labels(classes: Sequence[str], kind: LabelType) -> pd.Index:
    """The classes as values of their type. Times that have a zone are given in UTC."""
    if kind == "boolean":
        return pd.Index([label.lower() == "true" for label in classes])
    if kind == "timestamp":
        zoned = pd.Timestamp(classes[0]).tz is not None
        return pd.to_datetime(list(classes), format="ISO8601", utc=zoned)
    parsers: dict[str, Callable[[str], object]] = {
        "integer": int,
        "float": float,
        "date": date.fromisoformat,
        "text": str,
    }
    return pd.Index([parsers[kind](label) for label in classes])


def _as_numbers(classes: Sequence[str]) -> np.ndarray:
    return pd.to_numeric(pd.Index(classes).str.replace(",", "."), errors="coerce").to_numpy(float)


def refuse_proportions(cells: Cells, labels: pd.Categorical) -> None:
    """Proportions without their trials would be fitted as a class for each value."""
    numbers = _as_numbers(labels.categories.str.removesuffix("%"))
    numbers = np.where(labels.categories.str.endswith("%"), numbers / 100, numbers)
    if cells.is_verbatim or not ((numbers >= 0) & (numbers <= 1)).all():
        return
    if (numbers % 1 != 0).any():
        raise ValueError(
            f"The target {quoted(cells.name)} is continuous: it holds proportions. Give the "
            "number of successes as `target` and the number of trials as `trials`, or, if each "
            f"value is a class, pass `categorical=[{quoted(cells.name)}]` or list them in "
            "`ordinal`."
        )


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
            f"and logistic regression needs classes. Name another column with `target`, "
            f"give `trials` if it counts successes, {advice}."
        )
    if (total := _sum_of_the_others(numbers, counts)) is not None:
        raise ValueError(
            f"{cells.where(labels.codes == total)} is the sum of the other labels, so that row "
            f"seems to hold totals. Delete it and any notes below it, {advice}."
        )
    if 0 < counts[words].sum() <= max(1, len(labels) / 100) and (~words).sum() > 1:
        raise ValueError(
            f"{cells.where(words[labels.codes])} is not a number, unlike the other labels. "
            f"Correct it, pass `Reading(missing=...)` to leave such rows out, {advice}."
        )


def _sum_of_the_others(numbers: np.ndarray, counts: np.ndarray) -> int | None:
    """The place of a label that occurs once, and is what the other whole numbers add up to."""
    whole = np.where(numbers % 1 == 0, numbers, 0)
    largest = int(whole.argmax())
    is_sum = counts[largest] == 1 and 2 * whole[largest] == whole @ counts
    return largest if is_sum and counts[whole != 0].sum() > _MIN_ADDENDS else None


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
