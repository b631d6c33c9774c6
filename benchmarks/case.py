"""What a benchmark is made of: a table, the contenders that work on it, and its targets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fastreg_kernels.cpu.simd import LANES

from .data import Table

HAS_AVX512 = LANES == 8

Prepare = Callable[[Table], Callable[[], Any]]
"""Does the untimed work (imports, conversions) and returns the call to time.

That call returns the answer, with any intercept first, or a function that works it out untimed.
"""


@dataclass(frozen=True)
class Peer:
    name: str
    prepare: Prepare
    slow: bool = False
    """Warm up on a few rows, and time a single round."""
    tolerance: float = 1e-7
    """The largest difference from our answer, relative to its largest entry."""
    note: str = ""
    """Why the tolerance is loose, or what the peer does differently."""


@dataclass(frozen=True)
class Target:
    """A bound on our seconds, bytes or calls: `factor` times the best reference, plus `plus`."""

    text: str
    factor: float = 1.0
    against: Sequence[str] = ()
    """Contenders: a peer's name, "peers", "floor" or "fastreg". With none, `plus` is the bound."""
    case: str | None = None
    """Where to find them, if not in the target's own case."""
    plus: float = 0.0
    measure: str = "seconds"
    speedup: float | None = None
    """Set where the ratio reads as so many times faster."""
    is_goal: bool = False
    """Whether it is one of the main targets, which `--goals` measures."""


def goal(target: Target) -> Target:
    return replace(target, is_goal=True)


def faster(times: float, *peers: str) -> Target:
    text = f"{times:g}x {' and '.join(peers) or 'the fastest peer'}"
    return Target(text, 1 / times, peers or ("peers",), speedup=times)


def near_floor(times: float) -> Target:
    return Target(f"within {times:g}x of the floor", times, ("floor",))


def within(times: float, case: str) -> Target:
    return Target(f"within {times:g}x of {case}", times, ("fastreg",), case)


@dataclass(frozen=True)
class Case:
    name: str
    """Starts with its family, for `-k`."""
    title: str
    table: Table
    ours: Prepare
    peers: Sequence[Peer] = ()
    floor: Prepare | None = None
    targets: Sequence[Target] = ()
    slow: bool = False
    """As for a peer."""
    view: Callable[[Table, Any], Any] | None = None
    """What to compare, where the answers themselves need not be equal."""
    objective: Callable[[Table, Any], float] | None = None
    """What an iterative fit minimises. Ours must be no higher than any peer's."""
    repeats: int = 1
    """How many times over the job reads its table."""
    headline: bool = False
    cores: int = 1
    """The fewest on which it means anything."""

    @property
    def all_targets(self) -> list[Target]:
        """No case may be behind its fastest peer, unless each peer has a target already."""
        named = {name for target in self.targets for name in target.against}
        covered = "peers" in named or all(peer.name in named for peer in self.peers)
        return [*self.targets, *([] if covered else [faster(1)])]
