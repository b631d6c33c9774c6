"""What is asked of windows, and what that comes to for the data's columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from ...columns import Array
from ...design.contrasts import BOOLEANS, Contrasts
from ...design.plan import Design, column_names, plan
from ...design.selection import Selection, key_schema
from ...design.spans import Span
from ...design.terms import Runs
from ...design.uses import uses_of
from ...errors import FormulaError, OptionError, SchemaError, listing
from ...formula.parser import parse_formula
from ...formula.terms import Term, expand
from ...schema import Field, Schema, require
from ...sources import Uses
from .times import length_of

STATS = ("se", "r2", "forecast")


class Options(NamedTuple):
    formula: str
    selection: Selection
    window: int | Span | None
    half_life: float | Span | None
    order: str | None
    min_rows: int | None
    stats: tuple[str, ...]
    keep: tuple[str, ...]

    @property
    def spans(self) -> dict[str, Span]:
        given = {"window": self.window, "half_life": self.half_life}
        return {option: span for option, span in given.items() if isinstance(span, Span)}

    @property
    def shares_ties(self) -> bool:
        """Whether rows of one time have one window."""
        return bool(self.spans) and not isinstance(self.window, int)

    def uses(self) -> Uses:
        chosen = self.selection
        sides = [*parse_formula(self.formula), *chosen.expressions]
        values = list(filter(None, (chosen.weights, chosen.freq, self.order)))
        has_dot = any(node.op == "." for side in sides for node in side.walk())
        copied = () if has_dot else set(self.keep) - {*values, *column_names(sides)}
        uses = uses_of(sides, [*chosen.columns, *values, *self.keep], [*chosen.by, *copied], values)
        return uses._replace(is_series=True)


@dataclass(frozen=True)
class Plan:
    options: Options
    selection: Selection
    design: Design
    names: list[str]
    predictors: Runs
    target: Runs
    stored_error: Array
    keys: pa.Schema | None
    order: Field | None
    min_rows: int
    rate: float
    """Half-lives in a row, or in a stored unit of the order."""

    @classmethod
    def of(cls, options: Options, schema: Schema, selection: Selection) -> "Plan":
        order = _order(options, schema)
        reserved = [*selection.reserved, *filter(None, [options.order])]
        design = plan(expand(options.formula, schema, reserved), schema)
        if len(design.formula.targets) > 1:
            raise FormulaError("rolling takes one target. Call it for each, or stack them for by=.")
        terms = _numeric_terms(design)
        contrasts = Contrasts.of(design, (BOOLEANS,) * len(design.factors))
        names, window, life = contrasts.names, options.window, options.half_life
        fewest = options.min_rows or (window if isinstance(window, int) else len(names))
        length = length_of(life, order.type) if isinstance(life, Span) and order else life
        return cls(
            options,
            selection,
            design,
            names,
            Runs(terms),
            Runs([design.formula.targets]),
            contrasts.stored_error,
            key_schema(selection.by, schema),
            order,
            fewest,
            1 / length if isinstance(length, int | float) else 0.0,
        )

    @property
    def title(self) -> str:
        window, life = self.options.window, self.options.half_life
        title = f"in windows of {_extent(window)}" if window else "on all rows so far"
        return f"{title}, with a half-life of {_extent(life)}" if life else title

    @cached_property
    def computed_keep(self) -> list[str]:
        """Those of the columns to copy that are expressions for groups."""
        return [each.name for each in self.selection.computed if each.name in self.options.keep]

    @property
    def columns(self) -> list[str]:
        return [*self.design.fields, *self.selection.columns, *filter(None, [self.options.order])]


def _extent(given: float | Span) -> str:
    return str(given) if isinstance(given, Span) else f"{given:,.12g} rows"


def _order(options: Options, schema: Schema) -> Field | None:
    if options.order is None:
        return None
    field = require(schema, options.order)
    if field.kind not in ("number", "time") or field.width is not None:
        raise SchemaError(
            f"order= takes one column of numbers or times, and {options.order!r} is neither. "
            "If it holds dates as text, convert them."
        )
    for option, span in options.spans.items():
        span.check(option, options.order, field)
    if isinstance(life := options.half_life, Span) and life.months:
        raise OptionError(f"Months differ in length, so give half_life='{life}' in days.")
    return field


def _numeric_terms(design: Design) -> list[Term]:
    """A boolean is 0 or 1, wherever `ols` would give it that one column."""
    for piece in design.pieces:
        factors = [design.factors[number] for number in piece.factors]
        is_plain = all(f.field.kind == "boolean" and f.reference is None for f in factors)
        if not (is_plain and all(piece.reduced)):
            raise FormulaError(
                f"rolling takes numeric terms, and {listing(f.label for f in factors)} would be "
                "coded as categories. Use by= for a fit in each, or a term such as I(g == 'a')."
            )
    return [
        (*design.features[piece.feature], *(design.factors[f].values for f in piece.factors))
        for piece in design.pieces
    ]
