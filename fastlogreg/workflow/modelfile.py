"""The model file: one JSON document, described in docs/model-file.md. Loading runs no code."""

import re
import warnings
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import pandas as pd
from msgspec import Struct, structs
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

import fastlogreg
from fastlogreg.estimators.options import check_options
from fastlogreg.files.spellings import spelled_like_gaps
from fastlogreg.tables.encoders import OneHot
from fastlogreg.tables.transformer import TableEncoder
from fastlogreg.workflow.labels import typed_labels
from fastlogreg.workflow.model import Model
from fastlogreg.workflow.output import PathLike, atomic_write
from fastlogreg.workflow.packing import pack, require, unpack
from fastlogreg.workflow.recipe import Recipe, is_multilabel, recipe_for

VERSION = 2
ESTIMATORS = (
    "LogisticRegression",
    "LogisticRegressionCV",
    "OrdinalLogisticRegression",
    "FirthLogisticRegression",
)
_FITTED = re.compile(r"[A-Za-z]\w*_")


class _Stamp(Struct):
    format: Literal["fastlogreg-model"]
    version: int


class _Estimator(Struct, forbid_unknown_fields=True):
    name: str
    params: dict[str, Any]
    fitted: dict[str, Any]


class _Pipeline(Struct, forbid_unknown_fields=True):
    """What a pipeline has besides its estimator and its recipe."""

    steps: tuple[str, str]
    params: dict[str, Any]  # of the encoder
    columns: list[tuple[str, str, str]]  # the name, type and use of each that it was fitted on
    feature_names: list[str] | None


class _File(_Stamp, forbid_unknown_fields=True):
    written_by: str
    estimator: _Estimator
    recipe: Recipe | None = None
    pipeline: _Pipeline | None = None


def save(model: Any, path: PathLike) -> None:
    """Write a fitted estimator, a pipeline of a `TableEncoder` and one, or a `Model`.

    The write is atomic.
    """
    estimator, recipe, pipeline = model, None, None
    if isinstance(model, Model):
        estimator, recipe = model.estimator, model.recipe
    elif isinstance(model, Pipeline):
        if len(model) != 2 or type(model[0]) is not TableEncoder:
            steps = ", ".join(type(step).__name__ for _, step in model.steps)
            raise TypeError(
                f"A saved pipeline is a TableEncoder and then a fastlogreg estimator, not {steps}."
            )
        estimator = model[1]
    name = type(estimator).__name__
    if name not in ESTIMATORS:
        raise TypeError(
            f"save(model, path) takes a fastlogreg estimator, pipeline or Model, not {name}."
        )
    check_is_fitted(estimator)
    if "n_features_in_" not in vars(estimator):
        raise ValueError(
            "This estimator was never fitted, so it lacks what a model file holds. To save "
            "coefficients of your own, set them on an estimator fitted to the same columns."
        )
    if isinstance(model, Pipeline):
        pipeline, recipe = _pack_pipeline(model), recipe_for(estimator, model[0])
    params = {}
    for key, value in estimator.get_params(deep=False).items():
        try:
            params[key] = pack(value)
        except TypeError:  # a splitter, a scorer or a generator, which only `fit` uses
            warnings.warn(f"{key} is not plain data, and is saved as its default.", stacklevel=2)
    fitted = {key: pack(value) for key, value in vars(estimator).items() if _FITTED.fullmatch(key)}
    stamp, saved = f"fastlogreg {fastlogreg.__version__}", _Estimator(name, params, fitted)
    document = _File("fastlogreg-model", VERSION, stamp, saved, recipe, pipeline)
    with atomic_write(path) as file:
        file.write(msgspec.json.format(msgspec.json.encode(document), indent=1).decode() + "\n")


