"""Distances in time, spelt as in Polars: "28d", "3mo", "1h30m", or "4i" for a column of numbers."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..columns import TICKS_PER_DAY, Array, is_text, numbers_of
from ..errors import OptionError, SchemaError
from ..schema import Field
from ..values import spelled_numbers

_DAY = TICKS_PER_DAY["ns"]
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": _DAY // 24}
# Units that can be mixed, each in terms of the least.
_SYSTEMS = ({**_NANOSECONDS, "d": _DAY, "w": 7 * _DAY}, {"mo": 1, "q": 3, "y": 12}, {"i": 1})
_PART = re.compile(r"([0-9]{1,18})([a-z]+)")


class Span(NamedTuple):
    count: int  # type: ignore[assignment]
    unit: str
    """The least that was spelt."""

    @classmethod
    def parse(cls, option: str, text: str) -> "Span":
        parts = _PART.findall(text)
        for sizes in _SYSTEMS:
            if parts and not _PART.sub("", text) and all(unit in sizes for _, unit in parts):
                least = min((unit for _, unit in parts), key=sizes.__getitem__)
                return cls(sum(int(n) * sizes[unit] for n, unit in parts) // sizes[least], least)
        raise OptionError(
            f"{option} must be a count, or a distance such as '28d', '3mo' or '4i', not {text!r}."
        )

    def __str__(self) -> str:
        return f"{self.count}{self.unit}"

    @property
    def nanoseconds(self) -> int:
        return self.count * _SYSTEMS[0].get(self.unit, 0)

    @property
    def months(self) -> int:
        return self.count * _SYSTEMS[1].get(self.unit, 0)

    def check(self, option: str, column: str, field: Field) -> None:
        is_moment = pa.types.is_date(field.type) or pa.types.is_timestamp(field.type)
        suits = field.kind == ("number" if self.unit == "i" else "time")
        if not suits or (self.unit in _SYSTEMS[1] and not is_moment):
            example = "'4i'" if field.kind == "number" else "'28d'" if field.kind == "time" else "4"
            raise SchemaError(
                f"{option}={str(self)!r} does not suit {column!r}, which holds {field.type}. "
                f"Write it as in {option}={example}."
            )

    def measure(self, times: pa.Array) -> Array:
        """From the earliest, in this unit. Months go by the calendar, whatever the day."""
        if self.unit in _SYSTEMS[1]:
            import pyarrow.compute as pc

            year, month = (numbers_of(part(times)).values for part in (pc.year, pc.month))
            return (12 * year + month - 1) // _SYSTEMS[1][self.unit]
        column = numbers_of(spelled_numbers(times) if is_text(times.type) else times)
        values = column.values.astype(np.result_type(column.values, np.int64))
        ticks = 1 if self.unit == "i" else column.ticks * _SYSTEMS[0][self.unit] / _DAY
        return (values - values.min()) / ticks
