"""Lists of formulas for `glm`, and the reads that they take."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import frame

import fastreg
from fastreg.passes.job import Job
from fastreg.passes.runner import Runner

FORMULAS = ["k ~ a + g", "firm ~ b", "k ~ c | year"]


@pytest.fixture
def data():
    data = frame()
    data.loc[3, "b"] = np.nan
    return data


@pytest.fixture
def streamed(data, tmp_path, monkeypatch, blocks_of):
    """A file that is too large to keep, and a list that grows with each read of it."""
    data.to_parquet(path := tmp_path / "rows.parquet", row_group_size=130)
    reads, reduce = [], Runner.reduce
    blocks_of(130)
    monkeypatch.setattr(Job, "_keep_loaded", lambda job: None)
    monkeypatch.setattr(Runner, "reduce", lambda *given: reads.append(1) or reduce(*given))
    return path, reads


def assert_same(fits, expected):
    for fit, alone in zip(fits, expected, strict=True):
        assert (fit.formula, fit.n) == (alone.formula, alone.n)
        assert_allclose([fit.coef, fit.se], [alone.coef, alone.se], rtol=1e-7)
        assert_allclose([fit.null_deviance, fit.test.mae], [alone.null_deviance, alone.test.mae])


def test_each_is_as_if_alone(backend, data):
    options = {"family": "poisson", "offset": "log(c)", "cluster": "h", "test": "w > 2.7"}
    fits = fastreg.glm(FORMULAS, data, **options)
    assert_same(fits, [fastreg.glm(formula, data, **options) for formula in FORMULAS])


def test_they_take_the_reads_of_the_slowest(backend, streamed):
    (path, reads), counts, expected = streamed, [], []
    options = {"family": "poisson", "offset": "log(c)", "cov": "hc1", "test": "w > 2.7"}
    for formula in FORMULAS:
        expected.append(fastreg.glm(formula, path, **options))
        counts.append(len(reads) - sum(counts))
    assert_same(fastreg.glm(FORMULAS, path, **options), expected)
    assert len(reads) - sum(counts) == max(counts) > 5


@pytest.mark.parametrize("family", ["binomial", "gamma"])
def test_the_null_model_takes_no_read_of_its_own(streamed, data, family):
    (path, reads), formula = streamed, "I(k > 1) ~ a" if family == "binomial" else "k ~ a"
    fit = fastreg.glm(formula, path, family=family, offset="b / 4")
    assert len(reads) == 1 + fit.iterations
    null = fastreg.glm(formula.replace("a", "1"), data, family=family, offset="b / 4")
    assert_allclose(fit.null_deviance, null.deviance, rtol=1e-10)


@pytest.mark.parametrize("bad", ["b ~ a", "k ~ C(g, ref='west')"])
def test_one_failure_ends_them_all(streamed, bad):
    before = set(threading.enumerate())
    with pytest.raises(fastreg.FastregError, match="cannot be negative|no level 'west'"):
        fastreg.glm(["k ~ a", bad, "k ~ c"], streamed[0], family="poisson")
    for thread in set(threading.enumerate()) - before:
        thread.join(10 * thread.daemon)
        assert not (thread.daemon and thread.is_alive())
