"""Applying estimates to blocks of rows."""

from dataclasses import replace
from functools import cached_property, partial, reduce
from operator import iadd
from typing import Any

import numpy as np

from fastreg_kernels.layout import INFINITE, MISSING

from ..backends import Backend
from ..columns import Array, Block, Numbers
from ..design.computed import Computed, inputs_for
from ..design.contrasts import Contrasts
from ..design.frame import ModelFrame
from ..design.index import Codes, Index
from ..design.plan import column_names
from ..design.selection import Selection
from ..design.terms import inputs_of
from ..formula.nodes import name
from ..models.base import Parameters
from ..models.jacobian import Jacobian
from ..passes.reducers import InSlices, Reducer, S
from ..schema import Field
from .estimates import Estimates
from .refusing import refuse_unconnected, refuse_undetermined, refuse_unseen

_VALUES_IN_A_SLICE = 1 << 22


class Predictor:
    """`unseen` says what to do with a row that the fit does not determine: "raise" or "nan".

    It is None for the rows that were fitted, which need no such check.
    """

    def __init__(
        self, estimates: Estimates, selection: Selection, unseen: str | None = None
    ) -> None:
        self.estimates, self.model, self.unseen = estimates, estimates.model, unseen
        computed = estimates.selection.computed
        self.selection = replace(selection, computed=computed) if computed else selection
        self.index = Index.settled(self.model.contrasts, estimates.keys if selection.by else None)
        self._on_backend: dict[str, Array] = {}
        self.is_demeaned = any(effect.projection is not None for effect in estimates.effects)
        """Whether its Jacobian is what the effects leave of the terms: dense, and about zero."""
        self._is_void = estimates.is_void if estimates.is_void.any() else None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_on_backend": {}}

    def columns(self, with_targets: bool) -> list[str]:
        targets = column_names(self.model.targets) if with_targets else []
        named = [*self.model.inputs, *targets, *self.selection.columns]
        return inputs_for(named, self.selection.computed)

    @property
    def computed(self) -> list[Computed]:
        """The expressions for its groups and absorbed effects."""
        named = {*self.selection.by, *self.model.inputs}
        return [each for each in self.selection.computed if each.name in named]

    @property
    def fields(self) -> dict[str, Field]:
        """As the fit had them."""
        return dict(pair for each in self.computed for pair in each.inputs) | self.model.fields

    def on(self, backend: Backend, label: str, make: Any) -> Array:
        """A constant array, moved to the backend once."""
        if label not in self._on_backend:
            array = backend.xp.ascontiguousarray(backend.to_device(make()))
            backend.finish()
            self._on_backend[label] = array
        return self._on_backend[label]

    def parameters(self, backend: Backend) -> Parameters:
        fit, terms = self.estimates, self.estimates.coef.shape[2]
        return Parameters(
            self.on(
                backend,
                "coef",
                lambda: np.concatenate([fit.level[..., None], fit.coef[..., 1:]], axis=2),
            ),
            self.on(backend, "origin", lambda: fit.origin[:, :terms]),
        )

    def inverse_cholesky(self, backend: Backend) -> Array:
        return self.on(backend, "inverse Cholesky", lambda: self.estimates.inverse_cholesky)

    def frame(self, block: Block, backend: Backend) -> tuple[ModelFrame, Codes]:
        """Rows that no estimate covers are flagged as missing, and given harmless codes."""
        frame, xp = ModelFrame(block, self.selection, backend), backend.xp
        keys, levels, _ = self.index.encode(frame, backend)
        if keys is not None:
            refuse_unseen(
                self, frame, keys < 0, [name(column) for column in self.selection.by], "groups"
            )
            keys = xp.maximum(keys, 0)
        if self._is_void is not None:
            is_void = self.on(backend, "void", lambda: self._is_void)
            frame.flag(is_void.repeat(frame.count) if keys is None else is_void[keys], MISSING)
        for number, (factor, codes) in enumerate(zip(self.index.factors, levels, strict=True)):
            if codes.dtype == np.int8 and not self.estimates.seen:  # A boolean, with both levels.
                continue
            unknown, levels[number] = codes < 0, xp.maximum(codes, 0)
            if self.estimates.seen:
                seen = self.on(backend, f"seen {number}", lambda n=number: self.estimates.seen[n])
                unknown |= ~(
                    seen[0].take(levels[number]) if keys is None else seen[keys, levels[number]]
                )
            refuse_unseen(self, frame, unknown, [factor.values], "levels")
        # The effects of a group with no rows have no levels to look up.
        absorbed = enumerate(self.estimates.effects)
        effects = [self._effect_codes(frame, n) for n, effect in absorbed if len(effect.counts)]
        return frame, Codes(keys, levels, effects)

    def _effect_codes(self, frame: ModelFrame, number: int) -> Array:
        effect, backend = self.estimates.effects[number], frame.backend
        for node in (nodes := [name(column) for column in effect.columns]):
            frame.labels(node)
        codes = effect.levels.encode(frame.keys(effect.levels.names), None, backend, False)
        if int(codes.min()) < 0:
            refuse_unseen(self, frame, codes < 0, nodes, "levels")
            codes = backend.xp.maximum(codes, 0)
        if self._has_dropped_levels[number]:
            frame.flag(
                self.on(backend, f"dropped {number}", lambda: effect.counts == 0).take(codes),
                MISSING,
            )
        return codes

    @cached_property
    def _has_dropped_levels(self) -> list[bool]:
        return [not effect.counts.all() for effect in self.estimates.effects]

    def absorbed(self, frame: ModelFrame, codes: Codes, field: str = "values") -> Array:
        """By column and row, the total of a field of the effects over the row's levels."""
        tables = (
            self.on(frame.backend, f"{field} {number}", partial(getattr, effect, field))
            for number, effect in enumerate(self.estimates.effects)
        )
        pairs = zip(tables, codes.effects, strict=True)
        return reduce(iadd, (table.take(levels, axis=0) for table, levels in pairs)).T

    def in_slices(self, reducer: Reducer[S]) -> Reducer[S]:
        """For columns that are spelled out, which a whole block has no room for."""
        width = self.estimates.spelled_out
        return InSlices(reducer, max(1, _VALUES_IN_A_SLICE // width)) if width else reducer

    def linear(self, frame: ModelFrame, codes: Codes) -> Array:
        with np.errstate(all="ignore"):
            eta = self.model.linear(frame, codes, self.parameters(frame.backend))
            self._excuse_undefined(frame)
            if codes.effects:
                eta += self.absorbed(frame, codes)
                if self.unseen and self.estimates.effects[0].null is not None:
                    refuse_unconnected(self, frame, codes)
            elif self.unseen and self.estimates.null is not None:
                refuse_undetermined(self, frame, codes)
        return eta

    def _excuse_undefined(self, frame: ModelFrame) -> None:
        """In new rows a transform with no value, such as log(0), is a gap. Bad input is not."""
        if not self.unseen or self.selection.testing or int(frame.status.max()) < INFINITE:
            return
        undefined = frame.status == INFINITE
        for node in inputs_of(frame.terms):
            if isinstance(frame.evaluator.column(node), Numbers):
                undefined &= ~frame.xp.isinf(frame.evaluator.array(node))
        for weights in (frame.precision, frame.counts):
            undefined &= weights is None or ~(weights < 0)
        frame.status[undefined] = MISSING

    def jacobian(self, frame: ModelFrame, codes: Codes) -> Jacobian:
        jacobian = self.model.jacobian(frame, codes, self.parameters(frame.backend))
        if not self.is_demeaned:
            return jacobian
        with np.errstate(all="ignore"):
            columns = jacobian.dense()
            columns -= self.absorbed(frame, codes, "projection")
        return Jacobian(
            frame.backend, frame.count, codes.keys, list(map(Numbers, columns)), 0 * jacobian.origin
        )

    @property
    def contrasts(self) -> Contrasts | None:
        """Of the columns of its Jacobian."""
        return None if self.is_demeaned else self.model.contrasts

    @property
    def origin(self) -> Array:
        """Of the columns of its Jacobian, and then of the targets."""
        return self.estimates.origin * (not self.is_demeaned)

    def by_row(self, label: str, make: Any, frame: ModelFrame, codes: Codes) -> Array:
        """Constants by key and target, arranged to go with values by target and row."""
        values = self.on(frame.backend, label, make)
        return values[0][:, None] if codes.keys is None else values[codes.keys].T

    def observed(self, frame: ModelFrame) -> Array:
        """By target and row. Flags the rows in which a target is bad."""
        values = self.model.observed(frame)
        self._excuse_undefined(frame)
        return values

    def mean(
        self, eta: Array, frame: ModelFrame, codes: Codes, reach: Array | None = None
    ) -> Array:
        """It may overwrite `eta`. With a `reach` in eta, the lower and upper bounds follow."""
        mean = self.model.mean(eta, frame.backend)
        if reach is not None:
            ends = (self.model.bound(eta, way, frame.backend) for way in (-reach, reach))
            mean = frame.xp.concatenate([mean, *ends])
        mean += self._target_origin(frame, codes)
        return mean

    def about_origin(self, y: Array, frame: ModelFrame, codes: Codes) -> Array:
        return y - self._target_origin(frame, codes)

    def residuals(self, y: Array, eta: Array, frame: ModelFrame, codes: Codes) -> Array:
        with np.errstate(all="ignore"):
            return self.about_origin(y, frame, codes) - self.model.mean(eta, frame.backend)

    def _target_origin(self, frame: ModelFrame, codes: Codes) -> Array:
        fit = self.estimates
        return self.by_row("target origin", lambda: fit.origin[:, fit.terms :], frame, codes)


def for_new_rows(estimates: Estimates, unseen: str, by_key: bool) -> Predictor:
    """A predictor that takes every row, whatever the fit left out."""
    selection = Selection(by=estimates.selection.by if by_key else ())
    return Predictor(estimates.for_rows, selection, unseen)


def for_test_rows(estimates: Estimates) -> Predictor:
    selection = replace(estimates.selection.for_test(), weights=scored_weights(estimates))
    return Predictor(estimates.for_rows, selection, "nan")


def scored_weights(estimates: Estimates) -> str | None:
    """A GLM's weights are exposures or trials, which belong to its likelihood."""
    return None if estimates.model.is_least_squares else estimates.selection.weights
