"""Links from a linear predictor to its mean, as expressions. A subclass is known by its name."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from ..backends.program import (
    ONE,
    Expr,
    apply,
    constant,
    erfcx,
    exp,
    expm1,
    log,
    log1p,
    minimum,
    sqrt,
    where,
)

LINKS: dict[str, "Link"] = {}


def raised(x: Expr, power: float) -> Expr:
    if power < 0:
        return 1 / raised(x, -power)
    return ONE if power == 0 else sqrt(x) if power == 0.5 else apply("power", x, power)


@dataclass(frozen=True)
class Link(ABC):
    def __init_subclass__(cls, name: str | None = None) -> None:
        if name:
            cls.name = name
            LINKS[name] = cls()

    name = ""
    has_units = False
    """Whether eta changes with the target's unit by a factor, so that 1 is no natural step."""
    even = 0.0
    """The eta at which the mean is a half."""

    @abstractmethod
    def mean(self, eta: Expr) -> Expr: ...

    @abstractmethod
    def relative_slope(self, eta: Expr) -> Expr:
        """Of the mean: the slope of its logarithm."""

    @abstractmethod
    def curvature(self, eta: Expr) -> Expr:
        """Of the mean."""

    @abstractmethod
    def guess(self, mean: Expr) -> Expr:
        """The linear predictor that gives this mean, or roughly that."""

    def log_mean(self, eta: Expr) -> Expr:
        return log(self.mean(eta))

    def slope(self, eta: Expr) -> Expr:
        return self.mean(eta) * self.relative_slope(eta)

    def mean_to(self, eta: Expr, power: float) -> Expr:
        return raised(self.mean(eta), power)

    def bound(self, eta: Expr, reach: Expr) -> Expr:
        """The highest mean within `reach` of eta; or the lowest, if `reach` is negative."""
        return self.mean(eta + reach)

    def log_complement(self, eta: Expr) -> Expr:
        """This and the next two are for means that are probabilities."""
        return log1p(-self.mean(eta))

    def hazard(self, eta: Expr) -> Expr:
        """Minus the slope of `log_complement`."""
        return self.slope(eta) / (1 - self.mean(eta))

    def bends(self, eta: Expr) -> tuple[Expr, Expr] | None:
        """Minus the curvatures of `log_mean` and `log_complement`, if positive and unequal."""
        return None


class Identity(Link, name="identity"):
    has_units, even = True, 0.5

    def mean(self, eta: Expr) -> Expr:
        return eta

    def relative_slope(self, eta: Expr) -> Expr:
        return 1 / eta

    def guess(self, mean: Expr) -> Expr:
        return mean

    def slope(self, eta: Expr) -> Expr:
        return ONE

    def curvature(self, eta: Expr) -> Expr:
        return constant(0)


class Inverse(Link, name="inverse"):
    has_units = True

    def mean(self, eta: Expr) -> Expr:
        return 1 / eta

    def relative_slope(self, eta: Expr) -> Expr:
        return -(1 / eta)

    def curvature(self, eta: Expr) -> Expr:
        return 2 / (eta * eta * eta)

    def guess(self, mean: Expr) -> Expr:
        return 1 / mean

    def mean_to(self, eta: Expr, power: float) -> Expr:
        return raised(eta, -power)

    def bound(self, eta: Expr, reach: Expr) -> Expr:
        return where((eta - reach) / eta <= 0, reach * math.inf, 1 / (eta - reach))


class Log(Link, name="log"):
    even = math.log(0.5)

    def mean(self, eta: Expr) -> Expr:
        return exp(eta)

    def relative_slope(self, eta: Expr) -> Expr:
        return ONE

    def curvature(self, eta: Expr) -> Expr:
        return exp(eta)

    def guess(self, mean: Expr) -> Expr:
        return log(mean)

    def log_mean(self, eta: Expr) -> Expr:
        return eta

    def mean_to(self, eta: Expr, power: float) -> Expr:
        """Opposite powers share their exponential."""
        return ONE if power == 0 else raised(exp(abs(power) * eta), math.copysign(1, power))

    def log_complement(self, eta: Expr) -> Expr:
        return log(-expm1(eta))

    def hazard(self, eta: Expr) -> Expr:
        return -(exp(eta) / expm1(eta))


