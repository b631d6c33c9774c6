"""The subcommands that fit models and gather moments."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

import fastreg

from ..errors import OptionError
from ..output import check_destination, table_format
from ..saving.container import is_saved
from ..sources.cache import needing_room
from ..sources.files import find_files
from .batches import fit_json
from .frame import NOT_CONVERGED, command, show, temporary_folder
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

Also = Annotated[list[str] | None, Option(help="Another formula to fit from the same read.")]
Standardize = Annotated[bool, Option(help="Penalise the terms as if each had a spread of 1.")]


@dataclass
class Outputs:
    json: Json = False
    save: Annotated[str | None, Option(help="Save the model to this file.")] = None
    out: Annotated[str | None, Option(help="Write the coefficients to Parquet or CSV.")] = None
    wide: Annotated[bool, Option("--wide", help="In --out, a row for each model.")] = False
    pooled: Annotated[bool, Option("--pooled", help="Fit all the groups of moments as one.")] = (
        False
    )
    plot: Annotated[str | None, Option(help="Draw to this PNG, SVG or PDF file.")] = None
    plot_kind: Annotated[str, Option(help="Which plot to draw.")] = "fit"
    report: Annotated[str | None, Option(help="Write an HTML report to this file.")] = None

    def check(self, paths: list[str], is_batch: bool) -> None:
        """Before the work, not after it."""
        check_outputs([self.save, self.out, self.plot, self.report], paths)
        if self.out:
            table_format(self.out)
        elif self.wide:
            raise OptionError("--wide shapes the table that --out writes, so it needs --out.")
        if self.pooled and is_batch:
            raise OptionError("Give either --by or --pooled.")
        if self.plot or self.report:
            from ..plots import check_request

            if is_batch:
                raise OptionError(
                    "--plot and --report draw one model, so they cannot go with --by."
                )
            check_request(self.plot, self.plot_kind)

    def write(self, fit: Any, data: Any, resources: dict[str, Any]) -> None:
        if self.save:
            fit.save(self.save)
        if self.out:
            fit.table_to(self.out, wide=self.wide)
        if (self.plot or self.report) and not isinstance(fit, fastreg.Fit):
            raise OptionError("--plot and --report draw one model, so they need one target.")
        data = None if isinstance(data, fastreg.Moments) else data
        if self.plot:
            from ..plots import save_figure

            save_figure(fit.plot(self.plot_kind, data, **resources), self.plot)
        if self.report:
            fit.report(self.report, data, **resources)


@dataclass
class Penalty:
    alpha: Annotated[
        list[float] | None, Option(help="The strength; with none or several, the best.")
    ] = None
    cv: Annotated[str | None, Option(help="The count of folds, or a column of them.")] = None
    standardize: Standardize = True
    positive: Annotated[bool, Option("--positive", help="Allow no negative slope.")] = False

    def keywords(self) -> dict[str, Any]:
        alpha = self.alpha[0] if self.alpha and len(self.alpha) == 1 else self.alpha or None
        return {
            **asdict(self),
            "alpha": alpha,
            "cv": int(self.cv) if self.cv and self.cv.isdecimal() else self.cv,
        }


def check_outputs(outputs: list[str | None], paths: list[str]) -> None:
    if wanted := [output for output in outputs if output]:
        inputs = find_files(
            path for path in paths if "://" not in path or path.startswith("file:")
        )[1]
        if len({check_destination(output, inputs) for output in wanted}) < len(wanted):
            raise OptionError("Two outputs have the same name.")


def load_moments(paths: list[str]) -> Any:
    loaded = [fastreg.load(path) for path in paths]
    for path, saved in zip(paths, loaded, strict=True):
        if not isinstance(saved, fastreg.Moments):
            raise OptionError(f"{path} is a fitted model, not data or moments.")
    return sum(loaded)


@contextmanager
def _rereadable(paths: list[str], is_needed: bool) -> Iterator[list[str]]:
    """A plot reads the data again, which a pipe does not allow."""
    if not (is_needed and "-" in paths):
        yield paths
        return
    with temporary_folder() as folder:
        with needing_room(), (copy := Path(folder, "standard-input.csv")).open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        yield [str(copy) if path == "-" else path for path in paths]


def _fit(
    function: Callable[..., Any],
    formulas: list[str],
    paths: list[str],
    keywords: dict[str, Any],
    reading: Reading,
    machines: Machines,
    outputs: Outputs,
) -> None:
    if stray := [path for path in paths if " ~ " in path and not Path(path).exists()]:
        raise OptionError(f"There is no file {stray[0]!r}. Give further formulas with --also.")
    if len(formulas) > 1 and (outputs.save or outputs.out or outputs.plot or outputs.report):
        raise OptionError("With --also, results can only be printed.")
    outputs.check(paths, bool(keywords["by"]))
    keywords["by"] = [] if outputs.pooled else keywords["by"] or None
    saved = [path for path in paths if is_saved(path)]
    if saved and (len(saved) < len(paths) or function in (fastreg.glm, fastreg.nls)):
        raise OptionError(
            f"{saved[0]} is not data. Only linear fits take moments, and then nothing else."
        )
    with (
        machines.keywords() as resources,
        _rereadable(paths, bool(outputs.plot or outputs.report)) as paths,
    ):
        data = load_moments(saved) if saved else reading.of(paths)
        if len(formulas) > 1:
            fits = function(formulas, data, **keywords, **resources)
            found = {"fits": [fit_json(fit, False) for fit in fits]} if outputs.json else None
            show(found or "\n\n".join(map(str, fits)), outputs.json)
        else:
            fits = [function(formulas[0], data, **keywords, **resources)]
            outputs.write(fits[0], data, resources)
            is_written = bool(outputs.out or outputs.save)
            show(fit_json(fits[0], is_written) if outputs.json else fits[0], outputs.json)
    exit_if_failed(fits)


def exit_if_failed(fits: list[Any]) -> None:
    if any(fit._failures().any() for fit in fits):
        raise Exit(NOT_CONVERGED)


@command
def ols(
    formula: Formula, data: Data, rows: Rows, errors: Errors, holdout: Holdout, outputs: Outputs,
    machines: Machines, reading: Reading, also: Also = None,
) -> None:  # fmt: skip
    """Fit a linear model by least squares."""
    keywords = {**asdict(rows), **asdict(errors), **holdout.keywords()}
    _fit(fastreg.ols, [formula, *(also or ())], data, keywords, reading, machines, outputs)


def _penalised(function: Callable[..., Any], summary: str) -> None:
    def fit(
        formula: Formula, data: Data, penalty: Penalty, rows: Rows, holdout: Holdout,
        outputs: Outputs, machines: Machines, reading: Reading, also: Also = None,
    ) -> None:  # fmt: skip
        keywords = {**penalty.keywords(), **asdict(rows), **holdout.keywords()}
        _fit(function, [formula, *(also or ())], data, keywords, reading, machines, outputs)

    fit.__name__, fit.__doc__ = function.__name__, summary
    command(fit)


_penalised(fastreg.ridge, "Fit a linear model with a penalty on the squared slopes.")
_penalised(fastreg.lasso, "Fit a linear model with a penalty on the absolute slopes.")


@command
def elastic_net(
    formula: Formula, data: Data, penalty: Penalty, rows: Rows, holdout: Holdout, outputs: Outputs,
    machines: Machines, reading: Reading, also: Also = None,
    l1_ratio: Annotated[float, Option(help="The lasso's share of the penalty.")] = 0.5,
) -> None:  # fmt: skip
    """Fit a linear model with both penalties."""
    keywords = {**penalty.keywords(), **asdict(rows), **holdout.keywords(), "l1_ratio": l1_ratio}
    _fit(fastreg.elastic_net, [formula, *(also or ())], data, keywords, reading, machines, outputs)


@command
def glm(
    formula: Formula, data: Data, rows: Rows, errors: Errors, holdout: Holdout, outputs: Outputs,
    machines: Machines, reading: Reading,
    family: Annotated[str, Option(help="binomial, poisson or gamma.")] = "binomial",
    link: Annotated[str | None, Option(help="For binomial: logit or probit.")] = None,
    offset: Annotated[str | None, Option(help="A column or expression with coefficient 1.")] = None,
    alpha: Annotated[float, Option(help="A ridge penalty.")] = 0.0,
    standardize: Standardize = True,
) -> None:  # fmt: skip
    """Fit a logistic, probit, Poisson or gamma regression."""
    keywords = {**asdict(rows), **asdict(errors), **holdout.keywords()}
    keywords.update(family=family, link=link, offset=offset)
    keywords.update(alpha=alpha, standardize=standardize)
    _fit(fastreg.glm, [formula], data, keywords, reading, machines, outputs)


@command
def nls(
    formula: Formula, data: Data, rows: Rows, errors: Errors, holdout: Holdout, outputs: Outputs,
    machines: Machines, reading: Reading,
    start: Annotated[list[str], Option(help="NAME=VALUE, or just NAME, for each parameter.")],
    bounds: Annotated[list[str] | None, Option(help="NAME=LOW:HIGH; either may be empty.")] = None,
) -> None:  # fmt: skip
    """Fit a curve, such as "y ~ a + b*exp(-r*t)"."""
    starts = (text.partition("=") for text in start)
    keywords = {**asdict(rows), **asdict(errors), **holdout.keywords()}
    keywords["start"] = {
        n.strip(): number("--start", value) if sign else None for n, sign, value in starts
    }
    keywords["bounds"] = {
        name: tuple(number("--bounds", end) if end else None for end in ends.split(":"))
        for name, ends in assignments("--bounds", bounds)
    }
    _fit(fastreg.nls, [formula], data, keywords, reading, machines, outputs)