def load(path: PathLike) -> Any:
    """Read what `save` or `fastlogreg train --model` wrote: an estimator, pipeline or `Model`."""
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
        require(version >= 1, f"there is no version {version}")
        document = msgspec.json.decode(content, type=_File)
        if version == 1:
            document = _from_version_1(document)
        estimator = _restore(document.estimator)
        if document.recipe is None:
            require(document.pipeline is None, "a pipeline needs a recipe")
            return estimator
        model = _model(estimator, document.recipe)
        return model if document.pipeline is None else _restore_pipeline(document.pipeline, model)
    except (msgspec.MsgspecError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(
            f"{path} is damaged: {str(error).rstrip('.')}. Restore it from a copy, or train again."
        ) from error


def load_model(path: PathLike) -> Model:
    """Like `load`, but a pipeline or a bare estimator becomes a `Model` of its named columns."""
    loaded = load(path)
    if isinstance(loaded, Model):
        return loaded
    if not hasattr(loaded, "feature_names_in_"):
        raise ValueError(
            "This estimator was fitted without column names, so a file cannot be matched to "
            "it. Fit it on a DataFrame, or make the model with `fastlogreg train`."
        )
    encoder, estimator = (loaded[0], loaded[1]) if isinstance(loaded, Pipeline) else (None, loaded)
    if vars(estimator).get("needs_offset_"):
        raise ValueError(
            "This estimator was fitted with an offset, which a file cannot supply. Call its own "
            "predict method with `offset`, or fit it again with the offset as a column."
        )
    recipe = recipe_for(estimator, encoder)
    vars(estimator).pop("feature_names_in_", None)  # the model matches them, and passes arrays
    return Model(estimator, recipe)


def _pack_pipeline(pipeline: Pipeline) -> _Pipeline:
    (first, encoder), (second, _) = pipeline.steps
    check_is_fitted(encoder, "preprocessor_")
    params = {
        key: pack(list(value) if pd.api.types.is_list_like(value) else value)
        for key, value in encoder.get_params().items()
    }
    names = list(encoder.feature_names_in_) if hasattr(encoder, "feature_names_in_") else None
    return _Pipeline((first, second), params, list(encoder.columns_.itertuples(name=None)), names)


def _restore_pipeline(saved: _Pipeline, model: Model) -> Pipeline:
    encoder = TableEncoder(**{key: unpack(value) for key, value in saved.params.items()})
    encoder.check_options()
    encoder.types_, encoder.preprocessor_ = model.recipe.schema.columns, model.recipe.preprocessor
    encoder.columns_ = pd.DataFrame(saved.columns, columns=["column", "type", "use"]).set_index(
        "column"
    )
    encoder.n_features_in_ = len(saved.columns)
    if saved.feature_names is not None:
        encoder.feature_names_in_ = np.array(saved.feature_names, object)
    names = encoder.column_names()
    require(
        len(names) == len(saved.columns) and {each.name for each in encoder.types_} <= set(names),
        "the pipeline's columns and its recipe do not match",
    )
    if hasattr(model.estimator, "feature_names_in_"):  # it was fitted on the encoder's DataFrame
        encoder.set_output(transform="pandas")
    return Pipeline(list(zip(saved.steps, [encoder, model.estimator], strict=True)))


def _from_version_1(document: _File) -> _File:
    """The same model in version 2. Its other new keys have defaults that keep their old meaning."""
    saved, recipe = document.estimator, document.recipe
    if saved.name == "OrdinalLogisticRegression":  # its classes_ ran from low to high
        order = unpack(saved.fitted.get("classes_"))
        require(isinstance(order, np.ndarray), "classes_ must be an array")
        fitted = saved.fitted | {"order_": pack(order), "classes_": pack(np.sort(order))}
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


def _restore(saved: _Estimator) -> Any:
    require(saved.name in ESTIMATORS, f"{saved.name!r} is not an estimator of fastlogreg")
    params = {key: unpack(value) for key, value in saved.params.items()}
    estimator = getattr(fastlogreg, saved.name)(**params)
    for key in saved.fitted:
        require(_FITTED.fullmatch(key) and not hasattr(estimator, key), f"{key!r} is no attribute")
    vars(estimator).update({key: unpack(value) for key, value in saved.fitted.items()})
    _check(estimator, ordinal=saved.name == "OrdinalLogisticRegression")
    return estimator


def _check(estimator: Any, ordinal: bool) -> None:
    """Everything that prediction reads must agree in shape, since the kernels trust it."""
    state = vars(estimator)
    classes, width = state.get("classes_"), state.get("n_features_in_")
    require(type(width) is int and width > 0, "n_features_in_ must be a positive whole number")
    require(isinstance(classes, np.ndarray) and classes.ndim == 1, "classes_ must be an array")
    count = len(estimator.classes_)
    require(count == len(set(map(str, estimator.classes_))) > 1, "classes_ must be distinct")
    multilabel = is_multilabel(estimator)
    rows = 1 if count == 2 and not multilabel else count
    shapes = {"coef_": (rows, width), "intercept_": (rows,)}
    for name, shape in (
        {"coef_": (width,), "thresholds_": (count - 1,)} if ordinal else shapes
    ).items():
        array = state.get(name)
        require(
            isinstance(array, np.ndarray) and array.dtype == np.float64 and array.shape == shape,
            f"{name} must be a float64 array of shape {shape}",
        )
        require(not np.isnan(state[name]).any(), f"{name} must be finite")
    require(np.isfinite(estimator.coef_).all(), "coef_ must be finite")
    if ordinal:
        cuts, order = estimator.thresholds_, state.get("order_")
        require((cuts[1:] >= cuts[:-1]).all(), "thresholds_ must rise")
        require(
            np.shape(order) == (count,) and set(state["order_"]) == set(estimator.classes_),
            "order_ must list each of classes_ once",
        )
    else:
        require(not {"thresholds_", "order_"} & set(state), "only an ordinal model has an order")
        # A class of no weight has an intercept of minus infinity. Two classes share one intercept.
        # Of several labels, each may be always present or always absent.
        require(
            count == 2 or multilabel or np.isfinite(estimator.intercept_.max()),
            "the greatest of intercept_ must be finite",
        )
        kinds = ("binary", "multilabel") if count == 2 else ("multinomial", "ovr", "multilabel")
        require(str(state.get("multi_class_")) in kinds, f"multi_class_ must be one of {kinds}")
    check_options(estimator)
    if "feature_names_in_" in state:
        names = state["feature_names_in_"]
        require(
            np.shape(names) == (width,) and all(isinstance(name, str) for name in names),
            f"feature_names_in_ must be {width} names",
        )


def _model(estimator: Any, recipe: Recipe) -> Model:
    model, width = Model(estimator, recipe), recipe.preprocessor.width
    require(
        width == estimator.n_features_in_,
        f"its columns make {width} features, but its estimator takes {estimator.n_features_in_}",
    )
    require(
        sorted(model.classes) == sorted(map(str, estimator.classes_)),
        "the recipe must list each of classes_ once",
    )
    require(
        model.classes == list(map(str, getattr(estimator, "order_", model.classes))),
        "the recipe's classes must follow order_",
    )
    typed_labels(model.classes, recipe.schema.label_type)  # raises if a class is not of that type
    require(recipe.positive in [None, *model.classes], "the positive label is not a class")
    require(recipe.threshold is None or len(model.classes) == 2, "a threshold needs two classes")
    return model
