"""A block as the passes of a penalised fit take it: dense columns, and one sparse matrix."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...backends import Backend, SortedRows, rows_of
from ...backends.sparse import is_sparse
from ...columns import Array, Block, Numbers
from ...design.frame import ModelFrame
from ...design.index import Codes, Index
from ...design.selection import Selection
from ...design.terms import Runs
from ...models.glm import Glm
from ...sparse import Sparse, side_by_side
from ..iteration import Columns, Reader


@dataclass(frozen=True, eq=False)
class Sorter:
    model: Glm
    selection: Selection
    index: Index
    screened: Runs | None
    places: Array
    """For each of the index's keys, its group and its fold."""
    offsets: Array | None = None
    """By column of the matrix, what to take from each entry."""

    @cached_property
    def order(self) -> Array:
        """Where the model has each of the solver's terms."""
        spans = (np.arange(span.start, span.stop) for _, span in self.model.contrasts.sparse)
        return np.concatenate([self.model.dense_terms, *spans])

    @cached_property
    def dense(self) -> int:
        """The count of terms before the matrix."""
        return len(self.model.contrasts.dense[0])

    @property
    def bytes_a_row(self) -> int:
        """About what it adds to the block."""
        design, pieces = self.model.contrasts.design, self.model.contrasts.sparse
        is_copied = self.screened or self.selection.keys or self.selection.where is not None
        computed = sum(
            len(term) > 1 or term[0].op not in ("name", "index") for term in design.features[1:]
        )
        has_values = any(piece.feature for piece, _ in pieces)
        return 24 + 8 * (self.dense if is_copied else computed) + (4 + 8 * has_values) * len(pieces)

    def __call__(self, block: Block, backend: Backend) -> SortedRows:
        reader = Reader(self._columns, self.selection, self.index, self.screened)
        (columns, inputs, entries), status, codes, _ = reader(block, backend)
        whole = len(columns) - len(self.model.contrasts.design.matrices)
        matrices = [column.values for column in columns[whole:]]
        matrices += [self._of_levels(entries, backend)] if entries else []
        matrix, columns = side_by_side(matrices) if matrices else None, columns[:whole]
        order, runs = self._sorted(status, codes.keys, backend)
        if order is not None:
            columns, inputs = rows_of(columns, order), rows_of(inputs, order)
            matrix = None if matrix is None else matrix[order]
        if matrix is not None and self.offsets is not None and matrix.values is not None:
            offsets = backend.to_device(self.offsets).take(matrix.columns)
            matrix = replace(matrix, values=matrix.values - offsets)
        columns = [Numbers(c.values.dense()) if is_sparse(c) else c for c in columns]
        return SortedRows(columns, matrix, inputs, runs, int(runs[:, 1].max(initial=0)), {})

    def _columns(self, frame: ModelFrame, codes: Codes) -> Columns:
        model, inputs = self.model, self.model.row_inputs(frame)
        return Columns(model.columns(frame, codes), inputs, model.entries(frame, codes))

    def _of_levels(self, entries: Array, backend: Backend) -> Sparse:
        xp, spans, width = backend.xp, [span for _, span in self.model.contrasts.sparse], 0
        columns = xp.empty((len(entries[0][0]), len(entries)), np.int32)
        values = xp.ones(columns.shape) if any(v is not None for _, v in entries) else None
        for slot, ((terms, factor), span) in enumerate(zip(entries, spans, strict=True)):
            columns[:, slot] = xp.where(terms < 0, -1, terms + (width - span.start))
            if values is not None and factor is not None:
                values[:, slot] = factor
            width += len(span)
        return Sparse.of_slots(columns, values, width)

    def _sorted(
        self, status: Array, keys: Array | None, backend: Backend
    ) -> tuple[Array | None, Array]:
        """The usable rows in order of their keys, unless they all are so; and their runs."""
        xp, count = backend.xp, len(self.places)
        if keys is None:
            order = xp.flatnonzero(status == 0) if int(status.max()) else None
            counts = np.array([len(status if order is None else order)])
        else:
            keys = xp.where(status == 0, keys, count).astype(np.min_scalar_type(count))
            counts = backend.to_host(xp.bincount(keys, minlength=count + 1))[:count]
            order = xp.argsort(keys, kind="stable")[: counts.sum()]
        ends = counts.cumsum()
        return order, np.column_stack([ends - counts, ends, self.places])[counts > 0]


def bare(rows: SortedRows) -> SortedRows:
    """With no term but the constant."""
    return rows._replace(columns=(), matrix=None, memo=rows.memo.setdefault("bare", {}))


def pattern(rows: SortedRows) -> SortedRows:
    """With 1 for each entry of the matrix."""
    matrix = rows.matrix and replace(rows.matrix, values=None)
    return rows._replace(matrix=matrix, memo={})
