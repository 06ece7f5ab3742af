"""The race is fair and reports what it saw. Nothing here depends on how long anything takes."""

import json
import os
import sys
import time
import warnings
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import joblib
import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

from fastlogreg.benchmark import external, files, ladder, peers, worker
from fastlogreg.benchmark.cases import CASES
from fastlogreg.benchmark.entries import solve
from fastlogreg.benchmark.problem import TARGET_GAP, Problem, Solution, solution_of
from fastlogreg.benchmark.race import Result
from fastlogreg.benchmark.synthetic import Embeddings, OneHot, Synthetic
from fastlogreg.benchmark.worker import Outcome
from fastlogreg.cli import main

pytestmark = pytest.mark.slow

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


def test_embeddings_have_classes_and_a_decaying_spectrum():
    X, y = Embeddings(2000, 64, 10)()
    assert X.dtype == np.float32
    np.testing.assert_allclose(np.linalg.norm(X, axis=1), 1, rtol=1e-5)
    np.testing.assert_array_equal(np.bincount(y), 200)
    variances = np.linalg.eigvalsh(np.cov(X.T))
    assert variances[-1] > 30 * variances[0]
    assert 0.4 < LogisticRegression().fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) < 0.97


def test_a_one_hot_table_has_rare_levels_beside_raw_numbers():
    X = OneHot(3000, 300)()[0]
    numbers, levels = X[:, :8].toarray(), X[:, 8:].toarray()
    assert numbers.std(axis=0).max() > 1000 * numbers.std(axis=0).min()
    assert set(levels.ravel()) == {0, 1}
    assert np.ptp(levels.sum(axis=1)) == 0
    assert levels.sum(axis=0).max() > 50 * np.median(levels.sum(axis=0))


def test_a_lasso_path_starts_where_a_coefficient_leaves_zero():
    problem = CASES["path-wide"].varied({"rows": 60, "features": 80}, {}).problem()
    np.testing.assert_allclose(problem.grid / problem.grid[0], np.logspace(0, 2, 100))
    for share, moves in [(0.99, False), (1.01, True)]:
        model = LogisticRegression(C=share * problem.grid[0], l1_ratio=1, solver="liblinear")
        model.set_params(intercept_scaling=1e4, tol=1e-8, max_iter=10_000, random_state=0)
        assert model.fit(problem.X, problem.y).coef_.any() == moves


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


@needs_fork
def test_a_peer_that_float32_keeps_short_gets_float64(contest, monkeypatch):
    X, y = Synthetic(50, 2)()
    problem = Problem(X.astype(np.float32), y)
    model = exact(replace(problem, X=problem.X.astype(np.float64)))

    def fit(problem, X, run):
        return Solution(model.coef_ * (1 if X.dtype == np.float64 else 1.1), model.intercept_)

    monkeypatch.setitem(peers.PEERS, "mock", peers.Peer("mock", "", "os", fit))
    outcome = contest("mock", problem, model, 60)
    assert outcome.seconds is not None
    assert outcome.note == "on a float64 copy"


MOCK_SERVER = """
import os, pathlib, sys, time
import numpy as np
pathlib.Path(__file__).with_name("pid").write_text(str(os.getpid()))
print("ready", flush=True)
for line in sys.stdin:
    time.sleep({delay})
    np.array({answer}).tofile(sys.argv[1] + "/answer")
    print(2.5, {n_fitted}, flush=True)
"""


@needs_fork
@pytest.mark.parametrize(
    ("delay", "n_fitted", "expected"),
    [(0, 1, (2.5, None)), (0, 0, (None, None)), (600, 1, (None, 0.01))],
    ids=["whole", "ends early", "hangs"],
)
def test_a_server_times_itself_and_is_stopped(
    delay, n_fitted, expected, contest, monkeypatch, tmp_path
):
    problem = Problem(*Synthetic(50, 2)(), task="path", grid=np.ones(1))
    model = exact(problem)
    answer = [[0.0] * 3, [0, 1, 2], np.append(model.coef_, model.intercept_).tolist()]
    script = tmp_path / "server.py"
    script.write_text(MOCK_SERVER.format(delay=delay, answer=answer, n_fitted=n_fitted))
    monkeypatch.setenv("MOCK_PYTHON", sys.executable)
    server = external.Server(str(script), "MOCK_PYTHON")
    monkeypatch.setitem(peers.PEERS, "mock", peers.Peer("mock", "", "", None, server=server))
    outcome = contest("mock", problem, model, 0.01 if delay else 60)
    assert (outcome.seconds, outcome.slower_than) == expected
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(int((tmp_path / "pid").read_text()))
        while process.status() != psutil.STATUS_ZOMBIE:
            assert time.time() < process.create_time() + 60
            time.sleep(0.01)


