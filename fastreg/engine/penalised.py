"""Penalised least squares from float64 products, on the host, for batches of problems."""

from dataclasses import dataclass

import numpy as np

from ..backends import Backend
from ..columns import Array
from ..machine import interruptibly
from .solve import Equations

_LONG_DESCENT = 1 << 22


@dataclass(frozen=True)
class Penalty:
    l1_ratio: float | None
    """None for ridge, whose alpha is against the sum of squares and not against half its mean."""
    standardize: bool
    positive: bool


@dataclass
class Products:
    """By problem: X'X, X'Y by target, and each target's square. Column 0 of X is the constant."""

    xx: Array
    xy: Array
    yy: Array

    @classmethod
    def of(cls, equations: Equations, backend: Backend) -> "Products":
        packing, packed = equations.packing, backend.to_host(equations.gram[:, 0])
        rows, steps = packing.target_rows(packed), np.arange(packing.terms)
        return cls(
            packed[:, packing.position(steps[:, None], steps)], rows[..., :-1], rows[..., -1]
        )

    def parts(self) -> tuple[Array, Array, Array]:
        return self.xx, self.xy, self.yy

    @property
    def weight(self) -> Array:
        return np.maximum(self.xx[:, 0, :1], 1e-300)

    def squared_errors(self, coef: Array) -> Array:
        """For coefficients by problem, target, step and term."""
        fitted = (coef @ self.xx[:, None] - 2 * self.xy[:, :, None]) * coef
        return np.maximum(self.yy[..., None] + fitted.sum(axis=3), 0.0)

    def total(self, intercept: bool) -> Array:
        return np.maximum(self.yy - intercept * self.xy[..., 0] ** 2 / self.weight, 0.0)


def scales(squares: Array, sums: Array, weight: Array, standardize: bool) -> Array:
    """Each column's standard deviation, by which it is divided before it is penalised."""
    if not standardize:
        return np.ones(squares.shape)
    scatter = squares - sums**2 / weight
    # A constant has no spread. Where no intercept takes its place, its size will do.
    scatter = np.where(scatter > 1e-13 * squares, scatter, squares)
    return np.sqrt(np.where(scatter > 0, scatter / weight, 1.0))


class Problem:
    """The slopes' equations, centred and scaled."""

    def __init__(self, products: Products, penalty: Penalty, intercept: bool) -> None:
        self.penalty, self.weight = penalty, products.weight
        sums, squares = products.xx[:, 0, 1:], np.einsum("kii->ki", products.xx)[:, 1:]
        self.means = intercept * sums / self.weight
        self.target_means = intercept * products.xy[..., 0] / self.weight
        self.scale = scales(squares, sums, self.weight, penalty.standardize)
        varies = (squares - self.means * sums > 1e-13 * squares) / self.scale
        gram = products.xx[:, 1:, 1:] - self.means[:, :, None] * sums[:, None, :]
        self.gram = gram * varies[:, :, None] * varies[:, None, :]
        self.products = (
            products.xy[..., 1:] - self.target_means[..., None] * sums[:, None]
        ) * varies[:, None]

    def alphas(self, count: int) -> Array:
        """By problem and target: a falling grid, from a penalty that leaves little or nothing."""
        if self.penalty.l1_ratio:
            pulls = self.products if self.penalty.positive else abs(self.products)
            largest, span = (
                pulls.max(axis=2, initial=0) / (self.weight * self.penalty.l1_ratio),
                1e-3,
            )
        else:
            size = np.einsum("kii->ki", self.gram).max(axis=1, initial=0)[:, None]
            size = size if self.penalty.l1_ratio is None else size / self.weight
            largest, span = np.broadcast_to(1e2 * size, self.target_means.shape), 1e-10
        return np.where(largest > 0, largest, 1.0)[..., None] * np.geomspace(1, span, count)

    def path(self, alphas: Array) -> tuple[Array, Array]:
        """Coefficients by problem, target, step and term, and whether each path converged."""
        ratio = self.penalty.l1_ratio
        strength = alphas if ratio is None else alphas * self.weight[..., None]
        l1, l2 = strength * (ratio or 0.0), strength * (1 - (ratio or 0.0))
        slopes, converged = (
            self._descend(l1, l2) if ratio or self.penalty.positive else self._shrink(l2)
        )
        slopes = slopes / self.scale[:, None, None, :]
        level = self.target_means[..., None] - (slopes * self.means[:, None, None, :]).sum(axis=3)
        return np.concatenate([level[..., None], slopes], axis=3), converged

    def _shrink(self, l2: Array) -> tuple[Array, Array]:
        values, vectors = np.linalg.eigh(self.gram)
        values = np.where(values > 1e-15 * values[:, -1:], values, np.inf)
        rotated = (self.products @ vectors)[:, :, None] / (values[:, None, None] + l2[..., None])
        return rotated @ vectors.swapaxes(1, 2)[:, None], np.ones(l2.shape[:2], bool)

    def _descend(self, l1: Array, l2: Array) -> tuple[Array, Array]:
        from fastreg_kernels.cpu.descent import descend

        terms = self.gram.shape[1]
        coef, converged = np.zeros((*l1.shape, terms)), np.ones(l1.shape[:2], bool)
        gram, products, l1, l2 = map(np.ascontiguousarray, (self.gram, self.products, l1, l2))
        scratch = (np.empty(terms), np.empty(terms, np.int64), np.empty((terms + 1, terms)))

        def run() -> None:
            descend(gram, products, l1, l2, self.penalty.positive, *scratch, coef, converged)

        interruptibly(run) if coef.size * terms > _LONG_DESCENT else run()
        return coef, converged
