"""Least squares in moving windows."""

from importlib import import_module
from typing import Any

import numpy as np

from .. import experts, ours
from ..case import Case, Peer, Target, faster, goal, within
from ..data import Table, sized

WINDOW = 252
_DRIFT = "it takes rows out of running sums"


def _in_polars(name: str, model: Any, answer: Any) -> Peer:
    def prepare(table: Table) -> Any:
        window = min(WINDOW, table.rows // table.groups)  # polars-ds panics on a shorter series.
        frame = table["polars"].set_sorted("g")
        fit = model(import_module("polars"), table.names, window)

        def run() -> Any:
            found = frame.select(fit.over("g")).to_series()
            return lambda: answer(found, len(table.names))

        return run

    return Peer(name, prepare, slow=name != "Polars", tolerance=1e-6, note=_DRIFT)


def _polars_ols(polars: Any, names: list[str], window: int) -> Any:
    import_module("polars_ols")  # Adds `least_squares` to expressions.
    options = {"min_periods": window, "add_intercept": True, "mode": "coefficients"}
    return polars.col("y").least_squares.rolling_ols(*names, window_size=window, **options)


def _polars_ds(polars: Any, names: list[str], window: int) -> Any:
    fit = import_module("polars_ds").rolling_lin_reg
    return fit(*names, target="y", window_size=window, add_bias=True)


def _covariance(polars: Any, names: list[str], window: int) -> Any:
    (x,) = names
    return polars.rolling_cov(x, "y", window_size=window) / polars.col(x).rolling_var(window)


def _from_lists(found: Any, terms: int) -> Any:
    lists = found.struct.field("coeffs")
    return np.column_stack([lists.list.get(j, null_on_oob=True) for j in range(terms)])


def _running_sums(table: Table) -> Any:
    """Differences of cumulative sums, a series at a time so that they stay in the cache."""

    def fit(x: Any, y: Any) -> Any:
        rows = np.column_stack([np.ones(len(y)), x, y])
        sums = (rows[:, :, None] * rows[:, None, :]).cumsum(axis=0)
        sums[WINDOW:] -= sums[:-WINDOW].copy()
        found = np.full((len(y), x.shape[1] + 1), np.nan)
        found[WINDOW - 1 :] = experts.solved(sums[WINDOW - 1 :])
        return found

    series = [np.split(values, table.groups) for values in table.xy()]
    return lambda: np.vstack(list(map(fit, *series)))


def _slopes(table: Table, answer: Any) -> Any:
    """Ours has the intercept in front. Windows that are not yet full count as 0."""
    return np.nan_to_num(np.asarray(answer, float)[:, -len(table.names) :])


_PEERS = [
    Peer(experts.NUMPY, _running_sums, slow=True, tolerance=1e-6, note=_DRIFT),
    _in_polars("polars-ols", _polars_ols, lambda s, terms: s.struct.unnest().to_numpy()[:, :terms]),
    _in_polars("polars-ds", _polars_ds, _from_lists),
]
_COVARIANCE = _in_polars("Polars", _covariance, lambda found, _: found.to_numpy()[:, None])


def _panel(width: int, recipe: str = "sorted") -> Table:
    series = sized(2000, 2)
    return Table(recipe, 2500 * series, width, series)


def _against(name: str, width: int, peers: list[Peer], target: Target) -> Case:
    fit = ours.function("polars", "rolling", window=WINDOW, by="g")
    title = f"Windows of {WINDOW}, in series of 2,500 rows"
    about = {"targets": [target], "view": _slopes, "headline": width == 3}
    return Case(f"rolling-{name}", title, _panel(width), fit, peers, **about)


def _series(name: str, title: str, *targets: Target, cores: int = 1, **options: Any) -> Case:
    fit, table = ours.function("polars", "rolling", **options), Table("floats", sized(5_000_000), 3)
    return Case(f"rolling-{name}", f"one series, {title}", table, fit, targets=targets, cores=cores)


_AS_SHORT = within(2, "rolling-short")
_SHARED = Target("1.6x one thread", 1 / 1.6, ["fastreg"], "rolling-one-thread", speedup=1.6)
CASES = [
    _against("beta", 1, [_COVARIANCE], goal(faster(1))),
    _against("3", 3, _PEERS, goal(faster(10))),
    _against("10", 10, _PEERS, goal(faster(10))),
    Case(
        "rolling-interleaved",
        "series whose rows are interleaved",
        _panel(3, "shuffled"),
        ours.function("polars", "rolling", window=WINDOW, by="g"),
        targets=[within(3, "rolling-3")],
    ),
    _series("one-thread", "on one thread", window=WINDOW, threads=1),
    _series("short", f"windows of {WINDOW}", _SHARED, cores=2, window=WINDOW),
    _series("long", "windows of a fifth of it", _AS_SHORT, window=sized(1_000_000, 400)),
    _series("expanding", "all rows so far", _AS_SHORT),
    _series("half-life", "a half-life of 60", _AS_SHORT, half_life=60),
]
