"""The options that choose what is printed of a result, and how each is printed."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import pyarrow as pa
from typer import Option

import fastreg

from ..errors import OptionError
from ..results.hints import check_coverage
from ..results.tables import inference_cells
from ..text import Cells
from .batches import fit_json
from .options import number

Level = Annotated[float, Option(help="The intervals' coverage.")]
Keep = Annotated[list[str] | None, Option(help="A term or variable to show; may be repeated.")]
Drop = Annotated[list[str] | None, Option(help="A term or variable to hide; may be repeated.")]

_MOST_PRINTED = 200


@dataclass
class Terms:
    keep: Keep = None
    drop: Drop = None
    level: Level = 0.95

    def __post_init__(self) -> None:
        self.keep, self.drop = self.keep or None, self.drop or None

    @property
    def chosen(self) -> dict[str, Any]:
        return {"keep": self.keep, "drop": self.drop}

    def among(self, columns: list[str]) -> dict[str, Any]:
        """A term such as a:b has no marginal effect, so only these names choose among those."""
        return {
            option: [name for name in names or () if name in columns] or None
            for option, names in self.chosen.items()
        }


@dataclass
class Sections(Terms):
    anova: Annotated[bool, Option("--anova", help="Add the test of dropping each term.")] = False
    importance: Annotated[bool, Option("--importance", help="Add the terms by rank.")] = False
    estimate: Annotated[
        list[str] | None, Option(help='Add an expression in the terms, such as "a/b".')
    ] = None

    def check(self, is_batch: bool) -> None:
        check_coverage(self.level)
        if is_batch and (self.anova or self.importance):
            raise OptionError("--anova and --importance are for one model, and not for a batch.")

    def shown(self, fit: Any, as_json: bool, is_written: bool, margins: Any = None) -> Any:
        self.check(is_batch := isinstance(fit, fastreg.Fits))
        estimates = [fit.estimate(text, self.level) for text in self.estimate or ()]
        if as_json:
            found = fit_json(fit, is_written)
            tables = {n: getattr(fit, n)() for n in ("anova", "importance") if getattr(self, n)}
            more = {**tables, "estimates": estimates or None, "margins": margins}
            found = found if isinstance(found, dict) else found.to_dict()
            return found | {name: value for name, value in more.items() if value is not None}
        options = {"anova": self.anova, "importance": self.importance, "level": self.level}
        summary = fit.summary(**self.chosen, **({} if is_batch else options))
        sections = [] if margins is None else [margins_section(margins, self.level)]
        summary = replace(summary, sections=[*summary.sections, *sections])
        return "\n\n".join(map(str, [summary, *estimates]))


def margins_section(table: pa.Table, level: float) -> tuple[str, Cells]:
    title = "Average marginal effects"
    if table.num_rows > _MOST_PRINTED:
        title += f" (the first {_MOST_PRINTED} of {table.num_rows:,})"
    return title, inference_cells(table[:_MOST_PRINTED], level)


@dataclass
class Layout:
    stars: Annotated[
        str | None, Option(help="Comparing: p-values such as 0.1,0.05,0.01; or none.")
    ] = None
    errors: Annotated[str, Option(help="Comparing: show se, t, p, ci or none.")] = "se"
    digits: Annotated[int, Option(help="Comparing: the decimals.")] = 3
    stats: Annotated[str | None, Option(help="Comparing: the last rows, such as n,aic.")] = None

    def compared(self, fits: Any, terms: Terms, **others: Any) -> "fastreg.Comparison":
        limits = [] if self.stars in (None, "none") else str(self.stars).split(",")
        return fastreg.compare(
            fits,
            **terms.chosen,
            stars=self.stars is None or [number("--stars", limit) for limit in limits],
            errors=None if self.errors == "none" else self.errors,
            level=terms.level,
            digits=self.digits,
            stats=None if self.stats is None else [name.strip() for name in self.stats.split(",")],
            **others,
        )
