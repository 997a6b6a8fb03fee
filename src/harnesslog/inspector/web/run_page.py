"""The page of one run. Each tab has a template in `templates/run/`, and a function here for what it shows."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request
from fastapi.responses import RedirectResponse, Response
from pydantic import BaseModel, Field

from harnesslog.inspector import views
from harnesslog.inspector.http.parameters import Reading, StoredRun
from harnesslog.inspector.reading import Reader
from harnesslog.inspector.steps import Step, actor_labels, find_step, steps_of, threaded
from harnesslog.inspector.web import session_page
from harnesslog.inspector.web.render import page
from harnesslog.inspector.web.selection import summary_if_stored
from harnesslog.inspector.web.spending import causes_of_step, costliest_step, explained, spending
from harnesslog.record import FINAL_STATUSES, Run, known_sum
from harnesslog.record.views import depth_first
from harnesslog.store import NotFound, RunSummary

router = APIRouter()

STEPS_SHOWN = 2000
ENTRIES_SHOWN = 100
ARTIFACTS_SHOWN = 25
DESCENDANTS_SHOWN = 200
_TURNS_FOR_A_REMARK = 100


class RunQuery(BaseModel):
    tab: str = "timeline"
    step: str | None = None
    problems: bool = False
    actor: str | None = None
    offset: int | None = Field(None, ge=0)


Values = dict[str, Any]


@router.get("/ui/runs/{run_id}")
def run_page(request: Request, reader: Reading, run: StoredRun, query: Annotated[RunQuery, Query()]) -> Response:
    if query.tab not in TABS:
        raise NotFound(f"a run has no tab named {query.tab!r}")
    return page(
        request,
        "run/page.html",
        **_common(run),
        **TABS[query.tab](reader, run, query),
        tab=query.tab,
        checkpoints=reader.checkpoints(run.run_id),
        actions=reader.actions(run),
        place=session_page.place_of(reader, run),
        child_count=reader.store.count(parent=run.run_id),
    )


@router.get("/ui/runs/{run_id}/evidence")
def evidence(request: Request, reader: Reading, run: StoredRun, step: str) -> Response:
    """Renders only the pane with a step's details, which the script then puts in the page."""
    return page(request, "run/evidence.html", **_common(run), **_evidence(reader, run, find_step(_steps(run), step)))


@router.get("/ui/runs/{run_id}/costliest")
def costliest(request: Request, reader: Reading, run: StoredRun) -> Response:
    """Redirects to the costliest step. It is a route of its own so that the run's page need not find that step."""
    found = explained(reader, run)
    step = found and costliest_step(found)
    query = urlencode({"step": step} if step else {"tab": "usage"})
    return RedirectResponse(f"{request.scope['path'].removesuffix('/costliest')}?{query}")


def _common(run: Run) -> Values:
    live = run.status not in FINAL_STATUSES
    elapsed = (datetime.now(UTC) - run.started_at).total_seconds() if live else run.metrics.duration
    return {"run": run, "elapsed": max(elapsed or 0, 0) or None, "actor_names": actor_labels(run)}


def _steps(run: Run) -> list[Step]:
    return steps_of(run, live=run.status not in FINAL_STATUSES)


def _timeline(reader: Reader, run: Run, query: RunQuery) -> Values:
    steps = _steps(run)
    troubled = [step for step in steps if step.troubled]
    listed = troubled if query.problems else steps
    asked = None
    with suppress(NotFound):  # A link may name a step that a fuller record has replaced. The page then says so.
        asked = find_step(steps, query.step) if query.step else None
    offset = query.offset
    if offset is None:
        place = next((index for index, step in enumerate(listed) if step is asked), 0)
        offset = place - place % STEPS_SHOWN
    shown = listed[offset : offset + STEPS_SHOWN]
    most_telling = [step for step in shown if step.troubled] or [step for step in shown if step.tool] or shown or steps
    selected = asked or next(iter(most_telling), None)
    start, end = _extent(run, shown, whole=len(listed) <= STEPS_SHOWN)
    span = max(end - start, timedelta(milliseconds=1))

    def bar(step: Step) -> tuple[str, str] | None:
        """Returns the bar's left edge and width. A step that was never seen to end reaches the right edge."""
        if start == end or not (began := step.started_at or step.ended_at):
            return None
        ended = step.ended_at or (end if step.status in ("running", "unfinished") else began)
        return f"{min((began - start) / span, 0.994):.2%}", f"{max((ended - began) / span, 0.006):.2%}"

    return (_evidence(reader, run, selected) if selected else {"step": None}) | {
        "rows": [(step, bar(step)) for step in shown],
        "ticks": [(start - run.started_at + span * half / 2).total_seconds() for half in range(3)] * (end > start),
        "is_missing": bool(query.step and not asked),
        "step_count": len(steps),
        "troubled_count": len(troubled),
        "paging": (offset, STEPS_SHOWN, len(listed)),
    }


