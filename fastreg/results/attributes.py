"""The attributes of a result, which it reads from its estimates."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from ..columns import Array
from ..design.computed import inputs_for
from ..fitted.estimates import Estimates
from ..fitted.stacked import Stacked, unstacked
from ..formula.learnt import constants_in
from ..formula.nodes import Node
from ..metrics import Metrics, as_counts
from ..models.base import positive
from ..text import python_values
from .effects import effects_table
from .hints import no_attribute
from .terms import reference_levels

_COUNTS = ("n", "n_dropped", "df_resid", "df_model", "n_singletons", "n_separated")


class Statistic:
    """An attribute that reads a statistic of the estimates."""

    def __init__(self, doc: str) -> None:
        self.__doc__ = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, result: "Attributes | None", owner: type) -> Any:
        return self if result is None else result._statistic(self.name)


class Attributes:
    _is_batch = False

    n = Statistic("The rows used, each counted as often as `freq` says. Weight 0 does not count.")
    n_dropped = Statistic("The rows left out for a gap.")
    n_singletons = Statistic("The rows left out for being alone in a level of an absorbed effect.")
    n_separated = Statistic("The rows left out because their level's outcomes are all 0, or all 1.")
    df_resid = Statistic("n less the count of estimated terms.")
    df_model = Statistic("The count of estimated terms, apart from the intercept.")
    rss = Statistic("The weighted residual sum of squares.")
    sigma = Statistic("The residual standard error.")
    dispersion = Statistic("sigma²; for a GLM, Pearson's estimate, or 1 where the family fixes it.")
    r2 = Statistic("R². As in R, it is uncentred for a linear model with no intercept.")
    r2_within = Statistic("With absorbed effects, R² of the variation that they leave.")
    adj_r2 = Statistic("R², adjusted for the degrees of freedom.")
    f = Statistic("The F statistic for all the slopes. With robust errors, Wald's.")
    f_p = Statistic("The p-value of `f`.")
    loglik = Statistic("The log-likelihood.")
    aic = Statistic("Akaike's criterion. As in R, sigma counts as a parameter.")
    bic = Statistic("The Bayesian criterion. As in R, sigma counts as a parameter.")
    deviance = Statistic("The deviance, which for least squares is `rss`.")
    null_deviance = Statistic("A GLM's deviance with only the intercept and the offset.")
    converged = Statistic("Whether the iterations reached a solution.")

    def __init__(
        self, parts: Sequence[Estimates], inputs: Sequence[str] = (), is_loaded: bool = False
    ) -> None:
        """`parts` have the same keys and terms, and share out the targets in order."""
        self._batches, self._inputs, self._is_loaded = list(parts), tuple(inputs), is_loaded
        self._first = parts[0].target(0) if isinstance(parts[0], Stacked) else parts[0]

    @cached_property
    def _parts(self) -> list[Estimates]:
        """For applying and saving. Statistics come from `_batches`, which may be far fewer."""
        return unstacked(self._batches)

    @cached_property
    def _targets(self) -> list[Node]:
        holders = (part if isinstance(part, Stacked) else part.model for part in self._batches)
        return [target for holder in holders for target in holder.targets]

    @property
    def formula(self) -> str:
        return self._first.model.text

    @property
    def names(self) -> list[str]:
        return list(self._first.model.names)

    @property
    def references(self) -> dict[str, Any]:
        """For each category, the level from which the others are measured."""
        levels = reference_levels(self._first.model)
        return {label: python_values(level)[0] for label, level in levels}

    @property
    def columns(self) -> list[str]:
        """The columns that `predict` needs."""
        groups = self._first.selection.by if self._is_batch else ()
        return inputs_for([*self._first.model.inputs, *groups], self._first.selection.computed)

    @property
    def learnt(self) -> dict[str, dict[str, Any]]:
        """For each spline, cut, `center` and `scale`: its knots, breaks or centre."""
        chosen = self._first.selection
        nodes = [
            *self._first.for_rows.model.expressions,
            *self._targets,
            *(c.node for c in chosen.computed),
        ]
        return constants_in(n for n in (*nodes, chosen.where, chosen.test) if isinstance(n, Node))

    @property
    def scale_note(self) -> str | None:
        """Says which scale predictions are on, if the target is transformed."""
        computed = [target.label for target in self._targets if target.op not in ("name", "index")]
        if not computed or not self._first.model.is_least_squares:
            return None
        return f"Predictions and metrics are on the scale of {', '.join(computed[:3])}."

    @property
    def backend(self) -> str:
        return str(self._first.details["backend"])

    @property
    def coef(self) -> Array:
        """In the order of `names`. NaN for a term that the data does not determine."""
        return self._by_term([part.reported for part in self._batches])

    @property
    def se(self) -> Array:
        return self._by_term([part.named(part.se) for part in self._batches])

    @property
    def t(self) -> Array:
        """For a GLM, z."""
        return self._by_term([part.named(part.t) for part in self._batches])

    @property
    def p(self) -> Array:
        return self._by_term([part.named(part.p) for part in self._batches])

    @property
    def alpha(self) -> float | Array:
        """The strength of the penalty."""
        if "alpha" not in self._first.stats:
            raise AttributeError("Only a penalised fit has alpha.")
        return self._statistic("alpha")

    @property
    def theta(self) -> float | Array:
        """A negative binomial's variance is mu + mu² / theta. Infinite if it is Poisson's."""
        if "theta" not in self._first.stats:
            raise AttributeError("Only a negative binomial fit has theta.")
        return self._statistic("theta")

    @property
    def iterations(self) -> int:
        """The count of passes over all the rows that an iterative fit took."""
        if "iterations" not in self._first.details:
            raise AttributeError("Only glm and nls iterate.")
        return int(self._first.details["iterations"])

    @property
    def test(self) -> Metrics | None:
        """The metrics of the rows that `test=` held out."""
        names = [name for name in self._first.stats if name.startswith("test ")]
        scores = {
            name[5:]: self._flat([part.statistic(name) for part in self._batches]) for name in names
        }
        return Metrics(scores, self._model_keys()) if scores else None

    def effects(self, name: str | None = None) -> pa.Table:
        """For each level of an absorbed effect: its `effect`, its `n` rows, and its `component`.

        The first effect of the formula holds the constant, and the others average 0. Only levels
        of one component can be compared.
        """
        return effects_table(self._parts, name)

    @property
    def first_stage(self) -> list[Self]:
        """With instruments, the regression of each endogenous term on them and the controls."""
        return [
            type(self)(parts, self._inputs) for parts in zip(*self._first_stages(), strict=True)
        ]

    @property
    def first_stage_f(self) -> Array:
        """For each endogenous term, the F of the instruments alone, with the fit's covariance."""
        each = [
            [stage.statistic("partial_f") for stage in stages] for stages in self._first_stages()
        ]
        return self._by_term([np.stack(values, axis=2) for values in each])

    @property
    def cragg_donald(self) -> Any:
        """The least F of the instruments for any mixture of the endogenous terms."""
        pairs = zip(self._parts, self._first_stages(), strict=True)
        values = self._flat(
            [p.stats["cragg_donald"] * positive(s[0].statistic("df_resid")) for p, s in pairs]
        )
        return values if self._is_batch else values.item()

    def _first_stages(self) -> list[list[Estimates]]:
        if not self._first.first_stages:
            raise AttributeError("Only a fit with instruments has a first stage.")
        return [part.first_stages for part in self._parts]

    if not TYPE_CHECKING:  # Or a type checker would allow any name.

        def __getattr__(self, name):
            if hasattr(type(self), name):  # Its property has refused, and says why.
                return object.__getattribute__(self, name)
            raise no_attribute(f"A {type(self).__name__}", name, dir(type(self)))

    def _model_keys(self) -> pa.Table | None:
        return None

    def _more_columns(self, repeats: int = 1) -> dict[str, Any]:
        return {}

    def _flat(self, arrays: list[Array]) -> Array:
        """Arrays by key and target, one from each part, as one array by model."""
        joined = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=1)
        return joined.reshape(joined.shape[0] * joined.shape[1], *joined.shape[2:])

    def _by_term(self, arrays: list[Array]) -> Array:
        return self._flat(arrays) if self._is_batch else arrays[0][0, 0]

    def _statistic(self, name: str) -> Any:
        values = np.array(self._flat([part.statistic(name) for part in self._batches]))
        if name in _COUNTS:
            values = as_counts(values)
        elif name == "converged":
            values = values > 0
        return values if self._is_batch else values.item()
