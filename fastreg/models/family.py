"""What a family of generalised linear models says, as expressions. A subclass is known by its name.

Each expression is for a row of weight 1 and a dispersion of 1. Where a link can give a mean that
the family does not allow, the loss is not finite.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cached_property
from typing import ClassVar

from ..backends.program import (
    ETA,
    Expr,
    Operand,
    constant,
    input_,
    where,
)
from ..columns import Array
from .base import Stats
from .links import Identity, Link, Log

FAMILIES: dict[str, type["Family"]] = {}


@dataclass(frozen=True)
class Family(ABC):
    def __init_subclass__(cls, name: str | None = None) -> None:
        if name:
            cls.name, FAMILIES[name] = name, cls

    link: Link
    name: ClassVar[str]
    default_link: ClassVar[str] = "log"
    links: ClassVar[tuple[type[Link], ...]] = (Log,)
    """The kinds that it takes."""
    limits: ClassVar[tuple[float, float]] = (0, math.inf)
    rule: ClassVar[str]
    """The limits of the target, in words."""
    estimates_dispersion: ClassVar[bool] = True
    is_binary: ClassVar[bool] = False
    has_linear_loss: ClassVar[bool] = False
    """Whether `loss` is linear in y, so that rows with one eta count as their mean."""
    quantity: ClassVar[str] = "mean"
    """What is modelled on the log scale, if anything."""

    @classmethod
    def options(cls) -> list[str]:
        """The keywords of `family_named` that shape it."""
        return [field.name for field in fields(cls)[1:]]

    @abstractmethod
    def variance(self, eta: Expr) -> Expr: ...

    @abstractmethod
    def score(self, y: Expr, eta: Expr) -> Expr:
        """Minus the slope of the loss."""

    @abstractmethod
    def information(self, eta: Expr) -> Expr:
        """The variance of the score."""

    def curvature(self, y: Expr, eta: Expr) -> Expr:
        """For Newton's steps: that of the loss if it is always positive, or else its mean."""
        return self.information(eta)

    @abstractmethod
    def loss(self, y: Expr, eta: Expr) -> Expr:
        """Half the deviance, but for `least_loss`."""

    def least_loss(self, y: Expr) -> Operand:
        return 0.0

    def constant(self, y: Expr, weight: Operand) -> Operand:
        """The part of a row's log-likelihood that has no parameter in it."""
        return 0.0

    def has_constants(self, y: Array) -> bool:
        """Whether `least_loss` or `constant` may be other than 0 for these targets."""
        return True

    def loglik(self, totals: Stats) -> Array:
        """From the sums of "n", "weight", "loss", "least_loss" and "constant"."""
        return totals["constant"] - totals["loss"]

    def start(self, y: Expr, centre: Expr) -> Expr:
        """A finite eta that suits the row, given the mean of all the targets."""
        centre = where(centre > 0, centre, 1)
        # Under the other links, rows with a small target would get nearly all the weight or none.
        return self.link.guess(y + 0.1 * centre if isinstance(self.link, Log) else centre)

    def is_extreme(self, y: Expr) -> Expr:
        """Whether only an infinite eta would fit it."""
        return constant(0) if isinstance(self.link, Identity) else y <= 0

    @cached_property
    def has_curvature(self) -> bool:
        """Whether that is other than the information."""
        return self.curvature(input_(0), ETA) != self.information(ETA)

    @property
    def is_canonical(self) -> bool:
        """Whether the information is itself the curvature of the loss."""
        return False

    @property
    def lacks_theta(self) -> bool:
        """Whether a fit must estimate one."""
        return False

    @property
    def has_edge(self) -> bool:
        """Whether a finite eta can fit a target at the end of its range, and so stop the fit."""
        return isinstance(self.link, Identity) and self.limits[0] == 0

    @property
    def title(self) -> str:
        link = "" if self.link.name == self.default_link else f", {self.link.name} link"
        return f"{self.name.replace('_', ' ').capitalize()} regression{link}"
