"""Who may use how many threads."""

import multiprocessing
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import joblib
import numba
from threadpoolctl import ThreadpoolController

Counts = dict[Any, int]  # threads, by threadpoolctl's controller of a library

# Held while a parallel kernel runs: Numba's workqueue layer aborts if two threads enter at once.
pool = threading.Lock()

_blas_lock = threading.Lock()
_blas_users = 0
_shared_counts: Counts = {}  # as they were before the first of those fits


@cache
def _cores() -> int:
    return min(joblib.cpu_count(), numba.config.NUMBA_NUM_THREADS)


def thread_count(n_jobs: int | None) -> int:
    """Threads for `n_jobs`: None and -1 mean every core that this process may use."""
    if n_jobs is None:
        return _cores()
    return max(1, _cores() + 1 + n_jobs) if n_jobs < 0 else min(n_jobs, _cores())


@cache
def start_pool() -> None:
    """Start Numba's threads, and leave multiprocessing's start method for the user to choose.

    Numba asks for that method as it starts, which fixes it if it had not been set.
    """
    method = multiprocessing.get_start_method(allow_none=True)
    numba.get_num_threads()
    if method is None:
        multiprocessing.set_start_method(None, force=True)


def _counts_by_thread(library: Any) -> bool:
    """Whether each Python thread has its own count for this BLAS, rather than the process."""
    return library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp"


@cache
def _blas(by_thread: bool) -> ThreadpoolController:
    loaded = ThreadpoolController().select(user_api="blas")
    chosen = [each for each in loaded.lib_controllers if _counts_by_thread(each) == by_thread]
    return loaded.select(filepath=[each.filepath for each in chosen])


def _set_counts(counts: Counts, by_thread: bool) -> None:
    if not counts:
        return
    for library, count in counts.items():
        library.set_num_threads(count)
    # From threadpoolctl 3.8, the thread that sets OpenBLAS's count is the only one that may set it
    # again, until it leaves a `limit` block. The last fit to end may be on another thread.
    with _blas(by_thread).limit():
        pass


def _make_serial(by_thread: bool) -> Counts:
    """Set these libraries to one thread, and return the counts that this changed."""
    libraries = _blas(by_thread).lib_controllers
    before = {each: count for each in libraries if (count := each.num_threads) != 1}
    _set_counts(dict.fromkeys(before, 1), by_thread)
    return before


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread until the last running fit ends: its idle threads spin on ours."""
    global _blas_users, _shared_counts
    with _blas_lock:
        own_counts = _make_serial(by_thread=True)
        if not _blas_users:
            _shared_counts = _make_serial(by_thread=False)
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _set_counts(own_counts, by_thread=True)
            _blas_users -= 1
            if not _blas_users:
                _set_counts(_shared_counts, by_thread=False)


def _after_fork() -> None:
    global _blas_lock, _blas_users
    _blas_lock = threading.Lock()
    if _blas_users:  # the fits that held the limit were threads of the parent
        _blas_users = 0
        _set_counts(_shared_counts, by_thread=False)
    with suppress(ValueError):  # raised if Numba's threads had not started
        numba.threading_layer()
        pool.acquire(blocking=False)  # they do not survive a fork: the child stays serial


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
