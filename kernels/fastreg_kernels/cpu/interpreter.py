"""Running a program's code on a tile. Register i starts at i * pitch."""

from typing import Any

from numba import types
from numba.core import cgutils

from ..operations import (
    CONSTANTS,
    FIELD_BITS,
    FIELDS,
    HEADER,
    INPUTS,
    INSTRUCTIONS,
    OPERATIONS,
    OUTPUTS,
)
from .elementary import BINARY, FLOATS, SPAN, TERNARY, UNARY, Lanes
from .jit import helper, inline, intrinsic
from .simd import INDEX, LANES, LINE, emit_pointer, item, splat, store
from .tile import fetch_ahead

Array = Any
_FIELD = (1 << FIELD_BITS) - 1
_PARAMETER = OPERATIONS.index("parameter")


@intrinsic
def _sweep(_: Any, word: Any, registers: Any, pitch: Any, count: Any) -> Any:
    """Carry out one instruction for `count` rows."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        def register(place: int) -> Any:
            number = builder.and_(builder.lshr(args[0], INDEX(place * FIELD_BITS)), INDEX(_FIELD))
            return emit_pointer(context, builder, registers, args[1], builder.mul(number, args[2]))

        starts = list(map(register, range(FIELDS)))
        end = builder.append_basic_block("end")
        switch = builder.switch(builder.lshr(args[0], INDEX(FIELDS * FIELD_BITS)), end)
        for arity, operations in enumerate((UNARY, BINARY, TERNARY), 1):
            for name, operation in operations.items():
                builder.position_at_end(case := builder.append_basic_block(name))
                switch.add_case(INDEX(OPERATIONS.index(name)), case)
                with cgutils.for_range_slice(builder, INDEX(0), args[3], INDEX(SPAN)) as (row, _):
                    target, *sources = (
                        builder.bitcast(builder.gep(start, [row]), FLOATS.as_pointer())
                        for start in starts[: 1 + arity]
                    )
                    operands = (Lanes(builder, builder.load(at, align=8)) for at in sources)
                    builder.store(operation(*operands).value, target, align=8)
                builder.branch(end)
        builder.position_at_end(end)

    return types.void(types.int64, registers, types.int64, types.int64), emit


@inline
def spread(tile: Array, start: int, count: int, value: float) -> None:
    for at in range(start, start + count, LANES):
        store(tile, at, splat(value))


@inline
def eta_register(code: Array) -> Any:
    return 1 + code[INPUTS]


@inline
def output_register(code: Array, output: int) -> Any:
    return item(code, HEADER + code[CONSTANTS] + output)


@helper
def set_constants(code: Array, registers: Array, pitch: int) -> None:
    spread(registers, 0, pitch, 1.0)
    for i in range(code[CONSTANTS]):
        spread(registers, (eta_register(code) + 1 + i) * pitch, pitch, _as_float(code[HEADER + i]))


@intrinsic
def _as_float(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(types.float64))

    return types.float64(types.int64), emit


@helper
def interpret(
    code: Array,
    coef: Array,
    key: int,
    keys: Array,
    registers: Array,
    pitch: int,
    count: int,
    ahead: Any,
    next_row: int,
) -> None:
    """The rows share `key`; or, if that is negative, each has its own in `keys`.

    Meanwhile as many rows from `next_row` are fetched. `ahead` holds their streams and row's bytes.
    """
    cursor, quota = (0, 0), ahead[1] * count // (LINE * max(code[INSTRUCTIONS], 1)) + 1
    first = HEADER + code[CONSTANTS] + code[OUTPUTS]
    for at in range(first, first + code[INSTRUCTIONS]):
        word, cursor = item(code, at), fetch_ahead(ahead[0], next_row, count, cursor, quota)
        if word >> FIELDS * FIELD_BITS != _PARAMETER:
            _sweep(word, registers, pitch, count)
            continue
        target, number = (word & _FIELD) * pitch, word >> FIELD_BITS & _FIELD
        if key >= 0:
            spread(registers, target, count, coef[key, number])
        else:
            for r in range(count):
                registers[target + r] = coef[keys[r], number]
