"""Seeded data with correlated columns, as independent unit normals flatter every solver."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import signal, sparse, special
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

SCORE_SPREAD = 2.0  # The standard deviation of the true scores: about 80% accuracy on two classes.
FACTORS = 5  # Hidden causes that all dense columns share.
TOPICS = 50
WORDS_PER_ROW = 60
FAMILY_SIZE, CLUSTERS = 5, 3  # Embeddings: the classes in a family, and the clusters in a class.
MISLABELLED = 0.03  # The share of embeddings that are drawn from a class at random.
NUMBERS = 8  # Numeric columns beside the one-hot ones.


@dataclass(frozen=True)
class Synthetic:
    """A recipe for data. `informative` is the share of columns that bear on the label."""

    rows: int
    features: int
    classes: int = 2
    seed: int = 0
    correlation: float = 0.7
    informative: float = 1.0
    raw: bool = False
    text: bool = False
    ordered: bool = False

    def __call__(self) -> tuple[Any, NDArray[np.intp]]:
        if self.rows < 10 * self.classes:
            raise ValueError(
                f"{self.rows} rows are too few for {self.classes} classes; "
                f"ask for at least {10 * self.classes}."
            )
        rng = np.random.default_rng(self.seed)
        X = self._text(rng) if self.text else self._table(rng)
        y = self._labels(X, rng)
        if self.raw:  # Units that span five orders of magnitude, and means far from zero.
            X += rng.uniform(0, 5, self.features)
            X *= 10 ** rng.uniform(-2, 3, self.features)
        return X, y

    def _table(self, rng: np.random.Generator) -> NDArray[np.float64]:
        """Unit-variance columns: each leans on the one before it, and all on a few factors."""
        rho, shared = self.correlation, self.correlation / 2
        noise = rng.standard_normal((self.rows, self.features))
        noise[:, 0] /= np.sqrt(1 - rho**2)
        X = signal.lfilter([np.sqrt((1 - rho**2) * (1 - shared))], [1, -rho], noise, axis=1)
        loadings = rng.standard_normal((FACTORS, self.features))
        loadings *= np.sqrt(shared) / np.linalg.norm(loadings, axis=0)
        X += np.matmul(rng.standard_normal((self.rows, FACTORS)), loadings, out=noise)
        return np.ascontiguousarray(X)

    def _text(self, rng: np.random.Generator) -> Any:
        """TF-IDF of Zipf-distributed words, of which a share comes from the row's own topic."""
        lengths = 1 + rng.negative_binomial(4, 4 / (3 + WORDS_PER_ROW), self.rows)
        row = np.repeat(np.arange(self.rows, dtype=np.int32), lengths)
        word = ((self.features + 1) ** rng.random(len(row))).astype(np.int32) - 1
        rankings = np.array([rng.permutation(self.features) for _ in range(TOPICS)], np.int32)
        topic = rng.integers(TOPICS, size=self.rows)[row]
        word = np.where(rng.random(len(row)) < self.correlation / 2, rankings[topic, word], word)
        shape = (self.rows, self.features)
        counts = sparse.csr_matrix((np.ones(len(row)), (row, word)), shape=shape)
        return TfidfTransformer().fit_transform(counts)

    def _scores(self, X: Any, rng: np.random.Generator) -> Any:
        one_score = self.ordered or self.classes == 2
        truth = rng.standard_normal((self.features, 1 if one_score else self.classes))
        truth[rng.permutation(self.features)[max(1, round(self.informative * self.features)) :]] = 0
        scores = X @ truth
        return SCORE_SPREAD * (scores - scores.mean(axis=0)) / (scores.std(axis=0) + 1e-300)

    def _labels(self, X: Any, rng: np.random.Generator) -> NDArray[Any]:
        scores = self._scores(X, rng)
        if scores.shape[1] > 1:
            return np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)
        latent = scores[:, 0] + rng.logistic(size=self.rows)
        cuts = np.linspace(0, 1, self.classes + 1)[1:-1] if self.ordered else [0.6]
        return np.searchsorted(np.quantile(latent, cuts), latent)


