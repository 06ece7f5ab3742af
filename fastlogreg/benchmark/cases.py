"""The table of cases behind `fastlogreg bench` and the suites in bench/."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.datasets import load_wine

from fastlogreg.benchmark import entries
from fastlogreg.benchmark.entries import Entry
from fastlogreg.benchmark.problem import Problem
from fastlogreg.benchmark.synthetic import (
    Embeddings,
    Fractions,
    OneHot,
    SeveralLabels,
    Synthetic,
    trials,
)

# How the optional parts of the objective are drawn, given a generator and the shape of X.
EXTRAS: dict[str, Callable[[np.random.Generator, int, int], Any]] = {
    "sample_weight": lambda rng, rows, _: rng.lognormal(0, 0.5, rows),
    "offset": lambda rng, rows, _: rng.normal(0, 0.5, rows),
    "penalty_factor": lambda rng, _, features: rng.choice([0, 0.5, 1, 2], features),
}


@dataclass(frozen=True)
class Case:
    """Data, the settings of a `Problem` on it, and the calls to time.

    Peers join in where the call is the default fit. The setting `grid="glmnet"` stands for
    `Problem.glmnet_grid`.
    """

    about: str
    data: Callable[[], tuple[Any, Any]]
    settings: Mapping[str, Any] = field(default_factory=dict)
    entries: Callable[[Problem], list[Entry]] = entries.default_fit
    extra: str | None = None

    @property
    def has_peers(self) -> bool:
        return self.entries is entries.default_fit

    def problem(self) -> Problem:
        X, y = self.data()
        settings = dict(self.settings)
        if self.extra:
            settings[self.extra] = EXTRAS[self.extra](np.random.default_rng(0), *X.shape)
        from_data = settings.pop("grid", None) == "glmnet"
        if isinstance(self.data, Fractions) and y.ndim == 1:
            settings["sample_weight"] = trials(len(y))
        if not isinstance(self.data, Fractions | SeveralLabels):
            y = np.unique(y, return_inverse=True)[1]
        problem = Problem(X, y, **settings)
        return replace(problem, grid=problem.glmnet_grid()) if from_data else problem

    def varied(self, shape: Mapping[str, Any], settings: Mapping[str, Any]) -> "Case":
        """This case with other settings and, if its data is synthetic, another shape."""
        data = replace(self.data, **shape) if isinstance(self.data, Synthetic) else self.data
        return replace(self, data=data, settings={**self.settings, **settings})


def _function(name: str, data: Callable[[], tuple[Any, Any]], steps: int = 1) -> Case:
    about = f"{name} against its NumPy twin" + (f", {steps:,} steps" if steps > 1 else "")
    return Case(about, data, entries=partial(entries.function, name=name, steps=steps))


TALL = Synthetic(1_000_000, 50)
MEDIUM = Synthetic(100_000, 50)
TEXT = Synthetic(200_000, 100_000, text=True, informative=0.1)
FEW_SIGNALS = Synthetic(20_000, 1_000, informative=0.05)
WINE = partial(load_wine, return_X_y=True)
LASSO = {"l1_ratio": 1.0, "C": 0.01}
LASSO_PATH = {"task": "path", "grid": "glmnet", "l1_ratio": 1.0}
LARGE_TEXT = Synthetic(200_000, 150_000, seed=1, correlation=0.5, text=True, informative=0.1)

CASES = {
    "medium": Case("a quick race", MEDIUM),
    "tall": Case("tall and dense, standardised", TALL),
    "tall-raw": Case("tall and dense, in raw units", replace(TALL, raw=True)),
    "tall-raw-100": Case("more columns, in raw units", Synthetic(500_000, 100, raw=True)),
    "softmax": Case("softmax", Synthetic(100_000, 100, 10)),
    "ovr": Case("one-vs-rest", Synthetic(50_000, 100, 20), {"multi_class": "ovr"}),
    "wide": Case("wide and dense", Synthetic(10_000, 2_500)),
    "text-l2": Case("sparse TF-IDF, L2", TEXT),
    "text-l1": Case("sparse TF-IDF, L1", TEXT, {"l1_ratio": 1.0}),
    "dense-l1": Case("dense, L1", FEW_SIGNALS, LASSO),
    "elastic-net": Case("dense, elastic net", FEW_SIGNALS, LASSO | {"l1_ratio": 0.5}),
    "probe": Case("a linear probe, float32", Embeddings(30_000, 768, 100)),
    "probe-20": Case("a smaller probe, float32", Embeddings(15_000, 384, 20), {"C": 10.0}),
    "few-shot": Case("a probe with 16 rows a class", Embeddings(800, 512, 50), {"C": 10.0}),
    "path-wide": Case(
        "a lasso path of 100 penalties, wide", Synthetic(400, 20_000, informative=0.002), LASSO_PATH
    ),
    "path-tall": Case(
        "a lasso path of 100 penalties, tall", Synthetic(50_000, 250, informative=0.2), LASSO_PATH
    ),
    "large-text-l2": Case("a larger vocabulary, L2", LARGE_TEXT, {"C": 4.0}),
    "large-text-l1": Case("a larger vocabulary, L1", LARGE_TEXT, {"l1_ratio": 1.0}),
    "one-hot": Case("thousands of levels beside raw numbers, in CSR", OneHot(300_000, 3_000)),
    "wide-2000": Case("wide, less correlated", Synthetic(12_000, 2_000, seed=1, correlation=0.5)),
    "mid-sized": Case("mid-sized and dense", Synthetic(8_000, 120)),
    "square": Case("as many columns as rows", Synthetic(400, 400)),
    "softmax-l1": Case(
        "softmax, L1", Synthetic(5_000, 500, 5, informative=0.1), LASSO | {"C": 0.05}
    ),
    "proportions": Case("successes out of trials", Fractions(200_000, 50)),
    "soft-labels": Case("a probability for each class", Fractions(20_000, 50, 10)),
    "multi-label": Case(
        "several labels a row", SeveralLabels(50_000, 384, 50), {"multi_class": "ovr"}
    ),
    "bounds": Case("tall, with no coefficient below zero", TALL, {"lower_bounds": 0.0}),
    "wine": Case("the Wine data, in raw units", WINE),
    "cv-l2": Case("cross-validation, L2: 10 values of C, 5 folds", MEDIUM, {"task": "cv"}),
    "cv-l1": Case("the same with L1", MEDIUM, {"task": "cv", "l1_ratio": 1.0}),
    "path": Case("a warm-started path over 10 values of C", MEDIUM, {"task": "path"}),
    "weights": Case("sample_weight", MEDIUM, extra="sample_weight"),
    "offset": Case("an offset for each row", MEDIUM, extra="offset"),
    "penalty-factor": Case("L1 with penalty_factor", MEDIUM, LASSO, extra="penalty_factor"),
    "ordinal": Case(
        "proportional odds",
        Synthetic(50_000, 20, 5, ordered=True),
        {"task": "ordinal", "C": np.inf},
    ),
    "summary": Case("a fit with its summary", MEDIUM, {"task": "summary", "C": np.inf}),
    "firth": Case("Firth's method", Synthetic(10_000, 20), {"task": "firth", "C": np.inf}),
    "solvers": Case("the textbook solvers", Synthetic(20_000, 20), entries=entries.solvers),
    "layouts": Case("one fit from each form of input", TALL, entries=entries.layouts),
    "pass": Case("one pass against the speed of reading", TALL, entries=entries.one_pass),
    "predict-one": Case(
        "predict_proba on one row",
        Synthetic(2_000, 50),
        entries=partial(entries.predict_proba, rows=1),
    ),
    "predict-many": Case("predict_proba on all rows", TALL, entries=entries.predict_proba),
    "sigmoid": _function("sigmoid", Synthetic(1_000_000, 2)),
    "cost": _function("cost", MEDIUM),
    "gradient-step": _function("gradient_step", MEDIUM),
    "train-ovr": _function("train_ovr", replace(MEDIUM, classes=10), steps=20),
    "train-ovr-wine": _function("train_ovr", WINE, steps=1_000),
}
FUNCTIONS = ["sigmoid", "cost", "gradient-step", "train-ovr", "train-ovr-wine"]
GROUPS = {"default": [*FUNCTIONS, "medium"], "functions": FUNCTIONS, "all": list(CASES)}


def select(presets: list[str]) -> dict[str, Case]:
    """The cases that these names of cases and of groups stand for."""
    names = [name for preset in presets for name in GROUPS.get(preset, [preset])]
    for name in names:
        if name not in CASES:
            raise ValueError(f"No preset is named {name!r}; `fastlogreg bench --list` shows them.")
    return {name: CASES[name] for name in names}
