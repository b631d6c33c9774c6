"""Multinomial fits, whose coefficients go by class and term."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns import Array, text_array, to_arrow
from ..fitted.choosing import respaced
from ..fitted.classes import ClassEstimates
from ..text import Summary, plain, python_values
from ..values import labels_of
from .base import Result
from .fit import Fit
from .fits import Fits
from .tables import bounds
from .terms import Coefficient


class _ByClass(Result):
    _first: ClassEstimates
    flat: Any

    @property
    def classes(self) -> list[Any]:
        """In the order of `predict`'s columns. `coef` has a row for each but the first."""
        return python_values(self._first.model.classes)

    @property
    def names(self) -> list[str]:
        return list(self._first.model.logits.names)

    def table(self, level: float = 0.95, wide: bool = False) -> pa.Table:
        """A row for each class and term. Or, if `wide`, for each model, under the flat names."""
        table = self.flat.table(level, wide)
        if wide:
            return table
        keys, names = self._model_keys(), text_array(self.names)
        place, rows = 0 if keys is None else keys.num_columns, np.arange(table.num_rows)
        classes = self._first.model.classes[1:]
        table = table.rename_columns(
            ["key_class" if n == "class" else n for n in table.column_names]
        )
        table = table.set_column(place, "term", names.take(to_arrow(rows % len(names))))
        return table.add_column(
            place, "class", classes.take(to_arrow(rows // len(names) % len(classes)))
        )

    def summary(self, *choices: Any, **options: Any) -> Summary:
        """That of `flat`."""
        found: Summary = self.flat.summary(*choices, **options)
        return found

    def to_dict(self) -> dict[str, Any]:
        """The attributes, as values that strict JSON can hold."""
        found = self.flat.to_dict()
        own = [name for name in ("names", "coef", "se", "t", "p", "odds_ratios") if name in found]
        return {**found, **plain({name: getattr(self, name) for name in (*own, "classes")})}

    def __repr__(self) -> str:
        return repr(self.flat)

    def _repr_html_(self) -> str:
        return str(self.flat._repr_html_())

    def _by_term(self, arrays: list[Array]) -> Array:
        return self._shaped(super()._by_term(arrays))

    def _shaped(self, values: Array) -> Array:
        return values.reshape(*values.shape[:-1], len(self._first.model.classes) - 1, -1)

    def _output_names(self, names: Sequence[str]) -> list[str]:
        labels = labels_of(self._first.model.classes)
        if "status" in names:
            return list(names)
        return [f"{name}[{label}]" for label in labels for name in names]


class MultinomialFit(_ByClass, Fit):
    @cached_property
    def flat(self) -> Fit:
        """The same fit with one list of coefficients, which have names such as "bus:income"."""
        return Fit(self._parts, self._inputs, self._is_loaded)

    @property
    def vcov(self) -> Array:
        """Of `coef.ravel()`."""
        return self.flat.vcov

    def __getitem__(self, term: str) -> Coefficient:
        """A term's arrays by class, or the numbers for a flat name."""
        if term not in self.names and isinstance(term, str):
            term = respaced(self._first.model, term)
        if term not in self.names:
            return self.flat[term]
        values = (self.coef, self.se, self.t, self.p, *map(self._shaped, bounds(self.flat, 0.95)))
        return Coefficient(term, *(array[:, self.names.index(term)] for array in values))

    def __contains__(self, term: object) -> bool:
        return term in self.names or term in self.flat

    def report(self, *arguments: Any, **resources: Any) -> None:
        self.flat.report(*arguments, **resources)


class MultinomialFits(_ByClass, Fits):
    @cached_property
    def flat(self) -> Fits:
        """The same fits with one list of coefficients each."""
        return Fits(self._parts, self._inputs, self._is_loaded)

    def _at(self, position: int) -> Fit:
        return MultinomialFit(super()._at(position)._parts, self._inputs, self._is_loaded)
