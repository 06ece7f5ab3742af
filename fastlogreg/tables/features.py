"""From typed columns to the matrix that a model sees, and from its coefficients back to units."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd
from msgspec import Struct
from scipy import sparse

from fastlogreg.files.notices import counted, listing, notice
from fastlogreg.limits import require_memory
from fastlogreg.tables.dataset import Dataset
from fastlogreg.tables.encoders import Number, OneHot, Surprises, Words
from fastlogreg.tables.matrix import Piece, as_dense, as_sparse, is_sparse_better

MAX_TERMS = 50_000  # more polynomial terms than this are a slip of the keyboard
CONSTANT_NOTE = "left out, as the training rows have only one value"


class Term(Struct, forbid_unknown_fields=True):
    """A product of standardised numeric columns, itself standardised."""

    factors: tuple[str, ...]
    mean: float = 0.0
    scale: float = 1.0

    @property
    def name(self) -> str:
        powers = Counter(self.factors).items()
        return "*".join(name if power == 1 else f"{name}^{power}" for name, power in powers)


class Preprocessor(Struct, forbid_unknown_fields=True):
    """Everything that was learned from the training rows.

    `transform` treats each row by itself, so a large file can go through it in any parts.
    """

    encoders: list[Number | OneHot | Words]
    terms: list[Term] = []
    indices: list[int] | None = None  # for LIBSVM files, the indices that occurred
    match_case: bool = False

    def __post_init__(self) -> None:
        known: set[tuple[str, ...]] = {(name,) for name in self._numbers}
        for term in self.terms:
            if not {term.factors[:-1], term.factors[-1:]} <= known or not term.scale > 0:
                raise ValueError(f"The term {term.name} lacks its lower terms or a positive scale.")
            known.add(term.factors)
        if self.indices is not None and not (
            self.indices == sorted(set(self.indices))
            and 0 <= min(self.indices) <= max(self.indices) < 2**31
        ):
            raise ValueError("The LIBSVM indices must be distinct, rising and below 2**31.")

    @classmethod
    def fit(
        cls,
        data: Dataset,
        *,
        degree: int = 1,
        reference: bool = False,
        match_case: bool = False,
        exact: bool = False,
        min_count: int = 1,
    ) -> "Preprocessor":
        """Learn from these rows alone.

        `reference` leaves out each first category, as an unpenalised fit needs. With `exact`, the
        rows are a sample, and their categoricals declare the categories of the whole. Levels with
        fewer than `min_count` rows are pooled.
        """
        if data.matrix is not None:
            if degree > 1:
                raise ValueError("`degree` needs a table with numeric columns, not LIBSVM text.")
            return cls([], indices=np.unique(data.matrix.indices).tolist())
        fitted = [
            OneHot.fit(values, reference, exact, name in data.verbatim, min_count)
            if isinstance(values.dtype, pd.CategoricalDtype)
            else Number.fit(values, data.weights)
            if pd.api.types.is_float_dtype(values)
            else Words.fit(values)
            for name, values in data.features.items()
        ]
        self = cls([encoder for encoder in fitted if encoder], match_case=match_case)
        if not self.encoders:
            raise ValueError(
                "No column is left to predict from. `text`, `categorical` and `numeric` keep a "
                "column that was left out."
            )
        if degree > 1:
            self._fit_terms(data, degree)
        return self

    @property
    def _numbers(self) -> dict[str, Number]:
        return {each.column: each for each in self.encoders if isinstance(each, Number)}

    def _fit_terms(self, data: Dataset, degree: int) -> None:
        if not self._numbers:
            raise ValueError("`degree` needs a numeric column, and there is none.")
        count = math.comb(len(self._numbers) + degree, degree) - 1
        job = f"`degree={degree}` on {counted(len(self._numbers), 'numeric column')}"
        remedy = "Lower the degree, or leave out some columns by `drop`."
        if count > MAX_TERMS:
            raise ValueError(f"{job} makes {count:,} features, too many to fit in memory. {remedy}")
        # The products, the matrix made of them, and room to fit.
        require_memory(3 * 8 * count * len(data), f"{job}, or {count:,} features,", remedy)
        self.terms = [
            Term(factors)
            for power in range(2, degree + 1)
            for factors in itertools.combinations_with_replacement(self._numbers, power)
        ]
        for term, product in zip(self.terms, self._products(data), strict=True):
            try:
                spread = Number.fit(pd.Series(product, name=term.name), data.weights)
            except ValueError as error:
                raise ValueError(f"`degree={degree}` overflows. Lower it.") from error
            if spread:
                term.mean, term.scale = spread.mean, spread.scale

    def _products(self, data: Dataset) -> Iterator[np.ndarray]:
        numbers = self._numbers.items() if self.terms else ()
        made: dict[tuple[str, ...], np.ndarray] = {
            (name,): number.standard(data.features[name]) for name, number in numbers
        }
        for term in self.terms:
            made[term.factors] = made[term.factors[:-1]] * made[term.factors[-1:]]
            yield made[term.factors]

    @property
    def names(self) -> list[str]:
        if self.indices is not None:
            return list(map(str, self.indices))
        plain = [name for encoder in self.encoders for name in encoder.names]
        names = plain + [term.name for term in self.terms]
        if len(set(names)) < len(names):  # a column may be named like another's indicator
            seen: Counter[str] = Counter()
            for at, name in enumerate(names):
                seen[name] += 1
                names[at] += f" ({seen[name]})" if seen[name] > 1 else ""
        return names

    @property
    def width(self) -> int:
        if self.indices is not None:
            return len(self.indices)
        return sum(encoder.width for encoder in self.encoders) + len(self.terms)

    def describe(self, columns: Collection[str]) -> None:
        """Say what is done to which of these columns."""
        notes = dict.fromkeys(columns, CONSTANT_NOTE)
        notes |= {encoder.column: encoder.note for encoder in self.encoders}
        for note in dict.fromkeys(filter(None, notes.values())):
            notice(f"{listing([name for name in notes if notes[name] == note])}: {note}.")
        if self.terms:
            notice(f"Added {counted(len(self.terms), 'product')} of the numeric columns.")

    def transform(
        self, data: Dataset, surprises: Surprises | None = None, sparse_output: bool | None = None
    ) -> np.ndarray | sparse.csr_array:
        """The model's matrix. What training never saw is counted in `surprises`.

        Unless `sparse_output` says, it is sparse if it is large and mostly zero.
        """
        surprises = Counter() if surprises is None else surprises
        if (self.indices is None) != (data.matrix is None):
            trained = "a table" if self.indices is None else "LIBSVM text"
            raise ValueError(f"The model was trained on {trained}, and this file is not that.")
        if self.indices is not None:
            return _select(data.matrix, self.indices, surprises)
        pieces, rows = self._pieces(data, surprises), len(data)
        if sparse_output is None:
            sparse_output = is_sparse_better(rows, self.width, len(self.encoders) + len(self.terms))
        return as_sparse(pieces, rows) if sparse_output else as_dense(pieces, rows, self.width)

    def _pieces(self, data: Dataset, surprises: Surprises) -> Iterator[Piece]:
        for encoder in self.encoders:
            yield from encoder.encode(data.features[encoder.column], surprises, self.match_case)
        for term, product in zip(self.terms, self._products(data), strict=True):
            yield (product - term.mean) / term.scale

    def in_own_units(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients of the raw columns that give the same scores, and the scores' shift.

        The raw columns have their gaps filled with the mean.
        """
        place: dict[tuple[str, ...], int] = {(): -1}
        at = 0
        for encoder in self.encoders:
            place[encoder.column,] = at
            at += encoder.width
        place |= {term.factors: at + k for k, term in enumerate(self.terms)}
        numbers = self._numbers
        own = np.column_stack([coef, np.zeros(len(coef))])
        # Each product of standardised columns, multiplied out into products of raw ones.
        expanded: dict[tuple[str, ...], dict[tuple[str, ...], float]] = {(): {(): 1.0}}
        for term in [*(Term((name,)) for name in numbers), *self.terms]:
            last = numbers[term.factors[-1]]
            parts = expanded[term.factors] = defaultdict(float)
            for factors, size in expanded[term.factors[:-1]].items():
                parts[(*factors, last.column)] += size / last.scale
                parts[factors] -= size * last.mean / last.scale
            weight = coef[:, place[term.factors]] / term.scale
            own[:, place[term.factors]] = 0  # only this term and later, higher ones add to it
            own[:, -1] -= weight * term.mean
            for factors, size in parts.items():
                own[:, place[factors]] += weight * size
        return own[:, :-1], own[:, -1]

    def with_gaps_as_zero(self, own: np.ndarray) -> pd.DataFrame:
        """The weights of `in_own_units`, a row for each feature, for raw columns with 0 at gaps.

        A filled column is x + mean * m, where m indicates a gap. As x * m = 0, its power k is
        x^k + mean^k * m. Products of m with other columns get rows after those of the features.
        """
        numbers = self._numbers
        # A row's key holds the raw columns of its product, and the columns whose gaps it indicates.
        keys: list[object] = list(range(own.shape[1]))
        products: dict[int, tuple[str, ...]] = {}
        at = 0
        for encoder in self.encoders:
            if isinstance(encoder, Number):
                products[at] = (encoder.column,)
                if encoder.gaps:
                    keys[at + 1] = (), (encoder.column,)
            at += encoder.width
        products |= {at + k: term.factors for k, term in enumerate(self.terms)}
        weights, names = dict(zip(keys, own.T, strict=True)), self.names
        for at, factors in products.items():
            gapped = [name for name in dict.fromkeys(factors) if numbers[name].gaps]
            for count in range(1, len(gapped) + 1):
                for absent in itertools.combinations(gapped, count):
                    rest = tuple(name for name in factors if name not in absent)
                    filling = math.prod(numbers[name].mean for name in factors if name in absent)
                    if (rest, absent) not in weights:
                        parts = [*(f"{name} missing" for name in absent), Term(rest).name]
                        names.append("*".join(filter(None, parts)))
                    weights[rest, absent] = weights.get((rest, absent), 0) + filling * own[:, at]
        return pd.DataFrame(np.array(list(weights.values())), names)


def _select(matrix: sparse.csr_array, indices: list[int], surprises: Surprises) -> sparse.csr_array:
    entries = matrix.tocoo()
    columns = pd.Index(indices).get_indexer(entries.col)
    known = columns >= 0
    surprises.update(("index", str(index)) for index in entries.col[~known])
    kept = entries.data[known], (entries.row[known], columns[known].astype(entries.row.dtype))
    return sparse.csr_array(kept, shape=(matrix.shape[0], len(indices)))


def report_surprises(surprises: Surprises) -> None:
    for column in dict.fromkeys(column for column, _ in surprises):
        new = {value: count for (name, value), count in surprises.items() if name == column}
        if gaps := new.pop(None, 0):
            notice(
                f"{listing([column])}: {counted(gaps, 'gap')} where training had none, read as "
                "the mean or as no category."
            )
        if new:
            notice(
                f"{listing([column])}: {listing(list(new))} did not occur in training, and "
                f"added nothing to the score of {counted(sum(new.values()), 'row')}."
            )
