"""One case from start to finish: time our calls, then the peers, and judge everyone alike."""

import multiprocessing
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import partial
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any, Self

import joblib
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastlogreg.benchmark import clock, worker
from fastlogreg.benchmark.cases import Case
from fastlogreg.benchmark.entries import OURS, Entry, tight_solution
from fastlogreg.benchmark.peers import PEERS, SKLEARN, Peer, line_up
from fastlogreg.benchmark.problem import TARGET_GAP, Problem, Solution, solution_of
from fastlogreg.benchmark.worker import Outcome
from fastlogreg.reference import Floats

MARGIN = 1.25  # A run may take this much longer than the time to beat: first runs are slower.
NOTICEABLE = 0.05  # Seconds. A first call that is slower by less has compiled and loaded nothing.


@dataclass
class Result:
    """Everyone's outcome on one case, with ours first."""

    name: str
    about: str
    shape: dict[str, Any]
    outcomes: list[Outcome]

    def ratios(self) -> dict[str, dict[str, Any]]:
        """How many times as long as ours the fastest peer took, and scikit-learn's fastest.

        Where none finished, the ratio comes from the time limit and is marked `at_least`.
        """
        peers = [outcome for outcome in self.outcomes if outcome.library != OURS]
        groups = {"fastest": peers, SKLEARN: [p for p in peers if p.library == SKLEARN]}
        ratios = {}
        for label, group in groups.items():
            times = [(p.seconds, False, p.name) for p in group if p.seconds and p.accurate]
            times += [(p.slower_than, True, p.name) for p in group if p.slower_than]
            if times and (ours := self.outcomes[0].seconds):
                seconds, at_least, name = min(times, key=lambda time: (time[1], time[0]))
                ratios[label] = {"peer": name, "ratio": seconds / ours, "at_least": at_least}
        return ratios

    def as_json(self) -> dict[str, Any]:
        fields = asdict(self)
        for row, outcome in zip(fields["outcomes"], self.outcomes, strict=True):
            del row["values"]
            row["accurate"] = outcome.accurate
            row["gap"] = None if outcome.gap == np.inf else outcome.gap  # JSON has no infinity.
        return fields | {"ratios": self.ratios()}


@dataclass
class Race:
    """A context in which to run cases, keeping the peers' processes from one to the next."""

    peers: Sequence[str] | None = ()  # Words that pick peers by name: () is all, and None none.
    time_limit: float = 30.0
    progress: Callable[[str], Any] = lambda message: None
    _hosts: dict[str, ProcessPoolExecutor] = field(default_factory=dict)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for host in self._hosts.values():
            host.shutdown(cancel_futures=True)

    def run(self, name: str, case: Case, leaders: Sequence[str] = ()) -> Result:
        """Race a case. Given the full names of `leaders`, only the fastest of those is sought."""
        self.progress(f"{name}: data")
        problem = case.problem()
        peers = line_up(problem, self.peers) if case.has_peers and self.peers is not None else []
        peers = [PEERS[leader] for leader in leaders] or peers
        if peers and "fork" not in multiprocessing.get_all_start_methods():
            raise ValueError("Peers run in forked processes; use WSL, or pass --no-peers.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # The outcome says so instead.
            outcomes = [self._time(name, entry, problem) for entry in case.entries(problem)]
            if outcomes[0].values is not None:
                self.progress(f"{name}: the optimum")
                best = tight_solution(problem)
                outcomes += self._time_peers(name, peers, problem, best, not leaders)
                optimum = _lowest(problem.objective(best), outcomes)
                for outcome in outcomes:
                    if outcome.values is not None:
                        outcome.gap = problem.gap(outcome.values, optimum)[0]
        return Result(name, case.about, _shape(problem), outcomes)

    def _time(self, name: str, entry: Entry, problem: Problem) -> Outcome:
        self.progress(f"{name}: {entry.name} (a first run may compile)")
        first, answer = clock.timed(entry.run)
        clock.settle()
        run = partial(clock.timed, entry.run)
        seconds = clock.best_time(run, run()[0])
        outcome = Outcome(entry.name, entry.library, seconds)
        if entry.library == OURS and first > 2 * seconds + NOTICEABLE:
            outcome.compile_seconds = first - seconds
        if entry.bytes_read:
            outcome.note = f"{entry.bytes_read / seconds / 1e9:.1f} GB/s"
        if entry.solves:
            outcome.values = problem.objective(solution_of(answer))
            if hasattr(answer, "n_passes_"):
                outcome.passes = float(np.sum(answer.n_passes_))
            if not np.all(getattr(answer, "converged_", True)):
                outcome.note = "did not converge"
        return outcome

    def _time_peers(
        self, name: str, peers: list[Peer], problem: Problem, best: Solution, rank_sklearn: bool
    ) -> Iterator[Outcome]:
        if not peers:
            return
        fastest = fastest_sklearn = self.time_limit
        optimum = problem.objective(best)
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder, "problem"))
            joblib.dump((problem, best), path)
            clock.settle()
            for peer in peers:
                self.progress(f"{name}: {peer.name}")
                to_beat = fastest_sklearn if rank_sklearn and peer.library == SKLEARN else fastest
                outcome = self._contest(peer, path, optimum, to_beat)
                optimum = _lowest(optimum, [outcome])
                fastest = min(fastest, outcome.seconds or fastest)
                if peer.library == SKLEARN:
                    fastest_sklearn = min(to_beat, outcome.seconds or to_beat)
                yield outcome

    def _contest(self, peer: Peer, path: str, optimum: Floats, to_beat: float) -> Outcome:
        if peer.library not in self._hosts:
            context = multiprocessing.get_context("spawn")
            self._hosts[peer.library] = ProcessPoolExecutor(1, context, worker.silence)
        host, limit = (
            self._hosts[peer.library],
            min(MARGIN * to_beat + clock.GRACE, self.time_limit),
        )
        try:
            return host.submit(worker.contest, peer.name, path, optimum, to_beat, limit).result()
        except Exception as error:
            if isinstance(error, BrokenExecutor):
                del self._hosts[peer.library]
            return Outcome(peer.name, peer.library, note=f"failed: {error}")


def environment() -> dict[str, Any]:
    """What a reader needs to know to repeat a race."""
    modules = {peer.module.partition(".")[0] for peer in PEERS.values()} | {"numba", "numpy"}
    owners = packages_distributions()
    names = sorted({name for module in modules for name in owners.get(module, [])})
    versions = {name: version(name) for name in names}
    servers = {peer.library: peer.server for peer in PEERS.values() if peer.installed}
    versions |= {library: server.version() for library, server in servers.items() if server}
    return {"cores": joblib.cpu_count(), "target_gap": TARGET_GAP, "versions": versions}


def _lowest(known: Floats, outcomes: list[Outcome]) -> Floats:
    return np.fmin.reduce([known, *(one.values for one in outcomes if one.values is not None)])


def _shape(problem: Problem) -> dict[str, Any]:
    rows, features = problem.X.shape
    shape = {"rows": rows, "features": features, "classes": problem.n_classes}
    C = problem.C if np.isfinite(problem.C) and problem.task not in ("cv", "path") else None
    return shape | {"loss": problem.loss, "C": C, "l1_ratio": problem.l1_ratio}
