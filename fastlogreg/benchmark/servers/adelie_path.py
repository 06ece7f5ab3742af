"""Fits paths with adelie, in its own environment. `benchmark.external` describes the protocol."""

import sys
import time
from pathlib import Path

import adelie
import numpy as np
from scipy import sparse


def serve(folder: Path, n_rows: int, n_columns: int, l1_ratio: float, threads: int) -> None:
    values, y, lambdas = (np.fromfile(folder / name) for name in ("values", "y", "lambdas"))
    if (folder / "indptr").exists():
        indices, indptr = (np.fromfile(folder / name, np.int32) for name in ("indices", "indptr"))
        stored = sparse.csc_matrix((values, indices, indptr), (n_rows, n_columns))
        X = adelie.matrix.sparse(stored, method="naive", n_threads=threads)
    else:
        X = adelie.matrix.dense(values.reshape(n_columns, n_rows).T, n_threads=threads)

    def fit(tol: float, lambdas: np.ndarray) -> "adelie.state.base":
        # The outer loop converges quadratically. Held to `tol`, it takes up to a third longer.
        return adelie.grpnet(
            X, adelie.glm.binomial(y), alpha=l1_ratio, lmda_path=lambdas, tol=tol,
            irls_tol=min(1e5 * tol, 1e-3), max_iters=10**9, early_exit=False, n_threads=threads,
            progress_bar=False,
        )  # fmt: skip

    fit(1e-3, lambdas[:2])
    print("ready", flush=True)
    for line in sys.stdin:
        start = time.perf_counter()
        state = fit(float(line), lambdas)
        seconds = time.perf_counter() - start
        found = sparse.hstack([state.betas, state.intercepts[:, None]]).tocoo()
        np.array([found.row, found.col, found.data], np.float64).tofile(folder / "answer")
        print(seconds, len(state.intercepts), flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        print(adelie.__version__)
    else:
        folder, n_rows, n_columns, l1_ratio, threads = sys.argv[1:]
        serve(Path(folder), int(n_rows), int(n_columns), float(l1_ratio), int(threads))
