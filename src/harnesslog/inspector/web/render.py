"""Turns templates into pages. Everything is escaped, and no template marks a value as safe."""

import re
import shlex
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse

from harnesslog.analysis.gists import gist
from harnesslog.analysis.problems import plain_message, problems, unexplained_error
from harnesslog.harnesses.registry import HARNESSES
from harnesslog.inspector import text
from harnesslog.inspector.caps import FIELD, PREVIEW, as_text, shorten
from harnesslog.inspector.reading import RunFilters
from harnesslog.inspector.setups import quota_fact, setup_facts
from harnesslog.inspector.views import artifact_title
from harnesslog.inspector.web.diffs import read_diff
from harnesslog.inspector.web.prose import coloured, markdown
from harnesslog.record import FINAL_STATUSES, known_sum

_FILTERS = tuple(RunFilters.model_fields)
_TONES = {"error": "error", "warning": "warn", "notice": "quiet"}
_TITLES = {400: "That filter makes no sense", 404: "Not found", 503: "The store cannot be read"}


def page(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    root = request.scope["root_path"]
    links = {"root": root, "url": partial(_url, root), "here": partial(_here, request), "query": request.query_params}
    links["link"] = partial(_link, request, values.get("range"))
    zone = datetime.now().astimezone().tzname()
    return HTMLResponse(_templates().get_template(template).render(**links, zone=zone, **values), status)


def error_page(request: Request, status: int, message: str) -> HTMLResponse:
    return page(request, "error.html", status, title=_TITLES.get(status, "Bad request"), message=message, code=status)


def sign_in_page(request: Request, refused: bool) -> HTMLResponse:
    return page(request, "sign_in.html", 401, refused=refused)


def first_steps_page(request: Request, title: str, status: int = 200) -> HTMLResponse:
    """Renders the page for a store that has no runs. Its commands name the store, unless that is the default one."""
    location = request.app.state.location
    db = None if location.is_default else shlex.quote(str(location))
    return page(request, "first_steps.html", status, title=title, location=str(location), db=db)


def compile_templates() -> None:
    for name in _templates().list_templates():
        _templates().get_template(name)


def _url(root: str, *segments: str, **query: Any) -> str:
    return "/".join([root, *(quote(segment, safe="") for segment in segments)]) + _query(query)


def _here(request: Request, **changes: Any) -> str:
    """Returns this page's address, with some of its query changed."""
    query: dict[str, Any] = {name: request.query_params.getlist(name) for name in request.query_params}
    path: str = request.scope["path"]
    return path + _query(query | changes)


def _link(request: Request, chosen_range: str | None, /, *segments: str, **changes: Any) -> str:
    """Returns the address of another page, with this page's range and filters apart from `changes`."""
    kept: dict[str, Any] = {name: request.query_params.getlist(name) for name in _FILTERS}
    kept["range"] = None if "since" in changes else chosen_range
    return _url(request.scope["root_path"], "ui", *segments, **kept | changes)


def _query(values: dict[str, Any]) -> str:
    query = urlencode({name: value for name, value in values.items() if value and value != [""]}, doseq=True)
    return f"?{query}" if query else ""


def _visible(value: Any) -> Any:
    """Makes control characters and those that reorder text visible, so that they have no effect."""
    return text.printable(value) if type(value) is str and not value.isprintable() else value


def _when(moment: datetime, shown: str = "%b %d, %H:%M") -> str:
    if moment.year != datetime.now().year:
        shown = shown.replace("%b %d,", "%b %d, %Y,")
    return text.local_time(moment, None, shown)


def _percent(rate: float | None) -> str:
    if rate is None:
        return text.UNKNOWN
    return "<0.1%" if 0 < rate < 0.001 else f"{rate * 100:.1f}".removesuffix(".0") + "%"


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("harnesslog.inspector.web"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals.update(FILTERS=_FILTERS, FIELD=FIELD, PREVIEW=PREVIEW, markdown=markdown, coloured=coloured)
    templates.tests["past"] = lambda moment: moment is not None and moment < datetime.now(UTC)
    templates.tests["live"] = lambda status: status not in FINAL_STATUSES
    templates.filters.update(
        number=text.count,
        short=text.short_count,
        seconds=text.seconds,
        inexact=text.inexact,
        plural=text.plural,
        cost=lambda cost: "not reported" if cost is None else text.dollars(cost),
        percent=_percent,
        mean=lambda value: f"{value:.1f}" if value < 100 else text.short_count(round(value)),
        tokens=lambda usage: known_sum([usage.input_tokens, usage.output_tokens]),
        when=_when,
        harness=lambda sdk: known.label if (known := HARNESSES.known_as(sdk)) else sdk,
        text=as_text,
        shorten=shorten,
        gist=gist,
        artifact_title=artifact_title,
        code_spans=re.compile(r"`([^`\n]{1,200})`").split,
        diff=read_diff,
        problems=problems,
        unexplained_error=unexplained_error,
        plain_message=plain_message,
        setup_facts=setup_facts,
        quota_fact=quota_fact,
        tone=lambda severity: _TONES.get(severity, "warn"),
    )
    return templates
