"""The test of dropping each term, and the importance of terms."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...columns import Array, to_arrow
from ...design.contrasts import Contrasts
from ...design.hierarchy import WholeTerm, whole_terms
from ...design.references import cells_of, reduced_factors
from ...errors import OptionError
from ...fitted.estimability import determined_combinations, reported_vectors, unbounded_terms
from ...fitted.estimates import Estimates
from ...models.multinomial import Multinomial
from ..tables import table_of
from .wald import Restrictions, Test, factor_for_tests, joint_test, whitened

# What a margin that stays in the model counts for, as a null vector.
_CERTAIN = 1e10


class _Dropping(NamedTuple):
    term: WholeTerm
    test: Test
    gain: float
    """The sum of squares that the term explains."""


def _terms(fit: Estimates) -> list[WholeTerm]:
    if fit.model.contrasts:
        return whole_terms(fit.model.contrasts)
    if isinstance(model := fit.model, Multinomial):  # A term leaves every class at once.
        starts = np.arange(0, len(model.names), len(model.logits.names)) + model.logits.intercept
        terms = whole_terms(model.logits.contrasts)
        return [t._replace(columns=(starts[:, None] + t.columns).ravel()) for t in terms]
    return [WholeTerm(n, np.array([j]), frozenset()) for j, n in enumerate(fit.model.names, 1)]


def _droppings(fit: Estimates) -> Iterator[_Dropping]:
    """Each term leaves a model that already lacks the interactions that contain it."""
    inverse_cholesky, terms = factor_for_tests(fit), _terms(fit)
    unbounded = unbounded_terms(fit)[0]
    interactions = [term for term in terms if len(term.parts) > 1]
    for term in terms:
        above = [other for other in interactions if term.parts and term.parts < other.parts]
        (axes, gaps), given = _restrictions(fit, inverse_cholesky, [term, *above], terms), 0
        if above and len(inner := _restrictions(fit, inverse_cholesky, above, terms).axes.T):
            turn, given = np.linalg.qr(axes.T @ inner.T, "complete")[0], len(inner)
            axes, gaps = axes @ turn, gaps @ turn
        if unbounded[_columns([term, *above])].any():
            gaps = gaps * np.nan
        test = joint_test(fit, Restrictions(axes, gaps), given)
        yield _Dropping(term, test, gaps[given:] @ gaps[given:] if test.df else np.nan)


def _columns(terms: Sequence[WholeTerm]) -> Array:
    return np.concatenate([term.columns for term in terms])


def _restrictions(
    fit: Estimates,
    inverse_cholesky: Array,
    dropped: Sequence[WholeTerm],
    terms: Sequence[WholeTerm],
) -> Restrictions:
    """What it means for the fit to need none of these terms, as far as the data determines it."""
    columns = _columns(dropped)
    kept, lines = columns[fit.kept[0, columns]], [np.empty((0, len(inverse_cholesky)))]
    null = lines[0] if fit.null is None else reported_vectors(fit, fit.null)
    pivots = np.arange(0) if fit.null is None else fit.null.terms
    is_own = np.isin(pivots, columns)
    lines.append(null[~is_own])
    if fit.model.contrasts and any(term.factors for term in dropped):
        labels = {term.label for term in dropped}
        staying = [term for term in terms if term.factors and term.label not in labels]
        for margins in _shared_margins(fit.model.contrasts, columns, staying):
            # In terms of the kept columns alone.
            margins -= (margins[:, pivots[is_own]] / null[is_own, pivots[is_own]]) @ null[is_own]
            lines.append(margins * _CERTAIN * fit.lengths[0, kept].max(initial=0))
    mapped, gaps = inverse_cholesky[:, kept], fit.coef[0, 0, kept]
    along = np.concatenate(lines)[:, kept]
    if along.size:
        mixtures = determined_combinations(mapped, along)
        mapped, gaps = mapped @ mixtures, gaps @ mixtures
    return whitened(mapped, gaps)


def _shared_margins(
    contrasts: Contrasts, columns: Array, staying: list[WholeTerm]
) -> Iterator[Array]:
    """Sums of these columns that another term would take over, as h would the mean in 0 + g + h."""
    for piece, span in contrasts.sparse:
        if span.start not in columns:
            continue
        feature, cells = frozenset(contrasts.design.features[piece.feature]), None
        reduced = reduced_factors(piece)
        for term in staying:
            if term.parts - term.factors == feature and reduced <= term.factors:
                cells = cells or cells_of(contrasts, piece, span)
                shared = [np.zeros(len(span)), *(cells[f] for f in cells if f in term.factors)]
                margin = np.unique(shared, axis=1, return_inverse=True)[1].ravel()
                sums = np.zeros((margin.max() + 1, contrasts.size))
                sums[margin, span] = 1.0
                yield sums


def _table(droppings: Sequence[_Dropping]) -> pa.Table:
    columns = {n: np.array([getattr(d.test, n) for d in droppings]) for n in ("df", "f", "p")}
    return table_of({"term": [dropping.term.label for dropping in droppings], **columns})


def anova(fit: Estimates) -> pa.Table:
    return _table(list(_droppings(fit)))


def inflation(fit: Estimates) -> tuple[Array, Array]:
    """For each term, its variance inflation; and the factor L of the Gram L L' about the mean."""
    from scipy.linalg import solve_triangular

    inverse_cholesky = fit.inverse_cholesky[0, 1:, 1:]
    factor = np.eye(len(inverse_cholesky))
    if len(inverse_cholesky):  # Older SciPy refuses an empty system.
        factor = solve_triangular(inverse_cholesky + np.diag(~fit.kept[0, 1:]), factor, lower=True)
    values = (factor**2).sum(axis=1) * (inverse_cholesky**2).sum(axis=0)
    return np.concatenate([[np.nan], values]), np.pad(factor, ((1, 0), (1, 0)))


def importance(fit: Estimates) -> pa.Table:
    if isinstance(fit.model, Multinomial):
        raise OptionError("A multinomial fit has no importance(). anova() tests each term.")
    inverse_cholesky, coef, droppings = factor_for_tests(fit), fit.coef[0, 0], list(_droppings(fit))
    factor, values = inflation(fit)[1], np.full((3, len(droppings)), np.nan)
    unexplained = fit.statistic("deviance")[0, 0]
    total = (
        unexplained + fit.statistic("explained").item() if fit.model.is_least_squares else np.nan
    )
    total = fit.stats["within"].item() if "within" in fit.stats else total
    with np.errstate(all="ignore"):
        for row, (term, _, gain) in zip(values.T, droppings, strict=True):
            row[1], columns = gain / (gain + unexplained), term.columns[fit.kept[0, term.columns]]
            if not len(columns) or fit.undetermined[0, columns].any():
                continue
            # A term of several columns has the spread of its whole contribution, and no sign.
            sign = np.sign(coef[columns[0]]) if len(columns) == 1 else 1
            row[0] = sign * np.linalg.norm(coef[columns] @ factor[columns]) / np.sqrt(total)
            volume = sum(
                np.log(np.linalg.svd(m, compute_uv=False)).sum()
                for m in (factor[columns], inverse_cholesky[:, columns])
            )
            row[2] = np.exp(2 * volume / len(columns))
    table = _table(droppings)
    for position, name in enumerate(("std_coef", "partial_r2", "vif")):
        table = table.add_column(position + 1, name, to_arrow(values[position]))
    return table.take(to_arrow(np.argsort(-values[1], kind="stable")))
