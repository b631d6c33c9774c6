"""The pass that gathers the cross products of one or many linear models."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import or_

import pyarrow as pa

from ..backends import Backend, WeightedColumns
from ..columns import Array, Block
from ..design.frame import ModelFrame
from ..design.index import Codes, Index
from ..design.plan import Design, union
from ..design.selection import Selection
from ..formula.terms import MOST_TERMS, Term
from ..passes.reducers import State
from .checks import check_folds
from .cross_products import CrossProducts
from .stacks import Offer, Stack, sibling

Framed = tuple[ModelFrame, WeightedColumns]


@dataclass
class Gathered(State):
    """Sums over the rows that every model can use, and over those that only some can."""

    common: CrossProducts
    own: dict[int, CrossProducts] = field(default_factory=dict)
    """By design, with a key for each of its targets. They share the common encoders."""
    unaudited: ModelFrame | None = None
    """The only block, if it is not yet known whether it lost any rows."""

    def parts(self) -> Iterable[CrossProducts]:
        return self.common, *self.own.values()

    def merge(self, other: "Gathered", backend: Backend) -> None:
        self.common.merge(other.common, backend)
        for number, sums in other.own.items():
            if number not in self.own:
                self.own[number] = sibling(sums, self.common.index, backend)
            self.own[number].merge(sums, backend)

    def audit(self, backend: Backend) -> None:
        if (frame := self.unaudited) is not None:
            self.unaudited = None
            self.common.count_rows(frame, frame.dropped(), None, backend)


@dataclass(frozen=True, eq=False)
class Accumulate:
    designs: Sequence[Design]
    """One design, or several that have no categories."""
    selection: Selection
    keys: pa.Schema | None
    complete_rows: bool = False
    """Whether a gap in one target drops the row for all of them."""
    most_terms: int = MOST_TERMS

    @cached_property
    def design(self) -> Design:
        return union(self.designs)

    @cached_property
    def is_plain(self) -> bool:
        """Whether there is one set of rows, one Gram, and nothing else to keep."""
        return not (self._is_shared or self.keys or self.design.factors or self.selection.reserved)

    def limited(self, most: int) -> "Accumulate":
        is_same = most == self.most_terms or not self.design.factors
        return self if is_same else replace(self, most_terms=most)

    def start(self, exact: bool, backend: Backend) -> Gathered:
        index = Index.empty(self.design, self.keys)
        sums = CrossProducts.of(self.design, index, exact, backend.xp)
        if sums.levels:
            sums.levels.most_terms = self.most_terms
        return Gathered(sums)

    def prepare(self, block: Block, backend: Backend) -> Framed:
        frame = ModelFrame(block, self.selection, backend)
        return frame, frame.weighted(self.design.runs)

    def add(
        self, state: Gathered, prepared: Framed, backend: Backend, audits: bool = True
    ) -> Codes:
        """An audit waits for the kernel's flags. Without one, the state keeps the frame for it."""
        (frame, rows), common = prepared, state.common
        codes = common.index.encode(frame, backend)
        if self.selection.folds:
            check_folds(common.index, self.selection)
        if self._is_shared and audits and int(frame.status.min()):
            common.reserve(backend)  # Nulls have left no row that every model can use.
        else:
            common.add(rows, codes, backend)
        common.rows_read += frame.count
        if audits:
            dropped = frame.dropped()
            if dropped is not None and self._is_shared:
                dropped = dropped & self._hand_down(state, prepared, dropped)
            common.count_rows(frame, dropped, codes.keys, backend)
        else:
            state.unaudited = frame
        return codes

    @cached_property
    def _is_shared(self) -> bool:
        is_many = len(self.designs) > 1 or len(self.design.formula.targets) > 1
        return is_many and not self.complete_rows

    @cached_property
    def _stacks(self) -> list[Stack]:
        return [Stack(design, self.design) for design in self.designs]

    @cached_property
    def _first_target(self) -> int:
        return min(int(stack.places.min()) for stack in self._stacks)

    @cached_property
    def _needed_by_all(self) -> list[Term]:
        others = [set(design.formula.terms) for design in self.designs[1:]]
        terms = [t for t in self.designs[0].formula.terms if all(t in other for other in others)]
        bare: list[Term] = [
            (node,) for term in terms for node in term if node.op in ("name", "index")
        ]
        chosen = self.selection
        labels = (chosen.node(column) for column in chosen.named if column not in chosen.by)
        return bare + [(node,) for node in labels if node.op == "name"]

    @cached_property
    def _only_in_stacks(self) -> set[str]:
        """The columns that only stacked targets read. Their values come from the common rows."""
        others = {*self.design.predictors, *self.selection.columns}
        for design in self.designs:
            others.update(() if design.formula.targets[1:] else design.fields)
        return self.design.fields.keys() - others

    def _hand_down(self, state: Gathered, prepared: Framed, dropped: Array) -> Array:
        """Offer each model the rows that have a gap somewhere, but perhaps not in its columns.

        Returns the rows that were not offered.
        """
        (whole, rows), backend = prepared, prepared[0].backend
        lost = reduce(or_, (gaps for _, gaps in whole.gaps(self._needed_by_all)), ~dropped)
        if bool(lost.all()):
            return lost
        block = whole.only(~lost, self._only_in_stacks)
        selection = replace(self.selection, where=None, test=None)
        exact = state.common.gram.float64_squares is None
        offer = Offer(whole, rows.columns, whole.xp.flatnonzero(~lost), self._first_target)
        for number, stack in enumerate(self._stacks):
            if number not in state.own:
                state.own[number] = stack.start(state.common.index, exact, backend)
            stack.add(state.own[number], ModelFrame(block, selection, backend), offer)
        return lost