@needs_fork
@pytest.mark.parametrize("name", ["glmnet", "adelie serial"])
@pytest.mark.parametrize(("text", "l1_ratio"), [(False, 1.0), (True, 0.5)])
def test_the_path_peers_get_our_objective(name, text, l1_ratio, contest):
    if not peers.PEERS[name].installed:
        pytest.skip(f"{peers.PEERS[name].server.variable} is not set")
    problem = Problem(*Synthetic(60, 90, text=text)(), task="path", l1_ratio=l1_ratio)
    problem = replace(problem, grid=problem.glmnet_grid())
    path = solve(problem, tol=1e-7)
    outcome = contest(name, problem, path, 60)
    np.testing.assert_allclose(outcome.values, problem.objective(solution_of(path)), rtol=1e-6)


@needs_fork
@pytest.mark.parametrize("name", ["proportions", "soft-labels", "multi-label"])
def test_a_peer_gets_the_same_objective_on_other_targets(name, contest):
    shape = {"rows": 200, "features": 4, "classes": min(CASES[name].data.classes, 3)}
    problem = CASES[name].varied(shape, {}).problem()
    model = solve(problem)
    outcome = contest("scikit-learn newton-cg", problem, model, 60)
    np.testing.assert_allclose(outcome.values, problem.objective(solution_of(model)), rtol=1e-6)


def test_an_answer_that_breaks_a_bound_never_counts():
    problem = CASES["bounds"].varied({"rows": 300, "features": 6}, {}).problem()
    model = solve(problem)
    assert model.coef_.min() == 0 < model.coef_.max()
    assert np.isfinite(problem.objective(solution_of(model))).all()
    assert problem.objective(solution_of(exact(problem))) == np.inf
    assert [name for name, peer in peers.PEERS.items() if peer.accepts(problem)] == ["glum irls-cd"]


@needs_fork
def test_glum_gets_the_same_bounds(contest):
    pytest.importorskip("glum")
    problem = CASES["bounds"].varied({"rows": 300, "features": 6}, {}).problem()
    model = solve(problem)
    outcome = contest("glum irls-cd", problem, model, 60)
    np.testing.assert_allclose(outcome.values, problem.objective(solution_of(model)), rtol=1e-6)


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
    problem = CASES[name].varied({"rows": 500, "features": 7}, {}).problem()
    assert problem.X.shape == ((178, 13) if "wine" in name else (500, 7))
    plain = problem.expanded() if problem.has_fractions or problem.y.ndim == 2 else problem
    assert np.bincount(plain.y, minlength=problem.n_classes).all()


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


def test_a_file_can_be_reduced_and_given_in_float32(tmp_path):
    X, y = Synthetic(40, 12)()
    np.savez(tmp_path / "a.npz", X=X, y=y)
    found = files.load(str(tmp_path / "a.npz"), svd=3, float32=True)[0]
    left, sizes, _ = np.linalg.svd(X)
    expected = left[:, :3] * sizes[:3]
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    assert found.dtype == np.float32
    np.testing.assert_allclose(np.abs(found), np.abs(expected), atol=1e-3)


def test_the_table_gives_the_geometric_mean_and_the_worst_row(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "bench")
    table = import_module("table")
    (tmp_path / "docs").mkdir()
    for page in table.PAGES:
        (tmp_path / page).write_text(f"before\n{table.BEGIN}\nstale\n{table.END}\nafter\n")

    def record(peer, gap=0.0):
        outcomes = [Outcome("fastlogreg", "fastlogreg", 1.0, gap=gap), Outcome("it", "it", **peer)]
        shape = {"rows": 1000, "features": 5, "classes": 2}
        return Result("", "", shape, outcomes).as_json() | {"run": 0}

    rows = {"tall": record({"slower_than": 32.0}), "square": record({"seconds": 0.5})}
    rows |= {"ordinal": record({"seconds": 700.0}), "wide": record({"seconds": 9.0}, gap=1e-3)}
    machine = {"cores": 2, "processor": "a chip", "python": "3", "versions": {}}
    table.publish({"rows": rows, "machine": machine, "time_limit": 32}, tmp_path)
    page, readme = (" ".join((tmp_path / page).read_text().split()) for page in table.PAGES)
    for words in ["Over 2 fits", "**4.0 times**", "**0.50** (Square)", "one run on 2", "after"]:
        assert words in page
        assert words in readme
    assert all(words in page for words in ["| > 32.0 |", "ours was not accurate", "`tall-raw`,"])
    assert "stale" not in page
    assert (tmp_path / "docs/speed.png").exists()
    for row in table.ROWS:
        assert set(row.leaders) <= set(peers.PEERS)
        if row.options.startswith("--preset"):
            assert table.case_of(row, None) == CASES[row.name]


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
        ("--preset wine --lasso-path -C 2", "leave out -C"),
        ("--preset wine --lasso-path --l1-ratio 0", "needs an L1 term"),
        ("--preset softmax --rows 20", "at least 100"),
    ],
)
def test_a_mistake_gets_a_message(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.npz").write_text("not an archive")
    run = bench(arguments)
    assert run.exit_code != 0
    assert message in run.stderr
