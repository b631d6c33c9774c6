"""How kernels are compiled and cached."""

import logging
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they can do without reference counts on array arguments.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_PACKAGE = Path(__file__).parent
_SOURCES = [*sorted(_PACKAGE.glob("*.py")), _PACKAGE.parent / "layout.py"]
_DIGEST = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES))


def kernel(function: Function) -> Function:
    """An entry point from Python, cached on disk wherever something is writable."""
    # numba watches only a kernel's own file. The digest renames the cache when a helper changes.
    function.__qualname__ += f"_{_DIGEST:08x}"
    try:
        return cast(Function, numba.njit(nogil=True, cache=True, **_OPTIONS)(function))
    except RuntimeError:  # No cache folder can be written.
        return cast(Function, numba.njit(nogil=True, **_OPTIONS)(function))


def helper(function: Function) -> Function:
    """A function that only kernels call."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inline(function: Function) -> Function:
    """A helper that belongs inside its caller's loop."""
    options = {"no_cpython_wrapper": True, "forceinline": True, **_OPTIONS}
    return cast(Function, numba.njit(**options)(function))


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """A function written as LLVM instructions: `definition` returns a signature and an emitter."""
    return cast(Callable[..., Any], numba.extending.intrinsic(definition))


@cache
def _announce() -> None:
    logging.getLogger("fastreg").info("Compiling kernels for this CPU. Later runs reuse them.")


class _Announcer(event.Listener):  # type: ignore[misc]
    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"].py_func.__module__.startswith(__package__):
            _announce()

    def on_end(self, compilation: Any) -> None:
        """Only the start is news."""


event.register("numba:compile", _Announcer())
