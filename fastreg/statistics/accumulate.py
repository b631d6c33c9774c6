"""The pass that gathers the moments of one or many linear models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import or_

import pyarrow as pa

from ..backends import Backend
from ..backends.packing import packing
from ..columns import Array, Block
from ..design.frame import ModelFrame, Selection
from ..design.index import Codes, Index
from ..design.plan import Design, plan
from ..errors import LimitError
from ..formula.nodes import Node, name
from ..formula.terms import Formula, Term
from .cross_products import CrossProducts

# Dense columns beside categories are often nearly explained by them. Up to this many, exact sums
# cost less than the risk of a second read.
_EXACT_BESIDE_CATEGORIES = 34
_MOST_FOLDS = 10_000


def new_sums(design: Design, index: Index, exact: bool, backend: Backend) -> CrossProducts:
    exact = exact or (bool(design.factors) and len(design.dense) <= _EXACT_BESIDE_CATEGORIES)
    shape = packing(len(design.features), len(design.formula.targets))
    return CrossProducts(shape, index, design, exact, backend.xp)


def check_folds(index: Index, selection: Selection) -> None:
    keys = index.keys
    if selection.folds and keys is not None and len(keys) > _MOST_FOLDS * keys.prefixes:
        raise LimitError(
            f"Column {selection.folds!r} makes over {_MOST_FOLDS:,} folds. If it is an identifier, "
            "pass a count of folds, or a column with fewer labels."
        )


def for_targets(design: Design, targets: Sequence[Node]) -> Design:
    return plan(replace(design.formula, targets=tuple(targets)), design.fields)


def union(designs: Sequence[Design]) -> Design:
    """A design that holds every product needed by these, which have no categories."""
    if len(designs) == 1:
        return designs[0]
    terms = {frozenset(term): term for design in designs for term in design.formula.terms}
    targets = tuple(dict.fromkeys(t for design in designs for t in design.formula.targets))
    fields = {column: kind for design in designs for column, kind in design.fields.items()}
    return plan(Formula("", targets, tuple(terms.values()), True, ()), fields)


@dataclass
class Gathered:
    """Sums over the rows that every model can use, and over those that only some can."""

    common: CrossProducts
    own: dict[tuple[int, int], CrossProducts] = field(default_factory=dict)
    """By design and target. They share the common index."""

    def merge(self, other: "Gathered", backend: Backend) -> None:
        self.common.merge(other.common, backend)
        for model, sums in other.own.items():
            if model not in self.own and sums.design:
                self.own[model] = new_sums(sums.design, self.common.index, True, backend)
            self.own[model].merge(sums, backend)

    def move(self, transfer: Callable[[Array], Array]) -> None:
        for sums in (self.common, *self.own.values()):
            sums.move(transfer)

    def copies(self, memory: int) -> int:
        return self.common.copies(memory)


@dataclass(frozen=True)
class Accumulate:
    designs: Sequence[Design]
    """One design, or several that have no categories."""
    selection: Selection
    keys: pa.Schema | None
    exact: bool
    complete_rows: bool = False
    """Whether a gap in one target drops the row for all of them."""
    rows: int | None = None
    """Of the whole input, if the caller will read it again should the sums prove imprecise."""

    @cached_property
    def design(self) -> Design:
        return union(self.designs)

    @cached_property
    def _models(self) -> dict[tuple[int, int], Design]:
        return {
            (d, t): for_targets(design, [target])
            for d, design in enumerate(self.designs)
            for t, target in enumerate(design.formula.targets)
        }

    @cached_property
    def _needed_by_all(self) -> list[Term]:
        others = [set(design.formula.terms) for design in self.designs[1:]]
        terms = [t for t in self.designs[0].formula.terms if all(t in other for other in others)]
        bare: list[Term] = [
            (node,) for term in terms for node in term if node.op in ("name", "index")
        ]
        return bare + [(name(c),) for c in self.selection.reserved if c not in self.selection.by]

    def start(self, backend: Backend) -> Gathered:
        index = Index.empty(self.design.factors, self.keys)
        return Gathered(new_sums(self.design, index, self.exact, backend))

    def update(self, state: Gathered, block: Block, backend: Backend) -> None:
        self.add(state, block, backend)

    def add(self, state: Gathered, block: Block, backend: Backend) -> tuple[ModelFrame, Codes]:
        rows, common = ModelFrame(block, self.selection, backend), state.common
        sample = rows.sample(self.design.dense[1:])
        codes = common.index.encode(rows)
        check_folds(common.index, self.selection)
        common.probes &= block.rows != self.rows  # There is no other block to spare a second read.
        common.add_products(sample, codes, backend)
        dropped = rows.dropped()
        is_shared = len(self.designs) > 1 or len(self.design.formula.targets) > 1
        if dropped is not None and is_shared and not self.complete_rows:
            lost = reduce(or_, (gaps for _, gaps in rows.gaps(self._needed_by_all)), ~dropped)
            if not bool(lost.all()):
                self._hand_down(state, rows.only(~lost), backend)
                dropped = dropped & lost
        common.add_counts(rows, dropped, codes.keys)
        return rows, codes

    def _hand_down(self, state: Gathered, block: Block, backend: Backend) -> None:
        """Offer each model the rows that have a gap somewhere, but perhaps not in its columns."""
        selection, index = replace(self.selection, where=None, test=None), state.common.index
        for model, design in self._models.items():
            if model not in state.own:
                state.own[model] = new_sums(design, index, state.common.exact, backend)
            rows = ModelFrame(block, selection, backend)
            state.own[model].add(rows, rows.sample(design.dense[1:]), index.encode(rows))
