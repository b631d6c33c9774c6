"""The subcommands that look at data and at the installation."""

import platform
from typing import Any

import fastreg

from .. import backends, machine
from ..backends import Workload
from ..errors import BackendError
from ..text import aligned
from .application import command, show
from .options import Data, Json, Machines, Reading

_EXAMPLES = {"small": Workload(100_000, 20), "large": Workload(100_000_000, 1000)}


@command
def describe(data: Data, machines: Machines, reading: Reading, json: Json = False) -> None:
    """Show the shape, types, gaps, ranges and correlations of some data."""
    with machines.keywords() as resources:
        show(fastreg.describe(reading.of(data), **resources), json)


def _versions() -> dict[str, str]:
    from importlib.metadata import distributions, version

    versions = {"fastreg": fastreg.__version__, "python": platform.python_version()}
    versions |= {name: version(name) for name in ("numpy", "numba", "pyarrow", "scipy")}
    return versions | {d.name: d.version for d in distributions() if str(d.name).startswith("cupy")}


def _hardware(threads: int) -> dict[str, Any]:
    from fastreg_kernels.cpu.simd import LANES

    card = None
    if backends.obstacle() is None:
        from ..backends.cuda import describe as describe_card

        card = describe_card()
    memory = backends.host(threads, machine.memory_bound(None)).memory()
    return {"threads": threads, "memory_bytes": memory, "vector_bits": 64 * LANES, "gpu": card}


def _choice(work: Workload, threads: int) -> tuple[str, str]:
    """The backend's name, and the reason."""
    try:
        backend, reason = backends.choose(backends.requested(None), work, threads)
    except BackendError as error:
        return "none", str(error)
    return backend.name, reason


@command
def info(json: Json = False) -> None:
    """Show versions, the backend that auto picks, and why."""
    versions, threads = _versions(), machine.cores()
    choices = {size: _choice(work, threads) for size, work in _EXAMPLES.items()}
    facts = _hardware(threads)
    if json:
        (small, _), (large, reason) = choices["small"], choices["large"]
        chosen = {"backend": large, "reason": reason, "backend_for_small_jobs": small}
        show({"versions": versions, **facts, **chosen}, True)
        return
    lines = [[n.replace("_", " "), str(value or "none")] for n, value in (versions | facts).items()]
    for size, (name, reason) in choices.items():
        lines.append([f"backend for a {size} job", f"{name}, because {reason}"])
    show(aligned(lines, left=2), False)
