import os
import pickle
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import frame

import fastreg

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options)
    with cluster, distributed.Client(cluster, set_as_default=False) as connected:
        yield connected


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("parts"), frame(1200)
    data.loc[::50, "a"] = np.nan
    for part in range(20):
        data[part * 60 : part * 60 + 60].to_parquet(folder / f"{part:02}.parquet", index=False)
    data.to_csv(folder / "all.csv", index=False)
    data[:700].to_csv(folder / "0.csv.gz", index=False)
    data[700:].to_csv(folder / "1.csv.gz", index=False)
    return folder


MODELS = {
    "ols": lambda d, **k: fastreg.ols("y ~ a*g + b", d, weights="w", cluster="firm", test=0.2, **k),
    "groups": lambda d, **k: fastreg.ols("y + b ~ a + h", d, by="g", cov="hc1", **k),
    "lasso": lambda d, **k: fastreg.lasso("y ~ a + b + g", d, **k),
    "glm": lambda d, **k: fastreg.glm("h ~ a + g", d, test=0.3, **k),
    "nls": lambda d, **k: fastreg.nls(
        "y ~ p + q*exp(r*a)", d, start={"p": -50, "q": 50, "r": 0.03}, bounds={"r": (0.02, 1)}, **k
    ),
    "moments": lambda d, **k: fastreg.moments("y ~ a + g", d, **k).fit(),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("pattern", ["*.parquet", "all.csv", "*.gz"])
def test_results_equal_the_local_ones(client, folder, blocks_of, name, pattern):
    blocks_of(900)
    data = str(folder / pattern)
    local, spread = MODELS[name](data), MODELS[name](data, client=client)
    for attribute in ("coef", "se", "n", "n_dropped"):
        assert_allclose(getattr(spread, attribute), getattr(local, attribute), rtol=1e-8)
    assert_allclose(spread.score(data, client=client).mae, local.score(data).mae, rtol=1e-8)
    assert (spread.test and spread.test.mse) == pytest.approx(local.test and local.test.mse)


def test_predictions_and_descriptions_come_in_order(client, folder, tmp_path, blocks_of):
    blocks_of(900)
    data = str(folder / "*.parquet")
    fit = fastreg.ols("y ~ a + g", data)
    fit.predict_to(data, tmp_path / "local.csv", keep=["b"])
    fit.predict_to(data, tmp_path / "spread.csv", keep=["b"], client=client)
    assert (tmp_path / "spread.csv").read_text() == (tmp_path / "local.csv").read_text()
    assert str(fastreg.describe(data, client=client)) == str(fastreg.describe(data))


def test_frames_and_streams(client, monkeypatch):
    dd, data = pytest.importorskip("dask.dataframe"), frame(600)
    monkeypatch.setattr("fastreg.sources.spool.MEMORY_BUDGET", 0)
    expected, parts = MODELS["ols"](data), dd.from_pandas(data, npartitions=5)
    for fit in (
        MODELS["ols"](parts, client=client),
        MODELS["ols"](client.persist(parts), client=client),
        MODELS["ols"](parts),
        MODELS["ols"]((data[i : i + 100] for i in range(0, 600, 100)), client=client),
    ):
        assert_allclose([*fit.se, fit.test.mse], [*expected.se, expected.test.mse], rtol=1e-9)


def test_a_workers_error_is_the_same_message(client, folder, blocks_of):
    blocks_of(900)
    messages = []
    for options in ({}, {"client": client}):
        with pytest.raises(fastreg.DataError) as caught:
            fastreg.ols("y ~ log(b)", str(folder / "*.parquet"), **options)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_the_command_line_takes_a_scheduler(client, folder):
    command = [sys.executable, "-m", "fastreg", "ols", "y ~ a", folder / "all.csv"]
    assert "n 1,176" in subprocess.check_output(
        [*command, "--scheduler", client.scheduler.address], text=True
    )


@dataclass
class DiesOnce:
    """Kills the first worker that unpickles it, and is a partition for any later one."""

    partition: object
    marker: Path
    is_small = False

    def blocks(self, threads):
        yield from self.partition.blocks(threads)
        if not self.marker.exists():
            self.marker.touch()
            os._exit(1)


def test_a_worker_that_dies_in_mid_pass_changes_nothing(
    client, folder, tmp_path, monkeypatch, blocks_of
):
    from fastreg.sources import Dataset

    blocks_of(900)
    data, partitions = str(folder / "*.parquet"), Dataset.partitions
    expected = fastreg.ols("y ~ a + g", data)

    def with_a_trap(self, request):
        listed = list(partitions(self, request))
        return [
            *listed[:13],
            pickle.loads(pickle.dumps(DiesOnce(listed[13], tmp_path / "died"))),
            *listed[14:],
        ]

    monkeypatch.setattr(Dataset, "partitions", with_a_trap)
    fit = fastreg.ols("y ~ a + g", data, client=client)
    assert (tmp_path / "died").exists()
    assert (fit.n, fit.n_dropped) == (expected.n, expected.n_dropped)
    assert_allclose(fit.coef, expected.coef, rtol=1e-13)
