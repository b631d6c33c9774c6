"""The keywords that say where a call runs, and with how much."""

from numbers import Integral
from typing import Any

from .. import backends, machine
from ..backends import Backend, Workload
from ..errors import OptionError

KEYWORDS = ("backend", "threads", "progress", "client", "memory")


class Resources:
    """Checked, and with the environment's defaults filled in."""

    def __init__(
        self,
        backend: str | None = None,
        threads: int | None = None,
        progress: bool = False,
        client: Any = None,
        memory: int | str | None = None,
    ) -> None:
        self.backend, self.progress, self.client = backends.requested(backend), progress, client
        if threads is not None and not (isinstance(threads, Integral) and threads > 0):
            raise OptionError(f"threads must be a whole number above 0, not {threads!r}.")
        self.memory = machine.memory_bound(memory)
        self.threads = int(threads or machine.cores())

    def backend_for(self, rows: int | None, width: int, passes: int, device: int | None) -> Backend:
        work = Workload(rows, width, passes, device, self.memory)
        return backends.choose(self.backend, work, self.threads)[0]
