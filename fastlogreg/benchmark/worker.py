"""Runs peers where they can be stopped.

Each library gets a host process for the whole race, which keeps its imports and compiled code.
The host converts the data and judges the answers. The fits run in a fork of it, which costs little
to kill and to replace, and which is gone, with its threads, before anyone else is timed.
"""

import multiprocessing
import os
import signal
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

import joblib
import numpy as np
import psutil

from fastlogreg.benchmark import clock, ladder
from fastlogreg.benchmark.adapters import Settings
from fastlogreg.benchmark.peers import LARGE_SCALING, PEERS, Peer
from fastlogreg.benchmark.problem import TARGET_GAP, Problem, Solution
from fastlogreg.benchmark.synthetic import Synthetic
from fastlogreg.reference import Floats

WARM_UP_LIMIT = 120.0  # Seconds for the fit on a toy problem, before a peer is taken to hang.


@dataclass
class Outcome:
    """How one contestant did. `values` holds F at each value of C, from the reference."""

    name: str
    library: str
    seconds: float | None = None
    slower_than: float | None = None
    values: Floats | None = None
    gap: float | None = None
    tol: float | None = None
    passes: float | None = None
    compile_seconds: float | None = None
    note: str = ""

    @property
    def accurate(self) -> bool:
        return self.gap is None or self.gap <= TARGET_GAP


def silence() -> None:
    """Keep a host's chatter, that of C libraries too, out of the results."""
    warnings.simplefilter("ignore")
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)


def contest(name: str, path: str, optimum: Floats, to_beat: float, limit: float) -> Outcome:
    """A peer's best accurate time on the problem stored at `path`, with no run over `limit`."""
    peer = PEERS[name]
    problem, best = joblib.load(path, mmap_mode="r")
    problem = replace(problem, y=np.array(problem.y))
    if problem.has_fractions and not peer.fractions:
        problem = problem.expanded()
    if not peer.server:
        import_module(peer.module)
    outcome = _contest(_Runner(peer, problem, best, optimum, limit), to_beat)
    if outcome.seconds is None and problem.X.dtype == np.float32 and not outcome.slower_than:
        # Its float32 arithmetic may be what keeps it short, and that must not exclude it.
        problem = replace(problem, X=problem.X.astype(np.float64))
        outcome = _contest(_Runner(peer, problem, best, optimum, limit), to_beat)
        outcome.note = "; ".join(filter(None, [outcome.note, "on a float64 copy"]))
    return outcome


def _contest(runner: "_Runner", to_beat: float) -> Outcome:
    peer = runner.peer
    if peer.jit:
        _warm_up(peer, runner.problem)
    try:
        while True:  # If the peer finds a lower optimum, its earlier runs are judged again.
            known = runner.optimum
            tol, out_of_time = ladder.climb(runner.attempt, to_beat + clock.GRACE, peer.first_tol)
            if np.all(known - runner.optimum <= TARGET_GAP / 10 * np.abs(known)):
                break
        if tol is not None:
            return runner.finish(tol)
    finally:
        runner.stop()
        clock.settle()
    outcome = Outcome(peer.name, peer.library, values=runner.lowest)
    if out_of_time:
        return replace(outcome, slower_than=min(to_beat, runner.limit))
    return replace(outcome, note="never close enough")


