"""Ways for CSV text to reach a fit, and an outside answer to compare the fit with."""

import gzip
import io
import sys

import numpy as np
import pytest

import fastreg

# Enough rows to fill several times the bytes that are looked at before a pass.
ROWS = 3000
ROUTES = ("whole", "chunks", "gzip", "stdin")


@pytest.fixture
def saved(request, tmp_path, monkeypatch, blocks_of):
    """Turns text into data that is read by the route that the test is given."""
    route = getattr(request, "param", "chunks")
    monkeypatch.setattr("fastreg.sources.csv.HEAD_BYTES", 2048)
    monkeypatch.setattr("fastreg.sources.csv.PIPE_HEAD_BYTES", 2048)
    if route != "whole":
        blocks_of(150)

    def save(text, **options):
        data = text if isinstance(text, bytes) else text.encode()
        if route == "stdin":
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
            return fastreg.scan("-", **options)
        path = tmp_path / ("data.csv.gz" if route == "gzip" else "data.csv")
        path.write_bytes(gzip.compress(data, 1) if route == "gzip" else data)
        return fastreg.scan(path, **options)

    save.name = {"stdin": "standard input", "gzip": "data.csv.gz"}.get(route, "data.csv")
    save.is_pipe = route == "stdin"
    return save


every_route = pytest.mark.parametrize("saved", ROUTES, indirect=True)
file_routes = pytest.mark.parametrize("saved", ROUTES[:3], indirect=True)


def sample(rows=ROWS, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows).round(2)
    g = rng.choice(["east", "north", "west"], rows)
    y = (1 + 2 * x + (g == "west") + rng.normal(size=rows)).round(2)
    return {"y": y.tolist(), "x": x.tolist(), "g": g.tolist()}


def lines_of(columns, delimiter=","):
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    return [delimiter.join(map(str, row)) for row in rows]


def text_of(columns, delimiter=","):
    return "\n".join(lines_of(columns, delimiter)) + "\n"


def assert_fits(fit, columns, target="y"):
    """Compare with NumPy's least squares on the rows with no None. Text gets dummies."""
    rows = [row for row in zip(*columns.values(), strict=True) if None not in row]
    kept = dict(zip(columns, map(np.array, zip(*rows, strict=True)), strict=True))
    design = {"Intercept": np.ones(len(rows))}
    for name, values in kept.items():
        if values.dtype.kind == "U":
            design.update({f"{name}[{level}]": values == level for level in np.unique(values)[1:]})
        elif name != target:
            design[name] = values
    matrix = np.column_stack(list(design.values())).astype(float)
    expected = np.linalg.lstsq(matrix, kept[target].astype(float), rcond=None)[0]
    assert fit.names == list(design)
    assert (fit.n, fit.n_dropped) == (len(rows), len(columns[target]) - len(rows))
    np.testing.assert_allclose(fit.coef, expected, rtol=1e-7, atol=1e-9)


def refusal(formula, data, **keywords):
    with pytest.raises(fastreg.FastregError) as caught:
        fastreg.ols(formula, data, **keywords)
    return str(caught.value)


def assert_says(message, *parts):
    assert [part for part in parts if part not in message] == [], message
