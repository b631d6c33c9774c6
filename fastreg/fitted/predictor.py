"""Applying estimates to blocks of rows."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from fastreg_kernels.layout import INFINITE, MISSING

from ..backends import Backend
from ..codes import is_spelled
from ..columns import Array, Block, Labels, Numbers, to_arrow
from ..design.contrasts import labels_of
from ..design.encoders import Encoder, KeyEncoder
from ..design.frame import ModelFrame, Selection, inputs_of
from ..design.index import Codes, Index
from ..design.plan import column_names
from ..design.uses import uses_of
from ..errors import DataError, SchemaError, listing
from ..formula.nodes import Node, name
from ..models.forms import Jacobian, Parameters
from ..schema import Schema, require
from ..sources import Uses
from ..values import convert
from . import estimability
from .estimates import Estimates

_VALUES_AT_ONCE = 1 << 22


class Predictor:
    """`unseen` says what to do with a row that the fit does not determine: "raise" or "nan".

    It is None for the rows that were fitted, which need no such check.
    """

    def __init__(
        self, estimates: Estimates, selection: Selection, unseen: str | None = None
    ) -> None:
        self.estimates, self.form, self.unseen = estimates, estimates.form, unseen
        self.selection = selection
        contrasts = self.form.contrasts
        factors, levels = (contrasts.design.factors, contrasts.encoders) if contrasts else ((), [])
        keys = KeyEncoder.of(estimates.keys) if selection.by and estimates.keys else None
        self.index = Index(factors, levels, keys, grows=False)
        self._on_backend: dict[str, Array] = {}
        self._is_void = estimates.is_void if estimates.is_void.any() else None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_on_backend": {}}

    def using(self, estimates: Estimates) -> "Predictor":
        """For other coefficients of the same model."""
        other = copy(self)
        other.estimates, other._on_backend = estimates, {}
        return other

    def only(self, rows: ModelFrame, codes: Codes, chosen: Array) -> tuple[ModelFrame, Codes]:
        """Just the chosen rows, which must have been selected."""
        positions, selection = (
            rows.xp.flatnonzero(chosen),
            replace(self.selection, where=None, test=None),
        )
        keys = None if codes.keys is None else codes.keys.take(positions)
        levels = [level.take(positions) for level in codes.levels]
        return ModelFrame(rows.only(chosen), selection, rows.backend), Codes(keys, levels)

    def columns(self, with_targets: bool) -> list[str]:
        targets = column_names(self.form.targets) if with_targets else []
        return list(dict.fromkeys([*self.form.inputs, *targets, *self.selection.columns]))

    def hints(self, with_targets: bool, kept: Sequence[str], conditions: Sequence[Node]) -> Uses:
        names = self.columns(with_targets)
        keys = self.estimates.keys
        fields = {column: field.type for column, field in self.form.fields.items()}
        fields.update(zip(keys.column_names, keys.schema.types, strict=True) if keys else ())
        text = [column for column, kind in fields.items() if "string" in str(kind)]
        labels = [str(f.values.value) for f in self.index.factors if f.values.op == "name"]
        labels += [*self.selection.by, *(c for c in kept if c not in names)]
        values = self._numeric_columns().intersection(names)
        return uses_of(conditions, [*names, *kept], labels, values, text)

    def check(self, schema: Schema, with_targets: bool) -> None:
        numeric = self._numeric_columns()
        for column in self.columns(with_targets):
            found, known = require(schema, column), self.form.fields.get(column)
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
            if (
                column in numeric
                and is_odd
                and not (known.kind == "time" and found.kind == "number")
            ):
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
        contrasts = self.form.contrasts
        nodes = [n for term in contrasts.design.dense for n in term] if contrasts else []
        nodes += [f.values for f in self.index.factors if f.values.op != "name"]
        used = column_names(nodes) if contrasts else self.form.fields
        return {column for column in used if self.form.fields[column].kind != "category"}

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
            self.on(backend, "target origin", lambda: fit.origin[:, terms:]),
        )

    def rows(self, block: Block, backend: Backend) -> tuple[ModelFrame, Codes]:
        """Rows that no estimate covers are flagged as missing, and given harmless codes."""
        rows, xp = ModelFrame(block, self.selection, backend), backend.xp
        keys, levels = self.index.encode(rows)
        if keys is not None:
            self._refuse(rows, keys < 0, [name(column) for column in self.selection.by], "groups")
            keys = xp.maximum(keys, 0)
        if self._is_void is not None:
            is_void = self.on(backend, "void", lambda: self._is_void)
            rows.flag(is_void.repeat(rows.count) if keys is None else is_void[keys], MISSING)
        for number, (factor, codes) in enumerate(zip(self.index.factors, levels, strict=True)):
            unknown, levels[number] = codes < 0, xp.maximum(codes, 0)
            if self.estimates.seen:
                seen = self.on(backend, f"seen {number}", lambda n=number: self.estimates.seen[n])
                unknown |= ~(
                    seen[0].take(levels[number]) if keys is None else seen[keys, levels[number]]
                )
            self._refuse(rows, unknown, [factor.values], "levels")
        return rows, Codes(keys, levels)

    def _refuse(self, rows: ModelFrame, unknown: Array, nodes: list[Node], noun: str) -> None:
        unknown = unknown & rows.usable()
        if not bool(unknown.any()):
            return
        if self.unseen == "raise":
            found = rows.backend.to_host(rows.xp.flatnonzero(unknown)[:100])
            values = zip(*(_labels_at(rows, node, found) for node in nodes), strict=True)
            raise DataError(
                f"Column {listing(node.label for node in nodes)} has {noun} that the model was not "
                f"fitted on: {listing(dict.fromkeys(map(', '.join, values)), 5)}, first at "
                f"{rows.block.place(int(found[0]))}. Pass unseen='nan' to predict NaN for them."
            )
        rows.flag(unknown, MISSING)

    def linear(self, rows: ModelFrame, codes: Codes) -> Array:
        with np.errstate(all="ignore"):
            eta = self.form.linear(rows, codes, self.parameters(rows.backend))
            self.excuse_undefined(rows)
            if self.unseen and self.estimates.null is not None:
                self._check_determined(rows, codes)
        return eta

    def excuse_undefined(self, rows: ModelFrame) -> None:
        """In new rows a transform with no value, such as log(0), is a gap. Bad input is not."""
        if not self.unseen or self.selection.testing or int(rows.status.max()) < INFINITE:
            return
        undefined = rows.status == INFINITE
        for node in inputs_of(rows.terms):
            if isinstance(rows.evaluator.column(node), Numbers):
                undefined &= ~rows.xp.isinf(rows.evaluator.array(node))
        for weights in (rows.precision, rows.counts):
            undefined &= weights is None or ~(weights < 0)
        rows.status[undefined] = MISSING

    def _check_determined(self, rows: ModelFrame, codes: Codes) -> None:
        fit, xp, jacobian = self.estimates, rows.xp, self.jacobian(rows, codes)
        along, least = jacobian.times(
            self.on(rows.backend, "null", lambda: estimability.screen(fit))
        )
        suspects = xp.flatnonzero(estimability.is_undetermined(along, abs(least)) & rows.usable())
        if not len(suspects):
            return
        lengths = xp.sqrt(
            self.squared_length(jacobian.at(suspects), "root", lambda: fit.inverse_cholesky)
        )
        slack = self._rounding(rows, jacobian.at(suspects))
        lost = xp.flatnonzero(estimability.is_undetermined(along[suspects], lengths + slack))
        if len(lost) and self.unseen == "raise":
            first = suspects[lost[:1]]
            names = self._needed(jacobian.at(first), float(lengths[lost[0]]))
            raise DataError(
                f"The model was not fitted on any row like {rows.block.place(int(first[0]))}: its "
                f"prediction needs {listing(names, 5)}, which the data did not determine. "
                "Pass unseen='nan' to predict NaN for such rows."
            )
        rows.status[suspects[lost]] = MISSING

    def _rounding(self, rows: ModelFrame, jacobian: Jacobian) -> Array | float:
        """What float32 may put along the null space, in new rows for a model fitted in float64."""
        columns = (rows.evaluator.column(node) for node in inputs_of(rows.terms))
        if not any(isinstance(c, Numbers) and c.values.dtype == np.float32 for c in columns):
            return 0.0
        null = self.on(rows.backend, "null", lambda: estimability.screen(self.estimates))
        return 2.0**-24 * jacobian.magnitudes().times(abs(null[:, :1]))[0]

    def _needed(self, row: Jacobian, length: float) -> list[str]:
        """The dropped terms on which one row depends."""
        fit, key = self.estimates, 0 if row.keys is None else int(row.keys[0])
        null = fit.null and fit.null.of_key(key)
        assert null is not None
        row = replace(row, keys=None, origin=row.origin[key : key + 1])
        along = abs(row.backend.to_host(row.times(row.backend.to_device(null.vectors[None])))[:, 0])
        is_needed = estimability.is_undetermined(along, length) | (along == along.max())
        return [fit.form.names[term - fit.shown.start] for term in null.terms[is_needed]]

    def jacobian(self, rows: ModelFrame, codes: Codes) -> Jacobian:
        return self.form.jacobian(rows, codes, self.parameters(rows.backend))

    def by_row(self, values: Array, codes: Codes) -> Array:
        """Values by key and target, arranged to go with those by target and row."""
        return values[0][:, None] if codes.keys is None else values[codes.keys].T

    def mean(self, eta: Array, rows: ModelFrame, codes: Codes) -> Array:
        if self.form.family:
            return self.form.family.mean(eta, rows.xp)
        return eta + self.by_row(self.parameters(rows.backend).target_origin, codes)

    def observed(self, rows: ModelFrame) -> Array:
        """By target and row. Flags the rows in which a target is bad."""
        targets = self.form.targets
        if self.form.family:
            values = self.form.family.observed(rows, targets[0])[None]
        else:
            columns = rows.numbers([(target,) for target in targets])
            values = rows.backend.widen(columns, rows.count, rows.xp.zeros(1 + len(targets)))[1:]
            rows.screen(columns, values[0])
        self.excuse_undefined(rows)
        return values

    def residuals(self, eta: Array, rows: ModelFrame, codes: Codes) -> Array:
        with np.errstate(all="ignore"):
            if self.form.family:
                return self.observed(rows) - self.mean(eta, rows, codes)
            origin = self.by_row(self.parameters(rows.backend).target_origin, codes)
            return (self.observed(rows) - origin) - eta

    def squared_length(self, jacobian: Jacobian, label: str, make: Any) -> Array:
        """|M z|^2 for each row z, where `make` gives a matrix M for each key."""
        matrix, step = (
            self.on(jacobian.backend, label, make),
            max(1, _VALUES_AT_ONCE // jacobian.rows),
        )
        with np.errstate(all="ignore"):
            parts = (
                jacobian.times(matrix[:, i : i + step]) for i in range(0, matrix.shape[1], step)
            )
            return sum((part * part).sum(axis=0) for part in parts)


def for_new_rows(estimates: Estimates, unseen: str, by_key: bool) -> Predictor:
    """A predictor that takes every row, whatever the fit left out."""
    return Predictor(estimates, Selection(by=estimates.selection.by if by_key else ()), unseen)


def for_test_rows(estimates: Estimates) -> Predictor:
    selection = replace(estimates.selection.for_test(), weights=scored_weights(estimates))
    return Predictor(estimates, selection, "nan")


def scored_weights(estimates: Estimates) -> str | None:
    """A GLM's weights are exposures or trials, which belong to its likelihood."""
    return estimates.selection.weights if estimates.form.family else None


def _labels_at(rows: ModelFrame, node: Node, positions: Array) -> list[str]:
    column, kind = rows.key(node)
    if isinstance(column, Labels):
        codes = positions if column.codes is None else rows.backend.to_host(column.codes)[positions]
        return labels_of(column.dictionary.take(to_arrow(codes)))
    assert isinstance(column, Numbers)
    return labels_of(to_arrow(rows.backend.to_host(column.values)[positions]).view(kind))
