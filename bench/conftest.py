"""Feeds the table of cases to pytest-benchmark."""

import pytest

from fastlogreg.benchmark.synthetic import Synthetic


def pytest_addoption(parser):
    parser.addoption("--scale", type=float, default=1.0, help="multiplies the synthetic rows")


@pytest.fixture(scope="session")
def prepared(request):
    """The problem and the calls of a case. The latest is kept, as making it is slow."""
    scale, latest = request.config.getoption("--scale"), {}

    def prepare(case):
        if latest.get("case") is not case:
            latest.clear()
            rows = round(case.data.rows * scale) if isinstance(case.data, Synthetic) else None
            problem = case.varied({"rows": rows}, {}).problem()
            latest.update(case=case, problem=problem, entries=case.entries(problem))
        return latest["problem"], latest["entries"]

    return prepare
