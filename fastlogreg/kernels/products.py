"""The two matrix products from which every dense pass is made.

They are named as in BLAS, for whether a and b are transposed. Both add to `c`, and read `b` as
*lines*: runs that are contiguous in memory, which are the rows of a C-ordered array, or the columns
of a Fortran-ordered array or a DataFrame.

    gemm_nt:  c[k, line]    += sum over elements of a[k, element] * b[line, element]
    gemm_nn:  c[k, element] += sum over lines of    a[k, line]    * b[line, element]

`b` may be float32, or the bits of float16; all arithmetic is float64. The last axis of `c` is
contiguous, as is that of `a` in `gemm_nt`. The innermost blocks are Numba intrinsics on explicit
vectors, because the auto-vectoriser will not keep a block of sums in registers and leaves the
ragged ends scalar.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from fastlogreg.kernels.jit import Array, inner
from fastlogreg.kernels.raw import prefetch_at

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# Without instructions for float16, LLVM would call a function that may not be there.
READS_FLOAT16 = "+f16c" in _FEATURES or "+fp-armv8" in _FEATURES
LANES = 8 if "+avx512f" in _FEATURES else 4
_SOON = 2560  # bytes beyond the next lines: about what is read while memory answers
_DOUBLE, _INDEX, _INT32 = ir.DoubleType(), cgutils.intp_t, ir.IntType(32)
_VECTOR = ir.VectorType(_DOUBLE, LANES)


class Lines(NamedTuple):
    """Lines that lie anywhere: each starts `skip` elements after its address."""

    addresses: Array
    skip: int
    like: Array  # an empty array of the lines' dtype


class _Block:
    """Emits the instructions of one block. Operands 0, 1 and 2 are a, b and c."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.context, self.builder = context, builder
        self.operands = list(zip(signature.args, arguments, strict=True))
        self.k, self.first, cursor, self.pace = arguments[3:]
        self.cursor = cgutils.alloca_once_value(builder, cursor)
        self.scattered = not isinstance(signature.args[1], types.Array)

    def _array(self, kind: Any, value: Any) -> Any:
        return self.context.make_array(kind)(self.context, self.builder, value)

    def height(self, operand: int) -> Any:
        return self.builder.extract_value(self._array(*self.operands[operand]).shape, 0)

    def width(self, operand: int) -> Any:
        return self.builder.extract_value(self._array(*self.operands[operand]).shape, 1)

    def plus(self, index: Any, step: int) -> Any:
        return self.builder.add(index, _INDEX(step))

    def pointer(self, operand: int, line: Any, element: Any, strided: bool = False) -> Any:
        build, (kind, value) = self.builder, self.operands[operand]
        if isinstance(kind, types.Array):
            array, dtype = self._array(kind, value), kind.dtype
            line_stride, element_stride = cgutils.unpack_tuple(build, array.strides)
            address = build.add(build.ptrtoint(array.data, _INDEX), build.mul(line, line_stride))
            if strided:
                address, element = build.add(address, build.mul(element, element_stride)), _INDEX(0)
        else:
            addresses, skip, _ = cgutils.unpack_tuple(build, value)
            address = build.load(build.gep(self._array(kind[0], addresses).data, [line]))
            element, dtype = build.add(element, skip), kind[2].dtype
        start = build.inttoptr(address, self.context.get_data_type(dtype).as_pointer())
        return build.gep(start, [element])

    def _call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}")
        return self.builder.call(function, arguments)

    def shuffle(self, left: Any, right: Any, order: list[int]) -> Any:
        return self.builder.shuffle_vector(left, right, ir.VectorType(_INT32, len(order))(order))

    def spread(self, scalar: Any, lanes: int = LANES) -> Any:
        one = self.builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _INT32(0))
        return self.shuffle(one, one, [0] * lanes)

    def mask(self, first: Any, stop: Any, lanes: int = LANES) -> Any:
        left = self.spread(self.builder.sub(stop, first), lanes)
        return self.builder.icmp_signed("<", left.type(list(range(lanes))), left)

    def load(self, pointer: Any, mask: Any = None, lanes: int = LANES) -> Any:
        scalar = pointer.type.pointee
        kind = ir.VectorType(scalar, lanes)
        pointer = self.builder.bitcast(pointer, kind.as_pointer())
        if mask is None:
            value = self.builder.load(pointer, align=1)
        else:
            name = f"masked.load.v{lanes}{scalar.intrinsic_name}.p0"
            value = self._call(name, kind, pointer, _INT32(1), mask, kind(None))
        if isinstance(scalar, ir.IntType):
            value = self.builder.bitcast(value, ir.VectorType(ir.HalfType(), lanes))
        return value if scalar == _DOUBLE else self.builder.fpext(value, _VECTOR)

    def add_to(self, pointer: Any, value: Any, mask: Any = None) -> None:
        lanes = value.type.count
        value = self.builder.fadd(self.load(pointer, mask, lanes), value)
        pointer = self.builder.bitcast(pointer, value.type.as_pointer())
        if mask is None:
            self.builder.store(value, pointer, align=1)
        else:
            self._call(
                f"masked.store.v{lanes}f64.p0", ir.VoidType(), value, pointer, _INT32(1), mask
            )

    def prefetch(self, pointers: list[Any], n_steps: int) -> None:
        """Fetch ahead: from an array, `n_steps` paces on from the cursor; from `Lines`, as many
        bytes past each of `pointers` as the cursor says.
        """
        build, cursor = self.builder, self.builder.load(self.cursor)
        if self.scattered:
            targets = [build.add(build.ptrtoint(each, _INDEX), cursor) for each in pointers]
        else:
            targets = [build.add(cursor, build.mul(self.pace, _INDEX(i))) for i in range(n_steps)]
            build.store(build.add(targets[-1], self.pace), self.cursor)
        for target in targets:
            prefetch_at(build, target)

    def ask_again(self, pointers: list[Any]) -> None:
        """Fetch what is about to follow these places in b: a busy core may drop a first request."""
        build, strides = self.builder, self._array(*self.operands[1]).strides
        ahead = self.plus(build.mul(build.extract_value(strides, 0), _INDEX(len(pointers))), _SOON)
        for each in pointers:
            prefetch_at(build, build.add(build.ptrtoint(each, _INDEX), ahead))

    def sums(self, rows: int, columns: int) -> list[list[Any]]:
        zero = _VECTOR(None)
        return [
            [cgutils.alloca_once_value(self.builder, zero) for _ in range(columns)]
            for _ in range(rows)
        ]

    def multiply_add(self, sums: list[list[Any]], lefts: list[Any], rights: list[Any]) -> None:
        for column, right in enumerate(rights):
            for row, left in zip(sums, lefts, strict=True):
                old = self.builder.load(row[column])
                new = self._call(f"fmuladd.v{LANES}f64", _VECTOR, left, right, old)
                self.builder.store(new, row[column])

    def across(self, four: list[Any]) -> Any:
        """One vector that holds the totals of four."""

        def fold(left: Any, right: Any, low: list[int], high: list[int]) -> Any:
            return self.builder.fadd(
                self.shuffle(left, right, low), self.shuffle(left, right, high)
            )

        if LANES == 8:
            four = [fold(each, each, [0, 1, 2, 3], [4, 5, 6, 7]) for each in four]
        first, second = (fold(four[i], four[i + 1], [0, 4, 2, 6], [1, 5, 3, 7]) for i in (0, 2))
        return fold(first, second, [0, 1, 4, 5], [2, 3, 6, 7])


