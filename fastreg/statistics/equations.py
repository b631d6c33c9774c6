"""Batches of normal equations, and the exact changes that can be made to them."""

from dataclasses import dataclass, replace

import numpy as np

from ..backends import Backend, Grams, System
from ..backends.packing import Packing, packing
from ..columns import Array

# Of a column's squares about the origin. Beyond it, taking the mean out would cost a digit.
_MOST_SHARE_OF_MEAN = 0.9


@dataclass
class GramBatch:
    """For each key, a packed Gram whose first column is the constant."""

    packing: Packing
    gram: Array
    origin: Array
    float64_squares: Array | None
    stored_error: Array
    """On the host, the relative error of each term's stored values."""
    intercept: bool

    def __getitem__(self, keys: Array | slice) -> "GramBatch":
        float64_squares = None if self.float64_squares is None else self.float64_squares[keys]
        return replace(
            self, gram=self.gram[keys], origin=self.origin[keys], float64_squares=float64_squares
        )

    def system(
        self, backend: Backend, ridge: Array | None = None, excluded: Array | None = None
    ) -> System:
        batch = self if self.intercept else self.about_zero(backend)
        grams = Grams(self.packing, batch.gram, batch.origin, batch.float64_squares)
        changes = [
            None if array is None else backend.to_device(array) for array in (ridge, excluded)
        ]
        return System(grams, self.intercept, None, *changes)

    def of_terms(self) -> "GramBatch":
        """For a solve that is wanted only for its rank, and so is not judged by its targets."""
        if self.float64_squares is None:
            return self
        float64_squares = self.float64_squares.copy()
        float64_squares[:, self.packing.terms :] = 0.0
        return replace(self, float64_squares=float64_squares)

    def of_targets(self, keys: Array, targets: Array, backend: Backend) -> "GramBatch":
        """For each pair of a key and a target, on the host, the equations of that target alone."""
        whole, terms = self.packing, self.packing.terms
        single = packing(terms, 1)

        def taken(values: Array, first: Array, stride: Array) -> Array:
            places = backend.to_device(first + targets[:, None] * stride)
            starts = backend.to_device(keys[:, None] * values.shape[1])
            return values.take(starts + places)

        # A target's products follow those of the one before it.
        first = whole.position(*single.pairs.T)
        stride = (single.pairs[:, 0] == terms) * (terms + 1)
        both = np.concatenate([first, first + whole.length]), np.tile(stride, 2)
        gram = taken(self.gram.reshape(len(self.gram), -1), *both).reshape(len(keys), 2, -1)
        columns = np.arange(terms + 1), np.arange(terms + 1) == terms
        squares = None if self.float64_squares is None else taken(self.float64_squares, *columns)
        origin = taken(self.origin, *columns)
        return GramBatch(single, gram, origin, squares, self.stored_error, self.intercept)

    def on_host(self, backend: Backend) -> "GramBatch":
        float64_squares = (
            None if self.float64_squares is None else backend.to_host(self.float64_squares)
        )
        gram, origin = backend.to_host(self.gram), backend.to_host(self.origin)
        return replace(self, gram=gram, origin=origin, float64_squares=float64_squares)

    def plus(self, other: "GramBatch", backend: Backend) -> "GramBatch":
        xp = backend.xp
        gram = self.gram.copy()
        origin = xp.where(self.origin[:, :1] == 0, other.origin, self.origin)
        backend.merge(
            gram, other.gram, xp.arange(len(gram)), (origin, other.origin, self.packing.terms)
        )
        rounded = [b.float64_squares for b in (self, other) if b.float64_squares is not None]
        float64_squares = sum(rounded[1:], rounded[0]) if rounded else None
        return GramBatch(
            self.packing, gram, origin, float64_squares, self.stored_error, self.intercept
        )

    def about(self, origin: Array, backend: Backend) -> "GramBatch":
        xp = backend.xp
        if bool((origin == self.origin).all()):
            return replace(self, gram=self.gram.copy(), origin=origin)
        gram = xp.zeros(self.gram.shape)
        origins = (origin, self.origin, self.packing.terms)
        backend.merge(gram, self.gram, xp.arange(len(gram)), origins)
        float64_squares = self.float64_squares
        if float64_squares is not None:
            float64_squares = (
                float64_squares + (self.origin - origin) ** 2 * self.gram[:, 0, :1]
            ) * float64_squares.any(axis=1, keepdims=True)
        return GramBatch(
            self.packing, gram, origin, float64_squares, self.stored_error, self.intercept
        )

    def combined(self, mixtures: Array, shape: Packing, like: Array, host: Backend) -> "GramBatch":
        """Of new columns, which by key are `mixtures` of these about their origin. On the host.

        Each takes the origin and the stored error of the column that it is `like`.
        """
        batch = self if self.intercept else self.about_zero(host)
        left = np.stack([mixtures, np.zeros(mixtures.shape)], axis=1)
        half, whole = np.zeros(left.shape), np.zeros((*left.shape[:3], left.shape[2]))
        host.multiply_add(half, left, batch.gram[:, :, self._square])
        host.multiply_add(whole, half, left.swapaxes(2, 3))
        gram = np.ascontiguousarray(whole[:, :, shape.pairs[:, 0], shape.pairs[:, 1]])
        if (squares := batch.float64_squares) is not None:
            squares = (abs(mixtures) @ np.sqrt(squares)[..., None])[..., 0] ** 2
        errors = np.pad(self.stored_error, (0, self.packing.targets))[like[: shape.terms]]
        return GramBatch(
            shape, gram, batch.origin.take(like, axis=1), squares, errors, self.intercept
        )

    def products(self) -> Array:
        """By key, in float64, those of every pair of columns but two different targets."""
        return self.gram[:, 0, self._square]

    @property
    def _square(self) -> Array:
        steps = np.arange(self.packing.width)
        return self.packing.position(steps[:, None], steps)

    def about_zero(self, backend: Backend) -> "GramBatch":
        return self.about(backend.xp.zeros(self.origin.shape), backend)

    def means(self, backend: Backend) -> Array:
        sums = self.gram[:, 0].take(backend.to_device(self.packing.starts), axis=1)
        means = self.origin + sums / backend.xp.maximum(sums[:, :1], 1e-300)
        means[:, 0] = self.origin[:, 0]
        return means

    def centred(self, backend: Backend) -> "GramBatch":
        """About a point near the means, so that no scatter is lost in rounding to float64."""
        packed, packing = self.gram[:, 0], self.packing
        sums, squares = (
            packed.take(backend.to_device(p), 1) for p in (packing.starts, packing.diagonal)
        )
        shares = sums * (sums / backend.xp.maximum(sums[:, :1], 1e-300))
        if bool((shares <= _MOST_SHARE_OF_MEAN * squares)[:, 1:].all()):
            return self
        return replace(
            self.about(self.means(backend), backend), float64_squares=self.float64_squares
        )

    def without(self, terms: Array | None, backend: Backend) -> "GramBatch":
        """With the `terms` that are marked, by key, turned into columns of zeros."""
        if terms is None:
            return self
        xp, pairs = backend.xp, self.packing.pairs
        kept = xp.ones(self.origin.shape, bool)
        kept[:, 1 : self.packing.terms] = ~backend.to_device(terms)[:, 1:]
        left, right = (kept.take(backend.to_device(side.copy()), axis=1) for side in pairs.T)
        float64_squares = None if self.float64_squares is None else self.float64_squares * kept
        return replace(
            self, gram=self.gram * (left & right)[:, None], float64_squares=float64_squares
        )

    def penalised(self, ridge: Array, backend: Backend, pull: Array | None = None) -> "GramBatch":
        """With `ridge`, by key and term, added to the diagonal, and `pull` to X'y."""
        xp, packing = backend.xp, self.packing
        gram, extra = self.gram.copy(), xp.zeros(self.gram.shape)
        extra[:, 0, backend.to_device(packing.diagonal[: packing.terms])] = backend.to_device(ridge)
        if pull is not None:
            extra[:, 0, packing.starts[-1] : packing.diagonal[-1]] = backend.to_device(pull)
        backend.merge(gram, extra, xp.arange(len(gram)), None)
        return replace(self, gram=gram)
