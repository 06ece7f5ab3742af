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

    n, d, n_classes, kind = _shape(random)
    X = random.standard_t(1.5, (n, d)) if has("heavy tails", 0.15) else random.normal(size=(n, d))
    X += random.uniform(0, 3) * random.normal(size=(n, 2)) @ random.normal(size=(2, d)) / 2
    if has("periodic", 0.1):
        X[:: random.choice([2, 16, 64]), 0] += 5
    y = _labels(random, X, n_classes, kind, has)
    if has("sorted", 0.2):
        order = np.argsort(y if random.uniform() < 0.5 else X[:, 0], kind="stable")
        X, y = X[order], y[order]
    X = X.astype(np.float32 if has("float32", 0.2) else np.float64)
    _spoil(random, X, has)
    given, options = (
        {},
        {"C": random.choice([1, np.inf, 10 ** random.uniform(-8, 8)], p=[0.3, 0.2, 0.5])},
    )
    options["l1_ratio"] = random.choice([0, 1, 0.5], p=[0.6, 0.25, 0.15])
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


def judge(seed):
    """One of: right, separated, undecided, warned, false alarm, missed separation, wrong."""
    model, given, problem, story = generate(seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(**given)
    assert model.converged_ == (not caught), [str(each.message) for each in caught]
    claimed = any(each.category is fastlogreg.SeparationWarning for each in caught)
    story += f"; {model.n_iter_[0]} iterations"
    truth = separated(problem)
    if claimed:
        return {True: "separated", None: "undecided", False: "false alarm"}[truth], story
    if truth:
        return "missed separation", story
    value = problem.value_of(model)
    # F is convex, so where the solve starts decides only how long it takes.
    large = problem.X.size * problem.n_classes > 100_000
    least = min(value, minimum(problem, problem.parameters(model) if large else None))
    excess = (value - least) / problem.allowed(least)
    story += f", gap {excess:.2g} of that allowed"
    return "warned" if caught else "right" if excess <= 1 else "wrong", story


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
