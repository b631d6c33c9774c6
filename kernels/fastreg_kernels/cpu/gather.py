"""Copying many runs of bytes in one call, and so with one release of the GIL."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .jit import intrinsic, kernel
from .simd import address_of

Array = Any


@intrinsic
def _copy(_: Any, target: Any, source: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointers = (builder.inttoptr(at, ir.IntType(8).as_pointer()) for at in args[:2])
        cgutils.raw_memcpy(builder, *pointers, args[2], 1)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int64), emit


@kernel
def gather(runs: Array, target: Array) -> None:
    """Each row of `runs` is an address, a count of bytes, and where in `target` they go."""
    for i in range(len(runs)):
        _copy(address_of(target, runs[i, 2]), runs[i, 0], runs[i, 1])
