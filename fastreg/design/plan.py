"""What to accumulate for a formula. None of it depends on which levels the data turns out to have.

Numeric terms are *features*: dense columns, with the constant as number 0 and the targets last.
A term with categories is never spelled out as dummies. It is a feature times an indicator of the
row's cell, and its products with everything else are kept in tables by cell. Only a boolean that
stands alone is summed as a feature.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..backends.packing import Packing, packing, padded_pairs
from ..columns import Array
from ..errors import LimitError
from ..formula.checking import field_for, kind_of, literal
from ..formula.nodes import Node
from ..formula.terms import CATEGORY_CALLS, Formula, Term, is_category
from ..schema import Field, Schema, require
from .terms import Runs

# The relative error with which a stored type may hold a value that was meant to be exact.
_FLOAT64_NOISE, _FLOAT32_NOISE = 64 * 2.0**-53, 4 * 2.0**-24
_MOST_CROSSED = 9


@dataclass(frozen=True)
class Factor:
    values: Node
    field: Field
    reference: str | int | float | None

    @property
    def label(self) -> str:
        return self.values.label


class Piece(NamedTuple):
    """Columns of one term: a feature times the indicators of some factors."""

    term: Term
    feature: int
    factors: tuple[int, ...] = ()
    reduced: tuple[bool, ...] = ()
    """Whether each factor leaves out its reference level."""
    parts: tuple[Node | int, ...] = ()
    """For names: the numeric factors, and the numbers of the categories, in the order written."""
    width: int = 0
    """If it is instead a whole sparse matrix, the count of its columns."""

    def sizes(self, levels: Sequence[int]) -> list[int]:
        """The columns that each of its factors has, given every factor's count of levels."""
        pairs = zip(self.factors, self.reduced, strict=True)
        return [max(levels[factor] - is_reduced, 0) for factor, is_reduced in pairs]


@dataclass(frozen=True)
class TablePlan:
    """Sums by cell of the products of pairs of dense columns."""

    factors: tuple[int, ...]
    pairs: tuple[tuple[int, int], ...]

    @cached_property
    def kernel_pairs(self) -> Array:
        return padded_pairs(np.array(self.pairs))


@dataclass(frozen=True, eq=False)
class Design:
    formula: Formula
    features: tuple[Term, ...]
    factors: tuple[Factor, ...]
    pieces: tuple[Piece, ...]
    fields: dict[str, Field]
    """The columns that the formula reads."""
    indicators: dict[int, int]
    """The feature that stands for each factor that is summed as a column of 0 and 1."""

    @cached_property
    def dense(self) -> tuple[Term, ...]:
        return self.features + tuple((target,) for target in self.formula.targets)

    @cached_property
    def matrices(self) -> list[Node]:
        return [piece.term[0] for piece in self.pieces if piece.width]

    @cached_property
    def runs(self) -> Runs:
        """Of the dense columns after the constant."""
        return Runs(self.dense[1:])

    @cached_property
    def packing(self) -> Packing:
        return packing(len(self.features), len(self.formula.targets))

    @cached_property
    def numbers(self) -> dict[frozenset[Node], int]:
        """The number of each dense column. One that is a feature and a target goes by the first."""
        return {frozenset(term): j for j, term in reversed(list(enumerate(self.dense)))}

    @cached_property
    def predictors(self) -> list[str]:
        names = column_names(node for term in self.formula.terms for node in term)
        return list(
            dict.fromkeys([*names, *(c for effect in self.formula.effects for c in effect)])
        )

    @cached_property
    def stored_error(self) -> Array:
        """The relative error of each feature's values, for the test of redundancy."""
        computed = [term for term in self.features if len(term) != 1 or not _is_column(term[0])]
        reused = set(column_names(node for term in computed for node in term))
        stored = dict.fromkeys(self.fields, _FLOAT64_NOISE)
        for name, field in self.fields.items():
            if field.kind in ("boolean", "time") or pa.types.is_integer(field.type):
                stored[name] = 0.0
            # Powers of a float32 are made from its rounded value, so they agree with it.
            elif field.type in (pa.float32(), pa.float16()) and name not in reused:
                stored[name] = _FLOAT32_NOISE
        stored_error = [
            stored[t[0].names()[0]] if len(t) == 1 and _is_column(t[0]) else _FLOAT64_NOISE
            for t in self.features[1:]
        ]
        return np.array([0.0, *stored_error])

    @cached_property
    def tables(self) -> tuple[TablePlan, ...]:
        sparse = [p for p in self.pieces if p.factors and p.factors[0] not in self.indicators]
        pairs: dict[tuple[int, ...], dict[tuple[int, int], None]] = {}
        for piece in sparse:
            wanted = [ordered(piece.feature, column) for column in range(len(self.dense))]
            pairs.setdefault(joint(piece), {}).update(dict.fromkeys(wanted))
        for a, b in combinations_with_replacement(sparse, 2):
            pairs.setdefault(joint(a, b), {})[ordered(a.feature, b.feature)] = None
        for factor in range(len(self.factors)):  # To tell which levels have any usable row.
            if factor not in self.indicators:
                pairs.setdefault((factor,), {})[0, 0] = None
        return tuple(TablePlan(factors, tuple(wanted)) for factors, wanted in pairs.items())


