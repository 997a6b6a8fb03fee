"""The parts of a run while it is being gathered. They have the record's field names, with times in seconds."""

from typing import Any, Literal

from msgspec import Struct, field

from harnesslog.normalize.events import ActorStatus, TaskState
from harnesslog.record import MAIN_ACTOR, OperatorAction, ToolKind, ToolStatus


class Header(Struct, kw_only=True):
    """The fields of the record that no harness knows."""

    run_id: str
    started_at: float  # used only for a run none of whose events has a time
    source: Literal["live", "imported"] = "live"
    session_id: str | None = None
    agent_id: str | None = None
    user_id: str | None = None
    project: str | None = None
    build: str | None = None
    retry_of: str | None = None
    parent_run_id: str | None = None
    checkpoint_id: str | None = None
    trace_id: str | None = None
    parent_span_id: str | None = None
    trace_sampled: bool | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    operable: bool = False
    operator_actions: list[OperatorAction] = field(default_factory=list)


class Message(Struct):
    message_id: str
    role: Literal["user", "assistant", "system"]
    kind: Literal["text", "reasoning"]
    content: str | None
    actor_id: str
    model_call_id: str | None
    abandoned: bool
    at: float | None


class Tool(Struct):
    tool_call_id: str
    name: str
    kind: ToolKind
    arguments: Any
    actor_id: str
    parent_tool_call_id: str | None
    model_call_id: str | None
    started_at: float | None
    mutates: bool
    requested_arguments: Any
    waits: bool
    rewritten_by: str
    has_ended: bool = False  # it may have ended `unfinished`, if the harness gave up on it
    status: ToolStatus = "unfinished"
    result: Any = None
    exit_code: int | None = None
    ended_at: float | None = None


class Actor(Struct):
    actor_id: str
    kind: Literal["main", "subagent", "reviewer"] = "subagent"
    name: str | None = None
    parent_actor_id: str | None = None
    tool_call_id: str | None = None
    status: ActorStatus = "running"
    error: str | None = None
    started_at: float | None = None
    ended_at: float | None = None


class Task(Struct):
    task_id: str
    kind: Literal["command", "agent", "plan", "other"] = "other"
    description: str | None = None
    state: TaskState | None = None  # until an event tells
    tool_call_id: str | None = None
    actor_id: str = MAIN_ACTOR
    started_at: float | None = None
    ended_at: float | None = None
