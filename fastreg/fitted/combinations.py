"""Functions of the coefficients, and their standard errors by the delta method."""

from typing import NamedTuple

import numpy as np

from .. import backends
from ..columns import Array, Numbers
from ..formula.derivative import derivative
from ..formula.evaluate import Evaluator
from ..formula.nodes import Node
from .estimability import has_variance, untestable
from .estimates import Estimates


class Combined(NamedTuple):
    """By key and function. NaN for what the data does not determine."""

    value: Array
    se: Array
    t: Array


def of_expression(fit: Estimates, expression: Node, terms: dict[Node, int]) -> Combined:
    """For a fit of one target. `terms` has the number of the term that each name stands for."""
    columns = {str(node.value): Numbers(fit.coef[:, 0, term]) for node, term in terms.items()}
    evaluator = Evaluator(columns, fit.key_count, backends.host())
    gradients = np.zeros((fit.key_count, 1, fit.terms))
    for node, term in terms.items():
        gradients[:, 0, term] = evaluator.array(derivative(expression, node))
    is_used = np.isin(np.arange(fit.terms), list(terms.values()))
    # A term with no estimate is held at a value, where the slope may vanish by chance.
    is_lost = (is_used & np.isnan(_padded(fit, fit.reported[:, 0])) & (gradients[:, 0] == 0)).any(1)
    value = np.where(is_lost, np.nan, evaluator.array(expression))
    return delta_method(fit, value[:, None], gradients, is_used)


def _padded(fit: Estimates, named: Array) -> Array:
    return np.pad(named, ((0, 0), (fit.shown.start, 0)))


def delta_method(fit: Estimates, values: Array, gradients: Array, is_used: Array) -> Combined:
    """`gradients` go by key, function and term. `is_used` marks the terms that each is about."""
    is_smooth = np.isfinite(gradients).all(axis=2)
    gradients = np.where(is_smooth[..., None], gradients, 0.0)
    if fit.model.contrasts is None:  # A parameter that is pinned to a bound still has a value.
        is_used = is_used & (fit.kept | fit.undetermined)[:, None]
    is_lost = untestable(fit, gradients, is_used).any(axis=2) | fit.is_void[:, None]
    values = np.where(is_lost | ~np.isfinite(values), np.nan, values)
    if not fit.has_errors:
        return without_errors(values)
    mapped = gradients @ fit.reported_inverse_cholesky().swapaxes(1, 2)
    with np.errstate(all="ignore"):
        # Variances can be out of range where errors are not.
        largest = abs(mapped).max(axis=2)
        lengths = largest * np.linalg.norm(mapped / largest[..., None], axis=2)
        se = np.where(np.isnan(values), np.nan, lengths * _spread(fit, mapped / lengths[..., None]))
        is_exact = fit.is_rounding(fit.statistic("rss"))
        t = np.where(is_exact & fit.is_rounding((values / lengths) ** 2), np.nan, values / se)
    return Combined(values, se, t)


def without_errors(values: Array) -> Combined:
    return Combined(values, np.full(values.shape, np.nan), np.full(values.shape, np.nan))


def _spread(fit: Estimates, units: Array) -> Array:
    """The standard errors of combinations c, given Rc of length 1."""
    if fit.meat is None:
        return fit.statistic("sigma")
    variance, share = ((units @ fit.meat[:, 0]) * units).sum(axis=2), 0.0
    if fit.lone is not None:
        share = (units @ fit.lone.mixture(fit.key_count)[..., None])[..., 0]
    is_known = has_variance(variance, fit.statistic("floor"), share, fit.statistic("blur"))
    return np.sqrt(np.where(is_known, variance, np.nan))
