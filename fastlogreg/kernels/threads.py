"""Who may use how many threads."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import joblib
import numba
from threadpoolctl import ThreadpoolController

# Held while a parallel kernel runs: Numba's workqueue layer aborts if two threads enter at once.
pool = threading.Lock()

_blas_lock = threading.Lock()
_blas_users = 0
_blas_counts: list[int] = []  # as they were before the first of those fits


@cache
def _cores() -> int:
    return min(joblib.cpu_count(), numba.config.NUMBA_NUM_THREADS)


def thread_count(n_jobs: int | None) -> int:
    """Threads for `n_jobs`: None and -1 mean every core that this process may use."""
    if n_jobs is None:
        return _cores()
    return max(1, _cores() + 1 + n_jobs) if n_jobs < 0 else min(n_jobs, _cores())


@cache
def _blas() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_blas(counts: list[int]) -> None:
    for library, count in zip(_blas(), counts, strict=True):
        library.set_num_threads(count)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread until the last running fit ends: its idle threads spin on ours."""
    global _blas_users
    with _blas_lock:
        if not _blas_users:
            _blas_counts[:] = [library.num_threads for library in _blas()]
            _set_blas([1] * len(_blas_counts))
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                _set_blas(_blas_counts)


def _after_fork() -> None:
    global _blas_lock, _blas_users
    _blas_lock = threading.Lock()
    if _blas_users:  # the fits that held the limit were threads of the parent
        _blas_users = 0
        _set_blas(_blas_counts)
    with suppress(ValueError):  # raised if Numba's threads had not started
        numba.threading_layer()
        pool.acquire(blocking=False)  # they do not survive a fork: the child stays serial


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
