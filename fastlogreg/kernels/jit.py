"""How kernels are compiled: lazily, cached, without the GIL, and writing into callers' arrays."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import overload
from numpy.typing import NDArray

from fastlogreg.kernels.cache import DiskCache
from fastlogreg.kernels.linking import LinkOnly

Array = NDArray[Any]
UNSIGNED = {size: np.dtype(f"u{size}") for size in (8, 4, 2, 1)}  # by their bytes
signed: Any = np.intp  # Numba turns sums of signed and unsigned numbers into floats
F = TypeVar("F", bound=Callable[..., Any])

# Full fastmath would hide NaN, which is how a pass reveals bad input.
_MATH: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
# Kernels allocate nothing, so they skip reference counts, for which threads would contend.
_INNER = {**_MATH, "_nrt": False, "no_cpython_wrapper": True, "pipeline_class": LinkOnly}


def inner(function: F) -> F:
    """Compile a function that only other kernels call."""
    return cast(F, numba.njit(**_INNER)(function))


def inline(function: F) -> F:
    """As `inner`, for a scalar function that must melt into a vectorised loop."""
    return cast(F, numba.njit(**_INNER, forceinline=True)(function))


def summing(function: F) -> F:
    """As `inner`, but sums may be reordered, so that they vectorise."""
    return cast(F, numba.njit(**{**_INNER, "fastmath": {"contract", "reassoc"}})(function))


def by_type(stub: F, **options: Any) -> F:
    """Make `stub(first, ...)` call the method of that name on the NamedTuple `first`.

    The choice is made at compile time. Unlike passing a function, it leaves the kernel cacheable.
    """

    @functools.wraps(stub)
    def choose(first: Any, *rest: Any) -> Any:
        return getattr(first.instance_class, stub.__name__)

    overload(stub, jit_options=_INNER | options, strict=False)(choose)
    return stub


def inline_by_type(stub: F) -> F:
    """As `by_type`, for work so short that a call would be felt."""
    return by_type(stub, forceinline=True)


def kernel(function: F) -> F:
    """Compile a serial function that Python calls."""
    dispatcher = numba.njit(**_MATH, nogil=True, _nrt=False)(function)
    dispatcher._cache = DiskCache(function.__name__)
    return cast(F, dispatcher)


def embedded(compiled: F) -> F:
    """A `kernel` as an `inner` function, which another kernel compiles sooner."""
    return cast(F, inner(getattr(compiled, "py_func", compiled)))


def frozen(array: Array) -> Array:
    """A read-only view, so that writable and read-only input share one compiled kernel."""
    if array is ABSENT:
        return array
    view = array.view()
    view.setflags(write=False)
    return view


def aligned(shape: tuple[int, ...]) -> Array:
    """Zeros that start a cache line: a vector that straddles two takes twice as long to read."""
    size = math.prod(shape)
    room = np.zeros(size + 8)
    return room[-room.ctypes.data % 64 // 8 :][:size].reshape(shape)


def fenced(n_blocks: int, *shape: int, dtype: Any = np.float64) -> Array:
    """Unset room for each block, with a margin at either end.

    Whatever the allocator puts beside memory that one thread keeps writing is slow for the others.
    """
    if n_blocks == 1:
        return np.empty((1, *shape), dtype)
    margin = 1 + 63 // math.prod(shape)
    return np.empty((n_blocks + 2 * margin, *shape), dtype)[margin:-margin]


# Stands for row weights or offsets that were not given.
ABSENT = np.empty(0)
ABSENT.setflags(write=False)


@inline
def share(start: int, stop: int, block: int, n_blocks: int) -> tuple[int, int]:
    """The part of range(start, stop) that falls to one block."""
    size = stop - start
    return start + size * block // n_blocks, start + size * (block + 1) // n_blocks
