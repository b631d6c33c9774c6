"""Copying runs of bytes that a GPU will read, in one call and so with one release of the GIL."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .jit import intrinsic, kernel
from .simd import INDEX, address_of

Array = Any
_LINE = 64


@intrinsic
def _copy(_: Any, target: Any, source: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointers = (builder.inttoptr(at, ir.IntType(8).as_pointer()) for at in args[:2])
        cgutils.raw_memcpy(builder, *pointers, args[2], 1)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int64), emit


@intrinsic
def _stream_line(_: Any, target: Any, source: Any) -> Any:
    """Write a whole cache line past the caches, which spares reading it first."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        line = ir.VectorType(INDEX, _LINE // 8).as_pointer()
        value = builder.load(builder.inttoptr(args[1], line), align=1)
        store = builder.store(value, builder.inttoptr(args[0], line), align=_LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
        return context.get_dummy_value()

    return types.void(types.int64, types.int64), emit


@intrinsic
def _fence(_: Any) -> Any:
    def emit(context: Any, builder: Any, *_: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.void(), emit


@kernel
def gather(runs: Array, target: Array) -> None:
    """Each row of `runs` is an address, a count of bytes, and where in `target` they go."""
    for i in range(len(runs)):
        source, size, to = runs[i, 0], runs[i, 1], address_of(target, runs[i, 2])
        head = min(-to % _LINE, size)
        tail = size - (size - head) % _LINE
        _copy(to, source, head)
        for at in range(head, tail, _LINE):
            _stream_line(to + at, source + at)
        _copy(to + tail, source + tail, size - tail)
    _fence()
