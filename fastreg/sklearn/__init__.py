"""scikit-learn's linear estimators, fitted by this engine. Needs the extra `sklearn`."""

from .logistic import LogisticRegression
from .regressors import ElasticNet, Lasso, LinearRegression, Ridge

__all__ = ["ElasticNet", "Lasso", "LinearRegression", "LogisticRegression", "Ridge"]
