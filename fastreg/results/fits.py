"""Many fitted models: one for each group, each target, or each pair of those."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns import Array, text_array, to_arrow
from ..design.encoders import KeyEncoder
from ..design.numbering import ABSENT
from ..errors import TermError, listing, nearest
from ..fitted.choosing import Patterns
from ..fitted.estimates import STATUSES, Estimates
from ..metrics import Metrics
from ..text import Summary, python_values
from ..values import labels_of
from .base import Result
from .fit import Fit
from .hints import refuse_keywords
from .printing import summary
from .tables import attributes, overview, table_of

_MOST_OFFERED = 10_000


class Fits(Result):
    """Every attribute is an array with an entry, or a row, for each row of `keys`."""

    _is_batch = True

    @cached_property
    def keys(self) -> pa.Table:
        """The groups in sorted order, and the `target` if there are several."""
        groups, targets = self._first.keys, self._targets
        if groups is not None and len(targets) == 1:
            return groups
        group, target = np.divmod(np.arange(len(self)), len(targets))
        labels = text_array([node.label for node in targets]).take(to_arrow(target))
        return table_of(
            {"target": labels}, None if groups is None else groups.take(to_arrow(group))
        )

    @property
    def status(self) -> Array:
        """Each is "ok", "aliased", "no reference level", "too few rows", "no usable rows",
        "not converged" or "separation".
        """
        return np.array(STATUSES, object)[self._status_codes()]

    def models(self) -> pa.Table:
        """A row for each model: its key, status and statistics, and its held-out metrics."""
        is_glm = not self._first.model.is_least_squares
        measures = ["deviance", "r2", "null_deviance", "dispersion"] if is_glm else ["sigma", "r2"]
        names = ["n", "n_dropped", "df_resid", *measures]
        columns = {"status": self._status_column(1), **{n: getattr(self, n) for n in names}}
        test: Metrics | None = self.test
        held_out = {
            f"test_{name}": values for name, values in (test.to_dict() if test else {}).items()
        }
        return table_of({**columns, **held_out}, self.keys)

    def to_dict(self) -> dict[str, Any]:
        """A summary and the attributes, as values that strict JSON can hold."""
        return overview(self) | attributes(self, "keys", "status")

    def __len__(self) -> int:
        return self._first.key_count * len(self._targets)

    def __getitem__(self, key: Any) -> Fit:
        """The model with this key: a value, or a tuple with one for each column of `keys`."""
        values = key if isinstance(key, tuple) else (key,)
        if (position := self._encoder.code_of(values)) == ABSENT:
            raise TermError(f"There is no model with the key {key!r}. {self._advice(key)}")
        return self._at(position)

    def _advice(self, key: Any) -> str:
        if isinstance(key, str) and key in self._first.model.names:
            return f"That is a term: use estimate({key!r}), or fits[key][{key!r}] for one model."
        if self.keys.num_columns > 1:
            return f"A key is a tuple of {listing(self.keys.column_names)}."
        return nearest(str(key), labels_of(self.keys[0][:_MOST_OFFERED].combine_chunks()))

    def summary(self, keep: Patterns = None, drop: Patterns = None, **others: Any) -> Summary:
        """What printing it shows, with the terms chosen as in `Fit.summary`."""
        refuse_keywords(others, ("keep", "drop"))
        return summary.of_fits(self, keep, drop)

    def __iter__(self) -> Iterator[Any]:
        """The keys, as a mapping would give them."""
        columns = [python_values(column) for column in self.keys.columns]
        return iter(columns[0]) if len(columns) == 1 else zip(*columns, strict=True)

    def items(self) -> Iterator[tuple[Any, Fit]]:
        return ((key, self._at(position)) for position, key in enumerate(self))

    def __repr__(self) -> str:
        return str(summary.of_fits(self))

    def _repr_html_(self) -> str:
        return summary.of_fits(self).html()

    @cached_property
    def _places(self) -> list[tuple[Estimates, int]]:
        """Each target's part, and its place in the part."""
        return [(part, j) for part in self._parts for j in range(len(part.model.targets))]

    @cached_property
    def _encoder(self) -> KeyEncoder:
        return KeyEncoder.of(self.keys)

    def _at(self, position: int) -> Fit:
        key, target = divmod(position, len(self._targets))
        part, number = self._places[target]
        return Fit([part.part(slice(key, key + 1), number)], self._inputs, self._is_loaded)

    def _status_column(self, repeats: int) -> pa.Array:
        return text_array(STATUSES).take(to_arrow(self._status_codes().repeat(repeats)))

    def _model_keys(self) -> pa.Table:
        return self.keys

    def _more_columns(self, repeats: int = 1) -> dict[str, Any]:
        return {
            "n": self.n.repeat(repeats),
            "r2": self.r2.repeat(repeats),
            "status": self._status_column(repeats),
        }
