"""The table of an absorbed effect."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..columns import Array, text_array, to_arrow
from ..errors import OptionError, nearest
from ..fitted.estimates import Estimates
from .tables import table_of


def effects_table(parts: Sequence[Estimates], name: str | None) -> pa.Table:
    labels = [effect.label for effect in parts[0].effects]
    if not labels:
        raise OptionError("This fit absorbed no effects. They follow a bar, as in 'y ~ x | firm'.")
    wanted = labels[0] if name is None and not labels[1:] else str(name).replace("^", ":")
    if wanted not in labels:
        raise OptionError(f"The fit has no effect {name!r}. {nearest(wanted, labels)}")
    fits = [fit for part in parts for fit in part.each_target()]
    tables = [_of_target(fit, labels.index(wanted), bool(fits[1:])) for fit in fits]
    return pa.concat_tables(tables)


def _of_target(fit: Estimates, number: int, names_target: bool) -> pa.Table:
    import pyarrow.compute as pc

    effect = fit.effects[number]
    levels = effect.levels.values()
    ranked = levels.rename_columns([str(i) for i in range(levels.num_columns)])
    rows = (
        pc.sort_indices(ranked, [(n, "ascending") for n in ranked.column_names])
        .to_numpy()
        .astype(np.int64)
    )
    rows = rows[effect.counts[rows] > 0]
    values = effect.values[rows, 0] + (0.0 if number else fit.coef[effect.owners[rows], 0, 0])
    columns: dict[str, Array] = {"effect": values, "n": effect.counts[rows].astype(np.int64)}
    if effect.components is None:
        columns.update(effect=values * np.nan, component=np.arange(len(rows)))
    else:  # They are numbered in the order of their first levels.
        _, firsts, codes = np.unique(
            effect.components[rows], return_index=True, return_inverse=True
        )
        columns["component"] = np.argsort(np.argsort(firsts))[codes]
    table = table_of(columns, levels.take(to_arrow(rows)))
    if not names_target:
        return table
    target = text_array([fit.model.targets[0].label]).take(to_arrow(0 * rows))
    return table.add_column(0, "target", target)
