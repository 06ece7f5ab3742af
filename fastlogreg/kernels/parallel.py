"""Running a kernel's blocks on threads, through one shared `prange`.

Numba takes seconds to compile each `prange`, and a serial twin would take as long again. So a
parallel kernel is written for one block and compiled once, as serial code. Its entry point packs
the arguments, and hands them and the block's address to the launcher, the only parallel code.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.ccallback import CFunc
from numba.extending import intrinsic

from fastlogreg.kernels import threads
from fastlogreg.kernels.cache import DiskCache
from fastlogreg.kernels.jit import inner, kernel

_WORD = cgutils.intp_t
_BLOCK = ir.FunctionType(ir.VoidType(), [_WORD, _WORD])  # takes its number and the packed arguments
_LAUNCHER = ir.FunctionType(ir.VoidType(), [_WORD] * 3)  # takes a block, its arguments and a count


@intrinsic
def _call_block(typing_context: Any, address: Any, block: Any, packed: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.call(builder.inttoptr(arguments[0], _BLOCK.as_pointer()), arguments[1:])

    return types.void(*[types.intp] * 3), build


def _launch(address: int, packed: int, n_blocks: int) -> None:
    for block in numba.prange(n_blocks):
        _call_block(address, block, packed)


@functools.cache
def launcher() -> Any:
    """The compiled `prange`, as a C function. It starts Numba's threads."""
    threads.start_pool()
    compiled = CFunc(_launch, ((types.intp,) * 3, types.void), {}, {"parallel": True})
    compiled._cache = DiskCache("launch")
    compiled.compile()
    return compiled


def _emit_block(context: Any, module: Any, compiled: Any, packed_type: Any) -> Any:
    """A C function that unpacks the arguments, runs one block, and notes if that raised."""
    function = ir.Function(module, _BLOCK, module.get_unique_name("block"))
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    packed = builder.inttoptr(function.args[1], packed_type.as_pointer())
    arguments = cgutils.unpack_tuple(builder, builder.load(cgutils.gep(builder, packed, 0, 0)))
    status, _ = context.call_conv.call_function(
        builder, context.declare_function(module, compiled.fndesc), compiled.signature.return_type,
        compiled.signature.args, [function.args[0], *arguments],
    )  # fmt: skip
    with builder.if_then(status.is_error, likely=False):
        builder.store(_WORD(1), cgutils.gep(builder, packed, 0, 1))
    builder.ret_void()
    return function


def _block_runner(body: Any) -> Any:
    """An intrinsic that runs every block of `body`, and returns 1 if one raised.

    It uses the launcher at the address given; or, if that is 0, a plain loop.
    """

    def run_blocks(typing_context: Any, address: Any, arguments: Any) -> Any:
        call = types.Dispatcher(body).get_call_type(typing_context, (types.intp, *arguments), {})

        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            compiled = body.overloads[call.args]
            context.add_linking_libs([compiled.library])
            packed = cgutils.alloca_once_value(
                builder, cgutils.make_anonymous_struct(builder, [values[1], _WORD(0)])
            )
            block = _emit_block(context, builder.module, compiled, packed.type.pointee)
            n_blocks, where = builder.extract_value(values[1], 0), builder.ptrtoint(packed, _WORD)
            with builder.if_else(cgutils.is_null(builder, values[0])) as (serial, threaded):
                with serial, cgutils.for_range(builder, n_blocks) as loop:
                    builder.call(block, [loop.index, where])
                with threaded:
                    launch = builder.inttoptr(values[0], _LAUNCHER.as_pointer())
                    builder.call(launch, [builder.ptrtoint(block, _WORD), where, n_blocks])
            return builder.load(cgutils.gep(builder, packed, 0, 1))

        return types.intp(address, arguments), build

    return intrinsic(run_blocks)


def _on_threads(entry: Any, n_blocks: int, arguments: tuple) -> int:
    address = launcher().address
    before, wanted = numba.get_num_threads(), min(n_blocks, numba.config.NUMBA_NUM_THREADS)
    if wanted == before:
        return entry(address, n_blocks, *arguments)
    try:
        numba.set_num_threads(wanted)
        return entry(address, n_blocks, *arguments)
    finally:
        numba.set_num_threads(before)


def parallel_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Turn function(block, n_blocks, ...) into a kernel(n_blocks, ...) that runs every block.

    Each block gets a thread. When another Python thread is inside the pool, and after a fork, the
    same blocks run one after another, and so give the same bits.
    """
    run_blocks = _block_runner(inner(function))

    def enter(address: int, *arguments: Any) -> int:
        return run_blocks(address, arguments)

    enter.__name__ = enter.__qualname__ = f"{function.__name__}_blocks"
    entry = kernel(enter)

    @functools.wraps(function)
    def run(n_blocks: int, *arguments: Any) -> None:
        if n_blocks == 1 or not threads.pool.acquire(blocking=False):
            failed = entry(0, n_blocks, *arguments)
        else:
            try:
                failed = _on_threads(entry, n_blocks, arguments)
            finally:
                threads.pool.release()
        if failed:  # which only NUMBA_BOUNDSCHECK can cause
            raise IndexError(f"The kernel {function.__name__} read or wrote out of bounds.")

    return run
