"""The tree that formulas and conditions parse to."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ..errors import FormulaError

# How tightly each operator binds. `:`, `|` and `~` have a meaning only between terms.
BINDING: dict[str, float] = {
    "~": 1,
    "|": 1.5,
    "or": 2,
    "and": 3,
    "not": 4,
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">=", "in"), 5),
    "+": 6,
    "-": 6,
    "*": 7,
    "/": 7,
    "%": 7,
    ":": 8,
    "negate": 9,
    "^": 10,
}
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
PLAIN_NAME = r"(?:[^\W\d]|\.[^\W\d])[\w.]*"
_SPACING = {"/": "", "^": "", ":": ""}


@dataclass(frozen=True, slots=True)
class Node:
    """`op` is an operator, name, index, parameter, number, text, call, keyword, list, rank or `.`.

    A number too long for a float has its spelling as an operand, and a quoted time has its zone.
    A rank is the place of its first operand in a list of labels. A basis is one column of a spline,
    a flag is an option's True or False, and what is "fixed" is described in `helpers`.
    """

    op: str
    args: tuple["Node", ...] = ()
    value: str | int | float | None = None
    at: int = field(default=0, compare=False)
    source: str = field(default="", compare=False, repr=False)

    def __hash__(self) -> int:
        """Quick for the columns of an array and the items of a list, which may be thousands."""
        if self.op == "index":
            return hash((self.value, self.args[0].value))
        args = self.args[:8] if self.op in ("list", "fixed") else self.args
        return hash((self.op, args, self.value))

    def __str__(self) -> str:
        if self.op in ("name", "parameter"):
            name = str(self.value)
            return name if re.fullmatch(PLAIN_NAME, name) and name not in BINDING else f"`{name}`"
        if self.op == "number" and self.args:
            return str(self.args[0].value)
        if self.op in ("number", "text"):
            return repr(self.value)
        if self.op == "rank":
            return str(self.args[0])
        if self.op == "flag":
            return str(self.value)
        if self.op in ("index", "basis"):
            return f"{self.args[0]}[{self.value}]"
        if self.op in ("not", "negate"):
            return ("-" if self.op == "negate" else "not ") + self._operand(0)
        if self.op in BINDING:
            space = _SPACING.get(self.op, " ")
            return f"{space}{self.op}{space}".join(map(self._operand, range(len(self.args))))
        inside = ", ".join(arg._as_argument() for arg in self.args if arg.op != "fixed")
        if self.op == "keyword":
            return f"{self.value}={inside}"
        return "." if self.op == "." else f"{self.value or ''}({inside})"

    def _as_argument(self) -> str:
        return f"[{str(self)[1:-1]}]" if self.op == "list" else str(self)

    def _operand(self, position: int) -> str:
        operand = self.args[position]
        inner, outer = BINDING.get(operand.op, 99), BINDING[self.op]
        grouped = position == 0 if self.op == "^" else position > 0
        return f"({operand})" if inner < outer or (inner == outer and grouped) else str(operand)

    @property
    def label(self) -> str:
        """The name in results, where a bare column needs no backticks."""
        if self.op == "index":
            return f"{self.args[0].label}[{self.value}]"
        return str(self.value) if self.op == "name" else str(self)

    def calls(self, *functions: str) -> bool:
        return self.op == "call" and self.value in functions

    def walk(self) -> Iterator["Node"]:
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(node.args))

    def names(self) -> list[str]:
        if self.op in ("name", "index"):
            return [str((self.args or (self,))[0].value)]
        return list(dict.fromkeys(str(node.value) for node in self.walk() if node.op == "name"))

    def rewritten(self, rule: Callable[["Node"], "Node | None"]) -> "Node":
        """A copy in which every outermost node that `rule` answers for is replaced."""
        if (replacement := rule(self)) is not None:
            return replacement
        args = tuple(arg.rewritten(rule) for arg in self.args)
        return Node(self.op, args, self.value, self.at, self.source)

    def error(self, message: str) -> FormulaError:
        return error_at(self.source, self.at, message)


def name(column: str) -> Node:
    return Node("name", value=column)


def number(value: int | float) -> Node:
    return Node("number", value=value)


def call(function: str, *args: Node) -> Node:
    return Node("call", args, function)


def error_at(source: str, at: int, message: str) -> FormulaError:
    if not source:
        return FormulaError(message)
    first = max(0, at - 50)
    shown = re.sub(r"\s", " ", source[first : at + 30])
    return FormulaError(f"{message}\n  {shown}\n  {' ' * (at - first)}^")
