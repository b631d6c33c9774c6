"""Print the correct digits on NIST's reference sets as Markdown, beside the peers'."""

import argparse
import json
import warnings
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import fastreg

from .publish import markdown

Spec = dict[str, Any]
Columns = dict[str, Any]
_TUNED = {
    "jac": "cs",
    "x_scale": "jac",
    "ftol": 1e-15,
    "xtol": 1e-15,
    "gtol": 1e-15,
    "max_nfev": 10_000,
}


def _sets(folder: Path) -> Iterator[tuple[str, Spec, Columns]]:
    certified = json.loads((folder / "certified.json").read_text())
    for name, spec in certified.get("datasets", certified).items():
        rows = np.genfromtxt(folder / spec["file"], delimiter=",", names=True)
        yield name, spec, {column: rows[column].copy() for column in rows.dtype.names}


def _digits(found: Any, certified: list[str]) -> float:
    """The worst entry's log relative error, from 0 to 15. It is absolute where the truth is 0."""
    truth = np.array(certified, float)
    error = np.max(abs(found - truth) / np.where(truth == 0, 1, abs(truth)))
    return float(-np.log10(np.clip(np.nan_to_num(error, nan=1), 1e-15, 1))) + 0.0


def _design(spec: Spec, data: Columns) -> Any:
    terms = [term.partition("**") for term in spec["model"]["terms"]]
    columns = data | {"1": np.ones_like(data["y"])}
    return np.column_stack([columns[name] ** int(power or 1) for name, _, power in terms])


def _fastreg(spec: Spec, data: Columns) -> tuple[Any, Any]:
    terms = [term for term in spec["model"]["terms"] if term != "1"]
    fit = fastreg.ols(
        "y ~ " + " + ".join(terms if spec["model"]["intercept"] else ["0", *terms]), data
    )
    return fit.coef, fit.se


def _lstsq(spec: Spec, data: Columns) -> tuple[Any, Any]:
    return np.linalg.lstsq(_design(spec, data), data["y"])[0], None


def _statsmodels(spec: Spec, data: Columns) -> tuple[Any, Any]:
    from statsmodels.api import OLS

    fit = OLS(data["y"], _design(spec, data)).fit(method="qr")
    return fit.params, fit.bse


def _sklearn(spec: Spec, data: Columns) -> tuple[Any, Any]:
    from sklearn.linear_model import LinearRegression

    first = int(intercept := spec["model"]["intercept"])
    fit = LinearRegression(fit_intercept=intercept).fit(_design(spec, data)[:, first:], data["y"])
    return np.append([fit.intercept_] * first, fit.coef_), None


def _normal_equations(spec: Spec, data: Columns) -> tuple[Any, Any]:
    x, y = _design(spec, data), data["y"]
    coef = np.linalg.solve(gram := x.T @ x, x.T @ y)
    variance = ((y - x @ coef) ** 2).sum() / (len(y) - len(coef))
    return coef, np.sqrt(variance * np.diag(np.linalg.inv(gram)))


_METHODS: dict[str, tuple[str, Callable[[Spec, Columns], tuple[Any, Any]]]] = {
    "fastreg": ("fastreg", _fastreg),
    "NumPy lstsq": ("numpy", _lstsq),
    "statsmodels QR": ("statsmodels", _statsmodels),
    "scikit-learn": ("sklearn", _sklearn),
    "Normal equations": ("numpy", _normal_equations),
}


def _print(title: str, rows: dict[str, dict[str, float]]) -> None:
    methods = list(next(iter(rows.values())))
    digits = np.array([list(row.values()) for row in rows.values()])
    lines = [
        [name, *(f"{d:.1f}" for d in row)]
        for name, row in zip([*rows, "**Mean**"], [*digits, digits.mean(0)], strict=True)
    ]
    lines.append(["**6 digits or more**", *(f"{n} of {len(rows)}" for n in (digits >= 6).sum(0))])
    print(f"### {title}\n\n{markdown(['Set', *methods], lines)}", flush=True)


def _linear(folder: Path, rows: int) -> None:
    methods = {name: fit for name, (package, fit) in _METHODS.items() if find_spec(package)}
    for name in _METHODS.keys() - methods.keys():
        print(f"{name} is not installed, and is skipped.\n")
    coef, errors, repeated = {}, {}, {}
    for name, spec, data in _sets(folder):
        fits = {method: fit(spec, data) for method, fit in methods.items()}
        coef[name] = {m: _digits(b, spec["estimates"]) for m, (b, _) in fits.items()}
        errors[name] = {
            m: _digits(se, spec["standard_deviations"])
            for m, (_, se) in fits.items()
            if se is not None
        }
        tiled = {
            column: np.tile(values, -(-rows // len(values))) for column, values in data.items()
        }
        repeated[name] = {
            m: _digits(fit(spec, tiled)[0], spec["estimates"]) for m, fit in methods.items()
        }
    _print("Linear sets: the worst coefficient", coef)
    _print("Linear sets: the worst standard error", errors)
    _print(f"Linear sets repeated to {rows:,} rows: the worst coefficient", repeated)


def _scipy(spec: Spec, data: Columns, start: Any, **options: Any) -> Any:
    """SciPy needs a function of the model's text, which fastreg has accepted as arithmetic."""
    from scipy.optimize import least_squares

    known = {name: getattr(np, name) for name in ("exp", "log", "sin", "cos", "arctan", "pi")}
    residual = compile(f"({spec['model']}) - ({spec['response']})", spec["file"], "eval")

    def residuals(values: Any) -> Any:
        parameters = dict(zip(spec["parameters"], values, strict=True))
        return eval(residual, {"__builtins__": {}}, known | data | parameters)

    return least_squares(residuals, start, **options).x


def _nonlinear(folder: Path) -> None:
    rows = {}
    for name, spec, data in _sets(folder):
        for which in (1, 2):
            start = np.array(spec[f"start{which}"], float)
            named = dict(zip(spec["parameters"], start, strict=True))
            found = {
                "fastreg": fastreg.nls(
                    f"{spec['response']} ~ {spec['model']}", data, start=named
                ).coef,
                "SciPy, default": _scipy(spec, data, start, method="lm"),
                "SciPy, tuned": _scipy(spec, data, start, **_TUNED),
            }
            rows[f"{name}, start {which}"] = {
                m: _digits(b, spec["estimates"]) for m, b in found.items()
            }
    _print("Nonlinear sets: the worst parameter", rows)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument(
        "folder",
        type=Path,
        help="holds linear/ and nonlinear/, each with CSV files and certified.json",
    )
    parser.add_argument("--rows", type=int, default=2_000_000, help="rows to repeat each set to")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # The digits say what the warnings would.
    _linear(options.folder / "linear", options.rows)
    _nonlinear(options.folder / "nonlinear")


if __name__ == "__main__":
    main()
