"""A model for each group, and for each of many targets."""

from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import fastreg

from .. import experts, floors, ours, peers
from ..case import Case, Peer, Target, faster, goal, within
from ..data import Table, sized


def by_key(fits: Any) -> Any:
    return lambda: fits.coef[np.argsort(fits.keys["g"].to_numpy())]


def _in_polars(model: Any, table: Table) -> Any:
    frame = table["polars"]
    frame = frame.set_sorted("g") if table.recipe.startswith("sorted") else frame

    def answer(fits: Any) -> Any:
        column = fits.sort("g")["coef"]
        flat = (
            column.struct.unnest()
            if column.dtype.base_type().__name__ == "Struct"
            else column.explode()
        )
        return np.roll(flat.to_numpy().reshape(len(fits), -1), 1, axis=1)

    def run() -> Any:
        fits = frame.group_by("g").agg(coef=model)
        return lambda: answer(fits)

    return run


def _in_numpy(table: Table) -> Any:
    """Sums by run where the keys are sorted, and otherwise by `bincount`."""
    import polars as pl

    def run() -> Any:
        keys, columns = frame["g"], [frame[name].to_numpy() for name in [*table.names, "y"]]
        if table.recipe.startswith("sorted"):
            counts = keys.rle().struct["len"].to_numpy().astype(int)
            total = partial(np.add.reduceat, indices=counts.cumsum() - counts)
        else:
            keys = keys.cast(pl.Enum(keys.unique().sort())) if keys.dtype == pl.String else keys
            codes = keys.to_physical().to_numpy().astype(np.intp, copy=False)
            counts, total = np.bincount(codes), partial(np.bincount, codes)
        return experts.solved(experts.grams_by_key(columns, total, counts))

    frame = table["polars"]
    return run


def grouped(name: str, recipe: str, rows: int, groups: int, **options: Any) -> Case:
    table = Table(recipe, sized(rows), 5, sized(groups, 20))
    rivals = [
        Peer(experts.NUMPY, _in_numpy, slow=rows > 5_000_000, tolerance=1e-6),
        Peer("polars-ds", lambda t: _in_polars(peers.lin_reg(t), t), slow=groups > 100),
        Peer("polars-ols", lambda t: _in_polars(peers.polars_ols(t), t), slow=groups > 100),
    ]
    if groups > 100 and (recipe, groups) != ("shuffled", 100_000):
        rivals.pop()  # With many groups polars-ols is far the slower, so one case of it will do.
    title = f"{table.groups:,} groups, {recipe.replace('-', ' ')} keys"
    fit = ours.function("polars", answer=by_key, by="g")
    return Case(name, title, table, fit, rivals, floors.memory, **options)


def _stacked(table: Table) -> tuple[Any, Any]:
    arrays = table["arrays"]
    return arrays["X"], np.stack([arrays[f"y{k}"] for k in range(table.groups)]).T.copy()


def _targets(table: Table) -> Any:
    x, y = _stacked(table)
    return lambda: fastreg.ols("Y ~ X", {"X": x, "Y": y}).coef


def _in_long_form(table: Table) -> Any:
    x, y = _stacked(table)
    target, row = np.nonzero(~np.isnan(y.T))
    data = {"X": x[row], "y": y[row, target], "g": target}
    return lambda: fastreg.ols("y ~ X", data, by="g").coef


def _targets_in(package: str, name: str, **options: Any) -> Any:
    def prepare(table: Table) -> Any:
        model = getattr(import_module(f"{package}.linear_model"), name)(**options)
        x, y = _stacked(table)
        return lambda: peers.coefficients(model.fit(x, y))

    return prepare


def _targets_in_numpy(table: Table) -> Any:
    def run() -> Any:
        design = np.column_stack([np.ones(len(x)), x])
        return np.linalg.solve(design.T @ design, design.T @ y).T

    x, y = _stacked(table)
    return run


def _on_threads(threads: int, *targets: Target) -> Case:
    table = Table("shuffled", sized(20_000_000), 6, sized(200_000, 20))
    fit = ours.function("arrays", answer=by_key, by="g", threads=threads)
    title = f"{table.groups:,} groups on {threads} threads"
    return Case(f"groups-{threads}-threads", title, table, fit, targets=targets, cores=16)


_SCALING = Target("5x its speed on 2 threads", 1 / 5, ["fastreg"], "groups-2-threads", speedup=5)
_SHAPES = [
    ("100", "shuffled", 5_000_000, 100),
    ("100", "sorted-text", 5_000_000, 100),
    ("50k", "shuffled", 2_000_000, 50_000),
    ("100k", "shuffled", 5_000_000, 100_000),
    ("100k", "shuffled-text", 5_000_000, 100_000),
    ("100k", "sorted", 5_000_000, 100_000),
    ("1m", "shuffled", 20_000_000, 1_000_000),
]
_GAPPED = Table("gapped-targets", sized(2500, 200), 3, sized(2000, 20))
CASES = [
    *(
        grouped(
            f"groups-{count}-{recipe}",
            recipe,
            *shape,
            targets=[goal(faster(3 if count == "100" else 8, "polars-ds")), faster(2)],
            headline=recipe == "shuffled" and count in ("100", "100k"),
        )
        for count, recipe, *shape in _SHAPES
    ),
    _on_threads(2),
    _on_threads(16, goal(_SCALING)),
    Case(
        "groups-targets",
        "1,000 targets, arrays",
        Table("targets", sized(200_000), groups=1000),
        _targets,
        [
            Peer(experts.NUMPY, _targets_in_numpy),
            Peer("intelex", _targets_in("sklearnex", "LinearRegression")),
            Peer(
                "scikit-learn cholesky",
                _targets_in("sklearn", "Ridge", alpha=0, solver="cholesky"),
                slow=True,
            ),
        ],
        targets=[faster(2)],
    ),
    Case("groups-gaps-long", "Targets with scattered gaps, in long form", _GAPPED, _in_long_form),
    Case(
        "groups-gaps-wide",
        "Targets with scattered gaps",
        _GAPPED,
        _targets,
        targets=[within(3, "groups-gaps-long")],
    ),
]
