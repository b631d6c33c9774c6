"""What one fitted model and a batch of them have in common."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from ..columns import Array, to_arrow
from ..deploying.one_row import OneRow
from ..errors import ConvergenceWarning, OptionError, check_choice, listing, warn
from ..fitted.choosing import Patterns
from ..fitted.estimates import NOT_CONVERGED, SEPARATION, by_target
from ..fitted.margins import Margins
from ..fitted.new_data import apply
from ..fitted.predictions import Values, collect, interval_values, stream
from ..fitted.predictor import Predictor, for_new_rows
from ..formula.parser import parse
from ..metrics import Metrics
from ..output import table_format, write_tables
from ..passes.job import Job
from ..saving.estimates import save_fits
from .applying import for_one_row, output_tables, scores, sql_of
from .attributes import Attributes
from .hints import check_coverage, refuse_keywords, resources_for
from .inference.estimating import Estimate, estimate, margins_table
from .tables import coefficient_table, table_of, wide_table

_BOUNDED = ("prediction", "lower", "upper")

Fallback: TypeAlias = "Result | Sequence[Result] | None"


class Result(Attributes):
    def conf_int(self, level: float = 0.95, **others: Any) -> pa.Table:
        """Each term's `coef`, with the `lower` and `upper` ends of its confidence interval."""
        refuse_keywords(others)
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

    def estimate(self, expression: str, level: float = 0.95, **others: Any) -> Estimate:
        """Any expression in the terms, such as "a / b", with its error by the delta method."""
        refuse_keywords(others)
        return estimate(by_target(self._parts), expression, level, self._model_keys())

    def margins(
        self,
        data: Any = None,
        where: str | None = None,
        *,
        keep: Patterns = None,
        drop: Patterns = None,
        level: float = 0.95,
        weighted: bool = True,
        **resources: Any,
    ) -> pa.Table:
        """Average marginal effects on the mean: term, effect, se, p, lower and upper.

        For a number it is the slope, through every term that holds it. For a level it is the
        change from the reference. The average is over the rows that the fit can predict, with its
        `freq` and, if `weighted`, its `weights`, where the data has those columns.
        """
        checked = resources_for(data, resources)
        condition = None if where is None else parse(where)
        check_coverage(level)
        self._warn_if_failed()
        margins = Margins(by_target(self._parts), keep, drop)
        found = margins.over(data, condition, self._is_batch, bool(weighted), checked)
        return margins_table(margins, found, level, self._model_keys())

    def predict(
        self,
        data: Any = None,
        unseen: str = "raise",
        *,
        fallback: Fallback = None,
        **resources: Any,
    ) -> Array:
        """A value for each row, NaN where an input is missing; for several targets, a row of them.

        A transformed target is predicted on the transformed scale, and a GLM gives its mean.
        `unseen="nan"` gives NaN for a new level or group, or any other row that the fit does not
        determine. `fallback` is another fit, or a list of them, to try in turn for the rows that
        this one cannot predict. Like every method that reads data, this takes `backend=`,
        `threads=`, `memory=`, `progress=` and `client=`.
        """
        if (found := for_one_row(self, data, unseen, fallback, resources)) is not None:
            return found
        values = self._values(Values, unseen, fallback)
        return _by_row(collect(values, data, resources_for(data, resources)))

    def residuals(
        self,
        data: Any = None,
        unseen: str = "raise",
        *,
        fallback: Fallback = None,
        **resources: Any,
    ) -> Array:
        """The target less the prediction, for each row."""
        values = self._values(partial(Values, kind="residual"), unseen, fallback)
        return _by_row(collect(values, data, resources_for(data, resources)))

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
        columns = collect(values, data, resources_for(data, resources), on_host=True)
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
            tables = output_tables(stream(job, values), fields, names, statuses)
            return write_tables(tables, path, inputs)

        return apply(values.every_predictor, data, resources_for(data, resources), write, kept=kept)

    def to_sql(self, target: object = None, *, table: str | None = None) -> str:
        """One SQL expression for the prediction, with NULL where `predict` gives NaN.

        `target` chooses among several targets or classes. `table` qualifies the columns.
        """
        return sql_of(self, target, table)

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
        predictors = [
            [for_new_rows(single, "nan", each._is_batch) for single in by_target(each._parts)]
            for each in self._chain(fallback)
        ]
        chains = list(zip(*predictors, strict=True))
        condition = None if where is None else parse(where)
        parts = scores(chains, data, condition, bool(pooled), resources_for(data, resources))
        found = {name: self._flat([part[name][:, None] for part in parts]) for name in parts[0]}
        if not pooled:
            return Metrics(found, self._model_keys())
        labels = [target.label for target in self._targets]
        return Metrics(found, table_of({"target": labels}) if labels[1:] else None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file from which `fastreg.load` restores this exactly."""
        save_fits(self._parts, self._is_batch, path, self._inputs)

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

    @cached_property
    def _one_row(self) -> OneRow | None:
        """None for a model that has to warn."""
        has_failed = self._is_loaded and self._failures().any()
        return None if has_failed else OneRow(self._parts, self.columns, self._is_batch)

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

    def _status_codes(self) -> Array:
        return self._flat([part.status() for part in self._batches])

    def _failures(self) -> Array:
        return np.isin(self._status_codes(), (NOT_CONVERGED, SEPARATION))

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
