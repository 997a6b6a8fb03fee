"""Plays a tape to one connection.

Connections with the same settings can be told apart only by their first prompts. Until that prompt, a player plays the
handshake from any tape that fits, switches to another tape if it has to, and holds back the tap's frames. At the prompt
it commits to one tape.
"""

from __future__ import annotations

import copy
import json
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NoReturn

from harnesslog.harnesses.link import Transcripts
from harnesslog.normalize.base import Normalizer
from harnesslog.normalize.frames import Frame
from harnesslog.runtime.pipeline import Listener, Pipeline
from harnesslog.testing.cassette.comparing import EXACT, Comparer, Part, of_answer, of_settings
from harnesslog.testing.cassette.connection import CassetteConnection, micros
from harnesslog.testing.cassette.context import CassetteContext
from harnesslog.testing.cassette.cursor import LONGEST_PAUSE, ReplayCursor, exchanges, is_answer
from harnesslog.testing.cassette.dialect import Dialect
from harnesslog.testing.cassette.file import dumps
from harnesslog.testing.cassette.finding import Finder
from harnesslog.testing.cassette.places import Bindings
from harnesslog.testing.cassette.sequence import Sequenced
from harnesslog.testing.cassette.tape import CassetteError, Event, EventKind, Json, Tape, to_exception
from harnesslog.warnings.detector import Check

_DEEDS = {"end_input": "end its input", "left": "stop listening to the turn", "close": "close the connection"}

_NOT_RUN = "If the callback cannot run in a replay, pass rerun_callbacks=False."

_LONGEST_POLL = 0.25  # seconds


def _clipped(text: str) -> str:
    return text if len(text) <= 300 else text[:300] + "…"


