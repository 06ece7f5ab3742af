"""What a fit learns about its columns, and the sample of rows from which it starts."""

from functools import cached_property

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.sources.base import Moments, Rarity, Source
from fastlogreg.sources.memory import MemorySource

_SAMPLE_SHARE = 16  # one row in this many: the whole sample fit then costs under a pass
_ROWS_A_PARAMETER = 12  # with under half as many, a start is no better than the intercepts alone
_SAMPLE_VALUES = (
    3_000_000  # to reach that, a sample may grow to this size, or a quarter of the rows
)
_WORTH_SAMPLING = 400_000  # in smaller data a pass costs less than Python's share of an iteration
_TAME_SHARE = 0.03  # no row of a tame sample holds more than this of a column's sum of squares


class Survey:
    """Lazy facts about a source. Tame data is surveyed from a plain sample alone.

    Data is not tame if a few rows dominate a column: rare categories, outliers, heavy tails. Then
    all rows are read, so that samples and thinned curvature can favour such rows.
    """

    def __init__(self, source: Source, centre: Array, n_params: int) -> None:
        self._source, self._centre = source, centre
        n_rows, per_row = source.n_rows, max(source.n_entries / source.n_rows, 1)
        wanted = max(n_rows // _SAMPLE_SHARE, _ROWS_A_PARAMETER * n_params)
        room = max(n_rows // _SAMPLE_SHARE, min(n_rows // 4, _SAMPLE_VALUES / per_row))
        large = source.n_entries * source.totals.size >= 2 * _WORTH_SAMPLING
        self._sample_rows = int(min(wanted, room)) if large and wanted <= 2.5 * room else 0

    @staticmethod
    def _tame(moments: Moments, n_rows: int) -> bool:
        limit = _TAME_SHARE * n_rows / moments.weight * moments.squares
        return bool((moments.reach**2 < limit).all())

    @cached_property
    def _findings(self) -> tuple[Moments, bool, MemorySource | None]:
        if self._sample_rows:
            sample = self._source.sample(self._sample_rows)
            try:
                moments = sample.moments(self._centre)
            except ValueError:  # a NaN: find its place among all the rows
                self._source.explain_nonfinite()
                raise
            if self._tame(moments, sample.n_rows):
                return moments, True, sample
        moments = self._source.moments(self._centre)
        return moments, not self._sample_rows and self._tame(moments, self._source.n_rows), None

    @property
    def moments(self) -> Moments:
        return self._findings[0]

    @cached_property
    def rarity(self) -> Rarity | None:
        """How to weigh rows in a sample; None if all are alike."""
        moments, tame, _ = self._findings
        if tame:
            return None
        varied = moments.squares > 1e-280 * moments.weight
        base = 1 / (1 + varied.sum())
        return Rarity(
            self._centre, varied * base * moments.weight / (moments.squares + ~varied), base
        )

    @cached_property
    def sample(self) -> MemorySource | None:
        """Rows enough for a start and a Hessian; None if the data is too small to gain by it."""
        if not self._sample_rows:
            return None
        sample = self._findings[2] or self._source.sample(self._sample_rows, self.rarity)
        return sample if np.all(sample.totals > 0) else None
