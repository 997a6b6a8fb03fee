"""Turns one app-server connection into runs.

The wire opens and ends turns, and is routed by thread and turn id. A turn is finished once its rollout has shown its
ending too, or is not going to. A run settles when its turns are finished and its background commands have ended.

`ReadTranscript` names a thread. Its lines come back under that id, and those of its approval reviewers under
`thread id/reviewer id`.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from harnesslog.normalize import events as e
from harnesslog.normalize.base import Failure, Normalizer, Unreadable, decode
from harnesslog.normalize.codex import wire
from harnesslog.normalize.codex.calls import TOOL_ITEMS
from harnesslog.normalize.codex.faults import UNSAVED, failure_fault, refusal_fault
from harnesslog.normalize.codex.live_thread import LiveThread
from harnesslog.normalize.codex.live_turn import LiveTurn
from harnesslog.normalize.codex.runs import CodexRun, CodexRuns, Ending
from harnesslog.normalize.codex.shapes import text_of
from harnesslog.normalize.codex.tools import NESTED_PREFIX
from harnesslog.normalize.codex.turn import Turn
from harnesslog.normalize.frames import Frame, ReadTranscript
from harnesslog.normalize.oddities import decode_leniently
from harnesslog.record import MAIN_ACTOR
from harnesslog.record.totals import NOTHING

POLL_SECONDS = 0.4
ROLLOUT_GRACE_SECONDS = 1.0  # how long after the wire's ending the rollout's may come
START_SECONDS = 10.0  # how long after an accepted compaction or goal its turn may start
REMEMBERED_THREADS = 1000

_STARTS_A_TURN = ("turn/start", "thread/compact/start", "thread/goal/set")
_STEERS = ("turn/steer", "turn/start")  # the second joins a turn that is running
_envelope = msgspec.json.Decoder(wire.Envelope)
_opened = msgspec.json.Decoder(wire.Opened)
_request = msgspec.json.Decoder(wire.Request)
_result = msgspec.json.Decoder(wire.Result)
_failure = msgspec.json.Decoder(Failure)
_json = msgspec.json.Decoder()


@dataclass(slots=True)
class _Prompt:
    """A request that becomes a run if it starts a turn, or if it fails."""

    method: str
    request: wire.Request
    at: float
    origin: object
    accepted_at: float | None = None

    @property
    def text(self) -> str | None:
        request = self.request
        return text_of(request.input) or request.objective or text_of((request.tool_output or {}).get("output"))


class CodexLive(Normalizer):
    def __init__(self, settle_timeout: float) -> None:
        super().__init__()
        self._settle_timeout = settle_timeout
        self._runs: CodexRuns[Turn] = CodexRuns(self.out)
        self._threads: OrderedDict[str, LiveThread] = OrderedDict()
        self._prompts: dict[str, _Prompt] = {}  # by request id
        self._approvals: dict[str, LiveTurn] = {}
        self._unfinished: dict[LiveTurn, LiveThread] = {}
        self._reading: set[str] = set()
        self._due: dict[CodexRun[Turn], None] = {}  # to be looked at once the reads are answered
        self._polled_at = 0.0
        self._calling: LiveTurn | None = None
        self._origin: object = None
        self._has_spoken = False
        self._stopped = False  # the program closed the client, which stops its turns
        self._over = False
        self._fault: e.Fault | None = None

    def take(self, frame: Frame) -> None:
        match frame.kind:
            case "line":
                thread_id, _, reviewer_id = frame.source.partition("/")
                self._thread(thread_id).take_line(reviewer_id, frame.data)
                return
            case "received" | "sent":
                self._message(frame)
            case "read":
                self._reading.discard(frame.source)
                if turn := self._thread(frame.source).turn:
                    turn.bill_unwitnessed()
            case "tick":
                self._tick(frame.at)
            case "opened":
                opened = decode(_opened, frame.data or b"{}")
                self._origin, self._has_spoken = frame.origin, opened.running or frame.source == "late"
                self._runs.versions = {"sdk": opened.sdk_version} if opened.sdk_version else {}
            case "missing":
                if turn := self._thread(frame.source).turn:
                    turn.report_unsaved("the rollout file is missing", frame.at)
            case "left":
                self._left(frame)
            case "failed":
                self._failed(frame)
            case "input_ended":
                self._stopped = True
            case "closed":
                self._close()
        if self._due and not self._reading:
            self._review(frame.at)

    def waiting(self) -> Iterable[object]:
        return [prompt.origin for prompt in self._prompts.values() if prompt.method in _STARTS_A_TURN]

    def run_of_callback(self) -> int | None:
        return self._calling.run.number if self._calling else None

    def _thread(self, thread_id: str) -> LiveThread:
        live = self._threads.get(thread_id)
        if live is None:
            if len(self._threads) >= REMEMBERED_THREADS:
                idle = next((key for key, other in self._threads.items() if not other.thread.turns), None)
                self._threads.pop(idle or "", None)
            live = self._threads[thread_id] = LiveThread(self._runs, thread_id)
        return live

    def _turn(self, thread_id: str, turn_id: str) -> LiveTurn | None:
        live = self._threads.get(thread_id)
        return live.find(turn_id) if live else None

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
                self._called_back(str(message.id), decode(_request, message.params), frame.at)
            elif method in _IN_TURN:
                decoder, tell = _IN_TURN[method]
                params = self._params(decoder, message, frame)
                if turn := self._turn(params.thread_id, params.turn_id) or self._host_of(method, params):
                    tell(turn, params, frame.at)
                    if turn.finished:  # a background command may have ended
                        self._due[turn.run] = None
            elif method in _IN_THREAD:
                decoder, handle = _IN_THREAD[method]
                handle(self, self._params(decoder, message, frame), frame.at)
        except (Unreadable, msgspec.ValidationError):
            self._unreadable(method, frame)

    def _params(self, decoder: msgspec.json.Decoder[Any], message: wire.Envelope, frame: Frame) -> Any:
        params, odd = decode_leniently(decoder, message.params)
        if odd:
            for turn in self._turns_that_needed(message.method, frame):
                turn.unreadable(f"a {message.method} message has a field of another type", frame.at)
        return params

    def _host_of(self, method: str, params: wire.InTurn) -> LiveTurn | None:
        """A cell that yielded makes its further calls during later turns, under the id of its own."""
        live = self._threads.get(params.thread_id)
        if live and live.turn and isinstance(params, wire.ItemChanged):
            is_new_call = method == "item/started" and params.item.id.startswith(NESTED_PREFIX)
            if is_new_call or params.item.id in live.turn.tools.known:
                return live.turn
        return None

    def _turns_that_needed(self, method: str | None, frame: Frame) -> list[LiveTurn]:
        """The turns whose usage, tools or ending may have been in a message that did not parse."""
        if method not in (None, "item/started", "item/completed", "thread/tokenUsage/updated", "turn/completed"):
            return []
        try:
            message = decode(_json, frame.data)
        except Unreadable:
            message = None
        match message:
            case {"params": {"item": {"type": str(kind)}}} if kind not in TOOL_ITEMS:
                return []
            case {"params": {"threadId": str(thread_id)}}:
                return [turn for turn in self._unfinished if turn.thread.id == thread_id]
        return list(self._unfinished)

    def _unreadable(self, method: str | None, frame: Frame) -> None:
        turns = self._turns_that_needed(method, frame)
        for turn in turns:
            turn.unreadable(f"a {method or 'JSON-RPC'} message did not parse", frame.at)
            if method == "turn/completed" and len(turns) == 1:  # the rollout can still say how it ended
                turn.ends_by_rollout = True
                if turn.rollout_ending:
                    turn.end(turn.rollout_ending)
                self._look_at(turn.run)

    def _sent(self, message: wire.Envelope, frame: Frame) -> None:
        if message.method is None:
            if turn := self._approvals.pop(str(message.id), None):
                turn.enter_phase(turn.phase, frame.at)
            return
        request = decode(_request, message.params)
        if message.method in _STEERS and (turn := self._thread(request.thread_id).turn) and not turn.ending:
            turn.steer_sent()
        if message.method == "turn/interrupt":
            if turn := self._turn(request.thread_id, request.turn_id):
                turn.interrupted = True
        elif message.method != "thread/goal/set" or not self._thread(request.thread_id).turn:
            self._prompts[str(message.id)] = _Prompt(message.method, request, frame.at, frame.origin)

    def _answered(self, message: wire.Envelope, at: float) -> None:
        self._has_spoken = True
        prompt = self._prompts.pop(str(message.id), None)
        if prompt is None:
            return
        if message.error:
            self._fail(prompt, refusal_fault(message.error.message, message.error.code), at)
            return
        if prompt.method in _STEERS and (turn := self._thread(prompt.request.thread_id).turn):
            turn.steer_accepted()
        result = decode(_result, message.result)
        if result.user_agent:
            self._runs.versions = {**self._runs.versions, "cli": result.user_agent.partition("/")[2].partition(" ")[0]}
        elif result.thread:
            self._loaded(prompt, result.thread, result)
        elif result.turn:
            if not self._runs.find(result.turn.id):  # else it has joined a running turn
                self._begin(self._thread(prompt.request.thread_id), result.turn, prompt, at)
        elif prompt.method in _STARTS_A_TURN:
            prompt.accepted_at = at
            self._prompts[str(message.id)] = prompt

    def _loaded(self, prompt: _Prompt, info: wire.ThreadInfo, settings: wire.Settings) -> None:
        live = self._thread(info.id)
        live.configure(settings)
        live.ephemeral = info.ephemeral
        live.thread.previous_model = live.thread.previous_model or info.model or settings.model
        live.thread.version = self._runs.versions.get("cli") or info.cli_version
        if prompt.method == "thread/start":
            live.total = NOTHING
        elif source := self._threads.get(prompt.request.thread_id):
            # Another process may have added to a thread that is resumed, and a fork may leave out its last turns.
            live.likely_total = source.total
            live.thread.previous_model = source.thread.previous_model or live.thread.previous_model
            if not live.turn:
                live.total = None

    def _called_back(self, request_id: str, request: wire.Request, at: float) -> None:
        self._calling = self._turn(request.thread_id, request.turn_id) or self._thread(request.thread_id).turn
        if self._calling:
            self._approvals[request_id] = self._calling
            self._calling.active(at)
            self._calling.enter_phase("blocked", at)

    def _turn_started(self, started: wire.TurnChanged, at: float) -> None:
        live, info = self._thread(started.thread_id), started.turn
        if live.find(info.id):
            return
        # This can come before the response to the request that caused it.
        for request_id, prompt in self._prompts.items():
            if prompt.request.thread_id == started.thread_id and prompt.method in _STARTS_A_TURN:
                self._begin(live, info, self._prompts.pop(request_id), at)
                return
        self._begin(live, info, None, at)

    def _begin(self, live: LiveThread, info: wire.TurnInfo, prompt: _Prompt | None, at: float) -> None:
        thread = live.thread
        self._threads.move_to_end(thread.id)
        if prompt:
            run = self._runs.place(self._runs.begin(prompt.at, prompt.text, prompt.origin), thread.id, info.id)
        else:
            run = self._cause(live, info, at)
        if run.thread_id != thread.id and live.total is None:
            root = self._thread(run.thread_id)
            live.ephemeral, live.likely_total = root.ephemeral, NOTHING
            thread.provider, thread.cwd = root.thread.provider, root.thread.cwd
        turn = LiveTurn(self._runs, run, thread, info.id, at)
        turn.wants_json = bool(prompt and prompt.request.output_schema is not None)
        self._unfinished[turn] = live
        self._show_mode(live, turn, at)
        live.began(turn)

    def _cause(self, live: LiveThread, info: wire.TurnInfo, at: float) -> CodexRun[Turn]:
        """The run for a turn that nobody asked for: a subagent's, or the next step towards a goal."""
        if run := self._runs.find(info.root_turn_id):
            return run
        thread = live.thread
        if info.root_turn_id is None:  # older versions name no root
            for run in self._runs.open.values():
                if thread.id in run.awaited:
                    return run
        earlier = self._runs.find(thread.last_root_id)
        run = self._runs.begin_after(earlier, at) if earlier else self._runs.begin(at, prompted=False)
        return self._runs.place(run, thread.id, info.root_turn_id or info.id)

    def _show_mode(self, live: LiveThread, turn: LiveTurn, at: float) -> None:
        phase: e.Phase = "planning" if live.planning else "running"
        if turn.actor == MAIN_ACTOR and phase != turn.phase:
            turn.phase = phase
            turn.enter_phase(phase, at)

    def _turn_completed(self, completed: wire.TurnChanged, at: float) -> None:
        turn = self._turn(completed.thread_id, completed.turn.id)
        if turn is None and (turn := self._thread(completed.thread_id).turn):
            if turn.run.root_id != completed.turn.id:
                return
            turn.inexact(
                "unseen_calls"
            )  # a code review: it starts under the id of a hidden thread's turn, which does the spending
        if turn and turn.ending is None:
            turn.completed(completed.turn, at)
            self._read(self._thread(completed.thread_id))
            self._due[turn.run] = None

    def _usage_updated(self, updated: wire.UsageUpdated, at: float) -> None:
        self._thread(updated.thread_id).usage_updated(updated, at)

    def _settings_updated(self, updated: wire.SettingsUpdated, at: float) -> None:
        live = self._thread(updated.thread_id)
        live.configure(updated.thread_settings)
        if live.turn and live.turn.ending is None:
            live.turn.describe(at)
            self._show_mode(live, live.turn, at)

    def _warned(self, notice: wire.Notice, at: float) -> None:
        if UNSAVED in notice.message and notice.thread_id and (turn := self._thread(notice.thread_id).turn):
            turn.report_unsaved(notice.message, at)

    def _left(self, frame: Frame) -> None:
        for turn in self._unfinished:
            if turn.id == frame.source and turn.ending is None and not turn.interrupted:
                self.out.append(e.WarningSignal(turn.run.number, frame.at, what="caller_left", key=turn.id))

    def _failed(self, frame: Frame) -> None:
        """With a source, one request could not be written. Without, the connection is gone."""
        fault = failure_fault(decode(_failure, frame.data))
        if frame.source:
            if prompt := self._prompts.pop(frame.source, None):
                self._fail(prompt, fault, frame.at)
            return
        if not (self._has_spoken or self._prompts or self._over):
            self._runs.end_without_turn("", frame.at, None, self._origin, Ending("failed", frame.at, fault=fault))
        self._fault = fault
        while self._prompts:
            self._fail(self._prompts.pop(next(iter(self._prompts))), fault, frame.at)
        self._close()

    def _fail(self, prompt: _Prompt, fault: e.Fault, at: float) -> None:
        self._has_spoken = True
        if prompt.method != "turn/steer":
            ending = Ending("failed", at, fault=fault)
            self._runs.end_without_turn(prompt.request.thread_id, prompt.at, prompt.text, prompt.origin, ending)

    def _close(self) -> None:
        self._over = True
        self._prompts.clear()
        for turn, live in self._unfinished.items():
            self._read(live)
            self._due[turn.run] = None
        self._due |= dict.fromkeys(self._runs.open.values())

    def _tick(self, now: float) -> None:
        for request_id, prompt in list(self._prompts.items()):
            if prompt.accepted_at is not None and now - prompt.accepted_at > START_SECONDS:
                del self._prompts[request_id]
        poll = abs(now - self._polled_at) >= POLL_SECONDS
        if poll:
            self._polled_at = now
        for turn, live in self._unfinished.items():
            if poll or turn.ending:
                self._read(live)
            if turn.ending or turn.ends_by_rollout:
                self._due[turn.run] = None
        for run in self._runs.open.values():
            if self._is_overdue(run, now):
                self._look_at(run)

    def _look_at(self, run: CodexRun[Turn]) -> None:
        self._due[run] = None
        for turn in run.turns:
            if isinstance(turn, LiveTurn) and turn in self._unfinished:
                self._read(self._unfinished[turn])

    def _read(self, live: LiveThread) -> None:
        if not live.ephemeral and live.thread.id not in self._reading:
            self._reading.add(live.thread.id)
            self.out.append(ReadTranscript(live.thread.id))

    def _is_overdue(self, run: CodexRun[Turn], now: float) -> bool:
        return self._over or now - run.waiting_since >= self._settle_timeout

    def _review(self, now: float) -> None:
        """Finishes the turns and settles the runs that have nothing more to wait for."""
        due, self._due = self._due, {}
        for turn in [turn for turn in self._unfinished if self._over or turn.run in due]:
            if self._over and turn.ending is None:
                turn.end(turn.rollout_ending or self._cut_off(turn, now))
            if turn.ending:
                self._try_to_finish(turn, now - turn.ending.at > ROLLOUT_GRACE_SECONDS, now)
        for run in list(self._runs.open.values()) if self._over else {_latest(run): None for run in due}:
            if not run.settled and (self._is_overdue(run, now) or not run.busy):
                self._runs.settle(run, now)

    def _cut_off(self, turn: LiveTurn, now: float) -> Ending:
        turn.inexact("response_cut")
        return Ending("cancelled", now, "interrupted") if self._stopped else Ending("lost", now, fault=self._fault)

    def _try_to_finish(self, turn: LiveTurn, out_of_grace: bool, now: float) -> None:
        live = self._unfinished[turn]
        reviews = [other for other in turn.run.turns if other.thread.is_reviewer and not other.finished]
        reviews = [review for review in reviews if review.thread.parent_id == turn.thread.id]
        behind = live.has_rows and not turn.unsaved and (turn.rollout_ending is None or turn.reviews > 0 or reviews)
        if (behind or turn.may_start_calls) and not (out_of_grace or self._is_overdue(turn.run, now)):
            return
        if behind and out_of_grace and not turn.in_rollout and not self._over:
            turn.report_unsaved("the turn is not in the rollout file", now)
        for review in reviews:
            review.end(Ending("lost", turn.ending.at if turn.ending else now))
            review.finish()
        if not turn.finished:
            turn.finish()
        del self._unfinished[turn]
        if live.turn is turn:
            live.turn = None
        if self._calling is turn:
            self._calling = None


