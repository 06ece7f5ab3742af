"""Compiling the kernels ahead of time, for container images."""

from itertools import product
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from fastlogreg import functions
from fastlogreg.estimators.cv import LogisticRegressionCV
from fastlogreg.estimators.logistic import LogisticRegression
from fastlogreg.estimators.ordinal import OrdinalLogisticRegression
from fastlogreg.kernels import cache
from fastlogreg.kernels.parallel import launcher

_SHAPES = (60, 4), (12_000, 30), (450, 2_000)  # small, tall and wide: each has its own method


def warmup() -> Path | None:
    """Compile the kernels for every loss on float64 and float32, C, Fortran and sparse input.

    Returns the folder that holds them, or None if none can be written.
    """
    random = np.random.default_rng(0)
    layouts = np.ascontiguousarray, np.asfortranarray, sp.csr_array
    launcher()
    for layout, dtype in product(layouts, (np.float64, np.float32)):
        for shape in _SHAPES:
            X = layout((random.normal(size=shape) / shape[1] ** 0.5).astype(dtype))
            y = np.arange(shape[0]) % 3
            for labels, l1_ratio in product((y == 0, y), (0, 1)):
                LogisticRegression(l1_ratio=l1_ratio).fit(X, labels).predict_proba(X)
            OrdinalLogisticRegression(C=1).fit(X, y)
            if shape == _SHAPES[1]:
                LogisticRegressionCV(Cs=2, cv=2).fit(X, y == 0)
        LogisticRegression().fit(layout(np.eye(800, dtype=dtype)), np.arange(800) % 2)
        functions.train_ovr(X, y, 0.1, 1)
        uneven = layout(random.lognormal(sigma=3, size=(200_000, 4)).astype(dtype))
        LogisticRegression(l1_ratio=0).fit(uneven, np.arange(200_000) % 2)
    column = random.normal(size=(60, 1))
    for dtype, n_classes in product(("i1", "i2", "i4", "i8"), (2, 3)):  # a kernel for each width
        LogisticRegression().fit(column, (np.arange(60) % n_classes).astype(dtype))
    functions.sigmoid(column)
    return next((folder for folder in cache.folders() if any(folder.glob("*"))), None)
