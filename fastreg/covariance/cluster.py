"""Cluster-robust errors, from the sums of the scores in each cluster."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..backends import Backend, CellSums, WeightedColumns
from ..backends.packing import packing, padded_pairs
from ..columns import Array, Block, Numbers, numbers_of
from ..design.encoders import KeyEncoder
from ..design.frame import ModelFrame
from ..fitted.predictor import Predictor
from ..machine import check_fits
from ..models.jacobian import Jacobian
from ..passes.reducers import State, States
from ..solvers.absorbed.level_graph import df_of_effects
from ..statistics.keyed import KeyedTable
from .nesting import Homes
from .scores import Meat, row_scores

_ONE_PAIR = np.array([[0, 0]])
# A negative variance below this share of the largest is rounding, and not worth a word.
_ROUNDING = 1e-10


class _Scores(NamedTuple):
    frame: ModelFrame
    jacobian: Jacobian
    values: Array
    effects: Sequence[Array]


class ClusterSums(State):
    """For each cluster, the sums of score_r z_r: first the dense terms, then each piece's cells.

    They are taken about zero. Double-double has the digits to move them to the origin afterwards.
    """

    is_keyed = True

    def __init__(self, keys: KeyEncoder, pairs: int, spans: list[range], xp: Any) -> None:
        self.keys, self.dense = keys, KeyedTable((0,), (2, pairs), xp)
        self.sparse = [KeyedTable((0, len(span)), (2, 1), xp) for span in spans]
        self.homes: dict[int, Homes] = {}

    def parts(self) -> Iterable[KeyedTable]:
        return self.dense, *self.sparse

    def reserve(self, backend: Backend) -> None:
        count = len(self.keys)
        each = 8 * sum(prod(table.counts[1:] + table.entry) for table in self.parts())
        check_fits(
            count * each, backend.memory(), f"{count:,} clusters", "Use fewer clusters or terms."
        )
        for table in self.parts():
            table.reserve((count, *table.counts[1:]), backend)

    def merge(self, other: "ClusterSums", backend: Backend) -> None:
        codes = self.keys.codes_of(other.keys.values(), grow=True)
        self.reserve(backend)
        for mine, theirs in zip(self.parts(), other.parts(), strict=True):
            mine.add(theirs, [codes, *map(np.arange, mine.counts[1:])], backend)
        for number, homes in other.homes.items():
            self.homes[number].add_at(homes, codes)


@dataclass(frozen=True)
class Clustering:
    """One way of clustering, by one column or by the combinations of two."""

    predictor: Predictor
    columns: pa.Schema
    watched: Sequence[int] = ()
    """The absorbed effects that may or may not be nested in the clusters."""

    @cached_property
    def _dense(self) -> Array:
        return (
            np.arange(self.predictor.estimates.terms)
            if self.predictor.is_demeaned
            else self.predictor.model.dense_terms
        )

    @cached_property
    def _spans(self) -> list[range]:
        contrasts = self.predictor.contrasts
        return [span for _, span in contrasts.sparse] if contrasts else []

    @cached_property
    def _pairs(self) -> Array:
        return padded_pairs(np.array([(0, j) for j in range(len(self._dense))]))

    def start(self, backend: Backend) -> ClusterSums:
        group = [] if self.predictor.index.keys is None else [pa.int64()]
        kinds = group + self.columns.types
        keys = KeyEncoder(list(map(str, range(len(kinds)))), kinds)
        state = ClusterSums(keys, len(self._pairs), self._spans, backend.xp)
        fit = self.predictor.estimates
        state.homes = {n: Homes(fit.effects[n].owners, fit.key_count) for n in self.watched}
        return state

    def add(self, state: ClusterSums, prepared: _Scores, backend: Backend) -> None:
        frame, jacobian, scores, effects = prepared
        group = [] if jacobian.keys is None else [(Numbers(jacobian.keys), pa.int64())]
        columns = group + frame.keys(self.columns.names)
        clusters = state.keys.encode(columns, frame.usable(), backend, True)
        state.reserve(backend)
        if not len(state.keys):
            return
        for number in self.watched:
            state.homes[number].watch(effects[number], clusters, frame.usable(), backend)
        is_screened = self.predictor.contrasts is not None  # By the linear predictor.
        rows = WeightedColumns(jacobian.columns, frame.status, scores, is_screened)
        backend.cell_sums(rows, CellSums(clusters, self._pairs, state.dense.used))
        for (terms, values), span, table in zip(
            jacobian.entries, self._spans, state.sparse, strict=True
        ):
            with np.errstate(all="ignore"):
                weights = scores if values is None else scores * values
            rows = WeightedColumns([], frame.status | (terms < 0), weights)
            cells = table.cells([clusters, terms - span.start])
            backend.cell_sums(rows, CellSums(cells, _ONE_PAIR, table.by_cell))

    def owners(self, state: ClusterSums) -> Array:
        """The key of each cluster."""
        if self.predictor.index.keys is None:
            return np.zeros(len(state.keys), np.int64)
        return numbers_of(state.keys.values().column(0).combine_chunks()).values.copy()

    def whitened(self, state: ClusterSums, backend: Backend) -> Iterator[tuple[Array, Array]]:
        """For batches of clusters, on the backend: their keys, and their orthonormal scores."""
        terms, owners = self.predictor.estimates.terms, self.owners(state)
        factor = self.predictor.inverse_cholesky(backend)
        is_keyed = self.predictor.index.keys is not None
        step = max(1, 2 * backend.sizes.batch_values // (terms**2 if is_keyed else terms))
        for batch in (slice(i, i + step) for i in range(0, len(owners), step)):
            owner = backend.to_device(owners[batch] if is_keyed else owners[:1])
            scores = self._scores(state, batch, owner, backend)
            yield (
                owner,
                np.einsum("gij,gj->gi", factor[owner], scores)
                if is_keyed
                else scores @ factor[0].T,
            )

    def meat(self, state: ClusterSums, backend: Backend) -> tuple[Array, Array]:
        """By key: the whitened sum of the clusters' outer products, and the count of clusters."""
        fit, xp = self.predictor.estimates, backend.xp
        shape = packing(fit.terms, 0)
        sums = xp.zeros((fit.key_count, 2, shape.length))
        for owners, white in self.whitened(state, backend):
            if self.predictor.index.keys is not None:
                rows = WeightedColumns([Numbers(white)], xp.zeros(len(white), np.uint8))
                backend.cell_sums(rows, CellSums(owners, shape.pairs + 1, sums))
            else:
                lower = (white.T @ white)[xp.tri(fit.terms, dtype=bool)]
                sums[0, 0, : len(lower)] += lower
        counts = np.bincount(self.owners(state), minlength=fit.key_count)
        return backend.to_host(sums[:, 0])[:, shape.square], counts

    def _scores(self, state: ClusterSums, batch: slice, owners: Array, backend: Backend) -> Array:
        """By cluster and term, the sums about the origin of each cluster's model."""
        xp, places = backend.xp, backend.to_device(self._dense)
        if self.predictor.is_demeaned:
            return state.dense.used[batch, 0, : len(places)]
        dense = state.dense.used[batch, :, None, : len(places)].copy()
        shift = xp.zeros(dense.shape)
        shift[:, 0, 0, 1:] = -self.predictor.parameters(backend).origin[owners[:, None], places[1:]]
        backend.multiply_add(dense, dense[..., :1].copy(), shift)
        scores = xp.zeros((len(dense), self.predictor.estimates.terms))
        scores[:, places] = dense[:, 0, 0]
        for span, table in zip(self._spans, state.sparse, strict=True):
            scores[:, span.start : span.stop] = table.used[batch, :, 0, 0]
        return scores


