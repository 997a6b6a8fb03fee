"""Turns one app-server connection into runs, by giving each of its frames to the part that deals with it.

    requests and responses ──> `Prompts`, `Asides`       who asked for what
    turn/started and prompts ──> `LiveThreads`           which run a turn works for
    items, usage and errors ──> `LiveTurn`               what happened in it
    lines ──> `LiveThread`, `Follower`, `Rollout`        the same again, from the files, with exact usage
    ticks, reads and the close ──> `Endings`             when it is over

The wire opens and ends turns, and is routed by thread and turn id. `ReadTranscript` names a thread. Its lines come back
under that id, and those of its hidden helpers under `thread id/helper id`.

For example, `turn/start` is kept as a prompt, and its response opens a run. Items and lines fill the run in.
`turn/completed` asks for the rollout, and the `read` frame after its last line settles the run.
"""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from harnesslog.normalize import events as e
from harnesslog.normalize.base import Failure, Normalizer, Unreadable, decode
from harnesslog.normalize.codex import requests, wire
from harnesslog.normalize.codex.asides import Asides
from harnesslog.normalize.codex.calls import TOOL_ITEMS
from harnesslog.normalize.codex.endings import Endings
from harnesslog.normalize.codex.faults import UNSAVED, failure_fault, refusal_fault
from harnesslog.normalize.codex.kinds import SPOKEN_ITEMS
from harnesslog.normalize.codex.live_threads import LiveThreads
from harnesslog.normalize.codex.live_turn import LiveTurn
from harnesslog.normalize.codex.prompts import Prompt, Prompts
from harnesslog.normalize.codex.roots import Roots
from harnesslog.normalize.codex.runs import CodexRuns, Ending
from harnesslog.normalize.codex.turn import Turn
from harnesslog.normalize.frames import Frame
from harnesslog.normalize.oddities import decode_leniently
from harnesslog.normalize.unknown import may_matter

_ITEM_METHODS = ("item/started", "item/completed")
_VITAL = (None, *_ITEM_METHODS, "thread/tokenUsage/updated", "turn/completed")
_PROMPT_ITEMS = ("userMessage", "functionCallOutput")  # the second is an `ExternalMessage`
_envelope = msgspec.json.Decoder(wire.Envelope)
_opened = msgspec.json.Decoder(wire.Opened)
_place = msgspec.json.Decoder(wire.Place)
_result = msgspec.json.Decoder(wire.Result)
_item = msgspec.json.Decoder(wire.ItemChanged)
_notice = msgspec.json.Decoder(wire.Notice)
_failure = msgspec.json.Decoder(Failure)
_fields = msgspec.json.Decoder(dict[str, Any])
_json = msgspec.json.Decoder()


