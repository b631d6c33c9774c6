"""Expanding the two sides of a formula into targets and terms."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ..errors import LimitError, listing
from ..schema import Schema, require
from .checking import check_numeric, kind_of, literal, with_constants
from .nodes import Node, name, number
from .parser import parse_formula

MOST_TERMS = 16_000

# A term is a product of factors. Terms that differ only in their order are the same.
Term = tuple[Node, ...]
Terms = dict[frozenset[Node], Term]
_INTERCEPT: frozenset[Node] = frozenset()


@dataclass(frozen=True)
class Formula:
    text: str
    targets: tuple[Node, ...]
    terms: tuple[Term, ...]
    intercept: bool
    notes: tuple[str, ...]


def expand(text: str, schema: Schema, reserved: Collection[str] = ()) -> Formula:
    """Read a formula. `.` leaves out the `reserved` columns, which have another use."""
    left, right = (with_constants(side, schema) for side in parse_formula(text))
    targets = [
        column
        for target in (left.args if left.op == "+" else (left,))
        for column in _each_column(target, schema)
    ]
    expander = _Expander(schema, {*reserved, *left.names()})
    terms = expander.sum({_INTERCEPT: ()}, right)
    intercept = terms.pop(_INTERCEPT, None) is not None
    for target in targets:
        if terms.pop(frozenset([target]), None):
            expander.notes.append(f"{target.label!r} is the target, so it is not a term.")
    if not terms and not intercept:
        raise right.error("The model has no terms.")
    unique = tuple(dict.fromkeys(targets))
    return Formula(text, unique, tuple(terms.values()), intercept, tuple(expander.notes))


def _each_column(node: Node, schema: Schema) -> list[Node]:
    """The expression for each column of the two-dimensional array in it, if it has one."""
    if node.op == "name" and require(schema, str(node.value)).width is None:
        return [node]
    indexed = {id(part.args[0]) for part in node.walk() if part.op == "index"}
    for part in node.walk():
        is_whole = part.op == "name" and id(part) not in indexed
        if is_whole and (width := require(schema, str(part.value)).width) is not None:
            columns = [Node("index", (part,), j, part.at, part.source) for j in range(width)]
            return columns if node is part else [_substitute(node, part, c) for c in columns]
    return [node]


def _substitute(tree: Node, old: Node, new: Node) -> Node:
    return tree.rewritten(lambda node: node if node.op == "index" else new if node == old else None)


def _collect(terms: Iterable[Term]) -> Terms:
    collected: Terms = {}
    for term in terms:
        collected.setdefault(frozenset(term), tuple(dict.fromkeys(term)) if term[1:] else term)
    return collected


def _check_count(count: int) -> None:
    if count > MOST_TERMS + 1:
        raise LimitError(f"The formula has {count:,} terms, and the limit is {MOST_TERMS:,}.")


class _Expander:
    def __init__(self, schema: Schema, used: set[str]) -> None:
        self.schema, self.used = schema, used
        self.notes: list[str] = []

    def sum(self, terms: Terms, node: Node) -> Terms:
        """Apply the additions and removals in `node` to `terms`, from left to right."""
        if node.op == "+":
            for arg in node.args:
                self.sum(terms, arg)
        elif node.op in ("-", "negate"):
            if node.op == "-":
                self.sum(terms, node.args[0])
            for arg in node.args[node.op == "-" :]:
                self.remove(terms, arg)
        elif node.op == "number" and node.value == 0:
            terms.pop(_INTERCEPT, None)
        else:
            for key, term in self.product(node).items():
                terms.setdefault(key, term)
        _check_count(len(terms))
        return terms

    def remove(self, terms: Terms, node: Node) -> None:
        if node.op == "number" and node.value == 0:
            terms[_INTERCEPT] = ()
            return
        for key in self.sum({}, node):
            terms.pop(key, None)

    def product(self, node: Node) -> Terms:
        if node.op not in (":", "*"):
            return _collect(self.factors(node))
        left, right = (list(self.sum({}, arg).values()) for arg in node.args)
        _check_count(len(left) * len(right) // 2)
        crossed = [a + b for b in right for a in left]
        return _collect(left + right + crossed if node.op == "*" else crossed)

    def factors(self, node: Node) -> list[Term]:
        if node.op == ".":
            return [(column,) for column in self.others()]
        if node.op == "number" and node.value == 1:
            return [()]
        if node.calls("poly"):
            return [(power,) for power in self.powers(node)]
        self.check_shape(node)
        return [(column,) for column in _each_column(node, self.schema)]

    def others(self) -> list[Node]:
        roles = {c: self.schema[c].role for c in self.schema if c not in self.used}
        if labels := [column for column, role in roles.items() if role == "row label"]:
            self.notes.append(f"'.' skips the row labels in {listing(labels)}.")
        data = [name(column) for column, role in roles.items() if role == "data"]
        return [column for node in data for column in _each_column(node, self.schema)]

    def powers(self, node: Node) -> list[Node]:
        args = [arg for arg in node.args if (arg.op, arg.value) != ("keyword", "raw")]
        last = args[-1] if args else node
        degree = literal(last.args[0] if (last.op, last.value) == ("keyword", "degree") else last)
        if len(args) != 2 or not isinstance(degree, int) or degree < 1:
            raise node.error("poly() takes a column and a whole degree, as in poly(x, 3).")
        _check_count(degree)
        bases = _each_column(args[0], self.schema)
        for base in bases:
            check_numeric(base, self.schema)
        return [
            Node("^", (base, number(k))) if k > 1 else base
            for base in bases
            for k in range(1, degree + 1)
        ]

    def check_shape(self, node: Node) -> None:
        if node.op == "^" and node.args[0].op in ("+", "-", "*", ":", "."):
            base = node.args[0]
            crossed = "*".join(map(str, base.args)) if len(base.args) == 2 else f"({base})*({base})"
            raise node.error(
                f"{node} could mean two things. Write {crossed} for the interactions, "
                f"or I({node}) for the power."
            )
        if node.op not in ("name", "index", "call", "^") or not node.names():
            raise node.error(f"{node} is not a term. To compute with columns, write I(...).")


def is_category(factor: Node, schema: Schema) -> bool:
    return factor.calls("C", "factor") or kind_of(factor, schema) in ("category", "boolean")
