import numpy as np
import pytest
from hypothesis import settings
from sklearn.datasets import load_wine

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def wine():
    """Standardised."""
    X, y = load_wine(return_X_y=True)
    return (X - X.mean(axis=0)) / X.std(axis=0), y


@pytest.fixture(scope="session")
def draw():
    """Makes correlated columns, optionally in raw units, and labels that depend on them."""

    def draw(rows, columns, classes=2, seed=0, raw=False):
        random = np.random.default_rng(seed)
        X = random.normal(size=(rows, columns)) + random.normal(size=(rows, 1))
        scores = X @ random.normal(size=(columns, classes)) / np.sqrt(columns)
        y = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
        if raw:
            X = (X + random.uniform(0, 50, columns)) * 10 ** random.uniform(-3, 4, columns)
        return X, y

    return draw
