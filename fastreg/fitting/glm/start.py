"""Where a GLM's iterations begin: what its first pass says of the design and of the target."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...backends import Backend
from ...backends.program import Expr
from ...columns import Array
from ...design.references import absent_terms
from ...fitted.estimates import Estimates
from ...fitted.small_groups import counts_to_fit
from ...models.families import Family
from ...models.glm import Glm
from ...models.linear import LinearModel
from ...solvers.least_squares import solve_in_batches
from ...solvers.products import Products, ridge_weights
from ...statistics.equations import GramBatch
from ..first_pass import FirstPass


class Targets(NamedTuple):
    """By key."""

    counts: Array
    weights: Array
    centres: Array
    """The mean of the target."""
    offsets: Array
    """The mean of the offset, or 0."""
    sizes: Array
    """The target's root mean square."""

    @classmethod
    def of(cls, products: Products, origin: Array, counts: Array) -> "Targets":
        """From sums whose targets are the model's, and then any offset."""
        origin, weights = origin[:, products.xx.shape[1] :], products.weight
        centres, *offsets = (origin + products.xy[..., 0] / weights).T
        sizes = np.hypot(centres, np.sqrt(products.total(True) / weights)[:, 0])
        return cls(counts, products.xx[:, 0, 0], centres, sum(offsets, 0 * centres), sizes)

    def units(self, model: Glm) -> Array:
        """A change in eta that is large for such targets."""
        if not model.family.link.has_units:
            return np.ones(len(self.counts))
        sizes = self.centres if model.family.limits[0] >= 0 else self.sizes
        return model.on_host(_link, sizes + (sizes == 0))[0]

    def levels(self, model: Glm) -> Array:
        """A finite intercept that is about right with no slopes."""
        return model.on_host("start", self.centres, self.centres)[0] - self.offsets


@dataclass
class Start:
    found: FirstPass
    blank: Estimates
    """With the origin, the counts and the null space, but no coefficients yet."""
    targets: Targets
    products: Products
    """About the origin, but with the targets about zero."""
    penalty: Array | None
    excluded: Array | None
    pivots: Array | None
    """These three are as in `UnweightedGram`."""

    @classmethod
    def of(cls, found: FirstPass, model: LinearModel, alpha: float, standardize: bool) -> "Start":
        """The rank is settled here, since in a weighted pass a lost term may mean separation."""
        normal, backend, terms = found.normal, found.normal.backend, model.contrasts.size
        seen, batch = normal.seen(), _well_placed(normal.equations(), backend)
        penalty = null = pivots = None
        if alpha:
            excluded = absent_terms(model.contrasts, seen)
            penalty = alpha * ridge_weights(batch, standardize, backend)
        else:
            rank = solve_in_batches(
                lambda keys: batch[keys[0] : keys[-1] + 1].of_terms(),
                np.arange(len(batch.gram)),
                terms,
                backend,
            )
            null, pivots = rank.null, np.einsum("kii->ki", rank.inverse_cholesky).copy()
            excluded = pivots == 0 if null else None
        batch = batch if model.intercept else batch.about_zero(backend)
        products, origin = Products.of(batch, backend), backend.to_host(batch.origin)
        stats = normal.counts_on_host()
        selection = normal.settled.selection
        targets = Targets.of(products, origin, counts_to_fit(stats["n"][:, 0], selection))
        arrays = {"origin": np.concatenate([origin[:, :terms], np.zeros((len(origin), 1))], axis=1)}
        blank = Estimates(model, "glm", selection, normal.keys, arrays, stats, seen, null=null)
        shifts, sums = origin[:, terms:], products.xy[..., 0]
        products.yy = products.yy + shifts * (2 * sums + shifts * products.weight)
        products.xy = products.xy + shifts[..., None] * products.xx[:, :1]
        return cls(found, blank, targets, products, penalty, excluded, pivots)

    def of_sample(self, count: float) -> "Start":
        """As it would be for so many of the one key's rows."""
        share = count / self.targets.counts[0]
        return replace(
            self,
            targets=self.targets._replace(counts=np.full(1, count)),
            products=Products(*(part * share for part in self.products.parts())),
            penalty=None if self.penalty is None else self.penalty * share,
            pivots=None,
        )


def _link(family: Family, mean: Expr) -> list[Expr]:
    return [family.link.guess(mean)]


def _well_placed(batch: GramBatch, backend: Backend) -> GramBatch:
    """A group's origin is its first row. If that is wild, eta would lose its digits in the rest."""
    origin, means = batch.origin, batch.means(backend)
    moved = batch.about(origin * (abs(means - origin) <= abs(means)), backend)
    return replace(moved, float64_squares=batch.float64_squares)
