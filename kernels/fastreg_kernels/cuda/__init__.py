"""CUDA source text, for NVRTC. Every launch is one-dimensional, and every sum has a fixed order."""

from functools import cache
from pathlib import Path

# Contraction would break the two-sums. Where a fused multiply-add is meant, the source says so.
OPTIONS = ("--std=c++17", "--fmad=false")

# What a kernel may assume of its columns: all float64, all float32, or nothing.
KINDS = ("F8", "F4", "ANY_KIND")
# The modules that have variants, and for how many groups of eight columns each is built.
GROUPS = {"narrow": (1, 2, 3, 4, 5), "medium": (12, 32), "programs": (0, 1, 2, 3, 4, 5)}
_HEADERS = {"programs": ("interpreter.cuh",)}


@cache
def source(module: str, kind: str = KINDS[-1], groups: int = 1, definitions: str = "") -> str:
    """One translation unit."""
    names = ("common.cuh", *_HEADERS.get(module, ()), f"{module}.cu")
    text = "".join(Path(__file__).with_name(name).read_text() for name in names)
    return f"#define KIND {kind}\n#define GROUPS {groups}\n{definitions}{text}"
