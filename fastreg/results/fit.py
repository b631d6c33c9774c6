"""One fitted model."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from .. import plots
from ..columns import Array
from . import anova, inference, summary
from .base import Result
from .tables import attributes, table_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Fit(Result):
    @property
    def aliased(self) -> list[str]:
        """The terms that were dropped because earlier ones explain them."""
        fit = self._first
        return self._marked(~fit.kept & (fit.undetermined | (fit.model.contrasts is not None)))

    @property
    def undetermined(self) -> list[str]:
        """The terms that were not dropped, but whose coefficients the data cannot give."""
        return self._marked(self._first.kept & self._first.undetermined)

    @property
    def vcov(self) -> Array:
        """The covariance of `coef`, of the kind that was asked for."""
        fit, size = self._first, len(self.names)
        if not fit.has_errors:
            return np.full((size, size), np.nan)
        is_known = ~np.isnan(self.se)
        return np.where(
            np.outer(is_known, is_known), fit.covariance()[0, 0, fit.shown, fit.shown], np.nan
        )

    @property
    def odds_ratios(self) -> Array:
        """exp(coef). With a log link they are ratios of rates or means."""
        if self._first.model.ratio is None:
            raise AttributeError("Only a GLM with a logit or log link has odds ratios.")
        with np.errstate(over="ignore"):
            return np.exp(self.coef)

    @property
    def path(self) -> pa.Table:
        """For each alpha tried: its cross-validated `mse`, `mse_se`, and the list of `coef`."""
        stored = self._first.paths
        if not stored:
            raise AttributeError("Only a fit that chose alpha by cross-validation has a path.")
        columns = {name: values[0, 0] for name, values in stored.items()}
        return table_of({**columns, "coef": columns["coef"][:, self._first.shown]})

    @property
    def overidentification(self) -> inference.Test:
        """Whether the instruments agree: Sargan's test, or Hansen's J with robust errors."""
        self._first_stages()
        return inference.overidentification(self._first)

    def wald(self, *hypotheses: str) -> inference.Test:
        """A joint test of linear restrictions, as in `wald("a = b", "c = 0")`."""
        return inference.wald(self._first, hypotheses)

    def anova(self) -> pa.Table:
        """For each term, with a category as a whole, the F test of dropping it (type II)."""
        return anova.anova(self._first)

    def importance(self) -> pa.Table:
        """The terms by falling `partial_r2`, with `std_coef`, `vif` and the columns of `anova`."""
        return anova.importance(self._first)

    def plot(self, kind: str = "fit", data: Any = None, **resources: Any) -> "Figure":
        """A matplotlib figure. See `fastreg.plots.KINDS`."""
        return plots.plot(self._first, self._inputs, kind, data, resources)

    def report(self, path: str | os.PathLike[str], data: Any = None, **resources: Any) -> None:
        """Write one self-contained HTML page with the summary and the plots."""
        fit = self._first
        has_importance = fit.has_errors and fit.model.contrasts and self.df_model
        text = (summary.of_fit(self), self.importance() if has_importance else None)
        plots.write_report(fit, self._inputs, *text, path, data, resources)

    def to_dict(self) -> dict[str, Any]:
        """The attributes, as values that strict JSON can hold."""
        return attributes(self, "aliased", "undetermined", "odds_ratios")

    def _marked(self, terms: Array) -> list[str]:
        marks = terms[0, self._first.shown]
        return [name for name, is_marked in zip(self.names, marks, strict=True) if is_marked]

    def __repr__(self) -> str:
        return str(summary.of_fit(self))

    def _repr_html_(self) -> str:
        return summary.of_fit(self).html()
