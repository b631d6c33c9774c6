"""Sums on the host with fewer keys or levels: some left out, or several added together."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..backends import host
from ..columns import Array, take, to_arrow
from ..design.encoders import Encoder, KeyEncoder
from ..design.index import Codes, Index
from .arrange import level_use
from .cross_products import CrossProducts


def _taken(
    sums: CrossProducts, codes: Array, keys: pa.Table | None, levels: Sequence[Array] | None = None
) -> CrossProducts:
    """A copy of the keys with these codes, named by the rows of `keys`, and of these levels."""
    assert sums.design is not None
    encoders = sums.index.levels
    if levels is not None:
        pairs = zip(encoders, levels, strict=True)
        encoders = [Encoder.of(take(known.values(), kept)) for known, kept in pairs]
    index = Index(sums.index.factors, encoders, None if keys is None else KeyEncoder.of(keys), True)
    part = CrossProducts.of(sums.design, index, True, np)
    part.reserve(host())
    part.gram.packed.used[...] = sums.gram.packed.used[codes]
    part.gram.origin.used[...] = sums.gram.origin.used[codes]
    for names, table in sums.totals.tables.items():
        part.totals.table(names, host()).used[...] = table.used[codes]
    for factors, table in sums.levels.tables.items() if sums.levels else ():
        assert part.levels is not None
        cells = np.ix_(codes, *(levels[f] for f in factors)) if levels else codes
        part.levels.tables[factors].used[...] = table.used[cells]
    part.rows_read, part.gaps = sums.rows_read, dict(sums.gaps)
    return part


def without_unused(sums: CrossProducts, is_gone: Array) -> CrossProducts:
    """Less the keys that are marked, and the levels that have no rows."""
    keys, host_ = sums.index.keys, host()
    kept = np.arange(1) if keys is None else np.flatnonzero(~is_gone)
    used = [level_use([sums], f, host_).any(axis=0) for f in range(len(sums.index.levels))]
    if len(kept) == sums.gram.keys and all(levels.all() for levels in used):
        return sums
    names = None if keys is None else keys.values().take(to_arrow(kept))
    return _taken(sums, kept, names, [np.flatnonzero(levels) for levels in used])


def rolled_up(sums: CrossProducts, table: pa.Table | None) -> CrossProducts:
    """Row k of the table is the new key of key k. With no table, all are added together."""
    owners, keys = np.zeros(sums.gram.keys, np.int64), None
    if table is not None:
        encoder = KeyEncoder(table.column_names, table.schema.types)
        owners, keys = encoder.codes_of(table, grow=True), encoder.values()
    order = np.argsort(owners, kind="stable")
    firsts = np.flatnonzero(np.diff(owners[order], prepend=-1))
    ranks, step = np.arange(len(order)) - firsts[owners[order]], 1
    work = _taken(sums, order, _numbered(len(order)))
    levels = [np.arange(len(known)) for known in sums.index.levels]
    # In pairs, since one merge can add only one entry to each key.
    while len(moved := np.flatnonzero(ranks % (2 * step) == step)):
        work.add_at(_taken(work, moved, _numbered(len(moved))), Codes(moved - step, levels), host())
        step *= 2
    return _taken(work, firsts, keys)


def _numbered(count: int) -> pa.Table:
    return pa.table([to_arrow(np.arange(count))], ["key"])
