"""Train on a file: split, preprocess, choose C, fit and score."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from msgspec import structs
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import PredefinedSplit, check_cv

import fastlogreg
from fastlogreg.errors import SeparationWarning
from fastlogreg.estimators.options import inverse_strength, strength
from fastlogreg.files.notices import listing, notice
from fastlogreg.files.reading import Source
from fastlogreg.inference.weights import (
    WeightType,
    check_weight_type,
    resolve_weight_type,
)
from fastlogreg.tables.dataset import Dataset
from fastlogreg.tables.features import Preprocessor
from fastlogreg.tables.levels import named_level
from fastlogreg.tables.overview import column_table
from fastlogreg.workflow import metrics, splitting
from fastlogreg.workflow.class_order import name_classes, reordered
from fastlogreg.workflow.model import Model
from fastlogreg.workflow.options import Reading, Roles
from fastlogreg.workflow.partition_reader import Reader
from fastlogreg.workflow.partitions import Progress, silently
from fastlogreg.workflow.parts import find_parts, refuse_in_memory_methods
from fastlogreg.workflow.recipe import Recipe
from fastlogreg.workflow.scoring import Scorer

C_GRID = np.logspace(-4, 4, 9)  # scikit-learn's range, at round numbers


@dataclass(frozen=True)
class Training:
    """A model, and how it did."""

    model: Model
    train: dict[str, Any]  # rows, accuracy and baseline; every metric if nothing was held out
    test: dict[str, Any] | None
    cv: dict[float, float] | None  # the held-out log loss at each C
    shown: Dataset  # the rows behind the full metrics
    columns: pd.DataFrame  # every column of the table, with its type and its use
    paths: np.ndarray | None = None  # coefficients by fold, C, class and feature
    weight_type: WeightType | None = None  # None if the rows have no weights

    def as_dict(self) -> dict[str, Any]:
        """The results as plain data, as `fastlogreg train --json` prints them."""
        estimator = self.model.estimator
        coefficients, constants = self.model.coefficients()
        ordinal = hasattr(estimator, "thresholds_")
        family = type(estimator).__name__.partition("LogisticRegression")[0].lower()
        facts = self.model.about() | {
            "model": family or estimator.multi_class_,
            "C": getattr(estimator, "C", None),
            "converged": bool(estimator.converged_),
            "iterations": int(np.max(estimator.n_iter_)),
            "weight_type": self.weight_type,
            "columns": self.columns.reset_index().to_dict("records"),
        }
        for key, name in (("cost", "cost_history_"), ("gradient", "gradient_norms_")):
            if len(history := np.ravel(getattr(estimator, name, []))):
                facts[key] = {"first": float(history[0]), "last": float(history[-1])}
        if hasattr(estimator, "learning_rate_"):
            facts["learning_rate"] = float(estimator.learning_rate_)
        if self.cv:
            facts["cv"] = [{"C": C, "log_loss": loss} for C, loss in self.cv.items()]
        facts |= {"train": self.train, "test": self.test, "coefficients": coefficients.to_dict()}
        if ordinal:
            return facts | {"thresholds": constants.iloc[:, 0].to_dict()}
        return facts | {"intercept": constants.iloc[0].to_dict()}

    def report(self, notices: Sequence[str] = (), title: str = "Logistic regression") -> str:
        """One self-contained HTML page. Needs matplotlib."""
        from fastlogreg.workflow.report import render_report

        model, data = self.model, self.shown
        preprocessor, classes = model.recipe.preprocessor, np.array(model.classes)
        estimator = reordered(model.estimator, model.classes)
        scorer = Scorer(model.estimator, model.recipe)
        estimator.predict = lambda X: classes[scorer.decide(scorer.probabilities_of(X))]
        if self.paths is not None:
            estimator.Cs_, estimator.C_ = C_GRID, estimator.C
            estimator.coefs_paths_ = self.paths[:, None]
        plane = data.features[[encoder.column for encoder in preprocessor.encoders]]
        boundary = None
        if plane.shape[1] == 2 and all(map(pd.api.types.is_float_dtype, plane.dtypes)):

            def predict(grid: Any) -> np.ndarray:
                points = Dataset(pd.DataFrame(np.asarray(grid), columns=plane.columns))
                return classes[scorer.decide(scorer.probabilities(points))]

            boundary = predict, plane
        coefficients, constants = model.coefficients()
        return render_report(
            estimator,
            preprocessor.names,
            preprocessor.transform(data),
            classes[data.y],
            sample_weight=data.weights,
            positive=model.recipe.positive,
            metrics={"train": self.train} | ({"test": self.test} if self.test else {}),
            coefficients=pd.concat([constants, coefficients]),
            notices=notices,
            title=title,
            boundary=boundary,
        )


def make_estimator(ordinal: bool = False, firth: bool = False, **settings: Any) -> Any:
    """The estimator of that family. Settings that are None keep its defaults."""
    if ordinal and firth:
        raise ValueError("`firth=True` is for two classes, and cannot be combined with `ordinal`.")
    family = "Ordinal" if ordinal else "Firth" if firth else ""
    estimator = getattr(fastlogreg, f"{family}LogisticRegression")()
    given = {name: value for name, value in settings.items() if value is not None}
    if unknown := [name for name in given if name not in estimator.get_params()]:
        raise ValueError(f"`{unknown[0]}` does not apply to `{family.lower()}=True`.")
    return estimator.set_params(**given)


def train(
    source: Source,
    estimator: Any = None,
    *,
    roles: Roles | None = None,
    reading: Reading | None = None,
    test: Source | None = None,
    test_size: float = 0.3,
    seed: int = 0,
    cv: int | None = None,
    degree: int = 1,
    threshold: float | None = None,
    progress: Progress = silently,
) -> Training:
    """Fit a copy of `estimator` to a file or a table, and test it on rows that it never saw.

    A table is one of pandas, polars or Arrow. The test rows are those of
    `test`, or else a share `test_size` of each class. `cv` is a number of folds of the training
    rows, by which C is chosen. `progress` wraps each list of folds or files.
    A folder or a glob is read a few files at a time, on the current Dask client if there is one.
    """
    roles, reading = roles or Roles(), reading or Reading()
    estimator = make_estimator(bool(roles.ordinal)) if estimator is None else clone(estimator)
    if "random_state" in estimator.get_params() and estimator.random_state is None:
        estimator.set_params(random_state=seed)
    if hasattr(estimator, "order"):  # the order goes to the labels, which become 0, 1, 2, ...
        order = estimator.order
        roles = replace(roles, ordinal=roles.ordinal or order is None or list(order))
        estimator.set_params(order=None)
    if cv and not hasattr(estimator, "C"):
        raise ValueError("`cv` chooses C, which this model does not have.")
    if cv and hasattr(estimator, "alpha"):  # its inverse, C, is to be chosen
        estimator.set_params(alpha=type(estimator)().alpha)
    check_weight_type(roles.weight_type, roles.weight is not None, "weight")
    split = splitting.Split(test_size if test is None else 0, seed)
    parts = find_parts(source, test, Reader(reading, roles, split), progress)
    if parts.is_sampled:
        refuse_in_memory_methods(estimator, cv)
    schema, classes, data = parts.read()
    if threshold is not None and (len(classes) > 2 or roles.ordinal):
        raise ValueError(
            f"`threshold` needs two unordered classes; the labels are {listing(classes)}."
        )
    if len(classes) == 2 and hasattr(estimator, "threshold"):
        estimator.threshold = threshold = estimator.threshold if threshold is None else threshold
    _name_classes_by_place(estimator, classes, roles.match_case)
    weight_type: WeightType | None = None
    divide = False
    if schema.trials:
        weight_type, divide = "frequency", True
    elif schema.weight:
        weight_type = resolve_weight_type(roles.weight_type, parts.whole_weights)
        if split.test_size or cv or hasattr(estimator, "Cs"):
            divide = splitting.should_divide(roles.weight_type, parts.whole_weights, data)
    data = parts.hold_out(divide)
    penalised = bool(cv) or _is_penalised(estimator)
    learn = partial(
        Preprocessor.fit, degree=degree, reference=not penalised, match_case=roles.match_case
    )
    preprocessor = learn(data, exact=parts.is_sampled)
    preprocessor.describe(data.features.columns)
    used = {encoder.column for encoder in preprocessor.encoders}
    schema = structs.replace(schema, columns=[c for c in schema.columns if c.name in used])
    parts.narrow(schema)
    losses = paths = None
    if cv:
        held = progress(splitting.folds(data, cv, seed, divide), "Cross-validating")
        folds = (splitting.separate(data, each, divide) for each in held)
        losses, paths = _cross_validate(estimator, data, folds, learn, preprocessor.names)
        estimator.set_params(C=min(losses, key=losses.__getitem__))
    X, y, weights = parts.arrays(preprocessor)
    with naming_columns(preprocessor.names):
        if divide and hasattr(estimator, "Cs") and isinstance(estimator.cv, Integral | None):
            _fit_on_divided_folds(estimator, X, data, seed)
        else:
            estimator.fit(X, y, sample_weight=weights)
    name_classes(estimator, classes)
    estimator = reordered(estimator, sorted(classes))
    positive = classes[1] if len(classes) == 2 else None
    recipe = Recipe(schema, preprocessor, parts.n_train, positive, threshold, list(classes))
    model = Model(estimator, recipe)
    if roles.positive is not None:
        model = model.with_positive(roles.positive)
    fitted, tested, shown = parts.score(Scorer(estimator, model.recipe))
    columns = column_table(data, preprocessor)
    return Training(model, fitted, tested, losses, shown, columns, paths, weight_type)


def _is_penalised(estimator: Any) -> bool:
    if not hasattr(estimator, "C"):
        return hasattr(estimator, "Cs")
    C = (
        inverse_strength(estimator.C, estimator.alpha)
        if hasattr(estimator, "alpha")
        else estimator.C
    )
    return bool(np.isfinite(strength(getattr(estimator, "penalty", "auto"), C, 0.0)[0]))


def _name_classes_by_place(estimator: Any, classes: Sequence[str], match_case: bool) -> None:
    """The estimator is fitted on the classes' places, so its class weights must use those."""
    weights = getattr(estimator, "class_weight", None)
    if isinstance(weights, dict):
        estimator.class_weight = {
            named_level(str(label), classes, match_case, "class_weight"): weight
            for label, weight in weights.items()
        }


