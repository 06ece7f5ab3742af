"""Running the `prange`-over-classes kernel on rows in memory."""

import numpy as np

from fastlogreg.kernels import passes
from fastlogreg.kernels.jit import Array
from fastlogreg.sources.base import Rows
from fastlogreg.sources.memory import MemorySource

_CALL_WORK = 500_000_000  # multiply-adds a call: Ctrl-C is only seen between calls


class ClassTrainer:
    """One-vs-rest gradient descent from zero, a bounded number of steps at a time.

    `rate` multiplies the gradient of the summed objective.
    """

    def __init__(
        self, source: Rows, n_classes: int, rate: float, ridge: Array, fit_intercept: bool
    ) -> None:
        assert isinstance(source, MemorySource)
        # A group of classes a thread; more, taken in turns, if one step would be a long call.
        n_groups = min(n_classes, max(source.threads, source.matrix.work(n_classes) // _CALL_WORK))
        self._bounds = np.arange(n_groups + 1) * n_classes // n_groups
        self._source, self._largest = source, -(-n_classes // n_groups)
        self._settings = float(rate), ridge, bool(fit_intercept), source.sparse
        # The 16 keep the groups out of each other's cache lines.
        self._state = np.zeros((n_groups, 2, self._largest * (ridge.size + 1) + 16))

    def advance(self, n_steps: int) -> Array:
        """Take up to `n_steps`. Each row of the result is F and the squared gradient before one."""
        source, n_groups = self._source, len(self._state)
        n_steps = max(1, min(n_steps, _CALL_WORK // (source.matrix.work(self._largest) + 2000)))
        labels, weights = source.response[:2]
        record = np.zeros((n_groups, n_steps, 2))
        for first in range(0, n_groups, source.threads):
            n_blocks = min(source.threads, n_groups - first)
            passes.descend(
                n_blocks, source.matrix.view, labels, weights, self._bounds[first:],
                *self._settings, self._state[first:],
                source.matrix.scratch(n_blocks, self._largest), record[first:],
            )  # fmt: skip
        source.tally.passes += n_steps
        if not np.isfinite(record).all():
            source.explain_nonfinite()
        return record.sum(axis=0)

    def weights(self) -> tuple[Array, Array]:
        """The (features, classes) coefficients, and the intercepts."""
        width, order = self._source.n_features, "C" if self._source.sparse else "F"
        groups = list(zip(self._state[:, 0], np.diff(self._bounds), strict=True))
        coef = [values[: n * width].reshape(width, n, order=order) for values, n in groups]
        return np.hstack(coef), np.hstack([values[n * width :][:n] for values, n in groups])
