"""The overview, and an agent's own page. Both show a range over time, and where its spending and tool calls went."""

from datetime import timedelta
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request
from fastapi.responses import Response
from pydantic import Field

from harnesslog.inspector.http.parameters import Reading
from harnesslog.inspector.reading import Reader
from harnesslog.inspector.web import charts
from harnesslog.inspector.web.build_page import builds_with_sums
from harnesslog.inspector.web.pages import empty_page, gravest_first
from harnesslog.inspector.web.render import page
from harnesslog.inspector.web.selection import ROWS, ListQuery, Selection, select_fitting
from harnesslog.store import RunSummary, ToolGrouping, ToolOrder
from harnesslog.store.metadata import PREFIX

router = APIRouter()

_FEW = 8
_HOURLY_UP_TO = timedelta(days=2)
_GROUPINGS = ("model", "agent", "project", "user", "build", "sdk")


class TrendQuery(ListQuery):
    by: str = Field("model", max_length=4000, pattern=rf"^({'|'.join(_GROUPINGS)}|metadata\..+)$")
    tools: ToolGrouping = "tool"
    sort: ToolOrder = "errors"
    expand: Literal["spend", "tools"] | None = None  # This names the table that shows more than its first rows.


class AgentQuery(TrendQuery):
    # The id is in the query because a browser would resolve one such as ".." in a path.
    agent: str = Field(min_length=1, max_length=4000)


@router.get("/ui")
def overview(request: Request, reader: Reading, query: Annotated[TrendQuery, Query()]) -> Response:
    chosen = select_fitting(reader.store, query)
    trend = _trend(reader, query, chosen)
    if not trend["recent"] and not trend["open_incidents"].items and not trend["later_runs"]:
        return empty_page(request, reader, "Overview", chosen)
    return page(request, "overview.html", **trend)


@router.get("/ui/agent")
def agent(request: Request, reader: Reading, query: Annotated[AgentQuery, Query()]) -> Response:
    """Renders an agent's page. Its quota, rules and incidents are the present ones, whatever the range and filters."""
    chosen = select_fitting(reader.store, query)
    return page(
        request,
        "agent.html",
        **_trend(reader, query, chosen),
        agent=query.agent,
        builds=builds_with_sums(reader.store, chosen.filters)[:_FEW],
        quota_runs=_latest_with_quota(reader.runs(ROWS, agent=query.agent).items),
        rules=reader.store.alert_rules(query.agent),
        incidents=reader.store.incidents(agent=query.agent, limit=_FEW).items,
    )


def _trend(reader: Reader, query: TrendQuery, chosen: Selection) -> dict[str, Any]:
    store, filters = reader.store, chosen.filters
    (since, until), now = chosen.bounds(), chosen.now()
    step: Literal["day", "hour"] = "hour" if since and (until or now) - since <= _HOURLY_UP_TO else "day"
    found = store.overview(step, breakdown=False, **filters)
    timeline = charts.timeline(found.over_time, step, since, until, now)
    later = until.isoformat() if chosen.range and until else None
    return {
        "range": chosen.range,
        "overview": found,
        "warnings": gravest_first(found.warnings),
        "charts": charts.overview_charts(timeline.periods) if found.total.runs else [],
        "unit": timeline.unit,
        "later": later,
        "later_runs": store.count(**chosen.narrowed({"since": later, "until": None})) if later else 0,
        "open_incidents": store.incidents(state="open", agent=query.agent, limit=_FEW),
        "view": query,
        "sizes": (_FEW, ROWS),
        "groupings": [*_GROUPINGS, *(PREFIX + name for name in store.choices().metadata_keys if name != "sdk")],
        "spend": sorted(reader.usage(query.by, **filters).rows, key=lambda row: -(row.cost or 0)),
        "tools": store.tools(query.tools, query.sort, **filters),
        "recent": reader.runs(_FEW, **filters).items,
    }


def _latest_with_quota(newest_first: list[RunSummary]) -> list[RunSummary]:
    """Returns the latest run with a quota for each harness, since each harness has a plan of its own."""
    return list({str(run.metadata.get("sdk")): run for run in reversed(newest_first) if run.quota}.values())
