"""A fit's prediction as one SQL expression."""

import numpy as np

from ...errors import LimitError, OptionError
from ...fitted.estimates import Estimates
from ..lowering import group_columns, keys_of, of_key, predictions
from .text import Writer
from .words import NULL, cast

MOST_VALUES = 50_000


def to_sql(fit: Estimates, output: int, by_key: bool, table: str | None) -> str:
    """`fit` has one target. With `by_key`, each row takes the model of its group."""
    if not (table is None or (isinstance(table, str) and table)):
        raise OptionError(f"table must be the name or alias of a table, not {table!r}.")
    _check_size(fit.for_rows)
    writer = Writer(table)
    models = [
        NULL if is_void else writer.whole(predictions(of_key(fit, key), for_sql=True)[output])
        for key, is_void in enumerate(fit.is_void.tolist())
    ]
    if not by_key or fit.keys is None:
        return cast(models[0])
    by_group = {key: models[row] for row, key in keys_of(fit.keys)}
    return cast(writer.cases(group_columns(fit, for_sql=True), by_group))


def _check_size(fit: Estimates) -> None:
    contrasts = fit.model.contrasts
    for column, field in fit.model.fields.items():
        if field.width is not None and column in fit.model.inputs:
            raise OptionError(f"SQL cannot read {column!r}, which is an array of columns.")
    levels = sum(len(span) for _, span in contrasts.categorical) if contrasts else 0
    count = max(np.count_nonzero(fit.coef), levels * fit.level.size, fit.key_count)
    count += sum(len(effect.counts) for effect in fit.effects)
    if count > MOST_VALUES:
        raise LimitError(
            f"The SQL would hold {count:,} coefficients and levels, and the limit is "
            f"{MOST_VALUES:,}. Load table() or effects() into the database, and join them."
        )
