"""Logistic and Poisson regression."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..backends import Backend
from ..columns import Array, is_text
from ..covariance.heteroscedastic import WITH_LEVERAGE
from ..design.contrasts import Contrasts, labels_of, sorted_levels, take
from ..design.encoders import Encoder
from ..design.frame import Selection
from ..design.plan import Design, plan
from ..design.references import absent_terms
from ..errors import ConvergenceWarning, FormulaError, OptionError, check_choice, listing, warn
from ..fitted.estimability import unbounded_terms
from ..fitted.estimates import Estimates
from ..formula.checking import check_numeric, kind_of, with_constants
from ..formula.nodes import Node, call, name
from ..formula.parser import parse
from ..formula.terms import Formula, expand
from ..models.families import FAMILIES, Binomial, Family
from ..models.forms import Linear
from ..passes.job import Job, Resources, run
from ..schema import Schema, require
from ..solvers.irls import Irls, UnweightedGram
from ..solvers.least_squares import Imprecise, precisely
from ..solvers.products import Products
from ..statistics.arrange import solve_keys
from ..statistics.cross_products import LEAST_LOSS, LEFT_OUT
from ..statistics.equations import GramBatch
from ..statistics.normal_equations import NormalEquations
from .finish import result, second_pass, stamp
from .first_pass import FirstPass, check_two_labels, evaluated, for_sample, survey
from .linear import planned, prepare, starts_exact
from .options import Names, bind, covariance, hints, select
from .penalised import checked_alpha
from .shrinkage import ridge_weights

# About how many passes a fit takes, for judging whether to keep the data or to use a GPU.
USUAL_PASSES = 8


def glm(
    formula: str,
    data: Any,
    *,
    family: str = "binomial",
    offset: str | None = None,
    alpha: float = 0.0,
    standardize: bool = True,
    weights: str | None = None,
    freq: str | None = None,
    where: str | None = None,
    missing: str = "drop",
    cov: str = "classical",
    cluster: Names = None,
    test: float | str | None = None,
    seed: int = 0,
    by: Names = None,
    backend: str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    progress: bool = False,
    client: Any = None,
) -> Any:
    """Fit a generalised linear model with its canonical link.

    Args:
        family: "binomial", for a target of 0 and 1, booleans or two labels, of which the later in
            order is the event unless `C(y, ref=...)` names the other; or "poisson", for counts.
        offset: A column or an expression, such as "log(exposure)", with its coefficient fixed at 1.
        alpha: A ridge penalty: alpha |b|² is added to the deviance.
        standardize: As for `ridge`.

    The other keywords are those of `ols`.
    """
    check_choice("family", family, FAMILIES)
    selection = select(weights, freq, where, missing, by, cluster, test, seed)
    kind, strength = covariance(cov, selection), checked_alpha(alpha)
    if not isinstance(strength, float):
        raise OptionError("A GLM takes one value of alpha.")
    if strength and kind != "classical":
        raise OptionError("A penalised fit has no valid standard errors, robust or not.")
    shift = None if offset is None else parse_offset(offset)

    def work(job: Job) -> Any:
        chosen = bind(selection, job.schema)
        added = name(offset) if offset is not None and offset in job.schema else shift
        added = added and with_constants(added, job.schema)
        fit, rows, exact = _fit(
            job, formula, FAMILIES[family](), added, chosen, strength, standardize, kind
        )
        second_pass(job, [fit], kind, exact)
        stamp([fit], job.backend_name, job.began, cov=kind, rows_read=rows)
        return result([fit], job.inputs)

    return run(
        data,
        hints([formula], selection, shift),
        Resources(backend, threads, progress, client, memory),
        work,
    )


def parse_offset(text: str) -> Node:
    """An expression, or else the name of a column that would need backticks in one."""
    try:
        return parse(text)
    except FormulaError:
        if not isinstance(text, str):
            raise
        return name(text)


def _fit(
    job: Job,
    formula: str,
    family: Family,
    offset: Node | None,
    selection: Selection,
    alpha: float,
    standardize: bool,
    cov: str,
) -> tuple[Estimates, int, bool]:
    offset_fields = {
        column: require(job.schema, column) for column in (offset.names() if offset else ())
    }
    expanded = expand(formula, job.schema, [*selection.reserved, *offset_fields])
    if len(expanded.targets) > 1:
        raise FormulaError("A GLM has one target.")
    classes = _classes(expanded, job.schema) if isinstance(family, Binomial) else None
    if classes is not None:
        expanded = replace(expanded, targets=(classes.factors[0].values,))
    design = planned(expanded, job, text_targets=classes is not None)
    if offset is not None:
        check_numeric(offset, job.schema)
    prepare(job, selection, [*design.fields, *offset_fields], USUAL_PASSES)

    def first_pass(exact: bool) -> tuple[FirstPass, Estimates, UnweightedGram]:
        found = _survey(job, design, family, classes, offset, selection, exact)
        chosen = family if classes is None else Binomial(_ordered(classes, found.labels))
        form = Linear(
            Contrasts(design, found.normal.contrasts.levels), chosen, offset, offset_fields
        )
        with job.backend.active():
            return found, *_blank_fit(found.normal, form, selection, alpha, standardize)

    found, fit, unweighted = precisely(first_pass, starts_exact(job))
    with job.backend.active():
        least, left_out = found.normal.tally(LEAST_LOSS), found.normal.tally(LEFT_OUT)
    irls = Irls(job, fit, unweighted, starts_exact(job))
    irls.run(_warm_start(job, fit, found, irls))
    if cov in WITH_LEVERAGE:
        irls.refactor()
    coef, separated = irls.theta[:, None].copy(), irls.separated[:, None]
    coef[:, 0, 0] = (irls.theta * fit.contrast).sum(axis=1)
    loss = np.where(np.isfinite(irls.loss), irls.loss, np.nan)[:, None]
    stats = {
        **fit.stats,
        "deviance": np.maximum(2 * (loss - least), 0),
        "converged": irls.converged[:, None] * 1.0,
        "separated": separated * 1.0,
        **({"alpha": np.full(loss.shape, alpha)} if alpha else {"loglik": left_out - loss}),
    }
    null = fit.null
    if null is not None:  # Its noise, like the root, must go with the working weights.
        variance = np.where(irls.variance > 0, irls.variance, 1.0)
        null = replace(null, vectors=null.vectors / np.sqrt(variance[null.keys, None]))
    fit = replace(
        fit,
        coef=coef,
        level=irls.theta[:, :1].copy(),
        inverse_cholesky=None if alpha else irls.inverse_cholesky,
        stats=stats,
        null=null,
        unbounded=irls.unbounded,
    )
    fit.details.update(iterations=irls.passes, notes=_notes(fit, irls))
    return fit, found.normal.states[0].rows_read, irls.exact


def _classes(formula: Formula, schema: Schema) -> Design | None:
    """For a target of labels, a design in which it is the one category."""
    (target,) = formula.targets
    if not (target.calls("C", "factor") or kind_of(target, schema) == "category"):
        return None
    return plan(replace(formula, targets=(), terms=((target,),)), schema)


def _ordered(classes: Design, found: Encoder | None) -> pa.Array:
    """The other level, and then the event."""
    assert found is not None
    (factor,) = classes.factors
    check_two_labels(factor.values, found, enough=2)
    levels = take(found.values(), sorted_levels(factor, found.values()))
    if factor.reference is not None:
        is_reversed = Contrasts(classes, (levels,)).references[0] == 1
    else:  # By the alphabet, whatever the case: "Yes" follows "no".
        first, second = (label.casefold() for label in labels_of(levels))
        is_reversed = is_text(levels.type) and not factor.field.order and first > second
    return take(levels, np.array([1, 0])) if is_reversed else levels


def _survey(
    job: Job,
    design: Design,
    family: Family,
    classes: Design | None,
    offset: Node | None,
    selection: Selection,
    exact: bool,
) -> FirstPass:
    (target,) = design.formula.targets
    # A number that is missing just where the label is.
    present = Node("%", (Node("number", value=1), Node("not", (call("is_null", target),))))
    targets = (present if classes else target, *([offset] if offset else []))
    checked = plan(replace(design.formula, targets=targets), job.schema)
    label_type, sample_rows = classes and classes.factors[0].field.type, 0 if selection.by else None
    return survey(job, checked, selection, target, exact, family, label_type, sample_rows)


def _blank_fit(
    normal: NormalEquations, form: Linear, selection: Selection, alpha: float, standardize: bool
) -> tuple[Estimates, UnweightedGram]:
    """The rank is settled here, since in a weighted pass a lost term may mean separation."""
    backend, terms, seen = normal.backend, form.contrasts.size, normal.seen()
    equations = _well_placed(normal.equations(normal.codes), backend)
    penalty = null = pivots = None
    if alpha:
        excluded = absent_terms(form.contrasts, seen)
        penalty = alpha * ridge_weights(equations, standardize, backend)
    else:
        design = solve_keys(
            lambda keys: equations[backend.to_device(keys)].of_terms(),
            np.arange(len(normal.codes)),
            terms + 1,
            backend,
        )
        if not design.is_precise:
            raise Imprecise
        null, pivots = design.null, np.einsum("kii->ki", design.inverse_cholesky).copy()
        excluded = pivots == 0 if null else None
    equations = equations if form.intercept else equations.about_zero(backend)
    products, origin = Products.of(equations, backend), backend.to_host(equations.origin)
    centres, *offsets = (origin[:, terms:] + products.xy[..., 0] / products.weight).T
    assert form.family is not None
    levels = form.intercept * (form.family.first_guess(centres, centres, np) - sum(offsets))
    origin, zeros = np.pad(origin[:, :terms], ((0, 0), (0, 1))), np.zeros((len(origin), 1, terms))
    fitted = (zeros, zeros[..., 0], origin, None, normal.counts(selection), seen)
    fit = Estimates(form, "glm", selection, normal.keys, *fitted, null=null)
    return fit, UnweightedGram(products.xx, centres, levels, penalty, excluded, pivots)


def _well_placed(equations: GramBatch, backend: Backend) -> GramBatch:
    """A group's origin is its first row. If that is wild, eta would lose its digits in the rest."""
    origin, float64_squares = equations.origin, equations.float64_squares
    means = equations.means(backend)
    moved = equations.about(origin * (abs(means - origin) <= abs(means)), backend)
    return replace(moved, float64_squares=float64_squares)


