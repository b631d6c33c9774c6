"""Two-stage least squares, from the Gram of the controls, the instruments and the endogenous terms.

Both stages, and every diagnostic, are changes of basis of that one Gram, made in double-double.
"""

from dataclasses import replace

import numpy as np

from .. import backends
from ..backends.packing import packing
from ..columns import Array
from ..design.contrasts import Contrasts
from ..design.plan import Factor, plan
from ..errors import FormulaError, listing
from ..fitted.estimates import Estimates, Proxy
from ..formula.nodes import Node, name
from ..formula.terms import Formula, Term
from ..models.base import positive
from ..models.linear import LinearModel
from ..solvers.least_squares import Solution, solve
from ..statistics.equations import GramBatch

# Instruments that explain less than this share of a term's length explain only its rounding.
_IRRELEVANT = 1e-12


def two_stage(batch: GramBatch, whole: Estimates) -> list[Estimates]:
    """For each target. `whole` has the counts, and the model of all the host batch's columns."""
    return [_Stages(batch, single, number).fit() for number, single in enumerate(_singles(whole))]


def _singles(whole: Estimates) -> list[Estimates]:
    targets = range(len(whole.model.targets))
    return [replace(whole, model=whole.model.for_target(target)) for target in targets]


class _Stages:
    def __init__(self, batch: GramBatch, whole: Estimates, target: int) -> None:
        assert whole.model.contrasts is not None
        self.batch, self.whole, self.contrasts = batch, whole, whole.model.contrasts
        self.formula, self.host = self.contrasts.design.formula, backends.host()
        terms, count = batch.packing.terms, self.formula.endogenous
        self.endogenous, self.target = np.arange(terms - count, terms), terms + target
        self.basis = np.arange(terms - count)
        """The columns of the first stage: the controls, and then the instruments."""
        controls = self.formula.terms[: -count - self.formula.instruments]
        self.structural = self._model(terms=controls + self.formula.terms[-count:], instruments=0)
        self.controls = self.structural.contrasts.size - count
        self._check_order()

    def fit(self) -> Estimates:
        first = solve(self._of(self._unit(self.basis), self._unit(self.endogenous)), self.host)
        fitted = self._fitted(first)
        projected = np.concatenate([self._unit(np.arange(self.controls)), fitted], axis=1)
        columns = np.concatenate([np.arange(self.controls), self.endogenous, [self.target]])
        second = solve(self._of(projected, self._unit(columns[-1:]), columns), self.host)
        residual = self._residuals(second, columns[:-1], columns[-1:])
        products = self._of(self._unit(self.basis), residual).products()
        is_unidentified = self._is_unidentified(second, columns)[:, None]
        rss = np.where(is_unidentified, np.nan, np.maximum(products[:, -1:, -1], 0.0))
        stats = {
            "rss": rss,
            "explained": second.rss + second.explained - rss,
            "tested": second.explained,
            "loglik": np.full(rss.shape, np.nan),
        }
        fit = self._estimates(self.structural, "iv", second, slice(None), stats)
        if is_unidentified.any():
            fit.details["notes"] = ["The instruments do not identify every endogenous term."]
        fit.first_stages = [self._first_stage(first, j) for j in range(len(self.endogenous))]
        fit.stats["cragg_donald"] = self._cragg_donald(first, second, fit.first_stages[0])
        self._prepare_tests(fit, first, projected, products[:, -1, :-1], columns[:-1])
        return fit

    def _is_unidentified(self, second: Solution, columns: Array) -> Array:
        """By key, whether a term was dropped that the residuals depend on."""
        if second.null is None:
            return np.zeros(len(self.batch.gram), bool)
        actual = self._of(self._unit(columns[:-1]), self._unit(columns[-1:]), columns)
        return solve(actual.of_terms(), self.host).kept.sum(axis=1) > second.kept.sum(axis=1)

    def _model(self, **changes: object) -> LinearModel:
        whole, formula = self.contrasts, replace(self.formula, **changes)  # type: ignore[arg-type]
        design = plan(formula, whole.design.fields, any_coding=not whole.design.indicators)
        levels = tuple(whole.levels[f] for f in self._factors(design.factors))
        return LinearModel(Contrasts(design, levels))

    def _factors(self, factors: tuple[Factor, ...]) -> list[int]:
        held = [factor.values for factor in self.contrasts.design.factors]
        return [held.index(factor.values) for factor in factors]

    def _check_order(self) -> None:
        count, names = len(self.endogenous), self.structural.names
        if names[:-count] != self.whole.model.names[: len(names) - count]:
            raise FormulaError(
                "A category among the instruments changes how the controls are coded. "
                "Put every margin of an interaction among the controls."
            )
        if (instruments := len(self.basis) - self.controls) < count:
            raise FormulaError(
                f"{listing(names[-count:])} need at least {count} instruments, and there "
                f"{'is' if instruments == 1 else 'are'} {instruments}."
            )

    def _unit(self, columns: Array) -> Array:
        """By key, the combinations that are just these columns."""
        rows = np.eye(self.batch.packing.width)[columns]
        return np.broadcast_to(rows, (len(self.batch.gram), *rows.shape))

    def _of(self, terms: Array, targets: Array, like: Array | None = None) -> GramBatch:
        """Each combination takes its origin and its noise from a column: by default its last."""
        mixtures = np.concatenate([terms, targets], axis=1)
        if like is None:
            like = mixtures.shape[2] - 1 - (mixtures[0, :, ::-1] != 0).argmax(axis=1)
        return self.batch.combined(
            mixtures, packing(terms.shape[1], targets.shape[1]), like, self.host
        )

    def _fitted(self, first: Solution) -> Array:
        """The endogenous terms' projections."""
        coef = np.concatenate([first.level[..., None], first.coef[..., 1:]], axis=2)
        tail = _projections(first.inverse_cholesky, coef)[..., self.controls :]
        is_idle = (tail**2).sum(axis=2) <= _IRRELEVANT**2 * (first.rss + first.explained)
        coef[..., self.controls :] *= ~is_idle[..., None]
        return np.pad(coef, ((0, 0), (0, 0), (0, self.batch.packing.width - len(self.basis))))

    def _residuals(self, solution: Solution, terms: Array, targets: Array) -> Array:
        mixtures = self._unit(targets).copy()
        mixtures[..., terms[1:]] -= solution.coef[..., 1:]
        mixtures[..., 0] -= solution.level
        return mixtures

    def _estimates(
        self,
        model: LinearModel,
        method: str,
        solution: Solution,
        target: slice,
        stats: dict[str, Array],
    ) -> Estimates:
        arrays, terms = solution.fields("lengths", "inverse_cholesky"), solution.shape[1]
        origins = (solution.origin[:, :terms], solution.origin[:, terms:][:, target])
        arrays.update(
            coef=solution.coef[:, target],
            level=solution.level[:, target],
            origin=np.hstack(origins),
        )
        whole, factors = self.whole, self._factors(model.contrasts.design.factors)
        seen = [whole.seen[f] for f in factors] if whole.seen else []
        rows, stats = (whole.selection, whole.keys), {**whole.stats, **stats}
        return Estimates(model, method, *rows, arrays, stats, seen, null=solution.null)

    def _first_stage(self, first: Solution, number: int) -> Estimates:
        formula, count, one = self.formula, len(self.endogenous), slice(number, number + 1)
        term, terms = formula.terms[number - count], formula.terms[:-count]
        text = _text(formula, term, terms)
        model = self._model(text=text, targets=(_product(term),), terms=terms, endogenous=0)
        stats = {"rss": first.rss[:, one], "explained": first.explained[:, one]}
        fit = self._estimates(model, "ols", first, one, stats)
        fit.details["controls"] = self.controls
        return fit

    def _cragg_donald(self, first: Solution, second: Solution, stage: Estimates) -> Array:
        """The least ratio of what the instruments explain to what is left, but for its df.

        It is kept without the residual degrees of freedom, which absorbed effects may yet change.
        """
        left = self._residuals(first, self.basis, self.endogenous)
        shape = (self._unit(np.arange(1)), left)
        scatter = self._of(np.concatenate(shape, axis=1), left[:, :0]).products()[:, 1:, 1:]
        factor = second.inverse_cholesky[:, self.controls :, self.controls :]
        ratios = np.nan_to_num(factor @ scatter @ factor.swapaxes(1, 2))
        largest = np.linalg.eigvalsh(ratios)[:, -1:]
        instruments = stage.kept[:, self.controls :].sum(axis=1, keepdims=True)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = 1 / (np.maximum(largest, 0.0) * instruments)
        return np.where(np.einsum("kii->ki", factor).all(axis=1, keepdims=True), ratio, 0.0)

    def _prepare_tests(
        self, fit: Estimates, first: Solution, projected: Array, moments: Array, columns: Array
    ) -> None:
        """The scores are those of the instruments. `moments` are their products with the residual.

        The proxy's factor turns them into the terms' own orthonormal scores, and then into those
        of the directions that overidentify.
        """
        size = len(self.basis)
        own = fit.inverse_cholesky @ projected[..., :size]
        others, df = _spare_directions(first.inverse_cholesky, own)
        others = others[:, : self.batch.packing.terms - fit.terms]
        gaps = (others @ moments[..., None])[..., 0]
        uncentred_r2 = (gaps**2).sum(axis=1, keepdims=True) / positive(fit.stats["rss"])
        fit.stats.update(overidentified=fit.stats["n"] * uncentred_r2, df_overidentified=df)
        width, keys = self.batch.packing.terms, len(own)
        factor, coef = np.zeros((keys, width, width)), np.zeros((keys, 1, width))
        factor[:, :, :size], coef[..., columns] = np.concatenate([own, others], axis=1), fit.coef
        origin = self.batch.origin[:, [*range(width), self.target]] * self.batch.intercept
        arrays = {"coef": coef, "level": fit.level, "origin": origin, "inverse_cholesky": factor}
        fit.proxy = Proxy(replace(self.whole, arrays=arrays, has_full_rank=True), gaps)


