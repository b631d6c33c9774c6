"""The parts of a date or time, on the clock of its zone."""

import numpy as np
import pyarrow as pa

from ..backends import Backend
from ..columns import TICKS_PER_DAY, Numbers, is_endless, numbers_of, to_arrow
from ..errors import DataError
from .helpers import constants_of
from .nodes import Node

# Arrow counts years in 16 bits.
_MOST_DAYS = 10**7


def zone_of(part: Node) -> str | None:
    return next((str(zone.value) for zone in constants_of(part)), None)


def check_zone(zone: str) -> None:
    import pyarrow.compute as pc

    try:
        pc.hour(to_arrow(np.zeros(1, np.int64)).view(pa.timestamp("s", zone)))
    except pa.ArrowInvalid:
        raise DataError(f"The time zone {zone!r} is not known on this machine.") from None


def calendar_part(part: Node, times: Numbers, backend: Backend) -> Numbers:
    """`times` may also be plain counts of days."""
    import pyarrow.compute as pc

    values = backend.to_host(times.values)
    missing = False if times.missing is None else backend.to_host(times.missing)
    if times.time is None:
        missing = missing | ~(abs(values) < _MOST_DAYS)
        ticks = np.rint(np.where(missing, 0.0, values) * TICKS_PER_DAY["us"]).astype(np.int64)
        moments = to_arrow(ticks).view(pa.timestamp("us", zone_of(part)))
    elif pa.types.is_timestamp(times.time):
        moments = to_arrow(values).view(pa.timestamp(times.time.unit, zone_of(part)))
    else:
        moments = to_arrow(values).view(times.time)
    missing = missing | is_endless(values) if times.has_infinite else missing
    function = pc.day_of_week if part.calls("weekday") else getattr(pc, str(part.value))
    try:
        found = numbers_of(function(moments)).values
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DataError(f"Cannot take {part} of {moments.type}: {error}") from None
    gaps = backend.to_device(missing) if np.any(missing) else None
    return Numbers(backend.to_device(found), gaps)
