"""What a solve gives: one buffer, so that one download can bring it all."""

from functools import lru_cache
from math import prod
from typing import Any

from ..columns import Array

IMPRECISE, DEFICIENT, OUT_OF_RANGE = range(3)


@lru_cache(maxsize=64)
def _layout(keys: int, terms: int, targets: int) -> tuple[dict[str, Any], int]:
    """Where each field is, in the order in which the kernels write them; and the whole size."""
    shapes = {
        "verdicts": (3,),
        "weight": (keys, 1),
        "rss": (keys, targets),
        "explained": (keys, targets),
        "level": (keys, targets),
        "coef": (keys, targets, terms),
        "lengths": (keys, terms),
        "origin": (keys, terms + targets),
        "inverse_cholesky": (keys, terms, terms),
    }
    places, size = {}, 0
    for name, shape in shapes.items():
        places[name] = (slice(size, size := size + prod(shape)), shape)
    return places, size


class Solved:
    verdicts: Array
    """Above 0 if some key is IMPRECISE, is DEFICIENT in rank, or has a square OUT_OF_RANGE."""
    weight: Array
    rss: Array
    explained: Array
    level: Array
    """The fitted value at the origin, less the target's origin."""
    coef: Array
    """With the intercept about zero. A dropped term has 0."""
    lengths: Array
    """|Rc| for each coefficient c: its standard error if sigma were 1."""
    origin: Array
    inverse_cholesky: Array
    """A lower triangle R with R'R the inverse Gram about the origin. In place of its row of zeros,
    a dropped term has minus its null vector, over the tolerance to within which that is null."""

    def __init__(self, buffer: Array, shape: tuple[int, int, int]) -> None:
        """`shape` counts the keys, the terms and the targets."""
        self.buffer, self.shape, self._places = buffer, shape, _layout(*shape)[0]

    @classmethod
    def empty(cls, keys: int, terms: int, targets: int, xp: Any) -> "Solved":
        return cls(xp.empty(_layout(keys, terms, targets)[1]), (keys, terms, targets))

    def fields(self, *names: str) -> dict[str, Array]:
        places, buffer = self._places, self.buffer
        return {name: buffer[places[name][0]].reshape(places[name][1]) for name in names}

    def put(self, start: int, part: "Solved") -> None:
        """Copy in the keys of `part`, but not its verdicts."""
        for name in list(self._places)[1:]:
            getattr(self, name)[start : start + part.shape[0]] = getattr(part, name)

    def __getattr__(self, name: str) -> Array:
        if name[0] == "_" or name not in self._places:
            raise AttributeError(name)
        place, shape = self._places[name]
        view = self.__dict__[name] = self.buffer[place].reshape(shape)
        return view
