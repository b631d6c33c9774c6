"""From a state's sums to the normal equations of a coded design."""

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement

import numpy as np
import pyarrow as pa

from ..backends import Backend, bookkeeping
from ..backends.packing import packing
from ..columns import Array
from ..design.contrasts import Contrasts, sorted_levels, take
from ..design.frame import term_label
from ..design.plan import Design, Factor, Piece, joint, ordered
from ..errors import DataError, FormulaError
from ..machine import check_fits, in_parallel
from ..solvers.directions import Directions
from ..solvers.least_squares import Solution, solve
from .cross_products import COUNT, CrossProducts
from .equations import GramBatch

# A batch fits in a cache of the CPU, or else repays the launches on a GPU.
_VALUES_IN_A_BATCH, _VALUES_IN_A_GPU_BATCH = 1 << 19, 1 << 26
# Squares of values beyond these limits overflow, or vanish, in float64.
_LARGEST_SQUARE, _SMALLEST_SQUARE = 1e300, 1e-280
_LARGEST_WEIGHT = 1.001e130


def level_use(states: Sequence[CrossProducts], factor: int, backend: Backend) -> Array:
    """By key and level, whether any of the states, which share an index, has a usable row."""
    index = states[0].index
    used = np.zeros((index.key_count, len(index.levels[factor])), bool)
    for sums in states:
        sums.make_room(backend)
        plan = next(plan for plan in sums.table_plans if plan.factors == (factor,))
        weights = sums.tables[factor,][: len(used), : used.shape[1], 0, plan.pairs.index((0, 0))]
        used |= backend.to_host(weights > 0)
    return used


def settle_levels(
    states: Sequence[CrossProducts], design: Design, backend: Backend
) -> tuple[pa.Array, ...]:
    """For each factor of the design, the levels that have a usable row, in order."""
    index, settled = states[0].index, []
    for factor in design.factors:
        held = find_factor(factor, index.factors)
        used = np.flatnonzero(level_use(states, held, backend).any(axis=0))
        levels = take(index.levels[held].values(), used)
        settled.append(take(levels, sorted_levels(factor, levels)))
    return tuple(settled)


