"""One Claude process: its stream, followed live, with its transcript read before each run settles.

    sent ─────> Prompts ──> Turns <── Router <── inbox <── received
                              │          │
    line ──> TranscriptFollower ──> Session ──> events          Endings decides when a run settles.

Frames wait in the inbox only while the stream alone cannot say whose they are, and for a second at most. For example,
a task has ended and a prompt is queued when `init` comes. The frame waits, the transcript is read, and its newest
prompt row shows which of the two the turn is for.
"""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from harnesslog.normalize import events as e
from harnesslog.normalize.base import Failure, Normalizer, Unreadable, decode, seconds
from harnesslog.normalize.claude.endings import Endings, Settings
from harnesslog.normalize.claude.follower import TranscriptFollower
from harnesslog.normalize.claude.prompts import Prompt
from harnesslog.normalize.claude.router import Router
from harnesslog.normalize.claude.rows import ANY, RESULT, Body, Misshapen, Result, Row, parse, text_of
from harnesslog.normalize.claude.session import Session
from harnesslog.normalize.claude.turns import Turns
from harnesslog.normalize.frames import Frame, ReadTranscript
from harnesslog.normalize.oddities import decode_leniently

READ_EVERY = 0.4  # seconds, while a run is open
LONGEST_HOLD = 1.0  # seconds that a turn waits to be told apart; the CLI writes its transcript every tenth

_SETTINGS, _FAILURE = msgspec.json.Decoder(Settings), msgspec.json.Decoder(Failure)


class _Held(NamedTuple):
    frame: Frame
    row: Row


