"""Data that is already on the device, from CuPy or by DLPack."""

import gc

import numpy as np
import pyarrow.parquet as pq
import pytest

import fastreg

from . import has_gpu

ROWS = 3000


class Foreign:
    """Another library's array, which offers DLPack and nothing else."""

    def __init__(self, array):
        self._array = array

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)


def table(rows=ROWS, columns=4):
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=(rows, columns)), rng.integers(0, 5, rows, np.int32)
    y = x.sum(axis=1) / 2 + g + rng.normal(size=rows)
    w, t = rng.uniform(0.5, 2, rows).astype(np.float32), rng.uniform(0, 5, rows)
    decay = 3 - 2 * np.exp(-0.7 * t) + rng.normal(0, 0.05, rows)
    return {"X": x, "g": g, "w": w, "t": t, "y": y, "hit": y > 2, "decay": decay}


def moved(data, move):
    return {name: move(values) for name, values in data.items()}


def library(name, cupy, monkeypatch):
    """What moves a host array to the device in that library."""
    if name in ("cupy", "dlpack"):
        return cupy.asarray if name == "cupy" else lambda values: Foreign(cupy.asarray(values))
    if not has_gpu():
        pytest.skip(f"{name} needs a real GPU")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip(name)
    if name == "torch":
        return lambda a: module.from_numpy(a).cuda().requires_grad_(a.dtype.kind == "f")
    module.config.update("jax_enable_x64", True)
    return lambda values: module.device_put(values, module.devices("gpu")[0])


def assert_same(fit, on_device, reference, on_host, cupy):
    assert fit.backend == "cuda"
    np.testing.assert_allclose(fit.coef, reference.coef, rtol=1e-8)
    np.testing.assert_allclose(fit.se, reference.se, rtol=1e-7)
    predictions = fit.predict(on_device)
    assert isinstance(predictions, cupy.ndarray)
    expected = reference.predict(on_host, backend="cpu")
    np.testing.assert_allclose(predictions.get(), expected, atol=1e-8)
    scores = fit.score(on_device).to_dict()
    for name, value in reference.score(on_host, backend="cpu").to_dict().items():
        np.testing.assert_allclose(scores[name], value, rtol=1e-7, err_msg=name)


@pytest.mark.parametrize("name", ["cupy", "dlpack", "torch", "jax"])
def test_each_librarys_arrays_are_fitted_predicted_and_scored(cupy, monkeypatch, name):
    monkeypatch.setenv("FASTREG_BACKEND", "auto")
    data = table()
    held = moved(data, library(name, cupy, monkeypatch))
    fit = fastreg.ols("y ~ X + g + hit", held, weights="w")
    reference = fastreg.ols("y ~ X + g + hit", data, weights="w", backend="cpu")
    assert_same(fit, held, reference, data, cupy)


@pytest.mark.parametrize("is_cut", [False, True], ids=["one block", "many blocks"])
@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        ("ols", "y ~ X + C(g) + log(t)", {"cov": "hc3", "where": "t > 0.5", "test": 0.2}),
        ("ols", "y ~ X", {"cluster": "g"}),
        ("ols", "y ~ X", {"by": "g", "weights": "w"}),
        ("ols", "y + decay ~ X", {}),
        ("lasso", "y ~ X", {"cv": 3}),
        ("glm", "hit ~ X + g", {}),
        ("nls", "decay ~ a + b*exp(-r*t)", {"start": {"a": 2, "b": -1, "r": 1}}),
        ("nls", "decay ~ a + b*exp(-r*t)", {"start": {"a": 2, "b": -1, "r": 1}, "by": "g"}),
    ],
)
def test_every_model_takes_device_data(cupy, blocks_of, model, formula, options, is_cut):
    if is_cut:
        blocks_of(800)
    data, fit = table(), getattr(fastreg, model)
    held, reference = moved(data, cupy.asarray), fit(formula, data, backend="cpu", **options)
    assert_same(fit(formula, held, **options), held, reference, data, cupy)


@pytest.mark.parametrize("columns", [30, 50], ids=["narrow", "wide"])
def test_nothing_goes_through_the_host_and_nothing_is_copied_whole(stand_in, monkeypatch, columns):
    monkeypatch.setenv("FASTREG_BACKEND", "auto")
    data, card = moved(table(40_000, columns), stand_in.asarray), stand_in.card
    gc.collect()
    card.peak, card.bytes_to_host, card.bytes_to_device = (before := card.used), 0, 0
    fit = fastreg.ols("y ~ X + g", data)
    errors = fastreg.metrics.regression(data["y"], fit.predict(data))
    assert errors.rmse == pytest.approx(fit.score(data).rmse) == pytest.approx(1, abs=0.02)
    assert card.bytes_to_host + card.bytes_to_device < data["y"].nbytes / 2
    assert card.peak - before < data["X"].nbytes / 4


