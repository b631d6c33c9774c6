"""Every family and link against R's answers, which `answers.R` wrote."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg

HERE = Path(__file__).parent
ANSWERS = json.loads((HERE / "answers.json").read_text())
DATA = pd.read_csv(HERE / "policies.csv").eval(
    "share = events / w \n shift = log(e) / 10 \n small = e / 100"
)
every_case = pytest.mark.parametrize(
    "case", ANSWERS["cases"], ids=lambda case: "-".join(map(str, case["options"].values()))
)


def fitted(case, data=DATA, **options):
    return fastreg.glm(case["formula"], data, weights="w", **case["options"], **options)


@every_case
def test_estimates_and_statistics(backend, blocks_of, case):
    if backend == "cpu":  # Each further block costs the stand-in dearly.
        blocks_of(50)
    fit = fitted(case)
    assert_allclose(fit.coef, case["coef"], rtol=1e-6)
    assert_allclose(fit.se, case["se"], rtol=1e-6)
    for name in ("dispersion", "deviance", "null_deviance", "theta", "aic"):
        if name in case:
            expected = np.nan if case[name] is None else case[name]
            assert_allclose(getattr(fit, name), expected, rtol=1e-7, err_msg=name)
    if "theta" not in case["options"]:  # Given a dispersion of 1, R still takes t there.
        assert_allclose(fit.p, case["p"], rtol=1e-3)


@every_case
def test_robust_errors_by_group_and_saved(tmp_path, case):
    """The other group has other rows, so that nothing can pass from one to the other."""
    both = pd.concat([DATA[15:].assign(k=0), DATA.assign(k=1)])
    fitted(case, both, by="k", cov="hc3", test="k == 0 and firm == 0").save(tmp_path / "fits.json")
    fits = fastreg.load(tmp_path / "fits.json")
    assert_allclose(fits.se[1], case["hc3"], rtol=1e-6)
    assert_allclose(fits.null_deviance[1], case["null_deviance"], rtol=1e-7)
    scores = [fits.score(both).deviance[1], fits[1].score(DATA).deviance]
    assert_allclose(scores, case["deviance"], rtol=1e-7)
    assert_allclose(fitted(case, cluster="firm").se, case["clustered"], rtol=1e-6)


def test_multinomial(backend):
    fit = fastreg.glm("mode ~ a + g", DATA, family="multinomial", weights="w")
    for name, expected in ANSWERS["multinomial"].items():
        assert_allclose(getattr(fit, name), expected, atol=1e-5)