class CodexLive(Normalizer):
    def __init__(self, settle_timeout: float) -> None:
        super().__init__()
        self._roots = Roots()
        self._runs: CodexRuns[Turn] = CodexRuns(self.out)
        self._prompts = Prompts()
        self._endings = Endings(self._runs, settle_timeout)
        self._threads = LiveThreads(self._runs, self._prompts, self._endings)
        self._asides = Asides(self._runs, self._endings)
        self._approvals: dict[str, tuple[LiveTurn, str | None]] = {}  # with the id of the call
        self._calling: LiveTurn | None = None
        self._origin: object = None
        self._has_spoken = False
        self._was_stopped = False
        self._fault: e.Fault | None = None

    def take(self, frame: Frame) -> None:
        for each in self._roots.in_order(frame):
            self._take(each)

    def _take(self, frame: Frame) -> None:
        match frame.kind:
            case "line":
                thread_id, _, helper_id = frame.source.partition("/")
                self._threads[thread_id].take_line(helper_id, frame.data)
                return
            case "received" | "sent":
                self._message(frame)
            case "read":
                self._endings.read_answered(frame.source)
                if turn := self._threads[frame.source].turn:
                    turn.bill_unwitnessed()
            case "tick":
                self._prompts.expire(frame.at, lambda thread_id: self._threads[thread_id].turn is not None)
                self._endings.tick(frame.at)
            case "opened":
                opened = decode(_opened, frame.data or b"{}")
                self._origin, self._has_spoken = frame.origin, opened.running or frame.source == "late"
                self._runs.versions = {"sdk": opened.sdk_version} if opened.sdk_version else {}
            case "missing":
                if turn := self._threads[frame.source].turn:
                    turn.report_unsaved("the rollout file is missing", frame.at)
            case "left":
                self._left(frame)
            case "failed":
                self._failed(frame)
            case "input_ended":
                self._was_stopped = True
            case "closed":
                self._close(frame.at)
        self._endings.review(frame.at)

    @property
    def waits_for_program(self) -> bool:
        return any(turn.running_hooks for turn in self._endings.unfinished)

    def waiting(self) -> Iterable[object]:
        return self._prompts.waiting()

    def run_of_callback(self) -> int | None:
        return self._calling.run.number if self._calling and not self._calling.finished else None

    def _message(self, frame: Frame) -> None:
        method = None
        try:
            message = decode(_envelope, frame.data)
            method = message.method
            if frame.kind == "sent":
                self._sent(message, frame)
            elif method is None:
                self._answered(message, frame.at)
            elif message.id is not None:
                self._called_back(str(message.id), decode(_place, message.params), frame.at)
            else:
                self._notified(method, message, frame)
        except (Unreadable, msgspec.ValidationError):
            self._unreadable(method, frame)

    def _notified(self, method: str, message: wire.Envelope, frame: Frame) -> None:
        if method in _ITEM_METHODS:
            self._item_changed(method == "item/started", message, frame)
        elif method in _IN_TURN:
            decoder, tell = _IN_TURN[method]
            params = self._params(decoder, message, frame)
            if turn := self._threads.turn(params.thread_id, params.turn_id):
                tell(turn, params, frame.at)
        elif method in _IN_THREAD:
            decoder, handle = _IN_THREAD[method]
            handle(self, self._params(decoder, message, frame), frame.at)
        elif method.startswith("thread/realtime/") and method.endswith(("/started", "/closed", "/error")):
            self._asides.realtime_changed(method, decode(_notice, message.params), frame.at)
        elif may_matter(method, decode(_json, message.params)):
            for turn in self._turns_at(decode(_place, message.params)):
                turn.unknown("notification", method, frame.at)

    def _item_changed(self, is_start: bool, message: wire.Envelope, frame: Frame) -> None:
        changed: wire.ItemChanged = self._params(_item, message, frame)
        if (turn := self._threads.turn_with(changed, is_start=is_start)) is None:
            return
        kind = changed.item.type
        if kind not in TOOL_ITEMS and kind not in SPOKEN_ITEMS:
            if may_matter(kind, decode(_fields, message.params)["item"]):
                turn.unknown("item", kind, frame.at)
        elif is_start:
            turn.item_started(changed, frame.at)
        elif kind in _PROMPT_ITEMS:
            self._threads.prompted(turn, changed, frame.at)
        else:
            turn.item_completed(changed, frame.at)
        if turn.finished:  # a background command may have ended
            self._endings.look_at(turn.run)

    def _params(self, decoder: msgspec.json.Decoder[Any], message: wire.Envelope, frame: Frame) -> Any:
        params, odd = decode_leniently(decoder, message.params)
        if odd:
            for turn in self._turns_that_needed(message.method, frame):
                turn.unreadable(f"a {message.method} message has a field of another type", frame.at)
        return params

    def _turns_at(self, place: wire.Place) -> list[LiveTurn]:
        return [turn for turn in self._endings.unfinished if place.thread_id in ("", turn.thread.id)]

    def _turns_that_needed(self, method: str | None, frame: Frame) -> list[LiveTurn]:
        """The turns whose usage, tools or ending may have been in a message that did not parse."""
        if method not in _VITAL:
            return []
        try:
            message = decode(_json, frame.data)
        except Unreadable:
            message = None
        match message:
            case {"params": {"item": {"type": str(kind)}}} if kind not in TOOL_ITEMS:
                return []
            case {"params": {"threadId": str(thread_id)}}:
                return self._turns_at(wire.Place(thread_id))
        return self._turns_at(wire.Place())

    def _unreadable(self, method: str | None, frame: Frame) -> None:
        turns = self._turns_that_needed(method, frame)
        for turn in turns:
            turn.unreadable(f"a {method or 'JSON-RPC'} message did not parse", frame.at)
            if method == "turn/completed" and len(turns) == 1:  # the rollout can still say how it ended
                turn.ends_by_rollout = True
                if turn.rollout_ending:
                    turn.end(turn.rollout_ending)
                self._endings.turn_ended(turn)

    def _sent(self, message: wire.Envelope, frame: Frame) -> None:
        if message.method is None:
            if asked := self._approvals.pop(str(message.id), None):
                asked[0].approval_answered(asked[1], decode(_fields, message.result).get("decision"), frame.at)
            return
        place, params = decode(_place, message.params), decode(_fields, message.params)
        prompt = Prompt(str(message.id), message.method, place.thread_id, params, frame.at, frame.origin)
        live = self._threads[place.thread_id]
        running = live.turn if live.turn and not live.turn.ending else None
        if running and prompt.method in requests.JOIN_A_TURN:
            running.steer_sent()
        if prompt.method == "turn/interrupt":
            if turn := live.find(place.turn_id):
                turn.interrupted = True
        elif prompt.method in requests.SPEND_OUTSIDE_TURNS:
            self._asides.sent(prompt, live)
        elif not (running and prompt.method in (requests.GOAL, requests.SHELL)):  # these then start no turn
            self._prompts.add(prompt)

    def _answered(self, message: wire.Envelope, at: float) -> None:
        self._has_spoken, request_id = True, str(message.id)
        if message.error:
            self._refused(request_id, refusal_fault(message.error.message, message.error.code), at)
        elif request_id in self._asides:
            self._asides.answered(request_id, decode_leniently(_result, message.result)[0], at)
        elif prompt := self._prompts.pop(request_id):
            self._accepted(prompt, decode_leniently(_result, message.result)[0], at)

    def _accepted(self, prompt: Prompt, result: wire.Result, at: float) -> None:
        live = self._threads[result.review_thread_id or prompt.thread_id]
        if result.user_agent:
            self._runs.versions = {**self._runs.versions, "cli": result.user_agent.partition("/")[2].partition(" ")[0]}
        elif result.thread:
            self._threads.loaded(prompt, result.thread, result)
        elif result.turn and not (live.find(result.turn.id) or self._runs.find(result.turn.id)):
            self._threads.begin(live, result.turn, prompt, at)
        elif prompt.method in (requests.QUEUE_UPDATE, requests.QUEUE_DELETE):
            self._prompts.edit_queue(prompt)
        elif prompt.method in requests.JOIN_A_TURN:
            if live.turn and not live.turn.ending:
                live.turn.steer_accepted()
                prompt.has_joined = True
                self._prompts.add(prompt)
        elif prompt.method in requests.START_A_TURN and not result.turn:
            prompt.accepted_at, prompt.queue_id = at, result.queued_submission.id if result.queued_submission else None
            self._prompts.add(prompt)

    def _refused(self, request_id: str, fault: e.Fault, at: float) -> None:
        self._has_spoken = True
        if request_id in self._asides:
            self._asides.refused(request_id, fault, at)
        prompt = self._prompts.pop(request_id)
        if prompt and (prompt.method in requests.START_A_TURN or prompt.method in requests.OPEN_A_THREAD):
            ending = Ending("failed", at, fault=fault)
            self._runs.end_without_turn(prompt.thread_id, prompt.at, prompt.text, prompt.origin, ending)

    def _called_back(self, request_id: str, place: wire.Place, at: float) -> None:
        self._calling = self._threads.turn(place.thread_id, place.turn_id) or self._threads[place.thread_id].turn
        if self._calling:
            self._approvals[request_id] = self._calling, place.item_id
            self._calling.active(at)
            self._calling.enter_phase("blocked", at)

    def _turn_started(self, started: wire.TurnChanged, at: float) -> None:
        self._threads.started(started, at)

    def _turn_completed(self, completed: wire.TurnChanged, at: float) -> None:
        self._threads.completed(completed, at)

    def _usage_updated(self, updated: wire.UsageUpdated, at: float) -> None:
        self._threads[updated.thread_id].usage_updated(updated, at)

    def _settings_updated(self, updated: wire.SettingsUpdated, at: float) -> None:
        live = self._threads[updated.thread_id]
        live.configure(updated.thread_settings)
        if live.turn and live.turn.ending is None:
            live.turn.describe(at)
            live.turn.state_setup()
            live.show_mode(at)

    def _server_changed(self, server: wire.ServerChanged, at: float) -> None:
        if server.thread_id:
            self._threads[server.thread_id].server_changed(server)

    def _quota_updated(self, updated: wire.QuotaUpdated, at: float) -> None:
        """It names no thread, so it is only for those whose rollout will not tell."""
        for turn in self._endings.unfinished:
            if not turn.in_rollout:
                turn.state_quota(updated.rate_limits, at)

    def _warned(self, notice: wire.Notice, at: float) -> None:
        if UNSAVED in notice.message and notice.thread_id and (turn := self._threads[notice.thread_id].turn):
            turn.report_unsaved(notice.message, at)

    def _left(self, frame: Frame) -> None:
        for turn in self._endings.unfinished:
            if turn.native_id == frame.source and turn.ending is None and not turn.interrupted:
                turn.run.out.append(e.WarningSignal(turn.run.number, frame.at, what="caller_left", key=turn.id))

    def _failed(self, frame: Frame) -> None:
        """With a source, one request could not be written. Without, the connection is gone."""
        fault = failure_fault(decode(_failure, frame.data))
        if frame.source:
            self._refused(frame.source, fault, frame.at)
            return
        if not (self._has_spoken or self._prompts or self._endings.is_closed):
            self._runs.end_without_turn("", frame.at, None, self._origin, Ending("failed", frame.at, fault=fault))
        self._fault = fault
        for prompt in self._prompts:
            if not (prompt.has_joined or prompt.queue_id):  # a queue is kept for the thread's next process
                self._refused(prompt.id, fault, frame.at)
        self._close(frame.at)

    def _close(self, at: float) -> None:
        self._threads.close(at)
        for prompt in self._prompts:
            self._prompts.pop(prompt.id)
        self._endings.close(was_stopped=self._was_stopped, fault=self._fault)


