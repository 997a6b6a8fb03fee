"""A run as a trajectory in Harbor's Agent Trajectory Interchange Format, version 1.7.

A model response is one step, with its text, its tool calls and their results. Subagents are embedded trajectories.
What the format has no field for goes in `extra`, and what is unknown is left out.
"""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from harnesslog.harnesses.registry import HARNESSES
from harnesslog.record.parts import MAIN_ACTOR, Actor, Message, ModelCall, ToolCall
from harnesslog.record.run import Run
from harnesslog.record.usage import Usage
from harnesslog.record.views import transcript

Json = dict[str, Any]

_RUN_EXTRA = {"status", "stop_reason", "error", "warnings", "attempts", "tasks", "artifacts", "metadata"}
_RUN_EXTRA |= {"agent_id", "user_id", "project", "build", "parent_run_id", "cwd", "content_recorded"}
_RUN_EXTRA |= {"setup", "hooks", "quota", "scores"}


@dataclass
class _Step:
    at: datetime | None
    call: ModelCall | None = None
    messages: list[Message] = field(default_factory=list)
    tools: list[ToolCall] = field(default_factory=list)


def trajectory(run: Run) -> Json:
    steps = _steps_by_actor(run)
    known = {actor.actor_id: actor for actor in run.actors}
    subagents = [known.get(name) or Actor.model_validate({"actor_id": name}) for name in steps if name != MAIN_ACTOR]
    spawned = defaultdict(list)
    for actor in subagents:
        spawned[actor.tool_call_id].append({"trajectory_id": f"{run.run_id}/{actor.actor_id}"})

    def document(name: str, model: str | None, actor_id: str, usage: Usage) -> Json:
        versions = run.metadata.get("versions")
        version = (versions.get("cli") or versions.get("sdk")) if isinstance(versions, dict) else None
        # ATIF requires at least one step, and a run that failed to start has none.
        own = steps.get(actor_id) or [_Step(run.started_at)]
        return {
            "schema_version": "ATIF-v1.7",
            "session_id": run.session_id or run.run_id,
            "trajectory_id": run.run_id if actor_id == MAIN_ACTOR else f"{run.run_id}/{actor_id}",
            "agent": _known(name=name, version=str(version or "unknown"), model_name=model),
            "steps": [_step(number, step, spawned) for number, step in enumerate(own, 1)],
            "final_metrics": {**_metrics(usage, "total_"), "total_steps": len(own)},
        }

    sdk = str(run.metadata.get("sdk") or "unknown")
    harness = HARNESSES.known_as(sdk)
    root = document((harness and harness.atif_name) or sdk, run.model, MAIN_ACTOR, run.metrics)
    root["final_metrics"] |= _known(total_cost_usd=run.metrics.cost)
    root["final_metrics"]["extra"] = run.metrics.model_dump(mode="json", exclude_none=True)
    root["extra"] = run.model_dump(mode="json", include=_RUN_EXTRA, exclude_none=True)
    if not run.content_recorded:
        root["notes"] = "Content was not recorded, so messages, arguments and results are empty."
    if subagents:
        root["subagent_trajectories"] = [
            {
                **document(actor.name or actor.kind, actor.model, actor.actor_id, actor.usage),
                "extra": actor.model_dump(mode="json", exclude={"usage"}, exclude_none=True),
            }
            for actor in subagents
        ]
    return root


def _steps_by_actor(run: Run) -> dict[str, list[_Step]]:
    steps: dict[str, list[_Step]] = defaultdict(list)
    calls = {call.model_call_id: call for call in run.model_calls if call.actor_id}
    of_call: dict[str, _Step] = {}
    for entry in transcript(run):
        call = calls.get(entry.model_call_id or "")
        step = of_call.get(entry.model_call_id or "")
        if step is None:
            step = _Step(entry.at if isinstance(entry, Message) else entry.started_at, call)
            steps[entry.actor_id].append(step)
        if call:
            of_call[call.model_call_id] = step
        if isinstance(entry, Message):
            step.messages.append(entry)
        else:
            step.tools.append(entry)
    for name, call in calls.items():
        if name not in of_call:  # a response with nothing to show, which still spent tokens
            steps[str(call.actor_id)].append(_Step(call.ended_at, call))
    for own in steps.values():
        if all(step.at for step in own):
            own.sort(key=lambda step: step.at or run.started_at)
    return steps


def _step(number: int, step: _Step, spawned: dict[str | None, list[dict[str, str]]]) -> Json:
    def words(kind: str) -> str:
        return "\n".join(said.content for said in step.messages if said.kind == kind and said.content)

    role = "assistant" if step.call or step.tools else step.messages[0].role if step.messages else "system"
    common = _known(step_id=number, timestamp=step.at and step.at.isoformat(), message=words("text"))
    if role != "assistant":
        return {**common, "source": role}
    results = [_result(tool, spawned.get(tool.tool_call_id)) for tool in step.tools]
    call = step.call
    return _known(
        **common,
        source="agent",
        model_name=call and call.model,
        reasoning_content=words("reasoning") or None,
        tool_calls=[_tool_call(tool) for tool in step.tools] or None,
        observation={"results": results} if results else None,
        metrics=call and _metrics(call, ""),
        llm_call_count=1 if call else None,
        extra=_known(
            purpose=call and call.purpose,
            stop_reason=call and call.stop_reason,
            abandoned=any(said.abandoned for said in step.messages) or None,
        )
        or None,
    )


def _tool_call(tool: ToolCall) -> Json:
    arguments = tool.arguments if isinstance(tool.arguments, dict) else _known(input=tool.arguments)
    extra = _known(kind=tool.kind, parent_tool_call_id=tool.parent_tool_call_id)
    return {"tool_call_id": tool.tool_call_id, "function_name": tool.name, "arguments": arguments, "extra": extra}


def _result(tool: ToolCall, subagents: list[dict[str, str]] | None) -> Json:
    is_text = tool.result is None or isinstance(tool.result, str)
    return _known(
        source_call_id=tool.tool_call_id,
        content=tool.result if is_text else json.dumps(tool.result, ensure_ascii=False),
        subagent_trajectory_ref=subagents,
        extra=_known(status=tool.status, exit_code=tool.exit_code),
    )


def _metrics(usage: Usage, prefix: str) -> Json:
    counts = _known(
        prompt_tokens=usage.input_tokens, completion_tokens=usage.output_tokens, cached_tokens=usage.cache_read_tokens
    )
    extra = _known(cache_write_tokens=usage.cache_write_tokens, reasoning_tokens=usage.reasoning_tokens)
    return {**{prefix + name: count for name, count in counts.items()}, **_known(extra=extra or None)}


def _known(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
