"""An array that computes with NumPy, but meets host arrays only where CuPy's does."""

import operator
import sys
from types import SimpleNamespace

import numpy as np

from .cuda import Device, DeviceFault, Memory, card, count_launch, get_current_stream

_NUMPY_ONLY_KEYWORDS = {"where", "initial", "stable", "mode", "sorted"}
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


class Pinned(bytearray):
    """Host memory from which a copy does not wait."""


def _owner(values):
    while isinstance(values, np.ndarray | memoryview):
        base = values.obj if isinstance(values, memoryview) else values.base
        if base is None:
            break
        values = base
    return values


def _unwrap(value, found, allows_host=False):
    if isinstance(value, ndarray):
        found.append(value)
        return value._values
    if type(value) in (list, tuple):
        return type(value)(_unwrap(item, found, allows_host) for item in value)
    if isinstance(value, np.ndarray) and not allows_host:
        raise TypeError(f"Unsupported type {type(value)}")
    return value


def _view_of(result, inputs):
    if isinstance(result, np.ndarray):
        for array in inputs:
            if result is array._values:
                return array
            if _owner(result) is _owner(array._values):
                return ndarray(result, array._memory)
    return None


def _begin(read=(), written=()):
    stream = get_current_stream()
    stream.begin()
    for array in read:
        array._memory.use(stream, writes=False)
    for array in written:
        array._memory.use(stream, writes=True)


def _count(name, args):
    if name == "__matmul__":
        card.clock += args[0].size * args[1].shape[-1] / card.float64_rate
    if name in ("zeros", "zeros_like") or (name == "fill" and args[1] == 0):
        card.counts["memsets"] += 1
    else:
        count_launch(name)


def allocated(values, order="C"):
    """A new device array that takes over `values`."""
    values = np.asarray(values, order=order)
    if values.dtype.kind not in "biufc" and values.dtype.name != "bfloat16":
        raise ValueError(f"Unsupported dtype {values.dtype}")
    array = ndarray(values, Memory(values.nbytes))
    array._memory.use(get_current_stream(), writes=True)
    return array


def on_device(function, may_view=False, order="C", host_from=None, in_place=False):
    """`function` for device arrays. Arguments from number `host_from` may be host arrays."""

    def call(*args, **keywords):
        if refused := _NUMPY_ONLY_KEYWORDS & keywords.keys():
            raise TypeError(f"CuPy does not take {refused}")
        inputs, written = [], [args[0]] if in_place else []
        first_host = len(args) if host_from is None else host_from
        args = [_unwrap(arg, inputs, i >= first_host) for i, arg in enumerate(args)]
        keywords = {k: _unwrap(v, written if k == "out" else inputs) for k, v in keywords.items()}
        with np.errstate(all="ignore"):
            if may_view and (view := _view_of(function(*args, **keywords), inputs)) is not None:
                return view  # Taking a view is no work for the card, so it waits for nothing.
            _begin(inputs, written)
            _count(function.__name__, args)
            result = function(*args, **keywords)

        def wrap(part):
            view = _view_of(part, written + inputs)
            return allocated(part, order) if view is None else view

        if isinstance(result, tuple | list):
            return tuple(map(wrap, result))
        return None if result is None else wrap(result)

    return call


def _is_basic(index):
    parts = index if isinstance(index, tuple) else (index,)
    return not any(isinstance(part, ndarray | np.ndarray | list) for part in parts)


def _get(values, index):
    parts = index if isinstance(index, tuple) else (index,)
    # With an ellipsis, one entry is a view, as it is in CuPy.
    return values[parts if any(part is ... for part in parts) else (*parts, ...)]


def _set(values, index, new):
    values[index] = new
    if not _is_basic(index):
        found = np.asarray(values[index])
        wanted = np.empty_like(found)
        wanted[...] = new
        if not np.array_equal(found, wanted, equal_nan=True):
            raise DeviceFault("an index repeats, and on a GPU any of its values may win")


_get_view = on_device(_get, may_view=True)
_gather = on_device(_get, host_from=1)
_scatter = on_device(_set, host_from=1, in_place=True)


