"""Inputs for the primitives, and their answers in exact arithmetic on integers and fractions."""

from fractions import Fraction

import numpy as np

from fastreg.backends import WeightedColumns
from fastreg.columns import Numbers
from fastreg_kernels.layout import INFINITE, MISSING, SKIPPED

LAYOUTS = ("separate", "row-major", "column-major", "strided", "reversed")
ROUNDED, EXACT = 1e-14, 1e-27
NANOSECONDS_A_DAY = 86_400 * 10**9

fractions = np.frompyfunc(Fraction, 1, 1)


def exactly(values):
    return fractions(np.asarray(values).astype(object))


def draw(rng, shape, kind="f8"):
    """Integers span their whole type. Floats have full mantissas."""
    if kind == "?":
        return rng.random(shape) < 0.5
    if kind[0] == "f":
        return rng.normal(3, 1, shape).astype(kind)
    return rng.integers(np.iinfo(kind).min, np.iinfo(kind).max, shape, kind, endpoint=True)


def laid_out(on, values, layout="separate"):
    if layout == "separate":
        return [Numbers(on.to_device(column.copy())) for column in values.T]
    if layout == "strided":
        return [Numbers(on.to_device(values.repeat(2, 0).repeat(3, 1))[::2, 1::3])]
    if layout == "reversed":
        return [Numbers(on.to_device(values[::-1, ::-1].copy())[::-1, ::-1])]
    return [Numbers(on.to_device(values.copy("C" if layout == "row-major" else "F")))]


def sample_of(on, columns, status, weights=None):
    weights = None if weights is None else on.to_device(weights)
    return WeightedColumns(columns, on.to_device(np.array(status, np.uint8)), weights)


def shifted(values, origin):
    return np.column_stack([np.ones(len(values), object), exactly(values) - exactly(origin[1:])])


def packed_pairs(width, terms):
    return np.array([(i, j) for i in range(width) for j in range(i + 1) if j < terms or j == i])


def products(z, pairs, weights=None):
    """The exact sums for these pairs, and the scale of each one's rounding error."""
    weights = np.ones(len(z)) if weights is None else weights
    whole = np.frompyfunc(lambda value: value.numerator, 1, 1)  # Integers are far quicker.
    unit = int(np.lcm.reduce([1, *{Fraction(v).denominator for v in z.flat}], dtype=object))
    z, w = whole(z * unit), whole(exactly(weights) * 2**60)
    sums = np.array([Fraction((w * z[:, a]).dot(z[:, b]), unit**2 << 60) for a, b in pairs])
    norms = np.sqrt(weights @ (z / unit).astype(float) ** 2)
    return sums, norms[pairs[:, 0]] * norms[pairs[:, 1]]


def assert_sums(parts, expected, scale, tolerance):
    """`parts` holds high and low parts along its first axis."""
    error = abs(exactly(parts[0]) + exactly(parts[1]) - expected).astype(float)
    assert (error <= tolerance * scale).all(), np.max(error / np.maximum(scale, 1e-300))


def as_parts(values):
    high = values.astype(float)
    return np.stack([high, (values - exactly(high)).astype(float)])


def spoiled(rng, rows, columns):
    """Values and weights, the status that a kernel is given, and the one that it must leave."""
    values, weights = draw(rng, (rows, columns)), rng.uniform(0.5, 2, rows)
    before = np.zeros(rows, np.uint8)
    values[[0, 33], [0, -1]] = np.nan
    values[[5, rows - 1], [-1, 0]] = np.inf, -np.inf
    values[8, [0, -1]] = np.inf, np.nan
    values[[12, 13], 0], before[12:16] = (np.nan, np.inf), (SKIPPED, MISSING, SKIPPED, INFINITE)
    after = before.copy()
    after[[0, 33, 8]], after[[5, rows - 1]] = MISSING, INFINITE
    weights[[0, 12, 13, 14]] = np.nan, np.inf, -1.0, np.nan
    return values, weights, before, after
