"""Compiled kernels on disk. Any trouble with a file costs a compile, and never an error.

numba's own cache lies beside the package, where it outlives an uninstall. It also shares an index
between processes with no lock, and runs whatever a damaged file holds.
"""

import hashlib
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, compiler, serialize
from numba.misc.appdirs import user_cache_dir

_PACKAGE = Path(__file__).parent
_FILES = {path.stem: path for path in (*_PACKAGE.glob("*.py"), *_PACKAGE.parent.glob("*.py"))}
_DIGEST_BYTES = 16


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_DIGEST_BYTES]


@cache
def _sources(module: str) -> bytes:
    """A digest of a module, and of those of this package that it imports."""
    text = _FILES[module].read_bytes()
    words = re.findall(r"\w+", " ".join(re.findall(r"^from \..*", text.decode(), re.MULTILINE)))
    return _digest(text + b"".join(map(_sources, sorted((_FILES.keys() & words) - {module}))))


@cache
def _folder(processor: tuple[str, ...]) -> Path:
    """Named by all else that decides the machine code, so that hosts can share a home."""
    tools = (numba.__version__, llvmlite.__version__, sys.version)
    settings = (int(numba.config.OPT), numba.config.BOUNDSCHECK)
    name = _digest(repr((processor, tools, settings)).encode()).hex()
    home = numba.config.CACHE_DIR or user_cache_dir() or os.path.expanduser("~/.cache")
    return Path(home, "fastreg", name)


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """Takes the place of a dispatcher's cache. Each signature has a file, with a checksum."""

    def __init__(self, function: Callable[..., Any]) -> None:
        # Read with the import, so that an upgrade cannot file this process's code under its name.
        module = function.__module__.rpartition(".")[2]
        self._name = f"{module}.{function.__name__}-{_sources(module).hex()}"

    def _path(self, signature: Any, codegen: Any) -> Path:
        types = _digest(repr(signature).encode()).hex()
        return _folder(codegen.magic_tuple()) / f"{self._name}-{types}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        try:
            content = self._path(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        if checksum != _digest(payload):
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        path, payload = self._path(signature, compiled.codegen), serialize.dumps(compiled._reduce())
        temporary = path.with_name(f"{uuid.uuid4().hex}.tmp")
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                temporary.write_bytes(_digest(payload) + payload)
                os.replace(temporary, path)
            finally:
                temporary.unlink(missing_ok=True)
