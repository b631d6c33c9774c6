"""fastreg through each of its interfaces."""

import json
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import fastreg

from .case import Prepare
from .data import Table
from .measure import in_process


def function(
    source: str,
    name: str = "ols",
    formula: str | None = None,
    answer: Callable[[Any], Any] = attrgetter("coef"),
    target: str = "y",
    **options: Any,
) -> Prepare:
    def prepare(table: Table) -> Any:
        fit, data = getattr(fastreg, name), table[source]
        text = formula or table.formula(source, target)
        return lambda: answer(fit(text, data, **options))

    return prepare


def command(
    source: str,
    name: str = "ols",
    *options: str,
    formula: str | None = None,
    quiet: bool = False,
    target: str = "y",
    env: dict[str, str] | None = None,
) -> Prepare:
    def prepare(table: Table) -> Any:
        text = formula or table.formula(source, target)
        arguments = ["-m", "fastreg", name, text, table[source], *options]
        if quiet:
            return lambda: in_process(arguments, len, env)
        return lambda: in_process([*arguments, "--json"], lambda out: json.loads(out)["coef"], env)

    return prepare
