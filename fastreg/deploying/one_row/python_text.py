"""Writing an expression as a Python function of one row.

Nothing of the user's is in the function's text: names and constants reach it as variables.
"""

import math
import operator
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any

import numpy as np

from ...backends.program import Expr
from ...columns import lowered, text_array
from ..expressions import Among, Bin, Calendar, Column, Key, Lookup, Mean, Spline, Text
from .readers import Unusual, part_of_time, reader

RowFunction = Callable[[Mapping[str, Any], bool], Any]
"""Its second argument says whether an unseen level is a gap. A label's gap is NaN too."""


def _comparison(sign: str) -> str:
    return f"float({{0}} {sign} {{1}}) if {{0}} == {{0}} and {{1}} == {{1}} else nan"


_TEMPLATES = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "negative": "-{0}",
    "less": _comparison("<"),
    "less_equal": _comparison("<="),
    "equal": _comparison("=="),
    "not": "1.0 - {0}",
    "is_null": "float({0} != {0})",
    "finite": "{0} if {0} - {0} == 0 else nan",
    "where": "nan if {0} != {0} else {1} if {0} else {2}",
}


def _with_edges(name: str, quick: Callable[..., float]) -> Callable[..., float]:
    """Where Python raises, NumPy says what the value is."""

    def function(*values: float) -> float:
        try:
            return float(quick(*values))
        except (ValueError, ArithmeticError):
            with np.errstate(all="ignore"):
                return float(getattr(np, name)(*values))

    return function


def _power(x: float, y: float) -> float:
    return math.pow(x, y) if x == x and y == y else math.nan


def _either(*truths: float) -> float:
    return 1.0 if 1.0 in truths else sum(truths)


def _lower(label: Any) -> Any:
    if label != label:
        return label
    return label.lower() if label.isascii() else lowered(text_array([label]))[0].as_py()


def _determined(holds: float, value: float) -> float:
    if holds != 1 and value == value:
        raise Unusual
    return value


_OWN: dict[str, Callable[..., Any]] = {
    "or": _either,
    "and": lambda *truths: 1.0 - _either(*[1.0 - truth for truth in truths]),
    "lower": _lower,
    "determined": _determined,
}
_QUICK = {"divide": operator.truediv, "mod": operator.mod, "power": _power, "abs": abs}


def _function(op: str) -> Callable[..., Any]:
    if op in _OWN:
        return _OWN[op]
    quick: Any = _QUICK.get(op) or getattr(math, op.replace("arc", "a"), getattr(np, op, None))
    if quick is None:
        from scipy import special

        quick = getattr(special, op)
    return _with_edges(op, quick)


def _missed(key: Key, is_lenient: bool) -> float:
    if is_lenient or any(value != value for value in key):
        return math.nan
    raise Unusual


def _binning(bins: Bin) -> Callable[[float], Any]:
    edges = [math.nextafter(edge, math.inf) if is_in else edge for edge, is_in in bins.edges]
    labels = [math.nan if label is None else label for label in bins.labels]

    return lambda x: labels[bisect_right(edges, x)] if x == x else x


def _evaluating(spline: Spline) -> Callable[[float], float]:
    breaks, starts = spline.breaks, [spline.breaks[0], *spline.breaks]
    falling = [piece[::-1] for piece in spline.coef]

    def value_at(x: float) -> float:
        piece, value = bisect_right(breaks, x), 0.0
        step = x - starts[piece]
        for coef in falling[piece]:
            value = value * step + coef
        return value

    return value_at


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.scope: dict[str, Any] = {"nan": math.nan, "missed": _missed}
        self._known: dict[int, tuple[str, Expr]] = {}
        """By id. It holds the expression, so that no other is given that id."""

    def variable(self, expr: Expr) -> str:
        if id(expr) not in self._known:
            if expr.op in ("constant", "text"):
                name = self._held(expr.text if isinstance(expr, Text) else float(expr.value))
            else:
                text = self._text(expr, list(map(self.variable, expr.args)))
                self.lines.append(f"{(name := f'v{len(self.lines)}')} = {text}")
            self._known[id(expr)] = name, expr
        return self._known[id(expr)][0]

    def _held(self, value: object) -> str:
        self.scope[name := f"c{len(self.scope)}"] = value
        return name

    def _text(self, expr: Expr, args: Sequence[str]) -> str:
        listed = "".join(f"{arg}, " for arg in args)
        if isinstance(expr, Column):
            return f"{self._held(reader(expr))}(row[{self._held(expr.name)}])"
        if isinstance(expr, Lookup):
            table, excuse = self._held(expr.table), "is_lenient" if expr.op == "lookup" else "False"
            return f"{table}[key] if (key := ({listed})) in {table} else missed(key, {excuse})"
        if isinstance(expr, Among):
            items = self._held(frozenset(expr.items))
            return f"float({args[0]} in {items}) if {args[0]} == {args[0]} else nan"
        if isinstance(expr, Mean):
            return self.variable(expr.link.mean(expr.args[0]))
        if expr.op == "sum":
            return f"sum(({listed}))"
        if expr.op in _TEMPLATES:
            return _TEMPLATES[expr.op].format(*args)
        return f"{self._held(_callable(expr))}({listed})"


def _callable(expr: Expr) -> Callable[..., Any]:
    if isinstance(expr, Calendar):
        return part_of_time(expr.op, expr.zone)
    if isinstance(expr, Bin):
        return _binning(expr)
    return _evaluating(expr) if isinstance(expr, Spline) else _function(expr.op)


@lru_cache(maxsize=32)
def _compiled(text: str) -> CodeType:
    """The models of a batch mostly have the same text."""
    return compile(text, "<prediction>", "exec")


def function_of(outputs: Sequence[Expr]) -> RowFunction:
    """It returns a tuple with the value of each output."""
    writer = _Writer()
    results = "".join(f"{writer.variable(output)}, " for output in outputs)
    lines = ["def predict(row, is_lenient):", *writer.lines, f"return {results}"]
    exec(_compiled("\n    ".join(lines)), writer.scope)
    function: RowFunction = writer.scope.pop("predict")
    return function
