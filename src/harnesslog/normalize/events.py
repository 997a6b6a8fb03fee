"""What a normalizer says about a run, in no harness's terms.

Two witnesses often tell of the same thing, so an event that names an id may come again. The later one adds to the
earlier: a field that is None changes nothing. Events that come before `RunOpened` or after `Settled` are ignored.
An event takes its run and its time by position, and all else by keyword.
"""

from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct

from harnesslog.record import (
    MAIN_ACTOR,
    HookOutcome,
    IncompleteReason,
    OperatorAction,
    QuotaWindow,
    Setup,
    ToolKind,
    ToolStatus,
)
from harnesslog.record.parts import ArtifactKind, Omission
from harnesslog.record.totals import Tokens as Tokens

LATEST_TIME = 2e10  # in the year 2603. pydantic would read a larger number as milliseconds.

Time = Annotated[float, Meta(ge=0, lt=LATEST_TIME)]  # seconds since the epoch
Outcome = Literal["completed", "failed", "cancelled", "stopped", "lost"]
Phase = Literal["queued", "planning", "running", "blocked", "finalizing"]
ActorStatus = Literal["running", "completed", "failed", "cancelled", "stopped", "unfinished"]
# A guard is the program's own, or a person. `nobody` could be asked. With `ending`, the turn was being interrupted.
Refuser = Literal["guard", "nobody", "sandbox", "ending"]
TaskState = Literal["pending", "running", "completed", "failed", "cancelled", "unfinished"]


class Fault(NamedTuple):
    type: str  # one of the words that `record.RunError` lists
    message: str | None = None
    http_status: int | None = None


class Event(Struct):
    run: int  # numbers the runs of one normalizer; the runtime gives each its run_id
    at: Time  # 0 where nothing tells


class RunOpened(Event, kw_only=True):
    sdk: str
    input: str | None = None
    origin: object = None  # from the frame of the prompt, or of the prompt that led to this background run
    trigger: Literal["prompt", "background"] = "prompt"
    parent: int | None = None  # the run whose work this background run continues


class Continued(Event, kw_only=True):
    """Another request of the program's takes the run further, and may bring a budget of its own."""

    origin: object


class RunInfo(Event, kw_only=True):
    native_session_id: str | None = None
    native_turn_id: str | None = None
    native_leaf_id: str | None = None
    cwd: str | None = None
    model: str | None = None  # stands in only where responses name no model; never a model that was merely requested
    provider: str | None = None
    versions: dict[str, str] | None = None  # keys: `sdk`, `cli`
    time_to_first_token: float | None = None
    copied: bool | None = None  # the file holds this run only as inherited history, so another may tell it better


class SetupKnown(Event, kw_only=True):
    setup: Setup  # replaces the earlier one as a whole


class QuotaReported(Event, kw_only=True):
    windows: list[QuotaWindow]  # each replaces the earlier one of its name


class PhaseChanged(Event, kw_only=True):
    phase: Phase


class MessageAdded(Event, kw_only=True):
    message_id: str
    role: Literal["user", "assistant", "system"]
    content: str | None
    kind: Literal["text", "reasoning"] = "text"
    actor_id: str = MAIN_ACTOR
    model_call_id: str | None = None
    abandoned: bool = False


class Responded(Event, kw_only=True):
    """A model response, ending at `at`. A run's usage is the sum of these and nothing else."""

    model_call_id: str
    tokens: Tokens  # replaces the earlier counts as a whole
    cache_write_1h_tokens: int | None = None  # not among `tokens`, since the harnesses' totals lack it
    model: str | None = None
    requested_model: str | None = None  # where another answered
    provider: str | None = None  # default: the run's
    response_id: str | None = None
    actor_id: str | None = MAIN_ACTOR
    purpose: Literal["turn", "compaction", "review", "unattributed"] = "turn"
    stop_reason: str | None = None
    complete: bool = True
    started_at: Time | None = None
    context_window: int | None = None  # of its model


class Compacted(Event, kw_only=True):
    """The actor goes on from a summary. Only detectors have a use for this."""

    actor_id: str = MAIN_ACTOR


class Priced(Event, kw_only=True):
    cost: float | None
    by_model: dict[str | None, float | None]


