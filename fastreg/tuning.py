"""The sizes by which work is cut up. They decide speed and memory, and never an answer's meaning.

They are read at each call, so that a test can send a few rows down the path of large data.
"""

from typing import NamedTuple


class Sizes(NamedTuple):
    """Those that differ between backends."""

    block_values: int
    """Of a block that is decoded from a file."""
    array_values: int
    """Of a block that is cut from arrays, and of one that is then kept for many passes."""
    kept_values: int
    most_array_rows: int
    batch_values: int
    """Of the equations that are laid out and solved at once."""
    threads_to_copy: int
    threads_to_launch: int
    """The most that can work on blocks that the backend already holds."""
    threads_for_arrays: int
    """The most that can share plain array steps within one block."""
    spare_room: float
    """As a share of a table of pairs that grows."""
    gradient_bytes: int
    """What `add_gradients` keeps of each value between passes."""


MANY = 1 << 30
CPU = Sizes(
    block_values=1 << 21,  # A block is still in a cache when it is used again.
    array_values=1 << 21,
    kept_values=1 << 21,
    most_array_rows=1 << 16,
    batch_values=1 << 19,
    threads_to_copy=MANY,
    threads_to_launch=MANY,
    threads_for_arrays=MANY,
    spare_room=3,  # Zeros take no memory until they are written.
    gradient_bytes=0,
)
# A block's cost is mostly Python's, so blocks are long, and threads would only wait for the GIL.
CUDA = Sizes(
    block_values=1 << 24,
    array_values=1 << 24,
    kept_values=1 << 26,
    most_array_rows=1 << 23,
    batch_values=1 << 26,
    threads_to_copy=8,
    threads_to_launch=2,
    threads_for_arrays=1,
    spare_room=3 / 8,
    gradient_bytes=12,  # It keeps the rows a second time, by column.
)

# Each array step on a GPU costs as much as ten on the host, so few values are better off there.
FEW_VALUES = 1 << 13

FEWEST_BLOCK_ROWS, MOST_BLOCK_ROWS = 1 << 13, 1 << 16
# A state with many keys is not copied for each thread beyond this. Threads then share out its keys.
KEYED_COPY_BYTES = 8 << 20
# Below this many products, exact sums take no time that anyone would notice.
ALWAYS_EXACT_PRODUCTS = 1 << 24
# A model with more terms is not tried on the first block alone, since its solve takes too long.
WIDEST_PROBE = 130
# The sample that gives an iterative fit its start.
SAMPLE_ROWS, SAMPLE_ROWS_FOR_A_TERM = 1 << 15, 400
# Quantiles are exact for so many distinct values. More are rounded, until they are so few.
EXACT_VALUES, ROUNDED_VALUES = 1 << 17, 1 << 14
# On the CPU, a block with fewer rows is added row by row if it has keys.
ROWS_TO_SURVEY = 1 << 10
# Threads share out the keys or cells of a table with more than this, given so much work for each.
CELLS_TO_SHARE, PRODUCTS_FOR_A_THREAD = 1 << 10, 1 << 18


def shortest_run(width: int) -> int:
    """The rows of one key that repay summing them down their columns."""
    return 8 + 64 // width


def rows_to_round(width: int) -> int:
    """What keys must average in a block to be summed in float64.

    Small groups are often ill-conditioned, and just one would then cost a second pass.
    """
    return max(128, width + 8)


def stretch_rows(width: int, keys: int) -> int:
    """How many are sorted by key at once: enough for long runs, if they stay in a cache."""
    return max(1 << 10, min(128 * keys, max((1 << 18) // width, 1 << 12)))


def block_rows(columns: int, values: int, most: int) -> int:
    return min(max(values // (columns or 1), FEWEST_BLOCK_ROWS), most)
