"""The estimates of a multinomial model, which are flat, and the same by class."""

from functools import cached_property

import numpy as np

from ..columns import Array
from ..models.multinomial import Multinomial
from ..solvers.directions import Directions
from .estimability import unbounded_terms
from .estimates import ALIASED, NO_REFERENCE, OK, Estimates


class ClassEstimates(Estimates):
    """What the design leaves undetermined is the same for every class, and is judged on one."""

    model: Multinomial

    @cached_property
    def for_rows(self) -> Estimates:
        model, keys = self.model, self.key_count
        coef, terms = model.by_class(self.coef[:, 0]), model.logits.contrasts.size
        first = slice(not model.logits.intercept, None)
        own = slice(1, 1 + len(model.logits.names))
        arrays = {"coef": coef, "level": coef[..., 0], "origin": np.zeros((keys, terms + 1))}
        if self.has_errors:
            factor = arrays["inverse_cholesky"] = np.zeros((keys, terms, terms))
            factor[:, first, first] = self.inverse_cholesky[:, own, own]
        if null := self.null and self.null.chosen(self.null.terms < own.stop):
            vectors = model.by_class(null.vectors)[:, 0]
            null = Directions(null.keys, vectors, null.terms - model.logits.intercept)
        facts = (self.method, self.selection, self.keys, arrays, self.stats, self.seen)
        return Estimates(model.logits, *facts, details=self.details, null=null)

    @property
    def spelled_out(self) -> int:
        return self.terms

    def _for_each_class(self, marks: Array) -> Array:
        return self.model.flat(marks[:, None].repeat(len(self.model.classes) - 1, axis=1))

    @cached_property
    def kept(self) -> Array:
        if self.has_errors:
            return np.einsum("kii->ki", self.inverse_cholesky) != 0
        return self._for_each_class(self.for_rows.kept)

    @cached_property
    def undetermined(self) -> Array:
        return self._for_each_class(self.for_rows.undetermined) | unbounded_terms(self) | ~self.kept

    @property
    def reported(self) -> Array:
        return self.named(self.coef)

    def status(self) -> Array:
        own, design = super().status(), self.for_rows.status()
        return np.where((own == OK) & np.isin(design, (ALIASED, NO_REFERENCE)), design, own)
