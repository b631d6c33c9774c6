"""Numbers as people spell them: decimal commas, grouped digits, currency and brackets."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

_SPACES = " \u00a0\u202f\u2009"
_CURRENCIES = "$€£¥₹₩₽"
PLAIN = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[-+]?(?i:inf|infinity)")
WHOLE = re.compile(r"[-+]?[0-9]{1,76}")
SHEET_ERROR = re.compile(r"#[A-Z/0 ]+[!?]|#{2,}|Err:\d+")
# Spellings that a label would lose by becoming a number.
FRAGILE = r"^(?:[-+]?0[0-9]|\+|[-+]?[0-9]{19}|[0-9]+[eE][0-9]|(?i:inf))"
TOO_LONG_FOR_A_FLOAT = r"^-?[0-9]{16}"
TOO_FINE_FOR_A_FLOAT = r"[1-9](?:\.?[0-9]){14,}\.?[1-9]"
_WITH_UNIT = re.compile(
    r"""(?P<before>[^\w\s]{0,2}|[A-Z]{3}\ |[A-Z]{1,2}\$)\ ?
    (?P<number>\d[\d.,'’\ ]*(?:[dD][-+]\d+)?)\ ?
    (?P<after>[^\d\s]{0,6})""",
    re.VERBOSE,
)
# Up to this many whole numbers with a unit, such as 36 months and 60 months, are a category.
_MOST_NAMED_AMOUNTS = 12


def _one_of(characters: str) -> str:
    return "[" + "".join(c if c.isspace() else re.escape(c) for c in characters) + "]"


@dataclass(frozen=True)
class Spelling:
    decimal: str | None = "."
    """None while nothing shows which it is. Then any value with a point or comma is refused."""
    thousands: str | None = None
    """None for any of the usual marks."""
    currency: str = ""
    percent: bool = False

    @cached_property
    def groupers(self) -> str:
        return self.thousands or "'’" + _SPACES + {".": ",", ",": ".", None: ""}[self.decimal]

    @cached_property
    def pattern(self) -> str:
        """In the syntax that Python and Arrow share."""
        group = _one_of(self.groupers)
        whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{2,3}})*{group}[0-9]{{3}})"
        if self.decimal:
            whole = f"(?:{whole}(?:[{self.decimal}][0-9]*)?|[{self.decimal}][0-9]+)"
        unit = f"[{_SPACES}]*[{self.currency}]?[{_SPACES}]*" if self.currency else ""
        digits = f"{whole}(?:[eE][-+]?[0-9]+)?{unit}" + f"[{_SPACES}]*%?" * self.percent
        signed = f"(?:[-+−]?{unit}|{unit}[-−]){digits}"
        return rf"^(?:{signed}|{unit}{digits}-|{unit}\({unit}{digits}\)|[-+]?(?i:inf|infinity))$"

    def accepts(self, values: Iterable[str]) -> set[str]:
        return set(filter(re.compile(self.pattern).match, values))

    def plain(self, texts: pa.Array) -> pa.Array:
        """Values that match the pattern, as Arrow's own conversion wants them."""
        import pyarrow.compute as pc

        removed = _one_of(f"{self.groupers}{self.currency}{_SPACES})%")
        texts = pc.replace_substring_regex(texts, rf"^\+|{removed}", "")
        texts = pc.replace_substring_regex(texts, "[−(]", "-")
        texts = pc.replace_substring_regex(texts, "^(.+)-$", r"-\1")
        return pc.replace_substring(texts, ",", ".") if self.decimal == "," else texts


def are_plain(values: Iterable[str]) -> bool:
    return all(map(PLAIN.fullmatch, values))


def styles(example: str) -> list[str]:
    """Patterns for the ends of plain numbers, under each of which a value has one spelling.

    They are 250 and 250.1; 250.0 and 250.1; and as many places as the example has.
    """
    places = re.search(r"[.,]([0-9]+)", example)
    endings = [r"^[^.]*$|\.[0-9]*[1-9]$", r"\.(?:0|[0-9]*[1-9])$"]
    endings += [rf"\.[0-9]{{{min(len(places[1]), 99)}}}$"] if places else []
    return [f"{ending}|[eE]" for ending in endings]


def currency_of(values: Iterable[str]) -> str:
    """The commonest currency sign. Any other is then an error, since amounts would not compare."""
    text = "".join(values)
    return max(_CURRENCIES, key=text.count) if any(sign in text for sign in _CURRENCIES) else ""


def readings(values: Collection[str], percent: bool = False) -> tuple[set[str], set[str]]:
    """The values that are numbers with a decimal point, and those that are with a decimal comma."""
    point, comma = (Spelling(mark, None, _CURRENCIES, percent).accepts(values) for mark in ".,")
    return point, comma


def decimal_shown(values: Collection[str]) -> str | None:
    """The decimal mark that these values prove, if they prove one."""
    point, comma = readings(values, percent=True)
    if len(point) == len(comma) or 2 * len(point | comma) <= len(values):
        return None
    return "." if len(point) > len(comma) else ","


def unread_quantity(values: Collection[str]) -> str | None:
    """An example, if most values are numbers with one unit or sign round them, as in `3.5 kg`."""
    by_unit: dict[tuple[str, str], list[str]] = {}
    for match in filter(None, map(_WITH_UNIT.fullmatch, values)):
        after = "K" if match["after"] in ("k", "K", "M", "B") else match["after"]
        by_unit.setdefault((match["before"].lstrip("-"), after), []).append(match[0])
    bare = by_unit.pop(("", ""), [])
    foreign = [value for value in bare if re.search(r"[dD]|[^\x00-\x7f]", value)]
    if 2 * len(foreign) > len(values):
        return min(foreign)
    for (before, after), amounts in by_unit.items():
        is_usual = 2 * (len(amounts) + len(bare)) > len(values)
        if is_usual and _is_measure(before, after, amounts):
            return min(amounts)
    return None


def _is_measure(before: str, after: str, amounts: list[str]) -> bool:
    """As against a rank or a class, such as `#3`, `4th`, `<5` or `3+`."""
    if before == "#" or after == "th":
        return False
    has_fraction = any(re.search(r"\d[.,]\d", amount) for amount in amounts)
    is_sign = not re.search(r"[\w<>+≤≥*]", before + after) or "$" in before
    return has_fraction or is_sign or len(amounts) > _MOST_NAMED_AMOUNTS
