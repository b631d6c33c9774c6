"""The variables of a model, and how the marginal effect of each follows from averages over rows."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from ...columns import Array
from ...design.contrasts import Contrasts
from ...design.plan import column_names
from ...design.references import cells_of
from ...design.terms import inputs_of
from ...formula.derivative import ONE, ZERO, derivative
from ...formula.nodes import Node
from ...models.curve import Curve
from ...models.glm import Glm
from ...models.linear import LinearModel
from ...values import labels_of
from ..choosing import Pieces, columns_of
from ..estimates import Estimates
from .scenarios import (
    MeanAtLevel,
    Scenario,
    SlopeByEta,
    SlopeOfCurve,
    SlopeThroughTerms,
    TermsAtLevel,
)


class Average(NamedTuple):
    """By key, or by key and effect; and then for the gradient, by each class's terms."""

    value: Array
    gradient: Array
    """It has no terms if the fit has no errors."""


Averages = Mapping[Scenario, Average]


@dataclass
class Variable(ABC):
    """It has one or more effects, of which `wanted` gives the positions."""

    label: str
    columns: Array
    """The terms that change with it."""

    @property
    def effect_labels(self) -> list[str]:
        return [self.label]

    @abstractmethod
    def scenarios(self, wanted: Array) -> list[Scenario]: ...

    @abstractmethod
    def effects(self, fit: Estimates, averages: Averages, wanted: Array) -> Average: ...

    def marks(self, terms: int, wanted: Array) -> Array:
        """By effect and term, those that it is about."""
        return np.tile(np.isin(np.arange(terms), self.columns), (len(wanted), 1))


@dataclass
class Curved(Variable):
    """A number that has a scenario to itself."""

    slope: Scenario

    def scenarios(self, wanted: Array) -> list[Scenario]:
        return [self.slope]

    def effects(self, fit: Estimates, averages: Averages, wanted: Array) -> Average:
        value, gradient = averages[self.slope]
        return Average(value[:, None], gradient[:, None])


@dataclass
class Plain(Variable):
    """Numbers that are each one term and no more: a column, or those of a sparse matrix."""

    labels: list[str]
    classes: int

    @property
    def effect_labels(self) -> list[str]:
        return self.labels

    def scenarios(self, wanted: Array) -> list[Scenario]:
        return list(map(SlopeByEta, range(self.classes)))

    def effects(self, fit: Estimates, averages: Averages, wanted: Array) -> Average:
        columns, value, gradient = self.columns[wanted], np.array(0.0), np.array(0.0)
        for number, scenario in enumerate(self.scenarios(wanted)):
            (slope, bend), coef = averages[scenario], fit.coef[:, number, columns]
            value = value + coef * slope[:, None]
            gradient = gradient + coef[..., None] * bend[:, None]
            if fit.has_errors:
                gradient[:, np.arange(len(columns)), number * fit.terms + columns] += slope[:, None]
        return Average(value, gradient)

    def marks(self, terms: int, wanted: Array) -> Array:
        return np.arange(terms) == self.columns[wanted, None]


