"""Peers that need an environment of their own, and so run as servers that time themselves.

A server is a script in `servers/`. With no arguments it prints its library's version. Otherwise it
takes a folder, X's two dimensions, the l1_ratio and a number of threads. The folder holds raw
arrays: X by columns as `values` (with `indices` and `indptr` if it is sparse), `y`, and the falling
`lambdas`. The server loads them, warms up, and prints "ready". Then for each tolerance that it
reads, it fits the path, and prints the seconds taken and the number of penalties fitted. The file
`answer` then has three rows: each nonzero's penalty, its column (the last is the intercept), and
its value.
"""

import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastlogreg.benchmark.adapters import Settings
from fastlogreg.benchmark.problem import Problem, Solution


class Server(NamedTuple):
    """A script, and the environment variable that names the interpreter to run it with."""

    script: str
    variable: str

    @property
    def available(self) -> bool:
        return bool(os.environ.get(self.variable))

    def _command(self) -> list[str]:
        return [os.environ[self.variable], str(Path(__file__).with_name("servers") / self.script)]

    def version(self) -> str:
        done = subprocess.run(self._command(), capture_output=True, text=True, check=False)
        if done.returncode:
            raise ValueError(f"{self.variable} cannot run {self.script}: {done.stderr.strip()}")
        return done.stdout.strip()

    def store(self, problem: Problem) -> tempfile.TemporaryDirectory[str]:
        """The problem, in a folder that lasts as long as the result does."""
        X, folder = problem.X, tempfile.TemporaryDirectory()
        # Both libraries penalise the mean loss.
        arrays = {"y": problem.y.astype(np.float64), "lambdas": 1 / (len(problem.y) * problem.grid)}
        if problem.is_sparse:
            X = sparse.csc_matrix(X, dtype=np.float64)
            arrays["values"] = X.data
            arrays |= {name: getattr(X, name).astype(np.int32) for name in ("indices", "indptr")}
        else:
            arrays["values"] = np.ascontiguousarray(X.T, np.float64)
        for name, array in arrays.items():
            array.tofile(Path(folder.name, name))
        return folder

    def start(
        self, problem: Problem, folder: str, threads: int
    ) -> Callable[[Settings], tuple[float, Solution]]:
        """Start on a stored problem. The result fits it, and gives the seconds and the answer."""
        arguments = map(str, [folder, *problem.X.shape, problem.l1_ratio, threads])
        log = Path(folder, "log")
        with log.open("w") as errors:
            process = subprocess.Popen(
                [*self._command(), *arguments],
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True,
            )  # fmt: skip

        def reply() -> list[str]:
            assert process.stdout is not None
            if not (line := process.stdout.readline()):
                raise RuntimeError(f"{self.script} ended: {log.read_text().strip()[-300:]}")
            return line.split()

        def fit(run: Settings) -> tuple[float, Solution]:
            print(run.tol, file=process.stdin, flush=True)
            seconds, n_fitted = reply()
            at, column, value = np.fromfile(Path(folder, "answer")).reshape(3, -1)
            path = np.zeros((problem.grid.size, problem.X.shape[1] + 1))
            path[at.astype(int), column.astype(int)] = value
            path[int(n_fitted) :] = np.nan  # a path that ends early is not accurate
            return float(seconds), Solution(path[:, :-1], path[:, -1])

        reply()
        return fit


ADELIE = Server("adelie_path.py", "FASTLOGREG_ADELIE_PYTHON")
GLMNET = Server("glmnet_path.R", "FASTLOGREG_RSCRIPT")
