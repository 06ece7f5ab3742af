"""Divide the rows among training, testing and folds, keeping each class's share.

Usually a row goes whole to one part. A row whose weight is a frequency stands for that many
observations, which can be dealt out one by one, as if the row were repeated.
"""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold, train_test_split

from fastlogreg.files.notices import notice
from fastlogreg.inference.weights import WeightType, resolve_weight_type
from fastlogreg.workflow.dataset import Dataset

_MAX_EXACT_DRAW = 10**9  # NumPy's limit on the population of a hypergeometric draw
_MAX_OBSERVATIONS = 2**53  # up to which a float counts exactly


def should_divide(stated: WeightType | None, whole: bool, data: Dataset) -> bool:
    """Whether to divide the weights among the parts. Says so, unless the user chose.

    Dividing a survey's weight would put one person among both the training and the test rows. So
    weights of no stated type are divided only in a table of counts, which has only categories.
    """
    if stated is not None:
        return stated == "frequency"
    if resolve_weight_type(stated, whole) == "sampling":
        notice(
            "Some weights are not whole numbers, so they are taken as sampling weights, and each "
            "row is held out whole. If they count repeats, give `weight_type='frequency'`."
        )
        return False
    if data.matrix is None and all(_is_category(values) for _, values in data.features.items()):
        notice(
            "Every feature is a category, so the weights are taken as counts, and each is divided "
            "as if its row were repeated. If they are a survey's, give `weight_type='sampling'`."
        )
        return True
    notice(
        "Each row is held out whole, with all its weight, as a survey's rows must be. If the "
        "weights count repeats, give `weight_type='frequency'` to divide them."
    )
    return False


def _is_category(values: pd.Series) -> bool:
    """A constant column is no feature, so its type does not matter."""
    return isinstance(values.dtype, pd.CategoricalDtype) or values.nunique(dropna=False) == 1


def observations(data: Dataset) -> np.ndarray:
    """How many observations each frequency stands for. One of 2.5 is three, of weight 2.5 / 3."""
    assert data.weights is not None
    counts = np.ceil(data.weights)
    if counts.sum() > _MAX_OBSERVATIONS:
        raise ValueError(
            f"The weights add up to {counts.sum():.3g}, too many to be counts. "
            "Give `weight_type='sampling'`."
        )
    return counts.astype(np.int64)


def draw(
    counts: np.ndarray, labels: np.ndarray, quotas: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """How many of each row's observations are among `quotas` drawn from each class."""
    drawn = np.zeros_like(counts)
    for label in np.flatnonzero(quotas):
        rows = np.flatnonzero(labels == label)
        size, quota = counts[rows].sum(), int(quotas[label])
        if size < _MAX_EXACT_DRAW:
            drawn[rows] = random.multivariate_hypergeometric(counts[rows], quota)
        else:  # independent draws then miss the quota by under a part in 10,000 of the class
            drawn[rows] = random.binomial(counts[rows], quota / size)
    return drawn


def separate(data: Dataset, held: np.ndarray, divide: bool) -> tuple[Dataset, Dataset]:
    """The rows that are kept and those that are held out.

    `held` says how many of each row's observations are held out; a row that stays whole is one.
    """
    if not divide:
        return data.take(np.flatnonzero(held == 0)), data.take(np.flatnonzero(held))
    counts = observations(data)
    each = data.weights / counts
    kept, out = (replace(data, weights=each * number) for number in (counts - held, held))
    return kept.take(np.flatnonzero(held < counts)), out.take(np.flatnonzero(held))


def hold_out(
    data: Dataset, test_size: float, seed: int, divide: bool
) -> tuple[Dataset, Dataset | None]:
    """Hold out a share of each class, but never a class's only observation."""
    if not test_size:
        return data, None
    held = (_held_observations if divide else _held_rows)(data, test_size, seed)
    return separate(data, held, divide)


def _too_few(sizes: np.ndarray, test_size: float) -> ValueError:
    return ValueError(
        f"{sizes.sum():,.0f} rows in {len(sizes):,} classes are too few to hold out "
        f"{test_size:g} of each. Change `test_size`; 0 trains on every row."
    )


def _held_rows(data: Dataset, test_size: float, seed: int) -> np.ndarray:
    sizes = np.bincount(data.y)
    rows = np.flatnonzero(sizes[data.y] > 1)
    try:
        _, test = train_test_split(
            rows, test_size=test_size, random_state=seed, stratify=data.y[rows]
        )
    except ValueError as error:
        raise _too_few(sizes, test_size) from error
    held = np.zeros(len(data), np.int64)
    held[test] = 1
    for lost in np.flatnonzero(np.bincount(data.y[test], minlength=len(sizes)) == sizes):
        held[np.argmax(data.y == lost)] = 0
    return held


def _held_observations(data: Dataset, test_size: float, seed: int) -> np.ndarray:
    counts = observations(data)
    sizes = np.bincount(data.y, counts)
    quotas = np.minimum(np.round(sizes * test_size), sizes - 1)
    if not quotas.any():
        raise _too_few(sizes, test_size)
    return draw(counts, data.y, quotas, np.random.default_rng(seed))


def folds(data: Dataset, count: int, seed: int, divide: bool) -> list[np.ndarray]:
    """For each fold, what it holds out, as `separate` takes it."""
    counts = observations(data) if divide else np.ones(len(data), np.int64)
    sizes = np.bincount(data.y, counts)
    if np.sort(sizes)[-2] < count:
        raise ValueError(f"`cv={count}` needs two classes of {count} training rows or more.")
    if sizes.min() < count:
        notice(f"The rarest class has fewer training rows than the {count} folds.")
    if not divide:
        splitter = StratifiedKFold(count, shuffle=True, random_state=seed)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            splits = list(splitter.split(data.y, data.y))
        return [np.bincount(rows, minlength=len(data)) for _, rows in splits]
    random, found = np.random.default_rng([seed, 1]), []
    for remaining in range(count, 0, -1):
        quotas = np.bincount(data.y, counts) // remaining
        found.append(draw(counts, data.y, quotas, random))
        counts = counts - found[-1]
    return found
