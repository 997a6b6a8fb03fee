"""The messages of the app-server's JSON-RPC stream, as far as the tap passes them on."""

from typing import Any

from msgspec import Raw, Struct

from harnesslog.normalize.codex.quota import WireLimits
from harnesslog.normalize.codex.shapes import Step, WireError, WireItem, WireUsage


class Wire(Struct, rename="camel"):
    pass


class Refusal(Wire):
    code: int | None = None
    message: str = ""


class Envelope(Wire):
    id: str | int | None = None
    method: str | None = None
    params: Raw = Raw(b"{}")
    result: Raw = Raw(b"{}")
    error: Refusal | None = None


class Opened(Wire):
    sdk_version: str | None = None
    running: bool = False  # the process was started before it was tapped


class Mode(Wire):
    mode: str | None = None


class Place(Wire):
    """What a request or a notification is about, if it says."""

    thread_id: str = ""
    turn_id: str = ""
    item_id: str | None = None


class ThreadInfo(Wire):
    id: str
    ephemeral: bool = False
    model: str | None = None
    cli_version: str | None = None


class Settings(Wire):
    model: str | None = None
    model_provider: str | None = None
    cwd: str | None = None
    collaboration_mode: Mode | None = None
    approval_policy: Any = None
    # A response and a notification have different names for these two.
    sandbox: Any = None
    sandbox_policy: Any = None
    reasoning_effort: Any = None
    effort: Any = None


class TurnInfo(Wire):
    id: str
    root_turn_id: str | None = None
    status: str = "inProgress"
    error: WireError | None = None


class Queued(Wire):
    id: str


class Result(Settings):
    user_agent: str | None = None
    thread: ThreadInfo | None = None
    turn: TurnInfo | None = None
    review_thread_id: str | None = None
    queued_submission: Queued | None = None
    # Of a sample.
    response_id: str | None = None
    text: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_input_tokens: int | None = None


class SettingsUpdated(Wire):
    thread_id: str
    thread_settings: Settings


class TurnChanged(Wire):
    thread_id: str
    turn: TurnInfo


class Notice(Wire):
    thread_id: str | None = None
    message: str = ""


class InTurn(Wire):
    thread_id: str
    turn_id: str


class ItemChanged(InTurn):
    item: WireItem
    started_at_ms: float | None = None
    completed_at_ms: float | None = None


class Delta(InTurn):
    item_id: str
    delta: str


class Counts(Wire):
    total: WireUsage
    last: WireUsage
    model_context_window: int | None = None


class UsageUpdated(InTurn):
    token_usage: Counts


class Failed(InTurn):
    error: WireError
    will_retry: bool = False


class Rerouted(InTurn):
    to_model: str
    from_model: str | None = None


class ServerChanged(Wire):
    name: str
    status: str
    thread_id: str | None = None
    error: str | None = None
    failure_reason: Any = None


class QuotaUpdated(Wire):
    rate_limits: WireLimits


class HookEntry(Wire):
    kind: str = ""
    text: str = ""


class HookRun(Wire):
    id: str = ""
    source_path: str = ""
    event_name: str = ""
    status: str = ""
    entries: list[HookEntry] = []


class HookChanged(InTurn):
    run: HookRun


class PlanUpdated(InTurn):
    plan: list[Step]
