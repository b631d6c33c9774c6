"""A sparse matrix gives what the dense one does, at a cost that goes with its entries."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit

import fastreg
from fastreg import DataError, LimitError, SchemaError


def problem(rows=400, width=60, density=0.04):
    random = np.random.default_rng(0)
    matrix = sparse.random_array((rows, width), density=density, format="csr", random_state=random)
    z, g = random.normal(size=rows) + 5, random.choice(list("abc"), rows)
    eta = matrix @ random.normal(size=width) + (z - 5) / 2
    return {
        "X": matrix,
        "z": z,
        "g": g,
        "y": eta + random.normal(size=rows),
        "count": random.poisson(3 * expit(eta)) + 1,
        "w": random.uniform(0.5, 2, rows),
        "firm": random.integers(0, 90, rows),
    }


def dense(data):
    return data | {"X": data["X"].toarray()}


CALLS = {
    "weighted": (fastreg.ols, "y ~ z + X", {"weights": "w"}),
    "leverages": (fastreg.ols, "y ~ X + z - 1", {"cov": "hc3"}),
    "categories": (fastreg.ols, "y ~ X - X[7] + g*z + log1p(X[7])", {"cluster": "firm"}),
    "crossed": (fastreg.ols, "y ~ X + X[3]:g", {"cov": "hc1"}),
    "held out": (fastreg.ols, "y ~ X", {"test": 0.2, "where": "z > 3"}),
    "groups": (fastreg.ridge, "y ~ X + z", {"by": "g", "alpha": 2.0}),
    "absorbed": (fastreg.ols, "y ~ X + z | g", {"cov": "hc1"}),
    "poisson": (fastreg.glm, "count ~ X + g", {"family": "poisson", "cov": "hc1", "weights": "w"}),
    "multinomial": (fastreg.glm, "g ~ X + z", {"family": "multinomial", "alpha": 1.0}),
    "path": (fastreg.lasso, "y ~ X + g", {"alpha": [0.1, 0.02], "cv": 3}),
    "gamma": (
        fastreg.lasso,
        "count ~ g + X + z",
        {"family": "gamma", "alpha": 0.01, "weights": "w"},
    ),
    "one left out": (fastreg.lasso, "count ~ X - X[0]", {"family": "poisson", "alpha": 0.01}),
    "gamma groups": (fastreg.lasso, "count ~ X + z", {"family": "gamma", "alpha": 0.03, "by": "g"}),
}


@pytest.mark.parametrize("name", CALLS)
def test_it_fits_as_the_dense_matrix_does(backend, blocks_of, name):
    (function, formula, options), data = CALLS[name], problem()
    theirs = function(formula, dense(data), backend="cpu", **options)
    blocks_of(250)
    ours = function(formula, data, **options)
    assert ours.names == theirs.names
    assert_allclose([ours.coef, ours.se], [theirs.coef, theirs.se], rtol=1e-7, atol=1e-9)
    known = theirs.predict(dense(data), unseen="nan", backend="cpu")
    for rows in (data, dense(data)):
        assert_allclose(ours.predict(rows, unseen="nan"), known, atol=1e-8)


def untidy(matrix):
    """Each entry in two halves, in reverse order, with 64-bit indices."""
    columns, values = matrix.indices.astype(np.int64).repeat(2), matrix.data.repeat(2) / 2
    order = np.lexsort((-columns, matrix.tocoo().row.repeat(2)))
    parts = (values[order], columns[order], 2 * matrix.indptr.astype(np.int64))
    return sparse.csr_array(parts, matrix.shape)


@pytest.mark.parametrize("width", [60, 300])
@pytest.mark.parametrize("form", [untidy, sparse.csc_matrix, sparse.coo_array, sparse.lil_array])
def test_any_layout_gives_the_same(form, width):
    data = problem(width=width)
    given = form(data["X"])
    before, options = given.copy(), {"alpha": 3.0, "weights": "w"}
    fit = fastreg.ridge("y ~ X", data | {"X": given}, **options)
    assert_allclose(fit.coef, fastreg.ridge("y ~ X", dense(data), **options).coef, atol=1e-7)
    assert given.nnz == before.nnz


@pytest.mark.parametrize("kind", [bool, np.int8, np.float32])
def test_one_hot_columns_of_any_type_lose_their_last_to_the_intercept(either_path, kind):
    data = problem(rows=200)
    data["X"] = sparse.csr_array(np.eye(92, dtype=kind)[data["firm"] % 40])
    data["X"] = sparse.hstack([data["X"], np.full((200, 1), 1, kind)], "csr")
    ours, theirs = (fastreg.ols("y ~ X", d, weights="w") for d in (data, dense(data)))
    assert ours.aliased == theirs.aliased == [f"X[{j}]" for j in range(39, 93)]
    assert_allclose(ours.coef, theirs.coef, rtol=1e-9)


@pytest.mark.parametrize("width", [60, 300])
@pytest.mark.parametrize(
    "function, options",
    [
        (fastreg.ridge, {"alpha": 1.0}),
        (fastreg.glm, {"family": "poisson", "alpha": 1.0}),
        (fastreg.lasso, {"family": "poisson", "alpha": 0.01, "by": "g"}),
    ],
)
def test_a_full_column_may_be_far_from_zero(either_path, width, function, options):
    data = problem(rows=120 if either_path == "large" else 400, width=width)
    day = np.round(2 * data["z"])[:, None]
    near, far = (data | {"X": sparse.hstack([data["X"], day + at], "csr")} for at in (0, 1.7e9))
    ours, theirs = (function("count ~ X", d, standardize=False, **options) for d in (far, near))
    assert np.all(ours.converged) and np.all(theirs.coef[..., -1] != 0)
    assert_allclose(ours.coef[..., 1:], theirs.coef[..., 1:], atol=1e-7)
    assert_allclose(ours.predict(far), theirs.predict(near), atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"alpha": 0.01, "family": "poisson"}])
def test_gaps_drop_rows_and_infinity_is_named(backend, options):
    data, function = problem(), fastreg.lasso if options else fastreg.ols
    data["X"].data[0], first = np.nan, data["X"].tocoo().row[0]
    ours, theirs = (function("count ~ X", d, **options) for d in (data, dense(data)))
    assert ours.n_dropped == 1
    assert_allclose(ours.coef, theirs.coef, atol=1e-8)
    assert np.flatnonzero(np.isnan(ours.predict(data))).tolist() == [first]
    with pytest.raises(DataError, match=f"no value at row {first + 1} "):
        function("count ~ X", data, missing="raise", **options)
    data["X"].data[0] = np.inf
    with pytest.raises(DataError, match=f"infinite at row {first + 1} "):
        function("count ~ X", data, **options)


@pytest.mark.parametrize("function", [fastreg.glm, fastreg.lasso])
def test_pieces_are_spooled_and_sampled_as_they_are(monkeypatch, function):
    monkeypatch.setattr("fastreg.sources.cache.MEMORY_BUDGET", 0)
    monkeypatch.setattr("fastreg.tuning.SAMPLE_ROWS", 500)
    monkeypatch.setattr("fastreg.tuning.SAMPLE_ROWS_FOR_A_TERM", 1)
    data, options = problem(rows=4000), {"family": "poisson", "alpha": 0.01}
    pieces = ({n: v[at : at + 1500] for n, v in data.items()} for at in (0, 1500, 3000))
    whole = function("count ~ X + g", dense(data), **options)
    assert_allclose(function("count ~ X + g", pieces, **options).coef, whole.coef, atol=1e-7)


def test_a_million_columns_cost_no_more_than_a_few_vectors(tmp_path):
    random, shape = np.random.default_rng(0), (30_000, 1_000_000)
    columns = np.sort(random.zipf(1.2, (shape[0], 3)) % 300_000 + [0, 300_000, 600_000]).ravel()
    matrix = sparse.csr_array(
        (np.ones(len(columns)), columns, np.arange(0, len(columns) + 1, 3)), shape
    )
    data = {
        "X": matrix,
        "y": random.random(shape[0]) < expit(matrix @ random.normal(size=shape[1])),
    }
    tracemalloc.start()
    try:
        fit = fastreg.lasso("y ~ .", data, family="binomial", alpha=1e-4, standardize=False)
        assert tracemalloc.get_traced_memory()[1] < 500e6
    finally:
        tracemalloc.stop()
    pulls, slopes = (data["y"] - fit.predict(data)) @ matrix / shape[0], fit.coef[1:]
    assert abs(pulls).max() < 1e-4 + 1e-9
    assert_allclose(pulls[slopes != 0], 1e-4 * np.sign(slopes[slopes != 0]), rtol=1e-5)
    assert fit["X[1]"].coef == slopes[1] != 0
    assert len(str(fit).splitlines()) < np.count_nonzero(slopes) + 20
    with pytest.raises(LimitError, match="penalised fit"):
        fastreg.ols("y ~ X", data)


def test_a_saved_model_keeps_its_matrix(tmp_path):
    data = problem(width=300)
    fit = fastreg.lasso("y ~ g + X", data, cv=3, unpenalised="g")
    fit.save(tmp_path / "model.json")
    loaded = fastreg.load(tmp_path / "model.json")
    assert_array_equal(loaded.predict(data), fit.predict(data))
    assert loaded.names == ["Intercept", "g[b]", "g[c]", *(f"X[{j}]" for j in range(300))]
    with pytest.raises(SchemaError, match="60 columns, but had 300"):
        loaded.predict(problem())


def test_a_broken_matrix_is_refused():
    data = problem()
    with pytest.raises(SchemaError, match="real numbers"):
        fastreg.ols("y ~ X", data | {"X": data["X"] * 1j})
    data["X"].indices[-1] = 60
    with pytest.raises(SchemaError, match="beyond its columns"):
        fastreg.ols("y ~ X", data)
