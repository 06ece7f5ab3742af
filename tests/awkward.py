"""Seeded awkward problems, each fitted at the defaults and judged by an independent solve.

`python tests/awkward.py 0 5000` runs seeds 0 to 4999 and prints each that is not simply right.
"""

import sys
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import scipy.sparse as sp
from oracle import Problem, minimum, separated

import fastlogreg

STORAGE = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "frame": pd.DataFrame,
    "csr": sp.csr_array,
    "csc": sp.csc_matrix,
}
LABELS = {
    "int": lambda y: 3 * y - 7,
    "float": lambda y: y.astype(np.float32),
    "text": lambda y: np.char.mod("c%04d", y),
    "object": lambda y: np.char.mod("c%04d", y).astype(object),
    "category": lambda y: pd.Series(pd.Categorical(y, ordered=True)),
}


def _shape(random):
    """Rows, columns, classes."""
    size = random.choice(
        ["small", "medium", "wide", "tall", "classes", "million"],
        p=[0.55, 0.25, 0.13, 0.05, 0.01, 0.01],
    )
    (n_low, n_high), (d_low, d_high) = {
        "small": ((20, 500), (1, 12)),
        "medium": ((500, 8_000), (3, 40)),
        "wide": ((10, 80), (60, 400)),
        "tall": ((30_000, 90_000), (3, 14)),
        "classes": ((1_500, 3_000), (1, 5)),
        "million": ((1_000_000, 1_000_001), (2, 6)),
    }[size]
    kind = random.choice(["binary", "softmax", "ovr", "ordinal"], p=[0.4, 0.25, 0.15, 0.2])
    n_classes = random.integers(3, 4 if size in ("wide", "million") else 7)
    if size == "classes":
        kind, n_classes = random.choice(["softmax", "ovr", "ordinal"]), random.integers(100, 300)
    n, d = random.integers(n_low, n_high), random.integers(d_low, d_high)
    return n, d, 2 if kind == "binary" else n_classes, str(kind)


def _wide_shape(random):
    """The same, with more columns than rows, or with nearly as many."""
    kind = str(random.choice(["binary", "softmax", "ovr", "ordinal"], p=[0.5, 0.2, 0.1, 0.2]))
    if random.uniform() < 0.75:
        n, d = random.integers(50, 200), int(1_001 * 5 ** random.uniform())
    else:
        d = int(100 * (12 if kind in ("binary", "ordinal") else 2.5) ** random.uniform())
        n = int(d * random.uniform(1, 2)) + 400
    return n, min(d, 5_000), 2 if kind == "binary" else 3, kind


