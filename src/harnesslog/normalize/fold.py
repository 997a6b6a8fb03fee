"""Gathers one run's events. `snapshot` turns what has been gathered into the record."""

from collections.abc import Callable
from typing import Any

from harnesslog.normalize import events as e
from harnesslog.record import MAIN_ACTOR, PART_KEYS

Draft = dict[str, Any]  # the fields of a part of the record, with times in seconds

_OPEN_STATES = (None, "pending", "running")


class Fold:
    """What is known of a run so far. Detectors read it and do not change it."""

    def __init__(self, opened: e.RunOpened, header: Draft) -> None:
        self.run_id: str = header["run_id"]
        self.header = {**header, "trigger": opened.trigger, "input": opened.input}
        self.sdk = opened.sdk
        self.origin = opened.origin
        self.started_at = self.latest_at = opened.at
        self.facts = e.Facts(opened.run, opened.at)
        self.phase: e.Phase = "queued"
        self.ending: e.TurnEnded | None = None
        self.price: e.Priced | None = None
        self.exact = True
        self.settled = False
        self.model_calls: dict[str, e.Responded] = {}
        self.attempts: dict[str, e.AttemptFailed] = {}
        self.tools: dict[str, Draft] = {}
        self.messages: dict[str, Draft] = {}
        self.actors: dict[str, Draft] = {}
        self.tasks: dict[str, Draft] = {}
        self.artifacts: dict[str, Draft] = {}
        self.warnings: dict[str, Draft] = {}
        # What the next progress update has to carry. Dicts serve as ordered sets.
        self.changed: dict[str, dict[str, None]] = {name: {} for name in PART_KEYS}
        self.dirty = True

    @property
    def outcome(self) -> e.Outcome:
        return self.ending.outcome if self.ending else "lost"

    def apply(self, event: e.Event) -> None:
        self.dirty = True
        kind = type(event)
        if kind not in _TIMELESS and event.at > self.latest_at:
            self.latest_at = event.at
            self.started_at = self.started_at or event.at
        if handle := _HANDLERS.get(kind):
            handle(self, event)

    def _facts(self, event: e.Facts) -> None:
        for name in event.__struct_fields__:
            if (value := getattr(event, name)) is not None:
                setattr(self.facts, name, {**(self.facts.versions or {}), **value} if name == "versions" else value)

    def _phase(self, event: e.PhaseChanged) -> None:
        self.phase = event.phase

    def _said(self, event: e.Said) -> None:
        if self.header["input"] is None and event.role == "user" and event.actor_id == MAIN_ACTOR:
            self.header["input"] = event.content  # a command line's prompt is known only from the transcript
        self._put(
            "messages",
            event.message_id,
            {
                "message_id": event.message_id,
                "role": event.role,
                "kind": event.kind,
                "content": event.content,
                "actor_id": event.actor_id,
                "model_call_id": event.model_call_id,
                "abandoned": event.abandoned,
                "at": event.at or None,
            },
            first_wins="at",
        )

    def _responded(self, event: e.Responded) -> None:
        if earlier := self.model_calls.get(event.model_call_id):
            event.at = max(event.at, earlier.at)
            for name in ("model", "provider", "response_id", "stop_reason", "started_at"):
                if getattr(event, name) is None:
                    setattr(event, name, getattr(earlier, name))
        self.model_calls[event.model_call_id] = event
        self.changed["model_calls"][event.model_call_id] = None
        if event.actor_id not in (MAIN_ACTOR, None) and event.actor_id not in self.actors:
            self._actor(e.ActorChanged(event.run, event.started_at or event.at, event.actor_id))

    def _priced(self, event: e.Priced) -> None:
        self.price = event

    def _inexact(self, event: e.Inexact) -> None:
        self.exact = False

    def _tool_started(self, event: e.ToolStarted) -> None:
        self._put(
            "tools",
            event.tool_call_id,
            {
                "tool_call_id": event.tool_call_id,
                "name": event.name,
                "kind": event.kind,
                "arguments": event.arguments,
                "actor_id": event.actor_id,
                "parent_tool_call_id": event.parent_tool_call_id,
                "model_call_id": event.model_call_id,
                "started_at": event.at or None,
            },
            first_wins="started_at",
        )

    def _tool_ended(self, event: e.ToolEnded) -> None:
        if event.tool_call_id in self.tools:
            ended_at = None if event.status == "unfinished" else event.at or None
            fields = {"status": event.status, "result": event.result, "exit_code": event.exit_code}
            self._put("tools", event.tool_call_id, {**fields, "ended_at": ended_at})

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
        self.changed["attempts"][event.attempt_id] = None

    def _actor(self, event: e.ActorChanged) -> None:
        self._put_lasting("actors", event.actor_id, event, event.status)

    def _task(self, event: e.TaskChanged) -> None:
        self._put_lasting("tasks", event.task_id, event, event.state)

    def _produced(self, event: e.Produced) -> None:
        self._put("artifacts", event.artifact_id, _fields(event))

    def _turn_ended(self, event: e.TurnEnded) -> None:
        self.phase = "finalizing"
        if self.outcome in ("completed", "lost"):
            if self.ending and event.content is None:
                event.content = self.ending.content
            self.ending = event

    def _settled(self, event: e.Settled) -> None:
        self.settled = True

    def _put_lasting(self, table: str, key: str, event: e.Event, state: str | None) -> None:
        """For parts that begin with their first event and end with a final state."""
        began = None if state == "pending" else event.at or None
        draft = self._put(table, key, {**_fields(event), "started_at": began}, first_wins="started_at")
        if state is not None:
            draft["ended_at"] = None if state in (*_OPEN_STATES, "unfinished") else event.at or None

    def _put(self, table: str, key: str, fields: Draft, first_wins: str = "") -> Draft:
        self.changed[table][key] = None
        draft: Draft = getattr(self, table).setdefault(key, fields)
        if draft is not fields:
            for name, value in fields.items():
                if value is not None and (name != first_wins or draft[name] is None):
                    draft[name] = value
        return draft


def _fields(event: e.Event) -> Draft:
    values = ((name, getattr(event, name)) for name in event.__struct_fields__ if name not in ("run", "at"))
    return {name: value for name, value in values if value is not None}


# These come when we get round to them, so their times say nothing about the run.
_TIMELESS = frozenset({e.Facts, e.Priced, e.Inexact, e.Noticed, e.PhaseChanged, e.Settled})
_HANDLERS: dict[type[e.Event], Callable[[Fold, Any], None]] = {
    e.Facts: Fold._facts,
    e.PhaseChanged: Fold._phase,
    e.Said: Fold._said,
    e.Responded: Fold._responded,
    e.Priced: Fold._priced,
    e.Inexact: Fold._inexact,
    e.ToolStarted: Fold._tool_started,
    e.ToolEnded: Fold._tool_ended,
    e.AttemptFailed: Fold._attempt_failed,
    e.ActorChanged: Fold._actor,
    e.TaskChanged: Fold._task,
    e.Produced: Fold._produced,
    e.TurnEnded: Fold._turn_ended,
    e.Settled: Fold._settled,
}
