"""Gathers one run's events. `snapshot` turns what has been gathered into the record."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from harnesslog.normalize import events as e
from harnesslog.normalize.drafts import Actor, Header, Message, Task, Tool
from harnesslog.record import MAIN_ACTOR, MUTATING_KINDS, PART_KEYS, IncompleteReason, QuotaWindow, Setup
from harnesslog.record.findings import Warnings

_WITHOUT_END = ("pending", "running", "unfinished")
# What a later report of a response need not repeat.
_LASTING = ("model", "requested_model", "provider", "response_id", "stop_reason", "started_at")
_lasting_of = attrgetter(*_LASTING)


class Fold:
    """What is known of a run so far. It changes only by `apply`, and by warnings being added."""

    def __init__(self, opened: e.RunOpened, header: Header) -> None:
        self.run_id = header.run_id
        self.number = opened.run
        self.header = header
        self.sdk = opened.sdk
        self.origin = opened.origin
        self.trigger = opened.trigger
        self.input = opened.input
        self.started_at = self.latest_at = opened.at
        self.facts = e.RunInfo(opened.run, opened.at)
        self.phase: e.Phase = "queued"
        self.ending: e.TurnEnded | None = None
        self.price: e.Priced | None = None
        self.incomplete_reasons: set[IncompleteReason] = set()
        self.settled = False
        self.model_calls: dict[str, e.Responded] = {}
        self.attempts: dict[str, e.AttemptFailed] = {}
        self.artifacts: dict[str, e.ArtifactAdded] = {}
        self.tools: dict[str, Tool] = {}
        self.parent_tools: set[str] = set()  # the calls that another has named as its parent
        self.messages: dict[str, Message] = {}
        self.actors: dict[str, Actor] = {}
        self.tasks: dict[str, Task] = {}
        self.hooks: dict[str, e.HookActed] = {}
        self.setup: Setup | None = None
        self.quota: dict[str, QuotaWindow] = {}
        self.warnings = Warnings(header.run_id)
        self.notes: dict[object, Any] = {}  # what each detector remembers of the run
        self.dirty = True  # there is news for the next progress update
        self._changed: dict[str, dict[str, None]] = {name: {} for name in PART_KEYS}  # dicts as ordered sets

    @property
    def outcome(self) -> e.Outcome:
        return self.ending.outcome if self.ending else "lost"

    @property
    def session_id(self) -> str | None:
        return self.header.session_id or self.facts.native_session_id

    @property
    def in_turn(self) -> bool:
        return self.phase != "finalizing"

    @property
    def open_tools(self) -> list[str]:
        return [key for key, tool in self.tools.items() if not tool.has_ended]

    @property
    def running_agents(self) -> list[str]:
        return [key for key, actor in self.actors.items() if actor.status == "running"]

    @property
    def running_tasks(self) -> list[str]:
        return [key for key, task in self.tasks.items() if task.state == "running" and task.kind != "plan"]

    @property
    def is_about_to_settle(self) -> bool:
        """Its work has ended, and it waits only for its transcript."""
        return not (self.in_turn or self.running_tasks or self.running_agents or self.open_tools)

    def apply(self, event: e.Event) -> None:
        self.dirty = True
        kind = type(event)
        if kind not in _TIMELESS and event.at > self.latest_at:
            self.latest_at = event.at
            self.started_at = self.started_at or event.at
        if handle := _HANDLERS.get(kind):
            handle(self, event)

    def take_changes(self) -> dict[str, dict[str, None]]:
        """The ids of the parts that have changed since the last call, by the record's name for their list."""
        changed, self._changed, self.dirty = self._changed, {name: {} for name in PART_KEYS}, False
        return changed

    def count_all_as_changed(self) -> None:
        self._changed = {name: dict.fromkeys(getattr(self, name)) for name in PART_KEYS}

    def _facts(self, event: e.RunInfo) -> None:
        versions = {**(self.facts.versions or {}), **(event.versions or {})}
        _update(self.facts, event)
        self.facts.versions = versions

    def _given(self, event: e.SetupKnown) -> None:
        self.setup = event.setup

    def _quota(self, event: e.QuotaReported) -> None:
        self.quota.update({window.name: window for window in event.windows})

    def _phase(self, event: e.PhaseChanged) -> None:
        self.phase = event.phase

    def _said(self, event: e.MessageAdded) -> None:
        if self.input is None and event.role == "user" and event.actor_id == MAIN_ACTOR:
            self.input = event.content  # a command line's prompt is known only from the transcript
        key, at = event.message_id, event.at or None
        self._changed["messages"][key] = None
        if message := self.messages.get(key):
            _update(message, event)
            message.at = message.at or at
        else:
            self.messages[key] = Message(
                key, event.role, event.kind, event.content, event.actor_id, event.model_call_id, event.abandoned, at
            )

    def _responded(self, event: e.Responded) -> None:
        if earlier := self.model_calls.get(event.model_call_id):
            event.at = max(event.at, earlier.at)
            if earlier.complete and not event.complete:  # it turns out to have broken off
                earlier.stop_reason = None
            if _lasting_of(event) != _lasting_of(earlier):
                for name in _LASTING:
                    if getattr(event, name) is None:
                        setattr(event, name, getattr(earlier, name))
        self.model_calls[event.model_call_id] = event
        self._changed["model_calls"][event.model_call_id] = None
        if event.actor_id not in (MAIN_ACTOR, None) and event.actor_id not in self.actors:
            self._actor(e.ActorChanged(event.run, event.started_at or event.at, actor_id=event.actor_id))

    def _priced(self, event: e.Priced) -> None:
        self.price = event

    def _inexact(self, event: e.Inexact) -> None:
        self.incomplete_reasons.add(event.reason)

    def _tool_started(self, event: e.ToolStarted) -> None:
        key, at = event.tool_call_id, event.at or None
        self._changed["tools"][key] = None
        if event.parent_tool_call_id is not None:
            self.parent_tools.add(event.parent_tool_call_id)
        if tool := self.tools.get(key):
            if event.kind != tool.kind:
                tool.mutates = event.kind in MUTATING_KINDS
            _update(tool, event)
            tool.started_at = tool.started_at or at
            if event.requested_arguments is not None:
                tool.arguments = event.arguments
                if tool.requested_arguments == tool.arguments:  # the change did not take effect after all
                    tool.requested_arguments = None
        else:
            links = event.actor_id, event.parent_tool_call_id, event.model_call_id
            mutates = event.kind in MUTATING_KINDS if event.mutates is None else event.mutates
            self.tools[key] = Tool(
                key,
                event.name,
                event.kind,
                event.arguments,
                *links,
                at,
                mutates,
                event.requested_arguments,
                event.waits,
                event.rewritten_by,
            )
        if event.requested_arguments is not None:
            self._rewritten(event, self.tools[key])

    def _rewritten(self, event: e.ToolStarted, tool: Tool) -> None:
        key = f"rewrote:{tool.tool_call_id}"
        if tool.requested_arguments is None:
            self.hooks.pop(key, None)
            self._changed["hooks"].pop(key, None)
        else:
            self._changed["hooks"][key] = None
            self.hooks[key] = e.HookActed(
                event.run,
                tool.started_at or 0,
                event=tool.rewritten_by,
                outcome="rewrote",
                tool_call_id=tool.tool_call_id,
            )

    def _hook(self, event: e.HookActed) -> None:
        self._changed["hooks"][event.hook_id] = None
        first = self.hooks.setdefault(event.hook_id, event)
        old, new = first.message or "", event.message or ""
        if new not in old:  # one witness may have more of the words, or they are another hook's
            first.message = new if old in new else f"{old}\n\n{new}"

    def _tool_ended(self, event: e.ToolEnded) -> None:
        if tool := self.tools.get(event.tool_call_id):
            self._changed["tools"][event.tool_call_id] = None
            tool.status, tool.has_ended = event.status, True
            if event.result is not None:
                tool.result = event.result
            if event.exit_code is not None:
                tool.exit_code = event.exit_code
            if event.at and event.status != "unfinished":
                tool.ended_at = max(event.at, tool.started_at or 0)  # the two may be by different clocks

    def _tool_withdrawn(self, event: e.ToolWithdrawn) -> None:
        self.tools.pop(event.tool_call_id, None)
        self._changed["tools"].pop(event.tool_call_id, None)

    def _attempt_failed(self, event: e.AttemptFailed) -> None:
        if earlier := self.attempts.get(event.attempt_id):
            best, other = (earlier, event) if event.fault.type == "unknown" else (event, earlier)
            event.fault = e.Fault(
                best.fault.type,
                best.fault.message or other.fault.message,
                best.fault.http_status or other.fault.http_status,
            )
            event.at, event.retried = earlier.at or event.at, earlier.retried or event.retried
        self.attempts[event.attempt_id] = event
        self._changed["attempts"][event.attempt_id] = None

    def _actor(self, event: e.ActorChanged) -> None:
        self._changed["actors"][event.actor_id] = None
        _advance(self.actors.setdefault(event.actor_id, Actor(event.actor_id)), event, event.status)

    def _task(self, event: e.TaskChanged) -> None:
        self._changed["tasks"][event.task_id] = None
        _advance(self.tasks.setdefault(event.task_id, Task(event.task_id)), event, event.state)

    def _produced(self, event: e.ArtifactAdded) -> None:
        self._changed["artifacts"][event.artifact_id] = None
        if (first := self.artifacts.setdefault(event.artifact_id, event)) is not event:
            _update(first, event)

    def _steered(self, event: e.Steered) -> None:
        header = self.header
        header.operable |= event.operable
        header.session_id = header.session_id or event.session_id
        if event.action:
            actions = {action.action_id: action for action in (*header.operator_actions, event.action)}
            header.operator_actions = list(actions.values())

    def _turn_ended(self, event: e.TurnEnded) -> None:
        self.phase = "finalizing"
        if self.outcome in ("completed", "lost"):
            if self.ending and event.content is None:
                event.content = self.ending.content
            self.ending = event

    def _settled(self, event: e.Settled) -> None:
        self.settled = True


