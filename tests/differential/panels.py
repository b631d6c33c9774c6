"""Seeded panels with absorbed effects and instruments, and their fits from dense dummies."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from . import dense
from .dense import WIDE, Factored, Linearised

EFFECTS = ["worker", "firm", "year", "state:year", "state", "firm:k", "age"]
TERMS = ["x", "z", "g", "flag", "x:flag", "g:z", "fixed", "twice", "mixed"]
GRAPHS = ["random", "ring", "islands", "sticky"]


@dataclass
class Panel:
    data: pd.DataFrame
    targets: list[str]
    terms: list[str]
    effects: list[str]
    endogenous: list[str]
    block_rows: int | None
    options: dict = field(default_factory=dict)

    @property
    def family(self):
        return self.options.get("family")

    @property
    def formula(self):
        parts = [self.terms or ["1"], self.effects]
        text = " | ".join(" + ".join(part) for part in parts if part)
        stage = f" | {' + '.join(self.endogenous)} ~ u + v + w" if self.endogenous else ""
        return f"{' + '.join(self.targets)} ~ {text}{stage}"


def _some(rng, choices, count):
    return [str(choice) for choice in rng.choice(choices, count, replace=False)]


def _firms(rng, worker, year, graph):
    count = int(rng.integers(3, 10))
    if graph == "ring":
        return (worker + (year > 1)) % (worker.max() + rng.integers(1, 3))
    if graph == "islands":
        return 2 * (worker % (count // 2 + 1)) + rng.integers(2, size=len(worker))
    moves = rng.random(len(worker)) < (0.12 if graph == "sticky" else 1.0)
    return np.where(moves, rng.integers(count, size=len(worker)), worker % count)


def _labels(rng, workers, years):
    worker, year = np.divmod(np.arange(workers * years), years)
    firm, rows = _firms(rng, worker, year, rng.choice(GRAPHS)), len(worker)
    return pd.DataFrame(
        {
            "worker": worker * rng.choice([1, -7, 10**12]),
            "year": year + 2000,
            "firm": [f"f{number}" for number in firm] if rng.random() < 0.5 else firm / 4,
            "state": worker % 5,
            "age": year + worker % 3,
            "s": worker % 2 if rng.random() < 0.7 else year % 2,
            "k": rng.integers(2, size=rows),
            "c": rng.integers(9, size=rows),
            "g": rng.choice(list("abc"), rows),
            "flag": rng.random(rows) < 0.4,
        }
    )


def _data(rng, family, workers):
    data = _labels(rng, workers, int(rng.integers(4, 7)) + 2 * (family == "binomial"))
    rows, worker = len(data), pd.factorize(data.worker)[0]
    pull = rng.normal(size=workers)[worker] + np.sin(pd.factorize(data.firm)[0])
    # On a grid, so that the collinear terms are exactly so.
    x, z, u, v, w, noise, other = np.round(rng.normal(size=(7, rows)) * 256) / 256
    between, centre = rng.choice([0, 1, 1e3]) * (family is None), rng.choice([0, 1e3, 1e6])
    data["x"] = (x + between * worker) * 2.0 ** rng.choice([0, -30, 30])
    data["z"], data["u"], data["v"], data["w"] = z + centre, u, v + centre, w
    data["fixed"], data["twice"], data["mixed"] = np.cos(worker), 2 * data.x, z + data.year
    data["p"], data["q"] = u + v + noise + pull, w - v + other
    data["weight"], data["count"] = rng.uniform(0.2, 3, rows), rng.choice([0, 1, 1, 1, 2, 3], rows)
    data["offset"], eta = other / 4, (x - z + pull) / 2
    if family == "poisson":
        data["y"] = rng.poisson(np.exp(eta + rng.choice([-0.5, 1, 8])))
    elif family == "binomial":
        data["y"] = 1 * (rng.logistic(size=rows) < eta)
    else:
        data["y"] = eta + data.p + noise * (1 + abs(x)) + rng.choice([1, 1e4]) * pull
        data["y2"] = other + data.q - centre
    for column in _some(rng, ["y", "x", "firm", "g", "p", "c"], rng.integers(3)):
        data[column] = data[column].where(rng.random(rows) > 0.06)
    return data.sample(frac=rng.choice([0.6, 0.9, 1]), random_state=rng).reset_index(drop=True)


def _errors(rng):
    choices = [
        {},
        {},
        {"cov": "hc0"},
        {"cov": "hc1"},
        {"cluster": [str(rng.choice(["worker", "state", "c"]))]},
        {"cluster": [str(rng.choice(["worker", "state", "c"])), "year"]},
        {"cov": "hac", "time": "year", "lags": int(rng.integers(3))},
        {"cov": "hac", "time": "year", "unit": "worker", "lags": 2},
    ]
    return choices[rng.integers(len(choices))]


def draw(seed):
    rng = np.random.default_rng(seed)
    family = [None, None, None, "poisson", "binomial"][seed % 5]
    options = {**_errors(rng), "threads": int(rng.integers(1, 4))}
    extras = {"weights": "weight", "freq": "count", "by": "s", "where": "c != 3"}
    options |= {name: value for name, value in extras.items() if rng.random() < 0.25}
    if family:
        options |= {"family": family, "offset": "offset" if rng.random() < 0.3 else None}
    endogenous = ["p", "q"][: rng.integers(1, 3)] if seed % 5 == 2 else []
    count = rng.integers(1, 3) if family == "binomial" else rng.integers(not endogenous, 5)
    panel = Panel(
        _data(rng, family, int(rng.integers(12, 22)) + 10 * ("by" in options)),
        ["y", "y2"] if not family and rng.random() < 0.25 else ["y"],
        _some(rng, TERMS, rng.integers(5)),
        _some(rng, EFFECTS, count),
        endogenous,
        int(rng.integers(15, 60)) if rng.random() < 0.7 else None,
        options,
    )
    if "g:z" in panel.terms and panel.data.z.mean() > 1e5:  # That would cost six digits.
        panel.data["z"] -= 999_000
    return panel


def _codes(rows, columns):
    return rows.groupby(columns).ngroup().to_numpy()


class Reference:
    """The fit of one target to one group's rows, with a dummy for every level."""

    def __init__(self, panel, rows, target):
        self.panel, self.options, self.target = panel, panel.options, target
        self.effects = [effect.split(":") for effect in panel.effects]
        self.usable = self._usable(rows)
        self.rows = rows = self._peeled(self.usable)
        self.counts = self.counts_of(rows)
        self.w = rows.weight.to_numpy(WIDE) if "weights" in self.options else np.ones(len(rows))
        self.y = rows[target].to_numpy(WIDE)

    def counts_of(self, rows):
        return rows["count"].to_numpy() if "freq" in self.options else np.ones(len(rows), int)

    def _usable(self, rows):
        panel, parts = self.panel, [*self.panel.terms, *self.panel.effects]
        names = [name for part in parts for name in part.split(":")]
        names += [self.target, *panel.endogenous, *self.options.get("cluster", ())]
        rows = rows[rows.c.notna() & (rows.c != 3)] if "where" in self.options else rows
        return rows[self.counts_of(rows) > 0].dropna(subset=names)

    def _peeled(self, rows):
        """Without singletons, and without levels whose outcomes are all at one limit."""
        limits = {None: [], "poisson": [0], "binomial": [0, 1]}[self.panel.family]
        for columns in self.effects if len(rows) else ():
            codes = _codes(rows, columns)
            is_lost = np.bincount(codes, self.counts_of(rows)) == 1
            for limit in limits:
                is_lost |= np.bincount(codes, rows[self.target] != limit) == 0
            if is_lost.any():
                return self._peeled(rows[~is_lost[codes]])
        return rows

    def dummies(self, effects):
        codes = [_codes(self.rows, columns) for columns in effects]
        return np.hstack([np.ones((len(self.rows), 1)), *(np.eye(c.max() + 1)[c] for c in codes)])

    @cached_property
    def basis(self):
        dummies = self.dummies(self.effects).astype(WIDE)
        return dummies[:, Factored(dummies).kept]

    def design(self, names):
        terms = dense.named_columns(self.rows, [name for name in names if name != "Intercept"])
        return np.hstack([self.basis, terms])

    def solve(self, X):
        """For a design of full rank. None if there is no finite estimate."""
        weights = self.w * self.counts
        if self.panel.family:
            return self._glm(X, weights)
        fitted, count = X, len(self.panel.endogenous)
        if count:
            first = np.hstack([X[:, :-count], self.rows[["u", "v", "w"]].to_numpy(WIDE)])
            stages = [dense.least_squares(first, x, weights).residuals for x in X.T[-count:]]
            fitted = np.hstack([X[:, :-count], X[:, -count:] - np.transpose(stages)])
        coef = dense.least_squares(fitted, self.y, weights).coef
        residuals = self.y - X @ coef
        return Linearised(coef, fitted, residuals, np.ones(len(X)), weights @ residuals**2)

    def _glm(self, X, weights):
        family, factored = self.panel.family, Factored(X)
        if dense.has_endless_direction(family, factored.q, self.y):
            return None
        offset = self.rows.offset.to_numpy() * bool(self.options["offset"])
        coef = dense.glm(family, factored.q, self.y, weights, offset, np.zeros(X.shape[1])).coef
        residuals, variance, deviance = dense.glm_terms(family, self.y, factored.q @ coef + offset)
        return Linearised(factored.inverse @ coef, X, residuals, variance, weights @ deviance)

    def standard_errors(self, model, first):
        """Of the terms from `first` on, and their scale."""
        X, cov, n = model.jacobian, self.options.get("cov"), self.counts.sum()
        inverse = Factored(X * np.sqrt(self.w * self.counts * model.variance)[:, None]).inverse
        inverse, df = inverse[:, first:], n - X.shape[1]
        scores = X @ inverse * (self.w * model.residuals)[:, None]
        if "cluster" in self.options:
            labels = self.rows[self.options["cluster"]].to_numpy()
            meat = dense.cluster_meat(scores * self.counts[:, None], labels)
            meat = meat * (n - 1) / (df + self._df_nested())
        elif cov == "hac":
            scores = scores * self.counts[:, None]
            meat = scores.T @ self._bartlett() @ scores
        elif cov:
            meat = scores.T @ (scores * self.counts[:, None]) * (n / df if cov == "hc1" else 1)
        else:
            meat = np.eye(scores.shape[1]) * (1 if self.panel.family else model.deviance / df)
        inverse = inverse[first:]
        scale = np.sqrt((inverse**2).sum(axis=1) * max(model.deviance / n, meat.trace()))
        return np.sqrt(abs(((inverse @ meat) * inverse).sum(axis=1))), scale

    def _df_nested(self):
        def is_nested(columns):
            return (self.rows.groupby(columns)[self.options["cluster"]].nunique() == 1).all().any()

        counted = self.dummies([columns for columns in self.effects if not is_nested(columns)])
        return self.basis.shape[1] - np.linalg.matrix_rank(counted)

    def _bartlett(self):
        time, worker = _codes(self.rows, ["year"]), self.rows.worker.to_numpy()
        weights = np.maximum(1 - abs(time - time[:, None]) / (self.options["lags"] + 1), 0)
        return weights * (worker == worker[:, None]) if "unit" in self.options else weights
