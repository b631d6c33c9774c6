"""Dates as people spell them."""

import re
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta

import pyarrow as pa

ISO = "ISO"
_ISO = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d(?::\d\d(?::\d\d(\.\d+)?)?)? ?(Z|UTC|[-+]\d\d:?(?:\d\d)?)?)?"
)
_WORD = r"[^\W\d]{3,10}\.?"
_FULL_DATE = re.compile(
    rf"""(?:{_WORD},?\ )?(?:
      \d{{4}}([-/.\ ])(?:\d\d?|{_WORD})\1\d\d? | \d{{4}}[年년]\ ?\d\d?[月월]\ ?\d\d?
    | \d{{8}}T\d{{4,6}}
    | \d\d?([-/.])\ ?\d\d?\2\ ?\d{{4}} | \d\d?([-/])\d\d?\3\d\d | \d\d\.\d\d\.\d\d
    | \d\d?(?:st|nd|rd|th|\.)?(?:\ de|\ of)?[-/\ ]?{_WORD}(?:\ de)?[-/,\ ]*\d{{2,4}}
    | {_WORD}[-/\ ]+\d\d?(?:st|nd|rd|th)?[-/,\ ]+(?:[\d:]{{8}}\ (?:[A-Z]+\ )?)?\d{{4}}
    )(?![\d./-])""",
    re.VERBOSE,
)
_SHORT_DATE = re.compile(r"(\d\d?)[-/. ]\w+[-/. ](\d\d)(?!\d)")
_YEARS, _ORDERS = ("%Y", "%y"), ("%d_%m", "%m_%d")
_DAYS = [
    *(f"%Y{s}%m{s}%d" for s in "-/."),
    *(f"{order}{s}{y}".replace("_", s) for s in "/.-" for y in _YEARS for order in _ORDERS),
    "%y-%m-%d",
    *(f"%d{s}%b{s}{y}" for s in (" ", "-", "/", "") for y in _YEARS),
    *(f"{weekday}%b %d{comma} %Y" for weekday in ("", "%A, ") for comma in (",", "")),
]
_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_EPOCH = datetime(1970, 1, 1)
# Where `strptime` puts the years 40 to 68, which are as likely to be births as maturities.
_UNCLEAR_YEARS = range(2040, 2069)
_SEPT, _STOP_AFTER_A_MONTH = re.compile(r"(?i)sept(?![a-z])"), re.compile(r"(?i)(?<=[a-z]{3})\.")
_DAYS_THAT_NAME_A_PERIOD = {1, 15, 28, 29, 30, 31}


def looks_like_date(value: str) -> bool:
    return bool(_ISO.fullmatch(value) or _FULL_DATE.match(value))


def parse(value: str, form: str) -> datetime | None:
    """In UTC. Spreadsheets leave out the time at midnight, so a time is always optional."""
    if "%b" in form:
        value = _SEPT.sub("Sep", value if "%b." in form else _STOP_AFTER_A_MONTH.sub("", value))
    for spelled in _spellings(value, form):
        try:
            if form != ISO:
                moment = datetime.strptime(value, spelled)
            elif _ISO.fullmatch(value):
                moment = datetime.fromisoformat(re.sub(r" ?(UTC|Z)$| (?=[-+])", "", value))
            else:
                return None
            return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
        except (ValueError, OverflowError, re.error):
            continue
    return None


def _spellings(value: str, form: str) -> list[str]:
    """The format with each time that the value could have, and with months short and in full."""
    colons, times = value.count(":"), [""]
    if colons and form != ISO and not re.search("%[HIXc]", form):
        times = [time for time in _TIMES if time.count(":") == colons]
    return [day + time for day in dict.fromkeys([form, form.replace("%b", "%B")]) for time in times]


def lacks_century(value: str, form: str) -> bool:
    moment = parse(value, form) if "%y" in form else None
    return moment is not None and moment.year in _UNCLEAR_YEARS


def _in_century(moment: datetime, first_year: int | None) -> datetime | None:
    if first_year is None:
        return None if moment.year in _UNCLEAR_YEARS else moment
    try:
        return moment.replace(year=first_year + (moment.year - first_year) % 100)
    except ValueError:  # 29 February 1900
        return None


def ticks(
    value: str, forms: Sequence[str], kind: pa.DataType, first_year: int | None
) -> int | None:
    """The date as `kind` stores it, if all the formats agree on it and it fits."""
    moment, *others = (parse(value, form) for form in forms)
    if moment is None or any(other != moment for other in others):
        return None
    if "%y" in forms[0] and (moment := _in_century(moment, first_year)) is None:
        return None
    if kind == pa.date32():
        days, rest = divmod(moment - _EPOCH, timedelta(days=1))
        return None if rest else days
    count = (moment - _EPOCH) // timedelta(microseconds=1) * (1000 if kind.unit == "ns" else 1)
    return count if abs(count) < 2**63 else None


def best_forms(values: Collection[str]) -> list[str]:
    """The formats that read the most values. Each has its parts in another order."""
    some = sorted(values)[:: max(1, len(values) // 5)]
    is_iso = all(parse(value, ISO) for value in some)
    forms = [ISO] if is_iso else [ISO, *_DAYS, *_year_first_forms(values)]
    plausible = [form for form in forms if any(parse(value, form) for value in some)]
    counts = {form: sum(1 for value in values if parse(value, form)) for form in plausible}
    best = [form for form in plausible if counts[form] == max(counts.values())]
    # Formats with their parts in one order cannot disagree.
    orders = {_order(form): form for form in reversed(best)}
    return [form for form in best if form in orders.values()]


def _year_first_forms(values: Collection[str]) -> list[str]:
    """Rivals to the usual readings of 24/03/14 and 24-Mar-14, unless the day would barely vary."""
    parts = list(filter(None, map(_SHORT_DATE.match, values)))
    firsts, lasts = ({int(part[side]) for part in parts} for side in (1, 2))
    is_no_day = max(firsts, default=0) > 31
    forms = ["%y/%m/%d", "%y.%m.%d"] if is_no_day or len(firsts) <= len(lasts) else []
    # Spreadsheets put the year last when they name the month, so this takes more evidence.
    if is_no_day or (2 * len(firsts) < len(lasts) and not firsts <= _DAYS_THAT_NAME_A_PERIOD):
        forms += [f"%y{s}%b{s}%d" for s in "-/ "]
    return forms


def _order(form: str) -> str:
    return "ymd" if form == ISO else re.sub("[^ymd]", "", form.lower().replace("b", "m"))


def has_offsets(values: Collection[str]) -> bool:
    """Whether any time is written in a zone other than UTC."""
    return any(re.search("[1-9]", match[2] or "") for match in map(_ISO.fullmatch, values) if match)


def arrow_type(values: Collection[str], form: str) -> pa.DataType:
    """The type to read as. For ISO text it is one that Arrow can parse by itself."""
    matches = list(filter(None, map(_ISO.fullmatch, values))) if form == ISO else []
    has_time = any(":" in value for value in values) or any(len(m[0]) > 10 for m in matches)
    if not (has_time or re.search("%[HI]", form)):
        return pa.date32()
    unit = "ns" if any(len(match[1] or "") > 7 for match in matches) else "us"
    return pa.timestamp(unit, "UTC" if any(match[2] for match in matches) else None)
