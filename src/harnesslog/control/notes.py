"""Records the runs that no harness reports: a prompt that was refused, and a branch without a message."""

import msgspec

from harnesslog.harnesses.registry import Harness
from harnesslog.normalize import events as e
from harnesslog.normalize.base import Normalizer
from harnesslog.normalize.frames import Frame
from harnesslog.runtime.controllers import controlled_by
from harnesslog.runtime.core import runtime


class Note(msgspec.Struct):
    outcome: e.Outcome
    reason: str
    prompt: str | None = None
    session: str | None = None
    cwd: str | None = None


def record(harness: Harness, note: Note) -> None:
    """Records the note as a run of the caller's scope that spent nothing."""
    settings = {"sdk": harness.sdk, "note": note}
    # A refused start is under a controller that drops its runs from the record, and this run has to be kept.
    with controlled_by(None):
        runtime.connect(harness._replace(normalizer=f"{__name__}:Noted"), settings).emit("closed", urgent=True)


class _Settings(msgspec.Struct):
    sdk: str
    note: Note


class Noted(Normalizer):
    def __init__(self, settle_timeout: float) -> None:
        super().__init__()

    def take(self, frame: Frame) -> None:
        if frame.kind != "opened":
            return
        settings = msgspec.json.decode(frame.data, type=_Settings)
        note, at = settings.note, frame.at
        self.out += [
            e.RunOpened(0, at, sdk=settings.sdk, input=note.prompt, origin=frame.origin),
            e.RunInfo(0, at, native_session_id=note.session, cwd=note.cwd),
            e.TurnEnded(0, at, outcome=note.outcome, stop_reason=note.reason),
            e.Settled(0, at),
        ]