_IN_TURN: dict[str, tuple[msgspec.json.Decoder[Any], Callable[[LiveTurn, Any, float], None]]] = {
    "item/agentMessage/delta": (msgspec.json.Decoder(wire.Delta), LiveTurn.delta),
    "item/autoApprovalReview/completed": (msgspec.json.Decoder(wire.InTurn), LiveTurn.reviewed),
    "error": (msgspec.json.Decoder(wire.Failed), LiveTurn.failed),
    "model/rerouted": (msgspec.json.Decoder(wire.Rerouted), LiveTurn.model_rerouted),
    "turn/plan/updated": (msgspec.json.Decoder(wire.PlanUpdated), LiveTurn.plan_updated),
    "hook/started": (msgspec.json.Decoder(wire.HookChanged), LiveTurn.hook_started),
    "hook/completed": (msgspec.json.Decoder(wire.HookChanged), LiveTurn.hook_completed),
}
_IN_THREAD: dict[str, tuple[msgspec.json.Decoder[Any], Callable[[CodexLive, Any, float], None]]] = {
    "turn/started": (msgspec.json.Decoder(wire.TurnChanged), CodexLive._turn_started),
    "turn/completed": (msgspec.json.Decoder(wire.TurnChanged), CodexLive._turn_completed),
    "thread/tokenUsage/updated": (msgspec.json.Decoder(wire.UsageUpdated), CodexLive._usage_updated),
    "thread/settings/updated": (msgspec.json.Decoder(wire.SettingsUpdated), CodexLive._settings_updated),
    "mcpServer/startupStatus/updated": (msgspec.json.Decoder(wire.ServerChanged), CodexLive._server_changed),
    "account/rateLimits/updated": (msgspec.json.Decoder(wire.QuotaUpdated), CodexLive._quota_updated),
    "warning": (_notice, CodexLive._warned),
}
