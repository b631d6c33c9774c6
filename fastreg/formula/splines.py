"""The bases of R's `splines::bs` and `splines::ns`, as piecewise polynomials.

A call's constants are its degree, whether it keeps its first column, and its knots with both ends.
Column j, counted from 1, is `Node("basis", (call,), j)`. A second operand counts derivatives.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..columns import Array
from .helpers import SPLINES, arguments, constants_of, floats_in, operands
from .nodes import Node, number


class Piecewise(NamedTuple):
    """With i the count of breaks <= x, the sum of coef[i, ..., p] (x - breaks[max(i - 1, 0)])^p."""

    x: Node
    breaks: Array
    coef: Array


def width_of(spline: Node) -> int:
    degree, intercept, *knots = floats_in(constants_of(spline))
    return len(knots) + int(intercept + degree) - (4 if spline.calls("ns") else 2)


def room_for_splines(nodes: Iterable[Node]) -> int:
    """About how many columns those in these expressions add to a block, learnt or not."""
    room = 0
    for spline in {part for node in nodes for part in node.walk() if part.calls(*SPLINES)}:
        given = arguments(spline)
        df = given["df"].value if "df" in given else 3 + len(given.get("knots", spline).args)
        room += df if isinstance(df, int) else 0
    return room


def columns_of(spline: Node) -> list[Node]:
    return [
        Node("basis", (spline,), j + 1, spline.at, spline.source) for j in range(width_of(spline))
    ]


def slope_of(column: Node) -> Node:
    """By the spline's own argument."""
    return Node("basis", (column.args[0], number(_order(column) + 1)), column.value)


def piecewise(column: Node) -> Piecewise:
    """`coef` is by piece and power."""
    whole = whole_basis(column)
    return whole._replace(coef=whole.coef[:, int(column.value or 0) - 1])


def whole_basis(column: Node) -> Piecewise:
    """Of the column and its fellows. `coef` is by piece, column and power, and is shared."""
    spline = column.args[0]
    degree, intercept, *knots = floats_in(constants_of(spline))
    coef = _basis(spline.calls("ns"), int(degree), bool(intercept), tuple(knots), _order(column))
    return Piecewise(operands(spline)[0], np.array(knots), coef)


def _order(column: Node) -> int:
    return int(column.args[1].value or 0) if column.args[1:] else 0


@lru_cache(maxsize=64)
def _basis(
    is_natural: bool, degree: int, intercept: bool, knots: tuple[float, ...], order: int
) -> Array:
    with np.errstate(all="ignore"):
        coef = _b_splines(knots, degree)[:, 0 if intercept else 1 :]
        coef = _natural(coef) if is_natural else coef
        for _ in range(order):
            coef = np.roll(coef * np.arange(degree + 1), -1, axis=2)
    return np.ascontiguousarray(coef)


def _b_splines(knots: tuple[float, ...], degree: int) -> Array:
    """De Boor's recurrence, on polynomials. As in R, those at the ends go on beyond them."""
    padded = [*knots[:1] * degree, *knots, *knots[-1:] * degree]
    coef = np.zeros((len(knots) + 1, len(knots) + degree - 1, degree + 1))
    for piece, origin in enumerate([knots[0], *knots]):
        first = min(max(piece - 1, 0), len(knots) - 2)
        alive = np.eye(1, degree + 1)
        for raised in range(1, degree + 1):
            lower, alive = alive, np.zeros((raised + 1, degree + 1))
            for j, polynomial in enumerate(lower):
                end = first + degree + j + 1
                left, right = padded[end - raised], padded[end]
                times_x = np.roll(polynomial, 1)
                alive[j] += ((right - origin) * polynomial - times_x) / (right - left)
                alive[j + 1] += ((origin - left) * polynomial + times_x) / (right - left)
        coef[piece, first : first + degree + 1] = alive
    return coef


def _natural(coef: Array) -> Array:
    """The combinations that are straight from both ends on, chosen by Householder's QR as in R."""
    coef = coef.copy()
    for column, end in enumerate((0, -1)):
        normal = coef[end, column:, 2] / abs(coef[end, column:, 2]).max()
        normal /= math.hypot(*normal) * (-1 if normal[0] < 0 else 1)
        normal[0] += 1
        rest = coef[:, column:]
        along = (rest * normal[:, None]).sum(axis=1, keepdims=True)
        rest -= normal[:, None] * along / normal[0]
    coef[[0, -1], :, 2:] = 0
    return coef[:, 2:]
