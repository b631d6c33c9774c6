"""Each spline as the curve that its coefficients make. It needs no data."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .. import backends
from ..columns import Array
from ..design.contrasts import Contrasts
from ..design.plan import Piece
from ..fitted.choosing import Pieces, columns_of
from ..fitted.estimates import Estimates
from ..formula.nodes import Node
from ..formula.splines import whole_basis
from ..models.base import Model
from ..values import labels_of
from . import canvas
from .canvas import BLUE, COLOURS, GREY, Axes, Figure
from .curves import grid_over
from .variables import Number

_MOST_SPLINES = 8


class _Curve(NamedTuple):
    level: str
    weights: Array
    """By term and column of the spline: 1 where the term's coefficient multiplies it."""


def splines_among(model: Model, columns: Array) -> list[Pieces]:
    """For each spline whose terms are all among these: its pieces, alone or times categories."""
    found = defaultdict[Node, Pieces](list)
    if contrasts := model.contrasts:
        for piece, span in zip(contrasts.design.pieces, contrasts.spans, strict=True):
            feature = contrasts.design.features[piece.feature]
            if len(feature) == 1 and feature[0].op == "basis":
                found[feature[0].args[0]].append((piece, span))
    return [pieces for pieces in found.values() if np.isin(columns_of(pieces), columns).all()]


def height_of(splines: list[Pieces]) -> float:
    return 2.5 * _grid(splines)[0]


def _grid(splines: list[Pieces]) -> tuple[int, int]:
    """A legend needs the whole width."""
    count = min(len(splines), _MOST_SPLINES)
    has_legend = any(piece.factors for pieces in splines for piece, _ in pieces)
    return (count, 1) if has_legend or count < 2 else (-(-count // 2), 2)


def draw_splines(on: Figure, fit: Estimates, splines: list[Pieces], logx: bool | None) -> list[str]:
    """Returns its notes."""
    notes = [
        _panel(canvas.new_axes(on, (*_grid(splines), place + 1)), fit, pieces, logx)
        for place, pieces in enumerate(splines[:_MOST_SPLINES])
    ]
    compared = "a ratio to" if fit.model.ratio else "a difference from"
    about = f"A spline is drawn as {compared} its own mean over the axis. Ticks are its knots."
    more = (
        f"Another {len(splines) - _MOST_SPLINES} are not." if len(splines) > _MOST_SPLINES else ""
    )
    return [about, *dict.fromkeys(notes), more]


def _panel(axes: Axes, fit: Estimates, pieces: Pieces, logx: bool | None) -> str:
    contrasts, model = fit.model.contrasts, fit.model
    assert contrasts is not None
    node, knots, coef = whole_basis(_column_of(contrasts, pieces[0][0]))
    number = Number(node, model.fields[str(node.value)] if node.op == "name" else None)
    grid = grid_over(knots, canvas.scale_x(axes, knots, bool(logx) and number.suits_log(knots)))
    basis = backends.host().piecewise(grid, knots, coef)
    basis = basis - np.trapezoid(basis, grid)[:, None] / np.ptp(grid)
    factor = next((piece.factors[0] for piece, _ in pieces if piece.factors), None)
    used = [pair for pair in pieces if pair[0].factors in ((), (factor,))]
    axes.axhline(1 if model.ratio else 0, color=GREY, linewidth=1)
    entries = []
    for curve, colour in zip(_curves(fit, used, factor, len(basis)), COLOURS, strict=False):
        band = _band(fit, curve.weights, basis)
        with np.errstate(over="ignore"):
            band = np.exp(band) if model.ratio else band
        entries.append((canvas.band(axes, number.shown(grid), band, colour), curve.level))
    ticks = {"transform": axes.get_xaxis_transform(), "linewidth": 1.2}
    axes.vlines(number.shown(knots), 0, 0.03, BLUE if factor is None else GREY, **ticks)
    canvas.label(
        axes, number.label, model.ratio or f"effect on {model.scale or model.target_label}"
    )
    canvas.tidy_dates(axes)
    if factor is None:
        return ""
    canvas.legend(axes, entries, contrasts.design.factors[factor].label)
    is_long = len(contrasts.levels[factor]) > len(COLOURS)
    few = f"Only the first {len(COLOURS)} levels are drawn. " if is_long else ""
    return few if used == pieces else f"{few}Further categories are at their reference levels."


def _column_of(contrasts: Contrasts, piece: Piece) -> Node:
    return contrasts.design.features[piece.feature][0]


def _curves(fit: Estimates, pieces: Pieces, factor: int | None, width: int) -> Iterator[_Curve]:
    contrasts = fit.model.contrasts
    assert contrasts is not None
    levels = [""] if factor is None else labels_of(contrasts.levels[factor][: len(COLOURS)])
    for code, level in enumerate(levels):
        weights, codes = np.zeros((fit.terms, width)), {factor or 0: np.array(code)}
        for piece, span in pieces:
            if span and (term := int(contrasts.columns_of(piece, span, codes, np))) >= 0:
                weights[term, int(_column_of(contrasts, piece).value or 0) - 1] = 1
        yield _Curve(level, weights)


def _band(fit: Estimates, weights: Array, basis: Array) -> Array:
    """The curve and its bounds, as three rows. All NaN if it needs a term with no estimate."""
    terms = np.flatnonzero(weights.any(axis=1))
    rows = weights[terms] @ basis
    curve, reach = fit.reported[0, 0, terms - fit.shown.start] @ rows, np.nan
    if fit.has_errors:
        variance = np.einsum(
            "ir,ij,jr->r", rows, fit.covariance()[0, 0][np.ix_(terms, terms)], rows
        )
        reach = fit.critical_value(0.95).item() * np.sqrt(np.maximum(variance, 0))
    return np.array([curve, curve - reach, curve + reach])
