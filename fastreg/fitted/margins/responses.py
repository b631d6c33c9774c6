"""How one outcome's mean depends on the linear predictors, to second order.

Eta goes by class and row. Only a multinomial model has more than one class, or outcome.
"""

from dataclasses import dataclass
from functools import cached_property

from ...backends import Backend
from ...columns import Array
from ...models.base import Model
from ...models.glm import Glm, applied
from ...models.multinomial import ClassLogits


@dataclass
class Response:
    """The mean is eta itself."""

    model: Model
    eta: Array
    outcome: int
    backend: Backend

    @cached_property
    def means(self) -> Array:
        """Of all the outcomes."""
        return self.model.mean(self.eta, self.backend)

    @cached_property
    def slopes(self) -> Array:
        """By class and row."""
        return self.backend.xp.ones(self.eta.shape)

    def bend(self, along: Array) -> Array | None:
        """The change in `slopes` as eta moves along this, unless there is none."""
        return None


class _Linked(Response):
    model: Glm

    @cached_property
    def slopes(self) -> Array:
        return applied(self.model.family.link.slope, self.backend, self.eta)

    @cached_property
    def _curvature(self) -> Array:
        return applied(self.model.family.link.curvature, self.backend, self.eta)

    def bend(self, along: Array) -> Array:
        return self._curvature * along


class _OfClass(Response):
    """The slope of p_c by eta_k is p_c ([c = k] - p_k), and the first class has no eta."""

    @cached_property
    def slopes(self) -> Array:
        is_own = self.backend.xp.arange(1, len(self.means))[:, None] == self.outcome
        return self.means[self.outcome] * (is_own - self.means[1:])

    def bend(self, along: Array) -> Array:
        mean = (self.means[1:] * along).sum(axis=0)
        own = (along[self.outcome - 1] if self.outcome else 0.0) - mean
        return self.slopes * own - self.means[self.outcome] * self.means[1:] * (along - mean)


def response_of(model: Model, eta: Array, outcome: int, backend: Backend) -> Response:
    if isinstance(model, ClassLogits):
        return _OfClass(model, eta, outcome, backend)
    return (_Linked if isinstance(model, Glm) else Response)(model, eta, outcome, backend)
