"""Predicting one row in plain Python, which spares it the fixed cost of a pass."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...columns import Array
from ...fitted.estimates import Estimates, by_target
from ..expressions import Key, Unsupported
from ..lowering import group_columns, keys_of, of_key, predictions
from .python_text import RowFunction, function_of
from .readers import Unusual, row_of

# Past this, a kernel over the row's columns is quicker than Python.
_MOST_PIECES = 1000
_MOST_GROUPS_KEPT = 1 << 12


class OneRow:
    """It answers only where it is sure of the general path's answer, and otherwise gives None."""

    def __init__(self, parts: Sequence[Estimates], columns: Sequence[str], by_key: bool) -> None:
        self._parts, self._columns = parts, columns
        self._keys = parts[0].keys if by_key else None
        self._functions: dict[int, RowFunction] = {}
        self._is_able = bool(columns)

    def __reduce__(self) -> tuple[Any, ...]:
        return OneRow, (self._parts, self._columns, self._keys is not None)

    def values(self, data: Any, is_lenient: bool) -> tuple[float, ...] | None:
        """For each output. If `is_lenient`, an unseen level or group gives NaN."""
        try:
            if not self._is_able or (row := row_of(data, self._columns)) is None:
                return None
            key = 0 if self._keys is None else self._key_of(row)
            function = self._functions.get(key) or self._function(key, row)
            found: tuple[float, ...] = function(row, is_lenient)
        except Unsupported:
            self._is_able = False
            return None
        except (Unusual, LookupError, ValueError, ArithmeticError):
            return None
        return None if math.inf in found or -math.inf in found else found

    def _function(self, key: int, row: Mapping[str, Any]) -> RowFunction:
        is_many = any(_is_many(row[column]) for column in self._columns)
        if is_many or any(part.is_void[key] for part in self._parts):
            raise Unusual
        contrasts = self._parts[0].for_rows.model.contrasts
        pieces = sum(p.term[0].op != "index" for p in contrasts.design.pieces) if contrasts else 1
        if max(pieces, 1) * sum(part.for_rows.coef.shape[1] for part in self._parts) > _MOST_PIECES:
            raise Unsupported
        fits = [of_key(fit, key) for fit in self._singles]
        function = function_of([output for fit in fits for output in predictions(fit, False)])
        if len(self._functions) >= _MOST_GROUPS_KEPT:
            self._functions = {}
        self._functions[key] = function
        return function

    def _key_of(self, row: Mapping[str, Any]) -> int:
        key = self._read_key(row, False)  # First, so that many rows never make the table.
        return self._codes[key]

    @cached_property
    def _singles(self) -> list[Estimates]:
        return by_target(self._parts)

    @cached_property
    def _read_key(self) -> RowFunction:
        return function_of(group_columns(self._parts[0], False))

    @cached_property
    def _codes(self) -> dict[Key, int]:
        return {key: row for row, key in keys_of(self._keys)}


def _is_many(value: Any) -> bool:
    """So that a fit that never meets one row does no work for it."""
    shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
    return tuple(shape)[:1] not in ((), (1,))


def predict_row(chain: Sequence[OneRow], data: Any, is_lenient: bool) -> Array | None:
    """Each of the chain fills what those before it left as NaN. Only the last may refuse a row."""
    found = chain[0].values(data, is_lenient or len(chain) > 1)
    for other in chain[1:]:
        if found is None:
            break
        is_needed = other is chain[-1] and any(map(math.isnan, found))
        more = other.values(data, is_lenient or not is_needed)
        found = more and tuple(b if a != a else a for a, b in zip(found, more, strict=True))
    if found is None:
        return None
    return np.array([found] if found[1:] else found)
