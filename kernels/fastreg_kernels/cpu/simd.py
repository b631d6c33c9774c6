"""A float64 vector as a numba type. LLVM's own vectoriser cannot be relied on for these loops."""

import operator
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import lower_builtin, models, register_model, type_callable

from .jit import intrinsic

_FEATURES = (
    codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
).split(",")
LANES = 8 if "+avx512f" in _FEATURES else 4
LINE = 64

INDEX = ir.IntType(64)
VECTOR = ir.VectorType(ir.DoubleType(), LANES)
ZERO = ir.Constant(VECTOR, [0.0] * LANES)

Vector = Any


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name=f"fastreg_vector{LANES}")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, VECTOR)


register_model(_VectorType)(_VectorModel)
vector = _VectorType()


def _define(operation: Any, instruction: str) -> None:
    def typer(left: Any, right: Any) -> Any:
        return vector if left == right == vector else None

    type_callable(operation)(lambda _: typer)
    lower_builtin(operation, _VectorType, _VectorType)(
        lambda _, builder, __, operands: getattr(builder, instruction)(*operands)
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def emit_math(builder: Any, name: str, *operands: Any) -> Any:
    """Call one of LLVM's maths intrinsics on scalars or vectors."""
    kind = operands[0].type
    suffix = f"v{LANES}f64" if kind == VECTOR else "f64"
    signature = ir.FunctionType(kind, [kind] * len(operands))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, operands)


def emit_shuffle(builder: Any, left: Any, right: Any, lanes: Sequence[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), LANES), list(lanes))
    return builder.shuffle_vector(left, right, mask)


def emit_splat(builder: Any, scalar: Any) -> Any:
    single = builder.insert_element(ZERO, scalar, INDEX(0))
    return emit_shuffle(builder, single, single, [0] * LANES)


def emit_exchange(builder: Any, left: Any, right: Any, width: int) -> tuple[Any, Any]:
    """Swap the odd runs of `width` lanes in `left` with the even runs in `right`."""
    even = [lane - width + LANES if lane & width else lane for lane in range(LANES)]
    odd = [lane + width for lane in even]
    return emit_shuffle(builder, left, right, even), emit_shuffle(builder, left, right, odd)


def emit_transpose(builder: Any, vectors: Sequence[Any]) -> list[Any]:
    result = list(vectors)
    for width in (1, 2, 4)[: LANES.bit_length() - 1]:
        for i in (i for i in range(LANES) if not i & width):
            result[i], result[i + width] = emit_exchange(
                builder, result[i], result[i + width], width
            )
    return result


def emit_totals(builder: Any, vectors: Sequence[Any]) -> Any:
    """A vector whose lane i is the sum of the lanes of `vectors[i]`."""
    width = 1
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [builder.fadd(*emit_exchange(builder, *pair, width)) for pair in pairs]
        width *= 2
    return vectors[0]


def emit_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """A pointer to element `index` of a contiguous array, counting as if it were flat."""
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def emit_load(builder: Any, pointer: Any) -> Any:
    return builder.load(builder.bitcast(pointer, VECTOR.as_pointer()), align=8)


def emit_store(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, VECTOR.as_pointer()), align=8)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return emit_load(builder, emit_pointer(context, builder, array, *args))

    return vector(array, types.int64), emit


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        emit_store(builder, emit_pointer(context, builder, array, *args[:2]), args[2])

    return types.void(array, types.int64, vector), emit


@intrinsic
def item(_: Any, array: Any, index: Any) -> Any:
    """array.flat[index], without the instructions that would wrap a negative index."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(emit_pointer(context, builder, array, *args))

    return array.dtype(array, types.int64), emit


@intrinsic
def set_item(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store(args[2], emit_pointer(context, builder, array, *args[:2]))

    return types.void(array, types.int64, array.dtype), emit


def _emit_scattered(context: Any, builder: Any, kinds: Any, args: Any) -> list[Any]:
    """Pointers to array[start + offsets[first + i]] for each lane i."""
    start = emit_pointer(context, builder, kinds[0], args[0], args[1])
    offsets = emit_pointer(context, builder, kinds[2], args[2], args[3])
    lanes = (builder.load(builder.gep(offsets, [INDEX(i)])) for i in range(LANES))
    return [builder.gep(start, [offset]) for offset in lanes]


@intrinsic
def gather(_: Any, array: Any, start: Any, offsets: Any, first: Any) -> Any:
    """Lane i is array[start + offsets[first + i]]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = ZERO
        for lane, pointer in enumerate(_emit_scattered(context, builder, signature.args, args)):
            result = builder.insert_element(result, builder.load(pointer), INDEX(lane))
        return result

    return vector(array, types.int64, offsets, types.int64), emit


