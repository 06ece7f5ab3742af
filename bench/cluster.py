"""Fits on Dask: loads of a chunk, peak memory, dask-ml, a killed worker, and the cost of a pass.

    python bench/cluster.py [--gigabytes 5] [--rows 4000000] [--only loads,memory,race,kill,cost]

The data is written once to a temporary folder. The race needs dask-ml, and `memory` needs Linux.
"""

import argparse
import collections
import math
import multiprocessing
import os
import re
import signal
import tempfile
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

from fastlogreg import LogisticRegression, reference
from fastlogreg.benchmark.ladder import Run, climb
from fastlogreg.estimators.data import training_data
from fastlogreg.losses import Loss

PARTS = ("loads", "memory", "race", "kill", "cost")
SOLVERS = ("newton", "lbfgs", "admm", "gradient_descent", "proximal_grad")
LOADS = collections.Counter()
# The estimate: rows, workers of one core each, and rows in a chunk.
BIG_ROWS, BIG_WORKERS, BIG_CHUNK = 10**9, 100, 500_000


def write(folder, n_chunks, rows, features):
    """Unit-variance columns, each correlated 0.7 with the next, and about 80% accuracy."""
    each = np.arange(features)
    mixing = np.linalg.cholesky(0.7 ** np.abs(each - each[:, None])).T
    truth = np.random.default_rng(0).standard_normal(features)
    truth *= 2 / np.linalg.norm(mixing @ truth)
    for at in range(n_chunks):
        rng = np.random.default_rng([1, at])
        X = rng.standard_normal((rows, features)) @ mixing
        np.save(folder / f"X{at}.npy", X)
        np.save(folder / f"y{at}.npy", (X @ truth + rng.logistic(size=rows) > 0.5).astype(np.int8))


def counted_load(path):
    LOADS[path] += 1
    return np.load(path)


def on_disk(folder, n_chunks, load=np.load):
    def stack(name):
        like = np.load(folder / f"{name}0.npy", mmap_mode="r")
        files = (dask.delayed(load)(f"{folder}/{name}{at}.npy") for at in range(n_chunks))
        return da.concatenate([da.from_delayed(each, like.shape, like.dtype) for each in files])

    return stack("X"), stack("y")


def timed(call, repeats=1):
    """The best time, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def loads(folder, n_chunks):
    X, y = on_disk(folder, n_chunks, counted_load)
    seconds, model = timed(lambda: LogisticRegression().fit(X, y))
    print(
        f"loads: {X.shape[0]:,} rows on local threads in {seconds:.2f} s; no chunk was loaded more "
        f"than {max(LOADS.values())} times; converged: {model.converged_}"
    )


def peak_of_fit(folder, n_chunks):
    X, y = on_disk(folder, n_chunks)
    LogisticRegression().fit(X, y)
    # Unlike getrusage, this does not start at the parent's peak.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return X.nbytes, 1024 * int(peak[1])


def memory(folder, n_chunks):
    for count in (max(1, n_chunks // 10), n_chunks):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            size, peak = process.submit(peak_of_fit, folder, count).result()
        print(
            f"memory: {size / 1e9:.2f} GB on disk; the whole process peaked at {peak / 1e6:.0f} MB"
        )


def log_loss(X, y, coef, intercept):
    def summed(block, labels):
        return reference.binary_loss(block @ coef + intercept, labels)[0].sum()

    pairs = zip(X.to_delayed().ravel(), y.to_delayed(), strict=True)
    return math.fsum(dask.compute(*(dask.delayed(summed)(*pair) for pair in pairs)))


class CutOff(BaseException):
    """Not an Exception, which a library might catch."""


def within(seconds, call):
    """The call's time and result, or None if it takes too long."""

    def cut_off(*_):
        raise CutOff

    signal.signal(signal.SIGALRM, cut_off)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        return timed(call)
    except CutOff:
        return None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def race(X, y, repeats, limit):
    """Both are unpenalised: dask-ml penalises its intercept, and its Newton takes no penalty."""
    from dask_ml.linear_model import LogisticRegression as Peer

    def loss(model):
        return log_loss(X, y, model.coef_[0], model.intercept_[0])

    optimum = loss(LogisticRegression(C=np.inf, tol=1e-8).fit(X, y))
    ours, model = timed(lambda: LogisticRegression(C=np.inf).fit(X, y), repeats)
    print(
        f"race: {X.shape[0]:,} x {X.shape[1]}, held by the workers. fastlogreg: {ours:.3f} s, "
        f"{model.n_passes_} passes, gap {loss(model) / optimum - 1:.1e}"
    )
    # dask-ml would add a column of ones, and standardise, at every iteration. It is spared both.
    ones = da.ones((X.shape[0], 1), chunks=(X.chunks[0], 1))
    wide, labels = dask.persist(da.hstack([X, ones]).rechunk({1: -1}), y.astype(float))
    wait([wide, labels])

    def attempt(solver, runs, tol):
        extra = {"reltol": tol, "abstol": tol / 100} if solver == "admm" else {}
        options = {"solver_kwargs": {"normalize": False, **extra}, "max_iter": 10_000}
        peer = Peer(C=np.inf, fit_intercept=False, solver=solver, tol=tol, **options)
        with warnings.catch_warnings(action="ignore"):
            done = within(min(limit, 3 * fastest), lambda: peer.fit(wide, labels))
        if done is None:
            return None
        coef = np.asarray(peer.coef_)
        gap = np.nan_to_num(log_loss(X, y, coef[:-1], coef[-1]) / optimum - 1, nan=np.inf)
        runs[tol] = min(runs.get(tol, Run(math.inf, gap)), Run(done[0], gap))
        return runs[tol]

    fastest = math.inf
    for solver in SOLVERS:
        runs = {}
        tol, _ = climb(partial(attempt, solver, runs), fastest)
        if tol is not None:
            for _ in range(repeats - 1):
                attempt(solver, runs, tol)
            fastest = min(fastest, runs[tol].seconds)
            outcome = "{:.2f} s, gap {:.1e}".format(*runs[tol]) + f", at tol {tol:g}"
        elif runs:
            best = min(runs.values(), key=lambda run: run.gap)
            outcome = "not within 1e-6 in time; its best: {:.2f} s, gap {:.1e}".format(*best)
        else:
            outcome = f"cut off at {min(limit, 3 * fastest):.1f} s"
        print(f"race: dask-ml {solver}: {outcome}", flush=True)
    if fastest < math.inf:
        print(f"race: {fastest / ours:.1f} times dask-ml's fastest solver")


