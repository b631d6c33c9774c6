"""The families that fastreg has."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from ..backends.program import (
    Expr,
    Operand,
    constant,
    equal,
    exp,
    gammaln,
    log,
    log1p,
    maximum,
    where,
)
from ..columns import Array
from ..errors import OptionError, check_choice
from .base import Stats
from .family import FAMILIES as FAMILIES
from .family import Family as Family
from .links import LINKS, Identity, Inverse, Link, Log, Probability, raised
from .special import log_rising

# With this theta, a negative binomial row is a Poisson row to the last bit.
_POISSON_THETA = 1e100


def family_named(
    name: str, link: str | None = None, power: float | None = None, theta: float | None = None
) -> Family:
    check_choice("family", name, FAMILIES)
    kind = FAMILIES[name]
    links = [known for known, found in LINKS.items() if isinstance(found, kind.links)]
    check_choice(f"The link of the {name} family", chosen := link or kind.default_link, links)
    given = {"power": power, "theta": theta}
    shapes = {option: _shape(kind, option, v) for option, v in given.items() if v is not None}
    return kind(LINKS[chosen], **shapes)


def _shape(kind: type[Family], option: str, value: Any) -> float:
    if option not in kind.options():
        owner = next(name for name, found in FAMILIES.items() if option in found.options())
        raise OptionError(f"{option}= goes with family={owner!r}, not {kind.name!r}.")
    if isinstance(value, bool) or not isinstance(value, Real):
        raise OptionError(f"{option} must be a number, not {value!r}.")
    return float(value)


def _entropy(x: Expr) -> Expr:
    return where(x > 0, -(x * log(x)), 0)


class _NoLikelihood(Family):
    def constant(self, y: Expr, weight: Operand) -> Operand:
        return 0.0

    def loglik(self, totals: Stats) -> Array:
        return np.full(np.shape(totals["loss"]), np.nan)


class Binomial(Family, name="binomial"):
    """A share y of `weight` trials, as in R."""

    default_link, links = "logit", (Probability, Log, Identity)
    limits, rule = (0, 1), "a binomial target is from 0 to 1"
    estimates_dispersion, is_binary, has_linear_loss, quantity = False, True, True, "risk"

    def variance(self, eta: Expr) -> Expr:
        return exp(self.link.log_mean(eta) + self.link.log_complement(eta))

    def score(self, y: Expr, eta: Expr) -> Expr:
        return y * self.link.relative_slope(eta) - (1 - y) * self.link.hazard(eta)

    def information(self, eta: Expr) -> Expr:
        return self.link.relative_slope(eta) * self.link.hazard(eta)

    def curvature(self, y: Expr, eta: Expr) -> Expr:
        if (bends := self.link.bends(eta)) is None:
            return self.information(eta)
        return maximum(y * bends[0] + (1 - y) * bends[1], 0)

    def loss(self, y: Expr, eta: Expr) -> Expr:
        return -(y * self.link.log_mean(eta) + (1 - y) * self.link.log_complement(eta))

    def least_loss(self, y: Expr) -> Expr:
        return _entropy(y) + _entropy(1 - y)

    def constant(self, y: Expr, weight: Operand) -> Operand:
        return gammaln(weight + 1) - gammaln(weight * y + 1) - gammaln(weight * (1 - y) + 1)

    def has_constants(self, y: Array) -> bool:
        return y.dtype.kind == "f" and bool(((y > 0) & (y < 1)).any())

    def start(self, y: Expr, centre: Expr) -> Expr:
        return self.link.guess(0.001 + 0.998 * centre if self.has_edge else (y + 0.5) / 2)

    def is_extreme(self, y: Expr) -> Expr:
        return super().is_extreme(y) if self.has_edge else equal(y, 0) + equal(y, 1)

    @property
    def is_canonical(self) -> bool:
        return self.link.name == "logit"

    @property
    def has_edge(self) -> bool:
        return not isinstance(self.link, Probability)

    @property
    def title(self) -> str:
        if self.has_edge or self.estimates_dispersion:
            return super().title
        return f"{self.link.name.replace('logit', 'logistic').capitalize()} regression"


class Quasibinomial(_NoLikelihood, Binomial, name="quasibinomial"):
    estimates_dispersion = True


class PowerVariance(Family):
    """The variance is the mean to a power."""

    links: ClassVar[tuple[type[Link], ...]] = (Log, Identity, Inverse)
    power: float

    def variance(self, eta: Expr) -> Expr:
        return self.link.mean_to(eta, self.power)

    def score(self, y: Expr, eta: Expr) -> Expr:
        if self.power == 0:
            return (y - self.link.mean(eta)) * self.link.slope(eta)
        observed, expected = self._parts(y, eta)
        return (observed - expected) * self.link.relative_slope(eta)

    def information(self, eta: Expr) -> Expr:
        if self.power == 0:
            return self.link.slope(eta) * self.link.slope(eta)
        slope = self.link.relative_slope(eta)
        return self.link.mean_to(eta, 2 - self.power) * slope * slope

    def curvature(self, y: Expr, eta: Expr) -> Expr:
        if not (isinstance(self.link, Log) and 1 < self.power <= 2):
            return self.information(eta)
        observed, expected = self._parts(y, eta)
        if self.power == 2:
            return observed
        return (self.power - 1) * observed + (2 - self.power) * expected

    def loss(self, y: Expr, eta: Expr) -> Expr:
        (observed, expected), mean = self._parts(y, eta), self.link.mean(eta)
        match self.power:
            case 0:
                return (y - mean) * (y - mean) * 0.5
            case 1:
                return mean - y * self.link.log_mean(eta)
            case 2:
                return observed - 1 - log(observed)
            case 3:
                loss = (y / mean - 1) * (y / mean - 1) / (2 * y)
            case power:
                loss = expected * (1 / (2 - power)) - observed * (1 / (1 - power))
        return loss if isinstance(self.link, Log) else where(eta > 0, loss, math.inf)

    def least_loss(self, y: Expr) -> Operand:
        if (power := self.power) in (0, 2, 3):
            return 0.0
        if power == 1:
            return y + _entropy(y)
        whole = raised(where(y > 0, y, 1), 2 - power)  # A power of 0 would take the slow way.
        return where(y > 0, whole * (1 / ((power - 1) * (2 - power))), 0)

    def start(self, y: Expr, centre: Expr) -> Expr:
        if self.power > 0:
            return super().start(y, centre)
        is_signed = self.power == 0 and self.link.has_units
        return self.link.guess(where(centre if is_signed else centre > 0, centre, 1))

    @property
    def is_canonical(self) -> bool:
        return (self.link.name, self.power) in (("identity", 0), ("log", 1), ("inverse", 2))

    def _parts(self, y: Expr, eta: Expr) -> tuple[Expr, Expr]:
        """y and the mean, each times the mean over the variance."""
        observed = y * self.link.mean_to(eta, 1 - self.power)
        if 1 < self.power < 2:  # A mean may underflow where y is 0.
            observed = where(y, observed, 0)
        return observed, self.link.mean_to(eta, 2 - self.power)


class Gaussian(PowerVariance, name="gaussian"):
    default_link, power = "identity", 0
    limits, rule = (-math.inf, math.inf), "a Gaussian target is finite"

    def constant(self, y: Expr, weight: Operand) -> Operand:
        return log(weight) * 0.5

    def loglik(self, totals: Stats) -> Array:
        return _normal_loglik(totals, totals["n"])


def _normal_loglik(totals: Stats, count: Array) -> Array:
    return totals["constant"] - count * (np.log(4 * np.pi * abs(totals["loss"]) / count) + 1) / 2


class Poisson(PowerVariance, name="poisson"):
    links, power, has_linear_loss = (Log, Identity), 1, True
    rule, estimates_dispersion, quantity = "a Poisson target cannot be negative", False, "rate"

    def constant(self, y: Expr, weight: Operand) -> Operand:
        return -(weight * gammaln(y + 1))


class Quasipoisson(_NoLikelihood, Poisson, name="quasipoisson"):
    estimates_dispersion = True


class Gamma(PowerVariance, name="gamma"):
    power, limits, rule = 2, (math.ulp(0), math.inf), "a gamma target is above 0"

    def constant(self, y: Expr, weight: Operand) -> Expr:
        return -(weight * log(y))

    def loglik(self, totals: Stats) -> Array:
        """As in R, at the dispersion that the deviance gives."""
        from scipy.special import gammaln

        shape = totals["weight"] / (2 * abs(totals["loss"]))
        each = shape * np.log(shape) - gammaln(shape) - shape
        # For a large shape those terms cancel, and Stirling's series has what is left.
        series = np.log(shape / (2 * np.pi)) / 2 - 1 / (12 * shape) + 1 / (360 * shape**3)
        return totals["weight"] * (np.where(shape > 1e3, series, each) - 0.5) + totals["constant"]


class InverseGaussian(PowerVariance, name="inverse_gaussian"):
    power, limits, rule = 3, Gamma.limits, "an inverse Gaussian target is above 0"

    def constant(self, y: Expr, weight: Operand) -> Expr:
        return -1.5 * weight * log(y)

    def loglik(self, totals: Stats) -> Array:
        return _normal_loglik(totals, totals["weight"])

    @property
    def title(self) -> str:
        return super().title.replace("gaussian", "Gaussian")


@dataclass(frozen=True)
class Tweedie(_NoLikelihood, PowerVariance, name="tweedie"):
    power: float = 1.5

    def __post_init__(self) -> None:
        if not math.isfinite(power := self.power) or 0 < power < 1:
            raise OptionError(
                f"No Tweedie distribution has a power of {power:g}. For amounts with exact zeros "
                "it is between 1 and 2."
            )
        like = Gaussian if power <= 0 else Poisson if power < 2 else Gamma
        rule = "cannot be negative" if power < 2 else "is above 0"
        vars(self).update(
            limits=like.limits,
            rule=f"with a power of {power:g}, a Tweedie target {rule}",
            has_linear_loss=power not in (0, 2, 3),
        )

    @property
    def title(self) -> str:
        return f"{super().title}, power {self.power:g}"


@dataclass(frozen=True)
class NegativeBinomial(Family, name="negative_binomial"):
    """The variance is mean + mean² / theta. With no theta yet, it is Poisson's."""

    theta: Operand | None = None
    links, has_linear_loss = (Log, Identity), True
    rule, estimates_dispersion, quantity = "a count cannot be negative", False, "rate"

    def __post_init__(self) -> None:
        if isinstance(self.theta, float) and not self.theta > 0:
            raise OptionError(f"theta must be above 0, not {self.theta:g}.")

    @property
    def lacks_theta(self) -> bool:
        return self.theta is None

    def has_constants(self, y: Array) -> bool:
        return not self.lacks_theta

    @property
    def _theta(self) -> Operand:
        if isinstance(self.theta, Expr):
            return where(self.theta < _POISSON_THETA, self.theta, _POISSON_THETA)
        return min(self.theta or math.inf, _POISSON_THETA)

    def _inflation(self, mean: Expr) -> Expr:
        return 1 + mean * (1 / self._theta)

    def _spread(self, y: Expr, mean: Expr) -> Expr:
        return (y + self._theta) * log1p(mean * (1 / self._theta))

    def variance(self, eta: Expr) -> Expr:
        return self.link.mean(eta) * self._inflation(self.link.mean(eta))

    def score(self, y: Expr, eta: Expr) -> Expr:
        mean = self.link.mean(eta)
        return (y - mean) / self._inflation(mean) * self.link.relative_slope(eta)

    def information(self, eta: Expr) -> Expr:
        mean, slope = self.link.mean(eta), self.link.relative_slope(eta)
        return mean / self._inflation(mean) * slope * slope

    def curvature(self, y: Expr, eta: Expr) -> Expr:
        if not isinstance(self.link, Log):
            return self.information(eta)
        return self.information(eta) * (self._inflation(y) / self._inflation(self.link.mean(eta)))

    def loss(self, y: Expr, eta: Expr) -> Expr:
        return self._spread(y, self.link.mean(eta)) - y * self.link.log_mean(eta)

    def least_loss(self, y: Expr) -> Expr:
        return self._spread(y, y) + _entropy(y)

    def constant(self, y: Expr, weight: Operand) -> Expr:
        return weight * (log_rising(constant(self._theta), y) - gammaln(y + 1))
