from contextlib import contextmanager
from math import prod

import numpy as np
from cupy._array import Pinned
from cupy.cuda import _local


def empty_pinned(shape, dtype=float):
    return np.frombuffer(Pinned(prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)


@contextmanager
def errstate(*, linalg=None):
    _local.linalg = linalg
    try:
        yield
    finally:
        _local.linalg = "ignore"