def _fit_on_divided_folds(estimator: Any, X: Any, data: Dataset, seed: int) -> None:
    """Fit an estimator that makes its own folds, on a copy of each row for each of its folds."""
    given = estimator.cv
    held = np.array(splitting.folds(data, check_cv(given).get_n_splits(), seed, divide=True))
    fold, rows = held.nonzero()
    weights = (held * data.weights / splitting.observations(data))[fold, rows]
    estimator.set_params(cv=PredefinedSplit(fold)).fit(X[rows], data.y[rows], sample_weight=weights)
    estimator.set_params(cv=given)


def _cross_validate(
    estimator: Any,
    data: Dataset,
    folds: Iterable[tuple[Dataset, Dataset]],
    learn: Callable[[Dataset], Preprocessor],
    names: Sequence[str],
) -> tuple[dict[float, float], np.ndarray | None]:
    """The held-out log loss at each C, with the preprocessing learned anew in each fold.

    Also the first row of coefficients at each C, by the final model's `names`, for the report.
    """
    losses, sizes, paths, short = [], [], [], set()
    for fold, rest in folds:
        preprocessor = learn(fold)
        X, X_rest = preprocessor.transform(fold), preprocessor.transform(rest)
        model = clone(estimator)
        if "warm_start" in model.get_params():
            model.set_params(warm_start=True)
        probabilities = np.zeros((len(rest), data.y.max() + 1))  # a fold may lack a class
        fold_losses, path = [], []
        for C in C_GRID:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.set_params(C=C).fit(X, fold.y, sample_weight=fold.weights)
            if not model.converged_:
                short.add(float(C))
            probabilities[:, model.classes_] = model.predict_proba(X_rest)
            fold_losses.append(metrics.log_loss(rest.y, probabilities, rest.weights))
            coef = dict(zip(preprocessor.names, np.atleast_2d(model.coef_)[0], strict=True))
            path.append([[coef.get(name, 0.0) for name in names]])
        losses.append(fold_losses)
        sizes.append(len(rest) if rest.weights is None else rest.weights.sum())
        paths.append(path)
    if short:
        notice(f"In some folds, the fit fell short of the optimum at C = {listing(sorted(short))}.")
    mean = np.average(losses, axis=0, weights=sizes)
    return dict(zip(C_GRID.tolist(), mean.tolist(), strict=True)), np.array(paths)


@contextmanager
def naming_columns(names: Sequence[str]) -> Iterator[None]:
    """Repeat a separation warning with the features' names in place of their indices."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield
    for warning in caught or ():
        message = warning.message
        if isinstance(message, SeparationWarning) and len(getattr(message, "columns", ())):
            message = SeparationWarning(
                f"The classes are separated by {listing([names[at] for at in message.columns])}, "
                "so an unpenalised fit has no optimum. Train with a penalty (`C`) or, for two "
                "classes, use Firth's method (`firth=True`).",
                message.columns,
            )
        warnings.warn(message, stacklevel=3)