def kill(client, X, y):
    workers = list(client.run(os.getpid).values())
    calm_time, calm = timed(lambda: LogisticRegression().fit(X, y), 2)
    killer = threading.Timer(0.4 * calm_time, os.kill, (workers[0], signal.SIGKILL))
    killer.start()
    seconds, model = timed(lambda: LogisticRegression().fit(X, y))
    killed = killer.finished.is_set()
    killer.cancel()
    print(
        f"kill: {calm_time:.2f} s undisturbed; {seconds:.2f} s with a worker "
        f"{'killed mid-fit' if killed else 'NOT killed in time'}; coefficients differ by "
        f"{np.abs(model.coef_ - calm.coef_).max():g}"
    )
    client.wait_for_workers(len(workers))


def cost(disk, held, n_workers, repeats):
    def a_pass(X, y):
        source, at = training_data(X, y).source, (np.zeros((X.shape[1], 1)), np.zeros(1))
        return timed(lambda: source.evaluate(Loss(2), *at), 2 * repeats)[0]

    def tiny(n_chunks, keep):
        X = da.random.default_rng(0).random((20 * n_chunks, disk[0].shape[1]), chunks=(20, -1))
        return dask.persist(X, X[:, 0] > 0.5) if keep else (X, X[:, 0] > 0.5)

    trip = a_pass(*tiny(n_workers, True))
    print(f"cost: a round trip takes {1e3 * trip:.1f} ms")
    for place, (X, y) in (("in the workers' memory", held), ("on disk, as cached here", disk)):
        task = (a_pass(*tiny(200 + n_workers, X is held[0])) - trip) / 200
        print(f"cost: {place}, each chunk adds {1e3 * task:.2f} ms")
        seconds = a_pass(X, y)
        a_row = max(seconds - trip, 0) * n_workers / X.shape[0]
        # A hundredfold of rows takes about one more pass. Nothing is taken to overlap.
        more = math.ceil(math.log(BIG_ROWS / X.shape[0], 100))
        passes = LogisticRegression().fit(X, y).n_passes_ + more
        parts = a_row * BIG_ROWS / BIG_WORKERS, task * BIG_ROWS / BIG_CHUNK, trip
        print(
            f"cost: {place}, a pass over {X.shape[0]:,} rows takes {seconds:.3f} s, or "
            f"{1e9 * a_row:.0f} ns a row on one worker\n"
            f"estimate: {BIG_ROWS:,} x {X.shape[1]} {place}, on {BIG_WORKERS} one-core workers, in "
            f"chunks of {BIG_CHUNK:,} rows: {passes} passes x ({parts[0]:.1f} s of work + "
            f"{parts[1]:.1f} s of scheduling + {trip:.2f} s) = about {passes * sum(parts):.0f} s"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=5.0, help="for loads and memory")
    parser.add_argument("--rows", type=int, default=4_000_000, help="for race, kill and cost")
    parser.add_argument("--features", type=int, default=50)
    parser.add_argument("--chunk-rows", type=int, default=250_000, help="Dask advises 100 MB")
    parser.add_argument("--workers", type=int, default=2, help="of one thread each")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--limit", type=float, default=120, help="seconds for one dask-ml fit")
    parser.add_argument("--folder", help="where to make the temporary folder")
    parser.add_argument("--only", default=",".join(PARTS))
    args = parser.parse_args()
    only = set(args.only.split(","))
    if not only <= set(PARTS):
        parser.error(f"--only takes some of {','.join(PARTS)}")
    n_large = math.ceil(args.gigabytes * 1e9 / (8 * args.features * args.chunk_rows))
    n_small = math.ceil(args.rows / args.chunk_rows)
    with tempfile.TemporaryDirectory(dir=args.folder) as name:
        folder = Path(name)
        n_chunks = max(n_small, n_large if only & {"loads", "memory"} else 0)
        write(folder, n_chunks, args.chunk_rows, args.features)
        LogisticRegression().fit(*on_disk(folder, min(n_chunks, 4)))  # compiles the kernels
        if "loads" in only:
            loads(folder, n_large)
        if "memory" in only:
            memory(folder, n_large)
        if not only & {"race", "kill", "cost"}:
            return
        options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
        with (
            LocalCluster(n_workers=args.workers, threads_per_worker=1, **options) as cluster,
            Client(cluster) as client,
        ):
            disk = on_disk(folder, n_small)
            if "kill" in only:
                kill(client, *disk)
            held = dask.persist(*disk)
            wait(held)
            if "cost" in only:
                cost(disk, held, args.workers, args.repeats)
            if "race" in only:
                race(*held, args.repeats, args.limit)


if __name__ == "__main__":
    main()