def _emit_gemm_nt(block: _Block, rows: int) -> None:
    """`rows` rows of a against four lines of b. Past the last line, that line stands in."""
    build, length, n_lines = block.builder, block.width(0), block.width(2)
    ks = [block.plus(block.k, row) for row in range(rows)]
    lines = [block.plus(block.first, step) for step in range(4)]
    last = block.plus(n_lines, -1)
    lines = [build.select(build.icmp_signed("<", line, last), line, last) for line in lines]
    a_rows = [block.pointer(0, k, _INDEX(0)) for k in ks]
    b_lines = [block.pointer(1, line, _INDEX(0)) for line in lines]
    sums = block.sums(rows, 4)

    def step(element: Any, mask: Any) -> None:
        lefts, rights = (
            [block.load(build.gep(start, [element]), mask) for start in starts]
            for starts in (a_rows, b_lines)
        )
        block.multiply_add(sums, lefts, rights)
        halfway = build.lshr(element, _INDEX(1))
        block.prefetch(
            [build.gep(line, [halfway]) for line in b_lines] if rows == 1 else [], LANES // 4
        )
        if rows == 1 and LANES == 8 and not block.scattered:
            block.ask_again([build.gep(line, [element]) for line in b_lines])

    whole = build.and_(length, _INDEX(-LANES))
    with cgutils.for_range_slice(build, _INDEX(0), whole, _INDEX(LANES)) as (element, _):
        step(element, None)
    with build.if_then(build.icmp_signed("<", whole, length)):
        step(whole, block.mask(whole, length))
    totals = [block.across([build.load(each) for each in row]) for row in sums]
    with build.if_else(build.icmp_signed("<=", block.plus(block.first, 4), n_lines)) as branches:
        for branch, ragged in zip(branches, (False, True), strict=True):
            with branch:
                mask = block.mask(block.first, n_lines, 4) if ragged else None
                for k, total in zip(ks, totals, strict=True):
                    block.add_to(block.pointer(2, k, block.first), total, mask)


