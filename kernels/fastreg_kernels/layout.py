"""Memory layouts that the kernels of both backends share. `cuda/common.cuh` mirrors them.

A *column table* is int64 with a row for each column of a block: ADDRESS, STRIDE in bytes, KIND (an
index into STORED_TYPES) and TICKS (stored units for each unit of value, above 1 only for int64
times). Row 0 stands for the constant column and is never read.

A *Gram* is packed by rows. With p terms, row i < p holds its products with columns 0..i. Each
later row is a target, and holds its p products with the terms and then its own square. Sums are
double-double, on an axis of length 2: the high parts, then the low parts.
"""

from typing import Any

ADDRESS, STRIDE, KIND, TICKS = range(4)

STORED_TYPES = ("f8", "f4", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1")
FLOAT64, INT64, UINT64 = 0, 2, 6

# A row's status is 0 while it is in use, and otherwise a union of these bits.
MISSING, SKIPPED, INFINITE = 1, 2, 4

# The squared noise of a column of zeros, which has none to divide by.
LEAST_NOISE = 1e-300


def row_start(row: Any, terms: int) -> Any:
    """Where `row` (a number or an array of them) begins in a packed Gram."""
    beyond = (row > terms) * (row - terms)
    within = row - beyond
    return within * (within + 1) // 2 + beyond * (terms + 1)