def _update(part: object, event: e.Event) -> None:
    for name in event.__struct_fields__[len(e.Event.__struct_fields__) :]:
        if (value := getattr(event, name)) is not None:
            setattr(part, name, value)


def _advance(part: Actor | Task, event: e.Event, state: str | None) -> None:
    """For parts that begin with their first event and end with a final state."""
    _update(part, event)
    if state != "pending":
        part.started_at = part.started_at or event.at or None
    if state is not None:
        part.ended_at = None if state in _WITHOUT_END else event.at or None


# These come when we get round to them, so their times say nothing about the run.
_TIMELESS = frozenset(
    {e.RunInfo, e.Priced, e.Inexact, e.WarningSignal, e.PhaseChanged, e.Continued, e.Steered, e.Settled}
    | {e.SetupKnown, e.QuotaReported, e.HookActed, e.Compacted}
)
_HANDLERS: dict[type[e.Event], Callable[[Fold, Any], None]] = {
    e.RunInfo: Fold._facts,
    e.SetupKnown: Fold._given,
    e.QuotaReported: Fold._quota,
    e.HookActed: Fold._hook,
    e.PhaseChanged: Fold._phase,
    e.MessageAdded: Fold._said,
    e.Responded: Fold._responded,
    e.Priced: Fold._priced,
    e.Inexact: Fold._inexact,
    e.ToolStarted: Fold._tool_started,
    e.ToolEnded: Fold._tool_ended,
    e.ToolWithdrawn: Fold._tool_withdrawn,
    e.AttemptFailed: Fold._attempt_failed,
    e.ActorChanged: Fold._actor,
    e.TaskChanged: Fold._task,
    e.ArtifactAdded: Fold._produced,
    e.Steered: Fold._steered,
    e.TurnEnded: Fold._turn_ended,
    e.Settled: Fold._settled,
}
