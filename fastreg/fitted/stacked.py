"""The models of targets whose rows differ, held as one batch until one of them is wanted alone."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from ..columns import to_arrow
from ..design.contrasts import Contrasts
from ..design.plan import Design, plan
from ..formula.nodes import Node, name
from ..models.base import Model
from ..models.linear import LinearModel
from ..solvers.directions import Directions
from ..statistics.normal_equations import NormalEquations, StackedEquations
from ..statistics.stacks import TARGET
from .estimates import Estimates


@dataclass(eq=False)
class Stacked(Estimates):
    """Its last key is the target, so its statistics are in the order of a result's models."""

    wide: Design = field(kw_only=True)
    """With all the targets."""

    @property
    def targets(self) -> tuple[Node, ...]:
        return self.wide.formula.targets

    def target(self, number: int) -> Estimates:
        return self._of_target(self, number)

    def _of_target(self, fit: Estimates, number: int) -> Estimates:
        """`fit` is this one, or one that it holds, and so has the same keys."""
        size, by, keys = len(self.targets), fit.selection.by[:-1], None
        rows = slice(number, None, size)
        if by and fit.keys is not None:
            keys = fit.keys.drop_columns(TARGET).take(to_arrow(np.arange(fit.key_count)[rows]))
        plain = _fields_of(fit)
        for group in ("arrays", "stats", "paths"):
            plain[group] = {label: values[rows].copy() for label, values in plain[group].items()}
        if (proxy := fit.proxy) is not None:
            gaps = None if proxy.gaps is None else proxy.gaps[rows]
            proxy = proxy._replace(estimates=self._of_target(proxy.estimates, number), gaps=gaps)
        return replace(
            Estimates(**plain),
            model=self._model(fit.model, number),
            selection=replace(fit.selection, by=by),
            keys=keys,
            seen=[seen[rows].copy() for seen in fit.seen],
            details=dict(fit.details),
            null=_every(fit.null, number, size),
            first_stages=[self._of_target(stage, number) for stage in fit.first_stages],
            proxy=proxy,
        )

    def _model(self, model: Model, number: int) -> Model:
        if model.contrasts is None or tuple(model.targets) != (name(TARGET),):
            return model
        long = model.contrasts.design
        formula = replace(long.formula, targets=(self.targets[number],))
        design = plan(formula, self.wide.fields, any_coding=not long.indicators)
        return LinearModel(Contrasts(design, model.contrasts.levels))


def _every(found: Directions | None, first: int, step: int) -> Directions | None:
    found = found and found.chosen(found.keys % step == first)
    return found and replace(found, keys=found.keys // step)


def _fields_of(fit: Estimates) -> dict[str, Any]:
    return {each.name: getattr(fit, each.name) for each in fields(Estimates)}


def as_solved(fit: Estimates, normal: NormalEquations) -> Estimates:
    """What a solver found from these equations, marked as a stack if they are one."""
    if not isinstance(normal, StackedEquations):
        return fit
    return Stacked(**_fields_of(fit), wide=normal.shared.contrasts.design)


def unstacked(parts: Iterable[Estimates]) -> list[Estimates]:
    singles: list[Estimates] = []
    for part in parts:
        singles += (
            map(part.target, range(len(part.targets))) if isinstance(part, Stacked) else [part]
        )
    return singles
