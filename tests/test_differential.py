"""Seeded problems that mix features, against a dense reference. FASTREG_DRAWS asks for more."""

import os
import warnings

import numpy as np
import pytest
from differential.checks import Comparison
from differential.families import FamilyComparison
from differential.problems import FAMILIES, draw

import fastreg
from fastreg.backends.cpu import Cpu
from fastreg.fitting.glm.fit import Iterated

DRAWS = int(os.environ.get("FASTREG_DRAWS", 200))
# Later draws that have each caught a fault which the first ones miss.
RARE = [510, 825, 1736, 1940, 1993, 3039, 3301]
RARE_FOR_FAMILIES = [61, 320, 335, 670]

pytestmark = [
    pytest.mark.sweep,
    pytest.mark.skipif(
        np.finfo(np.longdouble).nmant < 63, reason="the reference needs extended precision"
    ),
]


@pytest.fixture
def fitted(blocks_of, monkeypatch):
    def fit(problem):
        if problem.block_rows:
            blocks_of(problem.block_rows)
        for name, value in problem.tuning.items():
            monkeypatch.setattr(name, value)
        return getattr(fastreg, problem.model)(problem.formula, problem.data, **problem.options)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fastreg.FastregWarning)
        yield fit


def compare(problem, result, kind=Comparison):
    data, new = problem.data, problem.new
    if "by" not in problem.options:
        return kind(problem, result, data, new).run()
    for key, fit in result.items():
        kind(problem, fit, data[data.s == key], new[new.s == key]).run()


@pytest.mark.parametrize("seed", sorted({*range(DRAWS), *RARE}))
def test_on_the_cpu(fitted, seed):
    problem = draw(seed)
    compare(problem, fitted(problem))


@pytest.mark.parametrize("seed", sorted({*range(DRAWS // 5), *RARE_FOR_FAMILIES}))
def test_every_family(fitted, seed):
    problem = draw(seed, FAMILIES[seed % len(FAMILIES)])
    compare(problem, fitted(problem), FamilyComparison)


@pytest.mark.parametrize("seed", range(10**6, 10**6 + DRAWS // 10))
def test_on_cuda(cupy, fitted, seed):
    problem = draw(seed)
    compare(problem, result := fitted(problem))
    assert result.backend == "cuda"


@pytest.mark.parametrize("number", range(0, len(FAMILIES), 2))
def test_families_on_cuda(cupy, fitted, number):
    problem = draw(10**6 + number, FAMILIES[-1 - number])
    compare(problem, fitted(problem), FamilyComparison)


def test_most_draws_go_the_way_of_large_data(fitted, monkeypatch):
    rounded, warm, gram, warm_start = set(), set(), Cpu.add_grams, Iterated._warm_start

    def watched_gram(backend, rows, keys, grams, *tables):
        gram(backend, rows, keys, grams, *tables)
        squares = grams.float64_squares
        rounded.update([seed] if squares is not None and squares.any() else [])

    def watched_start(*arguments):
        start = warm_start(*arguments)
        warm.update([] if start is None else [seed])
        return start

    for seed in range(60):
        monkeypatch.setattr(Cpu, "add_grams", watched_gram)
        monkeypatch.setattr(Iterated, "_warm_start", watched_start)
        fitted(draw(seed))
        monkeypatch.undo()
    assert len(rounded) > 40 and len(warm) >= 3
