"""Rows that come only once are summed in float64 just where each block proves it precise."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import exact_least_squares

import fastreg
from fastreg.statistics.gram import GramTable

pytestmark = pytest.mark.usefixtures("backend")


@pytest.fixture
def rounded(blocks_of, monkeypatch):
    """The parts in float64 that were tried."""
    found, start = [], GramTable.__init__

    def watched(table, packing, keys, exact, xp):
        found.extend([] if exact else [table])
        start(table, packing, keys, exact, xp)

    blocks_of(100)
    monkeypatch.setattr(GramTable, "__init__", watched)
    return found


def pieces(data):
    return ({name: v[at : at + 100] for name, v in data.items()} for at in range(0, 400, 100))


@pytest.mark.parametrize(("nearness", "tried"), [(1, 4), (2.0**-20, 2)])
def test_blocks_turn_exact_once_one_fails(rounded, nearness, tried):
    """One thread fills two states in turn, and each finds out for itself."""
    a, d, noise = np.random.default_rng(0).normal(size=(3, 400))
    data = {"a": a + 1e6, "b": a + d * nearness, "y": a + d + noise}
    rounded.clear()
    fit = fastreg.ols("y ~ a + b", pieces(data), threads=1)
    exact = exact_least_squares([data["a"], data["b"]], data["y"])[0]
    assert_allclose(fit.coef, exact, rtol=1e-12)
    assert (len(rounded), fit.n) == (tried, 400)


def test_a_late_wild_block_and_gaps_are_counted_once(rounded):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 400))
    a[350] = b[350] = 1e9
    a[[5, 320]] = np.nan
    data = {"a": a, "b": b, "y": b + noise}
    fit, whole = (fastreg.ols("y ~ a + b", d) for d in (pieces(data), data))
    assert (fit.n, fit.n_dropped) == (398, 2)
    assert_allclose([fit.coef, fit.se], [whole.coef, whole.se], rtol=1e-11)
