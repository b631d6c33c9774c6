"""Expressions in the coefficients, and average marginal effects, with their intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ...columns import Array, text_array, to_arrow
from ...errors import FormulaError, warn
from ...fitted.combinations import Combined, of_expression
from ...fitted.estimates import Estimates
from ...fitted.margins import Margins, has_margin_errors
from ...fitted.student import p_value
from ...formula.checking import FUNCTIONS, check_numeric
from ...models.multinomial import Multinomial
from ...schema import field_of
from ...text import Summary, plain
from ..hints import check_coverage
from ..tables import inference_cells, table_of
from ..terms import expression_in_terms, no_term

_FIELDS = ("value", "se", "t", "p", "lower", "upper")
_MOST_SHOWN = 20


@dataclass(frozen=True, repr=False, eq=False)
class Estimate:
    """Numbers; or for many models, arrays with an entry for each row of `keys`."""

    expression: str
    value: Any
    se: Any
    t: Any
    p: Any
    lower: Any
    upper: Any
    level: float = 0.95
    keys: pa.Table | None = None

    def table(self) -> pa.Table:
        return table_of({name: np.atleast_1d(getattr(self, name)) for name in _FIELDS}, self.keys)

    def to_dict(self) -> dict[str, Any]:
        keys = {} if self.keys is None else {"keys": self.keys}
        values = {name: getattr(self, name) for name in ("expression", *_FIELDS, "level")}
        return dict(plain(values | keys))

    def _summary(self) -> Summary:
        table = self.table()
        cells = inference_cells(table[:_MOST_SHOWN], self.level)
        more = table.num_rows - _MOST_SHOWN
        return Summary(self.expression, cells, [f"And {more:,} more models."] if more > 0 else [])

    def __repr__(self) -> str:
        return str(self._summary())

    def _repr_html_(self) -> str:
        return self._summary().html()


def _inferred(fit: Estimates, found: Combined, level: float) -> list[Array]:
    """By key and function: the value, se, t, p, lower and upper."""
    if not fit.has_errors:
        return [found.value, *[found.se] * 5]
    p = p_value(fit.statistic("df_tests"), found.t)
    reach = fit.critical_value(level) * found.se
    return [*found, p, found.value - reach, found.value + reach]


def estimate(fits: Sequence[Estimates], text: str, level: float, keys: pa.Table | None) -> Estimate:
    """`fits` has one for each target."""
    check_coverage(level)
    model = fits[0].model
    tree, positions = expression_in_terms(text, model)
    if not positions:
        raise FormulaError(f"{text!r} has no term of the model in it.")
    for node in tree.walk():
        if node.op == "call" and node.value not in FUNCTIONS and "." not in str(node.value):
            raise FormulaError(no_term(model, str(node)))
    check_numeric(tree, {str(node.value): field_of(pa.float64()) for node in positions})
    terms = {node: position + fits[0].shown.start for node, position in positions.items()}
    each = [_inferred(fit, of_expression(fit, tree, terms), level) for fit in fits]
    columns = [np.hstack(by_target).ravel() for by_target in zip(*each, strict=True)]
    value, se, t, p, lower, upper = (c.item() if keys is None else c for c in columns)
    return Estimate(text, value, se, t, p, lower, upper, level, keys)


def margins_table(
    margins: Margins, found: Sequence[Combined], level: float, keys: pa.Table | None
) -> pa.Table:
    fits, count = [fit for fit, _ in margins.outcomes], len(margins.labels)
    if fits[0].has_errors and not has_margin_errors(fits[0]):
        warn(
            "A GLM's margins depend on its absorbed effects, which have no standard errors, "
            "so the margins' errors are NaN."
        )
    each = [_inferred(*pair, level) for pair in zip(fits, found, strict=True)]
    effect, se, _, p, lower, upper = (
        np.stack(by_target, axis=1).ravel() for by_target in zip(*each, strict=True)
    )
    model, row = np.divmod(np.arange(len(effect)), count)
    terms = text_array(margins.labels).take(to_arrow(row))
    columns = {"term": terms, "effect": effect, "se": se, "p": p, "lower": lower, "upper": upper}
    if isinstance(fits[0].model, Multinomial):
        model, outcome = np.divmod(model, len(fits))
        columns = {"class": fits[0].model.classes.take(to_arrow(outcome)), **columns}
    return table_of(columns, None if keys is None else keys.take(to_arrow(model)))
