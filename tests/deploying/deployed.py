"""Data for models that are deployed, and the databases that run their SQL."""

import sqlite3
from contextlib import closing
from datetime import date, datetime
from functools import cache
from random import Random

import duckdb
import numpy as np
import pyarrow as pa

import fastreg
from fastreg.formula.checking import FUNCTIONS

LEVELS = ["north", "O'Hare", 'say "x"', "a\\", "--; DROP", "Zürich", ""]


def sample(rows=400, seed=0):
    random = np.random.default_rng(seed)
    x, z = random.normal(size=rows), random.gamma(3, 1, rows)
    group, other = random.integers(0, len(LEVELS), rows), random.integers(0, 3, rows)
    eta = 0.5 * x - 0.3 * np.log(z) + group / 10 - other / 5
    return pa.table(
        {
            "x": x,
            "z": z,
            "k": random.integers(1, 9, rows),
            "m": random.integers(-20, 20, rows),
            "b": random.random(rows) < 0.4,
            "g": np.array(LEVELS)[group],
            "h": np.array(["Lo", "lo", "HI"])[other],
            "d": np.datetime64("2023-12-01") + random.integers(0, 120, rows),
            "t": np.datetime64("2024-02-20T00:00:00") + random.integers(0, 10**6, rows),
            "y": eta + random.normal(size=rows),
            "n": random.poisson(np.exp(eta)),
            "won": random.random(rows) < 1 / (1 + np.exp(-eta)),
            "cost": random.gamma(4, np.exp(eta) / 4),
            "mode": np.array(["bus", "car", "foot"])[
                np.digitize(x + random.normal(size=rows), [-0.5, 0.5])
            ],
        }
    )


def awkward(rows=120):
    """New rows with gaps, unseen levels, and values on and past the edges of domains."""
    random, columns = np.random.default_rng(1), sample(rows, 2).to_pydict()
    odd = {
        "x": [None, np.nan, 0.0, -1.0, 1.0, 6.0, 1e-9],
        "z": [None, 0.0, -2.5, 1.0, 8.0, 1000.0],
        "k": [None, 0, -3, 10],
        "m": [None, 0],
        "b": [None],
        "g": [None, "new", "NORTH"],
        "h": [None, "new", "hi"],
        "d": [None, date(1969, 12, 31), date(2000, 2, 29), date(2100, 3, 1), date(1900, 2, 28)],
        "t": [None, datetime(2024, 2, 29, 23, 59, 59, 250000), datetime(2024, 3, 1)],
    }
    for name, values in odd.items():
        for row, value in zip(random.permutation(rows), values * 2, strict=False):
            columns[name][row] = value
    return pa.table(columns)


def in_duckdb(sql, table):
    numbered = table.append_column("row number", pa.array(range(len(table))))
    with closing(_DUCKDB.cursor()) as cursor:
        cursor.register("rows", numbered)
        return _floats(cursor.execute(f'SELECT {sql} FROM "rows" ORDER BY "row number"'))


def in_sqlite(sql, table):
    names = ", ".join('"' + name.replace('"', '""') + '"' for name in table.column_names)
    rows = [[str(v) if isinstance(v, date) else v for v in r.values()] for r in table.to_pylist()]
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(f'CREATE TABLE "rows" ({names})')
        marks = ", ".join("?" * table.num_columns)
        connection.executemany(f'INSERT INTO "rows" VALUES ({marks})', rows)
        return _floats(connection.execute(f'SELECT {sql} FROM "rows" ORDER BY rowid'))


def _floats(cursor):
    values = [value for (value,) in cursor.fetchall()]
    assert all(value is None or (type(value) is float and value == value) for value in values)
    return np.array(values, float)


_DUCKDB = duckdb.connect(config={"threads": 1})
ENGINES = [in_duckdb, in_sqlite]


def assert_close(found, expected, note=""):
    """To rounding, which goes by the size of the terms and not of their sum."""
    typical = np.median(abs(finite)) if len(finite := expected[np.isfinite(expected)]) else 0
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-11 * typical, err_msg=note)


def random_number(random, depth):
    def inner():
        return random_number(random, depth - 1)

    if not depth or random.random() < 0.2:
        return random.choice(["x", "z", "k", "m"])
    return random.choice(
        [
            lambda: f"{random.choice(sorted(FUNCTIONS))}({inner()})",
            lambda: f"{random.choice(sorted(FUNCTIONS))}({inner()})",
            lambda: f"({inner()} {random.choice(list('+-*/'))} {inner()})",
            lambda: f"({inner()} {random.choice(list('+-*/^'))} {random.choice([2, 3, -1, 0.5])})",
            lambda: f"({random.choice(['k', 'm', 'z'])} {random.choice(list('%^/'))} k)",
            lambda: f"({random_condition(random, depth - 1)})",
            lambda: f"ifelse({random_condition(random, depth - 1)}, {inner()}, {inner()})",
            lambda: f"{random.choice(['coalesce', 'clip'])}({inner()}, 0.25)",
        ]
    )()


def random_condition(random, depth):
    def inner():
        return random_condition(random, depth - 1)

    tests = [
        lambda: f"{random_number(random, depth)} {random.choice(['<', '>='])} 0.37",
        lambda: f"m {random.choice(['==', '!=', '<=', '>'])} k",
        lambda: f"is_null({random_number(random, depth)})",
        lambda: random.choice(["b", "k in (1, 2, 5)", "g != 'north'", "lower(h) in ('lo', 'x')"]),
        lambda: random.choice(["d >= '2024-02-01'", "t - d > 30", "is_null(g)", "h < 'Z'"]),
    ]
    joins = [lambda: f"({inner()}) {random.choice(['and', 'or'])} not ({inner()})"]
    return random.choice(tests + 2 * joins if depth else tests)()


