"""The derivatives of a block's linear predictors by the coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..backends import Backend, rows_of
from ..columns import Array, Numbers

_VALUES_AT_ONCE = 1 << 22

# For each piece with categories: each row's term (-1 for none), and its value unless that is 1.
Entries = Sequence[tuple[Array, Array | None]]


def effects(entries: Entries, matrix: Array, keys: Array | None) -> Array:
    """out[q, r] = the part of matrix[key_r, q] . z_r that comes from categories."""
    total = 0.0
    for terms, values in entries:
        picked = matrix[0].take(terms, axis=1) if keys is None else matrix[keys, :, terms].T
        total = total + picked * ((terms >= 0) if values is None else (terms >= 0) * values)
    return total


@dataclass
class Jacobian:
    """A block's rows of the design matrix or the Jacobian, about the model's origin."""

    backend: Backend
    rows: int
    keys: Array | None
    columns: list[Numbers]
    origin: Array
    positions: Array | None = None
    """Where the constant and each of `columns` stand among the terms, if not simply in order."""
    entries: Entries = ()

    def at(self, rows: Array) -> "Jacobian":
        """Just these rows."""
        entries = [(terms[rows], v if v is None else v[rows]) for terms, v in self.entries]
        keys, columns = None if self.keys is None else self.keys[rows], rows_of(self.columns, rows)
        return replace(self, rows=len(rows), keys=keys, columns=columns, entries=entries)

    def magnitudes(self) -> "Jacobian":
        """The absolute values, about zero."""
        xp, width = self.backend.xp, 1 + sum(column.width for column in self.columns)
        values = abs(self.backend.widen(self.columns, self.rows, xp.zeros(width)))
        entries = [(terms, v if v is None else abs(v)) for terms, v in self.entries]
        columns, origin = [Numbers(column) for column in values[1:]], xp.zeros(self.origin.shape)
        return replace(self, columns=columns, origin=origin, entries=entries)

    def dense(self, about_zero: bool = False) -> Array:
        """By term after the constant and row, with categories spelled out."""
        xp, origin = self.backend.xp, self.origin * (not about_zero)
        own = origin if self.positions is None else origin.take(self.positions, axis=1)
        values = self.backend.widen(self.columns, self.rows, own[0] * (self.keys is None))
        if self.keys is not None:
            values -= own.take(self.keys, axis=0).T
        if self.positions is None:
            return values[1:]
        whole, rows = xp.zeros((origin.shape[1], self.rows)), xp.arange(self.rows)
        whole[self.positions] = values
        for terms, factor in self.entries:
            whole[xp.maximum(terms, 0), rows] = 1.0 if factor is None else factor
        return whole[1:]

    def times(self, matrix: Array) -> Array:
        """out[q, r] = matrix[key_r, q] . z_r."""
        out = self.backend.linear_predictor(*self._dense(matrix))
        if self.entries:
            out += effects(self.entries, matrix, self.keys)
        return out

    def squared_norms(self, matrix: Array) -> Array:
        """|matrix[key_r] z_r|^2 for each row."""
        if not self.entries:
            return self.backend.squared_norms(*self._dense(matrix))
        step = max(1, _VALUES_AT_ONCE // self.rows)
        with np.errstate(all="ignore"):
            parts = (self.times(matrix[:, i : i + step]) for i in range(0, matrix.shape[1], step))
            return sum((part * part).sum(axis=0) for part in parts)

    def _dense(self, matrix: Array) -> tuple[list[Numbers], int, Array, Array, Array | None]:
        origin = self.origin
        if self.positions is not None:
            matrix = matrix.take(self.positions, axis=2)
            origin = origin.take(self.positions, axis=1)
        return self.columns, self.rows, origin, self.backend.xp.ascontiguousarray(matrix), self.keys
