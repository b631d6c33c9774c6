"""`min_rows=`: a group with fewer rows keeps its counts, and has no model."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ..columns import Array
from ..design.selection import Selection
from ..errors import OptionError
from .estimates import Estimates

_COUNTS = ("n", "n_dropped", "n_singletons", "n_separated", "df_effects", "df_overidentified")
_SOLVED = ("coef", "level", "lengths", "inverse_cholesky")


def check_grouped(selection: Selection) -> None:
    if selection.min_rows and not selection.by:
        raise OptionError("min_rows= is the fewest rows for a group, so it needs by=.")


def counts_to_fit(counts: Array, selection: Selection) -> Array:
    """With 0 for the small groups, so that no iteration waits for them or warns of them."""
    return counts * (counts >= selection.min_rows)


def void_small_groups(fits: Iterable[Estimates]) -> None:
    for fit in fits:
        if fit.selection.min_rows:
            counts = fit.stats["n"][:, 0]
            _void(fit, counts_to_fit(counts, fit.selection) < counts)


def _void(fit: Estimates, small: Array) -> None:
    """Leave these keys as a solver leaves one with no rows."""

    def blanked(values: Array, blank: float) -> Array:
        return np.where(small.reshape(-1, *[1] * (values.ndim - 1)), blank, values)

    arrays = {n: blanked(a, 0.0) if n in _SOLVED else a for n, a in fit.arrays.items()}
    blanks = {"converged": 1.0, "separated": 0.0}
    stats = {
        name: values if name in _COUNTS else blanked(values, blanks.get(name, np.nan))
        for name, values in fit.stats.items()
    }
    fit.arrays, fit.stats = arrays, stats | {"too_few": small[:, None] * 1.0}
    fit.paths = {name: blanked(values, np.nan) for name, values in fit.paths.items()}
    fit.null = fit.null and fit.null.chosen(~small[fit.null.keys])
    fit.has_full_rank = False
    fit.effects = [
        replace(effect, counts=effect.counts * ~small[effect.owners]) for effect in fit.effects
    ]
    for other in (*fit.first_stages, *([fit.proxy.estimates] if fit.proxy else ())):
        _void(other, small)
    for name in vars(fit).keys() - fit.__dataclass_fields__.keys():
        delattr(fit, name)  # What was cached from the old arrays.
