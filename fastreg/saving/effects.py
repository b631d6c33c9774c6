"""An absorbed effect as compressed Arrow tables, which suit millions of levels."""

import numpy as np
import pyarrow as pa

from ..columns import to_arrow
from ..design.encoders import KeyEncoder
from ..fitted.effects import Effect
from .container import pack_array, pack_table, unpack_array, unpack_table
from .structure import Plain


def pack_effect(effect: Effect) -> Plain:
    numbers = {
        "owners": effect.owners,
        "counts": effect.counts,
        "components": effect.components,
        "null": effect.null,
    }
    table = pa.table(
        {name: to_arrow(values) for name, values in numbers.items() if values is not None}
    )
    return {
        "levels": pack_table(effect.levels.values(), "zstd"),
        "numbers": pack_table(table, "zstd"),
        "values": pack_array(effect.values),
    }


def unpack_effect(packed: Plain, columns: tuple[str, ...], keys: int, targets: int) -> Effect:
    levels, table = KeyEncoder.of(unpack_table(packed["levels"])), unpack_table(packed["numbers"])
    if table.num_rows != len(levels):
        raise ValueError("an effect has the wrong count of levels")
    numbers = {name: table[name].to_numpy() for name in table.column_names}
    numbers["owners"] = np.arange(keys)[numbers["owners"]]
    return Effect(
        columns, levels, values=unpack_array(packed["values"], len(levels), targets), **numbers
    )