def trials(n_rows: int) -> NDArray[np.float64]:
    """The number of trials behind each of `Fractions`' proportions."""
    return (1 + np.arange(n_rows) % 20).astype(np.float64)


@dataclass(frozen=True)
class Fractions(Synthetic):
    """The share of successes in each row's `trials`; or, of more classes, noisy probabilities."""

    def _labels(self, X: Any, rng: np.random.Generator) -> NDArray[Any]:
        scores = self._scores(X, rng)
        if self.classes > 2:
            return special.softmax(scores + rng.standard_normal(scores.shape), axis=1)
        counts = trials(self.rows)
        return rng.binomial(counts.astype(int), special.expit(scores[:, 0])) / counts


@dataclass(frozen=True)
class SeveralLabels(Synthetic):
    """A column of indicators for each of `classes` labels, of which a row has about an eighth."""

    def _labels(self, X: Any, rng: np.random.Generator) -> NDArray[Any]:
        scores = self._scores(X, rng)
        return (scores + rng.logistic(size=scores.shape) > 3).astype(np.intp)


@dataclass(frozen=True)
class Embeddings(Synthetic):
    """What a neural encoder gives: float32 rows of unit length, in classes of equal size.

    Variance falls as a power of a direction's rank, and all rows share a mean. Classes come in
    families that are easily confused, and each is a mixture of clusters, and so is not Gaussian.
    """

    def __call__(self) -> tuple[Any, NDArray[np.intp]]:
        if self.rows < self.classes:
            raise ValueError(f"{self.classes} classes need at least as many rows.")
        rng = np.random.default_rng(self.seed)
        variances = np.arange(1.0, self.features + 1) ** -(self.correlation / 0.7)
        spreads = np.sqrt(variances / variances.sum()).astype(np.float32)

        def draw(count: int) -> Any:
            return rng.standard_normal((count, self.features), np.float32) * spreads

        y = rng.permutation(self.rows) % self.classes
        families = draw(self.classes)[np.arange(self.classes) // FAMILY_SIZE]
        centres = 0.35 * families + 0.25 * draw(self.classes)
        clusters = centres.repeat(CLUSTERS, axis=0) + 0.25 * draw(CLUSTERS * self.classes)
        mislabelled = rng.random(self.rows) < MISLABELLED
        seen = np.where(mislabelled, rng.integers(self.classes, size=self.rows), y)
        X = draw(self.rows) * rng.lognormal(0, 0.25, (self.rows, 1)).astype(np.float32)
        X += clusters[CLUSTERS * seen + rng.integers(CLUSTERS, size=self.rows)] + 0.7 * draw(1)
        rotation = np.linalg.qr(rng.standard_normal((self.features, self.features)))[0]
        return normalize(X @ rotation.astype(np.float32)), y


@dataclass(frozen=True)
class OneHot(Synthetic):
    """A table in CSR: a few skewed numbers in raw units, and categories with Zipf's frequencies.

    The first category has two thirds of the levels, the next two thirds of the rest, and so on.
    """

    def __call__(self) -> tuple[Any, NDArray[np.intp]]:
        rng = np.random.default_rng(self.seed)
        n_numbers = min(NUMBERS, (self.features + 1) // 2)
        numbers = replace(self, features=n_numbers)._table(rng)
        blocks, rows, left = [], np.arange(self.rows), self.features - n_numbers
        while left:
            n_levels = left if left < 6 else 2 * left // 3
            # A share of each category's variance comes from the first number.
            latent = np.sqrt(self.correlation / 2) * numbers[:, 0]
            latent += np.sqrt(1 - self.correlation / 2) * rng.standard_normal(self.rows)
            level = ((n_levels + 1) ** special.ndtr(latent)).astype(int).clip(1, n_levels) - 1
            shape = self.rows, n_levels
            blocks.append(sparse.csr_matrix((np.ones(self.rows), (rows, level)), shape))
            left -= n_levels
        y = self._labels(sparse.hstack([sparse.csr_matrix(numbers), *blocks], "csr"), rng)
        raw = np.exp(numbers * rng.uniform(0.2, 1, n_numbers)) * np.logspace(0, 4.5, n_numbers)
        return sparse.hstack([sparse.csr_matrix(raw), *blocks], "csr"), y