def _latest(run: CodexRun[Turn]) -> CodexRun[Turn]:
    while run.successor:
        run = run.successor
    return run


_IN_TURN: dict[str, tuple[msgspec.json.Decoder[Any], Callable[[LiveTurn, Any, float], None]]] = {
    "item/started": (msgspec.json.Decoder(wire.ItemChanged), LiveTurn.item_started),
    "item/completed": (msgspec.json.Decoder(wire.ItemChanged), LiveTurn.item_completed),
    "item/agentMessage/delta": (msgspec.json.Decoder(wire.Delta), LiveTurn.delta),
    "item/autoApprovalReview/completed": (msgspec.json.Decoder(wire.InTurn), LiveTurn.reviewed),
    "error": (msgspec.json.Decoder(wire.Failed), LiveTurn.failed),
    "model/rerouted": (msgspec.json.Decoder(wire.Rerouted), LiveTurn.model_rerouted),
    "turn/plan/updated": (msgspec.json.Decoder(wire.PlanUpdated), LiveTurn.plan_updated),
}
_IN_THREAD: dict[str, tuple[msgspec.json.Decoder[Any], Callable[[CodexLive, Any, float], None]]] = {
    "turn/started": (msgspec.json.Decoder(wire.TurnChanged), CodexLive._turn_started),
    "turn/completed": (msgspec.json.Decoder(wire.TurnChanged), CodexLive._turn_completed),
    "thread/tokenUsage/updated": (msgspec.json.Decoder(wire.UsageUpdated), CodexLive._usage_updated),
    "thread/settings/updated": (msgspec.json.Decoder(wire.SettingsUpdated), CodexLive._settings_updated),
    "warning": (msgspec.json.Decoder(wire.Notice), CodexLive._warned),
}
