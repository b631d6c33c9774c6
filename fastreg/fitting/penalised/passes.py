"""The passes behind a penalised fit's objective."""

from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...backends import Problems
from ...backends.packing import packing
from ...backends.program import Program
from ...columns import Array
from ...models.losses import Kind, Loss, program_of
from ...passes.job import Job
from ...solvers.objective import Evaluation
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
    """An `Objective`. Kernels take dense terms about `origin`, and `shift` completes the centring."""

    def __init__(self, job: Job, sorter: Sorter, loss: Loss, origin: Array) -> None:
        self._job, self._sorter, self._loss, self.origin = job, sorter, loss, origin
        # A GPU keeps the rows a second time, by column.
        copied = 0 if job.backend.shares_host_memory else 12 * job.width
        self._kept, self.count = job.keep(sorter, sorter.bytes_a_row + copied), _Count()
        self.shift = np.zeros((len(origin), len(sorter.order)))
        self._terms: Array | slice = slice(None)
        self._view = None

    def only(self, terms: Array) -> "Passes":
        part = copy(self)
        if len(terms) == 1:
            part.origin, part.shift, part._view = self.origin[:, :1].copy(), self.shift[:, :1], bare
        else:
            part._terms = terms
        return part

    def term_sums(self, sets: int) -> TermSums:
        shape, program = (len(self.origin), sets), self._program("weight")
        coef = np.zeros((*shape, 1, self.shift.shape[1]))
        problems = Problems(coef, self.origin, np.arange(sets) - 1, np.ones(shape, bool))
        kinds = [Gradients(program, problems, 0), Gradients(program, problems, 0, True)]
        if not self._is_all_ones:
            kinds.append(Gradients(program, problems, 0, False, pattern))
        totals, squares, *counted = (sums[:, :, 0] for _, sums in self._sum(kinds))
        entries = counted[0] if counted else totals.copy()
        entries[..., : self.origin.shape[1]] = totals[..., :1]
        return TermSums(totals, squares, entries)

    @property
    def _is_all_ones(self) -> bool:
        matrices = (block.value.matrix for block in self._kept or ())
        is_dense = self.shift.shape == self.origin.shape
        return is_dense or (bool(self._kept) and all(m.values is None for m in matrices))

    def evaluate(
        self, coef: Array, held: Array, active: Array, curved: Array | None = None
    ) -> Evaluation:
        problems = self._problems(coef, held, active)
        kinds: list[Gradients | Hessians] = []
        kinds.append(Gradients(self._program("gradient"), problems, 1, view=self._view))
        if curved is not None and len(some := np.flatnonzero(curved.any(axis=0))):
            fewer = Problems(problems.coef[:, some], self.origin, held[some], curved[:, some])
            kinds.append(
                self._hessians(fewer, terms := np.arange(self.shift.shape[1])[self._terms])
            )
        (totals, pull), *others = self._sum(kinds)
        pull -= pull[..., :1] * self.shift[:, None, None]
        hessians = self._centred(others[0][0], fewer.active, terms) if others else None
        return Evaluation(totals[:, :, 0, 0], totals[:, :, 1, 0], pull[..., self._terms], hessians)

    def curvature(self, coef: Array, held: Array, block: Array) -> tuple[Array, Array]:
        problems = self._problems(coef, held, np.ones(coef.shape[:2], bool))
        first = Problems(problems.coef[:, :1], self.origin, held[:1], problems.active[:, :1])
        program, shift = self._program("curvature"), self.shift[0]
        kinds = [Gradients(program, problems, 0, squares) for squares in (False, True)]
        (_, (sums,)), (_, (squares,)), (packed,) = self._sum([*kinds, self._hessians(first, block)])
        diagonals = squares - shift * (2 * sums - shift * sums[..., :1])
        hessians = self._centred(packed, first.active, block)[0]
        return np.maximum(diagonals, 1e-14 * squares), hessians

    def summary(self, coef: Array) -> Array:
        """Each by group: the loss, Pearson's sum of squares, and the total curvature."""
        problems = self._problems(coef[:, None], np.array([-1]), np.ones((len(coef), 1), bool))
        return self._sum([Gradients(self._program("summary"), problems, 3, view=self._view)])[0][0][
            :, 0, 0
        ].T

    def about_origin(self, coef: Array) -> Array:
        """For all the terms, which are on the last axis. The groups are on the first."""
        whole = np.zeros((*coef.shape[:-1], self.shift.shape[1]))
        whole[..., self._terms] = coef
        whole[..., 0] -= np.einsum("g...j,gj->g...", whole, self.shift)
        return whole

    def about_zero(self, about_origin: Array) -> Array:
        coef, origin = about_origin.copy(), self.origin
        coef[..., 0] -= np.einsum("g...j,gj->g...", coef[..., 1 : origin.shape[1]], origin[:, 1:])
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
        grams = packed[problems, :, groups].sum(axis=2)[
            ..., shape.position(places[:, None], places)
        ]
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
