import numpy as np
import pytest

from fastreg import backends
from fastreg.backends import Workload


@pytest.fixture
def on(backend):
    chosen = backends.choose(backend, Workload(1, 1), 1)[0]
    with chosen.active():
        yield chosen


@pytest.fixture
def rng():
    return np.random.default_rng(0)
