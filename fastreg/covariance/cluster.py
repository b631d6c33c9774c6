"""Cluster-robust errors, from the sums of the scores in each cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa

from ..backends import Backend, CellSums, WeightedColumns
from ..backends.packing import packing, padded_pairs
from ..columns import Array, Block, Numbers, numbers_of
from ..design.encoders import KeyEncoder
from ..fitted.predictor import Predictor
from ..machine import check_fits
from ..passes.runner import States, Together
from ..statistics.cross_products import grown
from .heteroscedastic import VALUES_IN_A_BATCH, Meat, row_scores

_BYTES_FOR_COPIES = 256 << 20
_ONE_PAIR = np.array([[0, 0]])
# A negative variance below this share of the largest is rounding, and not worth a word.
_ROUNDING = 1e-10


class ClusterSums:
    """For each cluster, the sums of score_r z_r: first the dense terms, then each piece's cells.

    They are taken about zero. Double-double has the digits to move them to the origin afterwards.
    """

    def __init__(self, keys: KeyEncoder, shapes: list[tuple[int, ...]], xp: Any) -> None:
        self.keys = keys
        self.arrays = [xp.zeros((0, *shape)) for shape in shapes]

    def __getstate__(self) -> dict[str, Any]:
        """Without the spare room."""
        return {**vars(self), "arrays": [array[: len(self.keys)] for array in self.arrays]}

    def copies(self, memory: int) -> int:
        size = sum(array.nbytes for array in self.arrays)
        return max(1, _BYTES_FOR_COPIES // size) if size else 0

    def move(self, transfer: Callable[[Array], Array]) -> None:
        self.arrays = [transfer(array) for array in self.arrays]

    def make_room(self, backend: Backend) -> None:
        if (count := len(self.keys)) > len(self.arrays[0]):
            each = 8 * sum(int(np.prod(array.shape[1:])) for array in self.arrays)
            check_fits(
                count * each,
                backend.memory(),
                f"{count:,} clusters",
                "Use fewer clusters or terms.",
            )
            size = min(4 * count, max(count, backend.memory() // (2 * each)))
            self.arrays = [grown(array, [size], backend) for array in self.arrays]

    def merge(self, other: "ClusterSums", backend: Backend) -> None:
        codes = self.keys.codes_of(other.keys.values(), grow=True)
        self.make_room(backend)
        for mine, theirs in zip(self.arrays, other.arrays, strict=True):
            cells = (codes[:, None] * mine.shape[1] + np.arange(mine.shape[1])).ravel()
            part = theirs[: len(codes)].reshape(-1, *mine.shape[2:])
            backend.merge(mine.reshape(-1, *mine.shape[2:]), part, backend.to_device(cells), None)


@dataclass(frozen=True)
class Clustered:
    """One way of clustering, by one column or by the combinations of two."""

    predictor: Predictor
    columns: pa.Schema

    @cached_property
    def _dense(self) -> Array:
        contrasts = self.predictor.form.contrasts
        return (
            contrasts.dense[0] if contrasts else np.arange(self.predictor.estimates.coef.shape[2])
        )

    @cached_property
    def _spans(self) -> list[range]:
        contrasts = self.predictor.form.contrasts
        return [span for _, span in contrasts.sparse] if contrasts else []

    @cached_property
    def _pairs(self) -> Array:
        return padded_pairs(np.array([(0, j) for j in range(len(self._dense))]))

    def start(self, backend: Backend) -> ClusterSums:
        kinds = [pa.int64()] * (self.predictor.index.keys is not None) + self.columns.types
        shapes: list[tuple[int, ...]] = [(1, 2, len(self._pairs))]
        shapes += [(len(span), 2, 1) for span in self._spans]
        return ClusterSums(KeyEncoder(list(map(str, range(len(kinds)))), kinds), shapes, backend.xp)

    def update(self, state: ClusterSums, block: Block, backend: Backend) -> None:
        rows, codes = self.predictor.rows(block, backend)
        with np.errstate(all="ignore"):
            scores = row_scores(self.predictor, rows, codes)[0]
            scores = scores if rows.counts is None else scores * rows.counts
        jacobian, usable = self.predictor.jacobian(rows, codes), rows.usable()
        group = [] if codes.keys is None else [(Numbers(codes.keys), pa.int64())]
        clusters = state.keys.encode(group + rows.keys(self.columns.names), usable, backend, True)
        state.make_room(backend)
        if not len(state.keys):
            return
        dense = state.arrays[0][:, 0]
        backend.cell_sums(
            WeightedColumns(jacobian.columns, rows.status, scores),
            CellSums(clusters, self._pairs, dense),
        )
        for (terms, values), span, sums in zip(
            jacobian.entries, self._spans, state.arrays[1:], strict=True
        ):
            with np.errstate(all="ignore"):
                sample = WeightedColumns(
                    [], rows.status | (terms < 0), scores if values is None else scores * values
                )
            backend.cell_sums(
                sample,
                CellSums(
                    clusters * len(span) + (terms - span.start), _ONE_PAIR, sums.reshape(-1, 2, 1)
                ),
            )

    def _scores(self, state: ClusterSums, batch: slice, owners: Array, backend: Backend) -> Array:
        """By cluster and term, the sums about the origin of each cluster's model."""
        xp, fit, width = backend.xp, self.predictor.estimates, len(self._dense)
        dense = state.arrays[0][batch, 0, :, None, :width].copy()
        shift = xp.zeros(dense.shape)
        shift[:, 0, 0, 1:] = backend.to_device(-fit.origin[owners][:, self._dense[1:]])
        backend.multiply_add(dense, dense[..., :1].copy(), shift)
        scores = xp.zeros((len(owners), fit.coef.shape[2]))
        scores[:, backend.to_device(self._dense)] = dense[:, 0, 0]
        for span, array in zip(self._spans, state.arrays[1:], strict=True):
            scores[:, span.start : span.stop] = array[batch, :, 0, 0]
        return scores

    def meat(self, state: ClusterSums, backend: Backend) -> tuple[Array, Array]:
        """By key: the whitened sum of the clusters' outer products, and the count of clusters."""
        fit, xp, count = self.predictor.estimates, backend.xp, len(state.keys)
        keys, terms = len(fit.coef), fit.coef.shape[2]
        owners = np.zeros(count, np.int64)
        if is_keyed := self.predictor.index.keys is not None:
            owners[:] = numbers_of(state.keys.values().column(0).combine_chunks()).values
        inverse_cholesky, shape = backend.to_device(fit.inverse_cholesky), packing(terms, 0)
        sums = xp.zeros((keys, 2, shape.length))
        step = max(1, VALUES_IN_A_BATCH // (terms**2 if is_keyed else terms))
        for batch in (slice(i, min(i + step, count)) for i in range(0, count, step)):
            scores = self._scores(state, batch, owners[batch], backend)
            if is_keyed:
                owner = backend.to_device(owners[batch])
                white = np.einsum("gij,gj->gi", inverse_cholesky[owner], scores)
                sample = WeightedColumns([Numbers(white)], xp.zeros(len(white), np.uint8))
                backend.cell_sums(sample, CellSums(owner, shape.pairs + 1, sums))
            else:
                white = scores @ inverse_cholesky[0].T
                lower = (white.T @ white)[xp.tri(terms, dtype=bool)]
                sums[0, 0, : len(lower)] += lower
        meat = backend.to_host(sums[:, 0])[:, shape.square]
        return meat, np.bincount(owners, minlength=keys)


class ClusterRobust(Together):
    """CR1. With two columns: the two one-way covariances, less that of their combinations."""

    def __init__(self, predictor: Predictor, columns: pa.Schema) -> None:
        ways = [way for size in (1, 2) for way in combinations(columns, size)]
        self.ways = [Clustered(predictor, pa.schema(way)) for way in ways]
        super().__init__(self.ways)

    def __reduce__(self) -> tuple[Any, ...]:
        return Together, (list(self),)  # Only the caller finishes.

    def finish(self, states: States[ClusterSums], backend: Backend) -> Meat:
        fit, total, counts = self.ways[0].predictor.estimates, 0.0, []
        with np.errstate(all="ignore"):
            shrink = (fit.statistic("n")[:, 0] - 1) / fit.statistic("df_resid")[:, 0]
            for way, state in zip(self.ways, states, strict=True):
                meat, count = way.meat(state, backend)
                factor = shrink * count / np.where(count > 1, count - 1, np.nan)
                total = total + (-1) ** (len(way.columns) - 1) * factor[:, None, None] * meat
                counts.append(count)
        fewest = np.min(counts, axis=0)[:, None].astype(float)
        stats = {"clusters": fewest, "df_tests": np.where(fewest > 1, fewest - 1, np.nan)}
        return Meat(total, stats, was_negative=len(self.ways) > 1 and _clip_eigenvalues(total))


def _clip_eigenvalues(meat: Array) -> bool:
    """Set the negative ones to 0, in place, and return whether there were any.

    The meat is in orthonormal coordinates, so this does not depend on units or reference levels.
    """
    keys = np.flatnonzero(np.isfinite(meat).all(axis=(1, 2)))
    values, vectors = np.linalg.eigh(meat[keys])
    meat[keys] -= (vectors * np.minimum(values, 0)[:, None]) @ vectors.swapaxes(1, 2)
    return bool((values[:, 0] < -_ROUNDING * abs(values).max(axis=1)).any())