def _warm_start(job: Job, fit: Estimates, found: FirstPass, whole: Irls) -> Array | None:
    """The fit to the sample, if that settles every term."""
    if found.sample is None or found.is_whole:
        return None
    share, unweighted = (
        found.sample.num_rows / max(found.normal.states[0].rows_read, 1),
        whole.unweighted,
    )
    penalty = None if unweighted.penalty is None else unweighted.penalty * share
    count = evaluated(found.sample, [], selection := for_sample(fit.selection))[1].total_count()
    small = replace(fit, selection=selection, stats={"n": np.full((1, 1), count)})
    unweighted = replace(unweighted, xx=unweighted.xx * share, penalty=penalty, pivots=None)
    irls = Irls(job.on(found.sample), small, unweighted, whole.exact)
    irls.run(examines=False)
    if not irls.converged.all():
        return None
    whole.exact = irls.exact
    return irls.theta


def _notes(fit: Estimates, irls: Irls) -> list[str]:
    family, notes = fit.form.family, []
    if isinstance(family, Binomial) and family.levels is not None:
        notes.append(f"The event is {fit.form.targets[0].label} = {labels_of(family.levels)[1]!r}.")
    problems, separated = [], irls.separated
    if separated.any():
        key = int(separated.argmax())
        blamed = np.flatnonzero(unbounded_terms(fit)[key, 1:]) + 1 - fit.shown.start
        where = f" in {int(separated.sum()):,} of the groups" * bool(fit.selection.by)
        problems.append(
            f"Separation{where}: {listing(fit.form.names[j] for j in blamed)} can predict some "
            "outcomes perfectly, so there is no finite estimate. Drop or merge those terms, or add "
            "a ridge penalty with alpha=."
            if len(blamed) and not irls.is_one_valued[key]
            else f"Separation{where}: the target has only one value, so the intercept is infinite."
        )
    if (stopped := (fit.stats["n"][:, 0] > 0) & ~irls.converged & ~separated).any():
        where = f" for {int(stopped.sum()):,} of the groups" * bool(fit.selection.by)
        problems.append(f"The fit did not converge in {irls.passes} passes{where}.")
    for problem in problems:
        warn(problem, ConvergenceWarning)
    return notes + problems
