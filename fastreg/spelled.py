"""Columns that are labels and values at once, such as the months 01 to 12 in a text file.

Such a column's field has the *type* of text, which keys and levels take, and the *kind* of its
values, which expressions take. A block holds the labels under the column's name, and the values
under `values_name`. Only `==`, `!=` and `in` with quoted text look at the labels in an expression.
"""

from dataclasses import replace

import pyarrow as pa

from .schema import Field


def values_name(column: str) -> str:
    return f"\0values of {column}"


def spelled(values: Field) -> Field:
    """The field of labels that spell these values."""
    return replace(values, type=pa.string())


def is_spelled(field: Field) -> bool:
    return field.type == pa.string() and field.kind != "category"