@dataclass
class Category(Variable):
    """Its effects are the mean with every row at a level, less that at the reference."""

    contrasts: Contrasts
    factor: int
    sets_column: bool

    @property
    def reference(self) -> int:
        return self.contrasts.references[self.factor]

    @property
    def effect_labels(self) -> list[str]:
        labels = enumerate(labels_of(self.contrasts.levels[self.factor]))
        return [f"{self.label}[{label}]" for code, label in labels if code != self.reference]

    def scenarios(self, wanted: Array) -> list[Scenario]:
        return list(map(self._at, [self.reference, *self._codes(wanted).tolist()]))

    def effects(self, fit: Estimates, averages: Averages, wanted: Array) -> Average:
        value, gradient = self._differences(fit, averages, codes := self._codes(wanted))
        if fit.seen:
            seen = fit.seen[self.factor]
            value = np.where(seen[:, codes] & seen[:, [self.reference]], value, np.nan)
        return Average(value, gradient)

    def _differences(self, fit: Estimates, averages: Averages, codes: Array) -> Average:
        found = [averages[self._at(code)] for code in [self.reference, *codes.tolist()]]
        value, gradient = (np.stack(parts, axis=1) for parts in zip(*found, strict=True))
        return Average(value[:, 1:] - value[:, :1], gradient[:, 1:] - gradient[:, :1])

    def _codes(self, wanted: Array) -> Array:
        return wanted + (wanted >= self.reference)

    def _at(self, level: int) -> MeanAtLevel:
        return MeanAtLevel(self.factor, level, self.sets_column)

    def _changes(self, fit: Estimates, sizes: Array, codes: Array) -> Average:
        """Of eta, from the reference to each level. `sizes` is by key and column of its own."""
        levels = np.concatenate([at for _, at in self._own_levels()])
        totals = np.zeros((fit.key_count, len(self.contrasts.levels[self.factor])))
        np.add.at(totals.T, levels, (sizes * fit.coef[:, 0, self.columns]).T)
        gradient = np.zeros((fit.key_count, len(codes), fit.terms if fit.has_errors else 0))
        if fit.has_errors:
            signs = (levels == codes[:, None]) * 1.0 - (levels == self.reference)
            gradient[..., self.columns] = signs * sizes[:, None]
        return Average(totals[:, codes] - totals[:, [self.reference]], gradient)

    def _own_levels(self) -> Iterator[tuple[range, Array]]:
        """For each piece that holds it, its level in each column."""
        for piece, span in self.contrasts.categorical:
            if self.factor in piece.factors:
                yield span, cells_of(self.contrasts, piece, span)[self.factor]


class AddedCategory(Category):
    """Where the mean is eta, the average row at one level gives those at all the others."""

    @cached_property
    def _terms(self) -> TermsAtLevel:
        features, held = self.contrasts.design.features, self.contrasts.categorical
        own = [
            (p, span, _product(features[p.feature])) for p, span in held if self.factor in p.factors
        ]
        return TermsAtLevel(own, self.factor, int(self.reference == 0))

    def scenarios(self, wanted: Array) -> list[Scenario]:
        return [self._terms]

    def _differences(self, fit: Estimates, averages: Averages, codes: Array) -> Average:
        row, sizes = averages[self._terms].gradient, []
        for span, levels in self._own_levels():
            summed = row[:, span.start + np.flatnonzero(levels == self._terms.level)]
            places = np.argsort(np.argsort(levels, kind="stable")) % summed.shape[1]
            sizes.append(summed[:, places])
        return self._changes(fit, np.hstack(sizes), codes)


class ScalingCategory(Category):
    """With a log link and no interaction, a level multiplies the mean at the reference."""

    def scenarios(self, wanted: Array) -> list[Scenario]:
        return [self._at(self.reference)]

    def _differences(self, fit: Estimates, averages: Averages, codes: Array) -> Average:
        mean, gradient = (part[:, None] for part in averages[self._at(self.reference)])
        change, moved = self._changes(fit, np.ones((fit.key_count, len(self.columns))), codes)
        gain = np.expm1(change)
        # Never 0, since a level that separates is known by its gradient.
        by_level = (mean * np.exp(np.maximum(change, -300)))[..., None] * moved
        return Average(mean * gain, gain[..., None] * gradient + by_level)


def variables_of(fit: Estimates) -> list[Variable]:
    """In the order of the formula, without those of groups or of absorbed effects."""
    model = fit.model
    if isinstance(model, Curve):
        found = list(_of_curve(model))
    else:
        assert isinstance(model, LinearModel)
        found = _of_design(model, fit.coef.shape[1])
    fixed = {*fit.selection.by, *(column for effect in fit.effects for column in effect.columns)}
    return [variable for variable in found if variable.label not in fixed]


