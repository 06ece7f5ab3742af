"""Raw memory: views of it for kernels that keep no reference counts, and fetching it ahead."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array


def prefetch_at(builder: Any, address: Any) -> None:
    """Emit a hint to start reading an address into the cache. A bad address does no harm."""
    flags = [ir.IntType(32)(flag) for flag in (0, 3, 1)]  # to read; first level; data
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *(flag.type for flag in flags)])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.inttoptr(address, cgutils.voidptr_t), *flags])


@intrinsic
def prefetch(typing_context: Any, address: Any) -> Any:
    """The same, from a kernel."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        prefetch_at(builder, arguments[0])

    return types.void(types.intp), build


@intrinsic
def array_at(typing_context: Any, address: Any, shape: Any, like: Any) -> Any:
    """The C-ordered array of this shape, and of the dtype of `like`, that starts at `address`."""
    kind = types.Array(like.dtype, len(shape), "C")

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, element = (
            context.make_array(kind)(context, builder),
            context.get_data_type(kind.dtype),
        )
        sizes = cgutils.unpack_tuple(builder, arguments[1])
        strides = [cgutils.intp_t(context.get_abi_sizeof(element))]
        for size in sizes[:0:-1]:
            strides.insert(0, builder.mul(size, strides[0]))
        data = builder.inttoptr(arguments[0], element.as_pointer())
        populate_array(array, data, sizes, strides, strides[-1], meminfo=None)
        return array._getvalue()

    return kind(types.intp, types.UniTuple(types.intp, len(shape)), like), build