class _Runner:
    """One peer on one problem: the fork that runs it, and what its runs have shown."""

    def __init__(
        self, peer: Peer, problem: Problem, best: Solution, optimum: Floats, limit: float
    ) -> None:
        self.peer, self.problem, self.best, self.limit = peer, problem, best, limit
        self.data, self.optimum = peer.load(problem), optimum
        self.scaling = LARGE_SCALING if peer.scaling and problem.l1_ratio else peer.scaling or 1.0
        self.runs: dict[float, tuple[Settings, float, Floats]] = {}
        self.lowest: Floats | None = None
        self.process: Any = None

    def attempt(self, tol: float) -> ladder.Run | None:
        settings = Settings(tol, self.scaling)
        answer = self._ask((settings, None), self.limit)
        if answer is None:
            return None
        seconds, solution = answer
        values = self.problem.objective(solution)
        self.runs[tol] = settings, seconds, values
        self.lowest = values if self.lowest is None else np.fmin(self.lowest, values)
        gap, at = self.problem.gap(values, self.optimum)
        self.optimum = np.fmin(self.optimum, values)
        if self.peer.scaling and gap > TARGET_GAP and self._free_intercept(solution, values, at):
            return self.attempt(tol)
        return ladder.Run(seconds, abs(gap))  # Below the optimum, it has to go on and find it.

    def finish(self, tol: float) -> Outcome:
        settings, seconds, values = self.runs[tol]
        seconds = self._ask((settings, seconds), clock.LONGEST_SERIES + 2 * self.limit) or seconds
        note = f"intercept scaled by {settings.scaling:.3g}" if self.peer.scaling else ""
        return Outcome(self.peer.name, self.peer.library, seconds, None, values, tol=tol, note=note)

    def stop(self) -> None:
        if self.process is not None:
            if self.peer.server and self.process.is_alive():
                for server in psutil.Process(self.process.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        server.kill()
            self.process.kill()
            self.process.join()
            self.process = None

    def _free_intercept(self, solution: Solution, values: Floats, at: int) -> bool:
        """Enlarge the intercept column if its penalty is what keeps the peer from the optimum.

        Near the optimum, the gap that no tolerance closes is at least as large as the margin by
        which the answer beats the true one on the peer's own objective. A larger column than needed
        would only slow the peer.
        """
        ours = self.optimum + self.problem.intercept_penalty(self.best, self.scaling)
        theirs = values + self.problem.intercept_penalty(solution, self.scaling)
        floor = ((ours - theirs) / self.optimum)[at] / TARGET_GAP
        if not floor > 0.5:
            return False
        self.scaling *= max(1.5, float(4 * floor) ** (0.5 if self.problem.l1_ratio else 0.25))
        return True

    def _ask(self, request: tuple[Settings, float | None], limit: float) -> Any:
        if self.process is None:
            context = multiprocessing.get_context("fork")
            self.pipe, far_end = context.Pipe()
            self.process = context.Process(target=self._serve, args=(far_end,))
            self.process.start()
            far_end.close()
            if self._receive(WARM_UP_LIMIT) is None:
                raise RuntimeError("it hung on a toy problem")
        clock.settle()
        self.pipe.send(request)
        return self._receive(limit)

    def _receive(self, limit: float) -> Any:
        if not self.pipe.poll(limit):
            return self.stop()
        try:
            answer = self.pipe.recv()
        except EOFError:
            self.process.join()
            raise RuntimeError(f"it crashed with exit code {self.process.exitcode}") from None
        if isinstance(answer, str):
            raise RuntimeError(answer)
        return answer

    def _serve(self, pipe: Connection) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C must end a fit that is deep in C.
        self.pipe.close()
        try:
            _warm_up(self.peer, self.problem)
            fit = self.peer.prepare(self.problem, self.data)
            pipe.send(True)
            while True:
                settings, first = pipe.recv()
                run = partial(fit, settings)
                pipe.send(run() if first is None else clock.best_time(run, first))
        except Exception as error:
            pipe.send(f"{type(error).__name__}: {error}")


def _warm_up(peer: Peer, like: Problem) -> None:
    """Fit a toy problem of the same kind, so that no timed run loads or compiles anything."""
    if peer.fit is None:  # A server warms itself up.
        return
    classes = 3 if like.loss in ("multinomial", "ordinal") else 2
    X, y = Synthetic(200, 8, classes, text=like.is_sparse, ordered=like.loss == "ordinal")()
    X = X.astype(like.X.dtype)
    toy = Problem(X, y, like.task, 1.0, like.l1_ratio, like.multi_class)
    peer.fit(toy, peer.layout(X), Settings(1e-3))
