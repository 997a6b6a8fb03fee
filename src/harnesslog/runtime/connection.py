"""The taps' end of the worker's queue. This is the only code of ours on the caller's thread for each frame."""

import json
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Protocol

import msgspec

from harnesslog._clock import wall_time
from harnesslog._log import report_once
from harnesslog.harnesses.link import Transcripts
from harnesslog.harnesses.registry import Harness
from harnesslog.normalize.frames import Frame, Kind
from harnesslog.record.content import cut_mark
from harnesslog.redaction import secret_values
from harnesslog.runtime.origin import Origin, enter_callbacks
from harnesslog.runtime.worker import worker

SHED_DELTAS_BYTES = 64 << 20
SHED_CONTENT_BYTES = 256 << 20
_KEPT_UNDER_PRESSURE = 1000  # characters; ids, paths and error texts are shorter

_encode = msgspec.json.Encoder(enc_hook=str).encode


class Deck(Protocol):
    """A cassette's hold on a connection, through which it records or replays the times and the native files."""

    def pipeline(self, normalizer: Any, listener: Any, transcripts: Transcripts | None, detectors: Any) -> Any:
        """Called in place of `Pipeline`."""

    def put(self, frame: Frame) -> None:
        """Queues the frame, in its own time."""


class Connection:
    """Implements `harnesses.link.Link`."""

    find_deck: ClassVar["Callable[[Connection, object], Deck | None] | None"] = None  # set while a cassette is in use

    def __init__(
        self,
        harness: Harness,
        settings: Mapping[str, Any],
        transcripts: Transcripts | None = None,
        env: Mapping[str, str] | None = None,
        carrier: object = None,
    ) -> None:
        self.harness = harness
        self.transcripts = transcripts
        self.closed = False
        self.opened = Frame("opened", wall_time(), _copy(settings), origin=Origin())
        self.mask(env or {})
        self.deck = Connection.find_deck(self, carrier) if Connection.find_deck else None
        if self.deck:
            self.deck.put(self.opened)
        else:
            worker.put(self, self.opened, False)

    def mask(self, env: Mapping[str, str]) -> None:
        if secrets := secret_values(env):
            worker.call_soon(lambda live: live.add_secrets(secrets))

    def emit(
        self, kind: Kind, message: Any = None, *, source: str = "", urgent: bool = False, origin: Origin | None = None
    ) -> None:
        if not worker.outlets:
            return
        try:
            if worker.backlog_bytes > SHED_CONTENT_BYTES:
                message = _without_long_text(message)
            data = b"" if message is None else _copy(message)
            frame = Frame(kind, wall_time(), data, source, origin)
            if self.deck:
                self.deck.put(frame)
            else:
                worker.put(self, frame, urgent)
        except Exception as error:
            report_once("copying a frame", error)

    def emit_delta(self, message: Any) -> None:
        if worker.backlog_bytes > SHED_DELTAS_BYTES:
            worker.frames_shed += 1
        else:
            self.emit("received", message)

    def emit_prompt(self, message: Any, *, source: str = "") -> None:
        self.emit("sent", message, source=source, urgent=True, origin=Origin())

    def emit_failure(self, error: BaseException) -> None:
        code = getattr(error, "exit_code", None)
        failure = {"type": type(error).__name__, "message": str(error), "exit_code": code}
        self.emit("failed", failure, urgent=True)

    def serve_callbacks(self) -> None:
        enter_callbacks(self)


def _copy(message: Any) -> bytes:
    """Encoding is the cheapest deep copy there is, and the caller is free to change the original."""
    try:
        return _encode(message)
    except UnicodeEncodeError:  # half a surrogate pair, which only the standard encoder will write
        return json.dumps(message, default=str).encode()


def _without_long_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_long_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_long_text(item) for item in value]
    if isinstance(value, str) and len(value) > _KEPT_UNDER_PRESSURE:
        worker.frames_shed += 1
        # None of the text is kept: a secret cut in half would pass the gate.
        return cut_mark(len(value))
    return value
