"""From a state's sums to the normal equations of a coded design."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import combinations_with_replacement, compress
from operator import or_

import numpy as np

from ..backends import Backend
from ..backends.packing import packing
from ..columns import Array
from ..design.contrasts import Contrasts
from ..design.plan import Design, Factor, Piece, joint, ordered
from ..design.terms import term_label
from ..errors import FormulaError
from .cross_products import CrossProducts
from .equations import GramBatch


def level_use(states: Sequence[CrossProducts], factor: int, backend: Backend) -> Array:
    """By key and level, whether any of the states, which share an index, has a usable row."""
    return reduce(or_, (backend.to_host(_has_rows(sums, factor, backend)) for sums in states))


def varying_indicators(sums: CrossProducts, backend: Backend) -> set[int]:
    """The booleans that have both levels within some key, found for all of them at once."""
    if not (sums.design and (indicators := sums.design.indicators)):
        return set()
    places = backend.to_device(sums.gram.packing.diagonal[list(indicators.values())])
    varies = (sums.gram.packed.used[:, 0].take(places, axis=1) > 0).any(axis=0)
    return set(compress(indicators, backend.to_host(varies)))


def _has_rows(sums: CrossProducts, factor: int, backend: Backend) -> Array:
    assert sums.design is not None and sums.levels is not None
    if (column := sums.design.indicators.get(factor)) is None:
        plan = next(plan for plan in sums.design.tables if plan.factors == (factor,))
        return sums.levels.tables[factor,].used[:, :, 0, plan.pairs.index((0, 0))] > 0
    # The origin is one of the column's values, and only the other one adds to its square.
    shape, packed, origin, _ = sums.gram.grams
    varies, has_any = packed[:, 0, int(shape.diagonal[column])] > 0, sums.gram.weight > 0
    levels = [varies | (has_any & (origin[:, column] == value)) for value in (0, 1)]
    return backend.xp.stack(levels, axis=1)


class Arrangement:
    """Where the entries of a coded design's equations are to be found in a state.

    The state may be of a larger design, as long as it holds every product that is needed.
    """

    def __init__(self, sums: CrossProducts, contrasts: Contrasts | None, backend: Backend) -> None:
        """With no `contrasts`, the equations are the state's Grams, and have no intercept."""
        self.sums, self.backend = sums, backend
        sums.reserve(backend)
        self.packing, self.intercept = sums.gram.packing, False
        self.stored_error = np.zeros(self.packing.terms)
        self.is_whole = contrasts is None or contrasts.is_all_of(sums.design)
        if contrasts is not None:
            self.contrasts, self.intercept = contrasts, contrasts.design.formula.intercept
            self.stored_error = contrasts.stored_error
        if not self.is_whole:
            self._locate(self.contrasts)

    def _locate(self, contrasts: Contrasts) -> None:
        design, held = contrasts.design, self.sums.design or contrasts.design
        self.packing = packing(contrasts.size, len(design.formula.targets))
        self.features = _find_features(design, held)
        self.factors = find_factors(design.factors, held.factors)
        self.codes = {
            f: self.sums.index.levels[self.factors[f]].codes_of(contrasts.levels[f])
            for f in joint(*(piece for piece, _ in contrasts.sparse))
        }
        targets = np.arange(self.packing.targets)
        self.columns = np.concatenate([contrasts.dense[0], contrasts.size + targets])
        self.sources = self.features[
            np.concatenate([contrasts.dense[1], len(design.features) + targets])
        ]

    def equations(self, keys: Array | None = None) -> GramBatch:
        """For these codes of the state's keys, or for all. They may share the state's arrays."""
        backend, xp = self.backend, self.backend.xp
        _, gram, origin, float64_squares = self.sums.gram.grams
        if keys is not None:
            keys = backend.to_device(keys)
            gram, origin = gram[keys], origin[keys]
            float64_squares = None if float64_squares is None else float64_squares[keys]
        if self.is_whole:
            return self._batch(gram, origin, float64_squares)
        columns, sources = backend.to_device(self.columns), backend.to_device(self.sources)

        def spread(values: Array) -> Array:
            placed = xp.zeros((len(values), self.packing.width))
            placed[:, columns] = values[:, sources]
            return placed

        squares = None if float64_squares is None else spread(float64_squares)
        batch = self._batch(self._dense(gram), spread(origin), squares)
        keys = xp.arange(len(gram)) if keys is None else keys
        for piece, span in self.contrasts.sparse:
            self._add_crossed(batch, keys, piece, span)
        for first, second in combinations_with_replacement(self.contrasts.sparse, 2):
            self._add_joint(batch.gram, keys, first, second)
        if squares is not None and self.contrasts.sparse:
            self._match_constant(batch, keys)
        return batch

    def _batch(self, gram: Array, origin: Array, squares: Array | None) -> GramBatch:
        return GramBatch(self.packing, gram, origin, squares, self.stored_error, self.intercept)

    def _dense(self, held: Array) -> Array:
        targets, device = self.packing.targets, self.backend.to_device
        a, b = packing(len(self.columns) - targets, targets).pairs.T
        gram = self.backend.xp.zeros((len(held), 2, self.packing.length))
        sources = self.sums.gram.packing.position(self.sources[a], self.sources[b])
        places = self.packing.position(self.columns[a], self.columns[b])
        gram[:, :, device(places)] = held[:, :, device(sources)]
        return gram

    def _cells(
        self, keys: Array, *placed: tuple[Piece, range]
    ) -> tuple[list[Array], Array, Callable[[int, int], int]]:
        """For the cells in which the pieces meet: their columns, their sums, and a pair's place."""
        factors = joint(*(piece for piece, _ in placed))
        held = tuple(sorted(self.factors[factor] for factor in factors))
        assert self.sums.design is not None and self.sums.levels is not None
        plan = next((plan for plan in self.sums.design.tables if plan.factors == held), None)
        if plan is None:
            raise FormulaError("The moments do not hold the products that this formula needs.")
        levels = self.contrasts.cells(factors)
        columns = [self.contrasts.columns_of(piece, span, levels, np) for piece, span in placed]
        codes = {self.factors[f]: self.codes[f][levels[f]] for f in factors}
        present = np.min([*columns, *codes.values()], axis=0) >= 0
        cells = [self.backend.to_device(codes[factor][present])[None, :] for factor in held]
        sums = self.sums.levels.tables[held].array[keys[:, None], *cells]
        places = {pair: place for place, pair in enumerate(plan.pairs)}

        def place(a: int, b: int) -> int:
            if (pair := ordered(a, b)) not in places:
                raise FormulaError("The moments do not hold the products that this formula needs.")
            return places[pair]

        return [column[present] for column in columns], sums.swapaxes(1, 2), place

    def _add_crossed(self, batch: GramBatch, keys: Array, piece: Piece, span: range) -> None:
        """A piece against the dense columns."""
        (rows,), sums, place = self._cells(keys, (piece, span))
        pairs = np.array([place(self.features[piece.feature], source) for source in self.sources])
        self._place(batch, rows, sums[..., self.backend.to_device(pairs)])

    def _match_constant(self, batch: GramBatch, keys: Array) -> None:
        """Take the constant's sums from an exact table.

        The reference level is the constant less the other levels, and so would get its rounding.
        """
        assert self.sums.design is not None and self.sums.levels is not None
        xp, wanted = self.backend.xp, [(0, source) for source in self.sources.tolist()]
        for plan in self.sums.design.tables:
            if set(wanted) <= set(plan.pairs):
                pairs = self.backend.to_device(np.array(list(map(plan.pairs.index, wanted))))
                table = self.sums.levels.tables[plan.factors].used[keys][..., pairs]
                cells = table.reshape(len(keys), -1, 2, len(wanted)).swapaxes(1, 2)
                ones = xp.zeros((len(keys), 2, 1, cells.shape[2]))
                total = xp.zeros(cells[:, :, :1].shape)
                ones[:, 0] = 1.0
                self.backend.multiply_add(total, ones, cells)
                self._place(batch, np.arange(1), total)
                batch.float64_squares[:, 0] = 0.0  # type: ignore[index]
                return

    def _place(self, batch: GramBatch, rows: Array, products: Array) -> None:
        """Products with the dense columns, moved from zero to their origin."""
        xp, device = self.backend.xp, self.backend.to_device
        products = xp.ascontiguousarray(products)
        shift = xp.zeros((len(products), 2, 1, len(self.columns)))
        shift[:, 0, 0, 1:] = -batch.origin[:, device(self.columns[1:])]
        self.backend.multiply_add(products, products[..., :1].copy(), shift)
        places = self.packing.position(rows[:, None], self.columns[None, :])
        batch.gram[:, :, device(places)] = products

    def _add_joint(
        self, gram: Array, keys: Array, first: tuple[Piece, range], second: tuple[Piece, range]
    ) -> None:
        (rows, columns), sums, place = self._cells(keys, first, second)
        pair = place(self.features[first[0].feature], self.features[second[0].feature])
        gram[:, :, self.backend.to_device(self.packing.position(rows, columns))] = sums[..., pair]


def find_factors(wanted: Sequence[Factor], held: Sequence[Factor]) -> Sequence[int]:
    return range(len(held)) if wanted is held else [find_factor(one, held) for one in wanted]


def find_factor(wanted: Factor, held: Sequence[Factor]) -> int:
    for number, factor in enumerate(held):
        if factor.values == wanted.values:
            return number
    raise FormulaError(f"The moments do not hold {wanted.label!r} as a category.")


def _find_features(design: Design, held: Design) -> Array:
    """For each dense column of `design`, its number in `held`."""
    if design is held:
        return np.arange(len(design.dense))
    for term in design.dense:
        if frozenset(term) not in held.numbers:
            raise FormulaError(f"The moments do not hold {term_label(term)!r}.")
    found = np.array([held.numbers[frozenset(term)] for term in design.dense])
    takes_a_target = (found[: len(design.features)] >= len(held.features)).any()
    if takes_a_target and len(held.formula.targets) > 1:
        raise FormulaError("The moments do not hold the products of their targets with each other.")
    return found
