"""Which of a model's columns go on the axes of its plots."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..columns import TICKS_PER_DAY, Array, take
from ..design.computed import inputs_for
from ..design.plan import column_names
from ..design.terms import inputs_of
from ..fitted.estimates import Estimates
from ..formula.helpers import CHOICES
from ..formula.nodes import Node, name
from ..formula.splines import whole_basis
from ..formula.terms import CATEGORY_CALLS
from ..models.curve import Curve
from ..models.multinomial import ClassLogits
from ..schema import Field, Schema
from ..values import labels_of

MOST_PANELS = 12
_NUMERIC = ("number", "time")


@dataclass(frozen=True)
class Number:
    """Values along an axis. Dates are held as days since 1970, as the model sees them."""

    node: Node
    field: Field | None
    knots: int = 0
    """How many it has, if the model makes a spline of it."""
    is_logged: bool = False
    """Whether the model takes its logarithm."""

    def suits_log(self, values: Array) -> bool:
        return not self.is_date and bool(values.min() >= 0 and values.max() > 0)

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
        return (
            f"{self.node.label} (UTC)" if getattr(self.field.type, "tz", None) else self.node.label
        )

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

    def names(self, codes: Array) -> list[str]:
        return labels_of(take(self.levels, codes))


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


def variables_of(fit: Estimates, schema: Schema, chosen: Array | None) -> Variables:
    """If some terms are `chosen`, only their predictors get a panel."""
    fit = fit.for_rows
    model, found, strengths = fit.model, _predictors(fit), _strengths(fit, chosen)
    wanted = [node for node in found if node in strengths]
    strongest = set(sorted(wanted, key=strengths.__getitem__, reverse=True)[:MOST_PANELS])
    shown = [variable for node, variable in found.items() if node in strongest]
    # A category such as I(x > 5) follows from x, so it only bends the line for x.
    numbers = [v for v in found.values() if isinstance(v, Number)]
    columns = [v for v in found.values() if isinstance(v, Category) and v.node.op == "name"]
    free: list[Number | Category] = [*numbers, *columns]
    covers = bool(free) and set(column_names(v.node for v in free)) == set(model.inputs)
    covers &= all(number.field for number in numbers)
    covers &= not (isinstance(model, ClassLogits) and columns)  # Colours are for the classes.
    target = model.targets[0]
    return Variables(
        Number(target, model.fields.get(str(target.value)) if target.op == "name" else None),
        shown,
        len(wanted) - len(shown),
        covers and len(numbers) <= 1 and len(columns) <= 1 and len(shown) == len(found),
        _clock(fit, schema),
    )


def _expressions(fit: Estimates) -> list[Node]:
    """Without sparse matrices, whose columns are mostly zero."""
    if isinstance(fit.model, Curve):
        return [fit.model.expression]
    assert fit.model.contrasts is not None
    design = fit.model.contrasts.design
    return [node for term in design.formula.terms for node in term if node not in design.matrices]


def _predictors(fit: Estimates) -> dict[Node, Number | Category]:
    contrasts, expressions = fit.model.contrasts, _expressions(fit)
    factors = (
        enumerate(zip(contrasts.design.factors, contrasts.levels, strict=True)) if contrasts else ()
    )
    categories = {f.values: Category(f.values, i, levels) for i, (f, levels) in factors}
    parts = [part for node in expressions if node.op != "index" for part in node.walk()]
    gappy = set(inputs_of([tuple(filter(_may_hide_a_gap, parts))]))
    logged = {part.args[0] for part in parts if part.calls("log", "log2", "log10")}
    splines = (whole_basis(part) for part in parts if part.op == "basis")
    knots = {node: len(s.breaks) for s in splines for node in inputs_of([(s.x,)])}
    found = dict[Node, Number | Category]()
    for node in (part for expression in expressions for part in _parts(expression, categories)):
        if node in categories:
            found[node] = categories[node]
        elif node.op == "call":
            found[node] = Number(node, None)
        elif node not in gappy and (field := fit.model.fields[node.names()[0]]).kind in _NUMERIC:
            found[node] = Number(node, field, knots.get(node, 0), node in logged)
    return found


def _may_hide_a_gap(node: Node) -> bool:
    """Its columns may then have gaps in rows that the model uses."""
    return node.calls("is_null", *CHOICES) or node.op in ("and", "or")


def _parts(expression: Node, categories: Iterable[Node]) -> list[Node]:
    """The category or the choice that a factor of a term is, or else the columns that it reads."""
    inner = expression.args[0] if expression.calls(*CATEGORY_CALLS) else expression
    is_choice = inner.calls(*CHOICES) and all(part.op != "parameter" for part in inner.walk())
    return [inner] if inner in categories or is_choice else inputs_of([(expression,)])


def _strengths(fit: Estimates, chosen: Array | None) -> dict[Node, float]:
    """For each predictor, the largest |t| among its terms; with a penalty, whether any is kept."""
    contrasts = fit.model.contrasts
    if contrasts is None:
        return dict.fromkeys(_parts(_expressions(fit)[0], ()), 0.0)
    has_t = fit.has_errors and not isinstance(fit.model, ClassLogits)
    sizes = np.nan_to_num(abs(fit.t[0, 0])) if has_t else fit.coef[0, 0] != 0
    is_chosen = None if chosen is None else np.isin(np.arange(fit.terms), chosen)
    factors, strengths = [factor.values for factor in contrasts.design.factors], dict[Node, float]()
    for piece, span in zip(contrasts.design.pieces, contrasts.spans, strict=True):
        if is_chosen is None or is_chosen[span.start : span.stop].any():
            size = float(sizes[span.start : span.stop].max(initial=0))
            for node in (part for factor in piece.term for part in _parts(factor, factors)):
                strengths[node] = max(strengths.get(node, 0.0), size)
    return strengths


def _clock(fit: Estimates, schema: Schema) -> Number | None:
    test, inputs = fit.selection.test, inputs_for(fit.model.inputs, fit.selection.computed)
    columns = [*(test.names() if isinstance(test, Node) else ()), *inputs]
    dates = (Number(name(column), schema[column]) for column in columns)
    return next((date for date in dates if date.is_date), None)