class Probability(Link):
    """A mean rounds to 1 long before its complement is 0, so that is never found by subtracting."""

    def log_complement(self, eta: Expr) -> Expr:
        """This and `hazard` suppose a symmetric link."""
        return self.log_mean(-eta)

    def hazard(self, eta: Expr) -> Expr:
        return self.relative_slope(-eta)

    def guess(self, mean: Expr) -> Expr:
        return log(mean / (1 - mean))


def _size(eta: Expr) -> Expr:
    """The same expression for eta and -eta, so that both tails share their functions."""
    return abs(eta.args[0] if eta.op == "negative" else eta)


class Logit(Probability, name="logit"):
    def mean(self, eta: Expr) -> Expr:
        tail = exp(-_size(eta))
        return where(eta > 0, 1, tail) * (1 / (1 + tail))

    def relative_slope(self, eta: Expr) -> Expr:
        return self.mean(eta.args[0] if eta.op == "negative" else -eta)

    def log_mean(self, eta: Expr) -> Expr:
        return minimum(eta, 0) - log1p(exp(-_size(eta)))

    def curvature(self, eta: Expr) -> Expr:
        return self.slope(eta) * (self.relative_slope(eta) - self.mean(eta))


class Probit(Probability, name="probit"):
    def mean(self, eta: Expr) -> Expr:
        scaled, bell = self._tail(eta)
        return where(eta > 0, 1 - scaled * bell, scaled * bell)

    def relative_slope(self, eta: Expr) -> Expr:
        scaled, bell = self._tail(eta)
        return where(eta > 0, bell / (1 - scaled * bell), 1 / scaled) * (1 / math.sqrt(2 * math.pi))

    def log_mean(self, eta: Expr) -> Expr:
        scaled, bell = self._tail(eta)
        return where(eta > 0, log1p(-(scaled * bell)), log(scaled) - eta * eta / 2)

    def guess(self, mean: Expr) -> Expr:
        return super().guess(mean) / 1.6

    def curvature(self, eta: Expr) -> Expr:
        return -eta * self.slope(eta)

    def bends(self, eta: Expr) -> tuple[Expr, Expr]:
        slope, hazard = self.relative_slope(eta), self.hazard(eta)
        return slope * (slope + eta), hazard * (hazard - eta)

    def _tail(self, eta: Expr) -> tuple[Expr, Expr]:
        """The smaller tail is their product, and the first never underflows."""
        size = _size(eta)
        return erfcx(size * 0.5**0.5) / 2, exp(-(size * size / 2))


class Cloglog(Probability, name="cloglog"):
    even = math.log(math.log(2))

    def mean(self, eta: Expr) -> Expr:
        return -expm1(-self.hazard(eta))

    def relative_slope(self, eta: Expr) -> Expr:
        hazard = self.hazard(eta)
        return where(eta < -40, 1, hazard * exp(-hazard) / self.mean(eta))

    def log_mean(self, eta: Expr) -> Expr:
        is_high, rest = eta > 0, exp(-self.hazard(eta))
        return where(eta < -40, eta, where(is_high, log1p(-rest), log(self.mean(eta))))

    def log_complement(self, eta: Expr) -> Expr:
        return -self.hazard(eta)

    def hazard(self, eta: Expr) -> Expr:
        """It stops short of infinity, which an event would multiply by 0."""
        return exp(minimum(eta, 600))

    def guess(self, mean: Expr) -> Expr:
        return log(-log1p(-mean))

    def curvature(self, eta: Expr) -> Expr:
        return self.slope(eta) * (1 - self.hazard(eta))

    def bends(self, eta: Expr) -> tuple[Expr, Expr]:
        slope, hazard = self.relative_slope(eta), self.hazard(eta)
        return slope * (slope + hazard - 1), hazard
