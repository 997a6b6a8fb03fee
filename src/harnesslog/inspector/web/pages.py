"""The lists of runs, sessions, agents and warnings."""

from typing import Annotated, cast, get_args

from fastapi import APIRouter, Query, Request
from fastapi.responses import RedirectResponse, Response

from harnesslog.analysis.problems import gravity
from harnesslog.inspector.http.parameters import Reading
from harnesslog.inspector.reading import Reader
from harnesslog.inspector.web.render import first_steps_page, page
from harnesslog.inspector.web.selection import ROWS, Listing, ListQuery, Selection, select, select_fitting
from harnesslog.inspector.web.session_page import sums_of
from harnesslog.record import RunWarning, Status
from harnesslog.store import InvalidQuery, RunOrder, RunSummary, WarningRow
from harnesslog.store.filters import SEVERITIES

router = APIRouter()

_OPTIONS = {"status": ["live", *get_args(Status)], "severity": list(SEVERITIES), "sort": get_args(RunOrder)}


class RunsQuery(ListQuery):
    sort: RunOrder = "newest"


@router.get("/")
@router.get("/ui/")
async def home(request: Request) -> Response:
    return RedirectResponse(f"{request.scope['root_path']}/ui")


@router.get("/docs")
def api_reference(request: Request) -> Response:
    return page(request, "api.html", api=request.app.openapi())


@router.get("/ui/runs")
def runs(request: Request, reader: Reading, query: Annotated[RunsQuery, Query()]) -> Response:
    if not reader.store.runs(limit=1).items:
        return first_steps_page(request, "Runs")
    form = {"options": _OPTIONS, "choices": reader.store.choices(), "sort": query.sort}
    try:
        chosen = select(query)
        found = reader.runs(ROWS, query.cursor, query.sort, **chosen.filters)
    except InvalidQuery as error:
        return page(request, "runs.html", 400, **form, filters={}, page=None, problem=str(error))
    total = reader.store.total(**chosen.filters)
    # A run that asked for a model and was answered by another is listed under both, but summed under the second.
    listed = {
        "page": found,
        "total": total,
        "count": reader.store.count(**chosen.filters) if query.model else total.runs,
    }
    return page(request, "runs.html", 200, **form, **listed, filters=chosen.filters, range=chosen.range)


@router.get("/ui/sessions")
def sessions(request: Request, reader: Reading, query: Listing) -> Response:
    chosen = select(query, "all")
    found = reader.sessions(ROWS, query.cursor, **chosen.filters)
    if not found.items:
        return empty_page(request, reader, "Sessions", chosen)
    rows = [(session, sums_of(reader, session)) for session in found.items]
    return page(request, "sessions.html", range=chosen.range, page=found, rows=rows)


@router.get("/ui/agents")
def agents(request: Request, reader: Reading, query: Listing) -> Response:
    chosen = select_fitting(reader.store, query)
    rows = reader.store.usage("agent", **chosen.filters)
    if not rows:
        return empty_page(request, reader, "Agents", chosen)
    return page(request, "agents.html", range=chosen.range, rows=rows, offset=query.offset, size=ROWS)


@router.get("/ui/warnings")
def warnings(request: Request, reader: Reading, query: Listing) -> Response:
    chosen = select_fitting(reader.store, query)
    rows = gravest_first(cast(list[WarningRow], reader.store.usage("warning", **chosen.filters)))
    if not rows:
        return empty_page(request, reader, "Warnings", chosen)
    groups = []
    for row in rows[query.offset : query.offset + ROWS]:
        latest = reader.runs(3, **chosen.narrowed({"warning": row.key})).items
        groups.append((row, _example(row.key, latest), latest))
    return page(request, "warnings.html", range=chosen.range, groups=groups, paging=(query.offset, ROWS, len(rows)))


def gravest_first(rows: list[WarningRow]) -> list[WarningRow]:
    return sorted(rows, key=lambda row: (SEVERITIES.index(row.severity or "warning"), -row.runs))


def _example(warning_type: str | None, runs: list[RunSummary]) -> RunWarning | None:
    """Picks a recorded warning of this type, so that a third party's detector shows its own advice.

    The type `error` gets general words, since its recorded advice fits only one cause.
    """
    if warning_type == "error":
        return RunWarning(type="error", message="The run failed or was lost.", action="Each run has its own advice.")
    return min((each for run in runs for each in run.warnings if each.type == warning_type), key=gravity, default=None)


def empty_page(request: Request, reader: Reader, title: str, chosen: Selection) -> Response:
    if reader.store.runs(limit=1).items:
        return page(request, "empty.html", title=title, range=chosen.range)
    return first_steps_page(request, title)
