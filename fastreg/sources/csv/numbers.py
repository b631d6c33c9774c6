"""Numbers as people spell them: decimal commas, grouped digits, currency and brackets."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

_SPACES = " \u00a0\u202f\u2009"
_CURRENCIES = "$€£¥₹₩₽"
_PLAIN = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[-+]?(?i:inf|infinity)"
PLAIN = re.compile(_PLAIN)
WHOLE = re.compile(r"[-+]?[0-9]{1,19}")
# Spellings that a label would lose by becoming a number.
FRAGILE = r"^(?:[-+]?0[0-9]|\+|[-+]?[0-9]{19}|.*[a-zA-Z])"
_WITH_UNIT = re.compile(
    r"""([^\w\s]{0,2}|[A-Z]{3} |[A-Z]{1,2}\$) ?(\d[\d.,'’ ]*(?:[dD][-+]\d+)?) ?([^\d\s]{0,6})"""
)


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
        group = f"[{''.join(c if c.isspace() else re.escape(c) for c in self.groupers)}]"
        whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{2,3}})*{group}[0-9]{{3}})"
        if self.decimal:
            whole = f"(?:{whole}(?:[{self.decimal}][0-9]*)?|[{self.decimal}][0-9]+)"
        unit = f"[{_SPACES}]*[{self.currency}]?[{_SPACES}]*" if self.currency else ""
        digits = f"{whole}(?:[eE][-+]?[0-9]+)?{unit}" + f"[{_SPACES}]*%?" * self.percent
        signed = f"(?:[-+−]?{unit}|{unit}[-−]){digits}"
        return rf"^(?:{signed}|{unit}\({unit}{digits}\)|[-+]?(?i:inf|infinity))$"

    def accepts(self, values: Iterable[str]) -> set[str]:
        return set(filter(re.compile(self.pattern).match, values))

    def plain(self, texts: pa.Array) -> pa.Array:
        """Values that match the pattern, as Arrow's own conversion wants them."""
        import pyarrow.compute as pc

        removed = "".join(
            c if c.isspace() else re.escape(c) for c in f"{self.groupers}{self.currency}{_SPACES})%"
        )
        texts = pc.replace_substring_regex(texts, rf"^\+|[{removed}]", "")
        texts = pc.replace_substring_regex(texts, "[−(]", "-")
        return pc.replace_substring(texts, ",", ".") if self.decimal == "," else texts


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


def looks_like_quantities(values: Collection[str]) -> bool:
    """Whether most values are numbers with one unit or sign round them, such as `3.5 kg`."""
    by_unit: dict[tuple[str, str], list[str]] = {}
    for match in filter(None, map(_WITH_UNIT.fullmatch, values)):
        scale = "K" if match[3] in ("k", "K", "M", "B") else match[3]
        by_unit.setdefault((match[1].lstrip("-"), scale), []).append(match[2])
    bare = by_unit.pop(("", ""), [])
    unread = [value for value in bare if re.search(r"[dD]|[^\x00-\x7f]", value)]
    if 2 * len(unread) > len(values):
        return True
    for (before, after), numbers in by_unit.items():
        if 2 * (len(numbers) + len(bare)) > len(values) and after != "th" and before != "#":
            has_fraction = any(re.search(r"\d[.,]\d", number) for number in numbers)
            is_sign = not re.search(r"[\w<>+≤≥*]", before + after) or "$" in before
            if has_fraction or is_sign or len(numbers) > 12:
                return True
    return False
