"""What whole calls ask of the card. On a real one, round trips are what a quick call waits for."""

import re
import sys
import threading
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastreg
from fastreg.solvers.irls import Irls
from fastreg.solvers.marquardt import Marquardt
from fastreg_kernels import cuda

from . import counted

ROWS = 1200
SOURCE = "".join(path.read_text() for path in Path(cuda.__file__).parent.glob("*.cu"))
KERNELS = set(re.findall(r"__global__ void (?:__launch.*\) )?(\w+)\(", SOURCE))
CURVE = {"formula": "decay ~ a + b*exp(-r*t)", "start": {"a": 2, "b": -1, "r": 1}}


@pytest.fixture(autouse=True)
def _as_large_data_goes(monkeypatch):
    monkeypatch.setenv("FASTREG_BACKEND", "cuda")
    monkeypatch.setattr("fastreg.tuning.ALWAYS_EXACT_PRODUCTS", 0)


def on_the_card(cupy, columns=4, groups=20):
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(ROWS, columns)), rng.uniform(0, 5, ROWS)
    y, decay = x[:, 0] + rng.normal(size=ROWS), 3 - 2 * np.exp(-t) + rng.normal(0, 0.05, ROWS)
    data = {"X": x, "y": y, "hit": y > 0, "t": t, "decay": decay, "g": np.arange(ROWS) % groups}
    return {name: cupy.asarray(values) for name, values in data.items()}


def our_calls(work):
    """Of fastreg's Python functions, once a first run has filled the caches."""
    work()
    files = []

    def note(frame, event, _):
        files.extend([frame.f_code.co_filename] if event == "call" else [])

    threading.setprofile(note)
    sys.setprofile(note)
    try:
        work()
    finally:
        threading.setprofile(None)
        sys.setprofile(None)
    return sum(name.startswith(fastreg.__path__[0]) for name in files)


@pytest.mark.parametrize("columns", [3, 38, 100])
@pytest.mark.parametrize("is_exact", [False, True], ids=["float64", "exact"])
def test_a_plain_fit_is_four_launches_one_download_and_one_wait(
    stand_in, monkeypatch, columns, is_exact
):
    monkeypatch.setattr("fastreg.tuning.ALWAYS_EXACT_PRODUCTS", is_exact << 40)
    data = on_the_card(stand_in, columns)
    counts = counted(stand_in, lambda: fastreg.ols("y ~ X", data).table())
    assert (counts.launches, counts.uploads, counts.downloads, counts.waits) == (4, 0, 1, 1)
    assert ("exact_grams" in counts.names) == is_exact


def test_a_plain_fit_does_no_python_work_for_each_term(stand_in):
    def calls(columns):
        data = on_the_card(stand_in, columns)
        return our_calls(lambda: fastreg.ols("y ~ X", data).coef)

    assert calls(3) == calls(38) > calls(100) - 10


def passes_of(solver, card, monkeypatch, work):
    """For each pass of `solver`: what it launched, and its waits."""
    take_pass, passes = solver._take_pass, []

    def watched(self, *args, **keywords):
        launched, waits = Counter(card.launched), card.counts["waits"]
        take_pass(self, *args, **keywords)
        passes.append((card.launched - launched, card.counts["waits"] - waits))

    monkeypatch.setattr(solver, "_take_pass", watched)
    assert np.all(work().converged) and len(passes) > 3
    return passes


def reads_of_the_rows(launched):
    """Our kernels, less those that only add up partial sums or solve."""
    ours = Counter({name: count for name, count in launched.items() if name in KERNELS})
    return ours - Counter(add_continued=1, solve=2)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("by", [None, "g"])
def test_an_iteration_of_a_glm_is_one_kernel_and_one_wait(stand_in, monkeypatch, family, by):
    data = on_the_card(stand_in, groups=2)

    def fit():
        return fastreg.glm("hit ~ X", data, family=family, by=by)

    # The first also sorts the rows by group.
    for launched, waits in passes_of(Irls, stand_in.card, monkeypatch, fit)[bool(by) :]:
        assert (reads_of_the_rows(launched), waits) == ({"sum_outputs": 1}, 1)


@pytest.mark.parametrize(("by", "few"), [(None, 1 << 13), ("g", 1 << 13), ("g", 0)])
def test_an_iteration_of_curves_is_one_kernel_and_one_wait(stand_in, monkeypatch, by, few):
    monkeypatch.setattr("fastreg.tuning.FEW_VALUES", few)
    data = on_the_card(stand_in)

    def fit():
        return fastreg.nls(data=data, by=by, **CURVE)

    for launched, waits in passes_of(Marquardt, stand_in.card, monkeypatch, fit)[bool(by) :]:
        # The rules of the steps read a row for each curve.
        rules = Counter(evaluate=0 if few else 2)
        assert (reads_of_the_rows(launched) - rules, waits) == ({"sum_outputs": 1}, 1)


