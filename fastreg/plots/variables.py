"""Which of a model's columns go on the axes of its plots."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..columns import TICKS_PER_DAY, Array
from ..design.computed import inputs_for
from ..design.contrasts import labels_of
from ..design.plan import column_names
from ..design.terms import inputs_of
from ..fitted.estimates import Estimates
from ..formula.helpers import CHOICES
from ..formula.nodes import Node, name
from ..formula.terms import CATEGORY_CALLS
from ..models.curve import Curve
from ..schema import Field, Schema

MOST_PANELS = 12


@dataclass(frozen=True)
class Number:
    """Values along an axis. Dates are held as days since 1970, as the model sees them."""

    node: Node
    field: Field | None

    @property
    def is_date(self) -> bool:
        kind = self.field.type if self.field else pa.float64()
        return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))

    @property
    def label(self) -> str:
        if self.field is None or self.field.kind != "time":
            return self.node.label
        if not self.is_date:
            return f"{self.node.label} (days)"
        return self.node.label + " (UTC)" * bool(getattr(self.field.type, "tz", None))

    def shown(self, values: Array) -> Array:
        return (values * TICKS_PER_DAY["us"]).round().astype("M8[us]") if self.is_date else values


@dataclass(frozen=True)
class Category:
    node: Node
    factor: int
    levels: pa.Array

    @property
    def label(self) -> str:
        return self.node.label

    @property
    def names(self) -> list[str]:
        return labels_of(self.levels)


@dataclass(frozen=True)
class Variables:
    target: Number
    predictors: list[Number | Category]
    """Those that get a panel, in the formula's order."""
    left_out: int
    is_simple: bool
    """Whether the model depends on one number, one category, or one of each, and nothing else."""
    clock: Number | None
    """A date by which to order the rows."""

    @property
    def numbers(self) -> list[Number]:
        return [variable for variable in self.predictors if isinstance(variable, Number)]

    @property
    def categories(self) -> list[Category]:
        return [variable for variable in self.predictors if isinstance(variable, Category)]


def variables_of(fit: Estimates, schema: Schema) -> Variables:
    model, found = fit.model, _predictors(fit)
    strongest = set(sorted(found, key=_strengths(fit).get, reverse=True)[:MOST_PANELS])  # type: ignore[arg-type]
    shown = [variable for node, variable in found.items() if node in strongest]
    # A category such as I(x > 5) follows from x, so it only bends the line for x.
    numbers = [v for v in found.values() if isinstance(v, Number)]
    columns = [v for v in found.values() if isinstance(v, Category) and v.node.op == "name"]
    free: list[Number | Category] = [*numbers, *columns]
    covers = bool(free) and set(column_names(v.node for v in free)) == set(model.inputs)
    target = model.targets[0]
    return Variables(
        Number(target, model.fields.get(str(target.value)) if target.op == "name" else None),
        shown,
        len(found) - len(shown),
        covers and len(numbers) <= 1 and len(columns) <= 1 and len(shown) == len(found),
        _clock(fit, schema),
    )


def _expressions(fit: Estimates) -> list[Node]:
    if isinstance(fit.model, Curve):
        return [fit.model.expression]
    assert fit.model.contrasts is not None
    return [node for term in fit.model.contrasts.design.formula.terms for node in term]


def _predictors(fit: Estimates) -> dict[Node, Number | Category]:
    contrasts, expressions = fit.model.contrasts, _expressions(fit)
    factors = (
        enumerate(zip(contrasts.design.factors, contrasts.levels, strict=True)) if contrasts else ()
    )
    categories = {f.values: Category(f.values, i, levels) for i, (f, levels) in factors}
    # A column that is tested for gaps, or not always chosen, may have them in rows that are used.
    tests = [p for node in expressions for p in node.walk() if p.calls("is_null", *CHOICES)]
    gappy, found = set(inputs_of([tuple(tests)])), dict[Node, Number | Category]()
    for expression in expressions:
        for node in _parts(expression, categories):
            if node in categories:
                found[node] = categories[node]
            elif node not in gappy:
                field = fit.model.fields[node.names()[0]]
                if field.kind in ("number", "time"):
                    found[node] = Number(node, field)
    return found


def _parts(expression: Node, categories: Iterable[Node]) -> list[Node]:
    """The category that a factor of a term is, or else the columns that it reads."""
    inner = expression.args[0] if expression.calls(*CATEGORY_CALLS) else expression
    return [inner] if inner in categories else inputs_of([(expression,)])


def _strengths(fit: Estimates) -> dict[Node, float]:
    """For each predictor, the largest |t| among its terms; with a penalty, whether any is kept."""
    contrasts = fit.model.contrasts
    if contrasts is None:
        return dict.fromkeys(inputs_of([tuple(_expressions(fit))]), 0.0)
    sizes = fit.coef[0, 0] != 0 if not fit.has_errors else np.nan_to_num(abs(fit.t[0, 0]))
    factors, strengths = [factor.values for factor in contrasts.design.factors], dict[Node, float]()
    for node in _expressions(fit):
        strengths.update(dict.fromkeys(_parts(node, factors), 0.0))
    for piece, span in zip(contrasts.design.pieces, contrasts.spans, strict=True):
        size = float(sizes[span.start : span.stop].max(initial=0))
        for node in (part for factor in piece.term for part in _parts(factor, factors)):
            strengths[node] = max(strengths[node], size)
    return strengths


def _clock(fit: Estimates, schema: Schema) -> Number | None:
    test, inputs = fit.selection.test, inputs_for(fit.model.inputs, fit.selection.computed)
    columns = [*(test.names() if isinstance(test, Node) else ()), *inputs]
    dates = (Number(name(column), schema[column]) for column in columns)
    return next((date for date in dates if date.is_date), None)
