"""Joint tests, and the importance of terms."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..columns import Array, to_arrow
from ..errors import FormulaError, OptionError, nearest
from ..formula.nodes import Node
from ..formula.parser import parse
from ..models.estimates import Estimates
from ..text import count_text, number_text, p_text
from .tables import table_of


@dataclass(frozen=True)
class Test:
    """A Wald test. For a GLM `df_resid` is infinite, and `p` is that of chi-squared."""

    __test__ = False

    f: float
    p: float
    df: int
    df_resid: float

    @property
    def chi2(self) -> float:
        return self.f * self.df

    def __str__(self) -> str:
        if np.isinf(self.df_resid):
            return f"chi²({self.df}) {number_text(self.chi2)}, p {p_text(self.p)}"
        return (
            f"F({self.df}, {count_text(self.df_resid)}) {number_text(self.f)}, p {p_text(self.p)}"
        )


def require_errors(fit: Estimates) -> Array:
    if fit.root is None:
        raise OptionError("A penalised fit has no valid standard errors, so it has no tests.")
    return fit.reported_root()[0]


def _wald_sum(mapped: Array, gaps: Array, meat: Array | None) -> tuple[float, int]:
    """gaps' (mapped' meat mapped)^-1 gaps, and its rank, without squaring the condition number."""
    lengths = np.linalg.norm(mapped, axis=0)
    left, singular, right = np.linalg.svd(mapped / lengths, full_matrices=False)
    kept = singular > 1e-13 * singular[0]
    white = (right @ (gaps / lengths))[kept] / singular[kept]
    if np.linalg.norm((right @ (gaps / lengths))[~kept]) > 1e-8 * np.linalg.norm(gaps / lengths):
        raise FormulaError("The hypotheses contradict each other.")
    if meat is None:
        return float(white @ white), len(white)
    middle = left[:, kept].T @ meat @ left[:, kept]
    if not np.isfinite(middle).all() or np.linalg.eigvalsh(middle)[0] <= 1e-13 * np.trace(middle):
        return np.nan, len(white)  # Too few clusters for so many restrictions.
    return float(white @ np.linalg.solve(middle, white)), len(white)


def _test(fit: Estimates, mapped: Array, gaps: Array) -> Test:
    from scipy.special import chdtrc, fdtrc

    df_resid = fit.statistic("df_tests").item()
    if not len(gaps):
        return Test(np.nan, np.nan, 0, df_resid)
    total, df = _wald_sum(mapped, gaps, None if fit.meat is None else fit.meat[0, 0])
    with np.errstate(all="ignore"):
        f = float(
            total / np.float64(df * (fit.statistic("dispersion").item() if fit.meat is None else 1))
        )
    p = chdtrc(df, f * df) if np.isinf(df_resid) else fdtrc(df, df_resid, f)
    return Test(f, float(p), df, df_resid)


def wald(fit: Estimates, hypotheses: Sequence[str]) -> Test:
    root, first = require_errors(fit), fit.shown.start
    if not hypotheses:
        raise OptionError("Give at least one hypothesis, as in wald('a = b', 'c = 0').")
    rows = np.array([_restriction(text, fit.form.names) for text in hypotheses])
    matrix, constants = np.pad(rows[:, :-1], ((0, 0), (first, 0))), rows[:, -1]
    for term in np.flatnonzero(matrix.any(axis=0) & ~fit.kept[0]):
        raise FormulaError(f"{fit.form.names[term - first]!r} is aliased, so it cannot be tested.")
    return _test(fit, root @ matrix.T, matrix @ fit.coef[0, 0] + constants)


def _restriction(text: str, names: list[str]) -> Array:
    """The multiples of each coefficient, and then a constant, that add up to zero."""
    if not isinstance(text, str):
        raise OptionError("Each hypothesis is text, such as 'a = b'.")
    # Names such as region[north] or I(x > 0)[True] are found first, so they need no backticks.
    spelled = "|".join(re.escape(name) for name in sorted(names, key=len, reverse=True))
    pattern = rf"`({spelled})`|(?<![\w.`])(?![\d.]+(?![\w.]))({spelled})(?![\w.\[`])|==?"
    numbered = re.sub(
        pattern, lambda m: "==" if m[0][0] == "=" else f"`#{names.index(m[1] or m[2])}`", text
    )
    try:
        tree = parse(numbered)
    except FormulaError:
        raise FormulaError(
            f"Cannot read the hypothesis {text!r}. {nearest(text.split('=')[0].strip(), names)}"
        ) from None
    row = _linear(Node("-", tree.args) if tree.op == "==" else tree, names)
    if not row[:-1].any() or not np.isfinite(row).all():
        raise FormulaError(f"The hypothesis {text!r} does not restrict any coefficient.")
    return row


def _linear(node: Node, names: list[str]) -> Array:
    row = np.zeros(len(names) + 1)
    if node.op == "number":
        row[-1] = node.value
        return row
    if node.op in ("name", "index", "call"):
        if not (
            node.op == "name" and str(node.value).startswith("#") and str(node.value)[1:].isdigit()
        ):
            raise FormulaError(
                f"The model has no term {node.label!r}. {nearest(node.label, names)}"
            )
        row[int(str(node.value)[1:])] = 1.0
        return row
    parts = [_linear(arg, names) for arg in node.args]
    if node.op in ("+", "-", "negate"):
        return (
            -parts[0]
            if node.op == "negate"
            else parts[0] + (1 if node.op == "+" else -1) * sum(parts[1:])
        )
    if node.op in ("*", "/") and not parts[1][:-1].any():
        with np.errstate(all="ignore"):
            return parts[0] * (parts[1][-1] if node.op == "*" else 1 / parts[1][-1])
    if node.op == "*" and not parts[0][:-1].any():
        return parts[1] * parts[0][-1]
    raise FormulaError("A hypothesis must be linear in the coefficients, as in '2*a - b = 1'.")


def _terms(fit: Estimates) -> dict[str, Array]:
    """The estimated columns of each term."""
    coding = fit.form.coding
    terms = coding.terms if coding else {name: [j] for j, name in enumerate(fit.form.names, 1)}
    return {
        term: np.array([j for j in columns if fit.kept[0, j]], int)
        for term, columns in terms.items()
    }


def anova(fit: Estimates) -> pa.Table:
    root, terms = require_errors(fit), _terms(fit)
    tests = [_test(fit, root[:, columns], fit.coef[0, 0, columns]) for columns in terms.values()]
    columns = {name: np.array([getattr(test, name) for test in tests]) for name in ("df", "f", "p")}
    return table_of({"term": list(terms), **columns})


def inflation(fit: Estimates) -> tuple[Array, Array]:
    """For each term, its variance inflation; and the factor L of the Gram L L' about the mean."""
    from scipy.linalg import solve_triangular

    assert fit.root is not None
    root = fit.root[0, 1:, 1:]
    factor = np.eye(len(root))
    if len(root):  # Older SciPy refuses an empty system.
        factor = solve_triangular(root + np.diag(~fit.kept[0, 1:]), factor, lower=True)
    values = (factor**2).sum(axis=1) * (root**2).sum(axis=0)
    return np.concatenate([[np.nan], values]), np.pad(factor, ((1, 0), (1, 0)))