def _spare_directions(whitener: Array, own: Array) -> tuple[Array, Array]:
    """By key: orthonormal mixtures of the instruments at right angles to `own`, and their count."""
    along, kept = _projections(whitener, own), np.einsum("kii->ki", whitener) != 0
    spare = np.eye(kept.shape[1]) * kept[:, None] - along.swapaxes(1, 2) @ along
    values, vectors = np.linalg.eigh(np.nan_to_num(spare))
    is_spare = values[:, ::-1] > 0.5
    others = (vectors[..., ::-1] * is_spare[:, None]).swapaxes(1, 2) @ whitener
    return others, is_spare.sum(axis=1, keepdims=True) * 1.0


def _projections(inverse_cholesky: Array, coef: Array) -> Array:
    """By key, the coordinates of combinations of the terms in the factor's orthonormal basis."""
    dropped = np.eye(coef.shape[2]) * (np.einsum("kii->ki", inverse_cholesky) == 0)[:, None]
    factor = (inverse_cholesky + dropped).swapaxes(1, 2)
    return np.linalg.solve(factor, coef.swapaxes(1, 2)).swapaxes(1, 2)


def _product(term: Term) -> Node:
    return term[0] if len(term) == 1 else Node("*", term)


def _text(formula: Formula, target: Term, terms: tuple[Term, ...]) -> str:
    left, *right = (":".join(map(str, term)) for term in (target, *terms))
    text = f"{left} ~ {' + '.join(right)}" + ("" if formula.intercept else " - 1")
    effects = " + ".join(":".join(str(name(c)) for c in columns) for columns in formula.effects)
    return f"{text} | {effects}" if effects else text
