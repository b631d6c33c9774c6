"""What to write in place of habits from R, patsy and statsmodels."""

from collections.abc import Sequence

from ..errors import FormulaError, nearest
from .nodes import Node


def unknown_function(node: Node, known: Sequence[str]) -> FormulaError:
    advice = nearest(str(node.value).removeprefix("np."), known)
    if node.calls("C", "poly"):
        advice = f"{node.value}() can only be a term, or part of an interaction."
    return node.error(f"There is no function {node.value!r} here. {advice}")
