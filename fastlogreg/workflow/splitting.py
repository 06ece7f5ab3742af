"""Divide the rows among training, testing and folds, keeping each class's share.

Usually a row goes whole to one part. A row whose weight is a frequency stands for that many
observations, which can be dealt out one by one, as if the row were repeated.
"""

import math
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold, train_test_split

from fastlogreg.files.notices import notice
from fastlogreg.inference.weights import WeightType, resolve_weight_type
from fastlogreg.tables.dataset import Dataset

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


@dataclass(frozen=True)
class Split:
    """Holds out a share of each class from each part of a table, but never all of a class.

    A part's `place` among the others seeds its draw, so it is split alike at every read.
    """

    test_size: float
    seed: int
    divide: bool = False  # whether a row's weight is divided between training and testing

    def apply(self, data: Dataset, place: int) -> tuple[Dataset, Dataset]:
        """The training rows and the test rows of one part."""
        if not self.test_size:
            return data, data.take(slice(0))
        held = (
            self._held_observations(data, place) if self.divide else self.held_rows(data.y, place)
        )
        return separate(data, held, self.divide)

    def held_rows(self, labels: np.ndarray, place: int) -> np.ndarray:
        """A mask of the rows that are held out, where rows stay whole."""
        sizes, held = np.bincount(labels), np.zeros(len(labels), bool)
        rows, n_classes = np.flatnonzero(sizes[labels] > 1), np.count_nonzero(sizes > 1)
        n_test = min(math.ceil(len(rows) * self.test_size - _dither(place)), len(rows) - 1)
        if n_test < 1:
            return held
        # A part may have too few rows to put each class on both sides.
        strata = labels[rows] if n_classes <= min(n_test, len(rows) - n_test) else None
        seed = (self.seed + place) % 2**32
        held[train_test_split(rows, test_size=n_test, random_state=seed, stratify=strata)[1]] = True
        lost = (np.bincount(labels[held], minlength=len(sizes)) == sizes) & (sizes > 0)
        for label in np.flatnonzero(lost):
            held[np.argmax(labels == label)] = False
        return held

    def _held_observations(self, data: Dataset, place: int) -> np.ndarray:
        counts = observations(data)
        sizes = np.bincount(data.y, counts)
        quotas = np.floor(sizes * self.test_size + (0.5 + _dither(place)) % 1)
        quotas = np.clip(quotas, 0, np.maximum(sizes - 1, 0))
        return draw(counts, data.y, quotas, np.random.default_rng(self.seed + place))

    def require_enough(self, n_train: int, n_test: int) -> None:
        """Refuse a split of the whole table that leaves next to nothing to test on."""
        if self.test_size and n_test < (1 if self.divide else 2):
            raise ValueError(
                f"{n_train + n_test:,} rows are too few to hold out {self.test_size:g} of each "
                "class. Change `test_size`; 0 trains on every row."
            )


def _dither(place: int) -> float:
    """Spread evenly over [0, 1) by the golden ratio, so that the parts' roundings cancel."""
    return place * (math.sqrt(5) - 1) / 2 % 1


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
