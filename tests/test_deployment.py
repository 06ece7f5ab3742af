"""Threads, forks, caches, interrupts and memory limits, each in a fresh interpreter."""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from textwrap import dedent
from types import SimpleNamespace

import numba
import numpy as np
import psutil
import pytest
from joblib import Parallel, delayed
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_info, threadpool_limits

import fastlogreg
from fastlogreg import LogisticRegression, limits
from fastlogreg.kernels import threads

pytestmark = pytest.mark.slow

posix = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, signals and rlimits")
FIT = """
import numpy as np, fastlogreg
random = np.random.default_rng(0)
X = random.normal(size=(60_000, 20))
y = X[:, 0] + random.logistic(size=60_000) > 0
def fit(_=None):
    return fastlogreg.LogisticRegression().fit(X, y).predict_proba(X)
"""
SIGMOID = """
import logging, fastlogreg
logging.basicConfig(level=logging.INFO)
print(fastlogreg.sigmoid(0.0))
"""


def python(script, cwd=None, **environment):
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, cwd=cwd, text=True,
        capture_output=True, timeout=300,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    return done


def tbb_wheel_on_loader_path():
    """The wheel puts libtbb in the environment's lib folder, where the loader does not look."""
    try:
        files = metadata.files("tbb") or []
    except metadata.PackageNotFoundError:
        return {}
    folders = [str(file.locate().parent) for file in files if file.name == "libtbb.so.12"]
    path = os.pathsep.join(filter(None, [*folders, os.environ.get("LD_LIBRARY_PATH")]))
    return {"LD_LIBRARY_PATH": path} if folders else {}


@posix
@pytest.mark.parametrize("layer", ["workqueue", "omp", "tbb"])
def test_threads_and_forks_under_each_layer(layer):
    script = """
        import os, numba, sys
        from concurrent.futures import ThreadPoolExecutor
        try:
            numba.get_num_threads()
        except ValueError:
            print("absent")
            sys.exit()
        alone = fit()
        with ThreadPoolExecutor(4) as pool:
            assert all((each == alone).all() for each in pool.map(fit, range(12)))
        if (child := os.fork()) == 0:
            os._exit(0 if (fit() == alone).all() else 1)
        assert os.waitpid(child, 0)[1] == 0
        assert (fit() == alone).all()
        print(numba.threading_layer())
    """
    wheel = tbb_wheel_on_loader_path() if layer == "tbb" else {}
    lines = python(FIT + dedent(script), NUMBA_THREADING_LAYER=layer, **wheel).stdout.splitlines()
    if "absent" in lines and not wheel:
        pytest.skip(f"{layer} is not installed")
    assert layer in lines  # under tbb, Numba may also print that it could not join its threads


def test_worker_processes(draw):
    X, y = draw(60_000, 20)
    model = LogisticRegression()
    remote = Parallel(2)(delayed(model.fit)(X, y) for _ in range(2))
    assert_allclose(remote[0].coef_, model.fit(X, y).coef_, atol=1e-9)
    search = GridSearchCV(model, {"C": [1e-7, 1]}, cv=2, scoring="neg_log_loss", n_jobs=-1)
    assert search.fit(X, y).best_params_ == {"C": 1}


def test_thread_limits_are_restored(draw):
    X, y = draw(60_000, 20)
    LogisticRegression().fit(X, y)
    before = threadpool_info(), numba.get_num_threads()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda jobs: LogisticRegression(n_jobs=jobs).fit(X, y), [1, None, 2] * 3))
    with pytest.raises(ValueError, match="NaN"):
        LogisticRegression().fit(np.vstack([X, X[:1] * np.nan]), np.append(y, 0))
    assert (threadpool_info(), numba.get_num_threads()) == before


def test_blas_is_restored_by_whichever_thread_ends_last():
    def counts():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    before, first, second = counts(), threads.serial_blas(), threads.serial_blas()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert other.submit(counts).result() == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert counts() == one.submit(counts).result() == before
        with threadpool_limits(1, "blas"):  # neither thread has kept control of the count
            assert counts() == {1}


def test_the_start_method_can_be_chosen_after_a_fit():
    python(FIT + "fit()\nimport multiprocessing\nmultiprocessing.set_start_method('spawn')")


@pytest.mark.parametrize("cores", [1, 2, 5, 64])
def test_any_thread_count_is_repeatable_and_right(draw, monkeypatch, cores):
    X, y = draw(60_000, 20, 3)
    serial = LogisticRegression(n_jobs=1).fit(X, y)
    monkeypatch.setattr(threads, "_cores", lambda: cores)
    first, again = (LogisticRegression().fit(X, y) for _ in range(2))
    assert_array_equal(first.coef_, again.coef_)
    assert abs(first.cost_history_[-1] - serial.cost_history_[-1]) * 60_000 < 0.005


def test_one_job_or_a_cpu_limit_starts_no_threads():
    check = "\nimport numba, pytest\npytest.raises(ValueError, numba.threading_layer)"
    python(FIT + "fastlogreg.LogisticRegression(n_jobs=1).fit(X, y).predict(X)" + check)
    python(FIT + "fit()" + check, LOKY_MAX_CPU_COUNT="1")  # joblib's limits include the container's


