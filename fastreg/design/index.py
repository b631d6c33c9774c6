"""The group keys and category levels that a state has met, and the codes of a block's rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..backends import Backend
from ..columns import Array, Numbers
from .contrasts import BOOLEANS, Contrasts
from .encoders import Encoder, KeyEncoder
from .frame import ModelFrame
from .plan import Design, Factor


class Codes(NamedTuple):
    keys: Array | None
    levels: list[Array]
    effects: Sequence[Array] = ()
    """Of the levels of each absorbed effect."""


@dataclass(eq=False)
class Index:
    factors: Sequence[Factor]
    levels: list[Encoder]
    keys: KeyEncoder | None
    grows: bool
    """A settled index is shared between states, and gives new values the code ABSENT."""
    indicators: Collection[int] = ()
    """The factors that are summed as columns, and whose levels are False and True."""

    @classmethod
    def empty(cls, design: Design, keys: pa.Schema | None) -> "Index":
        levels = [
            _boolean_encoder() if number in design.indicators else Encoder(factor.field.type)
            for number, factor in enumerate(design.factors)
        ]
        encoder = KeyEncoder(keys.names, keys.types) if keys else None
        return cls(design.factors, levels, encoder, True, design.indicators)

    @classmethod
    def settled(cls, contrasts: Contrasts | None, keys: pa.Table | None) -> "Index":
        """Codes are positions among the levels of `contrasts`, and among the rows of `keys`."""
        encoder = KeyEncoder.of(keys) if keys else None
        if contrasts is None:
            return cls((), [], encoder, False)
        whole = {f for f in contrasts.design.indicators if len(contrasts.levels[f]) == 2}
        return cls(contrasts.design.factors, contrasts.encoders, encoder, False, whole)

    @property
    def key_count(self) -> int:
        return 1 if self.keys is None else len(self.keys)

    def encode(self, frame: ModelFrame, backend: Backend) -> Codes:
        levels = self._level_codes(frame, backend) if self.factors else []
        if self.keys is None:
            return Codes(None, levels)
        # A group with no usable row is still a group, unless the filter removed it.
        keys = self.keys.encode(frame.keys(self.keys.names), frame.selected, backend, self.grows)
        return Codes(keys, levels)

    def extend(self, other: "Index") -> Codes:
        """Add the values of `other`, and return, on the host, the codes that they have here."""
        if other is self:
            return Codes(np.arange(self.key_count), [np.arange(len(n)) for n in self.levels])
        levels = [
            np.arange(len(mine)) if mine is theirs else mine.codes_of(theirs.values(), self.grows)
            for mine, theirs in zip(self.levels, other.levels, strict=True)
        ]
        if self.keys is None or other.keys is None:
            return Codes(np.arange(1), levels)
        return Codes(self.keys.codes_of(other.keys.values(), self.grows), levels)

    def _level_codes(self, frame: ModelFrame, backend: Backend) -> list[Array]:
        # While the index grows, the indicators' columns are summed, and nothing needs their codes.
        codes = {f: None if self.grows else self._indicator(f, frame) for f in self.indicators}
        columns = {
            f: frame.labels(factor.values)
            for f, factor in enumerate(self.factors)
            if codes.get(f) is None and not (self.grows and f in self.indicators)
        }
        wanted = frame.usable() if columns and self.grows else None
        for f, column in columns.items():
            codes[f] = self.levels[f].encode(*column, wanted, backend, self.grows)
        return [codes[f] for f in range(len(self.factors))]

    def _indicator(self, factor: int, frame: ModelFrame) -> Array | None:
        """A column of booleans is its own codes. New rows may hold them in another type."""
        node = self.factors[factor].values
        column = frame.evaluator.column(node)
        if not (isinstance(column, Numbers) and column.values.dtype == bool):
            return None
        return frame.numbers([(node,)])[0].values.view(np.int8)


@cache
def _boolean_encoder() -> Encoder:
    """It holds every value that it can meet, so it never changes."""
    return Encoder.of(BOOLEANS)
