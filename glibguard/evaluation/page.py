"""The report as one HTML page that needs no other file."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from html import escape
from importlib.util import find_spec

from glibguard.errors import InputError
from glibguard.evaluation.outcome_tables import Table
from glibguard.evaluation.summary import Report
from glibguard.evaluation.tables import Section, sections, settings

_COLUMNS_ON_A_PHONE = 3
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff; margin: 2rem auto; max-width: 72rem;
       padding: 0 1rem; overflow-wrap: break-word }
h2 { border-top: 2px solid #1c1c1c; margin-top: 2.5rem; padding-top: 1rem }
h3, summary { font-size: 1.05rem; font-weight: 600; margin: 1.6rem 0 .2rem }
summary { cursor: pointer }
p { color: #555; margin: .2rem 0 .6rem; max-width: 46rem }
.scroll { overflow-x: auto }
table { border-spacing: 0; font-variant-numeric: tabular-nums }
th, td { background: #fff; border-bottom: 1px solid #ddd; padding: .25rem .7rem; text-align: right;
         vertical-align: top }
td { white-space: nowrap }
small { color: #555; display: block; font-size: 12px; font-weight: 400 }
tr > :first-child { left: 0; position: sticky; text-align: left; white-space: normal }
tbody th { font-weight: 400 }
tbody tr:hover > * { background: #f3f6f9 }
tbody tr[aria-current] > * { background: #fbeaf2; font-weight: 600 }
.settings td { overflow-wrap: anywhere; text-align: left; white-space: normal }
.settings th { text-align: left }
.beside { align-items: start; display: flex; flex-wrap: wrap; gap: 1rem 2rem }
.beside img { flex: 1 1 18rem; max-width: 26rem; min-width: 0 }
.plots { display: grid; gap: 0 1.5rem; grid-template-columns: repeat(auto-fill, minmax(min(20rem, 100%), 1fr)) }
img { width: 100% }
@media (max-width: 48rem) {
  table { font-size: 14px }
  th, td { padding: .25rem .3rem }
  small { white-space: normal }
  small > span:first-child:not(:only-child) { display: block; white-space: nowrap }
  td { white-space: normal }
  .scroll:has(.wide), .wide, .wide tbody { display: block; width: 100% }
  .wide thead { display: none }
  .wide tr { border-bottom: 1px solid #ddd; display: grid; grid-template-columns: repeat(3, minmax(0, 1fr)) }
  .wide tr > * { border: 0; text-align: left }
  .wide th { font-weight: 600; grid-column: 1 / -1 }
  .wide tr[aria-current] { background: #fbeaf2 }
  .wide td::before { color: #555; content: attr(data-column); display: block; font-size: 12px; font-weight: 400 }
}
"""


def require_plots() -> None:
    """Raise unless the page's plots can be drawn."""
    if find_spec("matplotlib") is None:
        raise InputError("The HTML report needs matplotlib: pip install 'glibguard[eval]'")


def to_html(report: Report) -> str:
    """The page. It holds no question or answer."""
    require_plots()
    body = "".join(_section(section, report.current) for section in sections(report))
    body += f'<div class="settings">{_table(settings(report), heading="h2")}</div>'
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>glibguard evaluation</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>glibguard evaluation</h1>\n{body}</body></html>\n"
    )


def _section(section: Section, current: Mapping[str, float]) -> str:
    from glibguard.evaluation.plots import plots, threshold_plot

    beside = _image("Replies served and errors at each threshold", threshold_plot(section, current))
    shown = "".join(_table(table, beside * table.plotted) for table in section.tables if not table.detail)
    pictures = "".join(f"<div><h3>{title}</h3>{_image(title, svg)}</div>\n" for title, svg in plots(section, current))
    folded = "".join(_table(table) for table in section.tables if table.detail)
    opening = f"<h2>{escape(section.title)}</h2><p>{escape(section.lead)}</p>\n"
    return f'{opening}{shown}<div class="plots">{pictures}</div>{folded}'


def _image(title: str, svg: bytes) -> str:
    return f'<img alt="{title}" src="data:image/svg+xml;base64,{b64encode(svg).decode()}">'


def _table(table: Table, beside: str = "", heading: str = "h3") -> str:
    head = "".join(f'<th scope="col">{escape(name)}</th>' for name in table.headings)
    body = "".join(_row(row, table.headings, index in table.marked) for index, row in enumerate(table.rows))
    title, content = escape(table.title), f"<p>{escape(table.note)}</p>"
    if body:
        # On a phone, each row of a wide table becomes a block, whose cells name their columns.
        opening = '<table class="wide">' if len(table.headings) > _COLUMNS_ON_A_PHONE else "<table>"
        grid = f'<div class="scroll">{opening}<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
        content += f'<div class="beside">{grid}{beside}</div>' if beside else grid
    if table.detail:
        return f"<details><summary>{title}</summary>{content}</details>\n"
    return f"<{heading}>{title}</{heading}>{content}\n"


def _row(cells: Sequence[str], headings: Sequence[str], marked: bool) -> str:
    name, *values = map(_cell, cells)
    opening = '<tr aria-current="true">' if marked else "<tr>"
    data = (f'<td data-column="{escape(column)}">{one}</td>' for column, one in zip(headings[1:], values, strict=True))
    return f'{opening}<th scope="row">{name}</th>{"".join(data)}</tr>\n'


def _cell(text: str) -> str:
    first, *small = escape(text).split("\n")
    return first + f"<small>{' '.join(f'<span>{line}</span>' for line in small)}</small>" * bool(small)
