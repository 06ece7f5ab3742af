"""Read a table that declares its types: pandas, or anything with Arrow's stream interface."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastlogreg.files.batches import Batch, column_names
from fastlogreg.files.options import Reading


@runtime_checkable
class ArrowStream(Protocol):
    """A table of polars, Arrow, DuckDB or any other library that exports Arrow's batches."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Frame: TypeAlias = pd.DataFrame | ArrowStream


def refuse_lazy(table: object) -> None:
    """A lazy table may be larger than memory, so computing it is left to its owner."""
    for method in ("collect", "compute"):
        if hasattr(type(table), method):
            raise TypeError(f"This {type(table).__name__} is lazy. Call its .{method}() first.")


def from_frame(
    frame: Frame, reading: Reading, names: Sequence[str] | None = None, first_row: int = 1
) -> Batch:
    """The rows of a table. `names` replace its own."""
    table = _as_arrow(frame)
    names = column_names(table.column_names if names is None else names)
    written = table.schema.pandas_metadata or {}
    index = tuple(
        name
        for name, stored in zip(names, table.column_names, strict=True)
        if stored in written.get("index_columns", ()) or stored.startswith("__index_level_")
    )
    categoricals = {
        column.get("field_name"): bool((column.get("metadata") or {}).get("ordered"))
        for column in written.get("columns", ())
        if column.get("pandas_type") == "categorical"
    }
    columns = {}
    for name, field, column in zip(names, table.schema, table.columns, strict=True):
        column = _plain(column)
        if any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or ()):
            # polars sorts these by spelling, but exports them in the order that it met them.
            column = _sorted_categorical(column.cast(pa.large_string()), ordered=False)
        elif field.name in categoricals and not pa.types.is_dictionary(column.type):
            # Parquet keeps the levels only of text.
            column = _sorted_categorical(column, categoricals[field.name])
        columns[name] = column
    # pandas stores its index last, and shows it first.
    shown = pa.table({name: columns[name] for name in [*index, *names]})
    rows = first_row + np.arange(len(table))
    return Batch(shown, rows, reading.decimal or ".", origin="typed", index=index)


def _as_arrow(frame: Frame) -> pa.Table:
    if isinstance(frame, pd.DataFrame):
        arrays = [_from_series(column) for _, column in frame.items()]
        return pa.table(arrays, names=list(map(str, frame.columns)))
    refuse_lazy(frame)
    if isinstance(frame, pd.Series) or not isinstance(frame, ArrowStream):
        raise TypeError(
            f"Expected a path, or a table of pandas, polars or Arrow; got {type(frame).__name__}."
        )
    return frame if isinstance(frame, pa.Table) else pa.table(frame)


def _from_series(column: pd.Series) -> pa.Array:
    """Arrow has no intervals, as `pd.cut` makes, and no mixed types: those become text."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        if column.cat.categories.inferred_type.startswith(("mixed", "interval", "period")):
            column = column.cat.rename_categories(str)
    elif isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    elif isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    elif pd.api.types.infer_dtype(column).startswith("mixed"):
        if all(map(pd.api.types.is_list_like, column.dropna())):  # only their being nested counts
            return pa.nulls(len(column), pa.list_(pa.null()))
        column = column.astype("string")
    return pa.array(column, from_pandas=True)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The same values, in a type that Arrow's functions all take."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):  # such as a UUID
        return _plain(column.cast(kind.storage_type))
    if pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
        return column.cast(pa.dictionary(pa.int32(), pa.large_string(), kind.ordered))
    if pa.types.is_binary_view(kind):
        return column.cast(pa.large_binary())
    return column.cast(pa.large_string()) if pa.types.is_string_view(kind) else column


def _sorted_categorical(column: pa.ChunkedArray, ordered: bool) -> pa.ChunkedArray:
    if pa.types.is_null(column.type):
        return column
    levels = pc.unique(column).drop_null().sort()
    codes = pc.index_in(column, levels).combine_chunks()
    return pa.chunked_array([pa.DictionaryArray.from_arrays(codes, levels, ordered=ordered)])
