"""The model file: one JSON document, described in docs/model-file.md. Loading runs no code."""

import math
import re
import warnings
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct, structs
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

import fastlogreg
from fastlogreg.estimators.options import check_options
from fastlogreg.files.spellings import spelled_like_gaps
from fastlogreg.workflow.encoders import OneHot
from fastlogreg.workflow.labels import typed_labels
from fastlogreg.workflow.model import Model, Recipe
from fastlogreg.workflow.output import PathLike, atomic_write

VERSION = 2
ESTIMATORS = (
    "LogisticRegression",
    "LogisticRegressionCV",
    "OrdinalLogisticRegression",
    "FirthLogisticRegression",
)
_FITTED = re.compile(r"[A-Za-z]\w*_")
_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|str|object")


class _Stamp(Struct):
    format: Literal["fastlogreg-model"]
    version: int


class _Estimator(Struct, forbid_unknown_fields=True):
    name: str
    params: dict[str, Any]
    fitted: dict[str, Any]


class _File(_Stamp, forbid_unknown_fields=True):
    written_by: str
    estimator: _Estimator
    recipe: Recipe | None = None


def save(model: Any, path: PathLike) -> None:
    """Write a fitted estimator, or a `Model` with its preprocessing. The write is atomic."""
    estimator, recipe = (
        (model.estimator, model.recipe) if isinstance(model, Model) else (model, None)
    )
    name = type(estimator).__name__
    if name not in ESTIMATORS:
        raise TypeError(f"save(model, path) takes a fastlogreg estimator or Model, not {name}.")
    check_is_fitted(estimator)
    params = {}
    for key, value in estimator.get_params(deep=False).items():
        try:
            params[key] = _pack(value)
        except TypeError:  # a splitter, a scorer or a generator, which only `fit` uses
            warnings.warn(f"{key} is not plain data, and is saved as its default.", stacklevel=2)
    fitted = {key: _pack(value) for key, value in vars(estimator).items() if _FITTED.fullmatch(key)}
    stamp = f"fastlogreg {fastlogreg.__version__}"
    document = _File("fastlogreg-model", VERSION, stamp, _Estimator(name, params, fitted), recipe)
    with atomic_write(path) as file:
        file.write(msgspec.json.format(msgspec.json.encode(document), indent=1).decode() + "\n")


