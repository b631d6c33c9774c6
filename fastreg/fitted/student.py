"""Two-sided tests and intervals from Student's t, which with infinite df is the normal."""

import numpy as np

from ..columns import Array
from ..errors import OptionError


def check_level(level: float) -> None:
    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise OptionError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")


def critical_value(df: Array | float, level: float) -> Array:
    from scipy.special import stdtrit

    return -stdtrit(df, (1 - level) / 2)


def p_value(df: Array, t: Array) -> Array:
    from scipy.special import stdtr

    return 2 * stdtr(df, -abs(t))