class Arrangement:
    """Where the entries of a coding's equations are to be found in a state.

    The state may be of a larger design, as long as it holds every product that is needed.
    """

    def __init__(self, sums: CrossProducts, contrasts: Contrasts, backend: Backend) -> None:
        self.sums, self.contrasts, self.backend = sums, contrasts, backend
        sums.make_room(backend)
        design, held = contrasts.design, sums.design or contrasts.design
        self.packing = packing(contrasts.size, len(design.formula.targets))
        self.is_whole = design is held and not design.factors
        if self.is_whole:
            return
        self.features = _find_features(design, held)
        self.factors = [find_factor(factor, held.factors) for factor in design.factors]
        self.codes = [
            sums.index.levels[factor].codes_of(levels)
            for factor, levels in zip(self.factors, contrasts.levels, strict=True)
        ]
        targets = np.arange(self.packing.targets)
        self.columns = np.concatenate([contrasts.dense[0], contrasts.size + targets])
        self.sources = self.features[
            np.concatenate([contrasts.dense[1], len(design.features) + targets])
        ]

    def equations(self, keys: Array) -> GramBatch:
        """For these codes of the state's keys."""
        sums, backend, xp = self.sums, self.backend, self.backend.xp
        held = sums.equations(keys, backend)
        gram, origin, float64_squares = held.gram, held.origin, held.float64_squares
        if not self.is_whole:
            columns, sources = backend.to_device(self.columns), backend.to_device(self.sources)

            def spread(values: Array) -> Array:
                placed = xp.zeros((len(keys), self.packing.width))
                placed[:, columns] = values[:, sources]
                return placed

            gram, origin = self._dense(gram), spread(origin)
            float64_squares = None if float64_squares is None else spread(float64_squares)
            for piece, span in self.contrasts.sparse:
                self._add_crossed(gram, origin, keys, piece, span)
            for first, second in combinations_with_replacement(self.contrasts.sparse, 2):
                self._add_joint(gram, keys, first, second)
        intercept = self.contrasts.design.formula.intercept
        return GramBatch(
            self.packing, gram, origin, float64_squares, self.contrasts.noise, intercept
        )

    def _dense(self, held: Array) -> Array:
        targets, device = self.packing.targets, self.backend.to_device
        a, b = packing(len(self.columns) - targets, targets).pairs.T
        gram = self.backend.xp.zeros((len(held), 2, self.packing.length))
        sources = self.sums.packing.position(self.sources[a], self.sources[b])
        places = self.packing.position(self.columns[a], self.columns[b])
        gram[:, :, device(places)] = held[:, :, device(sources)]
        return gram

    def _cells(
        self, keys: Array, *placed: tuple[Piece, range]
    ) -> tuple[list[Array], Array, Callable[[int, int], int]]:
        """For the cells in which the pieces meet: their columns, their sums, and a pair's place."""
        factors = joint(*(piece for piece, _ in placed))
        held = tuple(sorted(self.factors[factor] for factor in factors))
        plan = next((plan for plan in self.sums.table_plans if plan.factors == held), None)
        if plan is None:
            raise FormulaError("The moments do not hold the products that this formula needs.")
        grid = np.indices([len(self.contrasts.levels[f]) for f in factors]).reshape(
            len(factors), -1
        )
        levels = dict(zip(factors, grid, strict=True))
        columns = [self.contrasts.columns_of(piece, span, levels, np) for piece, span in placed]
        codes = {self.factors[f]: self.codes[f][levels[f]] for f in factors}
        present = np.min([*columns, *codes.values()], axis=0) >= 0
        cells = [self.backend.to_device(codes[factor][present])[None, :] for factor in held]
        sums = self.sums.tables[held][self.backend.to_device(keys)[:, None], *cells]
        places = {pair: place for place, pair in enumerate(plan.pairs)}

        def place(a: int, b: int) -> int:
            if (pair := ordered(a, b)) not in places:
                raise FormulaError("The moments do not hold the products that this formula needs.")
            return places[pair]

        return [column[present] for column in columns], sums.swapaxes(1, 2), place

    def _add_crossed(
        self, gram: Array, origin: Array, keys: Array, piece: Piece, span: range
    ) -> None:
        """A piece against the dense columns, moved from zero to their origin."""
        xp, device = self.backend.xp, self.backend.to_device
        (rows,), sums, place = self._cells(keys, (piece, span))
        pairs = np.array([place(self.features[piece.feature], source) for source in self.sources])
        products = xp.ascontiguousarray(sums[..., device(pairs)])
        shift = xp.zeros((len(keys), 2, 1, len(pairs)))
        shift[:, 0, 0, 1:] = -origin[:, device(self.columns[1:])]
        self.backend.multiply_add(products, products[..., :1].copy(), shift)
        gram[:, :, device(self.packing.position(rows[:, None], self.columns[None, :]))] = products

    def _add_joint(
        self, gram: Array, keys: Array, first: tuple[Piece, range], second: tuple[Piece, range]
    ) -> None:
        (rows, columns), sums, place = self._cells(keys, first, second)
        pair = place(self.features[first[0].feature], self.features[second[0].feature])
        gram[:, :, self.backend.to_device(self.packing.position(rows, columns))] = sums[..., pair]


def find_factor(wanted: Factor, held: Sequence[Factor]) -> int:
    for number, factor in enumerate(held):
        if factor.values == wanted.values:
            return number
    raise FormulaError(f"The moments do not hold {wanted.label!r} as a category.")


