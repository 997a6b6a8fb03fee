"""A run as a tree of steps: model and tool calls, under the call that started their subagent."""

from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from harnesslog.record import Actor, Attempt, Message, ModelCall, Run, ToolCall
from harnesslog.record.views import depth_first, response_places, transcript
from harnesslog.store import NotFound


@dataclass(slots=True)
class Step:
    """One model call or tool call. With neither, it stands for failed requests that no response followed."""

    step_id: str
    name: str
    status: str
    actor_id: str | None
    started_at: datetime | None
    ended_at: datetime | None
    parent_id: str | None
    tool: ToolCall | None = None
    call: ModelCall | None = None
    subagent: Actor | None = None
    attempts: list[Attempt] = field(default_factory=list)
    depth: int = 0
    has_children: bool = False
    # If this is true, the response is incomplete only because its final counts were not reported.
    uncounted: bool = False

    @property
    def kind(self) -> str:
        return self.tool.kind if self.tool else "model"

    @property
    def duration(self) -> float | None:
        """Returns None if both ends have the same time, since a transcript may have only one timestamp for a step."""
        if self.started_at and self.ended_at and self.started_at < self.ended_at:
            return (self.ended_at - self.started_at).total_seconds()
        return None

    @property
    def troubled(self) -> bool:
        return (self.status not in ("ok", "running") and not self.uncounted) or bool(self.attempts)


def steps_of(run: Run, *, live: bool) -> list[Step]:
    """Returns the run's steps, with parents before their children, and otherwise in the order they began."""
    started_by = {actor.actor_id: actor.tool_call_id for actor in run.actors}
    subagents = {actor.tool_call_id: actor for actor in run.actors}
    calls = [_model_step(run, call, started_by.get(call.actor_id or ""), live) for call in run.model_calls]
    tools = [
        Step(
            tool.tool_call_id,
            tool.name,
            "running" if live and tool.status == "unfinished" else tool.status,
            tool.actor_id,
            tool.started_at,
            tool.ended_at,
            tool.parent_tool_call_id or started_by.get(tool.actor_id),
            tool=tool,
            subagent=subagents.get(tool.tool_call_id),
        )
        for tool in run.tools
    ]
    return _nested(run, [*calls, *_place_attempts(run, calls, started_by), *tools])


def find_step(steps: list[Step], step_id: str) -> Step:
    """Finds a step by its id. The id of a failed request leads to the response that followed it, once there is one."""
    for step in steps:
        if step.step_id == step_id or step_id in map(_attempt_step_id, step.attempts):
            return step
    raise NotFound(f"this run has no step with the id {step_id!r}")


def actor_labels(run: Run) -> dict[str, str]:
    """Returns each actor's label by its id. Those that share a name are numbered in the order they were started."""
    places: dict[str | None, int] = {tool.tool_call_id: place for place, tool in enumerate(run.tools)}
    actors = sorted(run.actors, key=lambda actor: places.get(actor.tool_call_id, -1))
    names = {actor.actor_id: actor.name or actor.actor_id for actor in actors}
    uses, seen = Counter(names.values()), Counter[str]()
    for actor_id, name in names.items():
        seen[name] += 1
        names[actor_id] = f"{name} #{seen[name]}" if uses[name] > 1 else name
    return names


def threaded(run: Run) -> list[Message | ToolCall]:
    """Returns the transcript with each subagent's part under its starting call, so that parallel ones do not mix."""
    started_by = {actor.actor_id: actor.tool_call_id for actor in run.actors}
    tree = depth_first(
        transcript(run),
        lambda entry: entry.tool_call_id if isinstance(entry, ToolCall) else "",
        lambda entry: started_by.get(entry.actor_id),
    )
    return [entry for _, entry in tree]


def _attempt_step_id(attempt: Attempt) -> str:
    return f"attempt-{attempt.attempt_id}"


def _model_step(run: Run, call: ModelCall, parent_id: str | None, live: bool) -> Step:
    status = "ok" if call.complete else "running" if live and not call.ended_at else "incomplete"
    name = call.model or "Model"
    step = Step(call.model_call_id, name, status, call.actor_id, call.started_at, call.ended_at, parent_id, call=call)
    # If a provider or an old transcript reports no final counts, every response is marked as incomplete.
    none_broke_off = run.metrics.incomplete_reasons == ["usage_missing"]
    step.uncounted = status == "incomplete" and (call.input_tokens is None or none_broke_off)
    return step


def _place_attempts(run: Run, calls: list[Step], started_by: dict[str, str | None]) -> list[Step]:
    """Puts each failed request under its actor's next response, and returns steps for those that had none."""
    responses: dict[str | None, list[tuple[datetime, Step]]] = defaultdict(list)
    for step in calls:
        if at := step.ended_at or step.started_at:
            responses[step.actor_id].append((at, step))
    for timed in responses.values():
        timed.sort(key=lambda pair: pair[0])
    unanswered: dict[str, Step] = {}
    for attempt in run.attempts:
        actor, timed = attempt.actor_id, responses[attempt.actor_id]
        place = bisect_left(timed, attempt.at or run.started_at, key=lambda pair: pair[0])
        if place < len(timed):
            timed[place][1].attempts.append(attempt)
            continue
        first = Step(
            _attempt_step_id(attempt), "Model request", "error", actor, attempt.at, None, started_by.get(actor)
        )
        step = unanswered.setdefault(actor, first)
        step.attempts.append(attempt)
        step.ended_at = attempt.at
    return list(unanswered.values())


def _nested(run: Run, steps: list[Step]) -> list[Step]:
    places = response_places(run)

    def order(step: Step) -> tuple[bool, datetime, int]:
        """Usage that belongs to no response has no time, and comes last."""
        response = step.tool.model_call_id if step.tool else step.step_id
        began = step.started_at or step.ended_at or run.started_at
        return step.actor_id is None, began, places.get(response, len(places))

    ordered: list[Step] = []
    tree = depth_first(
        sorted(steps, key=order), lambda step: step.step_id if step.tool else None, lambda step: step.parent_id
    )
    for depth, step in tree:
        step.depth = depth
        if ordered and step.depth > ordered[-1].depth:
            ordered[-1].has_children = True
        ordered.append(step)
    return ordered
