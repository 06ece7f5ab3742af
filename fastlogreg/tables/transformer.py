"""`TableEncoder`: the command line's preprocessing as a scikit-learn transformer."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec import structs
from scipy import sparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from fastlogreg.files.batches import Batch, column_names
from fastlogreg.files.frames import ArrowStream, from_frame, refuse_lazy
from fastlogreg.files.notices import collecting
from fastlogreg.files.options import DateOrder, Reading
from fastlogreg.tables.dataset import (
    Dataset,
    named_roles,
    read_columns,
    report_findings,
    type_columns,
)
from fastlogreg.tables.encoders import Surprises
from fastlogreg.tables.features import Preprocessor, report_surprises
from fastlogreg.tables.overview import column_table

Columns = str | int | Sequence[str | int] | None


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turn a raw table of pandas, polars or Arrow into the features of a linear model.

    Numbers and dates are standardised; a gap among them is the mean, and has an indicator.
    Categories, strings and booleans are one-hot encoded. Identifiers, constant columns and
    unnamed free text are left out. `fastlogreg train` does the same.

    Parameters
    ----------
    text : column or list of columns, optional
        Free text, which becomes the TF-IDF of its words. A column is a name, or a position from 0.
    categorical, numeric : column or list of columns, optional
        Read these as categories or as numbers, even if they look like identifiers.
    drop : column or list of columns, optional
        Leave these out.
    min_count : int, default=1
        The levels that have fewer rows share one indicator, which new levels then set too.
        Above 1, a column of strings is kept even if most of them occur once.
    drop_first : bool, default=False
        Give each category's first level no indicator, as an unpenalised fit needs.
    degree : int, default=1
        Add the products of the numeric columns up to this degree.
    missing : value or list of values, optional
        Further spellings of a gap, such as -999.
    date_order : {"dmy", "mdy"}, optional
        For dates held as text that could have either the day or the month first.
    decimal : {".", ","}, default="."
        For numbers held as text.
    sparse_output : bool, optional
        By default the output is a CSR array if it is large and mostly zero, and otherwise dense.

    Attributes
    ----------
    columns_ : DataFrame
        A row for each column of the table, with its `type` and its `use`.
    types_ : list
        How each column that is used is read.
    preprocessor_ : object
        The means, scales, levels and words that were learned.
    n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    def __init__(
        self,
        *,
        text: Columns = None,
        categorical: Columns = None,
        numeric: Columns = None,
        drop: Columns = None,
        min_count: int = 1,
        drop_first: bool = False,
        degree: int = 1,
        missing: Any = None,
        date_order: DateOrder | None = None,
        decimal: str = ".",
        sparse_output: bool | None = None,
    ) -> None:
        self.text = text
        self.categorical = categorical
        self.numeric = numeric
        self.drop = drop
        self.min_count = min_count
        self.drop_first = drop_first
        self.degree = degree
        self.missing = missing
        self.date_order = date_order
        self.decimal = decimal
        self.sparse_output = sparse_output

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column's type and encoding. `y` is ignored."""
        self._fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray | sparse.csr_array:
        """`fit` and `transform`, reading the table once."""
        return self._encode(self._fit(X))

    def transform(self, X: Any) -> np.ndarray | sparse.csr_array:
        """The features of a table that has the columns of `fit`, in the same order."""
        check_is_fitted(self, "preprocessor_")
        batch, reading = self._batch(X, reset=False), self.reading()
        cells = (batch.cells(column.name, reading.missing) for column in self.types_)
        with _naming_own_arguments():
            data = read_columns(self.types_, cells, batch, False, reading.date_order)
        return self._encode(data)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Names such as `age`, `age missing`, `city=Rome`, `city rare` and `note: word`."""
        check_is_fitted(self, "preprocessor_")
        given = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        renamed = dict(zip(self.column_names(), given, strict=True))
        encoders = [
            structs.replace(encoder, column=renamed[encoder.column])
            for encoder in self.preprocessor_.encoders
        ]
        terms = [
            structs.replace(term, factors=tuple(renamed[name] for name in term.factors))
            for term in self.preprocessor_.terms
        ]
        return np.array(Preprocessor(encoders, terms).names, object)

    def reading(self) -> Reading:
        """The options with which this encoder reads cells."""
        missing = list(map(str, _listed(self.missing)))
        return Reading(decimal=self.decimal, date_order=self.date_order, missing=missing)

    def _fit(self, X: Any) -> Dataset:
        self.check_options()
        batch, names = self._batch(X, reset=True), self.column_names()
        if len(batch.rows) < 2:
            raise ValueError(f"Got {len(batch.rows)} sample(s), but an encoder needs two or more.")
        arguments = {
            argument: [_name(item, names, argument) for item in _listed(getattr(self, argument))]
            for argument in ("drop", "numeric", "categorical", "text")
        }
        given = named_roles(arguments, names)
        # `columns_` has the notices of typing, which a grid search would repeat at every fit.
        with collecting(hold=True), _naming_own_arguments():
            columns, data = type_columns(
                batch, given, self.reading(), match_case=False, keep_rare=self.min_count > 1
            )
        left_out = [name for name in names if name not in data.features and name not in given]
        report_findings({name: data.findings[name] for name in left_out})
        self.preprocessor_ = Preprocessor.fit(
            data, degree=int(self.degree), reference=bool(self.drop_first), min_count=self.min_count
        )
        used = {encoder.column for encoder in self.preprocessor_.encoders}
        self.types_ = [column for column in columns if column.name in used]
        self.columns_ = column_table(data, self.preprocessor_)
        return data

    def check_options(self) -> None:
        """Raise an error if an argument of the constructor has no valid value."""
        check_scalar(self.min_count, "min_count", Integral, min_val=1)
        check_scalar(self.degree, "degree", Integral, min_val=1)
        for name, allowed in (
            ("drop_first", (True, False)),
            ("date_order", (None, "dmy", "mdy")),
            ("decimal", (".", ",")),
            ("sparse_output", (None, True, False)),
        ):
            if (value := getattr(self, name)) not in allowed:
                raise ValueError(f"`{name}` must be one of {allowed}; got {value!r}.")

    def _batch(self, X: Any, reset: bool) -> Batch:
        refuse_lazy(X)
        if isinstance(X, pd.DataFrame):
            table = X
        elif isinstance(X, ArrowStream) and len(getattr(X, "shape", ())) != 1:
            X = table = pa.table(X)
        else:
            X = _checked_array(X)
            table = pd.DataFrame(X, copy=False).infer_objects()
        validate_data(self, X, reset=reset, skip_check_array=True)
        batch = from_frame(table, self.reading(), self.column_names())
        return replace(batch, rows=batch.rows - 1)  # messages count rows as Python does

    def column_names(self) -> list[str]:
        """The names by which `columns_` and a file know the columns of `fit`."""
        return column_names(OneToOneFeatureMixin.get_feature_names_out(self))

    def _encode(self, data: Dataset) -> np.ndarray | sparse.csr_array:
        surprises: Surprises = Counter()
        features = self.preprocessor_.transform(data, surprises, self.sparse_output)
        report_surprises(surprises)
        return features


@contextmanager
def _naming_own_arguments() -> Iterator[None]:
    """An error about a cell names fields of `Reading`, which are plain arguments here."""
    try:
        yield
    except ValueError as error:
        raise ValueError(re.sub(r"`Reading\(([^`]*)\)`", r"`\1`", str(error))) from None


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if pd.api.types.is_list_like(given) else [given]


def _name(column: Any, names: Sequence[str], argument: str) -> str:
    if isinstance(column, str):
        return column
    is_position = isinstance(column, Integral) and not isinstance(column, bool)
    if not (is_position and -len(names) <= column < len(names)):
        raise ValueError(
            f"In `{argument}`, {column!r} is neither a column's name nor a position below "
            f"{len(names):,}."
        )
    return names[column]


def _checked_array(X: Any) -> np.ndarray:
    """A 2-D array of single values. A list's numbers stay numbers beside its strings."""
    dtype = object if isinstance(X, list | tuple) else None
    array = check_array(X, dtype=dtype, ensure_all_finite=False, input_name="X")
    for column in array.T if array.dtype == object else ():
        if pd.api.types.infer_dtype(column) == "mixed" and any(
            map(pd.api.types.is_list_like, column)
        ):
            raise TypeError("Each cell of the argument must be a string, a date or a number.")
    return np.where(np.ma.getmaskarray(X), np.array(None), array) if np.ma.is_masked(X) else array