def _of_curve(curve: Curve) -> Iterator[Variable]:
    for column in inputs_of([(curve.expression,)]):
        if (slope := derivative(curve.expression, column)) != ZERO:
            sloped = replace(curve, expression=slope)
            terms = np.arange(1, len(curve.names) + 1)
            yield Curved(column.label, terms, SlopeOfCurve(sloped))


def _of_design(model: LinearModel, classes: int) -> list[Variable]:
    contrasts, design = model.contrasts, model.contrasts.design
    labelled = {factor.values for factor in design.factors if factor.values.op == "name"}
    holders: dict[Node | int, Pieces] = defaultdict(list)
    for piece, span in zip(design.pieces, contrasts.spans, strict=True):
        feature = design.features[piece.feature]
        numbers = dict.fromkeys(part for node in feature for part in _varying(node, labelled))
        parts: list[Node | int] = [*(piece.term if piece.width else numbers), *piece.factors]
        for part in parts if span else ():
            holders[part].append((piece, span))
    found: list[Variable] = []
    for part, pieces in holders.items():
        if isinstance(part, Node) and (width := pieces[0][0].width):
            labels = [f"{part.label}[{column}]" for column in range(width)]
            found.append(Plain(part.label, columns_of(pieces), labels, classes))
        elif isinstance(part, Node):
            found.append(_number(model, part, pieces, classes))
        elif _is_free(design.factors[part].values, labelled) and len(contrasts.levels[part]) > 1:
            found.append(_category(model, part, pieces))
    return found


def _is_free(node: Node, labelled: set[Node]) -> bool:
    """What is computed from categories alone changes with them, and has no effect of its own."""
    return node in labelled or not labelled.issuperset(inputs_of([(node,)]))


def _varying(node: Node, labelled: set[Node]) -> list[Node]:
    """The columns by which it has a slope; or itself, if it goes in steps as floor(x) does."""
    if node.op in ("name", "index"):
        return [] if node in labelled else [node]
    columns = [column for column in inputs_of([(node,)]) if column not in labelled]
    sloped = [column for column in columns if derivative(node, column) != ZERO]
    return [node] if columns and not sloped else sloped


def _number(model: LinearModel, part: Node, pieces: Pieces, classes: int) -> Variable:
    features = model.contrasts.design.features
    offset = model.offset if isinstance(model, Glm) else None
    slopes = [(p, span, derivative(_product(features[p.feature]), part)) for p, span in pieces]
    moved = ZERO if offset is None else derivative(offset, part)
    if not (slopes[1:] or slopes[0][0].factors) and (slopes[0][2], moved) == (ONE, ZERO):
        return Plain(part.label, columns_of(pieces), [part.label], classes)
    scenario = SlopeThroughTerms(slopes, None if moved == ZERO else moved)
    return Curved(part.label, columns_of(pieces), scenario)


def _product(feature: Sequence[Node]) -> Node:
    return reduce(lambda left, right: Node("*", (left, right)), feature or [ONE])


def _category(model: LinearModel, factor: int, pieces: Pieces) -> Category:
    contrasts, design = model.contrasts, model.contrasts.design
    glm = model if isinstance(model, Glm) else None
    link = glm.family.link.name if glm else "identity" if model.is_least_squares else None
    node, kind = design.factors[factor].values, Category
    readers: list[Sequence[Node]] = [(f.values,) for f in design.factors if f.values != node]
    readers += [design.features[piece.feature] for piece in design.pieces]
    offsets = list(glm.offset_fields) if glm else []
    read = {*column_names(part for reader in readers for part in reader), *offsets}
    if sets_column := node.op == "name" and node.value in read:
        pieces = [pair for pair in zip(design.pieces, contrasts.spans, strict=True)
                  if node.value in column_names(pair[0].term)]  # fmt: skip
    elif link == "identity":
        kind = AddedCategory
    elif link == "log" and not any(piece.feature or piece.factors[1:] for piece, _ in pieces):
        kind = ScalingCategory
    return kind(node.label, columns_of(pieces), contrasts, factor, sets_column)