def ordered(a: int, b: int) -> tuple[int, int]:
    return (a, b) if a <= b else (b, a)


def joint(*pieces: Piece) -> tuple[int, ...]:
    return tuple(sorted({factor for piece in pieces for factor in piece.factors}))


def column_names(nodes: Iterable[Node]) -> list[str]:
    return list(dict.fromkeys(name for node in nodes for name in node.names()))


def _is_column(node: Node) -> bool:
    return node.op in ("name", "index")


def plan(
    formula: Formula, schema: Schema, text_targets: bool = False, any_coding: bool = False
) -> Design:
    """With `any_coding`, the sums will also serve formulas that code the factors otherwise."""
    for target in formula.targets:
        if kind_of(target, schema) == "category" and not text_targets:
            raise target.error(f"The target {target.label!r} holds labels, not numbers.")
        if not target.names():
            raise target.error("The target must be a column, or be computed from columns.")
    written = [node for term in formula.terms for node in term]
    widths = {n: w for n in written if n.op == "name" and (w := schema[str(n.value)].width)}
    numeric = {
        node for term in formula.terms[len(formula.terms) - formula.endogenous :] for node in term
    }
    described = {
        n: _factor(n, schema) for n in _categories(written, schema, widths) if n not in numeric
    }
    factors = _distinct(described)
    index = {node: list(factors).index(factor.values) for node, factor in described.items()}
    _check_crossings(formula, index)
    terms, pieces = _coded(formula, index, widths) if index or widths else _numeric(formula)
    fields = {name: schema[name] for name in column_names([*written, *formula.targets])}
    fields |= {column: require(schema, column) for effect in formula.effects for column in effect}
    listed = tuple(factors.values())
    booleans = [] if any_coding else _plain_booleans(listed, pieces)
    indicators = {factor: len(terms) + place for place, factor in enumerate(booleans)}
    terms += tuple((listed[factor].values,) for factor in booleans)
    return Design(formula, terms, listed, tuple(pieces), fields, indicators)


def for_targets(design: Design, targets: Sequence[Node]) -> Design:
    formula = replace(design.formula, targets=tuple(targets))
    return plan(formula, design.fields, any_coding=not design.indicators)


def union(designs: Sequence[Design]) -> Design:
    """A design that holds every product needed by these, which have no categories."""
    if len(designs) == 1:
        return designs[0]
    terms = {frozenset(term): term for design in designs for term in design.formula.terms}
    targets = tuple(dict.fromkeys(t for design in designs for t in design.formula.targets))
    fields = {column: kind for design in designs for column, kind in design.fields.items()}
    return plan(Formula("", targets, tuple(terms.values()), True, ()), fields)


def _plain_booleans(factors: Sequence[Factor], pieces: Sequence[Piece]) -> list[int]:
    """Those whose only column is the boolean itself. Tables of their pairs would be far slower."""
    crossed = {f for p in pieces if (p.feature, p.reduced) != (0, (True,)) for f in p.factors}
    return [
        number
        for number, factor in enumerate(factors)
        if (factor.values.op, factor.field.kind, factor.field.type)
        == ("name", "boolean", pa.bool_())
        and factor.reference is None
        and number not in crossed
    ]


def _categories(nodes: list[Node], schema: Schema, whole: Container[Node]) -> Iterator[Node]:
    """This checks every node, but the columns of an array differ only in their number."""
    array, width = None, 0
    for node in nodes:
        if node.op == "index" and node.args[0] is array and node.value in range(width):
            continue
        if node.op == "name" and node in whole:
            continue
        if is_category(node, schema):
            yield node
        elif node.op == "index":
            array, width = node.args[0], schema[str(node.args[0].value)].width or 0