class ndarray:
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, values, memory):
        self._values, self._memory = values, memory

    device = property(lambda self: Device())
    T = property(lambda self: self.transpose())

    @property
    def data(self):
        """An address is taken for a kernel to read from."""
        self._memory.use(get_current_stream(), writes=False)
        return SimpleNamespace(ptr=self._values.ctypes.data)

    @property
    def __cuda_array_interface__(self):
        return self._values.__array_interface__

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream=None):
        return self

    def __array__(self, *args, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        if ufunc.__name__ in _COMPARISONS:  # NumPy turns its scalars into arrays for these.
            inputs = [x[()] if isinstance(x, np.ndarray) else x for x in inputs]
        function = getattr(sys.modules[__package__], ufunc.__name__, None)
        is_known = function and method == "__call__"
        return function(*inputs, **keywords) if is_known else NotImplemented

    def __array_function__(self, function, types, args, keywords):
        found = sys.modules[__package__]
        for name in (*function.__module__.split(".")[1:], function.__name__):
            found = getattr(found, name, None)
        return found(*args, **keywords) if found else NotImplemented

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index):
        return (_get_view if _is_basic(index) else _gather)(self, index)

    def __setitem__(self, index, value):
        is_host = isinstance(value, np.ndarray | list | tuple)
        if _is_basic(index) and is_host and np.size(value) != 1:
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        _scatter(self, index, value)

    def __reduce__(self):
        return sys.modules[__package__].asarray, (self.get(),)

    def __repr__(self):
        return f"device {self._values!r}"

    def __format__(self, spec):
        return format(self.get(), spec)

    def get(self, *, out=None):
        _begin([self])
        get_current_stream().synchronize()
        card.bytes_to_host += self.nbytes
        card.counts["downloads"] += 1
        if out is None:
            return self._values.copy()
        if (out.dtype, out.shape) != (self.dtype, self.shape):
            raise TypeError("get() takes a host array of the same type and shape")
        out[...] = self._values
        return out

    def set(self, arr, stream=None):
        if not (isinstance(arr, np.ndarray) and (arr.dtype, arr.shape) == (self.dtype, self.shape)):
            raise TypeError("set() takes a host array of the same type and shape")
        if not (self.flags.c_contiguous or self.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        stream = stream or get_current_stream()
        stream.issued += 1
        self._memory.use(stream, writes=True)
        source = arr if isinstance(_owner(arr), Pinned) else arr.copy()
        stream.copies.append((stream.issued, self._values, source))
        card.bytes_to_device += self.nbytes
        card.counts["uploads"] += 1


def _define(names, make):
    for name in names.split():
        setattr(ndarray, name, make(name))


def _method(name):
    return getattr(np.ndarray, name)


def _operator(name):
    function = on_device(_method(name), in_place=name.startswith("__i") and name != "__invert__")

    def apply(*operands):
        if any(isinstance(operand, list | tuple) for operand in operands):
            raise TypeError("Unsupported type <class 'list'>")
        return function(*operands)

    return apply


_define(
    "shape dtype ndim size nbytes itemsize strides flags",
    lambda name: property(operator.attrgetter(f"_values.{name}")),
)
_define(
    "__bool__ __int__ __float__ item tolist",
    lambda name: lambda self: _method(name)(self.get()),
)
_define(
    "reshape ravel view transpose swapaxes diagonal squeeze",
    lambda name: on_device(_method(name), may_view=True),
)
_define("astype", lambda name: on_device(_method(name), may_view=True, order="K"))
_define("take", lambda name: on_device(_method(name), host_from=1))
_define("fill sort", lambda name: on_device(_method(name), in_place=True))
_define(
    "all any argmax argmin argsort clip copy cumsum dot flatten max mean min nonzero prod repeat "
    "round std sum trace var",
    lambda name: on_device(_method(name)),
)
for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
    _define(f"__{_name}__ __r{_name}__ __i{_name}__", _operator)
_define(
    "__eq__ __ne__ __lt__ __le__ __gt__ __ge__ __neg__ __pos__ __abs__ __invert__ __matmul__ "
    "__rmatmul__",
    _operator,
)