@intrinsic
def gather_transposed(_: Any, array: Any, start: Any, offsets: Any, first: Any) -> Any:
    """Vector r is `gather` at start + r."""
    result = types.UniTuple(vector, LANES)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = _emit_scattered(context, builder, signature.args, args)
        vectors = emit_transpose(builder, [emit_load(builder, at) for at in pointers])
        return context.make_tuple(builder, result, vectors)

    return result(array, types.int64, offsets, types.int64), emit


@intrinsic
def items(_: Any, array: Any, first: Any) -> Any:
    """LANES of them, which then stay in registers whatever is stored."""
    result = types.UniTuple(array.dtype, LANES)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        start = emit_pointer(context, builder, array, *args)
        found = [builder.load(builder.gep(start, [INDEX(i)])) for i in range(LANES)]
        return context.make_tuple(builder, result, found)

    return result(array, types.int64), emit


@intrinsic
def address_of(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.ptrtoint(emit_pointer(context, builder, array, *args), INDEX)

    return types.int64(array, types.int64), emit


@intrinsic
def take_room(_: Any, room: Any, count: Any) -> Any:
    """The `count` items from the first cache line's start in a flat array, and those after them.

    Kernels allocate nothing, and one array costs their callers less than many.
    """
    result = types.UniTuple(room, 2)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        whole = context.make_array(room)(context, builder, args[0])
        gap = builder.and_(builder.neg(builder.ptrtoint(whole.data, INDEX)), INDEX(LINE - 1))
        first = builder.udiv(gap, whole.itemsize)
        end, parts = builder.add(first, args[1]), []
        for start, size in ((first, args[1]), (end, builder.sub(whole.nitems, end))):
            part = context.make_array(room)(context, builder, args[0])
            part.data, part.nitems = builder.gep(whole.data, [start]), size
            part.shape = cgutils.pack_array(builder, [size])
            parts.append(part._getvalue())
        return context.make_tuple(builder, result, parts)

    return result(room, types.int64), emit


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    return vector(types.float64), lambda _, builder, __, args: emit_splat(builder, args[0])


@intrinsic
def first_lane(_: Any, value: Any) -> Any:
    return types.float64(vector), lambda _, b, __, args: b.extract_element(args[0], INDEX(0))


@intrinsic
def lane_sum(_: Any, value: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.extract_element(emit_totals(builder, [args[0]] * LANES), INDEX(0))

    return types.float64(vector), emit


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c with one rounding, on scalars or vectors."""
    return a(a, a, a), lambda _, builder, __, args: emit_math(builder, "fma", *args)


@intrinsic
def magnitude(_: Any, value: Any) -> Any:
    return vector(vector), lambda _, builder, __, args: emit_math(builder, "fabs", *args)


@intrinsic
def square_root(_: Any, value: Any) -> Any:
    return vector(vector), lambda _, builder, __, args: emit_math(builder, "sqrt", *args)


@intrinsic
def where_above(_: Any, a: Any, b: Any, chosen: Any, otherwise: Any) -> Any:
    """Lane by lane, `chosen` if a > b, which NaN never is."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args[:2]), *args[2:])

    return vector(vector, vector, vector, vector), emit


@intrinsic
def negative(_: Any, value: Any) -> Any:
    return value(value), lambda _, builder, __, args: builder.fneg(args[0])


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start bringing a line into the second-level cache. Any address is safe."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        flag = ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        builder.call(function, [pointer, flag(0), flag(2), flag(1)])

    return types.void(types.int64), emit
