"""A model that is any expression in columns and parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..columns import Array, Numbers
from ..design.frame import ModelFrame
from ..design.index import Codes
from ..design.plan import column_names
from ..formula.checking import kind_of
from ..formula.derivative import depends_on, derivative
from ..formula.nodes import Node, number
from ..formula.terms import Term
from ..schema import Field
from .forms import Jacobian, Parameters


@dataclass(frozen=True, eq=False)
class Curve:
    """Parameter j is term j + 1, after the constant, which a curve does not use."""

    text: str
    target: Node
    expression: Node
    names: list[str]
    fields: dict[str, Field]
    intercept = False
    contrasts = None
    family = None

    @property
    def targets(self) -> Sequence[Node]:
        return (self.target,)

    @cached_property
    def inputs(self) -> list[str]:
        return column_names([self.expression])

    @cached_property
    def slopes(self) -> list[Node]:
        return [derivative(self.expression, name) for name in self.names]

    @cached_property
    def data_terms(self) -> list[Term]:
        """The largest parts that hold columns but no parameter. A good row has them finite."""
        terms: dict[Term, None] = {}
        parameters, pending = frozenset(self.names), [self.expression]
        while pending:
            if depends_on(node := pending.pop(), parameters):
                pending += node.args
            elif node.names():
                is_number = kind_of(node, self.fields) != "boolean"
                terms[node if is_number else Node("*", (number(1), node)),] = None
        return list(terms)

    def values(self, rows: ModelFrame, codes: Codes, parameters: Parameters) -> Array:
        """The curve at each row, which may overflow. Flags nothing."""
        coef = parameters.coef.ravel()
        starts = None if codes.keys is None else codes.keys * parameters.coef.shape[2]
        coef = rows.backend.to_host(coef[: len(self.names) + 1]) if starts is None else coef
        for j, name in enumerate(self.names, 1):
            value = coef[j] if starts is None else coef[j:].take(starts)
            rows.evaluator.known[Node("parameter", value=name)] = value
        return rows.evaluator.array(self.expression)

    def linear(self, rows: ModelFrame, codes: Codes, parameters: Parameters) -> Array:
        values = self.values(rows, codes, parameters)
        rows.screen(rows.numbers(self.data_terms), values)
        return values[None]

    def jacobian(self, rows: ModelFrame, codes: Codes, parameters: Parameters) -> Jacobian:
        """`values` must have been called on these rows."""
        columns = []
        for slope in self.slopes:
            values = rows.evaluator.array(slope)
            # Zero times infinity, as in x^b log(x) at 0, arises where the curve is flat.
            with np.errstate(all="ignore"):
                if bool(rows.xp.isnan(values.sum())):
                    values = rows.xp.where(rows.xp.isnan(values), 0.0, values)
            columns.append(Numbers(values))
        return Jacobian(rows.backend, rows.count, codes.keys, columns, parameters.origin)
