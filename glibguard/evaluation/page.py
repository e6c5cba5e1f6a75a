"""The report as one HTML page that needs no other file."""

from base64 import b64encode
from html import escape
from importlib.util import find_spec

from glibguard.errors import InputError
from glibguard.evaluation.outcome_tables import Table
from glibguard.evaluation.summary import Report, SetReport
from glibguard.evaluation.tables import Section, sections

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff; margin: 2rem auto; max-width: 72rem;
       padding: 0 1rem; overflow-wrap: anywhere }
h2 { border-top: 2px solid #1c1c1c; margin-top: 2.5rem; padding-top: 1rem }
h3, summary { font-size: 1.05rem; font-weight: 600; margin: 1.6rem 0 .2rem }
summary { cursor: pointer }
p, dl { color: #555; margin: .2rem 0 .6rem }
dl { display: grid; grid-template-columns: max-content auto; gap: 0 1rem }
dd { margin: 0 }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { border-bottom: 1px solid #ddd; padding: .25rem .8rem; text-align: right; white-space: nowrap }
tr > :first-child { min-width: 9rem; padding-left: 0; text-align: left; white-space: normal }
tbody tr:hover { background: #f3f6f9 }
.plots { display: grid; gap: 0 1.5rem; grid-template-columns: repeat(auto-fit, minmax(min(20rem, 100%), 1fr)) }
img { width: 100% }
"""


def require_plots() -> None:
    """Raise unless the page's plots can be drawn."""
    if find_spec("matplotlib") is None:
        raise InputError("The HTML report needs matplotlib: pip install 'glibguard[eval]'")


def to_html(report: Report) -> str:
    """The page. It holds no question or answer."""
    require_plots()
    setup = {**report.setup, "replay": f"{report.replay_seconds:.1f} s"}
    terms = "".join(f"<dt>{escape(name)}</dt><dd>{escape(value)}</dd>" for name, value in setup.items())
    body = "".join(map(_section, sections(report)))
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>glibguard evaluation</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>glibguard evaluation</h1><dl>{terms}</dl>\n{body}</body></html>\n"
    )


def _section(section: Section) -> str:
    shown, folded = ("".join(_table(t) for t in section.tables if t.detail == detail) for detail in (False, True))
    pictures = _plots(section.source) if section.source else ""
    return f"<h2>{escape(section.title)}</h2><p>{escape(section.lead)}</p>\n{shown}{pictures}{folded}"


def _plots(result: SetReport) -> str:
    from glibguard.evaluation.plots import plots

    figures = (
        f'<div><h3>{title}</h3><img alt="{title}" src="data:image/svg+xml;base64,{b64encode(svg).decode()}"></div>\n'
        for title, svg in plots(result)
    )
    return f'<div class="plots">{"".join(figures)}</div>'


def _table(table: Table) -> str:
    head = "".join(f"<th>{escape(heading)}</th>" for heading in table.headings)
    body = "".join(f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in row)}</tr>\n" for row in table.rows)
    content = f"<p>{escape(table.note)}</p>"
    if body:
        content += f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
    title = escape(table.title)
    return (
        f"<details><summary>{title}</summary>{content}</details>\n" if table.detail else f"<h3>{title}</h3>{content}\n"
    )
