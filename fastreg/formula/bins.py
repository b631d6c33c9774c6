"""The intervals of `cut` and `qcut`."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..columns import Array, Labels, text_array
from .helpers import constants_of, floats_in, operands, with_fixed
from .nodes import Node, number

_MOST_EDGES_TO_COMPARE = 64


class Bins(NamedTuple):
    x: Node
    edges: tuple[float, ...]
    labels: tuple[str, ...]
    right: bool
    """Whether an interval holds its upper edge, and not its lower one."""
    closed: bool
    """Whether the outer edge that this leaves out is held too."""

    def fixed_in(self, cut: Node) -> Node:
        edges = Node("list", tuple(map(number, self.edges)))
        labels = Node("list", tuple(Node("text", value=label) for label in self.labels))
        flags = (number(int(self.right)), number(int(self.closed)))
        return with_fixed(cut, edges, labels, *flags, kind="category")

    def of(self, values: Array, stored: type, xp: Any) -> Labels:
        """The edge 0.1 is the 0.1 of the type in which the values were `stored`."""
        edges = np.array(self.edges).astype(stored).astype(np.float64)
        has_low, has_high = self.closed or not self.right, self.closed or self.right
        above = values >= edges[0] if has_low else values > edges[0]
        below = values <= edges[-1] if has_high else values < edges[-1]
        missing = ~(above & below & xp.isfinite(values))
        if len(edges) > _MOST_EDGES_TO_COMPARE:
            side = "left" if self.right else "right"
            codes = xp.searchsorted(xp.asarray(edges[1:-1]), values, side)
        else:  # A search mispredicts its branches.
            codes = xp.zeros(len(values), np.uint8)
            for edge in edges[1:-1]:
                codes += (values > edge if self.right else values >= edge).view(np.uint8)
        return Labels(codes, text_array(self.labels), missing if bool(missing.any()) else None)


def bins_of(cut: Node) -> Bins:
    edges, labels, right, closed = constants_of(cut)
    texts = tuple(str(label.value) for label in labels.args)
    return Bins(
        operands(cut)[0], floats_in(edges.args), texts, bool(right.value), bool(closed.value)
    )


def interval_labels(edges: list[str], right: bool, closed: bool) -> list[str]:
    """As R writes them."""
    opening, closing = "(]" if right else "[)"
    labels = [f"{opening}{low},{high}{closing}" for low, high in pairwise(edges)]
    if closed:
        outer = 0 if right else -1
        labels[outer] = f"[{labels[outer][1:-1]}]"
    return labels
