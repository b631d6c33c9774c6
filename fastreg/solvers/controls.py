"""Correcting the fit to a sample by what the first pass knows of all the rows.

A sample's unweighted sums miss the true ones by an amount that is known, and its weighted sums
miss theirs by nearly the same. Nothing rests on the result, which is only a start.
"""

import numpy as np

from ..columns import Array
from .products import Products


class Controls:
    """From one key's sums, and the sample's sums and factor, scaled up to all the rows.

    After an unused first column, the factor may have each class's terms.
    Only the first target counts.
    """

    def __init__(self, whole: Products, sample: Products, factor: Array) -> None:
        (xx,), (sample_xx,), xy, sample_xy = whole.xx, sample.xx, whole.xy[0, 0], sample.xy[0, 0]
        terms, moved = len(xx), factor.copy()
        kept = (factor.diagonal()[-terms:] != 0) & (xx.diagonal() > 0)
        scales = kept / np.sqrt(np.where(kept, xx.diagonal(), 1.0))
        # A penalty may have kept terms that are redundant.
        scaled = xx * scales * scales[:, None] + 1e-9 * np.eye(terms)
        given = np.column_stack([(sample_xx - xx) * kept, xy]) * scales[:, None]
        solved = np.linalg.solve(scaled, given) * scales[:, None]
        excess, coef = solved[:, :-1], solved[:, -1]
        root = np.eye(terms) + excess / 2 - excess @ excess / 8
        for first in range(len(factor) > terms, len(factor), terms):
            moved[:, first : first + terms] = factor[:, first : first + terms] @ root.T
        self.inverse = moved.T @ moved
        """Of the Hessian."""
        self._gap = (xy - xx @ coef) - (sample_xy - sample_xx @ coef)
        self._rss = sample.yy[0, 0] - (2 * sample_xy - sample_xx @ coef) @ coef

    def step(self, product: float) -> Array:
        """From the sample's solution, given its sum of the scores times the target.

        That gives the slope of the scores on least squares' residuals, whose own sums are known.
        """
        slope = product / self._rss if self._rss > 0 else 0.0
        return np.nan_to_num(self.inverse @ self._gap * slope, posinf=0.0, neginf=0.0)
