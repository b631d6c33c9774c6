"""How kernels are compiled."""

import logging
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from numba.core import codegen, compiler, event
from numba.core.types import unliteral

from .caching import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they can do without reference counts on array arguments.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """An entry point from Python, cached on disk."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


class _Source(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A helper's instructions, left for the kernels that link them to optimise and assemble.

    numba would do both for every helper, and again in each one that calls it.
    """

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        """Not yet."""

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _HelperCompiler(compiler.Compiler):  # type: ignore[misc]
    def __init__(self, typing: Any, target: Any, _: Any, *others: Any) -> None:
        super().__init__(typing, target, _Source(target.codegen(), "helper"), *others)


def helper(function: Function, **options: bool) -> Function:
    """A function that only kernels call."""
    dispatcher = numba.njit(
        no_cpython_wrapper=True, pipeline_class=_HelperCompiler, **options, **_OPTIONS
    )(function)
    # numba would compile it again for each constant that it is passed.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, named: template([*map(unliteral, args)], named)
    return cast(Function, dispatcher)


def inline(function: Function) -> Function:
    """A helper that belongs inside its caller's loop."""
    return helper(function, forceinline=True)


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
