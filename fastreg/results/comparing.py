"""Models side by side."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns import Array, text_array
from ..errors import OptionError, check_choice
from ..fitted.choosing import Patterns, chosen, named, names_at
from ..output import replacing, table_format, write_tables
from ..text import p_text, plain
from .fit import Fit
from .fits import Fits
from .hints import check_coverage
from .printing import typesetting
from .printing.facts import facts_of
from .printing.folding import groups_among
from .tables import bounds

_STARS, _MOST_MODELS = (0.05, 0.01, 0.001), 100
_ERRORS = {"se": "Standard errors", "t": "t or z statistics", "p": "p-values", "ci": "intervals"}
PAGES = {
    ".txt": typesetting.as_text,
    ".md": typesetting.as_markdown,
    ".tex": typesetting.as_latex,
    ".html": typesetting.as_page,
}


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """It prints as text, and in a notebook as HTML."""

    _sheet: typesetting.Sheet
    _columns: Sequence["_Column"]
    _level: float

    def __repr__(self) -> str:
        return typesetting.as_text(self._sheet)

    def to_html(self) -> str:
        return typesetting.as_html(self._sheet)

    _repr_html_ = to_html

    def to_markdown(self) -> str:
        return typesetting.as_markdown(self._sheet)

    def to_latex(self) -> str:
        """A `tabular`, which needs no package."""
        return typesetting.as_latex(self._sheet)

    def table(self) -> pa.Table:
        """Every term of each model, unrounded: model, term, coef, se, t, p, lower and upper."""
        tables = [column.fit.table(self._level) for column in self._columns]
        return pa.concat_tables(
            table.add_column(0, "model", text_array([column.name] * table.num_rows))
            for table, column in zip(tables, self._columns, strict=True)
        )

    def to_dict(self) -> dict[str, Any]:
        models, fits = zip(*((column.name, column.fit) for column in self._columns), strict=True)
        return dict(plain({"models": models, "fits": fits}))

    def write(self, path: str | os.PathLike[str]) -> None:
        """By the name's ending: .txt, .md, .tex or .html; or `table()` as Parquet or CSV."""
        inputs = [given for column in self._columns for given in column.fit._inputs]
        if not is_page(path):
            write_tables([self.table()], path, inputs)
            return
        with replacing(path, inputs) as temporary:
            temporary.write_text(PAGES[Path(path).suffix.lower()](self._sheet) + "\n", "utf-8")


def is_page(path: Any) -> bool:
    """Raises unless it names a page or a table."""
    if isinstance(path, str | os.PathLike) and Path(path).suffix.lower() in PAGES:
        return True
    try:
        table_format(path)
    except OptionError as error:
        raise OptionError(f"{error} A comparison may also be {', '.join(PAGES)}.") from None
    return False


@dataclass
class _Column:
    name: str
    fit: Fit


@dataclass(frozen=True)
class _Style:
    stars: tuple[float, ...]
    errors: str | None
    digits: int
    level: float

    def number(self, value: float) -> str:
        """To so many decimals, or to more if it takes them to show two digits."""
        if np.isnan(value):
            return "NaN"
        if not value:
            return "0"
        if not 1e-6 <= abs(value) < 1e10:
            return f"{value:.{max(self.digits - 1, 1)}e}"
        needed = 1 - int(np.floor(np.log10(abs(value))))
        return f"{value:.{max(self.digits, needed)}f}"

    def cells(self, fit: Fit, positions: Array) -> Iterator[tuple[str, str]]:
        """For each term, its estimate and what goes under that."""
        coef, p, under = fit.coef, fit.p, self._under(fit, positions)
        reasons = fit._lost_terms()
        for position, below in zip(positions, under, strict=True):
            if lost := [reason for reason, marks in reasons.items() if marks[position]]:
                yield lost[-1], ""
            else:
                stars = "*" * sum(p[position] < limit for limit in self.stars)
                yield self.number(coef[position]) + stars, below

    def _under(self, fit: Fit, positions: Array) -> list[str]:
        if self.errors is None or not fit._first.has_errors:
            return [""] * len(positions)
        if self.errors == "ci":
            ends = (map(self.number, end[positions]) for end in bounds(fit, self.level))
            return [f"[{lower}, {upper}]" for lower, upper in zip(*ends, strict=True)]
        text = p_text if self.errors == "p" else self.number
        return [f"({text(value)})" for value in getattr(fit, self.errors)[positions]]

    def notes(self) -> Iterator[str]:
        if self.errors == "ci":
            yield f"{100 * self.level:g}% {_ERRORS['ci']} are in brackets."
        elif self.errors:
            yield f"{_ERRORS[self.errors]} are in parentheses."
        if self.stars:
            yield ", ".join(f"{'*' * n} p < {limit:g}" for n, limit in enumerate(self.stars, 1))


