"""A slice of the awkward problems. `python tests/awkward.py 0 3000` runs more."""

import pytest
from awkward import generate, judge
from solving import assert_proved, solve

pytestmark = pytest.mark.slow

ONCE_FAILED = [52, 100, 165, 296, 377, 471, 477, 668, 708, 104118, 801040, 801490]


@pytest.mark.parametrize("seed", [*range(40), *ONCE_FAILED])
def test_the_promise_is_kept_or_separation_is_reported(seed):
    outcome, story = judge(seed)
    assert outcome in ("right", "separated"), story


@pytest.mark.parametrize("seed", range(40, 60))
def test_small_ones_by_the_solver_of_large_ones(seed):
    problem = generate(seed)[2]
    problem.C, problem.factors[:] = min(problem.C, 1e4), 1.0
    result, value = solve(problem, method="Newton", polish=False)
    assert_proved(problem, value, result.gap)


@pytest.mark.parametrize("seed", [78, 209, 4884, 33142, 100043, 200279, 801956])
def test_what_rounding_hides_is_not_passed_over_in_silence(seed):
    outcome, story = judge(seed)
    assert outcome in ("right", "warned"), story
