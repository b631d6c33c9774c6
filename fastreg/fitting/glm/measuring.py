"""Passes that sum a few expressions of a GLM's rows, and no Gram."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...backends import Backend, Operands
from ...backends.program import ONE, Expr, Operand, Program, constant, input_, parameter
from ...columns import Array, Block, Numbers
from ...fitted.estimates import Estimates
from ...fitted.predictor import Predictor
from ...models.families import Family
from ...models.glm import Glm
from ...passes.job import Job
from ..iteration import Sums


class Row(NamedTuple):
    y: Expr
    weight: Expr
    eta: Expr
    offset: Expr
    value: Expr
    """What the pass was given for the row's key."""


Outputs = Callable[[Family, Row], Sequence[Operand]]
# Given a value for each key, the sums by output and key, on the host.
Measure = Callable[[Outputs, Array], Array]


def measure_rows(job: Job, fit: Estimates, outputs: Outputs, values: Array) -> Array:
    """A `Measure` of the rows that a fit predicts, at its coefficients."""
    model, selection = fit.model, fit.selection
    assert isinstance(model, Glm)
    is_weighted, has_offset = bool(selection.weights or selection.freq), model.offset is not None
    program = _program(outputs, model.family_given(parameter(1)), is_weighted, has_offset)
    given = np.zeros((fit.key_count, 2))
    given[:, 0], given[:, 1] = values, 0.0 if model.thetas is None else model.thetas
    predictor = Predictor(fit, selection)
    state = job.reduce(predictor.in_slices(_Predicted(predictor, program, given)), "Measuring")
    return state.by_output(job.backend)


@lru_cache(maxsize=32)
def _program(outputs: Outputs, family: Family, is_weighted: bool, has_offset: bool) -> Program:
    weight = input_(2) if is_weighted else ONE
    offset = input_(2 + is_weighted) if has_offset else constant(0)
    return Program(outputs(family, Row(input_(0), weight, input_(1), offset, parameter(0))))


@dataclass
class _Predicted:
    predictor: Predictor
    program: Program
    given: Array

    def start(self, backend: Backend) -> Sums:
        return Sums(backend.xp.zeros((len(self.given), 2, len(self.program.outputs))))

    def prepare(self, block: Block, backend: Backend) -> Operands:
        (frame, codes), model = self.predictor.frame(block, backend), self.predictor.model
        assert isinstance(model, Glm)
        y, *rest = model.row_inputs(frame)
        inputs = [y, Numbers(self.predictor.linear(frame, codes)[0]), *rest]
        return Operands((), inputs, frame.status, codes.keys, backend.to_device(self.given))

    def add(self, state: Sums, prepared: Operands, backend: Backend) -> None:
        backend.add_totals(self.program, prepared, state.sums)