def _find_features(design: Design, held: Design) -> Array:
    """For each dense column of `design`, its number in `held`."""
    for term in design.dense:
        if frozenset(term) not in held.numbers:
            raise FormulaError(f"The moments do not hold {term_label(term)!r}.")
    found = np.array([held.numbers[frozenset(term)] for term in design.dense])
    if (found[: len(design.features)] >= len(held.features)).any() and len(
        held.formula.targets
    ) > 1:
        raise FormulaError("The moments do not hold the products of their targets with each other.")
    return found


def check_range(sums: CrossProducts, is_weighted: bool, backend: Backend) -> None:
    """Refuse weights, and columns, whose squares float64 cannot hold in some group."""
    count = sums.index.key_count
    xp, here = bookkeeping(count * sums.packing.width, backend)
    gram = sums.gram[:count, 0]
    if is_weighted:
        weights, counts = backend.to_host(gram[:, 0].copy()), sums.tally(COUNT, backend)
        means = weights[counts > 0] / counts[counts > 0]
        if not (means <= _LARGEST_WEIGHT).all() or (means < 1 / _LARGEST_WEIGHT).any():
            raise _out_of_range("the weights", bool((means < 1 / _LARGEST_WEIGHT).any()))
    squares = here(gram.take(backend.to_device(sums.packing.diagonal), axis=1))
    if float(squares.max()) < _LARGEST_SQUARE and float(squares.min()) > _SMALLEST_SQUARE:
        return
    totals = here(gram.take(backend.to_device(sums.packing.starts), axis=1))
    with np.errstate(all="ignore"):
        root_weight = xp.sqrt(squares[:, :1])
        sizes = xp.maximum(abs(totals) / root_weight, abs(here(sums.origin[:count])) * root_weight)
    is_tiny = (squares <= _SMALLEST_SQUARE) & (sizes > 0) & (sizes < _SMALLEST_SQUARE**0.5)
    tiny, huge = (backend.to_host(m.any(axis=0)) for m in (is_tiny, ~(squares < _LARGEST_SQUARE)))
    for column in np.flatnonzero(tiny | huge).tolist():
        named = repr(term_label(sums.design.dense[column])) if sums.design else "a column"
        raise _out_of_range(named if column else "the counts", tiny[column])


def _out_of_range(named: str, is_tiny: bool) -> DataError:
    return DataError(
        f"The values of {named} are too {'small' if is_tiny else 'large'} to square. "
        "Rescale them to between 1e-130 and 1e130."
    )


def solve_keys(
    equations: Callable[[Array], GramBatch],
    keys: Array,
    width: int,
    backend: Backend,
    move: Callable[[Array], Array] | None = None,
) -> Solution:
    """As `solve` for each of `keys`, in batches that keep the working memory small."""
    what = f"Solving for {width:,} terms" + f" in {len(keys):,} groups" * (len(keys) > 1)
    check_fits(8 * width**2 * (len(keys) + 4), backend.memory(), what, "Use fewer of them.")
    values, threads = _VALUES_IN_A_BATCH, backend.threads
    if backend.xp is not np:
        values, threads = min(_VALUES_IN_A_GPU_BATCH, backend.memory() >> 9), 1
    size = max(1, values // width**2)
    first = solve(equations(keys[:size]), backend, move)
    if len(keys) <= size:
        return first
    xp = np if isinstance(first.coef, np.ndarray) else backend.xp
    whole = Solution(True, *(xp.empty((len(keys), *a.shape[1:])) for a in first.arrays()))

    def store(start: int) -> tuple[bool, Directions | None]:
        part = solve(equations(keys[start : start + size]), backend, move) if start else first
        for array, values in zip(whole.arrays(), part.arrays(), strict=True):
            array[start : start + size] = values
        return part.is_precise, part.null and part.null.renumbered(np.arange(start, start + size))

    verdicts, nulls = zip(*in_parallel(store, range(0, len(keys), size), threads), strict=True)
    whole.is_precise, whole.null = all(verdicts), Directions.joined(nulls)
    return whole