class ByCluster:
    """Sums the scores in each of some ways of clustering."""

    def __init__(self, predictor: Predictor, ways: list[Clustering]) -> None:
        self.predictor, self.ways = predictor, ways

    def start(self, backend: Backend) -> States[ClusterSums]:
        return States(way.start(backend) for way in self.ways)

    def prepare(self, block: Block, backend: Backend) -> _Scores:
        frame, codes = self.predictor.frame(block, backend)
        scores = row_scores(self.predictor, frame, codes)[0]
        with np.errstate(all="ignore"):
            scores = scores if frame.counts is None else scores * frame.counts
        return _Scores(frame, self.predictor.jacobian(frame, codes), scores, codes.effects)

    def add(self, states: States[ClusterSums], prepared: _Scores, backend: Backend) -> None:
        for way, state in zip(self.ways, states, strict=True):
            way.add(state, prepared, backend)


class ClusterRobust(ByCluster):
    """CR1. With two columns: the two one-way covariances, less that of their combinations."""

    def __init__(self, predictor: Predictor, columns: pa.Schema, terms: int) -> None:
        """The first `terms` scores are the fit's own. Any others overidentify it."""
        effects = predictor.estimates.effects
        self._reported = slice(1 if effects else 0, terms)

        def watched(way: tuple[pa.Field, ...]) -> list[int]:
            if len(way) > 1:
                return []
            return [n for n, effect in enumerate(effects) if way[0].name not in effect.columns]

        ways = [way for size in (1, 2) for way in combinations(columns, size)]
        super().__init__(predictor, [Clustering(predictor, pa.schema(w), watched(w)) for w in ways])
        self._is_named = [bool(set(effect.columns) & set(columns.names)) for effect in effects]

    def _df_nested(self, states: States[ClusterSums]) -> Array | float:
        """Effects that are nested in the clusters cost no degrees of freedom, as in fixest."""
        if not self._is_named:
            return 0.0
        fit = self.predictor.estimates
        is_nested = np.array(self._is_named)[:, None].repeat(fit.key_count, axis=1)
        for state in states:
            for number, homes in state.homes.items():
                is_nested[number] |= ~homes.is_split
        left = df_of_effects(fit.arrays["components"], ~is_nested.T)
        return np.maximum(fit.stats["df_effects"][:, 0] - left, 0)

    def finish(self, states: States[ClusterSums], backend: Backend) -> Meat:
        fit, counts = self.predictor.estimates, []
        total = np.zeros((fit.key_count, fit.terms, fit.terms))
        df = fit.statistic("df_resid")[:, 0] + self._df_nested(states)
        with np.errstate(all="ignore"):
            shrink = (fit.statistic("n")[:, 0] - 1) / df
            for way, state in zip(self.ways, states, strict=True):
                meat, count = way.meat(state, backend)
                factor = shrink * count / np.where(count > 1, count - 1, np.nan)
                total += (-1) ** (len(way.columns) - 1) * factor[:, None, None] * meat
                counts.append(count)
        fewest = np.min(counts, axis=0)[:, None].astype(float)
        stats = {"clusters": fewest, "df_tests": np.where(fewest > 1, fewest - 1, np.nan)}
        reported = total[:, self._reported, self._reported]
        return Meat(total, stats, was_negative=len(self.ways) > 1 and _clip_eigenvalues(reported))


def _clip_eigenvalues(meat: Array) -> bool:
    """Set the negative ones to 0, in place, and return whether there were any.

    The meat is in orthonormal coordinates, so this does not depend on units or reference levels.
    """
    keys = np.flatnonzero(np.isfinite(meat).all(axis=(1, 2)))
    values, vectors = np.linalg.eigh(meat[keys])
    meat[keys] -= (vectors * np.minimum(values, 0)[:, None]) @ vectors.swapaxes(1, 2)
    return bool((values < -_ROUNDING * abs(values).max(axis=1, keepdims=True, initial=0)).any())
