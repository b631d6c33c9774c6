"""The subcommands that read what saved models say."""

from typing import Annotated, Any

from typer import Argument, Option

from ..output import write_tables
from ..results.comparing import is_page
from ..text import Summary
from .application import command, exit_if_failed, show
from .files import (
    Model,
    check_outputs,
    check_table,
    load_model,
)
from .options import Data, Json, Machines, Reading, assignments
from .showing import Layout, Level, Sections, Terms, margins_section


@command
def summary(model: Model, sections: Sections, json: Json = False) -> None:
    """Print a saved model, with any choice of its terms and tests."""
    fit = load_model(model)
    show(sections.shown(fit, json, False), json)
    exit_if_failed([fit])


@command
def estimate(
    model: Model,
    expressions: Annotated[list[str], Argument(help='Such as "a + b" or "exp(a) - 1".')],
    level: Level = 0.95,
    json: Json = False,
) -> None:
    """Give expressions in a saved model's terms, with their errors by the delta method."""
    fit = load_model(model)
    found = [fit.estimate(text, level) for text in expressions]
    show({"estimates": found} if json else "\n\n".join(map(str, found)), json)
    exit_if_failed([fit])


@command
def margins(
    model: Model, data: Data, terms: Terms, machines: Machines, reading: Reading,
    where: Annotated[str | None, Option(help="A condition that selects the rows.")] = None,
    weighted: Annotated[bool, Option(help="Average with the model's weights.")] = True,
    out: Annotated[str | None, Option(help="Write them to Parquet or CSV.")] = None,
    json: Json = False,
) -> None:  # fmt: skip
    """Average a saved model's marginal effects over some data."""
    fit = load_model(model)
    check_table(out, [model, *data])
    with machines.keywords() as resources:
        options: dict[str, Any] = {**terms.chosen, "level": terms.level, **resources}
        table = fit.margins(reading.of(data), where, weighted=weighted, **options)
    if out:
        write_tables([table], out)
    show(table if json else Summary(*margins_section(table, terms.level), []), json)
    exit_if_failed([fit])


@command
def compare(
    models: Annotated[list[str], Argument(help="Files written by --save.")],
    terms: Terms, layout: Layout,
    name: Annotated[list[str] | None, Option(help="A heading, once for each model.")] = None,
    label: Annotated[list[str] | None, Option(help="TERM=LABEL; may be repeated.")] = None,
    out: Annotated[str | None, Option(help="A .txt, .md, .tex, .html, CSV or Parquet.")] = None,
    json: Json = False,
) -> None:  # fmt: skip
    """Set saved models side by side."""
    fits = list(map(load_model, models))
    check_outputs([out], models)
    if out:
        is_page(out)
    labels = dict(assignments("--label", label))
    comparison = layout.compared(fits, terms, names=name or None, labels=labels)
    if out:
        comparison.write(out)
    show(comparison, json)
    exit_if_failed(fits)
