"""The frames and rollout lines that the committed cassettes captured from the real binary."""

import json
from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from pathlib import Path
from unittest.mock import Mock

from harnesslog.harnesses.codex.relay import Relay
from harnesslog.normalize.base import seconds
from harnesslog.normalize.codex.live import CodexLive
from harnesslog.normalize.frames import Frame
from harnesslog.testing.cassette import file
from tests.harnesses.codex.helpers import Offline, imported

FOLDER = Path(__file__).parents[3] / "cassettes"
NAMES = sorted(path.stem.removeprefix("codex-") for path in FOLDER.glob("codex-*.jsonl"))
MOST_LAG = 0.5  # seconds. A rollout that is further behind than the normalizer's grace is given up on.


@dataclass(frozen=True)
class Asker:
    user: str | None


@dataclass
class Capture:
    """One connection. It stands in for the relay's link, so that the frames are those that the tap would queue."""

    frames: list[Frame] = field(default_factory=list)
    lines: dict[str, list[bytes]] = field(default_factory=lambda: defaultdict(list))  # by source
    now: float = 0

    def emit(self, kind, message=None, *, source="", urgent=False, origin=None):
        self.frames.append(Frame(kind, self.now, b"" if message is None else encoded(message), source, origin))

    def emit_prompt(self, message):
        """A prompt that begins "Bob:" is his. All others are Ann's."""
        self.emit("sent", message, origin=Asker("bob" if b'"Bob:' in encoded(message) else "ann"))

    def emit_delta(self, message):
        self.emit("received", message)

    def note_activity(self, session):
        pass

    def serve_callbacks(self):
        pass

    def changed(self, old, new):
        assert any(old in data for data in (*(frame.data for frame in self.frames), *self.all_lines))
        frames = [frame._replace(data=frame.data.replace(old, new)) for frame in self.frames]
        return Capture(frames, {key: [line.replace(old, new) for line in file] for key, file in self.lines.items()})

    @property
    def all_lines(self):
        return [line for lines in self.lines.values() for line in lines]

    def live(self, rng=None):
        """Without `rng`, no time passes but for the frames', and each line can be read as soon as it is written."""
        files = Files(self.lines, rng)
        offline = Offline(CodexLive(settle_timeout=60), files)
        for frame in self.frames:
            for _ in range(rng.choice([0, 0, 1, 3]) if rng and files.now else 0):
                files.now = rng.uniform(files.now, max(frame.at, files.now))
                offline.pipeline.feed(Frame("tick", files.now))
                if rng.random() < 0.5:  # as a budget does
                    offline.pipeline.now = lambda: files.now
                    offline.pipeline.read(source for source in self.lines if "/" not in source)
            files.now, files.is_whole = frame.at, frame.kind in ("closed", "failed")
            offline.pipeline.feed(frame)
        assert not offline.pipeline.folds, "a run has not settled"
        return sorted(offline.runs, key=lambda run: run.started_at)

    def imported(self):
        return imported(*self.lines.values()).runs


class Files:
    """Rollouts whose reader may be any way ahead of the wire, or behind it."""

    def __init__(self, lines, rng=None):
        self.now = 0
        self.is_whole = False
        self._rng = rng
        self._pace = rng and rng.choice([0, 0.5, 0.9, 1])
        self._unread = {source: deque(file) for source, file in lines.items()}

    def read(self, thread_id):
        for source, unread in self._unread.items():
            while unread and source.partition("/")[0] == thread_id and self._shows(unread[0]):
                yield Frame("line", 0, unread.popleft(), source)

    def close(self):
        pass

    def _shows(self, line):
        if self.is_whole or b'"session_meta"' in line[:80]:
            return True
        age = self.now - seconds(json.loads(line).get("timestamp"))
        return age > MOST_LAG or self._rng.random() < self._pace if self._rng else age >= 0


def encoded(value):
    return json.dumps(value, separators=(",", ":")).encode()


@cache
def captures(name):
    return [_capture(tape) for tape in file.load(FOLDER / f"codex-{name}.jsonl")]


def capture(name):
    return captures(name)[0]


def _capture(tape):
    made, numbers = Capture(), count()
    relay = Relay(made, Mock(is_local=False))
    missing = {told.source: told.at for told in tape.timings if told.kind == "missing"}
    relay.rollouts.turn_ended = lambda thread_id: made.now < missing.get(thread_id, float("inf")) / 1e6 - 0.01
    made.emit_failure = lambda error: made.emit("failed", {"type": "TransportClosedError", "message": str(error)})
    for event in tape.events:
        made.now, message = event.at / 1e6, event.value
        if not next(numbers):
            made.emit("opened", {})
        if event.kind == "send":
            relay.sending(message) if "method" in message else relay.answering(message, message.get("result"))
        elif event.kind == "receive" and "method" not in message:
            relay.responded(message)
        elif event.kind == "receive":
            relay.called_back(message) if "id" in message else relay.notified(message["method"], message["params"])
        elif event.kind == "close":
            relay.closing = True
        elif event.kind == "end":
            relay.end(Exception(event.error["args"][0]))
    relay.end(None)
    for line in tape.lines:
        made.lines[line.source].append(encoded(line.row) + b"\n")
    return made
