"""R's glmnet as a peer. It runs where Rscript is on the path, and has that package."""

import shutil
import subprocess
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from .data import scratch

_SERVE = """suppressMessages(library(glmnet))
{reading}
cat("ready\\n"); requests <- file("stdin", "r")
while (length(readLines(requests, 1))) {{
  writeBin(as.numeric({call}), "{prefix}answer"); cat("done\\n"); flush(stdout())
}}"""


def _require() -> None:
    test = ["Rscript", "-e", "library(glmnet)"]
    if not shutil.which("Rscript") or subprocess.run(test, capture_output=True).returncode:
        raise ModuleNotFoundError(name="R's glmnet")


def _reading(name: str, values: Any, prefix: str) -> str:
    def saved(part: str, array: Any) -> str:
        kind = "integer" if array.dtype == np.int32 else "double"
        np.asarray(array, np.int32 if kind == "integer" else float).ravel("F").tofile(prefix + part)
        return f'readBin("{prefix}{part}", "{kind}", {array.size})'

    if sparse.issparse(values):
        columns = sparse.csc_array(values)
        i, p = (
            saved(n, a.astype(np.int32)) for n, a in (("i", columns.indices), ("p", columns.indptr))
        )
        shape = f"c({values.shape[0]}L, {values.shape[1]}L)"
        return (
            f'{name} <- new("dgCMatrix", i={i}, p={p}, x={saved("x", columns.data)}, Dim={shape})'
        )
    read = saved(name, values)
    return f"{name} <- " + (f"matrix({read}, {len(values)})" if values.ndim == 2 else read)


def serving(call: str, **arrays: Any) -> Callable[[], Any]:
    """R loads the arrays first, so that only the call is timed."""
    _require()
    prefix = scratch("glmnet-")
    reading = "\n".join(_reading(name, values, prefix) for name, values in arrays.items())
    Path(f"{prefix}serve.R").write_text(_SERVE.format(prefix=prefix, reading=reading, call=call))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    r = subprocess.Popen(["Rscript", f"{prefix}serve.R"], text=True, **pipes)
    r.stdout.readline()

    def run() -> Any:
        print(file=r.stdin, flush=True)
        if not r.stdout.readline():
            raise RuntimeError("R stopped.")
        return np.fromfile(f"{prefix}answer")

    weakref.finalize(run, r.communicate)
    return run
