"""Predictions that the kernels do not make: from sparse coefficients, or infinite intercepts."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, softmax
from sklearn.utils import check_array

from fastlogreg.kernels import losses as links
from fastlogreg.kernels.jit import Array
from fastlogreg.sources.convert import as_floats

_CERTAIN = 1000.0  # log odds at which the lesser probability is exactly 0 in float64


def sparse_scores(X: Any, coef: Any) -> Array:
    """coef @ X.T for CSR coefficients, in memory that does not grow with the number of columns."""
    X = check_array(as_floats(X), accept_sparse="csr")
    used = np.union1d(coef.indices, [0])  # never empty
    narrow = _used_columns(coef, used)
    if sp.issparse(X):
        return (narrow @ _used_columns(X, used).T).toarray()
    return narrow @ X[:, used].T


def _used_columns(matrix: Any, used: Array) -> Any:
    """matrix[:, used], for which SciPy would allocate an index for every column."""
    places = np.searchsorted(used, matrix.indices).clip(max=used.size - 1)
    values = np.where(used[places] == matrix.indices, matrix.data, 0).astype(np.float64)
    return sp.csr_array((values, places, matrix.indptr), shape=(matrix.shape[0], used.size))


def finite_scores(scores: Array) -> Array:
    """Scores with each infinity, which scikit-learn's tools cannot take, made merely certain."""
    infinite = np.isinf(scores)
    finite = np.where(infinite, 0.0, scores)
    beyond = _CERTAIN + (np.abs(finite).max(axis=1, keepdims=True) if scores.ndim == 2 else 0.0)
    return np.where(infinite, np.sign(scores) * beyond, scores)


def apply_link(link: int, scores: Array) -> Array:
    """A link of kernels.losses on (scores, rows)."""
    if link == links.SCORE:
        return scores
    if link == links.SOFTMAX:
        return softmax(scores, axis=0)
    return expit(np.vstack([-scores, scores]) if link == links.BOTH else scores)