def _check_crossings(formula: Formula, index: dict[Node, int]) -> None:
    """Planning takes time that doubles, at least, with each category in a term."""
    crossed = (
        [len({index[n] for n in term if n in index}) for term in formula.terms] if index else []
    )
    if max(crossed, default=0) > _MOST_CROSSED:
        raise LimitError(
            f"A term crosses {max(crossed)} categories, and the limit is {_MOST_CROSSED}. Booleans "
            "are categories: write I(a*b*c) for the one column that is their product."
        )


def _numeric(formula: Formula) -> tuple[tuple[Term, ...], list[Piece]]:
    """The features and pieces, with no categories."""
    pieces = [Piece(term, j, (), (), term) for j, term in enumerate(formula.terms, 1)]
    return ((), *formula.terms), pieces


def _coded(
    formula: Formula, index: dict[Node, int], widths: dict[Node, int]
) -> tuple[tuple[Term, ...], list[Piece]]:
    features: dict[frozenset[Node], tuple[int, Term]] = {frozenset(): (0, ())}
    pieces = []
    for term, scopes in zip(formula.terms, _scopes(formula, index), strict=True):
        if term[0] in widths:
            pieces.append(Piece(term, 0, width=widths[term[0]]))
            continue
        numeric = tuple(node for node in term if node not in index)
        feature = features.setdefault(frozenset(numeric), (len(features), numeric))[0]
        for scope in scopes:
            parts = [index.get(n, n) for n in term if n not in index or index[n] in scope]
            used = tuple(dict.fromkeys(part for part in parts if isinstance(part, int)))
            reduced = tuple(scope[factor] for factor in used)
            pieces.append(Piece(term, feature, used, reduced, tuple(dict.fromkeys(parts))))
    return tuple(term for _, term in features.values()), pieces


def _factor(node: Node, schema: Schema) -> Factor:
    reference = None
    if node.calls(*CATEGORY_CALLS):
        options = node.args[1:]
        if options and (options[0].op, options[0].value) == ("keyword", "ref"):
            reference = literal(options[0].args[0])
        if not node.args or len(options) != (reference is not None):
            raise node.error("C() takes a column and perhaps a reference, as in C(g, ref='x').")
        node = node.args[0]
    while node.calls("I") and node.args and node.args[0].op == "name":
        node = node.args[0]
    field = field_for(node, schema)
    if not node.names():
        raise node.error(f"{node} is not a term.")
    return Factor(node, field, reference)


def _distinct(described: dict[Node, Factor]) -> dict[Node, Factor]:
    """One factor for each column, so that `C(g, ref='x') + g:z` codes g in one way."""
    factors: dict[Node, Factor] = {}
    for node, factor in described.items():
        known = factors.setdefault(factor.values, factor)
        if known.reference is None:
            factors[factor.values] = factor
        elif factor.reference not in (None, known.reference):
            raise node.error(f"{factor.label!r} is given two reference levels.")
    return factors


def _scopes(formula: Formula, index: dict[Node, int]) -> list[list[dict[int, bool]]]:
    """For each term, the sets of factors that code it, each marked as reduced or full.

    A term spans one block of columns for every subset of its categories. It keeps the blocks that
    no term of lower degree has spanned, and two blocks that differ by one reduced factor become
    one block with that factor in full.
    """
    spanned: set[frozenset[Node | int]] = {frozenset()} if formula.intercept else set()
    scopes: dict[Term, list[dict[int, bool]]] = {}
    for term in sorted(formula.terms, key=len):
        numeric = [node for node in term if node not in index]
        categories = list(dict.fromkeys(index[node] for node in term if node in index))
        if fixed := [node for node in term if node.calls("i")]:
            whole = {index[node] for node in fixed if len(node.args) == 1}
            scopes[term] = [{factor: factor not in whole for factor in categories}]
            continue
        choices = product(*([(factor,), ()] for factor in categories))
        subsets = sorted((sum(choice, ()) for choice in choices), key=len)
        new = [subset for subset in subsets if frozenset([*numeric, *subset]) not in spanned]
        spanned.update(frozenset([*numeric, *subset]) for subset in new)
        scopes[term] = _joined_scopes([dict.fromkeys(subset, True) for subset in new])
    return [scopes[term] for term in formula.terms]


def _joined_scopes(scopes: list[dict[int, bool]]) -> list[dict[int, bool]]:
    for position, larger in enumerate(scopes):
        for smaller in scopes[:position]:
            extra = larger.items() - smaller.items()
            if len(larger) == len(smaller) + 1 and len(extra) == 1:
                ((factor, reduced),) = extra
                if reduced:
                    joined = {**larger, factor: False}
                    return _joined_scopes(
                        [joined if s is larger else s for s in scopes if s is not smaller]
                    )
    return scopes