@pytest.mark.parametrize("view", [np.s_[::2], np.s_[::-1], np.s_[7:]], ids=str)
@pytest.mark.parametrize("order", "CF")
def test_views_are_read_where_they_lie(cupy, view, order):
    data = table()
    x, y = data["X"].astype(np.float32, order=order), data["y"]
    fit = fastreg.ols("y ~ X", {"X": cupy.asarray(x)[view, 1:], "y": cupy.asarray(y)[view]})
    design = np.column_stack([np.ones(ROWS), x[:, 1:]])
    np.testing.assert_allclose(fit.coef, np.linalg.lstsq(design[view], y[view])[0], rtol=1e-11)


def test_device_columns_mix_with_host_columns_text_and_single_values(cupy, tmp_path):
    data = table()
    data.update(half=data["t"].astype(np.float16), name=np.array(list("abcde"))[data["g"]])
    mixed = {**data, "X": cupy.asarray(data["X"]), "half": cupy.asarray(data["half"])}
    fit = fastreg.ols("y ~ X + half + name + w", mixed)
    reference = fastreg.ols("y ~ X + half + name + w", data, backend="cpu")
    assert_same(fit, mixed, reference, data, cupy)
    fit.predict_to({**mixed, "w": cupy.asarray(1.5)}, tmp_path / "out.parquet", keep=["half"])
    written = pq.read_table(tmp_path / "out.parquet")
    expected = reference.predict({**data, "w": 1.5}, backend="cpu")
    np.testing.assert_allclose(written["prediction"], expected, atol=1e-9)
    np.testing.assert_array_equal(written["half"], data["half"])


def test_work_still_pending_on_the_owners_stream_is_waited_for(cupy):
    data = table()

    def pieces():
        for start in range(0, ROWS, 500):
            with cupy.cuda.Stream(non_blocking=True):
                piece = {name: cupy.asarray(data[name][start : start + 500]) * 1 for name in "Xy"}
            yield piece

    expected = fastreg.ols("y ~ X", data, backend="cpu").coef
    np.testing.assert_allclose(fastreg.ols("y ~ X", pieces()).coef, expected, rtol=1e-11)


def test_work_pending_on_any_stream_comes_first(cupy):
    data = table()
    with cupy.cuda.Stream(non_blocking=True):
        held = {name: cupy.asarray(data[name]) * 1 for name in "Xy"}
    expected = fastreg.ols("y ~ X", data, backend="cpu").coef
    np.testing.assert_allclose(fastreg.ols("y ~ X", held).coef, expected, rtol=1e-11)


def test_bfloat16_is_widened_or_refused_clearly(cupy, monkeypatch):
    move = library("torch", cupy, monkeypatch)
    x = move(np.arange(50.0)).bfloat16()
    try:
        fit = fastreg.ols("y ~ x", {"x": x, "y": move(1 + 2 * np.arange(50.0))})
    except fastreg.DataError as error:  # CuPy knows the type only by way of ml_dtypes.
        assert "bfloat16" in str(error)
    else:
        np.testing.assert_allclose(fit.coef, [1, 2])


def test_arrays_that_kernels_cannot_read_are_refused(cupy):
    class Withheld(Foreign):
        def __dlpack__(self, **options):
            raise BufferError("it is sharded")

    y = cupy.arange(9.0)
    refused = {
        "not aligned": cupy.zeros(80, np.uint8)[4:76].view(np.float64),
        "it is sharded": Withheld(y),
        "complex128": y.astype(complex),
    }
    for complaint, x in refused.items():
        with pytest.raises(fastreg.FastregError, match=complaint):
            fastreg.ols("y ~ x", {"x": x, "y": y})


@pytest.mark.large
@pytest.mark.parametrize("columns", [20, 64], ids=["narrow", "wide"])
@pytest.mark.parametrize("order", "CF")
def test_more_than_four_billion_values(cupy, columns, order):
    repeats = -(-(2**32) // (columns * 1024)) + 1
    rng = np.random.default_rng(0)
    x, y = rng.integers(-99, 99, (1024, columns), np.int8), rng.integers(-99, 99, 1024, np.int8)
    tall = cupy.empty((repeats * 1024, columns), np.int8, order)
    for j in range(columns):
        tall[:, j] = cupy.tile(cupy.asarray(x[:, j]), repeats)
    data = {"X": tall, "y": cupy.tile(cupy.asarray(y), repeats)}
    fit, design = fastreg.ols("y ~ X", data), np.column_stack([np.ones(1024), x])
    assert fit.n == len(tall)
    np.testing.assert_allclose(fit.coef, np.linalg.lstsq(design, y)[0], atol=1e-12)
    np.testing.assert_allclose(fit.predict(data)[-1024:].get(), design @ fit.coef, atol=1e-10)
    del tall, data
    cupy.get_default_memory_pool().free_all_blocks()
