"""RawKernel: the kernel's own text, built by g++, with the checks that a real launch leaves out."""

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from ._array import ndarray
from .cuda import DeviceFault, card, count_launch, get_current_stream

_HERE = Path(__file__).parent
_KERNEL = re.compile(
    r"__global__ void (?:__launch_bounds__\(.*?\) )?(\w+)\(([^)]*)\) \{(.*?)^\}", re.S | re.M
)
_MMA = re.compile(
    r'asm volatile\("mma\.sync\.aligned\.(\w+)\.row\.col(?:\.f64){4} (.*?)\);$', re.S | re.M
)
_DYNAMIC = re.compile(r"extern __shared__ (\w+) (\w+)\[\];")
_OPERAND = re.compile(r'"\+?d"\((.*?)\)')
_POINTEES = {"double": "f8", "i64": "i8", "int": "i4", "u64": "u8", "u8": "u1", "Column": "i8"}
_SCALARS = {"double": (float, np.float64), "i64": (int, np.int64)}
_SANITIZERS = {
    "": [],
    # Fibers are far quicker than threads, but it cannot follow their stacks. Bounds are checked.
    "address": [
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover=all",
        "--param=asan-stack=0",
    ],
    "thread": ["-DREAL_THREADS", "-fsanitize=thread"],
}


def _simulated(instruction):
    """The operands go in the order in which the instruction's text numbers them."""
    operands = _OPERAND.findall(instruction[2])
    ordered = [operands[int(number)] for number in re.findall(r"%(\d)", instruction[2])]
    return f"shim::{instruction[1]}({', '.join(ordered)});"


def _cooperating(code):
    """The functions whose threads wait for each other, and those that call them."""
    found = {"__sync", "_sync("}
    for text in re.split(r"__device__|__global__", re.sub(r"//.*|__launch_bounds__", "", code)):
        if any(name in text for name in found) and (name := re.search(r"(\w+)\(", text)):
            found |= {f"{name[1]}(", f"{name[1]}<"}
    return found


def _built(text, suffix, *options):
    """A file that g++ makes of this text, kept for later runs with the text beside it."""
    command = [
        *("g++", "-std=c++20", "-O1", "-fPIC", "-ffp-contract=off", "-pthread"),
        *("-fno-strict-aliasing", "-fno-gnu-unique", "-fcf-protection=none"),
        *_SANITIZERS[os.environ.get("STAND_IN_SANITIZER", "")],
        *options,
    ]
    folder = _HERE / "__pycache__"
    path = folder / f"{hashlib.sha256(repr((text, command)).encode()).hexdigest()[:20]}{suffix}"
    if not path.exists():
        folder.mkdir(exist_ok=True)
        plain = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            source, built = Path(scratch, "source"), Path(scratch, path.name)
            source.write_text(text)
            subprocess.run([*command, source, "-o", built], check=True, env=plain)
            source.replace(path.with_suffix(""))
            built.replace(path)
    return path


@cache
def _library(code, architecture):
    # Compiled ahead, as its headers take longer than most kernels. g++ looks for the .gch.
    shim = _built((_HERE / "shim.h").read_text(), ".h.gch", "-xc++-header").with_suffix("")
    text = _DYNAMIC.sub(r"\1* \2 = (\1*)shim::dynamic_shared;", _MMA.sub(_simulated, code))
    text = f"#define __CUDA_ARCH__ {architecture}\n{text}"
    for name, parameters, _ in _KERNEL.findall(code):
        template = f"{name}, {parameters.count(',') + 1}"
        cooperates = int(f"{name}(" in _cooperating(code))
        text += (
            f'extern "C" int launch_{name}(int blocks, int threads, int bytes, const i64* words) '
            f"{{ return shim::launch<{template}>(blocks, threads, bytes, words, {cooperates}); }}\n"
        )
    path = _built(text, ".so", "-shared", "-Wl,-Bsymbolic", "-include", str(shim), "-xc++")
    return ctypes.PyDLL(path)  # It keeps the GIL, so one launch runs at a time.


class RawKernel:
    architecture = 900
    max_dynamic_shared_size_bytes = 48 << 10

    def __init__(self, code, name, options=()):
        self.code, self.name = code, name
        parameters = {found[0]: found[1] for found in _KERNEL.findall(code)}[name]
        self._parameters = [parameter.split() for parameter in parameters.split(",")]

    def compile(self):
        _library(self.code, self.architecture)

    def __call__(self, grid, block, args, *, shared_mem=0):
        (blocks,), (threads,) = grid, block
        if not (0 < blocks < 2**31 and 0 < threads <= 1024 and threads % 32 == 0):
            raise DeviceFault(f"{self.name} cannot run as {blocks} blocks of {threads} threads")
        if not shared_mem <= self.max_dynamic_shared_size_bytes <= card.shared_bytes:
            raise DeviceFault(f"{self.name} cannot have {shared_mem} bytes of shared memory")
        if len(args) != len(self._parameters):
            raise DeviceFault(f"{self.name} takes {len(self._parameters)} arguments")
        stream = get_current_stream()
        stream.begin()
        count_launch(self.name)
        words = [self._word(*p, value=a) for p, a in zip(self._parameters, args, strict=True)]
        launch = getattr(_library(self.code, self.architecture), f"launch_{self.name}")
        if launch(int(blocks), int(threads), shared_mem, (ctypes.c_int64 * len(words))(*words)):
            raise DeviceFault(f"some threads of {self.name} never reach a barrier")

    def _word(self, *declaration, value):
        kind = declaration[-2]
        if not kind.endswith("*"):
            if type(value) in _SCALARS[kind]:
                return int(np.array(value, _POINTEES[kind]).view(np.int64))
        elif value is None:
            return 0
        elif isinstance(value, ndarray) and value.dtype == _POINTEES[kind[:-1]]:
            if not value.flags.c_contiguous:
                raise DeviceFault(f"{declaration[-1]} of {self.name} is not contiguous")
            value._memory.use(get_current_stream(), writes=declaration[0] != "const")
            return value._values.ctypes.data if value.size else 0
        found = f"{type(value).__module__}.{type(value).__name__} {getattr(value, 'dtype', '')}"
        raise DeviceFault(f"{self.name} takes {' '.join(declaration)}, not {found}")
