"""How a call uses each column, from its formulas and options."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from ..formula.checking import choices
from ..formula.helpers import CHOICES
from ..formula.nodes import Node
from ..formula.terms import CATEGORY_CALLS
from ..sources import Uses
from .plan import column_names

_ISO_DATE = re.compile(r"\d{4}-\d\d")


def uses_of(
    expressions: Sequence[Node],
    names: Iterable[str] = (),
    labels: Iterable[str] = (),
    values: Iterable[str] = (),
    text: Iterable[str] = (),
) -> Uses:
    """For formulas' sides and conditions, and for columns that are used outside them."""
    nodes = [node for expression in expressions for node in expression.walk()]
    calls = [node for node in nodes if node.op == "call"]
    factors, lowered = _arguments(calls, *CATEGORY_CALLS), _arguments(calls, "lower")
    factors += [column for node in calls if node.calls(*CHOICES) for column in _beside_words(node)]
    removed = [arg for side in expressions for arg in _removed(side)]
    unvalued = [*factors, *lowered, *removed, *_arguments(calls, "is_null")]
    words: dict[str, set[str]] = {}
    for column, items in _equalities(nodes):
        if quoted := [str(item.value) for item in items if _is_word(item)]:
            words.setdefault(str(column.value), set()).update(quoted)
        if len(quoted) == len(items):
            unvalued.append(column)
    exempt = set(map(id, unvalued))
    valued = {str(node.value) for node in nodes if node.op == "name" and id(node) not in exempt}
    valued.update(values)
    told_apart = {*labels, *column_names([*factors, *lowered])}
    unused = set(column_names(removed)) - valued - told_apart - set(words)
    if any(node.op == "." for node in nodes):
        valued.update(set(words) - told_apart - set(column_names(removed)))
    told_apart.update(words, text)
    return Uses(
        (*column_names(expressions), *names),
        labels=frozenset(told_apart - valued),
        text=frozenset({*text, *column_names(lowered), *unused}),
        mixed=frozenset(told_apart & valued),
        lowered=frozenset(column_names(lowered)),
        words=frozenset((column, word) for column in words for word in words[column]),
    )


def _arguments(nodes: Collection[Node], *functions: str) -> list[Node]:
    """The bare columns that these functions are called on."""
    inside = [_unwrapped(node.args[0]) for node in nodes if node.calls(*functions) and node.args]
    return [node for node in inside if node.op == "name"]


def _beside_words(choice: Node) -> list[Node]:
    """The bare columns that are labels, as zip is in coalesce(zip, 'none')."""
    branches = choice.args[choice.calls("ifelse") :]
    return [node for node in branches if node.op == "name"] if any(map(_is_word, branches)) else []


def _unwrapped(node: Node) -> Node:
    return _unwrapped(node.args[0]) if node.calls("I") and node.args else node


def _removed(side: Node) -> list[Node]:
    """Without a dot, the minus may be arithmetic, as it is in a curve."""
    if side.op != "-" or not any(node.op == "." for node in side.walk()):
        return []
    return [arg for arg in side.args[1:] if arg.op == "name"]


def _equalities(nodes: Collection[Node]) -> Iterator[tuple[Node, Sequence[Node]]]:
    """Each bare column that is tested for equality, with what it is tested against."""
    for node in nodes:
        if node.op in ("==", "!=", "in"):
            for one, other in (node.args, node.args[::-1]):
                if one.op == "name":
                    yield one, choices(other)


def _is_word(node: Node) -> bool:
    return node.op == "text" and not _ISO_DATE.match(str(node.value))
