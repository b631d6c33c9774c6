from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose


@pytest.mark.parametrize(("rows", "columns", "powers"), [(1, 1, 2), (7, 5, 4), (300, 2, 9)])
def test_pieces_agree_with_exact_arithmetic(on, rows, columns, powers):
    random, breaks = np.random.default_rng(0), np.array([-1.0, 0.25, 1.0])
    coef, x = random.normal(size=(4, columns, powers)), random.uniform(-2, 2, 2 * rows)[::2]
    x[:4] = [*breaks, np.nan][:rows]

    def exact(at, column):
        piece = int((breaks <= at).sum())
        step = Fraction(at) - Fraction(breaks[max(piece - 1, 0)])
        return float(sum(Fraction(c) * step**p for p, c in enumerate(coef[piece, column])))

    found = on.to_host(on.piecewise(on.to_device(x), breaks, coef))
    expected = [[exact(at, j) if at == at else at for at in x] for j in range(columns)]
    assert_allclose(found, expected, rtol=0, atol=4e-15)