def random_fits(seed, count):
    """Fits of random formulas. Those whose terms have no value on the sample are passed over."""
    random, data = Random(seed), sample()
    while count:
        numbers = [f"I({random_number(random, 3)})" for _ in range(2)]
        category = random.choice(["g", "b", "C(k)", "lower(h)", "g:b"])
        formula = f"y ~ {numbers[0]} + {numbers[1]}{random.choice('+:*')}{category}"
        try:
            fit = fastreg.ridge(formula, data, alpha=0.1)
        except fastreg.DataError:
            continue
        if fit.n:
            count -= 1
            yield fit


def _glm(formula, family, **options):
    return lambda data: fastreg.glm(formula, data, family=family, **options)


def _ols(formula, **options):
    return lambda data: fastreg.ols(formula, data, **options)


def _without_a_cell(data):
    rows = [
        g != "north" or h != "HI"
        for g, h in zip(*data.select(["g", "h"]).to_pydict().values(), strict=True)
    ]
    return fastreg.ols("y ~ x + g*h", data.filter(pa.array(rows)))


MODELS = {
    "numbers": _ols("y ~ x + log(z) + I(m/k) + poly(k, 3) + x:z + sqrt(z) + I(m % 3)"),
    "rare functions": _ols(
        "y ~ log1p(z) + expm1(x) + cbrt(m) + log(z, 3) + asin(k/9) + I(z % 0.7)"
    ),
    "whole logarithms": _ols("y ~ floor(log10(z)) + ceil(log2(z)) + floor(cbrt(z))"),
    "through infinity": _ols("y ~ exp(-1/z) + atan(m/k) + I(k^-2) + exp(z) + I(z^x > 1)"),
    "infinity less infinity": _ols("y ~ I(x*(z/k - 2/k > 0)) + sign(log(z) - log(z*k))"),
    "categories": _ols("y ~ g*x + b + C(k, ref=3) + lower(h):b + C(m > 0) + C(k % 2):z"),
    "no intercept": _ols("y ~ 0 + g + i(k, x, ref=1)"),
    "gaps as terms": _ols("y ~ I(x > 0 or b) + I(g == 'north' and z > 2) + I(1*is_null(log(m)))"),
    "dates": _ols("y ~ d + t^2 + I(floor(t - d)) + I(t >= '2024-03-01')"),
    "dates as levels": _ols("y ~ C(d)"),
    "splines": _ols("y ~ ns(x, df=4) + bs(z, df=5, degree=2) + ns(log(k), df=2):b + ns(d, df=3)"),
    "cuts": _ols(
        "y ~ cut(k, [-inf, 2, 5, 8]) + qcut(z, 3):x"
        " + cut(m, [-20, 0, 19], right=False, include_lowest=True)"
    ),
    "choices": _ols(
        "y ~ scale(x) + center(z) + clip(m, -5, k) + ifelse(m > 0, log(m), -1)"
        " + coalesce(sqrt(x), z, 0)"
    ),
    "chosen labels": _ols(
        "y ~ coalesce(g, 'north') + ifelse(x > 0, lower(h), 'none') + ifelse(b, 'b', 7)"
    ),
    "calendar": _ols("y ~ year(d) + C(month(d)) + C(weekday(d)) + hour(t) + day(t) + quarter(d):x"),
    "aliased": _ols("y ~ x + k + abs(k) + g"),
    "empty cell": _without_a_cell,
    "instruments": _ols("y ~ x + b | z ~ k + m"),
    "effects": _ols("y ~ x + b | g + k:h"),
    "absorbed term": _ols("y ~ x + I(1*(g == 'north' or z < 0)) | g + h"),
    "unconnected effects": _ols("y ~ x | k + m", where="(k > 4) == (m > 0)"),
    "groups": _ols("y ~ x + C(k)", by=["h", "b"], min_rows=55),
    "computed keys": _ols("y ~ x | month(d) + cut(z, [0, 2, inf])", by=["lower(h)", "m > 0"]),
    "logit": _glm("won ~ x + log(z) + g", "binomial"),
    "probit": _glm("won ~ x + log(z) + g", "binomial", link="probit"),
    "cloglog": _glm("won ~ x + log(z) + g", "binomial", link="cloglog"),
    "offset": _glm("n ~ x + g", "poisson", offset="log(z)"),
    "inverse": _glm("cost ~ b + h", "gamma", link="inverse"),
    "poisson effects": _glm("n ~ x | g + m", "poisson"),
    "ridge": lambda data: fastreg.ridge("y ~ x*b + g", data, alpha=0.1),
    "levels by group": lambda data: fastreg.ridge(
        "y ~ x + C(k)", data, alpha=0.1, by="b", where="b or k < 7"
    ),
    "curve": lambda data: fastreg.nls(
        "y ~ a/(1 + exp(s*log(z))) + c*x", data, start={"a": 1, "s": 1, "c": 0}
    ),
    "curves by group": lambda data: fastreg.nls(
        "cost ~ a*exp(s*x)", data, start={"a": 1, "s": 0}, by="h"
    ),
}


@cache
def fitted(name):
    return MODELS[name](sample())
