"""Running the dual's coordinate ascent on rows in memory."""

import math
import random

import numpy as np

from fastlogreg.kernels import dual
from fastlogreg.kernels.jit import Array, aligned
from fastlogreg.losses import Loss
from fastlogreg.response import Response, total_weight
from fastlogreg.sources.base import DualAscent, Tally
from fastlogreg.sources.dense import RowMajor
from fastlogreg.sources.matrix import Matrix

# Neighbouring rows are read in runs, as each jump costs as much as a short row. Long runs would
# keep too much of one order, which slows the ascent.
_RUN_VALUES, _LONGEST_RUN = 270, 8


class RowAscent(DualAscent):
    """Sparse rows are read in place, and each thread has its own copy of the coefficients.

    Dense rows are copied, `centred` and read by one thread: what rows share slows the ascent, and
    so does sharing them among threads.
    """

    def __init__(
        self, matrix: Matrix, response: Response, threads: int, tally: Tally, loss: Loss, C: float,
        bias: float, centred: bool,
    ) -> None:  # fmt: skip
        (n_rows, width), n_scores = matrix.shape, loss.n_scores
        self._response, self._tally, self._loss, self._strengths = response, tally, loss, (C, bias)
        self._work, self._mean, n_blocks = matrix.work(n_scores), np.zeros(width), 1
        if matrix.sparse:
            n_blocks = matrix.n_summing_blocks(threads, self._work, width * n_scores)
        else:
            values = matrix.dense(np.arange(n_rows))
            if centred:
                self._mean = response.weights_of() @ values / total_weight(response.totals)
                values -= self._mean
            matrix = RowMajor(values)
        self._matrix, self._duals = matrix, np.zeros((n_rows, n_scores + 1))
        self._coefs = aligned((n_blocks, width, n_scores))
        self._states = np.zeros((n_blocks, dual.NOTES + 1, n_scores + 16))
        self._run = min(1 + _RUN_VALUES * n_rows // matrix.n_entries, _LONGEST_RUN)
        self._random = random.Random(0)

    def epoch(self, intercept: Array) -> tuple[float, Array]:
        loss, states, coefs, run = self._loss, self._states, self._coefs, self._run
        self._tally.passes += 1
        n_runs = -(-self._matrix.shape[0] // run)
        origin, stride = (self._random.randint(n_runs // 10, n_runs * 9 // 10) for _ in range(2))
        while math.gcd(stride, n_runs) != 1:
            stride += 1
        intercepts = states[:, dual.INTERCEPT, : loss.n_scores]
        intercepts[:], states[:, dual.NOTES, 0] = intercept, 0
        first_class = len(self._response.totals) - loss.n_scores
        for start, stop in self._matrix.slabs(self._work):
            dual.ascend(
                len(states), self._matrix.view, first_class, loss.couples_classes,
                *self._response[:3], *self._strengths, run, origin, stride, -(-start // run),
                -(-stop // run), self._duals, coefs, states,
            )  # fmt: skip
        for copy in coefs[1:]:
            coefs[0] += copy
        if len(coefs) > 1:
            coefs[:] = coefs[0] / len(coefs)
        return sum(states[:, dual.NOTES, 0].tolist()), intercepts.sum(axis=0) / len(states)

    def solution(self, intercept: Array) -> tuple[Array, Array]:
        return self._coefs[0], intercept - self._mean @ self._coefs[0]
