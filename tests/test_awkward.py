"""A slice of the awkward problems. `python tests/awkward.py 0 5000` runs them all."""

import pytest
from awkward import judge


@pytest.mark.parametrize("seed", range(60))
def test_the_promise_is_kept_or_separation_is_reported(seed):
    outcome, story = judge(seed)
    assert outcome in ("right", "separated"), story
