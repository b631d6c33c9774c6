"""Logistic and Poisson regression."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..columns import Array
from ..design.coding import Coding, labels_of, sorted_levels, take
from ..design.plan import Design, Factor, plan
from ..design.rows import Selection
from ..engine.job import Job, Resources, run
from ..engine.penalised import Products
from ..engine.sums import LEAST_LOSS, LEFT_OUT
from ..errors import ConvergenceWarning, FormulaError, OptionError, check_choice, listing, warn
from ..formula.checking import check_numeric, kind_of, with_constants
from ..formula.nodes import Node, call, name
from ..formula.parser import parse
from ..models.estimates import Estimates
from ..models.families import FAMILIES, Binomial, Family
from ..models.forms import Linear
from ..schema import require
from .finish import result, second_pass, stamp
from .irls import Irls, Yardstick
from .linear import plan_for, prepare, starts_exact
from .options import Names, bind, covariance, hints, select
from .penalised import checked_alpha
from .shrinkage import ridge_weights
from .survey import Findings, check_two_labels, evaluated, for_sample, survey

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
            order is the event; or "poisson", for counts.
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
            job, formula, FAMILIES[family](), added, chosen, strength, standardize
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
) -> tuple[Estimates, int, bool]:
    offset_fields = {
        column: require(job.schema, column) for column in (offset.names() if offset else ())
    }
    design = plan_for(
        formula, job, [*selection.reserved, *offset_fields], family.name == "binomial"
    )
    if len(design.formula.targets) > 1:
        raise FormulaError("A GLM has one target.")
    if offset is not None:
        check_numeric(offset, job.schema)
    selection = prepare(job, selection, [*design.fields, *offset_fields], USUAL_PASSES)
    found, family = _survey(job, design, family, offset, selection)
    pooled, form = (
        found.pooled,
        Linear(Coding(design, found.pooled.coding.levels), family, offset, offset_fields),
    )
    with job.backend.active():
        origin, yardstick = _yardstick(found, form, alpha, standardize)
        zeros = np.zeros((len(origin), 1, form.coding.size))
        fit = Estimates(
            form,
            "glm",
            selection,
            pooled.keys,
            zeros,
            zeros[..., 0],
            origin,
            None,
            pooled.counts(selection),
            pooled.seen(),
        )
        least, left_out = pooled.tally(LEAST_LOSS), pooled.tally(LEFT_OUT)
    irls = Irls(job, fit, yardstick, starts_exact(job))
    irls.run(_warm_start(job, fit, found, irls))
    fit.level, fit.coef = irls.theta[:, :1].copy(), irls.theta[:, None].copy()
    fit.coef[:, 0, 0] = (irls.theta * fit.contrast).sum(axis=1)
    loss = np.where(np.isfinite(irls.loss), irls.loss, np.nan)[:, None]
    fit.stats.update(
        deviance=np.maximum(2 * (loss - least), 0),
        converged=irls.converged[:, None] * 1.0,
        separated=irls.separated[:, None] * 1.0,
    )
    if alpha:
        fit.stats["alpha"] = np.full(loss.shape, alpha)
    else:
        fit.root, fit.stats["loglik"] = irls.root, left_out - loss
    fit.details.update(iterations=irls.passes, notes=_notes(fit, irls))
    return fit, pooled.states[0].rows_read, irls.exact


def _survey(
    job: Job, design: Design, family: Family, offset: Node | None, selection: Selection
) -> tuple[Findings, Family]:
    (target,) = design.formula.targets
    field = design.fields[target.names()[0]] if kind_of(target, job.schema) == "category" else None
    # A number that is missing just where the label is.
    present = Node("%", (Node("number", value=1), Node("not", (call("is_null", target),))))
    targets = (present if field else target, *([offset] if offset else []))
    checked = plan(replace(design.formula, targets=targets), job.schema)
    found = survey(
        job, checked, selection, target, family, field and field.type, 0 if selection.by else None
    )
    if field is None or found.labels is None:
        return found, family
    check_two_labels(target, found.labels, enough=2)
    labels = found.labels.values()
    return found, Binomial(take(labels, sorted_levels(Factor(target, field, None), labels)))


def _yardstick(
    found: Findings, form: Linear, alpha: float, standardize: bool
) -> tuple[Array, Yardstick]:
    pooled, terms = found.pooled, form.coding.size
    equations = pooled.equations(pooled.codes)
    if not form.intercept:
        equations = equations.about(pooled.backend.xp.zeros(equations.origin.shape), pooled.backend)
    penalty = alpha * ridge_weights(equations, standardize, pooled.backend) if alpha else None
    origin = np.pad(pooled.backend.to_host(equations.origin)[:, :terms], ((0, 0), (0, 1)))
    return origin, Yardstick(Products.of(equations, pooled.backend).xx, penalty)


def _warm_start(job: Job, fit: Estimates, found: Findings, whole: Irls) -> Array | None:
    """The fit to the sample, if that settles every term."""
    if found.sample is None or found.is_whole:
        return None
    share, yardstick = (
        found.sample.num_rows / max(found.pooled.states[0].rows_read, 1),
        whole.yardstick,
    )
    penalty = None if yardstick.penalty is None else yardstick.penalty * share
    count = evaluated(found.sample, [], selection := for_sample(fit.selection))[1].total_count()
    small = replace(fit, selection=selection, stats={"n": np.full((1, 1), count)})
    irls = Irls(job.on(found.sample), small, Yardstick(yardstick.xx * share, penalty), whole.exact)
    irls.run(None)
    whole.exact = irls.exact
    return irls.theta if irls.converged.all() else None


def _notes(fit: Estimates, irls: Irls) -> list[str]:
    family, notes = fit.form.family, []
    if isinstance(family, Binomial) and family.levels is not None:
        notes.append(f"The event is {fit.form.targets[0].label} = {labels_of(family.levels)[1]!r}.")
    problems = []
    if irls.separated.any():
        key = int(irls.separated.argmax())
        moves = abs(irls.step[key]) * np.sqrt(np.diag(irls.yardstick.xx[key]))
        blamed = np.flatnonzero(moves[1:] > 1e-3 * moves.max()) + 1 - fit.shown.start
        where = f" in {int(irls.separated.sum()):,} of the groups" * bool(fit.selection.by)
        problems.append(
            f"Separation{where}: {listing(fit.form.names[j] for j in blamed)} can predict some "
            "outcomes perfectly, so there is no finite estimate. Drop or merge those terms, or add "
            "a ridge penalty with alpha=."
            if len(blamed)
            else f"Separation{where}: the target has only one value, so the intercept is infinite."
        )
    if irls.active.any():
        where = f" for {int(irls.active.sum()):,} of the groups" * bool(fit.selection.by)
        problems.append(f"The fit did not converge in {irls.passes} passes{where}.")
    for problem in problems:
        warn(problem, ConvergenceWarning)
    return notes + problems
