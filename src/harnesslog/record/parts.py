"""The parts of a run. Fields described as content are masked, and are left out with `content=False`."""

from typing import Any, Literal

from pydantic import AwareDatetime, Field

from harnesslog.record.advice import SEVERITIES, Severity
from harnesslog.record.base import Model
from harnesslog.record.usage import Usage

MAIN_ACTOR = "main"

ToolKind = Literal["shell", "read", "edit", "search", "web", "mcp", "agent", "code", "other"]
ToolStatus = Literal["ok", "error", "denied", "unfinished"]
HookOutcome = Literal["denied", "rewrote", "added_context", "stopped", "failed"]
ArtifactKind = Literal["file", "structured_output", "commit", "attachment", "link"]
Omission = Literal["binary", "too_large", "secret", "unreadable"]
MUTATING_KINDS = frozenset({"shell", "edit", "mcp", "code", "other"})


class ToolCall(Model):
    """One call of a tool, by any actor. Calls of failed attempts are kept."""

    tool_call_id: str = Field(description="The harness's own id.")
    name: str
    kind: ToolKind = "other"
    arguments: Any = Field(default=None, description="Content. What the tool ran with, as any JSON value.")
    requested_arguments: Any = Field(
        default=None, description="Content. What the model asked for, where a hook or a callback changed that."
    )
    mutates: bool = Field(
        default_factory=lambda call: call.get("kind") in MUTATING_KINDS,
        description="Whether such a call may change something outside the conversation.",
    )
    result: Any = Field(default=None, description="Content. Text where the tool gave only text, else a JSON value.")
    status: ToolStatus = Field(default="unfinished", description="`unfinished` until a result is seen.")
    exit_code: int | None = Field(default=None, description="A command's exit code, where the harness gives it.")
    parent_tool_call_id: str | None = Field(default=None, description="The agent call or code cell that it ran under.")
    actor_id: str = MAIN_ACTOR
    model_call_id: str | None = Field(default=None, description="The response that asked for it.")
    attempt: int = Field(
        default=1, description="One more than the number of its actor's attempts that had failed by then."
    )
    started_at: AwareDatetime | None = None
    ended_at: AwareDatetime | None = None


class ModelCall(Usage):
    """One model response. A run's calls add up to its `by_model` and its `metrics`."""

    cache_write_1h_tokens: int | None = Field(
        default=None,
        description="The part of cache_write_tokens that is kept for an hour, which costs more than for five minutes.",
    )
    model_call_id: str
    response_id: str | None = Field(default=None, description="The provider's own id, where the harness shows it.")
    model: str | None = None
    requested_model: str | None = Field(default=None, description="Where the harness shows that it asked for another.")
    provider: str | None = None
    purpose: Literal["turn", "compaction", "review", "unattributed"] = Field(
        default="turn",
        description="`unattributed` is what the harness's totals hold beyond the responses that it showed.",
    )
    actor_id: str | None = Field(default=MAIN_ACTOR, description="Null for unattributed usage.")
    stop_reason: str | None = None
    complete: bool = Field(
        default=True, description="False where the response broke off or its final counts were not seen."
    )
    started_at: AwareDatetime | None = None
    ended_at: AwareDatetime | None = None


class Message(Model):
    """One piece of the transcript. Tool calls are in `tools`, and `record.views.transcript` merges the two."""

    message_id: str
    role: Literal["user", "assistant", "system"] = Field(description="`system` is text that the harness injected.")
    kind: Literal["text", "reasoning"] = "text"
    content: str | None = Field(default=None, description="Content.")
    actor_id: str = MAIN_ACTOR
    model_call_id: str | None = None
    abandoned: bool = Field(default=False, description="True for text of a failed attempt that the harness threw away.")
    at: AwareDatetime | None = None


class Attempt(Model):
    """A model request that failed."""

    attempt_id: str
    number: int = Field(default=1, description="Its place among its actor's failed attempts in this run, from 1.")
    cause: str = Field(description="One of the error types of `RunError`.")
    message: str | None = Field(default=None, description="Content.")
    http_status: int | None = Field(default=None, description="The status of the model API's response.")
    retried: bool = Field(default=True, description="Whether the harness repeated or continued it.")
    actor_id: str = MAIN_ACTOR
    at: AwareDatetime | None = None


