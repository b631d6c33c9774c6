"""What the rows of a fit determine, and what they do not. Only this module decides it.

A combination c of the coefficients, such as one of them, a contrast or a prediction, is determined
if it is orthogonal to the design's null space. Each null vector v comes divided by the noise to
within which Xv = 0, so v'c is what that direction could add to |Rc|, the length that scales the
combination's standard error. Rounding leaves it below that length, and a true dependence puts it
many powers of ten above.
"""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from ..backends.solved import Solved
from ..columns import Array
from ..design.contrasts import INTERCEPT
from ..design.hierarchy import whole_terms
from ..design.references import without_reference
from ..errors import listing
from ..solvers.directions import Directions

if TYPE_CHECKING:
    from .estimates import Estimates

MARGIN = 8.0
# A direction of separation that holds this share of a combination's length makes it infinite.
_UNBOUNDED_SHARE = 0.01


def is_undetermined(along_null: Array, length: Array) -> Array:
    return abs(along_null) > MARGIN * length


def contrast_of(origin: Array, terms: int) -> Array:
    """By key, the combination of the terms about the origin that is the reported intercept."""
    contrast = -origin[:, :terms]
    contrast[:, 0] = 1.0
    return contrast


def reported_vectors(fit: "Estimates | Solved", null: Directions) -> Array:
    """For the coefficients as they are reported, and not about the origin."""
    vectors = null.vectors.copy()
    vectors[:, 0] = (vectors * contrast_of(fit.origin[null.keys], vectors.shape[1])).sum(axis=1)
    return vectors


def _involved(fit: "Estimates | Solved", null: Directions) -> Array:
    """By null vector and term."""
    return is_undetermined(reported_vectors(fit, null), fit.lengths[null.keys])


def separation(found: Iterable[tuple[Array, Directions, Solved]]) -> Directions | None:
    """From the separations that IRLS found: for each direction, 1 for the terms that it moves."""
    return Directions.joined(
        [Directions(keys[n.keys], _involved(rest, n) * 1.0, n.terms) for keys, n, rest in found]
    )


def _misnaming(fit: "Estimates") -> Directions | None:
    """The null vectors whose dropped column leaves other coefficients under false names.

    Dropping a whole term leaves the model without it, whose coefficients mean what they say.
    Dropping part of a category does not. Nor does dropping a category that its own margins
    explain, which happens when its reference cell is empty.
    """
    null, contrasts = fit.null, fit.model.contrasts
    if null is None or contrasts is None:
        return null
    terms = whole_terms(contrasts) if contrasts.categorical else []
    # Without its instruments an endogenous term is not redundant, but unknown.
    is_misnaming = null.terms >= contrasts.size - contrasts.design.formula.endogenous
    for term in (term for term in terms if term.factors):
        if part := null.chosen(rows := np.isin(null.terms, term.columns)):
            others = [other.columns for other in terms if not other.parts <= term.parts]
            is_whole = ~fit.kept[:, term.columns].any(axis=1)[part.keys]
            is_explained = _involved(fit, part)[:, np.concatenate([np.arange(0), *others])].any(1)
            is_misnaming[rows] = ~(is_whole & is_explained)
    return null.chosen(is_misnaming)


def unbounded_terms(fit: "Estimates") -> Array:
    """By key and term, the coefficients that separation sends to infinity."""
    if fit.unbounded is None:
        return np.zeros((fit.key_count, fit.terms), bool)
    return fit.unbounded.mixture(len(fit.coef)) > 0


def unbounded_rows(fit: "Estimates", inverse_cholesky: Array) -> Array:
    """By key, one row that stands for those of R that are directions of separation."""
    assert fit.unbounded is not None
    keys, terms = fit.unbounded.keys, fit.unbounded.terms
    rows = Directions(keys, inverse_cholesky[keys, terms], terms)
    return rows.mixture(len(inverse_cholesky))[:, None]


def is_unbounded(along_separation: Array, length: Array) -> Array:
    return abs(along_separation) > _UNBOUNDED_SHARE * length


def undetermined(fit: "Estimates") -> Array:
    """By key and term, the coefficients whose values would mislead."""
    lost = unbounded_terms(fit)
    if null := _misnaming(fit):
        keys, starts = np.unique(null.keys, return_index=True)
        lost[keys] |= np.logical_or.reduceat(_involved(fit, null), starts)
    if (
        fit.model.contrasts
        and (unmeasured := without_reference(fit.model.contrasts, fit.seen)) is not None
    ):
        lost |= unmeasured
    return lost


