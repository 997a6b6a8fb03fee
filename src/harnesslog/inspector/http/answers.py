"""Routes that explain a cost, compare builds, report on runs and list incidents."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from fastapi.responses import PlainTextResponse, Response
from pydantic import BaseModel, ConfigDict, Field

from harnesslog.analysis.causes import Explanation
from harnesslog.analysis.report import Report
from harnesslog.inspector.http.parameters import PROBLEMS, FilterQuery, PathId, Reading, RunId, reply
from harnesslog.inspector.reading import Text
from harnesslog.store import Page
from harnesslog.store.builds import Build
from harnesslog.store.incidents import AlertRule, Incident, IncidentState

router = APIRouter(responses=PROBLEMS)


class CompareQuery(FilterQuery):
    old: str = Field(max_length=4000, description="The build to compare with.")
    new: str = Field(max_length=4000, description="The build to judge.")


class ReportQuery(FilterQuery):
    content: bool = Field(False, description="Add the start of prompts, answers, failed calls and evidence.")
    format: Literal["json", "markdown"] = "json"


class AgentQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    agent: Text = Field(None, description="An `agent_id`.")


class IncidentsQuery(AgentQuery):
    state: IncidentState | None = None
    limit: int = Field(50, ge=1, le=1000, description="The most items to return.")
    cursor: str | None = Field(None, description="The `next_cursor` of the page before.")


@router.get("/runs/{run_id}/explanation", response_model=Explanation, tags=["Runs"])
def explain_run(reader: Reading, run_id: RunId) -> Response:
    """Returns a run's input tokens by cause, as `harnesslog explain --json` prints them."""
    return reply(reader.explain(run_id))


@router.get("/sessions/{session_id:path}/explanation", response_model=Explanation, tags=["Sessions"])
def explain_session(reader: Reading, session_id: PathId) -> Response:
    """Returns the input tokens of all of a session's runs, by cause."""
    return reply(reader.explain_session(session_id))


@router.get("/builds", tags=["Builds"])
def list_builds(reader: Reading, query: Annotated[FilterQuery, Query()]) -> list[Build]:
    """Returns the builds that have a matching run, in the order in which they first ran."""
    return reader.store.builds(**query.filters())


@router.get("/comparison", tags=["Builds"])
def compare_builds(reader: Reading, query: Annotated[CompareQuery, Query()]) -> dict[str, Any]:
    """Says whether the new build is worse beyond chance, as `harnesslog compare --json` prints it."""
    return reader.compare(query.old, query.new, **query.filters()).to_dict()


@router.get("/report", response_model=Report, responses={200: {"content": {"text/markdown": {}}}}, tags=["Usage"])
def get_report(reader: Reading, query: Annotated[ReportQuery, Query()]) -> Response:
    """Says what happened in the matching runs, as `harnesslog report` prints it."""
    report = reader.report(content=query.content, **query.filters())
    if query.format == "markdown":
        return PlainTextResponse(report.markdown(content=query.content), media_type="text/markdown")
    return reply(report)


@router.get("/incidents", response_model=Page[Incident], tags=["Alerts"])
def list_incidents(reader: Reading, query: Annotated[IncidentsQuery, Query()]) -> Response:
    """Returns incidents, newest first, as `harnesslog incidents --json` prints them."""
    return reply(reader.store.incidents(**query.model_dump()))


@router.get("/incidents/{incident_id}", response_model=Incident, tags=["Alerts"])
def get_incident(reader: Reading, incident_id: str) -> Response:
    """Returns one incident with its runs, by its id or a unique prefix."""
    return reply(reader.store.incident(incident_id))


@router.get("/alert-rules", tags=["Alerts"])
def list_alert_rules(reader: Reading, query: Annotated[AgentQuery, Query()]) -> list[AlertRule]:
    """Returns the rules that programs have declared, or those of them that cover one agent."""
    return reader.store.alert_rules(query.agent)
