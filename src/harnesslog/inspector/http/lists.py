"""Routes over many runs."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query
from fastapi.responses import Response
from pydantic import Field

from harnesslog.inspector.estimates import EstimateReport, estimate_report
from harnesslog.inspector.http.parameters import PROBLEMS, FilterQuery, PathId, Reading, RunId, reply
from harnesslog.inspector.reading import By
from harnesslog.inspector.views import ToolReport, UsageReport, tool_report, usage_report
from harnesslog.store import Choices, Overview, Page, RunOrder, RunSummary, Session, ToolGrouping, ToolOrder

router = APIRouter(responses=PROBLEMS)


class PageQuery(FilterQuery):
    limit: int = Field(50, ge=1, le=1000, description="The most items to return.")
    cursor: str | None = Field(None, description="The `next_cursor` of the page before.")


class RunsQuery(PageQuery):
    sort: RunOrder = Field("newest", description="The largest come first, and the unknown last.")


class _RowsQuery(FilterQuery):
    offset: int = Field(0, ge=0, description="The `next_offset` of the page before.")
    limit: int = Field(1000, ge=1, le=10_000, description="The most rows to return.")


class UsageQuery(_RowsQuery):
    by: By = "day"


class ToolsQuery(_RowsQuery):
    by: ToolGrouping = Field("tool", description="A row for each tool, or for each MCP server.")
    sort: ToolOrder = Field("errors", description="The largest come first, and the unknown last.")


class OverviewQuery(FilterQuery):
    step: Literal["day", "hour"] = Field("day", description="The period of each row of `over_time`.")


Paging = Annotated[PageQuery, Query()]
Sorted = Annotated[RunsQuery, Query()]


@router.get("/runs", response_model=Page[RunSummary], tags=["Runs"])
def list_runs(reader: Reading, query: Sorted) -> Response:
    """Returns runs without their transcripts, as `harnesslog runs --json` prints them."""
    return reply(reader.runs(query.limit, query.cursor, query.sort, **query.filters()))


@router.get("/runs/{run_id}/children", response_model=Page[RunSummary], tags=["Runs"])
def list_children(reader: Reading, run_id: RunId, query: Sorted) -> Response:
    """Returns the runs that name this one as their parent."""
    filters = query.filters()
    filters["parent"] = reader.store.summary(run_id).run_id
    return reply(reader.runs(query.limit, query.cursor, query.sort, **filters))


@router.get("/sessions", response_model=Page[Session], tags=["Sessions"])
def list_sessions(reader: Reading, query: Paging) -> Response:
    """Returns the sessions that have a matching run, the most recently used first."""
    return reply(reader.sessions(query.limit, query.cursor, **query.filters()))


@router.get("/sessions/{session_id:path}/runs", response_model=Page[RunSummary], tags=["Sessions"])
def list_session_runs(reader: Reading, session_id: PathId, query: Sorted) -> Response:
    """Returns a session's runs."""
    filters = query.filters()
    filters["session"] = reader.store.session(session_id).session_id
    return reply(reader.runs(query.limit, query.cursor, query.sort, **filters))


@router.get("/sessions/{session_id:path}", response_model=Session, tags=["Sessions"])
def get_session(reader: Reading, session_id: PathId) -> Response:
    """Returns one session. Its metrics add up its settled runs, failed ones too."""
    return reply(reader.session(session_id))


@router.get("/usage", response_model=UsageReport, tags=["Usage"])
def get_usage(reader: Reading, query: Annotated[UsageQuery, Query()]) -> Response:
    """Returns tokens and reported cost for each group, as `harnesslog usage --json` prints them."""
    return reply(usage_report(query.by, reader.usage(query.by, **query.filters()), query.offset, query.limit))


@router.get("/estimate", response_model=EstimateReport, tags=["Usage"])
def get_estimate(reader: Reading, query: Annotated[UsageQuery, Query()]) -> Response:
    """Returns usage with an estimate at list prices, as `harnesslog usage --estimate --json` prints it.

    It is slower than `/usage`.
    """
    return reply(estimate_report(query.by, reader.estimate(query.by, **query.filters()), query.offset, query.limit))


@router.get("/tools", response_model=ToolReport, tags=["Usage"])
def get_tools(reader: Reading, query: Annotated[ToolsQuery, Query()]) -> Response:
    """Returns calls, errors, denials and times by tool or MCP server, as `harnesslog tools --json` prints them."""
    rows = reader.store.tools(query.by, query.sort, **query.filters())
    return reply(tool_report(query.by, rows, query.offset, query.limit))


@router.get("/choices", tags=["Usage"])
def get_choices(reader: Reading, limit: Annotated[int, Query(ge=1, le=10_000)] = 500) -> Choices:
    """Returns the values that the filters can take, at most `limit` of each."""
    return reader.store.choices(limit)


@router.get("/overview", tags=["Usage"])
def get_overview(reader: Reading, query: Annotated[OverviewQuery, Query()]) -> Overview:
    """Returns usage over time, failure rate and latency, with sums by agent, build, model and warning."""
    return reader.store.overview(query.step, **query.filters())