def crossing(card, work):
    """What `work` gives, and the bytes that it sends to the card and fetches."""
    before, found = (card.bytes_to_device, card.bytes_to_host), work()
    return found, card.bytes_to_device - before[0], card.bytes_to_host - before[1]


def test_a_pass_over_many_curves_is_a_few_launches_and_nothing_crosses(stand_in, monkeypatch):
    monkeypatch.setattr("fastreg.tuning.FEW_VALUES", 0)
    card, traffic = stand_in.card, []
    for groups in (4, 40):
        fit = partial(fastreg.nls, data=on_the_card(stand_in, 1, groups), by="g", **CURVE)
        traffic.append(crossing(card, fit)[2])
    assert traffic[1] - traffic[0] < 8 * (40 - 4)
    for launched, _ in passes_of(Marquardt, card, monkeypatch, fit)[1:]:
        assert launched.total() <= 23 and launched["solve"] == 1


def a_ring(workers, years=4, firms=100):
    """Each worker moves once, to the next firm."""
    rng, (worker, year) = np.random.default_rng(0), np.divmod(np.arange(workers * years), years)
    firm = (worker + (2 * year >= years)) % firms
    x = rng.normal(size=len(firm)) + firm / 50
    y = 2 * x + np.sin(worker) + np.cos(firm) + rng.normal(size=len(firm))
    return {"worker": worker, "firm": 1000 * firm, "x": x, "y": y}


@pytest.mark.parametrize("cov", ["classical", "hc1"])
def test_absorbing_sends_no_rows_or_sums_by_level_across(stand_in, monkeypatch, cov):
    monkeypatch.setattr("fastreg.tuning.FEW_VALUES", 0)
    monkeypatch.setattr("fastreg.design.encoders._VALUES_TO_PUT_OFF", 2)

    def costs(*shape):
        data, counts = a_ring(*shape), stand_in.card.counts
        fit = partial(fastreg.ols, "y ~ x | worker + firm", cov=cov)
        moved, before = {name: stand_in.asarray(a) for name, a in data.items()}, Counter(counts)
        found, *traffic = crossing(stand_in.card, partial(fit, moved))
        expected = fit(data, backend="cpu")
        np.testing.assert_allclose([found.coef, found.se], [expected.coef, expected.se], 1e-10)
        return np.array([*traffic, *((counts - before)[kind] for kind in ("launches", "waits"))])

    costs(200)  # It fills the caches.
    base, longer, wider = costs(200), costs(200, 10), costs(1200)
    assert abs(longer - base)[:2].max() < 1200  # Not a byte for each new row.
    sent, fetched = (wider - base)[:2] / 1000
    # For each worker come its label, count, component and effect. The errors' pass takes the
    # effect back, and numbers the labels again.
    assert (sent < 1 and fetched < 30) if cov == "classical" else (sent < 9 and fetched < 38)
    assert (np.maximum(longer, wider)[2:] <= 1.1 * base[2:]).all() and base[3] < 90


@pytest.mark.parametrize("model", ["ols", "nls"])
def test_only_the_attribute_that_is_read_comes_back(stand_in, monkeypatch, model):
    monkeypatch.setattr("fastreg.tuning.FEW_VALUES", 8)
    data, card, groups = on_the_card(stand_in, columns=2, groups=60), stand_in.card, 60

    def fetched(work):
        before, found = card.bytes_to_host, work()
        return found, (card.bytes_to_host - before) / (8 * groups)

    options = CURVE if model == "nls" else {"formula": "y ~ X"}
    fits, numbers = fetched(lambda: getattr(fastreg, model)(data=data, by="g", **options))
    assert numbers < 1  # For each group.
    assert fetched(lambda: fits.n)[1] == fetched(lambda: fits.rss)[1] == 1
    coef, numbers = fetched(lambda: fits.coef)
    assert numbers == 3
    expected = coef.copy()
    coef[...] = 0.0
    np.testing.assert_array_equal(fits.coef, expected)


def test_a_row_group_of_parquet_takes_no_python_work_for_each_column(stand_in, blocks_of, tmp_path):
    def calls(width, row_groups):
        matrix = np.random.default_rng(0).normal(size=(200 * row_groups, width))
        table = pa.table(list(matrix.T), [*(f"x{j}" for j in range(1, width)), "y"])
        pq.write_table(table, path := tmp_path / f"{width}-{row_groups}.parquet", 200)
        return our_calls(lambda: fastreg.ols("y ~ .", path, threads=1))

    blocks_of(200)
    narrow, wide = (calls(width, 4) - calls(width, 2) for width in (4, 100))
    assert 0 < wide < narrow + 50
