"""Writing an expression as SQL that gives what floats would, with NULL for NaN.

Databases differ outside a function's domain, where some stop the query, so none is called there.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import dropwhile
from operator import not_
from typing import Any

from ...backends.program import Expr
from ...spelled import is_spelled
from ..expressions import (
    Among,
    Bin,
    Calendar,
    Column,
    Key,
    Lookup,
    Mean,
    Spline,
    Text,
    Unsupported,
    total,
)
from .forms import FORMS, LINKS, ROUNDED
from .times import part_of_time
from .words import INFINITY, NAN, NULL, cast, literal, number, quoted

_FINITE = "BETWEEN -1e308 AND 1e308"
# DuckDB and SQLite refuse a tree that is 1,000 deep, and each + in a chain is a level.
_LONGEST_CHAIN = 50
_COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "="}
_CONDITIONS = {*_COMPARISONS, "among", "and", "or", "not", "is_null", "truth"}
_EXP = "CASE WHEN {0} < -745 THEN 0e0 WHEN {0} <= 709.78 THEN EXP({0}) END"
_TEMPLATES = {
    **{f: f.upper() + "({0})" for f in ("abs", "floor", "ceil", "sinh", "cosh", "tanh")},
    **{f: f.upper() + "({0})" for f in ("sin", "cos", "tan", "lower")},
    **{f"arc{f}": f"A{f.upper()}({{0}})" for f in ("tan", "sinh", "tanh")},
    **{
        f"arc{f}": f"A{f.upper()}(CASE WHEN ABS({{0}}) <= 1 THEN {{0}} END)" for f in ("sin", "cos")
    },
    "sign": cast("SIGN({0})"),
    "sqrt": "SQRT(CASE WHEN {0} >= 0 THEN {0} END)",
    "log": f"CASE WHEN {{0}} > 0 THEN LN({{0}}) WHEN {{0}} = 0 THEN -{INFINITY} END",
    "exp": f"CASE WHEN {{0}} > 709.78 THEN {INFINITY} ELSE {_EXP} END",
    "divide": f"CASE WHEN {{1}} = 0 THEN NULLIF({{0}}, 0) * {INFINITY} ELSE {{0}} / {{1}} END",
    "bare exp": "EXP({0})",
    "square": "POWER({0}, 2)",
    "fmod": "MOD({0}, {1})",
    "ratio": "({0} / {1})",
    "multiply": "({0} * {1})",
    "negative": "(- {0})",
}
# For where an infinite result would become NULL anyway.
_FINITE_TEMPLATES = {
    **_TEMPLATES,
    "log": "LN(CASE WHEN {0} > 0 THEN {0} END)",
    "exp": _EXP,
    "divide": "({0} / NULLIF({1}, 0))",
}
_PASS_ON_INFINITY = {"sum", "add", "subtract", "multiply", "negative", "abs", "log", "sqrt"}
_PASS_ON_INFINITY |= {"floor", "ceil", "square"}
_OVERFLOW = {"multiply", "divide", "power", "sinh", "cosh", "expm1"}
_GIVE_INFINITY = {*_OVERFLOW, "exp", "log", "log2", "log10", "log1p"}
_HIDE_GAPS = {"and", "or", "is_null"}


class Writer:
    def __init__(self, table: str | None) -> None:
        self._prefix = "" if table is None else quoted(table, '"') + "."
        self._checked: Mapping[str, Column] = {}
        self._names: dict[str, str] = {}

    def whole(self, expr: Expr) -> str:
        """The numbers that it cannot do without are checked once, at the start."""
        self._checked = {column.name: column for column in _needed(expr, set())}
        text, tests = self.value(expr), list(map(self._is_number, self._checked.values()))
        self._checked = {}
        return f"CASE WHEN {_chain(tests, 'AND')}\nTHEN {text} END" if tests else text

    def value(self, expr: Expr, is_finite: bool = False) -> str:
        """Text that binds as tightly as a name. If `is_finite`, infinity may be given as NULL."""
        op, args = expr.op, expr.args
        if op in _CONDITIONS:
            return f"CASE {self.condition(expr)} WHEN TRUE THEN 1e0 WHEN FALSE THEN 0e0 END"
        if isinstance(expr, Column):
            return self._column(expr)
        if isinstance(expr, Lookup):
            return self.cases(args, {key: number(entry) for key, entry in expr.table.items()})
        if isinstance(expr, Calendar):
            if not isinstance(time := args[0], Column):
                raise Unsupported(f"In SQL, {op}() takes just a column of dates or times.")
            return part_of_time(op, self._name(time), time.field, expr.zone)
        if isinstance(expr, Bin):
            labels = [NULL if label is None else literal(label) for label in expr.labels]
            return _steps(self._or_null(args[0]), expr.edges, labels)
        if isinstance(expr, Spline):
            return self._spline(expr)
        if isinstance(expr, Mean):
            return self.value(LINKS.get(expr.link.name, expr.link.mean)(args[0]))
        if not args:
            return literal(expr.text if isinstance(expr, Text) else float(expr.value))
        if op in FORMS:
            return self.value(FORMS[op](*args), is_finite)
        return self._compound(expr, is_finite)

    def condition(self, expr: Expr) -> str:
        op, args = expr.op, expr.args
        if op in _COMPARISONS:
            return f"({self._or_null(args[0])} {_COMPARISONS[op]} {self._or_null(args[1])})"
        if isinstance(expr, Among):
            return f"({self._or_null(args[0])} IN ({', '.join(map(literal, expr.items))}))"
        if op in ("and", "or"):
            return _chain(list(map(self.condition, args)), op.upper())
        if op == "not":
            return f"(NOT {self.condition(args[0])})"
        if op == "is_null":
            return f"({self._or_null(args[0])} IS NULL)"
        if isinstance(expr, Column) and op == "truth":
            return self._name(expr)
        return f"({self._or_null(expr)} <> 0)"

    def cases(self, keys: Sequence[Expr], table: Mapping[Key, str]) -> str:
        """The entry for the values of `keys`, where None stands for a gap."""
        if not keys:
            return table[()]
        first, inner = keys[0], defaultdict[Any, dict[Key, str]](dict)
        for key, entry in table.items():
            inner[key[0]][key[1:]] = entry
        entries = {level: self.cases(keys[1:], rest) for level, rest in inner.items()}
        is_truth = any(isinstance(level, bool) for level in entries)
        subject = self.condition(first) if is_truth else self.value(first)
        for_gap, text = entries.pop(None, None), _case(subject, entries)
        return f"CASE WHEN {subject} IS NULL THEN {for_gap} ELSE {text} END" if for_gap else text

    def _compound(self, expr: Expr, is_finite: bool) -> str:
        op, args = expr.op, expr.args
        if op == "finite":
            text = self.value(args[0], True)
            is_safe = not _has(expr, _OVERFLOW) and INFINITY not in text
            return text if is_safe else f"CASE WHEN {text} {_FINITE} THEN {text} END"
        if op == "determined":
            return f"CASE WHEN {self.condition(args[0])}\nTHEN {self.value(args[1])} END"
        if op == "where":
            return self._choice(expr, is_finite)
        if op in ("sum", "add", "subtract"):
            return self._sum([args[0], -args[1]] if op == "subtract" else args, is_finite)
        if op == "power":
            return self._power(*args)
        return self._function(expr, is_finite)

    def _choice(self, expr: Expr, is_finite: bool) -> str:
        """A chain of them is one CASE, as SQLite's parser may have room for only a few."""
        whens = []
        while expr.op == "where":
            condition, yes, expr = expr.args
            test = self.condition(condition)
            whens.append(f"WHEN {test} THEN {self.value(yes, is_finite)}")
            if condition.op != "is_null":
                whens.append(f"WHEN {test} IS NULL THEN NULL")
        return f"CASE {' '.join(whens)} ELSE {self.value(expr, is_finite)} END"

    def _function(self, expr: Expr, is_finite: bool) -> str:
        op, args = expr.op, expr.args
        if op == "divide" and args[1].op == "constant" and args[1].value:
            return f"({self.value(args[0], is_finite)} / {self.value(args[1])})"
        if op in ("floor", "ceil") and args[0].op in ROUNDED:
            args = (args[0] + (1e-15 if op == "floor" else -1e-15) * abs(args[0]),)
        if op not in _TEMPLATES:
            raise Unsupported(f"The model needs {op}(), which SQL does not have.")
        if op in ("sin", "cos", "tan"):
            texts = [self.value(Expr("finite", args))]
        elif is_finite and op in _PASS_ON_INFINITY:
            texts = [self.value(arg, True) for arg in args]
        else:
            texts = list(map(self._or_null if op in ("sign", "exp") else self.value, args))
        return (_FINITE_TEMPLATES if is_finite else _TEMPLATES)[op].format(*texts)

    def _sum(self, parts: Sequence[Expr], is_finite: bool) -> str:
        texts = [self.value(part, is_finite) for part in parts]
        if len(parts) == 2 and texts[1].startswith("-"):
            return f"({texts[0]} - {texts[1][1:]})"
        return _chain(texts, "+")

    def _spline(self, spline: Spline) -> str:
        (x,), pieces = spline.args, []
        for piece, coef in enumerate(spline.coef):
            step = self.value(total([x, -spline.breaks[max(piece - 1, 0)]]))
            text, *lower = map(number, list(dropwhile(not_, reversed(coef))) or [0.0])
            for constant in lower:
                text = f"({text} * {step} + {constant})"
            pieces.append(text)
        return _steps(self.value(x), [(edge, False) for edge in spline.breaks], pieces)

    def _power(self, base: Expr, exponent: Expr) -> str:
        x, y = self._or_null(base), self._or_null(exponent)
        is_constant = exponent.op == "constant"
        tests = []
        if not (is_constant and exponent.value.is_integer()):
            tests.append(f"WHEN {x} < 0 AND {y} <> FLOOR({y}) THEN NULL")
        if not (is_constant and exponent.value >= 0):
            tests.append(f"WHEN {x} = 0 AND {y} < 0 THEN {INFINITY}")
        power = f"POWER({x}, {y})"
        return f"CASE {' '.join(tests)} ELSE {power} END" if tests else power

    def _or_null(self, expr: Expr) -> str:
        """Infinity less infinity is NaN, which DuckDB and PostgreSQL take for a large number."""
        text = self.value(expr)
        may_be_nan = any(_has(arg, _GIVE_INFINITY) for arg in expr.args if expr.op != "finite")
        return f"NULLIF({text}, {NAN})" if may_be_nan else text

    def _column(self, column: Column) -> str:
        name = self._name(column)
        if column.op in ("label", "level"):
            return name
        if column.op == "seconds":
            return part_of_time("seconds", name, column.field, None)
        if column.name in self._checked:
            return cast(name)
        return f"CASE WHEN {self._is_number(column)} THEN {cast(name)} END"

    def _is_number(self, column: Column) -> str:
        """It fails for NaN and infinity, and for text, which SQLite would cast to 0."""
        name = self._name(column)
        return f"{cast(name) if is_spelled(column.field) else name} {_FINITE}"

    def _name(self, column: Column) -> str:
        if (other := self._names.setdefault(column.name.lower(), column.name)) != column.name:
            raise Unsupported(f"DuckDB and SQLite cannot tell {other!r} from {column.name!r}.")
        return self._prefix + quoted(column.name, '"')


