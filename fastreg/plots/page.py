"""A report as one HTML page, which loads nothing and runs nothing."""

import base64
import html
from collections.abc import Iterable

from ..text import Cells, Summary, html_table, printable
from .canvas import Figure
from .kinds import KINDS

_MOST_TERMS, _WIDE_INCHES = 40, 7
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.55 system-ui, sans-serif; color: #24282e; background: #fff;
  max-width: 1120px; margin: 0 auto; padding: 24px 20px 48px; overflow-wrap: anywhere; }
h1 { font-size: 22px; margin: 0 0 16px; }
h2 { font-size: 17px; margin: 32px 0 10px; }
p { margin: 3px 0; }
p span { display: inline-block; margin-right: 1.2em; }
.note { color: #5c636d; font-size: 13px; }
.table { overflow-x: auto; margin-bottom: 12px; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 4px 14px; border-bottom: 1px solid #e3e6ea; white-space: nowrap; }
th { border-bottom: 2px solid #8a9099; }
td:first-child { white-space: normal; min-width: 11em; max-width: 26em; }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr));
  grid-auto-flow: dense; gap: 24px; align-items: start; }
.plots img { width: 100%; height: auto; break-inside: avoid; }
.wide { grid-column: 1 / -1; }
"""


def page(described: Summary, figures: Iterable[tuple[str, Figure]]) -> str:
    title = _text(described.title)
    parts = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"<title>{title}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n<h1>{title}</h1>",
        f'<div class="table">{html_table(described.cells)}</div>',
        *(_line(line) for line in described.lines),
        *(_section(*section) for section in described.sections),
        '<h2>Plots</h2>\n<div class="plots">',
        *(_image(kind, figure) for kind, figure in figures),
        "</div>\n</body>\n</html>\n",
    ]
    return "\n".join(parts)


def _text(text: str) -> str:
    return html.escape(printable(text))


def _line(line: str) -> str:
    """A narrow page breaks it between statistics, not within one."""
    return "<p>" + "".join(f"<span>{_text(part)}</span> " for part in line.split("   ")) + "</p>"


def _section(title: str, cells: Cells) -> str:
    table, more = html_table(cells[: 1 + _MOST_TERMS]), len(cells) - 1 - _MOST_TERMS
    note = f'<p class="note">Another {more:,} are not shown.</p>' if more > 0 else ""
    return f'<h2>{_text(title)}</h2>\n<div class="table">{table}</div>{note}'


def _image(kind: str, figure: Figure) -> str:
    encoded = base64.b64encode(figure._repr_png_()).decode()
    wide = ' class="wide"' if figure.get_figwidth() > _WIDE_INCHES else ""
    return f'<img id="{kind}"{wide} alt="{KINDS[kind]}" src="data:image/png;base64,{encoded}">'
