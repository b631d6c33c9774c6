"""A GLM's null model, as in R: the offset, and the intercept if there is one."""

import numpy as np

from ...backends.program import Expr, Operand, constant
from ...columns import Array
from ...models.base import Stats
from ...models.families import Family, Gamma, PowerVariance
from ...models.glm import Glm
from ...models.links import Log
from .measuring import Measure, Row
from .start import Targets

_MOST_PASSES, _LONGEST_STEP, _LAST_STEP = 40, 3.0, 1e-5
# A gamma target that varies less would leave few digits in a difference of logarithms.
_LEAST_SPREAD = 1e-4


class NullFit:
    """Newton's method for the intercept alone. With no offset it mostly needs no rows."""

    def __init__(self, model: Glm, targets: Targets) -> None:
        self._model, family, centres = model, model.family, targets.centres
        self._targets = targets
        self._has_intercept, self._units = model.is_centred, targets.units(model)
        least, at_zero, levels = model.on_host(_of_means, centres)
        self.levels = levels - targets.offsets if self._has_intercept else np.zeros(len(centres))
        """The intercepts to try next."""
        self.is_active = targets.counts > 0
        if family.has_linear_loss and model.offset is None:
            self.is_active &= False
        elif self._has_intercept:
            self.is_active &= (centres > family.limits[0]) & (centres < family.limits[1])
        with np.errstate(all="ignore"):
            known = targets.weights * (least if self._has_intercept else at_zero)
        self._losses = np.where(self.is_active, np.inf, np.where(targets.counts > 0, known, np.nan))
        self._steps, self._passes = np.zeros(len(centres)), 0

    @staticmethod
    def outputs(family: Family, row: Row) -> list[Operand]:
        y, eta = row.y, row.value + row.offset
        curvature = family.information(eta) if _scales(family) else family.curvature(y, eta)
        return [
            row.weight * part for part in (family.loss(y, eta), family.score(y, eta), curvature)
        ]

    def update(self, sums: Array) -> None:
        """With the sums of `outputs` at `levels`."""
        (loss, score, curvature), self._passes = sums, self._passes + 1
        with np.errstate(all="ignore"):
            step = score / curvature * self._has_intercept
            fall, last = score * step / 2, _LAST_STEP * self._units
            if _scales(self._model.family):
                fall = curvature * self._model.on_host(_fall, 1 + step)[0]
                step, last = np.log1p(step), np.array(_LONGEST_STEP)
            else:
                step = np.clip(step, -_LONGEST_STEP * self._units, _LONGEST_STEP * self._units)
            is_better = self.is_active & np.isfinite(loss + step) & (loss <= self._losses)
            is_done = self.is_active & (abs(step) <= last)
            self._losses = np.where(is_done, loss - fall, np.where(is_better, loss, self._losses))
            self._steps = np.where(is_better, step, self._steps / 2)
            self.levels = self.levels + np.where(is_better, 1, -1) * self._steps
        is_lost = self.is_active & ~is_done & ((self._steps == 0) | (self._passes >= _MOST_PASSES))
        self._losses[is_lost] = np.nan
        self.is_active &= ~(is_done | is_lost)

    def deviance(self, measure: Measure, totals: Stats) -> Array:
        """By key, as a column, after any passes that it still needs."""
        model, (_, weights, centres, _, _) = self._model, self._targets
        if isinstance(model.family, Gamma) and self._has_intercept and model.offset is None:
            found = weights * np.log(centres) + totals["constant"][:, 0]  # That sums -log y.
            is_known = self.is_active & (found > _LEAST_SPREAD * weights)
            self._losses[is_known], self.is_active[is_known] = found[is_known], False
        while self.is_active.any():
            self.update(measure(self.outputs, self.levels))
        losses = np.where(np.isfinite(self._losses), self._losses, np.nan)
        return np.maximum(2 * (losses[:, None] - totals["least_loss"]), 0)


def _scales(family: Family) -> bool:
    """Whether the intercept scales every row's loss alike, so that one step is exact."""
    return isinstance(family, PowerVariance) and isinstance(family.link, Log)


def _of_means(family: Family, y: Expr) -> list[Operand]:
    return [family.least_loss(y), family.loss(y, constant(0)), family.link.guess(y)]


def _fall(family: Family, ratio: Expr) -> list[Operand]:
    return [family.loss(ratio, constant(0)) - family.least_loss(ratio)]
