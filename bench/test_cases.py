"""A benchmark for each call of each case: the kernels, their reference twins and whole fits."""

import numpy as np
import pytest

from fastlogreg.benchmark.cases import CASES, FUNCTIONS
from fastlogreg.benchmark.entries import FORMS, SOLVERS, tight_solution
from fastlogreg.benchmark.problem import TARGET_GAP, solution_of

FITS = [name for name, case in CASES.items() if case.has_peers]


@pytest.fixture
def measure(benchmark, prepared):
    """Time one call of a case, once it is compiled; return its result, the problem, all calls."""

    def run(name, entry_name):
        problem, entries = prepared(CASES[name])
        (entry,) = (entry for entry in entries if entry.name == entry_name)
        entry.run()
        benchmark.group = name
        return benchmark(entry.run), problem, entries

    return run


def excess(model, problem):
    optimum = problem.objective(tight_solution(problem))
    return problem.gap(problem.objective(solution_of(model)), optimum)[0]


@pytest.mark.parametrize("by", ["fastlogreg", "reference"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(measure, name, by):
    result, _, entries = measure(name, by)
    twin = next(entry for entry in entries if entry.name != by)
    np.testing.assert_allclose(result, twin.run(), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("name", FITS)
def test_fit(measure, name):
    model, problem, _ = measure(name, "fastlogreg")
    assert excess(model, problem) <= TARGET_GAP


@pytest.mark.parametrize("solver", SOLVERS)
def test_solver(measure, solver):
    model, problem, _ = measure("solvers", solver)
    assert excess(model, problem) <= (1e-3 if solver == "sgd" else TARGET_GAP)


@pytest.mark.parametrize("form", FORMS)
def test_layout(measure, form):
    model, problem, _ = measure("layouts", form)
    assert excess(model, problem) <= TARGET_GAP


@pytest.mark.parametrize("name", ["predict-one", "predict-many"])
def test_predict_proba(measure, name):
    probabilities, _, entries = measure(name, "fastlogreg")
    np.testing.assert_allclose(probabilities, entries[1].run(), atol=0.02)


def test_pass(measure):
    (value, *_), problem, _ = measure("pass", "one pass")
    assert 0 < value < len(problem.y) * 2
