"""Average marginal effects, from one pass over the rows."""

import re
from collections.abc import Sequence
from itertools import accumulate, starmap, zip_longest
from typing import Any

import numpy as np

from ...columns import Array
from ...errors import LimitError, OptionError
from ...formula.nodes import Node
from ...machine import check_fits
from ...models.multinomial import Multinomial
from ...passes.job import Job
from ...passes.reducers import Together
from ...passes.resources import Resources
from ..choosing import Patterns, chosen, respaced
from ..combinations import Combined, delta_method, without_errors
from ..estimability import unbounded_terms
from ..estimates import Estimates
from ..new_data import apply, no_rows_to, select_rows
from ..predictor import for_new_rows
from .averaging import Averaging, Sums
from .scenarios import TermsAtLevel
from .variables import Average, Variable, variables_of

# Each costs about as much as a prediction for every row.
_MOST_SCENARIOS = 2500
# The sums, their averages, the effects' gradients, and those times the covariance's root.
_COPIES = 4


class Margins:
    """For fits of one target each, which have the same terms."""

    def __init__(self, fits: Sequence[Estimates], keep: Patterns, drop: Patterns) -> None:
        self.outcomes = [(fit, n) for fit in fits for n in range(fit.for_rows.model.outputs)]
        """Each fit; or a multinomial one once for each class."""
        variables = variables_of(fits[0].for_rows)
        if not variables:
            raise OptionError("The model has no variable with a marginal effect.")
        labels = [variable.effect_labels for variable in variables]
        starts = list(accumulate(map(len, labels), initial=0))
        every = [label for own in labels for label in own]
        owners = np.repeat(np.arange(len(variables)), np.diff(starts))

        def by_name(text: str) -> Array:
            text = text if text in every else respaced(fits[0].model, text)
            numbers = [number for number, each in enumerate(variables) if _is_named(each, text)]
            if numbers or text not in every:
                return np.flatnonzero(np.isin(owners, numbers))
            return np.array([every.index(text)])

        positions = chosen(lambda: every, len(every), by_name, keep, drop)
        if not len(positions):
            raise OptionError("keep= and drop= leave no marginal effect.")
        self.labels = [every[position] for position in positions.tolist()]
        ordered = np.sort(positions)
        self._order = np.searchsorted(ordered, positions)
        by_owner = np.split(ordered, np.searchsorted(ordered, starts[1:-1]))
        self._wanted = [
            (variable, own - start)
            for variable, own, start in zip(variables, by_owner, starts, strict=False)
            if len(own)
        ]
        scenarios = dict.fromkeys(s for each, own in self._wanted for s in each.scenarios(own))
        # Without errors, only these need a gradient.
        first = [s for s in scenarios if fits[0].has_errors or isinstance(s, TermsAtLevel)]
        self._scenarios, self._with_gradients = list(dict.fromkeys(first) | scenarios), len(first)

    def over(
        self, data: Any, where: Node | None, by_key: bool, weighted: bool, resources: Resources
    ) -> list[Combined]:
        """For each outcome, by key and effect."""
        fits, outcomes = zip(*self.outcomes, strict=True)
        predictors = [for_new_rows(fit, "nan", by_key) for fit in fits]

        def measure(job: Job) -> list[Combined]:
            select_rows(job, predictors, where, fits[0].selection.weights if weighted else None)
            self._check_size(job.memory)
            reducers = [
                Averaging(predictor, self._scenarios, self._with_gradients, outcome)
                for predictor, outcome in zip(predictors, outcomes, strict=True)
            ]
            states = job.reduce(Together(reducers), "Averaging")
            for state in states:
                state.move(job.backend.to_host)
            if not any(state.weight.any() for state in states):
                raise no_rows_to("average over", where)
            return list(map(self._finish, fits, states))

        return apply(predictors, data, resources, measure, conditions=[where], where=where)

    def _check_size(self, memory: int) -> None:
        fit, advice = self.outcomes[0][0], "Choose among the effects with keep= or drop=."
        if len(self._scenarios) > _MOST_SCENARIOS:
            raise LimitError(
                f"These margins take {len(self._scenarios):,} predictions for each row, and the "
                f"limit is {_MOST_SCENARIOS:,}. {advice}"
            )
        count = self._with_gradients + len(self.labels) * fit.has_errors
        size = 8 * _COPIES * count * len(self.outcomes) * fit.key_count * fit.terms
        check_fits(size, memory, f"{len(self.labels):,} marginal effects", advice)

    def _finish(self, fit: Estimates, sums: Sums) -> Combined:
        keys, classes, terms = fit.for_rows.coef.shape
        gradients = sums.gradients.swapaxes(1, 2).reshape(-1, keys, classes * terms)
        with np.errstate(all="ignore"):
            values, gradients = sums.values / sums.weight, gradients / sums.weight[:, None]
            pairs = zip_longest(values, gradients, fillvalue=np.empty((keys, 0)))
            averages = dict(zip(self._scenarios, starmap(Average, pairs), strict=True))
            found = [each.effects(fit.for_rows, averages, own) for each, own in self._wanted]
        value, gradient = (
            np.concatenate(parts, axis=1)[:, self._order] for parts in zip(*found, strict=True)
        )
        value[~np.isfinite(value)] = np.nan
        if not fit.has_errors:
            return without_errors(value)
        is_used = np.concatenate([v.marks(terms, wanted) for v, wanted in self._wanted])
        if isinstance(fit.model, Multinomial):
            gradient = fit.model.flat(gradient.reshape(keys, -1, classes, terms))
            is_used = fit.model.flat(is_used[:, None].repeat(classes, axis=1))
        is_used = is_used[self._order] & (gradient != 0)
        # A level that separates moves the mean to a limit, about which there is no variance.
        value[(is_used & unbounded_terms(fit)[:, None]).any(axis=2)] = np.nan
        combined = delta_method(fit, value, gradient, is_used)
        return combined if has_margin_errors(fit) else without_errors(combined.value)


def has_margin_errors(fit: Estimates) -> bool:
    """A GLM's margins depend on its absorbed effects, whose covariance is not known."""
    return fit.has_errors and (fit.model.is_least_squares or not fit.effects)


def _is_named(variable: Variable, text: str) -> bool:
    """As x names x[0] and cut(x, 3)."""
    is_derived = variable.label.endswith((")", "]"))
    word = rf"(?<![\w.]){re.escape(text)}(?![\w.(=])"
    return text == variable.label or (is_derived and bool(re.search(word, variable.label)))
