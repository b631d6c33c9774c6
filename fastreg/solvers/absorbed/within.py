"""From the sums of one pass to the Gram of its columns with the effects projected out."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ... import backends
from ...columns import Array
from ...statistics.equations import GramBatch
from ...statistics.outer import outer_sums
from ..precision import SPREAD_NOISE
from .laplacian import reciprocal
from .level_graph import LevelGraph, df_of_effects
from .schur import Schur, SchurSolution, in_whole_vectors

_CENTRING_NOISE = 2.0**-47
# Sums about zero disagree by the rounding of a column's mean. With this share of its square in the
# column's length, the solver stops before it chases that into the null space.
_OFFSET_SHARE = 1e-4
UNDETERMINED = 1e-4
"""A row whose values along the null space add up to more than this is not determined."""


@dataclass
class Within:
    """Each column is its centre, plus a value for each of the row's levels, plus what is left."""

    batch: GramBatch
    """Of what is left, on the host. Its origin only sets the tolerance of the rank test."""
    centres: Array
    """By key and column, as are the `squares` about them."""
    squares: Array
    absorbed: Array
    """The part of the squares that this projection took."""
    projections: list[Array]
    """For each effect, by level and column, without the constant. On the graph's backend."""
    schur: Schur
    is_converged: bool
    lost: Array | None
    """For three effects or more, a random vector in the null space of `schur`."""


def within(
    batch: GramBatch, sums: list[Array], graph: LevelGraph, earlier: Within | None = None
) -> Within:
    """The `sums` by level are about zero. They may be of what an `earlier` projection left."""
    host = backends.host()
    centres = batch.means(host)
    batch, schur = batch.about(centres, host), Schur(graph)
    squares = np.maximum(batch.gram[:, 0, batch.packing.diagonal], 0.0)
    offsets = centres**2 * batch.gram[:, 0, :1]
    found = _project(schur, sums, centres[:, 1:], (squares + _OFFSET_SHARE * offsets)[:, 1:])
    projections, rounded = schur.expanded(found.means, found.solved.values), None
    if earlier is None:
        rounded = _rounded_squares(batch, squares, offsets + _sizes(schur, found.solved.values))
    else:
        squares, centres = earlier.squares, earlier.centres + centres
        centres[:, 0] = 1.0
        projections = [new + old for new, old in zip(projections, earlier.projections, strict=True)]
    left = replace(
        batch,
        gram=_less(batch, found.explained),
        origin=_scales(batch, centres, squares),
        float64_squares=rounded,
        stored_error=SPREAD_NOISE * (np.arange(batch.packing.terms) > 0),
    )
    absorbed, is_converged = np.einsum("kii->ki", found.explained), found.solved.is_converged
    return Within(left, centres, squares, absorbed, projections, schur, is_converged, found.lost)


class _Projection(NamedTuple):
    means: Array
    """In the levels of the largest effect."""
    solved: SchurSolution
    """The values of the other effects."""
    explained: Array
    """By key, the Gram of the projected columns, after a row and column of 0 for the constant."""
    lost: Array | None


def _project(schur: Schur, sums: list[Array], centres: Array, squares: Array) -> _Projection:
    """The solver's tolerance is relative to the `squares`."""
    graph, largest, owners = schur.graph, schur.graph.owners[schur.first], _rest(schur, "owners")

    def by_level(values: Array, owners: Array) -> Array:
        return graph.backend.to_device(values if graph.keys == 1 else values[owners])

    means = sums[schur.first][:, 1:] * schur.inverse[:, None]
    means -= by_level(centres, largest)
    centred = {}
    for j in schur.rest:
        centred[j] = sums[j][:, 1:] - sums[j][:, :1] * by_level(centres, graph.owners[j])
    sides, lengths = schur.reduced(means, centred), by_level(np.sqrt(squares), owners)
    unit, lost = _solved_and_probed(schur, sides * reciprocal(lengths))
    solved = SchurSolution(unit.values * lengths, unit.residuals * lengths, unit.is_converged)
    weighted = means * graph.backend_weights[schur.first][:, None]
    explained = graph.backend.to_host(outer_sums(means, weighted, largest, graph.keys))
    # Once it is made symmetric, the error of this form goes with the square of the solver's.
    rest = graph.backend.to_host(
        outer_sums(solved.values, sides + solved.residuals, owners, graph.keys)
    )
    explained += (rest + rest.swapaxes(1, 2)) / 2
    return _Projection(means, solved, np.pad(explained, ((0, 0), (1, 0), (1, 0))), lost)


