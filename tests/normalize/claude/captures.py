"""The frames and transcript lines that the committed cassettes captured from the real binary."""

import json
from collections import defaultdict, deque
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from pathlib import Path
from unittest import mock

from harnesslog.normalize.base import seconds
from harnesslog.normalize.claude import META
from harnesslog.normalize.claude.history import ClaudeHistory
from harnesslog.normalize.claude.live import ClaudeLive
from harnesslog.normalize.frames import Frame
from harnesslog.runtime.pipeline import Pipeline
from tests.harnesses.codex.helpers import Offline
from tests.scenarios.catalogue import SCENARIOS
from tests.testing.cassette.playing import play

FOLDER = Path(__file__).parents[3] / "cassettes"
NAMES = sorted(path.stem for path in FOLDER.glob("claude-*.jsonl"))
MOST_LAG = 0.3  # seconds that a row may take to reach its file. The CLI writes every tenth.


@dataclass
class Capture:
    """One connection."""

    frames: list[Frame] = field(default_factory=list)
    lines: dict[tuple[str, str], list[bytes]] = field(
        default_factory=lambda: defaultdict(list)
    )  # by session and source

    def live(self, rng=None):
        """With `rng`, the program reads late, the files are ahead or behind, and ticks come at any time."""
        files = Files(self.lines, rng)
        offline = Offline(ClaudeLive(settle_timeout=60), files)
        lag = rng.choice([0, 0, 0.2, 0.5]) if rng else 0
        for frame in self.frames:
            is_read = frame.kind not in ("opened", "sent")
            at = max(files.now, frame.at + lag * is_read)
            for _ in range(rng.choice([0, 0, 1, 3]) if rng and files.now else 0):
                files.now = rng.uniform(files.now, at)
                offline.pipeline.feed(Frame("tick", files.now))
            files.now, files.is_whole = at, frame.kind in ("closed", "failed")
            offline.pipeline.feed(frame._replace(at=at) if is_read else frame)
        assert not offline.pipeline.folds, "a run has not settled"
        return sorted(offline.runs, key=lambda run: run.started_at)

    def imported(self):
        """With the files merged by their rows' times, as an import does."""
        timed = []
        for (_, source), lines in self.lines.items():
            latest = 0
            for line in lines:
                latest = max(latest, seconds(json.loads(line).get("timestamp")))
                timed.append((latest, Frame("line", 0, line, source)))
        return Offline(ClaudeHistory()).play(frame for _, frame in sorted(timed, key=lambda pair: pair[0]))

    def changed(self, old, new):
        """With that text replaced in both witnesses."""
        assert any(old in data for data in (*(f.data for f in self.frames), *chain(*self.lines.values())))
        frames = [frame._replace(data=frame.data.replace(old, new)) for frame in self.frames]
        return Capture(frames, {key: [line.replace(old, new) for line in file] for key, file in self.lines.items()})

    def with_frame(self, message):
        """With one more frame, just before the first result."""
        place = next(n for n, frame in enumerate(self.frames) if b'"type":"result"' in frame.data)
        extra = self.frames[place]._replace(data=json.dumps(message).encode())
        return replace(self, frames=[*self.frames[:place], extra, *self.frames[place:]])

    def with_row(self, row):
        """With one more row, after the main transcript's first."""
        key = next(key for key in self.lines if key[1] == "main")
        first, *rest = self.lines[key]
        return replace(self, lines={**self.lines, key: [first, json.dumps(row).encode(), *rest]})


class Files:
    def __init__(self, lines, rng):
        self.now = 0
        self.is_whole = False
        self._rng = rng
        self._pace = rng and rng.choice([0, 0.5, 0.9, 1])
        self._unread = {key: deque(file) for key, file in lines.items()}

    def read(self, session):
        for (of, source), unread in self._unread.items():
            while unread and of == session and (source.endswith(META) or self._shows(unread[0])):
                yield Frame("line", 0, unread.popleft(), source)

    def close(self):
        pass

    def _shows(self, line):
        row = json.loads(line)
        if self.is_whole or "timestamp" not in row:
            return self.is_whole or row["type"] != "cost-state" or not self._has_begun
        self._has_begun, age = True, self.now - seconds(row["timestamp"])
        return age >= 0 and (not self._rng or age > MOST_LAG or self._rng.random() < self._pace)

    _has_begun = False  # totals before any other row are those of the process before


@cache
def captures(name):
    found, unread, step = defaultdict(Capture), [], Pipeline._step

    def noting(pipeline, frame):
        if frame.kind == "line":
            unread.append(frame)
        elif frame.kind == "read":
            for line in unread:
                found[pipeline].lines[frame.source, line.source].append(line.data)
            unread.clear()
        elif frame.kind != "tick":
            found[pipeline].frames.append(frame._replace(origin=None))
        step(pipeline, frame)

    with mock.patch.object(Pipeline, "_step", noting):
        play(SCENARIOS[name], FOLDER / f"{name}.jsonl", "none")
    return list(found.values())


def capture(name):
    return captures(f"claude-{name}")[0]
