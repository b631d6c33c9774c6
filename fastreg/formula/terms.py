"""Expanding the two sides of a formula into targets and terms."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from ..errors import LimitError, listing
from ..schema import Schema, require
from .checking import check_function, check_numeric, kind_of, literal
from .constants import whole_array, with_constants
from .helpers import CALENDAR, CHOICES, CUTS, SPLINES
from .hints import not_a_term
from .learnt import spline_notes
from .nodes import Node, name, number
from .parser import Parts, parse_formula, parse_parts
from .splines import columns_of

MOST_TERMS = 16_000
CATEGORY_CALLS = ("C", "factor", "i")
_MAKE_LEVELS = (*CALENDAR, *CUTS, *CHOICES, "lower", "is_null", "floor", "ceil", "ceiling", "I")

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
    effects: tuple[tuple[str, ...], ...] = ()
    """The columns, or computed ones, whose combinations are the levels of each absorbed effect."""
    endogenous: int = 0
    """How many of the last terms are endogenous. The instruments come just before them."""
    instruments: int = 0

    @property
    def shows_intercept(self) -> bool:
        """Effects absorb it."""
        return self.intercept and not self.effects

    @property
    def nodes(self) -> list[Node]:
        return [*self.targets, *(node for term in self.terms for node in term)]


def expand(
    text: str,
    schema: Schema,
    reserved: Collection[str] = (),
    has_parts: bool = False,
    keeps_sparse: bool = False,
) -> Formula:
    """Read a formula. `.` leaves out the `reserved` columns, which have another use.

    With `has_parts` it may absorb effects and have instruments. With `keeps_sparse`, a sparse
    matrix that is only ever a term by itself stays one term, however many its columns.
    """
    parts = parse_parts(text) if has_parts else Parts(*parse_formula(text))
    left, right = (with_constants(side, schema) for side in (parts.target, parts.terms))
    targets = [
        column
        for target in (left.args if left.op == "+" else (left,))
        for column in _each_column(target, schema)
    ]
    named = [column for part in (left, *parts[2:]) if part for column in part.names()]
    expander = _Expander(schema, {*reserved, *named})
    expander.whole = _only_alone(right, schema, expander.used) if keeps_sparse else set()
    terms = expander.sum({_INTERCEPT: ()}, right)
    absorbed = effects_of(parts.effects) if parts.effects else ()
    effects = tuple(tuple(node.label for node in effect) for effect in absorbed)
    intercept = terms.pop(_INTERCEPT, None) is not None or bool(effects)
    for target in targets:
        if terms.pop(frozenset([target]), None):
            expander.notes.append(f"{target.label!r} is the target, so it is not a term.")
    instruments, endogenous = _instrumented(parts, expander, terms, targets)
    listed = (*terms.values(), *instruments, *endogenous)
    if not listed and not intercept:
        raise right.error("The model has no terms.")
    unique, notes = tuple(dict.fromkeys(targets)), tuple(dict.fromkeys(expander.notes))
    return Formula(
        text, unique, listed, intercept, notes, effects, len(endogenous), len(instruments)
    )


def _only_alone(right: Node, schema: Schema, used: Collection[str]) -> set[str]:
    """The sparse matrices that the right side only adds or takes away."""
    alone, within, pending = set[str](), set[str](), [right]
    while pending:
        if (node := pending.pop()).op in ("+", "-", "negate"):
            pending += node.args
            continue
        has_dot = any(part.op == "." for part in node.walk())
        found = [*node.names(), *(column for column in schema if has_dot and column not in used)]
        (alone if node.op in ("name", ".") else within).update(found)
    return {column for column in alone - within if require(schema, column).is_sparse}


def effects_of(node: Node) -> tuple[tuple[Node, ...], ...]:
    def columns(part: Node) -> list[Node]:
        if part.op in (":", "^"):  # The second is fixest's spelling.
            return [column for arg in part.args for column in columns(arg)]
        if part.calls("C", "factor") and len(part.args) == 1:
            return columns(part.args[0])
        if part.op == "call":
            check_function(part)
        if not (part.op == "name" or part.calls(*_MAKE_LEVELS)):
            raise part.error(
                "An absorbed effect is a column, a function such as year(t), "
                "or those crossed as in 'firm:year'."
            )
        return [part]

    if node.op == "+":
        found = [effect for arg in node.args for effect in effects_of(arg)]
        return tuple({frozenset(effect): effect for effect in found}.values())
    return (tuple(dict.fromkeys(columns(node))),)


def _instrumented(
    parts: Parts, expander: "_Expander", controls: Terms, targets: list[Node]
) -> tuple[list[Term], list[Term]]:
    """The instruments that are not controls, and the endogenous terms."""
    if parts.endogenous is None or parts.instruments is None:
        return [], []
    endogenous, instruments = (
        {
            key: term
            for key, term in expander.sum({}, with_constants(side, expander.schema)).items()
            if key
        }
        for side in (parts.endogenous, parts.instruments)
    )
    for key, term in endogenous.items():
        if key in controls or key in instruments or (not term[1:] and term[0] in targets):
            raise term[0].error(f"{term[0].label!r} is endogenous, so it can have no other part.")
        for node in term:
            if node.calls(*CATEGORY_CALLS) or kind_of(node, expander.schema) == "category":
                raise node.error("An endogenous term is a number. For a level, write I(g == 'a').")
    excluded = [term for key, term in instruments.items() if key not in controls]
    if not (endogenous and excluded):
        raise parts.instruments.error(
            "Give an endogenous term, and an instrument that is not a control."
        )
    if used := [target for target in targets if frozenset([target]) in instruments]:
        raise used[0].error("The target cannot be an instrument.")
    return excluded, list(endogenous.values())


def _each_column(node: Node, schema: Schema) -> list[Node]:
    """The expression for each column of the two-dimensional array in it, if it has one."""
    if node.op == "name" and require(schema, str(node.value)).width is None:
        return [node]
    if (part := whole_array(node, schema)) is None:
        return [node]
    width = schema[str(part.value)].width or 0
    if width > MOST_TERMS and schema[str(part.value)].is_sparse:
        raise LimitError(
            f"{part.label!r} has {width:,} columns. Past {MOST_TERMS:,}, a sparse matrix can only "
            "be a term by itself, in a penalised fit of one outcome with no groups."
        )
    columns = [Node("index", (part,), j, part.at, part.source) for j in range(width)]
    if node is part:
        return columns
    return [with_constants(_substitute(node, part, column), schema) for column in columns]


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
        self.whole: set[str] = set()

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
        if node.op == "name" and node.value in self.whole:
            return [(node,)]
        if node.op == "number" and node.value == 1:
            return [()]
        if node.calls("poly"):
            return [(power,) for power in self.powers(node)]
        if node.calls("i"):
            return self.by_level(node)
        self.check_shape(node)
        columns = _each_column(node, self.schema)
        if node.calls(*SPLINES):
            self.notes += [note for spline in columns for note in spline_notes(spline)]
            columns = [column for spline in columns for column in columns_of(spline)]
        return [(column,) for column in columns]

    def by_level(self, node: Node) -> list[Term]:
        """i(g, x, ref=) is x times the category i(g, ref=), which keeps its coding in any model."""
        given = [arg for arg in node.args if arg.op != "keyword"]
        if len(given) not in (1, 2):
            raise node.error(
                "i() takes a category, and perhaps a term and a reference, as in i(g, x, ref=0)."
            )
        category = replace(node, args=(given[0], *(a for a in node.args if a.op == "keyword")))
        times = self.product(given[1]).values() if given[1:] else [()]
        return [(category, *term) for term in times]

    def others(self) -> list[Node]:
        roles = {c: self.schema[c].role for c in self.schema if c not in self.used}
        if labels := [column for column, role in roles.items() if role == "row label"]:
            self.notes.append(f"'.' skips the row labels in {listing(labels)}.")
        data = [name(column) for column, role in roles.items() if role == "data"]
        each = (
            [node] if node.value in self.whole else _each_column(node, self.schema) for node in data
        )
        return [column for columns in each for column in columns]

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
            raise not_a_term(node)


def whole_of(factor: Node) -> Node:
    """What it codes: the column of a category, or the spline of which it is one column."""
    return factor.args[0] if factor.op == "basis" or factor.calls(*CATEGORY_CALLS) else factor


def is_category(factor: Node, schema: Schema) -> bool:
    return factor.calls(*CATEGORY_CALLS) or kind_of(factor, schema) in ("category", "boolean")
