"""The taps' end of the worker's queue. This is the only code of ours on the caller's thread for each frame."""

import json
import os
import pkgutil
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any, Protocol

import msgspec

from harnesslog._clock import wall_time
from harnesslog._log import report_loss, report_once
from harnesslog.harnesses.link import Transcripts
from harnesslog.harnesses.registry import Harness
from harnesslog.normalize.base import Normalizer
from harnesslog.normalize.frames import Frame, Kind
from harnesslog.record.content import cut_mark
from harnesslog.redaction import secret_values
from harnesslog.runtime.looks import Folders, take_claim
from harnesslog.runtime.origin import Origin, enter_callbacks
from harnesslog.runtime.pipeline import Listener, Pipeline
from harnesslog.runtime.recording import Recording
from harnesslog.runtime.secrets import Secrets
from harnesslog.runtime.worker import Worker
from harnesslog.warnings.detector import Check

SHED_DELTAS_BYTES = 64 << 20
SHED_CONTENT_BYTES = 256 << 20
_REMEMBERED_SESSIONS = 10_000
_KEPT_UNDER_PRESSURE = 1000  # characters; ids, paths and error texts are shorter

_encode = msgspec.json.Encoder(enc_hook=str).encode


class Owner(Protocol):
    """A connection's view of the `Runtime`."""

    secrets: Secrets
    recordings: tuple[Recording, ...]

    def worker(self) -> Worker: ...


class Connection:
    """Implements `harnesses.link.Link` for its tap, and `channel.Source` for the worker."""

    def __init__(
        self,
        owner: Owner,
        harness: Harness,
        settings: Mapping[str, Any],
        transcripts: Transcripts | None = None,
        secrets: Sequence[str] = (),
        carrier: object = None,
    ) -> None:
        """The arguments after `harness` are those of `harnesses.link.Connect`."""
        self.harness = harness
        self.transcripts = transcripts
        self.folders = Folders(lambda: owner.recordings)
        self.closed = False
        self.heard_at: dict[str, float] = {}  # by session, and under "" for the connection as a whole
        self._owner = owner
        self._normalizer: type[Any] = pkgutil.resolve_name(harness.normalizer)
        # The harness's process keeps these for life, whatever becomes of our own variables.
        inherited = secret_values(os.environ)
        owner.secrets.add(inherited)
        owner.secrets.add(secrets)
        self._secrets = (*inherited, *secrets)
        self.opened = Frame("opened", wall_time(), _copy(settings), origin=Origin(owner.secrets.latest))

    def secrets(self) -> tuple[str, ...]:
        return self._secrets + self._owner.secrets.latest

    def pipeline(self, settle_timeout: float, listener: Listener, detectors: Sequence[Check]) -> Pipeline:
        return Pipeline(self.normalizer(settle_timeout), listener, self.transcripts, detectors)

    def normalizer(self, settle_timeout: float) -> Normalizer:
        made: Normalizer = self._normalizer(settle_timeout=settle_timeout)
        return made

    def put(self, frame: Frame, urgent: bool) -> None:
        self._owner.worker().put(self, frame, urgent)

    def mask(self, secrets: Sequence[str]) -> None:
        self._owner.secrets.add(secrets)

    def emit(
        self, kind: Kind, message: Any = None, *, source: str = "", urgent: bool = False, origin: Origin | None = None
    ) -> None:
        if not self._owner.recordings:
            return
        try:
            if (worker := self._owner.worker()).backlog_bytes > SHED_CONTENT_BYTES:
                message = _without_long_text(message, worker)
            frame = Frame(kind, wall_time(), b"" if message is None else _copy(message), source, origin)
            self.heard_at[""] = frame.at
            self.put(frame, urgent)
        except Exception as error:
            self.report("copying a frame", error)

    def emit_delta(self, message: Any) -> None:
        if (worker := self._owner.worker()).backlog_bytes > SHED_DELTAS_BYTES:
            worker.frames_shed += 1
        else:
            self.emit("received", message)

    def note_activity(self, session: str = "") -> None:
        if len(self.heard_at) > _REMEMBERED_SESSIONS:
            self.heard_at = dict(sorted(self.heard_at.copy().items(), key=itemgetter(1))[_REMEMBERED_SESSIONS // 2 :])
        self.heard_at[session] = wall_time()

    def emit_prompt(self, message: Any, *, source: str = "") -> None:
        origin = Origin(self._owner.secrets.latest, take_claim())
        self.emit("sent", message, source=source, urgent=True, origin=origin)

    def emit_failure(self, error: BaseException) -> None:
        code = getattr(error, "exit_code", None)
        failure = {"type": type(error).__name__, "message": str(error), "exit_code": code}
        self.emit("failed", failure, urgent=True)

    def report(self, doing: str, error: BaseException) -> None:
        report_once(doing, error)
        gap = Frame("gap", wall_time(), source=f"{doing} raised {type(error).__name__}")
        self._owner.worker().put(self, gap, False)

    def serve_callbacks(self) -> None:
        enter_callbacks(self, self.folders)


def _copy(message: Any) -> bytes:
    """Encoding is the cheapest deep copy there is, and the caller is free to change the original."""
    try:
        return _encode(message)
    except UnicodeEncodeError:  # half a surrogate pair, which only the standard encoder will write
        return json.dumps(message, default=str).encode()


def _without_long_text(value: Any, worker: Worker) -> Any:
    if isinstance(value, dict):
        return {key: _without_long_text(item, worker) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_long_text(item, worker) for item in value]
    if isinstance(value, str) and len(value) > _KEPT_UNDER_PRESSURE:
        worker.frames_shed += 1
        report_loss("it has fallen far behind, so long texts are left out.")
        # None of the text is kept: a secret cut in half would not be masked.
        return cut_mark(len(value))
    return value
