"""The page of one run. Each tab has a template in `templates/run/`, and a function here for what it shows."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import Response
from pydantic import BaseModel, Field

from harnesslog.inspector import views
from harnesslog.inspector.http.parameters import Reading, StoredRun
from harnesslog.inspector.reading import Reader
from harnesslog.inspector.steps import Step, find_step, steps_of
from harnesslog.inspector.web.render import page
from harnesslog.record import FINAL_STATUSES, Run
from harnesslog.store import AmbiguousRunId, NotFound, RunSummary

router = APIRouter()

STEPS_SHOWN = 2000
ENTRIES_SHOWN = 100
ARTIFACTS_SHOWN = 25


class RunQuery(BaseModel):
    tab: str = "timeline"
    step: str | None = None
    problems: bool = False
    actor: str | None = None
    offset: int | None = Field(None, ge=0)
    cursor: str | None = None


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
        child_count=reader.store.count(parent=run.run_id),
    )


@router.get("/ui/runs/{run_id}/evidence")
def evidence(request: Request, run: StoredRun, step: str) -> Response:
    """The evidence pane alone, which the script puts in place."""
    return page(request, "run/evidence.html", **_common(run), **_evidence(run, find_step(_steps(run), step)))


def _common(run: Run) -> Values:
    live = run.status not in FINAL_STATUSES
    elapsed = (datetime.now(UTC) - run.started_at).total_seconds() if live else run.metrics.duration
    names = {actor.actor_id: actor.name or actor.actor_id for actor in run.actors}
    return {"run": run, "elapsed": elapsed and max(elapsed, 0), "actor_names": names}


def _steps(run: Run) -> list[Step]:
    return steps_of(run, live=run.status not in FINAL_STATUSES)


def _timeline(reader: Reader, run: Run, query: RunQuery) -> Values:
    steps = _steps(run)
    troubled = [step for step in steps if step.troubled]
    listed = troubled if query.problems else steps
    most_telling = troubled or [step for step in steps if step.tool] or steps
    selected = find_step(steps, query.step) if query.step else next(iter(most_telling), None)
    offset = query.offset
    if offset is None:
        place = next((index for index, step in enumerate(listed) if step.step_id == query.step), 0)
        offset = place - place % STEPS_SHOWN
    shown = listed[offset : offset + STEPS_SHOWN]
    start, end = _extent(run, shown, whole=len(listed) <= STEPS_SHOWN)
    span = max(end - start, timedelta(milliseconds=1))

    def bar(step: Step) -> tuple[str, str] | None:
        """Left edge and width. A step that was never seen to end reaches the right edge."""
        if not (began := step.started_at or step.ended_at):
            return None
        ended = step.ended_at or (end if step.status in ("running", "unfinished") else began)
        return f"{min((began - start) / span, 0.994):.2%}", f"{max((ended - began) / span, 0.006):.2%}"

    return (_evidence(run, selected) if selected else {"step": None}) | {
        "rows": [(step, bar(step)) for step in shown],
        "ticks": [(start - run.started_at + span * half / 2).total_seconds() for half in range(3)],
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


def _evidence(run: Run, step: Step) -> Values:
    return {
        "step": step,
        "said": [message for message in run.messages if step.call and message.model_call_id == step.step_id],
        "asked": [tool for tool in run.tools if step.call and tool.model_call_id == step.step_id],
        "changes": [artifact for artifact in run.artifacts if artifact.tool_call_id == step.step_id],
        "hooks": [hook for hook in run.hooks if hook.tool_call_id == step.step_id],
    }


def _transcript(reader: Reader, run: Run, query: RunQuery) -> Values:
    entries, offset = views.log(run, query.actor), query.offset or 0
    return {"entries": entries[offset : offset + ENTRIES_SHOWN], "paging": (offset, ENTRIES_SHOWN, len(entries))}


def _artifacts(reader: Reader, run: Run, query: RunQuery) -> Values:
    offset = query.offset or 0
    paging = (offset, ARTIFACTS_SHOWN, len(run.artifacts))
    return {"artifacts": run.artifacts[offset : offset + ARTIFACTS_SHOWN], "paging": paging}


def _setup(reader: Reader, run: Run, query: RunQuery) -> Values:
    offset = query.offset or 0
    return {
        "hooks": run.hooks[offset : offset + ENTRIES_SHOWN],
        "paging": (offset, ENTRIES_SHOWN, len(run.hooks)),
        "tool_names": {tool.tool_call_id: tool.name for tool in run.tools},
    }


def _related(reader: Reader, run: Run, query: RunQuery) -> Values:
    named = {"Parent run": run.parent_run_id, "Retry of": run.retry_of}
    return {
        "earlier": [(title, run_id, _stored(reader, run_id)) for title, run_id in named.items() if run_id],
        "children": reader.runs(cursor=query.cursor, parent=run.run_id),
        "siblings": reader.runs(10, session=run.session_id).items if run.session_id else [],
    }


def _stored(reader: Reader, run_id: str) -> RunSummary | None:
    try:
        summary = reader.summary(run_id)
    except (NotFound, AmbiguousRunId):
        return None
    return summary if summary.run_id == run_id else None


def _record_alone(reader: Reader, run: Run, query: RunQuery) -> Values:
    return {}


TABS: dict[str, Callable[[Reader, Run, RunQuery], Values]] = {
    "timeline": _timeline,
    "transcript": _transcript,
    "artifacts": _artifacts,
    "usage": _record_alone,
    "setup": _setup,
    "related": _related,
    "details": _record_alone,
}