class ClaudeLive(Normalizer):
    """Also reads saved `stream-json` output, as `received` frames with no `opened` before them."""

    def __init__(self, settle_timeout: float = float("inf")) -> None:
        super().__init__()
        self._session = Session(self.out)
        self._turns = Turns(self._session)
        self._prompts = self._turns.prompts
        self._follower = TranscriptFollower(self._session, self._turns)
        self._router = Router(self._session, self._turns)
        self._endings = Endings(self._session, self._turns, self._follower, settle_timeout)
        self._inbox: deque[_Held] = deque()  # empty unless a turn is waiting to be told apart
        self._now = 0.0
        self._read_at = 0.0
        self._reads_due: set[str] = set()
        self._earlier_session: str | None = None
        self._closing = False
        self._origin: object = None  # of whoever connected

    def take(self, frame: Frame) -> None:
        if frame.kind == "line":
            self._follower.add(frame.source, frame.data)
            return
        self._now = max(self._now, frame.at)
        match frame.kind:
            case "received" | "sent":
                self._enqueue(frame)
                self._advance()
                if not self._endings.due:
                    return
            case "opened":
                self._opened(frame)
            case "input_ended":
                self._endings.input_ended = True
            case "left":
                if frame.data:  # the stream had yet to name the session
                    self._session.facts.native_session_id = decode(ANY, frame.data)
                self._advance(force=True)
                self._endings.caller_left(self._now)
            case "failed":
                self._advance(force=True)
                self._endings.failed(decode(_FAILURE, frame.data), self._now)
            case "closed":
                self._closing = True
            case "read":
                self._reads_due.discard(frame.source)
                if not self._reads_due:
                    self._review()
                return
        self._endings.due = False
        if (
            frame.kind != "tick"
            or self._inbox
            or self._endings.has_pending_results
            or self._now - self._read_at >= READ_EVERY
        ):
            self._read()

    @property
    def holds_frames(self) -> bool:
        return bool(self._inbox)

    @property
    def waits_for_program(self) -> bool:
        run = self._turns.running
        has_answered = run and run.apparent_ending and not run.awaited  # so only a `Stop` hook can be at work
        return bool(self._router.callbacks or has_answered or self._follower.is_ahead)

    def waiting(self) -> Iterable[object]:
        held = [held.frame.origin for held in self._inbox]
        return [*held, *(prompt.origin for prompt in self._prompts.queue)]

    def run_of_callback(self) -> int | None:
        run = self._router.calling or self._turns.latest
        return run.number if run else None

    def _opened(self, frame: Frame) -> None:
        settings = self._endings.settings = decode(_SETTINGS, frame.data)
        self._origin, self._session.given.options = frame.origin, settings.setup
        self._endings.first_prompt = Prompt(settings.prompt or "", frame.at, frame.origin)
        self._session.facts.versions = {"sdk": settings.version} if settings.version else None
        self._session.facts.cwd = settings.cwd
        if frame.source == "late":
            settings.prompt, settings.inherits_totals = None, True
        if settings.resumes or frame.source == "late":
            self._follower.since = frame.at

    def _enqueue(self, frame: Frame) -> None:
        try:
            self._inbox.append(_Held(frame, parse(frame.data)))
        except Unreadable as error:
            self.out.append(e.Skipped(str(error)))
        except Misshapen as error:
            self._misshapen(error)

    def _advance(self, force: bool = False) -> None:
        while self._inbox:
            frame, row = self._inbox[0]
            at = seconds(row.timestamp or row.written_at) or frame.at
            if row.type == "result":  # with `--output-format json`, nothing comes before it
                self._session.facts.native_session_id = self._session.facts.native_session_id or row.session_id
            try:
                if self._router.may_clean_up_again(row) and not self._knows_if_cleanup(frame, force):
                    self._endings.due = True
                    return
                if frame.kind == "received" and self._router.is_resume_cleanup(row):
                    self._inbox.popleft()
                    continue
                if frame.kind == "received" and not self._find_turn(frame, row, at, force):
                    self._endings.due = True
                    return
                self._inbox.popleft()
                if frame.kind == "sent":
                    self._sent(frame, row)
                else:
                    self._received(row, frame.data, at)
            except msgspec.ValidationError as error:
                if self._inbox and self._inbox[0].frame is frame:
                    self._inbox.popleft()
                self._misshapen(error)

    def _knows_if_cleanup(self, init: Frame, force: bool) -> bool:
        """An empty turn's result follows its `init` at once."""
        outcome = next((held.row for held in self._inbox if held.row.type in ("result", "assistant")), None)
        if outcome and outcome.type == "result" and outcome.cause:
            self._router.clean_up_again()
        return bool(outcome) or force or self._now - init.at > LONGEST_HOLD

    def _find_turn(self, frame: Frame, row: Row, at: float, force: bool) -> bool:
        """Begins or splits a turn, if the frame calls for that. False if it has to wait for the transcript."""
        may_wait = not force and self._now - frame.at <= LONGEST_HOLD
        if self._router.resumes_call(row) and self._endings.settings.resumes:
            self._router.turn_began(self._turns.begin_with_call(at, self._origin), at)
        elif self._router.begins_turn(row, frame.data):
            if may_wait and self._must_hold():
                return False
            self._begin_turn(at)
        elif self._turns.may_be_split and self._router.follows_request(row, frame.data):
            texts = self._follower.joined_before_next_request()
            if texts is None and may_wait and self._endings.has_transcript:
                return False
            self._turns.join(texts, at)
        return True

    def _must_hold(self) -> bool:
        if not self._turns.ambiguous:
            return False
        if self._endings.has_transcript:
            self._follower.catch_up()
            return self._follower.next_opener(self._turns.began_at) is None
        return bool(self._turns.notices) and self._held_result() is None

    def _held_result(self) -> Result | None:
        data = next((held.frame.data for held in self._inbox if held.row.type == "result"), None)
        try:
            return decode(RESULT, data) if data and not self._turns.unanswered else None
        except msgspec.ValidationError:
            return None

    def _begin_turn(self, at: float) -> None:
        opener = self._follower.next_opener(self._turns.began_at) if self._turns.ambiguous else None
        result = self._held_result()
        if result and result.is_error and not self._turns.latest:
            self._endings.adopt_first_prompt()
        self._router.turn_began(self._turns.begin(at, opener, result), at)

    def _sent(self, frame: Frame, row: Row) -> None:
        if row.type == "user" and isinstance(row.message, Body):
            busy = bool(self._turns.current or self._turns.notices or self._session.in_background)
            prompt = Prompt(text_of(row.message.content), frame.at, frame.origin, row.uuid, row.priority)
            self._prompts.add(prompt, busy=busy)
            self._endings.first_prompt = None
        elif row.type == "control_response":
            self._router.answered(frame.data, frame.at)
        elif row.type == "control_request":  # the tap passes on only those that interrupt
            self._router.callbacks.is_interrupted = True

    def _received(self, row: Row, data: bytes, at: float) -> None:
        facts = self._session.facts
        self._follower.stream_at = max(self._follower.stream_at, at)
        if row.timestamp or row.written_at:
            self._router.stream.stamped(at)
        if row.session_id and row.session_id != facts.native_session_id and not row.parent_tool_use_id:
            self._earlier_session, facts.native_session_id = facts.native_session_id, row.session_id
        if row.type != "result":
            if row.harnesslog_odd:
                self._misshapen(row.harnesslog_odd)
            if self._router.read(row, data, at):
                self._endings.work_ended(self._now)
            if row.type == "conversation_reset":
                self._endings.totals_restarted()
            return
        try:
            result, odd = decode_leniently(RESULT, data)
        except msgspec.ValidationError as error:
            self._misshapen(error)
            frame = decode(ANY, data)  # how the turn ended is worth having even so
            result = Result(str(frame.get("subtype", "success")), bool(frame.get("is_error")))
        else:
            if odd := odd or row.harnesslog_odd:
                self._misshapen(odd)
            elif result.modelUsage is None and result.model_usage_since_last_result is None and not result.is_error:
                self._misshapen("result: it has no modelUsage")
        run, callbacks = self._turns.running, self._router.callbacks
        self._session.judges_stops |= bool(run and (run.prompt or "").startswith("/goal "))
        if run and callbacks.is_interrupted and self._session.judges_stops:  # the judge's request may have been out
            self.out.append(e.Inexact(run.number, 0, reason="response_cut"))
        callbacks.turn_ended(run, completed=result.subtype != "error_during_execution")
        self._endings.result(result, at, self._now)

    def _misshapen(self, error: Exception | str) -> None:
        self.out.append(e.Skipped(f"unexpected shape ({error})"))
        self._session.unrecognized(self._turns.latest, str(error))

    def _read(self) -> None:
        self._read_at = self._now
        # `/clear` begins another file, and the first may have an end that is unread.
        sessions = [each for each in (self._earlier_session, self._session.facts.native_session_id) if each]
        if not self._endings.has_pending_results:
            self._earlier_session = None
        if not (self._endings.has_transcript and sessions):
            self._review()
            return
        self._reads_due.update(sessions)
        self.out += map(ReadTranscript, sessions)

    def _review(self) -> None:
        self._follower.catch_up()
        if self._inbox:
            self._advance(force=self._closing)
            self._follower.catch_up()
        self._endings.due = False
        self._endings.review(self._now, closing=self._closing)
