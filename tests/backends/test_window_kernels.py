"""The primitive for windows, at the edges of its leaves, stretches and series."""

import numpy as np
import pytest

from fastreg.backends.windows import WindowFits, Windows
from fastreg.columns import Numbers
from fastreg.solvers.precision import tolerances


@pytest.mark.parametrize("length", [1, 7, 70, None])
@pytest.mark.parametrize("rows", [1, 33, 200])
def test_each_window_has_its_own_rows_and_seeds_carry_them_on(on, rng, rows, length):
    y, status = rng.normal(size=rows), (rng.random(rows) < 0.2).astype("u1")
    starts = np.unique([0, rows // 5, rows])
    columns, *arrays = [Numbers(on.to_device(y))], *map(on.to_device, (status, starts))
    given = Windows(columns, arrays[0], None, None, True, arrays[1], length or rows)
    seeds = None if length else on.xp.zeros((len(starts) - 1, 0))
    for repeats in range(1 if length else 2):
        out = WindowFits.blank(rows, 1, ["se", "r2", "forecast"], True, on.xp)
        seeds = on.fit_windows(given._replace(seeds=seeds), tolerances(np.zeros(1)), None, out)
        n, means = on.to_host(out.n), on.to_host(out.coef)[:, 0]
        for row in range(rows):
            start, end = starts[starts <= row][-1], starts[starts > row][0]
            chosen = [*range(start, row + 1)][-(length or rows) :] + repeats * [
                *range(start, end - 1)
            ]
            used = y[chosen][status[chosen] == 0]
            assert n[row] == len(used)
            np.testing.assert_allclose(means[row], used.mean() if len(used) else np.nan, 1e-11)
