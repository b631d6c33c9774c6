"""What one fitted model and a batch of them have in common."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa

from .. import saving
from ..columns import Array, to_arrow
from ..errors import ConvergenceWarning, OptionError, check_choice, listing, warn
from ..fitted.estimates import NOT_CONVERGED, SEPARATION, Estimates
from ..fitted.predictions import Values, apply, collect, interval_values, stream
from ..fitted.predictor import Predictor, for_new_rows
from ..fitted.stacked import Stacked, unstacked
from ..formula.nodes import Node
from ..formula.parser import parse
from ..metrics import Metrics, as_counts
from ..models.base import positive
from ..output import check_destination, table_format, write_tables
from ..passes.job import Job
from ..passes.resources import Resources
from .applying import output_tables, scores
from .effects import effects_table
from .tables import coefficient_table, table_of, wide_table

_COUNTS = ("n", "n_dropped", "df_resid", "df_model", "n_singletons", "n_separated")
_BOUNDED = ("prediction", "lower", "upper")

Fallback: TypeAlias = "Result | Sequence[Result] | None"


class Statistic:
    """An attribute that reads a statistic of the estimates."""

    def __init__(self, doc: str) -> None:
        self.__doc__ = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, result: "Result | None", owner: type) -> Any:
        return self if result is None else result._statistic(self.name)


class Result:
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
    def columns(self) -> list[str]:
        """The columns that `predict` needs."""
        groups = self._first.selection.by if self._is_batch else ()
        return list(dict.fromkeys([*self._first.model.inputs, *groups]))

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

    def conf_int(self, level: float = 0.95) -> pa.Table:
        """Each term's `coef`, with the `lower` and `upper` ends of its confidence interval."""
        return self.table(level).drop_columns(["se", "t", "p", *self._more_columns()])

    def table(self, level: float = 0.95, wide: bool = False) -> pa.Table:
        """A row for each term of each model: term, coef, se, t, p, lower and upper.

        Or, if `wide`, a row for each model, with a column for each term and one for its error.
        """
        return wide_table(self) if wide else coefficient_table(self, level)

    def table_to(
        self, path: str | os.PathLike[str], level: float = 0.95, wide: bool = False
    ) -> None:
        """Write `table()` to Parquet or CSV."""
        write_tables([self.table(level, wide)], path, self._inputs)

    def predict(
        self, data: Any, unseen: str = "raise", *, fallback: Fallback = None, **resources: Any
    ) -> Array:
        """A value for each row, NaN where an input is missing; for several targets, a row of them.

        A transformed target is predicted on the transformed scale, and a GLM gives its mean.
        `unseen="nan"` gives NaN for a new level or group, or any other row that the fit does not
        determine. `fallback` is another fit, or a list of them, to try in turn for the rows that
        this one cannot predict. Like every method that reads data, this takes `backend=`,
        `threads=`, `memory=`, `progress=` and `client=`.
        """
        values = self._values(Values, unseen, fallback)
        return _by_row(collect(values, data, Resources.of(resources)))

    def residuals(
        self, data: Any, unseen: str = "raise", *, fallback: Fallback = None, **resources: Any
    ) -> Array:
        """The target less the prediction, for each row."""
        values = self._values(partial(Values, kind="residual"), unseen, fallback)
        return _by_row(collect(values, data, Resources.of(resources)))

    def predict_interval(
        self,
        data: Any,
        kind: str = "prediction",
        level: float = 0.95,
        unseen: str = "raise",
        *,
        fallback: Fallback = None,
        **resources: Any,
    ) -> pa.Table:
        """prediction, lower and upper: for a new row of weight 1, or the mean ("confidence")."""
        values = self._values(partial(interval_values, kind=kind, level=level), unseen, fallback)
        columns = collect(values, data, Resources.of(resources), on_host=True)
        return pa.table([to_arrow(column) for column in columns], self._output_names(_BOUNDED))

    def predict_to(
        self,
        data: Any,
        path: str | os.PathLike[str],
        keep: str | Sequence[str] = (),
        interval: str | None = None,
        level: float = 0.95,
        unseen: str = "raise",
        *,
        fallback: Fallback = None,
        status: bool | None = None,
        **resources: Any,
    ) -> int:
        """Stream the `keep` columns and the predictions to Parquet or CSV, a row for each row.

        Returns the count of rows. A missing prediction is written as null. With `status`, which is
        the default for groups or a fallback, a last column says where each came from, or why not.
        """
        kept = tuple(dict.fromkeys([keep] if isinstance(keep, str) else keep or ()))
        kind = partial(interval_values, kind=interval, level=level) if interval else Values
        values = self._values(kind, unseen, fallback)
        if status is None:
            status = any(each.selection.by for each in values.predictors) or bool(values.fallback)
        values = replace(values, with_status=bool(status))
        names = self._output_names(_BOUNDED if interval else _BOUNDED[:1])
        statuses = self._output_names(["status"] if status else [])
        if clash := set(kept).intersection(names + statuses):
            advice = " Pass status=False to leave that out." if clash <= set(statuses) else ""
            raise OptionError(
                f"Cannot keep the column {min(clash)!r}: the output has its own.{advice}"
            )
        table_format(path)

        def write(job: Job) -> int:
            inputs, fields = [*self._inputs, *job.inputs], {c: job.schema[c] for c in kept}
            check_destination(path, inputs)
            return write_tables(
                output_tables(stream(job, values), fields, names, statuses), path, inputs
            )

        return apply(values.every_predictor, data, Resources.of(resources), write, kept=kept)

    def score(
        self,
        data: Any,
        where: str | None = None,
        *,
        pooled: bool = False,
        fallback: Fallback = None,
        **resources: Any,
    ) -> Metrics:
        """Metrics on any rows, or those `where` selects. Rows with no prediction are counted.

        If `pooled`, the rows of all the groups are scored together.
        """
        singles = [each._single_predictors() for each in self._chain(fallback)]
        chains, condition = (
            list(zip(*singles, strict=True)),
            None if where is None else parse(where),
        )
        parts = scores(chains, data, condition, bool(pooled), Resources.of(resources))
        found = {name: self._flat([part[name][:, None] for part in parts]) for name in parts[0]}
        if not pooled:
            return Metrics(found, self._model_keys())
        labels = [target.label for target in self._targets]
        return Metrics(found, table_of({"target": labels}) if labels[1:] else None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file from which `fastreg.load` restores this exactly."""
        saving.save_result(self._parts, self._is_batch, path, self._inputs)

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
        values = (
            as_counts(values) if name in _COUNTS else values > 0 if name == "converged" else values
        )
        return values if self._is_batch else values.item()

    def _chain(self, fallback: Fallback) -> list["Result"]:
        """This, and then the fits that it falls back on."""
        others = list(fallback) if isinstance(fallback, list | tuple) else [fallback]
        chain: list[Any] = [self] if fallback is None else [self, *others]
        for other in chain:
            if not isinstance(other, Result):
                raise OptionError(f"fallback takes fitted models, not a {type(other).__name__}.")
            if other is not self and other._predicted() != self._predicted():
                raise OptionError(
                    f"The fallback predicts {listing(other._predicted(), 5)}, "
                    f"but this fit predicts {listing(self._predicted(), 5)}."
                )
            other._warn_if_failed()
        return chain

    def _predicted(self) -> list[str]:
        """For classes, that includes which of them is the event."""
        return [self._first.model.target_label, *(target.label for target in self._targets[1:])]

    def _values(
        self, kind: Callable[[list[Predictor]], Values], unseen: str, fallback: Fallback
    ) -> Values:
        """Only the last fit of the chain may refuse a row."""
        check_choice("unseen", unseen, ("raise", "nan"))
        values = None
        for each in reversed(self._chain(fallback)):
            way = "nan" if values else unseen
            predictors = [for_new_rows(part, way, each._is_batch) for part in each._parts]
            values = replace(kind(predictors), fallback=values)
        assert values is not None
        return values

    def _single_predictors(self) -> list[Predictor]:
        fits = (fit for part in self._parts for fit in part.each_target())
        return [for_new_rows(fit, "nan", self._is_batch) for fit in fits]

    def _failures(self) -> Array:
        statuses = self._flat([part.status() for part in self._batches])
        return np.isin(statuses, (NOT_CONVERGED, SEPARATION))

    def _warn_if_failed(self) -> None:
        """Whoever uses a saved model may never have seen the warning of its fit."""
        if self._is_loaded and (failed := self._failures()).any():
            what = f"{failed.sum():,} of the saved models" if self._is_batch else "The saved model"
            cause = "The predictions come from wherever the iterations stopped."
            warn(f"{what} did not converge. {cause}", ConvergenceWarning)

    def _output_names(self, names: Sequence[str]) -> list[str]:
        targets = [target.label for target in self._targets]
        return [name if len(targets) == 1 else f"{name}[{t}]" for t in targets for name in names]


def _by_row(values: Array) -> Array:
    return values[0] if len(values) == 1 else values.T
