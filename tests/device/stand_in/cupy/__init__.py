"""A strict stand-in for CuPy. To use another of its functions, add the name to a list below."""

import builtins
from types import SimpleNamespace

import numpy as np

from . import cuda
from ._array import _begin, allocated, ndarray, on_device
from ._launch import RawKernel as RawKernel
from .cuda import card

_MAKERS = "arange eye full identity linspace ones tri zeros"
_VIEWS = "ascontiguousarray broadcast_to expand_dims moveaxis ravel reshape swapaxes transpose"
_COMPUTED = """
    all allclose any argmax argmin argsort array_equal bincount clip column_stack concatenate copy
    count_nonzero cumsum diag diagonal diff dot flatnonzero full_like hstack isin max mean min
    nan_to_num nanmax nanmin nansum nonzero ones_like outer pad prod repeat round searchsorted
    sort stack sum take_along_axis tile trace tril triu unique vstack zeros_like
"""
_NUMPY_ONLY_UFUNCS = {"bitwise_count", "isnat", "matvec", "spacing", "vecdot", "vecmat"}
_UFUNCS = {
    name for name in np.__all__ if isinstance(vars(np).get(name), np.ufunc)
} - _NUMPY_ONLY_UFUNCS


def _of_arrays(function):
    """CuPy's functions, unlike its ufuncs, take no list or scalar in place of an array."""
    call = on_device(function)

    def checked(first, *args, **keywords):
        arrays = first if isinstance(first, list | tuple) else [first]
        if not (arrays and builtins.all(isinstance(array, ndarray) for array in arrays)):
            raise TypeError(f"{function.__name__} takes device arrays, not {type(first)}")
        return call(first, *args, **keywords)

    return checked


globals().update({name: on_device(getattr(np, name)) for name in (*_MAKERS.split(), *_UFUNCS)})
globals().update({name: on_device(getattr(np, name), may_view=True) for name in _VIEWS.split()})
globals().update({name: _of_arrays(getattr(np, name)) for name in _COMPUTED.split()})
where = _of_arrays(np.where)
take = ndarray.take
einsum = on_device(np.einsum, order="K", host_from=1)
float32, float64, int32, int64, uint8 = np.float32, np.float64, np.int32, np.int64, np.uint8
uint64 = np.uint64
inf, nan = np.inf, np.nan
__version__ = "stand-in"


def ndim(a):
    return a.ndim


def empty(shape, dtype=float, order="C"):
    """Every bit is set, so that a float which nothing wrote is NaN."""
    values = np.empty(shape, dtype, order)
    values.ravel(order).view(np.uint8).fill(255)
    return ndarray(values, cuda.Memory(values.nbytes))


def empty_like(prototype, dtype=None):
    return empty(prototype.shape, dtype or prototype.dtype)


def asarray(a, dtype=None):
    if isinstance(a, ndarray):
        return a.astype(dtype or a.dtype, copy=False)
    values = np.array(a, dtype)
    _begin()
    card.bytes_to_device += values.nbytes
    card.counts["uploads"] += 1
    return allocated(values, "F" if values.flags.f_contiguous else "C")


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


def from_dlpack(array):
    return array.__dlpack__(stream=1)[...]


def get_default_memory_pool():
    return cuda.MemoryPool()


def _random_state(seed):
    state = np.random.RandomState(seed)
    names = ("standard_normal", "random_sample")
    return SimpleNamespace(**{name: on_device(getattr(state, name)) for name in names})


random = SimpleNamespace(RandomState=_random_state)


def _cholesky(a):
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        if getattr(cuda._local, "linalg", "ignore") == "raise":
            raise
        return np.tril(a)


linalg = SimpleNamespace(
    cholesky=on_device(_cholesky), solve=on_device(np.linalg.solve), norm=on_device(np.linalg.norm)
)
