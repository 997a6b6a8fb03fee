"""Makes runs of a process's calls.

A request opens a run, unless it brings the outputs that an open run has paused for. A response that asks for tools
pauses its run, and any other ends it. A paused run is complete as it stands if nobody comes back to it.

    request ──> awaiting a response ──it asks for no tool, or fails──> settled
                     ^       └──it asks for tools──> paused ──released, or its timeout──> settled
                     └───── a request with their outputs ──┘

For example, request 1 asks for the weather, and its response calls `weather` as `call_1`: the run pauses. Request 2
brings the output for `call_1`, so it continues that run, from whichever client. Its response is text, and the run ends.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeVar

import msgspec

from harnesslog.normalize import events as e
from harnesslog.normalize.base import Normalizer, Unreadable, decode
from harnesslog.normalize.frames import Frame
from harnesslog.normalize.oddities import decode_leniently
from harnesslog.normalize.openai import wire
from harnesslog.normalize.openai.book import REMEMBERED_RUNS, OpenAIRuns
from harnesslog.normalize.openai.pauses import Pause, is_another_askers
from harnesslog.normalize.openai.reply import Reply
from harnesslog.normalize.openai.run import OpenAIRun, answer_of
from harnesslog.normalize.openai.tools import Ask, call_id_of
from harnesslog.normalize.openai.wire import Echo, Request

MAX_PAUSED = 1000  # runs; likewise for those that wait for a background response

T = TypeVar("T")


@dataclass(eq=False)
class Exchange:
    """A request for one response. Calls that retrieve a background response share the exchange that began it."""

    run: OpenAIRun
    request: Request
    origin: object
    started_at: float
    resumes: Pause | None = None
    reply: Reply = field(default_factory=Reply)
    accepted: bool = False  # the server has begun to answer
    awaited: bool = True  # the caller is blocked on it
    unreadable: bool = False
    over: bool = False


class OpenAILive(Normalizer):
    def __init__(self, settle_timeout: float) -> None:
        super().__init__()
        self._timeout = settle_timeout
        self._versions: dict[str, str] = {}
        self._runs = OpenAIRuns(self.out)
        self._calls: dict[str, Exchange] = {}
        self._finished: dict[str, Exchange] = {}  # chat streams that lack only their usage and `[DONE]`
        self._background: dict[str, Exchange] = {}  # by response id, least recently seen first
        self._given_up: dict[str, Exchange] = {}

    def take(self, frame: Frame) -> None:
        if frame.kind == "tick":
            self._expire(frame.at - self._timeout)
        elif frame.kind == "sent":
            self._sent(decode(wire.REQUEST, frame.data), frame)
        elif frame.kind == "opened":
            self._versions = {"sdk": msgspec.json.decode(frame.data)["version"]}
        elif frame.kind == "released":
            self._release(int(frame.source))
        elif frame.kind == "closed":
            self._close(frame.at)
        elif exchange := self._calls.get(frame.source):
            self._of_call(exchange, frame)

    @property
    def waits_for_program(self) -> bool:
        return not all(exchange.awaited for exchange in self._calls.values())

    def paused(self) -> Iterator[tuple[int, object]]:
        yield from ((number, pause.origin) for number, pause in self._runs.paused.items())
        unread = (exchange for exchange in self._finished.values() if not exchange.request.usage_follows)
        yield from ((exchange.run.number, exchange.origin) for exchange in unread)

    def _sent(self, request: Request, frame: Frame) -> None:
        if request.follows:
            if exchange := self._background.get(request.follows) or self._revive(request.follows, frame.at):
                self._calls[frame.source] = exchange
            return
        answered = {item.call_id for item in request.items if item.call_id}
        # A program may act on the finish reason, and never read the end of that stream.
        for source, exchange in list(self._finished.items()) if answered else ():
            calls = (call_id_of(piece.item) for piece in exchange.reply.pieces.values() if "call_id" in piece.item)
            same_prompt = exchange.request.prompt_mark == request.earlier_prompt_mark
            if not exchange.awaited and not answered.isdisjoint(calls) and same_prompt:
                self._end_call(source, exchange, frame.at)
        pause = self._runs.pauses.answered_by(request, frame.origin)
        if pause and is_another_askers(pause, frame.origin, has_prompt=bool(_prompt_of(request))):
            self._answer_and_end(pause, request)
            pause, request.items = None, [item for item in request.items if not item.call_id]
        run = (
            self._resume(pause, frame)
            if pause
            else self._runs.begin_prompted(frame.at, request, _prompt_of(request), frame.origin)
        )
        self.out += [
            e.RunInfo(
                run.number,
                frame.at,
                native_session_id=request.conversation,
                provider=request.provider,
                versions=self._versions,
            ),
            e.PhaseChanged(run.number, frame.at, phase="running"),
        ]
        self._record_outputs(run, request, pause, frame.at)
        run.hear(request, frame.at)
        request.items, request.interleaved, request.calls = [], [], {}
        self._calls[frame.source] = Exchange(run, request, frame.origin, frame.at, pause)

    def _resume(self, pause: Pause, frame: Frame) -> OpenAIRun:
        self._runs.resume(pause)
        pause.run.origin = frame.origin
        if pause.run.settled:
            pause.asks = [replace(ask, key=None, at=0, model_call_id=None) for ask in pause.asks]
            return self._runs.begin_after(pause.run, frame.at)
        # The run was called completed while it waited. It is under way again, and lost unless it gets a new ending.
        self.out.append(e.TurnEnded(pause.run.number, frame.at, outcome="lost"))
        self.out.append(e.Continued(pause.run.number, frame.at, origin=frame.origin))
        return pause.run

    def _answer_and_end(self, pause: Pause, request: Request) -> None:
        """The outputs belong to the paused run, and all else in the request to somebody else's new one."""
        if not pause.run.settled:
            self._record_outputs(pause.run, request, pause, pause.ending.at)
            self._settle(pause)

    def _record_outputs(self, run: OpenAIRun, request: Request, pause: Pause | None, at: float) -> None:
        if pause is None:  # the call was made before we recorded, or by another process
            outputs = [output for output in request.items if output.call_id]
            ids = [output.call_id or "" for output in outputs]
            echoes = ((call_id, echo) for call_id, calls in request.calls.items() for echo in calls)
            for call_id, output, found in zip(ids, outputs, _matched(ids, echoes), strict=True):
                echo = found or Echo()
                ask = Ask(call_id, echo.name or "unknown", "other", wire.parsed(echo.arguments), 0)
                run.start_tool(ask)
                run.answer(ask, output, at)
        elif not pause.answered:
            pause.answered = True
            asks = _chosen(pause.asks, request)
            given = ((output.call_id, output) for output in (*request.interleaved, *request.items))
            for ask, answer in zip(asks, _matched([ask.call_id for ask in asks], given), strict=True):
                if ask.key is None:
                    run.start_tool(ask)
                if answer:
                    run.answer(ask, answer, at)

    def _of_call(self, exchange: Exchange, frame: Frame) -> None:
        exchange.awaited = frame.kind == "read"
        if frame.kind == "received":
            if not exchange.over:
                self._received(exchange, frame)
        elif frame.kind == "failed":
            self._failed(exchange, decode(wire.FAILURE, frame.data), frame)
        elif frame.kind == "left":
            # Hanging up stops a stream. A whole response was finished before its headers were sent.
            whole = exchange.accepted and not exchange.request.streamed
            if whole and not exchange.over and exchange.reply.id not in self._background:
                self._give_up(exchange)
            self._end_call(frame.source, exchange, frame.at, "cancelled")
        elif frame.kind == "input_ended":
            reply = exchange.reply
            if frame.data and reply.finishes:  # some servers give no finish reason
                reply.over = True
            if exchange.unreadable or not exchange.accepted:
                self._end_call(frame.source, exchange, frame.at, "lost")
            else:
                fault = e.Fault("stream_broken", "The response ended before it was complete.")
                self._end_call(frame.source, exchange, frame.at, "failed", fault)

    def _received(self, exchange: Exchange, frame: Frame) -> None:
        exchange.accepted, reply = True, exchange.reply
        try:
            event, odd = decode_leniently(wire.RECEIVED, frame.data)
            if odd:
                self.out.append(
                    e.WarningSignal(exchange.run.number, frame.at, what="unrecognized_format", evidence=odd)
                )
            reply.take(event, frame.at)
            readable = event.type != "unreadable" and (event.type != "response" or reply.over or bool(reply.status))
        except (msgspec.ValidationError, Unreadable, AttributeError, TypeError):
            readable = False
        if not readable:
            exchange.unreadable, reply.last_at = True, frame.at
            reason = "a response or an event of its stream is not in the API's format"
            self.out.append(e.WarningSignal(exchange.run.number, frame.at, what="unrecognized_format", evidence=reason))
        elif reply.over:
            self._conclude(exchange, frame.at, *reply.ending())
        elif reply.finished:
            self._finished[frame.source] = exchange
        elif event.type == "response" and reply.id and (reply.background or reply.status == "queued"):
            self._background.pop(reply.id, None)
            self._background[reply.id] = exchange
            phase: e.Phase = "queued" if reply.status == "queued" else "running"
            self.out.append(e.PhaseChanged(exchange.run.number, frame.at, phase=phase))
            if len(self._background) > MAX_PAUSED:
                self._give_up(next(iter(self._background.values())))
        if not reply.finished:  # with several choices, another has begun
            self._finished.pop(frame.source, None)

    def _failed(self, exchange: Exchange, failure: wire.Failure, frame: Frame) -> None:
        fault, run = wire.fault_of(failure), exchange.run
        if exchange.reply.id in self._background:  # what failed was a look at the response, and not the response
            if fault.type in ("authentication", "rate_limit"):
                what = "auth_failure" if fault.type == "authentication" else "rate_limited"
                self.out.append(e.WarningSignal(run.number, frame.at, what=what, evidence=fault.message))  # type: ignore[arg-type]
        elif exchange.accepted:
            fault = e.Fault("stream_broken", fault.message)
        elif failure.may_have_spent:
            self.out.append(e.Inexact(run.number, frame.at, reason="response_cut"))
        if not failure.retried:
            self._end_call(frame.source, exchange, frame.at, "failed", fault)
        elif not exchange.accepted:
            exchange.awaited = True
            run.attempt_failed(fault, True, frame.at)

    def _end_call(
        self, source: str, exchange: Exchange, at: float, outcome: e.Outcome = "lost", fault: e.Fault | None = None
    ) -> None:
        """The outcome holds only if the response has neither ended nor goes on in the background."""
        del self._calls[source]
        self._finished.pop(source, None)
        reply = exchange.reply
        if exchange.over:
            return
        if reply.over or reply.finished:
            reply.over = True
            self._conclude(exchange, reply.last_at, *reply.ending())
        elif reply.id not in self._background:
            reply.last_at = at
            self._conclude(exchange, at, outcome, fault)

    def _conclude(self, exchange: Exchange, at: float, outcome: e.Outcome, fault: e.Fault | None = None) -> None:
        run, request, reply = exchange.run, exchange.request, exchange.reply
        exchange.over = True
        self._background.pop(reply.id or "", None)
        asks: list[Ask] = []
        if exchange.accepted:
            whole = reply.over and reply.fault is None and outcome != "cancelled"
            try:
                asks = run.respond(request, reply, exchange.started_at, whole, outcome == "failed")
            except (AttributeError, TypeError):  # the usage has been recorded, and the run still has to end
                self.out.append(
                    e.WarningSignal(
                        run.number, at, what="unrecognized_format", evidence="an output item has another shape"
                    )
                )
        if outcome == "cancelled" and not exchange.accepted:
            self.out.append(e.Inexact(run.number, at, reason="response_cut"))
        if fault:
            run.attempt_failed(fault, False, at)
        content = answer_of(reply) if outcome in ("completed", "stopped") and request.api != "compact" else None
        ending = e.TurnEnded(
            run.number, at, outcome=outcome, stop_reason=reply.stop_reason, fault=fault, content=content
        )
        pause = Pause(run, request, exchange.origin, reply.id, asks, ending)
        if asks and outcome == "completed":
            self._pause(pause)
            return
        if request.structured and outcome == "completed":
            run.produce_answer(content, at)
        self._settle(pause)
        if exchange.resumes and outcome in ("failed", "cancelled"):  # the program may send the same outputs again
            self._runs.keep_answerable(replace(exchange.resumes, run=run))

    def _pause(self, pause: Pause) -> None:
        number, at = pause.run.number, pause.ending.at
        self._runs.pause(pause)
        # Whoever has to take the run as it stands finds it completed.
        self.out += [
            e.TurnEnded(number, at, outcome="completed", stop_reason=pause.ending.stop_reason),
            e.PhaseChanged(number, at, phase="blocked" if any(ask.approval for ask in pause.asks) else "running"),
        ]
        if len(self._runs.paused) > MAX_PAUSED:
            self._release(next(iter(self._runs.paused)))

    def _release(self, number: int) -> None:
        for source, exchange in list(self._finished.items()):
            if exchange.run.number == number:
                self._end_call(source, exchange, exchange.reply.last_at)
        if number in self._runs.paused:
            self._settle(self._runs.paused[number])

    def _settle(self, pause: Pause) -> None:
        run = pause.run
        was_paused = run.number in self._runs.paused
        for ask in pause.asks:
            if ask.key is None:
                run.start_tool(ask)
            if was_paused and pause.request.forced:  # the arguments were the answer that the program wanted
                run.produce(ask.arguments, ask.at, ask.key)
        self._runs.end(pause)

    def _give_up(self, exchange: Exchange) -> None:
        reply = exchange.reply
        self.out.append(e.WarningSignal(exchange.run.number, reply.last_at, what="caller_left"))
        if reply.id in self._background:
            self._given_up[reply.id] = exchange
            if len(self._given_up) > REMEMBERED_RUNS:
                del self._given_up[next(iter(self._given_up))]
        self._conclude(exchange, reply.last_at, "lost")

    def _revive(self, response_id: str, at: float) -> Exchange | None:
        if (earlier := self._given_up.pop(response_id, None)) is None:
            return None
        earlier.run.origin = earlier.origin
        run = self._runs.begin_after(earlier.run, at)
        self.out.append(e.RunInfo(run.number, at, provider=earlier.request.provider, versions=self._versions))
        exchange = self._background[response_id] = Exchange(run, earlier.request, earlier.origin, at)
        exchange.reply.id, exchange.reply.last_at = response_id, at
        return exchange

    def _expire(self, before: float) -> None:
        while self._runs.paused and (oldest := next(iter(self._runs.paused.values()))).ending.at <= before:
            self._settle(oldest)
        for source, exchange in list(self._finished.items()):
            if exchange.reply.last_at <= before and not (exchange.awaited or exchange.request.usage_follows):
                self._end_call(source, exchange, before)
        if stale := [exchange for exchange in self._background.values() if exchange.reply.last_at <= before]:
            watched = set(self._calls.values())
            for exchange in stale:
                if exchange not in watched:
                    self._give_up(exchange)

    def _close(self, at: float) -> None:
        for source, exchange in list(self._calls.items()):
            if not (exchange.over or exchange.awaited or exchange.reply.finished):
                self._give_up(exchange)
            self._end_call(source, exchange, at)
        for exchange in list(self._background.values()):
            self._give_up(exchange)
        for pause in list(self._runs.paused.values()):
            self._settle(pause)


def _prompt_of(request: Request) -> str | None:
    prompts = [item.content for item in request.items if item.role == "user" and item.content]
    return "\n\n".join(prompts) if prompts and request.api != "compact" else None


def _matched(ids: list[str], given: Iterable[tuple[str | None, T]]) -> list[T | None]:
    """For each id, what was given under it. Equal ids match in order, and a surplus is of earlier rounds."""
    wanted: Counter[str | None] = Counter(ids)
    queues: dict[str | None, deque[T]] = defaultdict(deque)
    for call_id, value in given:
        queues[call_id].append(value)
        if len(queues[call_id]) > wanted[call_id]:
            queues[call_id].popleft()
    return [queues[call_id].popleft() if queues[call_id] else None for call_id in ids]


def _chosen(asks: list[Ask], request: Request) -> list[Ask]:
    """The calls of the choice that the program went on with."""

    def fit(ask: Ask) -> tuple[bool, bool]:
        echoes = request.calls.get(ask.call_id, [])
        return bool(echoes), any(wire.parsed(echo.arguments) == ask.arguments for echo in echoes)

    choice = max(asks, key=fit).choice
    return [ask for ask in asks if ask.choice == choice]
