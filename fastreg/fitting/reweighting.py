"""A GLM's working weights and response, for a block of rows."""

from dataclasses import dataclass

from fastreg_kernels.layout import SKIPPED

from ..backends import WeightedColumns
from ..columns import Array, Numbers
from ..design.frame import ModelFrame
from ..design.index import Codes
from ..fitted.predictor import Predictor
from ..models.forms import Linear

_LEAST_VARIANCE = 1e-100


@dataclass(frozen=True)
class Reweight:
    """Arrays go by key."""

    centres: Array | None = None
    """With no coefficients yet, each row starts from a mean between its target and this."""
    saturated: Array | None = None
    """Leave out the rows whose target is at an end of its range, and is fitted within this."""
    is_plain: bool = False
    """Whether the rows keep their own weights."""

    def __call__(
        self, predictor: Predictor, rows: ModelFrame, codes: Codes
    ) -> tuple[WeightedColumns, Array]:
        form, xp = predictor.form, rows.xp
        assert isinstance(form, Linear) and form.family is not None

        def by_row(label: str, values: Array) -> Array:
            return predictor.by_row(
                predictor.on(rows.backend, label, lambda: values[:, None]), codes
            )[0]

        point = eta = predictor.linear(rows, codes)[0]
        y = form.family.observed(rows, form.targets[0])
        if self.centres is not None:
            point = form.family.first_guess(y, by_row("centres", self.centres), xp)
        response, weights, loss = form.family.working(y, point, xp)
        if self.saturated is not None:
            is_fitted = abs(response) <= by_row("saturated", self.saturated)
            rows.flag(is_fitted & form.family.is_extreme(y), SKIPPED)
        if not float(weights.min()) > _LEAST_VARIANCE:
            # It keeps the response finite, and gives no weight to a far row that is fitted.
            xp.maximum(weights, _LEAST_VARIANCE * abs(response) + 1e-305, out=weights)
        if self.is_plain:
            weights[:] = 1.0
        response /= weights
        if self.centres is not None:
            response += point - eta
            loss = xp.minimum(form.family.working(y, eta, xp).loss, 1e200)
        if rows.weights is not None:
            weights *= rows.weights
            loss *= rows.weights
        columns = [*rows.numbers(form.contrasts.design.features[1:]), Numbers(response)]
        return WeightedColumns(columns, rows.status, weights), loss