def _needed(expr: Expr, seen: set[int]) -> Iterator[Column]:
    """The columns of numbers in which a gap leaves the whole with none."""
    if isinstance(expr, Column) and expr.op == "number":
        yield expr
    elif expr.op not in _HIDE_GAPS and id(expr) not in seen:
        seen.add(id(expr))
        for arg in expr.args[:1] if expr.op == "where" else expr.args:
            yield from _needed(arg, seen)


def _has(expr: Expr, ops: set[str]) -> bool:
    """Within its own value: a term that is made finite, a condition or a table hides them."""
    if expr.op in ops:
        is_shrunk = expr.op == "divide" and expr.args[1].op == "constant" and expr.args[1].value
        if not is_shrunk:
            return True
    inner = (arg for arg in expr.args if arg.op not in ("finite", "lookup", *_CONDITIONS))
    return any(_has(arg, ops) for arg in inner)


def _chain(texts: list[str], operator: str) -> str:
    while len(texts) > _LONGEST_CHAIN:
        starts = range(0, len(texts), _LONGEST_CHAIN)
        texts = [_chain(texts[start : start + _LONGEST_CHAIN], operator) for start in starts]
    space = "\n  " if len(texts) > 2 else " "
    return "(" + f"{space}{operator} ".join(texts) + ")" if texts[1:] else texts[0]


def _steps(x: str, edges: Sequence[tuple[float, bool]], entries: Sequence[str]) -> str:
    whens = [
        f"WHEN {x} {'<=' if is_included else '<'} {number(edge)} THEN {entry}\n    "
        for (edge, is_included), entry in zip(edges, entries, strict=False)
        if edge > -math.inf
    ]
    return f"CASE {''.join(whens)}WHEN {x} IS NOT NULL THEN {entries[-1]} END"


def _case(subject: str, entries: Mapping[Any, str]) -> str:
    """Levels that share an entry, as a lasso's zeros do, are listed together."""
    shared = defaultdict[str, list[str]](list)
    for level, entry in entries.items():
        shared[entry].append(literal(level))
    if not shared:
        return NULL
    if 2 * len(shared) >= len(entries):
        whens = (f"WHEN {literal(level)} THEN {entry}" for level, entry in entries.items())
        return f"CASE {subject} {' '.join(whens)} END"
    by_size = sorted(shared.items(), key=lambda pair: -len(pair[1]))
    whens = (f"WHEN {subject} IN ({', '.join(levels)}) THEN {entry}" for entry, levels in by_size)
    return f"CASE {' '.join(whens)} END"
