"""What a fit learns about its columns, and the sample of rows from which it starts."""

from functools import cached_property
from itertools import count

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.sources.base import Leverage, Moments, Rows, Source

_SAMPLE_SHARE = 16  # one row in this many: the whole sample fit then costs under a pass
_ROWS_A_PARAMETER = 12  # with under half as many, a start is no better than the intercepts alone
_SAMPLE_VALUES = 3_000_000  # to reach that, it may grow to this size, or a quarter of the rows
_WORTH_SAMPLING = 400_000  # values times classes: with fewer, Python takes longer than a pass
_AMPLE_ROWS = 100  # a parameter: from here on, each step is as `_even_rows` has it
_LARGE = 8_000_000  # values: with fewer, a further step costs more in Python than a sample does
_SAFETY = 2.5  # times that model's gap, which is then seldom too low
_QUICK = 1_000_000  # sparse values are quicker read than sampled, and are seldom even
_LOW_COHERENCE = 0.03  # no row of such a sample holds more than this of a column's sum of squares


class Survey:
    """Lazy facts about a source. Data of low coherence is surveyed from a plain sample alone.

    Coherence is high if a few rows dominate a column: rare categories, outliers, heavy tails. Then
    all rows are read, so that samples and thinned Hessians can favour rows by their leverage.
    """

    def __init__(self, source: Source, centre: Array, n_params: int) -> None:
        self._source, self._centre = source, centre
        n_rows, per_row = source.n_rows, max(source.n_entries / source.n_rows, 1)
        wanted = max(n_rows // _SAMPLE_SHARE, _ROWS_A_PARAMETER * n_params)
        room = max(n_rows // _SAMPLE_SHARE, min(n_rows // 4, _SAMPLE_VALUES / per_row))
        work = source.n_entries * (1 + 2 * source.sparse) * len(source.totals)
        self.sample_rows = (
            int(min(wanted, room)) if work >= _WORTH_SAMPLING and wanted <= 2.5 * room else 0
        )

        self._n_params = n_params

    def _even_rows(self) -> int:
        """How many rows to sample if coherence is low: the fewest that need no further pass.

        The optimum of m of n rows is about p n / (2 m) above the minimum, for p parameters. Each
        step on its Hessian leaves a share p / m of that, and its proof is n / m times too loose.
        """
        n_rows, n_params = self._source.n_rows, self._n_params
        if self.sample_rows < _AMPLE_ROWS * n_params or self._source.n_entries < _LARGE:
            return self.sample_rows
        excess = _SAFETY * n_params * float(n_rows) ** 2 / min(0.005, 5e-7 * n_rows)
        sizes = ((excess * float(n_params) ** steps) ** (1 / (steps + 2)) for steps in count(1))
        return max(int(next(m for m in sizes if m <= self.sample_rows)), _AMPLE_ROWS * n_params)

    @staticmethod
    def _has_low_coherence(moments: Moments, n_rows: int) -> bool:
        limit = _LOW_COHERENCE * n_rows / moments.weight * moments.squares
        return bool((moments.max_abs**2 < limit).all())

    @cached_property
    def _findings(self) -> tuple[Moments, bool, Rows | None]:
        quick = self._source.sparse and self._source.n_entries < _QUICK
        if self.sample_rows and not quick:
            sample = self._source.sample(self._even_rows())
            try:
                moments = sample.moments(self._centre)
            except ValueError:  # a NaN: find its place among all the rows
                self._source.explain_nonfinite()
                raise
            if self._has_low_coherence(moments, sample.n_rows):
                return moments, True, sample
        moments = self._source.moments(self._centre)
        even = self._has_low_coherence(moments, self.sample_rows or self._source.n_rows)
        return moments, even and (quick or not self.sample_rows), None

    @cached_property
    def moments(self) -> Moments:
        return self._findings[0]

    @cached_property
    def leverage(self) -> Leverage | None:
        """How to weigh rows in a sample; None if all are alike."""
        moments, even, _ = self._findings
        if even:
            return None
        varied = moments.squares > 1e-280 * moments.weight
        base = 1 / (1 + varied.sum())
        return Leverage(
            self._centre, varied * base * moments.weight / (moments.squares + ~varied), base
        )

    @cached_property
    def sample(self) -> Rows | None:
        """Rows enough for a start and a Hessian; None if the data is too small to gain by it."""
        if not self.sample_rows:
            return None
        sample = self._findings[2] or self._source.sample(self.sample_rows, self.leverage)
        return sample if np.all(sample.totals > 0) else None
