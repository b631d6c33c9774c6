"""Links from a linear predictor to its mean, as expressions. A subclass is known by its name."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from ..backends.program import ONE, Expr, erfcx, exp, log, log1p, minimum, where

LINKS: dict[str, "Link"] = {}


@dataclass(frozen=True)
class Link(ABC):
    def __init_subclass__(cls, name: str | None = None) -> None:
        if name:
            cls.name = name
            LINKS[name] = cls()

    name = ""

    @abstractmethod
    def mean(self, eta: Expr) -> Expr: ...

    @abstractmethod
    def relative_slope(self, eta: Expr) -> Expr:
        """Of the mean: the slope of its logarithm."""

    @abstractmethod
    def guess(self, mean: Expr) -> Expr:
        """The linear predictor that gives this mean, or roughly that."""

    def log_mean(self, eta: Expr) -> Expr:
        return log(self.mean(eta))


class Log(Link, name="log"):
    def mean(self, eta: Expr) -> Expr:
        return exp(eta)

    def relative_slope(self, eta: Expr) -> Expr:
        return ONE

    def guess(self, mean: Expr) -> Expr:
        return log(mean)

    def log_mean(self, eta: Expr) -> Expr:
        return eta


class Probability(Link):
    """A mean rounds to 1 long before its complement is 0, so that is never found by subtracting."""

    def log_complement(self, eta: Expr) -> Expr:
        """This and `hazard` suppose a symmetric link."""
        return self.log_mean(-eta)

    def hazard(self, eta: Expr) -> Expr:
        """Minus the slope of `log_complement`."""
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

    def _tail(self, eta: Expr) -> tuple[Expr, Expr]:
        """The smaller tail is their product, and the first never underflows."""
        size = _size(eta)
        return erfcx(size * 0.5**0.5) / 2, exp(-(size * size / 2))
