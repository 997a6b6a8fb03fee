"""Connects one SDK connection to a cassette, and records its tape."""

from __future__ import annotations

import copy
import json
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from harnesslog._clock import wall_time
from harnesslog.harnesses.link import Transcripts
from harnesslog.normalize.base import Normalizer
from harnesslog.normalize.frames import Frame
from harnesslog.redaction import secret_values
from harnesslog.runtime.connection import Connection
from harnesslog.runtime.pipeline import Listener, Pipeline
from harnesslog.testing.cassette.context import CassetteContext
from harnesslog.testing.cassette.dialect import Dialect
from harnesslog.testing.cassette.places import passing_ports, texts
from harnesslog.testing.cassette.tape import Callback, Event, EventKind, FrameTiming, Json, Line, Tape, from_exception
from harnesslog.warnings.detector import Check

in_callback: ContextVar[Callback | None] = ContextVar("harnesslog_cassette_callback", default=None)


def enter_callback(kind: Callback) -> None:
    """Notes which kind of callback is running.

    If a tool starts an agent, that agent's guards run only if the tool does. So inside a tool, the kind stays "tool".
    """
    if in_callback.get() != "tool":
        in_callback.set(kind)


def micros(seconds: float) -> int:
    return round(seconds * 1e6)


class CassetteConnection:
    """Records or replays one connection.

    A sent or received frame is given the time of its event. No two events have the same time, so the time identifies
    the frame.
    """

    has_files = False  # True if the harness really runs, and so writes its transcripts.

    def __init__(self, cassette: CassetteContext, dialect: Dialect) -> None:
        self.cassette = cassette
        self.dialect = dialect
        self.link: CassetteLink | None = None
        self.lock = threading.Condition()
        self.sent_at = 0
        self._received_at = 0
        # The tap emits a frame just before its message is written. The frame waits here, by thread, until the message
        # has an event.
        self._unsent: dict[int, Frame] = {}

    def put(self, frame: Frame) -> None:
        with self.lock:
            self._pass_sent(None)
            if frame.kind == "sent":
                self._unsent[threading.get_ident()] = frame
                return
            if frame.kind == "left" and frame.source:
                self.note("left")
            self._forward(frame._replace(at=self._received_at / 1e6) if frame.kind == "received" else frame)

    def note(self, kind: EventKind) -> object:
        """Notes that the program has done something other than send a message, such as closing the connection."""
        raise NotImplementedError

    def pipeline(
        self, normalizer: Normalizer, listener: Listener, transcripts: Transcripts | None, detectors: Sequence[Check]
    ) -> Pipeline:
        raise NotImplementedError

    def _pass_sent(self, event: Event | None) -> None:
        self.sent_at = event.at if event else self.sent_at
        if frame := self._unsent.pop(threading.get_ident(), None):
            self._forward(frame._replace(at=event.at / 1e6) if event else frame)

    def _forward(self, frame: Frame) -> None:
        assert self.link
        self.link.queue(frame)


class CassetteLink(Connection):
    """The tap's link, whose frames pass through the cassette's connection on their way to the worker."""

    def __init__(self, connection: CassetteConnection, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._connection = connection
        if not connection.has_files:
            self.transcripts = None
        connection.link = self
        connection.cassette.secrets.update(self._secrets)

    def mask(self, secrets: Sequence[str]) -> None:
        super().mask(secrets)
        self._connection.cassette.secrets.update(secrets)

    def put(self, frame: Frame, urgent: bool) -> None:
        self._connection.put(frame)

    def queue(self, frame: Frame) -> None:
        super().put(frame, True)

    def pipeline(self, settle_timeout: float, listener: Listener, detectors: Sequence[Check]) -> Pipeline:
        return self._connection.pipeline(self.normalizer(settle_timeout), listener, self.transcripts, detectors)


class RecordingConnection(CassetteConnection):
    has_files = True

    def __init__(self, cassette: CassetteContext, dialect: Dialect, launched: list[RecordingConnection]) -> None:
        super().__init__(cassette, dialect)
        self._launched = launched
        self.tape = Tape(dialect.harness, in_callback=in_callback.get())
        self.temporary: list[str] = []
        self._latest = 0

    def launch(self, settings: Json, folders: Mapping[str, object], env: Mapping[str, str]) -> None:
        self.tape.launch, self.tape.folders = settings, self.cassette.surroundings(folders, env)
        self.cassette.secrets.update(secret_values(env))
        self._find_temporary(settings)
        self._launched.append(self)

    def note(self, kind: EventKind, value: Any = None, error: BaseException | None = None) -> Event:
        with self.lock:
            self._latest = max(self._latest + 1, micros(wall_time()))
            event = Event(kind, self._latest, copy.deepcopy(value), from_exception(error) if error else None)
            self.tape.events.append(event)
            if kind == "receive":
                self._received_at = event.at
            elif kind == "send":
                event.in_teardown = self.cassette.in_teardown
                self._find_temporary(value)
                self._pass_sent(event)
            return event

    def pipeline(
        self, normalizer: Normalizer, listener: Listener, transcripts: Transcripts | None, detectors: Sequence[Check]
    ) -> Pipeline:
        copied = transcripts and _Copied(transcripts, self.tape, self.dialect.trimmed_row)
        pipeline = _Timed(normalizer, listener, copied, detectors)
        pipeline.timings = self.tape.timings
        return pipeline

    def _find_temporary(self, value: Any) -> None:
        """Notes the temporary folders and ports in a value now, since the folders may be gone by the end."""
        for text in texts(value):
            self.temporary += [*self.cassette.temporary_in(text), *passing_ports(text)]


class DeadConnection(CassetteConnection):
    """Stands in for the connection that a tap opens only to report a write to one that has died.

    All its frames get the time of that write.
    """

    def __init__(self, dead: CassetteConnection) -> None:
        super().__init__(dead.cassette, dead.dialect)
        self.sent_at = dead.sent_at

    def put(self, frame: Frame) -> None:
        self._forward(frame._replace(at=self.sent_at / 1e6))

    def pipeline(
        self, normalizer: Normalizer, listener: Listener, transcripts: Transcripts | None, detectors: Sequence[Check]
    ) -> Pipeline:
        return Pipeline(normalizer, listener, None, detectors)


class _Timed(Pipeline):
    timings: list[FrameTiming]
    _latest = 0.0

    def now(self) -> float:
        """Returns the time of the latest frame.

        A replay knows only those times, so a budget must not use a later one.
        """
        return self._latest

    def feed(self, frame: Frame) -> None:
        source = frame.source if frame.kind == "missing" else ""
        if frame.kind == "left" and frame.data:
            source = json.loads(frame.data)
        self.timings.append(FrameTiming(frame.kind, micros(frame.at), source))
        at = self.timings[-1].at / 1e6
        self._latest = max(self._latest, at)
        super().feed(frame._replace(at=at))


class _Copied:
    def __init__(self, transcripts: Transcripts, tape: Tape, trim: Callable[[str, bytes], Json | None]) -> None:
        self._transcripts = transcripts
        self._tape = tape
        self._trim = trim

    def read(self, source: str) -> Iterator[Frame]:
        for frame in self._transcripts.read(source):
            if (row := self._trim(frame.source, frame.data)) is not None:
                self._tape.lines.append(Line(source, frame.source, row, len(self._tape.timings)))
            yield frame

    def close(self) -> None:
        self._transcripts.close()
