"""Terms as a block supplies them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from ..formula.helpers import CHOICES
from ..formula.nodes import Node, number
from ..formula.terms import Term


class _Neighbours(NamedTuple):
    """Neighbouring terms that go together."""

    names: tuple[str, ...]
    """Bare columns. If none, it is one term, or `width` columns of an array or spline from it."""
    first: Term = ()
    width: int = 1


class Runs:
    """Terms in the form in which blocks are read, so that no block costs Python for each one."""

    def __init__(self, terms: Sequence[Term]) -> None:
        self.terms, self.runs = terms, list[_Neighbours]()
        for is_bare, alike in groupby(terms, lambda term: not term[1:] and term[0].op == "name"):
            if is_bare:
                self.runs.append(_Neighbours(tuple(str(term[0].value) for term in alike)))
            else:
                self.runs += [_Neighbours((), first, width) for first, width in _runs(alike)]


def _runs(terms: Iterable[Term]) -> Iterator[tuple[Term, int]]:
    first: Term = ()
    array, following, width = None, None, 0
    for term in terms:
        node = term[0]
        is_index = node.op in ("index", "basis") and len(term) == 1
        whole = node.args[0].value if node.op == "index" else node.args
        if is_index and node.value == following and whole == array:
            width += 1
        else:
            if width:
                yield first, width
            first, width, array = term, 1, whole
        following = node.value + 1 if is_index else None  # type: ignore[operator]
    if width:
        yield first, width


def term_label(term: Term) -> str:
    return ":".join(node.label for node in term)


def inputs_of(terms: Sequence[Term]) -> list[Node]:
    """The columns that terms read, each once."""
    nodes = [part for term in terms for node in term for part in node.walk()]
    arrays = {node.args[0] for node in nodes if node.op == "index"}
    return list(dict.fromkeys(n for n in nodes if n.op in ("name", "index") and n not in arrays))


def only_in_choices(terms: Sequence[Term]) -> dict[Node, list[Node]]:
    """The columns that are read only inside `ifelse` or `coalesce`, with the outermost calls."""
    found: dict[Node, list[Node]] = {}

    def set_aside(node: Node) -> Node | None:
        if not node.calls(*CHOICES):
            return None
        for column in inputs_of([(node,)]):
            found.setdefault(column, []).append(node)
        return number(0)

    rest = [n if n.op in ("name", "index") else n.rewritten(set_aside) for t in terms for n in t]
    outside = set(inputs_of([tuple(rest)])) if found else set()
    return {column: calls for column, calls in found.items() if column not in outside}