@posix
@pytest.mark.parametrize(
    "call",
    [
        "fastlogreg.train_ovr(X, np.arange(60_000) % 7, 0.1, steps)",
        "fastlogreg.LogisticRegression(solver='gd', learning_rate=1e-9, max_iter=steps).fit(X, y)",
        "[fit() for _ in range(steps)]",
    ],
)
def test_ctrl_c(call):
    script = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for steps in (1, 10**9):
            try:
                print(steps, flush=True)
                {call}
            except KeyboardInterrupt:
                print("interrupted", len(fit()))
    """
    command = [sys.executable, "-W", "ignore", "-c", FIT + dedent(script)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert [int(process.stdout.readline()) for _ in range(2)] == [1, 10**9]
            time.sleep(0.5)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=120)[0] == "interrupted 60000\n"
        finally:
            process.kill()


def compiles(**options):
    done = python(SIGMOID, **options)
    assert float(done.stdout) == 0.5
    return "Compiling" in done.stderr


def test_processes_that_start_together_share_a_cache_which_survives_damage(tmp_path):
    place = {"NUMBA_CACHE_DIR": str(tmp_path)}
    with ThreadPoolExecutor(3) as pool:
        assert any(list(pool.map(lambda _: compiles(**place), range(3))))
    (stored,) = [path for path in tmp_path.rglob("*") if path.is_file()]  # only what was used
    assert not compiles(**place)
    for damaged in (b"", stored.read_bytes()[:-9]):
        stored.write_bytes(damaged)
        assert compiles(**place)
    assert not compiles(**place)


@pytest.fixture
def installed(tmp_path):
    """A copy of the package, which is the one imported from `tmp_path`."""
    skipped = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(
        Path(fastlogreg.__file__).parent, tmp_path / "fastlogreg", ignore=skipped
    )


def test_an_upgrade_runs_no_stale_code(installed):
    place = {"cwd": installed.parent, "NUMBA_CACHE_DIR": str(installed.parent / "cache")}
    assert compiles(**place)
    callee = installed / "kernels" / "elementary.py"
    callee.write_text(callee.read_text().replace("/ (1.0 + small)", "/ (3.0 + small)"))
    assert float(python(SIGMOID, **place).stdout) == 0.25


def test_a_read_only_install_with_or_without_a_home(installed):
    blocked = installed / "kernels" / "__pycache__"
    blocked.touch()  # a file where a folder must go stops even root
    place = {"cwd": installed.parent, "NUMBA_CACHE_DIR": "", "XDG_CACHE_HOME": ""}
    assert compiles(**place, HOME=str(installed.parent))
    assert not compiles(**place, HOME=str(installed.parent))
    script = "from fastlogreg import LogisticRegression as Model\n"
    script += "print(Model().fit([[0], [1]], [3, 4]).predict([[1]]))"
    assert python(script, **place, HOME=str(blocked)).stdout == "[4]\n"


@posix
def test_jobs_too_large_are_refused_under_a_memory_cap():
    script = """
        import resource, psutil, pytest, scipy.sparse as sp
        fit()
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30,) * 2)
        wide = sp.eye_array(3_000, 100_000, format="csr")
        with pytest.raises(ValueError, match="900 classes needs about .* GB"):
            fastlogreg.LogisticRegression().fit(wide, np.arange(3_000) % 900)
        with pytest.raises(ValueError, match="identifiers"):
            fastlogreg.LogisticRegression().fit(X, np.arange(60_000))
        model = fastlogreg.LogisticRegression().fit(wide, np.arange(3_000) % 2)
        with pytest.raises(ValueError, match="needs about .* GB"):
            model.set_params(C=np.inf).summary(wide, np.arange(3_000) % 2)
        print("refused")
    """
    assert python(FIT + dedent(script)).stdout == "refused\n"


@pytest.fixture
def job_limit(tmp_path, monkeypatch):
    """Sets a limit as Slurm does: on a job's control group, two above the process's own."""

    def set_limit(version, limit, held):
        folder, name, membership, figures = {
            1: ("memory/job", "memory.limit_in_bytes", "5:cpu:/\n4:memory:", "total_rss"),
            2: ("job", "memory.max", "0::", "anon"),
        }[version]
        (tmp_path / folder / "step/task").mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / "step/task" / name).write_text("max\n")
        (tmp_path / folder / name).write_text(f"{limit}\n")
        (tmp_path / folder / "memory.stat").write_text(f"file {limit}\n{figures} {held}\n")
        (tmp_path / "cgroup").write_text(f"{membership}/job/step/task\n")
        monkeypatch.setattr(limits, "_MEMBERSHIPS", tmp_path / "cgroup")
        monkeypatch.setattr(limits, "_CGROUPS", tmp_path)

    return set_limit


@pytest.mark.parametrize("version", [1, 2])
def test_the_limit_of_an_enclosing_control_group(job_limit, version):
    job_limit(version, 2**40 + 1000, 2**40)
    assert limits.available_memory() == 1000


def test_pages_of_a_mapped_file_are_not_counted_as_used(job_limit, monkeypatch):
    used = SimpleNamespace(rss=9_000, shared=8_000, vms=0)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda process: used)
    job_limit(2, 5_000, 1_000)
    assert limits.available_memory() == 4_000
