"""A target that counts successes among a number of trials."""

from dataclasses import replace

import numpy as np

from fastlogreg.files.batches import Batch
from fastlogreg.files.cells import Cells
from fastlogreg.files.notices import counted, notice, quoted
from fastlogreg.tables.dataset import Dataset

OUTCOMES = ("0", "1")  # the classes: a failure and a success


def read_trials(batch: Batch, target: Cells, trials: Cells) -> tuple[Batch, np.ndarray, np.ndarray]:
    """The rows that have an outcome, with their successes and their trials."""
    (successes, odd), (totals, odd_totals) = target.numbers(), trials.numbers()
    known = odd | ~np.isnan(successes)
    if (wrong := known & (odd_totals | ~_are_counts(totals))).any():
        raise ValueError(
            f"{trials.where(wrong)} is not a number of trials; each must be a whole number, "
            "0 or more."
        )
    if (wrong := known & (odd | ~_are_counts(successes))).any():
        raise ValueError(
            f"{target.where(wrong)} is not a number of successes; with `trials`, each must be a "
            "whole number, 0 or more. Multiply a proportion by its trials."
        )
    if (wrong := successes > totals).any():
        raise ValueError(
            f"{target.where(wrong)} is more successes than the row has trials in "
            f"{quoted(trials.name)}, which must count the successes and the failures together."
        )
    used = known & (totals > 0)
    if not used.any():
        raise ValueError(f"No row has both a trial and a count in {quoted(target.name)}.")
    if not used.all():
        notice(f"Left out {counted(np.sum(~used), 'row')} with no trials or no count of successes.")
    return batch.take(used), successes[used], totals[used]


def _are_counts(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values == np.rint(values))


def require_both_outcomes(successes: np.ndarray, trials: np.ndarray) -> None:
    if not 0 < successes.sum() < trials.sum():
        raise ValueError(
            f"Every trial is a {'success' if successes.any() else 'failure'}, but a model needs "
            "both outcomes. Check `target` and `trials`."
        )


def as_outcomes(data: Dataset) -> Dataset:
    """Each row of successes and trials as a row for either outcome, weighted by its count.

    The likelihood is the same, and the rows can then be split and scored like any others.
    """
    if data.successes is None:
        return data
    counts = np.column_stack([data.weights - data.successes, data.successes])
    rows, labels = counts.nonzero()
    return replace(
        data.take(rows), labels=labels, weights=counts[rows, labels], successes=None, origins=rows
    )
