"""The families of generalised linear models, as expressions. A subclass is known by its name.

Each expression is for a row of weight 1 and a dispersion of 1.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..backends.program import Expr, Operand, equal, exp, gammaln, log, where
from ..columns import Array
from ..errors import check_choice
from .base import Stats
from .links import LINKS, Link, Probability

FAMILIES: dict[str, type["Family"]] = {}


def family_named(name: str, link: str | None = None) -> "Family":
    check_choice("family", name, FAMILIES)
    kind = FAMILIES[name]
    links = [known for known, found in LINKS.items() if isinstance(found, kind.links)]
    check_choice(f"The link of a {name} model", chosen := link or kind.default_link, links)
    return kind(LINKS[chosen])


@dataclass(frozen=True)
class Family(ABC):
    def __init_subclass__(cls, name: str) -> None:
        cls.name, FAMILIES[name] = name, cls

    link: Link
    name: ClassVar[str]
    default_link: ClassVar[str] = "log"
    links: ClassVar[type[Link]] = type(LINKS["log"])
    """The kind that it takes."""
    limits: ClassVar[tuple[float, float]] = (0, math.inf)
    rule: ClassVar[str]
    """The limits of the target, in words."""
    estimates_dispersion: ClassVar[bool] = True
    is_binary: ClassVar[bool] = False
    quantity: ClassVar[str] = "mean"
    """What is modelled on the log scale, if anything."""

    @abstractmethod
    def variance(self, eta: Expr) -> Expr: ...

    @abstractmethod
    def score(self, y: Expr, eta: Expr) -> Expr:
        """Minus the slope of the loss."""

    @abstractmethod
    def information(self, eta: Expr) -> Expr:
        """The variance of the score."""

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
        """From the sums of "weight", "loss", "least_loss" and "constant"."""
        return totals["constant"] - totals["loss"]

    def start(self, y: Expr, centre: Expr) -> Expr:
        """A finite eta that suits the row, given the mean of all the targets."""
        return self.link.guess(y + 0.1 * where(centre > 0, centre, 1))

    def is_extreme(self, y: Expr) -> Expr:
        """Whether only an infinite eta would fit it."""
        return equal(y, 0)

    @property
    def title(self) -> str:
        return f"{self.name.replace('_', ' ').capitalize()} regression"


def _entropy(x: Expr) -> Expr:
    return where(x > 0, -(x * log(x)), 0)


class Binomial(Family, name="binomial"):
    """A share y of `weight` trials, as in R."""

    link: Probability
    default_link, links = "logit", Probability
    limits, rule = (0, 1), "a binomial target is from 0 to 1"
    estimates_dispersion, is_binary, quantity = False, True, "odds"

    def variance(self, eta: Expr) -> Expr:
        return exp(self.link.log_mean(eta) + self.link.log_complement(eta))

    def score(self, y: Expr, eta: Expr) -> Expr:
        return y * self.link.relative_slope(eta) - (1 - y) * self.link.hazard(eta)

    def information(self, eta: Expr) -> Expr:
        return self.link.relative_slope(eta) * self.link.hazard(eta)

    def loss(self, y: Expr, eta: Expr) -> Expr:
        return -(y * self.link.log_mean(eta) + (1 - y) * self.link.log_complement(eta))

    def least_loss(self, y: Expr) -> Expr:
        return _entropy(y) + _entropy(1 - y)

    def constant(self, y: Expr, weight: Operand) -> Expr:
        return gammaln(weight + 1) - gammaln(weight * y + 1) - gammaln(weight * (1 - y) + 1)

    def has_constants(self, y: Array) -> bool:
        return y.dtype.kind == "f" and bool(((y > 0) & (y < 1)).any())

    def start(self, y: Expr, centre: Expr) -> Expr:
        return self.link.guess((y + 0.5) / 2)

    def is_extreme(self, y: Expr) -> Expr:
        return equal(y, 0) + equal(y, 1)

    @property
    def title(self) -> str:
        return (
            f"{'Logistic' if self.link.name == 'logit' else self.link.name.capitalize()} regression"
        )


class Poisson(Family, name="poisson"):
    rule, estimates_dispersion, quantity = "a Poisson target cannot be negative", False, "rate"

    def variance(self, eta: Expr) -> Expr:
        return self.link.mean(eta)

    def score(self, y: Expr, eta: Expr) -> Expr:
        return (y - self.link.mean(eta)) * self.link.relative_slope(eta)

    def information(self, eta: Expr) -> Expr:
        slope = self.link.relative_slope(eta)
        return self.link.mean(eta) * slope * slope

    def loss(self, y: Expr, eta: Expr) -> Expr:
        return self.link.mean(eta) - y * self.link.log_mean(eta)

    def least_loss(self, y: Expr) -> Expr:
        return y + _entropy(y)

    def constant(self, y: Expr, weight: Operand) -> Expr:
        return -(weight * gammaln(y + 1))


class Gamma(Family, name="gamma"):
    limits, rule = (math.ulp(0), math.inf), "a gamma target is above 0"

    def variance(self, eta: Expr) -> Expr:
        return self.link.mean(eta) * self.link.mean(eta)

    def score(self, y: Expr, eta: Expr) -> Expr:
        return (y / self.link.mean(eta) - 1) * self.link.relative_slope(eta)

    def information(self, eta: Expr) -> Expr:
        return self.link.relative_slope(eta) * self.link.relative_slope(eta)

    def loss(self, y: Expr, eta: Expr) -> Expr:
        ratio = y / self.link.mean(eta)
        return ratio - 1 - log(ratio)

    def constant(self, y: Expr, weight: Operand) -> Expr:
        return -(weight * log(y))

    def loglik(self, totals: Stats) -> Array:
        """As in R, at the dispersion that the deviance gives."""
        from scipy.special import gammaln

        shape = totals["weight"] / (2 * totals["loss"])
        each = shape * np.log(shape) - gammaln(shape) - shape - 0.5
        return totals["weight"] * each + totals["constant"]