def load(path: PathLike) -> Any:
    """Read what `save` or `fastlogreg train --model` wrote: an estimator, or a `Model`."""
    content = Path(path).read_bytes()
    try:
        version = msgspec.json.decode(content, type=_Stamp).version
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise ValueError(
            f"{path} is not a fastlogreg model file, or is damaged: {error}"
        ) from error
    if version > VERSION:
        raise ValueError(
            f"{path} is a newer model file (version {version}) than this fastlogreg reads "
            f"(version {VERSION}). Upgrade fastlogreg."
        )
    try:
        _require(version >= 1, f"there is no version {version}")
        document = msgspec.json.decode(content, type=_File)
        if version == 1:
            document = _from_version_1(document)
        estimator = _restore(document.estimator)
        return estimator if document.recipe is None else _model(estimator, document.recipe)
    except (msgspec.MsgspecError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(
            f"{path} is damaged: {str(error).rstrip('.')}. Restore it from a copy, or train again."
        ) from error


def load_model(path: PathLike) -> Model:
    """Like `load`, but a bare estimator becomes a `Model` of its named columns."""
    loaded = load(path)
    return loaded if isinstance(loaded, Model) else Model.around(loaded)


def _from_version_1(document: _File) -> _File:
    """The same model in version 2. Its other new keys have defaults that keep their old meaning."""
    saved, recipe = document.estimator, document.recipe
    if saved.name == "OrdinalLogisticRegression":  # its classes_ ran from low to high
        order = _unpack(saved.fitted.get("classes_"))
        _require(isinstance(order, np.ndarray), "classes_ must be an array")
        fitted = saved.fitted | {"order_": _pack(order), "classes_": _pack(np.sort(order))}
        saved = structs.replace(saved, fitted=fitted)
    if recipe is not None:  # a spreadsheet's errors, such as #DIV/0!, could be levels
        columns = [
            structs.replace(
                column, not_missing=tuple(spelled_like_gaps(list(filter(None, encoder.levels))))
            )
            if isinstance(encoder, OneHot)
            else column
            for column, encoder in zip(
                recipe.schema.columns, recipe.preprocessor.encoders, strict=True
            )
        ]
        recipe = structs.replace(recipe, schema=structs.replace(recipe.schema, columns=columns))
    return structs.replace(document, estimator=saved, recipe=recipe)


def _pack(value: Any) -> Any:
    if sparse.issparse(value):  # after `sparsify`
        value = value.toarray()
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [_pack(item) for item in value]
    if isinstance(value, dict):
        return {"dict": [_pack(pair) for pair in value.items()]}
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        dtype = "str" if array.dtype.kind in "UT" else array.dtype.name
        if _DTYPE.fullmatch(dtype):
            shape, data = list(array.shape), _pack(array.ravel().tolist())
            return {"dtype": dtype, "shape": shape, "data": data}
    kind = getattr(value, "dtype", type(value).__name__)
    raise TypeError(f"A model file holds numbers, booleans and text, not {kind}.")


def _unpack(value: Any) -> Any:
    match value:
        case list():
            return [_unpack(item) for item in value]
        case {"float": "inf" | "-inf" | "nan" as name}:
            return float(name)
        case {"dict": list(pairs)}:
            return dict(_unpack(pairs))
        case {"dtype": str(dtype), "shape": list(shape), "data": list(data)} if _DTYPE.fullmatch(
            dtype
        ):
            items = _unpack(data)
            array = np.array(items, dtype)
            _require(array.ndim == 1, "the data of an array must be a flat list")
            exact = array.dtype.kind == "f" or array.tolist() == items
            _require(exact, f"an array holds a value that is not {dtype}")
            return array.reshape(shape)
        case dict():
            raise ValueError(f"a value with the keys {sorted(value)} is of no known form")
    return value


def _require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(what)


def _restore(saved: _Estimator) -> Any:
    _require(saved.name in ESTIMATORS, f"{saved.name!r} is not an estimator of fastlogreg")
    params = {key: _unpack(value) for key, value in saved.params.items()}
    estimator = getattr(fastlogreg, saved.name)(**params)
    for key in saved.fitted:
        _require(_FITTED.fullmatch(key) and not hasattr(estimator, key), f"{key!r} is no attribute")
    vars(estimator).update({key: _unpack(value) for key, value in saved.fitted.items()})
    _check(estimator, ordinal=saved.name == "OrdinalLogisticRegression")
    return estimator


def _check(estimator: Any, ordinal: bool) -> None:
    """Everything that prediction reads must agree in shape, since the kernels trust it."""
    state = vars(estimator)
    classes, width = state.get("classes_"), state.get("n_features_in_")
    _require(type(width) is int and width > 0, "n_features_in_ must be a positive whole number")
    _require(isinstance(classes, np.ndarray) and classes.ndim == 1, "classes_ must be an array")
    count = len(estimator.classes_)
    _require(count == len(set(map(str, estimator.classes_))) > 1, "classes_ must be distinct")
    rows = 1 if count == 2 else count
    shapes = {"coef_": (rows, width), "intercept_": (rows,)}
    for name, shape in (
        {"coef_": (width,), "thresholds_": (count - 1,)} if ordinal else shapes
    ).items():
        array = state.get(name)
        _require(
            isinstance(array, np.ndarray) and array.dtype == np.float64 and array.shape == shape,
            f"{name} must be a float64 array of shape {shape}",
        )
        _require(not np.isnan(state[name]).any(), f"{name} must be finite")
    _require(np.isfinite(estimator.coef_).all(), "coef_ must be finite")
    if ordinal:
        cuts, order = estimator.thresholds_, state.get("order_")
        _require((cuts[1:] >= cuts[:-1]).all(), "thresholds_ must rise")
        _require(
            np.shape(order) == (count,) and set(state["order_"]) == set(estimator.classes_),
            "order_ must list each of classes_ once",
        )
    else:
        _require(not {"thresholds_", "order_"} & set(state), "only an ordinal model has an order")
        # A class of no weight has an intercept of minus infinity. Two classes share one intercept.
        _require(
            count == 2 or np.isfinite(estimator.intercept_.max()),
            "the greatest of intercept_ must be finite",
        )
        kinds = ("binary",) if count == 2 else ("multinomial", "ovr")
        _require(str(state.get("multi_class_")) in kinds, f"multi_class_ must be one of {kinds}")
    check_options(estimator)
    if "feature_names_in_" in state:
        names = state["feature_names_in_"]
        _require(
            np.shape(names) == (width,) and all(isinstance(name, str) for name in names),
            f"feature_names_in_ must be {width} names",
        )


def _model(estimator: Any, recipe: Recipe) -> Model:
    model, width = Model(estimator, recipe), len(recipe.preprocessor.names)
    _require(
        width == estimator.n_features_in_,
        f"its columns make {width} features, but its estimator takes {estimator.n_features_in_}",
    )
    typed_labels(model.classes, recipe.schema.label_type)  # raises if a class is not of that type
    _require(recipe.positive in [None, *model.classes], "the positive label is not a class")
    _require(recipe.threshold is None or len(model.classes) == 2, "a threshold needs two classes")
    return model
