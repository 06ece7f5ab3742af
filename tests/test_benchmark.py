"""The race is fair and reports what it saw. Nothing here depends on how long anything takes."""

import json
import os
import time
import warnings
from dataclasses import replace

import joblib
import numpy as np
import pytest
from click.testing import CliRunner
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

from fastlogreg.benchmark import files, ladder, peers, worker
from fastlogreg.benchmark.cases import CASES
from fastlogreg.benchmark.problem import TARGET_GAP, Problem, solution_of
from fastlogreg.benchmark.race import Result
from fastlogreg.benchmark.synthetic import Synthetic
from fastlogreg.benchmark.worker import Outcome
from fastlogreg.cli import main

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="peers run in forked processes")


def bench(arguments):
    return CliRunner().invoke(main, f"bench {arguments}")


@pytest.fixture
def contest(tmp_path):
    """`worker.contest` in this process, where forking is safe as the peers run on one thread."""

    def run(name, problem, model, limit):
        best = solution_of(model)
        joblib.dump((problem, best), path := tmp_path / "problem")
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            return worker.contest(name, path, problem.objective(best), limit, limit)

    return run


def exact(problem):
    model = LogisticRegression(C=problem.C, solver="newton-cholesky", tol=1e-12)
    return model.fit(problem.X, problem.y, problem.sample_weight)


def test_synthetic_columns_are_seeded_correlated_and_in_the_units_asked_for():
    recipe = Synthetic(4000, 30, classes=3)
    X, y = recipe()
    np.testing.assert_array_equal(X, recipe()[0])
    np.testing.assert_allclose(X.std(axis=0), 1, atol=0.06)
    assert np.diag(np.corrcoef(X.T), 1).mean() > 0.3
    assert set(y) == {0, 1, 2}
    spread = replace(recipe, raw=True)()[0].std(axis=0)
    assert spread.max() > 1000 * spread.min()
    text = Synthetic(100, 5000, text=True)()[0]
    np.testing.assert_allclose(text.multiply(text).sum(axis=1), 1)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_objective_is_scikit_learns(classes):
    weights = np.linspace(0.5, 2, 200)
    problem = Problem(*Synthetic(200, 4, classes)(), C=0.3, sample_weight=weights)
    model = exact(problem)
    p = model.predict_proba(problem.X)
    expected = log_loss(problem.y, p, normalize=False, sample_weight=weights)
    expected += np.sum(model.coef_**2) / 0.6
    np.testing.assert_allclose(problem.objective(solution_of(model)), [expected])


def test_a_path_is_judged_by_its_worst_fit_and_cross_validation_at_its_own_C():
    problem, values = Problem(*Synthetic(50, 2)()), np.array([2.5, 2.0, np.nan])
    assert replace(problem, task="path").gap(values, np.full(3, 2.0)) == (np.inf, 2)
    assert replace(problem, task="cv").gap(values, np.full(3, 2.0)) == (0, 1)


@pytest.mark.parametrize("power", [1, 2, 4])
@pytest.mark.parametrize("loosest", [100, 3, 1e-2, 3e-3, 1e-5, 3e-9])
def test_the_ladder_ends_on_the_loosest_passing_tolerance(loosest, power):
    tried = []

    def attempt(tol):
        tried.append(tol)
        return ladder.Run(1.0, 0.9 * TARGET_GAP * (tol / loosest) ** power)

    assert ladder.climb(attempt, to_beat=2.0) == (loosest, False)
    assert len(tried) <= 9


def test_the_ladder_looks_back_after_a_cut_off_and_tells_slow_from_inaccurate():
    def sudden(tol):
        return None if tol < 1e-3 else ladder.Run(1.0, 1e-2 if tol > 3e-3 else 1e-9)

    assert ladder.climb(sudden, 2.0)[0] == 3e-3
    assert ladder.climb(lambda tol: None, 2.0) == (None, True)
    assert ladder.climb(lambda tol: ladder.Run(3.0, 1e-3), 2.0) == (None, True)
    assert ladder.climb(lambda tol: ladder.Run(1.0, 1e-3), 2.0) == (None, False)


@needs_fork
@pytest.mark.parametrize("fault", ["hang", "crash"])
def test_a_peer_that_hangs_is_stopped_and_one_that_crashes_is_reported(fault, contest, monkeypatch):
    def fit(problem, X, run):
        if len(X) == 50:
            time.sleep(600) if fault == "hang" else os._exit(3)

    monkeypatch.setitem(peers.PEERS, "mock", peers.Peer("mock", "", "os", fit))
    problem = Problem(*Synthetic(50, 2)())
    if fault == "hang":
        assert contest("mock", problem, exact(problem), 0.01).slower_than == 0.01
    else:
        with pytest.raises(RuntimeError, match="exit code 3"):
            contest("mock", problem, exact(problem), 60)


