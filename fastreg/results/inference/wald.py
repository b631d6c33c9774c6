"""Joint tests of linear restrictions on the coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...columns import Array
from ...errors import FormulaError, OptionError, listing
from ...fitted.estimability import has_variance, untestable
from ...fitted.estimates import Estimates
from ...formula.nodes import Node
from ...models.base import Model
from ...text import count_text, number_text, p_text
from ..terms import expression_in_terms, no_term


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


def factor_for_tests(fit: Estimates) -> Array:
    """The inverse Cholesky factor of one model, for its coefficients as they are reported."""
    if not fit.has_errors:
        raise OptionError("A penalised fit has no valid standard errors, so it has no tests.")
    return fit.reported_inverse_cholesky()[0]


class Restrictions(NamedTuple):
    """In the coordinates of the root: orthonormal axes, and the gaps along them."""

    axes: Array
    gaps: Array


def whitened(mapped: Array, gaps: Array) -> Restrictions:
    """From Rc and the gap for each restriction c, without squaring the condition number."""
    if not len(gaps):
        return Restrictions(mapped, gaps)
    lengths = np.linalg.norm(mapped, axis=0)
    left, singular, right = np.linalg.svd(mapped / lengths, full_matrices=False)
    kept, turned = singular > 1e-13 * singular[0], right @ (gaps / lengths)
    if np.linalg.norm(turned[~kept]) > 1e-8 * np.linalg.norm(turned):
        raise FormulaError("The hypotheses contradict each other.")
    return Restrictions(left[:, kept], turned[kept] / singular[kept])


def joint_test(fit: Estimates, restrictions: Restrictions, given: int = 0) -> Test:
    """Of the restrictions after the first `given`, supposing that those hold."""
    from scipy.special import chdtrc, fdtrc

    df, df_resid = len(restrictions.gaps) - given, fit.statistic("df_tests").item()
    if not df:
        return Test(np.nan, np.nan, 0, df_resid)
    with np.errstate(all="ignore"):
        f = float((_standardised(fit, restrictions, given) ** 2).sum() / df)
    p = chdtrc(df, f * df) if np.isinf(df_resid) else fdtrc(df, df_resid, f)
    return Test(f, float(p), df, df_resid)


def _standardised(fit: Estimates, restrictions: Restrictions, given: int) -> Array:
    axes, gaps = restrictions
    if fit.meat is None:
        squares = np.maximum(fit.statistic("rss"), gaps[given:] @ gaps[given:])
        return gaps[given:] / (np.nan if fit.is_rounding(squares) else fit.statistic("sigma"))
    middle = axes.T @ fit.meat[0, 0] @ axes
    least = np.linalg.eigvalsh(np.nan_to_num(middle))[0]
    share = 0.0 if fit.lone is None else np.linalg.norm(fit.lone.mixture(1) @ axes)
    if not has_variance(least, fit.statistic("floor"), share, fit.statistic("blur")):
        return np.array(np.nan)  # As with too few clusters for so many restrictions.
    return np.linalg.solve(np.linalg.cholesky(middle), gaps)[given:]


def overidentification(fit: Estimates) -> Test:
    from scipy.special import chdtrc

    chi2, df = fit.stats["overidentified"].item(), int(fit.stats["df_overidentified"].item())
    if not df or fit.is_rounding(fit.statistic("rss")):
        return Test(np.nan, np.nan, df, np.inf)
    return Test(chi2 / df, float(chdtrc(df, chi2)), df, np.inf)


def wald(fit: Estimates, hypotheses: Sequence[str]) -> Test:
    inverse_cholesky, first = factor_for_tests(fit), fit.shown.start
    if not hypotheses:
        raise OptionError("Give at least one hypothesis, as in wald('a = b', 'c = 0').")
    rows = np.array([_restriction(text, fit.model) for text in hypotheses])
    matrix, constants = np.pad(rows[:, :-1], ((0, 0), (first, 0))), rows[:, -1]
    for text, row in zip(hypotheses, matrix, strict=True):
        marks = untestable(fit, row[None, None], row != 0)
        if blamed := [fit.model.names[j - first] for j in np.flatnonzero(marks)]:
            raise FormulaError(
                f"{text!r} cannot be tested, because {listing(blamed)} has no estimate of its own."
            )
    return joint_test(
        fit, whitened(inverse_cholesky @ matrix.T, matrix @ fit.coef[0, 0] + constants)
    )


def _restriction(text: str, model: Model) -> Array:
    """The multiples of each coefficient, and then a constant, that add up to zero."""
    if not isinstance(text, str):
        raise OptionError("Each hypothesis is text, such as 'a = b'.")
    row = _linear(*expression_in_terms(text, model), model)
    if not row[:-1].any() or not np.isfinite(row).all():
        raise FormulaError(f"The hypothesis {text!r} does not restrict any coefficient.")
    return row


def _linear(node: Node, terms: dict[Node, int], model: Model) -> Array:
    if node.op in ("number", "name"):
        row = np.zeros(len(model.names) + 1)
        row[terms.get(node, -1)] = 1.0 if node in terms else node.value
        return row
    if node.op == "call":
        raise FormulaError(no_term(model, node.label))
    parts = [_linear(arg, terms, model) for arg in node.args]
    if node.op == "negate":
        return -parts[0]
    if node.op in ("+", "-"):
        return parts[0] + (1 if node.op == "+" else -1) * sum(parts[1:])
    if node.op in ("*", "/") and not parts[1][:-1].any():
        with np.errstate(all="ignore"):
            return parts[0] * (parts[1][-1] if node.op == "*" else 1 / parts[1][-1])
    if node.op == "*" and not parts[0][:-1].any():
        return parts[1] * parts[0][-1]
    raise FormulaError(
        "A hypothesis must be linear in the coefficients, as in '2*a - b = 1'. "
        "estimate() takes any expression."
    )
