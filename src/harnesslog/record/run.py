"""A run: one harness turn and the work that it caused."""

from typing import Any, Literal

from pydantic import AwareDatetime, Field

from harnesslog.record.base import Model
from harnesslog.record.parts import (
    Actor,
    Artifact,
    Attempt,
    Hook,
    Message,
    ModelCall,
    OperatorAction,
    RunError,
    RunWarning,
    Score,
    Task,
    ToolCall,
)
from harnesslog.record.setup import QuotaWindow, Setup
from harnesslog.record.usage import Metrics

SCHEMA_VERSION = 2

Status = Literal[
    "queued", "planning", "running", "blocked", "finalizing", "completed", "failed", "cancelled", "stopped", "lost"
]
FINAL_STATUSES = frozenset({"completed", "failed", "cancelled", "stopped", "lost"})

# The lists that grow with a run, and the field that identifies an item of each.
PART_KEYS = {
    "tools": "tool_call_id",
    "model_calls": "model_call_id",
    "messages": "message_id",
    "attempts": "attempt_id",
    "actors": "actor_id",
    "tasks": "task_id",
    "artifacts": "artifact_id",
    "hooks": "hook_id",
}


class RunHeader(Model):
    """What a run says about itself as a whole."""

    schema_version: int = Field(default=SCHEMA_VERSION, description="The version of this format.")
    run_id: str
    source: Literal["live", "imported"] = "live"
    trigger: Literal["prompt", "background"] = Field(
        default="prompt", description="`background`: the harness started it."
    )
    session_id: str | None = Field(default=None, description="The scope's session, else the native one.")
    native_session_id: str | None = Field(default=None, description="Claude's session id or Codex's thread id.")
    native_turn_id: str | None = Field(
        default=None, description="The uuid of Claude's prompt entry, or Codex's turn id."
    )
    native_leaf_id: str | None = Field(
        default=None, description="The uuid of Claude's last entry of the run, for forking."
    )
    agent_id: str | None = None
    user_id: str | None = None
    project: str | None = None
    build: str | None = None
    retry_of: str | None = None
    parent_run_id: str | None = None
    checkpoint_id: str | None = Field(default=None, description="The checkpoint that this run branched from.")
    operable: bool = Field(default=False, description="Whether an operator may stop it or send it messages.")
    trace_id: str | None = Field(default=None, description="The caller's OpenTelemetry trace, in hexadecimal.")
    parent_span_id: str | None = Field(default=None, description="The caller's current span, in hexadecimal.")
    trace_sampled: bool | None = Field(default=None, description="Whether the caller's trace is being recorded.")
    metadata: dict[str, Any] = Field(
        default_factory=dict, description="The scope's keys, plus the reserved `sdk` and `versions`."
    )
    cwd: str | None = Field(default=None, description="The harness's working directory.")
    model: str | None = Field(default=None, description="The last model that answered the main agent.")
    model_provider: str | None = None
    status: Status = "queued"
    stop_reason: str | None = Field(
        default=None, description="Why it ended, in the harness's own word where it gives one."
    )
    error: RunError | None = None
    started_at: AwareDatetime
    ended_at: AwareDatetime | None = None
    metrics: Metrics = Field(default_factory=Metrics)
    quota: list[QuotaWindow] = Field(default_factory=list, description="The plan's windows, as last reported.")
    warnings: list[RunWarning] = Field(default_factory=list)
    content_recorded: bool = Field(
        default=True, description="False where content was switched off or had to be dropped."
    )


class Run(RunHeader):
    """One harness turn and the work that it caused: subagents, helper calls and background work."""

    input: str | None = Field(default=None, description="Content. The prompt.")
    content: str | None = Field(
        default=None, description="Content. The final answer, without text from abandoned attempts."
    )
    tools: list[ToolCall] = Field(default_factory=list)
    model_calls: list[ModelCall] = Field(default_factory=list)
    messages: list[Message] = Field(default_factory=list)
    attempts: list[Attempt] = Field(default_factory=list)
    actors: list[Actor] = Field(default_factory=list)
    tasks: list[Task] = Field(default_factory=list)
    artifacts: list[Artifact] = Field(default_factory=list)
    hooks: list[Hook] = Field(default_factory=list)
    operator_actions: list[OperatorAction] = Field(default_factory=list)
    scores: list[Score] = Field(default_factory=list, description="In the order of their names.")
    setup: Setup | None = None  # it stays the last field, since a store keeps it apart and appends it


def merge_progress(*updates: Run) -> Run:
    """Joins progress updates of one run, oldest first.

    An update has the whole header but only the parts that changed, so reporting on a long run stays linear.
    """
    merged = {
        name: list({getattr(part, key): part for update in updates for part in getattr(update, name)}.values())
        for name, key in PART_KEYS.items()
    }
    return updates[-1].model_copy(update=merged)
