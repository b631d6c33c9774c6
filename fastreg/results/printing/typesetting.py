"""A table of models as text, HTML, Markdown and LaTeX. In each, a user's text stays text."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...text import aligned, escape, on_points, printable, width_of

Rows = list[list[str]]

_NUMBER = re.compile(r"(\(?)(-?[0-9][0-9.,]*)(?:e([-+][0-9]+))?(\)?)(\**)")
_LATEX = {
    **{mark: "\\" + mark for mark in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "²": r"\textsuperscript{2}",
}


class Sheet(NamedTuple):
    """The first cell of each row is its label."""

    head: Rows
    estimates: Rows
    facts: Rows
    notes: list[str]


def as_text(sheet: Sheet) -> str:
    rows = [list(map(printable, row)) for row in (*sheet.head, *sheet.estimates, *sheet.facts)]
    labels, *columns = zip(*rows, strict=True)
    lines = aligned(list(zip(labels, *map(_centred, columns), strict=True))).split("\n")
    rule, first = "-" * max(map(width_of, lines)), len(sheet.head)
    stop = first + len(sheet.estimates)
    parts = [*lines[:first], rule, *lines[first:stop], rule, *lines[stop:], rule]
    return "\n".join([*parts, *map(printable, sheet.notes)])


def _centred(column: Sequence[str]) -> list[str]:
    """Numbers line up on their points, in a band down the middle."""
    rows = [row for row, cell in enumerate(column) if row > 1 and _NUMBER.fullmatch(cell)]
    points = [row for row in rows if "." in column[row]]
    numbers = on_points([column[row] for row in points])
    band, cells = max(map(len, numbers), default=0), list(column)
    for row, number in zip(points, numbers, strict=True):
        cells[row] = number.rjust(band)
    width = max(map(width_of, cells)) + 1
    return [cell + " " * ((width - width_of(cell)) // 2) for cell in cells]


def as_html(sheet: Sheet) -> str:
    def part(rows: Rows, tag: str) -> str:
        def line(cells: list[str], style: str) -> str:
            sides = ["left", *["center"] * (len(cells) - 1)]
            return "".join(
                f'<{tag} style="text-align:{side};padding:1px 10px{style}">{escape(cell)}</{tag}>'
                for side, cell in zip(sides, cells, strict=True)
            )

        styles = [";border-top:1px solid", *[""] * len(rows)]
        return "".join(f"<tr>{line(*pair)}</tr>" for pair in zip(rows, styles, strict=False))

    style = "border-collapse:collapse;border-bottom:1px solid;font-variant-numeric:tabular-nums"
    bodies = "".join(f"<tbody>{part(rows, 'td')}</tbody>" for rows in sheet[1:3])
    table = f'<table style="{style}"><thead>{part(sheet.head, "th")}</thead>{bodies}</table>'
    return f"<div>{table}<p>{'<br>'.join(map(escape, sheet.notes))}</p></div>"


def as_page(sheet: Sheet) -> str:
    head = '<meta charset="utf-8"><title>Models</title>'
    return f"<!DOCTYPE html>\n<html><head>{head}</head><body>{as_html(sheet)}</body></html>"


def as_markdown(sheet: Sheet) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(_markdown, cells))} |"

    first, *rest = (*sheet.head, *sheet.estimates, *sheet.facts)
    lines = [line(first), "|:--|" + ":-:|" * (len(first) - 1), *map(line, rest)]
    return "\n".join([*lines, *(f"\n{_markdown(note)}" for note in sheet.notes)])


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~$&^]", r"\\\g<0>", printable(text))


def as_latex(sheet: Sheet) -> str:
    def part(rows: Rows, cell: Callable[[str], str]) -> list[str]:
        lines = (" & ".join([_latex(row[0]), *map(cell, row[1:])]) + r" \\" for row in rows)
        return [*lines, r"\hline"]

    width = len(sheet.head[0])
    notes = [rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {_latex(n)}}} \\" for n in sheet.notes]
    return "\n".join(
        [
            rf"\begin{{tabular}}{{l{'c' * (width - 1)}}}",
            r"\hline",
            *part(sheet.head, _latex),
            *part(sheet.estimates, _latex_number),
            *part(sheet.facts, _latex_number),
            *notes,
            r"\end{tabular}",
        ]
    )


def _latex(text: str) -> str:
    escaped = "".join(_LATEX.get(character, character) for character in printable(text))
    # Two hyphens would join into a dash, and [ or * would go with the end of the row before.
    return re.sub(r"(?<=-)(?=-)|^(?=\s*[\[*])", "{}", escaped)


def _latex_number(text: str) -> str:
    """With a true minus sign, and stars that do not push it off centre."""
    if not (found := _NUMBER.fullmatch(text)):
        return re.sub(r"(?<=[ \[])-(?=[0-9])", "$-$", _latex(text))
    opening, digits, exponent, closing, stars = found.groups()
    power = rf"$\times 10^{{{int(exponent)}}}$" if exponent else ""
    marks = rf"\rlap{{$^{{{stars}}}$}}" if stars else ""
    return f"{opening}{digits.replace('-', '$-$')}{power}{closing}{marks}"
