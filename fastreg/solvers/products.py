"""Sums of products as float64 matrices on the host, and what can be read from them."""

from dataclasses import dataclass

import numpy as np

from .. import backends
from ..backends import Backend
from ..columns import Array
from ..statistics.equations import GramBatch
from .precision import MOST_CANCELLATION, SUM_NOISE, check_cancellation, check_inflation


@dataclass
class Products:
    """By problem: X'X, X'Y by target, and each target's square. Column 0 of X is the constant."""

    xx: Array
    xy: Array
    yy: Array

    @classmethod
    def of(cls, equations: GramBatch, backend: Backend, part: int = 0) -> "Products":
        packing, packed = equations.packing, backend.to_host(equations.gram[:, part])
        rows = packing.target_rows(packed)
        return cls(packed.take(packing.square, axis=1), rows[..., :-1], rows[..., -1])

    def parts(self) -> tuple[Array, Array, Array]:
        return self.xx, self.xy, self.yy

    @property
    def weight(self) -> Array:
        return np.maximum(self.xx[:, 0, :1], 1e-300)

    def total(self, intercept: bool) -> Array:
        return np.maximum(self.yy - intercept * self.xy[..., 0] ** 2 / self.weight, 0.0)


def spreads(equations: GramBatch, centred: GramBatch, backend: Backend) -> tuple[Array, Array]:
    """By key and term: the standard deviation, and whether the term varies beyond its rounding.

    A constant has no spread. Where no intercept takes its place its size will do, so it gets that.
    """
    terms, edges = equations.packing.terms, backend.to_device(equations.packing.edges)
    raw = found = backend.to_host(centred.gram[:, 0].take(edges, axis=1))
    if centred is not equations:
        raw = backend.to_host(equations.gram[:, 0].take(edges, axis=1))
    weight, sums = np.maximum(found[:, :1], 1e-300), found[:, -terms:]
    scatter = np.maximum(found[:, :terms] - sums * (shifts := sums / weight), 0)
    sizes = abs(backend.to_host(centred.origin)[:, :terms] + shifts)
    if equations.float64_squares is not None:
        check_inflation(backend.to_host(equations.float64_squares)[:, 1:terms], scatter[:, 1:])
    spread = np.sqrt(scatter / weight)
    varies = spread > equations.stored_error * sizes + SUM_NOISE * np.sqrt(raw[:, :terms] / weight)
    return np.where(varies, spread, sizes + (sizes == 0)), varies


def ridge_weights(equations: GramBatch, standardize: bool, backend: Backend) -> Array:
    """By key and term, what alpha is multiplied by: 0 for the constant."""
    weights = np.ones((len(equations.gram), equations.packing.terms))
    if standardize:
        weights = spreads(equations, equations.centred(backend), backend)[0] ** 2
    weights[:, 0] = 0.0
    return weights


def squared_errors(equations: GramBatch, coef: Array, high: Products | None = None) -> Array:
    """For coefficients by key, target, step and term, about the origin of the host `equations`."""
    terms, high = equations.packing.terms, high or Products.of(equations, backends.host())
    pulls = coef @ high.xx[:, None] - 2 * high.xy[:, :, None]
    errors = high.yy[..., None] + (pulls * coef).sum(axis=3)

    def gross(squares: Array) -> Array:
        """The square that each error would have if none of its parts cancelled."""
        lengths = np.sqrt(abs(squares))
        return (
            lengths[:, terms:, None] + (abs(coef) @ lengths[:, None, :terms, None])[..., 0]
        ) ** 2

    if (rounded := equations.float64_squares) is not None:
        check_cancellation(gross(rounded)[rounded.any(axis=1)], errors[rounded.any(axis=1)])
    squares = equations.gram[:, 0].take(equations.packing.diagonal, axis=1)
    if (keys := (gross(squares) > MOST_CANCELLATION * errors).any(axis=(1, 2))).any():
        errors[keys] = _exact_errors(equations[keys], coef[keys], backends.host())
    return np.maximum(errors, 0.0)


def _exact_errors(equations: GramBatch, coef: Array, host: Backend) -> Array:
    """y'y + (b'X'X - 2 y'X) b in double-double."""
    keys, _, steps, terms = coef.shape
    parts = (Products.of(equations, host, part).parts() for part in (0, 1))
    xx, xy, yy = (np.stack(pair, axis=1) for pair in zip(*parts, strict=True))
    paths = np.stack([coef, np.zeros(coef.shape)], axis=1).reshape(keys, 2, -1, terms)
    pulls = -2 * xy.repeat(steps, axis=2)
    host.multiply_add(pulls, paths, xx)
    errors = yy.repeat(steps, axis=2).swapaxes(1, 2).reshape(-1, 2, 1, 1).copy()
    left, right = (array.swapaxes(1, 2).reshape(-1, 2, terms) for array in (pulls, paths))
    host.multiply_add(errors, left[:, :, None], right[..., None])
    return errors[:, 0].reshape(coef.shape[:3])


def moved(coef: Array, origin: Array, target: Array) -> Array:
    """Coefficients by key, target, step and term, about `origin`, as they are about `target`."""
    terms, shift, result = coef.shape[3], origin - target, coef.copy()
    result[..., 0] += (
        shift[:, terms:, None] - (coef[..., 1:] @ shift[:, None, 1:terms, None])[..., 0]
    )
    return result
