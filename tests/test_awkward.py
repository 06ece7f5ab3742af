"""A slice of the awkward problems. `python tests/awkward.py 0 5000` runs them all."""

import pytest
from awkward import judge

from fastlogreg.solvers import small


@pytest.mark.parametrize("seed", [*range(60), 20760, 104118, 300520])
def test_the_promise_is_kept_or_separation_is_reported(seed, monkeypatch):
    if seed % 2:  # so that small problems also try the solver of large ones
        monkeypatch.setattr(small, "_MOST_WORK", 0)
    outcome, story = judge(seed)
    assert outcome in ("right", "separated"), story


@pytest.mark.parametrize("seed", [4884, 33142, 100043, 200279])
def test_what_rounding_hides_is_not_passed_over_in_silence(seed):
    outcome, story = judge(seed)
    assert outcome in ("right", "warned"), story
