"""Short cuts that only many levels take, beside weights and gaps."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import fastreg
from fastreg.fitting.glm.fit import Reweighted
from fastreg.solvers.absorbed.schur import Schur


def orders(rows, customers, days):
    rng = np.random.default_rng(0)
    customer, day = rng.integers(customers, size=rows), rng.integers(days, size=rows)
    x = rng.normal(size=rows) + np.sin(customer) + np.cos(day)
    y = rng.poisson(np.exp(1.5 + (x + np.cos(customer) + np.sin(day)) / 4))
    x[rng.random(rows) < 0.02] = np.nan
    columns = {"customer": customer, "day": day, "w": rng.uniform(0.5, 2, rows)}
    return pd.DataFrame({"x": x, "y": y, **columns})


@pytest.mark.parametrize(("levels", "samples"), [(5, 1), (150, 0)])
def test_a_glm_fits_a_sample_first_unless_solves_outweigh_passes(
    blocks_of, monkeypatch, levels, samples
):
    blocks_of(700)
    monkeypatch.setattr("fastreg.tuning.SAMPLE_ROWS", 300)
    monkeypatch.setattr("fastreg.tuning.SAMPLE_ROWS_FOR_A_TERM", 5)
    runs, run = [], Reweighted._run_roughly
    monkeypatch.setattr(Reweighted, "_run_roughly", lambda *given: runs.append(run(*given)))
    data, formula = orders(3000, levels, 1), "y ~ x + C(customer)"
    fit, whole = fastreg.glm(formula, data, family="poisson", weights="w"), data.dropna()
    expected = smf.glm(formula, whole, family=sm.families.Poisson(), var_weights=whole.w)
    assert len(runs) == samples
    assert_allclose(fit.predict(whole), expected.fit(tol=1e-12).fittedvalues, 1e-8)


@pytest.mark.parametrize(("customers", "is_formed"), [(2500, True), (300, False)])
def test_a_full_reduced_matrix_is_formed_only_if_that_is_cheap(monkeypatch, customers, is_formed):
    formed, solve = set(), Schur.solve

    def watched(self, sides):
        formed.add(not self._unformed)
        return solve(self, sides)

    monkeypatch.setattr(Schur, "solve", watched)
    data = orders(9000, customers, 70)
    fit = fastreg.ols("y ~ x | customer + day", data, weights="w")
    whole = data.dropna()
    columns = whole[["y", "x"]].join(pd.get_dummies(whole.day, prefix="day", drop_first=True))
    columns, by = columns.astype(float), whole.customer
    totals = columns.mul(whole.w, axis=0).groupby(by).transform("sum")
    within = columns - totals.div(whole.w.groupby(by).transform("sum"), axis=0)
    expected = sm.WLS(within.y, within.drop(columns="y"), whole.w).fit().params["x"]
    assert formed == {is_formed}
    assert_allclose(fit.coef, [expected], 1e-10)
