"""Turn one typed column into features. Each encoder is plain data, as the model file keeps it."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from msgspec import Struct
from scipy import sparse

from fastlogreg.files.notices import counted, quoted
from fastlogreg.workflow.labels import places

Piece: TypeAlias = np.ndarray | sparse.coo_array  # one dense feature, or several sparse ones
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
        return [self.column, *[f"{self.column} missing"] * self.gaps]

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

    @classmethod
    def fit(
        cls, values: pd.Series, reference: bool, exact: bool, verbatim: bool
    ) -> "OneHot | None":
        """With `exact`, every declared category is a level, whether these rows have it or not."""
        names = [*values.cat.categories, None]
        seen = np.zeros(len(names), bool)
        seen[values.cat.codes.to_numpy()] = True
        seen[:-1] |= exact
        levels = [name for name, present in zip(names, seen, strict=True) if present]
        return cls(str(values.name), levels, reference, verbatim) if len(levels) > 1 else None

    @property
    def names(self) -> list[str]:
        endings = [" missing" if level is None else f"={level}" for level in self.levels]
        return [self.column + ending for ending in endings[self.reference :]]

    @property
    def note(self) -> str:
        if self.reference:
            return f"one-hot encoded, against {quoted(self.levels[0])}"
        return "one-hot encoded" + (", with an indicator for gaps" if None in self.levels else "")

    def encode(self, values: pd.Series, surprises: Surprises, match_case: bool) -> Iterator[Piece]:
        given = [*values.cat.categories, None]
        wanted, levels = ([name or "" for name in names] for names in (given, self.levels))
        found = places(wanted, levels, match_case, self.verbatim)
        codes = values.cat.codes.to_numpy()
        level = found[codes]
        for code, count in zip(*np.unique(codes[level < 0], return_counts=True), strict=True):
            surprises[self.column, given[code]] += int(count)
        rows = np.flatnonzero(level >= self.reference)
        entries = np.ones(len(rows)), (rows, level[rows] - self.reference)
        yield sparse.coo_array(entries, shape=(len(codes), len(self.names)))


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
    def note(self) -> str:
        return f"TF-IDF of {counted(len(self.words), 'word')}"

    def encode(self, values: pd.Series, surprises: Surprises, match_case: bool) -> Iterator[Piece]:
        yield sparse.coo_array(self._vectorizer.transform(values))
