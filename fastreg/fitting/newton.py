"""The pass behind each step of an iterative fit: one more set of weighted normal equations."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from ..backends import Backend, Sample
from ..columns import Array, Block
from ..design.rows import Rows
from ..engine.index import Codes
from ..engine.packing import packing
from ..engine.sums import LOSS, Sums
from ..models.predictor import Predictor


class Linearise(Protocol):
    def __call__(
        self, predictor: Predictor, rows: Rows, codes: Codes
    ) -> tuple[Sample, Array | None]:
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

    def start(self, backend: Backend) -> Sums:
        fit, coding = self.predictor.estimates, self.predictor.form.coding
        shape = packing(len(coding.design.features) if coding else fit.coef.shape[2], 1)
        design = coding.design if coding else None
        sums = Sums(shape, self.predictor.index, design, self.exact, backend.xp, probes=False)
        # The solve wants the sums about the fit's own origin, which for a curve is zero.
        if coding:
            terms, features = map(backend.to_device, coding.dense)
            sums.origin[:, features] = self.predictor.parameters(backend).origin[:, terms]
        sums.origin[:, 0] = 1.0
        return sums

    def update(self, state: Sums, block: Block, backend: Backend) -> None:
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