def importance(fit: Estimates) -> pa.Table:
    root, coef, table = require_errors(fit), fit.coef[0, 0], anova(fit)
    factor, rows = inflation(fit)[1], []
    unexplained = fit.statistic("deviance").item()
    total = np.nan if fit.form.family else unexplained + fit.statistic("explained").item()
    with np.errstate(all="ignore"):
        for columns in _terms(fit).values():
            if not len(columns):
                rows.append((np.nan, np.nan, np.nan))
                continue
            gain = np.float64(_wald_sum(root[:, columns], coef[columns], None)[0])
            # A term of several columns has the spread of its whole contribution, and no sign.
            spread = np.linalg.norm(coef[columns] @ factor[columns]) / np.sqrt(total)
            volume = sum(
                np.log(np.linalg.svd(m, compute_uv=False)).sum()
                for m in (factor[columns], root[:, columns])
            )
            sign = np.sign(coef[columns[0]]) if len(columns) == 1 else 1
            rows.append(
                (sign * spread, gain / (gain + unexplained), np.exp(2 * volume / len(columns)))
            )
    values = np.array(rows).reshape(-1, 3).T
    for position, (name, column) in enumerate(
        zip(("std_coef", "partial_r2", "vif"), values, strict=True), 1
    ):
        table = table.add_column(position, name, to_arrow(column))
    return table.take(to_arrow(np.argsort(-values[1], kind="stable")))
