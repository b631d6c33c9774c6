"""The pass behind each step of an iterative fit: one more set of weighted normal equations."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from ..backends import Backend, WeightedColumns
from ..backends.packing import packing
from ..columns import Array, Block
from ..design.frame import ModelFrame
from ..design.index import Codes
from ..fitted.predictor import Predictor
from ..statistics.cross_products import LOSS, CrossProducts


class Linearise(Protocol):
    def __call__(
        self, predictor: Predictor, rows: ModelFrame, codes: Codes
    ) -> tuple[WeightedColumns, Array | None]:
        """The terms and the working residual, with their weights; and each row's weighted loss."""


@dataclass(frozen=True)
class Step:
    """Rows on which the trial overflows are left out, which shows in their group's count."""

    predictor: Predictor
    linearise: Linearise
    exact: bool
    active: Array
    """By key, whether it is still being fitted."""

    @cached_property
    def _many_are_done(self) -> bool:
        return bool(4 * np.count_nonzero(self.active) < 3 * len(self.active))

    def start(self, backend: Backend) -> CrossProducts:
        fit, contrasts = self.predictor.estimates, self.predictor.form.contrasts
        shape = packing(len(contrasts.design.features) if contrasts else fit.coef.shape[2], 1)
        design = contrasts.design if contrasts else None
        sums = CrossProducts(
            shape, self.predictor.index, design, self.exact, backend.xp, probes=False
        )
        # The solve wants the sums about the fit's own origin, which for a curve is zero.
        if contrasts:
            terms, features = map(backend.to_device, contrasts.dense)
            sums.origin[:, features] = self.predictor.parameters(backend).origin[:, terms]
        sums.origin[:, 0] = 1.0
        return sums

    def update(self, state: CrossProducts, block: Block, backend: Backend) -> None:
        predictor = self.predictor
        rows, codes = predictor.rows(block, backend)
        if codes.keys is not None and self._many_are_done:
            chosen = (
                predictor.on(backend, "active", lambda: self.active).take(codes.keys)
                & rows.usable()
            )
            if not bool(chosen.any()):
                return
            rows, codes = predictor.only(rows, codes, chosen)
        with np.errstate(all="ignore"):
            sample, loss = self.linearise(predictor, rows, codes)
            state.add_products(sample, codes, backend)
            state.count_used(rows, sample, codes.keys)
            if loss is not None:
                state.count(LOSS, rows, rows.usable(), loss, codes.keys)
