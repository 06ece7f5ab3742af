"""Seeded data with correlated columns, as independent unit normals flatter every solver."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import signal, sparse
from sklearn.feature_extraction.text import TfidfTransformer

SCORE_SPREAD = 2.0  # The standard deviation of the true scores: about 80% accuracy on two classes.
FACTORS = 5  # Hidden causes that all dense columns share.
TOPICS = 50
WORDS_PER_ROW = 60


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

    def _labels(self, X: Any, rng: np.random.Generator) -> NDArray[np.intp]:
        one_score = self.ordered or self.classes == 2
        truth = rng.standard_normal((self.features, 1 if one_score else self.classes))
        truth[rng.permutation(self.features)[max(1, round(self.informative * self.features)) :]] = 0
        scores = X @ truth
        scores = SCORE_SPREAD * (scores - scores.mean(axis=0)) / (scores.std(axis=0) + 1e-300)
        if not one_score:
            return np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)
        latent = scores[:, 0] + rng.logistic(size=self.rows)
        cuts = np.linspace(0, 1, self.classes + 1)[1:-1] if self.ordered else [0.6]
        return np.searchsorted(np.quantile(latent, cuts), latent)
