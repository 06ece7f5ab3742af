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
_blas_limit: Any = None


@cache
def _cores() -> int:
    return min(joblib.cpu_count(), numba.config.NUMBA_NUM_THREADS)


def thread_count(n_jobs: int | None) -> int:
    """Threads for `n_jobs`: None and -1 mean every core that this process may use."""
    if n_jobs is None:
        return _cores()
    return max(1, _cores() + 1 + n_jobs) if n_jobs < 0 else min(n_jobs, _cores())


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread until the last running fit ends: its idle threads spin on ours."""
    global _blas_users, _blas_limit
    with _blas_lock:
        if not _blas_users:
            _blas_limit = _blas().limit(limits=1)
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                _blas_limit.restore_original_limits()


def _after_fork() -> None:
    global _blas_lock, _blas_users
    _blas_lock = threading.Lock()
    if _blas_users:  # the fits that held the limit were threads of the parent
        _blas_users = 0
        _blas_limit.restore_original_limits()
    with suppress(ValueError):  # raised if Numba's threads had not started
        numba.threading_layer()
        pool.acquire(blocking=False)  # they do not survive a fork: the child stays serial


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
