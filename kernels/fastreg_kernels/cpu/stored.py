"""Reading numbers of any stored type from an address, as float64."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..layout import INT64, STORED_TYPES, UINT64
from .jit import inline, intrinsic
from .simd import INDEX, LANES, VECTOR, emit_transpose, fma, vector
from .twofold import two_sum

ITEM_BYTES = tuple(int(name[1]) for name in STORED_TYPES)


def _emit_read(builder: Any, name: str, address: Any, result: Any) -> Any:
    floats = {"f8": ir.DoubleType(), "f4": ir.FloatType()}
    item = floats.get(name) or ir.IntType(8 * int(name[1]))
    stored = ir.VectorType(item, LANES) if result == VECTOR else item
    value = builder.load(builder.inttoptr(address, stored.as_pointer()), align=1)
    convert = {"f": builder.fpext, "i": builder.sitofp, "u": builder.uitofp}[name[0]]
    return value if name == "f8" else convert(value, result)


def _emit_by_kind(
    builder: Any, kind: Any, results: list[Any], read: Callable[[str], list[Any]]
) -> list[Any]:
    slots = [cgutils.alloca_once(builder, result) for result in results]
    cases = [builder.append_basic_block(name) for name in STORED_TYPES]
    others, end = builder.append_basic_block("others"), builder.append_basic_block("end")
    # float64 is tested first, to spare the common case a jump table.
    builder.cbranch(builder.icmp_signed("==", kind, INDEX(0)), cases[0], others)
    builder.position_at_end(others)
    switch = builder.switch(kind, cases[1])
    for code, (name, case) in enumerate(zip(STORED_TYPES, cases, strict=True)):
        if code > 1:
            switch.add_case(INDEX(code), case)
        builder.position_at_end(case)
        for slot, value in zip(slots, read(name), strict=True):
            builder.store(value, slot)
        builder.branch(end)
    builder.position_at_end(end)
    return [builder.load(slot) for slot in slots]


def _reader(numba_type: Any, result: Any) -> Callable[..., Any]:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return _emit_by_kind(
            builder, args[0], [result], lambda name: [_emit_read(builder, name, args[1], result)]
        )[0]

    return intrinsic(lambda _, kind, address: (numba_type(types.int64, types.int64), emit))


read_vector = _reader(vector, VECTOR)
read_scalar = _reader(types.float64, ir.DoubleType())


@intrinsic
def read_transposed(_: Any, kind: Any, address: Any, stride: Any) -> Any:
    """LANES rows of LANES adjacent numbers each, as a vector for each column."""
    result = types.UniTuple(vector, LANES)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        rows = [builder.add(args[1], builder.mul(args[2], INDEX(i))) for i in range(LANES)]
        vectors = _emit_by_kind(
            builder,
            args[0],
            [VECTOR] * LANES,
            lambda name: [_emit_read(builder, name, row, VECTOR) for row in rows],
        )
        return context.make_tuple(builder, result, emit_transpose(builder, vectors))

    return result(types.int64, types.int64, types.int64), emit


@intrinsic
def write(_: Any, address: Any, value: Any) -> Any:
    """A number or a vector."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        builder.store(args[1], builder.inttoptr(args[0], args[1].type.as_pointer()), align=8)

    return types.void(types.int64, value), emit


@intrinsic
def read_word(_: Any, address: Any) -> Any:
    """Eight bytes, as an integer."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], INDEX.as_pointer()), align=1)

    return types.int64(types.int64), emit


@intrinsic
def _read_halves(_: Any, kind: Any, address: Any) -> Any:
    """A 64-bit integer as two floats that add up to it exactly."""
    result = types.UniTuple(types.float64, 2)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        bits = builder.load(builder.inttoptr(args[1], INDEX.as_pointer()), align=1)
        top, bottom = builder.and_(bits, INDEX(-2048)), builder.and_(bits, INDEX(2047))
        double, signed = ir.DoubleType(), builder.icmp_signed("==", args[0], INDEX(INT64))
        high = builder.select(signed, builder.sitofp(top, double), builder.uitofp(top, double))
        return context.make_tuple(builder, result, [high, builder.sitofp(bottom, double)])

    return result(types.int64, types.int64), emit


@inline
def is_long(kind: int) -> bool:
    """Whether values of this kind can have more digits than float64 holds."""
    return (kind == INT64) | (kind == UINT64)


@inline
def read_shifted(kind: int, address: int, ticks: int, origin: float) -> Any:
    """value - origin, rounded only after the subtraction."""
    if not is_long(kind):
        return read_scalar(kind, address) - origin
    top, bottom = _read_halves(kind, address)
    high, low = two_sum(top, bottom)
    scale = float(ticks)
    start = origin * scale
    return ((high - start) + (low - fma(origin, scale, -start))) / scale