def _extent(run: Run, steps: list[Step], *, whole: bool) -> tuple[datetime, datetime]:
    moments = [moment for step in steps for moment in (step.started_at, step.ended_at) if moment]
    if whole or not moments:
        moments += [run.started_at, run.ended_at or run.started_at]
        if run.status not in FINAL_STATUSES:
            moments.append(datetime.now(UTC))
    return min(moments), max(moments)


def _evidence(reader: Reader, run: Run, step: Step) -> Values:
    # Finding the step's cost reads the session's earlier runs, so skip it if they are many, or if the run is live and
    # has any.
    found = explained(reader, run, _TURNS_FOR_A_REMARK if run.status in FINAL_STATUSES else 1)
    return {
        "step": step,
        "said": [message for message in run.messages if step.call and message.model_call_id == step.step_id],
        "asked": [tool for tool in run.tools if step.call and tool.model_call_id == step.step_id],
        "changes": [artifact for artifact in run.artifacts if artifact.tool_call_id == step.step_id],
        "hooks": [hook for hook in run.hooks if hook.tool_call_id == step.step_id],
        "carried": causes_of_step(found, run.run_id, step.step_id) if found else [],
    }


def _transcript(reader: Reader, run: Run, query: RunQuery) -> Values:
    entries, offset = views.log(run, query.actor) if query.actor else threaded(run), query.offset or 0
    return {
        "entries": entries[offset : offset + ENTRIES_SHOWN],
        "spawned": {actor.tool_call_id: actor.actor_id for actor in run.actors},
        "paging": (offset, ENTRIES_SHOWN, len(entries)),
    }


def _artifacts(reader: Reader, run: Run, query: RunQuery) -> Values:
    offset = query.offset or 0
    paging = (offset, ARTIFACTS_SHOWN, len(run.artifacts))
    # What the program attached would otherwise be lost behind a long list of files.
    ordered = sorted(run.artifacts, key=lambda artifact: artifact.kind == "file")
    return {"artifacts": ordered[offset : offset + ARTIFACTS_SHOWN], "paging": paging}


def _usage(reader: Reader, run: Run, query: RunQuery) -> Values:
    found = explained(reader, run)
    return {"spent": found and spending(found)}


def _setup(reader: Reader, run: Run, query: RunQuery) -> Values:
    offset = query.offset or 0
    return {
        "hooks": run.hooks[offset : offset + ENTRIES_SHOWN],
        "paging": (offset, ENTRIES_SHOWN, len(run.hooks)),
        "tool_names": {tool.tool_call_id: tool.name for tool in run.tools},
    }


def _related(reader: Reader, run: Run, query: RunQuery) -> Values:
    named = {"Parent run": run.parent_run_id, "Retry of": run.retry_of}
    found, is_whole = _descendants(reader, run)
    costs = [each.metrics.cost for each in found]
    return {
        "earlier": [(title, run_id, summary_if_stored(reader, run_id)) for title, run_id in named.items() if run_id],
        "tree": list(depth_first(found, lambda each: each.run_id, lambda each: each.parent_run_id)),
        "is_whole": is_whole,
        "tree_cost": known_sum(costs),
        "unpriced": costs.count(None),
        "follows_others": any(each.status not in FINAL_STATUSES for each in found),
    }


def _descendants(reader: Reader, run: Run) -> tuple[list[RunSummary], bool]:
    """Returns the nearest descendants, oldest first under each parent, and whether there are no others."""
    found: list[RunSummary] = []
    parents = [run.run_id]
    for parent in parents:  # The list grows during the loop.
        children = reader.runs(DESCENDANTS_SHOWN + 1 - len(found), parent=parent).items
        # Parents may form a circle, so the run itself is left out.
        children = [child for child in reversed(children) if child.run_id != run.run_id]
        found += children
        parents += [child.run_id for child in children]
        if len(found) > DESCENDANTS_SHOWN:
            return found[:DESCENDANTS_SHOWN], False
    return found, True


def _record_alone(reader: Reader, run: Run, query: RunQuery) -> Values:
    return {}


TABS: dict[str, Callable[[Reader, Run, RunQuery], Values]] = {
    "timeline": _timeline,
    "transcript": _transcript,
    "artifacts": _artifacts,
    "usage": _usage,
    "setup": _setup,
    "related": _related,
    "details": _record_alone,
}
