"""Terms as a block supplies them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..codes import values_name
from ..formula.nodes import Node
from ..formula.terms import Term


class Run(NamedTuple):
    """A term, or neighbouring columns of an array, which go together."""

    first: Term
    width: int
    names: tuple[str, str] | None
    """For a bare column: its name, and that of its values where it is labels too."""


class Runs:
    """Terms in the form in which blocks are read, so that no block costs Python for each one."""

    def __init__(self, terms: Sequence[Term]) -> None:
        self.terms = terms
        self.runs = [Run(first, width, _names(first)) for first, width in _runs(terms)]


def _names(term: Term) -> tuple[str, str] | None:
    name = str(term[0].value)
    return (name, values_name(name)) if len(term) == 1 and term[0].op == "name" else None


def _runs(terms: Sequence[Term]) -> Iterator[tuple[Term, int]]:
    first: Term = ()
    array, following, width = None, None, 0
    for term in terms:
        node = term[0]
        is_index = node.op == "index" and len(term) == 1
        if is_index and node.value == following and node.args[0].value == array:
            width += 1
        else:
            if width:
                yield first, width
            first, width, array = term, 1, node.args[0].value if is_index else None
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
