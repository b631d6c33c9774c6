import gc
import weakref

import numpy as np
import pytest

import fastreg


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def columns(seed):
    return dict(
        zip("xy", (np.random.default_rng([seed, j]).normal(size=50) for j in (0, 1)), strict=True)
    )


def test_a_call_lets_go_of_its_arrays(no_collector):
    data = columns(0)
    alive = weakref.ref(data["x"])
    fastreg.ols("y ~ x", data).predict(data)
    del data
    assert alive() is None


def test_the_pieces_of_an_iterator_do_not_pile_up(no_collector):
    alive, most = [], []

    def pieces():
        for seed in range(60):
            piece = columns(seed)
            alive.append(weakref.ref(piece["x"]))
            most.append(sum(ref() is not None for ref in alive))
            yield piece

    assert fastreg.ols("y ~ x", pieces(), threads=1).n == 3000
    assert max(most) < 10
