"""Every kind of model and of moments is saved exactly, and files of every version open.

`saved/NAME.vN.json` was written in format N, from `MODELS[NAME]` or `MOMENTS[NAME]` of `ROWS`.
Run this file with names, to write theirs in the present format.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastreg
from fastreg.saving.container import VERSION

FIXTURES = Path(__file__).parent / "saved"
ROWS = pd.read_csv(FIXTURES / "rows.csv")
ROWS["when"] = pd.date_range("2024-03-01", periods=len(ROWS), freq="17h", tz="Asia/Tokyo")
ROWS["size"] = pd.Categorical.from_codes(ROWS.k - 1, ["small", "medium", "large"], ordered=True)
MODELS = {
    "ols": lambda d: fastreg.ols(
        "log(c) ~ a*g + I(b > 0)", d, weights="w", cluster="firm", test=0.2
    ),
    "groups": lambda d: fastreg.ols("y + c ~ a + C(k)", d, by=["g", "h"], where="year > 2015"),
    "lasso": lambda d: fastreg.lasso("y ~ a + b + g", d, alpha=[1, 0.1, 0.01]),
    "logistic": lambda d: fastreg.glm("h ~ a + g", d, offset="b/10"),
    "counts": lambda d: fastreg.glm("firm ~ a", d, family="negative_binomial", by="h"),
    "tweedie": lambda d: fastreg.glm("firm ~ a", d, family="tweedie", power=1.2, link="inverse"),
    "classes": lambda d: fastreg.glm("g ~ a + h", d, family="multinomial", cov="hc1"),
    "spline": lambda d: fastreg.ols("y ~ ns(a, df=3)*h + bs(b, df=4) + qcut(c, 3) + scale(w)", d),
    "shrunk": lambda d: fastreg.elastic_net(
        "firm ~ a + b + g", d, family="poisson", offset="b/10", alpha=[1, 0.1], unpenalised="a"
    ),
    "curve": lambda d: fastreg.nls("y ~ p*a^q - b", d, start={"p": 1, "q": 1}, where="a > 0"),
    "nested": lambda d: fastreg.ols("y ~ a + I(k > 1) + C(k)", d, by="h"),
    "rates": lambda d: fastreg.glm("firm ~ a + I(b > 0)", d, family="poisson", by="h", cov="hc0"),
    "dates": lambda d: fastreg.ols("y ~ when + size", d, freq="k", test="year == 2020"),
    "computed": lambda d: fastreg.ols(
        "y ~ hour(when) + clip(a, 3, 7)", d, weights="1/c", by="month(when) > 3"
    ),
    "absorbed": lambda d: fastreg.ols("y + c ~ a + i(k, b, ref=1) | firm + g:h", d, cluster="firm"),
    "absorbed_counts": lambda d: fastreg.glm("k ~ a | year + g", d, family="poisson", by="h"),
    "instruments": lambda d: fastreg.ols(
        "y ~ b | g | a ~ c + w", d, cov="hac", time="when", unit="h", lags="3d"
    ),
    "separated": lambda d: fastreg.glm("I(firm > 8 or k == 1) ~ a + C(k)", d, link="probit"),
    "lone_row": lambda d: fastreg.ols("y ~ a + I(b == 0.788)", d, cov="hc3"),
    "wide": lambda d: fastreg.ridge("h ~ a + C(c) + C(b) + C(w)", d, family="binomial", alpha=5),
    "sparse": lambda d: fastreg.lasso("y ~ X + a", d, alpha=[0.5, 0.2], cv="k"),
}
MOMENTS = {
    "moments": ("y ~ a*g + h", {"weights": "w"}),
    "grouped_moments": ("y + c ~ a*I(b > 0) + size", {"by": "h", "freq": "k"}),
    "spline_moments": ("y ~ ns(a, knots=[5], boundary=[0, 10])", {"by": "year(when)"}),
}
FILES = sorted(FIXTURES.glob("*.json"))

# Two of the models are there for what they cannot determine, and say so.
pytestmark = pytest.mark.filterwarnings(
    "ignore:Separation|The saved model did not converge|.*a row of leverage 1"
)


def data_for(name):
    if name != "sparse":
        return ROWS
    entries = (ROWS.y, (np.arange(len(ROWS)), 20 * ROWS.firm))
    return {"X": sparse.csr_array(entries), "a": ROWS.a, "k": ROWS.k, "y": ROWS.y}


def made(name):
    if name in MODELS:
        return MODELS[name](data_for(name))
    formula, options = MOMENTS[name]
    return fastreg.moments(formula, ROWS, **options)


def files_of(kinds):
    chosen = [path for path in FILES if path.name.partition(".")[0] in kinds]
    return pytest.mark.parametrize("path", chosen, ids=lambda path: path.name)


def keys_of(value):
    """The nested keys of a JSON value."""
    if isinstance(value, dict):
        return {(key, *inner) for key in value for inner in {(), *keys_of(value[key])}}
    return set().union(*map(keys_of, value)) if isinstance(value, list) else set()


def assert_same_fit(found, expected, data):
    assert found.names == expected.names
    assert_allclose([found.coef, found.se], [expected.coef, expected.se], rtol=1e-6, atol=1e-9)
    assert_allclose(found.n, expected.n)
    assert_allclose(found.predict(data, "nan"), expected.predict(data, "nan"), rtol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_saved_models_are_exact(backend, tmp_path, name):
    data, fit = data_for(name), made(name)
    fit.save(tmp_path / "m.json")
    loaded = fastreg.load(tmp_path / "m.json")
    assert (type(loaded), str(loaded), loaded.to_dict()) == (type(fit), str(fit), fit.to_dict())
    assert_array_equal(loaded.predict(data, "nan"), fit.predict(data, "nan"))
    assert loaded.score(data) == fit.score(data)


def test_a_new_process_predicts_the_same_without_the_data(tmp_path):
    fit, new = made("ols"), {"a": [1.5], "b": [-1], "g": ["south"]}
    fit.save(tmp_path / "m.json")
    code = f"import fastreg, sys; print(fastreg.load(sys.argv[1]).predict({new})[0].hex())"
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "m.json"], text=True)
    assert float.fromhex(printed) == fit.predict(new)[0]


@pytest.mark.parametrize("name", [*MODELS, *MOMENTS])
def test_each_kind_has_a_file_in_the_present_format(tmp_path, name):
    """A key that comes or goes is a change of format, which needs a new version."""
    made(name).save(tmp_path / "m.json")
    paths = tmp_path / "m.json", FIXTURES / f"{name}.v{VERSION}.json"
    written, kept = (keys_of(json.loads(path.read_text())) for path in paths)
    assert written == kept


@files_of(MODELS)
def test_models_of_every_version_open(path):
    name = path.name.partition(".")[0]
    assert_same_fit(fastreg.load(path), made(name), data_for(name))


@files_of(MOMENTS)
def test_moments_of_every_version_open_and_add(path):
    name, saved = path.name.partition(".")[0], fastreg.load(path)
    formula, options = MOMENTS[name]
    more = fastreg.moments(formula, ROWS[:70], **options)
    expected = fastreg.ols(formula, pd.concat([ROWS, ROWS[:70]]), **options)
    assert_same_fit((saved + more).fit(), expected, ROWS)
    assert_allclose((saved + more - saved).fit().coef, more.fit().coef)
    with pytest.raises(fastreg.DataError, match="already hold"):
        saved + made(name)


if __name__ == "__main__":
    for kind in sys.argv[1:]:
        made(kind).save(FIXTURES / f"{kind}.v{VERSION}.json")
