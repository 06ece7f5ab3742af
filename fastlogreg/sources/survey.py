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
_WORTH_SAMPLING = 400_000  # values times classes: with fewer, Python takes longer than a pass
_LARGE = 8_000_000  # values: a pass is then worth making in several calls
_AMPLE, _PLENTY = 100, 250  # rows a parameter: the least that serve such a pass, and enough for it
_QUICK = 1_000_000  # sparse values are quicker read than sampled, and are seldom tame
_TAME_SHARE = 0.03  # no row of a tame sample holds more than this of a column's sum of squares


class Survey:
    """Lazy facts about a source. Tame data is surveyed from a plain sample alone.

    Data is not tame if a few rows dominate a column: rare categories, outliers, heavy tails. Then
    all rows are read, so that samples and thinned curvature can favour such rows.
    """

    def __init__(self, source: Source, centre: Array, n_params: int, plain: bool) -> None:
        """A `plain` fit is binary and has no L1 penalty."""
        self._source, self._centre = source, centre
        n_rows, per_row = source.n_rows, max(source.n_entries / source.n_rows, 1)
        wanted = max(n_rows // _SAMPLE_SHARE, _ROWS_A_PARAMETER * n_params)
        room = max(n_rows // _SAMPLE_SHARE, min(n_rows // 4, _SAMPLE_VALUES / per_row))
        work = source.n_entries * (1 + 2 * source.sparse) * source.totals.size
        self.sample_rows = (
            int(min(wanted, room)) if work >= _WORTH_SAMPLING and wanted <= 2.5 * room else 0
        )

        # Such a fit reads its first passes in parts, and then needs as few as half of the rows.
        self.ample = (
            plain
            and source.n_entries >= _LARGE
            and self.sample_rows >= _AMPLE * n_params
            and isinstance(source, MemorySource)
        )
        self._tame_rows = self.sample_rows
        if self.ample:
            self._tame_rows = min(max(self.sample_rows // 2, _PLENTY * n_params), self.sample_rows)

    @staticmethod
    def _tame(moments: Moments, n_rows: int) -> bool:
        limit = _TAME_SHARE * n_rows / moments.weight * moments.squares
        return bool((moments.reach**2 < limit).all())

    @cached_property
    def _findings(self) -> tuple[Moments, bool, MemorySource | None]:
        quick = self._source.sparse and self._source.n_entries < _QUICK
        if self.sample_rows and not quick:
            sample = self._source.sample(self._tame_rows)
            try:
                moments = sample.moments(self._centre)
            except ValueError:  # a NaN: find its place among all the rows
                self._source.explain_nonfinite()
                raise
            if self._tame(moments, sample.n_rows):
                return moments, True, sample
        moments = self._source.moments(self._centre)
        tame = self._tame(moments, self.sample_rows or self._source.n_rows)
        return moments, tame and (quick or not self.sample_rows), None

    @cached_property
    def moments(self) -> Moments:
        return self._findings[0]

    def read_all(self) -> None:
        """Take the moments from all the rows, as a sample may have missed an outlier."""
        if self._findings[2] is not None and self.moments is self._findings[0]:
            self.moments = self._source.moments(self._centre)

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
        if not self.sample_rows:
            return None
        sample = self._findings[2] or self._source.sample(self.sample_rows, self.rarity)
        return sample if np.all(sample.totals > 0) else None
