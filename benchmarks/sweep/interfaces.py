"""The estimators beside scikit-learn's, and the command line beside a short script."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
from sklearn import linear_model

import fastreg.sklearn

from ..measure import in_process
from .orders import Sources


@dataclass(frozen=True)
class _Estimator:
    model: str
    target: str
    options: dict[str, Any]
    theirs: dict[str, Any]
    """What scikit-learn needs besides, to be quick and near."""
    source: str = "arrays"
    tolerance = 5e-3

    @property
    def name(self) -> str:
        return f"estimator: {self.model} of {self.target}, {self.source}"

    @property
    def sources(self) -> list[str]:
        return [self.source]

    def _fitted(self, model: Any, sources: Sources) -> Any:
        x, frame = sources.design[self.source], sources.pandas
        model.fit(x, frame[self.target], sample_weight=frame["w"])
        return getattr(model, "predict_proba", model.predict)(x)

    def ours(self, sources: Sources, source: str) -> Any:
        return self._fitted(getattr(fastreg.sklearn, self.model)(**self.options), sources)

    def alternative(self, sources: Sources) -> Any:
        return self._fitted(
            getattr(linear_model, self.model)(**self.options, **self.theirs), sources
        )

    def loader(self, sources: Sources, source: str) -> Callable[[], Any]:
        return lambda: None


_NEWTON, _GRAM = {"solver": "newton-cholesky"}, {"precompute": True}
_ON_ARRAYS = [
    _Estimator("LinearRegression", "y", {}, {}),
    _Estimator("Ridge", "y", {"alpha": 3}, {}),
    _Estimator("Lasso", "y", {"alpha": 0.01}, _GRAM),
    _Estimator("ElasticNet", "y", {"alpha": 0.01, "positive": True}, _GRAM),
    _Estimator("LassoCV", "y", {}, {}),
    _Estimator("ElasticNetCV", "y", {"l1_ratio": [0.5, 0.9]}, {}),
    _Estimator("LogisticRegression", "hit", {"class_weight": "balanced"}, _NEWTON),
    _Estimator("LogisticRegression", "choice", {}, _NEWTON),
    _Estimator("PoissonRegressor", "visits", {"alpha": 1e-3}, _NEWTON),
    _Estimator("GammaRegressor", "amount", {"alpha": 1e-3}, _NEWTON),
    _Estimator("TweedieRegressor", "cost", {"alpha": 1e-3, "power": 1.5}, _NEWTON),
]
ESTIMATORS = [replace(job, source=source) for job in _ON_ARRAYS for source in ("arrays", "pandas")]


@dataclass(frozen=True)
class _Command:
    """Each side is a whole process, from a CSV file to a CSV file that has the slopes of x."""

    name: str
    arguments: list[str]
    script: str
    """Makes `out` from the frame `d`."""
    sources = ("csv",)
    tolerance = 1e-3

    def _written(self, arguments: list[str], sources: Sources) -> Any:
        in_process([*arguments, path := str(sources.folder / "out.csv")], len)
        out = pl.read_csv(path, infer_schema_length=1000)
        return out.filter(term="x")["coef"] if "term" in out else out["x"].drop_nulls()

    def ours(self, sources: Sources, source: str) -> Any:
        return self._written(["-m", "fastreg", *self.arguments, sources.csv, "--out"], sources)

    def alternative(self, sources: Sources) -> Any:
        read = f"import sys, pandas as pd\nd = pd.read_csv({sources.csv!r}, engine='pyarrow')"
        code = f"{read}\n{self.script}\nout.to_csv(sys.argv[1])"
        return self._written(["-c", code], sources)

    def loader(self, sources: Sources, source: str) -> Callable[[], Any]:
        return lambda: None


COMMANDS = [
    _Command(
        "command: groups",
        ["ols", "--by=store", "y ~ x"],
        "out = d.groupby('store').apply(lambda g: g.x.cov(g.y) / g.x.var()).rename('x')",
    ),
    _Command(
        "command: logistic, groups",
        ["glm", "--by=region", "hit ~ x + u"],
        "from statsmodels.formula.api import logit\n"
        "out = d.groupby('region').apply(lambda g: logit('hit ~ x + u', g).fit().params)",
    ),
    _Command(
        "command: windows",
        ["rolling", "--window=60", "y ~ x"],
        "out = (d.x.rolling(60).cov(d.y) / d.x.rolling(60).var()).rename('x')",
    ),
]
