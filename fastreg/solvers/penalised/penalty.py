"""The kind of a penalty, and how strong an alpha makes it."""

from dataclasses import dataclass

from ...columns import Array


@dataclass(frozen=True)
class Penalty:
    l1_ratio: float | None
    """None for ridge, whose alpha is against the sum of squares and not against half its mean."""
    standardize: bool
    positive: bool

    @property
    def is_smooth(self) -> bool:
        return not (self.l1_ratio or self.positive)

    def strengths(self, alphas: Array, weight: Array) -> tuple[Array, Array]:
        """l1 and l2, in l1 |b| + l2 b^2 / 2 beside half the deviance."""
        ratio = self.l1_ratio
        strength = alphas if ratio is None else alphas * weight
        return strength * (ratio or 0.0), strength * (1 - (ratio or 0.0))