class Inexact(Event, kw_only=True):
    """The run's counts may be short. With no response at all they are unknown, where otherwise they would be 0."""

    reason: IncompleteReason


class ToolStarted(Event, kw_only=True):
    tool_call_id: str
    name: str
    kind: ToolKind
    arguments: Any = None  # what ran
    requested_arguments: Any = (
        None  # what the model asked for, where that was changed. `arguments` may then be unknown.
    )
    rewritten_by: str = "PreToolUse"  # the event of the hook that changed it
    mutates: bool | None = None  # default: whether calls of its kind may change something
    waits: bool = False  # all it does is to wait for something, or to look whether that has ended
    actor_id: str = MAIN_ACTOR
    parent_tool_call_id: str | None = None  # default: the call that started its actor
    model_call_id: str | None = None


class ToolEnded(Event, kw_only=True):
    tool_call_id: str
    status: ToolStatus
    result: Any = None
    exit_code: int | None = None
    refused_by: Refuser | None = None  # a call that a sandbox stopped did run, so its status is not `denied`


class ToolWithdrawn(Event, kw_only=True):
    """The call was put off before it ran, so it is no call of this run."""

    tool_call_id: str


class HookActed(Event, kw_only=True):
    """A hook that rewrites a call is told of by `ToolStarted`."""

    event: str
    outcome: HookOutcome
    tool_call_id: str | None = None
    message: str | None = None
    key: str | None = None  # tells apart the times that it acted, where no call does

    @property
    def hook_id(self) -> str:
        """Neither harness names a hook's run alike in its two witnesses."""
        return ":".join(filter(None, (self.event, self.outcome, self.tool_call_id or self.key)))


class AttemptFailed(Event, kw_only=True):
    attempt_id: str
    fault: Fault  # a type of `unknown` does not replace a known one
    retried: bool = True
    renews: bool = False  # the harness gets new credentials before it tries again
    actor_id: str = MAIN_ACTOR


class ActorChanged(Event, kw_only=True):
    """About a subagent or a reviewer. The main actor follows from the run."""

    actor_id: str
    status: ActorStatus | None = None
    kind: Literal["subagent", "reviewer"] | None = None
    name: str | None = None
    parent_actor_id: str | None = None  # default: the actor of the call that started it
    tool_call_id: str | None = None
    error: str | None = None


class TaskChanged(Event, kw_only=True):
    task_id: str
    state: TaskState | None = None
    kind: Literal["command", "agent", "plan", "other"] | None = None
    description: str | None = None
    tool_call_id: str | None = None
    actor_id: str | None = None


class ArtifactAdded(Event, kw_only=True):
    artifact_id: str
    kind: ArtifactKind = "file"
    path: str | None = None
    change: Literal["add", "update", "delete"] | None = None
    diff: str | None = None
    value: Any = None
    tool_call_id: str | None = None
    name: str | None = None
    commit: str | None = None
    size: int | None = None
    omitted: Omission | None = None


class WarningSignal(Event, kw_only=True):
    """Something that only a warning records."""

    what: Literal[
        "transcript_persistence_failed",
        "auth_failure",
        "missing_thread",
        "caller_left",
        "model_changed",
        "rate_limited",
        "subagent_failed",
        "unrecognized_format",
    ]
    evidence: str | None = None
    key: str | None = None  # where two witnesses may tell of one occurrence


class Steered(Event, kw_only=True):
    """What control did with the run. No normalizer says this."""

    operable: bool = False
    session_id: str | None = None  # the session that a recovered run goes on with
    action: OperatorAction | None = None


class Silence(Event, kw_only=True):
    """Time has passed in a live run. No normalizer says this, and only the detectors that watch it get it."""

    since: float  # when the harness was last heard of


class TurnEnded(Event, kw_only=True):
    """A later turn of the run replaces a `completed` or `lost` outcome, but no other."""

    outcome: Outcome
    stop_reason: str | None = None
    fault: Fault | None = None
    content: str | None = None


class Settled(Event, kw_only=True):
    """The last event of a run. Its time is no part of the record."""


class Skipped(Struct):
    """The frame that was just fed is of no use: corrupt, or of an unknown type. Import reports these."""

    reason: str  # without content
