"""Names and constants in SQL that DuckDB, SQLite and PostgreSQL all read in the same way."""

import math
from decimal import Decimal

from ..expressions import Unsupported

NULL = "NULL"
# SQLite reads either word as 0. It has no NaN, and PostgreSQL has no literal for infinity.
NAN = "NULLIF(CAST('NaN' AS DOUBLE PRECISION), 0)"
INFINITY = "COALESCE(NULLIF(CAST('Infinity' AS DOUBLE PRECISION), 0), POWER(1e1, 4e2))"
_DIGITS_THAT_ALL_ROUND_WELL = 6


def cast(text: str) -> str:
    return f"CAST({text} AS DOUBLE PRECISION)"


def quoted(text: str, mark: str) -> str:
    if "\0" in text:
        raise Unsupported(f"SQL cannot spell {text!r}, which holds a null character.")
    return mark + text.replace(mark, 2 * mark) + mark


def number(value: float) -> str:
    """With an exponent, or it would be an integer or a decimal, whose arithmetic differs."""
    if not math.isfinite(value):
        return NULL if math.isnan(value) else INFINITY if value > 0 else f"(-{INFINITY})"
    # SQLite takes some of the shortest spellings for a neighbouring float.
    is_short = float(short := f"{value:.{_DIGITS_THAT_ALL_ROUND_WELL}g}") == value
    text = short if is_short else f"{value:.18g}"
    return text if "e" in text else f"{text}e0"


def literal(value: object) -> str:
    if isinstance(value, str):
        return quoted(value, "'")
    if isinstance(value, float):
        return number(value)
    return f"{value:f}" if isinstance(value, Decimal) else str(value).upper()
