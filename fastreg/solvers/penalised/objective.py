"""What the solvers of penalised models ask of the rows, and what they are told of the terms."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from ...columns import Array
from .penalty import Penalty


class Evaluation(NamedTuple):
    """By group and problem. The loss is half the deviance, but for a constant."""

    loss: Array
    held_loss: Array
    pull: Array
    """Minus the gradient, by class and term."""
    hessians: Array | None = None
    """For those that were asked for, in their order: by class, term and term."""


class Categories(NamedTuple):
    """Runs of terms that are the levels of one category, so that a row has at most one of each."""

    starts: Array
    """From 0. The runs cover all the terms."""
    lengths: Array
    is_level: Array

    def sums(self, values: Array) -> Array:
        return np.add.reduceat(values * self.is_level, self.starts, axis=-1)

    def spread(self, values: Array) -> Array:
        return values.repeat(self.lengths, axis=-1) * self.is_level


class Curvature(NamedTuple):
    """Parts of the Hessian, by class."""

    diagonal: Array
    block: Array
    """Some terms."""
    among_block: Array
    categories: Categories
    along_categories: Array
    """As all of one's levels move together. The intercept all but makes up for that."""

    def evened(self) -> "Curvature":
        """The same for every slope."""
        diagonal, along = self.diagonal.copy(), np.full(self.along_categories.shape, np.inf)
        diagonal[:, 1:] = diagonal[:, 1:].mean()
        return Curvature(
            diagonal, self.block[:0], self.among_block[:, :0, :0], self.categories, along
        )


class Objective(Protocol):
    """Each call is a pass. Terms are centred, if there is an intercept.

    `coef` is by group, problem, class and term. `held` is the fold that each problem leaves out,
    or -1, and `active` says by group and problem which are wanted.
    """

    def evaluate(
        self, coef: Array, held: Array, active: Array, curved: Array | None = None
    ) -> Evaluation:
        """With the Hessians of the problems that are `curved`."""

    def held_out(self, coef: Array, held: Array, active: Array) -> Evaluation:
        """As `evaluate`, for just the rows that each problem leaves out."""

    def curvature(self, coef: Array, held: Array, block: Array) -> list[Curvature]:
        """By problem, for one group. All take the block of the first, in proportion."""

    def only(self, terms: Array) -> "Objective":
        """With the other coefficients at 0."""


@dataclass(frozen=True)
class Terms:
    """By group, training set and term. Set 0 has all the rows, and set k + 1 leaves out fold k."""

    weight: Array
    """It has no axis for the terms."""
    scale: Array
    """What a coefficient is multiplied by in the penalty. 0 if it is not penalised."""
    usable: Array
    reach: Array
    """By group and term: how far a coefficient of 1 moves eta in the rows that it bears on, next
    to a move that matters."""
    mass: Array
    """By group, the curvature of the loss along such a move."""
    is_penalised: Array
    """By term."""
    guard: Array
    """By group and set, a slight ridge on the unpenalised slopes, where those would be infinite."""
    has_edge: bool
    """Whether a fit can end at the edge of its link's range."""

    def only(self, terms: Array) -> "Terms":
        names = ("scale", "usable", "reach", "is_penalised")
        return replace(self, **{name: getattr(self, name)[..., terms] for name in names})

    def penalties(self, penalty: Penalty, alphas: Array, sets: Array) -> tuple[Array, Array]:
        """l1 and l2 for each term, given an alpha by group and problem, and each problem's set."""
        l1, l2 = penalty.strengths(alphas, self.weight[:, sets])
        scale = self.scale[:, sets]
        l2 = l2[..., None] * scale * scale
        if self.guard.any():
            l2[..., 1:] += (
                self.guard[:, sets, None] * (self.reach**2 * ~self.is_penalised)[:, None]
            )[..., 1:]
        return l1[..., None] * scale, l2


def cost(coef: Array, l1: Array, l2: Array) -> Array:
    return np.einsum("...j,...j->...", abs(coef), l1 + l2 * abs(coef) / 2)
