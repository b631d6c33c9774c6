"""The attributes by which the package maketables reads a model."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .printing.facts import covariance_of, statistic_of

if TYPE_CHECKING:
    from .fit import Fit

_STATS = {
    "N": "n",
    "n_clusters": "clusters",
    "ll": "loglik",
    "fvalue": "f",
    "f_pvalue": "f_p",
    "fstat_1st": "first_stage_f",
    **{name: name for name in ("r2", "adj_r2", "r2_within", "aic", "bic", "df_model", "df_resid")},
    **{name: name for name in ("deviance", "null_deviance", "dispersion", "sigma", "alpha")},
}
_COLUMNS = {"coef": "b", "se": "se", "t": "t", "p": "p", "lower": "ci95l", "upper": "ci95u"}


class ForMaketables:
    @property
    def __maketables_coef_table__(self) -> Any:
        import pandas as pd  # maketables has loaded it.

        table = cast("Fit", self).table().to_pydict()
        names = table["term"]
        if "class" in table:
            names = [f"{term} ({label})" for label, term in zip(table["class"], names, strict=True)]
        values = {theirs: table[ours] for ours, theirs in _COLUMNS.items()}
        return pd.DataFrame(values, pd.Index(names, name="Coefficient"))

    def __maketables_stat__(self, key: str) -> Any:
        fit = cast("Fit", self)
        if key == "se_type":
            return covariance_of(fit._first)
        value = statistic_of(fit, _STATS[key]) if key in _STATS else np.nan
        value = np.sqrt(fit.rss / fit.n) if key == "rmse" and fit.n else value
        is_count = key in ("N", "n_clusters", "df_model", "df_resid") and value % 1 == 0
        return None if np.isnan(value) else int(value) if is_count else value

    @property
    def __maketables_depvar__(self) -> str:
        return cast("Fit", self)._first.model.target_label

    @property
    def __maketables_fixef_string__(self) -> str | None:
        return "+".join(effect.label for effect in cast("Fit", self)._first.effects) or None

    @property
    def __maketables_vcov_info__(self) -> dict[str, Any]:
        fit = cast("Fit", self)._first
        return {"vcov_type": covariance_of(fit), "clustervar": list(fit.selection.clusters) or None}

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        fit = cast("Fit", self)._first
        if not fit.model.is_least_squares:
            return ["N", "deviance"]
        return ["N", "r2", "r2_within"] if fit.effects else ["N", "r2"]
