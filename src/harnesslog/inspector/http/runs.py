"""Routes over one run."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse, Response

from harnesslog.inspector import views
from harnesslog.inspector.caps import EXPANDED, FIELD, as_text, cap_entries, cap_parts, cap_run
from harnesslog.inspector.http.parameters import PROBLEMS, PathId, Reading, RunId, StoredRun, reply
from harnesslog.inspector.reading import BranchedCheckpoint
from harnesslog.inspector.views import ArtifactEntry, Counts, Slice, find_part, sliced
from harnesslog.record import Actor, Hook, Message, OperatorAction, Run, Task, ToolCall
from harnesslog.record.content import cut_mark
from harnesslog.store import NotFound

router = APIRouter(responses=PROBLEMS, tags=["Runs"])

Offset = Annotated[int, Query(ge=0, le=10**12, description="How many to skip.")]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items to return.")]
MaxChars = Annotated[int, Query(ge=1, le=EXPANDED, description="Longer content is cut, and marked with its size.")]
_TEXT: dict[str, Any] = {"response_class": Response, "responses": {200: {"content": {"text/plain": {}}}}}


@router.get("/runs/{run_id}", response_model=Run)
def get_run(run: StoredRun, max_chars: MaxChars = FIELD) -> Response:
    """Returns the whole run, as `harnesslog show --json` prints it, with long content cut."""
    return reply(cap_run(run, max_chars))


@router.get("/agents/{agent_id:path}/runs/{run_id}", response_model=Run)
def get_agent_run(
    run: StoredRun,
    agent_id: PathId,
    session_id: Annotated[str | None, Query(description="If given, the run must be of this session.")] = None,
    max_chars: MaxChars = FIELD,
) -> Response:
    """Returns the whole run, if it is this agent's."""
    if run.agent_id != agent_id or session_id not in (None, run.session_id):
        raise NotFound(f"the run {run.run_id!r} belongs to another agent or session")
    return reply(cap_run(run, max_chars))


@router.get("/runs/{run_id}/wait", response_model=Run)
async def wait_for_run(
    request: Request,
    reader: Reading,
    run_id: RunId,
    timeout: Annotated[float, Query(ge=0, le=300, description="The longest to wait, in seconds.")] = 45,
    max_chars: MaxChars = FIELD,
) -> Response:
    """Returns the run once it has settled or is `blocked`, or as it is after the timeout. Its `status` says which."""

    async def give_up() -> bool:
        return request.app.state.stopping() or await request.is_disconnected()

    run_id = await reader.wait(run_id, timeout, give_up)
    return await run_in_threadpool(lambda: get_run(reader.run(run_id), max_chars))


@router.get("/runs/{run_id}/messages", response_model=Slice[Message])
def list_messages(run: StoredRun, offset: Offset = 0, limit: Limit = 200, max_chars: MaxChars = FIELD) -> Response:
    """Returns what was said, by every actor."""
    return _parts(run, "messages", offset, limit, max_chars)


@router.get("/runs/{run_id}/transcript", response_model=Slice[Message | ToolCall])
def get_transcript(run: StoredRun, offset: Offset = 0, limit: Limit = 200, max_chars: MaxChars = FIELD) -> Response:
    """Returns messages and tool calls, in the order they began."""
    return _entries(views.log(run), offset, limit, max_chars)


@router.get("/runs/{run_id}/tools/{tool_call_id}", response_model=ToolCall)
def get_tool_call(run: StoredRun, tool_call_id: PathId, max_chars: MaxChars = FIELD) -> Response:
    """Returns one tool call."""
    return reply(cap_entries([find_part(run.tools, "tools", tool_call_id)], max_chars)[0])


@router.get("/runs/{run_id}/tools/{tool_call_id}/result", **_TEXT)
def get_tool_result(
    run: StoredRun, tool_call_id: PathId, offset: Offset = 0, max_chars: MaxChars = EXPANDED
) -> Response:
    """Returns a tool's result as plain text.

    If there is more, `X-Next-Offset` holds the `offset` at which it goes on.
    """
    return _text(as_text(find_part(run.tools, "tools", tool_call_id).result), offset, max_chars)


