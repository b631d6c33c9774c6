"""The families of generalised linear models, with canonical links, over either array module."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..backends import Backend
from ..columns import Array
from ..design.contrasts import labels_of
from ..design.encoders import Encoder
from ..design.frame import ModelFrame
from ..errors import DataError
from ..formula.nodes import Node

Constants = tuple[Array, Array]


class Working(NamedTuple):
    residual: Array
    """The target less its mean."""
    variance: Array
    loss: Array
    """Minus the log-likelihood, but for a part that depends only on the target."""


def _checked(rows: ModelFrame, target: Node, highest: float, wanted: str) -> Array:
    rows.screen(rows.numbers([(target,)]), values := rows.evaluator.array(target))
    if float(values.min()) >= 0 and float(values.max()) <= highest:
        return values
    if bool((bad := ((values < 0) | (values > highest)) & rows.usable()).any()):
        row = int(bad.argmax())
        place = rows.block.place(row)
        raise DataError(f"{target.label!r} is {float(values[row]):g} at {place}, but {wanted}.")
    return values


@dataclass(frozen=True, eq=False)
class Binomial:
    levels: pa.Array | None = None
    """For a target of labels: the other level, and then the event."""
    name = "binomial"

    def observed(self, rows: ModelFrame, target: Node) -> Array:
        if self.levels is None:
            return _checked(rows, target, 1, "a binomial target is from 0 to 1")
        column, kind = rows.labels(target)
        codes = Encoder.of(self.levels).encode(column, kind, None, rows.backend, False)
        if bool((bad := (codes < 0) & rows.usable()).any()):
            known, place = (
                " or ".join(map(repr, labels_of(self.levels))),
                rows.block.place(int(bad.argmax())),
            )
            raise DataError(f"{target.label!r} is not {known} at {place}.")
        return codes.astype(np.float64)

    def mean(self, eta: Array, xp: Any) -> Array:
        tail = xp.exp(-abs(eta))
        return xp.where(eta > 0, 1.0, tail) / (1 + tail)

    def variance(self, eta: Array, xp: Any) -> Array:
        tail = xp.exp(-abs(eta))
        return tail / (1 + tail) ** 2

    def first_guess(self, y: Array, centre: Array, xp: Any) -> Array:
        return xp.log((y + 0.5) / (1.5 - y))

    def is_extreme(self, y: Array) -> Array:
        return (y == 0) | (y == 1)

    def working(self, y: Array, eta: Array, xp: Any) -> Working:
        # The mean rounds to 1 near eta = 37, so everything comes from the smaller tail.
        tail = xp.copysign(eta, -1.0)
        xp.exp(tail, out=tail)
        variance = xp.reciprocal(tail + 1.0)
        loss, residual = xp.log1p(tail), y - (~xp.signbit(eta))
        loss -= residual * eta
        tail *= variance
        variance *= tail
        residual += xp.copysign(tail, eta, out=tail)
        return Working(residual, variance, loss)

    def saturated(self, y: Array, weights: Array | None, backend: Backend) -> Constants | None:
        """The least possible loss, and the part of the log-likelihood left out of it.

        None if both are zero. A share y of w trials is binomial, as in R.
        """
        if not bool((y * (1 - y)).any()):
            return None
        from scipy.special import entr, gammaln

        y, w = backend.to_host(y), 1.0 if weights is None else backend.to_host(weights)
        ways = gammaln(w + 1) - gammaln(w * y + 1) - gammaln(w * (1 - y) + 1)
        return backend.to_device(w * (entr(y) + entr(1 - y))), backend.to_device(ways)


@dataclass(frozen=True)
class Poisson:
    name = "poisson"

    def observed(self, rows: ModelFrame, target: Node) -> Array:
        return _checked(rows, target, np.inf, "a Poisson target cannot be negative")

    def mean(self, eta: Array, xp: Any) -> Array:
        return xp.exp(eta)

    def variance(self, eta: Array, xp: Any) -> Array:
        return xp.exp(eta)

    def first_guess(self, y: Array, centre: Array, xp: Any) -> Array:
        return xp.log(y + 0.1 * xp.where(centre > 0, centre, 1.0))

    def is_extreme(self, y: Array) -> Array:
        return y == 0

    def working(self, y: Array, eta: Array, xp: Any) -> Working:
        mean = xp.exp(eta)
        return Working(y - mean, mean, mean - y * eta)

    def saturated(self, y: Array, weights: Array | None, backend: Backend) -> Constants | None:
        from scipy.special import entr, gammaln

        counts = y.astype(np.int64)
        # Counts repeat, and looking them up is many times faster than the functions.
        repeats = bool((counts == y).all()) and (most := int(counts.max())) < len(y) // 4
        values = np.arange(most + 1.0) if repeats else backend.to_host(y)
        parts = map(backend.to_device, (values + entr(values), -gammaln(values + 1)))
        least, left_out = (part.take(counts) if repeats else part for part in parts)
        return (least, left_out) if weights is None else (weights * least, weights * left_out)


Family = Binomial | Poisson
FAMILIES: dict[str, type[Family]] = {"binomial": Binomial, "poisson": Poisson}
