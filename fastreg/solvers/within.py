"""From the sums of one pass to the Gram of its columns with the effects projected out."""

from dataclasses import dataclass, replace

import numpy as np

from .. import backends
from ..columns import Array
from ..statistics.equations import GramBatch
from ..statistics.outer import outer_sums
from .laplacian import reciprocal
from .level_graph import LevelGraph, df_of_effects
from .precision import SPREAD_NOISE
from .schur import Schur, Solved, in_whole_vectors

_CENTRING_NOISE = 2.0**-47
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
    """For each effect, by level and column, without the constant."""
    schur: Schur
    is_converged: bool
    lost: Array | None
    """For three effects or more, a random vector in the null space of `schur`."""


def within(
    batch: GramBatch, sums: list[Array], graph: LevelGraph, earlier: Within | None = None
) -> Within:
    """The `sums` by level are about zero. They may be of what an `earlier` projection left."""
    host = backends.host()
    batch = batch.about(centres := batch.means(host), host)
    shape, schur = batch.packing, Schur(graph)
    weight, squares = batch.gram[:, 0, :1], np.maximum(batch.gram[:, 0, shape.diagonal], 0.0)

    def by_level(values: Array, owners: Array) -> Array:
        return values if graph.keys == 1 else values[owners]

    owners = np.concatenate([np.arange(0), *(graph.owners[j] for j in schur.rest)])
    largest, centred = graph.owners[schur.first], {}
    means = sums[schur.first][:, 1:] * schur.inverse[:, None]
    means -= by_level(centres[:, 1:], largest)
    for j in schur.rest:
        centred[j] = sums[j][:, 1:] - sums[j][:, :1] * by_level(centres[:, 1:], graph.owners[j])
    sides, lengths = schur.reduced(means, centred), by_level(np.sqrt(squares[:, 1:]), owners)
    solved, lost = _solved_and_probed(schur, sides * reciprocal(lengths))
    values = solved.values * lengths

    # The error of this form goes with the square of the solver's.
    explained = np.zeros((graph.keys, shape.width, shape.width))
    explained[:, 1:, 1:] = outer_sums(
        means, means * graph.weights[schur.first][:, None], largest, graph.keys
    )
    explained[:, 1:, 1:] += outer_sums(
        values, sides + solved.residuals * lengths, owners, graph.keys
    )
    gram, less = batch.gram.copy(), np.zeros(batch.gram.shape)
    less[:, 0] = -explained[:, shape.pairs[:, 0], shape.pairs[:, 1]]
    host.merge(gram, less, np.arange(graph.keys), None)
    gram[:, :, shape.starts[1:]] = 0.0

    projections, rounded = schur.expanded(means, values), None
    if earlier is None:
        weights = np.concatenate([np.zeros(0), *(graph.weights[j] for j in schur.rest)])
        sizes = centres**2 * weight
        sizes[:, 1:] += np.einsum(
            "kii->ki", outer_sums(values, values * weights[:, None], owners, graph.keys)
        )
        rounded = np.maximum(
            squares if batch.float64_squares is None else batch.float64_squares, squares
        )
        rounded += np.sqrt(squares) * np.sqrt(sizes) / 8
    else:
        squares, centres = earlier.squares, earlier.centres + centres
        centres[:, 0] = 1.0
        projections = [new + old for new, old in zip(projections, earlier.projections, strict=True)]
    # What is left of a term is noise if it is so next to the whole term, and not next to itself.
    stored = (
        np.maximum(np.pad(batch.stored_error, (0, shape.targets)), _CENTRING_NOISE) / SPREAD_NOISE
    )
    spreads = np.sqrt(squares * reciprocal(weight))
    scale = spreads + stored * np.hypot(spreads, centres)
    scale[:, 0] = batch.origin[:, 0]
    errors = SPREAD_NOISE * (np.arange(shape.terms) > 0)
    left = replace(batch, gram=gram, origin=scale, float64_squares=rounded, stored_error=errors)
    return Within(
        left,
        centres,
        squares,
        np.einsum("kii->ki", explained),
        projections,
        schur,
        solved.is_converged,
        lost,
    )


def _solved_and_probed(schur: Schur, sides: Array) -> tuple[Solved, Array | None]:
    """What solving cannot recover of any values lies in the null space."""
    if not schur.rest[1:]:
        return schur.solve(sides), None
    drawn = np.random.default_rng(0).standard_normal((schur.size, 1))
    length = np.sqrt(schur.graph.weights[0].sum())
    image = schur.times(in_whole_vectors(drawn))[:, :1] / length
    values, residuals, is_converged = schur.solve(np.hstack([sides, image]))
    return Solved(values[:, :-1], residuals[:, :-1], is_converged), drawn - values[:, -1:] * length


def freedom(found: Within) -> tuple[Array, list[Array], bool]:
    """By key, the effects' parameters besides the constant; by level, a random null vector; and
    whether there are dependencies that the components do not show.
    """
    schur, graph = found.schur, found.schur.graph
    df = df_of_effects(graph.counts, np.ones(len(graph.weights), bool))
    null = graph.shifts(np.random.default_rng(0))
    if found.lost is None or not found.is_converged:
        return df, null, False
    hidden = schur.expanded(np.zeros((len(schur.inverse), 1)), found.lost.copy())
    graph.normalise(hidden)
    pairs = zip(hidden, graph.weights, strict=True)
    if not any((abs(part[weights > 0]) > UNDETERMINED / 4).any() for part, weights in pairs):
        return df, null, False
    if schur.is_small:
        df = np.maximum(graph.counts[:, schur.first, schur.first] + schur.ranks() - 1, 0)
    return df, [shift + part[:, 0] for shift, part in zip(null, hidden, strict=True)], True
