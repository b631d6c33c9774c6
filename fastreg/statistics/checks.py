"""Refusing sums that cannot give a fit, with the reason."""

from collections.abc import Sequence

import numpy as np

from ..backends import Backend, bookkeeping
from ..design.index import Index
from ..design.selection import Selection
from ..design.terms import term_label
from ..errors import DataError, LimitError, listing, warn
from .cross_products import CrossProducts
from .stacks import StackedIndex

_MOST_FOLDS = 10_000
# Squares of values beyond these limits overflow, or vanish, in float64.
MOST_SQUARE, LEAST_SQUARE = 1e300, 1e-280
_MOST_WEIGHT = 1.001e130


def check_folds(index: Index, selection: Selection) -> None:
    keys = index.keys
    if selection.folds and keys is not None and len(keys) > _MOST_FOLDS * keys.prefixes:
        raise LimitError(
            f"Column {selection.folds!r} makes over {_MOST_FOLDS:,} folds. If it is an identifier, "
            "pass a count of folds, or a column with fewer labels."
        )


def check_rows(
    states: Sequence[CrossProducts], selection: Selection, backend: Backend, may_be_empty: bool
) -> bool:
    """Whether any row was usable. Raise if none was, and warn if most of them were lost."""
    first = states[0]
    check_folds(first.index, selection)
    used = max(float(sums.total("count", backend).sum()) for sums in states)
    lost = first.totals.get("dropped")
    dropped = 0 if lost is None else int(lost.sum())
    if not (used or may_be_empty):
        raise DataError(f"There are no usable rows: {_why_empty(first, dropped, selection)}.")
    total = first.rows_read - first.rows_unselected if selection.freq else dropped + used
    if len(states) == 1 and 2 * dropped > total:
        warn(f"Gaps dropped {dropped:,} of {total:,.0f} rows. Most are in {_blamed(first)}.")
    return used > 0


def _blamed(sums: CrossProducts) -> str:
    ranked = sorted(sums.gaps, key=sums.gaps.__getitem__, reverse=True)
    return listing([name for name in ranked if 10 * sums.gaps[name] >= sums.gaps[ranked[0]]], 5)


def _why_empty(sums: CrossProducts, dropped: int, selection: Selection) -> str:
    if not sums.rows_read and selection.where is None:
        return "the data is empty"
    # With where=, the rows that were read may be only some of the data.
    read = f"{sums.rows_read:,}" if selection.where is None else "the rows"
    if dropped:
        return f"{dropped:,} of {read} have gaps" + (
            f", mostly in {_blamed(sums)}" if sums.gaps else ""
        )
    causes = {
        f"where={str(selection.where)!r}": selection.where,
        "test=": selection.test,
        "weights of 0": selection.weights or selection.freq,
    }
    return f"{' or '.join(cause for cause, given in causes.items() if given)} left out all {read}"


def check_weights(sums: CrossProducts, backend: Backend) -> None:
    counts = sums.total("count", backend)
    means = backend.to_host((sums.gram.weight / (counts + (counts == 0)))[counts > 0])
    is_tiny = bool((means < 1 / _MOST_WEIGHT).any())
    if is_tiny or not (means <= _MOST_WEIGHT).all():
        raise out_of_range("the weights", is_tiny)


def check_range(sums: CrossProducts, backend: Backend, is_part: bool = False) -> None:
    """Refuse columns whose squares float64 cannot hold in some group.

    With `is_part`, the sums will be moved to the origin of others, so their own must fit too.
    """
    packing, packed, origin, _ = sums.gram.grams
    xp, here = bookkeeping(origin.size, backend)
    squares = here(packed[:, 0].take(backend.to_device(packing.diagonal), axis=1))
    if float(squares.max()) < MOST_SQUARE and float(squares.min()) > LEAST_SQUARE:
        return
    totals = here(packed[:, 0].take(backend.to_device(packing.starts), axis=1))
    with np.errstate(all="ignore"):
        root_weight = xp.sqrt(squares[:, :1])
        sizes = xp.maximum(abs(totals) / root_weight, abs(here(origin)) * root_weight)
    is_tiny = (squares <= LEAST_SQUARE) & (sizes > 0) & (sizes < LEAST_SQUARE**0.5)
    is_out = is_tiny | ~(squares < MOST_SQUARE)
    if is_part:
        is_out |= abs(here(origin)) >= MOST_SQUARE**0.5
    for column in np.flatnonzero(backend.to_host(is_out.any(axis=0))).tolist():
        key = int(is_out[:, column].argmax())
        raise out_of_range(_column_name(sums, key, column), bool(is_tiny[key, column]))


def _column_name(sums: CrossProducts, key: int, column: int) -> str:
    if not column or sums.design is None:
        return "a column" if column else "the counts"
    if isinstance(index := sums.index, StackedIndex) and column == sums.gram.packing.terms:
        return repr(index.targets[key % len(index.targets)].label)
    return repr(term_label(sums.design.dense[column]))


def out_of_range(named: str, is_tiny: bool) -> DataError:
    return DataError(
        f"The values of {named} are too {'small' if is_tiny else 'large'} to square. "
        "Rescale them to between 1e-130 and 1e130."
    )
