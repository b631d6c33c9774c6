"""Data and outside answers that several test files use."""

from fractions import Fraction

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

D = {"x": np.array([0.0, 1, 2, 3]), "y": np.array([1.0, 3, 2, 6])}
CURVE = {
    "t": np.arange(1, 17),
    "y": np.array(
        [4, 6.4, 8, 8.8, 9.22, 9.5, 9.7, 9.86, 10, 10.2, 10.32, 10.42, 10.5, 10.55, 10.58, 10.6]
    ),
}


def frame(rows=240, seed=0):
    """Numbers a, b and c; categories g and h; weights w, counts k and clusters; a target y."""
    random = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "a": random.normal(5, 2, rows),
            "b": random.normal(size=rows),
            "c": random.uniform(1, 9, rows),
            "g": random.choice(["north", "east", "south"], rows),
            "h": random.choice(["p", "q"], rows),
            "w": random.uniform(0.2, 3, rows),
            "k": random.integers(1, 4, rows),
            "firm": random.integers(0, 17, rows),
            "year": random.integers(2015, 2024, rows),
        }
    )
    noise = random.normal(size=rows) * (1 + abs(data.b))
    data["y"] = 1 + 2 * data.a - data.b + 0.3 * data.c + (data.g == "north") + noise
    return data


def plain_name(name):
    """A name of patsy's or formulaic's, as fastreg spells it."""
    return name.replace("[T.", "[")


def assert_same_terms(fit, values, expected, rtol=1e-9):
    """`expected` is a pandas series by term name, in any order."""
    expected = expected.rename(plain_name)
    assert sorted(expected.index) == sorted(fit.names)
    assert_allclose(values, expected[fit.names], rtol=rtol, atol=1e-300)


def exact_least_squares(columns, y, weights=None):
    """The coefficients, with the intercept first, and the RSS, in rational arithmetic."""
    rows = [
        [1, *map(Fraction, row)] for row in zip(*(c.tolist() for c in (*columns, y)), strict=True)
    ]
    weights = [1] * len(rows) if weights is None else [Fraction(w) for w in weights.tolist()]
    size = len(rows[0])
    gram = [
        [
            sum(w * row[i] * row[j] for w, row in zip(weights, rows, strict=True))
            for j in range(size)
        ]
        for i in range(size)
    ]
    for k in range(size - 1):
        gram[k] = [Fraction(value) / gram[k][k] for value in gram[k]]
        for i in set(range(size)) - {k}:
            gram[i] = [value - gram[i][k] * gram[k][j] for j, value in enumerate(gram[i])]
    return np.array([float(row[-1]) for row in gram[:-1]]), float(gram[-1][-1])


def digits(values, certified):
    """The correct digits of the worst value, as NIST counts them."""
    certified = np.array(certified, float)
    errors = abs(values - certified) / np.where(certified == 0, 1, abs(certified))
    return 0.0 if np.isnan(errors).any() else min(15.0, -np.log10(max(errors.max(), 1e-20)))
