"""Which rows of a block a model uses, with what weights, and why any of them cannot be used."""

import operator
from collections.abc import Container, Iterator, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa

from fastreg_kernels.layout import INFINITE, MISSING, SKIPPED

from ..backends import Backend, WeightedColumns
from ..columns import Array, Block, Column, Labels, Numbers, rows_at, to_arrow
from ..errors import DataError
from ..formula.checking import is_condition
from ..formula.evaluate import Evaluator, is_discrete
from ..formula.helpers import operands
from ..formula.nodes import Node, name
from ..formula.terms import Term
from ..runs import in_runs
from .selection import DEALT_FOLD, Selection
from .split import folds_of, held_out
from .terms import Runs, inputs_of, only_in_choices, term_label


class ModelFrame:
    """A block as a model sees it. A row's status is final once a kernel has read its columns."""

    selected: Array | None
    precision: Array | None
    counts: Array | None
    weights: Array | None
    """The product of those two."""

    def __init__(self, block: Block, selection: Selection, backend: Backend) -> None:
        if selection.folds and isinstance(selection.folds, int) and DEALT_FOLD not in block.columns:
            block = _with_folds(block, selection.folds, selection.seed, backend)
        self.block, self.selection, self.backend, self.xp = block, selection, backend, backend.xp
        self.count = block.rows
        self.evaluator = Evaluator(block.columns, block.rows, backend)
        self.status = self.xp.zeros(block.rows, np.uint8)
        self.terms: list[Term] = []
        self.selected = self.precision = self.counts = self.weights = None
        if selection.where is not None:
            self.selected = self.evaluator.selected = self._holds(selection.where)
            self.flag(~self.selected, SKIPPED)
        if selection.test is not None:
            held = self._held_out(selection.test)
            self.flag(~held if selection.testing else held, SKIPPED)
        if selection.reserved:
            self._weigh(selection)
            for column in selection.labels:
                self.labels(name(column))

    def flag(self, rows: Array | None, bit: int) -> None:
        if rows is not None:
            self.status |= rows.view(np.uint8) if bit == 1 else rows.view(np.uint8) * np.uint8(bit)

    def weighted(self, runs: Runs) -> WeightedColumns:
        return WeightedColumns(self.read(runs), self.status, self.weights)

    def numbers(self, terms: Sequence[Term]) -> list[Numbers]:
        return self.read(Runs(terms))

    def read(self, runs: Runs) -> list[Numbers]:
        """The terms for a kernel, in as few arrays as may be. Rows with a null are flagged."""
        self.terms += runs.terms
        columns: list[Numbers] = []
        for names, first, width in runs.runs:
            if not names:
                columns.append(self._numbers(first, width))
                continue
            for span in in_runs(self.block.columns, names):
                columns += [self._numbers((name(span),), 1) if isinstance(span, str) else span]
        for column in columns:
            if column.missing is not None:
                self.flag(column.missing, MISSING)
        return columns

    def matrices(self, nodes: Sequence[Node]) -> list[Numbers]:
        """Whole arrays. A row with a gap or an infinity in any column is flagged."""
        self.terms += [(node,) for node in nodes]
        columns = [self.evaluator.numbers(node) for node in nodes]
        for faults in map(self.evaluator.faults, columns):
            if faults is not None:
                self.flag(self.xp.isnan(faults), MISSING)
                self.flag(self.xp.isinf(faults), INFINITE)
        return columns

    def labels(self, node: Node) -> tuple[Column, pa.DataType]:
        """A column to number, as for `key`. Rows in which it is missing are flagged."""
        node = self._resolved(node) if self.selection.computed else node
        self.terms.append((node,))
        column, stored = self.key(node)
        is_float = isinstance(column, Numbers) and column.values.dtype.kind == "f"
        if is_float or (isinstance(column, Numbers) and column.has_infinite):
            self.flag(self.xp.isinf(self._numbers((node,), 1).values), INFINITE)
        elif column.missing is not None and is_discrete(node):
            self.flag(self._without_gaps(column.missing, (node,)), INFINITE)
        if is_float or column.missing is not None:
            self.flag(self.evaluator.gaps(column) & (self.status != INFINITE), MISSING)
        return column, stored

    def key(self, node: Node) -> tuple[Column, pa.DataType]:
        """A column to number, with its exact values, and the type that they stand for."""
        node = self._resolved(node) if self.selection.computed else node
        column = self.evaluator.unrounded(node)
        if not isinstance(column, Numbers):
            return column, column.dictionary.type
        if is_condition(node):
            return Numbers(column.values == 1, self.xp.isnan(column.values)), pa.bool_()
        return column, column.time or pa.from_numpy_dtype(column.values.dtype)

    def keys(self, names: Sequence[str]) -> list[tuple[Column, pa.DataType]]:
        keys = [self.key(name(label)) for label in names]
        for label, (column, _) in zip(names, keys, strict=True):
            if self.selection.computed and (node := self._resolved(name(label))).op != "name":
                self._flag_undefined(node, column)
            elif isinstance(column, Numbers) and column.has_infinite:
                infinite = self.xp.isinf(self.evaluator.array(self._resolved(name(label))))
                infinite = infinite if self.selected is None else infinite & self.selected
                if bool(infinite.any()):
                    raise self._infinite(label, int(infinite.argmax()))
        return keys

    def screen(self, columns: Sequence[Numbers], result: Array) -> None:
        """Flag the rows that made a `result` NaN or infinite, as a kernel that sums would have."""
        xp = self.xp
        if not bool(xp.isfinite(result).all()):
            rows = xp.flatnonzero(~xp.isfinite(result) & self.usable())
            parts = [Numbers(column.values[rows], None, column.ticks) for column in columns]
            zeros = xp.zeros(1 + sum(column.width for column in columns))
            values = self.backend.widen(parts, len(rows), zeros)
            faults = xp.where(
                xp.isnan(values).any(axis=0), MISSING, xp.isinf(values).any(axis=0) * INFINITE
            )
            self.status[rows] = faults.astype(np.uint8)

    def only(self, chosen: Array, without: Container[str] = ()) -> Block:
        """A block of just the chosen rows."""
        rows = self.xp.flatnonzero(chosen)
        to_host, block = self.backend.to_host, self.block
        names = (name for name in block.columns if name not in without)
        columns = {name: rows_at(block.columns[name], rows, to_host) for name in names}
        return Block(
            len(rows), block.stored, None, lambda row: block.place(int(rows[row])), {}, columns
        )

    def total_count(self) -> float:
        return float(self.count if self.counts is None else self.counts.sum())

    def usable(self) -> Array:
        return self.status == 0

    def dropped(self) -> Array | None:
        """The rows lost to gaps, if there are any. Raises if a row is not fit to be dropped."""
        if not int(self.status.max()):
            return None
        if bool((faulty := self.status == INFINITE).any()):
            raise self._fault(int(faulty.argmax()))
        lost = (self.status & (MISSING | SKIPPED)) == MISSING
        if not bool(lost.any()):
            return None
        if self.selection.missing == "raise":
            # A held-out row may be lost with no gap, to a level that the fit has not seen.
            found = [(column, gaps & lost) for column, gaps in self.gaps()]
            if firsts := {c: int(gaps.argmax()) for c, gaps in found if bool(gaps.any())}:
                column = min(firsts, key=firsts.__getitem__)
                raise DataError(
                    f"Column {column!r} has no value at {self.block.place(firsts[column])}. "
                    "Use missing='drop' to leave such rows out."
                )
        return lost

    def gaps(self, terms: Sequence[Term] | None = None) -> Iterator[tuple[str, Array]]:
        """For each column that the terms (or else any so far) read, the rows that lack it.

        A gap that `coalesce` fills, or that `ifelse` passes over, is not one.
        """
        terms = self.terms if terms is None else terms
        choices = only_in_choices(terms)
        for node in inputs_of(terms):
            gaps = self._gaps_in(node)
            if node in choices:
                gaps = gaps & reduce(operator.or_, map(self._gaps_in, choices[node]))
            yield node.label, gaps

    def _holds(self, condition: Node) -> Array:
        return self.evaluator.array(condition) == 1

    def _held_out(self, test: float | Node) -> Array:
        if isinstance(test, Node):
            return self._holds(test)
        assert self.block.start is not None
        return held_out(test, self.selection.seed, self.block.start, self.count, self.xp)

    def _weigh(self, selection: Selection) -> None:
        self.precision, self.counts = map(self._weights, (selection.weights, selection.freq))
        given = [values for values in (self.precision, self.counts) if values is not None]
        with np.errstate(all="ignore"):
            self.weights = reduce(operator.mul, given) if given else None

    def _weights(self, column: str | None) -> Array | None:
        if column is None:
            return None
        node = self._resolved(name(column)) if self.selection.computed else name(column)
        self.terms.append((node,))
        values = self.evaluator.array(node) if node.op == "name" else self._computed((node,))
        if not (float(values.min()) > 0 and float(values.max()) < np.inf):
            self.flag(self.xp.isnan(values), MISSING)
            self.flag(values == 0, SKIPPED)
            self.flag((values < 0) | self.xp.isinf(values), INFINITE)
        return values

    def _numbers(self, term: Term, width: int) -> Numbers:
        if width > 1 and term[0].op == "basis":
            values = self.evaluator.basis(term[0], width)
            return Numbers(self._checked(values, values[0], term).T)
        column = self.evaluator.slice(term[0], width) if width > 1 else None
        if len(term) == 1 and term[0].op in ("name", "index"):
            column = column or self.evaluator.column(term[0])  # type: ignore[assignment]
            if not isinstance(column, Numbers):
                return Numbers(self.xp.full(self.count, np.nan))
            if not column.has_infinite:
                return column
        return Numbers(self._computed(term))

    def _resolved(self, node: Node) -> Node:
        """The expression that a name stands for. A sample may already hold its values."""
        is_absent = node.op == "name" and node.value not in self.block.columns
        return self.selection.node(str(node.value)) if is_absent else node

    def _computed(self, term: Term) -> Array:
        values = self.evaluator.array(term[0] if len(term) == 1 else Node("*", term))
        return self._checked(values, values, term)

    def _checked(self, values: Array, first: Array, term: Term) -> Array:
        """Kernels take NaN for a gap. One made from values that are present is a fault."""
        if bool((undefined := self.xp.isnan(first)).any()):
            values = self.xp.where(self._without_gaps(undefined, term), np.inf, values)
        return values

    def _without_gaps(self, rows: Array, term: Term) -> Array:
        return reduce(operator.and_, (~gaps for _, gaps in self.gaps([term])), rows)

    def _flag_undefined(self, key: Node, column: Column) -> None:
        """A gap is a group, but rows that have every input must not fall into it."""
        if bool((undefined := self._without_gaps(self.evaluator.gaps(column), (key,))).any()):
            self.terms.append((key,))
            self.flag(undefined, INFINITE)

    def _gaps_in(self, node: Node) -> Array:
        return self.evaluator.gaps(self.evaluator.column(node))

    def _infinite(self, column: str, row: int) -> DataError:
        return DataError(f"Column {column!r} is infinite at {self.block.place(row)}.")

    def _fault(self, row: int) -> DataError:
        def value(node: Node) -> float:
            return float(self.evaluator.array(node)[row])

        place = self.block.place(row)
        inputs = [n for n in inputs_of(self.terms) if isinstance(self.evaluator.column(n), Numbers)]
        for node in inputs:
            if np.isinf(value(node)):
                return self._infinite(node.label, row)
        for column in filter(None, (self.selection.weights, self.selection.freq)):
            if (weight := value(self._resolved(name(column)))) < 0:
                return DataError(
                    f"Column {column!r} has the negative weight {weight:g} at {place}."
                )
        for term in self.terms:
            for cut in (part for node in term for part in node.walk() if part.calls("cut")):
                if np.isfinite(x := value(operands(cut)[0])) and bool(self._gaps_in(cut)[row]):
                    return DataError(
                        f"{cut} has no interval for {x:g}, at {place}. Widen the breaks, as with "
                        "-inf, inf or include_lowest=True, or leave such rows out with where=."
                    )
            if is_discrete(term[0]) and bool(self._gaps_in(term[0])[row]):
                return DataError(
                    f"{term[0]} has no value at {place}. "
                    "Leave such rows out with where=, or change the term."
                )
            is_computed = len(term) > 1 or (
                term[0].op != "name" and isinstance(self.evaluator.column(term[0]), Numbers)
            )
            if is_computed and not np.isfinite(result := value(Node("*", term))):
                given = [f"{n.label} = {value(n):g}" for n in inputs_of([term]) if n in inputs]
                return DataError(
                    f"{term_label(term)} is {result} at {place}, where {', '.join(given)}. "
                    "Leave such rows out with where=, or change the term."
                )
        return DataError(f"A value at {place} is too large to work with.")


def _with_folds(block: Block, folds: int, seed: int, backend: Backend) -> Block:
    assert block.start is not None
    dealt = folds_of(folds, seed, block.start, block.rows, backend.xp)
    column = Labels(dealt, to_arrow(np.arange(folds)))
    return block.with_columns(block.columns | {DEALT_FOLD: column})  # type: ignore[operator]
