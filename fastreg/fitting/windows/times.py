"""Going back in time by a span. Days, weeks and months are those of the column's own calendar."""

import numpy as np
import pyarrow as pa

from ...backends import Backend
from ...columns import TICKS_PER_DAY, Array, numbers_of, ticks_of, to_arrow
from ...design.spans import Span

_DAY = TICKS_PER_DAY["ns"]
_LOWEST, _HIGHEST = -(2**63), 2**63 - 1


def length_of(span: Span, kind: pa.DataType) -> float:
    """In the stored units of such a column, with days of 24 hours. Months have none."""
    return span.count if span.unit == "i" else span.nanoseconds * ticks_of(kind) / _DAY


def follows_calendar(span: Span, kind: pa.DataType) -> bool:
    has_summer_time = getattr(kind, "tz", None) not in (None, "UTC")
    return bool(span.months) or (has_summer_time and span.unit in ("d", "w"))


def before(times: Array, span: Span, kind: pa.DataType, backend: Backend) -> Array:
    """Each of the int64 or float64 `times` less the span. Integers are rounded down."""
    if times.dtype.kind == "f":  # The span may be lost in rounding.
        return backend.xp.minimum(times - span.count, backend.xp.nextafter(times, -np.inf))
    if follows_calendar(span, kind):
        return backend.to_device(_by_the_calendar(backend.to_host(times), span, kind))
    ticks = span.count if span.unit == "i" else -(-span.nanoseconds * ticks_of(kind) // _DAY)
    ticks = min(ticks, _HIGHEST)
    return times.clip(_LOWEST + ticks, None) - ticks


def _by_the_calendar(times: Array, span: Span, kind: pa.DataType) -> Array:
    """A month before 31 March is the last of February, at the same time on the clock."""
    import pyarrow.compute as pc

    day, zone = ticks_of(kind), getattr(kind, "tz", None)
    if zone:
        times = numbers_of(pc.local_timestamp(to_arrow(times).view(kind))).values
    dates, clock = np.divmod(times, day)
    if span.months:
        months, back = dates.view("M8[D]").astype("M8[M]"), min(span.months, 1 << 32)
        own, first, following = (
            (months - np.timedelta64(count, "M")).astype("M8[D]").view(np.int64)
            for count in (0, back, back - 1)
        )
        dates = np.minimum(first + (dates - own), following - 1)
    dates = dates - min(span.nanoseconds // _DAY, 1 << 32)
    times = np.maximum(dates, _LOWEST // day + 3) * day + clock
    if not zone:
        return times
    local = to_arrow(times).view(pa.timestamp(kind.unit))
    zoned = pc.assume_timezone(local, zone, ambiguous="earliest", nonexistent="earliest")
    return numbers_of(zoned).values
