"""Compiled kernels are kept in the user's cache folder, and trouble there costs only a compile."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

KERNELS = Path(__file__).parents[2] / "kernels"
PROGRAM = """
import logging, numpy as np
logging.basicConfig(level="INFO")
from fastreg_kernels.cpu.algebra import multiply_add
total, three = np.zeros((1, 2, 1, 1)), np.array([3.0, 0]).reshape(1, 2, 1, 1)
multiply_add(total, three, three)
print(total[0, 0, 0, 0])
"""

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="others have no XDG_CACHE_HOME"),
]


@pytest.fixture
def compiles(tmp_path):
    def run(program=PROGRAM, **settings):
        env = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA")}
        env |= {"XDG_CACHE_HOME": str(tmp_path), "PYTHONPATH": str(KERNELS), **settings}
        done = subprocess.run(
            [sys.executable, "-c", program], capture_output=True, text=True, env=env
        )
        assert done.stdout == "9.0\n", done.stderr
        return "Compiling kernels" in done.stderr

    return run


def test_the_cache_is_reused_mended_and_kept_apart_by_processor(compiles, tmp_path):
    assert compiles()
    assert not compiles()
    (saved,) = tmp_path.glob("fastreg/*/*")
    content = bytearray(saved.read_bytes())
    content[len(content) // 2] ^= 1
    saved.write_bytes(content)
    assert compiles()
    assert not compiles()
    assert compiles(NUMBA_CPU_NAME="generic")
    assert len(list(tmp_path.glob("fastreg/*/*"))) == len(list(tmp_path.glob("fastreg/*"))) == 2


def test_a_full_disk_or_no_folder_costs_a_compile(compiles, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert compiles(limit + PROGRAM)
    assert not list(tmp_path.glob("fastreg/*/*"))
    assert compiles(XDG_CACHE_HOME=os.devnull)