def _as_table(random, X, has):
    """Turn most columns into one-hot categories, and the first few into raw numbers, in place."""
    (n, d), first = X.shape, random.integers(2, 9)
    if has("one-hot beside raw columns", 0.5):
        for block in np.split(np.arange(first, d), [5, d // 10]):
            zipf = 1 / np.arange(1, block.size + 1)
            X[:, block] = 0
            X[np.arange(n), random.choice(block, n, p=zipf / zipf.sum())] = 1
        return first
    return 0


def _add_codes(random, X, n_raw, has):
    """Put some columns in raw units, and write codes for missing values into others, in place."""
    raw = X[:, :n_raw]
    raw[:] = (np.exp(raw.clip(-3, 3)) if has("skewed", 0.5) else raw + 3) * 10 ** random.uniform(
        0, 6, n_raw
    )
    if has("sentinels", 0.5):
        coded = X[:, : random.choice([1, 5, 30])]
        missing = random.uniform(size=coded.shape) < random.choice([0.002, 0.01, 0.1])
        coded[missing] = random.choice([-999, 99_999, 9_999_999, 99_999_999_999])


def _labels(random, X, n_classes, kind, has):
    strength = random.choice([10, 50]) if has("near separation", 0.15) else random.uniform(0, 3)
    slopes = random.normal(size=(X.shape[1], n_classes)) * strength / np.sqrt(X.shape[1])
    if kind == "ordinal":
        latent = X @ slopes[:, 0] + random.logistic(size=len(X))
        cuts = np.quantile(latent, np.sort(random.uniform(size=n_classes - 1)))
        y = np.searchsorted(cuts, latent)
    else:
        y = (X @ slopes + random.gumbel(size=(len(X), n_classes))).argmax(axis=1)
    if has("rare class", 0.1):
        y[y == n_classes - 1] = 0
        y[random.integers(len(y), size=max(1, len(y) // 100_000))] = n_classes - 1
    y[random.choice(len(y), 2, replace=False)] = 0, n_classes - 1
    return y


def _spoil(random, X, has):
    """Make the columns awkward, in place."""
    n, d = X.shape
    if has("rare columns", 0.2):
        for j in random.integers(d, size=2):
            X[:, j] = 0
            X[random.choice(n, 3, replace=False), j] = random.choice([1, random.normal()])
    if has("one-hot", 0.15) and d > 3:
        X[:, :3] = np.eye(3)[np.searchsorted([0, 2], X[:, 0])]
    if has("outlier", 0.15):
        X[random.integers(n), random.integers(d)] = random.choice([-1, 1]) * 10 ** random.uniform(
            2, 8
        )
    if has("nearly collinear", 0.15) and d > 1:
        X[:, -1] = X[:, 0] + 10 ** random.uniform(-9, -2) * random.normal(size=n)
    if has("scales", 0.4):
        X *= 10 ** random.uniform(-8, 8, size=random.choice([1, d]))
    if has("means", 0.3):
        room = 5 if X.dtype == np.float32 else 9
        X += X.std(axis=0) * 10 ** random.uniform(0, room, size=d) * (random.uniform(size=d) < 0.5)
    if has("constant", 0.15):
        X[:, random.integers(d)] = random.choice([0, 1, 0.1, 1.7e9])
    if has("duplicate", 0.15) and d > 1:
        X[:, random.integers(d)] = X[:, random.integers(d)]


def generate(seed):
    """An estimator, the arguments of its fit, the same as a Problem, and what is awkward in it."""
    random, traits = np.random.default_rng(seed), []

    def has(trait, chance):
        present = random.uniform() < chance
        traits.extend([trait] * present)
        return present

    wide = np.random.default_rng([seed, 1]).uniform() < 0.075
    n, d, n_classes, kind = _wide_shape(random) if wide else _shape(random)
    X = random.standard_t(1.5, (n, d)) if has("heavy tails", 0.15) else random.normal(size=(n, d))
    X += random.uniform(0, 3) * random.normal(size=(n, 2)) @ random.normal(size=(2, d)) / 2
    if has("periodic", 0.1):
        X[:: random.choice([2, 16, 64]), 0] += 5
    n_raw = _as_table(random, X, has) if wide else 0
    y = _labels(random, X, n_classes, kind, has)
    if wide:
        _add_codes(random, X, n_raw, has)
    if has("sorted", 0.2):
        order = np.argsort(y if random.uniform() < 0.5 else X[:, 0], kind="stable")
        X, y = X[order], y[order]
    X = X.astype(np.float32 if has("float32", 0.2) else np.float64)
    if not wide or has("and spoilt", 0.3):
        _spoil(random, X, has)
    given, options = (
        {},
        {"C": random.choice([1, np.inf, 10 ** random.uniform(-8, 8)], p=[0.3, 0.2, 0.5])},
    )
    options["l1_ratio"] = random.choice([0, 1, 0.5], p=[0.6, 0.25, 0.15])
    if wide:
        options["C"] = random.choice([1, np.inf, 10 ** random.uniform(-2, 6)], p=[0.35, 0.05, 0.6])
        if 300 < d < n:  # the oracle would take minutes on a barrier or a linear program this large
            options = {"C": min(options["C"], 1e6), "l1_ratio": 0}
    if has("weights", 0.3):
        weights = random.choice(
            [
                random.integers(0, 4, n),
                10 ** random.uniform(0, 9, n),
                np.where(random.uniform(size=n) < 3 / n, 1e9, 1),
            ]
        )
        weights[[y.argmin(), y.argmax()]] += 1
        given["sample_weight"] = weights
    if n_classes == 2 and has("offset", 0.1):
        given["offset"] = 2 * random.normal(size=n)
    if has("penalty factors", 0.1):
        options["penalty_factor"] = random.choice(
            [0, 1, 10], d, p=[min(0.2, 2 / d), 0.6, 0.4 - min(0.2, 2 / d)]
        )
    if kind != "ordinal" and has("no intercept", 0.08):
        options["fit_intercept"] = False
    problem = Problem(
        X, y, kind, options["C"], options["l1_ratio"], given.get("sample_weight", 1.0),
        options.get("penalty_factor", 1.0), given.get("offset", 0.0), "no intercept" not in traits,
    )  # fmt: skip
    storage = random.choice(list(STORAGE))
    label = random.choice(["int", "float", "category"] if kind == "ordinal" else list(LABELS))
    given |= {"X": STORAGE[storage](X), "y": LABELS[label](y)}
    if kind == "ordinal":
        model = fastlogreg.OrdinalLogisticRegression(**options)
    else:
        model = fastlogreg.LogisticRegression(
            multi_class="ovr" if kind == "ovr" else "auto", **options
        )
    story = f"{kind} {n}x{d}x{n_classes} {storage} C={options['C']:.2g} l1={options['l1_ratio']}"
    return model, given, problem, f"{story} {', '.join(traits)}"


def fit(model, given):
    """Fit, and return the categories of the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(**given)
    assert model.converged_ == (not caught), [str(each.message) for each in caught]
    return [each.category for each in caught]


def verdict(problem, value, gap, converged, claimed, truth, least):
    """One of: right, separated, undecided, warned, false alarm, missed separation, wrong, or
    false bound; and the true gap as a share of that allowed.
    """
    if claimed:
        return {True: "separated", None: "undecided", False: "false alarm"}[truth], np.nan
    if truth:
        return "missed separation", np.nan
    least = min(value, least)
    excess = (value - least) / problem.allowed(least)
    if not value - least <= gap:
        return "false bound", excess
    return "warned" if not converged else "right" if excess <= 1 else "wrong", excess


def judge(seed):
    """The verdict on a seed's fit, and its description."""
    model, given, problem, story = generate(seed)
    claimed, truth = fastlogreg.SeparationWarning in fit(model, given), separated(problem)
    least = np.nan if claimed or truth else minimum(problem)
    value, gap = np.nan if claimed else problem.value_of(model), model.optimality_gap_
    outcome, excess = verdict(problem, value, gap, model.converged_, claimed, truth, least)
    return outcome, f"{story}; {model.n_iter_[0]} iterations, gap {excess:.2g} of that allowed"


if __name__ == "__main__":
    tally = Counter()
    for seed in range(*map(int, sys.argv[1:])):
        try:
            outcome, story = judge(seed)
        except Exception as error:
            outcome, story = "crash", repr(error)[:300]
        tally[outcome] += 1
        if outcome not in ("right", "separated"):
            print(seed, outcome, story, flush=True)
    print(dict(tally))
