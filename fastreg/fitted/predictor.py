"""Applying estimates to blocks of rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from operator import iadd
from typing import Any

import numpy as np
import pyarrow as pa

from fastreg_kernels.layout import INFINITE, MISSING

from ..backends import Backend
from ..codes import is_spelled
from ..columns import Array, Block, Labels, Numbers, to_arrow
from ..design.computed import Computed, inputs_for
from ..design.contrasts import Contrasts, labels_of
from ..design.encoders import Encoder, KeyEncoder
from ..design.frame import ModelFrame
from ..design.index import Codes, Index
from ..design.plan import column_names
from ..design.selection import Selection
from ..design.terms import inputs_of
from ..design.uses import uses_of
from ..errors import DataError, SchemaError, listing
from ..formula.checking import kind_of
from ..formula.nodes import Node, name
from ..models.base import Parameters
from ..models.jacobian import Jacobian
from ..passes.reducers import InSlices, Reducer, S
from ..schema import Field, Schema, require
from ..solvers.absorbed.within import UNDETERMINED
from ..sources import Uses
from ..values import convert
from . import estimability
from .estimates import Estimates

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

    def hints(self, with_targets: bool, kept: Sequence[str], conditions: Sequence[Node]) -> Uses:
        names = self.columns(with_targets)
        keys = self.estimates.keys
        fields = {column: field.type for column, field in self.fields.items()}
        fields.update(zip(keys.column_names, keys.schema.types, strict=True) if keys else ())
        text = [column for column, kind in fields.items() if "string" in str(kind)]
        labels = [str(f.values.value) for f in self.index.factors if f.values.op == "name"]
        labels += [column for effect in self.estimates.effects for column in effect.columns]
        labels += [*self.selection.by, *(c for c in kept if c not in names)]
        values = self._numeric_columns().intersection(names)
        conditions = [*conditions, *(each.node for each in self.computed)]
        return uses_of(conditions, [*names, *kept], labels, values, text)

    def check(self, schema: Schema, with_targets: bool) -> None:
        numeric = self._numeric_columns()
        for each in self.computed:
            kind_of(each.node, schema)
        for column in self.columns(with_targets):
            found, known = require(schema, column), self.model.fields.get(column)
            if known is None or str(found.type) == "null":
                continue
            if found.width != known.width:
                shapes = [
                    f"{f.width} columns" if f.width else "one dimension" for f in (found, known)
                ]
                raise SchemaError(f"{column!r} has {shapes[0]}, but had {shapes[1]} in the fit.")
            is_odd = found.kind in ("category", "other") or (found.kind == "time") != (
                known.kind == "time"
            )
            is_days = known.kind == "time" and found.kind == "number"
            if found.kind == "other" or (column in numeric and is_odd and not is_days):
                held = f"{known.kind}s" if is_spelled(known) else known.type
                raise SchemaError(
                    f"Column {column!r} holds {found.type}, but held {held} in the fit."
                )
            if is_spelled(known) and not is_spelled(found):
                self._look_up_by_value(column, found.type)

    def _look_up_by_value(self, column: str, kind: pa.DataType) -> None:
        """Codes such as 01, which the fit also used as numbers, now come as numbers."""

        def as_values(labels: pa.Array) -> pa.Array:
            values = convert(labels, kind)
            if len(values.unique()) < len(labels):
                raise SchemaError(
                    f"The model's labels of {column!r} cannot be told apart as {kind}. "
                    "Give the data as the fit had it, with those labels."
                )
            return values

        index = self.index
        levels = [
            Encoder.of(as_values(known.values())) if factor.values == name(column) else known
            for factor, known in zip(index.factors, index.levels, strict=True)
        ]
        self.index = replace(index, levels=levels)
        if index.keys is not None and column in index.keys.names:
            keys = index.keys.values()
            labels = keys[column].combine_chunks().dictionary_encode(null_encoding="encode")
            values = as_values(labels.dictionary).take(labels.indices)
            self.index.keys = KeyEncoder.of(
                keys.set_column(keys.column_names.index(column), column, values)
            )

    def _numeric_columns(self) -> set[str]:
        contrasts = self.model.contrasts
        nodes = [n for term in contrasts.design.dense for n in term] if contrasts else []
        nodes += [f.values for f in self.index.factors if f.values.op != "name"]
        used = column_names(nodes) if contrasts else self.model.fields
        return {column for column in used if self.model.fields[column].kind != "category"}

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
            self._refuse(frame, keys < 0, [name(column) for column in self.selection.by], "groups")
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
            self._refuse(frame, unknown, [factor.values], "levels")
        effects = [self._effect_codes(frame, n) for n in range(len(self.estimates.effects))]
        return frame, Codes(keys, levels, effects)

    def _effect_codes(self, frame: ModelFrame, number: int) -> Array:
        effect, backend = self.estimates.effects[number], frame.backend
        for node in (nodes := [name(column) for column in effect.columns]):
            frame.labels(node)
        codes = effect.levels.encode(frame.keys(effect.levels.names), None, backend, False)
        if int(codes.min()) < 0:
            self._refuse(frame, codes < 0, nodes, "levels")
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
        parts = (
            self.on(frame.backend, f"{field} {n}", partial(getattr, effect, field)).take(
                levels, axis=0
            )
            for n, (effect, levels) in enumerate(
                zip(self.estimates.effects, codes.effects, strict=True)
            )
        )
        return reduce(iadd, parts).T

    def in_slices(self, reducer: Reducer[S]) -> Reducer[S]:
        """For columns that are spelled out, which a whole block has no room for."""
        width = self.estimates.spelled_out
        return InSlices(reducer, max(1, _VALUES_IN_A_SLICE // width)) if width else reducer

    def _refuse(self, frame: ModelFrame, unknown: Array, nodes: list[Node], noun: str) -> None:
        unknown = unknown & frame.usable()
        if not bool(unknown.any()):
            return
        if self.unseen == "raise":
            found = frame.backend.to_host(frame.xp.flatnonzero(unknown)[:100])
            values = zip(*(_labels_at(frame, node, found) for node in nodes), strict=True)
            raise DataError(
                f"Column {listing(node.label for node in nodes)} has {noun} that the model was not "
                f"fitted on: {listing(dict.fromkeys(map(', '.join, values)), 5)}, first at "
                f"{frame.block.place(int(found[0]))}. Pass unseen='nan' to predict NaN for them."
            )
        frame.flag(unknown, MISSING)

    def linear(self, frame: ModelFrame, codes: Codes) -> Array:
        with np.errstate(all="ignore"):
            eta = self.model.linear(frame, codes, self.parameters(frame.backend))
            self.excuse_undefined(frame)
            if codes.effects:
                eta += self.absorbed(frame, codes)
                if self.unseen and self.estimates.effects[0].null is not None:
                    self._check_connected(frame, codes)
            elif self.unseen and self.estimates.null is not None:
                self._check_determined(frame, codes)
        return eta

    def excuse_undefined(self, frame: ModelFrame) -> None:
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

    def _check_determined(self, frame: ModelFrame, codes: Codes) -> None:
        fit, xp, jacobian = self.estimates, frame.xp, self.jacobian(frame, codes)
        along, least = jacobian.times(
            self.on(frame.backend, "null", lambda: estimability.screen(fit))
        )
        suspects = xp.flatnonzero(estimability.is_undetermined(along, abs(least)) & frame.usable())
        if not len(suspects):
            return
        lengths = xp.sqrt(jacobian.at(suspects).squared_norms(self.inverse_cholesky(frame.backend)))
        slack = self._rounding(frame, jacobian.at(suspects))
        lost = xp.flatnonzero(estimability.is_undetermined(along[suspects], lengths + slack))
        if len(lost) and self.unseen == "raise":
            first = suspects[lost[:1]]
            names = self._needed(jacobian.at(first), float(lengths[lost[0]]))
            raise DataError(
                f"The model was not fitted on any row like {frame.block.place(int(first[0]))}: its "
                f"prediction needs {listing(names, 5)}, which the data did not determine. "
                "Pass unseen='nan' to predict NaN for such rows."
            )
        frame.status[suspects[lost]] = MISSING

    def _check_connected(self, frame: ModelFrame, codes: Codes) -> None:
        along, arrays = self.absorbed(frame, codes, "null"), self.estimates.arrays
        if "null" in arrays:
            along += self.jacobian(frame, codes).times(
                self.on(frame.backend, "null", lambda: arrays["null"][:, None])
            )[0]
        is_lost = (abs(along) > UNDETERMINED) & frame.usable()
        if self.unseen == "raise" and bool(is_lost.any()):
            place = frame.block.place(int(is_lost.argmax()))
            raise DataError(
                f"The model was not fitted on any row like {place}: no rows connect its levels, "
                "or it changes a term that they absorbed. "
                "Pass unseen='nan' to predict NaN for such rows."
            )
        frame.flag(is_lost, MISSING)

    def _rounding(self, frame: ModelFrame, jacobian: Jacobian) -> Array | float:
        """What float32 may put along the null space, in new rows for a model fitted in float64."""
        columns = (frame.evaluator.column(node) for node in inputs_of(frame.terms))
        if not any(isinstance(c, Numbers) and c.values.dtype == np.float32 for c in columns):
            return 0.0
        null = self.on(frame.backend, "null", lambda: estimability.screen(self.estimates))
        return 2.0**-24 * jacobian.magnitudes().times(abs(null[:, :1]))[0]

    def _needed(self, row: Jacobian, length: float) -> list[str]:
        """The dropped terms on which one row depends."""
        fit, key = self.estimates, 0 if row.keys is None else int(row.keys[0])
        null = fit.null and fit.null.of_key(key)
        assert null is not None
        row = replace(row, keys=None, origin=row.origin[key : key + 1])
        along = abs(row.backend.to_host(row.times(row.backend.to_device(null.vectors[None])))[:, 0])
        is_needed = estimability.is_undetermined(along, length) | (along == along.max())
        return [fit.model.names[term - fit.shown.start] for term in null.terms[is_needed]]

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
        self.excuse_undefined(frame)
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


def _labels_at(frame: ModelFrame, node: Node, positions: Array) -> list[str]:
    column, kind = frame.key(node)
    if isinstance(column, Labels):
        codes = (
            positions if column.codes is None else frame.backend.to_host(column.codes)[positions]
        )
        return labels_of(column.dictionary.take(to_arrow(codes)))
    assert isinstance(column, Numbers)
    return labels_of(to_arrow(frame.backend.to_host(column.values)[positions]).view(kind))
