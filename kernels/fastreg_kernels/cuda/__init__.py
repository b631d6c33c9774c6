"""CUDA source text, for NVRTC. Every launch is one-dimensional, and every sum has a fixed order."""

from functools import cache
from pathlib import Path

# Contraction would break the two-sums. Where a fused multiply-add is meant, the source says so.
OPTIONS = ("--std=c++17", "--fmad=false")

# How the fused Gram reads its columns: all float64, all float32, or each by its own kind.
READERS = ("read_as<double>", "read_as<float>", "read_shifted")
MOST_GROUPS = 5


@cache
def source(module: str, groups: int = 1, reader: str = READERS[-1]) -> str:
    """One translation unit. Only `narrow` has variants, by groups of eight columns and reader."""
    folder = Path(__file__).parent
    variant = f"#define GROUPS {groups}\n#define READ {reader}\n" if module == "narrow" else ""
    return variant + (folder / "common.cuh").read_text() + (folder / f"{module}.cu").read_text()
