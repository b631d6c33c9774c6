"""One fitted model."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from .. import plots
from ..columns import Array
from ..fitted.choosing import Patterns, names_at, respaced
from ..text import Summary
from .base import Result
from .hints import check_coverage, refuse_keywords, resources_of
from .inference import anova
from .inference.wald import Test, overidentification, wald
from .maketables import ForMaketables
from .printing import summary
from .tables import attributes, bounds, table_of
from .terms import Coefficient, position_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Fit(Result, ForMaketables):
    __iter__ = None  # Or Python would take it for a sequence.

    @property
    def aliased(self) -> list[str]:
        """The terms that were dropped because earlier ones explain them."""
        return self._marked("aliased")

    @property
    def undetermined(self) -> list[str]:
        """The terms that were not dropped, but whose coefficients the data cannot give."""
        return self._marked("undetermined")

    def __getitem__(self, term: str) -> Coefficient:
        position = position_of(self._first.model, term)
        values = (self.coef, self.se, self.t, self.p, *bounds(self, 0.95))
        return Coefficient(term, *(array[position].item() for array in values))

    def __contains__(self, term: object) -> bool:
        model = self._first.model
        return term in model.names or (
            isinstance(term, str) and respaced(model, term) in model.names
        )

    @property
    def vcov(self) -> Array:
        """The covariance of `coef`, of the kind that was asked for."""
        fit, size = self._first, len(self.names)
        if not fit.has_errors:
            return np.broadcast_to(np.nan, (size, size))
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
        """For each alpha tried: its held-out `mse` and `mse_se`, or a GLM's mean `deviance` and
        `deviance_se`; the count of `nonzero` slopes; and the list of `coef`, unless that is huge.
        """
        stored, model = self._first.paths, self._first.model
        if not stored:
            raise AttributeError("Only a fit that chose alpha by cross-validation has a path.")
        loss = "mse" if model.is_least_squares else "deviance"
        columns = {name.replace("mse", loss): values[0, 0] for name, values in stored.items()}
        if "coef" in columns:
            columns["coef"] = columns["coef"][:, self._first.shown]
        return table_of(columns)

    @property
    def overidentification(self) -> Test:
        """Whether the instruments agree: Sargan's test, or Hansen's J with robust errors."""
        self._first_stages()
        return overidentification(self._first)

    def wald(self, *hypotheses: str) -> Test:
        """A joint test of linear restrictions, as in `wald("a = b", "c = 0")`."""
        return wald(self._first, hypotheses)

    def anova(self) -> pa.Table:
        """For each term, with a category as a whole, the F test of dropping it (type II)."""
        return anova.anova(self._first)

    def importance(self) -> pa.Table:
        """The terms by falling `partial_r2`, with `std_coef`, `vif` and the columns of `anova`."""
        return anova.importance(self._first)

    def summary(
        self,
        keep: Patterns = None,
        drop: Patterns = None,
        *,
        anova: bool = False,
        importance: bool = False,
        level: float = 0.95,
        **others: Any,
    ) -> Summary:
        """What printing the fit shows, with any choice of terms and further tables.

        `keep` and `drop` take a name or a list. Each is a term, or a variable and so all the terms
        that hold it; or failing those, a regular expression. What is kept is never folded.
        """
        refuse_keywords(others, ("keep", "drop", "anova", "importance", "level"))
        check_coverage(level)
        tables = {}
        if anova:
            tables["Tests of dropping each term"] = self.anova()
        if importance:
            tables["Importance"] = self.importance()
        sections = [summary.tests_section(*titled, self._first) for titled in tables.items()]
        return replace(summary.of_fit(self, keep, drop, level), sections=sections)

    def plot(
        self,
        kind: str = "fit",
        data: Any = None,
        *,
        keep: Patterns = None,
        drop: Patterns = None,
        logx: bool | None = None,
        **resources: Any,
    ) -> "Figure":
        """A matplotlib figure. See `fastreg.plots.KINDS`.

        `keep` and `drop` choose terms, as for `summary`. `logx` makes a dose's axis logarithmic.
        """
        choices = plots.Choices(keep, drop, logx)
        return plots.plot(self._first, self._inputs, kind, data, choices, resources_of(resources))

    def report(
        self,
        path: str | os.PathLike[str],
        data: Any = None,
        *,
        keep: Patterns = None,
        drop: Patterns = None,
        logx: bool | None = None,
        **resources: Any,
    ) -> None:
        """Write one self-contained HTML page with the summary and the plots."""
        fit, choices = self._first, plots.Choices(keep, drop, logx)
        has_importance = fit.has_errors and fit.model.contrasts and self.df_model
        text = self.summary(keep=keep, drop=drop, importance=bool(has_importance))
        plots.write_report(fit, self._inputs, text, path, data, choices, resources_of(resources))

    def to_dict(self) -> dict[str, Any]:
        """The attributes, as values that strict JSON can hold."""
        return attributes(self, "aliased", "undetermined", "odds_ratios")

    def _lost_terms(self) -> dict[str, Array]:
        """For each reason that a term may have no estimate, whether each name has it."""
        fit = self._first
        aliased = ~fit.kept & (fit.undetermined | (fit.model.contrasts is not None))
        marks = {"aliased": aliased, "undetermined": fit.kept & fit.undetermined}
        return {reason: terms[0, fit.shown] for reason, terms in marks.items()}

    def _marked(self, reason: str) -> list[str]:
        return names_at(self._first.model, np.flatnonzero(self._lost_terms()[reason]).tolist())

    def __repr__(self) -> str:
        return str(summary.of_fit(self))

    def _repr_html_(self) -> str:
        return summary.of_fit(self).html()
