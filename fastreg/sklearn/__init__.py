"""scikit-learn's linear estimators, fitted by this engine. Needs the extra `sklearn`."""

from .cross_validated import ElasticNetCV, LassoCV
from .generalised import GammaRegressor, PoissonRegressor, TweedieRegressor
from .logistic import LogisticRegression
from .regressors import ElasticNet, Lasso, LinearRegression, Ridge

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "GammaRegressor",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LogisticRegression",
    "PoissonRegressor",
    "Ridge",
    "TweedieRegressor",
]
