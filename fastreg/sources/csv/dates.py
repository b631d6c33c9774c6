"""Dates as people spell them."""

import re
from collections.abc import Collection
from datetime import UTC, datetime

import pyarrow as pa

ISO = "ISO"
_ISO = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d(?::\d\d(?::\d\d(\.\d+)?)?)? ?(Z|UTC|[-+]\d\d:?(?:\d\d)?)?)?"
)
_WORD = r"[^\W\d]{3,10}\.?"
_FULL_DATE = re.compile(
    rf"""(?:{_WORD},?\ )?(?:
      \d{{4}}([-/.\ ])(?:\d\d?|{_WORD})\1\d\d? | \d{{4}}[年년]\ ?\d\d?[月월]
    | \d\d?([-/.])\ ?\d\d?\2\ ?\d{{4}} | \d\d?([-/])\d\d?\3\d\d | \d\d\.\d\d\.\d\d
    | \d\d?(?:st|nd|rd|th|\.)?(?:\ de|\ of)?[-/\ ]?{_WORD}(?:\ de)?[-/,\ ]*\d{{2,4}}
    | {_WORD}[-/\ ]+\d\d?(?:st|nd|rd|th)?[-/,\ ]+(?:[\d:]{{8}}\ (?:[A-Z]+\ )?)?\d{{4}}
    )(?![\d./-])""",
    re.VERBOSE,
)
_DAYS = [
    *(f"%Y{s}%m{s}%d" for s in "-/."),
    *(
        f"{a}{s}{b}{s}{y}"
        for s in "/.-"
        for y in ("%Y", "%y")
        for a, b in (("%d", "%m"), ("%m", "%d"))
    ),
    *(f"%d{s}{m}{s}{y}" for s in (" ", "-", "") for m in ("%b", "%B") for y in ("%Y", "%y")),
    *(f"{w}{m} %d{comma} %Y" for w in ("", "%A, ") for m in ("%b", "%B") for comma in (",", "")),
]
_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")


def looks_like_date(value: str) -> bool:
    return bool(_ISO.fullmatch(value) or _FULL_DATE.match(value))


def parse(value: str, form: str) -> datetime | None:
    """In UTC. Spreadsheets leave out the time at midnight, so a time is always optional."""
    for time in _TIMES if form != ISO and ":" in value else ("",):
        try:
            if form != ISO:
                moment = datetime.strptime(value, form + time)
            elif _ISO.fullmatch(value):
                moment = datetime.fromisoformat(re.sub(r" ?(UTC|Z)$| (?=[-+])", "", value))
            else:
                return None
        except (ValueError, re.error):
            continue
        return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    return None


def best_forms(values: Collection[str]) -> list[str]:
    """The formats that read the most values, one for each different outcome."""
    some = sorted(values)[:: max(1, len(values) // 5)]
    forms = [ISO] if all(parse(v, ISO) for v in some) else [ISO, *_DAYS]
    outcomes: dict[tuple[datetime | None, ...], str] = {}
    for form in forms:
        if any(parse(value, form) for value in some):
            outcomes.setdefault(tuple(parse(value, form) for value in values), form)
    fewest = min((outcome.count(None) for outcome in outcomes), default=0)
    return [form for outcome, form in outcomes.items() if outcome.count(None) == fewest]


def arrow_type(values: Collection[str], form: str) -> pa.DataType:
    """The type to read as. For ISO text it is one that Arrow can parse by itself."""
    matches = [match for match in map(_ISO.fullmatch, values) if match] if form == ISO else []
    if (
        all(len(match[0]) == 10 for match in matches)
        if matches
        else not any(":" in v for v in values) and "%H" not in form
    ):
        return pa.date32()
    unit = "ns" if any(len(match[1] or "") > 7 for match in matches) else "us"
    return pa.timestamp(unit, "UTC" if any(match[2] for match in matches) else None)