def _emit_gemm_nn(block: _Block, rows: int, vectors: int, ragged: bool) -> None:
    """`rows` rows of c, `vectors` vectors wide."""
    build = block.builder
    ks = [block.plus(block.k, row) for row in range(rows)]
    elements = [block.plus(block.first, LANES * vector) for vector in range(vectors)]
    masks = [block.mask(element, block.width(2)) if ragged else None for element in elements]
    sums = block.sums(rows, vectors)
    with cgutils.for_range(build, block.width(0)) as loop:
        lefts = [block.spread(build.load(block.pointer(0, k, loop.index, True))) for k in ks]
        pointers = [block.pointer(1, loop.index, element) for element in elements]
        block.multiply_add(sums, lefts, list(map(block.load, pointers, masks)))
        block.prefetch(pointers[:: 8 // LANES], max(vectors * LANES // 16, 1))
    for k, row in zip(ks, sums, strict=True):
        for element, total, mask in zip(elements, row, masks, strict=True):
            block.add_to(block.pointer(2, k, element), build.load(total), mask)


def _blocks(emit: Callable[..., None], heights: tuple[int, ...], *shape: int) -> Any:
    """An intrinsic that runs down c from row k in blocks of these heights, giving the cursor."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block = _Block(context, builder, signature, arguments)
        n_rows, start = block.height(2), block.k
        for height in heights:
            stop = builder.sub(n_rows, builder.urem(builder.sub(n_rows, start), _INDEX(height)))
            with cgutils.for_range_slice(builder, start, stop, _INDEX(height)) as (block.k, _):
                emit(block, height, *shape)
            start = stop
        return builder.load(block.cursor)

    def blocks(
        typing: Any, a: Any, b: Any, c: Any, k: Any, first: Any, cursor: Any, pace: Any
    ) -> Any:
        return types.intp(a, b, c, *[types.intp] * 4), build

    return intrinsic(blocks)


# Three rows by four vectors is twelve sums, which with their operands fill sixteen registers.
# AVX-512 has twice as many.
TALLEST = 6 if LANES == 8 else 3
_HEIGHTS = tuple(height for height in (6, 3, 2) if height <= TALLEST)
_gemm_nt = _blocks(_emit_gemm_nt, (*_HEIGHTS, 1))
_gemm_nn = _blocks(_emit_gemm_nn, _HEIGHTS, 4, False)
_gemm_nn_end = _blocks(_emit_gemm_nn, _HEIGHTS, 2, True)
_gemm_nn_one = _blocks(_emit_gemm_nn, (1,), 8, False)
_gemm_nn_one_end = _blocks(_emit_gemm_nn, (1,), 4, True)


@inner
def gemm_nt(a: Array, b: Any, c: Array, cursor: int, pace: int) -> None:
    """c += a @ b.T"""
    for line in range(0, c.shape[1], 4):
        cursor = _gemm_nt(a, b, c, 0, line, cursor, pace)


@inner
def gemm_nn(a: Array, b: Any, c: Array, cursor: int, pace: int) -> None:
    """c += a @ b"""
    n_rows, length = c.shape
    whole = length - length % (4 * LANES)
    for element in range(0, whole if n_rows > 1 else 0, 4 * LANES):
        cursor = _gemm_nn(a, b, c, 0, element, cursor, pace)
    for element in range(whole, length if n_rows > 1 else 0, 2 * LANES):
        cursor = _gemm_nn_end(a, b, c, 0, element, cursor, pace)
    if n_rows % 3 == 1:  # blocks of 6, 3 and 2 then leave one row, which takes wider ones
        whole = length - length % (8 * LANES)
        for element in range(0, whole, 8 * LANES):
            cursor = _gemm_nn_one(a, b, c, n_rows - 1, element, cursor, pace)
        for element in range(whole, length, 4 * LANES):
            cursor = _gemm_nn_one_end(a, b, c, n_rows - 1, element, cursor, pace)
