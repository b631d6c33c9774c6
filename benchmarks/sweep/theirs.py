"""The obvious alternatives. Each takes a pandas frame, or returns a function that does."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyfixest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from glum import GeneralizedLinearRegressor as Glum
from scipy.optimize import curve_fit
from sklearn import linear_model as sk
from sklearn.model_selection import PredefinedSplit
from statsmodels.regression.rolling import RollingOLS


def feols(formula: str, errors: Any = "iid", name: str = "feols", **options: Any) -> Any:
    def run(frame: pd.DataFrame) -> Any:
        fit = getattr(pyfixest, name)(formula, frame, vcov=errors, **options)
        return (fit.coef() if errors == "iid" else fit.se())["x"]

    return run


def _design(frame: pd.DataFrame, names: str = "x z u age region") -> pd.DataFrame:
    return pd.get_dummies(frame[names.split()], drop_first=True, dtype=float).astype(float)


def by_group(key: Any, fit: Callable[[Any, Any], Any], target: str, names: str = "x z u") -> Any:
    """A loop over the groups."""

    def run(frame: pd.DataFrame) -> Any:
        frame = frame.dropna().reset_index(drop=True)
        x, y = sm.add_constant(_design(frame, names).to_numpy()), frame[target].to_numpy(float)
        groups = sorted(frame.groupby(key).indices.items())
        return [fit(x[rows], y[rows]) for _, rows in groups]

    return run


def lstsq(x: Any, y: Any) -> Any:
    return np.linalg.lstsq(x, y)[0][1]


def estimator(model: Any, target: str, names: str = "x z u age region") -> Any:
    def run(frame: pd.DataFrame) -> Any:
        frame = frame.dropna()
        return model.fit(_design(frame, names), frame[target]).coef_[..., 0]

    return run


def glum(target: str, names: str, **options: Any) -> Any:
    def run(frame: pd.DataFrame) -> Any:
        frame = frame.dropna()
        x = frame[names.split()]
        x = x.astype({name: "category" for name in x if name in ("region", "store", "customer")})
        x = x.astype(dict.fromkeys(x.select_dtypes("number"), float))
        return Glum(drop_first=True, **options).fit(x, frame[target]).coef_[0]

    return run


def cross_validated(make: Callable[[Any], Any], target: str) -> Any:
    def run(frame: pd.DataFrame) -> Any:
        return estimator(make(PredefinedSplit(frame.dropna()["w"])), target)(frame)

    return run


def _curve(t: Any, a: float, b: float, r: float) -> Any:
    return a - b * np.exp(-r * t)


def rate(t: Any, y: Any) -> Any:
    return curve_fit(_curve, t, y)[0][2]


def rates(frame: pd.DataFrame) -> Any:
    t, y = frame["dose"].to_numpy(), frame["response"].to_numpy()
    return [rate(t[rows], y[rows]) for rows in frame.groupby("store").indices.values()]


def windows(frame: pd.DataFrame) -> Any:
    parts = [
        RollingOLS(part["y"], sm.add_constant(part[["x", "v"]]), 60).fit(params_only=True).params
        for _, part in frame.groupby("store")
    ]
    return pd.concat(parts).sort_index()["x"]


def smoothed(frame: pd.DataFrame) -> Any:
    weighted = frame["x"].ewm(halflife=500, min_periods=10)
    return weighted.cov(frame["y"]) / weighted.var()


def against_first_class(frame: pd.DataFrame) -> Any:
    slopes = estimator(sk.LogisticRegression(C=np.inf, solver="newton-cholesky"), "choice")(frame)
    return slopes[1:] - slopes[0]


def held_out(frame: pd.DataFrame) -> Any:
    frame = frame.dropna()
    x, is_held = _design(frame), frame["w"] == 3
    model = sk.LinearRegression().fit(x[~is_held], frame["y"][~is_held])
    return model.score(x[is_held], frame["y"][is_held])


def predictions(frame: pd.DataFrame) -> Any:
    return (
        smf.ols("y ~ x + z + u + age + region", frame)
        .fit()
        .get_prediction(frame.dropna())
        .conf_int(obs=True)[:, 0]
    )


def group_predictions(frame: pd.DataFrame) -> Any:
    x, y = sm.add_constant(frame[["x", "v"]].to_numpy()), frame["y"].to_numpy(copy=True)
    for rows in frame.groupby("store").indices.values():
        y[rows] = x[rows] @ np.linalg.lstsq(x[rows], y[rows])[0]
    return y


def margins(frame: pd.DataFrame) -> Any:
    return smf.logit("hit ~ x + z + u + age", frame).fit(disp=0).get_margeff().margeff[0]
