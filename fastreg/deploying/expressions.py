"""What a prediction needs beyond the arithmetic of `backends.program`: columns and tables.

A gap is NaN or NULL, and passes through every step, comparisons and `where` included. Besides
NumPy's functions there are these:

- `sum`, `and` and `or`, of any count of operands; `not` and `is_null`;
- `finite`, which makes a gap of an infinite value;
- `determined`, which is its second operand where the first holds: elsewhere the fit says nothing;
- `lower`, of a label.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..backends.program import Expr, Operand, apply, constant
from ..columns import Array
from ..errors import OptionError
from ..models.links import Link
from ..schema import Field

Key = tuple[Any, ...]
SECONDS_IN_A_DAY = 86_400


class Unsupported(OptionError):
    """The model has a part that only whole columns can compute."""


@dataclass(frozen=True, kw_only=True)
class Column(Expr):
    """`op` says how it is read: as a number, a truth, a label, a level, or a time's seconds.

    A level is a label or an exact number that is only looked up.
    """

    name: str
    field: Field
    place: int | None = None
    """In an array of columns."""


@dataclass(frozen=True, kw_only=True)
class Dot(Column):
    """weights . (x - origin), where x is the whole row of an array or a sparse matrix."""

    op: str = "dot"
    weights: Array
    origin: Array


@dataclass(frozen=True, kw_only=True)
class Text(Expr):
    op: str = "text"
    text: str


@dataclass(frozen=True, kw_only=True)
class Among(Expr):
    op: str = "among"
    items: tuple[Any, ...]


@dataclass(frozen=True, kw_only=True)
class Lookup(Expr):
    """The entry for the values of the operands, and a gap for any that the fit has not seen."""

    op: str = "lookup"
    table: Mapping[Key, float]


@dataclass(frozen=True, kw_only=True)
class Calendar(Expr):
    """`op` is the part of a time, such as "year". Its operand is a column."""

    zone: str | None


@dataclass(frozen=True, kw_only=True)
class Bin(Expr):
    """The label of the first edge that the operand is below, or on, if the edge includes it."""

    op: str = "bin"
    edges: Sequence[tuple[float, bool]]
    labels: Sequence[str | None]
    """One more than the edges. None is a gap."""


@dataclass(frozen=True, kw_only=True)
class Spline(Expr):
    """Piece i ends below break i. It is a polynomial in x less the break before it, if any."""

    op: str = "spline"
    breaks: Sequence[float]
    coef: Sequence[Sequence[float]]
    """By piece and power."""


@dataclass(frozen=True, kw_only=True)
class Mean(Expr):
    op: str = "mean"
    link: Link


def total(parts: Sequence[Operand]) -> Expr:
    kept = [part for part in parts if isinstance(part, Expr) or part] or [0.0]
    return apply("sum", *kept) if kept[1:] else constant(kept[0])
