"""Correcting the fit to a sample by what the first pass knows of all the rows.

A sample's unweighted sums miss the true ones by an amount that is known, and its weighted sums
miss theirs by nearly the same. Nothing rests on the result, which is only a start.
"""

import numpy as np

from ..columns import Array
from .products import Products


class Controls:
    """From the sums of one key, with those of the sample scaled up. The first target counts."""

    def __init__(self, whole: Products, sample: Products) -> None:
        (xx,), (sample_xx,) = whole.xx, sample.xx
        sizes = np.sqrt(np.where(xx.diagonal() > 0, xx.diagonal(), 1.0))
        # The ridge stands in for leaving out redundant terms.
        scaled = xx / sizes / sizes[:, None] + 1e-9 * np.eye(len(xx))
        given = np.column_stack([sample_xx - xx, whole.xy[0, 0]]) / sizes[:, None]
        solved = np.linalg.solve(scaled, given) / sizes[:, None]
        excess, coef = solved[:, :-1], solved[:, -1]
        self._root = np.eye(len(xx)) + excess / 2 - excess @ excess / 8
        self._gap = (whole.xy[0, 0] - xx @ coef) - (sample.xy[0, 0] - sample_xx @ coef)
        self._rss = sample.yy[0, 0] - (2 * sample.xy[0, 0] - sample_xx @ coef) @ coef

    def inverse(self, factor: Array) -> Array:
        """The inverse Hessian, from the sample's factor. Its last columns may be of many classes."""
        terms, moved = len(self._root), factor.copy()
        for first in range(factor.shape[1] % terms, factor.shape[1], terms):
            moved[:, first : first + terms] = factor[:, first : first + terms] @ self._root.T
        return moved.T @ moved

    def gradient(self, product: float) -> Array:
        """Of all the rows at the sample's solution, given its sum of scores times the target.

        That is the slope of the scores on least squares' residuals, whose own sums are known.
        """
        return self._gap * (product / self._rss if self._rss > 0 else 0.0)
