"""The pages over many runs."""

from datetime import timedelta
from typing import Any, Literal, get_args

from fastapi import APIRouter, Request
from fastapi.responses import RedirectResponse, Response

from harnesslog.analysis.problems import gravity
from harnesslog.harnesses.registry import HARNESSES
from harnesslog.inspector.http.parameters import Reading
from harnesslog.inspector.reading import Reader
from harnesslog.inspector.web import charts
from harnesslog.inspector.web.render import first_steps_page, page
from harnesslog.inspector.web.selection import ROWS, Listing, Selection, select, select_fitting
from harnesslog.record import RunWarning, Status, known_sum
from harnesslog.record.advice import ADVICE
from harnesslog.store import InvalidQuery, RunSummary, UsageRow

router = APIRouter()

_MOST_COMPARED = 6
_HOURLY_UP_TO = timedelta(days=2)


@router.get("/")
@router.get("/ui/")
async def home(request: Request) -> Response:
    return RedirectResponse(f"{request.scope['root_path']}/ui")


@router.get("/docs")
def api_reference(request: Request) -> Response:
    return page(request, "api.html", api=request.app.openapi())


@router.get("/ui")
def overview(request: Request, reader: Reading, query: Listing) -> Response:
    chosen = select_fitting(reader.store, query)
    recent = reader.runs(8, **chosen.filters).items
    if not recent:
        return empty_page(request, reader, "Overview", chosen)
    return page(request, "overview.html", range=chosen.range, recent=recent, **trend(reader, chosen))


def trend(reader: Reader, chosen: Selection) -> dict[str, Any]:
    """The sums and the charts of a range."""
    (since, until), now = chosen.bounds(), chosen.now()
    step: Literal["day", "hour"] = "hour" if since and (until or now) - since <= _HOURLY_UP_TO else "day"
    found = reader.store.overview(step, breakdown=False, **chosen.filters)
    timeline = charts.timeline(found.over_time, step, since, until, now)
    later = chosen.range and until and until.isoformat()
    return {
        "overview": found,
        "charts": charts.overview_charts(timeline.periods),
        "unit": timeline.unit,
        "later": later,
        "later_runs": reader.store.count(**chosen.narrowed({"since": later, "until": None})) if later else 0,
    }


@router.get("/ui/runs")
def runs(request: Request, reader: Reading, query: Listing) -> Response:
    if not reader.store.runs(limit=1).items:
        return first_steps_page(request, "Runs")
    sdks = [harness.sdk for harness in HARNESSES.values()]
    form = {"statuses": ["live", *get_args(Status)], "sdks": sdks, "warnings": sorted(ADVICE)}
    try:
        chosen = select(query)
        found = reader.runs(ROWS, query.cursor, **chosen.filters)
    except InvalidQuery as error:
        return page(request, "runs.html", 400, **form, filters=query.filters(), page=None, problem=str(error))
    return page(request, "runs.html", 200, **form, filters=chosen.filters, range=chosen.range, page=found)


@router.get("/ui/sessions")
def sessions(request: Request, reader: Reading, query: Listing) -> Response:
    chosen = select(query, "all")
    found = reader.sessions(ROWS, query.cursor, **chosen.filters)
    if not found.items:
        return empty_page(request, reader, "Sessions", chosen)
    return page(request, "sessions.html", range=chosen.range, page=found)


# The id is in the query because a browser would resolve one such as ".." in a path.
@router.get("/ui/session")
def session(request: Request, reader: Reading, id: str, cursor: str | None = None) -> Response:
    return page(request, "session.html", session=reader.session(id), page=reader.runs(ROWS, cursor, session=id))


@router.get("/ui/agents")
def agents(request: Request, reader: Reading, query: Listing) -> Response:
    chosen = select_fitting(reader.store, query)
    filters = chosen.filters
    rows = reader.store.usage("agent", **filters)
    if not rows:
        return empty_page(request, reader, "Agents", chosen)
    return page(request, "agents.html", range=chosen.range, rows=rows, offset=query.offset, size=ROWS)


@router.get("/ui/builds")
def builds(request: Request, reader: Reading, query: Listing) -> Response:
    chosen = select_fitting(reader.store, query)
    filters = chosen.filters
    rows = [row for row in reader.store.usage("build", **filters) if row.key]
    if not rows:
        return empty_page(request, reader, "Builds", chosen)
    newest = [run.build for run in reader.store.runs(limit=ROWS, **filters).items if run.build]
    names = query.compare or list(dict.fromkeys([*newest, *(row.key or "" for row in rows)]))[:2][::-1]
    compared = {}
    for name in names[:_MOST_COMPARED]:
        filters["build"] = name
        compared[name] = reader.store.overview(breakdown=False, **filters)
    places = {name: place for place, name in enumerate(compared)}
    rows.sort(key=lambda row: places.get(row.key or "", len(places)))
    shown = {"compared": compared, "per_run": _per_run([side.total for side in compared.values()])}
    return page(request, "builds.html", 200, **shown, range=chosen.range, rows=rows, offset=query.offset, size=ROWS)


def _per_run(totals: list[UsageRow]) -> dict[str, list[float | None]]:
    def mean(amount: float | None, runs: int) -> float | None:
        return amount / runs if amount is not None and runs else None

    return {
        "tool_calls": [mean(row.tool_calls, row.runs) for row in totals],
        "tokens": [mean(known_sum([row.input_tokens, row.output_tokens]), row.runs) for row in totals],
        "cost": [mean(row.cost, row.runs - row.unpriced_runs) for row in totals],
    }


@router.get("/ui/warnings")
def warnings(request: Request, reader: Reading, query: Listing) -> Response:
    chosen = select_fitting(reader.store, query)
    filters = chosen.filters
    groups = []
    for row in sorted(reader.store.usage("warning", **filters), key=lambda row: -row.runs)[:ROWS]:
        narrowed = filters.copy()
        narrowed["warning"] = row.key
        latest = reader.runs(3, **narrowed).items
        groups.append((row, _example(row.key, latest), latest))
    groups.sort(key=lambda group: group[1] is not None and group[1].severity == "notice")
    if not groups:
        return empty_page(request, reader, "Warnings", chosen)
    return page(request, "warnings.html", range=chosen.range, groups=groups)


def _example(warning_type: str | None, runs: list[RunSummary]) -> RunWarning | None:
    """The advice is the recorded one, so that a third party's detector has its own. That of `error` fits one cause."""
    if warning_type == "error":
        return RunWarning(type="error", message=ADVICE["error"][0], action="Each run has advice for its own cause.")
    return min((each for run in runs for each in run.warnings if each.type == warning_type), key=gravity, default=None)


def empty_page(request: Request, reader: Reader, title: str, chosen: Selection) -> Response:
    if reader.store.runs(limit=1).items:
        return page(request, "empty.html", title=title, range=chosen.range)
    return first_steps_page(request, title)
