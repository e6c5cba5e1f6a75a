"""The report as one HTML page that needs no other file."""

from importlib.util import find_spec
from pathlib import Path

from jinja2 import StrictUndefined, Template

from glibguard.errors import InputError
from glibguard.evaluation.summary import Report
from glibguard.evaluation.tables import sections, settings_table
lazy from glibguard.evaluation import plots


def require_plots() -> None:
    """Raise unless the page's plots can be drawn."""
    if find_spec("matplotlib") is None:
        raise InputError("The HTML report needs matplotlib: pip install 'glibguard[eval]'")


def to_html(report: Report) -> str:
    """The page. It holds no question or answer."""
    require_plots()
    source = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    page: Template = Template(source, autoescape=True, undefined=StrictUndefined)
    return page.render(sections=sections(report), settings=settings_table(report), current=report.current, plots=plots)
