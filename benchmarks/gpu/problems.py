"""Seeded data, made on the device."""

from typing import Any

import cupy
import numpy as np
from scipy import sparse

Data = dict[str, Any]

POINTS_IN_A_CURVE, YEARS = 50, 10
PANEL_SLOPES = np.linspace(1, -1, 5)
_SHARE_THAT_MOVES, _NEARBY = 0.05, 10


def linear(rows: float, columns: int) -> tuple[Any, Data]:
    """A design with ones in front, for peers, and the same memory for fastreg."""
    random, count = cupy.random.RandomState(0), max(int(rows), 8 * columns)
    design = random.standard_normal((count, columns))
    design[:, 0] = 1.0
    y = design @ (cupy.linspace(1, -1, columns) / columns**0.5) + random.standard_normal(count)
    return design, {"X": design[:, 1:], "y": y}


def keys(rows: int, count: int, seed: int = 1) -> Any:
    """In no order."""
    return (cupy.random.RandomState(seed).random_sample(rows) * count).astype(np.int64)


def binary(rows: float, columns: int) -> tuple[Any, Data]:
    design, data = linear(rows, columns)
    return design, {**data, "y": data["y"] > 0}


def outcomes(rows: float) -> Data:
    """20 columns, and a target for each family, under its name."""
    y = (data := linear(rows, 20)[1])["y"]
    amounts = cupy.exp(y / 2)
    return {
        "X": data["X"],
        "gamma": amounts,
        "tweedie": amounts * (y > 0),
        "negative_binomial": cupy.floor(amounts * amounts * 3),
        "multinomial": cupy.floor(cupy.minimum(cupy.maximum(y + 2, 0), 4)).astype(np.int64),
    }


def mixed(rows: float) -> Data:
    """20 columns, and others for every option of a fit."""
    design, data = linear(rows, 20)
    for seed, (name, count) in enumerate({"level": 1000, "group": 100, "id": 100_000}.items(), 1):
        data[name] = keys(len(design), max(2, min(count, len(design) // 200)), seed)
    chance = cupy.random.RandomState(4).random_sample(len(design))
    return {**data, "w": chance + 0.5, "near": design[:, 1] + 1e-5 * chance}


def curves(count: int) -> Data:
    random, place = cupy.random.RandomState(0), cupy.arange(POINTS_IN_A_CURVE * count)
    key, t = place // POINTS_IN_A_CURVE, place % POINTS_IN_A_CURVE / 5
    a, b, r = (middle * (0.8 + 0.4 * random.random_sample(count))[key] for middle in (10, -8, 0.5))
    return {"g": key, "t": t, "y": a + b * cupy.exp(-r * t) + random.standard_normal(len(t)) / 10}


def panel(workers: int, firms: int) -> Data:
    """Firms lie on a ring, along which workers move. The predictors go with both effects."""
    random, rows = cupy.random.RandomState(0), workers * YEARS
    moves = (keys(rows, _NEARBY, 1) + 1) * (2 * keys(rows, 2, 2) - 1)
    moves = (moves * (random.random_sample(rows) < _SHARE_THAT_MOVES)).reshape(workers, YEARS)
    moves[:, 0] = keys(workers, firms, 3)
    data = {"worker": cupy.arange(rows) // YEARS, "firm": moves.cumsum(axis=1).ravel() % firms}
    effects = random.standard_normal(workers)[data["worker"]]
    effects += random.standard_normal(firms)[data["firm"]]
    y = effects + random.standard_normal(rows)
    for j, slope in enumerate(PANEL_SLOPES):
        data[f"x{j}"] = effects / 2 + random.standard_normal(rows)
        y += slope * data[f"x{j}"]
    return {**data, "y": y}


def wide_and_sparse(rows: int, columns: int, entries: int = 50) -> Data:
    """On the host, where SciPy keeps it. A row has an entry in each of so many bands of columns."""
    rng, band = np.random.default_rng(0), columns // entries
    places = (rng.integers(0, band, (rows, entries)) + band * np.arange(entries)).ravel()
    parts = (rng.standard_normal(len(places)), places, entries * np.arange(rows + 1))
    matrix = sparse.csr_array(parts, (rows, columns))
    return {"X": matrix, "y": matrix @ rng.standard_normal(columns) + rng.standard_normal(rows)}


def on_host(data: Data) -> Data:
    return {name: values.get() for name, values in data.items()}
