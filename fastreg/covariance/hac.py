"""Errors that are robust to serial correlation: Bartlett's weights on nearby times' scores."""

import re

import numpy as np
import pyarrow as pa

from ..backends import Backend
from ..columns import Array, is_text, numbers_of
from ..design.contrasts import sorted_levels
from ..design.encoders import numbered
from ..design.plan import Factor
from ..design.spans import Span
from ..errors import DataError, SchemaError
from ..fitted.predictor import Predictor
from ..formula.nodes import name
from ..models.base import positive
from ..passes.reducers import States
from ..schema import Field
from ..statistics.outer import outer_sums
from ..values import labels_of
from .cluster import ByCluster, Clustering, ClusterSums
from .scores import Meat

# Text sorts as time does where it starts with the year, and its parts have fixed widths.
_PERIOD = re.compile(r"\d{4}\D?[QHWM]?\d[\d:T .-]*")


def check_time(column: str, field: Field, lags: int | Span | None) -> None:
    if isinstance(lags, Span):
        lags.check("lags", column, field)
    elif field.kind in ("boolean", "other"):
        raise SchemaError(f"Column {column!r} holds {field.type}, which cannot be the time.")


class SeriallyRobust(ByCluster):
    """The rows of one time, or of one unit at one time, are summed first."""

    def __init__(self, predictor: Predictor, columns: pa.Schema, time: Field) -> None:
        """`columns` are any unit, and then the time."""
        super().__init__(predictor, [Clustering(predictor, columns)])
        self._time = time

    def finish(self, states: States[ClusterSums], backend: Backend) -> Meat:
        (way,), (state,), fit = self.ways, states, self.predictor.estimates
        cells, owners = state.keys.values(), way.owners(state)
        scores = np.concatenate([backend.to_host(s) for _, s in way.whitened(state, backend)])
        places, lags = self._places(cells.columns[-1].combine_chunks(), owners)
        series = cells.drop_columns(cells.column_names[-1:])
        codes = numbered(series) if series.num_columns else np.zeros(len(scores), np.int64)
        order = np.lexsort((places, codes))
        scores, owners = scores[order], owners[order]
        earlier = _weighted_past(scores, codes[order], places[order], lags[owners] + 1)
        half = outer_sums(scores, scores / 2 + earlier, owners, fit.key_count)
        stats = {"lags": lags[:, None] * 1.0, "df_tests": self._df_tests(owners)}
        return Meat(half + half.swapaxes(1, 2), stats)

    def _df_tests(self, owners: Array) -> Array:
        """Where rows share a time, only the times inform the variance, as clusters would."""
        fit = self.predictor.estimates
        cells, df = np.bincount(owners, minlength=fit.key_count)[:, None], fit.statistic("df_tests")
        return np.where(cells < fit.statistic("n"), np.minimum(df, positive(cells - 1.0)), df)

    def _places(self, times: pa.Array, owners: Array) -> tuple[Array, Array]:
        """Each cell's time in the unit of the lags, and by key the lags."""
        fit = self.predictor.estimates
        if isinstance(lags := fit.selection.lags, Span):
            return lags.measure(times), np.full(fit.key_count, lags.count)
        ranks = self._ranks(times)
        distinct, places = np.unique(owners * (ranks.max() + 1) + ranks, return_inverse=True)
        if lags is not None:
            return places, np.full(fit.key_count, lags)
        counts = np.bincount(distinct // (ranks.max() + 1), minlength=fit.key_count)
        return places, np.floor(4 * (counts / 100) ** (2 / 9))  # Newey and West's rule.

    def _ranks(self, times: pa.Array) -> Array:
        is_label, is_spelt = self._time.kind == "category", is_text(times.type)
        if not (is_label or is_spelt or pa.types.is_decimal(times.type)):
            return np.unique(numbers_of(times).values, return_inverse=True)[1]
        coded, column = times.dictionary_encode(), str(self.predictor.selection.time)
        labels = labels_of(coded.dictionary)
        is_dated = all(map(_PERIOD.fullmatch, labels)) and len(set(map(len, labels))) == 1
        if is_label and is_spelt and not (self._time.order or is_dated):
            raise DataError(
                f"Column {column!r} holds labels such as {labels[0]!r}, whose order in time is not "
                "known. Give dates, numbers or an ordered categorical."
            )
        order = sorted_levels(Factor(name(column), self._time, None), coded.dictionary)
        return np.argsort(order)[numbers_of(coded.indices).values]


def _weighted_past(scores: Array, series: Array, places: Array, reach: Array) -> Array:
    """For cells in order: the earlier scores of the series, each times 1 - distance / reach."""
    total = np.zeros(scores.shape)
    for back in range(1, len(scores)):
        weights = 1 - (places[back:] - places[:-back]) / reach[back:]
        weights *= (weights > 0) & (series[back:] == series[:-back])
        if not weights.any():
            break
        total[back:] += weights[:, None] * scores[:-back]
    return total