@router.get("/runs/{run_id}/actors", response_model=Slice[Actor])
def list_actors(run: StoredRun, offset: Offset = 0, limit: Limit = 200) -> Response:
    """Returns the main agent and its subagents, each with its own usage."""
    return _parts(run, "actors", offset, limit, FIELD)


@router.get("/runs/{run_id}/actors/counts", response_model=Counts)
def count_actors(run: StoredRun) -> Response:
    """Returns how many actors there are of each status and kind."""
    return reply(views.counts([actor.status for actor in run.actors], [actor.kind for actor in run.actors]))


@router.get("/runs/{run_id}/actors/{actor_id}/logs", response_model=Slice[Message | ToolCall])
def get_actor_log(
    run: StoredRun, actor_id: PathId, offset: Offset = 0, limit: Limit = 200, max_chars: MaxChars = FIELD
) -> Response:
    """Returns one actor's part of the transcript."""
    return _entries(views.log(run, actor_id), offset, limit, max_chars)


@router.get("/runs/{run_id}/tasks", response_model=Slice[Task])
def list_tasks(run: StoredRun, offset: Offset = 0, limit: Limit = 200) -> Response:
    """Returns background work and the items of the agent's plan."""
    return _parts(run, "tasks", offset, limit, FIELD)


@router.get("/runs/{run_id}/tasks/counts", response_model=Counts)
def count_tasks(run: StoredRun) -> Response:
    """Returns how many tasks there are of each state and kind."""
    return reply(views.counts([task.state for task in run.tasks], [task.kind for task in run.tasks]))


@router.get("/runs/{run_id}/hooks", response_model=Slice[Hook])
def list_hooks(run: StoredRun, offset: Offset = 0, limit: Limit = 200) -> Response:
    """Returns the hooks and permission callbacks that acted or failed."""
    return _parts(run, "hooks", offset, limit, FIELD)


@router.get("/runs/{run_id}/artifacts", response_model=Slice[ArtifactEntry])
def list_artifacts(run: StoredRun, offset: Offset = 0, limit: Limit = 200) -> Response:
    """Lists the changed files and the structured output, without their content."""
    return reply(views.manifest(run, offset, limit))


@router.get("/runs/{run_id}/artifacts/{artifact_id}/content", **_TEXT)
def get_artifact_content(
    run: StoredRun, artifact_id: PathId, offset: Offset = 0, max_chars: MaxChars = EXPANDED
) -> Response:
    """Returns the stored diff or structured output, always as plain text, and paged like a tool's result."""
    return _text(views.artifact_content(run, artifact_id), offset, max_chars)


@router.get("/runs/{run_id}/checkpoints", response_model=Slice[BranchedCheckpoint])
def list_checkpoints(reader: Reading, run_id: RunId, offset: Offset = 0, limit: Limit = 200) -> Response:
    """Returns the run's checkpoints, each with the runs that were branched from it."""
    found = reader.checkpoints(reader.store.summary(run_id).run_id)
    return reply(sliced(found[offset : offset + limit], len(found), offset))


@router.get("/runs/{run_id}/actions", response_model=Slice[OperatorAction])
def list_actions(reader: Reading, run: StoredRun, offset: Offset = 0, limit: Limit = 200) -> Response:
    """Returns what operators asked of the run, with those requests that never reached it."""
    found = reader.actions(run)
    return reply(sliced(found[offset : offset + limit], len(found), offset))


def _parts(run: Run, name: str, offset: int, limit: int, max_chars: int) -> Response:
    parts = getattr(run, name)
    return reply(sliced(cap_parts(name, parts[offset : offset + limit], max_chars), len(parts), offset))


def _entries(entries: list[Message | ToolCall], offset: int, limit: int, max_chars: int) -> Response:
    return reply(sliced(cap_entries(entries[offset : offset + limit], max_chars), len(entries), offset))


def _text(text: str, offset: int, max_chars: int) -> Response:
    end = offset + max_chars
    headers = {"X-Total-Characters": str(len(text))}
    if end >= len(text):
        return PlainTextResponse(text[offset:], headers=headers)
    return PlainTextResponse(text[offset:end] + cut_mark(len(text)), headers=headers | {"X-Next-Offset": str(end)})
