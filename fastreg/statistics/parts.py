"""What a total remembers of each part in it, so that none is added twice or falsely taken out.

A part is known by a fingerprint of its sums. Their last bits depend on the order of the rows, the
threads and the backend, so fingerprints are compared to a tolerance, and are not hashes.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import pyarrow as pa

from ..backends import host
from ..columns import Array
from ..design.split import uniform
from ..errors import DataError
from ..text import count_text
from ..values import labels_of
from .cross_products import CrossProducts
from .equations import GramBatch

FINGERPRINT_LENGTH = 4
_SAME_SUMS, _SAME_DISCOUNT = 1e-11, 1e-12
# Of a column's squares about zero. Scatter below it may be rounding, which varies between runs.
_LEAST_SCATTER = 1e-18
FORGOTTEN = 1e-100
"""A count of rows, or a part's weight, below which discounts have left nothing."""


@dataclass(frozen=True, eq=False)
class Part:
    label: str | None
    n: float
    fingerprint: Array
    spreads: Array
    """Of each dense column within groups; or, for one that does not vary there, its size."""
    weight: Fraction = Fraction(1)
    """What it has been discounted by, in double-double as the sums have."""

    @classmethod
    def of(cls, sums: CrossProducts, label: str | None) -> "Part":
        return cls(label, float(sums.total("count", host()).sum()), *_fingerprint(sums))

    def __str__(self) -> str:
        named = "" if self.label is None else f" {self.label!r}"
        return f"the part{named} with n {count_text(self.n)}"


Parts = tuple[Part, ...]


def as_pair(value: Fraction) -> tuple[float, float]:
    high = float(value)
    return high, float(value - Fraction(high))


def from_pair(high: float, low: float) -> Fraction:
    return Fraction(high) + Fraction(low)


def reweighted(parts: Parts, factor: Fraction) -> Parts:
    weighted = (replace(part, weight=from_pair(*as_pair(part.weight * factor))) for part in parts)
    return tuple(part for part in weighted if part.weight > FORGOTTEN)


def joined(mine: Parts, theirs: Parts) -> Parts:
    labels = {part.label for part in mine} - {None}
    for part, alike in zip(theirs, _matches(mine, theirs), strict=True):
        if part.label in labels:
            raise DataError(
                f"These moments already hold a part labelled {part.label!r}. "
                "To replace it, subtract the old one first."
            )
        if alike and part.n:
            raise DataError(
                f"These moments already hold {mine[alike[0]]}, so its rows would count twice. "
                "If it is other rows that happen to have the same sums, give each part a label=."
            )
    return mine + theirs


def without(mine: Parts, theirs: Parts) -> tuple[Parts, Fraction, float]:
    """The parts that are left; what `theirs` must be multiplied by; and that factor's error."""
    taken: dict[int, Part] = {}
    for part, alike in zip(theirs, _matches(mine, theirs), strict=True):
        if not (free := [place for place in alike if place not in taken]):
            raise DataError(
                f"Cannot subtract {part}: it was never added to these moments, or is already out. "
                "A part must be gathered from the very rows that it had when it was added."
            )
        taken[min(free, key=lambda place: mine[place].label != part.label)] = part
    ratios = [mine[place].weight / part.weight for place, part in taken.items() if part.n]
    factor = ratios[0] if ratios else Fraction(1)
    error = max((abs(float(ratio / factor - 1)) for ratio in ratios), default=0.0)
    if factor > 1 + _SAME_DISCOUNT:
        raise DataError(
            "Cannot subtract only a share of a part. Subtract it as it was gathered, and it goes "
            "at whatever weight it has in the total."
        )
    if error > _SAME_DISCOUNT:
        raise DataError(
            "These parts were discounted differently in the total. Subtract them one at a time."
        )
    return tuple(part for place, part in enumerate(mine) if place not in taken), factor, error


