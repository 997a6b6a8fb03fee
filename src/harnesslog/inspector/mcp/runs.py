"""The tools that find and read runs."""

from functools import partial
from typing import Annotated, Any, Literal

import anyio
from pydantic import Field

from harnesslog.analysis.gists import gist
from harnesslog.analysis.problems import problems
from harnesslog.inspector import views
from harnesslog.inspector.caps import FIELD, PREVIEW, as_text, cap_entries, cap_parts, shorten
from harnesslog.inspector.mcp.replies import Filters, Limit, Offset, RunId, as_tool_errors, fitted, given
from harnesslog.inspector.mcp.sdk import ToolError
from harnesslog.inspector.reading import Reader
from harnesslog.inspector.steps import Step, find_step, steps_of
from harnesslog.record import FINAL_STATUSES, Run, RunWarning
from harnesslog.record.content import size_of
from harnesslog.store import RunOrder

DEFAULT_WAIT = 45
# Clients commonly give up on a call after a minute.
LONGEST_WAIT = 55
_MOST_HOOKS = 20

StepField = Literal["arguments", "result"]


class RunTools:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def list_runs(
        self,
        filters: Filters | None = None,
        limit: Limit = 10,
        cursor: Annotated[str | None, Field(description="The `next_cursor` of the reply before.")] = None,
        sort: Annotated[RunOrder, Field(description="The largest come first, and the unknown last.")] = "newest",
    ) -> str:
        """List runs, newest or largest first, with their status, usage and warnings."""
        return fitted(lambda count: self._reader.runs(count, cursor, sort, **given(filters)), limit)

    async def inspect_run(
        self,
        run_id: RunId,
        step: Annotated[str | None, Field(description="A `step_id`, to get that step with its content.")] = None,
        field: Annotated[StepField | None, Field(description="With a tool's step: read this in pieces.")] = None,
        offset: Offset = 0,
        wait: Annotated[bool, Field(description="First wait until the run settles or is blocked.")] = False,
        max_wait_seconds: Annotated[float, Field(ge=0, description=f"{LONGEST_WAIT} at most.")] = DEFAULT_WAIT,
    ) -> str:
        """Inspect a run: outcome, problems, usage, scores, set-up, hooks and a short list of its model and tool calls.

        Name a `step` to expand it. With `wait`, the reply's `call_again` says whether to wait again.
        """
        if field and step is None:
            raise ToolError("`field` needs a `step`")
        if wait:
            with as_tool_errors():
                run_id = await self._reader.wait(run_id, min(max_wait_seconds, LONGEST_WAIT))
        return await anyio.to_thread.run_sync(self._inspect, run_id, step, field, offset)

    def get_transcript(
        self,
        run_id: RunId,
        actor_id: Annotated[str | None, Field(description="Only this actor's part, such as `main`.")] = None,
        offset: Offset = 0,
        limit: Limit = 50,
        max_chars: Annotated[int, Field(ge=1, le=FIELD, description="Longer content is cut.")] = PREVIEW,
    ) -> str:
        """Read a run's messages and tool calls in order."""
        with as_tool_errors():
            entries = views.log(self._reader.run(run_id), actor_id)

        def page(count: int) -> object:
            return views.sliced(cap_entries(entries[offset : offset + count], max_chars), len(entries), offset)

        return fitted(page, limit)

    def get_artifacts(
        self,
        run_id: RunId,
        artifact_id: Annotated[str | None, Field(description="Read this artifact's content.")] = None,
        offset: Offset = 0,
    ) -> str:
        """List the files that a run changed and its structured output, or read the diff or value of one."""
        with as_tool_errors():
            run = self._reader.run(run_id)
            if artifact_id is not None:
                return _text_piece(views.artifact_content(run, artifact_id), offset)
        return fitted(partial(views.manifest, run, offset), 100)

    def _inspect(self, run_id: str, step_id: str | None, field: StepField | None, offset: int) -> str:
        with as_tool_errors():
            # The summary is read first, so that if it says that the run has settled, the steps are all there.
            summary = self._reader.summary(run_id)
            run = self._reader.run(summary.run_id)
            steps = steps_of(run, live=run.status not in FINAL_STATUSES)
            step = None if step_id is None else find_step(steps, step_id)
        if step and field:
            if not step.tool:
                raise ToolError("only a tool's step has `arguments` and a `result`")
            return _text_piece(as_text(getattr(step.tool, field)), offset)
        progress = _progress(summary.status)
        if step:
            return fitted(lambda limit: progress | _expanded(run, step, limit), FIELD)
        head = progress | {
            "problems": [_problem(warning) for warning in problems(run)],
            "run": summary,
            "input": shorten(run.input, PREVIEW),
            "content": shorten(run.content, PREVIEW),
        }
        if not offset:
            head |= {
                "setup": run.setup and shorten(run.setup.model_dump(exclude_defaults=True), 4 * PREVIEW),
                "hooks": cap_parts("hooks", run.hooks[:_MOST_HOOKS], PREVIEW // 10),
                "scores": shorten([score.model_dump(mode="json") for score in run.scores], 4 * PREVIEW),
            }

        def page(count: int) -> object:
            listed = [_compact(step) for step in steps[offset : offset + count]]
            return head | {"steps": views.sliced(listed, len(steps), offset)}

        return fitted(page, 100)


def _progress(status: str) -> dict[str, Any]:
    if status in FINAL_STATUSES:
        return {"done": True, "call_again": False}
    if status == "blocked":
        return {"done": False, "call_again": False, "hint": "The run waits for an approval. Waiting will not help."}
    return {"done": False, "call_again": True, "hint": "The run is live. Call again with wait=true."}


def _problem(warning: RunWarning) -> dict[str, Any]:
    fields = warning.model_dump(include={"type", "severity", "message", "action"})
    return fields | {"seen": shorten(warning.evidence[0], PREVIEW // 4) if warning.evidence else None}


def _compact(step: Step) -> dict[str, Any]:
    fields: dict[str, Any] = {"step_id": step.step_id, "kind": step.kind, "name": step.name, "status": step.status}
    fields |= {"actor_id": step.actor_id, "depth": step.depth, "duration": step.duration}
    if tool := step.tool:
        fields |= {"gist": gist(tool.arguments), "result_size": None if tool.result is None else size_of(tool.result)}
    if step.call:
        fields |= {"input_tokens": step.call.input_tokens, "output_tokens": step.call.output_tokens}
    return fields | ({"failed_attempts": len(step.attempts)} if step.attempts else {})


def _expanded(run: Run, step: Step, limit: int) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "step": _compact(step),
        "attempts": cap_parts("attempts", step.attempts[:20], limit // 20),
    }
    if step.tool:
        artifacts = [artifact for artifact in run.artifacts if artifact.tool_call_id == step.step_id]
        fields["tool"] = cap_entries([step.tool], limit)[0]
        fields["artifacts"] = cap_parts("artifacts", artifacts[:20], limit // 4)
        hooks = [hook for hook in run.hooks if hook.tool_call_id == step.step_id]
        fields["hooks"] = cap_parts("hooks", hooks[:_MOST_HOOKS], limit // 4)
    if step.call:
        said = [message for message in run.messages if message.model_call_id == step.step_id]
        fields |= {"model_call": step.call, "messages": cap_entries(said, limit)}
    return fields


def _text_piece(text: str, offset: int) -> str:
    def piece(length: int) -> object:
        end = offset + length
        return {"text": text[offset:end], "total": len(text), "next_offset": end if end < len(text) else None}

    return fitted(piece, FIELD)