class Player(CassetteConnection):
    def __init__(self, cassette: CassetteContext, dialect: Dialect, launched: list[Player]) -> None:
        super().__init__(cassette, dialect)
        self._launched = launched
        self.lock = cassette.lock  # All players share one lock, because they choose among the same tapes.
        self.cursor: ReplayCursor | None = None
        self.failure: CassetteError | None = None
        self.closed = False
        self.bindings = Bindings(cassette.temporary, cassette.pool.ids, {})
        self._launch: Json = {}
        self._comparer = Comparer(cassette)
        self._finder = Finder(cassette, dialect, self._comparer)
        self.committed = False
        # These are the events that were played before the commit, each with its live message.
        self._history: list[tuple[Event, Json | None]] = []
        self._frames: list[Frame] = []
        self._request_ids: dict[object, object] = {}
        self._stops: dict[str, Event] = {}  # The stops that were sent since the last prompt.
        self._listeners = 0
        self._looked_at = 0.0
        self._moved_at = time.monotonic()

    def launch(self, settings: Json, folders: Mapping[str, object], env: Mapping[str, str]) -> None:
        """Picks a tape with these settings. If the recorded start failed, raises the same exception."""
        with self.lock:
            self.cassette.add_secrets(env)
            self._launch = settings
            self._comparer.folders = self.cassette.surroundings(folders, env)
            self._launched.append(self)
            if not self._go_over(None):
                self._fail_to_launch()
            assert self.cursor
            if (events := self.cursor.tape.events) and events[0].kind == "no_start":
                self._commit()
                self.raise_error(events[0])

    def send(self, message: Json, compare: bool = True) -> Event | None:
        """Matches a message with the tape. Raises if it differs, or if the recorded write raised."""
        with self.lock:
            self._check()
            envelope = self.dialect.envelope(message)
            if envelope and envelope.role == "response":
                return self._answered(message, compare)
            if envelope and self._repeats_a_stop(message, envelope.id):
                return None
            event = self._choose(message)
            if event is None:
                self._fail_to_send(message)
            self._take(event, message)
            if self.dialect.is_prompt(message):
                self._stops.clear()
                self._commit()
            elif self.dialect.name(message) in self.dialect.stops:
                self._stops[dumps(self.dialect.comparable(message))] = event
            self.raise_error(event)
            return event

    def note(self, kind: EventKind) -> Event | None:
        with self.lock:
            event = next((event for event in self.cursor.awaited if event.kind == kind), None) if self.cursor else None
            if event:
                self._take(event, None)
            if kind == "close":
                self.closed = True
                self._commit()
                self.lock.notify_all()
            return event

    def next(self) -> Event | None:
        """Returns the harness's next event, or None if the program has to act first. Raises if it takes too long."""
        with self.lock:
            if self.failure:
                raise self.failure
            assert self.cursor
            if not self.cursor.ready:
                self._check_patience()
                return None
            event = self.cursor.ready.popleft()
            self._moved_at = time.monotonic()
            if not self.committed:
                self._history.append((event, None))
            value = self.bindings.fill(event.value)
            if event.kind == "receive":
                self._received_at = event.at
                if (envelope := self.dialect.envelope(value)) and envelope.role == "response":
                    envelope.holder[envelope.key] = self._request_ids.pop(envelope.id, envelope.id)
            return Event(event.kind, event.at, value, event.error)

    def raise_error(self, event: Event | None) -> None:
        if event and event.error:
            raise to_exception(self.bindings.fill(event.error))

    def recorded_answer(self, request_id: object) -> Json | None:
        with self.lock:
            event = self._answer_to(request_id)
            return self.bindings.fill(event.value) if event else None

    def cannot_answer(self, request_id: object, reason: str) -> None:
        """Reports that the program cannot answer a callback.

        Raises, unless the recorded program gave no answer either.
        """
        with self.lock:
            if event := self._answer_to(request_id):
                recorded = self.summary(self.bindings.fill(event.value))
                reason = self.cassette.redactor.text(reason)
                self._fail(f"The program has no answer to {self._call(event)}: {reason}.\nRecorded: {recorded}")

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Marks a time in which the program waits for a message. Outside such times it may take as long as it likes."""
        with self.lock:
            if not self._listeners:
                self._moved_at = time.monotonic()
            self._listeners += 1
        try:
            yield
        finally:
            with self.lock:
                self._listeners -= 1

    def unsent(self) -> list[Event]:
        awaited = self.cursor.awaited if self.cursor else []
        sends = [event for event in awaited if event.kind == "send" and not is_answer(event, self.dialect)]
        return [event for event in sends if self.dialect.name(event.value) not in self.dialect.housekeeping]

    def finish(self) -> None:
        """The block has ended, so nothing more can be played."""
        with self.lock:
            self.closed = True
            self._commit()
            self.lock.notify_all()
        if self.link:
            self.link.emit("closed")

    def pipeline(
        self, normalizer: Normalizer, listener: Listener, transcripts: Transcripts | None, detectors: Sequence[Check]
    ) -> Pipeline:
        tape = self.cursor.tape if self.cursor else Tape(self.dialect.harness)
        return Sequenced(tape, self.bindings.fill, normalizer, listener, detectors)

    def _forward(self, frame: Frame) -> None:
        self._frames.append(frame)
        if self.committed or frame.kind == "closed":
            self._commit()

    def _commit(self) -> None:
        if not self.committed and self.cursor and not self.failure:
            if self.cursor.tape in self.cassette.pool.unclaimed or self._go_over(None):
                self.cassette.pool.unclaimed.remove(self.cursor.tape)
                del self.cassette.pool.tried[self]
            else:
                self.failure = self.cassette.fail(f"The program opened one {self.dialect.harness} connection too many.")
        self.committed = True
        frames, self._frames = self._frames, []
        for frame in frames:
            super()._forward(frame)

    def _take(self, event: Event, message: Json | None) -> None:
        assert self.cursor
        self.cursor.mark(event)
        self.cursor.release()
        self.cassette.collected.played(event.at / 1e6)
        if message is not None:
            self._adopt_ids(event, message)
            self._tell_as_recorded(event, message)
            self._pass_sent(event)
            self.cassette.pool.places.update(self.bindings.places)
        if not self.committed:
            self._history.append((event, message))
        self._moved_at = time.monotonic()
        self.lock.notify_all()

    def _tell_as_recorded(self, event: Event, message: Json) -> None:
        """Gives the normalizer the recorded prompt or answer in place of a live one that differs.

        The harness's recorded messages follow from the recorded one, so only that makes a consistent run.
        """
        thread, live = threading.get_ident(), self.dialect.comparable(message)
        if self.cassette.matching.is_strict or thread not in self._unsent:
            return
        if is_answer(event, self.dialect) or self.dialect.matched(live, ("setup", "results")) != live:
            recorded = message | self.bindings.resolve(self.dialect.comparable(event.value), live)
            self._unsent[thread] = self._unsent[thread]._replace(data=json.dumps(recorded).encode())

    def _repeats_a_stop(self, message: Json, request_id: object) -> bool:
        """Returns whether the message repeats an earlier stop, and if so, queues the same response again."""
        if not (self._stops and self.cursor and (first := self._stops.get(dumps(self.dialect.comparable(message))))):
            return False
        for request, response in exchanges(self.cursor.tape, self.dialect):
            if request is first and (envelope := self.dialect.envelope(value := copy.deepcopy(response.value))):
                envelope.holder[envelope.key] = request_id
                self.cursor.ready.append(Event("receive", response.at, value))
        self.lock.notify_all()
        return True

    def _adopt_ids(self, event: Event, message: Json) -> None:
        recorded, live = self.dialect.envelope(event.value), self.dialect.envelope(message)
        if recorded and live and live.role == "request":
            self._request_ids[recorded.id] = live.id
        for key in self.dialect.made_up_ids:
            if isinstance(event.value.get(key), str) and isinstance(message.get(key), str):
                self.bindings.ids[event.value[key]] = message[key]
        if (thread := self.dialect.thread(event.value)) and (live_thread := self.dialect.thread(message)):
            self.cassette.pool.pair_threads(thread, live_thread, self.bindings.places)

    def _choose(self, message: Json) -> Event | None:
        """Finds the message's event on this tape. Before the commit, it may switch to a tape that fits better."""
        if self.cursor is None:
            return None
        # If not everything has to match, several tapes may fit a first prompt, and the nearest should win.
        may_be_nearer = self.dialect.is_prompt(message) and not self.cassette.matching.is_strict
        stays = self.committed or (
            self.cursor.tape in self.cassette.pool.unclaimed
            and not may_be_nearer
            and self._finder.find(self.cursor, self.bindings, message)
        )
        found = (stays or self._go_over(message)) and self._finder.find(self.cursor, self.bindings, message)
        return found.event if found else None

    def _answer_to(self, request_id: object) -> Event | None:
        for event in self.cursor.awaited if self.cursor else ():
            if is_answer(event, self.dialect) and (to := self.dialect.envelope(event.value)) and to.id == request_id:
                return event
        return None

    def _answered(self, message: Json, compare: bool) -> Event | None:
        envelope = self.dialect.envelope(message)
        assert envelope and self.cursor
        if (event := self._answer_to(envelope.id)) is None:
            return None  # the recorded callback was cancelled
        recorded, live = self._finder.recorded(event, message), self.dialect.comparable(message)
        if compare and not self._comparer.distance(self.bindings, recorded, live, of_answer):
            self._report(f"answer to {self._call(event)}", [recorded], live, of_answer, _NOT_RUN)
        self._take(event, message)
        return event

    def _call(self, answer: Event) -> str:
        assert self.cursor
        asked = next(request for request, each in exchanges(self.cursor.tape, self.dialect) if each is answer)
        return _clipped(self.dialect.call(self.bindings.fill(asked.value)))

    def _bindings_for(self, tape: Tape) -> Bindings:
        bindings = Bindings(self.cassette.temporary, self.bindings.ids, self.cassette.pool.places)
        bindings.bind_folders(tape.folders, self._comparer.folders)
        return bindings

    def _go_over(self, message: Json | None) -> bool:
        """Switches to the nearest free tape that fits the settings, the history and `message`, if there is one."""
        in_use = {tape for player, tape in self.cassette.pool.tried.items() if player is not self}
        tapes, fitting = self.cassette.pool.free(self.dialect.harness), []
        for tape in sorted(tapes, key=in_use.__contains__):
            if fit := self._finder.fit(tape, self._bindings_for(tape), self._launch, self._history, message):
                fitting.append(fit)
                if fit.distance == EXACT:
                    break
        if not fitting:
            return False
        _, cursor, bindings, twins = min(fitting, key=lambda fit: fit.distance)
        times = {old.at: new.at / 1e6 for old, new in twins.items()}
        self._frames = [frame._replace(at=times.get(micros(frame.at), frame.at)) for frame in self._frames]
        self._history = [(twins[event], live) for event, live in self._history if event in twins]
        for key in self.dialect.made_up_ids:
            if cursor.tape.launch.get(key) and self._launch.get(key):
                bindings.ids[cursor.tape.launch[key]] = self._launch[key]
        self.cursor, self.bindings = cursor, bindings
        self.cassette.pool.tried[self] = cursor.tape
        cursor.release()
        return True

    def _check(self) -> None:
        if self.failure:
            raise self.failure
        if self.cassette.over:
            raise CassetteError(f"The block of {self.cassette.path} has ended, so this connection cannot go on.")

    def _check_patience(self) -> None:
        assert self.cursor
        # The reader polls often. A long gap means that the whole process was paused, so it does not count as waiting.
        now = time.monotonic()
        self._moved_at += max(now - max(self._looked_at, self._moved_at) - _LONGEST_POLL, 0)
        self._looked_at = now
        blocker, waited = self.cursor.blocker, now - self._moved_at - self.cassette.patience
        # With a transport of the program's own, we cannot see whether it is waiting, so we assume that it is.
        is_waiting = self._listeners or self.cursor.owes_a_response or self.link is None
        if waited < 0 or self.closed or not is_waiting:
            return
        if waited < self.cursor.pause():
            return
        if blocker and is_answer(blocker, self.dialect):
            if waited > LONGEST_PAUSE + self.cursor.pause():
                self._fail(f"The program gives no answer to {self._call(blocker)}. {_NOT_RUN}")
            return
        if blocker is None:
            self._fail("The program waits for a message, but the recording has no more.")
        deed = _DEEDS.get(blocker.kind) or f"send {self.summary(blocker.value)}"
        self._fail(f"The program waits for a message, but what it did next in the recording was to {deed}.")

    def summary(self, message: Json) -> str:
        return _clipped(dumps(self.dialect.comparable(message)))

    def _fail_to_launch(self) -> NoReturn:
        if not (tapes := self.cassette.pool.free(self.dialect.harness)):
            self._fail(f"The program opened a {self.dialect.harness} connection, but the recording has none left.")
        self.bindings = self._bindings_for(tapes[0])
        launches = [self.dialect.settings(tape.launch) for tape in tapes]
        self._report(f"{self.dialect.harness} options", launches, self.dialect.settings(self._launch), of_settings)

    def _fail_to_send(self, message: Json) -> NoReturn:
        name = self.dialect.name(message)
        others = [] if self.committed else self.cassette.pool.free(self.dialect.harness)
        events = [*self.unsent(), *(event for tape in others for event in tape.events if event.kind == "send")]
        alike = [self._finder.recorded(event, message) for event in events if self.dialect.name(event.value) == name]
        if not alike:
            self._fail(f"The program sent a message that the recording does not have: {self.summary(message)}")
        self._report(f"{name} message", alike, self.dialect.comparable(message), self.dialect.matched)

    def _report(self, what: str, recorded: list[Json], live: Json, part: Part, *advice: str) -> NoReturn:
        found = self._comparer.describe(self.bindings, recorded, live, part)
        found = found or "The same was recorded, but later in the conversation."
        self._fail("\n".join([f"The program's {what} (+) and the recording (-) differ:", found, *advice]))

    def _fail(self, problem: str) -> NoReturn:
        self.failure = self.cassette.fail(problem)
        self.lock.notify_all()
        raise self.failure
