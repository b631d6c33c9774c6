"""A model that is linear in the columns of a design."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from ..columns import Array, Numbers
from ..design.contrasts import Contrasts
from ..design.frame import ModelFrame
from ..design.index import Codes
from ..design.plan import for_targets
from ..design.terms import Runs
from .base import Model, Parameters, Stats
from .jacobian import Entries, Jacobian


@dataclass(frozen=True, eq=False)
class LinearModel(Model):
    contrasts: Contrasts = field()

    def __post_init__(self) -> None:
        formula, fields = self.contrasts.design.formula, self.contrasts.design.fields
        vars(self).update(
            text=formula.text,
            targets=formula.targets,
            intercept=formula.shows_intercept,
            fields=fields,
        )

    @property
    def names(self) -> list[str]:
        return self.contrasts.names

    @cached_property
    def inputs(self) -> list[str]:
        return self.contrasts.design.predictors

    @property
    def is_centred(self) -> bool:
        return self.contrasts.design.formula.intercept

    @property
    def dense_terms(self) -> Array:
        return self._dense[2]

    def df_resid(self, stats: Stats, rank: Array) -> Array:
        return stats["n"] - rank - stats.get("df_effects", 0)

    def for_target(self, target: int) -> "LinearModel":
        if len(self.targets) == 1:
            return self
        design = for_targets(self.contrasts.design, [self.targets[target]])
        return LinearModel(Contrasts(design, self.contrasts.levels))

    def linear(self, frame: ModelFrame, codes: Codes, parameters: Parameters) -> Array:
        jacobian = self.jacobian(frame, codes, parameters)
        factors = [Numbers(values) for _, values in jacobian.entries if values is not None]
        eta = jacobian.times(parameters.coef)
        frame.screen(jacobian.columns + factors, eta[0])
        return eta

    def jacobian(self, frame: ModelFrame, codes: Codes, parameters: Parameters) -> Jacobian:
        backend, design = frame.backend, self.contrasts.design
        columns = self.columns(frame, codes)
        jacobian = Jacobian(backend, frame.count, codes.keys, columns, parameters.origin)
        if design.factors or design.matrices:
            jacobian.positions = backend.to_device(self.dense_terms)
            jacobian.entries = self.entries(frame, codes)
        return jacobian

    def columns(self, frame: ModelFrame, codes: Codes) -> list[Numbers]:
        """Those of `dense_terms`, after the constant."""
        (runs, booleans, _), matrices = self._dense, self.contrasts.design.matrices
        columns = frame.read(runs) + [Numbers(codes.levels[factor]) for factor in booleans]
        return columns + frame.matrices(matrices) if matrices else columns

    def entries(self, frame: ModelFrame, codes: Codes) -> Entries:
        contrasts, backend, entries = self.contrasts, frame.backend, []
        for piece, span in contrasts.sparse:
            terms = contrasts.columns_of(piece, span, dict(enumerate(codes.levels)), backend.xp)
            values = None
            if piece.feature:
                factor = frame.numbers([contrasts.design.features[piece.feature]])
                values = backend.widen(factor, frame.count, backend.xp.zeros(2))[1]
            entries.append((terms, values))
        return entries

    @cached_property
    def _dense(self) -> tuple[Runs, list[int], Array]:
        """The numeric terms, the factors whose codes are columns, and where all those stand,
        followed by the columns of whole matrices."""
        design, (positions, features) = self.contrasts.design, self.contrasts.dense
        factors = {feature: factor for factor, feature in design.indicators.items()}
        order = np.argsort(np.isin(features, list(factors)), kind="stable")
        listed = features[order].tolist()[1:]
        runs = Runs([design.features[feature] for feature in listed if feature not in factors])
        pieces = zip(design.pieces, self.contrasts.spans, strict=True)
        wide = [np.arange(span.start, span.stop) for piece, span in pieces if piece.width]
        return (
            runs,
            [factors[feature] for feature in listed if feature in factors],
            np.concatenate([positions[order], *wide]),
        )


def linear_model(contrasts: Contrasts) -> LinearModel:
    return LinearModel(contrasts) if contrasts.levels else _without_levels(contrasts)


_without_levels = lru_cache(maxsize=32)(LinearModel)