def _matches(mine: Parts, theirs: Parts) -> Iterator[list[int]]:
    """For each of `theirs`, the places of those of `mine` that may be the same rows."""
    known = np.array([part.fingerprint for part in mine]).reshape(-1, FINGERPRINT_LENGTH)
    for part in theirs:
        alike = np.flatnonzero((abs(known - part.fingerprint) <= _SAME_SUMS).all(axis=1)).tolist()
        yield [at for at in alike if part.label is None or mine[at].label in (None, part.label)]


def about_means(sums: CrossProducts) -> GramBatch:
    """Twice, since the first mean is only as good as the origin is near."""
    packing, packed, origin, _ = sums.gram.grams
    batch = GramBatch(packing, packed, origin, None, np.zeros(packing.terms), True)
    for _ in range(2):
        batch = batch.about(batch.means(host()), host())
    return batch


def _fingerprint(sums: CrossProducts) -> tuple[Array, Array]:
    """Random sums of all the statistics, each over its own scale; and the columns' spreads."""
    assert sums.design is not None
    if not sums.gram.weight.any():
        return np.zeros(FINGERPRINT_LENGTH), np.zeros(sums.gram.packing.width)
    batch, keys = about_means(sums), sums.index.keys
    shares = np.ones(1) if keys is None else _shares(keys.values().columns, 0)
    shares /= len(shares)
    packing, packed, means = batch.packing, batch.gram[:, 0], batch.origin
    left, right = packing.pairs[: packing.diagonal[-1] + 1].T
    # The origin is the mean rounded, and the sums about it hold the rest.
    offsets, weight = packed[:, packing.starts], packed[:, :1]
    offsets[:, 0] = 0.0
    rests = offsets / np.maximum(weight, 1e-300)
    products = shares @ packed[:, : len(left)] - ((offsets.T * shares) @ rests)[left, right]
    scatter = np.maximum(products[packing.diagonal], 0)
    squares = scatter + shares @ (weight * means**2)
    sizes, widths = (
        np.sqrt(np.where(squares > 0, values, 1.0))
        for values in (squares, scatter + _LEAST_SCATTER * squares)
    )
    products[packing.starts] = 0.0
    count = shares @ sums.total("count", host())
    found = [
        _mixed(0, products / (widths[left] * widths[right])),
        _mixed(1, shares @ (weight * means) / (sizes * sizes[0])),
        _mixed(2, np.log([*widths, count])),
    ]
    for plan in sums.design.tables:
        assert sums.levels is not None
        cells = sums.levels.tables[plan.factors].used[..., 0, : len(plan.pairs)]
        cells = np.tensordot(shares, cells, 1)
        for factor in plan.factors:
            cells = np.tensordot(
                _shares([sums.index.levels[factor].values()], 1 + factor), cells, 1
            )
        a, b = np.array(plan.pairs).T
        seed = zlib.crc32(repr(plan.factors).encode())
        found.append(_mixed(seed, cells / (sizes[a] * sizes[b]), a * packing.width + b))
    spreads = np.where(scatter > 1e-28 * squares, scatter, squares) / (shares @ weight)
    return np.sum(found, axis=0), np.sqrt(spreads)


def _mixed(seed: int, values: Array, places: Array | None = None) -> Array:
    """Saved files hold the results, so these weights must never change."""
    places = np.arange(len(values)) if places is None else places
    counters = places[:, None] * FINGERPRINT_LENGTH + np.arange(FINGERPRINT_LENGTH)
    return values @ (uniform(seed, counters) - 0.5)


def _shares(columns: Sequence[pa.Array | pa.ChunkedArray], seed: int) -> Array:
    """A number near 1 for each row, that depends on its labels and not on their type or order."""
    shares = np.ones(len(columns[0]))
    for place, column in enumerate(columns):
        values = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        hashes = [zlib.crc32(label.encode(errors="replace")) for label in labels_of(values)]
        shares *= 0.5 + uniform(64 * seed + place, np.array(hashes, np.int64))
    return shares
