"""Drawing a problem, and the tuning under which it is fitted."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

TERMS = {
    ("x",): 0.9,
    ("z",): 0.7,
    ("v",): 0.4,
    ("g",): 0.5,
    ("h",): 0.3,
    ("flag",): 0.15,
    ("total",): 0.2,
    ("constant",): 0.07,
    ("of_g",): 0.07,
    ("g", "h"): 0.15,
    ("x", "g"): 0.15,
    ("x", "h"): 0.07,
    ("x", "z"): 0.07,
}
MODELS = ["ols"] * 4 + ["glm"] * 4 + ["ridge", "ridge", "lasso", "elastic_net", "nls"]
# Besides the logistic and Poisson models of the plain draws.
FAMILIES = [
    {"family": "binomial", "link": "probit"},
    {"family": "binomial", "link": "cloglog"},
    {"family": "binomial", "link": "log"},
    {"family": "quasibinomial"},
    {"family": "poisson", "link": "identity"},
    {"family": "quasipoisson"},
    {"family": "negative_binomial", "theta": 1.5},
    {"family": "negative_binomial"},
    {"family": "gaussian"},
    {"family": "gaussian", "link": "log"},
    {"family": "gamma"},
    {"family": "gamma", "link": "identity"},
    {"family": "gamma", "link": "inverse"},
    {"family": "inverse_gaussian"},
    {"family": "tweedie", "power": 1.5},
    {"family": "tweedie", "power": 1.2},
    {"family": "multinomial"},
    {"family": "multinomial"},
]
CURVE, START = "y ~ p + q*exp(r*x) + t*z", {"p": 1.0, "q": 1.0, "r": 0.5, "t": 0.0}


@dataclass
class Problem:
    model: str
    terms: list
    intercept: bool
    data: pd.DataFrame
    new: pd.DataFrame
    options: dict
    block_rows: int | None
    tuning: dict

    @property
    def formula(self):
        if self.model == "nls":
            return CURVE
        return "y ~ " + " + ".join(["1" if self.intercept else "0", *map(":".join, self.terms)])

    def __repr__(self):
        return f"{self.model}({self.formula!r}, {len(self.data)} rows, {self.options})"


def draw(seed, family=None):
    random = np.random.default_rng(seed)

    def chance(share):
        return random.random() < share

    model, count = str(random.choice(MODELS)), int(random.integers(60, 500))
    model = "glm" if family else model
    terms = [term for term, share in TERMS.items() if chance(share)] or [("x",)]
    terms = [terms[i] for i in random.permutation(len(terms))] if chance(0.3) else terms
    options = _options(model, random, chance)
    data = _rows(count, model, options, random, chance)
    if family:
        _change_family(family, data, options, random, chance)
    data = data.sort_values(["s", "g"]) if chance(0.4) else data
    if chance(0.3):
        for column in ("x", "g", "y", "w"):
            data[column] = data[column].where(random.random(count) > 0.02)
    if chance(0.3):
        order = random.permutation(sorted(data.g.dropna().unique()))
        data["g"] = pd.Categorical(data.g, order, ordered=True)
    # Half of the new rows are ones that were there, and half are new mixtures of their values.
    new = data.dropna().sample(24, replace=True, random_state=seed)
    for column in ("g", "h", "constant", "total"):
        new.iloc[12:, new.columns.get_loc(column)] = random.permutation(new[column])[12:]
    new.iloc[-1, new.columns.get_loc("constant")] *= 2
    is_large = chance(0.9)
    block_rows = int(random.integers(25, 200)) if is_large else None
    tuning = _tuning(chance) if is_large else {}
    # With no intercept, a link that has an edge may allow no coefficients at all.
    intercept = chance(0.85) or _is_bounded(options)
    return Problem(model, terms, intercept, data, new, options, block_rows, tuning)


def _options(model, random, chance):
    offered = {"weights": "w", "freq": "k", "where": "u > 0.15", "test": "u > 0.85", "by": "s"}
    options = {name: value for name, value in offered.items() if chance(0.3)}
    options["threads"] = int(random.integers(1, 4))
    if model == "glm":
        options["family"] = str(random.choice(["binomial", "poisson"]))
        options |= {"offset": "o"} if chance(0.3) else {}
    if model == "nls":
        options["start"] = START
        options |= {"bounds": {"r": (0.5, 0.5)}} if chance(0.2) else {}
    if model in ("ridge", "lasso", "elastic_net") or (model == "glm" and chance(0.25)):
        alpha = float(10 ** random.uniform(-4, 0) * (30 if model in ("ridge", "glm") else 1))
        options |= {"alpha": alpha, "standardize": chance(0.6)}
        if model != "glm":
            options |= {"alpha": [alpha, alpha / 10], "cv": "fold"} if chance(0.35) else {}
            options |= {"positive": True} if chance(0.15) else {}
    elif chance(0.3):
        options["cluster"] = [["firm"], ["firm", "year"], ["g"]][random.integers(3)]
    else:
        options["cov"] = str(random.choice(["classical"] * 3 + ["hc0", "hc1", "hc2", "hc3"]))
    return options


def _rows(count, model, options, random, chance):
    x, z, v, noise = random.normal(size=(4, count))
    z = z + x * (10 ** random.uniform(0, 4) if chance(0.2) and model != "nls" else 0.3)
    shares = [0.55, 0.3, 0.13, 0.015, 0.005] if chance(0.5) else [0.4, 0.3, 0.3, 0, 0]
    g = random.choice(5, count, p=shares)
    h = np.where(
        random.random(count) < (1 if chance(0.15) else 0.2), g % 2, random.integers(3, size=count)
    )
    s = random.choice(3, count, p=[0.6, 0.3, 0.1] if model != "nls" else None)
    g = np.where((s == 1) & (g == 0), 1, g) if chance(0.4) else g
    eta = 0.3 + 0.5 * x - 0.4 * z / z.std() + 0.3 * v + 0.4 * (g == 1) - 0.3 * (h == 1)
    offset = random.normal(size=count) * 0.3
    if model == "glm":
        eta = eta + offset * ("offset" in options) - 2.5 * chance(0.15)
        is_count = options["family"] == "poisson"
        y = random.poisson(np.exp(eta)) if is_count else random.random(count) < expit(eta)
        y = y * (10.0 ** random.integers(-12, 13) if is_count and chance(0.15) else 1.0)
    elif model == "nls":
        y = 1 + 2 * np.exp(0.5 * x) - z + noise * 10 ** random.uniform(-5, -0.5)
    else:
        y = eta + noise * (1 + abs(x)) * (10 ** random.uniform(-6, 0) if chance(0.15) else 1)
        y = y + 1e6 * chance(0.1)
    if model != "nls":
        if chance(0.25):
            row, wild = (
                random.integers(count) * chance(0.7),
                random.choice([9999, 999999, 99999999]),
            )
            for column in (x, z, v, y)[: random.integers(1, 4 if model == "glm" else 5)]:
                column[row] = wild
        v = (v + 1e3 * chance(0.2)) * 10.0 ** random.integers(-8, 9) if chance(0.3) else v
    w = random.uniform(0.2, 3, count) * (random.random(count) > 0.02)
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "v": v,
            "y": y,
            "o": offset,
            "total": x + z,
            "constant": 0.1,
            "g": np.array(list("abcde"), object)[g],
            "h": np.array(list("pqr"), object)[h],
            "of_g": (g * 1.5 + 1) ** 2,
            "flag": random.random(count) < 0.4,
            "w": w * (10.0 ** random.integers(-9, 10) if chance(0.2) else 1),
            "k": random.integers(1, 4, count),
            "u": random.random(count),
            "s": s,
            "fold": np.sort(random.integers(3, size=count))
            if chance(0.5)
            else np.arange(count) % 3,
            "firm": random.integers(14, size=count),
            "year": random.integers(9, size=count),
        }
    )


def _is_bounded(options):
    link = options.get("link")
    return link in ("identity", "inverse") or (link, options.get("family")) == ("log", "binomial")


def _change_family(family, data, options, random, chance):
    """Wild rows stay only where the loss is convex and has no edge."""
    options.update(family)
    name, count = family["family"], len(data)
    if _is_bounded(options) or name == "inverse_gaussian" or options.get("link") == "log":
        wild = data.x.abs() > 100
        data.loc[wild, ["x", "z", "v"]] = data.loc[~wild, ["x", "z", "v"]].iloc[0].to_numpy()
        data["total"] = data.x + data.z
    if _is_bounded(options) or name == "multinomial":
        options.pop("offset", None)
    eta = 0.25 * np.clip(data.x, -2, 2) + 0.3 * (data.g == "b") + data.o * ("offset" in options)
    mean, scale = np.exp(eta.to_numpy()), 10.0 ** (random.integers(-12, 13) * chance(0.3))
    if name == "multinomial":
        options.update({"cov": "hc1"} if options.get("cov") in ("hc2", "hc3") else {})
        utility = np.outer(eta, [0, 2, -2]) + random.gumbel(size=(count, 3))
        data["y"] = utility.argmax(axis=1) * 1.0
    elif name.endswith("binomial") and name != "negative_binomial":
        data["y"] = (
            random.binomial(4, np.minimum(0.25 * mean, 1)) / 4
            if chance(0.3)
            else 1.0 * (random.random(count) < 0.25 * mean)
        )
    elif name == "tweedie":
        data["y"] = scale * random.gamma(2 * random.poisson(mean) + 1e-300, 0.5)
    elif name == "gaussian":
        data["y"] = scale * (mean + 0.3 * random.normal(size=count))
    elif name in ("gamma", "inverse_gaussian"):
        data["y"] = scale * random.gamma(5, mean / 5)
    else:
        data["y"] = 1.0 * random.poisson(random.gamma(4, mean) if chance(0.7) else 4 * mean)


def _tuning(chance):
    """Sizes at which a few hundred rows go the way of many millions."""
    tuning = {
        "fastreg.tuning.SAMPLE_ROWS": 40,
        "fastreg.tuning.SAMPLE_ROWS_FOR_A_TERM": 5,
    }
    if not chance(0.8):
        tuning["fastreg.tuning.FEW_VALUES"] = 1 << 13
    if chance(0.5):
        tuning["fastreg.tuning.WIDEST_PROBE"] = 0
    if chance(0.5):
        tuning["fastreg.tuning.KEYED_COPY_BYTES"] = 0
    if chance(0.2):
        tuning["fastreg.backends.wide.WIDEST_BY_ELIMINATION"] = 0
    if chance(0.9):
        tuning["fastreg.tuning.ROWS_TO_SURVEY"] = tuning["fastreg.tuning.CELLS_TO_SHARE"] = 0
        tuning["fastreg.tuning.PRODUCTS_FOR_A_THREAD"] = 1
        tuning["fastreg.tuning.shortest_run"] = tuning["fastreg.tuning.rows_to_round"] = lambda _: 1
    return tuning
