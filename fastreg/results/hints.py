"""What to say to someone who writes what statsmodels, scikit-learn or R would take."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..errors import NoAttributeError, OptionError, nearest
from ..fitted.student import check_level
from ..passes.resources import KEYWORDS, Resources

# Tests are made at levels up to this, and nobody wants an interval that covers so little.
_LARGEST_ALPHA = 0.2


def _each(advice: Mapping[str, str]) -> dict[str, str]:
    return {name: text for names, text in advice.items() for name in names.split()}


ATTRIBUTES = _each(
    {
        "params coefficients coefs coef_ beta": "Use fit.coef, or fit['name'].coef for one term.",
        "intercept intercept_": "Use fit['Intercept'].coef.",
        "bse std_errors stderr std_err": "Use fit.se, or fit['name'].se for one term.",
        "tvalues tstats tstat zvalues z": "Use fit.t.",
        "pvalues pvalue p_values p_value": "Use fit.p, or fit['name'].p for one term.",
        "resid resids resid_response": "A fit keeps no rows, so use fit.residuals(data).",
        "fittedvalues fitted fitted_values mu": "A fit keeps no rows, so use fit.predict(data).",
        "rsquared r_squared rsq": "Use fit.r2.",
        "rsquared_adj adj_r_squared": "Use fit.adj_r2.",
        "rsquared_within": "Use fit.r2_within.",
        "prsquared pseudo_rsquared": "1 - fit.deviance / fit.null_deviance is the share explained.",
        "nobs": "Use fit.n.",
        "llf logLik": "Use fit.loglik.",
        "ssr": "Use fit.rss.",
        "fvalue fstatistic f_statistic": "Use fit.f.",
        "f_pvalue": "Use fit.f_p.",
        "df_residual": "Use fit.df_resid.",
        "scale mse_resid": "Use fit.dispersion.",
        "alpha_": "Use fit.alpha.",
        "cov_params cov": "Use fit.vcov.",
        "confint": "Use fit.conf_int(0.95).",
        "exog_names feature_names_in_": "Use fit.names.",
        "model": "Use fit.formula, fit.names and fit.columns.",
        "xlevels": "Use fit.references.",
        "fixef": "Use fit.effects(name).",
        "tidy summary_frame": "Use fit.table().",
        "summary2": "Use fit.summary().",
        "get_prediction": "Use fit.predict_interval(data).",
        "predict_proba": "Use fit.predict(data), which gives a binomial model's probabilities.",
        "get_margeff": "Use fit.margins(data).",
        "t_test lincom nlcom": "Use fit.estimate('a - b').",
        "f_test wald_test": "Use fit.wald('a = b', 'c = 0').",
        "wald_test_terms drop1": "Use fit.anova().",
        "to_latex as_latex": "Use fastreg.compare([fit]).to_latex().",
        "to_markdown": "Use fastreg.compare([fit]).to_markdown().",
        "get_robustcov_results HC0_se HC1_se HC2_se HC3_se": (
            "Errors are chosen in the fit: pass it cov='hc0' to 'hc3', or cluster=, and use fit.se."
        ),
        "fit": "The model is already fitted, so leave out .fit(). Its options go in the call.",
    }
)
FUNCTIONS = _each(
    {
        "lm OLS feols": "Use fastreg.ols(formula, data).",
        "wls WLS": "Use fastreg.ols(formula, data, weights='w').",
        "ivreg IV2SLS": "Use fastreg.ols('y ~ controls | x ~ instruments', data).",
        "GLM feglm": "Use fastreg.glm(formula, data, family=...).",
        "logit Logit": "Use fastreg.glm(formula, data, family='binomial').",
        "probit Probit": "Use fastreg.glm(formula, data, family='binomial', link='probit').",
        "poisson Poisson fepois": "Use fastreg.glm(formula, data, family='poisson').",
        "mnlogit MNLogit multinom": "Use fastreg.glm(formula, data, family='multinomial').",
        "glmnet": "Use fastreg.lasso, fastreg.ridge or fastreg.elastic_net.",
        "add_constant": "A formula has an intercept unless it says '0 +'.",
        "etable summary_col stargazer modelsummary": "Use fastreg.compare([first, second]).",
        "anova anova_lm": "Use fit.anova().",
    }
)
_KEYWORDS = _each(
    {
        "newdata exog X": "Give the rows as the first argument, data.",
        "alpha": "Give the interval's coverage, as in level=0.95.",
        "interval se_fit": "Use fit.predict_interval(data).",
        "type which linear": "Results are on the target's scale: a GLM gives its mean.",
        "at atexog": "Give those values as the data, as in {'x': 1, 'g': 'a'}.",
        "variables": "Use keep=.",
    }
)


def no_attribute(
    owner: str, name: str, known: Iterable[str], advice: Mapping[str, str] = ATTRIBUTES
) -> NoAttributeError:
    message = f"{owner} has no attribute {name!r}."
    if not name.startswith("_"):
        public = (each for each in known if not each.startswith("_"))
        message += " " + (advice.get(name) or nearest(name, public))
    return NoAttributeError(message)


def refuse_keywords(given: Iterable[str], allowed: Iterable[str] = ("level",)) -> None:
    for name in sorted(set(given).difference(allowed)):
        advice = _KEYWORDS.get(name) or nearest(name, allowed)
        raise OptionError(f"There is no keyword {name!r} here. {advice}")


def resources_of(keywords: Mapping[str, Any]) -> Resources:
    refuse_keywords(keywords, KEYWORDS)
    return Resources(**keywords)


def resources_for(data: Any, keywords: Mapping[str, Any]) -> Resources:
    """Of a method that must read data."""
    resources = resources_of(keywords)
    if data is None:
        raise OptionError("A fit keeps no rows, so give the data, as in fit.predict(data).")
    return resources


def check_coverage(level: float) -> None:
    if isinstance(level, float | np.floating) and 0 < level <= _LARGEST_ALPHA:
        raise OptionError(
            f"level is the interval's coverage, not a test's alpha. For a {100 * (1 - level):g}% "
            f"interval give {1 - level:g}, not {level:g}."
        )
    check_level(level)