def untestable(fit: "Estimates", combinations: Array, is_used: Array) -> Array:
    """By key, combination and term, those among the used that keep it from being determined.

    Terms with no estimate of their own may have a difference that the data determines.
    """
    is_used = np.broadcast_to(is_used, combinations.shape)
    dropped = is_used & ~fit.kept[:, None]
    doubtful = dropped | (is_used & fit.undetermined[:, None])
    if not (fit.has_errors and doubtful.any()):
        return doubtful
    inverse_cholesky = fit.reported_inverse_cholesky()
    lengths = np.linalg.norm(combinations @ inverse_cholesky.swapaxes(1, 2), axis=2)
    is_lost = (lengths == 0) | _moves(fit, _misnaming(fit), combinations, lengths)
    if fit.model.contrasts:
        is_moved = fit.null is None or _moves(fit, fit.null, combinations, lengths)
        is_lost |= dropped.any(axis=2) & is_moved
    if fit.unbounded is not None:
        along = (unbounded_rows(fit, inverse_cholesky) * combinations).sum(axis=2)
        is_lost |= is_unbounded(along, lengths)
    return doubtful & is_lost[..., None]


def _moves(fit: "Estimates", null: Directions | None, combinations: Array, lengths: Array) -> Array:
    """By key and combination, whether any of these null vectors changes it."""
    is_moved = np.zeros(lengths.shape, bool)
    if null is not None:
        vectors, keys = reported_vectors(fit, null), null.keys
        if fit.key_count == 1:
            along = vectors @ combinations[0].T
        else:
            along = np.einsum("vt,vct->vc", vectors, combinations[keys])
        np.logical_or.at(is_moved, keys, is_undetermined(along, lengths[keys]))
    return is_moved


def determined_combinations(mapped: Array, along_null: Array) -> Array:
    """Given Rc and v'c for some independent c, the mixtures of them that are determined."""
    lengths = np.linalg.norm(mapped, axis=0)
    _, singular, right = np.linalg.svd(mapped / lengths, full_matrices=False)
    unit = right.T / singular / lengths[:, None]
    along = along_null @ unit
    sizes = np.linalg.norm(along, axis=1)
    if not (is_binding := is_undetermined(sizes, 1.0)).any():
        return unit
    # Each is cut down to a known size, so that the largest cannot hide the others in its rounding.
    along = along[is_binding] / np.maximum(sizes[is_binding] / 1e10, 1.0)[:, None]
    _, sizes, right = np.linalg.svd(along)
    return unit @ right[np.count_nonzero(is_undetermined(sizes, len(along) ** 0.5 / 2)) :].T


def screen(fit: "Estimates") -> Array:
    """By key, the null space's mixture and the first row of R, whose product is below |Rc|."""
    assert fit.null is not None
    keys = np.arange(len(fit.inverse_cholesky))
    return np.stack(
        [fit.null.mixture(len(keys)), fit.inverse_cholesky[keys, fit.kept.argmax(axis=1)]], axis=1
    )


def has_variance(variance: Array, floor: Array, lone_share: Array | float, blur: Array) -> Array:
    """Whether the robust variance of a combination of length 1 is more than noise or a guess.

    It is a guess if rows of leverage 1 hold a share of that length.
    """
    return (variance > floor) & (abs(lone_share) <= blur)


def dependencies(fit: "Estimates") -> Iterator[str]:
    """For one model, a sentence for each term that has a dropped column, about its cause."""
    if fit.null is None or fit.model.contrasts is None:
        return
    terms, marks = whole_terms(fit.model.contrasts), _involved(fit, fit.null)
    owner = np.zeros(marks.shape[1], int)
    for number, term in enumerate(terms):
        owner[term.columns] = number
    for number in dict.fromkeys(owner[fit.null.terms[fit.null.terms > 0]].tolist()):
        dropped, columns = terms[number], marks[np.isin(fit.null.terms, terms[number].columns)]
        others = [terms[n] for n in np.unique(owner[1:][columns[:, 1:].any(axis=0)]) if n != number]
        if others:
            # The narrowest comes first: a person's schooling cannot be told from the person.
            first, *rest = sorted([dropped, *others], key=lambda term: len(term.columns))
            causes = listing(term.label for term in rest) + (
                " and the effects" if fit.effects else ""
            )
            yield f"{first.label!r} cannot be told from {causes}."
        elif fit.effects:
            yield f"{dropped.label!r} is absorbed by the effects."
        elif columns[:, 0].any():
            yield f"{dropped.label!r} cannot be told from {INTERCEPT!r}."
