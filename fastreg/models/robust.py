"""Sandwich errors, from a second pass over the residuals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa

from ..backends import Backend, Sample
from ..columns import Array, Block, Numbers, numbers_of
from ..design.numbering import Keys
from ..design.plan import padded_pairs
from ..design.rows import Rows
from ..engine.arrange import Arrangement
from ..engine.index import Codes
from ..engine.packing import packing
from ..engine.runner import Reducer, States, Together
from ..engine.solve import Equations
from ..engine.sums import Sums, grown
from ..errors import warn
from ..machine import check_fits
from .estimates import Estimates
from .predictor import Predictor

COVARIANCES = ("classical", "hc0", "hc1", "hc2", "hc3")
_BYTES_FOR_COPIES = 256 << 20
_VALUES_IN_A_BATCH = 1 << 20
_EXACT_WHITENING_TERMS = 200
_ONE_PAIR = np.array([[0, 0]])


def _scores(predictor: Predictor, rows: Rows, codes: Codes) -> tuple[Array, Array]:
    """Each row's weighted residual, and its linear predictor."""
    eta = predictor.linear(rows, codes)
    residuals = predictor.residuals(eta, rows, codes)[0]
    return residuals if rows.precision is None else residuals * rows.precision, eta[0]


@dataclass(frozen=True)
class Heteroscedastic:
    """Gathers sum_r score_r^2 z_r z_r', as one more weighted Gram."""

    predictor: Predictor
    kind: str
    exact: bool

    def start(self, backend: Backend) -> Sums:
        coding, terms = self.predictor.form.coding, self.predictor.estimates.coef.shape[2]
        shape = packing(len(coding.design.features) if coding else terms, 1)
        return Sums(
            shape,
            self.predictor.index,
            coding.design if coding else None,
            self.exact,
            backend.xp,
            probes=False,
        )

    def update(self, state: Sums, block: Block, backend: Backend) -> None:
        predictor, form = self.predictor, self.predictor.form
        rows, codes = predictor.rows(block, backend)
        with np.errstate(all="ignore"):
            scores, eta = _scores(predictor, rows, codes)
            weights = scores**2 if rows.counts is None else scores**2 * rows.counts
            if self.kind in ("hc2", "hc3"):
                room = 1 - self._leverage(rows, codes, eta)
                # A row that is fitted exactly has no residual to inflate.
                room = backend.xp.where(room > 1e-12, room, np.inf)
                weights /= room if self.kind == "hc2" else room**2
        if form.coding:
            columns = rows.numbers(form.coding.design.features[1:])
        else:
            columns = predictor.basis(rows, codes).columns
        state.add_products(
            Sample([*columns, Numbers(scores)], rows.status, weights), codes, backend
        )

    def _leverage(self, rows: Rows, codes: Codes, eta: Array) -> Array:
        predictor, family = self.predictor, self.predictor.form.family
        leverage = predictor.squared_length(
            predictor.basis(rows, codes), "root", lambda: predictor.estimates.root
        )
        leverage = leverage * family.variance(eta, rows.xp) if family else leverage
        return leverage if rows.precision is None else leverage * rows.precision

    def finish(self, state: Sums, backend: Backend) -> tuple[Array, dict[str, Array]]:
        fit, coding = self.predictor.estimates, self.predictor.form.coding
        arrangement = Arrangement(state, coding, backend) if coding else None
        keys, terms = np.arange(len(fit.coef)), fit.coef.shape[2]
        meat = np.empty((len(keys), terms, terms))
        for batch in np.array_split(keys, 1 + len(keys) * terms**2 // _VALUES_IN_A_BATCH):
            if len(batch):
                equations = (
                    arrangement.equations(batch) if arrangement else state.equations(batch, backend)
                )
                meat[batch] = _whitened(equations, fit, batch, backend)
        if self.kind == "hc1":
            with np.errstate(all="ignore"):
                meat *= (fit.statistic("n") / fit.statistic("df_resid"))[..., None]
        return meat, {}


def _whitened(equations: Equations, fit: Estimates, keys: Array, backend: Backend) -> Array:
    """R G R', with G moved to the fit's origin. It cancels as much as the fit itself did."""
    assert fit.root is not None
    xp, terms = backend.xp, equations.packing.terms
    gram = equations.about(backend.to_device(fit.origin[keys]), backend).gram
    root = backend.to_device(fit.root[keys])
    if terms > _EXACT_WHITENING_TERMS:
        square = xp.stack([equations.packing.symmetric(packed[0], xp) for packed in gram])
        return backend.to_host(root @ square @ root.swapaxes(1, 2))
    steps = np.arange(terms)
    square = gram[:, :, backend.to_device(equations.packing.position(steps[:, None], steps))]
    left = xp.stack([root, xp.zeros(root.shape)], axis=1)
    half, whole = xp.zeros(left.shape), xp.zeros(left.shape)
    backend.multiply_add(half, left, square)
    backend.multiply_add(whole, half, left.swapaxes(2, 3))
    return backend.to_host(whole[:, 0])


class ClusterSums:
    """For each cluster, the sums of score_r z_r: first the dense terms, then each piece's cells.

    They are taken about zero. Double-double has the digits to move them to the origin afterwards.
    """

    def __init__(self, keys: Keys, shapes: list[tuple[int, ...]], xp: Any) -> None:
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
        coding = self.predictor.form.coding
        return coding.dense[0] if coding else np.arange(self.predictor.estimates.coef.shape[2])

    @cached_property
    def _spans(self) -> list[range]:
        coding = self.predictor.form.coding
        return [span for _, span in coding.sparse] if coding else []

    @cached_property
    def _pairs(self) -> Array:
        return padded_pairs(np.array([(0, j) for j in range(len(self._dense))]))

    def start(self, backend: Backend) -> ClusterSums:
        kinds = [pa.int64()] * (self.predictor.index.keys is not None) + self.columns.types
        shapes: list[tuple[int, ...]] = [(1, 2, len(self._pairs))]
        shapes += [(len(span), 2, 1) for span in self._spans]
        return ClusterSums(Keys(list(map(str, range(len(kinds)))), kinds), shapes, backend.xp)

    def update(self, state: ClusterSums, block: Block, backend: Backend) -> None:
        rows, codes = self.predictor.rows(block, backend)
        with np.errstate(all="ignore"):
            scores = _scores(self.predictor, rows, codes)[0]
            scores = scores if rows.counts is None else scores * rows.counts
        basis, usable = self.predictor.basis(rows, codes), rows.usable()
        group = [] if codes.keys is None else [(Numbers(codes.keys), pa.int64())]
        clusters = state.keys.encode(group + rows.keys(self.columns.names), usable, backend, True)
        state.make_room(backend)
        if not len(state.keys):
            return
        dense = state.arrays[0][:, 0]
        backend.cell_sums(Sample(basis.columns, rows.status, scores), clusters, self._pairs, dense)
        for (terms, values), span, sums in zip(
            basis.entries, self._spans, state.arrays[1:], strict=True
        ):
            with np.errstate(all="ignore"):
                sample = Sample(
                    [], rows.status | (terms < 0), scores if values is None else scores * values
                )
            backend.cell_sums(
                sample,
                clusters * len(span) + (terms - span.start),
                _ONE_PAIR,
                sums.reshape(-1, 2, 1),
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
        root, shape = backend.to_device(fit.root), packing(terms, 0)
        sums = xp.zeros((keys, 2, shape.length))
        step = max(1, _VALUES_IN_A_BATCH // (terms**2 if is_keyed else terms))
        for batch in (slice(i, min(i + step, count)) for i in range(0, count, step)):
            scores = self._scores(state, batch, owners[batch], backend)
            if is_keyed:
                owner = backend.to_device(owners[batch])
                white = np.einsum("gij,gj->gi", root[owner], scores)
                sample = Sample([Numbers(white)], xp.zeros(len(white), np.uint8))
                backend.cell_sums(sample, owner, shape.pairs + 1, sums)
            else:
                white = scores @ root[0].T
                lower = (white.T @ white)[xp.tri(terms, dtype=bool)]
                sums[0, 0, : len(lower)] += lower
        steps = np.arange(terms)
        meat = backend.to_host(sums[:, 0])[:, shape.position(steps[:, None], steps)]
        return meat, np.bincount(owners, minlength=keys)


class ClusterRobust(Together):
    """CR1. With two columns: the two one-way covariances, less that of their combinations."""

    def __init__(self, predictor: Predictor, columns: pa.Schema) -> None:
        ways = [way for size in (1, 2) for way in combinations(columns, size)]
        self.ways = [Clustered(predictor, pa.schema(way)) for way in ways]
        super().__init__(self.ways)

    def __reduce__(self) -> tuple[Any, ...]:
        return Together, (list(self),)  # Only the caller finishes.

    def finish(
        self, states: States[ClusterSums], backend: Backend
    ) -> tuple[Array, dict[str, Array]]:
        fit, total, counts = self.ways[0].predictor.estimates, 0.0, []
        with np.errstate(all="ignore"):
            shrink = (fit.statistic("n")[:, 0] - 1) / fit.statistic("df_resid")[:, 0]
            for way, state in zip(self.ways, states, strict=True):
                meat, count = way.meat(state, backend)
                factor = shrink * count / np.where(count > 1, count - 1, np.nan)
                total = total + (-1) ** (len(way.columns) - 1) * factor[:, None, None] * meat
                counts.append(count)
        fewest = np.min(counts, axis=0)[:, None].astype(float)
        if fewest.max() < 2:
            warn("Clustered errors need two clusters or more, so the standard errors are NaN.")
        return total, {"clusters": fewest, "df_tests": np.where(fewest > 1, fewest - 1, np.nan)}


def sandwich(fit: Estimates, kind: str, clusters: pa.Schema | None, exact: bool) -> Reducer[Any]:
    """The reducer for a fit of one target. Its `finish` gives the meat, and further statistics."""
    predictor = Predictor(fit, fit.selection, "nan")
    return (
        ClusterRobust(predictor, clusters) if clusters else Heteroscedastic(predictor, kind, exact)
    )