def _rest(schur: Schur, field: str) -> Array:
    """A field of the graph, for the levels of all effects but the largest."""
    return np.concatenate([np.arange(0), *(getattr(schur.graph, field)[j] for j in schur.rest)])


def _sizes(schur: Schur, values: Array) -> Array:
    """By key and column, the squares of the solver's values, which may cancel in the rows."""
    backend = schur.graph.backend
    weighted = values * backend.to_device(_rest(schur, "weights"))[:, None]
    products = backend.to_host(
        outer_sums(values, weighted, _rest(schur, "owners"), schur.graph.keys)
    )
    return np.pad(np.einsum("kii->ki", products), ((0, 0), (1, 0)))


def _rounded_squares(batch: GramBatch, squares: Array, sizes: Array) -> Array:
    """Sums by level are float64 and about zero, so their rounding goes with the `sizes` too."""
    own = squares if batch.float64_squares is None else np.maximum(batch.float64_squares, squares)
    return own + np.sqrt(squares) * np.sqrt(sizes) / 8


def _less(batch: GramBatch, explained: Array) -> Array:
    shape, gram, negated = batch.packing, batch.gram.copy(), np.zeros(batch.gram.shape)
    negated[:, 0] = -explained[:, shape.pairs[:, 0], shape.pairs[:, 1]]
    backends.host().merge(gram, negated, np.arange(len(gram)), None)
    gram[:, :, shape.starts[1:]] = 0.0
    return gram


def _scales(batch: GramBatch, centres: Array, squares: Array) -> Array:
    """What is left of a term is noise if it is so next to the whole term, not next to itself."""
    errors = np.maximum(np.pad(batch.stored_error, (0, batch.packing.targets)), _CENTRING_NOISE)
    spreads = np.sqrt(squares * reciprocal(batch.gram[:, 0, :1]))
    scales = spreads + errors / SPREAD_NOISE * np.hypot(spreads, centres)
    scales[:, 0] = batch.origin[:, 0]
    return scales


def _solved_and_probed(schur: Schur, sides: Array) -> tuple[SchurSolution, Array | None]:
    """What solving cannot recover of any values lies in the null space."""
    if not schur.rest[1:]:
        return schur.solve(sides), None
    drawn = schur.graph.backend.to_device(np.random.default_rng(0).standard_normal((schur.size, 1)))
    length = float(np.sqrt(schur.graph.weights[0].sum()))
    image = schur.times(in_whole_vectors(drawn))[:, :1] / length
    values, residuals, is_converged = schur.solve(schur.xp.hstack([sides, image]))
    solved = SchurSolution(values[:, :-1], residuals[:, :-1], is_converged)
    return solved, drawn - values[:, -1:] * length


def freedom(found: Within) -> tuple[Array, list[Array], bool]:
    """By key, the effects' parameters besides the constant; by level, a random null vector; and
    whether there are dependencies that the components do not show.
    """
    schur, graph = found.schur, found.schur.graph
    df = df_of_effects(graph.counts, np.ones(len(graph.weights), bool))
    null = graph.shifts(np.random.default_rng(0))
    if found.lost is None or not found.is_converged:
        return df, null, False
    hidden = schur.expanded(schur.xp.zeros((len(schur.inverse), 1)), found.lost.copy())
    hidden = list(map(graph.backend.to_host, hidden))
    graph.normalise(hidden)
    pairs = zip(hidden, graph.weights, strict=True)
    if not any((abs(part[weights > 0]) > UNDETERMINED / 4).any() for part, weights in pairs):
        return df, null, False
    if schur.is_small:
        df = np.maximum(graph.counts[:, schur.first, schur.first] + schur.ranks() - 1, 0)
    return df, [shift + part[:, 0] for shift, part in zip(null, hidden, strict=True)], True
