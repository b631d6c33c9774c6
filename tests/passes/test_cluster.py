import os
import pickle
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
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
    "lasso glm": lambda d, **k: fastreg.lasso("h ~ a + g", d, family="binomial", alpha=1e-3, **k),
    "nls": lambda d, **k: fastreg.nls(
        "y ~ p + q*exp(r*a)", d, start={"p": -50, "q": 50, "r": 0.03}, bounds={"r": (0.02, 1)}, **k
    ),
    "helpers": lambda d, **k: fastreg.ols(
        "y ~ ns(a, 3) + scale(b) + cut(c, 3)", d, cluster="firm % 7", weights="1/w", test=0.2, **k
    ),
    "moments": lambda d, **k: fastreg.moments("y ~ a + g", d, **k).fit(),
}


@pytest.mark.sweep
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
    monkeypatch.setattr("fastreg.sources.cache.MEMORY_BUDGET", 0)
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


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_workers_with_their_own_copies(client, tmp_path, suffix):
    """A path through /proc/self/cwd leads each process to a folder of its own."""
    if not os.path.exists("/proc/self/cwd"):
        pytest.skip("needs /proc")
    data, name = frame(30_000)[["y", "a"]].round(2), f"rows.{suffix}"
    (theirs := tmp_path / "theirs").mkdir()
    (data.to_csv if suffix == "csv" else data.to_parquet)(tmp_path / name, index=False)
    contents, home = (tmp_path / name).read_bytes(), os.getcwd()
    (theirs / name).write_bytes(contents)
    path, expected = f"/proc/self/cwd/{name}", fastreg.ols("y ~ a", data, cov="hc1")
    try:
        os.chdir(tmp_path)
        client.run(os.chdir, theirs)
        assert_allclose(fastreg.ols("y ~ a", path, cov="hc1", client=client).se, expected.se)
        assert_allclose(expected.predict(path, client=client), expected.predict(data))
        middle = contents.index(b"7", len(contents) // 2) if suffix == "csv" else 1000
        for stale in (contents[:middle] + b"8" + contents[middle + 1 :], contents + b"1,1\n"):
            (theirs / name).unlink()
            (theirs / name).write_bytes(stale)
            for call in (partial(fastreg.ols, "y ~ a"), expected.predict):
                with pytest.raises(fastreg.FileError, match=f"{name}.*worker's copy"):
                    call(path, client=client)
    finally:
        os.chdir(home)
        client.run(os.chdir, home)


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
    from fastreg.sources.files.dataset import Dataset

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


@pytest.mark.slow
def test_a_shuffled_frame_is_loaded_once(client, tmp_path):
    import dask.dataframe as dd

    rows, log = frame(20)[["y", "a", "k"]], tmp_path / "loads"

    def load(number):
        with open(log, "a") as file:
            print(number, file=file)
        return rows

    shuffled = dd.from_map(load, range(32), meta=rows[:0]).shuffle("k", shuffle_method="tasks")
    assert fastreg.ols("y ~ a", shuffled, cov="hc1", client=client).n == 640
    assert sorted(map(int, log.read_text().split())) == list(range(32))


def test_labels_that_only_workers_meet_are_checked(client, tmp_path, monkeypatch, blocks_of):
    monkeypatch.setattr("fastreg.sources.csv.HEAD_BYTES", 256)
    blocks_of(100)
    path, words = tmp_path / "a.csv", [f"{row},{'ab'[row % 2]}" for row in range(400)]
    path.write_text("\n".join(["y,g", *words, *(f"1,{row % 9}" for row in range(400))]))
    with pytest.raises(fastreg.DataError, match=r"'[ab]' in column 'g'"):
        fastreg.ols("y ~ g", path, client=client)
    path.write_text("\n".join(["y,g", *words, "1,A", "2,A"]))
    with pytest.warns(fastreg.FastregWarning, match="nearly match"):
        fastreg.ols("y ~ 1", path, by="g", client=client)


@pytest.mark.parametrize("odd_type", ["f8", "f4"])
def test_many_small_files(client, tmp_path, odd_type):
    data = frame(700)[["y", "a"]].round(0)
    for part in range(70):
        rows = data[10 * part : 10 * part + 10].astype(odd_type if part == 66 else "f8")
        rows.to_parquet(tmp_path / f"{part:02}.parquet", index=False)
    fit = fastreg.ols("y ~ a", tmp_path, test=0.2, client=client)
    assert_allclose(fit.coef, fastreg.ols("y ~ a", data, test=0.2).coef)
