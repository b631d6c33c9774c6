"""The passes behind a penalised fit's objective."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...backends import Problems, SortedRows
from ...backends.packing import packing
from ...backends.program import Program
from ...columns import Array
from ...models.families import family_named
from ...models.losses import Kind, Loss, OneOutcome, program_of
from ...passes.job import Job
from ...passes.runner import Prepared
from ...solvers.penalised.objective import Categories, Curvature, Evaluation
from .rows import Sorter, bare, pattern
from .sums import Gradients, Hessians, Summing


class TermSums(NamedTuple):
    """By group, training set and term: weighted sums about the origin."""

    totals: Array
    squares: Array
    entries: Array
    """The weight of the rows in which a term has an entry."""


@dataclass
class _Count:
    passes: int = 0


class Passes:
    """An `Objective`. Kernels take dense terms about `origin`; `shift` completes the centring."""

    def __init__(self, job: Job, sorter: Sorter, loss: Loss, origin: Array) -> None:
        self._job, self._sorter, self._loss, self.origin = job, sorter, loss, origin
        self._kept, self.count = self._prepared(), _Count()
        self.shift = np.zeros((len(origin), len(sorter.order)))
        self._terms: Array | slice = slice(None)
        self._view: Callable[[SortedRows], SortedRows] | None = None
        self._is_quadratic = loss == OneOutcome(family_named("gaussian"))
        self._has_intercept = sorter.model.intercept

    def _prepared(self) -> list[Prepared] | None:
        job, sorter = self._job, self._sorter
        return job.keep(sorter, sorter.bytes_a_row + job.backend.sizes.gradient_bytes * job.width)

    def only(self, terms: Array) -> "Passes":
        part = copy(self)
        if len(terms) == 1:
            part.origin, part.shift, part._view = self.origin[:, :1].copy(), self.shift[:, :1], bare
        else:
            part._terms = terms
        return part

    def term_sums(self, sets: int) -> TermSums:
        """A matrix's column that is full and far from 0 first gets an origin, as if dense."""
        found, dense = self._term_sums(sets), self.origin.shape[1]
        totals, squares, entries = (sums[:, 0].sum(axis=0) for sums in found)
        is_far = (entries > totals[0] * (1 - 1e-12)) & (
            totals**2 > (1 - 1e-4) * totals[0] * squares
        )
        if not (self._has_intercept and (is_far & (totals != squares))[dense:].any()):
            return found
        offsets = (totals / totals[0] * (is_far & (totals != squares)))[dense:]
        self._sorter, self._kept = replace(self._sorter, offsets=offsets), None
        self._kept = self._prepared()
        return self._term_sums(sets)

    @property
    def whole_origin(self) -> Array:
        """By group and term, with 0 for the constant."""
        origin, dense = np.zeros(self.shift.shape), self.origin.shape[1]
        origin[:, 1:dense] = self.origin[:, 1:]
        if self._sorter.offsets is not None and origin.shape[1] > dense:
            origin[:, dense:] = self._sorter.offsets
        return origin

    def _term_sums(self, sets: int) -> TermSums:
        shape, program = (len(self.origin), sets), self._program("weight")
        coef = np.zeros((*shape, 1, self.shift.shape[1]))
        problems = Problems(coef, self.origin, np.arange(sets) - 1, np.ones(shape, bool))
        kinds = self._moments(program, problems)
        counted = [] if self._is_all_ones else [Gradients(program, problems, 0, False, pattern)]
        found = [sums[:, :, 0] for _, sums in self._sum([*kinds, *counted])]
        entries = found[-1] if counted else found[0].copy()
        entries[..., : self.origin.shape[1]] = found[0][..., :1]
        self._sums = TermSums(found[0], found[len(kinds) - 1], entries)
        return self._sums

    @property
    def _is_all_ones(self) -> bool:
        matrices = (block.value.matrix for block in self._kept or ())
        is_dense = self.shift.shape == self.origin.shape
        return is_dense or (bool(self._kept) and all(m.values is None for m in matrices))

    def evaluate(
        self, coef: Array, held: Array, active: Array, curved: Array | None = None
    ) -> Evaluation:
        return self._evaluated(self._problems(coef, held, active), curved)

    def held_out(self, coef: Array, held: Array, active: Array) -> Evaluation:
        return self._evaluated(self._problems(coef, held, active)._replace(takes_held=True), None)

    def _evaluated(self, problems: Problems, curved: Array | None) -> Evaluation:
        kinds: list[Gradients | Hessians] = []
        kinds.append(Gradients(self._program("gradient"), problems, 1, view=self._view))
        if curved is not None and len(some := np.flatnonzero(curved.any(axis=0))):
            fewer = Problems(
                problems.coef[:, some], self.origin, problems.held[some], curved[:, some]
            )
            kinds.append(
                self._hessians(fewer, terms := np.arange(self.shift.shape[1])[self._terms])
            )
        (totals, pull), *others = self._sum(kinds)
        pull -= pull[..., :1] * self.shift[:, None, None]
        hessians = self._centred(others[0][0], fewer.active, terms) if others else None
        return Evaluation(totals[:, :, 0, 0], totals[:, :, 1, 0], pull[..., self._terms], hessians)

    def curvature(self, coef: Array, held: Array, block: Array) -> list[Curvature]:
        problems, shift = self._problems(coef, held, np.ones(coef.shape[:2], bool)), self.shift[0]
        first = Problems(problems.coef[:, :1], self.origin, held[:1], problems.active[:, :1])
        kinds: list[Gradients | Hessians] = [*self._moments(self._program("curvature"), problems)]
        kinds = [] if self._is_quadratic else kinds
        asked = [*kinds, self._hessians(first, block)] if len(block) > 1 else kinds
        found = self._sum(asked) if asked else []
        if kinds:
            sums, squares = found[0][1][0], found[len(kinds) - 1][1][0]
        else:
            sums, squares = (values[0, : len(held), None] for values in self._sums[:2])
        mass, categories = sums[..., :1], self._categories
        hessians = (
            self._centred(found[-1][0], first.active, block)[0]
            if len(block) > 1
            else mass[0, :, None]
        )
        # About each problem's own means, a standardised ridge has one value for all its terms. Its
        # steps then never stray along redundant ones, of which there may be more than rows.
        diagonals = np.maximum(squares - self._has_intercept * sums**2 / mass, 1e-14 * squares)
        diagonals[..., :1] = mass
        share = categories.sums(shift)
        along = np.maximum(categories.sums(sums) * (1 - 2 * share) + share**2 * mass, 1e-12 * mass)
        return [
            Curvature(diagonal, block, hessians * (own / mass[0])[..., None], categories, flat)
            for diagonal, own, flat in zip(diagonals, mass, along, strict=True)
        ]

    def _moments(self, program: Program, problems: Problems) -> list[Gradients]:
        """The sums, and the squares unless they are the same."""
        are_same = self._is_all_ones and self.origin.shape[1] == 1
        sums, squares = Gradients(program, problems, 0), Gradients(program, problems, 0, True)
        return [sums] if are_same else [sums, squares]

    @cached_property
    def _categories(self) -> Categories:
        """Those of the formula; and runs of 0/1 columns in a matrix that add up to the constant."""
        totals, squares, entries = (sums[0, 0] for sums in self._sums)
        dense, pieces = self.origin.shape[1], self._sorter.model.contrasts.sparse
        edges = len(totals) - np.cumsum([0, *(len(span) for _, span in reversed(pieces))])[::-1]
        is_level = (totals == squares) & (totals == entries)
        shares = np.cumsum((totals * is_level)[dense : edges[0]]) / totals[0]
        ends = dense + 1 + np.flatnonzero(abs(shares - shares.round()) < 1e-9)
        is_level[:dense] = is_level[ends.max(initial=dense) : edges[0]] = False
        starts = np.unique(
            [0, dense, *ends[np.diff(shares.round()[ends - dense - 1], prepend=0) > 0], *edges]
        )
        return Categories(starts[:-1], np.diff(starts), is_level)

    def summary(self, coef: Array) -> Array:
        """Each by group: the loss, Pearson's sum of squares, and the total curvature."""
        problems = self._problems(coef[:, None], np.array([-1]), np.ones((len(coef), 1), bool))
        kind = Gradients(self._program("summary"), problems, 3, view=self._view)
        ((totals, _),) = self._sum([kind])
        return totals[:, 0, 0].T

    def about_origin(self, coef: Array) -> Array:
        """For all the terms, which are on the last axis. The groups are on the first."""
        whole = np.zeros((*coef.shape[:-1], self.shift.shape[1]))
        whole[..., self._terms] = coef
        whole[..., 0] -= np.einsum("g...j,gj->g...", whole, self.shift)
        return whole

    def about_zero(self, about_origin: Array) -> Array:
        coef = about_origin.copy()
        coef[..., 0] -= np.einsum("g...j,gj->g...", coef, self.whole_origin)
        return coef

    def _problems(self, coef: Array, held: Array, active: Array) -> Problems:
        return Problems(self.about_origin(coef), self.origin, held, active.copy())

    def _program(self, kind: Kind) -> Program:
        selection, offset = self._sorter.selection, self._sorter.model.offset
        return program_of(self._loss, kind, bool(selection.weights or selection.freq), bool(offset))

    def _hessians(self, problems: Problems, terms: Array) -> Hessians:
        chosen = terms[terms >= self.origin.shape[1]] - self.origin.shape[1]
        return Hessians(self._program("curvature"), problems, chosen, self._view)

    def _centred(self, packed: Array, wanted: Array, terms: Array) -> Array:
        dense, (groups, problems) = self.origin.shape[1], wanted.nonzero()
        is_dense = terms < dense
        places = np.concatenate([terms[is_dense], dense + np.arange((~is_dense).sum())])
        shape = packing(dense + len(terms) - int(is_dense.sum()), 0)
        grams = packed[problems, :, groups].sum(axis=2)
        grams = grams[..., shape.position(places[:, None], places)]
        shift = self.shift[:, terms][groups, None]
        grams -= shift[..., None] * grams[:, :, :1]
        grams -= grams[..., :1] * shift[:, :, None]
        return grams

    def _sum(self, kinds: list[Gradients] | list[Gradients | Hessians]) -> list[list[Array]]:
        self.count.passes += 1
        title = f"Iteration {self.count.passes}"
        sums = self._job.reduce(Summing(self._sorter, kinds), title, self._kept)
        sums.move(self._job.backend.to_host)
        return sums.arrays
