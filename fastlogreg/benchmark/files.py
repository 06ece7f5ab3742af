"""The user's own data, as a matrix in its own units and labels."""

import zipfile
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import StandardScaler, normalize

CSR_PARTS = ("data", "indices", "indptr")


def load(
    path: str,
    target: str | None = None,
    positive: str | None = None,
    tfidf: bool = False,
    standardise: bool = False,
    svd: int | None = None,
    float32: bool = False,
) -> tuple[Any, Any]:
    """X in C order or CSR, and y; with `positive`, those classes against the rest.

    `svd` reduces X to that many components, in rows of unit length: latent semantic analysis.
    """
    dtype = np.float32 if float32 else np.float64
    X, y = _arrays(path) if path.lower().endswith(".npz") else _table(path, target)
    if positive is not None:
        labels, codes = np.unique(y, return_inverse=True)
        names = [str(label).removesuffix(".0") for label in labels]
        wanted = [positive] if positive in names else positive.split(",")
        if not set(wanted) <= set(names):
            raise ValueError(f"--positive {positive} is not among {', '.join(names[:30])}.")
        y = np.isin(names, wanted)[codes]
    if len(np.unique(y)) < 2:
        raise ValueError(f"{path} holds fewer than two classes, so there is nothing to fit.")
    if tfidf:
        X = TfidfTransformer().fit_transform(X)
    if svd:
        X = normalize(TruncatedSVD(svd, n_iter=2, random_state=0).fit_transform(X.astype(dtype)))
    if standardise:
        X = StandardScaler(with_mean=not sparse.issparse(X)).fit_transform(X)
    if sparse.issparse(X):
        # Built from its parts, it gets the 32-bit indices that several peers insist on.
        X = sparse.csr_matrix((X.data, X.indices, X.indptr), X.shape, dtype)
        X.sum_duplicates()
        return X, y
    return np.ascontiguousarray(X, dtype=dtype), y


def _arrays(path: str) -> tuple[Any, Any]:
    try:
        with np.load(path) as file:
            if "X" in file:
                X = file["X"].astype(np.float64)
            else:
                X = sparse.csr_matrix(tuple(file[part] for part in CSR_PARTS), tuple(file["shape"]))
                X.check_format()
            y = file["y"]
    except (KeyError, TypeError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"Cannot read {path} ({error}). Save it with numpy.savez, holding y and either X or "
            "a CSR matrix's data, indices, indptr and shape."
        ) from error
    if X.ndim != 2 or y.shape != X.shape[:1]:
        raise ValueError(f"In {path}, X is {X.shape} and y is {y.shape}; save one label a row.")
    return X, y


def _table(path: str, target: str | None) -> tuple[Any, Any]:
    from fastlogreg.workflow.dataset import read_training
    from fastlogreg.workflow.options import Reading, Roles

    _, classes, data = read_training(path, Reading(), Roles(target=target))
    y = np.array(classes)[data.y]
    if data.matrix is not None:
        used, indices = np.unique(data.matrix.indices, return_inverse=True)
        parts = data.matrix.data, indices, data.matrix.indptr
        return sparse.csr_matrix(parts, (len(y), len(used))), y
    if data.features.empty:
        raise ValueError(f"{path} has no column to predict from; name the labels with --target.")
    table = pd.get_dummies(data.features, dtype=np.float64)
    return table.fillna(table.mean()).to_numpy(), y
