"""The main job through an installed fastreg, in a folder that may be written to."""

import json
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

import fastreg


def main() -> None:
    assert Path(fastreg.__file__).is_relative_to(sys.prefix), fastreg.__file__
    assert (files("fastreg") / "py.typed").is_file()
    assert (files("fastreg_kernels") / "cuda" / "narrow.cu").is_file()
    a, b, noise = np.random.default_rng(0).normal(size=(3, 300_000))
    y = 1 + 2 * a - 3 * b + noise
    expected = np.linalg.lstsq(np.column_stack([np.ones_like(a), a, b]), y)[0]
    table = pa.table({"a": a, "b": b, "y": y})
    csv.write_csv(table, "data.csv")
    parquet.write_table(table[:100_000], "0.parquet")
    parquet.write_table(table[100_000:], "1.parquet")
    command = [str(Path(sys.executable).with_name("fastreg")), "ols", "y ~ a + b", "*.parquet"]
    printed = json.loads(subprocess.check_output([*command, "--json"]))
    np.testing.assert_allclose(printed["coef"], expected, rtol=1e-12)
    fit = fastreg.ols("y ~ .", "data.csv")
    np.testing.assert_allclose(fit.coef, expected, rtol=1e-12)
    # Anything left in the package would outlive it, and shadow a later install.
    kinds = {p.suffix for p in Path(str(files("fastreg_kernels"))).rglob("*") if p.is_file()}
    assert kinds <= {".py", ".pyc", ".cu", ".cuh", ".typed"}, kinds
    print(fit)


if __name__ == "__main__":
    main()
