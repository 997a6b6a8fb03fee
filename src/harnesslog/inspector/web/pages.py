"""The pages over many runs."""

from datetime import datetime, timedelta
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Query, Request
from fastapi.responses import RedirectResponse, Response
from pydantic import Field

from harnesslog.analysis.problems import gravity
from harnesslog.harnesses.registry import HARNESSES
from harnesslog.inspector.http.parameters import Reading
from harnesslog.inspector.reading import Reader, RunFilters
from harnesslog.inspector.web import charts
from harnesslog.inspector.web.render import page
from harnesslog.record import RunWarning, Status, known_sum
from harnesslog.record.advice import ADVICE
from harnesslog.store import Filters, RunSummary, UsageRow

router = APIRouter()

ROWS = 50
_MOST_COMPARED = 6
_DAYS = {"7d": 7, "30d": 30, "90d": 90}

Range = Literal["24h", "7d", "30d", "90d", "all"]


class ListQuery(RunFilters):
    cursor: str | None = None


class RangeQuery(RunFilters):
    range: Range | None = None
    offset: int = Field(0, ge=0)
    compare: list[str] = Field(default_factory=list)


Listing = Annotated[ListQuery, Query()]
Ranged = Annotated[RangeQuery, Query()]


@router.get("/")
@router.get("/ui/")
async def home(request: Request) -> Response:
    return RedirectResponse(f"{request.scope['root_path']}/ui")


@router.get("/docs")
def api_reference(request: Request) -> Response:
    return page(request, "api.html", api=request.app.openapi())


@router.get("/ui")
def overview(request: Request, reader: Reading, query: Ranged) -> Response:
    chosen, first, filters = _in_range(reader, query)
    step: Literal["day", "hour"] = "hour" if chosen == "24h" else "day"
    recent = reader.runs(8, **filters).items
    if not recent:
        return _empty(request, reader, "Overview", chosen)
    found = reader.store.overview(step, breakdown=False, **filters)
    drawn = charts.overview_charts(charts.periods(found.over_time, step, first))
    return page(request, "overview.html", range=chosen, filters=filters, overview=found, charts=drawn, recent=recent)


@router.get("/ui/runs")
def runs(request: Request, reader: Reading, query: Listing) -> Response:
    found = reader.runs(ROWS, query.cursor, **query.filters())
    if not found.items and not reader.store.runs(limit=1).items:
        return _empty(request, reader, "Runs")
    statuses, sdks = ["live", *get_args(Status)], [harness.sdk for harness in HARNESSES.values()]
    return page(request, "runs.html", page=found, statuses=statuses, sdks=sdks, warnings=sorted(ADVICE))


@router.get("/ui/sessions")
def sessions(request: Request, reader: Reading, query: Listing) -> Response:
    found = reader.sessions(ROWS, query.cursor, **query.filters())
    return page(request, "sessions.html", page=found) if found.items else _empty(request, reader, "Sessions")


# The id is in the query because a browser would resolve one such as ".." in a path.
@router.get("/ui/session")
def session(request: Request, reader: Reading, id: str, cursor: str | None = None) -> Response:
    return page(request, "session.html", session=reader.session(id), page=reader.runs(ROWS, cursor, session=id))


@router.get("/ui/agents")
def agents(request: Request, reader: Reading, query: Ranged) -> Response:
    chosen, _, filters = _in_range(reader, query)
    rows = reader.store.usage("agent", **filters)
    if not rows:
        return _empty(request, reader, "Agents", chosen)
    return page(request, "agents.html", range=chosen, rows=rows, offset=query.offset, size=ROWS)


@router.get("/ui/builds")
def builds(request: Request, reader: Reading, query: Ranged) -> Response:
    chosen, _, filters = _in_range(reader, query)
    rows = [row for row in reader.store.usage("build", **filters) if row.key]
    if not rows:
        return _empty(request, reader, "Builds", chosen)
    newest = [run.build for run in reader.store.runs(limit=ROWS, **filters).items if run.build]
    names = query.compare or list(dict.fromkeys([*newest, *(row.key or "" for row in rows)]))[:2][::-1]
    compared = {}
    for name in names[:_MOST_COMPARED]:
        filters["build"] = name
        compared[name] = reader.store.overview(breakdown=False, **filters)
    places = {name: place for place, name in enumerate(compared)}
    rows.sort(key=lambda row: places.get(row.key or "", len(places)))
    shown = {"compared": compared, "per_run": _per_run([side.total for side in compared.values()])}
    return page(request, "builds.html", 200, **shown, range=chosen, rows=rows, offset=query.offset, size=ROWS)


def _per_run(totals: list[UsageRow]) -> dict[str, list[float | None]]:
    def mean(amount: float | None, runs: int) -> float | None:
        return amount / runs if amount is not None and runs else None

    return {
        "tool_calls": [mean(row.tool_calls, row.runs) for row in totals],
        "tokens": [mean(known_sum([row.input_tokens, row.output_tokens]), row.runs) for row in totals],
        "cost": [mean(row.cost, row.runs - row.unpriced_runs) for row in totals],
    }


@router.get("/ui/warnings")
def warnings(request: Request, reader: Reading, query: Ranged) -> Response:
    chosen, _, filters = _in_range(reader, query)
    groups = []
    for row in sorted(reader.store.usage("warning", **filters), key=lambda row: -row.runs)[:ROWS]:
        narrowed = filters.copy()
        narrowed["warning"] = row.key
        latest = reader.runs(3, **narrowed).items
        groups.append((row, _example(row.key, latest), latest))
    groups.sort(key=lambda group: group[1] is not None and group[1].severity == "notice")
    if not groups:
        return _empty(request, reader, "Warnings", chosen)
    return page(request, "warnings.html", range=chosen, groups=groups, filters=filters)


def _example(warning_type: str | None, runs: list[RunSummary]) -> RunWarning | None:
    """The advice is the recorded one, so that a third party's detector has its own. That of `error` fits one cause."""
    if warning_type == "error":
        return RunWarning(type="error", message=ADVICE["error"][0], action="Each run has advice for its own cause.")
    return min((each for run in runs for each in run.warnings if each.type == warning_type), key=gravity, default=None)


def _empty(request: Request, reader: Reader, title: str, chosen: str | None = None) -> Response:
    has_runs = bool(reader.store.runs(limit=1).items)
    return page(request, "empty.html", title=title, range=chosen, has_runs=has_runs, location=reader.store.location)


def _in_range(reader: Reader, query: RangeQuery) -> tuple[Range, datetime | None, Filters]:
    """The range, its start in local time, and the filters for it."""
    filters = query.filters()
    filters.pop("timezone", None)
    chosen = query.range or _fitting_range(reader, filters)
    if chosen == "all":
        return chosen, None, filters
    hour = datetime.now().replace(minute=0, second=0, microsecond=0)
    first = hour - timedelta(hours=23) if chosen == "24h" else hour.replace(hour=0) - timedelta(_DAYS[chosen] - 1)
    filters["since"] = first.isoformat(timespec="minutes")
    return chosen, first, filters


def _fitting_range(reader: Reader, filters: Filters) -> Range:
    """A day for a new store, everything for an old one, and else a month."""

    def has(**bounds: str) -> bool:
        within = filters.copy()
        within.update({"since": bounds.get("since"), "until": bounds.get("until")})
        return bool(reader.store.runs(limit=1, **within).items)

    if "since" in filters or "until" in filters or not has(since="29d"):
        return "all"
    return "30d" if has(until="23h") else "24h"
