"""Each job: our call, and the obvious alternative on a pandas frame. Both give the same figure."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn import linear_model as sk

import fastreg

from . import theirs
from .orders import Sources


def _slope(fit: Any, data: Any) -> Any:
    """That of x, in each model."""
    fits = fit if isinstance(fit, list) else [fit]
    return [one.coef[..., one.names.index("x")] for one in fits]


def _error(fit: Any, data: Any) -> Any:
    return fit.se[..., fit.names.index("x")]


@dataclass(frozen=True)
class Job:
    name: str
    function: str
    formula: Any
    options: dict[str, Any]
    columns: str
    other: Callable[[pd.DataFrame], Any]
    answer: Callable[[Any, Any], Any] = _slope
    """From the fit and the data."""
    rereads: bool = field(default=False, kw_only=True)
    tolerance: float = field(default=1e-3, kw_only=True)
    """It is wider for errors whose small-sample corrections differ."""

    @property
    def sources(self) -> list[str]:
        stream = [] if self.rereads else ["stream"]
        return ["pandas", "polars", "arrays", *stream, "parquet", "csv"]

    def ours(self, sources: Sources, source: str) -> Any:
        fit, data = getattr(fastreg, self.function), getattr(sources, source)
        return self.answer(fit(self.formula, data, **self.options), data)

    def alternative(self, sources: Sources) -> Any:
        return self.other(self.loader(sources, "pandas")())

    def loader(self, sources: Sources, source: str) -> Callable[[], Any]:
        return sources.loader(source, self.columns.split())


def _our_rates(fit: Any, data: Any) -> Any:
    return fit.coef[..., 2]


def _lower_ends(fit: Any, data: Any) -> Any:
    lower = np.asarray(fit.predict_interval(data, "prediction")["lower"])
    return lower[~np.isnan(lower)]


_X, _USED = "x + z + u + age + region", "x z u age region"
_RICH = "y ~ x + log(price) * member + age * region + v"
_SPLINE = "y ~ x + bs(price, df=5) + bs(age, df=4)"
_CURVE = "response ~ a - b*exp(-r*dose)"
_GRID = np.geomspace(0.1, 1e-4, 20)
_RAW = {"standardize": False}
_NEWTON = {"solver": "newton-cholesky"}
_FORMULAS = ["y ~ x", "y ~ x + u", "y2 ~ x + age + region"]

JOBS = [
    Job(
        "categories",
        "ols",
        f"y ~ {_X}",
        {},
        f"y {_USED}",
        theirs.estimator(sk.LinearRegression(), "y"),
    ),
    Job(
        "interactions, weights, where",
        "ols",
        _RICH,
        {"weights": "w", "where": "price > 9"},
        "y x price member age region v w",
        lambda d: theirs.feols(_RICH, weights="w")(d[d.price > 9]),
    ),
    Job(
        "splines",
        "ols",
        _SPLINE,
        {},
        "y x price age",
        lambda d: smf.ols(_SPLINE, d).fit().params["x"],
    ),
    Job(
        "held out",
        "ols",
        f"y ~ {_X}",
        {"test": "w == 3"},
        f"y w {_USED}",
        theirs.held_out,
        lambda fit, _: fit.test.r2,
    ),
    Job(
        "two targets",
        "ols",
        f"y + y2 ~ {_X}",
        {},
        f"y y2 {_USED}",
        theirs.estimator(sk.LinearRegression(), ["y", "y2"]),
    ),
    Job(
        "three formulas",
        "ols",
        _FORMULAS,
        {},
        "y y2 x u age region",
        lambda d: [theirs.feols(formula)(d) for formula in _FORMULAS],
    ),
    Job(
        "HC3, categories",
        "ols",
        f"y ~ {_X}",
        {"cov": "hc3"},
        f"y {_USED}",
        theirs.feols(f"y ~ {_X}", "HC3"),
        _error,
        tolerance=0.01,
    ),
    Job(
        "two clusters",
        "ols",
        f"y ~ {_X}",
        {"cluster": ["customer", "day"]},
        f"y customer day {_USED}",
        theirs.feols(f"y ~ {_X}", {"CRV1": "customer + day"}),
        _error,
        tolerance=0.05,
    ),
    Job(
        "Driscoll-Kraay",
        "ols",
        "y ~ x + u",
        {"cov": "hac", "time": "day", "lags": 3},
        "y x u day",
        lambda d: (
            smf.ols("y ~ x + u", d)
            .fit(
                cov_type="hac-groupsum",
                cov_kwds={"time": pd.factorize(d.day)[0], "maxlags": 3, "use_correction": False},
            )
            .bse["x"]
        ),
        _error,
    ),
    Job(
        "groups",
        "ols",
        "y ~ x + z + u",
        {"by": "store"},
        "y x z u store",
        theirs.by_group("store", theirs.lstsq, "y"),
    ),
    Job(
        "groups, categories",
        "ols",
        f"y ~ {_X}",
        {"by": "store"},
        f"y store {_USED}",
        theirs.by_group("store", theirs.lstsq, "y", _USED),
    ),
    Job(
        "groups by two keys, HC1",
        "ols",
        "y ~ x + z + u",
        {"by": ["region", "member"], "cov": "hc1"},
        "y x z u region member",
        theirs.by_group(
            ["region", "member"], lambda x, y: sm.OLS(y, x).fit(cov_type="HC1").bse[1], "y"
        ),
        _error,
    ),
    Job(
        "groups, predictions",
        "ols",
        "y ~ x + v",
        {"by": "store"},
        "y x v store",
        theirs.group_predictions,
        lambda fit, data: fit.predict(data),
        rereads=True,
    ),
    Job(
        "prediction intervals",
        "ols",
        f"y ~ {_X}",
        {},
        f"y {_USED}",
        theirs.predictions,
        _lower_ends,
        rereads=True,
    ),
    Job(
        "effects, clusters",
        "ols",
        "y ~ x + z | customer + day",
        {"cluster": "customer"},
        "y x z customer day",
        theirs.feols("y ~ x + z | customer + day", {"CRV1": "customer"}),
        _error,
        tolerance=0.02,
    ),
    Job(
        "effects, categories, weights",
        "ols",
        f"y ~ {_X} | customer + store",
        {"weights": "w"},
        f"y w customer store {_USED}",
        theirs.feols(f"y ~ {_X} | customer + store", weights="w"),
    ),
    Job(
        "effects, groups",
        "ols",
        "y ~ x + z | store + day",
        {"by": "region"},
        "y x z store day region",
        lambda d: [
            theirs.feols("y ~ x + z | store + day")(part) for _, part in d.groupby("region")
        ],
    ),
    Job(
        "effects, instruments, clusters",
        "ols",
        "y ~ z | store | x ~ grant",
        {"cluster": "day"},
        "y x z store grant day",
        theirs.feols("y ~ z | store | x ~ grant", {"CRV1": "day"}),
        _error,
        tolerance=0.02,
    ),
    Job(
        "effects, Poisson",
        "glm",
        "visits ~ x + z | customer + day",
        {"family": "poisson"},
        "visits x z customer day",
        theirs.feols("visits ~ x + z | customer + day", name="fepois"),
    ),
    Job(
        "logistic, categories",
        "glm",
        f"hit ~ {_X}",
        {},
        f"hit {_USED}",
        theirs.estimator(sk.LogisticRegression(C=np.inf, **_NEWTON), "hit"),
    ),
    Job(
        "logistic, a level for each store",
        "glm",
        "hit ~ x + z + C(store)",
        {},
        "hit x z store",
        theirs.glum("hit", "x z store", family="binomial", alpha=0),
    ),
    Job(
        "probit, clusters",
        "glm",
        "hit ~ x + u + age",
        {"link": "probit", "cluster": "store"},
        "hit x u age store",
        lambda d: (
            smf.probit("hit ~ x + u + age", d)
            .fit(disp=0, cov_type="cluster", cov_kwds={"groups": d.store})
            .bse["x"]
        ),
        _error,
        tolerance=0.05,
    ),
    Job(
        "logistic, margins",
        "glm",
        "hit ~ x + z + u + age",
        {},
        "hit x z u age",
        theirs.margins,
        lambda fit, data: fit.margins(data)["effect"][0].as_py(),
        rereads=True,
    ),
    Job(
        "logistic, groups",
        "glm",
        "hit ~ x + z + u",
        {"by": "store"},
        "hit x z u store",
        theirs.by_group("store", lambda x, y: sm.Logit(y, x).fit(disp=0).params[1], "hit"),
    ),
    Job(
        "gamma, groups, categories",
        "glm",
        f"amount ~ {_X}",
        {"family": "gamma", "by": "store"},
        f"amount store {_USED}",
        theirs.by_group(
            "store",
            lambda x, y: sk.GammaRegressor(alpha=0, tol=1e-7, **_NEWTON).fit(x[:, 1:], y).coef_[0],
            "amount",
            _USED,
        ),
    ),
    Job(
        "Tweedie, categories",
        "glm",
        f"cost ~ {_X}",
        {"family": "tweedie"},
        f"cost {_USED}",
        theirs.estimator(sk.TweedieRegressor(power=1.5, alpha=0, **_NEWTON), "cost"),
    ),
    Job(
        "negative binomial",
        "glm",
        "visits ~ x + u + age",
        {"family": "negative_binomial"},
        "visits x u age",
        lambda d: smf.negativebinomial("visits ~ x + u + age", d).fit(disp=0).params["x"],
    ),
    Job(
        "multinomial, categories",
        "glm",
        f"choice ~ {_X}",
        {"family": "multinomial"},
        f"choice {_USED}",
        theirs.against_first_class,
    ),
    Job(
        "lasso, categories, folds",
        "lasso",
        f"y ~ {_X}",
        {"alpha": _GRID, "cv": "w", **_RAW},
        f"y w {_USED}",
        theirs.cross_validated(lambda cv: sk.LassoCV(alphas=_GRID, cv=cv), "y"),
    ),
    Job(
        "lasso, groups",
        "lasso",
        "y ~ x + z + u",
        {"alpha": 0.01, "by": "store", **_RAW},
        "y x z u store",
        theirs.by_group("store", lambda x, y: sk.Lasso(0.01).fit(x[:, 1:], y).coef_[0], "y"),
    ),
    Job(
        "logistic lasso, categories",
        "lasso",
        f"hit ~ {_X}",
        {"alpha": 1e-3, "family": "binomial", **_RAW},
        f"hit {_USED}",
        theirs.glum("hit", _USED, family="binomial", alpha=1e-3, l1_ratio=1),
    ),
    Job(
        "Poisson ridge, a level for each store",
        "ridge",
        "visits ~ x + z + region + C(store)",
        {"alpha": 10, "family": "poisson", **_RAW},
        "visits x z region store",
        lambda d: theirs.glum(
            "visits", "x z region store", family="poisson", alpha=10 / len(d.dropna())
        )(d),
    ),
    Job(
        "a curve with no start",
        "nls",
        _CURVE,
        {"start": ["a", "b", "r"]},
        "response dose",
        lambda d: theirs.rate(d.dose.to_numpy(), d.response.to_numpy()),
        _our_rates,
    ),
    Job(
        "curves with no start",
        "nls",
        _CURVE,
        {"start": ["a", "b", "r"], "by": "store"},
        "response dose store",
        lambda d: theirs.rates(d.sort_values("store")),
        _our_rates,
    ),
    Job(
        "windows, groups",
        "rolling",
        "y ~ x + v",
        {"window": 60, "by": "store"},
        "y x v store",
        theirs.windows,
    ),
    Job(
        "a half-life",
        "rolling",
        "y ~ x",
        {"half_life": 500, "min_rows": 10},
        "y x",
        theirs.smoothed,
    ),
    Job(
        "moments, groups",
        "moments",
        "y ~ x + z + u",
        {"by": "store"},
        "y x z u store",
        theirs.by_group("store", theirs.lstsq, "y"),
        lambda sums, data: _slope(sums.fit(), data),
    ),
]