class Actor(Model):
    """The main agent, a subagent, or a model that reviews approvals."""

    actor_id: str
    kind: Literal["main", "subagent", "reviewer"] = "subagent"
    name: str | None = None
    parent_actor_id: str | None = None
    tool_call_id: str | None = Field(default=None, description="The call that started it.")
    model: str | None = None
    status: Literal["running", "completed", "failed", "cancelled", "stopped", "unfinished"] = "running"
    error: str | None = Field(default=None, description="Content.")
    usage: Usage = Field(default_factory=Usage, description="Its own model calls, without its subagents'.")
    started_at: AwareDatetime | None = None
    ended_at: AwareDatetime | None = None


class Task(Model):
    """A background command or agent, or an item of the agent's plan."""

    task_id: str
    kind: Literal["command", "agent", "plan", "other"] = "other"
    description: str | None = Field(default=None, description="Content.")
    state: Literal["pending", "running", "completed", "failed", "cancelled", "unfinished"] = "running"
    tool_call_id: str | None = None
    actor_id: str = MAIN_ACTOR
    started_at: AwareDatetime | None = None
    ended_at: AwareDatetime | None = None


class Artifact(Model):
    """A change to a file, a commit, the run's structured output, or what the program attached."""

    artifact_id: str
    kind: ArtifactKind = "file"
    path: str | None = Field(default=None, description="Content. The file, or a commit's repository.")
    change: Literal["add", "update", "delete"] | None = None
    diff: str | None = Field(default=None, description="Content. Unified diff hunks, where the change is known.")
    value: Any = Field(
        default=None,
        description="Content. The structured output, a commit's `message` and `files`, an attachment's text or a URL.",
    )
    tool_call_id: str | None = Field(default=None, description="Null for a change that was found in the folder.")
    name: str | None = Field(default=None, description="Content. What an attachment or a link is called.")
    commit: str | None = Field(default=None, description="A commit's hash.")
    size: int | None = Field(default=None, description="The bytes of a tracked file or of an attachment.")
    omitted: Omission | None = Field(
        default=None, description="Why a tracked file has no diff, or an attachment no text."
    )


class Hook(Model):
    """A hook or a permission callback that acted or failed. One that only let things pass is not listed."""

    hook_id: str
    event: str = Field(description="Such as `PreToolUse` or `Stop`. A permission callback has `PermissionRequest`.")
    outcome: HookOutcome = Field(
        description="A `Stop` hook that sends the agent back to work has `denied` it the stop."
    )
    tool_call_id: str | None = None
    message: str | None = Field(
        default=None, description="Content. Its reason, the context that it added, or its error."
    )
    at: AwareDatetime | None = None


class OperatorAction(Model):
    """A request from outside the program to stop a live run, or to give it a message."""

    action_id: str
    kind: Literal["stop", "send"]
    text: str | None = Field(default=None, description="Content. The message.")
    status: Literal["pending", "delivered", "expired", "lost"] = Field(
        default="pending", description="`expired`: the run ended first. `lost`: the run was lost, so nobody can tell."
    )
    created_at: AwareDatetime


class Score(Model):
    """A judgement of a run, added afterwards. A run has at most one of each name."""

    name: str
    value: float = Field(allow_inf_nan=False, description="Higher is better.")
    comment: str | None = Field(default=None, description="Content.")
    at: AwareDatetime = Field(description="When it was given. Of two with one name, the later stands.")


class RunError(Model):
    """Why a run failed."""

    type: str = Field(
        description="authentication, forbidden, rate_limit, plan_limit, overloaded, server_error, network, "
        "stream_broken, billing, invalid_request, model_not_found, context_window, max_output_tokens, refusal, "
        "missing_thread or unknown; or the class of the exception that the SDK raised."
    )
    message: str | None = Field(default=None, description="Content.")
    http_status: int | None = Field(default=None, description="The status of the model API's response.")


class RunWarning(Model):
    """Something that went wrong. A run has at most one of each type."""

    type: str
    severity: Severity = Field(
        default_factory=lambda warning: SEVERITIES.get(warning.get("type", ""), "warning"),
        description="`error`: the run did not do its job. `warning`: it may not have. `notice`: worth knowing.",
    )
    message: str = Field(description="What happened, in fixed words and without content.")
    action: str = Field(description="What to do about it.")
    count: int = Field(default=1, description="How many times it was seen in this run.")
    evidence: list[str] = Field(default_factory=list, description="Content. The harness's words, the first ten times.")
    tool_call_ids: list[str] = Field(default_factory=list, description="The tool calls that it concerns.")
    at: AwareDatetime | None = Field(default=None, description="When it was first seen.")
    run_id: str | None = Field(default=None, description="Its run, for callbacks that get the warning alone.")
    agent_id: str | None = Field(default=None, description="Its run's, as are the next two. Set only for callbacks.")
    user_id: str | None = None
    session_id: str | None = None
