"""A generalised linear model: a design, a family with its link, and perhaps an offset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa

from .. import backends
from ..backends import Backend, Operands
from ..backends.program import Expr, Operand, Program, input_
from ..columns import Array, Numbers
from ..design.encoders import Encoder
from ..design.frame import ModelFrame
from ..design.index import Codes
from ..errors import DataError
from ..formula.nodes import Node
from ..schema import Field
from ..values import labels_of
from .base import Parameters, Stats, positive
from .families import Family, NegativeBinomial
from .linear import LinearModel


@lru_cache(maxsize=64)
def _program(function: Callable[..., Expr], arguments: int) -> Program:
    return Program([function(*map(input_, range(arguments)))])


def applied(function: Callable[..., Expr], backend: Backend, *arrays: Array) -> Array:
    """A method of a family or a link, for arrays of one shape."""
    inputs = [Numbers(array.ravel()) for array in arrays]
    operands = Operands((), inputs, backend.xp.zeros(arrays[0].size, np.uint8))
    return backend.evaluate(_program(function, len(arrays)), operands)[0].reshape(arrays[0].shape)


Formulas = Callable[..., Sequence[Operand]]


@lru_cache(maxsize=64)
def _of_family(formulas: Formulas | str, family: Family, arguments: int) -> Program:
    inputs = list(map(input_, range(arguments)))
    if isinstance(formulas, str):
        return Program([getattr(family, formulas)(*inputs)])
    return Program(formulas(family, *inputs))


def checked_target(frame: ModelFrame, target: Node, family: Family) -> Numbers:
    """Raises if a usable row is outside the family's limits."""
    (column,), (lowest, highest) = frame.numbers([(target,)]), family.limits
    values = column.values if column.ticks == 1 else frame.evaluator.array(target)
    if values.dtype.kind == "f":
        frame.screen([column], values)
    if float(values.min()) >= lowest and float(values.max()) <= highest:
        return column
    if bool((bad := ((values < np.float64(lowest)) | (values > highest)) & frame.usable()).any()):
        row = int(bad.argmax())
        place = frame.block.place(row)
        raise DataError(
            f"{target.label!r} is {float(values[row]):g} at {place}, but {family.rule}."
        )
    return column


@dataclass(frozen=True, eq=False)
class Glm(LinearModel):
    family: Family
    offset: Node | None = None
    offset_fields: dict[str, Field] = field(default_factory=dict)
    classes: pa.Array | None = None
    """For a target of labels: the other level, and then the event."""
    thetas: Array | None = None
    """By key, if a negative binomial's theta is not the same for all, or is still being found."""
    is_least_squares = False

    def __post_init__(self) -> None:
        super().__post_init__()
        family = self.family
        link = family.link.name
        quantity = {"log": family.quantity, "logit": "odds"}.get(link)
        vars(self).update(
            fields={**self.fields, **self.offset_fields},
            title=family.title,
            is_binary=family.is_binary,
            estimates_dispersion=family.estimates_dispersion,
            scale=f"log {quantity}" if quantity else None if link == "identity" else link,
            ratio=quantity and f"{quantity} ratio",
        )

    @cached_property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys([*self.contrasts.design.predictors, *self.offset_fields]))

    @property
    def expressions(self) -> list[Node]:
        return [*super().expressions, *filter(None, [self.offset])]

    @property
    def target_label(self) -> str:
        event = "" if self.classes is None else f" = {labels_of(self.classes)[1]}"
        return self.targets[0].label + event

    def for_keys(self, keys: slice) -> "Glm":
        if self.thetas is None:
            return self
        if len(thetas := self.thetas[keys]) > 1:
            return replace(self, thetas=thetas)
        return replace(self, family=self.family_given(float(thetas[0])), thetas=None)

    def family_given(self, theta: Operand) -> Family:
        """With this for each key's theta, if the keys have their own."""
        return self.family if self.thetas is None else NegativeBinomial(self.family.link, theta)

    def thetas_of(self, keys: Array | None, rows: int, backend: Backend) -> list[Numbers]:
        """The input that holds each row's theta, if there is one."""
        if self.thetas is None:
            return []
        thetas = backend.to_device(self.thetas)
        return [Numbers(thetas.repeat(rows) if keys is None else thetas.take(keys))]

    def on_host(self, formulas: Formulas | str, *arrays: Array) -> Array:
        """By output and key, expressions of the family and of values by key."""
        return self._evaluated(formulas, backends.host(), np.arange(len(arrays[0])), *arrays)

    def _evaluated(
        self, formulas: Formulas | str, backend: Backend, keys: Array | None, *arrays: Array
    ) -> Array:
        count, rows = len(arrays), arrays[0].size
        inputs = [*(Numbers(a.ravel()) for a in arrays), *self.thetas_of(keys, rows, backend)]
        program = _of_family(formulas, self.family_given(input_(count)), count)
        return backend.evaluate(program, Operands((), inputs, backend.xp.zeros(rows, np.uint8)))

    def row_inputs(self, frame: ModelFrame) -> list[Numbers]:
        """The target, any weights, and any offset."""
        inputs = [self.target(frame), *([] if frame.weights is None else [Numbers(frame.weights)])]
        return inputs if self.offset is None else inputs + frame.numbers([(self.offset,)])

    def linear(self, frame: ModelFrame, codes: Codes, parameters: Parameters) -> Array:
        eta = super().linear(frame, codes, parameters)
        if self.offset is not None:
            read, offset = frame.numbers([(self.offset,)]), frame.evaluator.array(self.offset)
            frame.screen(read, offset)
            eta += offset
        return eta

    def target(self, frame: ModelFrame) -> Numbers:
        """In its stored type. Flags the rows in which it is bad."""
        (target,) = self.targets
        if self.classes is None:
            return checked_target(frame, target, self.family)
        column, kind = frame.labels(target)
        codes = Encoder.of(self.classes).encode(column, kind, None, frame.backend, False)
        if bool((bad := (codes < 0) & frame.usable()).any()):
            known = " or ".join(map(repr, labels_of(self.classes)))
            place = frame.block.place(int(bad.argmax()))
            raise DataError(f"{target.label!r} is not {known} at {place}.")
        return Numbers(codes)

    def observed(self, frame: ModelFrame) -> Array:
        return frame.evaluator.floats(self.target(frame))[None]

    def mean(self, eta: Array, backend: Backend) -> Array:
        return applied(self.family.link.mean, backend, eta)

    def bound(self, eta: Array, reach: Array, backend: Backend) -> Array:
        return applied(self.family.link.bound, backend, eta, reach)

    def variance(self, eta: Array, backend: Backend) -> Array:
        return self._evaluated("variance", backend, None, eta).reshape(eta.shape)

    def score(self, y: Array, eta: Array, backend: Backend, keys: Array | None = None) -> Array:
        return self._evaluated("score", backend, keys, y, eta).reshape(eta.shape)

    def information(self, eta: Array, backend: Backend, keys: Array | None = None) -> Array:
        return self._evaluated("information", backend, keys, eta).reshape(eta.shape)

    def dispersion(self, stats: Stats, df_resid: Array) -> Array:
        return stats["pearson"] / positive(df_resid) if self.estimates_dispersion else np.array(1.0)
