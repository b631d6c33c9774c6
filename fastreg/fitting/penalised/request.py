"""What was asked of a penalised fit, and the parts of the answer that every route shares."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np
import pyarrow as pa

from ...columns import Array, to_arrow
from ...design.encoders import numbered
from ...design.terms import term_label
from ...errors import DataError, OptionError, listing, nearest
from ...fitted.choosing import respaced
from ...formula.terms import Term, whole_of
from ...models.linear import LinearModel
from ...solvers.penalised.penalty import Penalty

RULES = ("min", "1se")
PATH_LENGTH, MOST_FOLDS = 100, 100


@dataclass(frozen=True)
class Request:
    method: str
    penalty: Penalty
    alpha: float | Array | None
    """One value; or, to choose by cross-validation, a grid or None."""
    rule: str = "min"
    unpenalised: tuple[str, ...] = ()
    steps: int | None = None
    span: float = 1e-3
    """These shape a lasso's own grid: its length, and its last alpha over its first."""
    reports_all: bool = False
    """Whether one model's arrays should add its "weight" and the "pull" of each term, and its
    paths, all the way, each fold's "errors"."""

    @property
    def is_given(self) -> bool:
        return isinstance(self.alpha, float)

    @property
    def is_penalised(self) -> bool:
        return not (self.is_given and not self.alpha and not self.penalty.positive)

    @property
    def details(self) -> dict[str, Any]:
        penalty = self.penalty
        facts: dict[str, Any] = {"l1_ratio": penalty.l1_ratio, "standardize": penalty.standardize}
        facts |= {} if self.is_given else {"rule": self.rule}
        return facts | ({"unpenalised": list(self.unpenalised)} if self.unpenalised else {})

    def penalised_terms(self, model: LinearModel) -> Array:
        """By term, whether it is penalised."""
        shrunk = np.arange(model.contrasts.size) > 0
        for text in self.unpenalised:
            shrunk[_named(model, respaced(model, text))] = False
        return shrunk

    def chosen(self, errors: Array, se: Array) -> Array:
        """The step of each path. Alphas fall along the last axis."""
        errors = np.where(np.isnan(errors), np.inf, errors)
        best = errors.argmin(axis=-1)[..., None]
        if self.rule == "min":
            return best[..., 0]
        limit = np.take_along_axis(errors + np.nan_to_num(se), best, -1)
        return (errors <= limit).argmax(axis=-1)


def _spellings(term: Term) -> set[str]:
    variables = {name for node in term for name in node.names()}
    orders = permutations(term) if len(term) <= 4 else [term]
    labels = {term_label(t) for order in orders for t in (order, tuple(map(whole_of, order)))}
    return labels | variables if len(variables) == 1 else labels


def _named(model: LinearModel, text: str) -> Array:
    """The columns of a term or a coefficient; or all that are made from one variable alone."""
    pieces = list(zip(model.contrasts.design.pieces, model.contrasts.spans, strict=True))
    if spans := [span for piece, span in pieces if text in _spellings(piece.term)]:
        return np.concatenate([np.arange(span.start, span.stop) for span in spans])
    if text in model.names:
        return np.array([model.names.index(text) + (not model.intercept)])
    known = sorted(set().union(*(_spellings(piece.term) for piece, _ in pieces)))
    raise OptionError(f"unpenalised={text!r} is no term of the model. {nearest(text, known)}")


def check_determined(lost: Array, name_of: Callable[[Any], str], is_grouped: bool) -> Array:
    """`lost` says by group which unpenalised terms are redundant. Returns the groups to void."""
    if lost.any() and not is_grouped:
        raise DataError(
            f"Nothing determines {listing(map(name_of, np.flatnonzero(lost.any(axis=0))), 5)}: "
            "it is unpenalised, and is constant or made up of other unpenalised terms. "
            "Penalise it, or leave it out."
        )
    return lost.any(axis=1)


def check_folds(folds: Array, is_grouped: bool) -> None:
    if not is_grouped and folds[0] < 2:
        raise DataError("Cross-validation needs usable rows in two folds or more. Pass alpha=.")


def across_folds(errors: Array, has_rows: Array, starts: Array) -> tuple[Array, Array]:
    """The mean over each group's folds, which are on the first axis, and its standard error."""
    used = has_rows.reshape(-1, *[1] * (errors.ndim - 1))
    count = np.add.reduceat(used * 1.0, starts)
    owner = np.arange(len(starts)).repeat(np.diff(starts, append=len(errors)))
    with np.errstate(all="ignore"):
        total = np.add.reduceat(np.where(used, errors, 0.0), starts)
        mean = np.where(count > 1, total / count, np.nan)
        # Relative to the mean, since the square of a square may be out of range.
        gaps = np.where(used, np.nan_to_num(errors / mean[owner] - 1), 0.0)
        return mean, mean * np.sqrt(np.add.reduceat(gaps**2, starts) / (count * (count - 1)))


def groups_of(keys: pa.Table | None, by: tuple[str, ...]) -> tuple[pa.Table | None, Array]:
    """The groups among sorted keys that may end with a fold, and the edges between them."""
    if keys is None or not by:
        return None, np.array([0, 1 if keys is None else keys.num_rows])
    groups = keys.select(list(by))
    codes = numbered(groups)
    starts = np.flatnonzero(np.diff(codes, prepend=-1))
    return groups.take(to_arrow(starts)), np.append(starts, len(codes))
