"""Fills the templates. Whatever a template prints is escaped, and made printable first."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup

from controller.api.text import count
from controller.api.times import format_duration, format_time
from controller.views.job_view import Span
from controller.views.usage import figure, share
from trainwarden.jobs.goodput import time_in_words
from trainwarden.jobs.report import SOURCES
from trainwarden.terminal import age, clock, safe
from trainwarden.ui import charts

STATIC = Path(__file__).with_name("static")
# In percent. A short restart in a long run must still show.
_NARROWEST_SPAN = 1.0


class Request(NamedTuple):
    """What a page was asked for, and the addresses of other pages from there."""

    # The start of every path. Empty for a page that is saved as a file.
    root: str = ""
    parts: tuple[str, ...] = ()
    query: Mapping[str, str] = {}
    # True if a page that is already open asks for its next version.
    is_refresh: bool = False

    @property
    def is_saved(self) -> bool:
        return not self.root

    @property
    def section(self) -> str:
        return self.parts[0] if self.parts else "jobs"

    def url(self, *parts: str, **query: object) -> str:
        path = "/".join((self.root, *(quote(part, safe="") for part in parts)))
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{path}?{given}" if given else path

    def changed(self, **changes: object) -> str:
        """The same page, with other parameters."""
        kept = {name: self.query[name] for name in _PARAMETERS if name in self.query}
        return self.url(*self.parts, **{**kept, **changes})


_PARAMETERS = ("q", "namespace", "kind", "state", "deleted", "sort", "group", "page", "days")


def render(template: str, request: Request, **values: object) -> str:
    return _environment().get_template(template).render(request=request, **values)


def inline_style() -> dict[str, object]:
    """For a saved page, whose policy allows only the style sheet with this hash."""
    style = (STATIC / "style.css").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return {"style": Markup(style), "style_hash": f"sha256-{digest}"}


def placed(spans: Sequence[Span]) -> list[tuple[Span, float, float]]:
    """Each with its start and its width, in percent of a bar."""
    least = min(_NARROWEST_SPAN, 100 / max(len(spans), 1))
    total, spare = sum(each.seconds for each in spans) or 1, 100 - least * len(spans)
    found, start = [], 0.0
    for span in spans:
        width = least + spare * span.seconds / total
        found.append((span, round(start, 1), round(width, 1)))
        start += width
    return found


def _percent(part: float, whole: float) -> str:
    return f"{min(max(100 * part / whole, 0), 100) if whole else 0:.1f}%"


def _printable(value: object) -> object:
    """Control characters, such as one that reverses the text, are spelt out as in a terminal."""
    return safe(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _timestamp(moment: datetime) -> str:
    return format_time(moment).replace("T", " ").replace("Z", " UTC")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        auto_reload=False,
    )
    helpers: dict[str, Any] = {
        **{each.__name__: each for each in (age, clock, count, share, time_in_words)},
        "percent": _percent,
        "charts": charts,
        "SOURCES": SOURCES,
    }
    environment.globals.update(helpers)
    environment.filters.update(
        duration=format_duration, figure=figure, number="{:,}".format, timestamp=_timestamp
    )
    return environment
