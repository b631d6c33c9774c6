"""The table of an absorbed effect."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..columns import Array, text_array, to_arrow
from ..errors import OptionError, listing, nearest
from ..fitted.effects import Effect
from ..fitted.estimates import Estimates, by_target
from .tables import table_of


def effects_table(parts: Sequence[Estimates], name: str | None) -> pa.Table:
    labels = [effect.label for effect in parts[0].effects]
    if not labels:
        raise OptionError("This fit absorbed no effects. They follow a bar, as in 'y ~ x | firm'.")
    if name is None and len(labels) > 1:
        raise OptionError(f"Name one of the fit's effects: {listing(labels)}.")
    wanted = labels[0] if name is None else str(name).replace("^", ":")
    if wanted not in labels:
        raise OptionError(f"The fit has no effect {name!r}. {nearest(wanted, labels)}")
    fits = by_target(parts)
    tables = [_of_target(fit, labels.index(wanted), bool(fits[1:])) for fit in fits]
    return pa.concat_tables(tables)


def _of_target(fit: Estimates, number: int, names_target: bool) -> pa.Table:
    effect = fit.effects[number]
    rows = _in_order(effect)
    values = effect.values[rows, 0]
    if number == 0:
        values = values + fit.coef[effect.owners[rows], 0, 0]
    labels = np.full(len(rows), -1) if effect.components is None else effect.components[rows]
    values = np.where(labels < 0, np.nan, values)
    components = _numbered_as_met(np.where(labels < 0, -1 - rows, labels))
    columns = {"effect": values, "n": effect.counts[rows].astype(np.int64), "component": components}
    levels = effect.levels.values().take(to_arrow(rows))
    if not names_target:
        return table_of(columns, levels)
    target = text_array([fit.model.targets[0].label]).take(to_arrow(0 * rows))
    table = table_of({**columns, "target": target}, levels)
    return table.select(["target", *table.column_names[:-1]])


def _in_order(effect: Effect) -> Array:
    """The codes of the levels that have rows."""
    import pyarrow.compute as pc

    levels = effect.levels.values()
    names = [str(place) for place in range(levels.num_columns)]
    order = pc.sort_indices(levels.rename_columns(names), [(name, "ascending") for name in names])
    rows = order.to_numpy().astype(np.int64)
    return rows[effect.counts[rows] > 0]


def _numbered_as_met(labels: Array) -> Array:
    _, firsts, codes = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[codes]
