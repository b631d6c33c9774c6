"""Every kernel and variant compiles with NVRTC, which needs no GPU."""

import re
from functools import cache
from itertools import product
from pathlib import Path

import pytest

from fastreg_kernels import cuda as kernels

from . import lacking, needed

MODULES = sorted(path.stem for path in Path(kernels.__file__).parent.glob("*.cu"))
READ_NO_COLUMNS = ("algebra", "graphs", "solve", "sorting", "sparse")
VARIANTS = [
    *((module,) for module in READ_NO_COLUMNS),
    *(
        (module, *variant)
        for module in MODULES
        if module not in (*READ_NO_COLUMNS, "programs", "windows")
        for variant in product(kernels.KINDS, kernels.GROUPS.get(module, [1]))
    ),
]
ADDED_BY_CUPY = ("-ftz=true",)

pytestmark = pytest.mark.slow


@pytest.fixture
def nvrtc():
    module = needed("cupy_backends.cuda.libs.nvrtc")
    needed("cupy")  # It finds the library.
    try:
        module.getVersion()
    except Exception as error:
        lacking(f"NVRTC does not load: {error}")
    return module


@cache
def compiled(nvrtc, source, architecture):
    """The machine code, the PTX and the log, which says what each kernel uses."""
    options = [*kernels.OPTIONS, *ADDED_BY_CUPY, f"-arch={architecture}", "--ptxas-options=-v"]
    program = nvrtc.createProgram(source, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, options)
        return nvrtc.getCUBIN(program), nvrtc.getPTX(program).decode(), nvrtc.getProgramLog(program)
    except nvrtc.NVRTCError:
        raise AssertionError(nvrtc.getProgramLog(program)) from None
    finally:
        nvrtc.destroyProgram(program)


def check(nvrtc, source, architecture):
    machine_code, ptx, log = compiled(nvrtc, source, architecture)
    assert machine_code.startswith(b"\x7fELF") and "warning" not in log, log
    local = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill", log)
    assert local == [("0", "0", "0")] * source.count("__global__"), f"registers spill:\n{log}"
    # Only an operation with no rounding mode may be fused with another, which breaks a two-sum.
    assert not re.search(r"\b(add|sub|mul)\.f64", ptx), "arithmetic may be contracted"
    return ptx


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: "-".join(map(str, variant)))
def test_it_compiles_with_no_spill_or_contraction(nvrtc, variant, architecture):
    ptx = check(nvrtc, kernels.source(*variant), architecture)
    assert ("mma.sync" in ptx) == (variant[0] in (*kernels.GROUPS, "predict"))


@pytest.mark.parametrize("groups", kernels.GROUPS["programs"])
def test_the_interpreter_compiles_with_no_spill_or_contraction(nvrtc, groups):
    """It has a stack frame, in which sin and cos reduce a large angle."""
    _, ptx, log = compiled(nvrtc, kernels.source("programs", "ANY_KIND", groups), "sm_90")
    assert "warning" not in log and not re.search(r"[1-9]\d* bytes spill", log), log
    assert not re.search(r"\b(add|sub|mul)\.f64", ptx) and ("mma.sync" in ptx) == (groups > 0)


@pytest.mark.parametrize(("kind", "width"), [("F8", 2), ("F8", 5), ("F4", 3), ("ANY_KIND", 32)])
def test_windows_compile_with_no_contraction_and_keep_narrow_grams_in_registers(nvrtc, kind, width):
    _, ptx, log = compiled(nvrtc, kernels.source("windows", kind, width), "sm_90")
    assert "warning" not in log and not re.search(r"\b(add|sub|mul)\.f64", ptx), log
    assert width > 5 or not re.search(r"[1-9]\d* bytes (spill|stack)", log), log


@pytest.mark.parametrize("variant", [("narrow", "F8", 2), ("medium", "F8", 12)])
def test_cards_with_no_float64_tensor_cores_get_shuffles(nvrtc, variant):
    ptx = check(nvrtc, kernels.source(*variant), "sm_75")
    assert "shfl.sync" in ptx and "mma.sync" not in ptx


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("checksum = 0.0", "checksum = NAN", '"NAN" is undefined'),
        ("(32 * WARPS, 2)", "(32 * WARPS, 8)", "registers spill"),
    ],
)
def test_a_planted_fault_is_found(nvrtc, old, new, complaint):
    source = kernels.source("narrow", "F8", 3).replace(old, new)
    with pytest.raises(AssertionError, match=complaint):
        check(nvrtc, source, "sm_90")


def test_planted_contraction_is_found(nvrtc, monkeypatch):
    monkeypatch.setattr(kernels, "OPTIONS", ("--std=c++17",))
    with pytest.raises(AssertionError, match="contracted"):
        check(nvrtc, kernels.source("predict"), "sm_86")
