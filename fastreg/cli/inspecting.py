"""The subcommands that look at data and at the installation."""

import platform

import fastreg

from .. import backends, machine
from ..backends import Workload
from ..errors import BackendError
from ..text import aligned
from .frame import command, show
from .options import Data, Json, Machines, Reading

_EXAMPLES = {"small": Workload(100_000, 20), "large": Workload(100_000_000, 1000)}


@command
def describe(data: Data, machines: Machines, reading: Reading, json: Json = False) -> None:
    """Show the shape, types, gaps, ranges and correlations of some data."""
    with machines.keywords() as resources:
        show(fastreg.describe(reading.of(data), **resources), json)


@command
def info(json: Json = False) -> None:
    """Show versions, the backend that auto picks, and why."""
    from importlib.metadata import distributions, version

    from fastreg_kernels.cpu.simd import LANES

    versions = {"fastreg": fastreg.__version__, "python": platform.python_version()}
    versions.update({name: version(name) for name in ("numpy", "numba", "pyarrow", "scipy")})
    versions.update({d.name: d.version for d in distributions() if str(d.name).startswith("cupy")})
    threads, picks = machine.cores(), {}
    for size, work in _EXAMPLES.items():
        try:
            backend, reason = backends.choose(backends.requested(None), work, threads)
            picks[size] = (backend.name, reason)
        except BackendError as error:
            picks[size] = ("none", str(error))
    card = None
    if backends.obstacle() is None:
        from ..backends.cuda import describe as describe_card

        card = describe_card()
    memory = backends.host(threads, machine.memory_bound(None)).memory()
    facts = {"threads": threads, "memory_bytes": memory, "vector_bits": 64 * LANES, "gpu": card}
    if json:
        chosen = {
            "backend": picks["large"][0],
            "reason": picks["large"][1],
            "backend_for_small_jobs": picks["small"][0],
        }
        show({"versions": versions, **facts, **chosen}, True)
        return
    lines = [
        [name.replace("_", " "), str(value or "none")]
        for name, value in {**versions, **facts}.items()
    ]
    lines += [
        [f"backend for a {size} job", f"{name}, because {why}"]
        for size, (name, why) in picks.items()
    ]
    show(aligned(lines, left=2), False)
