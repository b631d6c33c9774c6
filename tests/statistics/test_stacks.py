"""Targets whose gaps differ are summed and solved together, and each is as it would be alone."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from reference import exact_least_squares, frame

import fastreg
from fastreg import tuning

TARGETS = ["y", "z1", "z2", "log(c)", "z3"]


@pytest.fixture
def _a_few_targets_at_a_time(monkeypatch):
    for name in ("CPU", "CUDA"):
        monkeypatch.setattr(tuning, name, getattr(tuning, name)._replace(batch_values=700))
    monkeypatch.setattr("fastreg.backends.cpu.Cpu.sizes", tuning.CPU)


def with_gaps():
    data, random = frame(180), np.random.default_rng(1)
    data["flag"] = data.b > 0
    data = data.assign(z1=data.y + 1e9, z2=random.normal(size=180), z3=data.firm.astype("Int64"))
    for column in ("y", "z1", "z2", "c", "z3", "a", "w"):
        data.loc[random.random(180) < 0.1, column] = None
    return data


@pytest.mark.parametrize(
    ("function", "terms", "options"),
    [
        (fastreg.ols, "a + b", {}),
        (fastreg.ols, "a*g + flag - 1", {"weights": "w", "freq": "k", "where": "b > -1"}),
        (fastreg.ols, "a + g", {"by": "h", "cov": "hc1", "test": 0.2}),
        (fastreg.ols, "a + I(2*a) + g", {"by": ["h", "k"], "min_rows": 24}),
        (fastreg.ols, "g | a ~ I(a^3) + b", {}),
        (fastreg.ols, "b | a ~ I(a^3) + g", {"by": "h", "cov": "hc1"}),
        (fastreg.lasso, "a + b + g", {"cv": 3, "by": "h"}),
        (fastreg.ridge, "a + b", {"cv": "k"}),
        (fastreg.ridge, "a + g", {"alpha": 2.0}),
    ],
)
@pytest.mark.parametrize("rows", [50, 1000])
@pytest.mark.usefixtures("_a_few_targets_at_a_time")
def test_each_target_is_as_alone(backend, blocks_of, tmp_path, rows, function, terms, options):
    data = with_gaps()
    blocks_of(rows)
    fits = function(f"{' + '.join(TARGETS)} ~ {terms}", data, threads=3, **options)
    fits.save(tmp_path / "m")
    predictions = fits.predict(data, "nan")
    for number, target in enumerate(TARGETS):
        alone = function(f"{target} ~ {terms}", data, **options, backend="cpu")
        for found in (fits, fastreg.load(tmp_path / "m")):
            for name in ("n", "n_dropped", "coef", "se", "r2", "loglik"):
                mine = getattr(found, name)[number :: len(TARGETS)]
                assert_allclose(mine.squeeze(), getattr(alone, name), rtol=1e-7, err_msg=name)
        if "|" in terms:
            strengths = fits.first_stage_f[number :: len(TARGETS)]
            assert_allclose(strengths.ravel(), alone.first_stage_f.ravel(), rtol=1e-7)
        assert_allclose(predictions[:, number], alone.predict(data, "nan"), rtol=1e-7)
    assert_allclose([fit.coef for _, fit in fits.items()], fits.coef)
    assert fits.keys["target"].to_pylist()[: len(TARGETS)] == TARGETS


@pytest.mark.parametrize("is_stream", [False, True])
def test_a_late_target_that_needs_exact_sums_gets_them(blocks_of, is_stream):
    random = np.random.default_rng(0)
    x, Y = random.normal(size=4000), random.normal(size=(4000, 3))
    Y[:, 2] = 3 * x + 1e-7 * Y[:, 2]
    Y[np.arange(4000), np.arange(4000) % 3] = np.nan
    blocks_of(1000)
    fits = fastreg.ols("Y ~ x", iter([{"x": x, "Y": Y}]) if is_stream else {"x": x, "Y": Y})
    rows = ~np.isnan(Y[:, 2])
    assert fits.rss[2] == pytest.approx(exact_least_squares([x[rows]], Y[rows, 2])[1], 1e-10, 0)


def test_a_target_with_no_rows_or_no_reference(backend):
    data = frame().assign(none=np.nan, some=lambda d: d.y.where(d.g != "east"))
    fits = fastreg.ols("y + none + some ~ a + g", pa.table(data))
    assert list(fits.status) == ["ok", "no usable rows", "no reference level"]
    assert fits.n_dropped.tolist() == [0, 240, (data.g == "east").sum()]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.inf, r"Column 'c' is infinite at row 6 \(index 5\)"),
        (-1.0, r"log\(c\) is nan at row 6"),
    ],
)
@pytest.mark.usefixtures("_a_few_targets_at_a_time")
def test_a_fault_behind_another_targets_gap_is_named(backend, value, message):
    data = frame()
    data.loc[5, ["y", "c"]] = np.nan, value
    with pytest.raises(fastreg.DataError, match=message):
        fastreg.ols("y + b + log(c) ~ a", data)
    data.loc[5, "b"] = 1e200
    with pytest.raises(fastreg.DataError, match="values of 'b' are too large"):
        fastreg.ols("y + b ~ a", data)