def compare(
    models: Fit | Fits | Sequence[Fit | Fits] | Mapping[Any, Fit | Fits],
    *others: Fit | Fits,
    keep: Patterns = None,
    drop: Patterns = None,
    stars: bool | Sequence[float] = True,
    errors: str | None = "se",
    level: float = 0.95,
    digits: int = 3,
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    stats: str | Sequence[str] | None = None,
) -> Comparison:
    """A table with a column for each model, which `names` or a dict's keys may head.

    `keep` and `drop` choose terms as in `Fit.summary`, and `labels` renames them. `stars` may be
    the p-values that earn each one. Under an estimate go its `errors`: "se", "t", "p", "ci" or
    None. `stats` names the attributes for the last rows, such as ["n", "aic"].
    """
    columns = _columns([models, *others] if others else models, names)
    fits, style = [column.fit for column in columns], _style(stars, errors, digits, level)
    terms, folds = _terms(fits, keep, drop)
    renamed = _checked_labels(labels)
    cells = [_by_term(fit, terms, style) for fit in fits]
    has_errors = any(fit._first.has_errors for fit in fits)
    body = []
    for term in terms:
        estimates, under = zip(*(own.get(term, ("", "")) for own in cells), strict=True)
        body.append([renamed.get(term, term), *estimates])
        body += [["", *under]] if any(under) else []
    targets = [fit._first.model.target_label for fit in fits]
    head = [["", *(c.name for c in columns)], ["", *(renamed.get(t, t) for t in targets)]]
    facts = [[renamed.get(row[0], row[0]), *row[1:]] for row in facts_of(fits, folds, stats)]
    notes = [*(style.notes() if has_errors else ()), *_failures(columns)]
    return Comparison(typesetting.Sheet(head, body, facts, notes), columns, level)


def _columns(models: Any, names: Sequence[str] | None) -> list[_Column]:
    given = [models] if isinstance(models, Fit | Fits) else models
    if not (isinstance(given, Mapping | list | tuple) and given):
        raise OptionError("compare takes a list of fitted models, or a dict of them by name.")
    pairs = given.items() if isinstance(given, Mapping) else [(None, model) for model in given]
    for _, model in pairs:
        if not isinstance(model, Fit | Fits):
            raise OptionError(f"compare takes fitted models, not a {type(model).__name__}.")
    if (count := sum(len(m) if isinstance(m, Fits) else 1 for _, m in pairs)) > _MOST_MODELS:
        raise OptionError(
            f"compare takes up to {_MOST_MODELS} models, not {count:,}. Use table(wide=True)."
        )
    fits = [(name, fit) for name, model in pairs for fit in _each_fit(model)]
    titles = [_title(name, fit) or f"({number})" for number, (name, fit) in enumerate(fits, 1)]
    if names is not None and (not isinstance(names, list | tuple) or len(names) != len(fits)):
        raise OptionError(f"names must be a list with one for each of the {len(fits)} models.")
    return [_Column(str(title), fit) for title, (_, fit) in zip(names or titles, fits, strict=True)]


def _title(name: object, fit: Fit) -> str:
    return ", ".join(filter(None, ["" if name is None else str(name), fit._first.group_label]))


def _each_fit(model: Fit | Fits) -> list[Fit]:
    fits = [fit for _, fit in model.items()] if isinstance(model, Fits) else [model]
    return [Fit(fit._parts, fit._inputs) for fit in fits]  # A multinomial fit becomes flat.


def _style(stars: Any, errors: str | None, digits: int, level: float) -> _Style:
    limits = _STARS if stars is True else () if stars is False or stars is None else stars
    if not (
        isinstance(limits, list | tuple)
        and all(isinstance(p, Real) and 0 < float(p) < 1 for p in limits)
    ):
        raise OptionError(f"stars is True, False or p-values such as [0.1, 0.05], not {stars!r}.")
    if errors is not None:
        check_choice("errors", errors, _ERRORS)
    if not (isinstance(digits, Integral) and 0 <= digits <= 15):
        raise OptionError(f"digits must be a whole number from 0 to 15, not {digits!r}.")
    check_coverage(level)
    return _Style(tuple(sorted(limits, reverse=True)), errors, int(digits), level)


def _terms(fits: list[Fit], keep: Patterns, drop: Patterns) -> tuple[list[str], list[str]]:
    """The terms that have a row, and the groups that are folded into one."""
    every = list(dict.fromkeys(name for fit in fits for name in fit.names))
    places = {name: place for place, name in enumerate(every)}

    def by_name(text: str) -> Array:
        found = (fit._first.model.names[j] for fit in fits for j in named(fit._first.model, text))
        return np.array([places[name] for name in found], np.int64)

    positions = chosen(lambda: every, len(every), by_name, keep, drop)
    if keep is not None:
        return [every[position] for position in positions], []
    is_chosen = np.zeros(len(every), bool)
    is_chosen[positions] = True
    terms, folds = dict[str, None](), dict[str, None]()
    for fit in fits:
        model, is_wanted = fit._first.model, is_chosen[[places[name] for name in fit.names]]
        is_wanted &= fit._first.has_errors | (fit.coef != 0)
        for group, own, is_long in groups_among(model, is_wanted):
            if is_long:
                folds[group.label] = None
            else:
                terms.update(dict.fromkeys(names_at(model, own.tolist())))
    return list(terms), list(folds)


def _by_term(fit: Fit, terms: Sequence[str], style: _Style) -> dict[str, tuple[str, str]]:
    wanted = set(terms)
    own = {name: position for position, name in enumerate(fit.names) if name in wanted}
    return dict(zip(own, style.cells(fit, np.array([*own.values()], np.int64)), strict=True))


def _checked_labels(labels: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(labels, Mapping | None):
        raise OptionError("labels is a dict from the name of a term or target to its label.")
    return {str(name): str(label) for name, label in (labels or {}).items()}


def _failures(columns: Sequence[_Column]) -> Iterator[str]:
    if failed := [column.name for column in columns if not column.fit.converged]:
        yield f"NOT CONVERGED: {', '.join(failed)}"
