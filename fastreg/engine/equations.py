"""Batches of normal equations, and the exact changes that can be made to them."""

from dataclasses import dataclass, replace

from ..backends import Backend
from ..columns import Array
from .packing import Packing

# Of a column's squares about the origin. Beyond it, taking the mean out would cost a digit.
_MOST_SHARE_OF_MEAN = 0.9


@dataclass
class Equations:
    """For each key, a packed Gram whose first column is the constant."""

    packing: Packing
    gram: Array
    origin: Array
    rough: Array | None
    noise: Array
    """On the host, the relative error of each term's stored values."""
    intercept: bool

    def __getitem__(self, keys: Array | slice) -> "Equations":
        rough = None if self.rough is None else self.rough[keys]
        return replace(self, gram=self.gram[keys], origin=self.origin[keys], rough=rough)

    def of_terms(self) -> "Equations":
        """For a solve that is wanted only for its rank, and so is not judged by its targets."""
        if self.rough is None:
            return self
        rough = self.rough.copy()
        rough[:, self.packing.terms :] = 0.0
        return replace(self, rough=rough)

    def on_host(self, backend: Backend) -> "Equations":
        rough = None if self.rough is None else backend.to_host(self.rough)
        gram, origin = backend.to_host(self.gram), backend.to_host(self.origin)
        return replace(self, gram=gram, origin=origin, rough=rough)

    def plus(self, other: "Equations", backend: Backend) -> "Equations":
        xp = backend.xp
        gram, origin = (
            self.gram.copy(),
            xp.where(self.origin[:, :1] == 0, other.origin, self.origin),
        )
        backend.merge(
            gram, other.gram, xp.arange(len(gram)), (origin, other.origin, self.packing.terms)
        )
        roughs = [rough for rough in (self.rough, other.rough) if rough is not None]
        rough = sum(roughs[1:], roughs[0]) if roughs else None
        return Equations(self.packing, gram, origin, rough, self.noise, self.intercept)

    def about(self, origin: Array, backend: Backend) -> "Equations":
        xp = backend.xp
        if bool((origin == self.origin).all()):
            return replace(self, gram=self.gram.copy(), origin=origin)
        gram = xp.zeros(self.gram.shape)
        origins = (origin, self.origin, self.packing.terms)
        backend.merge(gram, self.gram, xp.arange(len(gram)), origins)
        rough = self.rough
        if rough is not None:
            rough = (rough + (self.origin - origin) ** 2 * self.gram[:, 0, :1]) * (rough[:, :1] > 0)
        return Equations(self.packing, gram, origin, rough, self.noise, self.intercept)

    def about_zero(self, backend: Backend) -> "Equations":
        return self.about(backend.xp.zeros(self.origin.shape), backend)

    def means(self, backend: Backend) -> Array:
        sums = self.gram[:, 0].take(backend.to_device(self.packing.starts), axis=1)
        means = self.origin + sums / backend.xp.maximum(sums[:, :1], 1e-300)
        means[:, 0] = self.origin[:, 0]
        return means

    def centred(self, backend: Backend) -> "Equations":
        """About a point near the means, so that no scatter is lost in rounding to float64."""
        packed, packing = self.gram[:, 0], self.packing
        sums, squares = (
            packed.take(backend.to_device(p), 1) for p in (packing.starts, packing.diagonal)
        )
        shares = sums * (sums / backend.xp.maximum(sums[:, :1], 1e-300))
        if bool((shares <= _MOST_SHARE_OF_MEAN * squares)[:, 1:].all()):
            return self
        return replace(self.about(self.means(backend), backend), rough=self.rough)

    def without(self, terms: Array | None, backend: Backend) -> "Equations":
        """With the `terms` that are marked, by key, turned into columns of zeros."""
        if terms is None:
            return self
        xp, pairs = backend.xp, self.packing.pairs
        kept = xp.ones(self.origin.shape, bool)
        kept[:, 1 : self.packing.terms] = ~backend.to_device(terms)[:, 1:]
        left, right = (kept.take(backend.to_device(side.copy()), axis=1) for side in pairs.T)
        rough = None if self.rough is None else self.rough * kept
        return replace(self, gram=self.gram * (left & right)[:, None], rough=rough)

    def penalised(self, ridge: Array, backend: Backend, pull: Array | None = None) -> "Equations":
        """With `ridge`, by key and term, added to the diagonal, and `pull` to X'y."""
        xp, packing = backend.xp, self.packing
        gram, extra = self.gram.copy(), xp.zeros(self.gram.shape)
        extra[:, 0, backend.to_device(packing.diagonal[: packing.terms])] = backend.to_device(ridge)
        if pull is not None:
            extra[:, 0, packing.starts[-1] : packing.diagonal[-1]] = backend.to_device(pull)
        backend.merge(gram, extra, xp.arange(len(gram)), None)
        return replace(self, gram=gram)
