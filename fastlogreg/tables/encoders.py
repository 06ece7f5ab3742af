"""Turn one typed column into features. Each encoder is plain data, as the model file keeps it."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from msgspec import Struct
from scipy import sparse

from fastlogreg.files.notices import counted, quoted
from fastlogreg.tables.levels import places
from fastlogreg.tables.matrix import Indicators, Piece

# How often (column, value) was not seen in training. The value None is a gap.
Surprises = Counter[tuple[str, str | None]]


class Encoder(Struct, tag_field="encoder", forbid_unknown_fields=True, dict=True):
    column: str


class Number(Encoder, tag="number"):
    """(value - mean) / scale. A gap is the mean, and may have an indicator."""

    mean: float = 0.0
    scale: float = 1.0
    gaps: bool = False  # the training rows had some
    impute: bool = True

    def __post_init__(self) -> None:
        if not (np.isfinite([self.mean, self.scale]).all() and self.scale > 0):
            raise ValueError(
                f"The numbers in {quoted(self.column)} have no finite mean and spread."
            )

    @classmethod
    def fit(cls, values: pd.Series, weights: np.ndarray | None) -> "Number | None":
        numbers = values.to_numpy()
        gap = np.isnan(numbers)
        if gaps := bool(gap.any()):
            numbers, weights = numbers[~gap], None if weights is None else weights[~gap]
        if not len(numbers):
            return None
        if numbers.min() == numbers.max():
            return cls(str(values.name), float(numbers[0]), 1.0, True) if gaps else None
        with np.errstate(over="ignore", invalid="ignore"):
            mean = np.average(numbers, weights=weights)
            scale = np.sqrt(np.average((numbers - mean) ** 2, weights=weights))
        return cls(str(values.name), float(mean), float(scale), gaps)

    @property
    def names(self) -> list[str]:
        return [self.column, f"{self.column} missing"] if self.gaps else [self.column]

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def note(self) -> str:
        return "gaps filled with the mean, and marked by an indicator" if self.gaps else ""

    def standard(self, values: pd.Series) -> np.ndarray:
        standard = (values.to_numpy() - self.mean) / self.scale
        standard[np.isnan(standard)] = 0
        return standard

    def encode(self, values: pd.Series, surprises: Surprises, match_case: bool) -> Iterator[Piece]:
        yield self.standard(values)
        gap = np.isnan(values.to_numpy())
        if self.gaps:
            yield gap
        elif gap.any():
            if not self.impute:
                raise ValueError(f"{quoted(self.column)} has gaps, which this model cannot fill.")
            surprises[self.column, None] += int(gap.sum())


class OneHot(Encoder, tag="one-hot"):
    """An indicator for each level but the reference. The level None is a gap."""

    levels: list[str | None]
    reference: bool = False  # the first level has no indicator
    verbatim: bool = False  # the levels are matched exactly as they are spelled
    pooled: bool = False  # one last indicator stands for every other level, seen or not

    @classmethod
    def fit(
        cls, values: pd.Series, reference: bool, exact: bool, verbatim: bool, min_count: int
    ) -> "OneHot | None":
        """With `exact`, every declared category is a level, whether these rows have it or not."""
        names = values.cat.categories
        shifted = np.add(values.cat.codes.to_numpy(), 1, dtype=np.intp)  # a gap is then 0
        gaps, counts = np.split(np.bincount(shifted, minlength=len(names) + 1), [1])
        common = (counts >= min_count) | exact
        levels = names[common].tolist() + ([None] if gaps.any() else [])
        pooled = bool(counts[~common].any())
        if len(levels) < (1 if pooled else 2):
            return None
        return cls(str(values.name), levels, reference, verbatim, pooled)

    @property
    def names(self) -> list[str]:
        endings = [" missing" if level is None else f"={level}" for level in self.levels]
        endings += [" rare"] if self.pooled else []
        return [self.column + ending for ending in endings[self._omitted :]]

    @property
    def _omitted(self) -> int:
        return 1 if self.reference else 0

    @property
    def width(self) -> int:
        return len(self.levels) - self._omitted + (1 if self.pooled else 0)

    @property
    def note(self) -> str:
        note = "one-hot encoded"
        if self.reference:
            note += f", against {quoted(self.levels[0])}"
        elif None in self.levels:
            note += ", with an indicator for gaps"
        return note + (", with its rare levels pooled" if self.pooled else "")

    def encode(self, values: pd.Series, surprises: Surprises, match_case: bool) -> Iterator[Piece]:
        given = [*values.cat.categories.tolist(), None]
        wanted, levels = ([name or "" for name in names] for names in (given, self.levels))
        # The last of `given` stands for gaps, which have the code -1.
        found = np.full(len(given), -1, np.int32)
        searched = len(given) if None in self.levels else len(given) - 1
        found[:searched] = places(wanted[:searched], levels, match_case, self.verbatim)
        if self.pooled:
            found[:-1][found[:-1] < 0] = len(levels)
        codes = values.cat.codes.to_numpy()
        level = found.take(codes)
        for code, count in zip(*np.unique(codes[level < 0], return_counts=True), strict=True):
            surprises[self.column, given[code]] += int(count)
        yield Indicators(level - self._omitted, self.width)


class Words(Encoder, tag="tf-idf"):
    """scikit-learn's TF-IDF, at its defaults."""

    words: list[str]
    idf: list[float]

    def __post_init__(self) -> None:
        if not 0 < len(self.idf) == len(self.words) == len(set(self.words)):
            raise ValueError("There must be one idf for each word, and no word twice.")

    @classmethod
    def fit(cls, values: pd.Series) -> "Words":
        from sklearn.feature_extraction.text import TfidfVectorizer

        try:
            fitted = TfidfVectorizer().fit(values)
        except ValueError as error:
            raise ValueError(f"{quoted(values.name)} holds no words for `text` to use.") from error
        return cls(str(values.name), fitted.get_feature_names_out().tolist(), fitted.idf_.tolist())

    @cached_property
    def _vectorizer(self) -> Any:
        from sklearn.feature_extraction.text import TfidfVectorizer

        vectorizer = TfidfVectorizer(vocabulary=self.words)
        vectorizer.idf_ = np.array(self.idf)
        return vectorizer

    @property
    def names(self) -> list[str]:
        return [f"{self.column}: {word}" for word in self.words]

    @property
    def width(self) -> int:
        return len(self.words)

    @property
    def note(self) -> str:
        return f"TF-IDF of {counted(len(self.words), 'word')}"

    def encode(self, values: pd.Series, surprises: Surprises, match_case: bool) -> Iterator[Piece]:
        if len(values):
            yield sparse.csr_array(self._vectorizer.transform(values))
        else:  # scikit-learn refuses an empty table
            yield sparse.csr_array((0, len(self.words)))
