"""The list of incidents, and the page of one, to which its alerts link."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import Response

from harnesslog.inspector.http.parameters import PathId, Reading
from harnesslog.inspector.web.render import page
from harnesslog.inspector.web.selection import ROWS, summary_if_stored
from harnesslog.sinks.alerts.notices import RESOLUTIONS
from harnesslog.store.incidents import IncidentState

router = APIRouter()


@router.get("/ui/incidents")
def incidents(
    request: Request,
    reader: Reading,
    state: IncidentState | None = None,
    agent: Annotated[str | None, Query(max_length=4000)] = None,
    cursor: str | None = None,
) -> Response:
    found = reader.store.incidents(state=state, agent=agent, limit=ROWS, cursor=cursor)
    return page(request, "incidents.html", page=found, state=state, rules=reader.store.alert_rules(agent))


@router.get("/ui/incidents/{incident_id}")
def incident(request: Request, reader: Reading, incident_id: PathId) -> Response:
    found = reader.store.incident(incident_id)
    runs = [run for run_id in found.run_ids[:ROWS] if (run := summary_if_stored(reader, run_id))]
    return page(request, "incident.html", incident=found, runs=runs, resolutions=RESOLUTIONS)