@needs_fork
@pytest.mark.parametrize("solver", ["lbfgs", "liblinear"])
def test_a_poor_estimate_or_a_penalised_intercept_keeps_no_peer_short(solver, contest):
    problem = Problem(*Synthetic(300, 4)(), C=0.05)
    estimate = exact(replace(problem, C=1.0 if solver == "lbfgs" else 0.05))
    outcome = contest(f"scikit-learn {solver}", problem, estimate, 60)
    optimum = problem.objective(solution_of(exact(problem)))
    assert outcome.seconds is not None
    assert problem.gap(outcome.values, optimum)[0] <= 1.5 * TARGET_GAP


def test_ratios_count_only_accurate_peers():
    outcomes = [
        Outcome("fastlogreg", "fastlogreg", 1.0, gap=0),
        Outcome("sloppy", "other", 2.0, gap=1e-3),
        Outcome("sound", "other", 5.0, gap=1e-7),
        Outcome("slow", "scikit-learn", slower_than=30.0),
    ]
    assert Result("", "", {}, outcomes).ratios() == {
        "fastest": {"peer": "sound", "ratio": 5.0, "at_least": False},
        "scikit-learn": {"peer": "slow", "ratio": 30.0, "at_least": True},
    }


def test_peers_only_get_objectives_that_they_have():
    problem = Problem(*Synthetic(50, 2, 3)(), l1_ratio=0.5)
    assert [peer.solver for peer in peers.line_up(problem, ["scikit-learn"])] == ["saga"]
    assert peers.line_up(replace(problem, offset=np.zeros(50))) == []


@pytest.mark.parametrize("name", CASES)
def test_every_case_makes_a_problem_of_the_shape_asked_for(name):
    problem = CASES[name].varied({"rows": 400, "features": 7}, {}).problem()
    assert problem.X.shape == ((178, 13) if "wine" in name else (400, 7))
    assert np.bincount(problem.y).all()


def test_each_kind_of_file_gives_the_same_data(tmp_path):
    X, y = np.array([[1.5, 0], [0, 200], [3.5, 4], [2.5, 7]] * 3), np.array([1, 2, 3, 2] * 3)
    csr = sparse.csr_matrix(X)
    np.savez(tmp_path / "a.npz", X=X, y=y)
    parts = {part: getattr(csr, part) for part in [*files.CSR_PARTS, "shape"]}
    np.savez(tmp_path / "b.npz", y=y, **parts)
    dump_svmlight_file(X, y, str(tmp_path / "c.svm"), zero_based=False)
    np.savetxt(tmp_path / "d.csv", np.c_[X, y], "%g", ",", header="a,b,y", comments="")
    for path in tmp_path.iterdir():
        found, labels = files.load(str(path), positive="2")
        np.testing.assert_array_equal(sparse.csr_matrix(found).toarray(), X)
        np.testing.assert_array_equal(labels, y == 2)


@needs_fork
def test_the_command_races_peers_to_the_optimum():
    arguments = "--preset medium --rows 300 --features 4 -C 0.05 --json --peer newton-cholesky"
    run = bench(f"{arguments} --peer 'learn liblinear-dual'")
    assert run.exit_code == 0, run.output
    (case,) = json.loads(run.stdout)["cases"]
    ours, newton, dual = case["outcomes"]
    assert max(ours["gap"], newton["gap"]) <= TARGET_GAP
    assert dual["slower_than"] or dual["gap"] <= TARGET_GAP
    assert ours["passes"] > 0
    assert set(case["ratios"]) == {"fastest", "scikit-learn"}


def test_the_command_prints_tables():
    run = bench("--preset cost --preset pass --rows 100")
    assert run.exit_code == 0, run.output
    assert all(words in run.stdout for words in ["reference", "GB/s", "against the fastest"])
    listing = bench("--list").stdout
    assert all(name in listing for name in [*CASES, *peers.PEERS])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--preset nosuch", "--list"),
        ("--preset wine --peer nosuch", "choose from"),
        ("--tfidf", "--data FILE"),
        ("--data bad.npz --rows 100", "built-in data"),
        ("--data bad.npz", "numpy.savez"),
        ("--preset softmax --rows 20", "at least 100"),
    ],
)
def test_a_mistake_gets_a_message(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.npz").write_text("not an archive")
    run = bench(arguments)
    assert run.exit_code != 0
    assert message in run.stderr
