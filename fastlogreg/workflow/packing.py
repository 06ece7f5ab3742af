"""An estimator's attributes as JSON's values, and back. docs/model-file.md gives the forms."""

import math
import re
from typing import Any

import numpy as np
from scipy import sparse

_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|str|object")


def pack(value: Any) -> Any:
    if sparse.issparse(value):  # after `sparsify`
        value = value.toarray()
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [pack(item) for item in value]
    if isinstance(value, dict):
        return {"dict": [pack(pair) for pair in value.items()]}
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        dtype = "str" if array.dtype.kind in "UT" else array.dtype.name
        if _DTYPE.fullmatch(dtype):
            shape, data = list(array.shape), pack(array.ravel().tolist())
            return {"dtype": dtype, "shape": shape, "data": data}
    kind = getattr(value, "dtype", type(value).__name__)
    raise TypeError(f"A model file holds numbers, booleans and text, not {kind}.")


def unpack(value: Any) -> Any:
    match value:
        case list():
            return [unpack(item) for item in value]
        case {"float": "inf" | "-inf" | "nan" as name}:
            return float(name)
        case {"dict": list(pairs)}:
            return dict(unpack(pairs))
        case {"dtype": str(dtype), "shape": list(shape), "data": list(data)} if _DTYPE.fullmatch(
            dtype
        ):
            items = unpack(data)
            array = np.array(items, dtype)
            require(array.ndim == 1, "the data of an array must be a flat list")
            exact = array.dtype.kind == "f" or array.tolist() == items
            require(exact, f"an array holds a value that is not {dtype}")
            return array.reshape(shape)
        case dict():
            raise ValueError(f"a value with the keys {sorted(value)} is of no known form")
    return value


def require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(what)
