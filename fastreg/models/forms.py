"""How a model's parameters and a block's rows make predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol

from ..backends import Backend, rows_of
from ..columns import Array, Numbers
from ..design.contrasts import Contrasts
from ..design.frame import ModelFrame
from ..design.index import Codes
from ..formula.nodes import Node
from ..schema import Field
from ..statistics.accumulate import for_targets
from .families import Family


class Parameters(NamedTuple):
    """On a backend, by key. Term 0 of `coef` is the fit at `origin`, less the target's origin."""

    coef: Array
    origin: Array
    target_origin: Array


@dataclass
class Jacobian:
    """A block's rows of the design matrix or the Jacobian, about the model's origin."""

    backend: Backend
    rows: int
    keys: Array | None
    columns: list[Numbers]
    origin: Array
    positions: Array | None = None
    """Where the constant and each of `columns` stand among the terms, if not simply in order."""
    entries: list[tuple[Array, Array | None]] = field(default_factory=list)
    """For each piece with categories: each row's term (-1 for none), and its value unless 1."""

    def at(self, rows: Array) -> "Jacobian":
        """Just these rows."""
        entries = [(terms[rows], v if v is None else v[rows]) for terms, v in self.entries]
        keys, columns = None if self.keys is None else self.keys[rows], rows_of(self.columns, rows)
        return replace(self, rows=len(rows), keys=keys, columns=columns, entries=entries)

    def magnitudes(self) -> "Jacobian":
        """The absolute values, about zero."""
        xp, width = self.backend.xp, 1 + sum(column.width for column in self.columns)
        values = abs(self.backend.widen(self.columns, self.rows, xp.zeros(width)))
        entries = [(terms, v if v is None else abs(v)) for terms, v in self.entries]
        columns, origin = [Numbers(column) for column in values[1:]], xp.zeros(self.origin.shape)
        return replace(self, columns=columns, origin=origin, entries=entries)

    def times(self, matrix: Array) -> Array:
        """out[q, r] = matrix[key_r, q] . z_r."""
        xp, dense, origin = self.backend.xp, matrix, self.origin
        if self.positions is not None:
            dense, origin = matrix.take(self.positions, axis=2), origin.take(self.positions, axis=1)
        dense = xp.ascontiguousarray(dense)
        out = self.backend.linear_predictor(self.columns, self.rows, origin, dense, self.keys)
        for terms, values in self.entries:
            picked = matrix[0][:, terms] if self.keys is None else matrix[self.keys, :, terms].T
            out += picked * ((terms >= 0) if values is None else (terms >= 0) * values)
        return out


class Form(Protocol):
    @property
    def text(self) -> str: ...

    @property
    def names(self) -> list[str]: ...

    @property
    def intercept(self) -> bool:
        """Whether term 0, the constant, is part of the model."""

    @property
    def targets(self) -> Sequence[Node]: ...

    @property
    def inputs(self) -> list[str]:
        """The columns that a prediction needs."""

    @property
    def fields(self) -> dict[str, Field]: ...

    @property
    def contrasts(self) -> Contrasts | None: ...

    @property
    def family(self) -> Family | None: ...

    def linear(self, rows: ModelFrame, codes: Codes, parameters: Parameters) -> Array:
        """By target and row, the linear predictor less the target's origin. Flags bad rows."""

    def jacobian(self, rows: ModelFrame, codes: Codes, parameters: Parameters) -> Jacobian:
        """The derivatives of `linear` by the coefficients."""


@dataclass(frozen=True, eq=False)
class Linear:
    contrasts: Contrasts
    family: Family | None = None
    offset: Node | None = None
    offset_fields: dict[str, Field] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return self.contrasts.design.formula.text

    @property
    def names(self) -> list[str]:
        return self.contrasts.names

    @property
    def intercept(self) -> bool:
        return self.contrasts.design.formula.intercept

    @property
    def targets(self) -> Sequence[Node]:
        return self.contrasts.design.formula.targets

    @cached_property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys([*self.contrasts.design.predictors, *self.offset_fields]))

    @cached_property
    def fields(self) -> dict[str, Field]:
        return {**self.contrasts.design.fields, **self.offset_fields}

    def for_target(self, target: int) -> "Linear":
        design = for_targets(self.contrasts.design, [self.targets[target]])
        return replace(self, contrasts=Contrasts(design, self.contrasts.levels))

    def linear(self, rows: ModelFrame, codes: Codes, parameters: Parameters) -> Array:
        jacobian = self.jacobian(rows, codes, parameters)
        read = jacobian.columns + [
            Numbers(values) for _, values in jacobian.entries if values is not None
        ]
        eta = jacobian.times(parameters.coef)
        if self.offset is not None:
            read += rows.numbers([(self.offset,)])
            eta += rows.evaluator.array(self.offset)
        rows.screen(read, eta[0])
        return eta

    def jacobian(self, rows: ModelFrame, codes: Codes, parameters: Parameters) -> Jacobian:
        contrasts, backend = self.contrasts, rows.backend
        features, (positions, numbers) = contrasts.design.features, contrasts.dense
        columns = rows.numbers([features[number] for number in numbers[1:]])
        jacobian = Jacobian(backend, rows.count, codes.keys, columns, parameters.origin)
        if contrasts.design.factors:
            jacobian.positions = backend.to_device(positions)
        for piece, span in contrasts.sparse:
            terms = contrasts.columns_of(piece, span, dict(enumerate(codes.levels)), backend.xp)
            values = None
            if piece.feature:
                factor = rows.numbers([features[piece.feature]])
                values = backend.widen(factor, rows.count, backend.xp.zeros(2))[1]
            jacobian.entries.append((terms, values))
        return jacobian
