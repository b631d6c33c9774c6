"""The table of coefficients in a summary, and the notes on what it leaves out."""

from typing import TYPE_CHECKING

import numpy as np

from ...columns import Array
from ...errors import listing
from ...fitted.choosing import Patterns, chosen_terms, names_at
from ...text import Cells, number_text, on_points
from ..tables import bounds, inference_cells, table_of
from .folding import Folded, folded

if TYPE_CHECKING:
    from ..fit import Fit

_MOST_NAMED = 8


def coefficient_cells(
    fit: "Fit", keep: Patterns, drop: Patterns, level: float
) -> tuple[Cells, list[str]]:
    estimates, notes = fit._first, list[str]()
    model, coef, positions = estimates.model, fit.coef, chosen_terms(estimates.model, keep, drop)
    if left_out := len(coef) - len(positions):
        notes.append(f"Not shown: {left_out:,} other {'term' if left_out == 1 else 'terms'}")
    rows: list[int | Folded] = positions.tolist() if keep is not None else []
    if keep is None:
        is_wanted, sizes = np.zeros(len(coef), bool), None
        is_wanted[positions] = True
        if not estimates.has_errors:
            is_zero, sizes = is_wanted & (coef == 0), np.nan_to_num(abs(coef))
            is_zero[: int(model.intercept)] = False
            is_wanted &= ~is_zero
            notes += _zeros(fit, np.flatnonzero(is_zero))
        rows = folded(model, is_wanted, sizes)
    if folds := [row.group.label for row in rows if isinstance(row, Folded)]:
        which = "" if estimates.has_errors else ", but for the largest"
        notes.append(f"Folded{which}: {listing(folds)}. keep={folds[0]!r} shows all of one.")
    header, *body = _cells(fit, np.array([r for r in rows if isinstance(r, int)], np.int64), level)
    blanks, filled = [""] * (len(header) - 1), iter(body)
    body = [next(filled) if isinstance(row, int) else [str(row), *blanks] for row in rows]
    return [header, *body], notes


def _zeros(fit: "Fit", positions: Array) -> list[str]:
    if not len(positions):
        return []
    if len(positions) > _MOST_NAMED:
        return [f"Not shown: {len(positions):,} slopes that are 0"]
    return [f"Not shown, being 0: {listing(names_at(fit._first.model, positions.tolist()))}"]


def _cells(fit: "Fit", positions: Array, level: float) -> list[list[str]]:
    estimates, model = fit._first, fit._first.model
    values = {"coef": fit.coef}
    if estimates.has_errors:
        lower, upper = bounds(fit, level)
        values.update(se=fit.se, t=fit.t, p=fit.p, lower=lower, upper=upper)
    columns = {name: column[positions] for name, column in values.items()}
    table = table_of({"term": names_at(model, positions.tolist()), **columns})
    is_normal = np.isinf(estimates.statistic("df_tests")).item()
    cells = inference_cells(table, level, "z" if is_normal else "t")
    if model.ratio:
        ratios = on_points(
            [number_text(value, 4) for value in fit.odds_ratios[positions]], model.ratio
        )
        cells = [[*row, cell] for row, cell in zip(cells, ratios, strict=True)]
    for reason, marks in fit._lost_terms().items():
        for row in np.flatnonzero(marks[positions]) + 1:
            cells[row][1:] = [reason, *[""] * (len(cells[row]) - 2)]
    return cells
