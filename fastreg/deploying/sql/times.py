"""Dates and times in SQL. They are read from their ISO text, the one form that databases share."""

import pyarrow as pa

from ...schema import Field
from ..expressions import SECONDS_IN_A_DAY
from .words import cast, quoted

_PLACES = {"year": (1, 4), "month": (6, 2), "day": (9, 2), "hour": (12, 2), "minute": (15, 2)}
_PLACES["second"] = (18, 12)


def part_of_time(part: str, name: str, field: Field, zone: str | None) -> str:
    """A part by the calendar on `zone`'s clock; or else the "seconds" since 1970."""
    if getattr(field.type, "tz", None):
        name = _on_clock(name, zone or "UTC")
    elif zone:
        name = _on_clock(_on_clock(name, "UTC"), zone)
    text = f"CAST({name} AS TEXT)"
    year, month, day, *clock = (f"SUBSTR({text}, {at}, {size})" for at, size in _PLACES.values())
    year, month, day = map(cast, (year, month, day))
    hour, minute, second = (cast(f"'0' || {digits}") for digits in clock)  # A date has none.
    days = _days(year, month, day)
    seconds = f"{days} * {SECONDS_IN_A_DAY}"
    if not pa.types.is_date(field.type):
        seconds += f" + {hour} * 3600 + {minute} * 60 + {second}"
    parts = {
        "seconds": seconds,
        "year": year,
        "month": month,
        "day": day,
        "hour": hour,
        "quarter": f"CEIL({month} / 3)",
        "weekday": f"(CAST({days} AS INTEGER) % 7 + 10) % 7",
    }
    return f"CASE WHEN {text} LIKE '____-__-__%' THEN {cast(parts[part])} END"


def _on_clock(name: str, zone: str) -> str:
    if zone.startswith(("+", "-")):  # As a zone, PostgreSQL gives an offset the other sign.
        offset = quoted(f"{zone[1:3]} hours {zone[-2:]} minutes", "'")
        return f"{_on_clock(name, 'UTC')} {zone[0]} INTERVAL {offset}"
    return f"({name} AT TIME ZONE " + quoted(zone, "'") + ")"


def _days(year: str, month: str, day: str) -> str:
    """Since 1970. Its years begin in March, so that a leap day comes last."""
    shifted = f"FLOOR({year} + ({month} - 3) / 12)"
    before = enumerate((306, 337, 0, 31, 61, 92, 122, 153, 184, 214, 245, 275), 1)
    months = " ".join(f"WHEN {number} THEN {count}" for number, count in before)
    years = f"FLOOR({shifted} * 365.25e0) - CEIL(FLOOR({shifted} / 100) * 0.75e0)"
    return f"({years} + CASE {month} {months} END + {day} - 719469)"
