"""The subcommands that fit models and gather moments."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import fastreg

from ..errors import OptionError
from ..results.comparing import is_page
from ..saving.container import is_saved
from ..sources.cache import needing_room
from .application import command, exit_if_failed, show
from .batches import fit_json
from .files import (
    check_outputs,
    load_moments,
    temporary_folder,
)
from .options import (
    Data,
    Errors,
    Formula,
    Holdout,
    Json,
    Machines,
    Reading,
    Rows,
    assignments,
    number,
)
from .showing import Layout, Sections, Terms

_FAMILIES = (
    "binomial, poisson, gamma, tweedie, negative_binomial, quasibinomial, quasipoisson, "
    "gaussian, inverse_gaussian or multinomial."
)
Also = Annotated[list[str] | None, Option(help="Another formula to fit from the same read.")]
Standardize = Annotated[bool, Option(help="Penalise the terms as if each had a spread of 1.")]


@dataclass
class Outputs:
    json: Json = False
    save: Annotated[str | None, Option(help="Save the model to this file.")] = None
    out: Annotated[
        str | None,
        Option(help="Write the coefficients to Parquet or CSV, or as .txt, .md, .tex or .html."),
    ] = None
    margins: Annotated[bool, Option("--margins", help="Add the average marginal effects.")] = False
    wide: Annotated[bool, Option("--wide", help="In --out, a row for each model.")] = False
    pooled: Annotated[bool, Option("--pooled", help="Fit all the groups of moments as one.")] = (
        False
    )
    plot: Annotated[str | None, Option(help="Draw to this PNG, SVG or PDF file.")] = None
    plot_kind: Annotated[str, Option(help="Which plot to draw.")] = "fit"
    logx: Annotated[bool | None, Option(help="Draw a dose on a logarithmic axis.")] = None
    report: Annotated[str | None, Option(help="Write an HTML report to this file.")] = None

    def check(self, paths: list[str], is_batch: bool) -> None:
        check_outputs([self.save, self.out, self.plot, self.report], paths)
        if self.wide and (not self.out or is_page(self.out)):
            raise OptionError("--wide shapes a Parquet or CSV table, so it needs --out with one.")
        if self.out:
            is_page(self.out)
        if self.logx is not None and not (self.plot or self.report):
            raise OptionError("--logx needs --plot or --report.")
        if self.pooled and is_batch:
            raise OptionError("Give either --by or --pooled.")
        if self.plot or self.report:
            from ..plots import check_request

            if is_batch:
                raise OptionError(
                    "--plot and --report draw one model, so they cannot go with --by."
                )
            check_request(self.plot, self.plot_kind)

    def write(self, fit: Any, data: Any, terms: Terms, resources: dict[str, Any]) -> None:
        if self.save:
            fit.save(self.save)
        if self.out and not is_page(self.out):
            fit.table_to(self.out, terms.level, self.wide)
        if (self.plot or self.report) and not isinstance(fit, fastreg.Fit):
            raise OptionError("--plot and --report draw one model, so they need one target.")
        data = None if isinstance(data, fastreg.Moments) else data
        if self.plot:
            from ..plots import save_figure
            from ..plots.kinds import WITH_TERMS

            # They also choose what is printed, so they are no mistake beside another kind.
            chosen = terms.chosen if self.plot_kind in WITH_TERMS else {}
            figure = fit.plot(self.plot_kind, data, logx=self.logx, **chosen, **resources)
            save_figure(figure, self.plot)
        if self.report:
            fit.report(self.report, data, logx=self.logx, **terms.chosen, **resources)


@dataclass
class Distribution:
    family: Annotated[str | None, Option(help=_FAMILIES)] = None
    link: Annotated[
        str | None, Option(help="logit, probit, cloglog, log, identity or inverse.")
    ] = None
    power: Annotated[float | None, Option(help="For tweedie: the variance's power.")] = None
    theta: Annotated[float | None, Option(help="For negative_binomial; or it is estimated.")] = None
    offset: Annotated[str | None, Option(help="A column or expression with coefficient 1.")] = None

    def keywords(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


@dataclass
class Penalty:
    alpha: Annotated[
        list[float] | None, Option(help="The strength; with none or several, the best.")
    ] = None
    cv: Annotated[str | None, Option(help="The count of folds, or a column of them.")] = None
    standardize: Standardize = True
    positive: Annotated[bool, Option("--positive", help="Allow no negative slope.")] = False
    rule: Annotated[str | None, Option(help="Which alpha to choose: min or 1se.")] = None
    unpenalised: Annotated[
        list[str] | None, Option(help="A term to leave free; may be repeated.")
    ] = None

    def keywords(self) -> dict[str, Any]:
        alpha = self.alpha[0] if self.alpha and len(self.alpha) == 1 else self.alpha or None
        return {
            **{name: value for name, value in asdict(self).items() if value not in (None, [])},
            "alpha": alpha,
            "cv": int(self.cv) if self.cv and self.cv.isdecimal() else self.cv,
        }


@contextmanager
def _rereadable(paths: list[str], is_needed: bool) -> Iterator[list[str]]:
    """Plots and margins read the data again, which a pipe does not allow."""
    if not (is_needed and "-" in paths):
        yield paths
        return
    with temporary_folder() as folder:
        with needing_room(), (copy := Path(folder, "standard-input.csv")).open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        yield [str(copy) if path == "-" else path for path in paths]


@dataclass
class Common:
    """The options of every subcommand that fits."""

    rows: Rows
    holdout: Holdout
    sections: Sections
    layout: Layout
    outputs: Outputs
    machines: Machines
    reading: Reading

    def check(self, formulas: list[str], paths: list[str]) -> None:
        outputs, sections = self.outputs, self.sections
        if stray := [path for path in paths if " ~ " in path and not Path(path).exists()]:
            raise OptionError(f"There is no file {stray[0]!r}. Give further formulas with --also.")
        for_one = ("save", "plot", "report", "wide", "margins", "anova", "importance", "estimate")
        given = asdict(outputs) | asdict(sections)
        if formulas[1:] and (refused := [name for name in for_one if given[name]]):
            raise OptionError(f"--{refused[0]} is for one formula, so it cannot go with --also.")
        outputs.check(paths, bool(self.rows.by))
        sections.check(bool(self.rows.by))
        if self.layout != Layout() and not (formulas[1:] or (outputs.out and is_page(outputs.out))):
            raise OptionError(
                "--stars, --errors, --digits and --stats lay out a comparison, so they need "
                "--also, or --out with a page such as table.tex."
            )


def _fit(
    function: Callable[..., Any],
    formulas: list[str],
    paths: list[str],
    common: Common,
    keywords: dict[str, Any],
) -> None:
    common.check(formulas, paths)
    outputs, saved = common.outputs, [path for path in paths if is_saved(path)]
    keywords = {**keywords, **asdict(common.rows), **common.holdout.keywords()}
    keywords["by"] = [] if outputs.pooled else keywords["by"] or None
    if saved and (len(saved) < len(paths) or function in (fastreg.glm, fastreg.nls)):
        raise OptionError(
            f"{saved[0]} is not data. Only linear fits take moments, and then nothing else."
        )
    if saved and outputs.margins:
        raise OptionError("--margins averages over rows, and moments hold none.")
    with (
        common.machines.keywords() as resources,
        _rereadable(paths, bool(outputs.plot or outputs.report or outputs.margins)) as paths,
    ):
        data = load_moments(saved) if saved else common.reading.of(paths)
        if formulas[1:]:
            fits = function(formulas, data, **keywords, **resources)
            show(_side_by_side(fits, common), outputs.json)
        else:
            fits = [function(formulas[0], data, **keywords, **resources)]
            show(_alone(fits[0], data, common, resources), outputs.json)
    exit_if_failed(fits)


def _alone(fit: Any, data: Any, common: Common, resources: dict[str, Any]) -> Any:
    """Writes the outputs, and returns what to print."""
    outputs, sections, margins = common.outputs, common.sections, None
    outputs.write(fit, data, sections, resources)
    if outputs.out and is_page(outputs.out):
        common.layout.compared(fit, sections).write(outputs.out)
    if outputs.margins:
        chosen = sections.among(fit.columns)
        margins = fit.margins(data, common.rows.where, level=sections.level, **chosen, **resources)
    return sections.shown(fit, outputs.json, bool(outputs.out or outputs.save), margins)


def _side_by_side(fits: list[Any], common: Common) -> Any:
    """As `_alone`. Batches would make too wide a table to print."""
    outputs, terms = common.outputs, common.sections
    if outputs.out:
        common.layout.compared(fits, terms).write(outputs.out)
    if outputs.json:
        return {"fits": [fit_json(fit, bool(outputs.out)) for fit in fits]}
    if any(isinstance(fit, fastreg.Fits) for fit in fits):
        return "\n\n".join(str(fit.summary(**terms.chosen)) for fit in fits)
    return common.layout.compared(fits, terms)


@command
def ols(formula: Formula, data: Data, errors: Errors, common: Common, also: Also = None) -> None:
    """Fit a linear model by least squares."""
    _fit(fastreg.ols, [formula, *(also or ())], data, common, asdict(errors))


def _penalised(function: Callable[..., Any], summary: str) -> None:
    def fit(
        formula: Formula, data: Data, penalty: Penalty, distribution: Distribution,
        common: Common, also: Also = None,
    ) -> None:  # fmt: skip
        keywords = {**penalty.keywords(), **distribution.keywords()}
        _fit(function, [formula, *(also or ())], data, common, keywords)

    fit.__name__, fit.__doc__ = function.__name__, summary
    command(fit)


_penalised(fastreg.ridge, "Fit a linear model or a GLM with a penalty on the squared slopes.")
_penalised(fastreg.lasso, "Fit a linear model or a GLM with a penalty on the absolute slopes.")


@command
def elastic_net(
    formula: Formula, data: Data, penalty: Penalty, distribution: Distribution, common: Common,
    also: Also = None,
    l1_ratio: Annotated[float, Option(help="The lasso's share of the penalty.")] = 0.5,
) -> None:  # fmt: skip
    """Fit a linear model or a GLM with both penalties."""
    keywords = {**penalty.keywords(), **distribution.keywords(), "l1_ratio": l1_ratio}
    _fit(fastreg.elastic_net, [formula, *(also or ())], data, common, keywords)


@command
def glm(
    formula: Formula, data: Data, distribution: Distribution, errors: Errors, common: Common,
    also: Also = None,
    alpha: Annotated[float, Option(help="A ridge penalty.")] = 0.0,
    standardize: Standardize = True,
) -> None:  # fmt: skip
    """Fit a generalised linear model: by default, a logistic one."""
    keywords = {**distribution.keywords(), **asdict(errors)}
    keywords.update(alpha=alpha, standardize=standardize)
    _fit(fastreg.glm, [formula, *(also or ())], data, common, keywords)


@command
def nls(
    formula: Formula, data: Data, errors: Errors, common: Common,
    start: Annotated[list[str], Option(help="NAME=VALUE, or just NAME, for each parameter.")],
    bounds: Annotated[list[str] | None, Option(help="NAME=LOW:HIGH; either may be empty.")] = None,
) -> None:  # fmt: skip
    """Fit a curve, such as "y ~ a + b*exp(-r*t)"."""
    starts, keywords = (text.partition("=") for text in start), asdict(errors)
    keywords["start"] = {
        n.strip(): number("--start", value) if sign else None for n, sign, value in starts
    }
    keywords["bounds"] = {
        name: tuple(number("--bounds", end) if end else None for end in ends.split(":"))
        for name, ends in assignments("--bounds", bounds)
    }
    _fit(fastreg.nls, [formula], data, common, keywords)
