"""The group keys and category levels that a state has met, and the codes of a block's rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..columns import Array
from .encoders import Encoder, KeyEncoder
from .frame import ModelFrame
from .plan import Factor


class Codes(NamedTuple):
    keys: Array | None
    levels: list[Array]


@dataclass(eq=False)
class Index:
    factors: Sequence[Factor]
    levels: list[Encoder]
    keys: KeyEncoder | None
    grows: bool
    """A settled index is shared between states, and gives new values the code ABSENT."""

    @classmethod
    def empty(cls, factors: Sequence[Factor], keys: pa.Schema | None) -> "Index":
        levels = [Encoder(factor.field.type) for factor in factors]
        return cls(
            factors, levels, KeyEncoder(keys.names, keys.types) if keys else None, grows=True
        )

    @property
    def key_count(self) -> int:
        return 1 if self.keys is None else len(self.keys)

    def encode(self, rows: ModelFrame) -> Codes:
        columns = [rows.labels(factor.values) for factor in self.factors]
        wanted = rows.usable() if columns and self.grows else None
        levels = [
            encoder.encode(*column, wanted, rows.backend, self.grows)
            for encoder, column in zip(self.levels, columns, strict=True)
        ]
        if self.keys is None:
            return Codes(None, levels)
        # A group with no usable row is still a group, unless the filter removed it.
        keys = self.keys.encode(rows.keys(self.keys.names), rows.selected, rows.backend, self.grows)
        return Codes(keys, levels)

    def absorb(self, other: "Index") -> Codes:
        """Add the values of `other`, and return, on the host, the codes that they have here."""
        if other is self:
            return Codes(np.arange(self.key_count), [np.arange(len(n)) for n in self.levels])
        pairs = zip(self.levels, other.levels, strict=True)
        levels = [mine.codes_of(theirs.values(), self.grows) for mine, theirs in pairs]
        if self.keys is None or other.keys is None:
            return Codes(np.arange(1), levels)
        return Codes(self.keys.codes_of(other.keys.values(), self.grows), levels)
